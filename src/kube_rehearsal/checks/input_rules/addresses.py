"""New nodes that need more addresses than their subnets have. The count is never more than the real need."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from kube_rehearsal.checks.input_rules.addressing import addressing_of, pod_addresses
from kube_rehearsal.checks.input_rules.facts import Facts
from kube_rehearsal.model.cluster import KubeObject, NodeGroup, group_workload
from kube_rehearsal.model.events import Event, MachineOrdered, NodeChanged
from kube_rehearsal.model.network import Addressing, Subnet
from kube_rehearsal.model.objects import dig, name_of
from kube_rehearsal.model.outcomes import Remark, remark
from kube_rehearsal.model.quantities import quantity
from kube_rehearsal.model.wording import count, listing

# What the cloud keeps of each subnet. Elsewhere it is the network's and the broadcast address.
_RESERVED = {"aws": 5, "azure": 5, "gcp": 4}


@dataclass(frozen=True)
class _Machine:
    group: NodeGroup
    # It may take its addresses from any of these.
    subnets: frozenset[Subnet]
    addressing: Addressing
    # Its own, and those of its pods or pod slots.
    addresses: int
    is_new: bool


def address_shortage(facts: Facts) -> Iterator[Remark]:
    old = {name_of(each): each for each in facts.before}
    nodes = {each.node: each for each in facts.events if isinstance(each, NodeChanged)}
    machines = dict(_machines(facts, nodes, old))
    # A group that runs short in several zones gets one finding.
    shortages: dict[str, Remark] = {}
    for pool in dict.fromkeys(each.subnets for each in machines.values()):
        blocks = {each.block for each in pool}
        sharing = {name: each for name, each in machines.items() if {s.block for s in each.subnets} <= blocks}
        for group, shortage in _shortages(facts.events, pool, sharing):
            shortages.setdefault(group, shortage)
    yield from shortages.values()
    if unknown := sorted({nodes[name].group for name in nodes.keys() - old.keys() - machines.keys()}):
        yield f"Free addresses for the new nodes of {listing(unknown)}, whose subnets' size is not known."


def _machines(
    facts: Facts, nodes: Mapping[str, NodeChanged], old: Mapping[str, KubeObject]
) -> Iterator[tuple[str, _Machine]]:
    """Those whose subnets are known."""
    pods = defaultdict(list)
    for each in facts.originals:
        if each["kind"] == "Pod":
            pods[dig(each, "spec", "nodeName")].append(each)
    known: dict[tuple[str, bool], Addressing] = {}
    for name, node in nodes.items():
        group = (facts.defined_before if name in old else facts.defined_after).get(node.group)
        if not group or not (usable := frozenset(s for s in group.subnets if s.zone in ("", node.zone))):
            continue
        if (key := (node.group, name in old)) not in known:
            known[key] = addressing_of(group, facts)
        further = {
            Addressing.NODE: 0,
            Addressing.POD: pod_addresses(pods[name], usable),
            Addressing.SLOT: _slots(group, old.get(name)),
        }
        yield name, _Machine(group, usable, known[key], 1 + further[known[key]], is_new=name not in old)


def _slots(group: NodeGroup, node: KubeObject | None) -> int:
    stated = (group.allocatable.get("pods"), group.address_slots, dig(node, "status", "allocatable", "pods"))
    return min((int(quantity(each)) for each in stated if each), default=0)


def _shortages(
    events: Sequence[Event], pool: frozenset[Subnet], machines: Mapping[str, _Machine]
) -> Iterator[tuple[str, Remark]]:
    reserved = _RESERVED.get(next(iter(machines.values())).group.cloud or "", 2)
    blocks = {each.block for each in pool}
    size = sum(max(each.num_addresses - reserved, 0) for each in blocks)
    peak = _peak(events, machines)
    if (needed := sum(each.addresses for each in peak)) <= size:
        return
    zones = listing(sorted({each.zone for each in pool if each.zone}))
    prefixes = " + ".join(sorted(f"/{each.prefixlen}" for each in blocks))
    free = size - sum(each.addresses for each in machines.values() if not each.is_new)
    for name, new in {each.group.name: each for each in peak if each.is_new}.items():
        has_slots = new.addressing is Addressing.SLOT
        cause = (
            f"With {count(len(peak), 'node')} at once{f' in {zones}' if zones else ''}, "
            f"{listing(sorted(each.group.name for each in peak))} would need "
            f"{needed} addresses{', one for every node and pod slot' if has_slots else ' or more'}, and the "
            f"subnet ({prefixes}) has {size}. The provider would refuse or fail the upgrade."
        )
        yield name, remark("subnet-too-small", cause, group_workload(name), _fix(new, free))


def _fix(new: _Machine, free: int) -> str:
    fix = "Move the group to a larger subnet"
    # Where pods take the addresses, the count leaves out too much to promise room for any node.
    if new.addressing is not Addressing.POD and free >= new.addresses:
        fix += f", or add no more than {count(free // new.addresses, 'node')} at once"
    if new.group.addressing is None and new.addressing is not Addressing.NODE:
        return f"{fix}. If its pods have their addresses from elsewhere, define it with `addressing: node`."
    return f"{fix}."


def _peak(events: Sequence[Event], machines: Mapping[str, _Machine]) -> list[_Machine]:
    """The machines at the moment, after a new one was ordered, when they hold the most addresses."""
    present = {name for name, each in machines.items() if not each.is_new}
    held, most, peak = sum(machines[name].addresses for name in present), 0, []
    for event in events:
        if isinstance(event, NodeChanged | MachineOrdered) and event.node in machines:
            is_gone = event.gone if isinstance(event, NodeChanged) else event.withdrawn
            if is_gone != (event.node in present):
                continue
            present ^= {event.node}
            held += machines[event.node].addresses * (-1 if is_gone else 1)
            if not is_gone and held > most:
                peak, most = sorted(present), held
    return [machines[name] for name in peak]
