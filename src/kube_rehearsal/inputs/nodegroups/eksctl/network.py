"""Reads the network of an eksctl node group: its zones, its subnets, and how the VPC CNI is configured.

A ClusterConfig often names only subnets. Their zones then come from its `vpc` section, or from --subnet-zone.
"""

import json
import re
import shlex
from collections.abc import Iterable

from kube_rehearsal.documents.fields import Field
from kube_rehearsal.documents.schema import boolean
from kube_rehearsal.inputs.nodegroups.group_fields import is_label_value, read_name, valid_label_value
from kube_rehearsal.inputs.values.supplied import Supplied
from kube_rehearsal.model.errors import InputError
from kube_rehearsal.model.network import Subnet, subnet_of
from kube_rehearsal.model.objects import dig

_AVAILABILITY_ZONE = re.compile(r"[a-z]{2}(-[a-z]+)+-\d[a-z]")
# This also matches Local Zones, such as us-west-2-lax-1a.
_ANY_ZONE = re.compile(r"[a-z]{2,4}(-[a-z]+)+-\d+([a-z]|-[-a-z0-9]+)")
# An add-on's configurationValues are JSON or YAML in a string. They are searched and not parsed, because a
# placeholder elsewhere in the string could make it invalid.
_PREFIX_DELEGATION = re.compile(
    r"""^[^#\n]*?\bENABLE_PREFIX_DELEGATION["']?\s*:\s*["']?(\$\{[^}]*\}|[$\w]+)""", re.MULTILINE
)
_CUSTOM_NETWORKING = re.compile(
    r"""^[^#\n]*?\bAWS_VPC_K8S_CNI_CUSTOM_NETWORK_CFG["']?\s*:\s*["']?(true|\$)""",
    re.MULTILINE | re.IGNORECASE,
)


def stated_zones(group: Field, config: Field, supplied: Supplied) -> tuple[str, ...] | None:
    """Return the zones of a group, or None if the file leaves the choice to eksctl."""
    for listed in (group["availabilityZones"], group["localZones"]):
        if listed.has_content:
            return _distinct(map(read_name, listed.elements()))
    if group["subnets"].has_content:
        return _distinct(_zone_of_reference(each, config, supplied) for each in group["subnets"].elements())
    if config["availabilityZones"].has_content:
        return _distinct(map(read_name, config["availabilityZones"].elements()))
    if config.at("vpc.subnets").has_content:
        topology = "private" if group["privateNetworking"].checked(boolean) else "public"
        if (subnets := config.at("vpc.subnets")[topology]).has_content:
            return _distinct(_zone_of_subnet(each, config, supplied) for _, each in subnets.items())
    return None


def _distinct(zones: Iterable[str | None]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(filter(None, zones)))


def _zone_of_reference(reference: Field, config: Field, supplied: Supplied) -> str | None:
    """Return the zone of an entry in a group's `subnets`, which is the name or the id of a subnet.

    It is compared as it is written, so a placeholder that is also an id under `vpc` needs no value.
    """
    for topology in ("private", "public"):
        for name, subnet in config.at("vpc.subnets")[topology].items():
            if reference and reference.value in (name, subnet["id"].value):
                return _zone_of_subnet(subnet, config, supplied)
    if reference.value in (None, ""):
        raise reference.error("is empty")
    wanted = reference.text()
    return wanted and _supplied_zone([wanted], reference, supplied)


def _zone_of_subnet(subnet: Field, config: Field, supplied: Supplied) -> str | None:
    """Return the zone of a subnet under `vpc`: its `az`, else its key if that is a zone, else --subnet-zone.

    Return None if the user has to supply a value first.
    """
    if subnet["az"].has_content:
        return read_name(subnet["az"])
    name, region = str(subnet.path[-1]), config.at("metadata.region").value
    if subnet.ask_in(name):
        return None
    if name.startswith(str(region)) or _AVAILABILITY_ZONE.fullmatch(name):
        return valid_label_value(subnet, name)
    if name not in supplied.subnet_zones and (subnet.has_placeholder or subnet["id"].ask()):
        return None
    return _supplied_zone([str(subnet["id"].value or name), name], subnet, supplied)


def _supplied_zone(names: list[str], subnet: Field, supplied: Supplied) -> str | None:
    for name in names:
        if (zone := supplied.subnet_zones.get(name)) is not None:
            if not is_label_value(zone):
                raise InputError(f"--subnet-zone {name} must be a zone such as us-west-2a, not {zone!r}")
            return zone
    # The zone is never guessed. A guess could put nodes in the zone of a volume that they cannot really use.
    subnet.ask_for(f"--subnet-zone {shlex.quote(names[0])}=ZONE", "the file does not give this subnet's zone")
    return None


def stated_subnets(group: Field, config: Field) -> tuple[Subnet, ...]:
    """Return a group's subnets if the file gives the CIDR of every one, and otherwise an empty tuple.

    No placeholder is asked for, since a rehearsal can run without subnets.
    """
    topology = "private" if group["privateNetworking"].value is True else "public"
    known = dig(config.value, "vpc", "subnets", topology)
    if not isinstance(known, dict):
        return ()
    named = group["subnets"].value if isinstance(group["subnets"].value, list) else []
    used = {key: each for key, each in known.items() if not named or key in named or dig(each, "id") in named}
    found = [subnet_of(dig(each, "cidr"), _zone_if_shown(key, each)) for key, each in used.items()]
    return () if None in found or len(found) < len(named) else tuple(filter(None, found))


def _zone_if_shown(key: str, subnet: object) -> str:
    """Return a subnet's zone from its `az` or else its key, or "" if that is not the name of a zone.

    A subnet without a zone counts as being in every zone.
    """
    zone = str(dig(subnet, "az", default=key))
    return zone if _ANY_ZONE.fullmatch(zone) else ""


def has_pod_network(config: Field) -> bool:
    """Say whether pods get their addresses outside the nodes' IPv4 subnets, by IPv6 or custom networking."""
    settings = (each["configurationValues"].value for each in config["addons"].elements())
    return _is_ipv6(config) or any(_CUSTOM_NETWORKING.search(str(each)) for each in settings)


def has_prefix_delegation(config: Field) -> bool:
    """Say whether the VPC CNI assigns whole prefixes to nodes, which raises their pod limit."""
    if _is_ipv6(config):
        return True
    for addon in config["addons"].elements():
        if addon["name"].value == "vpc-cni":
            stated = addon["configurationValues"]
            values = stated.value if isinstance(stated.value, str) else json.dumps(stated.value)
            if match := _PREFIX_DELEGATION.search(values):
                return not stated.ask_in(match[1]) and match[1].lower() == "true"
            if values.startswith("$"):
                stated.ask()
    return False


def _is_ipv6(config: Field) -> bool:
    return (config.at("kubernetesNetworkConfig.ipFamily").text() or "").lower() == "ipv6"
