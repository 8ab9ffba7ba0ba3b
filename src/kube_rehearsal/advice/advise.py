"""What modelled nodes cannot show, and the input does."""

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
from kube_rehearsal.model.outcomes import Remark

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
