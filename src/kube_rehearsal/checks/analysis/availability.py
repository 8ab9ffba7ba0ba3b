"""Follows each workload's ready pods through a history, and finds its outages.

A workload is down while it has fewer ready pods than its min-ready (1 by default) or its quorum. The order of
events decides, so an outage counts even if it took no time on the rehearsal clock.
"""

from bisect import bisect_right
from collections import defaultdict, deque
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import pairwise

from kube_rehearsal.checks.analysis.ordinary_life import crash_loops, scaled_down
from kube_rehearsal.checks.analysis.time import ended_at, is_watched, unseen_times
from kube_rehearsal.model.events import (
    Began,
    Event,
    Evicted,
    ForcedOut,
    NodeChanged,
    PodChanged,
    RequestOutcome,
    Settled,
    Unseen,
    WorkloadChanged,
    WorkloadSurveyed,
)
from kube_rehearsal.model.result import WorkloadSummary
from kube_rehearsal.model.workloads import Workload


@dataclass(frozen=True)
class PodLoss:
    """The event in which a pod stopped being ready, and the state of its node at that moment."""

    pod: PodChanged
    node: NodeChanged | None


@dataclass
class Outage:
    """A time in which a workload had too few ready pods.

    `start` and `end` are in seconds. `first` and `last` are the same moments as positions in the history, and
    `last` is None if the workload never came back.
    """

    start: float
    end: float
    first: int
    last: int | None
    # The workload's `peak_ready` and replica count at the time.
    peak_ready: int
    desired: int | None
    # There is one for each pod that the workload was short of. The last one began the outage.
    losses: tuple[PodLoss, ...]
    # Whether it began while a watch did not see the cluster, so that `start` is too late.
    began_unseen: bool = False


@dataclass(frozen=True)
class ReadyCount:
    """How many pods of a workload were ready at one moment."""

    at: float
    ready: int
    peak_ready: int
    down: bool


@dataclass
class Availability:
    """What happened to one workload in a rehearsal: its ready pods over time, outages and evictions."""

    workload: Workload
    # Its replica count, if its controller has one.
    desired: int | None = None
    # The fewest ready pods that the user accepts.
    min_ready: int = 1
    stated_quorum: int | None = None
    needs_majority: bool = False
    # Its ready pods when the upgrade began, at their fewest, and at the end.
    before: int = 0
    lowest: int = 0
    ready: int = 0
    # The most ready pods that it has had, capped at its replica count.
    peak_ready: int = 0
    # There is one for each change since the upgrade began.
    counts: list[ReadyCount] = field(default_factory=list)
    outages: list[Outage] = field(default_factory=list)
    evictions: list[Evicted] = field(default_factory=list)
    evicted_uids: set[str] = field(default_factory=set)
    # The pods that a provider removed by force, by uid.
    forced: dict[str, ForcedOut] = field(default_factory=dict)
    # Its PodDisruptionBudgets, Services and image when the upgrade began.
    survey: WorkloadSurveyed | None = None
    # The latest event of each pod that still exists, by uid.
    pods: dict[str, PodChanged] = field(default_factory=dict)
    volumes_before: frozenset[str] = frozenset()
    # Each replica count that it has had, by the position in the history at which that was set.
    sizes: dict[int, int | None] = field(default_factory=dict)
    surveys: dict[int, WorkloadSurveyed] = field(default_factory=dict)
    # The pods that should be ready by now. After a scale-up it grows with the ready pods, until the cluster
    # has settled. Without a replica count, it is the ready pods at the start.
    expected: int = 0
    # Its ready pods and `expected`, when the smallest share of them was ready.
    lowest_share: tuple[int, int] = (0, 0)
    # Whether it has appeared since the upgrade began, and the cluster has not settled since.
    is_starting: bool = True
    # The rest is set only for a watched history. These are the unseen times in which it may have been down.
    doubts: list[Unseen] = field(default_factory=list)
    # How long it was unseen while it was in doubt or down. It was down for at most this and `down_seconds`.
    unseen_seconds: float = 0
    # The fewest of its pods that are known to have stayed ready through an unseen time, if any did not.
    fewest_unseen: int | None = None
    # Where a pod that was failing anyway crashed, and where one was deleted because it wanted fewer.
    crashes: set[PodChanged] = field(default_factory=set)
    scale_downs: set[PodChanged] = field(default_factory=set)
    # The deletions that were taken for a scale-down, and that left it fewer pods than it needed until then.
    not_replaced: list[PodChanged] = field(default_factory=list)

    @property
    def lowest_possible(self) -> int:
        """The fewest ready pods that it may have had, given the times that were not seen."""
        return self.lowest if self.fewest_unseen is None else min(self.lowest, self.fewest_unseen)

    def may_empty_a_service(self, lost: PodChanged) -> bool:
        """Return whether it is no outage if a Service is left without an endpoint by the loss of this pod.

        A scale-down excuses that only if no pod is left in the end, since a Service may select a primary.
        """
        is_last = lost in self.scale_downs and any(
            it.at >= lost.at and not it.peak_ready for it in self.counts
        )
        return is_last or lost in self.crashes

    def as_sized_at(self, position: int | None) -> "Availability":
        """Return the workload with the replica count and budgets that it had at this position in the history.

        Advice is about the workload as it was then, even if it was scaled afterwards.
        """
        earlier = [size for at, size in self.sizes.items() if position is None or at <= position]
        surveys = [survey for at, survey in self.surveys.items() if position is None or at <= position]
        return replace(self, desired=[self.desired, *earlier][-1], survey=[self.survey, *surveys][-1])

    def note_share(self) -> None:
        if self.desired is not None:
            self.expected = self.capped(max(self.expected, self.ready))
        ready, of = self.lowest_share
        if self.expected and (not of or self.ready * of < ready * self.expected):
            self.lowest_share = min(self.ready, self.expected), self.expected

    @property
    def quorum(self) -> int | None:
        """The stated quorum, or else a majority of the replicas if the image is known to need one."""
        if self.stated_quorum or not self.needs_majority or self.min_ready == 0:
            return self.stated_quorum
        members = self.desired or self.peak_ready
        return members // 2 + 1 if members > 1 else None

    @property
    def services(self) -> tuple[str, ...]:
        """The Services that selected its pods when any step of the upgrade began."""
        return self.survey.services if self.survey else ()

    @property
    def volumes(self) -> frozenset[str]:
        """The PersistentVolumes that its ready pods use."""
        return frozenset(volume for pod in self.pods.values() if pod.ready for volume in pod.volumes)

    @property
    def down_seconds(self) -> float:
        return sum(outage.end - outage.start for outage in self.outages)

    @property
    def moved_from(self) -> list[str]:
        """The node of each eviction, and then that of each pod which was removed by force."""
        return [each.node for each in self.evictions] + [each.node for each in self.forced.values()]

    @property
    def moves(self) -> int:
        """How many times one of its pods was evicted or forced off a node."""
        return len(self.evictions) + len(self.forced)

    @property
    def is_down(self) -> bool:
        return bool(self.outages) and self.outages[-1].last is None

    @property
    def is_stranded(self) -> bool:
        """Whether it has fewer ready pods than before the upgrade, and was not scaled down to that."""
        return self.workload.must_stay_up and self.ready < self.capped(self.before)

    @property
    def has_lost_pods(self) -> bool:
        """Whether it has fewer ready pods than it has had, also if it was deployed or scaled up meanwhile."""
        return self.workload.must_stay_up and bool(self.desired) and self.ready < self.peak_ready

    @property
    def needed(self) -> int:
        """The ready pods below which it is down: its min-ready or quorum, but at most `peak_ready`."""
        return min(self.min_ready_or_quorum, self.peak_ready)

    @property
    def min_ready_or_quorum(self) -> int:
        return max(self.min_ready, self.quorum or 0)

    def summary(self) -> WorkloadSummary:
        key, kind = self.workload.key, self.workload.kind
        counts = self.before, self.lowest, self.ready
        return WorkloadSummary(
            key, kind, *counts, self.down_seconds, self.moves, unseen_seconds=self.unseen_seconds
        )

    def capped(self, pods: int) -> int:
        return pods if self.desired is None else min(pods, self.desired)


def availabilities(events: Sequence[Event]) -> dict[Workload, Availability]:
    """Return the availability of each workload that has pods, had ready ones or is meant to have some."""
    scaled, crashes = (scaled_down(events), crash_loops(events)) if is_watched(events) else (set(), {})
    tracker = AvailabilityTracker(ended_at(events), scaled)
    failing: set[str] = set()
    crashed = set(crashes.values())
    for position, event in enumerate(events):
        if isinstance(event, PodChanged) and (position in crashes or event.uid in failing):
            (failing.discard if position in crashed else failing.add)(event.uid)
            tracker.take(position, replace(event, ready=False))
            if position in crashed:
                tracker.by_workload[event.workload].crashes.add(event)
        elif not isinstance(event, RequestOutcome):
            tracker.take(position, event)
    if not tracker.began:
        tracker.take(len(events), Began(ended_at(events)))
    for position, gap in unseen_times(events).items():
        _take_unseen(tracker.by_workload, position, gap)
    return {
        workload: each
        for workload, each in sorted(tracker.by_workload.items())
        if each.pods or each.desired or any(count.ready for count in each.counts)
    }


def _take_unseen(workloads: Mapping[Workload, Availability], position: int, gap: Unseen) -> None:
    """Note what a time that was not seen leaves in doubt. Its changes are recorded just before `position`."""
    stayed_ready = dict(gap.stayed_ready)
    for workload, avail in workloads.items():
        stayed = 0 if gap.is_open_ended else stayed_ready.get(workload)
        if stayed is None and not avail.outages:
            continue
        outages = [it for it in avail.outages if it.first < position and (it.last is None or it.end > gap.at)]
        for outage in outages:
            outage.began_unseen |= outage.start > gap.at
        is_in_doubt = False
        if stayed is not None:
            avail.fewest_unseen = min(stayed, avail.lowest_possible)
            # A workload that was scaled down meanwhile needs no more pods than it has been left with.
            wanted = min(_peak_ready_at(avail, gap.at), _peak_ready_at(avail, gap.at + gap.seconds + 1))
            is_in_doubt = workload.must_stay_up and stayed < min(avail.min_ready_or_quorum, wanted)
        avail.doubts += [gap] if is_in_doubt else []
        avail.unseen_seconds += gap.seconds if is_in_doubt or outages else 0


def _peak_ready_at(avail: Availability, at: float) -> int:
    known = bisect_right(avail.counts, at, key=lambda each: each.at)
    return avail.counts[max(known - 1, 0)].peak_ready if avail.counts else 0


class AvailabilityTracker:
    def __init__(self, end: float, scaled_down: Collection[int] = ()) -> None:
        """`scaled_down` has the positions at which a pod goes because its workload wants fewer."""
        self._scaled_down = scaled_down
        self.by_workload: dict[Workload, Availability] = {}
        self.began = False
        self._end = end
        self._owners: dict[str, Workload] = {}
        self._nodes: dict[str, NodeChanged] = {}
        # The uid by pod name and node. An eviction names no uid, and a StatefulSet's pods reuse their names.
        self._uids: dict[tuple[str, str], str] = {}
        self._losses: dict[Workload, deque[PodLoss]] = defaultdict(deque)
        # A workload that is deployed or scaled during the upgrade gets a new `before` once the cluster
        # settles.
        self._resized: set[Workload] = set()

    def take(self, position: int, event: Event) -> None:
        match event:
            case Began() if not self.began:
                self.began = True
                self._count_as_before(event.at, set(self.by_workload))
            case Settled() if self.began:
                self._count_as_before(event.at, self._resized)
            case WorkloadChanged():
                self._take_workload(position, event)
            case WorkloadSurveyed():
                avail = self._availability(event.workload)
                # A Service that an applied manifest turns away from these pods must still be judged.
                services = tuple(dict.fromkeys((*avail.services, *event.services)))
                avail.survey = avail.surveys[position] = replace(event, services=services)
            case NodeChanged():
                self._nodes[event.node] = event
            case Evicted() if self.began:
                avail = self._availability(event.workload)
                avail.evictions.append(event)
                avail.evicted_uids.add(self._uids.get((event.pod, event.node), ""))
            case ForcedOut():
                self._availability(event.workload).forced[self._uids.get((event.pod, event.node), "")] = event
            case PodChanged():
                self._take_pod(position, event)

    def _availability(self, workload: Workload) -> Availability:
        if workload not in self.by_workload:
            self.by_workload[workload] = Availability(workload)
            self._resized.add(workload)
        return self.by_workload[workload]

    def _count_as_before(self, at: float, workloads: set[Workload]) -> None:
        for avail in map(self.by_workload.__getitem__, workloads):
            if not avail.before:
                # One that was deployed in the middle of a node roll may have lost pods to it already.
                dips = (now.ready for then, now in pairwise(avail.counts) if now.ready < then.ready)
                avail.lowest, avail.volumes_before = min([avail.ready, *dips]), avail.volumes
            # Scaling must not hide the pods that the workload has already lost to the upgrade.
            avail.before = max(avail.ready, avail.capped(avail.before))
            avail.peak_ready = avail.capped(max(avail.peak_ready, avail.ready))
            avail.counts.append(ReadyCount(at, avail.ready, avail.peak_ready, avail.is_down))
            avail.expected = avail.before if avail.desired is None else avail.desired
            avail.is_starting = False
            avail.note_share()
        self._resized = set()

    def _take_workload(self, position: int, event: WorkloadChanged) -> None:
        avail = self._availability(event.workload)
        if avail.desired != event.desired:
            self._resized.add(event.workload)
        avail.desired, avail.min_ready = event.desired, 1 if event.floor is None else event.floor
        avail.sizes[position] = event.desired
        avail.stated_quorum, avail.needs_majority = event.quorum, event.needs_majority
        if self.began and avail.counts:
            self._take_count(position, event.at, avail)

    def _take_pod(self, position: int, pod: PodChanged) -> None:
        former = self._availability(self._owners.get(pod.uid, pod.workload))
        previous = former.pods.pop(pod.uid, None)
        was_ready = previous is not None and previous.ready
        former.ready -= was_ready
        self._owners[pod.uid], self._uids[pod.pod, pod.node] = pod.workload, pod.uid
        avail = self._availability(pod.workload)
        if not pod.gone:
            avail.pods[pod.uid] = pod
            avail.ready += pod.ready
        if position in self._scaled_down:
            avail.not_replaced += [pod] if avail.ready < avail.needed else []
            avail.peak_ready = avail.capped(max(avail.ready, avail.peak_ready - 1))
            avail.scale_downs.add(pod)
            if avail.desired is None:
                avail.before = min(avail.before, avail.peak_ready)
                avail.expected = min(avail.expected, avail.peak_ready)
        if self.began and pod.ready != was_ready:
            loss = None if pod.ready else PodLoss(pod, self._nodes.get(pod.node))
            self._take_count(position, pod.at, avail, loss)

    def _take_count(self, position: int, at: float, avail: Availability, loss: PodLoss | None = None) -> None:
        avail.lowest = min(avail.lowest, avail.ready)
        avail.note_share()
        avail.peak_ready = avail.capped(max(avail.peak_ready, avail.ready))
        losses = self._losses[avail.workload]
        if loss:
            losses.append(loss)
        while len(losses) > max(0, avail.peak_ready - avail.ready):
            losses.popleft()
        if avail.is_down and avail.ready >= avail.needed:
            avail.outages[-1].end, avail.outages[-1].last = at, position
        elif loss and not avail.is_down and avail.ready < avail.needed and avail.workload.must_stay_up:
            avail.outages.append(
                Outage(at, self._end, position, None, avail.peak_ready, avail.desired, tuple(losses))
            )
        avail.counts.append(ReadyCount(at, avail.ready, avail.peak_ready, avail.is_down))
