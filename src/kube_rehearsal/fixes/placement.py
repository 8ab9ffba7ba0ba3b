"""A place for pods that fit no node: a label, a zone or more nodes in a group, or another way to upgrade."""

from collections.abc import Iterator, Sequence

from kube_rehearsal.fixes.capacity import larger_machines, more_nodes, sizes_too_small
from kube_rehearsal.fixes.changes import GroupChange, ProposedFix
from kube_rehearsal.fixes.scene import Record, Scene
from kube_rehearsal.fixes.spread import honour_cordons
from kube_rehearsal.fixes.ways import in_place, more_surge
from kube_rehearsal.model.cluster import NodeGroup
from kube_rehearsal.model.objects import HARD_AFFINITY, HOSTNAME_LABEL, ZONE_LABEL, dig, labels_of
from kube_rehearsal.model.placement import (
    Barrier,
    is_on_a_host_disk,
    is_reserved_label,
    mismatches,
    missing_spread_keys,
)
from kube_rehearsal.model.replicas import PER_NODE_KINDS
from kube_rehearsal.model.selectors import satisfies
from kube_rehearsal.model.wording import listing


def find_place(scene: Scene, record: Record) -> Iterator[ProposedFix | str]:
    barriers = {each.barrier for each in record.obstacles}
    if _is_tied_to_its_node(scene, record):
        yield from in_place(scene, record)
        return
    if Barrier.SPREAD_AGAINST_VOLUME in barriers:
        yield (
            "Its volumes are spread less evenly than its pods must be, so no further node would help. No "
            "patch moves a volume, and only its owners can say whether the spread may be loosened."
        )
        return
    if Barrier.SPREAD_COUNTS_TAINTED in barriers:
        yield from honour_cordons(scene, record)
    groups = _successors(scene, record)
    suited = [each for each in groups if not any(mismatches(record.pod_spec, scene.node_of(each)))]
    large_enough = [each for each in suited if not sizes_too_small(record, each)]
    if groups and not suited:
        yield from _labelled(scene, record, groups)
    for group in suited:
        if keys := list(missing_spread_keys(record.pod_spec, scene.node_of(group))):
            yield (
                f"Its pods must spread over {listing(keys)}, which the nodes of {group.name} lack. "
                "Each node needs its own true value, and a group's label would give them all the same."
            )
    if record.workload.kind in PER_NODE_KINDS:
        # Every node gets a pod of it, so neither another group nor another node makes up for one.
        for group in (each for each in suited if each not in large_enough):
            yield from larger_machines(scene, record, group)
    elif suited and not large_enough:
        yield from larger_machines(scene, record, suited[0])
    else:
        if Barrier.VOLUME in barriers:
            yield from _in_its_zones(scene, record, large_enough)
        if scene.new_groups:
            yield from (each for group in large_enough[:1] for each in _grown(scene, record, group))
        elif suited or not groups:
            yield from more_surge(scene, record)


def _successors(scene: Scene, record: Record) -> Sequence[NodeGroup]:
    """The definitions that new nodes come from."""
    own = scene.renewed_groups_under(record)
    return scene.new_groups or [each for each in scene.description.groups if each.name in own]


def _grown(scene: Scene, record: Record, group: NodeGroup) -> Iterator[ProposedFix | str]:
    rules = [
        each
        for each in record.obstacles
        if each.barrier in (Barrier.NEIGHBOURS, Barrier.SPREAD_COUNTS_TAINTED)
    ]
    is_full = any(each.barrier is Barrier.ROOM for each in record.obstacles)
    by_node = any(set(each.topology_keys) <= {HOSTNAME_LABEL} for each in rules)
    if is_full or by_node or (rules and group.size < len(group.zones)):
        yield more_nodes(scene, group)
    elif rules:
        keys = listing(key for each in rules for key in each.topology_keys if key != HOSTNAME_LABEL)
        yield f"Its pods need a node with another {keys}, so more nodes in {group.name} would not help."


def _is_tied_to_its_node(scene: Scene, record: Record) -> bool:
    volumes = {name for pod in record.pods.values() for name in pod.volumes}
    loaded = filter(None, (scene.state.get("PersistentVolume", name) for name in volumes))
    return any(each.volume in volumes for each in scene.lost_volumes) or any(map(is_on_a_host_disk, loaded))


def _labelled(scene: Scene, record: Record, groups: Sequence[NodeGroup]) -> Iterator[ProposedFix | str]:
    for group in groups:
        node = scene.node_of(group)
        if taints := [
            each.detail for each in mismatches(record.pod_spec, node) if each.barrier is Barrier.TAINT
        ]:
            yield (
                f"The node group {group.name} has the taint {listing(taints)} to keep such pods off. "
                "Whether they belong there is not for a rehearsal to say."
            )
            continue
        lacking = dict(_lacking(scene, record, labels_of(node)))
        zone = lacking.pop(ZONE_LABEL, None)
        if stated := [key for key in lacking if is_reserved_label(key) or key in group.labels]:
            yield (
                f"Its pods select {listing(f'{key}={lacking[key]}' for key in stated)}, which the node "
                f"group {group.name} cannot simply be given. Change the selector, or define a group for it."
            )
        elif lacking:
            told = listing(f"{key}={value}" for key, value in lacking.items())
            yield ProposedFix(
                f"Give the node group {group.name} the label {told}.",
                groups=(GroupChange(group.name, labels=tuple(lacking.items())),),
                assumes=(f"All of its nodes are fit for whatever selects {told}.",),
            )
        elif zone and zone not in group.zones:
            yield _zoned(group, [zone])


def _lacking(scene: Scene, record: Record, labels: dict[str, str]) -> Iterator[tuple[str, str]]:
    """With the values that the nodes which it ran on had, where its rule leaves a choice."""
    spec = record.pod_spec
    yield from (each for each in (spec.get("nodeSelector") or {}).items() if labels.get(each[0]) != each[1])
    homes = filter(None, (scene.state.get("Node", pod.node) for pod in record.pods.values()))
    before = next(map(labels_of, homes), {})
    terms = dig(spec, "affinity", "nodeAffinity", HARD_AFFINITY, "nodeSelectorTerms", default=[])
    unmet = (
        [rule for rule in term.get("matchExpressions") or () if not satisfies(labels, rule)] for term in terms
    )
    for rule in min(unmet, key=len, default=[]):
        if rule["key"] in before and satisfies(before, rule):
            yield rule["key"], before[rule["key"]]
        elif rule["operator"] == "In":
            yield rule["key"], rule["values"][0]


def _in_its_zones(scene: Scene, record: Record, groups: Sequence[NodeGroup]) -> Iterator[ProposedFix]:
    held = (scene.nodes.get(pod.node) for pod in record.pods.values() if pod.volumes)
    zones = {node.zone for node in held if node and node.zone}
    if missing := sorted(zones - {zone for each in groups for zone in each.zones[: each.size]}):
        yield from (_zoned(each, missing) for each in groups[:1])


def _zoned(group: NodeGroup, zones: Sequence[str]) -> ProposedFix:
    return ProposedFix(
        f"Give the node group {group.name} a node in {listing(zones)}.",
        groups=(GroupChange(group.name, zones=tuple(zones)),),
        assumes=(
            f"It has a subnet and capacity in {listing(zones)}, and the cloud keeps a node in each zone.",
        ),
    )
