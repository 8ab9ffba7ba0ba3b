"""Makes up node groups and nodes for manifests that come without any.

Workloads whose node selectors and affinities agree share a pool of nodes, which gets the labels that they ask
for. The nodes are large and many on purpose, since a lack of room on a made-up node would say nothing about
the user's cluster. A host that a pod or a volume is pinned to gets a node of that name.
"""

import math
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import chain

from kube_rehearsal.documents.limits import MAX_NODES
from kube_rehearsal.inputs.fitted.requirements import (
    NAME_FIELD,
    PodRequirements,
    Term,
    find_requirements,
    host_of,
    is_host_key,
    storage_terms,
    volume_expressions,
)
from kube_rehearsal.inputs.nodegroups.declared import assumed_zones
from kube_rehearsal.inputs.prepare.validation import is_validated
from kube_rehearsal.model.cluster import KubeObject, Manifest, NodeGroup, Taint
from kube_rehearsal.model.errors import InputError
from kube_rehearsal.model.objects import (
    CONTROL_PLANE_LABELS,
    CONTROLLERS,
    HOSTNAME_LABEL,
    VOLUME,
    ZONE_LABEL,
    labels_of,
    name_of,
)
from kube_rehearsal.model.selectors import Labels, Rule, satisfies
from kube_rehearsal.model.version import Version
from kube_rehearsal.providers import group_of
from kube_rehearsal.providers.nodes import free_names, new_node

_ARCHITECTURE = "kubernetes.io/arch"
_STANDARD_LABELS = {"kubernetes.io/os": "linux", _ARCHITECTURE: "amd64"}
_ZONE_COUNT = 3
_PODS_PER_NODE = 110
_SMALLEST_NODE = {"cpu": 4, "memory": 16 * 2**30, "ephemeral-storage": 100 * 2**30, "pods": _PODS_PER_NODE}
# A node holds this many times what the pods request, so that a scenario can scale a workload up.
_HEADROOM = 2
_NODE_NAME = re.compile(r"[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*")


@dataclass
class _NodePool:
    """A set of nodes with the same labels, and the workloads that are assigned to it."""

    # The main pool has nodes in every zone. Any other has them only where its workloads may run.
    is_main: bool = False
    labels: dict[str, str] = field(default_factory=dict)
    # Each workload, with the one of its node selector terms that these nodes meet.
    assigned: dict[PodRequirements, Term] = field(default_factory=dict)

    def try_add(self, workload: PodRequirements, term: Term) -> bool:
        """Assign the workload to this pool and add the node labels that `term` needs, or return False.

        It fails if no labels can meet the term, or if the new labels would not suit the workloads already
        here.
        """
        labels = _labels_for(term, self.labels)
        if labels is None:
            return False
        added = labels.keys() - self.labels.keys()
        if self.assigned and added:
            # These labels would confine the other workloads to one node, or to the control plane.
            if not added.isdisjoint((HOSTNAME_LABEL, *CONTROL_PLANE_LABELS)):
                return False
            if any(labels[key] != _STANDARD_LABELS.get(key, labels[key]) for key in added):
                return False
            if not all(_meets(each, labels) for each in self.assigned.values()):
                return False
        self.labels = labels
        self.assigned[workload] = term
        return True

    def is_special(self) -> bool:
        """Return whether the pool is one named host, the control plane, or of another OS or architecture."""
        return any(key in self.labels for key in (HOSTNAME_LABEL, *CONTROL_PLANE_LABELS)) or any(
            self.labels.get(key, usual) != usual for key, usual in _STANDARD_LABELS.items()
        )


def fit_node_groups(manifests: Sequence[Manifest]) -> tuple[NodeGroup, ...]:
    """Make up node groups that have room for the manifests' pods, even while any one node is drained.

    A workload that no node could satisfy gets no nodes, and a host that pods are pinned to gets no spare.
    """
    workloads = find_requirements(manifests)
    terms = [*storage_terms(manifests), *(term for workload in workloads for term in workload.terms)]
    zones = _zones(terms)
    topology_keys = {key for workload in workloads for key in workload.topology_keys}
    named_keys = {each["key"] for term in terms for each in term}
    avoided_keys = {term["topologyKey"] for workload in workloads for term in workload.anti_affinity}
    zone_aliases = sorted(filter(_is_zone_key, (topology_keys | named_keys | avoided_keys) - {ZONE_LABEL}))
    shared = {
        key: "fitted" for key in sorted(topology_keys) if key != HOSTNAME_LABEL and not _is_zone_key(key)
    }
    allocatable = _allocatable(workloads)
    groups = []
    for number, pool in enumerate(_pools(workloads, zones), 1):
        name = "fitted" if number == 1 else f"fitted-{number}"
        labels = {key: value for key, value in (shared | pool.labels).items() if key != _ARCHITECTURE}
        architecture = pool.labels.get(_ARCHITECTURE, "amd64")
        # PreferNoSchedule keeps other workloads off control-plane nodes, yet does not stop an assigned one
        # that has no toleration.
        taints = tuple(Taint(role, "", "PreferNoSchedule") for role in CONTROL_PLANE_LABELS if role in labels)
        for suffix, placed, own in _split_by_zone(_node_zones(pool, zones, workloads), zone_aliases):
            distinct = tuple(dict.fromkeys(placed))
            groups.append(
                NodeGroup(
                    name + suffix, len(placed), distinct, allocatable, labels | own, taints, architecture
                )
            )
    return tuple(groups)


def on_named_hosts(
    manifests: Sequence[Manifest], groups: Sequence[NodeGroup], nodes: list[KubeObject], version: Version
) -> tuple[tuple[NodeGroup, ...], list[KubeObject]]:
    """Give each host that the manifests pin a pod or a volume to a node of that name.

    Made-up nodes are renamed, and more are added where needed. Return the resized groups and all their nodes.
    The groups keep no hostname label, so a node that later replaces such a host does not get its name.
    """
    hosts, taken = _hosts(manifests), set(map(name_of, nodes))
    hosted = {group.name: group.labels[HOSTNAME_LABEL] for group in groups if HOSTNAME_LABEL in group.labels}
    main, nodes = groups[0], list(nodes)
    for number, host in enumerate(sorted(hosts.keys() - hosted.values() - taken)):
        [name] = free_names(main.name, 1, taken)
        taken.add(name)
        zone = hosts[host].get(ZONE_LABEL, main.zones[number % len(main.zones)])
        nodes.append(
            new_node(replace(main, labels={**main.labels, HOSTNAME_LABEL: host}), name, zone, version)
        )
    for node in nodes:
        host = labels_of(node)[HOSTNAME_LABEL]
        labels_of(node).update(hosts.get(host, {}))
        if host not in taken and _NODE_NAME.fullmatch(host):
            node["metadata"]["name"] = host
            taken.add(host)
    sizes = Counter(map(group_of, nodes))
    return tuple(replace(each, size=sizes[each.name], labels=_shared_labels(each)) for each in groups), nodes


def _split_by_zone(placed: list[str], aliases: list[str]) -> Iterator[tuple[str, list[str], dict[str, str]]]:
    """Yield the name suffix, the nodes' zones and the extra labels of each group that a pool becomes.

    Only the standard zone label may differ within a group, so any other zone label needs one group per zone.
    """
    if not aliases:
        yield "", placed, {}
        return
    for number, zone in enumerate(dict.fromkeys(placed), 1):
        yield f"-z{number}", [zone] * placed.count(zone), dict.fromkeys(aliases, zone)


def _is_zone_key(key: str) -> bool:
    return key.endswith("/zone") and key.startswith(("topology.", "failure-domain."))


def _zones(terms: Iterable[Term]) -> tuple[str, ...]:
    """Return the zones that the manifests name, with made-up ones added until there are three.

    If the first ends in a zone letter, as us-west-2a does, the added ones are of its region. Otherwise they
    are called zone-a, zone-b and zone-c.
    """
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
    """Return the present labels plus those that the term needs, or None if no labels can meet it."""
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


def _pools(workloads: Sequence[PodRequirements], zones: Sequence[str]) -> list[_NodePool]:
    """Sort the workloads into pools of nodes, so that those whose node selectors agree share a pool.

    A workload that no node could satisfy gets no pool and stays pending, as it would anywhere.
    """
    pools = [_NodePool(is_main=True)]
    for workload in workloads:
        if workload.replicas and not workload.on_every_node:
            _place(workload, [term for term in workload.terms if _allowed_zones(term, zones)], pools)
    # A DaemonSet runs wherever it may, so it is given labels but never nodes of its own.
    for workload in workloads:
        if workload.on_every_node:
            for pool in pools:
                any(pool.assigned and pool.try_add(workload, term) for term in workload.terms)
    return pools


def _place(workload: PodRequirements, terms: list[Term], pools: list[_NodePool]) -> None:
    for term in terms:
        alone = _NodePool()
        if not alone.try_add(workload, term):
            continue
        for pool in pools:
            if pool.is_special() == alone.is_special() and pool.try_add(workload, term):
                return
        pools.append(alone)
        return


def _node_zones(pool: _NodePool, zones: Sequence[str], workloads: Sequence[PodRequirements]) -> list[str]:
    """Decide how many nodes the pool needs, and return the zone of each."""
    assigned = {
        workload: _allowed_zones(term, zones)
        for workload, term in pool.assigned.items()
        if not workload.on_every_node
    }
    used = [zone for zone in zones if pool.is_main or any(zone in allowed for allowed in assigned.values())]
    if HOSTNAME_LABEL in pool.labels:
        return used[:1]
    neighbours = [workload for workload in workloads if not workload.on_every_node]
    pods = sum(workload.replicas for workload in assigned)
    size = max(len(used), math.ceil(pods / _PODS_PER_NODE) + 1)
    for workload, allowed in assigned.items():
        size = max(size, _size_giving(_nodes_needed(workload, neighbours) + 1, allowed, used))
        if workload.has_claim or _fills_its_zones(workload, allowed):
            size = max(size, *(_size_giving(2, [zone], used) for zone in allowed))
    if size > MAX_NODES:
        raise InputError(
            f"these workloads would need more than {MAX_NODES} nodes; check their replica counts"
        )
    return [used[index % len(used)] for index in range(size)]


def _nodes_needed(workload: PodRequirements, neighbours: Iterable[PodRequirements]) -> int:
    """Count the nodes that it takes to be sure that the workload's last pod can be placed.

    That is one for each pod that anti-affinity or a host port keeps it away from, and one for itself.
    """
    blocking = sum(
        other.replicas - (other is workload)
        for other in neighbours
        if workload.cannot_share_a_node_with(other)
    )
    return blocking + 1


def _fills_its_zones(workload: PodRequirements, allowed: Sequence[str]) -> bool:
    """Return whether anti-affinity puts a pod into each allowed zone, so that none can change its zone."""
    keys = (term["topologyKey"] for term in workload.anti_affinity)
    return workload.replicas >= len(allowed) and any(
        _is_zone_key(key) and workload.avoids(workload, key) for key in keys
    )


def _size_giving(wanted: int, allowed: Sequence[str], zones: Sequence[str]) -> int:
    """Return the smallest size at which a group spread over `zones` has `wanted` nodes in `allowed` zones."""
    positions = [index for index, zone in enumerate(zones) if zone in allowed]
    rounds, rest = divmod(wanted - 1, len(positions))
    return rounds * len(zones) + positions[rest] + 1


def _allocatable(workloads: Sequence[PodRequirements]) -> dict[str, str]:
    """Return the `allocatable` of every made-up node: twice what all pods request, or else a minimum size.

    Each node can hold all pods at once, so that no order of scheduling leaves one without room.
    """
    totals: dict[str, float] = defaultdict(float)
    for workload in workloads:
        for resource, amount in {**workload.requests, "pods": 1}.items():
            totals[resource] += amount * workload.replicas
    allocatable = {}
    for resource in _SMALLEST_NODE | totals:
        amount = max(totals[resource] * _HEADROOM, _SMALLEST_NODE.get(resource, 1))
        in_bytes = resource in ("memory", "ephemeral-storage") or resource.startswith("hugepages-")
        allocatable[resource] = f"{math.ceil(amount / 2**30)}Gi" if in_bytes else str(math.ceil(amount))
    return allocatable


def _shared_labels(group: NodeGroup) -> dict[str, str]:
    return {key: value for key, value in group.labels.items() if key != HOSTNAME_LABEL}


def _hosts(manifests: Sequence[Manifest]) -> dict[str, dict[str, str]]:
    """Map each host that a pod or a volume is pinned to, to the labels that its volumes require."""
    hosts: dict[str, dict[str, str]] = defaultdict(dict)
    for body in (each.body for each in manifests if is_validated(each.body)):
        if body["kind"] in ("Pod", *CONTROLLERS) and (host := host_of(body)):
            hosts.setdefault(host, {})
        for expressions in volume_expressions(body)[:1] if body["kind"] == VOLUME else ():
            wanted = {
                each["key"]: each["values"][0]
                for each in expressions
                if each["operator"] == "In" and each.get("values")
            }
            if host := next((value for key, value in wanted.items() if is_host_key(key)), None):
                hosts[host].update({key: value for key, value in wanted.items() if key != NAME_FIELD})
    return hosts
