"""Failure domains, as the zones that nodes are labelled with."""

import re
from collections.abc import Iterable
from dataclasses import replace

from kube_rehearsal.inputs.nodegroups.capi.catalogue import Layout, Machines, spec_of
from kube_rehearsal.inputs.nodegroups.capi.infrastructure import cloud_of, machine_spec
from kube_rehearsal.inputs.nodegroups.template_fields import Field


def region_field(layout: Layout) -> Field:
    stated = spec_of(layout.infrastructure).at("region", "location")
    plane = layout.control_plane
    return plane.stated("region", "location") if plane and not stated else stated


def without_zone(location: str | None) -> str | None:
    """A location on Google Cloud may be a region or a zone."""
    return location and re.sub(r"(?<=\d)-[a-z]$", "", location)


def stated_zones(machines: Machines, layout: Layout, *, is_dumped: bool) -> tuple[str, ...] | None:
    """None if it states none, and empty while they are open."""
    spec = machine_spec(machines)
    stated = machines.stated("failureDomain", "failureDomains")
    if not stated.value:
        stated = spec.at("availabilityZones", "nodeLocations", "failureDomain")
    stated = stated.quietly() if is_dumped else stated
    fields = stated.items() if isinstance(stated.value, list) else [stated] * bool(stated.value)
    fields = fields or [replace(each, missing=stated.missing) for each in _of_subnets(spec, layout)]
    return _named(fields, layout, is_dumped) if fields else None


def subnet_ids(machines: Machines) -> list[Field]:
    return _subnets(machine_spec(machines))


def cluster_zones(cluster: Field, layout: Layout) -> tuple[str, ...]:
    """Those that the control plane is spread over, where the input tells."""
    spec = spec_of(layout.infrastructure).quietly()
    stated = cluster.at("status.failureDomains") or spec.at(
        "controlPlaneAvailabilityZones", "controlPlaneRegions", "failureDomains"
    )
    if isinstance(stated.value, dict):
        pairs = [(each.standing_for(name), each) for name, each in stated.entries()]
    else:
        pairs = [
            (each.key("name") if isinstance(each.value, dict) else each, each) for each in stated.items()
        ]
    fields = [
        name
        for name, domain in pairs
        if not isinstance(domain.value, dict) or domain.key("controlPlane").value is not False
    ]
    subnets = [each.key("availabilityZone") for each in _cluster_subnets(layout)]
    return _named([each.quietly() for each in fields or subnets], layout, True)


def _subnets(spec: Field) -> list[Field]:
    listed = spec.at("subnets", "subnetIDs").items() or [spec.key("subnet")]
    ids = (each.key("id") if isinstance(each.value, dict) else each for each in listed)
    return list(filter(None, ids))


def _cluster_subnets(layout: Layout) -> list[Field]:
    is_aws = cloud_of(layout.infrastructure) == "aws"
    return spec_of(layout.infrastructure).quietly().at("network.subnets").items() if is_aws else []


def _of_subnets(spec: Field, layout: Layout) -> list[Field]:
    known = {each.key("id").spelled(): each.key("availabilityZone") for each in _cluster_subnets(layout)}
    found = [known.get(each.spelled()) for each in _subnets(spec)] if known else []
    return [each for each in found if each] if all(found) else []


def _named(fields: Iterable[Field], layout: Layout, quietly: bool) -> tuple[str, ...]:
    zones = list(filter(None, (each.label_value() for each in fields)))
    if cloud_of(layout.infrastructure) == "azure" and any(map(str.isdecimal, zones)):
        # Azure's failure domain 1 is the zone westeurope-1.
        field = region_field(layout)
        if not (region := (field.quietly() if quietly else field).label_value()) and quietly:
            return ()
        zones = [f"{region}-{each}" if region and each.isdecimal() else each for each in zones]
    return tuple(dict.fromkeys(zones))
