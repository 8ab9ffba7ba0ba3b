"""How far a HorizontalPodAutoscaler, or an operator's own autoscaler, may shrink a workload."""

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
    **{sort: each.replica_bounds for sort, each in CUSTOM_RESOURCES.items() if each.replica_bounds},
}


@dataclass(frozen=True)
class Minimum:
    replicas: int
    autoscaler: str


def minimums(manifests: Iterable[Manifest]) -> dict[tuple[str, str], Minimum]:
    """By the kind and key of the workload. None is below 1: with no pod there is nothing to rehearse."""
    found: dict[tuple[str, str], Minimum] = {}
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
