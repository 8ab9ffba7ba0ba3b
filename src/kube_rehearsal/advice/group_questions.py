"""Drops the open questions about how a node group is replaced, where the rehearsal did not replace it."""

from collections.abc import Iterable, Iterator

from kube_rehearsal.advice.facts import Facts
from kube_rehearsal.model.cluster import group_workload
from kube_rehearsal.model.objects import group_of
from kube_rehearsal.model.outcomes import Remark
from kube_rehearsal.model.result import OpenQuestion

# The readers of node groups ask these before it is known what will be rehearsed.
_ABOUT_REPLACING = ("pool-drain",)


def for_replaced_groups(remarks: Iterable[Remark], facts: Facts | None) -> Iterator[Remark]:
    """`facts` is None if there was no upgrade, drain or change of node groups."""
    replaced = {group_workload(group_of(each)) for each in facts.retired} if facts else set()
    for each in remarks:
        is_moot = (
            isinstance(each, OpenQuestion) and each.kind in _ABOUT_REPLACING and each.workload not in replaced
        )
        if not is_moot:
            yield each
