"""The zones that a region is taken to have."""

from kube_rehearsal.inputs.terraform.values import Ask, AssumedZone, Unknown
from kube_rehearsal.model.errors import Source

# Regions whose zones are not just a, b and c.
_AWS = {
    "us-east-1": "abcdef",
    "us-west-2": "abcd",
    "ap-northeast-1": "acd",
    "ap-northeast-2": "abcd",
    "ca-central-1": "abd",
}
_GOOGLE = {"us-east1": "bcd", "europe-west1": "bcd"}


def aws_zones(region: str) -> list[str]:
    return [AssumedZone(f"{region}{letter}") for letter in _AWS.get(region, "abc")]


def google_zones(region: str) -> list[str]:
    return [f"{region}-{letter}" for letter in _GOOGLE.get(region, "abc")]


def region_ask(source: Source) -> Unknown:
    reason = "the aws provider states no region, and the zones follow from it"
    return Unknown((Ask("--var AWS_REGION=VALUE", reason, source),))
