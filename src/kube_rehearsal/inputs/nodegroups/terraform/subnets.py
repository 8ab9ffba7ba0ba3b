"""A group's subnets: their size, and on AWS the zones that follow from them."""

import re
import shlex
from collections.abc import Mapping
from typing import Any

from kube_rehearsal.inputs.nodegroups.group_fields import is_label_value
from kube_rehearsal.inputs.nodegroups.terraform.resources import Fields, Reading
from kube_rehearsal.inputs.nodegroups.terraform.values import (
    SHOW_JSON,
    AssumedZone,
    Reference,
    Sensitive,
    Unknown,
    joined,
)
from kube_rehearsal.model.errors import InputError
from kube_rehearsal.model.network import Subnet, subnet_of
from kube_rehearsal.model.wording import listing

_ZONE = re.compile(r"([a-z]{2,4}(?:-[a-z]+)+-\d+)(?:[a-z]|-[-a-z0-9]+)")


def zones_of(group: Fields, name: str, key: str) -> tuple[str, ...]:
    reading, subnets = group.reading, group.raw(key)
    if name in reading.supplied.subnet_zones:
        return tuple(_supplied(reading, name))
    if not isinstance(subnets, list | Unknown) or subnets == []:
        raise group.error(key, "must list the group's subnets")
    found = [_zone(group, key, each) for each in subnets] if isinstance(subnets, list) else [subnets]
    unknown = joined(each for each in found if isinstance(each, Unknown))
    if unknown.obstacle and not unknown.obstacle.is_error:
        reason = f"{unknown.obstacle.cause}, so the zones of node group {name} are open"
        advice = f"; or {SHOW_JSON}" if reading.is_source else ""
        reading.ask(f"--subnet-zone {name}=ZONE,ZONE", reason + advice, unknown.obstacle.source)
    else:
        reading.need(unknown, f"the zone of node group {name}")
    zones = tuple(dict.fromkeys(each for each in found if isinstance(each, str)))
    if any(isinstance(zone, AssumedZone) for zone in zones):
        reading.assume(
            f"Node group {name} was taken to be in {listing(zones)}; "
            "aws_availability_zones may list other zones for your account."
        )
    return tuple(map(str, zones))


def aws_subnets(group: Fields, key: str) -> tuple[Subnet, ...]:
    """Empty unless all are known. Nothing is asked for, since the rehearsal can run without them."""
    stated, found = group.raw(key), []
    for each in stated if isinstance(stated, list) else ():
        values = _looked_up(group.reading, each)
        zone = values.get("availability_zone")
        found.append(subnet_of(values.get("cidr_block"), zone) if isinstance(zone, str) else None)
    return () if None in found else tuple(filter(None, found))


def azure_subnets(pool: Fields) -> tuple[Subnet, ...]:
    blocks = _looked_up(pool.reading, pool.raw("vnet_subnet_id")).get("address_prefixes")
    found = list(map(subnet_of, blocks)) if isinstance(blocks, list) else []
    return () if None in found else tuple(filter(None, found))


def _looked_up(reading: Reading, subnet: Any) -> Mapping[str, Any]:
    if isinstance(subnet, Reference):
        return subnet.target
    known = reading.of_kind("aws_subnet", "aws_default_subnet", "azurerm_subnet")
    return next((each.values for each in known if subnet and each.values.get("id") == subnet), {})


def region_of(zones: tuple[str, ...]) -> str | None:
    return next((match[1] for zone in zones if (match := _ZONE.fullmatch(zone))), None)


def _supplied(reading: Reading, name: str) -> list[str]:
    zones = [zone.strip() for zone in reading.supplied.subnet_zones[name].split(",")]
    if not all(map(is_label_value, zones)):
        raise InputError("--subnet-zone needs a zone such as us-west-2a after the =")
    return list(dict.fromkeys(zones))


def _zone(group: Fields, key: str, subnet: Any) -> str | Unknown | None:
    reading = group.reading
    if isinstance(subnet, Reference):
        zone = subnet.target.get("availability_zone")
        # A zone id, such as use1-az1, names another zone in each account.
        return zone if isinstance(zone, Unknown) or _ZONE.fullmatch(str(zone)) else subnet
    if isinstance(subnet, Unknown):
        return subnet
    if not isinstance(subnet, str):
        raise group.error(key, "must be a list of subnet ids")
    if subnet in reading.supplied.subnet_zones:
        return _supplied(reading, subnet)[0]
    for known in reading.of_kind("aws_subnet", "aws_default_subnet"):
        if known.values.get("id") == subnet and isinstance(
            zone := known.values.get("availability_zone"), str
        ):
            return zone
    if isinstance(subnet, Sensitive):
        reason = f"{group.path} has sensitive subnet ids; give each one's zone"
        reading.ask("--subnet-zone SUBNET=ZONE", reason, group.source_of(key))
    else:
        reading.ask(
            f"--subnet-zone {shlex.quote(subnet)}=ZONE", f"{group.path} has this subnet", group.source_of(key)
        )
    return None
