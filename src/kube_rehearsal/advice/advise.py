"""What modelled nodes cannot show, and the input does."""

from collections.abc import Iterable, Iterator

from kube_rehearsal.advice.addons import addon_support
from kube_rehearsal.advice.addresses import address_shortage
from kube_rehearsal.advice.budgets import stray_budgets
from kube_rehearsal.advice.facts import Facts
from kube_rehearsal.advice.image_pulls import cached_images
from kube_rehearsal.advice.new_pods import interrupted_tasks, other_schedulers, unseen_webhook_backends
from kube_rehearsal.advice.node_images import node_changes
from kube_rehearsal.advice.node_labels import copied_labels, vanishing_labels
from kube_rehearsal.advice.retired_images import retired_images
from kube_rehearsal.advice.serving import lost_requests
from kube_rehearsal.advice.storage import slow_disks, uncertain_zones
from kube_rehearsal.model.cluster import group_workload
from kube_rehearsal.model.outcomes import Remark
from kube_rehearsal.model.result import OpenQuestion
from kube_rehearsal.providers import group_of

# The readers of node groups ask these before it is known what will be rehearsed.
_ABOUT_REPLACING = ("pool-drain",)
_RULES = (
    addon_support,
    retired_images,
    node_changes,
    vanishing_labels,
    copied_labels,
    stray_budgets,
    address_shortage,
    cached_images,
    unseen_webhook_backends,
    other_schedulers,
    interrupted_tasks,
    uncertain_zones,
    slow_disks,
    lost_requests,
)


def advise(facts: Facts) -> list[Remark]:
    return [each for rule in _RULES for each in rule(facts)]


def for_replaced_groups(remarks: Iterable[Remark], facts: Facts | None) -> Iterator[Remark]:
    """Drops the open questions about how a node group is replaced, if the rehearsal did not replace it.

    `facts` is None if there was no upgrade, drain or change of node groups.
    """
    replaced = {group_workload(group_of(each)) for each in facts.retired} if facts else set()
    for each in remarks:
        is_moot = (
            isinstance(each, OpenQuestion) and each.kind in _ABOUT_REPLACING and each.workload not in replaced
        )
        if not is_moot:
            yield each
