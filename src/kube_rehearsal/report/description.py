"""A result as HTML, for the description on a test's page."""

from base64 import b64encode
from collections.abc import Iterable, Iterator, Sequence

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
from kube_rehearsal.model.wording import count, duration
from kube_rehearsal.report.digest import digest
from kube_rehearsal.report.markup import escape
from kube_rehearsal.report.summaries import (
    LOSS_HEADINGS,
    cost,
    down_time,
    is_troubled,
    loss_cells,
    time_taken,
    writes_told,
)
from kube_rehearsal.report.timeline_svg import draw_timeline

# Dark enough for white text, in Allure's light and dark themes alike.
_RED = "#b3261e"
_VERDICT_COLOURS = {
    Verdict.SAFE: "#1a7044",
    Verdict.DISRUPTIVE: "#a85200",
    Verdict.BLOCKED: _RED,
    Verdict.UNKNOWN: "#586474",
}
_MOST_QUIET_ROWS = 25
_MOST_WARNINGS = 40


def describe(result: Result, timeline: Timeline | None = None) -> str:
    """HTML, for Allure's descriptionHtml. With a timeline, the page shows it without a click."""
    parts = [
        f"<p>{_badge(result.verdict, _VERDICT_COLOURS[result.verdict])} <b>{escape(result.headline)}</b></p>",
        *_facts(result),
        *_listed("Why it could not be judged", result.errors),
        *_losses(result),
        *([_picture(timeline)] if timeline else []),
        *([f"<h3>{count(len(result.findings), 'finding')}</h3>"] if result.findings else []),
        *map(_finding, result.findings),
        *_listed("Warnings", digest(result.warnings, _MOST_WARNINGS)),
        *_traffic(result),
        *_workloads(result),
        *_listed("Node groups, in their order", list(map(_group, result.groups))),
        *_listed("Not rehearsed", result.not_rehearsed),
    ]
    return "\n".join(parts)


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


def _losses(result: Result) -> Iterator[str]:
    if result.losses:
        yield f"<table>{_cells('th', LOSS_HEADINGS, last_number=0)}"
        yield from (_cells("td", loss_cells(each), last_number=0) for each in result.losses)
        yield "</table>"


def _picture(timeline: Timeline) -> str:
    # Allure strips inline SVG from a description, and keeps images.
    data = b64encode(draw_timeline(timeline).encode()).decode()
    return f'<p><img alt="Timeline of the rehearsal" src="data:image/svg+xml;base64,{data}"></p>'


def _finding(finding: Finding) -> str:
    down = f", {told}" if (told := down_time(finding)) else ""
    down += escape(f", with {finding.loss}") if finding.loss else ""
    return (
        f'<div style="border-left:3px solid {_RED};padding-left:12px;margin:0 0 14px;overflow-wrap:anywhere">'
        f"<div>{_badge(finding.effect, _RED)} <b>{escape(finding.workload)}</b>{down}</div>"
        f'<div style="margin-top:4px"><b>Cause:</b> {escape(finding.cause)}</div>'
        f'<div style="margin-top:2px"><b>Fix:</b> {escape(finding.fix)}</div></div>'
    )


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
    yield f"<h3>Traffic: {count(sent, 'request')}, {failed or 'none'} failed</h3><table>"
    yield _cells("th", (*headings, "Unknown", "Writes"), last_number=7)
    yield from (_cells("td", _service(each), last_number=7) for each in shown)
    yield "</table>"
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


def _workloads(result: Result) -> Iterator[str]:
    if not result.workloads:
        return
    effects: dict[str, list[str]] = {}
    for finding in result.findings:
        effects.setdefault(finding.workload, []).append(finding.effect)
    order = {name: index for index, name in enumerate(effects)}
    ranked = sorted(
        result.workloads,
        key=lambda each: (order.get(each.workload, len(order)), each.lowest_ready / (each.ready_before or 1)),
    )
    shown = ranked[: sum(each.workload in effects for each in ranked) + _MOST_QUIET_ROWS]
    headings = ("Workload", "Kind", "Ready before", "Lowest", "After", "Down", "Moves", "Findings")
    yield "<h3>Workloads</h3><table>"
    yield _cells("th", headings)
    yield from (_workload(each, effects.get(each.workload, [])) for each in shown)
    yield "</table>"
    if len(shown) < len(ranked):
        yield f"<p>{len(ranked) - len(shown)} more have no findings; result.json lists them.</p>"


def _workload(summary: WorkloadSummary, effects: Sequence[str]) -> str:
    counts = map(str, (summary.ready_before, summary.lowest_ready, summary.ready_after))
    down = duration(summary.down_seconds) if summary.down_seconds else ""
    return _cells(
        "td",
        [
            summary.workload,
            summary.kind,
            *counts,
            down,
            str(summary.moves),
            ", ".join(dict.fromkeys(effects)),
        ],
    )


def _cells(tag: str, texts: Iterable[str], last_number: int = 6) -> str:
    def cell(column: int, text: str) -> str:
        side = "right" if 2 <= column <= last_number else "left"
        return f'<{tag} style="text-align:{side}">{escape(text)}</{tag}>'

    return f"<tr>{''.join(cell(column, text) for column, text in enumerate(texts))}</tr>"


def _listed(heading: str, sentences: Sequence[str]) -> Iterator[str]:
    if sentences:
        items = "".join(f'<li style="white-space:pre-wrap">{escape(each)}</li>' for each in sentences)
        yield f"<h3>{heading}</h3><ul>{items}</ul>"


def _badge(word: str, colour: str) -> str:
    style = f"background:{colour};color:#fff;border-radius:4px;padding:2px 7px;margin-right:4px"
    return f'<b style="{style}">{escape(word)}</b>'
