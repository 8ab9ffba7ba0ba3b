"""What modelled nodes cannot show, and the input does."""

from kube_rehearsal.checks.input_rules.addons import addon_support
from kube_rehearsal.checks.input_rules.addresses import address_shortage
from kube_rehearsal.checks.input_rules.budgets import stray_budgets
from kube_rehearsal.checks.input_rules.facts import Facts
from kube_rehearsal.checks.input_rules.image_pulls import cached_images
from kube_rehearsal.checks.input_rules.new_pods import (
    interrupted_tasks,
    other_schedulers,
    unseen_webhook_backends,
)
from kube_rehearsal.checks.input_rules.node_images import node_changes
from kube_rehearsal.checks.input_rules.node_labels import copied_labels, vanishing_labels
from kube_rehearsal.checks.input_rules.retired_images import retired_images
from kube_rehearsal.checks.input_rules.serving import lost_requests
from kube_rehearsal.checks.input_rules.storage import slow_disks, uncertain_zones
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
