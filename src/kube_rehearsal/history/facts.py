"""Reads the values that go into events out of Kubernetes objects, for the recorder."""

from collections import defaultdict
from dataclasses import replace

from kube_rehearsal.model.cluster import KubeObject
from kube_rehearsal.model.events import PdbStatus
from kube_rehearsal.model.neighbours import NeighbourRules
from kube_rehearsal.model.objects import (
    HARD_AFFINITY,
    condition_of,
    dig,
    is_controlled_by,
    labels_of,
    name_of,
)
from kube_rehearsal.model.operators import DrainBehaviour, operated
from kube_rehearsal.model.placement import Barrier, Obstacle, all_obstacles, too_small
from kube_rehearsal.model.selectors import fits_terms, show_selector
from kube_rehearsal.model.state import ClusterState
from kube_rehearsal.model.volumes import node_storage
from kube_rehearsal.providers import group_of


def budget_fact(budget: KubeObject) -> PdbStatus:
    spec, status = budget.get("spec", {}), budget.get("status", {})
    rule = next(
        (f"{key}: {spec[key]}" for key in ("minAvailable", "maxUnavailable") if key in spec), "no limit"
    )
    condition = condition_of(budget, "DisruptionAllowed")
    known = operated(budget)
    return PdbStatus(
        name=name_of(budget),
        rule=rule,
        selector=show_selector(spec.get("selector")),
        expected=status.get("expectedPods", 0),
        healthy=status.get("currentHealthy", 0),
        needed=status.get("desiredHealthy", 0),
        error=condition.get("message", "") if condition.get("reason") == "SyncFailed" else "",
        holds=known.holds if known else "",
        fix=known.fix if known else "",
        depends_on=known.operator if known and known.conduct == DrainBehaviour.UNKNOWN else "",
    )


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
