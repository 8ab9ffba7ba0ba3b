"""Reads what plain EKS resources (eks.py) and the EKS module (eks_module.py) have in common.

That is a node group's size, disk and update settings, the labels, taints and pod limit in its user data, and
the settings of the vpc-cni add-on that decide how pods get their addresses.
"""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from kube_rehearsal.documents.document import parse_documents
from kube_rehearsal.inputs.nodegroups import kubelet_options
from kube_rehearsal.inputs.nodegroups.declared import DeclaredGroup
from kube_rehearsal.inputs.nodegroups.eks_common import read_user_data, unread_settings
from kube_rehearsal.inputs.nodegroups.terraform.clouds import groups
from kube_rehearsal.inputs.nodegroups.terraform.hcl.functions import PartlyKnownJson
from kube_rehearsal.inputs.nodegroups.terraform.hcl.values import Unknown, leaves
from kube_rehearsal.inputs.nodegroups.terraform.resources import Fields, Overlay
from kube_rehearsal.inputs.values.supplied import MissingValues
from kube_rehearsal.model.cluster import CUSTOM_IMAGE
from kube_rehearsal.model.errors import InputError
from kube_rehearsal.model.network import pods_reach_metadata
from kube_rehearsal.model.settings import Amount, Value
from kube_rehearsal.providers import eks
from kube_rehearsal.providers.asg import refresh_settings
from kube_rehearsal.providers.kubectl import SELF_MANAGED

_DEFAULT_TYPE = "t3.medium"
_DISK_GIB, _WINDOWS_DISK_GIB = 20, 50
_HOOK_TIMEOUT = 3600


def sized_group(
    group: Fields, name: str, scaling: Fields, size_key: str, subnets_key: str, types: list[str]
) -> DeclaredGroup:
    """Return a node group with its size, zones and instance types. `scaling` is the block with the sizes."""
    least, most = scaling.count("min_size"), scaling.count("max_size")
    size = groups.checked_size(scaling, size_key, scaling.count(size_key) or 0, least, most)
    zones = groups.zones_of(group, name, subnets_key)
    limits = {"min-size": least, "max-size": most}
    return DeclaredGroup(
        name=name,
        size=size,
        zones=zones,
        machine_types=groups.machine_types(group, "instance_types", types),
        source=group.source,
        cloud="aws",
        region=groups.region_of(zones),
        os=group.public_text("ami_type"),
        subnets=groups.aws_subnets(group, subnets_key),
        settings={key: value for key, value in limits.items() if value is not None},
    )


def self_managed_settings(group: Fields) -> Mapping[str, Value]:
    """Return how a self-managed group is upgraded: by its instance_refresh, or without one by hand."""
    if not (refresh := group.block("instance_refresh")).values:
        return SELF_MANAGED
    preferences, policy = refresh.block("preferences"), group.block("instance_maintenance_policy")
    shares = (_first_count(f"{end}_healthy_percentage", preferences, policy) for end in ("min", "max"))
    settings = refresh_settings(*shares)
    warm_ups = (
        _first_count("instance_warmup", preferences),
        *(_first_count(key, group) for key in ("default_instance_warmup", "health_check_grace_period")),
    )
    if (warm_up := next((each for each in warm_ups if each is not None), None)) is not None:
        settings["node-soak"] = float(warm_up)
    hooks = [*group.blocks("initial_lifecycle_hook"), *group.blocks("initial_lifecycle_hooks")]
    for hook in hooks:
        if hook.text("lifecycle_transition") == "autoscaling:EC2_INSTANCE_TERMINATING":
            settings["drain-timeout"] = float(hook.count("heartbeat_timeout") or _HOOK_TIMEOUT)
    return settings


def _first_count(key: str, *blocks: Fields) -> int | None:
    """Return the first value that these blocks state. AWS takes -1 to clear one."""
    stated = (each.count(key) for each in blocks if each.raw(key) not in (-1, "-1", ""))
    return next((each for each in stated if each is not None), None)


def managed_group(group: Fields, base: DeclaredGroup) -> DeclaredGroup:
    """Add to `base` an EKS managed node group's labels, update settings, capacity type and OS.

    If `base` has no instance type or no disk size, it gets EKS's default.
    """
    if not base.machine_types:
        group.reading.assume(
            f"Node group {base.name} names no instance type, so it has EKS's {_DEFAULT_TYPE}."
        )
    windows = (group.text("ami_type") or "").startswith("WINDOWS")
    if not (disk := base.disk_gib):
        disk = _WINDOWS_DISK_GIB if windows else _DISK_GIB
        group.reading.assume(f"Node group {base.name} states no disk, so it has EKS's {disk} GiB.")
    labels = groups.read_labels(group, "labels")
    force = {"force": True} if group.flag("force_update_version") else {}
    return replace(
        base,
        machine_types=base.machine_types or (_DEFAULT_TYPE,),
        labels=labels,
        # EKS hands these labels to the kubelet, unless the image is the user's own.
        kubelet=kubelet_options.from_labels(() if CUSTOM_IMAGE in (base.os or "") else labels),
        settings={"provider": eks.PROVIDER.name, **base.settings, **_update(group), **force},
        spot=group.text("capacity_type") == "SPOT",
        windows=windows,
        disk_gib=disk,
    )


def _update(group: Fields) -> dict[str, Value]:
    config = group.block("update_config")
    settings: dict[str, Value] = {}
    # In a state, the field that is not set is 0.
    number, percentage = config.count("max_unavailable"), config.count("max_unavailable_percentage")
    if number and percentage:
        raise config.error("max_unavailable", "is set beside max_unavailable_percentage; keep one")
    if amount := number or percentage:
        if amount > 100:
            key = "max_unavailable" if number else "max_unavailable_percentage"
            raise config.error(key, "is more than 100")
        settings["max-unavailable"] = Amount(amount, percent=not number)
    if config.unless_computed("update_strategy").text("update_strategy") == "MINIMAL":
        settings["minimal"] = True
    return settings


def metadata_access(template: Fields, defaults: Mapping[str, Any] | None = None) -> bool | None:
    """Return whether a launch template's metadata_options let pods reach the instance metadata.

    No variable is asked for. The result is None if the options are unknown or left to the account's defaults.
    """
    stated = template.raw("metadata_options")
    options = (next(iter(stated), None) if isinstance(stated, list) else stated) or {}
    if isinstance(stated, Unknown) or not isinstance(options, Mapping):
        return None
    names = ("http_endpoint", "http_tokens", "http_put_response_hop_limit")
    return pods_reach_metadata(*map(Overlay(options, defaults or {}).get, names))


def default_metadata_access(ami_type: str | None) -> bool | None:
    """Return the same for a managed group with no launch template: its hop limit is 1 on Amazon Linux 2023.

    Source: the EKS user guide, "Upgrade from Amazon Linux 2 to Amazon Linux 2023".
    """
    return {"AL2": True, "AL2023": False}.get((ami_type or "").partition("_")[0])


def root_disk(mappings: list[Fields]) -> int | None:
    """Return the size in GiB of the disk that pods use: /dev/xvdb on Bottlerocket, else the first disk."""
    ordered = sorted(mappings, key=lambda each: each.raw("device_name") != "/dev/xvdb")
    return ordered[0].block("ebs").unless_computed("volume_size").count("volume_size") if ordered else None


def with_user_data(group: DeclaredGroup, fields: Fields, user_data: Any) -> DeclaredGroup:
    """Add the labels, taints, pod limit and kubelet options in the user data, and note what was not read."""
    parts = [each for each in leaves(user_data) if each]
    if not parts:
        return group
    stated = read_user_data([each for each in parts if isinstance(each, str)])
    labels = groups.read_labels(replace(fields, values={"user_data": stated.labels}), "user_data")
    taints = [groups.text_taint(fields, "user_data", each) for each in stated.taints]
    if any(isinstance(each, Unknown) for each in parts):
        fields.reading.assume(unread_settings(group.name, "has user data that could not be worked out"))
    else:
        fields.reading.assume(
            f"Node group {group.name} has user data of which only the pod slots, labels, taints and "
            "kubelet options were read."
        )
    return replace(
        group,
        labels={**labels, **group.labels},
        taints=tuple(dict.fromkeys((*group.taints, *taints))),
        max_pods=stated.max_pods,
        kubelet=group.kubelet | kubelet_options.from_text(parts),
    )


def delegates_prefixes(addon: Fields) -> bool:
    return _is_on(addon, "ENABLE_PREFIX_DELEGATION")


def has_custom_networking(addon: Fields) -> bool:
    """Return whether the vpc-cni add-on may have custom networking on.

    Settings that are unknown count as on, and the user is not asked for variables to find out.
    """
    quiet = replace(addon.reading, missing=MissingValues(), assumptions=[])
    try:
        is_on = _is_on(replace(addon, reading=quiet), "AWS_VPC_K8S_CNI_CUSTOM_NETWORK_CFG")
    except InputError:
        return True
    return is_on or bool(quiet.missing or quiet.assumptions)


def _is_on(addon: Fields, variable: str) -> bool:
    """Return whether the vpc-cni add-on's configuration_values set this environment variable to true.

    Settings that cannot be evaluated count as off, which is recorded as an assumption.
    """
    stated = addon.raw("configuration_values")
    if isinstance(stated, PartlyKnownJson):
        content = stated.content
    elif isinstance(stated, Unknown) and stated.failure:
        addon.reading.assume(
            "The vpc-cni add-on's settings are not known, so prefix delegation was taken to be off."
        )
        return False
    else:
        try:
            text = addon.text("configuration_values") or ""
            content = next((each.value for each in parse_documents(text, "")), None)
        except InputError:
            raise addon.error("configuration_values", "must be JSON or YAML") from None
    settings = addon.within("configuration_values", content)
    return (settings.block("env").text(variable) or "").lower() == "true"
