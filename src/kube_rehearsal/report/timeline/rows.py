"""Chooses which rows of a timeline are drawn, and in what order.

`sections` makes a large cluster fit on a page: it puts the rows in trouble first, and folds the rest, which
means merging them into rows such as "… 40 more". A row is in trouble if it has a finding, was down, blocked a
drain or lost data. `WorkloadTimelines` picks the rows and the time span that concern one workload.
"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

from kube_rehearsal.checks.analysis.related_events import RelatedEvent
from kube_rehearsal.model.timeline import Moment, Row, Span, State, Timeline

_SECTIONS = ("API", "Nodes", "Workloads", "Traffic")
# A section with more rows is folded. Rows in trouble are folded only if `most_troubled` is given.
_MOST_ROWS = 24
_ROWS_WHEN_FOLDED = 12
_FEWEST_FOLDED = 3
# The name of a row that stands for many begins with this.
FOLDED = "…"
_MOST_NODES = 5
# A workload's timeline zooms in if its events fill less than this share of the rehearsal.
_ZOOM_BELOW = 0.25
_LEAST_MARGIN_SECONDS = 30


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
    """Merge three or more rows into one that shows when any of them was in each state.

    Fewer rows are returned unchanged. Spans of different states may overlap.
    """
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


class WorkloadTimelines:
    """Indexes a timeline's rows once, so that each workload's part of it is quick to find."""

    def __init__(self, whole: Timeline) -> None:
        self._whole = whole
        self._rows: dict[tuple[bool, str], list[Row]] = defaultdict(list)
        for row in whole.rows:
            for subject in row.subjects:
                self._rows[row.section == "Nodes", subject].append(row)

    def of(self, workload: str, events: Sequence[RelatedEvent]) -> Timeline | None:
        """Return a timeline of the workload and the first few nodes in `events`, or None if it is empty.

        `events` are those that led to its findings. If they fill little of the rehearsal, it zooms in on
        them.
        """
        nodes = list(dict.fromkeys(each.node for each in events if each.node))[:_MOST_NODES]
        rows = [_without_other_workloads(row, events) for node in nodes for row in self._rows[True, node]]
        rows += self._rows[False, workload]
        if not (rows and events):
            return replace(self._whole, rows=tuple(rows)) if rows else None
        first, last = events[0].at, events[-1].at
        margin = max(_LEAST_MARGIN_SECONDS, (last - first) / 4)
        start, end = max(first - margin, 0), min(last + margin, self._whole.duration)
        since, until = self._whole.window or (0, self._whole.duration)
        is_elsewhere = self._whole.window is not None and not since <= first <= last <= until
        if not (is_elsewhere or 0 < end - start < _ZOOM_BELOW * (until - since)):
            return replace(self._whole, rows=tuple(rows))
        return replace(self._whole, rows=tuple(rows), window=(start, end))


def _without_other_workloads(node: Row, events: Sequence[RelatedEvent]) -> Row:
    """Return a node's row with only those marks of a blocked drain or lost data that belong to `events`."""
    times = {each.at for each in events if each.effect and each.node in node.subjects}
    marks = (each for each in node.marks if each.moment in (Moment.BLOCKED, Moment.DATA_LOST))
    return replace(node, marks=tuple(each for each in marks if each.at in times), affected=False)
