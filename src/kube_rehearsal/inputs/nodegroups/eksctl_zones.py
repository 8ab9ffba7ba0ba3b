"""Reads the zones and subnets of an eksctl node group. Often the zones follow only from the subnets."""

import re
import shlex
from collections.abc import Iterable

from kube_rehearsal.documents.schema import boolean
from kube_rehearsal.inputs.nodegroups import group_fields as fields
from kube_rehearsal.inputs.nodegroups.eksctl_fields import Field
from kube_rehearsal.inputs.supplied import Supplied
from kube_rehearsal.model.errors import InputError
from kube_rehearsal.model.network import Subnet, subnet_of
from kube_rehearsal.model.objects import dig

_ZONE = re.compile(r"[a-z]{2,4}(-[a-z]+)+-\d+([a-z]|-[-a-z0-9]+)")


def stated_zones(group: Field, config: Field, supplied: Supplied) -> tuple[str, ...] | None:
    """None where the file leaves the choice to eksctl."""
    for listed in (group["availabilityZones"], group["localZones"]):
        if listed.is_stated:
            return _distinct(each.name() for each in listed.entries())
    if group["subnets"].is_stated:
        return _distinct(_zone_of_named(each, config, supplied) for each in group["subnets"].entries())
    if config["availabilityZones"].is_stated:
        return _distinct(each.name() for each in config["availabilityZones"].entries())
    if config["vpc"]["subnets"].is_stated:
        topology = "private" if group["privateNetworking"].value(boolean) else "public"
        subnets = config["vpc"]["subnets"][topology]
        if subnets.is_stated:
            return _distinct(_zone_of(subnets[name], config, supplied) for name in subnets.names())
    return None


def _distinct(zones: Iterable[str | None]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(filter(None, zones)))


def _zone_of_named(entry: Field, config: Field, supplied: Supplied) -> str | None:
    """A placeholder that is also the id of one of the VPC's subnets needs no value."""
    for topology in ("private", "public"):
        subnets = config["vpc"]["subnets"][topology]
        for name in subnets.names():
            if entry.raw is not None and entry.raw in (name, subnets[name]["id"].raw):
                return _zone_of(subnets[name], config, supplied)
    if entry.raw in (None, ""):
        raise entry.error("is empty")
    wanted = entry.text()
    return wanted and _supplied_zone([wanted], entry, supplied)


def _zone_of(subnet: Field, config: Field, supplied: Supplied) -> str | None:
    if subnet["az"].is_stated:
        return subnet["az"].name()
    name, region = str(subnet.path[-1]), config["metadata"]["region"].raw
    if subnet.ask_for(name):
        return None
    if name.startswith(str(region)) or fields.is_aws_zone(name):
        return fields.label_value(subnet.document, subnet.path, name)
    if name not in supplied.subnet_zones and subnet["id"].ask():
        return None
    return _supplied_zone([str(subnet["id"].raw or name), name], subnet, supplied)


def _supplied_zone(names: list[str], place: Field, supplied: Supplied) -> str | None:
    for name in names:
        if (zone := supplied.subnet_zones.get(name)) is not None:
            if not fields.is_label_value(zone):
                raise InputError(f"--subnet-zone {name} must be a zone such as us-west-2a, not {zone!r}")
            return zone
    # A guess could put the nodes beside a volume that they would not really reach.
    reason = "the file does not give this subnet's zone"
    place.missing.add(
        f"--subnet-zone {shlex.quote(names[0])}=ZONE", reason, place.document.source(place.path)
    )
    return None


def stated_subnets(group: Field, config: Field) -> tuple[Subnet, ...]:
    """None unless all are known. It asks for no variable, since the rehearsal can run without them."""
    topology = "private" if group["privateNetworking"].raw is True else "public"
    known = dig(config.raw, "vpc", "subnets", topology)
    if not isinstance(known, dict):
        return ()
    named = group["subnets"].raw if isinstance(group["subnets"].raw, list) else []
    used = {key: each for key, each in known.items() if not named or key in named or dig(each, "id") in named}
    found = [subnet_of(dig(each, "cidr"), _stated_zone(key, each)) for key, each in used.items()]
    return () if None in found or len(found) < len(named) else tuple(filter(None, found))


def _stated_zone(key: str, subnet: object) -> str:
    """A subnet whose zone the file does not show counts for every zone, so that none seems to lack it."""
    zone = str(dig(subnet, "az", default=key))
    return zone if _ZONE.fullmatch(zone) else ""
