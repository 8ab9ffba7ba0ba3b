"""Further nodes that need more addresses than their subnets have. The count is a lower bound."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from kube_rehearsal.advice.facts import Facts
from kube_rehearsal.model.cluster import NodeGroup
from kube_rehearsal.model.events import Event, MachineOrdered, NodeChanged
from kube_rehearsal.model.network import Addressing, Subnet
from kube_rehearsal.model.objects import dig, is_finished, name_of
from kube_rehearsal.model.outcomes import Remark, remark
from kube_rehearsal.model.quantities import quantity
from kube_rehearsal.model.wording import count, listing

# What the cloud keeps of each subnet. Elsewhere it is the network's and the broadcast address.
_RESERVED = {"aws": 5, "azure": 5, "gcp": 4}


@dataclass(frozen=True)
class _Machine:
    group: NodeGroup
    subnets: frozenset[Subnet]

    @property
    def addresses(self) -> int:
        has_slots = self.group.addressing is Addressing.SLOT
        return 1 + (int(quantity(self.group.allocatable.get("pods", "0"))) if has_slots else 0)


def address_shortage(facts: Facts) -> Iterator[Remark]:
    old = set(map(name_of, facts.before))
    nodes = {each.node: each for each in facts.events if isinstance(each, NodeChanged)}
    machines = {}
    for name, node in nodes.items():
        group = (facts.defined_before if name in old else facts.defined_after).get(node.group)
        if group and (usable := frozenset(each for each in group.subnets if each.zone in ("", node.zone))):
            machines[name] = _Machine(group, usable)
    for pool in dict.fromkeys(each.subnets for each in machines.values()):
        blocks = {each.block for each in pool}
        sharing = {name: each for name, each in machines.items() if {s.block for s in each.subnets} <= blocks}
        yield from _shortage(facts, pool, sharing, old)
    if unknown := sorted({nodes[name].group for name in nodes.keys() - old - machines.keys()}):
        yield f"Free addresses for the new nodes of {listing(unknown)}, whose subnets' size is not known."


def _shortage(
    facts: Facts, pool: frozenset[Subnet], machines: Mapping[str, _Machine], old: set[str]
) -> Iterator[Remark]:
    groups = [each.group for each in machines.values()]
    size = sum(max(each.block.num_addresses - _RESERVED.get(groups[0].cloud or "", 2), 0) for each in pool)
    peak = _peak(facts.events, machines, old)
    needed = sum(machines[name].addresses for name in peak) + _pod_addresses(facts, machines)
    if peak - old and needed > size:
        blocks = " + ".join(sorted(f"/{each.block.prefixlen}" for each in pool))
        zones = listing(sorted({each.zone for each in pool if each.zone}))
        slots = any(each.addressing is Addressing.SLOT for each in groups)
        yield remark(
            "subnet-too-small",
            f"With {count(len(peak), 'node')} at once{f' in {zones}' if zones else ''}, "
            f"{listing(each.name for each in groups)} would need "
            f"{needed} addresses{', one for every node and pod slot' if slots else ' or more'}, and the "
            f"subnet ({blocks}) has {size}. The provider would refuse or fail the upgrade; add addresses, or "
            "surge by fewer nodes.",
        )


def _peak(events: Sequence[Event], machines: Mapping[str, _Machine], old: set[str]) -> set[str]:
    """The machines at the moment when they hold the most addresses."""
    present = old & machines.keys()
    peak, most = set(present), sum(machines[name].addresses for name in present)
    held = most
    for event in events:
        if isinstance(event, NodeChanged | MachineOrdered) and event.node in machines:
            is_gone = event.gone if isinstance(event, NodeChanged) else event.withdrawn
            if is_gone == (event.node in present):
                present ^= {event.node}
                held += machines[event.node].addresses * (-1 if is_gone else 1)
            if held > most:
                peak, most = set(present), held
    return peak


def _pod_addresses(facts: Facts, machines: Mapping[str, _Machine]) -> int:
    return sum(
        machine.group.addressing is Addressing.POD
        for pod in facts.originals
        if pod["kind"] == "Pod" and not is_finished(pod) and not dig(pod, "spec", "hostNetwork")
        if (machine := machines.get(str(dig(pod, "spec", "nodeName"))))
    )
