"""The versions that Terraform pins for EKS add-ons. No variable is asked for on their account."""

from collections.abc import Iterator, Mapping
from typing import Any

from kube_rehearsal.inputs.terraform.resources import Fields
from kube_rehearsal.inputs.terraform.values import Sensitive, Unknown
from kube_rehearsal.model.cluster import FOLLOWS_CLUSTER


def resource_pin(addon: Fields) -> Iterator[tuple[str, str]]:
    """An aws_eks_addon with no addon_version stays at the release that it was created with."""
    if (name := addon.shown("addon_name")) and (version := _version(addon.raw("addon_version"))):
        yield name, version


def module_pins(module: Fields) -> Iterator[tuple[str, str]]:
    """For an add-on with no addon_version, the module looks up the release for the cluster's version."""
    addons = module.raw("addons", "cluster_addons")
    for key, addon in addons.items() if isinstance(addons, Mapping) else ():
        if not isinstance(addon, Mapping):
            continue
        name, stated = addon.get("name") or key, addon.get("addon_version")
        if isinstance(name, str) and (
            version := FOLLOWS_CLUSTER if stated in (None, "") else _version(stated)
        ):
            yield name, version


def _version(stated: Any) -> str | None:
    if isinstance(stated, Unknown):
        # A data source looks it up. If a variable without a value holds it, nothing is known.
        return FOLLOWS_CLUSTER if stated.obstacle and not stated.obstacle.is_error else None
    return stated if isinstance(stated, str) and not isinstance(stated, Sensitive) else None
