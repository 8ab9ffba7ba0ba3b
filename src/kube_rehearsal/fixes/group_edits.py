"""Changes to node groups, in the two formats that are plain data: eksctl's and our own."""

from collections.abc import Iterator, Sequence
from dataclasses import asdict, replace
from typing import Any

from kube_rehearsal.fixes.changes import GroupChange
from kube_rehearsal.inputs.nodegroups.machines.larger import largest_of, with_type
from kube_rehearsal.model.cluster import NodeGroup
from kube_rehearsal.model.placement import INSTANCE_TYPE_LABEL
from kube_rehearsal.model.settings import show_setting


def changed_groups(groups: Sequence[NodeGroup], changes: Sequence[GroupChange]) -> Iterator[NodeGroup]:
    for group in groups:
        if own := [each for each in changes if each.group == group.name]:
            yield _changed(group, own)


def _changed(group: NodeGroup, changes: Sequence[GroupChange]) -> NodeGroup:
    if types := [each.machine_type for each in changes if each.machine_type]:
        group = with_type(group, largest_of(types))
    wanted = [zone for each in changes for zone in each.zones]
    zones = (*group.zones, *dict.fromkeys(each for each in wanted if each not in group.zones))
    size = max(group.size, len(zones) if wanted else 0, *(each.size for each in changes))
    settings = dict(group.settings)
    if isinstance(most := settings.get("max-size"), int):
        settings["max-size"] = max(most, size)
    labels = {**group.labels, **dict(pair for each in changes for pair in each.labels)}
    return replace(group, zones=zones, size=size, labels=labels, settings=settings)


def edit_groups(definition: Any, groups: Sequence[NodeGroup], changes: Sequence[GroupChange]) -> set[str]:
    """`groups` are as they shall be. Returns the names of those that the document could be made to say."""
    is_eksctl, done = "apiVersion" in definition, set()
    entries = (each for key in ("nodeGroups", "managedNodeGroups") for each in definition.get(key) or ())
    for entry in entries:
        group = next(
            (each for each in groups if isinstance(entry, dict) and each.name == entry.get("name")), None
        )
        own = [each for each in changes if group and each.group == group.name]
        # eksctl takes zones or subnets, and only the user knows a subnet in another zone.
        is_by_subnet = group and is_eksctl and (entry.get("subnets") or entry.get("localZones"))
        if group is None or (is_by_subnet and any(each.zones for each in own)):
            continue
        if labels := dict(pair for each in own for pair in each.labels):
            entry["labels"] = {**(entry.get("labels") or {}), **labels}
        if any(each.machine_type for each in own):
            _set_type(entry, group)
        if any(each.zones for each in own):
            entry["availabilityZones" if is_eksctl else "zones"] = list(group.zones)
        if any(each.zones or each.size for each in own):
            entry["desiredCapacity" if is_eksctl else "size"] = group.size
            limits, most = (entry, "maxSize") if is_eksctl else (entry.get("settings") or {}, "max-size")
            if limits.get(most) is not None:
                limits[most] = group.settings["max-size"]
        done.add(group.name)
    return done


def _set_type(entry: dict[str, Any], group: NodeGroup) -> None:
    name = group.labels[INSTANCE_TYPE_LABEL]
    holders = [
        each for each in (entry, entry.get("instancesDistribution") or {}) if each.get("instanceTypes")
    ]
    for holder in holders:
        holder["instanceTypes"] = [name]
    if not holders or entry.get("instanceType") not in (None, "mixed"):
        entry["instanceType"] = name
    # What a definition states itself would win over the type.
    for resource, amount in (entry.get("allocatable") or {}).items():
        if str(amount) != group.allocatable[resource]:
            entry["allocatable"][resource] = group.allocatable[resource]
    if INSTANCE_TYPE_LABEL in (entry.get("labels") or {}):
        entry["labels"][INSTANCE_TYPE_LABEL] = name


def written_out(groups: Sequence[NodeGroup]) -> dict[str, Any]:
    """Groups of any tool, as a definition in our own format."""
    return {
        "format": 1,
        "kind": "ClusterDefinition",
        "name": "fixed",
        "nodeGroups": [
            {key: value for key, value in _entry(each).items() if value or value == 0} for each in groups
        ],
    }


def _entry(group: NodeGroup) -> dict[str, Any]:
    return {
        "name": group.name,
        "size": group.size,
        "zones": [each for each in group.zones if each],
        "version": group.version and str(group.version),
        "instanceType": group.labels.get(INSTANCE_TYPE_LABEL),
        "architecture": group.architecture,
        "os": group.os,
        "runtime": group.runtime,
        "allocatable": dict(group.allocatable),
        "labels": dict(group.labels),
        "taints": [asdict(each) for each in group.taints],
        "settings": {name: show_setting(value) for name, value in group.settings.items()},
    }


def gives_the_same_nodes(one: NodeGroup, other: NodeGroup) -> bool:
    def facts(group: NodeGroup) -> tuple[object, ...]:
        return group.name, group.size, group.zones, group.taints, group.cloud, dict(group.allocatable)

    return facts(one) == facts(other) and dict(one.labels) == dict(other.labels)
