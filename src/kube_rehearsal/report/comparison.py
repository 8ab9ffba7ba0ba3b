"""Words how a watched upgrade compares with its rehearsal, and the timings that it measured.

It is plain text, which each report escapes and lays out in its own way.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from kube_rehearsal.model.result import Result
from kube_rehearsal.model.watching import (
    MEASURED_FILE,
    ComparedDuration,
    Match,
    MeasuredTiming,
    RehearsalComparison,
    WatchSummary,
)
from kube_rehearsal.model.wording import count, duration, listing
from kube_rehearsal.report.wording import Table

FINDINGS_HEADING = "Predicted against real"
DURATIONS_HEADING = "Durations, rehearsed and real"
TIMINGS_HEADING = "Measured timings"
_MOST_START_TIMES = 10


@dataclass(frozen=True)
class ComparisonSection:
    heading: str
    # Full sentences that go above the table. It may be empty.
    text: str
    # It has at least one row, and no column that is empty.
    table: Table | None = None


def comparison_sections(result: Result) -> list[ComparisonSection]:
    """Return the sections in their order. There are none for a rehearsal, and fewer without --expect."""
    return list(_sections(result.watch)) if result.watch else []


def comparison_line(result: Result) -> str:
    """Sum up in one sentence how the findings compare with the rehearsal's, or return "" without --expect."""
    compared = result.watch and result.watch.against_rehearsal
    return _tally(compared) if compared else ""


def _sections(watch: WatchSummary) -> Iterator[ComparisonSection]:
    if compared := watch.against_rehearsal:
        rows = [[each.match, each.effect, each.workload, each.note or ""] for each in compared.findings]
        table = _table(("Finding", "Effect", "Workload", "Note"), rows)
        yield ComparisonSection(FINDINGS_HEADING, _tally(compared), table)
        headings = ("What", "Rehearsed", "Real", "Difference", "Note")
        if table := _table(headings, list(map(_duration_cells, compared.durations))):
            yield ComparisonSection(DURATIONS_HEADING, "", table)
    if watch.timings or watch.start_times:
        yield _timings(watch)


def _tally(compared: RehearsalComparison) -> str:
    rehearsal = f"The rehearsal in {compared.rehearsal} had the verdict {compared.verdict}"
    if not compared.findings:
        return f"{rehearsal}, and no finding was predicted or seen."
    numbers = Counter(each.match for each in compared.findings)
    clauses = (f"{numbers[it]} {'was' if numbers[it] == 1 else 'were'} {it}" for it in Match if numbers[it])
    return f"{rehearsal}. Of {count(len(compared.findings), 'finding')}, {listing(clauses)}."


def _duration_cells(row: ComparedDuration) -> list[str]:
    predicted, seen, difference = row.predicted_seconds, row.seen_seconds, ""
    if predicted is not None and seen is not None and row.is_comparable:
        more = round(seen) - round(predicted)
        difference = f"{duration(abs(more))} {'longer' if more > 0 else 'shorter'}" if more else "none"
    sides = ("-" if each is None else duration(each) for each in (predicted, seen))
    return [row.what, *sides, difference, row.note or ""]


def _timings(watch: WatchSummary) -> ComparisonSection:
    slowest = sorted(watch.start_times.items(), key=lambda each: (-each[1].seconds, each[0]))
    rows = [
        *(_timing_cells(name, each) for name, each in watch.timings.items()),
        *(_timing_cells(f"start-time of {name}", each) for name, each in slowest[:_MOST_START_TIMES]),
    ]
    text = f"{MEASURED_FILE} has these as settings, which rehearse upgrade takes with --config."
    if (others := len(slowest) - _MOST_START_TIMES) > 0:
        text += f" It also has the start time of {count(others, 'other workload')}, none of them slower."
    return ComparisonSection(TIMINGS_HEADING, text, _table(("Timing", "Measured", "Samples"), rows))


def _timing_cells(name: str, timing: MeasuredTiming) -> list[str]:
    return [name, duration(timing.seconds), str(timing.samples)]


def _table(headings: Sequence[str], rows: Sequence[Sequence[str]]) -> Table | None:
    used = [column for column in range(len(headings)) if any(row[column] for row in rows)]
    return ([headings[it] for it in used], [[str(row[it]) for it in used] for row in rows]) if rows else None
