"""Chooses and orders the rows of a timeline, so that a large cluster still fits on a page."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

from kube_rehearsal.model.timeline import Moment, Row, Span, State

_SECTIONS = ("API", "Nodes", "Workloads", "Traffic")
# A longer section is folded. Rows in trouble are only in a picture that is part of a page.
_MOST_ROWS = 24
_ROWS_WHEN_FOLDED = 12
_FEWEST_FOLDED = 3
# What the name of a row that stands for many begins with.
FOLDED = "…"


def sections(rows: Sequence[Row], most_troubled: int | None = None) -> dict[str, list[Row]]:
    grouped: dict[str, list[Row]] = {name: [] for name in _SECTIONS}
    for row in rows:
        grouped.setdefault(row.section, []).append(row)
    return {name: _arranged(name, members, most_troubled) for name, members in grouped.items() if members}


def _arranged(section: str, rows: list[Row], most_troubled: int | None) -> list[Row]:
    if len(rows) <= _MOST_ROWS:
        # Nodes stay as given: their order shows the upgrade moving through them.
        return sorted(rows, key=_rank) if section in ("Workloads", "Traffic") else rows
    ranked = sorted(rows, key=_rank)
    troubled = [row for row in ranked if _in_trouble(row)]
    disturbed = [row for row in ranked if not _in_trouble(row) and _disturbed(row)]
    untouched = [row for row in ranked if not _in_trouble(row) and not _disturbed(row)]
    room = max(0, (most_troubled or _ROWS_WHEN_FOLDED) - len(troubled))
    shown = troubled[:most_troubled]
    return [
        *shown,
        *(replace(row, affected=True) for row in _folded(troubled[len(shown) :], "also affected")),
        *disturbed[:room],
        *_folded(disturbed[room:], "no findings"),
        *_folded(untouched, "untouched"),
    ]


def _rank(row: Row) -> tuple[bool, bool, bool]:
    return not row.affected, not _in_trouble(row), not _disturbed(row)


def _in_trouble(row: Row) -> bool:
    return (
        row.affected
        or any(span.state is State.DOWN for span in row.spans)
        or any(mark.moment in (Moment.BLOCKED, Moment.DATA_LOST) for mark in row.marks)
    )


def _disturbed(row: Row) -> bool:
    return bool(row.marks) or any(span.state is not State.UP for span in row.spans)


def _folded(rows: list[Row], summary: str) -> list[Row]:
    """One row that shows when any of the rows was in each state. Its spans overlap."""
    if len(rows) < _FEWEST_FOLDED:
        return rows
    merged: dict[State, list[Span]] = defaultdict(list)
    for span in sorted((span for row in rows for span in row.spans), key=lambda span: span.start):
        same = merged[span.state]
        if same and span.start <= same[-1].end:
            same[-1] = Span(same[-1].start, max(same[-1].end, span.end), span.state)
        else:
            same.append(Span(span.start, span.end, span.state))
    spans = tuple(span for same in merged.values() for span in same)
    return [Row(rows[0].section, f"{FOLDED} {len(rows)} more", spans, summary=summary)]
