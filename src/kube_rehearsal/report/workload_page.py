"""The page of one affected workload, as HTML."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import cached_property

from kube_rehearsal.checks.chronicle import timeline
from kube_rehearsal.checks.trails import Lead, Trails
from kube_rehearsal.history.record import RehearsalRecord, RunRecord
from kube_rehearsal.model.result import Caution, Effect, Finding, Result
from kube_rehearsal.model.timeline import Timeline
from kube_rehearsal.report.decisions import new_first
from kube_rehearsal.report.html_parts import (
    GREEN,
    badge,
    card,
    finding_card,
    folded,
    link,
    listed,
    picture,
    question_card,
    table,
)
from kube_rehearsal.report.markup import escape
from kube_rehearsal.report.own_timeline import OwnTimelines
from kube_rehearsal.report.questions import questions_by_workload
from kube_rehearsal.report.timeline_axis import Axis

# Of a workload that many losses take down, the other losses get no timeline.
_MOST_PARTS = 3


class Retrospect:
    """What is worked out from one part's events, once and only if a page needs it."""

    def __init__(self, part: RehearsalRecord) -> None:
        self._part = part

    @cached_property
    def timeline(self) -> Timeline:
        return timeline(self._part.events, self._part.result)

    @cached_property
    def trails(self) -> Trails:
        return Trails(self._part.events)

    @cached_property
    def own_timelines(self) -> OwnTimelines:
        return OwnTimelines(self.timeline)


class WorkloadPages:
    def __init__(self, record: RunRecord, overview: str) -> None:
        self._record, self._result = record, record.result
        self._back = f"<p>{link('← Overview', overview)} · {escape(record.title)}</p>"
        self._retrospects = {id(each): Retrospect(each) for each in record.parts}
        self._questions = questions_by_workload(record.result)
        self._warnings: dict[str | None, list[Caution]] = defaultdict(list)
        for each in record.result.warnings:
            self._warnings[each.workload].append(each)

    def retrospect(self, part: RehearsalRecord) -> Retrospect:
        return self._retrospects[id(part)]

    def affected(self, workload: str, findings: Sequence[Finding], mended: Sequence[Finding]) -> str:
        groups: dict[Retrospect, list[Finding]] = defaultdict(list)
        for each in new_first(findings):
            groups[self.retrospect(self._record.part_of(each))].append(each)
        told = list(groups.items())
        rest = [each for _, own in told[_MOST_PARTS:] for each in own]
        parts = [
            self._back,
            *(_doubt(self._result) if findings else ()),
            *(each for retrospect, own in told[:_MOST_PARTS] for each in self._story(retrospect, own)),
            *folded(f"{len(rest)} more", (finding_card(each, self._result, fixes=True) for each in rest)),
            *map(question_card, self._questions.get(workload, ())),
            *map(_mended, mended),
            *listed("Warnings", [each.message for each in self._warnings[workload]]),
        ]
        return "\n".join(parts)

    def _story(self, retrospect: Retrospect, findings: Sequence[Finding]) -> Iterator[str]:
        # No event of the run leads to an add-on's being unsupported.
        leads = retrospect.trails.of(
            [each for each in findings if each.effect is not Effect.UNSUPPORTED_ADDON]
        )
        workload = findings[0].workload
        yield from (finding_card(each, self._result, fixes=True) for each in findings)
        if own := retrospect.own_timelines.of(workload, leads):
            yield picture(own, workload)
        if leads:
            clock = Axis(own.window[1] if own and own.window else retrospect.timeline.duration, 0, 0)
            yield "<h3>What led there</h3>"
            yield table(("Time", "Event"), ([clock.time(each.at), _lead(each)] for each in leads), (0,))


def _lead(lead: Lead) -> str:
    return f"<b>{escape(lead.text)}</b>" if lead.effect else escape(lead.text)


def _doubt(result: Result) -> Iterator[str]:
    if result.other_errors:
        yield f"<p><b>This may be incomplete or untrue.</b> {escape(result.headline)}</p>"


def _mended(finding: Finding) -> str:
    heading = f"{badge('mended', GREEN)} The baseline's <b>{escape(finding.effect)}</b> no longer occurs."
    return card(GREEN, heading, [("It was", finding.cause)])
