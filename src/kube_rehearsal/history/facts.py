"""Reads facts for the history out of Kubernetes objects."""

from collections import defaultdict

from kube_rehearsal.model.cluster import KubeObject
from kube_rehearsal.model.events import Budget
from kube_rehearsal.model.objects import HARD_AFFINITY, condition_of, dig, name_of
from kube_rehearsal.model.operators import Conduct, operated
from kube_rehearsal.model.placement import Barrier, Obstacle, node_storage, obstacle
from kube_rehearsal.model.selectors import show_selector
from kube_rehearsal.model.state import ClusterState


def budget_fact(budget: KubeObject) -> Budget:
    spec, status = budget.get("spec", {}), budget.get("status", {})
    rule = next(
        (f"{key}: {spec[key]}" for key in ("minAvailable", "maxUnavailable") if key in spec), "no limit"
    )
    condition = condition_of(budget, "DisruptionAllowed")
    known = operated(budget)
    return Budget(
        name=name_of(budget),
        rule=rule,
        selector=show_selector(spec.get("selector")),
        expected=status.get("expectedPods", 0),
        healthy=status.get("currentHealthy", 0),
        needed=status.get("desiredHealthy", 0),
        error=condition.get("message", "") if condition.get("reason") == "SyncFailed" else "",
        holds=known.holds if known else "",
        fix=known.fix if known else "",
        depends_on=known.operator if known and known.conduct == Conduct.UNKNOWN else "",
    )


def obstacles_of(state: ClusterState, pod: KubeObject) -> tuple[tuple[Obstacle, tuple[str, ...]], ...]:
    """What keeps an unschedulable pod off each node."""
    nodes, otherwise = defaultdict(list), Obstacle(Barrier.NEIGHBOURS, _neighbour_rules(pod))
    for node in state.all("Node"):
        nodes[obstacle(state, pod, node) or otherwise].append(name_of(node))
    return tuple((found, tuple(names)) for found, names in nodes.items())


def scratch_of(pod: KubeObject) -> tuple[str, ...]:
    """The volumes that are on the node's own disk without being PersistentVolumes."""
    in_memory = {each["name"] for each in pod["spec"].get("volumes") or () if dig(each, "emptyDir", "medium")}
    return tuple(place for name, place in node_storage(pod["spec"]).items() if name not in in_memory)


def is_shared(volume: KubeObject) -> bool:
    return not {"ReadWriteMany", "ReadOnlyMany"}.isdisjoint(dig(volume, "spec", "accessModes", default=[]))


def _neighbour_rules(pod: KubeObject) -> str:
    spec = pod["spec"]
    rules = [
        f"topology spread over {each['topologyKey']} with maxSkew {each['maxSkew']}"
        + (" (nodeTaintsPolicy: Honor)" if each.get("nodeTaintsPolicy") == "Honor" else "")
        for each in spec.get("topologySpreadConstraints") or ()
        if each["whenUnsatisfiable"] == "DoNotSchedule"
    ]
    for field, words in (("podAntiAffinity", "anti-affinity"), ("podAffinity", "affinity")):
        rules += [
            f"{words} to {show_selector(each.get('labelSelector'))} by {each['topologyKey']}"
            for each in dig(spec, "affinity", field, HARD_AFFINITY, default=[])
        ]
    ports = (port for each in spec["containers"] for port in each.get("ports") or ())
    rules += [f"hostPort {port['hostPort']}" for port in ports if port.get("hostPort")]
    return " and ".join(rules)
