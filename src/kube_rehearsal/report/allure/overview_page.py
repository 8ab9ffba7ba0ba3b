"""Renders a result as an HTML page: the overview of a command, or the page of a scenario.

It begins with what a reader decides on, from decision.py. The timeline, the rest of the plan and the details
follow. `describe` lists the sections, each of which is left out if the result has nothing for it. Long
sections are collapsed after their first rows.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

import htpy as h
from htpy import Node

from kube_rehearsal.history.record import RunRecord
from kube_rehearsal.model.result import (
    Finding,
    GroupSummary,
    Result,
    Tally,
    TrafficSummary,
    Verdict,
    WorkloadSummary,
)
from kube_rehearsal.model.timeline import Timeline
from kube_rehearsal.model.wording import count, duration, listing
from kube_rehearsal.report import plan, wording
from kube_rehearsal.report.allure import decision
from kube_rehearsal.report.allure.html_parts import (
    GREEN,
    Tests,
    card,
    collapsed,
    folded,
    link,
    listed,
    opening,
    picture,
    question_card,
    render,
    table,
)
from kube_rehearsal.report.allure.workload_page import WorkloadPages
from kube_rehearsal.report.grouping import QuestionGroup, digest, grouped, of_other_strategies
from kube_rehearsal.report.to_do import finding_groups

# A section shows this many cards or rows, and collapses the rest.
_MOST_CARDS = 5
_MOST_ROWS = 10
# A table shows this many workloads or Services that had no trouble. The rest are in result.json.
_MOST_HEALTHY_ROWS = 25
_MOST_WARNINGS = 40
# A scenario's page tells what led to the findings of this many workloads.
_MOST_EXPLAINED = 10
# decision.py shows these sections of the plan, with links.
_SHOWN_FIRST = (plan.Topic.TO_DO, plan.Topic.FINDINGS)


def describe(
    record: RunRecord, timeline: Timeline | None = None, tests: Tests | None = None, changes: Node = None
) -> str:
    """Return a run as HTML, for the `descriptionHtml` of an Allure test. A timeline is drawn if given.

    Without `tests`, as in a scenario, workloads have no pages, so this one tells what led to their findings.
    `changes` is shown below the verdict.
    """
    result, has_pages, tests = record.result, tests is not None, tests or {}
    verdict = decision.verdict(result, tests), changes
    return render(
        # A scenario's message is its failed claim and not the verdict, so it must stay in view.
        opening(verdict) if has_pages else verdict,
        decision.answers(record),
        _origin(record),
        listed("Why it could not be judged", result.other_errors),
        decision.actions(result, tests),
        _losses(result, tests),
        decision.findings(result, tests),
        _questions(result, tests),
        _timeline(result, timeline) if timeline else None,
        None if has_pages else _what_led_there(record),
        [_section(each) for each in plan.sections(record) if each.topic not in _SHOWN_FIRST],
        _fixes(result),
        _gate(result),
        _strategies_and_orders(result),
        _traffic(result),
        _workloads(result, tests),
        h.h3["How it was watched" if result.watch else "How it was rehearsed"],
        _facts(result),
        folded("Node groups, in their order", list(map(_group, result.groups))),
        folded("Warnings", _warnings(result)),
        folded(wording.not_covered_heading(result), result.not_rehearsed),
    )


def findings_by_workload(result: Result) -> dict[str, list[Finding]]:
    """Return each workload's findings, in the order in which the overview's groups have them."""
    return wording.by_workload(one for each in finding_groups(result) for one in each.findings)


def _origin(record: RunRecord) -> Node:
    facts = " · ".join(f"{label}: {text}" for label, text in plan.origin(record))
    return h.p(style="font-size:12px;opacity:.75;overflow-wrap:anywhere")[facts]


def _section(section: plan.Section) -> Iterator[Node]:
    yield h.h3[section.heading]
    for block in section.blocks:
        if isinstance(block, plan.Table):
            yield _long_table(block.headings, block.rows, most=block.most_rows or len(block.rows))
        elif isinstance(block, plan.Items):
            yield (h.ol if block.is_numbered else h.ul)[[h.li[each] for each in block.items]]
        else:
            yield h.p[block]


def _what_led_there(record: RunRecord) -> Iterator[Node]:
    pages = WorkloadPages(record)
    findings = findings_by_workload(record.result)
    if findings:
        yield h.h3["What led there"]
    for name, own in list(findings.items())[:_MOST_EXPLAINED]:
        yield collapsed(name, [pages.explained(own)])


def _warnings(result: Result) -> list[str]:
    """Word every warning. Those with the same message share a line, which names all their workloads."""
    alike: dict[str, list[str]] = defaultdict(list)
    for each in result.warnings:
        alike[each.message] += [each.workload] if each.workload and each.workload not in each.message else []
    return [f"{listing(names, len(names))}: {text}" if names else text for text, names in alike.items()]


def _facts(result: Result) -> Iterator[Node]:
    upgrade = dict(result.upgrade)
    facts = []
    if "from" in upgrade and "to" in upgrade:
        facts.append(f"Kubernetes {upgrade.pop('from')} → {upgrade.pop('to')}")
    facts += [f"{key} {value}" for key, value in upgrade.items()]
    if result.duration_seconds:
        facts.append(wording.time_taken(result))
    if facts:
        yield h.p[" · ".join(facts)]
    if result.watch and (api := result.api):
        failed = f"{api.failed} of {count(api.probes, 'request')}, over {duration(api.down_seconds)}"
        answered = f"did not answer {failed}" if api.failed else f"answered every request ({api.probes})"
        managed = "" if api.judged else " The control plane is managed, so that is not judged."
        yield h.p[f"The API {answered}.{managed}"]
        return
    if result.stopped_at:
        yield h.p["The real upgrade would have stopped at ", h.b[result.stopped_at], "."]
    if (api := result.api) and not api.judged:
        yield h.p["The control plane is taken to be managed, so the API's availability is not judged."]
    elif api and api.failed:
        how = h.b["stays down"] if api.still_down else ("was down for ", h.b[duration(api.down_seconds)])
        yield h.p["The API ", how, f": {api.failed} of {count(api.probes, 'request')} failed."]
    elif api and api.probes:
        yield h.p[f"The API answered every request ({api.probes})."]


def _losses(result: Result, tests: Tests) -> Node:
    ranked = sorted(result.losses, key=lambda each: each.verdict is Verdict.SAFE)
    rows = []
    for each in result.losses if len(ranked) <= _MOST_ROWS else ranked:
        name, *rest = wording.loss_cells(each)
        rows.append([link(name, tests.get(each.loss)), *rest])
    return _long_table(wording.LOSS_HEADINGS, rows)


def _long_table(
    headings: Sequence[str],
    rows: Sequence[Iterable[Node]],
    numbers: Sequence[int] = (),
    most: int = _MOST_ROWS,
) -> Iterator[Node]:
    if rows:
        yield table(headings, rows[:most], numbers)
    if rest := rows[most:]:
        yield collapsed(f"{len(rest)} more", [table(headings, rest, numbers)])


def _questions(result: Result, tests: Tests) -> Iterator[Node]:
    if result.open_questions:
        yield h.h3[count(len(result.open_questions), "open question")]
    for group in grouped(result.open_questions):
        first, *others = (question_card(each, tests.get(each.workload)) for each in group.questions)
        yield first
        if others:
            workloads = QuestionGroup(group.questions[1:]).workloads(4)
            yield collapsed(f"{len(others)} more of the kind {group.first.kind}: {workloads}", others)


def _timeline(result: Result, timeline: Timeline) -> Iterator[Node]:
    yield picture(_worst_first(timeline, result))
    if len(result.orders) > 1 or len(result.losses) > 1:
        one = "order" if result.orders else "loss"
        yield h.p[h.i[f"This is the worst {one}. A workload has the {one} of its finding on its page."]]


def _worst_first(timeline: Timeline, result: Result) -> Timeline:
    ranks = {name: rank for rank, name in enumerate(findings_by_workload(result))}
    workloads = [row for row in timeline.rows if row.section == "Workloads"]
    workloads.sort(key=lambda row: min((ranks.get(each, len(ranks)) for each in row.subjects), default=0))
    return replace(timeline, rows=(*(row for row in timeline.rows if row.section != "Workloads"), *workloads))


def _fixes(result: Result) -> Iterator[Node]:
    if not (fixing := result.fixing):
        return
    cards = [card(GREEN, h.b[fix.change], wording.fix_particulars(fix)) for fix in fixing.fixes]
    if cards:
        yield h.h3["Fixes that pass rehearsal"], cards[:_MOST_CARDS]
        yield collapsed(f"{len(cards) - _MOST_CARDS} more", cards[_MOST_CARDS:])
    if fixing.apply_command:
        yield h.p["Apply the diff: ", h.code[fixing.apply_command]]
    yield listed("No safe fix", wording.without_a_safe_fix(result))
    yield listed(wording.NOT_ASKED_HEADING, wording.not_asked_for(result))


def _gate(result: Result) -> Iterator[Node]:
    if gate := result.gate:
        failing = digest(wording.strict_failures(result), _MOST_WARNINGS)
        yield listed("Warnings that fail under --strict", failing)
        yield listed(wording.ATTENTION_HEADING, gate.notes)


def _strategies_and_orders(result: Result) -> Iterator[Node]:
    if result.comparison:
        yield h.h3["Strategies"], table(*wording.strategy_table(result), (2, 3, 4))
        yield [h.p[each] for each in wording.strategy_notes(result)]
        yield listed("Open questions of other strategies", of_other_strategies(result))
    if len(result.orders) > 1:
        yield h.h3["Orders"], h.p[h.code["--seed N"], " replays one."]
        yield _long_table(*wording.order_table(result), (0, 2, 3))


def _group(summary: GroupSummary) -> str:
    settings = ", ".join(f"{name} {value}" for name, value in summary.settings.items())
    return f"{summary.group}: {summary.provider}, {summary.strategy} ({settings})"


def _traffic(result: Result) -> Iterator[Node]:
    # The plan of a watch has the requests of --probe.
    if not result.traffic or result.watch:
        return
    ranked = sorted(result.traffic, key=lambda each: (not wording.is_troubled(each), -each.failed))
    shown = ranked[: sum(map(wording.is_troubled, ranked)) + _MOST_HEALTHY_ROWS]
    sent, failed = sum(each.requests for each in ranked), sum(each.failed for each in ranked)
    headings = ("Service", "Request", "Sent", "Failed", "On new connections", "On reused ones", "Longest gap")
    yield h.h3[f"Traffic: {count(sent, 'request')}, {failed or 'none'} failed"]
    yield _long_table((*headings, "Unknown", "Writes"), list(map(_service, shown)), range(2, 8))
    if len(shown) < len(ranked):
        yield h.p[f"{len(ranked) - len(shown)} more lost nothing; result.json lists them."]


def _service(summary: TrafficSummary) -> list[str]:
    def share(sent: Tally) -> str:
        return f"{sent.failed} of {sent.requests}"

    writes = wording.writes_summary(summary)
    if not summary.judged:
        return [summary.service, summary.request, "not up to begin with", *[""] * 5, writes]
    return [
        summary.service,
        summary.request,
        str(summary.requests),
        str(summary.failed),
        share(summary.new_connections),
        share(summary.reused_connections),
        duration(summary.longest_gap_seconds) if summary.failed else "",
        duration(summary.unknown_seconds) if summary.unknown_seconds else "",
        writes,
    ]


def _workloads(result: Result, tests: Tests) -> Iterator[Node]:
    if not result.workloads:
        return
    findings = findings_by_workload(result)
    order = {name: index for index, name in enumerate(findings)}
    ranked = sorted(
        result.workloads,
        key=lambda each: (order.get(each.workload, len(order)), each.lowest_ready / (each.ready_before or 1)),
    )
    shown = ranked[: sum(each.workload in findings for each in ranked) + _MOST_HEALTHY_ROWS]
    headings = ("Workload", "Kind", "Ready before", "Lowest", "After", "Down", "Moves", "Findings")
    rows = [_workload(each, findings.get(each.workload, ()), tests.get(each.workload)) for each in shown]
    yield h.h3["Workloads"], _long_table(headings, rows, range(2, 7))
    if len(shown) < len(ranked):
        yield h.p[f"{len(ranked) - len(shown)} more have no findings; result.json lists them."]


def _workload(summary: WorkloadSummary, findings: Sequence[Finding], test: str | None) -> list[Node]:
    # A Service can be down while its workload is up.
    seconds = summary.down_seconds or max(
        (each.down_seconds or 0 for each in findings if each.service), default=0
    )
    unseen = f"{duration(summary.unseen_seconds)} unseen" if summary.unseen_seconds else ""
    down = ", ".join(filter(None, (duration(seconds) if seconds else "", unseen)))
    return [
        link(summary.workload, test),
        summary.kind,
        *map(str, (summary.ready_before, summary.lowest_ready, summary.ready_after)),
        "stays down" if any(each.for_good for each in findings) else down,
        str(summary.moves),
        ", ".join(dict.fromkeys(each.effect for each in findings)),
    ]
