"""Imitates the outputs of well-known remote modules and data sources, which are never fetched or queried.

It covers what node groups usually depend on: the subnets of the AWS VPC module, the name and version of the
AWS EKS module, and AWS's region and availability zones.
"""

import re
from collections.abc import Callable, Iterator
from enum import StrEnum
from pathlib import Path
from typing import Any

from kube_rehearsal.inputs.nodegroups.declared import zone_letters
from kube_rehearsal.inputs.nodegroups.terraform.hcl.expressions import Body, unevaluated
from kube_rehearsal.inputs.nodegroups.terraform.hcl.syntax import Block, Expression
from kube_rehearsal.inputs.nodegroups.terraform.hcl.values import (
    AssumedZone,
    KnownAfterApply,
    ResourceId,
    Unknown,
    as_list,
    as_text,
    leaves,
    missing_variable,
    unknown_among,
)
from kube_rehearsal.model.errors import Source

AWS_REGION = "AWS_REGION"


class KnownModule(StrEnum):
    VPC = "terraform-aws-modules/vpc/aws"
    EKS = "terraform-aws-modules/eks/aws"
    MANAGED_GROUP = f"{EKS}//modules/eks-managed-node-group"
    SELF_MANAGED_GROUP = f"{EKS}//modules/self-managed-node-group"


# These data sources list the Kubernetes versions that a cloud offers.
_VERSION_DATA_SOURCES = (
    "google_container_engine_versions",
    "azurerm_kubernetes_service_versions",
    "aws_eks_cluster_versions",
)
_SUBNETS = re.compile(r"(private|public|intra|database)_(subnets|subnets_cidr_blocks)")


def module_source(call: Block) -> str:
    return call.attributes["source"].text.strip('"') if "source" in call.attributes else ""


def module_kind(call: Block) -> KnownModule | None:
    """Recognise a well-known module by its `source`, or a local copy of the EKS module by its files."""
    source = module_source(call).partition("?")[0].rstrip("/")
    if source.startswith(("./", "../")):
        copy = Path(call.source.file).parent / source
        is_copy = (copy / "node_groups.tf").is_file() and (copy / "modules/eks-managed-node-group").is_dir()
        return KnownModule.EKS if is_copy else None
    # This turns the address of a module's Git repository into its name in the registry.
    source = re.sub(r"/terraform-aws-(vpc|eks)(\.git)?", r"/\1/aws", source)
    return next((kind for kind in KnownModule if source.endswith(kind)), None)


def module_output(address: str, call: Body, name: str, use: Expression) -> Any:
    """Return an output of a module whose source is not read. Most outputs are unknown."""
    kind, unknown = module_kind(call.block), unevaluated(use, "comes from a module that is not fetched")
    if kind is KnownModule.EKS:
        if name in ("cluster_name", "cluster_id"):
            return call.get("cluster_name") or call.get("name") or unknown
        if name == "cluster_version":
            stated = call.get("kubernetes_version") or call.get("cluster_version")
            return stated or KnownAfterApply((), unknown.failure)
    if kind is KnownModule.VPC:
        if name == "azs":
            return call.get("azs", [])
        if match := _SUBNETS.fullmatch(name):
            blocks, zones = call.get(f"{match[1]}_subnets"), call.get("azs")
            if blocks is None or zones is None:
                return unknown
            if match[2] != "subnets":
                return blocks
            path = f"{address}.{name}"
            return unknown_among([blocks, zones]) or list(_subnet_ids(path, blocks, zones, unknown))
    return unknown


def _subnet_ids(address: str, cidrs: Any, zones: Any, unknown: Unknown) -> Iterator[ResourceId]:
    """Yield an id for each subnet that the VPC module would create, with the subnet's zone and CIDR block.

    The module puts subnet i into zone i, and starts over when it runs out of zones.
    """
    for index, cidr in enumerate(as_list(cidrs)):
        subnet = {"availability_zone": as_list(zones)[index % len(zones)], "cidr_block": cidr}
        yield ResourceId((), unknown.failure, f"{address}[{index}]", subnet)


def data_attribute(data: Body, name: str, use: Expression, region_of: Callable[[str], Any]) -> Any:
    """Return what a data source's attribute would be, or None if it is not one that is imitated here.

    For example, the `names` of aws_availability_zones are guessed from the region.
    """
    kind = data.block.labels[0]
    if kind in _VERSION_DATA_SOURCES:
        return KnownAfterApply((), unevaluated(use, "is known only to the cloud").failure)
    if kind == "aws_region" and name in ("name", "id", "region"):
        return data.get("name") or region_of("aws") or _missing_region(data.block.source)
    if (kind, name) != ("aws_availability_zones", "names"):
        return None
    filters = data.get("filter", [])
    if isinstance(filters, Unknown) or any(
        each.get("name") not in ("opt-in-status", "zone-type") for each in filters
    ):
        return None
    region, excluded = region_of("aws") or _missing_region(data.block.source), data.get("exclude_names") or []
    return unknown_among(leaves([region, excluded])) or [
        zone for zone in _aws_zones(as_text(region)) if zone not in excluded
    ]


def _missing_region(source: Source) -> Unknown:
    reason = "the aws provider states no region, and the zones follow from it"
    return missing_variable(AWS_REGION, reason, source)


def _aws_zones(region: str) -> list[str]:
    return [AssumedZone(f"{region}{letter}") for letter in zone_letters(region)]
