"""Finds the times in which a Service had no ready endpoint, and tells which of them are outages."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from kube_rehearsal.checks.analysis.availability import Availability
from kube_rehearsal.checks.analysis.time import ended_at
from kube_rehearsal.model.events import Began, EndpointsChanged, Event, PodChanged, WhenEmpty, WorkloadChanged
from kube_rehearsal.model.workloads import Workload

# An operator's model moves a role's label from one pod to the next in two writes, which take wall time on
# kind.
_SWITCHOVER_SECONDS = 2


@dataclass
class EmptyPeriod:
    """A time in which a Service had no ready endpoint."""

    emptied: EndpointsChanged
    # All the workloads behind the Service, and the one that had its last endpoint.
    behind: Sequence[Availability]
    avail: Availability
    # The pod that was its last endpoint.
    pod: PodChanged | None
    end: float
    has_ended: bool = False
    is_switchover: bool = False

    @property
    def is_expected(self) -> bool:
        return self.emptied.when_empty is WhenEmpty.EXPECTED or self.avail.min_ready == 0

    @property
    def is_service_outage(self) -> bool:
        """Whether the period does harm that no outage of a workload covers."""
        is_covered = any(
            outage.start <= self.emptied.at
            and (outage.last is None or (self.has_ended and outage.end >= self.end))
            for avail in self.behind
            for outage in avail.outages
        )
        is_judged = self.avail.workload.kind not in ("Job", "StaticPod")
        return is_judged and not (self.is_expected or is_covered or self.is_switchover)


def empty_periods(events: Sequence[Event], workloads: Iterable[Availability]) -> dict[str, list[EmptyPeriod]]:
    """Return the periods of each Service since the upgrade began, except where it was scaled to zero."""
    behind = defaultdict(list)
    for avail in workloads:
        for service in avail.services:
            behind[service].append(avail)
    found: dict[str, list[EmptyPeriod]] = defaultdict(list)
    ready: dict[str, int] = {}
    began, end, pod = False, ended_at(events), None
    scaled_to_zero: set[Workload] = set()
    for event in events:
        if isinstance(event, Began):
            began = True
        elif isinstance(event, PodChanged):
            pod = event
        elif isinstance(event, WorkloadChanged):
            (scaled_to_zero.add if event.desired == 0 else scaled_to_zero.discard)(event.workload)
        elif isinstance(event, EndpointsChanged) and event.service in behind:
            periods, serving = found[event.service], behind[event.service]
            if event.ready and periods and not periods[-1].has_ended:
                period = periods[-1]
                period.end, period.has_ended = event.at, True
                is_brief = event.at - period.emptied.at <= _SWITCHOVER_SECONDS
                period.is_switchover = event.relabelled and is_brief
            elif began and not event.ready and ready.get(event.service):
                # The recorder writes a pod's change just before that of its Services.
                own = [each for each in serving if pod and pod.workload == each.workload]
                last = pod if own and not event.relabelled else None
                if (avail := (own or serving)[0]).workload not in scaled_to_zero:
                    periods.append(EmptyPeriod(event, serving, avail, last, end))
            ready[event.service] = event.ready
    return dict(found)
