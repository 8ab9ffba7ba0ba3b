"""Reads an EKS cluster: its managed node groups, the Auto Scaling groups that join it, and its add-ons.

This module reads the AWS provider's own resources, and passes calls of terraform-aws-modules/eks on to
eks_module.py.
"""

import base64
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any

from kube_rehearsal.inputs.nodegroups.declared import DeclaredCluster, DeclaredGroup
from kube_rehearsal.inputs.nodegroups.eks_common import FARGATE_PROFILES, unread_settings
from kube_rehearsal.inputs.nodegroups.terraform.clouds import eks_module, eks_shared, groups
from kube_rehearsal.inputs.nodegroups.terraform.clouds.groups import Groups, TerraformCluster
from kube_rehearsal.inputs.nodegroups.terraform.hcl.known_modules import KnownModule
from kube_rehearsal.inputs.nodegroups.terraform.hcl.values import ResourceId, Sensitive, Unknown
from kube_rehearsal.inputs.nodegroups.terraform.resources import Fields, Reading, Resource
from kube_rehearsal.model.cluster import CUSTOM_IMAGE, FOLLOWS_CLUSTER, group_workload
from kube_rehearsal.model.network import Addressing
from kube_rehearsal.model.outcomes import remark
from kube_rehearsal.providers import eks


def read_eks(cluster: TerraformCluster, reading: Reading) -> tuple[DeclaredCluster, Groups]:
    found: Groups = []
    name, version, is_ipv6 = reading.fields(cluster.first).public_text("cluster_name", "name"), None, False
    pins: dict[str, str] = {}
    vpc_cni: list[Fields] = []
    if cluster.resource:
        fields = reading.fields(cluster.resource)
        if cluster.resource.kind == KnownModule.EKS:
            version = fields.version("kubernetes_version", "cluster_version")
            found += eks_module.module_groups(fields)
            vpc_cni.append(fields.block("addons", "cluster_addons").block("vpc-cni"))
            pins.update(_module_pins(fields))
        else:
            version = fields.version("version")
        is_ipv6 = _is_ipv6(fields)
        _note_auto_mode(fields)
    for resource in cluster.attached:
        fields = reading.fields(resource)
        if resource.kind == "aws_eks_addon":
            vpc_cni += [fields] if fields.raw("addon_name") == "vpc-cni" else []
            pins.update(_resource_pin(fields))
        elif resource.kind == "aws_eks_fargate_profile":
            reading.assume(FARGATE_PROFILES)
        elif resource.kind == "aws_eks_node_group":
            found.append((resource.address, _node_group(resource, fields)))
        elif resource.kind == "aws_autoscaling_group":
            found.append((resource.address, _scaling_group(resource, fields)))
        elif fields.flag("create") is not False:
            is_managed = resource.kind == KnownModule.MANAGED_GROUP
            found.append(
                (resource.address, eks_module.module_group(fields, resource.label, is_managed, fields))
            )
    name, settings = name or cluster.first.label, {"provider": eks.PROVIDER.name}
    definition = DeclaredCluster(
        name, (), cluster.first.source, version, settings=settings, pinned_addons=pins
    )
    delegates = any(map(eks_shared.delegates_prefixes, vpc_cni)) or is_ipv6
    addressing = Addressing.NODE if is_ipv6 or any(map(eks_shared.has_custom_networking, vpc_cni)) else None
    return definition, [
        (address, replace(group, prefix_delegation=delegates, addressing=addressing))
        for address, group in found
    ]


def _is_ipv6(cluster: Fields) -> bool:
    """Return whether the cluster uses IPv6, in which case prefix delegation is always on."""
    network = cluster.unless_computed("kubernetes_network_config").block("kubernetes_network_config")
    if network.has("ip_family"):
        return network.text("ip_family") == "ipv6"
    return cluster.text("ip_family", "cluster_ip_family") == "ipv6"


def _note_auto_mode(cluster: Fields) -> None:
    stated = cluster.raw("compute_config", "cluster_compute_config")
    for config in stated if isinstance(stated, list) else [stated]:
        if hasattr(config, "get") and config.get("enabled") not in (None, False, "false"):
            cluster.reading.assume(
                "The nodes of EKS Auto Mode were passed over: only node groups give nodes."
            )


def _node_group(resource: Resource, group: Fields) -> DeclaredGroup:
    """Read an aws_eks_node_group, together with its launch template."""
    group = group.unless_computed("instance_types", "disk_size", "capacity_type", "ami_type", "update_config")
    name = groups.group_name(group, resource.label, "node_group_name", "node_group_name_prefix")
    template = _launch_template(resource, group.block("launch_template"), name)
    scaling = group.block("scaling_config")
    if not scaling.has("desired_size") and not group.reading.is_incomplete:
        raise scaling.error("desired_size", "is missing")
    types = group.texts("instance_types")
    if template and not group.has("instance_types"):
        types = [template.text("instance_type") or ""]
    if template is None and not group.has("instance_types"):
        raise group.error("instance_types", "is left to a launch template that is not here; add the template")
    base = eks_shared.sized_group(group, name, scaling, "desired_size", "subnet_ids", types)
    disk = group.count("disk_size") or (_disk(template) if template else None)
    taints = groups.block_taints(group.blocks("taint"))
    if template and template.has("image_id"):
        base = replace(base, os=CUSTOM_IMAGE)
    base = replace(base, taints=taints, version=group.version("version"), disk_gib=disk)
    if template and group.has("launch_template"):
        base = replace(base, pods_reach_metadata=eks_shared.metadata_access(template))
    elif template:
        base = replace(base, pods_reach_metadata=eks_shared.default_metadata_access(base.os))
    result = eks_shared.managed_group(group, base)
    return eks_shared.with_user_data(result, template, _user_data(template)) if template else result


def _scaling_group(resource: Resource, group: Fields) -> DeclaredGroup:
    """Read an aws_autoscaling_group as a self-managed node group."""
    group = group.unless_computed("desired_capacity", "launch_template", "mixed_instances_policy")
    name = groups.group_name(group, resource.label, "name")
    mixed = group.block("mixed_instances_policy").block("launch_template")
    link = mixed.block("launch_template_specification") if mixed.values else group.block("launch_template")
    template = _launch_template(resource, link, name)
    if not template or not link.values:
        raise group.error("launch_template", "must name a launch template that is here too")
    types = [each.text("instance_type") or "" for each in mixed.blocks("override")]
    size_key = "desired_capacity" if group.has("desired_capacity") else "min_size"
    types = types or [template.text("instance_type") or ""]
    base = eks_shared.sized_group(group, name, group, size_key, "vpc_zone_identifier", types)
    base = replace(
        base, settings={**eks_shared.self_managed_settings(group), **base.settings}, disk_gib=_disk(template)
    )
    base = replace(base, pods_reach_metadata=eks_shared.metadata_access(template))
    return eks_shared.with_user_data(base, template, _user_data(template))


def _disk(template: Fields) -> int | None:
    return eks_shared.root_disk(template.blocks("block_device_mappings"))


def _user_data(template: Fields) -> Any:
    """Return a launch template's user data, decoded if it is base64."""
    stated = template.raw("user_data")
    with suppress(ValueError):
        return base64.b64decode(stated).decode(errors="replace") if isinstance(stated, str) else stated
    return stated


def _launch_template(owner: Resource, link: Fields, name: str) -> Fields | None:
    """Return the fields of the launch template that the block `link` refers to.

    They are empty if the group has no template. The result is None if it has one that is not in the input.
    """
    if not link.values:
        return link
    reading = link.reading
    by_id, by_name = link.raw("id", "launch_template_id"), link.raw("name", "launch_template_name")
    for each in (by_id, by_name):
        if isinstance(each, ResourceId) and "data.aws_launch_template." not in each.address:
            return Fields(each.target, each.address, link.source, reading)
    templates = reading.of_kind("aws_launch_template")
    matches = [
        each
        for each in templates
        if (isinstance(by_id, str) and each.values.get("id") == by_id)
        or (by_name and each.values.get("name") == by_name)
    ]
    if not matches and not reading.is_source and not isinstance(by_id, str):
        # A plan has no id for a template that it creates, so look for a new one in the group's module.
        module = owner.address.partition(owner.kind)[0]
        new = [
            each
            for each in templates
            if each.address.partition(each.kind)[0] == module and not isinstance(each.values.get("id"), str)
        ]
        matches = new if len(new) == 1 else [each for each in new if each.label == owner.label]
    if len(matches) == 1:
        template, used = reading.fields(matches[0]), link.raw("version")
        latest = template.raw("latest_version")
        if isinstance(latest, int) and str(used).isdecimal() and str(used) != str(latest):
            message = f"Node group {name} uses an older version of its launch template; the latest was read."
            reading.assume(remark("unread-node-settings", message, group_workload(name)))
        return template
    reading.assume(unread_settings(name, "has a launch template that is not here"))
    return None


def _resource_pin(addon: Fields) -> Iterator[tuple[str, str]]:
    """Yield the name and version of an aws_eks_addon, if it states a version.

    Without addon_version it stays at the release that it was created with, which the source does not show.
    """
    if (name := addon.public_text("addon_name")) and (version := _pinned_version(addon.raw("addon_version"))):
        yield name, version


def _module_pins(module: Fields) -> Iterator[tuple[str, str]]:
    """Yield the name and version of each add-on of the EKS module, unless its version cannot be told.

    One without addon_version gets FOLLOWS_CLUSTER, since the module then looks up the release for the
    cluster's Kubernetes version.
    """
    addons = module.raw("addons", "cluster_addons")
    for key, addon in addons.items() if isinstance(addons, Mapping) else ():
        if not isinstance(addon, Mapping):
            continue
        name, stated = addon.get("name") or key, addon.get("addon_version")
        version = FOLLOWS_CLUSTER if stated in (None, "") else _pinned_version(stated)
        if isinstance(name, str) and version:
            yield name, version


def _pinned_version(stated: Any) -> str | None:
    """Return the version that an addon_version pins, or None if it is unset, sensitive or lacks a variable.

    A value that only Terraform could work out gives FOLLOWS_CLUSTER. No variable is asked for, since the
    rehearsal can run without the version.
    """
    if isinstance(stated, Unknown):
        # A value that we cannot evaluate is assumed to come from a data source that follows the cluster's
        # version. A variable without a value says nothing.
        return FOLLOWS_CLUSTER if stated.failure and not stated.failure.is_error else None
    return stated if isinstance(stated, str) and not isinstance(stated, Sensitive) else None
