"""The size of an eksctl node group's subnets, where the file shows it."""

from kube_rehearsal.inputs.eksctl_fields import Field
from kube_rehearsal.model.network import Subnet, subnet_of
from kube_rehearsal.model.objects import dig


def stated_subnets(group: Field, config: Field) -> tuple[Subnet, ...]:
    """None unless all are known. It asks for no variable, since only a warning depends on them."""
    topology = "private" if group["privateNetworking"].raw is True else "public"
    known = dig(config.raw, "vpc", "subnets", topology)
    if not isinstance(known, dict):
        return ()
    named = group["subnets"].raw if isinstance(group["subnets"].raw, list) else []
    used = {key: each for key, each in known.items() if not named or key in named or dig(each, "id") in named}
    found = [subnet_of(dig(each, "cidr"), dig(each, "az", default=key)) for key, each in used.items()]
    return () if None in found or len(found) < len(named) else tuple(filter(None, found))
