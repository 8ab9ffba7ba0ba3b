"""Groups Terraform resources into clusters, chooses one, and passes it to the reader for its cloud.

A node group is matched to its cluster by the field that names the cluster. Groups whose cluster is defined in
some other configuration count as a cluster of their own.
"""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from kube_rehearsal.inputs.nodegroups.declared import DeclaredCluster, Provisioned
from kube_rehearsal.inputs.nodegroups.terraform.clouds.aks import read_aks
from kube_rehearsal.inputs.nodegroups.terraform.clouds.eks import read_eks
from kube_rehearsal.inputs.nodegroups.terraform.clouds.gke import read_gke
from kube_rehearsal.inputs.nodegroups.terraform.clouds.groups import TerraformCluster
from kube_rehearsal.inputs.nodegroups.terraform.hcl.known_modules import KnownModule
from kube_rehearsal.inputs.nodegroups.terraform.hcl.values import SHOW_JSON, ResourceId, Unknown
from kube_rehearsal.inputs.nodegroups.terraform.resources import Reading, Resource
from kube_rehearsal.model.errors import InputError
from kube_rehearsal.model.wording import listing

# The resource types that create a cluster, with the cloud of each.
CLUSTERS = {
    "aws_eks_cluster": "aws",
    KnownModule.EKS: "aws",
    "google_container_cluster": "gcp",
    "azurerm_kubernetes_cluster": "azure",
}
# The resource types that create a node group, with the cloud and the field that names the cluster.
GROUPS = {
    "aws_eks_node_group": ("aws", "cluster_name"),
    "aws_autoscaling_group": ("aws", "tag"),
    KnownModule.MANAGED_GROUP: ("aws", "cluster_name"),
    KnownModule.SELF_MANAGED_GROUP: ("aws", "cluster_name"),
    "google_container_node_pool": ("gcp", "cluster"),
    "azurerm_kubernetes_cluster_node_pool": ("azure", "kubernetes_cluster_id"),
}
# The resource types that belong to a cluster but are not node groups, in the same form.
ADDITIONS = dict.fromkeys(("aws_eks_addon", "aws_eks_fargate_profile"), ("aws", "cluster_name"))
_READERS = {"aws": read_eks, "gcp": read_gke, "azure": read_aks}
_CLUSTER_TAG = "kubernetes.io/cluster/"


def find_clusters(reading: Reading) -> list[TerraformCluster]:
    clusters = [
        TerraformCluster(CLUSTERS[each.kind], each.address, each, [])
        for each in reading.of_kind(*CLUSTERS)
        if each.kind != KnownModule.EKS or reading.fields(each).flag("create") is not False
    ]
    elsewhere: list[tuple[Any, TerraformCluster]] = []
    for resource in reading.of_kind(*GROUPS) + reading.of_kind(*ADDITIONS):
        cloud, key = (GROUPS | ADDITIONS)[resource.kind]
        link = _tagged_cluster(resource) if key == "tag" else resource.values.get(key)
        candidates = [each for each in clusters if each.cloud == cloud]
        if key == "tag" and (link is None or not candidates):
            reading.assume(f"{resource.address} shows no tag of an EKS cluster here, so it was passed over.")
            continue
        owner = _owner(resource, link, candidates, reading)
        link = link.address if isinstance(link, ResourceId) else link
        owner = owner or next((cluster for known, cluster in elsewhere if known == link), None)
        if owner:
            owner.attached.append(resource)
        elif resource.kind in GROUPS:
            elsewhere.append((link, TerraformCluster(cloud, resource.address, None, [resource])))
    return clusters + [cluster for _, cluster in elsewhere]


def _tagged_cluster(group: Resource) -> str | None:
    """Return the cluster that an Auto Scaling group names in its kubernetes.io/cluster/NAME tag."""
    tags = group.values.get("tag")
    keys = [each.get("key") for each in tags if isinstance(each, Mapping)] if isinstance(tags, list) else []
    tagged = (str(key).removeprefix(_CLUSTER_TAG) for key in keys if str(key).startswith(_CLUSTER_TAG))
    return next(tagged, None)


def _owner(
    resource: Resource, link: Any, candidates: list[TerraformCluster], reading: Reading
) -> TerraformCluster | None:
    """Return the cluster that a node group or an add-on belongs to, or None if it is not a candidate.

    `link` is the value of the field that names the cluster. It is matched as a reference, then by name, and
    among equal names by id or location. If several candidates remain, the one whose module contains the
    resource is taken. If that does not decide either, an add-on gets None. For a node group, the variables
    that `link` lacks are asked for, or an InputError is raised.
    """
    if isinstance(link, ResourceId):
        if owner := next((each for each in candidates if each.address == link.address), None):
            return owner
        link = link.target.get("name", link)
    names = [reading.fields(each.first).raw("cluster_name", "name") for each in candidates]
    short = link.rpartition("/")[2] if isinstance(link, str) else link
    matches = [each for each, name in zip(candidates, names, strict=True) if name == short]
    if len(matches) > 1:
        place = resource.values.get("location")
        matches = [
            each
            for each in matches
            if each.first.values.get("id") == link or (place and each.first.values.get("location") == place)
        ]
    elif not matches and isinstance(link, str) and all(isinstance(name, str) for name in names):
        return None
    if len(found := matches or candidates) <= 1:
        return next(iter(found), None)
    module = resource.address.partition(resource.kind)[0]
    beside = [each for each in found if module.startswith(each.address.partition(each.first.kind)[0] or "?")]
    if len(beside) == 1:
        return beside[0]
    if resource.kind in ADDITIONS:
        return None
    if isinstance(link, Unknown):
        reading.need(link, f"the cluster of {resource.address}")
        return found[0]
    raise InputError(
        f"it is not clear which cluster {resource.address} belongs to; {SHOW_JSON}", resource.source
    )


def choose(
    clusters: list[TerraformCluster], reading: Reading, only: Path | None = None
) -> TerraformCluster | None:
    """Pick the cluster to rehearse: the one that --terraform-cluster names, or the one in the file `only`.

    A sole cluster needs neither. Return None if there is no cluster, or if several remain, in which case the
    flag is asked for. A flag that names none of them is an error.
    """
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


def read_chosen_cluster(reading: Reading, only: Path | None = None) -> Provisioned | None:
    """Choose a cluster and read it. Return None if there is none, or if a value is missing."""
    if not (cluster := choose(find_clusters(reading), reading, only)):
        return None
    definition, _ = read_cluster(cluster, reading)
    return None if reading.is_incomplete else Provisioned(definition)


def read_cluster(cluster: TerraformCluster, reading: Reading) -> tuple[DeclaredCluster, dict[str, str]]:
    """Return the cluster with its node groups, and the name of each group by its Terraform address."""
    definition, found = _READERS[cluster.cloud](cluster, reading)
    first_addresses: dict[str, str] = {}
    for address, group in found if not reading.is_incomplete else ():
        if not (group.machine_types and group.zones):
            raise InputError(f"{address} names no instance type or no zone; add them", group.source)
        if group.name in first_addresses:
            raise InputError(f"{address} has the same name as {first_addresses[group.name]}", group.source)
        first_addresses[group.name] = address
    if not found:
        reading.assume(f"{cluster.address} has no node group, so its Terraform gives no nodes.")
    if not cluster.resource:
        reading.assume("The cluster itself is not in this Terraform, so it may have more node groups.")
    groups, names = tuple(group for _, group in found), {address: group.name for address, group in found}
    return replace(definition, groups=groups, assumptions=tuple(reading.assumptions)), names
