"""Decides which nodes stay: those of the kept pods, those that a spread counts, and places for pods to go.

Every node that stays is a real one, with no more room than it really has, and no pod changes its node. So no
place to go appears that the whole cluster lacks. Pods of different nodes are never put together, since they
would then be drained, or lost, at the same moment.

The choice uses a model of the scheduler's filters. The real scheduler still places every pod.
"""

import heapq
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Sequence

from kube_rehearsal.inputs.focus.pods import Workloads, on_node, pods_of
from kube_rehearsal.inputs.focus.usage import room_for, total, with_less_room
from kube_rehearsal.inputs.focus.workloads import replica_count
from kube_rehearsal.model import annotations
from kube_rehearsal.model.cluster import KubeObject
from kube_rehearsal.model.neighbours import NeighbourRules
from kube_rehearsal.model.objects import (
    CLAIM,
    HOSTNAME_LABEL,
    VOLUME,
    annotations_of,
    dig,
    has_condition,
    is_active,
    is_control_plane,
    is_cordoned,
    is_finished,
    is_virtual,
    key_of,
    labels_of,
    name_of,
    namespace_of,
    node_of,
    zone_of,
)
from kube_rehearsal.model.placement import (
    Barrier,
    is_out_of_service,
    mismatches,
    missing_spread_keys,
    obstacle,
)
from kube_rehearsal.model.quantities import quantity
from kube_rehearsal.model.selectors import selects
from kube_rehearsal.model.state import ClusterState
from kube_rehearsal.providers import group_of


class NodeChoice:
    """Chooses the nodes for the `kept` workloads. `serving` are those of them whose own pods must stay up."""

    def __init__(self, workloads: Workloads, kept: Sequence[str], serving: Collection[str]) -> None:
        self._workloads = workloads
        # This has every node, but only the pods that stay.
        self._state = ClusterState()
        for kind in ("Node", "Namespace", CLAIM, VOLUME):
            for body in workloads.state.all(kind):
                self._state.put(kind, body)
        self.names: set[str] = set()
        # The cut pods of each node.
        self.cut_pods: dict[str, list[KubeObject]] = defaultdict(list)
        # Whether some pod has nowhere to go in the whole cluster either.
        self.lacks_room = False

        pods = pods_of(workloads.pods, kept)
        cut = pods_of(workloads.pods, sorted(workloads.pods.keys() - set(kept)))
        moving = [each for each in pods if not workloads.stays_on_its_node(each)]
        for pod in filter(node_of, pods):
            self._state.put("Pod", pod)
        self.names.update(filter(None, map(node_of, moving)))
        for pod in cut:
            if node_of(pod) and not is_finished(pod):
                self.cut_pods[node_of(pod)].append(pod)
        self._take_room(moving)
        for pod in moving:
            if not node_of(pod):
                self._place(pod, spread_out=True)
        self._spread_cut_pods([each for each in cut if not node_of(each) and "status" not in each])
        self._take_room(moving)

        for name in filter(workloads.is_per_node, serving):
            self._keep_some_nodes_of(workloads.pods[name])
        for pod in moving:
            self._keep_domains(pod)
            self._keep_volume_replicas(pod)
        placed = [self._state.get("Pod", key_of(each)) for each in moving]
        self._keep_places_to_go([each for each in placed if each and is_active(each)])
        self._keep_spare_nodes([each for each in placed if each and is_active(each)], serving)
        self._keep_at_least(1, self._state.all("Node"))

    def node(self, name: str) -> KubeObject:
        """Returns the node with the room that the cut pods leave."""
        return self._state.get("Node", name) or {}

    def room_taken(self, name: str) -> dict[str, float]:
        """Returns by how much the node's allocatable was lowered."""
        whole = dig(self._workloads.state.get("Node", name), "status", "allocatable")
        left = self.node(name)["status"]["allocatable"]
        return {resource: quantity(amount) - quantity(left[resource]) for resource, amount in whole.items()}

    def _take_room(self, moving: Sequence[KubeObject]) -> None:
        workloads = self._workloads
        # A cut pod that every kept pod may preempt keeps none of them off its node.
        lowest = min(
            (workloads.priority_of(each) if workloads.preempts(each) else float("-inf") for each in moving),
            default=float("-inf"),
        )
        for node in workloads.state.all("Node"):
            cut = (each for each in self.cut_pods[name_of(node)] if workloads.priority_of(each) >= lowest)
            kept = (each for each in self._state.pods_on(name_of(node)) if not is_finished(each))
            self._state.put("Node", with_less_room(node, cut, kept))

    def _spread_cut_pods(self, pods: Sequence[KubeObject]) -> None:
        """Gives each cut pod that has no node yet the emptiest one that suits it, as a scheduler would."""
        nodes = {name_of(each): each for each in self._workloads.state.all("Node")}
        used = {
            name: total(map(room_for, (*self.cut_pods[name], *self._state.pods_on(name)))) for name in nodes
        }

        def share(name: str, more: KubeObject) -> float:
            sizes, after = nodes[name]["status"]["allocatable"], total([used[name], room_for(more)])
            return max(amount / (quantity(sizes.get(key, 0)) or 1e-9) for key, amount in after.items())

        by_workload = defaultdict(list)
        for pod in pods:
            by_workload[repr(pod["metadata"].get("ownerReferences") or key_of(pod))].append(pod)
        for replicas in sorted(by_workload.values(), key=lambda each: -room_for(each[0]).get("cpu", 0)):
            spec = replicas[0]["spec"]
            suitable = [
                (share(name, replicas[0]), name)
                for name, node in nodes.items()
                if not (any(mismatches(spec, node)) or is_out_of_service(spec, node))
            ]
            heapq.heapify(suitable)
            for pod in replicas:
                if suitable and suitable[0][0] <= 1:
                    name = suitable[0][1]
                    self.cut_pods[name].append(pod)
                    used[name] = total([used[name], room_for(pod)])
                    heapq.heapreplace(suitable, (share(name, pod), name))

    def _keep_some_nodes_of(self, pods: Sequence[KubeObject]) -> None:
        """Keeps a node of each group that a DaemonSet runs in, and two in all, so one drain is no outage."""
        nodes = list(filter(None, (self.node(node_of(each)) for each in pods)))
        workers = [each for each in nodes if not is_control_plane(each)]
        nodes = workers if len(workers) > 1 else nodes
        for group in sorted(set(map(group_of, nodes))):
            self._keep_at_least(1, [each for each in nodes if group_of(each) == group])
        self._keep_at_least(2, nodes)
        if len(zones := set(map(zone_of, nodes))) > 1:
            kept = {zone_of(each) for each in nodes if name_of(each) in self.names}
            if len(kept) < 2:
                self._keep_at_least(1, [each for each in nodes if zone_of(each) in zones - kept])

    def _keep_domains(self, pod: KubeObject) -> None:
        """Keeps the domains that the pod's spread constraints count, since the emptiest sets the skew."""
        spec = pod["spec"]
        for spread in spec.get("topologySpreadConstraints") or ():
            key, is_hard = spread["topologyKey"], spread["whenUnsatisfiable"] == "DoNotSchedule"
            if key == HOSTNAME_LABEL and not is_hard:
                continue
            honoured = {Barrier.LABEL} if spread.get("nodeAffinityPolicy") != "Ignore" else set()
            if spread.get("nodeTaintsPolicy") == "Honor" or not is_hard:
                honoured.add(Barrier.TAINT)
            domains = defaultdict(list)
            for node in self._state.all("Node"):
                is_left_out = any(each.barrier in honoured for each in mismatches(spec, node))
                if key in labels_of(node) and not is_left_out and not any(missing_spread_keys(spec, node)):
                    domains[labels_of(node)[key]].append(node)
            if key != HOSTNAME_LABEL:
                for nodes in domains.values():
                    self._keep_at_least(1, nodes)
                continue
            nodes = [node for each in domains.values() for node in each]
            taken = {
                node_of(each)
                for each in self._state.in_namespace("Pod", namespace_of(pod))
                if selects(spread.get("labelSelector"), labels_of(each))
            }
            empty = [each for each in nodes if name_of(each) not in taken]
            # A node that the pods can never use stays empty, and so holds the minimum at 0 for good.
            self._keep_at_least(1, [each for each in empty if any(mismatches(spec, each))])
            self._keep_at_least(1, empty)
            self._keep_at_least(spread.get("minDomains") or 1, nodes)

    def _keep_volume_replicas(self, pod: KubeObject) -> None:
        for volume in self._state.volumes_of(pod):
            stated = annotations_of(volume).get(annotations.VOLUME_NODES, "").split(",")
            self.names.update(name for name in map(str.strip, stated) if self.node(name))
        if replicas := replica_count(self._workloads.state, pod):
            # One more node lets a replica be rebuilt while another node is away.
            self._keep_at_least(
                replicas + 1, [it for it in self._state.all("Node") if not is_control_plane(it)]
            )

    def _keep_places_to_go(self, pods: Sequence[KubeObject]) -> None:
        """Keeps enough nodes for the pods of any one node, and of any one zone, to go elsewhere."""
        for node in sorted(set(map(node_of, pods))):
            leaving = [each for each in pods if node_of(each) == node]
            self.lacks_room |= not self._move(leaving, [self.node(node)])
        for zone in sorted({zone_of(self.node(node_of(each))) for each in pods} - {""}):
            leaving = [each for each in pods if zone_of(self.node(node_of(each))) == zone]
            self._move(leaving, [each for each in self._state.all("Node") if zone_of(each) == zone])

    def _keep_spare_nodes(self, pods: Sequence[KubeObject], serving: Collection[str]) -> None:
        """Keeps a node without a workload's pods in each group that has them, if one there would take a pod.

        Without it, a replica could only join the others, and be evicted with them. And one node always stays
        in service, so the replicas' nodes could not all be drained at once, as in the whole group they can.
        """
        for name in serving:
            own = [each for each in pods if self._workloads.name_of(each) == name]
            homes = set(map(node_of, own))
            for group in sorted({group_of(self.node(each)) for each in homes}):
                spare = (
                    node
                    for node in self._state.all("Node")
                    if group_of(node) == group and name_of(node) not in homes
                    if any(not obstacle(self._state, pod, node) for pod in own)
                )
                self._keep_at_least(1, spare)

    def _move(self, pods: Sequence[KubeObject], away: Sequence[KubeObject]) -> bool:
        """Tries the pods on other nodes than those that are `away`, and tells whether all found one."""
        for node in away:
            self._state.put("Node", {**node, "spec": {**(node.get("spec") or {}), "unschedulable": True}})
        for pod in pods:
            self._state.remove("Pod", key_of(pod))
        largest_first = sorted(pods, key=lambda each: -room_for(each).get("cpu", 0))
        found = [self._place(each, set(map(name_of, away))) for each in largest_first]
        for body in (*away, *pods):
            self._state.put(body["kind"], body)
        return all(found)

    def _place(self, pod: KubeObject, away: Collection[str] = (), *, spread_out: bool = False) -> bool:
        """Puts the pod on a node that takes it, if there is one. A node that stays anyway comes first.

        With `spread_out`, a node and a zone without the pod's replicas come before that, as by default they
        do for the scheduler.
        """
        rules, owner = NeighbourRules(self._state, pod), pod["metadata"].get("ownerReferences")
        peers = self._state.in_namespace("Pod", namespace_of(pod)) if spread_out and owner else ()
        homes = Counter(node_of(each) for each in peers if each["metadata"].get("ownerReferences") == owner)
        zones = Counter(zone_of(self.node(name)) for name in homes.elements())
        pinned, own_group = node_of(pod), group_of(self.node(node_of(pod)))

        def rank(node: KubeObject) -> tuple[object, ...]:
            is_other_group = bool(pinned) and group_of(node) != own_group
            name = name_of(node)
            return homes[name], zones[zone_of(node)], name not in self.names, is_other_group, self._rank(node)

        for node in sorted(self._state.all("Node"), key=rank):
            if name_of(node) in away or obstacle(self._state, pod, node):
                continue
            if not rules.obstacle_on(node).topology_keys:
                self.names.add(name_of(node))
                self._state.put("Pod", on_node(pod, name_of(node)))
                return True
        if not pinned:
            self.lacks_room = True
        # The scheduler's reason for refusing the pod should be the real one, and not a lack of its group.
        self._keep_at_least(1, [it for it in self._state.all("Node") if not any(mismatches(pod["spec"], it))])
        return False

    def _keep_at_least(self, number: int, nodes: Iterable[KubeObject]) -> None:
        best_first = sorted(nodes, key=lambda each: (name_of(each) not in self.names, self._rank(each)))
        self.names.update(map(name_of, best_first[:number]))

    def _rank(self, node: KubeObject) -> tuple[bool, bool, float, str]:
        """Puts ordinary, working nodes first, and of those the ones with the most room."""
        is_down = is_cordoned(node) or not has_condition(node, "Ready")
        room = quantity(dig(node, "status", "allocatable", "cpu", default=0))
        return is_down, is_control_plane(node) or is_virtual(node), -room, name_of(node)
