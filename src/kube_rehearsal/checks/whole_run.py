"""Works out the result of a whole run, from the results of its rehearsals and the facts of the run.

This is the only place where the parts of a result are put together: the worst of the node orders or of the
losses, the comparison of strategies, the fixes and the gate.
"""

from collections.abc import Sequence
from dataclasses import replace

from kube_rehearsal.checks import losses, orders
from kube_rehearsal.checks.seed_search import SeedRehearsal
from kube_rehearsal.gate.judgement import gated
from kube_rehearsal.gate.statuses import with_statuses
from kube_rehearsal.history.record import RehearsalRecord, RunFacts
from kube_rehearsal.model.result import Result
from kube_rehearsal.model.rules import Policy


def judge_run(command: str, parts: Sequence[RehearsalRecord], facts: RunFacts) -> Result:
    result = _joined(command, parts, facts)
    result = replace(
        result,
        warnings=(*result.warnings, *facts.unused_rules),
        comparison=facts.comparison,
        fixing=facts.fixing,
    )
    if facts.accepted:
        result = with_statuses(result, Policy(accepted=facts.accepted), None, facts.day)
    # The gate of `rehearse failure` can only accept open questions.
    if (gate := facts.gate) and (command != "failure" or result.open_questions):
        result = gated(result, gate.policy, gate.baseline, strict=gate.strict, today=facts.day)
    return result


def _joined(command: str, parts: Sequence[RehearsalRecord], facts: RunFacts) -> Result:
    if command == "failure":
        by_loss = {each.loss: each.result for each in parts}
        return losses.joined({loss: by_loss[loss] for loss in facts.losses})
    if command == "scenario" and not facts.was_searched:
        [only] = parts
        caveats = [orders.one_run_only(only.seed or 0)] if only.result.operations else []
        return replace(only.result, not_rehearsed=(*only.result.not_rehearsed, *caveats))
    runs = {each.seed or 0: SeedRehearsal(each.result, each.events) for each in parts}
    result = orders.joined(runs, is_replay=facts.is_replay)
    # A rehearsal that never ran knows nothing of the upgrade.
    described = (runs[seed].result.upgrade for seed in sorted(runs) if runs[seed].result.upgrade)
    return replace(result, upgrade=result.upgrade or next(described, {}))
