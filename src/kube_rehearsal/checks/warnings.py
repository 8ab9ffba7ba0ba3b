"""Warnings: worth knowing before the upgrade, and no reason to call it unsafe."""

from collections.abc import Iterator, Sequence

from kube_rehearsal.checks.analysis.availability import Availability
from kube_rehearsal.checks.blockers import overruled, why_held
from kube_rehearsal.checks.failures import api_outage
from kube_rehearsal.checks.margins import Margins, longest_recovery
from kube_rehearsal.model.events import (
    Event,
)
from kube_rehearsal.model.outcomes import Remark, remark
from kube_rehearsal.model.result import ApiSummary, ClockType
from kube_rehearsal.model.wording import count, duration


def cautions(
    events: Sequence[Event],
    courses: Sequence[Availability],
    api: ApiSummary,
    clock: ClockType,
) -> Iterator[Remark]:
    if api.judged and api.failed and not any(api_outage(events, api)):
        failed = f"{api.failed} of {count(api.probes, 'request')} to the API server failed"
        yield remark("api-down", f"{failed} over {duration(api.down_seconds)}, although a member was up.")
    margins = Margins(events)
    for course in courses:
        for kind, message in _about_workload(course, clock, margins.of(course)):
            yield remark(kind, message, course.workload.reported_as)
    yield from _idle_budgets(courses)


def _about_workload(
    course: Availability, clock: ClockType, margin: float | None
) -> Iterator[tuple[str, str]]:
    workload = course.workload
    if course.forced and not course.outages:
        first = next(iter(course.forced.values()))
        times = f", {len(course.forced)} times in all" if len(course.forced) > 1 else ""
        yield "forced", f"{why_held(first, None).cause}. On {first.node}, {overruled(first)}{times}."
    if not workload.must_stay_up:
        return
    if course.desired and course.before < course.desired:
        yield (
            "not-ready-before",
            f"It has only {course.before} of {count(course.desired, 'replica')} ready to begin with.",
        )
    if course.outages:
        return
    if dips := [each for each in course.counts if each.ready * 2 < each.strength]:
        deepest = min(dips, key=lambda each: each.ready / each.strength)
        yield "lost-over-half", f"It drops to {deepest.ready} of {count(deepest.strength, 'ready pod')}."
    if not (course.moves and course.before > 1 and course.survey):
        return
    lack = (
        "No PodDisruptionBudget keeps enough of its pods"
        if course.survey.budgets
        else "It has no PodDisruptionBudget"
    )
    if margin:
        took = f"It took {duration(longest_recovery(course))} here."
        yield "no-budget", f"{lack}, and it stays up only if it starts within {margin:.0f} s. {took}"
    elif not course.survey.budgets:
        pace = "modelled" if clock is ClockType.MODELLED else "they did here"
        yield "no-budget", f"{lack}, and stays up only if its pods start as fast as {pace}."


def _idle_budgets(courses: Sequence[Availability]) -> Iterator[Remark]:
    idle = {
        f"{course.workload.key.partition('/')[0]}/{budget.name}": budget
        for course in courses
        if course.survey
        for budget in course.survey.idle_budgets
    }
    for key, budget in idle.items():
        why = "it has no selector" if budget.selector == "nothing" else f"no pod has {budget.selector}"
        yield remark("idle-budget", f"PodDisruptionBudget {key} protects nothing: {why}.")
