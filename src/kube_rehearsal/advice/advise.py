"""What modelled nodes cannot show, as warnings and as lines under "not rehearsed"."""

from dataclasses import replace

from kube_rehearsal.advice.addons import addon_support
from kube_rehearsal.advice.addresses import address_shortage
from kube_rehearsal.advice.budgets import stray_budgets
from kube_rehearsal.advice.facts import Facts
from kube_rehearsal.advice.image_pulls import cached_images
from kube_rehearsal.advice.node_images import node_changes
from kube_rehearsal.advice.node_labels import copied_labels, vanishing_labels
from kube_rehearsal.advice.serving import lost_requests
from kube_rehearsal.advice.storage import data_at_risk
from kube_rehearsal.model.result import Caution, Result

_RULES = (
    addon_support,
    node_changes,
    vanishing_labels,
    copied_labels,
    stray_budgets,
    address_shortage,
    cached_images,
    data_at_risk,
    lost_requests,
)


def advised(result: Result, facts: Facts) -> Result:
    """The verdict and the findings stay as they are."""
    remarks = [remark for rule in _RULES for remark in rule(facts)]
    warnings = (*result.warnings, *(each for each in remarks if isinstance(each, Caution)))
    left_out = (*result.not_rehearsed, *(each for each in remarks if isinstance(each, str)))
    return replace(
        result, warnings=tuple(dict.fromkeys(warnings)), not_rehearsed=tuple(dict.fromkeys(left_out))
    )
