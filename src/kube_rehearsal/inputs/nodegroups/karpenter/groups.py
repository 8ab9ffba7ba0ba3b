"""Turns a Karpenter NodePool into node groups, each of which has one kind of hardware and one set of labels.

Karpenter picks a type to fit the pods, so a pod is too large only if it does not fit the largest allowed
type. A group therefore describes that type, and its `pool` lists all those from which each node's is chosen.
Where the dump has nodes of the pool, as much as possible is taken from them.

Source: kubernetes-sigs/karpenter v1.14.1, pkg/controllers/provisioning/scheduling/nodeclaim.go.
"""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import replace

from kube_rehearsal.documents.limits import MAX_NODES
from kube_rehearsal.inputs.nodegroups import dumped_groups as dumped
from kube_rehearsal.inputs.nodegroups.declared import DeclaredGroup, assumed_zones
from kube_rehearsal.inputs.nodegroups.group_fields import subnet_zones
from kube_rehearsal.inputs.nodegroups.karpenter.nodepool import (
    MACHINE_KEYS,
    NodePool,
    allowed_machines,
    labels_of_machine,
    most_nodes,
    named_types,
)
from kube_rehearsal.inputs.nodegroups.karpenter.offerings import spec_of
from kube_rehearsal.inputs.nodegroups.machines.machine_types import MachineType
from kube_rehearsal.inputs.values.supplied import Supplied
from kube_rehearsal.model.cluster import KubeObject
from kube_rehearsal.model.objects import ZONE_LABEL, dig, labels_of
from kube_rehearsal.model.outcomes import Remark
from kube_rehearsal.model.placement import INSTANCE_TYPE_LABEL
from kube_rehearsal.model.quantities import quantity
from kube_rehearsal.model.wording import count, listing
from kube_rehearsal.providers.nodes import group_like

_CAPACITY_TYPE = "karpenter.sh/capacity-type"
_MOST_VARIANTS = 32


def groups_without_nodes(
    pool: NodePool, supplied: Supplied, dump: Sequence[KubeObject], notes: list[Remark]
) -> list[DeclaredGroup]:
    """Make the groups of a NodePool that has no node in the dump.

    There is one for each combination of architecture, accelerator and labels that a pod could ask for, up to
    32. All but the first start empty and grow on demand. If there is a dump, the first starts empty too, and
    a pool without any machine type of known size gets no group. A pool with spec.replicas has just one group.
    """
    machines = [] if pool.name in supplied.machine_types else allowed_machines(pool, supplied)
    if dump and not machines and pool.name not in supplied.machine_types:
        notes.append(
            f"NodePool {pool.name} has no node in the dump and no type of known size, so it launched none."
        )
        return []
    zones, most = _zones(pool, supplied, dump, notes), most_nodes(pool, next(iter(machines), None))
    size = pool.body.at("spec.replicas").count(MAX_NODES) if pool.is_static else len(zones)
    size = 0 if dump else min(size or 0, MAX_NODES if most is None else most)
    base = replace(pool.base, zones=zones, settings=pool.settings(size, notes))
    specs = {
        hardware: spec_of(pool, size, [] if pool.is_static else _with_hardware(machines, hardware))
        for hardware in {None, *map(_hardware, machines)}
    }
    variants = itertools.product(_representative_types(pool, machines), _label_choices(pool))
    groups = [
        replace(
            _with_machine(pool, base, machine, labels),
            name=f"{pool.name[:56]}.{number}" if number > 1 else pool.name,
            size=0 if number > 1 else size,
            pool=specs[_hardware(machine)],
        )
        for number, (machine, labels) in enumerate(
            itertools.islice(variants, 1 if pool.is_static else _MOST_VARIANTS), 1
        )
    ]
    if not machines:
        # No type of known size fits, so the sizes will be looked up in --machine-type under these names.
        types = tuple(named_types(pool)) if pool.name not in supplied.machine_types else ()
        groups = [replace(each, machine_types=types or (pool.name,)) for each in groups]
    notes += _assumptions(pool, groups, size)
    return groups


def _with_machine(
    pool: NodePool, group: DeclaredGroup, machine: MachineType | None, labels: dict[str, str]
) -> DeclaredGroup:
    return replace(
        group,
        uses_instance_store=(pool.base_for(machine) if machine else group).uses_instance_store,
        machine_types=(machine.name,) if machine else (),
        labels={**(labels_of_machine(pool, machine) if machine else {}), **labels, **group.labels},
        spot=labels.get(_CAPACITY_TYPE) == "spot",
    )


def _representative_types(pool: NodePool, machines: Sequence[MachineType]) -> list[MachineType | None]:
    """Pick one machine type for each architecture and kind of accelerator. Return [None] if there is none.

    It avoids bare metal, then prefers the most GPUs, and then the largest. For a pool with spec.replicas it
    picks the smallest.
    """
    ordered = sorted(machines, key=lambda each: ("metal" not in each.name, each.gpus))
    by_hardware = {_hardware(each): each for each in (reversed(machines) if pool.is_static else ordered)}
    return [by_hardware[key] for key in sorted(filter(None, by_hardware))] or [None]


def _hardware(machine: MachineType | None) -> tuple[str, str] | None:
    return (machine.gpu_resource * bool(machine.gpus), machine.architecture) if machine else None


def _with_hardware(machines: Sequence[MachineType], hardware: tuple[str, str] | None) -> list[MachineType]:
    return [each for each in machines if _hardware(each) == hardware]


def _label_choices(pool: NodePool) -> list[dict[str, str]]:
    """Return up to 32 combinations of labels that the NodePool's requirements allow a node to have.

    The labels of the machine type, the zone and the OS are left out.
    """
    required = pool.requirements
    keys = (key for key in required.keys if key not in (*MACHINE_KEYS, ZONE_LABEL, dumped.OS_LABEL))
    choices = {key: values for key in keys if (values := required.examples(key))}
    choices[_CAPACITY_TYPE] = required.among(_CAPACITY_TYPE, ("on-demand", "spot")) or ["reserved"]
    combinations = itertools.islice(itertools.product(*choices.values()), _MOST_VARIANTS)
    return [dict(zip(choices, values, strict=True)) for values in combinations]


def _zones(
    pool: NodePool, supplied: Supplied, dump: Sequence[KubeObject], notes: list[Remark]
) -> tuple[str, ...]:
    """Find a pool's zones in its requirements, the dump or its node class's subnets, or else assume them."""
    required = pool.requirements
    if zones := required.listed(ZONE_LABEL) or required.among(ZONE_LABEL, dumped.zones_of(dump)):
        return tuple(zones)
    terms = pool.node_class.at("spec.subnetSelectorTerms").elements()
    zones = pool.subnet_zones
    if not zones and terms and all(each["id"] for each in terms):
        zones = subnet_zones((each["id"] for each in terms), supplied, f"NodePool {pool.name}")
    if not (zones := required.among(ZONE_LABEL, zones)):
        zones = list(assumed_zones(None))
        notes.append(
            f"NodePool {pool.name} names no zones, so {listing(zones)} were assumed. A pod or volume that "
            "names a real zone finds no node: add a requirement on the zone, or a dump."
        )
    return tuple(zones)


def _assumptions(pool: NodePool, groups: Sequence[DeclaredGroup], size: int) -> Iterator[str]:
    types = listing(dict.fromkeys(name for each in groups for name in each.machine_types))
    if pool.is_static:
        yield f"The nodes of NodePool {pool.name} were assumed to be the smallest that it allows: {types}."
        return
    yield (
        f"NodePool {pool.name} started with {count(size, 'node')}, and launched more for pods that waited. "
        "Each had the smallest type that holds its pods. Give it a dump to rehearse the nodes that you have."
    )
    if len(groups) > 1:
        yield (
            f"Nodes of NodePool {pool.name} with another architecture, accelerator, capacity type or label "
            f"are in the groups {groups[1].name} and up."
        )


def launchable_machines(pool: NodePool, supplied: Supplied) -> list[MachineType]:
    """Return the machine types from which Karpenter chooses for a pool that has nodes in the dump."""
    return [] if pool.is_static or pool.name in supplied.machine_types else allowed_machines(pool, supplied)


def matches_pool(pool: NodePool, nodes: Sequence[KubeObject]) -> bool:
    """Say whether the NodePool, as the input declares it, could launch each of these nodes again."""
    required = pool.requirements
    return all(
        required.allow(labels := labels_of(node), required.keys)
        and dumped.is_as_stated(
            [node],
            {**{k: labels[k] for k in required.keys if k in labels}, **pool.base.labels},
            pool.base.taints,
        )
        for node in nodes
    )


def drifted_group(
    pool: NodePool,
    nodes: Sequence[KubeObject],
    supplied: Supplied,
    dump: Sequence[KubeObject],
    notes: list[Remark],
) -> DeclaredGroup:
    """Make the group for a NodePool whose dumped nodes no longer match it.

    Its new nodes keep the zones, labels and size of the old ones, as far as the NodePool still allows them.
    """
    required = pool.requirements
    zones = _zones(
        pool,
        supplied,
        [*filter(lambda each: required.allow(labels_of(each), [ZONE_LABEL]), nodes)] or dump,
        notes,
    )
    shared = group_like(pool.name, list(nodes)).labels
    labels = max(_label_choices(pool), key=lambda choice: len(choice.items() & shared.items()))
    labels |= {key: shared[key] for key in labels if key in shared and required.allow({key: shared[key]})}
    base = replace(pool.base, size=len(nodes), zones=zones, settings=pool.settings(len(nodes), notes))
    notes.append(
        f"The nodes of NodePool {pool.name} differ from it in a label, a taint or a requirement, so their "
        "replacements were made from the NodePool."
    )
    machines = launchable_machines(pool, supplied)
    machine_keys = [
        key for key in required.keys if dumped.is_system_label(key) and key not in (*labels, ZONE_LABEL)
    ]
    if fitting := [each for each in nodes if required.allow(labels_of(each), machine_keys)]:
        largest = max(
            fitting, key=lambda each: quantity(dig(each, "status", "allocatable", "cpu", default=0))
        )
        kept = {
            key: value
            for key, value in dumped.system_labels([largest], zones).items()
            if "zone-id" not in key
        }
        spec = spec_of(pool, len(nodes), machines, fitting)
        group = _with_machine(pool, replace(base, pool=spec), None, kept | labels)
        types = tuple(filter(None, [kept.get(INSTANCE_TYPE_LABEL)]))
        return dumped.with_allocatable(
            replace(group, machine_types=types), dumped.allocatable_of(fitting, max)
        )
    candidates = _representative_types(pool, allowed_machines(pool, supplied))
    alike = [
        each for each in candidates if each and each.architecture == shared.get(dumped.ARCHITECTURE_LABEL)
    ]
    has_gpus = any("/gpu" in name for name in dumped.allocatable_of(nodes, max))
    machine = max(alike or candidates, key=lambda each: each is not None and bool(each.gpus) == has_gpus)
    spec = spec_of(pool, len(nodes), _with_hardware(machines, _hardware(machine)))
    group = _with_machine(pool, replace(base, pool=spec), machine, labels)
    return group if machine else replace(group, machine_types=tuple(named_types(pool)))
