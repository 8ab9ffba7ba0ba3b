"""The zones that a region is taken to have."""

from kube_rehearsal.inputs.group_fields import zone_letters
from kube_rehearsal.inputs.terraform.values import Ask, AssumedZone, Unknown
from kube_rehearsal.model.errors import Source


def aws_zones(region: str) -> list[str]:
    return [AssumedZone(f"{region}{letter}") for letter in zone_letters(region)]


def google_zones(region: str) -> list[str]:
    return [f"{region}-{letter}" for letter in zone_letters(region)]


def region_ask(source: Source) -> Unknown:
    reason = "the aws provider states no region, and the zones follow from it"
    return Unknown((Ask("--var AWS_REGION=VALUE", reason, source),))
