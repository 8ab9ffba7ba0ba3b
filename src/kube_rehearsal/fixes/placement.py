"""A place for pods that fit no node: a label, a zone or more nodes in a group, or another way to upgrade."""

import math
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence

from kube_rehearsal.fixes.changes import GroupChange, Remedy
from kube_rehearsal.fixes.scene import Record, Scene
from kube_rehearsal.fixes.spread import honour_cordons
from kube_rehearsal.fixes.ways import in_place, more_surge
from kube_rehearsal.model.cluster import KubeObject, NodeGroup
from kube_rehearsal.model.nodes import new_node
from kube_rehearsal.model.objects import HARD_AFFINITY, ZONE_LABEL, dig, labels_of
from kube_rehearsal.model.placement import Barrier, is_on_a_host_disk, mismatches, missing_spread_keys
from kube_rehearsal.model.quantities import pod_requests, quantity
from kube_rehearsal.model.selectors import satisfies
from kube_rehearsal.model.settings import Strategy
from kube_rehearsal.model.wording import count, listing

# Kubernetes or a provider sets these, and they state facts of the machine.
_RESERVED = re.compile(
    r"(.*\.)?(kubernetes\.io|k8s\.io|amazonaws\.com|google\.com|gke\.io|azure\.com"
    r"|eksctl\.io|karpenter\.sh|k8s\.aws|aws\.com|kube-rehearsal)/"
)


def find_place(scene: Scene, record: Record) -> Iterator[Remedy | str]:
    barriers = {each.barrier for wait in record.hindrances for each, _ in wait.obstacles}
    if _is_tied_to_its_node(scene, record):
        yield from in_place(scene, record)
        return
    if Barrier.NEIGHBOURS in barriers:
        yield from honour_cordons(scene, record)
    groups = _successors(scene, record)
    suited = [each for each in groups if not any(mismatches(record.pod_spec, _node_of(scene, each)))]
    if groups and not suited:
        yield from _labelled(scene, record, groups)
    for group in suited:
        if keys := list(missing_spread_keys(record.pod_spec, _node_of(scene, group))):
            yield (
                f"Its pods must spread over {listing(keys)}, which the nodes of {group.name} lack. "
                "Each node needs its own true value, and a group's label would give them all the same."
            )
    if Barrier.VOLUME in barriers:
        yield from _in_its_zones(scene, record, suited)
    if barriers & {Barrier.ROOM, Barrier.NEIGHBOURS} and scene.new_groups:
        yield from (_grown(scene, each) for each in suited[:1])
    if (suited or not groups) and not scene.new_groups:
        yield from more_surge(scene, record)


def _successors(scene: Scene, record: Record) -> Sequence[NodeGroup]:
    """The definitions that new nodes come from."""
    renewed = {each.group for each in scene.result.groups if each.strategy != Strategy.IN_PLACE}
    own = renewed.intersection(scene.groups_under(record))
    return scene.new_groups or [each for each in scene.description.groups if each.name in own]


def _is_tied_to_its_node(scene: Scene, record: Record) -> bool:
    volumes = {name for pod in record.pods.values() for name in pod.volumes}
    loaded = filter(None, (scene.state.get("PersistentVolume", name) for name in volumes))
    return any(each.volume in volumes for each in scene.lost_volumes) or any(map(is_on_a_host_disk, loaded))


def _node_of(scene: Scene, group: NodeGroup) -> KubeObject:
    return new_node(group, group.name, next(iter(group.zones), ""), scene.description.version)


def _labelled(scene: Scene, record: Record, groups: Sequence[NodeGroup]) -> Iterator[Remedy | str]:
    for group in groups:
        node = _node_of(scene, group)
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
        if stated := [key for key in lacking if _RESERVED.match(key) or key in group.labels]:
            yield (
                f"Its pods select {listing(f'{key}={lacking[key]}' for key in stated)}, which the node "
                f"group {group.name} cannot simply be given. Change the selector, or define a group for it."
            )
        elif lacking:
            told = listing(f"{key}={value}" for key, value in lacking.items())
            yield Remedy(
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


def _in_its_zones(scene: Scene, record: Record, groups: Sequence[NodeGroup]) -> Iterator[Remedy]:
    held = (scene.nodes.get(pod.node) for pod in record.pods.values() if pod.volumes)
    zones = {node.zone for node in held if node and node.zone}
    if missing := sorted(zones - {zone for each in groups for zone in each.zones[: each.size]}):
        yield from (_zoned(each, missing) for each in groups[:1])


def _zoned(group: NodeGroup, zones: Sequence[str]) -> Remedy:
    return Remedy(
        f"Give the node group {group.name} a node in {listing(zones)}.",
        groups=(GroupChange(group.name, zones=tuple(zones)),),
        assumes=(
            f"It has a subnet and capacity in {listing(zones)}, and the cloud keeps a node in each zone.",
        ),
    )


def _grown(scene: Scene, group: NodeGroup) -> Remedy:
    """Worked out for all workloads, so that each proposes the same. The next round adds what this misses."""
    nodes = {each.name: _node_of(scene, each) for each in scene.new_groups}
    asked: dict[str, float] = defaultdict(float)
    for record in scene.records.values():
        suited = [name for name, node in nodes.items() if not any(mismatches(record.pod_spec, node))]
        if (
            record.sample
            and record.workload.must_stay_up
            and suited == [group.name]
            and _moves(scene, record)
        ):
            for name, amount in {**pod_requests(record.pod_spec), "pods": 1}.items():
                asked[name] += amount * len(record.pods)
    room = {name: quantity(amount) for name, amount in group.allocatable.items()}
    shares = (amount / room[name] for name, amount in asked.items() if room.get(name))
    size = max(group.size + 1, math.ceil(max(shares, default=0)))
    return Remedy(
        f"Give the node group {group.name} {count(size, 'node')}.",
        groups=(GroupChange(group.name, size=size),),
        assumes=(f"Quotas, addresses and the bill allow for {count(size, 'node')} in {group.name}.",),
    )


def _moves(scene: Scene, record: Record) -> bool:
    renewed = {each.group for each in scene.result.groups if each.strategy != Strategy.IN_PLACE}
    return not renewed.isdisjoint(scene.groups_under(record))
