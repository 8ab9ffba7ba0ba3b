"""How each workload fared, worked out from the order of events."""

from collections import defaultdict, deque
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from kube_rehearsal.model.events import (
    Began,
    Event,
    Evicted,
    ForcedOut,
    NodeChanged,
    NodesAreReal,
    Note,
    PodChanged,
    ReadBack,
    RequestOutcome,
    Settled,
    WorkloadChanged,
    WorkloadSurveyed,
)
from kube_rehearsal.model.workloads import Workload


@dataclass(frozen=True)
class Loss:
    """The change by which a pod stopped being ready, and the state of its node then."""

    pod: PodChanged
    node: NodeChanged | None


@dataclass
class Outage:
    """`first` and `last` are positions in the history; `last` is None if the workload never came back."""

    start: float
    end: float
    first: int
    last: int | None
    # The workload's strength and replica count at the time.
    strength: int
    desired: int | None
    # One for each pod that it was short of. The final one began the outage.
    losses: tuple[Loss, ...]


@dataclass(frozen=True)
class Count:
    at: float
    ready: int
    strength: int
    down: bool


@dataclass
class Availability:
    workload: Workload
    desired: int | None = None
    floor: int | None = None
    stated_quorum: int | None = None
    needs_majority: bool = False
    before: int = 0
    lowest: int = 0
    ready: int = 0
    # The most ready pods that it has had, and no more than it is meant to have.
    strength: int = 0
    # One for each change since the upgrade began.
    counts: list[Count] = field(default_factory=list)
    outages: list[Outage] = field(default_factory=list)
    evictions: list[Evicted] = field(default_factory=list)
    evicted_uids: set[str] = field(default_factory=set)
    # By the pod's uid.
    forced: dict[str, ForcedOut] = field(default_factory=dict)
    survey: WorkloadSurveyed | None = None
    # The latest word on each pod that exists, by uid.
    pods: dict[str, PodChanged] = field(default_factory=dict)
    volumes_before: frozenset[str] = frozenset()
    # Each replica count that it has had, by the position in the history at which that was set.
    sizes: dict[int, int | None] = field(default_factory=dict)

    def as_sized_at(self, position: int | None) -> "Availability":
        """Advice is about the workload as it was then, also if it was scaled afterwards."""
        earlier = [size for at, size in self.sizes.items() if position is None or at <= position]
        return replace(self, desired=earlier[-1]) if earlier else self

    @property
    def quorum(self) -> int | None:
        if self.stated_quorum or not self.needs_majority or self.floor == 0:
            return self.stated_quorum
        members = self.desired or self.strength
        return members // 2 + 1 if members > 1 else None

    @property
    def volumes(self) -> frozenset[str]:
        return frozenset(volume for pod in self.pods.values() if pod.ready for volume in pod.volumes)

    @property
    def down_seconds(self) -> float:
        return sum(outage.end - outage.start for outage in self.outages)

    @property
    def moves(self) -> int:
        return len(self.evictions) + len(self.forced)

    @property
    def is_down(self) -> bool:
        return bool(self.outages) and self.outages[-1].last is None

    @property
    def is_stranded(self) -> bool:
        return self.workload.must_stay_up and self.ready < self.capped(self.before)

    @property
    def needed(self) -> int:
        """With fewer ready pods than this it is down."""
        return min(self.least_or_quorum, self.strength)

    @property
    def least_or_quorum(self) -> int:
        return max(self.least, self.quorum or 0)

    @property
    def least(self) -> int:
        return 1 if self.floor is None else self.floor

    def capped(self, pods: int) -> int:
        return pods if self.desired is None else min(pods, self.desired)


def began_at(events: Sequence[Event]) -> float:
    first = next((event for event in events if isinstance(event, Began)), None)
    return ended_at(events) if first is None else first.at


def ended_at(events: Sequence[Event]) -> float:
    """Real traffic goes on after the cluster has settled, and does not make the upgrade longer."""
    ignored = (Note, RequestOutcome, ReadBack) if nodes_are_real(events) else (Note,)
    return max((event.at for event in events if not isinstance(event, ignored)), default=0)


def nodes_are_real(events: Sequence[Event]) -> bool:
    return any(isinstance(event, NodesAreReal) for event in events)


def since_began(events: Sequence[Event]) -> Sequence[Event]:
    first = next((position for position, event in enumerate(events) if isinstance(event, Began)), len(events))
    return events[first:]


def before_began(events: Sequence[Event]) -> Sequence[Event]:
    return events[: len(events) - len(since_began(events))]


def availabilities(events: Sequence[Event]) -> dict[Workload, Availability]:
    tracer = _Tracer(ended_at(events))
    for position, event in enumerate(events):
        if not isinstance(event, RequestOutcome):
            tracer.take(position, event)
    if not tracer.began:
        tracer.take(len(events), Began(ended_at(events)))
    return {
        workload: course
        for workload, course in sorted(tracer.courses.items())
        if course.pods or course.desired or any(each.ready for each in course.counts)
    }


class _Tracer:
    def __init__(self, end: float) -> None:
        self.courses: dict[Workload, Availability] = {}
        self.began = False
        self._end = end
        self._owners: dict[str, Workload] = {}
        self._nodes: dict[str, NodeChanged] = {}
        # By pod and node. An eviction names no uid, and a StatefulSet's pods reuse their names.
        self._uids: dict[tuple[str, str], str] = {}
        self._losses: dict[Workload, deque[Loss]] = defaultdict(deque)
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
                self._take_workload(position, event)
            case WorkloadSurveyed():
                self._course(event.workload).survey = event
            case NodeChanged():
                self._nodes[event.node] = event
            case Evicted() if self.began:
                course = self._course(event.workload)
                course.evictions.append(event)
                course.evicted_uids.add(self._uids.get((event.pod, event.node), ""))
            case ForcedOut():
                self._course(event.workload).forced[self._uids.get((event.pod, event.node), "")] = event
            case PodChanged():
                self._take_pod(position, event)

    def _course(self, workload: Workload) -> Availability:
        if workload not in self.courses:
            self.courses[workload] = Availability(workload)
            self._resized.add(workload)
        return self.courses[workload]

    def _take_baseline(self, at: float, workloads: set[Workload]) -> None:
        for course in map(self.courses.__getitem__, workloads):
            if not course.before:
                course.lowest, course.volumes_before = course.ready, course.volumes
            # Scaling must not excuse pods that the upgrade has cost already.
            course.before = max(course.ready, course.capped(course.before))
            course.strength = course.capped(max(course.strength, course.ready))
            course.counts.append(Count(at, course.ready, course.strength, course.is_down))
        self._resized = set()

    def _take_workload(self, position: int, event: WorkloadChanged) -> None:
        course = self._course(event.workload)
        if course.desired != event.desired:
            self._resized.add(event.workload)
        course.desired, course.floor = event.desired, event.floor
        course.sizes[position] = event.desired
        course.stated_quorum, course.needs_majority = event.quorum, event.needs_majority
        if self.began and course.counts:
            self._take_count(position, event.at, course)

    def _take_pod(self, position: int, pod: PodChanged) -> None:
        former = self._course(self._owners.get(pod.uid, pod.workload))
        previous = former.pods.pop(pod.uid, None)
        was_ready = previous is not None and previous.ready
        former.ready -= was_ready
        self._owners[pod.uid], self._uids[pod.pod, pod.node] = pod.workload, pod.uid
        course = self._course(pod.workload)
        if not pod.gone:
            course.pods[pod.uid] = pod
            course.ready += pod.ready
        if self.began and pod.ready != was_ready:
            loss = None if pod.ready else Loss(pod, self._nodes.get(pod.node))
            self._take_count(position, pod.at, course, loss)

    def _take_count(self, position: int, at: float, course: Availability, loss: Loss | None = None) -> None:
        course.lowest = min(course.lowest, course.ready)
        course.strength = course.capped(max(course.strength, course.ready))
        losses = self._losses[course.workload]
        if loss:
            losses.append(loss)
        while len(losses) > max(0, course.strength - course.ready):
            losses.popleft()
        if course.is_down and course.ready >= course.needed:
            course.outages[-1].end, course.outages[-1].last = at, position
        elif loss and not course.is_down and course.ready < course.needed and course.workload.must_stay_up:
            course.outages.append(
                Outage(at, self._end, position, None, course.strength, course.desired, tuple(losses))
            )
        course.counts.append(Count(at, course.ready, course.strength, course.is_down))
