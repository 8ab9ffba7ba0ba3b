"""Follows each node through its turn in an upgrade: drained, stopped, and then removed or back in service."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from kube_rehearsal.checks.analysis.time import before_began
from kube_rehearsal.checks.analysis.versions import is_upgradable
from kube_rehearsal.model.events import Described, DrainBegan, Event, NodeChanged, PodChanged
from kube_rehearsal.model.replicas import PER_NODE_KINDS
from kube_rehearsal.model.result import GroupSummary
from kube_rehearsal.providers import DEFAULT_PROVIDER, PROVIDERS


@dataclass
class Turn:
    """The end of one node's time on one version. A time is None if that was not seen to happen."""

    node: str
    group: str
    version: str
    # Whether the node was there, on that version, when the upgrade or the watch began.
    is_original: bool
    drain_began: float | None = None
    # When the last pod that a drain waits for had left.
    emptied: float | None = None
    # When it stopped being ready.
    stopped: float | None = None
    # When it was removed, or was ready and uncordoned on another version.
    done: float | None = None
    was_removed: bool = False


@dataclass
class Join:
    """A new Node."""

    node: str
    group: str
    version: str
    registered: float
    ready: float | None = None


class NodeTurns:
    def __init__(self, events: Sequence[Event]) -> None:
        # The turns that are done, in that order.
        self.done: list[Turn] = []
        self.joins: list[Join] = []
        # When each drain began, by group.
        self.drains: dict[str, list[float]] = defaultdict(list)
        self._open: dict[str, Turn] = {}
        self._joining: dict[str, Join] = {}
        self._pods: dict[str, set[str]] = defaultdict(set)
        first = len(before_began(events))
        for position, event in enumerate(events):
            if isinstance(event, PodChanged):
                self._take_pod(event)
            elif isinstance(event, NodeChanged) and is_upgradable(event):
                self._take_node(event, has_begun=position >= first)
            elif isinstance(event, DrainBegan) and (turn := self._open.get(event.node)):
                self.drains[turn.group].append(event.at)
                turn.drain_began, turn.emptied = event.at, None if self._pods[event.node] else event.at

    def _take_pod(self, pod: PodChanged) -> None:
        if not pod.node or pod.workload.kind in PER_NODE_KINDS:
            return
        pods = self._pods[pod.node]
        (pods.discard if pod.gone else pods.add)(pod.uid)
        turn = self._open.get(pod.node)
        if turn and turn.drain_began is not None and turn.emptied is None and not pods:
            turn.emptied = pod.at

    def _take_node(self, node: NodeChanged, *, has_begun: bool) -> None:
        name, turn = node.node, self._open.get(node.node)
        if turn is None or not has_begun:
            turn = self._open[name] = Turn(name, node.group, node.version, is_original=not has_begun)
            if has_begun:
                self._joining[name] = Join(name, node.group, node.version, node.at)
                self.joins.append(self._joining[name])
        if node.ready and (join := self._joining.pop(name, None)):
            # A node may register before it has its labels and its version.
            join.ready, join.group, join.version = node.at, node.group, node.version
            turn.group, turn.version = node.group, node.version
        is_in_service = node.ready and not node.cordoned
        if node.gone or (is_in_service and node.version != turn.version):
            turn.done, turn.was_removed = node.at, node.gone
            self.done += [turn] if has_begun else []
            del self._open[name]
            if not node.gone:
                self._open[name] = Turn(name, node.group, node.version, is_original=False)
        elif is_in_service:
            turn.drain_began = turn.emptied = turn.stopped = None
        elif not node.ready and turn.stopped is None:
            turn.stopped = node.at


class GroupRules:
    """Looks up who upgrades a node group, and with which settings, as far as a history describes that."""

    def __init__(self, events: Sequence[Event]) -> None:
        described = [each for each in events if isinstance(each, Described)]
        self._groups = {group.group: group for each in described for group in each.groups}
        names = (name for each in described for name in each.upgrade.get("provider", "").split(", "))
        self._provider = next((name for name in names if name in PROVIDERS), DEFAULT_PROVIDER.name)

    def of(self, group: str) -> GroupSummary:
        """Return the group's provider, and its settings with the provider's defaults."""
        known = self._groups.get(group) or GroupSummary(group, self._provider, "", {})
        provider = PROVIDERS.get(known.provider, DEFAULT_PROVIDER)
        defaults = {name: value for name, value in provider.settings.items() if value is not None}
        return GroupSummary(group, provider.name, known.strategy, defaults | known.settings)
