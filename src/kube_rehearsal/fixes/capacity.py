"""More nodes for a group whose nodes are full, and larger ones where even an empty node is too small."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from kube_rehearsal.fixes.changes import GroupChange, ProposedFix
from kube_rehearsal.fixes.scene import Record, Scene
from kube_rehearsal.inputs.nodegroups.machines.larger import larger_type
from kube_rehearsal.model.cluster import NodeGroup
from kube_rehearsal.model.placement import INSTANCE_TYPE_LABEL, Undersized, mismatches
from kube_rehearsal.model.quantities import pod_requests, quantity
from kube_rehearsal.model.replicas import PER_NODE_KINDS
from kube_rehearsal.model.wording import count, listing

_Amounts = Mapping[str, float]


def sizes_too_small(record: Record, group: NodeGroup) -> list[Undersized]:
    """The nodes of the group, as it is defined now, that could not hold the workload's pod."""
    instance_type = group.labels.get(INSTANCE_TYPE_LABEL)
    sizes = (obstacle.size for obstacle in record.obstacles if obstacle.size)
    return [
        each for each in sizes if each.group == group.name and instance_type in (None, each.instance_type)
    ]


def larger_machines(scene: Scene, record: Record, group: NodeGroup) -> Iterator[ProposedFix | str]:
    """One type for every workload that the group is too small for, if there is one, so that all agree."""
    own = sizes_too_small(record, group)[0]
    shared = dict(own.needed)
    for size in (size for each in scene.records.values() for size in sizes_too_small(each, group)):
        shared |= {resource: max(amount, shared.get(resource, 0)) for resource, amount in size.needed}
    name = larger_type(replace(own, needed=tuple(shared.items()))) or larger_type(own)
    if name is None or INSTANCE_TYPE_LABEL not in group.labels:
        needs = "a larger disk" if own.lacking == ["ephemeral-storage"] else "a larger machine type"
        yield (
            f"Even an empty node of {group.name} has too little {listing(own.lacking)} for its pod, so more "
            f"nodes would not help. The group needs {needs}, and the input does not show which would do."
        )
        return
    yield ProposedFix(
        f"Give the node group {group.name} the larger machine type {name}.",
        groups=(GroupChange(group.name, machine_type=name),),
        assumes=(f"{name} is offered in the group's zones, and quotas and the bill allow for it.",),
    )


def more_nodes(scene: Scene, group: NodeGroup) -> ProposedFix:
    """Worked out for all workloads, so that each proposes the same."""
    size = max(group.size + 1, _nodes_needed(scene, group))
    return ProposedFix(
        f"Give the node group {group.name} {count(size, 'node')}.",
        groups=(GroupChange(group.name, size=size),),
        assumes=(f"Quotas, addresses and the bill allow for {count(size, 'node')} in {group.name}.",),
    )


def _nodes_needed(scene: Scene, group: NodeGroup) -> int:
    """An estimate for the pods that can go nowhere else. The next rehearsal shows whether it is enough."""
    nodes = {each.name: scene.node_of(each) for each in scene.new_groups}
    empty = {resource: quantity(amount) for resource, amount in group.allocatable.items()}
    moving, apart = [], 0
    for record in (each for each in scene.records.values() if each.sample):
        suited = [name for name, node in nodes.items() if not any(mismatches(record.pod_spec, node))]
        requests = {name: amount for name, amount in pod_requests(record.pod_spec).items() if amount}
        if record.workload.kind in PER_NODE_KINDS:
            if record.workload.kind == "DaemonSet" and group.name in suited:
                empty = _less(empty, requests | {"pods": 1}, 1)
        elif record.workload.must_stay_up and suited == [group.name] and scene.renewed_groups_under(record):
            moving.append((requests | {"pods": 1}, len(record.pods)))
            apart = max(apart, len(record.pods) if record.needs_a_node_each else 0)
    return max(apart, _packed(moving, empty))


def _packed(workloads: Sequence[tuple[_Amounts, int]], empty: _Amounts) -> int:
    """How many nodes the pods fill, largest first. Each workload is a pod's requests and a number of pods."""
    free: list[_Amounts] = []
    for requests, left in sorted(workloads, key=lambda each: _how_many(each[0], empty)):
        index = 0
        while left and _how_many(requests, empty):
            if index == len(free):
                free.append(empty)
            placed = min(left, _how_many(requests, free[index]))
            free[index] = _less(free[index], requests, placed)
            left, index = left - placed, index + 1
    return len(free)


def _how_many(requests: _Amounts, free: _Amounts) -> int:
    return max(0, min(math.floor(free.get(name, 0) / amount + 1e-9) for name, amount in requests.items()))


def _less(free: _Amounts, requests: _Amounts, pods: int) -> dict[str, float]:
    return {resource: amount - pods * requests.get(resource, 0) for resource, amount in free.items()}
