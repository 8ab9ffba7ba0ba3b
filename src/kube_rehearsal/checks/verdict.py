"""From a history to a result."""

from collections.abc import Iterator, Sequence

from kube_rehearsal.checks import disruptions
from kube_rehearsal.checks.api_health import api_summary
from kube_rehearsal.checks.blockers import blocked
from kube_rehearsal.checks.cautions import cautions
from kube_rehearsal.checks.courses import Course, began_at, courses, ended_at, since_began
from kube_rehearsal.checks.hindrances import Hindrances
from kube_rehearsal.model.events import DrainBlocked, Event, Hole, NeverStarted, Probed, Refusal, Settled
from kube_rehearsal.model.result import Caution, Effect, Finding, Result, Verdict, WorkloadSummary
from kube_rehearsal.model.wording import count, listing

_COVERS = "images and add-ons were not run"


def judge(events: Sequence[Event], *, api_judged: bool = False) -> Result:
    traced, hindrances = list(courses(events).values()), Hindrances(events)
    holes = list(_holes(events))
    findings = [*disruptions.lost_data(events), *blocked(events, hindrances)]
    for course in traced:
        if course.outages:
            findings.append(disruptions.outage(course, hindrances))
        if course.is_short and course.workload.must_stay_up and not holes:
            findings.append(disruptions.stranded(course, hindrances))
    findings = _ranked(findings, traced)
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
        headline=_headline(verdict, findings, stopped_at, errors),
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
            yield (
                f"{event.workload.key} did not start, so the upgrade was not tried on "
                f"it{f': {held.cause}' if held else ''}"
            )
    if not any(course.pods or course.before for course in traced):
        yield "the cluster has no pods, so there was nothing to disrupt"


def _ranked(findings: list[Finding], traced: Sequence[Course]) -> list[Finding]:
    surveys = [course.survey for course in traced if course.survey]
    exposed = {survey.workload.reported_as for survey in surveys if survey.exposed_by}
    served = {survey.workload.reported_as for survey in surveys if survey.services}
    gone_for_good = {finding.workload for finding in findings if finding.effect is Effect.STRANDED}

    def rank(finding: Finding) -> tuple[object, ...]:
        if finding.effect in (Effect.DATA_LOSS, Effect.BLOCKED):
            return (0 if finding.effect is Effect.DATA_LOSS else 1,)
        down = finding.effect is Effect.OUTAGE
        reach = 2 if down and finding.workload in exposed else 3 if down and finding.workload in served else 4
        return reach, finding.workload not in gone_for_good, -(finding.down_seconds or 0), finding.workload

    return sorted(findings, key=rank)


def _verdict(findings: Sequence[Finding]) -> Verdict:
    if any(finding.effect is Effect.BLOCKED for finding in findings):
        return Verdict.BLOCKED
    return Verdict.DISRUPTIVE if findings else Verdict.SAFE


def _headline(
    verdict: Verdict, findings: Sequence[Finding], stopped_at: str | None, errors: Sequence[str]
) -> str:
    harmed = count(len({finding.workload for finding in findings}), "workload")
    match verdict:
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
