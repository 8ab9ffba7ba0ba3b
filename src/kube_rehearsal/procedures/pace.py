"""How a provider works through a node group, as far as that decides which node orders can do harm."""

import math
from dataclasses import dataclass


@dataclass(frozen=True)
class Pace:
    # How many nodes are drained at the same time.
    at_once: int = 1
    # Whether a new node is ready before an old one is drained.
    surges: bool = False
    # Whether all old nodes are cordoned before the first is drained.
    cordons_all: bool = False
    # How many of the new nodes that came first are drained at the end, each right after the other.
    surge_nodes_removed: int = 0
    zone_by_zone: bool = False
    # Whether machines are replaced, so that what is on their disks goes.
    replaces: bool = True
    drain_timeout: float = math.inf
