"""How far HorizontalPodAutoscalers and KEDA's ScaledObjects may shrink a workload."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

from kube_rehearsal.model import annotations
from kube_rehearsal.model.cluster import KubeObject, Manifest
from kube_rehearsal.model.errors import InputError
from kube_rehearsal.model.objects import api_group, controller_of, dig, name_of, namespaced_key, uid_of
from kube_rehearsal.model.outcomes import Remark, remark
from kube_rehearsal.model.state import ClusterState
from kube_rehearsal.model.wording import count
from kube_rehearsal.model.workloads import setting, workload_of

_SCALABLE = ("Deployment", "StatefulSet", "ReplicaSet", "ReplicationController")
_MINIMUM_FIELDS = {
    ("autoscaling", "HorizontalPodAutoscaler"): "minReplicas",
    ("keda.sh", "ScaledObject"): "minReplicaCount",
}


@dataclass(frozen=True)
class Minimum:
    replicas: int
    autoscaler: str


def minimums(manifests: Iterable[Manifest]) -> dict[tuple[str, str], Minimum]:
    """By the kind and key of the workload. None is below 1: with no pod there is nothing to rehearse."""
    found: dict[tuple[str, str], Minimum] = {}
    for each in manifests:
        field = _MINIMUM_FIELDS.get((api_group(each.body), each.kind))
        if field is None:
            continue
        title, stated = f"{each.kind} {name_of(each.body)}", dig(each.body, "spec", field, default=1)
        if type(stated) is not int or stated < 0:
            raise InputError(f"spec.{field} of {title} must be a whole number, 0 or more", each.source)
        if name := dig(each.body, "spec", "scaleTargetRef", "name"):
            kind = dig(each.body, "spec", "scaleTargetRef", "kind", default="Deployment")
            found.setdefault(
                (str(kind), namespaced_key(each.body, str(name))), Minimum(max(stated, 1), title)
            )
    return found


def started_at_minimum(manifests: Sequence[Manifest]) -> tuple[Manifest, ...]:
    """A manifest that leaves its replicas to an autoscaler, or states too few, gets that one's minimum."""
    least = minimums(manifests)

    def started(manifest: Manifest) -> Manifest:
        body = manifest.body
        minimum = least.get((manifest.kind, namespaced_key(body)))
        if minimum is None or not isinstance(body.get("spec"), dict):
            return manifest
        stated = body["spec"].get("replicas")
        # No autoscaler acts on 0 replicas, and a dump shows what it has done.
        is_too_low = isinstance(stated, int) and 0 < stated < minimum.replicas and not uid_of(body)
        if stated is not None and not is_too_low:
            return manifest
        return replace(manifest, body={**body, "spec": {**body["spec"], "replicas": minimum.replicas}})

    return tuple(map(started, manifests))


def above_minimum(state: ClusterState, manifests: Iterable[Manifest]) -> Iterator[tuple[KubeObject, Minimum]]:
    for (kind, key), minimum in minimums(manifests).items():
        body = scaled_through(state, kind, key)
        if body and dig(body, "spec", "replicas", default=1) > minimum.replicas:
            yield body, minimum


def scaled_through(state: ClusterState, kind: str, key: str) -> KubeObject | None:
    """The workload itself, or the one ReplicaSet that an operator's resource has in use."""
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


def failing_at_minimum(
    state: ClusterState, manifests: Iterable[Manifest], moved: Collection[str]
) -> Iterator[Remark]:
    """`moved` has the keys of the workloads whose pods had to leave a node."""
    for body, minimum in above_minimum(state, manifests):
        if workload_of(state, body).key in moved and (trouble := _trouble(state, body, minimum.replicas)):
            kind, clause = trouble
            yield remark(
                kind,
                f"{minimum.autoscaler} may shrink it from {body['spec']['replicas']} to its minimum of "
                f"{count(minimum.replicas, 'replica')}, where {clause}.",
                workload_of(state, body).reported_as,
                f"Raise the minimum to {minimum.replicas + 1} or more, and check that with --at-minimum.",
            )


def _trouble(state: ClusterState, body: KubeObject, replicas: int) -> tuple[str, str] | None:
    labels = dig(body, "spec", "template", "metadata", "labels", default={})
    for budget in state.budgets_of({"metadata": {**body["metadata"], "labels": labels}}):
        if _needs_all(dig(budget, "spec", "minAvailable"), replicas):
            return "blocked-at-minimum", f"PodDisruptionBudget {name_of(budget)} allows no eviction"
    floor = setting(state, body, annotations.MIN_READY)
    needed = max(1 if floor is None else floor, setting(state, body, annotations.QUORUM) or 0)
    return ("down-at-minimum", "one eviction takes it down") if needed >= replicas else None


def _needs_all(min_available: object, replicas: int) -> bool:
    if isinstance(min_available, int):
        return min_available >= replicas
    percent = str(min_available).removesuffix("%")
    # Kubernetes rounds up.
    return percent.isdecimal() and int(percent) * replicas > 100 * (replicas - 1)
