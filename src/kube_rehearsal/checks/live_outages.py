"""Keeps, for live_status.py, the few events from which the analysis can explain what is down right now.

The analysis reads a whole history, which would be too slow to repeat each second.
"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from operator import itemgetter

from kube_rehearsal.checks.analysis.availability import Availability, Outage
from kube_rehearsal.checks.analysis.empty_services import EmptyPeriod, empty_periods
from kube_rehearsal.checks.analysis.ordinary_life import LAG_SECONDS
from kube_rehearsal.model.events import (
    Began,
    EndpointsChanged,
    Event,
    PodChanged,
    PodHeldUp,
    WorkloadChanged,
)
from kube_rehearsal.model.workloads import Workload


@dataclass(eq=False)
class Downtime:
    """An outage of a workload, or of a Service whose workloads are up."""

    name: str
    start: float
    avail: Availability
    of: Outage | EmptyPeriod
    end: float | None = None
    # Whether it ended because the workload wanted fewer pods, and not because a pod got ready.
    was_scaled_down: bool = False

    @property
    def is_only_scaling(self) -> bool:
        """Whether it was no outage, and the pod's deletion was merely seen before the scaling behind it."""
        if not (self.was_scaled_down and isinstance(self.of, Outage)):
            return False
        is_evicted = self.of.losses[-1].pod.uid in self.avail.evicted_uids
        return self.of.end - self.start <= LAG_SECONDS and not is_evicted

    @property
    def began_unseen(self) -> bool:
        return isinstance(self.of, Outage) and self.of.began_unseen


class EmptyServices:
    """Gives `empty_periods` just the events around the moment at which a Service lost its last endpoint."""

    def __init__(self) -> None:
        self._behind: dict[str, dict[Workload, Availability]] = defaultdict(dict)
        self._latest: dict[str, EndpointsChanged] = {}
        self._sizes: dict[Workload, WorkloadChanged] = {}
        self._last_pod: list[PodChanged] = []
        self._empty: dict[str, tuple[list[Event], EmptyPeriod, Downtime]] = {}
        # What was shown as down is also shown as back, even if it turns out to have been a switchover.
        self._reported: set[str] = set()

    def survey(self, avail: Availability) -> None:
        for service in avail.services:
            self._behind[service][avail.workload] = avail

    def note(self, event: PodChanged | WorkloadChanged) -> None:
        if isinstance(event, PodChanged):
            self._last_pod = [event]
        else:
            self._sizes[event.workload] = event

    def take(self, event: EndpointsChanged, *, has_begun: bool) -> Downtime | None:
        """Take a change of a Service, and return the outage that it ends, if any."""
        service, behind = event.service, self._behind[event.service]
        before, self._latest[service] = self._latest.get(service), event
        if event.ready and service in self._empty:
            events, _, downtime = self._empty.pop(service)
            (period,) = empty_periods([*events, event], behind.values())[service]
            was_reported = service in self._reported
            self._reported.discard(service)
            return downtime if was_reported or period.is_service_outage else None
        if has_begun and not event.ready and before and before.ready:
            sizes = (self._sizes[each] for each in behind if each in self._sizes)
            events = [*sizes, before, Began(event.at), *self._last_pod, event]
            for period in empty_periods(events, behind.values()).get(service, ()):
                downtime = Downtime(f"Service {service}", event.at, period.avail, period)
                self._empty[service] = events, period, downtime
        return None

    def down(self) -> list[Downtime]:
        found = {name: each for name, (_, period, each) in self._empty.items() if period.is_service_outage}
        self._reported.update(found)
        return list(found.values())


class PodWaits:
    """Keeps just the events that `PendingReasons` needs in order to say why pods are waiting now."""

    def __init__(self) -> None:
        # By workload and pod, with their positions. The pod "" is one that could not be created.
        self._events: dict[Workload, dict[str, list[tuple[int, Event]]]] = defaultdict(dict)

    def take(self, position: int, event: PodHeldUp) -> None:
        self._events[event.workload].setdefault(event.pod, []).append((position, event))

    def take_pod(self, position: int, pod: PodChanged, *, is_new: bool) -> None:
        if not (waiting := self._events.get(pod.workload)):
            return
        if is_new:
            waiting.pop("", None)
        if pod.ready or pod.gone:
            waiting.pop(pod.pod, None)
        elif pod.pod in waiting:
            waiting[pod.pod].append((position, pod))

    def is_held_up(self, pod: PodChanged) -> bool:
        return pod.pod in self._events.get(pod.workload, ())

    def events_of(self, workloads: Sequence[Availability]) -> list[Event]:
        known: list[Event] = []
        kept: list[tuple[int, Event]] = []
        for avail in workloads:
            waiting = self._events.get(avail.workload, {})
            # Otherwise a later change of one of these pods would be taken for the creation of a pod.
            known += avail.pods.values() if "" in waiting else ()
            kept += (each for events in waiting.values() for each in events)
        return [*known, *(event for _, event in sorted(kept, key=itemgetter(0)))]
