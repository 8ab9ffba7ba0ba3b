"""A NodePool beside the nodes that it has launched."""

from collections.abc import Sequence
from dataclasses import replace

from kube_rehearsal.inputs.nodegroups import dumped_groups as dumped
from kube_rehearsal.inputs.nodegroups.blueprint import GroupBlueprint
from kube_rehearsal.inputs.nodegroups.karpenter.launched import (
    label_choices,
    sorts_of,
    with_machine,
    zones_for,
)
from kube_rehearsal.inputs.nodegroups.karpenter.offerings import allowed_machines, named_types
from kube_rehearsal.inputs.nodegroups.karpenter.pool import Pool
from kube_rehearsal.inputs.supplied import Supplied
from kube_rehearsal.model.cluster import KubeObject
from kube_rehearsal.model.objects import ZONE_LABEL, dig, labels_of
from kube_rehearsal.model.outcomes import Remark
from kube_rehearsal.model.quantities import quantity
from kube_rehearsal.model.settings import Value
from kube_rehearsal.providers.nodes import group_like


def running_settings(pool: Pool, nodes: Sequence[KubeObject], notes: list[Remark]) -> dict[str, Value]:
    """The limits leave room for so many more nodes like the smallest."""
    sizes = [
        {"nodes": 1, **(dig(each, "status", "capacity") or dig(each, "status", "allocatable", default={}))}
        for each in nodes
    ]
    rooms = []
    for resource, limit in pool.limits.items():
        if used := list(filter(None, (quantity(size.get(resource, 0)) for size in sizes))):
            rooms.append(max(int((limit - sum(used)) / min(used)), 0))
    if 0 in rooms:
        notes.append(
            f"NodePool {pool.name} is at its limits. The rehearsal launched replacements all the same, but "
            "Karpenter cannot, and leaves a node whose pods fit nowhere else: raise spec.limits first."
        )
    return pool.settings(len(nodes), len(nodes) + min(rooms) if rooms else None, notes)


def is_as_launched(pool: Pool, nodes: Sequence[KubeObject]) -> bool:
    """Whether the pool, as it is stated now, could launch each of the nodes again."""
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


def redefined_group(
    pool: Pool,
    nodes: Sequence[KubeObject],
    supplied: Supplied,
    dump: Sequence[KubeObject],
    notes: list[Remark],
) -> GroupBlueprint:
    """For nodes that differ from their pool. It keeps of them all that the pool still allows."""
    required = pool.requirements
    zones = zones_for(
        pool,
        supplied,
        [*filter(lambda each: required.allow(labels_of(each), [ZONE_LABEL]), nodes)] or dump,
        notes,
    )
    shared = group_like(pool.name, list(nodes)).labels
    labels = max(label_choices(pool), key=lambda choice: len(choice.items() & shared.items()))
    labels |= {key: shared[key] for key in labels if key in shared and required.allow({key: shared[key]})}
    base = replace(pool.base, size=len(nodes), zones=zones, settings=running_settings(pool, nodes, notes))
    notes.append(
        f"The nodes of NodePool {pool.name} differ from it in a label, a taint or a requirement, so their "
        "replacements were made from the NodePool, all of one type."
    )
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
        group = with_machine(pool, base, None, kept | labels)
        types = tuple(filter(None, [kept.get(dumped.INSTANCE_TYPE_LABEL)]))
        return dumped.offering(replace(group, machine_types=types), dumped.allocatable_of(fitting, max))
    sorts = sorts_of(pool, allowed_machines(pool, supplied))
    alike = [each for each in sorts if each and each.architecture == shared.get(dumped.ARCHITECTURE_LABEL)]
    has_gpus = any("/gpu" in name for name in dumped.allocatable_of(nodes, max))
    machine = max(alike or sorts, key=lambda each: each is not None and bool(each.gpus) == has_gpus)
    group = with_machine(pool, base, machine, labels)
    return group if machine else replace(group, machine_types=tuple(named_types(pool)))
