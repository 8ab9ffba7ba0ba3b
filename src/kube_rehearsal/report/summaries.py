"""A result's clock and traffic in words, alike in every report."""

from collections.abc import Iterator

from kube_rehearsal.model.result import ClockType, Finding, LossSummary, Result, TrafficSummary
from kube_rehearsal.model.wording import count, duration, listing

_MOST_SERVICES = 8
LOSS_HEADINGS = ("Loss", "Verdict", "Down, and for how long", "Never comes back by itself", "Also")


def time_taken(result: Result) -> str:
    total, skipped = result.duration_seconds, result.skipped_seconds
    if result.clock is ClockType.MIXED:
        parts = f"{duration(total - skipped)} on the wall clock, plus {duration(skipped)} of modelled waits"
        return f"{duration(total)} ({parts})"
    return f"{duration(total)} ({result.clock.label})"


def down_time(finding: Finding) -> str:
    """Empty for a finding that has no duration."""
    if finding.down_seconds is None:
        return ""
    return "stays down" if finding.for_good else f"down {_how_long(finding.down_seconds)}"


def loss_cells(loss: LossSummary) -> list[str]:
    others = (
        ("data lost", loss.data_lost),
        ("split brain", loss.split_brain),
        ("dropped requests", loss.dropped_requests),
    )
    return [
        loss.loss.removeprefix("the "),
        loss.verdict.value,
        listing((f"{name} ({_how_long(seconds)})" for name, seconds in loss.down.items()), most=12),
        listing(loss.never_back, most=12),
        "; ".join(f"{what}: {listing(names)}" for what, names in others if names),
    ]


def _how_long(seconds: float) -> str:
    """An outage counts even if it took no time, and "0 s" would read as none."""
    return duration(seconds) if seconds else "for an instant"


def cost(result: Result) -> str:
    """What a quota and a maintenance notice need to know."""
    needs = f"up to {count(result.extra_nodes, 'extra node')}" if result.extra_nodes else "no extra node"
    moves = sum(each.moves for each in result.workloads)
    moved = {0: "moves no pod", 1: "moves a pod once"}.get(moves, f"moves a pod {moves} times")
    return f"It needs {needs}, and {moved}."


def traffic_lines(result: Result) -> list[str]:
    """A line for each Service; of many, for those in trouble, and a total for the rest."""
    if len(result.traffic) <= _MOST_SERVICES:
        return [traffic_line(each) for each in result.traffic]
    lines = [traffic_line(each) for each in result.traffic if is_troubled(each)]
    if good := [each for each in result.traffic if not is_troubled(each)]:
        services = count(len(good), "other Service" if lines else "Service")
        lines.append(f"{services}: {count(sum(each.requests for each in good), 'request')}, none failed")
    return lines


def traffic_line(summary: TrafficSummary) -> str:
    return f"{summary.service}: {'; '.join(_parts(summary))}"


def is_troubled(summary: TrafficSummary) -> bool:
    return bool(not summary.judged or summary.failed or summary.writes_lost or summary.writes_unverified)


def writes_told(summary: TrafficSummary) -> str:
    """Empty if it acknowledged none."""
    fates = ((summary.writes_lost, "lost"), (summary.writes_unverified, "not read back"))
    fate = ", ".join(f"{number} {what}" for number, what in fates if number) or "all read back"
    return f"{count(summary.writes_acknowledged, 'write')}, {fate}" if summary.writes_acknowledged else ""


def _parts(summary: TrafficSummary) -> Iterator[str]:
    sent = count(summary.requests, "request")
    if not summary.judged:
        yield "not up to begin with"
    elif summary.failed:
        yield f"{summary.failed} of {sent} failed, longest gap {duration(summary.longest_gap_seconds)}"
    else:
        yield f"{sent}, none failed"
    if summary.unknown_seconds:
        yield f"{duration(summary.unknown_seconds)} unknown"
    if summary.writes_acknowledged:
        yield writes_told(summary)
