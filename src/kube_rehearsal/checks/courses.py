"""How each workload fared, worked out from the order of events."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field

from kube_rehearsal.model.events import (
    Began,
    Event,
    Evicted,
    PodChanged,
    Settled,
    WorkloadChanged,
    WorkloadSurveyed,
)
from kube_rehearsal.model.workloads import Workload


@dataclass
class Outage:
    """`first` and `last` are positions in the history; `last` is None if the workload never came back."""

    start: float
    end: float
    first: int
    last: int | None
    # The changes that took its pods away since it last had them all. The final one began the outage.
    losses: tuple[PodChanged, ...]


@dataclass
class Course:
    workload: Workload
    desired: int | None = None
    floor: int | None = None
    before: int = 0
    lowest: int = 0
    # The time and the ready count after each change since the upgrade began.
    counts: list[tuple[float, int]] = field(default_factory=list)
    outages: list[Outage] = field(default_factory=list)
    evictions: list[Evicted] = field(default_factory=list)
    survey: WorkloadSurveyed | None = None
    # The latest word on each pod that exists, by uid.
    pods: dict[str, PodChanged] = field(default_factory=dict)
    volumes_before: frozenset[str] = frozenset()

    @property
    def ready(self) -> int:
        return sum(pod.ready for pod in self.pods.values())

    @property
    def volumes(self) -> frozenset[str]:
        return frozenset(volume for pod in self.pods.values() if pod.ready for volume in pod.volumes)

    @property
    def down_seconds(self) -> float:
        return sum(outage.end - outage.start for outage in self.outages)

    @property
    def is_short(self) -> bool:
        return self.ready < min(self.before, self.before if self.desired is None else self.desired)


def began_at(events: Sequence[Event]) -> float:
    return next((event.at for event in events if isinstance(event, Began)), ended_at(events))


def ended_at(events: Sequence[Event]) -> float:
    return max((event.at for event in events), default=0)


def since_began(events: Sequence[Event]) -> Sequence[Event]:
    first = next((position for position, event in enumerate(events) if isinstance(event, Began)), len(events))
    return events[first:]


def courses(events: Sequence[Event]) -> dict[Workload, Course]:
    tracer = _Tracer(ended_at(events))
    for position, event in enumerate(events):
        tracer.take(position, event)
    if not tracer.began:
        tracer.take(len(events), Began(ended_at(events)))
    return {
        workload: course
        for workload, course in sorted(tracer.courses.items())
        if course.pods or course.counts[1:] or course.desired
    }


class _Tracer:
    def __init__(self, end: float) -> None:
        self.courses: dict[Workload, Course] = {}
        self.began = False
        self._end = end
        self._owners: dict[str, Workload] = {}
        self._peaks: dict[Workload, int] = defaultdict(int)
        self._losses: dict[Workload, list[PodChanged]] = defaultdict(list)
        # Workloads that were deployed or scaled on the way get a new "before" once they have settled.
        self._resized: set[Workload] = set()

    def take(self, position: int, event: Event) -> None:
        match event:
            case Began() if not self.began:
                self.began = True
                self._take_baseline(event.at, set(self.courses))
            case Settled() if self.began:
                self._take_baseline(event.at, self._resized)
            case WorkloadChanged():
                course = self._course(event.workload)
                if course.desired != event.desired:
                    self._resized.add(event.workload)
                course.desired, course.floor = event.desired, event.floor
            case WorkloadSurveyed():
                self._course(event.workload).survey = event
            case Evicted():
                self._course(event.workload).evictions.append(event)
            case PodChanged():
                self._take_pod(position, event)

    def _course(self, workload: Workload) -> Course:
        if workload not in self.courses:
            self.courses[workload] = Course(workload)
            self._resized.add(workload)
        return self.courses[workload]

    def _take_baseline(self, at: float, workloads: set[Workload]) -> None:
        for course in map(self.courses.__getitem__, workloads):
            if not course.before:
                course.lowest, course.volumes_before = course.ready, course.volumes
            # Scaling must not excuse pods that the upgrade has cost already.
            kept = course.before if course.desired is None else min(course.before, course.desired)
            course.before = self._peaks[course.workload] = max(course.ready, kept)
            course.counts.append((at, course.ready))
        self._resized = set()

    def _take_pod(self, position: int, pod: PodChanged) -> None:
        previous = self._course(self._owners.get(pod.uid, pod.workload)).pods.pop(pod.uid, None)
        self._owners[pod.uid] = pod.workload
        course = self._course(pod.workload)
        if not pod.gone:
            course.pods[pod.uid] = pod
        if not self.began or pod.ready == (previous is not None and previous.ready):
            return
        course.counts.append((pod.at, course.ready))
        course.lowest = min(course.lowest, course.ready)
        peak = self._peaks[pod.workload] = max(self._peaks[pod.workload], course.ready)
        losses = self._losses[pod.workload]
        if not pod.ready:
            losses.append(pod)
        elif course.ready >= peak:
            losses.clear()
        needed = min(
            1 if course.floor is None else course.floor,
            peak,
            peak if course.desired is None else course.desired,
        )
        ongoing = course.outages[-1] if course.outages and course.outages[-1].last is None else None
        if ongoing and course.ready >= needed:
            ongoing.end, ongoing.last = pod.at, position
        elif not ongoing and not pod.ready and course.ready < needed and course.workload.must_stay_up:
            course.outages.append(
                Outage(pod.at, self._end, position, None, tuple(losses[course.ready - peak :]))
            )
