"""A result as HTML: the overview of a command, or the page of a scenario."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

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
from kube_rehearsal.report.decisions import (
    ORDER_HEADINGS,
    STRATEGY_HEADINGS,
    by_workload,
    conditions,
    named,
    new_first,
    not_fixed_yet,
    order_cells,
    strategy_cells,
    strict_failures,
    tally,
    without_a_safe_fix,
)
from kube_rehearsal.report.digest import digest
from kube_rehearsal.report.html_parts import (
    AMBER,
    COLOURS,
    GREEN,
    GREY,
    badge,
    card,
    finding_card,
    finding_heading,
    folded,
    link,
    listed,
    picture,
    question_card,
    table,
    text_table,
)
from kube_rehearsal.report.markup import escape
from kube_rehearsal.report.questions import QuestionGroup, grouped, of_other_strategies
from kube_rehearsal.report.summaries import (
    LOSS_HEADINGS,
    cost,
    is_troubled,
    loss_cells,
    time_taken,
    writes_told,
)

# What stands on the page itself. More is folded.
_MOST_CARDS = 5
_MOST_ROWS = 10
# Beyond these, only result.json has them.
_MOST_QUIET_ROWS = 25
_MOST_WARNINGS = 40

# By workload or loss: the id of its own test.
Tests = Mapping[str, str]


def describe(result: Result, timeline: Timeline | None = None, tests: Tests | None = None) -> str:
    """HTML, for Allure's descriptionHtml. With a timeline, the page shows it without a click."""
    tests = tests or {}
    parts = [
        *_decision(result),
        *_facts(result),
        *listed("Why it could not be judged", result.other_errors),
        *_losses(result, tests),
        *_findings(result, tests),
        *_questions(result, tests),
        *([picture(_worst_first(timeline, result)), *_caption(result)] if timeline else []),
        *_fixes(result),
        *_gate(result),
        *_trials(result),
        *listed("Warnings", digest(result.warnings, _MOST_WARNINGS)),
        *_traffic(result),
        *_workloads(result, tests),
        *listed("Node groups, in their order", list(map(_group, result.groups))),
        *listed("Not rehearsed", result.not_rehearsed),
    ]
    return "\n".join(parts)


def _decision(result: Result) -> Iterator[str]:
    yield f"<p>{badge(result.verdict, COLOURS[result.verdict])} <b>{escape(result.headline)}</b></p>"
    if gate := result.gate:
        yield f"<p>{badge(f'gate {gate.outcome}', COLOURS[gate.outcome])} {escape(gate.headline)}</p>"
    if (fixing := result.fixing) and fixing.fixes:
        told = f"{fixing.headline} {not_fixed_yet(result, fixing)}"
        yield f"<p>{badge('not fixed yet', AMBER)} {escape(told)}</p>"
    elif fixing and result.verdict is not Verdict.SAFE:
        yield f"<p>{badge('no fix', GREY)} {escape(fixing.headline)}</p>"


def _facts(result: Result) -> Iterator[str]:
    upgrade = dict(result.upgrade)
    facts = []
    if "from" in upgrade and "to" in upgrade:
        facts.append(f"Kubernetes {upgrade.pop('from')} → {upgrade.pop('to')}")
    facts += [f"{key} {value}" for key, value in upgrade.items()]
    if result.duration_seconds:
        facts.append(time_taken(result))
    if facts:
        yield f"<p>{escape(' · '.join(facts))}</p>"
    if result.operations:
        yield f"<p>{escape(cost(result))}</p>"
    if result.stopped_at:
        yield f"<p>The real upgrade would have stopped at <b>{escape(result.stopped_at)}</b>.</p>"
    if (api := result.api) and not api.judged:
        yield "<p>The control plane is managed, so the API's availability is not judged.</p>"
    elif api and api.failed:
        failed = f"{api.failed} of {count(api.probes, 'request')} failed"
        how = "<b>stays down</b>" if api.still_down else f"was down for <b>{duration(api.down_seconds)}</b>"
        yield f"<p>The API {how}: {failed}.</p>"
    elif api and api.probes:
        yield f"<p>The API answered every request ({api.probes}).</p>"


def _losses(result: Result, tests: Tests) -> Iterator[str]:
    ranked = sorted(result.losses, key=lambda each: each.verdict is Verdict.SAFE)
    rows = []
    for each in result.losses if len(ranked) <= _MOST_ROWS else ranked:
        name, *rest = loss_cells(each)
        rows.append([link(name, tests.get(each.loss)), *map(escape, rest)])
    yield from _long_table(LOSS_HEADINGS, rows)


def _long_table(
    headings: Sequence[str], rows: Sequence[Sequence[str]], numbers: Sequence[int] = ()
) -> Iterator[str]:
    if rows:
        yield table(headings, rows[:_MOST_ROWS], numbers)
    if rest := rows[_MOST_ROWS:]:
        yield from folded(f"{len(rest)} more", [table(headings, rest, numbers)])


def _findings(result: Result, tests: Tests) -> Iterator[str]:
    if not (ranked := new_first(result.findings)):
        return
    rest = ranked[_MOST_CARDS:]
    yield f"<h3>{count(len(ranked), 'finding')}{f': {tally(ranked)}' if rest else ''}</h3>"
    yield from (finding_card(each, result, tests.get(each.workload)) for each in ranked[:_MOST_CARDS])
    lines = (
        f"<p>{finding_heading(each, result, tests[each.workload])}</p>"
        if each.workload in tests
        else finding_card(each, result)
        for each in rest
    )
    yield from folded(count(len(rest), "more finding"), lines)


def _questions(result: Result, tests: Tests) -> Iterator[str]:
    if result.open_questions:
        yield f"<h3>{count(len(result.open_questions), 'open question')}</h3>"
    for group in grouped(result.open_questions):
        first, *others = (question_card(each, tests.get(each.workload)) for each in group.questions)
        yield first
        if others:
            rest = QuestionGroup(group.questions[1:])
            yield from folded(
                f"{len(others)} more of the kind {group.first.kind}: {rest.workloads(4)}", others
            )


def _caption(result: Result) -> Iterator[str]:
    if len(result.orders) > 1 or len(result.losses) > 1:
        one = "order" if result.orders else "loss"
        yield f"<p><i>This is the worst {one}. A workload has the {one} of its finding on its page.</i></p>"


def _worst_first(timeline: Timeline, result: Result) -> Timeline:
    ranks = {name: rank for rank, name in enumerate(by_workload(new_first(result.findings)))}
    workloads = [row for row in timeline.rows if row.section == "Workloads"]
    workloads.sort(key=lambda row: min((ranks.get(each, len(ranks)) for each in row.subjects), default=0))
    return replace(timeline, rows=(*(row for row in timeline.rows if row.section != "Workloads"), *workloads))


def _fixes(result: Result) -> Iterator[str]:
    if not (fixing := result.fixing):
        return
    cards = [
        card(
            GREEN,
            f"<b>{escape(fix.change)}</b>",
            [("Removes", listing(map(named, fix.answers))), *conditions(fix)],
        )
        for fix in fixing.fixes
    ]
    if cards:
        yield "<h3>Fixes that pass rehearsal</h3>"
        yield from cards[:_MOST_CARDS]
        yield from folded(f"{len(cards) - _MOST_CARDS} more", cards[_MOST_CARDS:])
    yield from listed("No safe fix", without_a_safe_fix(result))


def _gate(result: Result) -> Iterator[str]:
    if gate := result.gate:
        yield from listed(
            "Warnings that fail under --strict", digest(strict_failures(result), _MOST_WARNINGS)
        )
        yield from listed("Mended since the baseline", list(dict.fromkeys(map(named, gate.mended))))
        yield from listed("To look after", gate.notes)


def _trials(result: Result) -> Iterator[str]:
    if result.comparison:
        yield "<h3>Strategies</h3>"
        yield text_table(STRATEGY_HEADINGS, map(strategy_cells, result.comparison), (2, 3, 4))
        yield from listed("Open questions of other strategies", of_other_strategies(result))
    if len(result.orders) > 1:
        yield "<h3>Orders</h3><p><code>--seed N</code> replays one.</p>"
        rows = [list(map(escape, order_cells(each))) for each in result.orders]
        yield from _long_table(ORDER_HEADINGS, rows, (0, 2, 3))


def _group(summary: GroupSummary) -> str:
    settings = ", ".join(f"{name} {value}" for name, value in summary.settings.items())
    return f"{summary.group}: {summary.provider}, {summary.strategy} ({settings})"


def _traffic(result: Result) -> Iterator[str]:
    if not result.traffic:
        return
    ranked = sorted(result.traffic, key=lambda each: (not is_troubled(each), -each.failed))
    shown = ranked[: sum(map(is_troubled, ranked)) + _MOST_QUIET_ROWS]
    sent, failed = sum(each.requests for each in ranked), sum(each.failed for each in ranked)
    headings = ("Service", "Request", "Sent", "Failed", "On new connections", "On reused ones", "Longest gap")
    yield f"<h3>Traffic: {count(sent, 'request')}, {failed or 'none'} failed</h3>"
    rows = [list(map(escape, _service(each))) for each in shown]
    yield from _long_table((*headings, "Unknown", "Writes"), rows, range(2, 8))
    if len(shown) < len(ranked):
        yield f"<p>{len(ranked) - len(shown)} more lost nothing; result.json lists them.</p>"


def _service(summary: TrafficSummary) -> list[str]:
    def share(tally: Tally) -> str:
        return f"{tally.failed} of {tally.requests}"

    if not summary.judged:
        return [summary.service, summary.request, "not up to begin with", *[""] * 5, writes_told(summary)]
    return [
        summary.service,
        summary.request,
        str(summary.requests),
        str(summary.failed),
        share(summary.new_connections),
        share(summary.reused_connections),
        duration(summary.longest_gap_seconds) if summary.failed else "",
        duration(summary.unknown_seconds) if summary.unknown_seconds else "",
        writes_told(summary),
    ]


def _workloads(result: Result, tests: Tests) -> Iterator[str]:
    if not result.workloads:
        return
    findings = by_workload(new_first(result.findings))
    order = {name: index for index, name in enumerate(findings)}
    ranked = sorted(
        result.workloads,
        key=lambda each: (order.get(each.workload, len(order)), each.lowest_ready / (each.ready_before or 1)),
    )
    shown = ranked[: sum(each.workload in findings for each in ranked) + _MOST_QUIET_ROWS]
    headings = ("Workload", "Kind", "Ready before", "Lowest", "After", "Down", "Moves", "Findings")
    rows = [_workload(each, findings.get(each.workload, ()), tests.get(each.workload)) for each in shown]
    yield "<h3>Workloads</h3>"
    yield from _long_table(headings, rows, range(2, 7))
    if len(shown) < len(ranked):
        yield f"<p>{len(ranked) - len(shown)} more have no findings; result.json lists them.</p>"


def _workload(summary: WorkloadSummary, findings: Sequence[Finding], test: str | None) -> list[str]:
    # A Service can be down while its workload is up.
    seconds = summary.down_seconds or max(
        (each.down_seconds or 0 for each in findings if each.service), default=0
    )
    down = duration(seconds) if seconds else ""
    return [
        link(summary.workload, test),
        escape(summary.kind),
        *map(str, (summary.ready_before, summary.lowest_ready, summary.ready_after)),
        "stays down" if any(each.for_good for each in findings) else down,
        str(summary.moves),
        ", ".join(dict.fromkeys(each.effect for each in findings)),
    ]
