"""Sort resources into clusters, choose one, and read it."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from kube_rehearsal.inputs.nodegroups.blueprint import Blueprint
from kube_rehearsal.inputs.nodegroups.terraform.aks import read_aks
from kube_rehearsal.inputs.nodegroups.terraform.computed import KnownModule
from kube_rehearsal.inputs.nodegroups.terraform.eks import read_eks
from kube_rehearsal.inputs.nodegroups.terraform.gke import read_gke
from kube_rehearsal.inputs.nodegroups.terraform.groups import Cluster
from kube_rehearsal.inputs.nodegroups.terraform.resources import Reading, Resource
from kube_rehearsal.inputs.nodegroups.terraform.values import SHOW_JSON, Reference, Unknown
from kube_rehearsal.model.errors import InputError
from kube_rehearsal.model.wording import listing

CLUSTERS = {
    "aws_eks_cluster": "aws",
    KnownModule.EKS: "aws",
    "google_container_cluster": "gcp",
    "azurerm_kubernetes_cluster": "azure",
}
# The cloud of each, and the field that names its cluster.
GROUPS = {
    "aws_eks_node_group": ("aws", "cluster_name"),
    "aws_autoscaling_group": ("aws", "tag"),
    KnownModule.MANAGED_GROUP: ("aws", "cluster_name"),
    KnownModule.SELF_MANAGED_GROUP: ("aws", "cluster_name"),
    "google_container_node_pool": ("gcp", "cluster"),
    "azurerm_kubernetes_cluster_node_pool": ("azure", "kubernetes_cluster_id"),
}
ADDITIONS = dict.fromkeys(("aws_eks_addon", "aws_eks_fargate_profile"), ("aws", "cluster_name"))
_READERS = {"aws": read_eks, "gcp": read_gke, "azure": read_aks}
_CLUSTER_TAG = "kubernetes.io/cluster/"


def find_clusters(reading: Reading) -> list[Cluster]:
    clusters = [
        Cluster(CLUSTERS[each.kind], each.address, each, [])
        for each in reading.of_kind(*CLUSTERS)
        if each.kind != KnownModule.EKS or reading.fields(each).flag("create") is not False
    ]
    elsewhere: list[tuple[Any, Cluster]] = []
    for member in reading.of_kind(*GROUPS) + reading.of_kind(*ADDITIONS):
        cloud, key = (GROUPS | ADDITIONS)[member.kind]
        link = _tagged_cluster(member) if key == "tag" else member.values.get(key)
        candidates = [each for each in clusters if each.cloud == cloud]
        if key == "tag" and (link is None or not candidates):
            reading.assume(f"{member.address} shows no tag of an EKS cluster here, so it was passed over.")
            continue
        owner = _owner(member, link, candidates, reading)
        link = link.address if isinstance(link, Reference) else link
        owner = owner or next((cluster for known, cluster in elsewhere if known == link), None)
        if owner:
            owner.members.append(member)
        elif member.kind in GROUPS:
            elsewhere.append((link, Cluster(cloud, member.address, None, [member])))
    return clusters + [cluster for _, cluster in elsewhere]


def _tagged_cluster(group: Resource) -> str | None:
    tags = group.values.get("tag")
    keys = [each.get("key") for each in tags if isinstance(each, Mapping)] if isinstance(tags, list) else []
    tagged = (str(key).removeprefix(_CLUSTER_TAG) for key in keys if str(key).startswith(_CLUSTER_TAG))
    return next(tagged, None)


def _owner(member: Resource, link: Any, candidates: list[Cluster], reading: Reading) -> Cluster | None:
    if isinstance(link, Reference):
        if owner := next((each for each in candidates if each.address == link.address), None):
            return owner
        link = link.target.get("name", link)
    names = [reading.fields(each.first).raw("cluster_name", "name") for each in candidates]
    short = link.rpartition("/")[2] if isinstance(link, str) else link
    matches = [each for each, name in zip(candidates, names, strict=True) if name == short]
    if len(matches) > 1:
        place = member.values.get("location")
        matches = [
            each
            for each in matches
            if each.first.values.get("id") == link or (place and each.first.values.get("location") == place)
        ]
    elif not matches and isinstance(link, str) and all(isinstance(name, str) for name in names):
        return None
    if len(found := matches or candidates) <= 1:
        return next(iter(found), None)
    module = member.address.partition(member.kind)[0]
    beside = [each for each in found if module.startswith(each.address.partition(each.first.kind)[0] or "?")]
    if len(beside) == 1:
        return beside[0]
    if member.kind in ADDITIONS:
        return None
    if isinstance(link, Unknown):
        reading.need(link, f"the cluster of {member.address}")
        return found[0]
    raise InputError(f"it is not clear which cluster {member.address} belongs to; {SHOW_JSON}", member.source)


def choose(clusters: list[Cluster], reading: Reading, only: Path | None = None) -> Cluster | None:
    if wanted := reading.supplied.terraform_cluster:
        named = [
            each
            for each in clusters
            if wanted in (each.address, reading.fields(each.first).public_text("cluster_name", "name"))
        ]
        if clusters and not named:
            known = listing(each.address for each in clusters)
            raise InputError(f"--terraform-cluster {wanted} is none of {known}", clusters[0].first.source)
    else:
        named = [each for each in clusters if only and any(map(only.samefile, each.first.files))]
    if len(chosen := named or clusters) > 1:
        reason = f"there are several clusters: {listing(each.address for each in chosen)}"
        advice = "; or name the .tf file that holds one" if reading.is_source else ""
        reading.ask("--terraform-cluster ADDRESS", reason + advice, chosen[0].first.source)
        return None
    if others := [each.address for each in clusters if each is not chosen[0]]:
        reading.assume(f"Only the cluster {chosen[0].address} was read, and not {listing(others)}.")
    return next(iter(chosen), None)


def read_cluster(cluster: Cluster, reading: Reading) -> tuple[Blueprint, dict[str, str]]:
    """Also gives each group's name by its address."""
    blueprint, found = _READERS[cluster.cloud](cluster, reading)
    first_addresses: dict[str, str] = {}
    for address, group in found if not reading.is_lacking else ():
        if not (group.machine_types and group.zones):
            raise InputError(f"{address} names no instance type or no zone; add them", group.source)
        if group.name in first_addresses:
            raise InputError(f"{address} has the same name as {first_addresses[group.name]}", group.source)
        first_addresses[group.name] = address
    if not found:
        reading.assume(f"{cluster.address} has no node group, so its Terraform gives no nodes.")
    if not cluster.resource:
        reading.assume("The cluster itself is not in this Terraform, so it may have more node groups.")
    whole = replace(
        blueprint, groups=tuple(group for _, group in found), assumptions=tuple(reading.assumptions)
    )
    return whole, {address: group.name for address, group in found}
