"""Whether a scenario whose steps all held can pass. It cannot if its rehearsal could not be judged.

Three doubts may be what a scenario is about, and then do not count: an open question that it accepts, an
upgrade that it rolls back or claims to be interrupted, and a stall of the prober, which each built-in claim
weighs for itself. The user's own claims weigh nothing, so any other doubt counts against them even beside
findings.
"""

from kube_rehearsal.api.rehearsal import Rehearsal
from kube_rehearsal.model.events import Began, Hole, Unloaded
from kube_rehearsal.model.result import OperationState, Result, Verdict
from kube_rehearsal.report.questions import grouped, unaccepted


def why_not_judged(rehearsal: Rehearsal, result: Result, *, has_own_claim: bool) -> str | None:
    events = rehearsal._events()
    if any(isinstance(event, Began) for event in events):
        doubts = _doubts(rehearsal, result, has_own_claim=has_own_claim)
    else:
        # With nothing changed there is no upgrade to judge, but the claims were about this cluster.
        doubts = [event.reason for event in events if isinstance(event, Hole | Unloaded)]
    if not doubts:
        return None
    return "\n".join([f"The scenario could not be judged: {doubts[0]}", *doubts[1:]])


def _doubts(rehearsal: Rehearsal, result: Result, *, has_own_claim: bool) -> list[str]:
    def messages(*kinds: str) -> list[str]:
        return [each.message for each in result.warnings if each.kind in kinds]

    endings = {each.what: each.state for each in result.operations}.values()
    is_intended = rehearsal._interruption_seen or OperationState.INTERRUPTED not in endings
    excused = [
        *([] if has_own_claim else messages("stalled")),
        *(messages("unfinished") if is_intended else []),
    ]
    doubts = [*result.other_errors, *(messages("untried", "stalled", "unfinished") if has_own_claim else [])]
    counts = has_own_claim or result.verdict is Verdict.UNKNOWN
    questions = grouped(unaccepted(result.open_questions)) if counts else []
    return [
        *(each for each in dict.fromkeys(doubts) if each not in excused),
        *(each.sentence() for each in questions),
    ]
