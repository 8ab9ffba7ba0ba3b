"""Whether a scenario whose steps all held can pass. It cannot if its rehearsal could not be judged.

Three doubts may be what a scenario is about, and then do not count: an open question that it accepts, an
upgrade that it rolls back or claims to be interrupted, and a stall of the prober, which each built-in claim
weighs for itself. We cannot tell what the user's own claims depend on, so with one of those, the other doubts
count even where findings give the rehearsal a verdict.
"""

from collections.abc import Sequence

from kube_rehearsal.model.events import Began, Event, HistoryGap, Unloaded
from kube_rehearsal.model.result import OperationState, Result, Verdict
from kube_rehearsal.report.questions import grouped, unaccepted


def why_not_judged(
    result: Result, events: Sequence[Event], *, has_own_claim: bool, saw_interruption: bool
) -> str | None:
    if any(isinstance(event, Began) for event in events):
        doubts = _shortfalls(result, has_own_claim=has_own_claim, saw_interruption=saw_interruption)
        if has_own_claim or result.verdict is Verdict.UNKNOWN:
            doubts += (each.sentence() for each in grouped(unaccepted(result.open_questions)))
    else:
        # With nothing changed there is no upgrade to judge, but the claims were about this cluster.
        doubts = [event.reason for event in events if isinstance(event, HistoryGap | Unloaded)]
    return "The scenario could not be judged: " + "\n".join(doubts) if doubts else None


def _shortfalls(result: Result, *, has_own_claim: bool, saw_interruption: bool) -> list[str]:
    def messages(*kinds: str) -> list[str]:
        return [each.message for each in result.warnings if each.kind in kinds]

    doubts, excused = list(result.other_errors), []
    if has_own_claim:
        doubts += messages("untried", "stalled", "unfinished")
    else:
        excused += messages("stalled")
    # Only a step rolls back. Whether a disconnect interrupts depends on the provider, and may be a surprise.
    endings = {each.what: each.state for each in result.operations}.values()
    if saw_interruption or OperationState.INTERRUPTED not in endings:
        excused += messages("unfinished")
    return [each for each in dict.fromkeys(doubts) if each not in excused]
