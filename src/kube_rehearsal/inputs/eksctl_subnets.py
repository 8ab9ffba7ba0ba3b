"""The size of an eksctl node group's subnets, where the file shows it."""

import re

from kube_rehearsal.inputs.eksctl_fields import Field
from kube_rehearsal.model.network import Subnet, subnet_of
from kube_rehearsal.model.objects import dig

_ZONE = re.compile(r"[a-z]{2,4}(-[a-z]+)+-\d+([a-z]|-[-a-z0-9]+)")


def stated_subnets(group: Field, config: Field) -> tuple[Subnet, ...]:
    """None unless all are known. It asks for no variable, since the rehearsal can run without them."""
    topology = "private" if group["privateNetworking"].raw is True else "public"
    known = dig(config.raw, "vpc", "subnets", topology)
    if not isinstance(known, dict):
        return ()
    named = group["subnets"].raw if isinstance(group["subnets"].raw, list) else []
    used = {key: each for key, each in known.items() if not named or key in named or dig(each, "id") in named}
    found = [subnet_of(dig(each, "cidr"), _zone(key, each)) for key, each in used.items()]
    return () if None in found or len(found) < len(named) else tuple(filter(None, found))


def _zone(key: str, subnet: object) -> str:
    """A subnet whose zone the file does not show counts for every zone, so that none seems to lack it."""
    zone = str(dig(subnet, "az", default=key))
    return zone if _ZONE.fullmatch(zone) else ""
