"""Fails and revives nodes and control-plane nodes, and tracks which are really down.

Kubernetes is not told, and has to notice by itself. After each change, this records for every pod on a failed
node why Kubernetes has not moved it yet.
"""

import math
from collections.abc import Callable, Iterable, Sequence

from kube_rehearsal.engines.base import failing
from kube_rehearsal.model.clock import Procedure
from kube_rehearsal.model.cluster import KubeObject, without_zone
from kube_rehearsal.model.events import MachineChanged, OutOfReach, PendingReason, PodHeldUp, Untried
from kube_rehearsal.model.failures import (
    UNREACHABLE,
    Failure,
    eviction_pause,
    grace_seconds,
    toleration_seconds,
)
from kube_rehearsal.model.objects import (
    VOLUME,
    is_active,
    is_control_plane,
    key_of,
    labels_of,
    name_of,
    zone_of,
)
from kube_rehearsal.model.selectors import fits_terms
from kube_rehearsal.model.volumes import lives_on, volume_terms
from kube_rehearsal.model.wording import duration, listing
from kube_rehearsal.model.workloads import workload_of
from kube_rehearsal.procedures.node_groups import NodeGroups

_NO_CLOUD_REPAIRS = (
    "A cloud's own repairs: nothing replaced a failed machine or deleted its Node, unless a step or a flag "
    "said so."
)
_SEVERITY = (None, *Failure)


class MachineFailures:
    """Fails and revives machines, and knows which are down.

    A machine is named by its Node, or as "member 1" if it is a control-plane node that has no Node object.
    Where a control-plane node does have a Node object, the two fail together.
    """

    def __init__(self, node_groups: NodeGroups, on_api_loss: Callable[[], None]) -> None:
        self._node_groups, self._engine = node_groups, node_groups.engine
        self._state, self._on_api_loss = self._engine.state, on_api_loss
        control_plane = node_groups.control_plane
        self._member_on = dict(zip(control_plane.nodes, control_plane.names, strict=False))
        self._down: dict[str, Failure] = {}
        self._not_ready = list(control_plane.not_ready)
        self._state.observers.append(self._observe)

    def nodes(self) -> list[str]:
        return list(map(name_of, self._state.all("Node")))

    def members(self) -> dict[str, str]:
        """Maps each control-plane node's short name to its full one, as "member 1" to "member 1 (zone-a)".

        The result is empty for a managed control plane, whose nodes the user cannot lose.
        """
        names = () if self._node_groups.control_plane.managed else self._engine.members()
        return {without_zone(name): name for name in names}

    def in_zone(self, zone: str) -> list[str]:
        nodes = [name_of(node) for node in self._state.all("Node") if zone_of(node) == zone]
        members = [short for short, name in self.members().items() if name == f"{short} ({zone})"]
        return list(dict.fromkeys(map(self.canonical, [*nodes, *members])))

    def canonical(self, name: str) -> str:
        """Turns a name such as "member 1" into that of its Node, if it has one. Other names stay as given."""
        return next((node for node, member in self._member_on.items() if without_zone(member) == name), name)

    def member_of(self, name: str) -> str | None:
        """Returns a control-plane machine's full name, such as "member 1 (zone-a)", or None for a worker."""
        return self.members().get(without_zone(self._member_on.get(name, name)))

    def set_node_of(self, member: str, node: str) -> None:
        """Notes that a new control-plane node has this Node object."""
        self._member_on[node] = member

    def failure_of(self, name: str) -> Failure | None:
        return self._down.get(name)

    def fail(self, names: Iterable[str], failure: Failure) -> Procedure[None]:
        """Cuts the machines off, kills them or loses them for good, as `failure` says.

        A machine that has already failed as badly, or worse, stays as it is.
        """
        engine = self._engine
        worse = [each for each in names if _SEVERITY.index(failure) > _SEVERITY.index(self._down.get(each))]
        stopping = [each for each in worse if self._down.get(each) is not Failure.DEAD]
        engine.history.remark(_NO_CLOUD_REPAIRS)
        self._node_groups.replicas.update()
        for name in worse:
            self._note(name, failure)
            if self._state.get("Node", name):
                self._state.set_failure(name, failure)
        self._node_groups.replicas.update()
        nodes, members = self._parts(stopping)
        self._record_assumptions(nodes, members)
        members += self._members_down_already() if members else ()
        members = list(dict.fromkeys(members))
        yield from failing(engine).fail(nodes, members, cut_off=failure is Failure.CUT_OFF)
        self._record_why_pods_stay()
        if engine.api_is_lost:
            self._on_api_loss()

    def revive(self, names: Sequence[str]) -> Procedure[None]:
        """Brings the machines back, except those that are lost for good or whose Node was deleted."""
        able = [each for each in names if self._down.get(each) in (Failure.CUT_OFF, Failure.DEAD)]
        able = [each for each in able if any(self._parts([each]))]
        for name in able:
            self._note(name, None)
        yield from failing(self._engine).revive(*self._parts(able))
        self._record_why_pods_stay()

    def lose_zone(self, zone: str, *, for_good: bool) -> None:
        """Keeps new machines in the zone from becoming ready. It does not fail those that are there.

        With `for_good`, it also records `OutOfReach` for each claimed volume that only this zone's nodes can
        attach, apart from those on a node's own disk.
        """
        self._node_groups.lost_zones.add(zone)
        nodes = self._state.all("Node")
        for volume in self._state.all(VOLUME) if for_good else ():
            terms, claim = volume_terms(volume), self._state.claim_of(volume)
            reach = [each for each in nodes if terms and fits_terms(terms, name_of(each), labels_of(each))]
            is_zonal = set(map(zone_of, reach)) == {zone}
            if claim and is_zonal and not any(lives_on(volume, each) for each in reach):
                event = OutOfReach(self._engine.clock.now, name_of(volume), key_of(claim), zone)
                self._engine.history.record(event)

    def _members_down_already(self) -> list[str]:
        """Returns the control-plane nodes that the input shows as not ready. Later calls return none.

        They were started like the others, and are taken down only when another control-plane node fails.
        """
        silent, self._not_ready = self._not_ready, []
        if silent:
            self._engine.history.remark(
                f"The etcd of {listing(silent)}, which the input shows as not ready, was taken to be down."
            )
        return list(filter(None, map(self.member_of, silent)))

    def _record_assumptions(self, nodes: Sequence[str], members: Sequence[str]) -> None:
        if members and self._member_on:
            self._engine.history.remark(
                f"Where etcd runs: {listing(self._member_on)} were taken to run it and the API."
            )
        for name in nodes:
            if name not in self._member_on and is_control_plane(self._state.get("Node", name) or {}):
                reason = f"{name} runs an API server but no etcd member, and such a loss is not modelled"
                self._engine.history.record(Untried(self._engine.clock.now, reason))

    def _parts(self, names: Sequence[str]) -> tuple[list[str], list[str]]:
        """Splits machines into the names of their Nodes and the names of their control-plane nodes."""
        nodes = [each for each in names if self._state.get("Node", each)]
        return nodes, list(filter(None, map(self.member_of, names)))

    def _note(self, name: str, failure: Failure | None) -> None:
        if failure:
            self._down[name] = failure
        else:
            del self._down[name]
        self._engine.history.record(MachineChanged(self._engine.clock.now, name, failure))

    def _record_why_pods_stay(self) -> None:
        state, engine = self._state, self._engine
        for node in filter(None, (state.get("Node", name) for name in self._down)):
            for pod in filter(is_active, state.pods_on(name_of(node))):
                why = self._why_it_stays(pod, node)
                engine.history.record(PodHeldUp(engine.clock.now, workload_of(state, pod), *why, key_of(pod)))

    def _why_it_stays(self, pod: KubeObject, node: KubeObject) -> tuple[PendingReason, str]:
        name, state = name_of(node), self._state
        if self._engine.api_is_lost:
            return PendingReason.NOT_MOVED, f"{name} while the API is down"
        pause = eviction_pause(state.all("Node"), zone_of(node), lambda it: state.is_alive(name_of(it)))
        if math.isinf(pause):
            detail = f"{name} while so many nodes are down that it suspects its own view"
            return PendingReason.NOT_MOVED, detail
        oldest = min(self._engine.members().values(), key=lambda it: it.minor)
        grace = grace_seconds(self._engine.timings, oldest)
        seconds = toleration_seconds(pod, UNREACHABLE)
        stay = f"for up to {duration(seconds)} more" if math.isfinite(seconds) else "for ever"
        return (
            PendingReason.TOLERATING,
            f"Kubernetes takes {duration(grace)} to notice that {name} is down, and the pod's toleration of "
            f"{UNREACHABLE['key']} keeps it there {stay}",
        )

    def _observe(self, kind: str, old: KubeObject | None, new: KubeObject | None) -> None:
        if kind == "Node" and old is None and new is not None:
            # A new machine has taken the name.
            self._down.pop(name_of(new), None)
