"""Works out how far a HorizontalPodAutoscaler, or an operator's own autoscaler, may shrink a workload.

No autoscaler runs in a rehearsal. A manifest that leaves its replicas to one starts at the minimum, and a
rehearsal can scale a dumped workload down to it.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

from kube_rehearsal.model.cluster import KubeObject, Manifest
from kube_rehearsal.model.errors import InputError
from kube_rehearsal.model.objects import api_group, controller_of, dig, name_of, namespaced_key, uid_of
from kube_rehearsal.model.state import ClusterState
from kube_rehearsal.operators import CUSTOM_RESOURCES

_SCALABLE = ("Deployment", "StatefulSet", "ReplicaSet", "ReplicationController")
# By API group and kind: the fields of an autoscaler's minimum and maximum.
REPLICA_BOUNDS = {
    ("autoscaling", "HorizontalPodAutoscaler"): ("minReplicas", "maxReplicas"),
    **{
        group_kind: each.replica_bounds
        for group_kind, each in CUSTOM_RESOURCES.items()
        if each.replica_bounds
    },
}


@dataclass(frozen=True)
class AutoscalerMinimum:
    replicas: int
    autoscaler: str


def autoscaler_minimums(manifests: Iterable[Manifest]) -> dict[tuple[str, str], AutoscalerMinimum]:
    """Map the kind and namespace/name of each autoscaled workload to its autoscaler's minimum of replicas.

    A minimum of 0 counts as 1, and one that is negative or no whole number is refused.
    """
    found: dict[tuple[str, str], AutoscalerMinimum] = {}
    for each in manifests:
        field, _ = REPLICA_BOUNDS.get((api_group(each.body), each.kind), (None, None))
        if field is None:
            continue
        title, stated = f"{each.kind} {name_of(each.body)}", dig(each.body, "spec", field, default=1)
        if type(stated) is not int or stated < 0:
            raise InputError(f"spec.{field} of {title} must be a whole number, 0 or more", each.source)
        if name := dig(each.body, "spec", "scaleTargetRef", "name"):
            kind = dig(each.body, "spec", "scaleTargetRef", "kind", default="Deployment")
            found.setdefault(
                (str(kind), namespaced_key(each.body, str(name))), AutoscalerMinimum(max(stated, 1), title)
            )
    return found


def started_at_minimum(manifests: Sequence[Manifest]) -> tuple[Manifest, ...]:
    """Return the manifests, with each autoscaled workload's `replicas` raised to its autoscaler's minimum.

    A workload that states no `replicas` gets the minimum too. One that states 0, or that comes from a dump,
    keeps its number.
    """
    least = autoscaler_minimums(manifests)

    def started(manifest: Manifest) -> Manifest:
        body = manifest.body
        minimum = least.get((manifest.kind, namespaced_key(body)))
        if minimum is None or not isinstance(body.get("spec"), dict):
            return manifest
        stated = body["spec"].get("replicas")
        # An autoscaler leaves 0 replicas alone, and a dump already shows the number that it chose.
        is_too_low = isinstance(stated, int) and 0 < stated < minimum.replicas and not uid_of(body)
        if stated is not None and not is_too_low:
            return manifest
        return replace(manifest, body={**body, "spec": {**body["spec"], "replicas": minimum.replicas}})

    return tuple(map(started, manifests))


def above_minimum(
    state: ClusterState, manifests: Iterable[Manifest]
) -> Iterator[tuple[KubeObject, AutoscalerMinimum]]:
    """Yield each loaded workload that has more replicas than its autoscaler's minimum, with that minimum."""
    for (kind, key), minimum in autoscaler_minimums(manifests).items():
        body = scale_target(state, kind, key)
        if body and dig(body, "spec", "replicas", default=1) > minimum.replicas:
            yield body, minimum


def scale_target(state: ClusterState, kind: str, key: str) -> KubeObject | None:
    """Return the loaded object whose `replicas` to change for an autoscaler's target, or None.

    That is the workload itself. For a custom resource, such as an Argo Rollout, it is its ReplicaSet, if
    exactly one has replicas.
    """
    if kind in _SCALABLE:
        return state.get(kind, key)
    namespace, _, name = key.partition("/")
    used = [
        each
        for each in state.in_namespace("ReplicaSet", namespace)
        if (owner := controller_of(each)) and (owner["kind"], owner["name"]) == (kind, name)
        if each["spec"].get("replicas", 1)
    ]
    return used[0] if len(used) == 1 else None
