"""Decides whether a run really tried what an earlier finding or an [[accept]] entry is about.

Only then does the finding's absence mean that it is fixed. A run may have stopped at a blocker, left out a
node group, or sent no traffic.
"""

from collections.abc import Iterable, Iterator

from kube_rehearsal.model.outcomes import Outcome, kinds_of
from kube_rehearsal.model.result import (
    CLUSTER,
    BaselineStatus,
    Effect,
    Finding,
    Happens,
    OpenQuestion,
    Result,
    Tried,
)
from kube_rehearsal.model.rules import Acceptance, matches
from kube_rehearsal.model.version import Version

# These effects follow from the input and the target version alone, and their subject need not be a workload.
_OF_THE_VERSION = (Effect.REMOVED_API, Effect.UNSUPPORTED_ADDON)
# A drain shows these. The other effects show only once the old nodes are upgraded or gone.
_OF_A_DRAIN = (Effect.BLOCKED, Effect.OUTAGE, Effect.QUORUM_LOSS, Effect.JOB_FAILED, Effect.DROPPED_REQUESTS)


def shortfalls_of(result: Result) -> list[str]:
    """List the rehearsal's errors, and the warnings which say that it was incomplete.

    Unlike open questions, these cannot be accepted.
    """
    return [
        *result.other_errors,
        *(each.message for each in result.warnings if each.kind in kinds_of(Outcome.INCOMPLETE)),
    ]


def missing_findings(result: Result, baseline: Result) -> Iterator[Finding]:
    """Yield the baseline's findings that the result does not have.

    An outage does not count as missing while its workload has any outage, with or without a Service.
    """
    identities = {each.identity for each in result.findings}
    outages = {each.workload for each in result.findings if each.effect is Effect.OUTAGE}
    for each in baseline.findings:
        if each.identity not in identities and not (
            each.effect is Effect.OUTAGE and each.workload in outages
        ):
            yield each


def was_tried_again(finding: Finding, baseline: Result, result: Result) -> bool:
    """Return whether this run would have shown a finding of the baseline, if its cause were still there."""
    name = finding.workload
    if result.focus and name not in (*result.focus.workloads, *result.focus.also_kept):
        return False
    was_a_workload = name in baseline.coverage or any(each.workload == name for each in baseline.workloads)
    # Only new open questions count, since the finding occurred in spite of those that the baseline had.
    asked_then = {each.identity for each in baseline.open_questions}
    return (
        _reached_the_target_of(baseline, result)
        and (name in result.coverage or not was_a_workload)
        and _tried_its_order(finding, result)
        and not _is_in_question(
            name, (each for each in result.open_questions if each.identity not in asked_then)
        )
        and _could_show(finding.effect, name, result)
        and _had_traffic_for(finding, result)
    )


def subjects_of(entry: Acceptance, result: Result) -> list[str]:
    return [name for name in result.coverage if matches(entry.pattern, name)]


def would_have_occurred(entry: Acceptance, result: Result) -> bool:
    """Return whether this run would have shown what an [[accept]] entry is about, if it were still there."""
    effect, subjects = Effect(entry.effect) if entry.effect else None, subjects_of(entry, result)
    unaccepted = [each for each in result.open_questions if each.standing is BaselineStatus.NEW]
    is_in_question = any(_is_in_question(name, unaccepted) for name in (*subjects, CLUSTER))
    if result.focus or is_in_question or not _reached_the_target_of(result, result):
        return False
    if effect is None and _could_show(None, CLUSTER, result):
        return True
    if not subjects:
        return effect in _OF_THE_VERSION
    return all(_could_show(effect, name, result) for name in subjects)


def _tried_its_order(finding: Finding, result: Result) -> bool:
    """Return whether the run tried the node order that the finding needs.

    A one-seed replay counts only if it used the finding's seed, or the finding occurs in every order. Any
    other run counts, since it reports untried orders as open questions.
    """
    is_replay = len(result.orders) == 1
    return not is_replay or finding.happens is Happens.ALWAYS or result.orders[0].seed == (finding.seed or 0)


def _reached_the_target_of(wanted: Result, result: Result) -> bool:
    target, reached = wanted.upgrade.get("to"), result.control_plane_version
    return target is None or bool(reached and Version.parse(reached).minor >= Version.parse(target).minor)


def _could_show(effect: Effect | None, name: str, result: Result) -> bool:
    if effect is Effect.API_OUTAGE and not (result.api and result.api.judged):
        return False
    if effect is Effect.DROPPED_REQUESTS and not result.traffic:
        return False
    needed = Tried.EVICTED if effect in _OF_A_DRAIN else Tried.FULLY
    return effect in _OF_THE_VERSION or result.coverage.get(name, Tried.NO).covers(needed)


def _is_in_question(name: str, questions: Iterable[OpenQuestion]) -> bool:
    """Return whether one of the open questions is about this workload or the whole cluster.

    Its answer might bring the workload's finding back.
    """
    return any(each.workload in (name, CLUSTER) for each in questions)


def _had_traffic_for(finding: Finding, result: Result) -> bool:
    """Return whether real requests went to the finding's Service, or the finding needs none.

    Only real requests show dropped requests and lost writes.
    """
    if finding.service is None or finding.effect is Effect.OUTAGE:
        return True
    return any(each.service == finding.service and each.requests for each in result.traffic)
