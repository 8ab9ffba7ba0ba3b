"""Describes the subnets that a group's nodes take their addresses from."""

from dataclasses import dataclass
from enum import StrEnum
from ipaddress import IPv4Network


class Addressing(StrEnum):
    """Says what takes an address from the subnet: only nodes, or their pods too."""

    NODE = "node"
    # Each node and each running pod, as with the VPC CNI.
    POD = "pod"
    # Each node and each of its pod slots, used or not, as with Azure CNI.
    SLOT = "slot"


@dataclass(frozen=True)
class Subnet:
    block: IPv4Network
    # Empty for one that spans the zones.
    zone: str = ""


def subnet_of(block: object, zone: str = "") -> Subnet | None:
    """Reads an IPv4 block such as 10.0.0.0/24, and returns None for anything else."""
    if not isinstance(block, str) or "/" not in block:
        return None
    try:
        return Subnet(IPv4Network(block, strict=False), str(zone))
    except ValueError:
        return None
