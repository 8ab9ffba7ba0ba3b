"""Renders the HTML page of one workload.

For each rehearsal that produced a finding, the page shows the finding, a timeline of the workload and its
nodes, and a table of the events that led to it. Beyond the first few rehearsals, it shows only the findings.
A workload with no finding has a line on how it fared, and its row of the timeline.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import cached_property

import htpy as h
from htpy import Node

from kube_rehearsal.checks.analysis.related_events import RelatedEvents
from kube_rehearsal.checks.past_tense import event_in_the_past
from kube_rehearsal.checks.timeline import timeline
from kube_rehearsal.history.record import RehearsalRecord, RunRecord
from kube_rehearsal.model.result import Effect, Finding, RehearsalWarning
from kube_rehearsal.model.timeline import Timeline
from kube_rehearsal.report import wording
from kube_rehearsal.report.allure.html_parts import (
    GREEN,
    badge,
    card,
    collapsed,
    finding_card,
    link,
    listed,
    opening,
    picture,
    question_card,
    render,
    table,
)
from kube_rehearsal.report.timeline.rows import WorkloadTimelines
from kube_rehearsal.report.timeline.svg import Axis

# If many rehearsals have findings for one workload, only this many of them get a timeline.
_MOST_TIMELINES = 3


class _RehearsalAnalysis:
    """Derives what the pages show from one rehearsal's events. That is slow, so it is done on first use."""

    def __init__(self, part: RehearsalRecord) -> None:
        self._part = part

    @cached_property
    def timeline(self) -> Timeline:
        return timeline(self._part.events, self._part.result)

    @cached_property
    def related_events(self) -> RelatedEvents:
        return RelatedEvents(self._part.events)

    @cached_property
    def workload_timelines(self) -> WorkloadTimelines:
        return WorkloadTimelines(self.timeline)


class WorkloadPages:
    """Builds the workload pages of one record. `overview` is the id of the test that they link back to."""

    def __init__(self, record: RunRecord, overview: str | None = None) -> None:
        self._record, self._result = record, record.result
        self._back = h.p[link("← Overview", overview), " · ", record.title]
        self._analyses = {id(each): _RehearsalAnalysis(each) for each in record.parts}
        self._questions = wording.by_workload(record.result.open_questions)
        self._warnings: dict[str | None, list[RehearsalWarning]] = defaultdict(list)
        for each in record.result.warnings:
            self._warnings[each.workload].append(each)

    def timeline_of(self, part: RehearsalRecord) -> Timeline:
        return self._analyses[id(part)].timeline

    def page(
        self,
        workload: str,
        remark: str,
        findings: Sequence[Finding],
        fixed: Sequence[Finding],
        *,
        draws: bool,
    ) -> str:
        """Return the workload's page. `fixed` are the baseline's findings that no longer occur.

        Timelines are most of a page's size, and are left out unless `draws` is set.
        """
        doubt = h.p[h.b["This may be incomplete or untrue."], " ", self._result.headline]
        worst = self._analyses[id(self._record.parts[0])]
        own = worst.workload_timelines.of(workload, ()) if draws and not findings else None
        return render(
            opening(self._back),
            doubt if findings and self._result.other_errors else None,
            h.p[remark] if remark else None,
            self.explained(findings, draws=draws),
            map(question_card, self._questions.get(workload, ())),
            map(_fixed_card, fixed),
            picture(own, workload) if own else None,
            listed("Warnings", [each.message for each in self._warnings[workload]]),
        )

    def explained(self, findings: Sequence[Finding], *, draws: bool = True) -> Iterator[Node]:
        """Show one workload's findings, each with its timeline and the events that led to it."""
        by_rehearsal: dict[_RehearsalAnalysis, list[Finding]] = defaultdict(list)
        for each in wording.new_first(findings):
            by_rehearsal[self._analyses[id(self._record.part_of(each))]].append(each)
        groups = list(by_rehearsal.items())
        rest = [each for _, own in groups[_MOST_TIMELINES:] for each in own]
        yield [self._in_one_rehearsal(analysis, own, draws) for analysis, own in groups[:_MOST_TIMELINES]]
        yield collapsed(f"{len(rest)} more", [finding_card(each, self._result) for each in rest])

    def _in_one_rehearsal(
        self, analysis: _RehearsalAnalysis, findings: Sequence[Finding], draws: bool
    ) -> Iterator[Node]:
        # An unsupported add-on follows from versions, so no event leads to it.
        events = analysis.related_events.of(
            [each for each in findings if each.effect is not Effect.UNSUPPORTED_ADDON]
        )
        workload = findings[0].workload
        yield [finding_card(each, self._result) for each in findings]
        if own := analysis.workload_timelines.of(workload, events) if draws else None:
            yield picture(own, workload)
        if events:
            whole, watch = analysis.timeline, self._result.watch
            axis = Axis(own.window[1] if own and own.window else whole.duration, 0, 0, started=whole.started)
            texts = [event_in_the_past(each.text) if watch else each.text for each in events]
            rows = [
                (axis.time(it.at), h.b[text] if it.effect else text)
                for it, text in zip(events, texts, strict=True)
            ]
            yield h.h3["What led there"], table(("Time (UTC)" if watch else "Time", "Event"), rows, (0,))


def _fixed_card(finding: Finding) -> Node:
    heading = badge("fixed", GREEN), " The baseline's ", h.b[finding.effect], " no longer occurs."
    return card(GREEN, heading, [("It was", finding.cause)])
