"""Budgets that were applied to the wrong namespace. Beside a workload, the history shows an idle one."""

from collections.abc import Iterator

from kube_rehearsal.checks.input_rules.facts import Facts
from kube_rehearsal.model.events import WorkloadSurveyed
from kube_rehearsal.model.kinds import BUDGET
from kube_rehearsal.model.objects import dig, namespaced_key
from kube_rehearsal.model.outcomes import Remark, remark


def stray_budgets(facts: Facts) -> Iterator[Remark]:
    keys = [each.workload.key for each in facts.events if isinstance(each, WorkloadSurveyed)]
    keys += (namespaced_key(each) for each in facts.originals if dig(each, "spec", "template"))
    inhabited = {key.partition("/")[0] for key in keys}
    for key in (namespaced_key(each) for each in facts.originals if each["kind"] == BUDGET):
        if key.partition("/")[0] not in inhabited:
            yield remark(
                "idle-budget", f"PodDisruptionBudget {key} protects nothing: its namespace has no pod."
            )
