"""Reads the values that go into events out of Kubernetes objects, for the recorder."""

from collections import defaultdict
from dataclasses import replace
from typing import TypeVar

from kube_rehearsal.model import annotations
from kube_rehearsal.model.cluster import KubeObject
from kube_rehearsal.model.events import Held, PdbStatus, Refusal
from kube_rehearsal.model.neighbours import NeighbourRules
from kube_rehearsal.model.objects import (
    CONTROLLERS,
    HARD_AFFINITY,
    annotations_of,
    condition_of,
    dig,
    is_controlled_by,
    key_of,
    labels_of,
    name_of,
    node_of,
    taints_of,
)
from kube_rehearsal.model.operators import DrainBehaviour, OperatorBehaviour, Trigger, operated
from kube_rehearsal.model.outcomes import Reason
from kube_rehearsal.model.placement import Barrier, Obstacle, all_obstacles, too_small
from kube_rehearsal.model.selectors import Labels, fits_terms, show_selector
from kube_rehearsal.model.state import ClusterState
from kube_rehearsal.model.volumes import node_storage
from kube_rehearsal.model.wording import sentence
from kube_rehearsal.model.workloads import Workload, probe_delay_of, workload_of
from kube_rehearsal.providers import PROVIDERS, group_of

_Held = TypeVar("_Held", bound=Held)
_GENERATED_LABELS = (
    "pod-template-hash",
    "controller-revision-hash",
    "statefulset.kubernetes.io/",
    "apps.kubernetes.io/",
)


def stated_labels(body: KubeObject) -> dict[str, str]:
    """Returns the object's labels, without those that a controller generates."""
    return {key: value for key, value in labels_of(body).items() if not key.startswith(_GENERATED_LABELS)}


def topmost(state: ClusterState) -> dict[Workload, list[KubeObject]]:
    """Maps each workload to its topmost controller, or to its pods if the cluster has none above them."""
    tops = defaultdict(list)
    for body in (each for kind in (*CONTROLLERS, "Pod") for each in state.all(kind)):
        if state.owner(body) is None:
            tops[workload_of(state, body)].append(body)
    return tops


def labelled_workloads(state: ClusterState) -> dict[Workload, list[Labels]]:
    """Maps each workload to the labels of each of its topmost objects, with those of their pod templates.

    Where the two give one label different values, there is a set of labels for each value.
    """
    found: dict[Workload, list[Labels]] = defaultdict(list)
    for workload, tops in topmost(state).items():
        for each in tops:
            own, of_pods = stated_labels(each), stated_labels(dig(each, "spec", "template", default={}))
            merged = of_pods | own
            found[workload] += [merged] if merged == own | of_pods else [merged, own | of_pods]
    return dict(found)


def budget_fact(budget: KubeObject, node: KubeObject | None = None, by: str = "") -> PdbStatus:
    """Describes a PodDisruptionBudget. If it holds a drain, `node` and `by` say of what and by whom."""
    spec, status = budget.get("spec", {}), budget.get("status", {})
    rule = next(
        (f"{key}: {spec[key]}" for key in ("minAvailable", "maxUnavailable") if key in spec), "no limit"
    )
    condition = condition_of(budget, "DisruptionAllowed")
    has_failed, known = condition.get("reason") == "SyncFailed", operated(budget)
    if known and node and (unnoticed := _why_unnoticed(known, node, by)):
        known = replace(known, holds=unnoticed.cause, fix=unnoticed.fix)
    return PdbStatus(
        name=name_of(budget),
        rule=rule,
        selector=show_selector(spec.get("selector")),
        expected=status.get("expectedPods", 0),
        healthy=status.get("currentHealthy", 0),
        needed=status.get("desiredHealthy", 0),
        # Neither a snapshot nor a watch keeps the message.
        error=(condition.get("message") or "its status is SyncFailed") if has_failed else "",
        holds=known.holds if known else "",
        fix=known.fix if known else "",
        depends_on=known.operator if known and known.conduct == DrainBehaviour.UNKNOWN else "",
    )


def held_pod(
    event_type: type[_Held], at: float, state: ClusterState, pod: KubeObject, refusal: Refusal, by: str
) -> _Held:
    """Describes a pod that holds the drain of its node, with its PodDisruptionBudgets as they are now."""
    budgets, node = state.budgets_of(pod), node_of(pod)
    sharing = {workload_of(state, each) for budget in budgets for each in state.pods_under(budget)}
    return event_type(
        at,
        key_of(pod),
        workload_of(state, pod),
        node,
        refusal,
        budgets=tuple(budget_fact(each, state.get("Node", node), by) for each in budgets),
        sharing=tuple(sorted(sharing)),
        pod_ready=state.is_ready(pod),
        by=by,
    )


def _why_unnoticed(known: OperatorBehaviour, node: KubeObject, by: str) -> Reason | None:
    """Explains why the operator never learns that the node is to be drained, or returns None if it does."""
    if not known.trigger or known.sees_drain_of(node):
        return None
    taint = next((each.drain_taint for each in PROVIDERS.values() if each.title == by), None)
    is_passed_over = taint is not None and all(each.get("key") != taint.key for each in taints_of(node))
    # A terminationGracePeriod has Karpenter begin with a node whatever its budgets allow.
    grace_period = "Set a terminationGracePeriod on the NodePool"
    passes_over = f"{by} does not begin with a node while a budget on it allows no eviction"
    if known.trigger == Trigger.EVICTION:
        cause = f"{known.operator} moves a pod only once its eviction is tried, and {passes_over}"
        return Reason(cause, f"{grace_period}, or drain each node yourself.") if is_passed_over else None
    cordon = f"cordon each node yourself before {by} replaces it"
    if taint and taint.key in known.drain_taints:
        cause = f"{known.operator} acts only once the node is cordoned or tainted, and {passes_over}"
        return Reason(cause, f"{grace_period}, or {cordon}.")
    cause = f"{known.operator} acts only once the node is cordoned, and {by} does not cordon it"
    return Reason(cause, sentence(cordon))


def obstacles_of(state: ClusterState, pod: KubeObject) -> tuple[tuple[Obstacle, tuple[str, ...]], ...]:
    """Finds what keeps an unschedulable pod off each node, and returns each obstacle with its nodes."""
    nodes, rules = defaultdict(list), NeighbourRules(state, pod)
    for node in _candidates(state, pod):
        nodes[_obstacle_on(state, pod, node, rules)].append(name_of(node))
    return tuple((found, tuple(names)) for found, names in nodes.items())


def _candidates(state: ClusterState, pod: KubeObject) -> list[KubeObject]:
    """Returns the nodes that the pod could be meant for: all of them, or for a DaemonSet's pod its own."""
    nodes = state.all("Node")
    if not is_controlled_by(pod, "DaemonSet"):
        return nodes
    terms = dig(pod, "spec", "affinity", "nodeAffinity", HARD_AFFINITY, "nodeSelectorTerms", default=[])
    return [each for each in nodes if fits_terms(terms, name_of(each), labels_of(each))] or nodes


def _obstacle_on(state: ClusterState, pod: KubeObject, node: KubeObject, rules: NeighbourRules) -> Obstacle:
    if conflict := rules.conflict_on(node):
        return conflict
    found = all_obstacles(state, pod, node)
    first = next(found, None)
    if first is None:
        return rules.obstacle_on(node)
    if first.barrier is Barrier.ROOM:
        return too_small(state, pod, node, group_of(node)) or first
    if first.barrier in (Barrier.LABEL, Barrier.TAINT):
        return replace(first, has_others=any(each.barrier is not first.barrier for each in found))
    return first


def scratch_of(pod: KubeObject) -> tuple[str, ...]:
    """Describes the pod's writable hostPath and emptyDir volumes, as in "emptyDir cache".

    An emptyDir that is kept in memory is left out.
    """
    in_memory = {each["name"] for each in pod["spec"].get("volumes") or () if dig(each, "emptyDir", "medium")}
    return tuple(place for name, place in node_storage(pod["spec"]).items() if name not in in_memory)


def is_shared(volume: KubeObject) -> bool:
    return not {"ReadWriteMany", "ReadOnlyMany"}.isdisjoint(dig(volume, "spec", "accessModes", default=[]))


def only_probe_delay(pod: KubeObject) -> float | None:
    """Returns the delay of the pod's probes, or None if it also has init containers or readiness gates."""
    has_more = pod["spec"].get("initContainers") or pod["spec"].get("readinessGates")
    return None if has_more else probe_delay_of(pod)


def has_pre_stop(pod: KubeObject) -> bool:
    containers = (each for key in ("containers", "initContainers") for each in pod["spec"].get(key) or ())
    return annotations.PRE_STOP_SECONDS in annotations_of(pod) or any(
        dig(each, "lifecycle", "preStop") for each in containers
    )
