"""Which nodes and control-plane members are down, whatever Kubernetes knows of it."""

import math
from collections.abc import Callable, Iterable, Sequence

from kube_rehearsal.engines.base import failing
from kube_rehearsal.model.clock import Procedure
from kube_rehearsal.model.cluster import KubeObject, without_zone
from kube_rehearsal.model.events import PendingReason, PodHeldUp, Untried
from kube_rehearsal.model.failure_events import MachineChanged, OutOfReach
from kube_rehearsal.model.failures import (
    UNREACHABLE,
    Failure,
    eviction_pause,
    grace_seconds,
    toleration_seconds,
)
from kube_rehearsal.model.kinds import VOLUME
from kube_rehearsal.model.objects import is_active, is_control_plane, key_of, labels_of, name_of, zone_of
from kube_rehearsal.model.placement import lives_on, volume_terms
from kube_rehearsal.model.selectors import fits_terms
from kube_rehearsal.model.wording import duration, listing
from kube_rehearsal.model.workloads import workload_of
from kube_rehearsal.procedures.node_groups import NodeGroups

_NOBODY_MENDS = (
    "A cloud's own repairs: nothing replaced a failed machine or deleted its Node, unless a step or a flag "
    "said so."
)
_SEVERITY = (None, *Failure)


class Machines:
    """A machine goes by its Node's name, or as "member 1". A member that has a Node fails with it."""

    def __init__(self, node_groups: NodeGroups, on_api_loss: Callable[[], None]) -> None:
        self._node_groups, self._engine, self._state = (
            node_groups,
            node_groups.engine,
            node_groups.engine.state,
        )
        self._on_api_loss = on_api_loss
        self._member_on = dict(
            zip(node_groups.control_plane.nodes, node_groups.control_plane.names, strict=False)
        )
        self._down: dict[str, Failure] = {}
        self._silent = list(node_groups.control_plane.silent)
        self._state.observers.append(self._observe)

    def nodes(self) -> list[str]:
        return list(map(name_of, self._state.all("Node")))

    def members(self) -> dict[str, str]:
        """By their short names. Those of a managed control plane are not the user's to lose."""
        names = () if self._node_groups.control_plane.managed else self._engine.members()
        return {without_zone(name): name for name in names}

    def in_zone(self, zone: str) -> list[str]:
        nodes = [name_of(node) for node in self._state.all("Node") if zone_of(node) == zone]
        members = [short for short, name in self.members().items() if name == f"{short} ({zone})"]
        return list(dict.fromkeys(map(self.canonical, [*nodes, *members])))

    def canonical(self, name: str) -> str:
        return next((node for node, member in self._member_on.items() if without_zone(member) == name), name)

    def member_of(self, name: str) -> str | None:
        """The engine's name for the member that this machine is, or runs."""
        return self.members().get(without_zone(self._member_on.get(name, name)))

    def house(self, member: str, node: str) -> None:
        self._member_on[node] = member

    def failure_of(self, name: str) -> Failure | None:
        return self._down.get(name)

    def fail(self, names: Iterable[str], failure: Failure) -> Procedure[None]:
        engine = self._engine
        worse = [each for each in names if _SEVERITY.index(failure) > _SEVERITY.index(self._down.get(each))]
        stopping = [each for each in worse if self._down.get(each) is not Failure.DEAD]
        engine.history.remark(_NOBODY_MENDS)
        self._node_groups.replicas.update()
        for name in worse:
            self._note(name, failure)
            if self._state.get("Node", name):
                self._state.set_failure(name, failure)
        self._node_groups.replicas.update()
        nodes, members = self._parts(stopping)
        self._admit_what_is_assumed(nodes, members)
        members += self._members_down_already() if members else ()
        yield from failing(engine).fail(
            nodes, list(dict.fromkeys(members)), cut_off=failure is Failure.CUT_OFF
        )
        self._explain()
        if engine.api_is_lost:
            self._on_api_loss()

    def revive(self, names: Sequence[str]) -> Procedure[None]:
        """Those that are lost for good, or whose Node was deleted, stay away."""
        able = [each for each in names if self._down.get(each) in (Failure.CUT_OFF, Failure.DEAD)]
        able = [each for each in able if any(self._parts([each]))]
        for name in able:
            self._note(name, None)
        yield from failing(self._engine).revive(*self._parts(able))
        self._explain()

    def lose_zone(self, zone: str, *, for_good: bool) -> None:
        """No new machine comes up there either."""
        self._node_groups.lost_zones.add(zone)
        nodes = self._state.all("Node")
        for volume in self._state.all(VOLUME) if for_good else ():
            terms, claim = volume_terms(volume), self._state.claim_of(volume)
            reach = [each for each in nodes if terms and fits_terms(terms, name_of(each), labels_of(each))]
            if (
                claim
                and set(map(zone_of, reach)) == {zone}
                and not any(lives_on(volume, each) for each in reach)
            ):
                self._engine.history.record(
                    OutOfReach(self._engine.clock.now, name_of(volume), key_of(claim), zone)
                )

    def _members_down_already(self) -> list[str]:
        """They were started with the others, and only count once a further one fails."""
        silent, self._silent = self._silent, []
        if silent:
            self._engine.history.remark(
                f"The etcd of {listing(silent)}, which the input shows as not ready, was taken to be down."
            )
        return list(filter(None, map(self.member_of, silent)))

    def _admit_what_is_assumed(self, nodes: Sequence[str], members: Sequence[str]) -> None:
        if members and self._member_on:
            self._engine.history.remark(
                f"Where etcd runs: {listing(self._member_on)} were taken to run it and the API."
            )
        for name in nodes:
            if name not in self._member_on and is_control_plane(self._state.get("Node", name) or {}):
                reason = f"{name} runs an API server but no etcd member, and such a loss is not modelled"
                self._engine.history.record(Untried(self._engine.clock.now, reason))

    def _parts(self, names: Sequence[str]) -> tuple[list[str], list[str]]:
        nodes = [each for each in names if self._state.get("Node", each)]
        return nodes, list(filter(None, map(self.member_of, names)))

    def _note(self, name: str, failure: Failure | None) -> None:
        if failure:
            self._down[name] = failure
        else:
            del self._down[name]
        self._engine.history.record(MachineChanged(self._engine.clock.now, name, failure))

    def _explain(self) -> None:
        state, engine = self._state, self._engine
        for node in filter(None, (state.get("Node", name) for name in self._down)):
            for pod in filter(is_active, state.pods_on(name_of(node))):
                why = self._why_it_stays(pod, node)
                engine.history.record(PodHeldUp(engine.clock.now, workload_of(state, pod), *why, key_of(pod)))

    def _why_it_stays(self, pod: KubeObject, node: KubeObject) -> tuple[PendingReason, str]:
        name, state = name_of(node), self._state
        if self._engine.api_is_lost:
            return PendingReason.NOT_MOVED, f"{name} while the API is down"
        if math.isinf(
            eviction_pause(state.all("Node"), zone_of(node), lambda it: state.is_alive(name_of(it)))
        ):
            return (
                PendingReason.NOT_MOVED,
                f"{name} while so many nodes are down that it suspects its own view",
            )
        grace = grace_seconds(
            self._engine.timings, min(self._engine.members().values(), key=lambda it: it.minor)
        )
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
