"""From a history to a result."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace

from kube_rehearsal.checks import disruptions
from kube_rehearsal.checks.api_health import api_summary
from kube_rehearsal.checks.blockers import blocked
from kube_rehearsal.checks.cautions import cautions
from kube_rehearsal.checks.courses import Course, began_at, courses, ended_at, since_began
from kube_rehearsal.checks.hindrances import Hindrances, short
from kube_rehearsal.model.events import (
    DrainBlocked,
    Event,
    Hole,
    NeverStarted,
    NodeChanged,
    Probed,
    Refusal,
    Settled,
)
from kube_rehearsal.model.result import Caution, Effect, Finding, Result, Verdict, WorkloadSummary
from kube_rehearsal.model.wording import count, listing

_COVERS = "images and add-ons were not run"


def judge(events: Sequence[Event], *, api_judged: bool = False) -> Result:
    traced, hindrances = list(courses(events).values()), Hindrances(events)
    holes = list(_holes(events))
    findings = [
        *disruptions.lost_data(events),
        *blocked(events, hindrances),
        *_ranked_disruptions(traced, hindrances, settled=not holes),
    ]
    untried = list(_untried(events, traced, hindrances))
    # What was seen to go wrong is true whatever else was left untried; "safe" is not.
    errors = holes or ([] if findings else untried)
    verdict = Verdict.UNKNOWN if errors else _verdict(findings)
    blockers = [event for event in events if isinstance(event, DrainBlocked)]
    stopped_at = blockers[0].node if blockers else None
    api = api_summary(events, judged=api_judged)
    undrained = [event.node for event in blockers if event.refusal is Refusal.NO_CONTROLLER]
    return Result(
        verdict=verdict,
        headline=_headline(verdict, findings, stopped_at, errors, drained=_any_node_drained(events)),
        findings=tuple(findings),
        warnings=(
            *(Caution("untried", each) for each in untried if each not in errors),
            *cautions(events, traced, hindrances, api),
        ),
        not_rehearsed=(f"No pod was moved off {listing(undrained)}, which kubectl refuses to drain.",)
        if undrained
        else (),
        workloads=tuple(map(_summary, traced)),
        api=api,
        stopped_at=stopped_at,
        errors=tuple(errors),
        duration_seconds=ended_at(events) - began_at(events),
    )


def _holes(events: Sequence[Event]) -> Iterator[str]:
    holes = [event.reason for event in events if isinstance(event, Hole)]
    changes = [event for event in since_began(events) if not isinstance(event, Probed)]
    if holes:
        yield from holes
    elif not changes:
        yield "no upgrade was rehearsed"
    elif not isinstance(changes[-1], Settled):
        yield "the rehearsal ended before the cluster had settled"


def _untried(events: Sequence[Event], traced: Sequence[Course], hindrances: Hindrances) -> Iterator[str]:
    for position, event in enumerate(events):
        if isinstance(event, NeverStarted):
            held = hindrances.at(position, [event.workload])
            why = f": {held.cause}" if held else ""
            how, what = (" in full", "all of it") if event.in_part else ("", "it")
            yield f"{event.workload.key} did not start{how}, so the upgrade was not tried on {what}{why}"
    if not any(course.pods or course.strength or course.outages for course in traced):
        yield "the cluster has no pods, so there was nothing to disrupt"


def _ranked_disruptions(traced: Sequence[Course], hindrances: Hindrances, *, settled: bool) -> list[Finding]:
    namesakes = Counter(course.workload.reported_as for course in traced)
    ranked = []
    for course in traced:
        workload, survey, stranded = course.workload, course.survey, settled and course.is_stranded
        found = []
        if course.outages:
            reach = 0 if survey and survey.exposed_by else 1 if survey and survey.services else 2
            found.append((reach, disruptions.outage(course, hindrances, settled=settled)))
        if stranded:
            found.append((2, disruptions.stranded(course, hindrances)))
        for reach, finding in found:
            if namesakes[workload.reported_as] > 1 or workload.key != workload.reported_as:
                finding = replace(finding, cause=f"{workload.kind} {short(workload.key)}: {finding.cause}")
            ranked.append(((reach, not stranded, -(finding.down_seconds or 0), finding.workload), finding))
    return [finding for _, finding in sorted(ranked, key=lambda each: each[0])]


def _any_node_drained(events: Sequence[Event]) -> bool:
    return any(isinstance(event, NodeChanged) and event.cordoned for event in since_began(events))


def _verdict(findings: Sequence[Finding]) -> Verdict:
    if any(finding.effect is Effect.BLOCKED for finding in findings):
        return Verdict.BLOCKED
    return Verdict.DISRUPTIVE if findings else Verdict.SAFE


def _headline(
    verdict: Verdict,
    findings: Sequence[Finding],
    stopped_at: str | None,
    errors: Sequence[str],
    *,
    drained: bool,
) -> str:
    harmed = count(len({finding.workload for finding in findings}), "workload")
    match verdict:
        case Verdict.SAFE if not drained:
            return f"Nothing was disrupted, but no node was drained; {_COVERS}."
        case Verdict.SAFE:
            return f"Drains and placement are safe; {_COVERS}."
        case Verdict.DISRUPTIVE:
            return f"The upgrade finishes, but disrupts {harmed}; {_COVERS}."
        case Verdict.BLOCKED:
            return f"The upgrade would stop at {stopped_at}, with findings for {harmed}; {_COVERS}."
        case Verdict.UNKNOWN:
            return f"The upgrade could not be judged: {errors[0]}."


def _summary(course: Course) -> WorkloadSummary:
    workload = course.workload
    return WorkloadSummary(
        workload.key, workload.kind, course.before, course.lowest, course.ready, course.down_seconds
    )
