"""The part of a timeline that is about one workload."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

from kube_rehearsal.checks.trails import Lead
from kube_rehearsal.model.timeline import Moment, Row, Timeline

_MOST_NODES = 5
# Where the events fill less of the run than this, the picture zooms in on them.
_ZOOM_BELOW = 0.25
_LEAST_MARGIN = 30


class OwnTimelines:
    def __init__(self, whole: Timeline) -> None:
        self._whole = whole
        self._rows: dict[tuple[bool, str], list[Row]] = defaultdict(list)
        for row in whole.rows:
            for subject in row.subjects:
                self._rows[row.section == "Nodes", subject].append(row)

    def of(self, workload: str, leads: Sequence[Lead]) -> Timeline | None:
        """Its own rows, and the nodes of the events that led to its findings."""
        nodes = list(dict.fromkeys(each.node for each in leads if each.node))[:_MOST_NODES]
        rows = [_as_a_backdrop(row, leads) for node in nodes for row in self._rows[True, node]]
        rows += self._rows[False, workload]
        if not (rows and leads):
            return replace(self._whole, rows=tuple(rows)) if rows else None
        first, last = leads[0].at, leads[-1].at
        margin = max(_LEAST_MARGIN, (last - first) / 4)
        start, end = max(first - margin, 0), min(last + margin, self._whole.duration)
        if not 0 < end - start < _ZOOM_BELOW * self._whole.duration:
            return replace(self._whole, rows=tuple(rows))
        return replace(self._whole, rows=tuple(rows), window=(start, end))


def _as_a_backdrop(node: Row, leads: Sequence[Lead]) -> Row:
    """Without what happened to other workloads there."""
    times = {each.at for each in leads if each.effect and each.node in node.subjects}
    marks = (each for each in node.marks if each.moment in (Moment.BLOCKED, Moment.DATA_LOST))
    return replace(node, marks=tuple(each for each in marks if each.at in times), affected=False)
