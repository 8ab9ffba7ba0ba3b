"""Reads the node groups of a call to terraform-aws-modules/eks, versions 18 to 21.

The module's source is not evaluated. Its arguments are read directly, and the defaults that the module would
apply are repeated here.
"""

import re
from dataclasses import replace
from typing import Any

from kube_rehearsal.inputs.nodegroups.declared import DeclaredGroup
from kube_rehearsal.inputs.nodegroups.eks_common import FARGATE_PROFILES, unread_settings
from kube_rehearsal.inputs.nodegroups.terraform.clouds import eks_shared, groups
from kube_rehearsal.inputs.nodegroups.terraform.clouds.groups import Groups
from kube_rehearsal.inputs.nodegroups.terraform.hcl.values import SHOW_JSON, Unknown, entries
from kube_rehearsal.inputs.nodegroups.terraform.resources import Fields, Overlay
from kube_rehearsal.model.cluster import custom_image
from kube_rehearsal.model.wording import listing

_LATEST = 21
_SIZES = {"min_size": 1, "max_size": 3, "desired_size": 1}
_UPDATE = {"max_unavailable_percentage": 33}
_REFRESH = {"preferences": {"min_healthy_percentage": 66}}
_SHOWN = {"update_config": "33%", "instance_refresh": "with 66% healthy"}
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
    """Return the managed and self-managed node groups that a call of the whole module defines."""
    for key in filter(module.has, _BEFORE_18):
        raise module.error(key, f"belongs to a version of the module before 18; {SHOW_JSON}")
    if module.has("fargate_profiles"):
        module.reading.assume(FARGATE_PROFILES)
    found = []
    for kind in ("eks_managed_node_group", "self_managed_node_group"):
        for key, group in _keyed(module, f"{kind}s"):
            if isinstance(module.raw(f"{kind}s")[key], Unknown):
                continue
            defaults, subnets = module.block(f"{kind}_defaults").values, module.raw("subnet_ids")
            group = replace(group, values=Overlay(group.values, defaults, {"subnet_ids": subnets}))
            if group.flag("create") is not False:
                found.append((group.path, module_group(group, str(key), kind.startswith("eks"), module)))
    return found


def _keyed(holder: Fields, key: str) -> list[tuple[Any, Fields]]:
    """Return the key and the fields of each entry in a module argument, such as eks_managed_node_groups.

    The module accepts a map or a list in most places. The keys of a list are its indexes.
    """
    source = holder.source_of(key)
    listed = holder.get((key,), entries, "a map") or []
    return [(name, replace(holder.within(f"{key}.{name}", each), source=source)) for name, each in listed]


def _major(call: Fields) -> int:
    """Return the EKS module's major version, from a `version` such as "~> 20.0", or else the latest known."""
    release = re.match(r"(?:~>|=)?\s*(\d+)", call.public_text("version") or "")
    return int(release[1]) if release else _LATEST


def _image(group: Fields, is_managed: bool, call: Fields) -> str | None:
    """Return the AMI type, which is marked as custom if the group has an ami_id.

    Before version 21 of the module, a self-managed group that names none gets Amazon Linux 2.
    """
    ami_type = group.public_text("ami_type")
    if group.has("ami_id"):
        return custom_image(ami_type)
    is_unnamed = not any(map(group.has, ("ami_type", "platform", "launch_template_id")))
    return "AL2_x86_64" if is_unnamed and not is_managed and _major(call) < 21 else ami_type


def _defaults(call: Fields, is_managed: bool) -> dict[str, Any]:
    major = _major(call)
    if is_managed:
        return {**_SIZES, **({"update_config": _UPDATE} if major > 18 else {})}
    return {
        **_SIZES,
        "min_size": 1 if major > 20 else 0,
        **({"instance_refresh": _REFRESH} if major > 18 else {}),
    }


def module_group(group: Fields, key: str, is_managed: bool, call: Fields) -> DeclaredGroup:
    """Read one node group. `call` is the call of the EKS module, or of its node group submodule."""
    named = group if group.has("name") else replace(group, values={"name": key})
    name = groups.group_name(named, key, "name")
    defaults = _defaults(call, is_managed)
    overrides = group.block("mixed_instances_policy")
    overrides = overrides.block("launch_template") if overrides.has("launch_template") else overrides
    types = [each.text("instance_type") or "" for _, each in _keyed(overrides, "override")]
    if not is_managed and not types:
        defaults["instance_type"] = _SELF_MANAGED_TYPE
    unset = {field: value for field, value in defaults.items() if not group.has(field)}
    if unset:
        shown = (f"{field} {_SHOWN.get(field, value)}" for field, value in unset.items())
        group.reading.assume(f"Node group {name} has the module's default {listing(shown)}.")
    group = replace(group, values=Overlay(unset, group.values))
    types = group.texts("instance_types") if is_managed else types or [group.text("instance_type") or ""]
    base = eks_shared.sized_group(group, name, group, "desired_size", "subnet_ids", types)
    version = group.version("kubernetes_version", "cluster_version")
    base = replace(base, version=version, disk_gib=_disk(group), os=_image(group, is_managed, call))
    if group.has("launch_template_id") or (
        group.flag("create_launch_template") is False and _has_template(group)
    ):
        if not base.machine_types and not group.reading.is_incomplete:
            raise group.error("instance_types", f"is left to a launch template; {SHOW_JSON}")
        group.reading.assume(unread_settings(name, "has its own launch template"))
    else:
        base = replace(base, pods_reach_metadata=_metadata_access(group, call))
    if is_managed:
        taints = groups.block_taints([each for _, each in _keyed(group, "taints")])
        base = eks_shared.managed_group(group, replace(base, taints=taints))
    else:
        base = replace(base, settings={**eks_shared.self_managed_settings(group), **base.settings})
    return eks_shared.with_user_data(base, group, [group.raw(each) for each in _USER_DATA])


def _metadata_access(group: Fields, call: Fields) -> bool | None:
    """Return whether pods reach the instance metadata. Version 21 lowered the default hop limit to 1."""
    if not _has_template(group):
        return eks_shared.default_metadata_access(group.public_text("ami_type"))
    if _major(call) < 21:
        return eks_shared.metadata_access(group) if group.has("metadata_options") else True
    return eks_shared.metadata_access(group, {"http_tokens": "required", "http_put_response_hop_limit": 1})


def _has_template(group: Fields) -> bool:
    """Return whether a node group of the EKS module uses a launch template, as it does by default.

    Version 18 turns it off by an empty launch_template_name, and later ones by use_custom_launch_template.
    """
    is_on = group.flag("use_custom_launch_template") is not False
    return is_on and group.values.get("launch_template_name") != ""


def _disk(group: Fields) -> int | None:
    """Return the disk's size. The module ignores disk_size for a group that has a launch template."""
    if _has_template(group):
        return eks_shared.root_disk([each for _, each in _keyed(group, "block_device_mappings")])
    return group.count("disk_size")
