"""Models the cluster autoscaler, and Karpenter launching nodes.

Ten seconds after pods become unschedulable, it adds nodes on which they seem to fit, up to each group's
maximum size. The real scheduler then places the pods. A new node is removed again if it gets only DaemonSet
pods, while a pod that it was meant for stays pending. For Karpenter, scheduling_simulation.py chooses the
nodes. The cluster autoscaler adds none for a pod below its priority cutoff, or beyond --max-nodes-total
(kubernetes/autoscaler at 55c37cd, cluster-autoscaler/FAQ.md).
"""

from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

from kube_rehearsal.model.clock import Procedure, Sleep, Until
from kube_rehearsal.model.cluster import ClusterDescription, KubeObject
from kube_rehearsal.model.objects import (
    HARD_AFFINITY,
    condition_of,
    dig,
    is_active,
    is_controlled_by,
    key_of,
    name_of,
    node_of,
    priority_of,
    uid_of,
    zone_of,
)
from kube_rehearsal.model.placement import mismatches, obstacle
from kube_rehearsal.model.quantities import pod_requests, quantity
from kube_rehearsal.model.workloads import workload_of
from kube_rehearsal.procedures.node_groups import NodeGroups
from kube_rehearsal.procedures.node_pools import NodePools, NodeTemplate, has_ready_pod
from kube_rehearsal.procedures.operation import StoppedError
from kube_rehearsal.procedures.scheduling_simulation import SchedulingSimulation
from kube_rehearsal.providers import CONTROL_PLANE, group_of

_SCAN_SECONDS = 10
# A new node has this long to get a pod, which is longer than the real scheduler's back-off.
_TRIAL_SECONDS = 30
_MODELLED = "The autoscaler: a model added nodes like those of {} for pods that would fit on them."


@dataclass
class _PlannedNode:
    """Holds a node that does not exist yet, and the pending pods that it is meant for."""

    node: KubeObject
    pods: list[KubeObject] = field(default_factory=list)


class Autoscaler:
    def __init__(
        self,
        node_groups: NodeGroups,
        description: ClusterDescription,
        start: Callable[[Procedure[None]], object],
    ) -> None:
        self._node_groups, self._state, self._start = node_groups, node_groups.engine.state, start
        self._own_deployments, self._priority_cutoff = description.autoscalers, description.priority_cutoff
        self._pools, self._most_nodes = NodePools(node_groups), description.max_nodes_total or float("inf")
        pods = (each.body for each in description.prepared.manifests if each.kind == "Pod")
        # These pods were already pending in the dump, so the real autoscaler has not helped them.
        self._pending_before = {key_of(pod) for pod in pods if "status" in pod and not node_of(pod)}
        # The nodes that it has ordered, by name, until each has been kept or removed.
        self._on_trial: dict[str, KubeObject] = {}
        # Each entry has a pod's uid, and the group and zone of a node that was added for it and not used.
        self._unusable: set[tuple[str, str, str]] = set()
        self._state.observers.append(self._observe)

    def run(self) -> Procedure[None]:
        while True:
            yield Until(lambda: bool(self._plan()))
            yield Sleep(_SCAN_SECONDS)
            for planned in self._plan():
                node = self._node_groups.from_template(planned.node)
                self._on_trial[name_of(node)] = node
                self._start(self._launch(node, planned.pods))

    def _launch(self, node: KubeObject, pods: list[KubeObject]) -> Procedure[None]:
        node_groups, name = self._node_groups, name_of(node)
        node_groups.engine.history.remark(_MODELLED.format(group_of(node)))
        node_groups.grown[group_of(node)] += 1
        try:
            yield from node_groups.add([node])
        except StoppedError:
            # The autoscaler gives up on the machine, and orders another if the pods are still pending.
            node_groups.cancel([node])
            if name in self._state.not_joining:
                # Another machine like it would fail for the same reason, and so on for ever.
                self._unusable.update((uid_of(pod), group_of(node), zone_of(node)) for pod in pods)
            node_groups.grown[group_of(node)] -= 1
            del self._on_trial[name]
            return

        def is_used() -> bool:
            return any(not is_controlled_by(pod, "DaemonSet") for pod in self._state.pods_on(name))

        # A real autoscaler would not have added an unusable node, so it must not stay as spare capacity.
        if not (yield Until(is_used, node_groups.engine.clock.now + _TRIAL_SECONDS)) and (
            unwanted := [pod for pod in self._pending() if uid_of(pod) in map(uid_of, pods)]
        ):
            self._unusable.update((uid_of(pod), group_of(node), zone_of(node)) for pod in unwanted)
            node_groups.grown[group_of(node)] -= 1
            yield from node_groups.remove(node)
        del self._on_trial[name]

    def _pending(self) -> list[KubeObject]:
        return [
            pod
            for pod in filter(is_active, self._state.pods_on(""))
            if condition_of(pod, "PodScheduled").get("reason") == "Unschedulable"
            and not is_controlled_by(pod, "DaemonSet")
            and key_of(pod) not in self._pending_before
        ]

    def _plan(self) -> list[_PlannedNode]:
        """Returns the nodes to order for the pending pods that fit on no node which is already on its way."""
        if not (pending := self._pending()) or not (room := dict(self._room_to_grow())):
            return []
        coming = [_PlannedNode(node) for node in {**self._node_groups.booting, **self._on_trial}.values()]
        launched: list[_PlannedNode] = []
        if pools := [group for group in self._pools.groups() if room.pop(group, None) is not None]:
            launched, pending = self._plan_for_karpenter(pools, pending, coming)
        ordered: list[_PlannedNode] = []
        nodes = {*map(name_of, (*self._state.all("Node"), *self._pools.cut, *(it.node for it in coming)))}
        for pod in (each for each in pending if priority_of(each) >= self._priority_cutoff):
            planned = next((each for each in (*coming, *ordered) if self._fits(pod, each)), None)
            may_grow = len(nodes) + len(ordered) < self._most_nodes
            if (
                planned is None
                and may_grow
                and (planned := self._new_node_for(pod, room, [*coming, *ordered]))
            ):
                ordered.append(planned)
                room[group_of(planned.node)] -= 1
            if planned:
                planned.pods.append(pod)
        return [*launched, *ordered]

    def _plan_for_karpenter(
        self, groups: list[str], pending: list[KubeObject], coming: list[_PlannedNode]
    ) -> tuple[list[_PlannedNode], list[KubeObject]]:
        """Returns the nodes that Karpenter launches for the pending pods, and the pods that it leaves."""

        def may_launch(pod: KubeObject, template: NodeTemplate) -> bool:
            return (uid_of(pod), template.group, template.zone) not in self._unusable

        simulation = SchedulingSimulation(self._pools, groups, [it.node for it in coming], None, may_launch)
        waiting = []
        for pod in pending:
            if planned := next((each for each in coming if self._fits(pod, each)), None):
                planned.pods.append(pod)
            else:
                waiting.append(pod)
        simulation.place(waiting)
        launched = [
            _PlannedNode(self._pools.node_of(each.template, each.index), each.pods)
            for each in simulation.claims
        ]
        return launched, [pod for pod in waiting if key_of(pod) not in simulation.placed]

    def _room_to_grow(self) -> Iterator[tuple[str, float]]:
        """Yields each group that has a working autoscaler, with the number of nodes that it may still get."""
        node_groups = self._node_groups
        present = {name_of(each): each for each in self._state.all("Node")}
        sizes = Counter(map(group_of, (node_groups.booting | self._on_trial | present).values()))
        for group in node_groups.groups():
            settings = node_groups.choices.of(group)
            autoscaler = settings.provider.autoscaler
            most = float("inf") if settings.max_size is None and autoscaler else settings.max_size or 0
            if settings.autoscaler and group != CONTROL_PLANE and self._is_up(autoscaler):
                yield group, most - sizes[group]

    def _is_up(self, autoscaler: str | None) -> bool:
        """Whether the autoscaler can act. One that runs in the cluster needs a ready pod of its own.

        `autoscaler` is how its Deployment's name ends, such as "karpenter". None means the cluster
        autoscaler. If the cluster has no such Deployment, the autoscaler counts as up.
        """
        own = [
            each
            for each in self._state.all("Deployment")
            if (name_of(each).endswith(autoscaler) if autoscaler else key_of(each) in self._own_deployments)
        ]
        return not own or has_ready_pod(self._state, own)

    def _new_node_for(
        self, pod: KubeObject, room: dict[str, float], others: list[_PlannedNode]
    ) -> _PlannedNode | None:
        """Plans a new node on which the pod fits, or returns None if no group that may grow has one.

        It prefers the zone where the pod's workload has the fewest pods, to suit a topology spread
        constraint.
        """
        state, workload = self._state, workload_of(self._state, pod)
        in_zone = Counter(
            zone_of(node)
            for each in filter(is_active, state.in_namespace("Pod", pod["metadata"]["namespace"]))
            if workload_of(state, each) == workload and (node := state.get("Node", node_of(each)))
        )
        in_zone.update(zone_of(b.node) for b in others for it in b.pods if workload_of(state, it) == workload)
        groups = (group for group in room if room[group] > 0)
        nodes = (each for group in groups for each in self._node_groups.node_templates(group))
        fitting = (planned for planned in map(_PlannedNode, nodes) if self._fits(pod, planned))
        return min(fitting, key=lambda planned: in_zone[zone_of(planned.node)], default=None)

    def _fits(self, pod: KubeObject, planned: _PlannedNode) -> bool:
        node, state = planned.node, self._state
        is_unusable = (uid_of(pod), group_of(node), zone_of(node)) in self._unusable
        if is_unusable or zone_of(node) in self._node_groups.lost_zones or obstacle(state, pod, node):
            return False
        keeps_apart = dig(pod, "spec", "affinity", "podAntiAffinity", HARD_AFFINITY)
        if keeps_apart and workload_of(state, pod) in (workload_of(state, each) for each in planned.pods):
            return False
        asked: Counter[str] = Counter()
        daemons = (each["spec"]["template"]["spec"] for each in state.all("DaemonSet"))
        specs = [spec for spec in daemons if not any(mismatches(spec, node))]
        for spec in (*specs, *(each["spec"] for each in (*planned.pods, pod))):
            asked.update({**pod_requests(spec), "pods": 1})
        allocatable = dig(node, "status", "allocatable", default={})
        return all(amount <= quantity(allocatable.get(name, 0)) + 1e-6 for name, amount in asked.items())

    def _observe(self, kind: str, old: KubeObject | None, new: KubeObject | None) -> None:
        # Topology spread constraints count differently once a node has gone, so a pod may fit after all.
        if kind == "Node" and old and new is None and name_of(old) not in self._on_trial:
            self._unusable.clear()
