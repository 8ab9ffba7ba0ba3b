"""The node groups of terraform-aws-modules/eks, versions 18 to 21."""

import re
from dataclasses import replace
from typing import Any

from kube_rehearsal.inputs.nodegroups.blueprint import GroupBlueprint
from kube_rehearsal.inputs.nodegroups.group_fields import FARGATE_PROFILES, unread_settings
from kube_rehearsal.inputs.nodegroups.terraform import groups
from kube_rehearsal.inputs.nodegroups.terraform.bootstrap import with_user_data
from kube_rehearsal.inputs.nodegroups.terraform.eks_groups import managed_group, root_disk, sized_group
from kube_rehearsal.inputs.nodegroups.terraform.groups import Groups
from kube_rehearsal.inputs.nodegroups.terraform.resources import Fields, Overlay
from kube_rehearsal.inputs.nodegroups.terraform.values import SHOW_JSON, Unknown, entries
from kube_rehearsal.model.cluster import custom_image
from kube_rehearsal.model.wording import listing
from kube_rehearsal.providers.kubectl import SELF_MANAGED

_LATEST = 21
_SIZES = {"min_size": 1, "max_size": 3, "desired_size": 1}
_UPDATE = {"max_unavailable_percentage": 33}
_SELF_MANAGED_TYPE = "m6i.large"
_BEFORE_18 = ("node_groups", "worker_groups", "worker_groups_launch_template")
_USER_DATA = (
    "bootstrap_extra_args",
    "pre_bootstrap_user_data",
    "post_bootstrap_user_data",
    "cloudinit_pre_nodeadm",
    "cloudinit_post_nodeadm",
    "user_data_template_path",
)


def module_groups(module: Fields) -> Groups:
    for key in filter(module.has, _BEFORE_18):
        raise module.error(key, f"belongs to a version of the module before 18; {SHOW_JSON}")
    if module.has("fargate_profiles"):
        module.reading.assume(FARGATE_PROFILES)
    found = []
    for kind in ("eks_managed_node_group", "self_managed_node_group"):
        for key, group in _keyed(module, f"{kind}s"):
            if isinstance(module.raw(f"{kind}s")[key], Unknown):
                continue
            layers = (
                group.values,
                module.block(f"{kind}_defaults").values,
                {"subnet_ids": module.raw("subnet_ids")},
            )
            group = replace(group, values=Overlay(*layers))
            if group.flag("create") is not False:
                found.append((group.path, module_group(group, str(key), kind.startswith("eks"), module)))
    return found


def _keyed(holder: Fields, key: str) -> list[tuple[Any, Fields]]:
    """The module takes a map or a list in most places."""
    source = holder.source_of(key)
    listed = holder.get((key,), entries, "a map") or []
    return [(name, replace(holder.within(f"{key}.{name}", each), source=source)) for name, each in listed]


def _major(call: Fields) -> int:
    release = re.match(r"(?:~>|=)?\s*(\d+)", call.public_text("version") or "")
    return int(release[1]) if release else _LATEST


def _image(group: Fields, is_managed: bool, call: Fields) -> str | None:
    """Before version 21, a self-managed group that names no image gets Amazon Linux 2."""
    if group.has("ami_id"):
        return custom_image(group.shown("ami_type"))
    is_unnamed = not any(map(group.has, ("ami_type", "platform", "launch_template_id")))
    return "AL2_x86_64" if is_unnamed and not is_managed and _major(call) < 21 else group.shown("ami_type")


def _defaults(call: Fields, is_managed: bool) -> dict[str, Any]:
    major = _major(call)
    if is_managed:
        return {**_SIZES, **({"update_config": _UPDATE} if major > 18 else {})}
    return {**_SIZES, "min_size": 1 if major > 20 else 0}


def module_group(group: Fields, key: str, is_managed: bool, call: Fields) -> GroupBlueprint:
    name = groups.group_name(
        group if group.has("name") else replace(group, values={"name": key}), key, "name"
    )
    defaults = _defaults(call, is_managed)
    overrides = group.block("mixed_instances_policy")
    overrides = overrides.block("launch_template") if overrides.has("launch_template") else overrides
    types = [each.text("instance_type") or "" for _, each in _keyed(overrides, "override")]
    if not is_managed and not types:
        defaults["instance_type"] = _SELF_MANAGED_TYPE
    unset = {field: value for field, value in defaults.items() if not group.has(field)}
    if unset:
        shown = (f"{field} {'33%' if value is _UPDATE else value}" for field, value in unset.items())
        group.reading.assume(f"Node group {name} has the module's default {listing(shown)}.")
    group = replace(group, values=Overlay(unset, group.values))
    types = group.texts("instance_types") if is_managed else types or [group.text("instance_type") or ""]
    base = sized_group(group, name, group, "desired_size", "subnet_ids", types)
    base = replace(
        base,
        version=group.version("kubernetes_version", "cluster_version"),
        disk_gib=_disk(group),
        os=_image(group, is_managed, call),
    )
    if group.has("launch_template_id") or (
        group.flag("create_launch_template") is False and _has_template(group)
    ):
        if not base.machine_types and not group.reading.is_lacking:
            raise group.error("instance_types", f"is left to a launch template; {SHOW_JSON}")
        group.reading.assume(unread_settings(name, "has its own launch template"))
    if is_managed:
        taints = groups.block_taints([each for _, each in _keyed(group, "taints")])
        base = managed_group(group, replace(base, taints=taints))
    else:
        base = replace(base, settings={**SELF_MANAGED, **base.settings})
    return with_user_data(base, group, [group.raw(each) for each in _USER_DATA])


def _has_template(group: Fields) -> bool:
    # Version 18 turned the template off by giving it no name.
    return (
        group.flag("use_custom_launch_template") is not False
        and group.values.get("launch_template_name") != ""
    )


def _disk(group: Fields) -> int | None:
    """The module passes disk_size on only for a group with no launch template."""
    if _has_template(group):
        return root_disk([each for _, each in _keyed(group, "block_device_mappings")])
    return group.count("disk_size")
