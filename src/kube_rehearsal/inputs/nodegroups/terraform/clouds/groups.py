"""Reads what node groups have in common on every cloud: name, size, labels, taints, settings and subnets.

On AWS a node group names subnets and not zones, so its zones are looked up from the subnets, or the user is
asked for them with --subnet-zone.
"""

import re
import shlex
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from kube_rehearsal.documents.limits import MAX_NODES
from kube_rehearsal.inputs.nodegroups.declared import DeclaredGroup
from kube_rehearsal.inputs.nodegroups.group_fields import is_label_value, split_taint
from kube_rehearsal.inputs.nodegroups.terraform.hcl.values import (
    SHOW_JSON,
    AssumedZone,
    KnownAfterApply,
    ResourceId,
    Sensitive,
    Unknown,
    as_map,
    as_text,
    joined,
)
from kube_rehearsal.inputs.nodegroups.terraform.resources import Fields, Reading, Resource
from kube_rehearsal.model.cluster import Taint
from kube_rehearsal.model.errors import InputError
from kube_rehearsal.model.network import Subnet, subnet_of
from kube_rehearsal.model.settings import Value
from kube_rehearsal.model.wording import listing
from kube_rehearsal.providers.settings import parse_setting

_EFFECTS = {"noschedule": "NoSchedule", "prefernoschedule": "PreferNoSchedule", "noexecute": "NoExecute"}
_ZONE = re.compile(r"([a-z]{2,4}(?:-[a-z]+)+-\d+)(?:[a-z]|-[-a-z0-9]+)")


@dataclass(frozen=True)
class TerraformCluster:
    """A cluster's own resource, and the node groups, add-ons and Fargate profiles that belong to it."""

    cloud: str
    address: str
    # This is None if the configuration only adds node groups to a cluster that is defined elsewhere.
    resource: Resource | None
    attached: list[Resource]

    @property
    def first(self) -> Resource:
        """The resource that represents the cluster: its own, or else its first node group."""
        return self.resource or self.attached[0]


# Pairs of a Terraform address and the node group that it creates.
Groups = list[tuple[str, DeclaredGroup]]


def group_name(group: Fields, label: str, key: str, prefix_key: str = "name_prefix") -> str:
    """Return a node group's name from the field `key`.

    If the name is unset, generated or sensitive, use the field `prefix_key`, or else `label`, which is the
    resource's name in Terraform.
    """
    stated = group.raw(key)
    if isinstance(stated, Unknown) and not stated.failure:
        group.reading.need(stated, f"{group.path}.{key}")
        return label
    if not (name := group.public_text(key)):
        name = (group.public_text(prefix_key) or label).strip("-_.")
        group.reading.assume(f"The name of {group.path} is generated or not shown, so it is called {name}.")
    if not is_label_value(name):
        raise group.error(key, "must be up to 63 letters, digits, dashes, dots and underscores")
    return name


def machine_types(group: Fields, key: str, stated: list[Any]) -> tuple[str, ...]:
    if any(isinstance(each, Sensitive) for each in stated):
        raise group.error(key, "is sensitive, but results name it; wrap it in nonsensitive()")
    return tuple(filter(None, stated))


def checked_size(
    group: Fields, key: str, size: int, least: int | None = None, most: int | None = None
) -> int:
    """Return `size`, or raise an InputError if it is above MAX_NODES, below `least` or above `most`.

    Nothing is checked once a variable is missing, since the size may then be wrong.
    """
    if group.reading.is_incomplete:
        return size
    if size > MAX_NODES:
        raise group.error(key, f"gives more than {MAX_NODES} nodes")
    if size < (least or 0) or (most is not None and size > most):
        raise group.error(key, "lies outside the group's minimum and maximum size")
    return size


def read_labels(group: Fields, key: str) -> dict[str, str]:
    labels = {}
    for name, value in (group.get((key,), as_map, "a map") or {}).items():
        if isinstance(value, KnownAfterApply) and not group.reading.is_source:
            group.reading.assume(
                f"The plan does not know the label {name} of {group.path}, so it was left off."
            )
        elif (text := group.checked(f"{key}.{name}", value, as_text, "text")) is not None:
            labels[name] = _label_text(group, key, name, text)
    return labels


def _label_text(group: Fields, key: str, name: str, value: str) -> str:
    prefix, _, short = name.rpartition("/")
    if not (is_label_value(short) and re.fullmatch("[a-z0-9.-]*", prefix) and is_label_value(value or "x")):
        raise group.error(key, "has a key or a value that Kubernetes does not take")
    return str(value)


def _taint(group: Fields, key: str, name: str, value: str, effect: str) -> Taint:
    if not (known := _EFFECTS.get(effect.replace("_", "").lower())):
        raise group.error(key, "needs the effect NO_SCHEDULE, PREFER_NO_SCHEDULE or NO_EXECUTE")
    return Taint(str(name), _label_text(group, key, name, value), known)


def block_taints(blocks: list[Fields]) -> tuple[Taint, ...]:
    """Read taints that are written as blocks with a key, a value and an effect."""
    stated = [(each, each.text("key"), each.text("value"), each.text("effect")) for each in blocks]
    return tuple(
        _taint(block, "key", key or "", value or "", effect or "")
        for block, key, value, effect in stated
        if not block.reading.is_incomplete
    )


def text_taint(group: Fields, key: str, text: str) -> Taint:
    """Read a taint that is written as KEY=VALUE:EFFECT."""
    return _taint(group, key, *split_taint(text))


def read_settings(block: Fields, names: Mapping[str, tuple[str, str]]) -> dict[str, Value]:
    """Read upgrade settings. `names` maps each Terraform field to our setting and the unit of its value."""
    settings = {}
    for key, (setting, unit) in names.items():
        if (text := block.text(key)) is not None:
            try:
                settings[setting] = parse_setting(setting, text + unit)
            except InputError:
                raise block.error(key, f"is not a value that the setting {setting} takes") from None
    return settings


def zones_of(group: Fields, name: str, key: str) -> tuple[str, ...]:
    """Return the zones of the AWS node group `name`, whose subnets are listed in the field `key`.

    Zones that the input does not show are asked for with --subnet-zone, and are missing from the result.
    """
    reading, subnets = group.reading, group.raw(key)
    if name in reading.supplied.subnet_zones:
        return tuple(_supplied(reading, name))
    if not isinstance(subnets, list | Unknown) or subnets == []:
        raise group.error(key, "must list the group's subnets")
    found = [_zone(group, key, each) for each in subnets] if isinstance(subnets, list) else [subnets]
    unknown = joined(each for each in found if isinstance(each, Unknown))
    if unknown.failure and not unknown.failure.is_error:
        reason = f"{unknown.failure.cause}, so the zones of node group {name} are not known"
        advice = f"; or {SHOW_JSON}" if reading.is_source else ""
        reading.ask(f"--subnet-zone {name}=ZONE,ZONE", reason + advice, unknown.failure.source)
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
    """Return the group's subnets with their address ranges, or nothing unless all of them are known.

    The user is not asked for them, since the rehearsal can run without them.
    """
    stated, found = group.raw(key), []
    for each in stated if isinstance(stated, list) else ():
        values = _looked_up(group.reading, each)
        zone = values.get("availability_zone")
        found.append(subnet_of(values.get("cidr_block"), zone) if isinstance(zone, str) else None)
    return () if None in found else tuple(filter(None, found))


def azure_subnets(pool: Fields) -> tuple[Subnet, ...]:
    """Return the address ranges of the pool's subnet, or nothing unless all of them are known."""
    blocks = _looked_up(pool.reading, pool.raw("vnet_subnet_id")).get("address_prefixes")
    found = list(map(subnet_of, blocks)) if isinstance(blocks, list) else []
    return () if None in found else tuple(filter(None, found))


def _looked_up(reading: Reading, subnet: Any) -> Mapping[str, Any]:
    """Return the attributes of the subnet with this id. They are empty if it is not in the input."""
    if isinstance(subnet, ResourceId):
        return subnet.target
    known = reading.of_kind("aws_subnet", "aws_default_subnet", "azurerm_subnet")
    return next((each.values for each in known if subnet and each.values.get("id") == subnet), {})


def region_of(zones: tuple[str, ...]) -> str | None:
    return next((match[1] for zone in zones if (match := _ZONE.fullmatch(zone))), None)


def _supplied(reading: Reading, name: str) -> list[str]:
    """Return the zones that --subnet-zone gives for a node group's name or a subnet's id."""
    zones = [zone.strip() for zone in reading.supplied.subnet_zones[name].split(",")]
    if not all(map(is_label_value, zones)):
        raise InputError("--subnet-zone needs a zone such as us-west-2a after the =")
    return list(dict.fromkeys(zones))


def _zone(group: Fields, key: str, subnet: Any) -> str | Unknown | None:
    """Return one subnet's zone, or an `Unknown` if the Terraform does not determine it.

    For a literal id whose zone is given nowhere, record that the user must pass --subnet-zone, and return
    None.
    """
    reading = group.reading
    if isinstance(subnet, ResourceId):
        zone = subnet.target.get("availability_zone")
        # A zone id such as use1-az1 does not help, since its zone has a different name in each account.
        return zone if isinstance(zone, Unknown) or _ZONE.fullmatch(str(zone)) else subnet
    if isinstance(subnet, Unknown):
        return subnet
    if not isinstance(subnet, str):
        raise group.error(key, "must be a list of subnet ids")
    if subnet in reading.supplied.subnet_zones:
        return _supplied(reading, subnet)[0]
    for known in reading.of_kind("aws_subnet", "aws_default_subnet"):
        zone = known.values.get("availability_zone") if known.values.get("id") == subnet else None
        if isinstance(zone, str):
            return zone
    if isinstance(subnet, Sensitive):
        shown, reason = "SUBNET", "has sensitive subnet ids; give each one's zone"
    else:
        shown, reason = shlex.quote(subnet), "has this subnet"
    reading.ask(f"--subnet-zone {shown}=ZONE", f"{group.path} {reason}", group.source_of(key))
    return None
