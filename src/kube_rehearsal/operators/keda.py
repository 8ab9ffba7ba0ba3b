"""Describes KEDA, whose ScaledObject sets a workload's replicas as a HorizontalPodAutoscaler does."""

from collections.abc import Iterator

from kube_rehearsal.model.cluster import KubeObject
from kube_rehearsal.model.objects import annotations_of
from kube_rehearsal.operators.declaration import CustomResource, Operator


def _overrides_patch(body: KubeObject, name: str) -> Iterator[str]:
    if paused := [each for each in annotations_of(body) if each.startswith("autoscaling.keda.sh/paused")]:
        yield f"KEDA does not honour the minimum of {name} while it has the annotation {paused[0]}."


OPERATOR = Operator(
    resources=[
        CustomResource("keda.sh", "ScaledObject", replica_bounds=("minReplicaCount", "maxReplicaCount"))
    ],
    overrides_patch=_overrides_patch,
)
