"""Works out in which orders the providers may drain the nodes, and how close they come to a harmful one.

An `UnfavourableOrder` is a condition on an order, such as "n1 and n4 are drained back to back". A provider
may not allow it exactly, for example if the nodes are in different groups. So it counts as met by any order
that comes as close as a possible order can. Closeness is measured in turns, where nodes that are drained at
the same time share a turn.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from enum import Enum, auto

from kube_rehearsal.model.wording import listing

NodeOrder = tuple[str, ...]
# Where a provider's order is fixed, nodes of a lower rank go first. Those of one rank may go in any order.
NodeRank = tuple[bool | str, ...]


@dataclass(frozen=True)
class RolloutPace:
    """Describes how a provider works through a node group, as far as that decides which orders do harm."""

    # How many nodes are drained at the same time.
    at_once: int = 1
    # Whether a new node is ready before an old one is drained.
    surges: bool = False
    # Whether all old nodes are cordoned before the first is drained.
    cordons_all: bool = False
    # How many of the first new nodes are drained and removed at the end, one right after the other.
    surge_nodes_removed: int = 0
    zone_by_zone: bool = False
    # Whether the first node is taken alone, whatever `at_once` is.
    first_alone: bool = False
    # Whether machines are replaced, so that the data on their local disks is lost.
    replaces: bool = True
    drain_timeout: float = math.inf
    honours_budgets: bool = True
    # Whether any pod has to leave. None does if only the kubelet is restarted.
    moves_pods: bool = True


class Pattern(Enum):
    # The nodes are drained first, in this order.
    FIRST = auto()
    # The nodes are among the first, in any order.
    EARLY = auto()
    LAST = auto()
    # The nodes are drained back to back, in any order.
    TOGETHER = auto()
    # The first of the nodes is drained before the others.
    BEFORE = auto()
    # Every order meets the condition.
    ANY = auto()


@dataclass(frozen=True)
class UnfavourableOrder:
    """Is a condition on the node order under which a workload may be harmed."""

    pattern: Pattern
    nodes: tuple[str, ...] = ()
    # An order still meets the condition if it is this many turns further off than the closest order.
    leeway: int = 0

    def distance(self, turns: Mapping[str, int]) -> tuple[int, ...]:
        """Returns how far an order is from meeting the condition, given each node's turn. Lower is closer."""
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
        """Words the condition for the user, as in "n1 is drained first"."""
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
class GroupToDrain:
    """Holds the nodes of one node group that are to be upgraded, and how its provider takes them."""

    pace: RolloutPace
    # Each node, in name order, with its zone.
    zones: Mapping[str, str]
    ranks: Mapping[str, NodeRank] = field(default_factory=dict)
    # Whether it begins together with the group before it.
    joins_previous: bool = False


class NodeOrders:
    """Knows the orders in which the providers may drain the nodes.

    Groups go in their given order, or all at once with `side_by_side`. Within a group any order is possible,
    except that some providers finish one zone before the next, or rank the nodes.
    """

    def __init__(self, groups: Sequence[GroupToDrain], *, side_by_side: bool = False) -> None:
        self.groups, self._side_by_side = groups, side_by_side
        self._group = {node: number for number, group in enumerate(groups) for node in group.zones}
        # A block is a group, or one of its zones if it goes zone by zone. Blocks are never interleaved.
        self._block = {
            node: (number, zone if group.pace.zone_by_zone else "")
            for number, group in enumerate(groups)
            for node, zone in group.zones.items()
        }
        self._nearest: dict[UnfavourableOrder, tuple[int, ...]] = {}
        self.by_name = self.possible(sorted(self._group, key=self.block_of))

    def __contains__(self, node: str) -> bool:
        return node in self._group

    def pace_of(self, node: str) -> RolloutPace:
        return self.groups[self._group[node]].pace

    def group_of(self, node: str) -> GroupToDrain:
        return self.groups[self._group[node]]

    def block_of(self, node: str) -> tuple[int, str]:
        return self._block[node]

    def nearest(self, wanted: UnfavourableOrder) -> tuple[int, ...]:
        """Returns the smallest `UnfavourableOrder.distance` from `wanted` that a possible order reaches."""
        if wanted not in self._nearest:
            orders = self.variants_for(wanted, self.by_name)
            self._nearest[wanted] = min(wanted.distance(self.turns(each)) for each in orders)
        return self._nearest[wanted]

    def meets(self, wanted: UnfavourableOrder, turns: Mapping[str, int]) -> bool:
        """Whether an order comes as close to `wanted` as any possible order does, within its leeway.

        The order is given as each node's turn, which `turns` works out.
        """
        return wanted.distance(turns) <= tuple(each + wanted.leeway for each in self.nearest(wanted))

    def possible(self, wish: Sequence[str]) -> NodeOrder:
        """Returns the wished order, re-sorted so that a provider could take it.

        Groups come in their given order, and a group that goes zone by zone has each zone's nodes together.
        """
        blocks = {block: place for place, block in enumerate(dict.fromkeys(map(self._block.get, wish)))}

        def place(node: str) -> tuple[int, int, NodeRank]:
            return self._group[node], blocks[self._block[node]], self.group_of(node).ranks.get(node, ())

        return tuple(sorted(wish, key=place))

    def turns(self, order: NodeOrder) -> dict[str, int]:
        """Returns each node's turn in the order. Nodes that are drained at the same time share a turn."""
        turns: dict[str, int] = {}
        block, first, place, group_began = None, 0, 0, 0
        for node in order:
            if self._block[node] != block:
                is_new_group = block is None or block[0] != self._group[node]
                if is_new_group and (self._side_by_side or self.group_of(node).joins_previous):
                    first = group_began
                elif is_new_group:
                    first = group_began = max(turns.values(), default=-1) + 1
                else:
                    first = next(reversed(turns.values())) + 1
                pace = self.pace_of(node)
                block, place = self._block[node], pace.at_once - 1 if pace.first_alone else 0
            turns[node] = first + place // self.pace_of(node).at_once
            place += 1
        return turns

    def variants_for(self, wanted: UnfavourableOrder, order: NodeOrder) -> Iterator[NodeOrder]:
        """Yields `order` itself, and then possible orders with the nodes of `wanted` moved so as to meet it.

        Those nodes are put next to each other, first, last, or on both sides of a group's or zone's end.
        """
        yield order
        nodes = list(wanted.nodes)
        if not nodes:
            return
        if wanted.pattern in (Pattern.BEFORE, Pattern.LAST):
            nodes = nodes[:1]
        elif wanted.pattern is Pattern.TOGETHER:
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
        """Returns an order that brings nodes of different groups or zones (blocks) close together.

        The nodes of the earliest block go at its end, and the other nodes at the start of theirs.
        """
        earliest = self._block[min(nodes, key=self._group.__getitem__)]
        before = [node for node in rest if self._block[node] == earliest]
        return self.possible([*before, *nodes, *(node for node in rest if self._block[node] != earliest)])
