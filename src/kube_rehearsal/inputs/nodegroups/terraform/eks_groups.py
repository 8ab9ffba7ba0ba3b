"""The fields that EKS's resources and its module share."""

from dataclasses import replace

from kube_rehearsal.inputs.nodegroups.blueprint import GroupBlueprint
from kube_rehearsal.inputs.nodegroups.terraform import groups
from kube_rehearsal.inputs.nodegroups.terraform.resources import Fields
from kube_rehearsal.inputs.nodegroups.terraform.subnets import aws_subnets, region_of, zones_of
from kube_rehearsal.model.settings import Amount, Value
from kube_rehearsal.providers import eks

_DEFAULT_TYPE = "t3.medium"
_DISK_GIB, _WINDOWS_DISK_GIB = 20, 50


def sized_group(
    group: Fields, name: str, scaling: Fields, size_key: str, subnets_key: str, types: list[str]
) -> GroupBlueprint:
    least, most = scaling.count("min_size"), scaling.count("max_size")
    size = groups.checked_size(scaling, size_key, scaling.count(size_key) or 0, least, most)
    zones = zones_of(group, name, subnets_key)
    limits = {"min-size": least, "max-size": most}
    return GroupBlueprint(
        name=name,
        size=size,
        zones=zones,
        machine_types=groups.machine_types(group, "instance_types", types),
        source=group.source,
        cloud="aws",
        region=region_of(zones),
        os=group.shown("ami_type"),
        subnets=aws_subnets(group, subnets_key),
        settings={key: value for key, value in limits.items() if value is not None},
    )


def managed_group(group: Fields, base: GroupBlueprint) -> GroupBlueprint:
    if not base.machine_types:
        group.reading.assume(
            f"Node group {base.name} names no instance type, so it has EKS's {_DEFAULT_TYPE}."
        )
    windows = (group.text("ami_type") or "").startswith("WINDOWS")
    if not (disk := base.disk_gib):
        disk = _WINDOWS_DISK_GIB if windows else _DISK_GIB
        group.reading.assume(f"Node group {base.name} states no disk, so it has EKS's {disk} GiB.")
    force = {"force": True} if group.flag("force_update_version") else {}
    return replace(
        base,
        machine_types=base.machine_types or (_DEFAULT_TYPE,),
        labels=groups.read_labels(group, "labels"),
        settings={
            "provider": eks.PROVIDER.name,
            **base.settings,
            **_update(group.block("update_config")),
            **force,
        },
        spot=group.text("capacity_type") == "SPOT",
        windows=windows,
        disk_gib=disk,
    )


def _update(config: Fields) -> dict[str, Value]:
    settings: dict[str, Value] = {}
    # A state has 0 for the one that is not set.
    number, percentage = config.count("max_unavailable"), config.count("max_unavailable_percentage")
    if number and percentage:
        raise config.error("max_unavailable", "is set beside max_unavailable_percentage; keep one")
    if amount := number or percentage:
        if amount > 100:
            raise config.error(
                "max_unavailable" if number else "max_unavailable_percentage", "is more than 100"
            )
        settings["max-unavailable"] = Amount(amount, percent=not number)
    if config.unless_computed("update_strategy").text("update_strategy") == "MINIMAL":
        settings["minimal"] = True
    return settings


def root_disk(mappings: list[Fields]) -> int | None:
    """Bottlerocket keeps its pods on /dev/xvdb, and the others on their first disk."""
    ordered = sorted(mappings, key=lambda each: each.raw("device_name") != "/dev/xvdb")
    return ordered[0].block("ebs").unless_computed("volume_size").count("volume_size") if ordered else None
