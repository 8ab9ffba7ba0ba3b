"""What well-known modules and data sources give, without fetching or asking them."""

import re
from collections.abc import Callable
from enum import StrEnum
from pathlib import Path
from typing import Any

from kube_rehearsal.inputs.nodegroups.group_fields import zone_letters
from kube_rehearsal.inputs.nodegroups.terraform.expressions import beyond
from kube_rehearsal.inputs.nodegroups.terraform.instances import Body
from kube_rehearsal.inputs.nodegroups.terraform.syntax import Block, Expression
from kube_rehearsal.inputs.nodegroups.terraform.values import (
    Ask,
    AssumedZone,
    ChosenLater,
    Reference,
    Unknown,
    as_list,
    as_text,
    leaves,
    unknown_among,
)
from kube_rehearsal.model.errors import Source

AWS_REGION = "AWS_REGION"


class KnownModule(StrEnum):
    VPC = "terraform-aws-modules/vpc/aws"
    EKS = "terraform-aws-modules/eks/aws"
    MANAGED_GROUP = f"{EKS}//modules/eks-managed-node-group"
    SELF_MANAGED_GROUP = f"{EKS}//modules/self-managed-node-group"


_VERSION_OFFERS = (
    "google_container_engine_versions",
    "azurerm_kubernetes_service_versions",
    "aws_eks_cluster_versions",
)
_SUBNETS = re.compile(r"(private|public|intra|database)_(subnets|subnets_cidr_blocks)")


def index_text(key: Any) -> str:
    return "" if key is None else f"[{key}]" if isinstance(key, int) else f'["{key}"]'


def module_source(call: Block) -> str:
    return call.attributes["source"].text.strip('"') if "source" in call.attributes else ""


def module_kind(call: Block) -> KnownModule | None:
    source = module_source(call).partition("?")[0].rstrip("/")
    if source.startswith(("./", "../")):
        copy = Path(call.source.file).parent / source
        is_copy = (copy / "node_groups.tf").is_file() and (copy / "modules/eks-managed-node-group").is_dir()
        return KnownModule.EKS if is_copy else None
    # The same modules, as their Git repositories spell them.
    source = re.sub(r"/terraform-aws-(vpc|eks)(\.git)?", r"/\1/aws", source)
    return next((kind for kind in KnownModule if source.endswith(kind)), None)


def module_output(address: str, call: Body, name: str, use: Expression) -> Any:
    kind, unknown = module_kind(call.block), beyond(use, "comes from a module that is not fetched")
    if kind is KnownModule.EKS:
        if name in ("cluster_name", "cluster_id"):
            return call.get("cluster_name") or call.get("name") or unknown
        if name == "cluster_version":
            return (
                call.get("kubernetes_version")
                or call.get("cluster_version")
                or ChosenLater((), unknown.obstacle)
            )
    if kind is KnownModule.VPC:
        if name == "azs":
            return call.get("azs", [])
        if match := _SUBNETS.fullmatch(name):
            blocks, zones = call.get(f"{match[1]}_subnets"), call.get("azs")
            if blocks is None or zones is None:
                return unknown
            if match[2] != "subnets":
                return blocks
            # The module puts subnet i into zone i, and starts over when it runs out of zones.
            return unknown_among([blocks, zones]) or [
                Reference(
                    (),
                    unknown.obstacle,
                    f"{address}.{name}[{at}]",
                    {"availability_zone": zone, "cidr_block": block},
                )
                for at, block in enumerate(as_list(blocks))
                for zone in [as_list(zones)[at % len(zones)]]
            ]
    return unknown


def data_attribute(data: Body, name: str, use: Expression, region_of: Callable[[str], Any]) -> Any:
    """None for what is not modelled."""
    kind = data.block.labels[0]
    if kind in _VERSION_OFFERS:
        return ChosenLater((), beyond(use, "is known only to the cloud").obstacle)
    if kind == "aws_region" and name in ("name", "id", "region"):
        return data.get("name") or region_of("aws") or _region_ask(data.block.source)
    if (kind, name) != ("aws_availability_zones", "names"):
        return None
    filters = data.get("filter", [])
    if isinstance(filters, Unknown) or any(
        each.get("name") not in ("opt-in-status", "zone-type") for each in filters
    ):
        return None
    region, excluded = region_of("aws") or _region_ask(data.block.source), data.get("exclude_names") or []
    return unknown_among(leaves([region, excluded])) or [
        zone for zone in _aws_zones(as_text(region)) if zone not in excluded
    ]


def _region_ask(source: Source) -> Unknown:
    reason = "the aws provider states no region, and the zones follow from it"
    return Unknown((Ask("--var AWS_REGION=VALUE", reason, source),))


def _aws_zones(region: str) -> list[str]:
    return [AssumedZone(f"{region}{letter}") for letter in zone_letters(region)]
