"""Whether a workload's controller still owes the cluster a pod. It decides how long to wait, and no more."""

from collections.abc import Callable

from kube_rehearsal.engines.shared.model import ModelContext
from kube_rehearsal.engines.shared.pod_status import is_available
from kube_rehearsal.model.cluster import KubeObject
from kube_rehearsal.model.events import PendingReason
from kube_rehearsal.model.kinds import CLAIM
from kube_rehearsal.model.objects import (
    beside,
    daemons_node,
    dig,
    has_condition,
    is_active,
    is_finished,
    key_of,
    name_of,
    node_of,
)
from kube_rehearsal.model.placement import mismatches
from kube_rehearsal.model.state import ClusterState

_DAEMON_TOLERATIONS = [
    *(
        {"key": f"node.kubernetes.io/{each}", "operator": "Exists", "effect": "NoExecute"}
        for each in ("not-ready", "unreachable")
    ),
    *(
        {"key": f"node.kubernetes.io/{each}", "operator": "Exists", "effect": "NoSchedule"}
        for each in ("disk-pressure", "memory-pressure", "pid-pressure", "unschedulable")
    ),
]
_JOB_ENDINGS = ("Complete", "Failed", "FailureTarget", "SuccessCriteriaMet")


def shortfall(state: ClusterState, owner: KubeObject) -> int:
    """How many pods the controller is about to create, or, when negative, to delete."""
    return _BY_KIND[owner["kind"]](state, owner, state.owned("Pod", owner))


def awaited_predecessor(state: ClusterState, owner: KubeObject) -> KubeObject | None:
    """The pod that an ordered StatefulSet waits for before it makes the next."""
    if owner["kind"] != "StatefulSet" or owner["spec"]["podManagementPolicy"] == "Parallel":
        return None
    pods = {name_of(pod): pod for pod in state.owned("Pod", owner)}
    awaited = None
    for name in _ordinal_names(owner):
        if name not in pods:
            return awaited
        if awaited is None and not is_available(pods[name]):
            awaited = pods[name]
    return None


def lacks_a_claim(state: ClusterState, owner: KubeObject) -> bool:
    """Whether a Pending pod of a StatefulSet has lost one of the claims that the set makes."""
    templates = [dig(each, "metadata", "name") for each in owner["spec"].get("volumeClaimTemplates", ())]
    return any(
        state.get(CLAIM, beside(pod, f"{template}-{name_of(pod)}")) is None
        for pod in (state.owned("Pod", owner) if templates else ())
        if is_active(pod) and not node_of(pod)
        for template in templates
    )


class Predecessors:
    """Records for which pod each ordered StatefulSet waits."""

    def __init__(self, context: ModelContext) -> None:
        self._context = context
        self._awaited: dict[str, str] = {}

    def note(self, owner: KubeObject) -> None:
        predecessor = awaited_predecessor(self._context.state, owner)
        name = name_of(predecessor) if predecessor else ""
        if name and self._awaited.get(key_of(owner)) != name:
            self._context.hinder(owner, PendingReason.PREDECESSOR, name)
        self._awaited[key_of(owner)] = name


def _replica_set(_state: ClusterState, owner: KubeObject, pods: list[KubeObject]) -> int:
    return int(owner["spec"]["replicas"]) - sum(map(is_active, pods))


def _stateful_set(state: ClusterState, owner: KubeObject, pods: list[KubeObject]) -> int:
    names, present = _ordinal_names(owner), {name_of(pod) for pod in pods}
    if missing := len(set(names) - present):
        return 0 if awaited_predecessor(state, owner) else missing
    surplus = [pod for pod in pods if name_of(pod) not in names]
    if owner["spec"]["podManagementPolicy"] != "Parallel" and not all(map(is_available, pods)):
        return 0
    return -sum(map(is_active, surplus))


def _ordinal_names(owner: KubeObject) -> list[str]:
    first = dig(owner, "spec", "ordinals", "start", default=0)
    return [f"{name_of(owner)}-{ordinal}" for ordinal in range(first, first + owner["spec"]["replicas"])]


def _daemon_set(state: ClusterState, owner: KubeObject, pods: list[KubeObject]) -> int:
    spec = owner["spec"]["template"]["spec"]
    tolerations = [*spec.get("tolerations", ()), *_DAEMON_TOLERATIONS]
    if spec.get("hostNetwork"):
        tolerations.append({"key": "node.kubernetes.io/network-unavailable", "operator": "Exists"})
    served = {node_of(pod) or daemons_node(pod) for pod in pods}
    return sum(
        spec.get("nodeName") in (None, name_of(node))
        and not any(mismatches({**spec, "tolerations": tolerations}, node))
        for node in state.all_but("Node", served)
    )


def _job(_state: ClusterState, owner: KubeObject, pods: list[KubeObject]) -> int:
    spec = owner["spec"]
    if (
        spec.get("suspend")
        or "backoffLimitPerIndex" in spec
        or any(has_condition(owner, each) for each in _JOB_ENDINGS)
    ):
        return 0
    succeeded = dig(owner, "status", "succeeded", default=0)
    left = (
        spec["completions"] - succeeded if "completions" in spec else 0 if succeeded else spec["parallelism"]
    )
    return max(0, int(min(spec["parallelism"], left)) - sum(not is_finished(pod) for pod in pods))


_BY_KIND: dict[str, Callable[[ClusterState, KubeObject, list[KubeObject]], int]] = {
    "ReplicaSet": _replica_set,
    "ReplicationController": _replica_set,
    "StatefulSet": _stateful_set,
    "DaemonSet": _daemon_set,
    "Job": _job,
}
