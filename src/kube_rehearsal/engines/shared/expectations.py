"""What the real controllers are still expected to do, told from the state of each object."""

from collections.abc import Callable

from kube_rehearsal.engines.shared.loader import POD_COUNT
from kube_rehearsal.engines.shared.pod_status import is_available
from kube_rehearsal.engines.shared.provisioner import offered_volume
from kube_rehearsal.model.cluster import KubeObject
from kube_rehearsal.model.kinds import BUDGET, CLAIM
from kube_rehearsal.model.objects import (
    JOB_FINALIZER,
    claims_of,
    condition_of,
    controller_of,
    dig,
    is_active,
    is_cordoned,
    is_finished,
    is_healthy,
    is_terminating,
    key_of,
    namespace_of,
    node_of,
    taints_of,
)
from kube_rehearsal.model.placement import CORDON_TAINT, NOT_READY_TAINT, UNREACHABLE_TAINT
from kube_rehearsal.model.quantities import quantity
from kube_rehearsal.model.selectors import satisfies
from kube_rehearsal.model.state import ClusterState

_CLAIM_FINALIZER = "kubernetes.io/pvc-protection"


def is_awaited(state: ClusterState, body: KubeObject) -> bool:
    """Whether a controller has yet to bring the object up to date. Missing pods are judged apart."""
    observed = dig(body, "status", "observedGeneration", default=0)
    if body["kind"] in _GENERATIONAL and observed < body["metadata"]["generation"]:
        return True
    metadata = body["metadata"]
    if (
        is_terminating(body)
        and not metadata.get("deletionGracePeriodSeconds")
        and not metadata.get("finalizers")
    ):
        # Nothing holds it, so word of its removal is on the way.
        return True
    rule = _BY_KIND.get(body["kind"])
    return rule is not None and rule(state, body)


def is_rolling(state: ClusterState, deployment: KubeObject) -> bool:
    in_use = sum(each["spec"]["replicas"] > 0 for each in state.owned("ReplicaSet", deployment))
    status = deployment.get("status", {})
    return in_use > 1 or bool(status.get("updatedReplicas", 0) < status.get("replicas", 0))


def _pod(state: ClusterState, pod: KubeObject) -> bool:
    if is_finished(pod):
        return JOB_FINALIZER in pod["metadata"].get("finalizers", ())
    if node_of(pod) or is_terminating(pod):
        return False
    return not condition_of(pod, "PodScheduled") or has_unused_nomination(state, pod)


def has_unused_nomination(state: ClusterState, pod: KubeObject) -> bool:
    """The pod is preempting, and no victim is on its way out: they are about to go, or it to be bound."""
    nominated = dig(pod, "status", "nominatedNodeName")
    return bool(nominated) and not any(map(is_terminating, state.pods_on(nominated)))


def _node(_state: ClusterState, node: KubeObject) -> bool:
    ready = condition_of(node, "Ready").get("status")
    taints = {each["key"] for each in taints_of(node) if each["effect"] == "NoSchedule"}
    wanted = {
        CORDON_TAINT["key"]: is_cordoned(node),
        NOT_READY_TAINT["key"]: ready == "False",
        UNREACHABLE_TAINT["key"]: ready == "Unknown",
    }
    return any((key in taints) != present for key, present in wanted.items())


def _deployment(state: ClusterState, deployment: KubeObject) -> bool:
    """A rollout takes its next step when it sees pods become available, and its status tells what it saw."""
    spec, status = deployment["spec"], deployment.get("status", {})
    replica_sets = state.owned("ReplicaSet", deployment)
    pods = [pod for each in replica_sets for pod in state.owned("Pod", each)]
    if spec.get("paused") or (spec["strategy"]["type"] == "Recreate" and any(map(is_terminating, pods))):
        return False
    if not is_rolling(state, deployment):
        return bool(sum(each["spec"]["replicas"] for each in replica_sets) != spec["replicas"])
    seen = (status.get("replicas", 0), status.get("availableReplicas", 0))
    return seen != (sum(map(is_active, pods)), sum(map(is_available, pods)))


def _budget(state: ClusterState, budget: KubeObject) -> bool:
    if condition_of(budget, "DisruptionAllowed").get("reason") == "SyncFailed":
        return all(_has_scale(state, pod) for pod in state.pods_under(budget))
    status = budget.get("status", {})
    return bool(
        status.get("observedGeneration", 0) < budget["metadata"]["generation"]
        or status.get("disruptedPods")
        or status.get("currentHealthy", 0) != sum(map(is_healthy, state.pods_under(budget)))
    )


def _has_scale(state: ClusterState, pod: KubeObject) -> bool:
    top = state.lineage(pod)[-1]
    return top["kind"] not in ("Job", "DaemonSet") and controller_of(top) is None


def _claim(state: ClusterState, claim: KubeObject) -> bool:
    if not is_terminating(claim):
        return dig(claim, "status", "phase") != "Bound" and bool(offered_volume(state, claim))
    users = (pod for pod in state.in_namespace("Pod", namespace_of(claim)) if key_of(claim) in claims_of(pod))
    return _CLAIM_FINALIZER in claim["metadata"].get("finalizers", ()) and not any(map(node_of, users))


def _quota(state: ClusterState, quota: KubeObject) -> bool:
    used = dig(quota, "status", "used", POD_COUNT)
    if used is None:
        return True
    scopes = [{"scopeName": each, "operator": "Exists"} for each in quota["spec"].get("scopes", ())]
    scopes += dig(quota, "spec", "scopeSelector", "matchExpressions", default=[])
    if any(each["scopeName"] not in _SCOPES for each in scopes):
        return False
    pods = state.in_namespace("Pod", namespace_of(quota))
    counted = sum(all(_SCOPES[each["scopeName"]](pod, each) for each in scopes) for pod in pods)
    return quantity(used) != counted


_SCOPES: dict[str, Callable[[KubeObject, KubeObject], bool]] = {
    "BestEffort": lambda pod, _: dig(pod, "status", "qosClass") == "BestEffort",
    "NotBestEffort": lambda pod, _: dig(pod, "status", "qosClass") != "BestEffort",
    "Terminating": lambda pod, _: "activeDeadlineSeconds" in pod["spec"],
    "NotTerminating": lambda pod, _: "activeDeadlineSeconds" not in pod["spec"],
    "PriorityClass": lambda pod, scope: satisfies(pod["spec"], {**scope, "key": "priorityClassName"}),
}
_GENERATIONAL = ("Deployment", "ReplicaSet", "ReplicationController", "StatefulSet", "DaemonSet")
_BY_KIND: dict[str, Callable[[ClusterState, KubeObject], bool]] = {
    "Pod": _pod,
    "Node": _node,
    "Deployment": _deployment,
    BUDGET: _budget,
    CLAIM: _claim,
    "ResourceQuota": _quota,
}
