"""The groups of a NodePool that no dump shows a node of.

Karpenter sizes a node to its pods, so a pod is out of room only if the largest allowed type is. The smallest
type, which counts for other groups, would raise false alarms.
"""

import itertools
import shlex
from collections.abc import Iterator, Sequence
from dataclasses import replace

from kube_rehearsal.documents.limits import MAX_NODES
from kube_rehearsal.inputs.nodegroups.blueprint import GroupBlueprint
from kube_rehearsal.inputs.nodegroups.dumped_groups import OS_LABEL, zones_of
from kube_rehearsal.inputs.nodegroups.group_fields import assumed_zones
from kube_rehearsal.inputs.nodegroups.karpenter.offerings import (
    MACHINE_KEYS,
    allowed_machines,
    labels_of_machine,
    most_nodes,
    named_types,
)
from kube_rehearsal.inputs.nodegroups.karpenter.pool import Pool
from kube_rehearsal.inputs.nodegroups.machines.machine import Machine
from kube_rehearsal.inputs.supplied import Supplied
from kube_rehearsal.model.cluster import KubeObject
from kube_rehearsal.model.objects import ZONE_LABEL
from kube_rehearsal.model.outcomes import Remark
from kube_rehearsal.model.wording import count, listing

CAPACITY_TYPE_LABEL = "karpenter.sh/capacity-type"
_MOST_VARIANTS = 32


def launched_groups(
    pool: Pool, supplied: Supplied, dump: Sequence[KubeObject], notes: list[Remark]
) -> list[GroupBlueprint]:
    """One for each sort of node that pods may ask for. All but the first start empty, and grow on demand."""
    machines = [] if pool.name in supplied.machine_types else allowed_machines(pool, supplied)
    if dump and not machines and pool.name not in supplied.machine_types:
        notes.append(
            f"NodePool {pool.name} has no node in the dump and no type of known size, so it launched none."
        )
        return []
    zones, most = zones_for(pool, supplied, dump, notes), most_nodes(pool, next(iter(machines), None))
    size = pool.body.at("spec.replicas").count(MAX_NODES) if pool.is_static else len(zones)
    size = 0 if dump else min(size or 0, MAX_NODES if most is None else most)
    base = replace(pool.base, zones=zones, settings=pool.settings(size, most, notes))
    variants = itertools.product(sorts_of(pool, machines), label_choices(pool))
    groups = [
        replace(
            with_machine(pool, base, machine, labels),
            name=f"{pool.name[:56]}.{number}" if number > 1 else pool.name,
            size=0 if number > 1 else size,
        )
        for number, (machine, labels) in enumerate(
            itertools.islice(variants, 1 if pool.is_static else _MOST_VARIANTS), 1
        )
    ]
    if not machines:
        # The size is asked for by these names.
        types = tuple(named_types(pool)) if pool.name not in supplied.machine_types else ()
        groups = [replace(each, machine_types=types or (pool.name,)) for each in groups]
    notes += _assumptions(pool, groups, size)
    return groups


def with_machine(
    pool: Pool, group: GroupBlueprint, machine: Machine | None, labels: dict[str, str]
) -> GroupBlueprint:
    return replace(
        group,
        machine_types=(machine.name,) if machine else (),
        labels={**(labels_of_machine(pool, machine) if machine else {}), **labels, **group.labels},
        spot=labels.get(CAPACITY_TYPE_LABEL) == "spot",
    )


def sorts_of(pool: Pool, machines: Sequence[Machine]) -> list[Machine | None]:
    """For each architecture and kind of accelerator the largest, or for a pool of fixed size the smallest."""
    ordered = sorted(machines, key=lambda each: ("metal" not in each.name, each.gpus))
    by_sort = {
        (each.gpu_resource * bool(each.gpus), each.architecture): each
        for each in (reversed(machines) if pool.is_static else ordered)
    }
    return [by_sort[sort] for sort in sorted(by_sort)] or [None]


def label_choices(pool: Pool) -> list[dict[str, str]]:
    required = pool.requirements
    keys = (key for key in required.keys if key not in (*MACHINE_KEYS, ZONE_LABEL, OS_LABEL))
    choices = {key: values for key in keys if (values := required.examples(key))}
    choices[CAPACITY_TYPE_LABEL] = required.among(CAPACITY_TYPE_LABEL, ("on-demand", "spot")) or ["reserved"]
    combinations = itertools.islice(itertools.product(*choices.values()), _MOST_VARIANTS)
    return [dict(zip(choices, values, strict=True)) for values in combinations]


def zones_for(
    pool: Pool, supplied: Supplied, dump: Sequence[KubeObject], notes: list[Remark]
) -> tuple[str, ...]:
    required = pool.requirements
    if zones := required.listed(ZONE_LABEL) or required.among(ZONE_LABEL, zones_of(dump)):
        return tuple(zones)
    terms = pool.node_class.at("spec.subnetSelectorTerms").items()
    subnets = pool.node_class.at("status.subnets").items()
    zones = [zone for each in subnets if (zone := each.key("zone").label_value())]
    if not zones and terms and all(each.key("id") for each in terms):
        for subnet in (each.key("id") for each in terms):
            if (text := subnet.text()) and text not in supplied.subnet_zones:
                reason = f"the zones of NodePool {pool.name} follow from its subnets"
                subnet.missing.add(f"--subnet-zone {shlex.quote(text)}=ZONE", reason, subnet.source)
            zones.append(supplied.subnet_zones.get(text or "", ""))
    if not (zones := required.among(ZONE_LABEL, zones)):
        zones = list(assumed_zones(None))
        notes.append(
            f"NodePool {pool.name} names no zones, so {listing(zones)} were assumed. A pod or volume that "
            "names a real zone finds no node: add a requirement on the zone, or a dump."
        )
    return tuple(zones)


def _assumptions(pool: Pool, groups: Sequence[GroupBlueprint], size: int) -> Iterator[str]:
    types = listing(dict.fromkeys(name for each in groups for name in each.machine_types))
    if pool.is_static:
        yield f"The nodes of NodePool {pool.name} were assumed to be the smallest that it allows: {types}."
        return
    yield (
        f"NodePool {pool.name} started with {count(size, 'node')}, and launched more for pods that waited. "
        f"They were the largest that it allows ({types}), so the rehearsal does not show how Karpenter "
        "packs pods."
    )
    if len(groups) > 1:
        yield (
            f"Nodes of NodePool {pool.name} with another architecture, accelerator, capacity type or label "
            f"are in the groups {groups[1].name} and up, each with the pool's whole budget."
        )
    if pool.limits.keys() - {"nodes"}:
        yield f"The limits of NodePool {pool.name} were taken as a number of its smallest nodes."
