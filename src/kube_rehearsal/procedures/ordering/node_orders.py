"""The node orders that the providers may take, and how near each comes to a given piece of bad luck."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from enum import Enum, auto

from kube_rehearsal.model.wording import listing
from kube_rehearsal.procedures.pace import Pace

NodeOrder = tuple[str, ...]


class Pattern(Enum):
    # The nodes go first, in this order.
    FIRST = auto()
    # The nodes are among the first, in any order.
    EARLY = auto()
    LAST = auto()
    # The nodes follow each other, in any order.
    TOGETHER = auto()
    # The first of the nodes goes before the others.
    BEFORE = auto()
    # Every order will do.
    ANY = auto()


@dataclass(frozen=True)
class BadLuck:
    pattern: Pattern
    nodes: tuple[str, ...] = ()
    # By how many turns it may fall short of the nearest order.
    leeway: int = 0

    def distance(self, turns: Mapping[str, int]) -> tuple[int, ...]:
        """Lower is nearer. `turns` has each node's place in an order."""
        own = [turns[node] for node in self.nodes]
        match self.pattern:
            case Pattern.FIRST:
                return tuple(own)
            case Pattern.EARLY:
                return (max(own),)
            case Pattern.LAST:
                return (-own[0],)
            case Pattern.TOGETHER:
                return (max(own) - min(own),)
            case Pattern.BEFORE:
                return (sum(each < own[0] for each in own),)
            case Pattern.ANY:
                return ()

    @property
    def clause(self) -> str:
        if self.pattern is Pattern.ANY:
            return ""
        first, others = self.nodes[0], listing(self.nodes[1:])
        match self.pattern:
            case Pattern.FIRST:
                return f"{first} is drained first" + (f", and then {others}" if others else "")
            case Pattern.EARLY:
                return f"{listing(self.nodes)} are among the first to be drained"
            case Pattern.LAST:
                return f"{first} is drained last"
            case Pattern.BEFORE:
                return f"{first} is drained before {others}"
            case _:
                return f"{listing(self.nodes)} are drained back to back"


@dataclass(frozen=True, eq=False)
class Group:
    pace: Pace
    # Each node, in name order, with its zone.
    zones: Mapping[str, str]


class NodeOrders:
    """Groups keep their order. Within a group any order is possible, unless it goes zone by zone."""

    def __init__(self, groups: Sequence[Group], *, side_by_side: bool = False) -> None:
        self.groups, self._side_by_side = groups, side_by_side
        self._group = {node: number for number, group in enumerate(groups) for node in group.zones}
        # The nodes of one block are never parted by those of another.
        self._block = {
            node: (number, zone if group.pace.zone_by_zone else "")
            for number, group in enumerate(groups)
            for node, zone in group.zones.items()
        }
        self._nearest: dict[BadLuck, tuple[int, ...]] = {}
        self.by_name = tuple(sorted(self._group, key=self.block_of))

    def __contains__(self, node: str) -> bool:
        return node in self._group

    def pace_of(self, node: str) -> Pace:
        return self.groups[self._group[node]].pace

    def group_of(self, node: str) -> Group:
        return self.groups[self._group[node]]

    def block_of(self, node: str) -> tuple[int, str]:
        return self._block[node]

    def nearest(self, luck: BadLuck) -> tuple[int, ...]:
        """The least distance that the providers' rules allow."""
        if luck not in self._nearest:
            orders = self.changed_for(luck, self.by_name)
            self._nearest[luck] = min(luck.distance(self.turns(each)) for each in orders)
        return self._nearest[luck]

    def brings_about(self, luck: BadLuck, turns: Mapping[str, int]) -> bool:
        return luck.distance(turns) <= tuple(each + luck.leeway for each in self.nearest(luck))

    def possible(self, wish: Sequence[str]) -> NodeOrder:
        """The order that a provider may take which is most like this one."""
        blocks = {block: place for place, block in enumerate(dict.fromkeys(map(self._block.get, wish)))}
        return tuple(sorted(wish, key=lambda node: (self._group[node], blocks[self._block[node]])))

    def turns(self, order: NodeOrder) -> dict[str, int]:
        """Nodes that are drained at the same time have the same turn."""
        turns: dict[str, int] = {}
        block, first, place = None, 0, 0
        for node in order:
            if self._block[node] != block:
                is_new_group = block is None or block[0] != self._group[node]
                restarts = not turns or (is_new_group and self._side_by_side)
                block, first, place = (
                    self._block[node],
                    0 if restarts else next(reversed(turns.values())) + 1,
                    0,
                )
            turns[node] = first + place // self.pace_of(node).at_once
            place += 1
        return turns

    def changed_for(self, luck: BadLuck, order: NodeOrder) -> Iterator[NodeOrder]:
        """The order as it is, and then with these nodes moved to each place that might bring it about."""
        yield order
        nodes = list(luck.nodes)
        if not nodes:
            return
        if luck.pattern in (Pattern.BEFORE, Pattern.LAST):
            nodes = nodes[:1]
        elif luck.pattern is Pattern.TOGETHER:
            nodes.sort(key=order.index)
        rest = [node for node in order if node not in nodes]
        for kept in nodes:
            place = sum(node not in nodes for node in order[: order.index(kept)])
            for run in (nodes, nodes[::-1]):
                yield self.possible([*rest[:place], *run, *rest[place:]])
        yield self.possible([*nodes, *rest])
        yield self._at_the_end(nodes, rest)
        yield self._across_blocks(nodes, rest)

    def _at_the_end(self, nodes: list[str], rest: list[str]) -> NodeOrder:
        blocks = set(map(self._block.get, nodes))
        return self.possible([*sorted(rest, key=lambda node: self._block[node] in blocks), *nodes])

    def _across_blocks(self, nodes: list[str], rest: list[str]) -> NodeOrder:
        """The nodes of the earliest block end it, and the others begin theirs."""
        earliest = self._block[min(nodes, key=self._group.__getitem__)]
        before = [node for node in rest if self._block[node] == earliest]
        return self.possible([*before, *nodes, *(node for node in rest if self._block[node] != earliest)])
