"""Works out what a history shows, for the findings, the warnings and the reports to build on.

`Analysis` holds what most checks need. Read availability.py next, since nearly every check starts from a
workload's ready pods over time. A `position` in these modules is an index into the list of events. It orders
the events that share one moment.
"""

from collections.abc import Iterator, Sequence

from kube_rehearsal.checks.analysis.availability import Availability, availabilities
from kube_rehearsal.checks.analysis.empty_services import empty_periods, service_doubts
from kube_rehearsal.checks.analysis.pending_reasons import PendingReasons
from kube_rehearsal.checks.analysis.service_traffic import service_traffic
from kube_rehearsal.checks.analysis.time import WallTime, is_watched, since_began
from kube_rehearsal.checks.analysis.watched import WatchedUpgrade
from kube_rehearsal.model.events import (
    Event,
    HistoryGap,
    Note,
    ReadBack,
    Requested,
    RequestOutcome,
    Settled,
    Written,
)


class Analysis:
    """The history of one rehearsal, with what has been worked out from it once for all the checks."""

    def __init__(self, history: Sequence[Event]) -> None:
        # Most of a history with real traffic is requests, which only `service_traffic` needs.
        # The notes of a watch stay, since they say what held its drains and when it lost contact.
        left_out = (Requested, Written) if is_watched(history) else (Note, Requested, Written)
        self.events = [each for each in history if not isinstance(each, left_out)]
        # It is None for a rehearsal.
        self.watch = WatchedUpgrade(self.events) if is_watched(history) else None
        self.time = WallTime(self.events)
        by_workload = availabilities(self.events)
        self.workloads = list(by_workload.values())
        self.pending = PendingReasons(self.events, by_workload)
        self.empty_periods = empty_periods(self.events, self.workloads)
        self.services = service_traffic(history, by_workload, self.time)
        self.service_doubts = service_doubts(self.events, self.workloads)
        gaps = list(_history_gaps(self.events))
        # Only a history without gaps can show that something never comes back.
        self.settled = not gaps
        # A gap puts all of a rehearsal in doubt. What a watch saw has happened, however it ended.
        self.gaps = [] if self.watch else gaps

    def is_stranded(self, avail: Availability) -> bool:
        """Return whether the cluster has settled, and the workload has fewer ready pods than it should.

        One that was deployed or scaled up during a watch should have the pods that it has had since.
        """
        is_held_up = self.watch and avail.has_lost_pods and self.pending.at(None, [avail.workload])
        return self.settled and (avail.is_stranded or bool(is_held_up))


def _history_gaps(events: Sequence[Event]) -> Iterator[str]:
    """Yield why the history is not a complete record of a rehearsal, if it is not."""
    gaps = [event.reason for event in events if isinstance(event, HistoryGap)]
    changes = [
        event for event in since_began(events) if not isinstance(event, (Note, RequestOutcome, ReadBack))
    ]
    if gaps:
        yield from gaps
    elif not changes:
        yield "no upgrade was rehearsed"
    elif not isinstance(changes[-1], Settled):
        yield "the rehearsal ended before the cluster had settled"
