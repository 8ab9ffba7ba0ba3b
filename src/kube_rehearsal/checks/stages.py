"""The steps of an upgrade in their order, as a change ticket lists them."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from kube_rehearsal.checks.analysis.availability import began_at, since_began
from kube_rehearsal.model.events import ControlPlaneNodeChanged, DrainBegan, DrainBlocked, Event, NodeChanged


@dataclass
class Stage:
    # None for the control plane.
    group: str | None
    # What the control plane is moved to.
    version: str = ""
    # Seconds since the upgrade began.
    ended: float = 0
    # The nodes that were drained, upgraded or removed, those that were added, and those that held out.
    old: set[str] = field(default_factory=set)
    added: set[str] = field(default_factory=set)
    blocked: set[str] = field(default_factory=set)


def stages(events: Sequence[Event]) -> list[Stage]:
    first = len(events) - len(since_began(events))
    tracer = _Tracer(began_at(events), events[:first])
    for event in events[first:]:
        tracer.take(event)
    return tracer.stages


class _Tracer:
    def __init__(self, began: float, before: Sequence[Event]) -> None:
        self.stages: list[Stage] = []
        self._began = began
        self._nodes = {each.node: each for each in before if isinstance(each, NodeChanged)}
        self._versions = {
            each.member: each.version for each in before if isinstance(each, ControlPlaneNodeChanged)
        }
        self._groups = {each.group for each in self._nodes.values()}
        # Of the current hop, by group.
        self._open: dict[str | None, Stage] = {}

    def take(self, event: Event) -> None:
        match event:
            case ControlPlaneNodeChanged() if event.up and self._versions.get(event.member) != event.version:
                self._versions[event.member] = event.version
                if None not in self._open or self._open[None].version != event.version:
                    self._open = {}
                self._stage(None, event).version = event.version
            case DrainBegan() if event.node in self._nodes:
                self._stage(self._nodes[event.node].group, event).old.add(event.node)
            case DrainBlocked() if event.node in self._nodes:
                self._stage(self._nodes[event.node].group, event).blocked.add(event.node)
            case NodeChanged():
                self._take_node(self._nodes.get(event.node), event)
                self._nodes[event.node] = event

    def _take_node(self, before: NodeChanged | None, node: NodeChanged) -> None:
        stage = self._open.get(node.group)
        if before is None:
            # A surge or an autoscaler adds nodes to an old group, which is no step of its own.
            if node.group not in self._groups:
                self._stage(node.group, node).added.add(node.node)
        elif before.version != node.version:
            self._stage(node.group, node).old.add(node.node)
        elif stage and (node.node in stage.old or (node.node in stage.added and node.ready > before.ready)):
            self._stage(node.group, node)

    def _stage(self, group: str | None, event: Event) -> Stage:
        if group not in self._open:
            self._open[group] = Stage(group)
            self.stages.append(self._open[group])
        self._open[group].ended = event.at - self._began
        return self._open[group]
