"""Sorts all that was learnt into findings, open questions and warnings, and draws the verdict from them."""

from collections.abc import Sequence

from kube_rehearsal.model.outcomes import OUTCOMES, Outcome, Remark
from kube_rehearsal.model.result import ETCD, Effect, Finding, OpenQuestion, RehearsalWarning, Result, Verdict

_ORDER = list(OUTCOMES)
# Gravest first. Within one rank, findings keep the order in which they were made.
_RANKS = (
    (Effect.SPLIT_BRAIN,),
    (Effect.DATA_LOSS,),
    (Effect.BLOCKED,),
    (Effect.API_OUTAGE,),
    (Effect.QUORUM_LOSS, Effect.OUTAGE, Effect.STRANDED, Effect.JOB_FAILED),
    (Effect.DROPPED_REQUESTS,),
    (Effect.UNSUPPORTED_ADDON,),
    (Effect.REMOVED_API,),
)
# A warning says no more than this effect or kind of open question does of the same workload.
_TOLD_BY = {
    "local-traffic": (Effect.DROPPED_REQUESTS,),
    "no-prestop": (Effect.DROPPED_REQUESTS,),
    "unknown-operator": ("finalizer", "operator-budget"),
}


def concluded(seen: Sequence[Remark], beside: Sequence[Remark], *, failures: Sequence[str]) -> Result:
    """`seen` comes from the history, and wins over a finding of the same effect and workload `beside` it.

    `failures` say why nothing can be concluded, if that is so. The result has no headline yet.
    """
    observed = [each for each in seen if isinstance(each, Finding)]
    known = {each.identity for each in observed}
    others = [each for each in beside if isinstance(each, Finding) and each.identity not in known]
    findings = sorted([*observed, *dict.fromkeys(others)], key=rank)
    remarks = list(dict.fromkeys([*beside, *seen]))
    questions = [each for each in remarks if isinstance(each, OpenQuestion)]
    questions.sort(key=lambda each: _ORDER.index(each.kind))
    told = {each.identity[:2] for each in findings} | {each.identity for each in questions}
    warnings = [
        each
        for each in remarks
        if isinstance(each, RehearsalWarning)
        and not any((other, each.workload) in told for other in _TOLD_BY.get(each.kind, ()))
    ]
    doubts = [each.as_error for each in questions]
    doubts += (each.message for each in warnings if OUTCOMES[each.kind] is Outcome.INCOMPLETE)
    # What was seen to go wrong is true whatever else is in doubt, but `safe` is not.
    errors = failures or ([] if findings else doubts)
    return Result(
        verdict=Verdict.UNKNOWN if errors else _verdict(findings),
        headline="",
        findings=tuple(findings),
        open_questions=tuple(questions),
        # A stall or an unfinished operation stays, so that steps can tell it from a rehearsal that failed.
        warnings=tuple(each for each in warnings if each.kind != "untried" or each.message not in errors),
        not_rehearsed=tuple(each for each in remarks if isinstance(each, str)),
        errors=tuple(errors),
    )


def rank(finding: Finding) -> int:
    """The loss of etcd's quorum takes the whole cluster with it, and so ranks with lost data."""
    effect = Effect.DATA_LOSS if finding.identity[:2] == (Effect.QUORUM_LOSS, ETCD) else finding.effect
    return next(at for at, effects in enumerate(_RANKS) if effect in effects)


def _verdict(findings: Sequence[Finding]) -> Verdict:
    if any(finding.effect is Effect.BLOCKED for finding in findings):
        return Verdict.BLOCKED
    return Verdict.DISRUPTIVE if findings else Verdict.SAFE
