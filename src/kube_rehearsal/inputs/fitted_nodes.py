"""Make up nodes for manifests that came without any.

They are generous on purpose: a lack of room on a made-up node would say nothing about the user's cluster.
"""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import chain

from kube_rehearsal.documents.limits import MAX_NODES
from kube_rehearsal.inputs.demands import Demand, Term, find_demands, storage_terms
from kube_rehearsal.inputs.nodegroups.group_fields import assumed_zones
from kube_rehearsal.model.cluster import Manifest, NodeGroup, Taint
from kube_rehearsal.model.errors import InputError
from kube_rehearsal.model.objects import HOSTNAME_LABEL, ZONE_LABEL
from kube_rehearsal.model.selectors import Labels, Rule, satisfies

_ARCHITECTURE = "kubernetes.io/arch"
_STANDARD_LABELS = {"kubernetes.io/os": "linux", _ARCHITECTURE: "amd64"}
_CONTROL_PLANE_ROLES = ("node-role.kubernetes.io/control-plane", "node-role.kubernetes.io/master")
_ZONE_COUNT = 3
_PODS_PER_NODE = 110
_SMALLEST_NODE = {"cpu": 4, "memory": 16 * 2**30, "ephemeral-storage": 100 * 2**30, "pods": _PODS_PER_NODE}
# Leaves room for a scenario to scale a workload up.
_HEADROOM = 2


@dataclass
class _Pool:
    """Nodes with the same labels, and the term by which each workload gets onto them."""

    # The main pool has nodes in every zone, and the others only where their tenants may run.
    is_main: bool = False
    labels: dict[str, str] = field(default_factory=dict)
    tenants: dict[Demand, Term] = field(default_factory=dict)

    def admit(self, demand: Demand, term: Term) -> bool:
        """Take the workload in, if labels can be added for it that turn no tenant away."""
        labels = _labels_for(term, self.labels)
        if labels is None:
            return False
        added = labels.keys() - self.labels.keys()
        if self.tenants and added:
            # These would make the tenants' nodes one single node, or part of the control plane.
            if not added.isdisjoint((HOSTNAME_LABEL, *_CONTROL_PLANE_ROLES)):
                return False
            if any(labels[key] != _STANDARD_LABELS.get(key, labels[key]) for key in added):
                return False
            if not all(_meets(each, labels) for each in self.tenants.values()):
                return False
        self.labels = labels
        self.tenants[demand] = term
        return True

    def is_special(self) -> bool:
        """Whether the pool is no place for a workload that did not ask for it."""
        return any(key in self.labels for key in (HOSTNAME_LABEL, *_CONTROL_PLANE_ROLES)) or any(
            self.labels.get(key, usual) != usual for key, usual in _STANDARD_LABELS.items()
        )


def fit_node_groups(manifests: Sequence[Manifest]) -> tuple[NodeGroup, ...]:
    """Nodes in three zones on which every workload has a place, also while any one node is drained."""
    demands = find_demands(manifests)
    terms = [*storage_terms(manifests), *(term for demand in demands for term in demand.terms)]
    zones = _zones(terms)
    topology_keys = {key for demand in demands for key in demand.topology_keys}
    named_keys = {each["key"] for term in terms for each in term}
    avoided_keys = {term["topologyKey"] for demand in demands for term in demand.anti_affinity}
    zone_aliases = sorted(filter(_is_zone_key, (topology_keys | named_keys | avoided_keys) - {ZONE_LABEL}))
    shared = {
        key: "fitted" for key in sorted(topology_keys) if key != HOSTNAME_LABEL and not _is_zone_key(key)
    }
    allocatable = _allocatable(demands)
    groups = []
    for number, pool in enumerate(_pools(demands, zones), 1):
        name = "fitted" if number == 1 else f"fitted-{number}"
        labels = {key: value for key, value in (shared | pool.labels).items() if key != _ARCHITECTURE}
        architecture = pool.labels.get(_ARCHITECTURE, "amd64")
        # Keeps other workloads off, without stopping a tenant that has no toleration.
        taints = tuple(Taint(role, "", "PreferNoSchedule") for role in _CONTROL_PLANE_ROLES if role in labels)
        for suffix, placed, own in _split(_node_zones(pool, zones, demands), zone_aliases):
            distinct = tuple(dict.fromkeys(placed))
            groups.append(
                NodeGroup(
                    name + suffix, len(placed), distinct, allocatable, labels | own, taints, architecture
                )
            )
    return tuple(groups)


def _split(placed: list[str], aliases: list[str]) -> Iterator[tuple[str, list[str], dict[str, str]]]:
    """Only the standard zone label may differ within a group, so any other needs a group for each zone."""
    if not aliases:
        yield "", placed, {}
        return
    for number, zone in enumerate(dict.fromkeys(placed), 1):
        yield f"-z{number}", [zone] * placed.count(zone), dict.fromkeys(aliases, zone)


def _is_zone_key(key: str) -> bool:
    return key.endswith("/zone") and key.startswith(("topology.", "failure-domain."))


def _zones(terms: Iterable[Term]) -> tuple[str, ...]:
    """The zones that are asked for, filled up to three with their likely neighbours."""
    expressions = [each for term in terms for each in term if _is_zone_key(each["key"])]
    named = {
        zone for each in expressions if each["operator"] == "In" for zone in each.get("values", ()) if zone
    }
    zones = sorted(named)
    lettered = zones and zones[0][-1].isalpha() and zones[0][-2:-1] in "-0123456789"
    for zone in [zones[0][:-1] + letter for letter in "abc"] if lettered else assumed_zones(None):
        if len(zones) < _ZONE_COUNT and zone not in zones:
            zones.append(zone)
    return tuple(sorted(zones))


def _allowed_zones(term: Term, zones: Sequence[str]) -> list[str]:
    limits = [each for each in term if _is_zone_key(each["key"])]
    return [zone for zone in zones if all(satisfies({each["key"]: zone}, each) for each in limits)]


def _meets(term: Term, labels: Labels) -> bool:
    complete = {HOSTNAME_LABEL: "fitted", **_STANDARD_LABELS, **labels}
    return all(_is_zone_key(each["key"]) or satisfies(complete, each) for each in term)


def _labels_for(term: Term, present: Labels) -> dict[str, str] | None:
    """The present labels and those that the term needs beside them, or None if no label would do."""
    labels = dict(present)
    for key in dict.fromkeys(each["key"] for each in term):
        rules = tuple(each for each in term if each["key"] == key)
        if key not in labels and not _meets(rules, labels):
            candidates = chain.from_iterable(map(_candidate_values, rules))
            if (value := next((each for each in candidates if _meets(rules, {key: each})), None)) is not None:
                labels[key] = value
    return labels if _meets(term, labels) else None


def _candidate_values(expression: Rule) -> list[str]:
    values: list[str] = expression.get("values", [])
    if expression["operator"] == "In":
        return values
    if expression["operator"] in ("Gt", "Lt"):
        step = 1 if expression["operator"] == "Gt" else -1
        return [str(int(value) + step) for value in values if value.isdecimal() and len(value) < 19]
    return ["arm64"] if expression["key"] == _ARCHITECTURE else ["true"]


def _pools(demands: Sequence[Demand], zones: Sequence[str]) -> list[_Pool]:
    """A workload that no node could satisfy gets none, and stays pending as it would anywhere."""
    pools = [_Pool(is_main=True)]
    for demand in demands:
        if demand.replicas and not demand.on_every_node:
            _place(demand, [term for term in demand.terms if _allowed_zones(term, zones)], pools)
    # A DaemonSet runs wherever it may, so it is given labels but never nodes of its own.
    for demand in demands:
        if demand.on_every_node:
            for pool in pools:
                any(pool.tenants and pool.admit(demand, term) for term in demand.terms)
    return pools


def _place(demand: Demand, terms: list[Term], pools: list[_Pool]) -> None:
    for term in terms:
        alone = _Pool()
        if not alone.admit(demand, term):
            continue
        for pool in pools:
            if pool.is_special() == alone.is_special() and pool.admit(demand, term):
                return
        pools.append(alone)
        return


def _node_zones(pool: _Pool, zones: Sequence[str], demands: Sequence[Demand]) -> list[str]:
    """The zone of each node of the pool."""
    tenants = {
        demand: _allowed_zones(term, zones)
        for demand, term in pool.tenants.items()
        if not demand.on_every_node
    }
    used = [zone for zone in zones if pool.is_main or any(zone in allowed for allowed in tenants.values())]
    if HOSTNAME_LABEL in pool.labels:
        return used[:1]
    neighbours = [demand for demand in demands if not demand.on_every_node]
    pods = sum(demand.replicas for demand in tenants)
    size = max(len(used), math.ceil(pods / _PODS_PER_NODE) + 1)
    for demand, allowed in tenants.items():
        size = max(size, _size_giving(_nodes_needed(demand, neighbours) + 1, allowed, used))
        if demand.has_claim or _fills_its_zones(demand, allowed):
            size = max(size, *(_size_giving(2, [zone], used) for zone in allowed))
    if size > MAX_NODES:
        raise InputError(
            f"these workloads would need more than {MAX_NODES} nodes; check their replica counts"
        )
    return [used[index % len(used)] for index in range(size)]


def _nodes_needed(demand: Demand, neighbours: Iterable[Demand]) -> int:
    """Enough for the last pod, even if each pod that it cannot share a node with has a node to itself."""
    blocking = sum(
        other.replicas - (other is demand) for other in neighbours if demand.cannot_share_a_node_with(other)
    )
    return blocking + 1


def _fills_its_zones(demand: Demand, allowed: Sequence[str]) -> bool:
    keys = (term["topologyKey"] for term in demand.anti_affinity)
    return demand.replicas >= len(allowed) and any(
        _is_zone_key(key) and demand.avoids(demand, key) for key in keys
    )


def _size_giving(wanted: int, allowed: Sequence[str], zones: Sequence[str]) -> int:
    """The smallest group over these zones that has so many nodes in the allowed ones."""
    positions = [index for index, zone in enumerate(zones) if zone in allowed]
    rounds, rest = divmod(wanted - 1, len(positions))
    return rounds * len(zones) + positions[rest] + 1


def _allocatable(demands: Sequence[Demand]) -> dict[str, str]:
    """Any one node could hold all pods, so no order of placement can leave one without room."""
    totals: dict[str, float] = defaultdict(float)
    for demand in demands:
        for resource, amount in {**demand.requests, "pods": 1}.items():
            totals[resource] += amount * demand.replicas
    allocatable = {}
    for resource in _SMALLEST_NODE | totals:
        amount = max(totals[resource] * _HEADROOM, _SMALLEST_NODE.get(resource, 1))
        in_bytes = resource in ("memory", "ephemeral-storage") or resource.startswith("hugepages-")
        allocatable[resource] = f"{math.ceil(amount / 2**30)}Gi" if in_bytes else str(math.ceil(amount))
    return allocatable
