"""Draws the verdict from all that the checks reported, and states it in one sentence.

A blocker makes the verdict `blocked`, and any other finding makes it `disruptive`. With no finding, an open
question or an incomplete rehearsal makes it `unknown`. An error of the rehearsal itself always does.
"""

from collections.abc import Sequence

from kube_rehearsal.checks.analysis import Analysis
from kube_rehearsal.checks.analysis.service_traffic import ServiceTraffic
from kube_rehearsal.checks.analysis.time import length, merged, since_began
from kube_rehearsal.checks.ranking import severity
from kube_rehearsal.model.events import FailureInjected, NodeChanged
from kube_rehearsal.model.outcomes import OUTCOMES, Outcome, Remark
from kube_rehearsal.model.result import (
    API_SERVER,
    CLUSTER,
    ETCD,
    ClockType,
    Effect,
    Ending,
    Finding,
    OpenQuestion,
    RehearsalWarning,
    Result,
    Verdict,
)
from kube_rehearsal.model.watching import DrainHold, HoldEnding, WatchSummary
from kube_rehearsal.model.wording import count, duration, listing

_ORDER = list(OUTCOMES)
# Each of these warnings is dropped if its workload has a finding or an open question that says the same.
_COVERED_BY = {
    "local-traffic": (Effect.DROPPED_REQUESTS,),
    "no-prestop": (Effect.DROPPED_REQUESTS,),
    "unknown-operator": ("finalizer", "operator-budget"),
}
_MOST_NAMED = 3
_NO_DISRUPTION = (Effect.REMOVED_API, Effect.UNSUPPORTED_ADDON)


def concluded(checked: Sequence[Remark], noted: Sequence[Remark], *, failures: Sequence[str]) -> Result:
    """Build a result from the remarks: its findings, open questions, warnings and verdict, but no headline.

    `checked` come from the checks on the history, and `noted` from the input. Where both have a finding of
    the same identity, the checked one is kept. `failures` are errors of the rehearsal itself, and any of them
    makes the verdict unknown.
    """
    observed = [each for each in checked if isinstance(each, Finding)]
    known = {each.identity for each in observed}
    others = [each for each in noted if isinstance(each, Finding) and each.identity not in known]
    findings = sorted([*observed, *dict.fromkeys(others)], key=severity)
    remarks = list(dict.fromkeys([*noted, *checked]))
    questions = [each for each in remarks if isinstance(each, OpenQuestion)]
    questions.sort(key=lambda each: _ORDER.index(each.kind))
    reported = {each.identity[:2] for each in findings} | {each.identity for each in questions}
    warnings = [
        each
        for each in remarks
        if isinstance(each, RehearsalWarning)
        and not any((other, each.workload) in reported for other in _COVERED_BY.get(each.kind, ()))
    ]
    doubts = [each.as_error for each in questions]
    doubts += (each.message for each in warnings if OUTCOMES[each.kind] is Outcome.INCOMPLETE)
    # A finding stands whatever else is in doubt, but any doubt rules out `safe`.
    errors = failures or ([] if findings else doubts)
    return Result(
        verdict=Verdict.UNKNOWN if errors else _verdict(findings),
        headline="",
        findings=tuple(findings),
        open_questions=tuple(questions),
        # An "untried" warning is not repeated if it is among the errors. The other kinds stay, so that steps
        # can tell a stall or an unfinished operation from a rehearsal that failed.
        warnings=tuple(each for each in warnings if each.kind != "untried" or each.message not in errors),
        not_rehearsed=tuple(each for each in remarks if isinstance(each, str)),
        errors=tuple(errors),
    )


def _verdict(findings: Sequence[Finding]) -> Verdict:
    if any(finding.effect is Effect.BLOCKED for finding in findings):
        return Verdict.BLOCKED
    return Verdict.DISRUPTIVE if findings else Verdict.SAFE


def headline(result: Result, analysis: Analysis) -> str:
    """State the verdict and what it covers in one sentence."""
    if result.watch:
        return _watched_headline(result, result.watch)
    harmed, scope = _what_is_harmed(result), _scope(result.clock, analysis.services)
    failed_targets = [each.target for each in analysis.events if isinstance(each, FailureInjected)]
    drained = any(isinstance(each, NodeChanged) and each.cordoned for each in since_began(analysis.events))
    sent = sum(each.requests for each in result.traffic)
    stopped = any(each.kind == "unfinished" for each in result.warnings)
    loses_data = any(each.effect is Effect.DATA_LOSS for each in result.findings)
    if failed_targets and not result.operations:
        return _loss_headline(result, f"loss of {listing(failed_targets)}", harmed, scope)
    if removed := {each.workload for each in result.findings if each.effect is Effect.REMOVED_API}:
        scope = f"{count(len(removed), 'object')} cannot be deployed again, as an API is removed; {scope}"
    if addons := {each.workload for each in result.findings if each.effect is Effect.UNSUPPORTED_ADDON}:
        scope = f"{count(len(addons), 'add-on')} would run on an unsupported version; {scope}"
    match result.verdict:
        case Verdict.SAFE if not drained:
            return f"Nothing was disrupted, but no node was drained; {scope}."
        case Verdict.SAFE if sent:
            return f"Drains and placement are safe, and none of {count(sent, 'request')} failed; {scope}."
        case Verdict.SAFE:
            return f"Drains and placement are safe; {scope}."
        case Verdict.DISRUPTIVE if not harmed:
            return f"The upgrade {'was stopped before its end' if stopped else 'finishes'}, but {scope}."
        case Verdict.DISRUPTIVE if stopped:
            return f"The upgrade was stopped before its end, and had disrupted {harmed}; {scope}."
        case Verdict.DISRUPTIVE:
            return f"The upgrade finishes, but {'loses data and ' * loses_data}disrupts {harmed}; {scope}."
        case Verdict.BLOCKED:
            return f"The upgrade would {_how_it_ends(result)}; {scope}."
        case Verdict.UNKNOWN:
            return f"The upgrade could not be judged: {why_unknown(result)}."


def _watched_headline(result: Result, watch: WatchSummary) -> str:
    """Say what a real upgrade did, and beside that how much of it the watch did not see."""
    caveats = [f"{duration(watch.unseen_seconds)} went unseen"] if watch.unseen_seconds else []
    what = _what_happened(result, watch)
    caveats += (it.message for it in result.warnings if it.kind == "began-late" and it.message not in what)
    return f"{'; '.join([what, *caveats])}."


def _what_happened(result: Result, watch: WatchSummary) -> str:
    if result.verdict is Verdict.UNKNOWN:
        return f"The upgrade could not be judged: {why_unknown(result)}"
    if result.verdict is Verdict.SAFE:
        sent = sum(each.requests for each in result.traffic)
        requests = f", no workload went down, and none of {count(sent, 'request')} failed"
        return f"The upgrade finished{requests if sent else ', and no workload went down'}"
    is_finished = watch.saw_upgrade and watch.is_finished
    if result.verdict is Verdict.BLOCKED:
        holds = [each for each in watch.holds if each.is_blocker]
        stuck = [each for each in holds if each.ending is HoldEnding.STILL_HELD]
        names = listing((each.workload for each in stuck or holds), 3)
        if stuck:
            return f"The upgrade was still blocked by {names} when the watch ended"
        blocked = f"blocked by {names} for {duration(_time_held(holds))}"
        if is_finished:
            return f"The upgrade finished, but was {blocked}"
        went_on = all(each.ending is not HoldEnding.GIVEN_UP for each in holds)
        return (
            f"The upgrade was {blocked}{' and went on, but' if went_on else ', and'} was not seen to finish"
        )
    loses_data = any(each.effect is Effect.DATA_LOSS for each in result.findings)
    harm = f"{'lost data and ' * loses_data}disruption to {_what_is_harmed(result)}"
    if not watch.saw_upgrade:
        return f"The watch saw no upgrade, but it saw {harm}"
    return (
        f"The upgrade finished, with {harm}"
        if is_finished
        else f"The upgrade was not seen to finish, and there was {harm}"
    )


def _time_held(holds: Sequence[DrainHold]) -> float:
    return length(merged((each.at, each.at + each.seconds) for each in holds))


def why_unknown(result: Result) -> str:
    """Say why the verdict is unknown, as a clause: the first error, or else how many questions are open.

    Reports show the questions in full elsewhere.
    """
    if result.other_errors:
        return result.other_errors[0]
    about = listing((each.workload for each in result.open_questions if each.workload != CLUSTER), 3)
    return (
        f"it leaves {count(len(result.open_questions), 'open question')}{f', about {about}' if about else ''}"
    )


def _how_it_ends(result: Result) -> str:
    """Say what blocks the upgrade. It names workloads, since the nodes may have been made up."""
    blockers = listing((each.workload for each in result.findings if each.effect is Effect.BLOCKED), 3)
    quarantined = {each.node for each in result.holds if each.ending is Ending.QUARANTINED}
    if quarantined and result.stopped_at is None:
        return f"leave {count(len(quarantined), 'node')} quarantined, because of {blockers}"
    return f"not finish, because of {blockers}"


def _loss_headline(result: Result, loss: str, harmed: str, scope: str) -> str:
    if result.verdict is Verdict.UNKNOWN:
        return f"The {loss} could not be judged: {why_unknown(result)}."
    if result.verdict is Verdict.SAFE:
        return f"Apart from pods that are tied to a node, all stays up through the {loss}; {scope}."
    return f"The {loss} disrupts {harmed}; {scope}."


def _what_is_harmed(result: Result) -> str:
    names = {each.workload for each in result.findings if each.effect not in _NO_DISRUPTION}
    control_plane = names & {API_SERVER, ETCD}
    nodes = {name for name in names if name.startswith("node/")}
    groups = {name for name in names if name.startswith("nodegroup/")}
    workloads = names - control_plane - nodes - groups
    parts = ["the control plane"] if control_plane else []
    parts += [count(len(some), noun) for some, noun in ((groups, "node group"), (nodes, "node")) if some]
    parts += sorted(workloads) if len(workloads) <= _MOST_NAMED else [count(len(workloads), "workload")]
    return listing(parts)


def _scope(clock: ClockType, services: Sequence[ServiceTraffic]) -> str:
    """Say how much of the cluster was real, so that a reader knows what the verdict does not cover."""
    own = [traffic.probed.own_images for traffic in services if traffic.requests]
    if clock is ClockType.MODELLED:
        return "images and add-ons were not run"
    if not own:
        return "the nodes were real, but no traffic tried your images, and add-ons were not run"
    if all(own):
        return "real traffic ran against your images, but add-ons were not run"
    if any(own):
        return (
            f"real traffic ran against your images for {sum(own)} of {len(own)} Services and against "
            "stand-ins for the rest, but add-ons were not run"
        )
    return "real traffic ran against stand-ins, but your images and add-ons were not run"
