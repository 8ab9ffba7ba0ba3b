"""Finds the times in which a Service had no ready endpoint, and tells which of them are outages."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from kube_rehearsal.checks.analysis.availability import Availability
from kube_rehearsal.checks.analysis.time import ended_at, unseen_times
from kube_rehearsal.model.events import Began, EndpointsChanged, Event, PodChanged, WhenEmpty, WorkloadChanged
from kube_rehearsal.model.workloads import Workload

# An operator's model moves a role's label from one pod to the next in two writes, which take wall time on
# kind.
_SWITCHOVER_SECONDS = 2
# The pods of these kinds end, or go with their node, as a matter of course.
_NOT_JUDGED = ("Job", "StaticPod")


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
        is_judged = self.avail.workload.kind not in _NOT_JUDGED
        return is_judged and not (self.is_expected or is_covered or self.is_switchover)


def empty_periods(events: Sequence[Event], workloads: Iterable[Availability]) -> dict[str, list[EmptyPeriod]]:
    """Return the periods of each Service since the upgrade began, except where it was scaled to zero."""
    behind = _behind_each_service(workloads)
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
                avail = (own or serving)[0]
                if avail.workload not in scaled_to_zero and not (last and avail.may_empty_a_service(last)):
                    periods.append(EmptyPeriod(event, serving, avail, last, end))
            ready[event.service] = event.ready
    return dict(found)


def _behind_each_service(workloads: Iterable[Availability]) -> dict[str, list[Availability]]:
    behind = defaultdict(list)
    for avail in workloads:
        for service in avail.services:
            behind[service].append(avail)
    return behind


@dataclass
class ServiceDoubt:
    """For how long a Service may have been empty unseen, and a workload behind it."""

    workload: Workload
    seconds: float = 0


def service_doubts(events: Sequence[Event], workloads: Iterable[Availability]) -> dict[str, ServiceDoubt]:
    """Return the Services that may have had an outage while a watch did not see the cluster.

    A time is left out if a workload behind the Service is in doubt itself, or none of them was ever up.
    """
    gaps = [each for each in unseen_times(events).values() if each.services_in_doubt]
    if not gaps:
        return {}
    behind = _behind_each_service(workloads)
    meanings = {each.service: each.when_empty for each in events if isinstance(each, EndpointsChanged)}
    found: dict[str, ServiceDoubt] = {}
    for gap in gaps:
        for service in gap.services_in_doubt:
            judged = [
                each
                for each in behind.get(service, ())
                if each.workload.kind not in _NOT_JUDGED and each.min_ready and each.desired != 0
            ]
            is_covered = any(gap in it.doubts for it in judged) or not any(it.peak_ready for it in judged)
            if judged and not is_covered and meanings.get(service) is not WhenEmpty.EXPECTED:
                found.setdefault(service, ServiceDoubt(judged[0].workload)).seconds += gap.seconds
    return found
