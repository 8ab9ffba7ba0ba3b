"""Measures the timings of a real upgrade, each as the engines spend it, so that it can be fed back.

A rehearsal adds up several timings for one move of a pod or one turn of a node. So each sample here begins
where the one before it ends, and none is taken where the history cannot tell them apart, or was not seen.

A pod or a volume that is slow does harm, so those get the 90th percentile. A node's times and a pod's stop
cut both ways: they lengthen an outage, but they also give replacements time before the next drain. So those
get the median.
"""

import math
import statistics
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise

from kube_rehearsal.checks.against_rehearsal.node_turns import GroupRules, Join, NodeTurns, Turn
from kube_rehearsal.checks.analysis.time import SLACK_SECONDS, before_began, since_began, unseen_times
from kube_rehearsal.model.events import (
    ControlPlaneNodeChanged,
    Event,
    Evicted,
    NodeChanged,
    PendingReason,
    PodChanged,
    PodHeldUp,
    Probed,
    VolumeMoved,
    WorkloadSurveyed,
)
from kube_rehearsal.model.settings import parse_duration
from kube_rehearsal.model.watching import CAUTIOUS_TIMINGS, MeasuredTiming
from kube_rehearsal.model.workloads import Workload
from kube_rehearsal.providers import CONTROL_PLANE

# A Job's name is new each time, and a rehearsal does not start the others anew.
_WITHOUT_START_TIME = ("Job", "StaticPod", "Placeholder", "Pod")
# With a longer pause between two requests, the API may have come back while the watch itself was asleep.
_LONGEST_PROBE_PAUSE = 30


@dataclass(frozen=True)
class _Sample:
    start: float
    end: float
    # The part of that time which a rehearsal spends by itself, and adds to the timing.
    spent_anyway: float = 0

    @property
    def seconds(self) -> float:
        return max(self.end - self.start - self.spent_anyway, 0)


class Measurements:
    """The timings by the name that --timing takes, and the workloads' start times by namespace/name."""

    def __init__(self, events: Sequence[Event]) -> None:
        self._unseen = [
            (each.at, math.inf if each.is_open_ended else each.at + each.seconds + SLACK_SECONDS)
            for each in unseen_times(events).values()
        ]
        pods = _PodSamples(events)
        samples: dict[str, list[_Sample]] = defaultdict(list)
        for name, sample in (*pods.samples, *_node_samples(events)):
            samples[name] += [sample] if self._was_seen(sample) else []
        for name, sample in _control_plane_samples(events):
            # The cluster cannot be seen while its API restarts. The requests to it time that.
            # The watches come back a little after the API, which is no fault in the pause that follows.
            is_seen = name == "api-restart" or self._was_seen(_Sample(sample.end, sample.end))
            samples[name] += [sample] if is_seen else []
        self.timings = {
            name: _summed_up(own, is_cautious=name in CAUTIOUS_TIMINGS)
            for name, own in sorted(samples.items())
            if own
        }
        starts = {key: list(filter(self._was_seen, own)) for key, own in sorted(pods.starts.items())}
        self.start_times = {key: _summed_up(own, is_cautious=True) for key, own in starts.items() if own}

    def _was_seen(self, sample: _Sample) -> bool:
        return not any(start < sample.end and sample.start <= end for start, end in self._unseen)


def _summed_up(samples: Sequence[_Sample], *, is_cautious: bool) -> MeasuredTiming:
    ordered = sorted(each.seconds for each in samples)
    seconds = ordered[math.ceil(len(ordered) * 9 / 10) - 1] if is_cautious else statistics.median_low(ordered)
    return MeasuredTiming(round(seconds, 1), len(ordered))


class _PodSamples:
    """Times the starts and stops of pods, and the moves of their volumes."""

    def __init__(self, events: Sequence[Event]) -> None:
        self.samples: list[tuple[str, _Sample]] = []
        self.starts: dict[str, list[_Sample]] = defaultdict(list)
        self._surveys: dict[Workload, WorkloadSurveyed] = {}
        self._pods: dict[str, PodChanged] = {}
        # Since when each node is ready. One that is not has no entry.
        self._up_since: dict[str, float] = {}
        # By uid: when a pod that has yet to get ready was bound, and when a running one was told to stop.
        self._bound: dict[str, float] = {}
        self._stopping: dict[str, float] = {}
        self._evicted: set[tuple[str, str]] = set()
        self._lacking: set[str] = set()
        # By volume and node: since when a pod has waited for it, when it was attached, and when it was freed.
        self._wanted: dict[tuple[str, str], float] = {}
        self._attached: dict[tuple[str, str], float] = {}
        self._freed: dict[tuple[str, str], float] = {}
        self._detached: dict[str, float] = {}
        first = len(before_began(events))
        for position, event in enumerate(events):
            self._take(event, has_begun=position >= first)

    def _take(self, event: Event, *, has_begun: bool) -> None:
        match event:
            case PodChanged():
                before = self._pods.pop(event.uid, None)
                if has_begun:
                    self._time_start(before, event)
                    self._time_stop(before, event)
                if not event.gone:
                    self._pods[event.uid] = event
            case NodeChanged(ready=True):
                self._up_since.setdefault(event.node, event.at)
            case NodeChanged():
                self._up_since.pop(event.node, None)
            case VolumeMoved():
                self._time_volume(event)
            case Evicted():
                self._evicted.add((event.pod, event.node))
            case PodHeldUp(hindrance=PendingReason.UNMET_NEED):
                # A rehearsal waits for such a need itself.
                self._lacking.add(event.pod)
            case WorkloadSurveyed():
                self._surveys[event.workload] = event

    def _stayed_up(self, node: str, since: float) -> bool:
        return self._up_since.get(node, math.inf) <= since

    def _time_start(self, before: PodChanged | None, pod: PodChanged) -> None:
        if pod.node and not (before and before.node) and not pod.ready:
            self._bound[pod.uid] = pod.at
            self._lacking.discard(pod.pod)
            self._wanted.update(dict.fromkeys(((each, pod.node) for each in pod.volumes), pod.at))
        if not (pod.ready or pod.gone) or (bound := self._bound.pop(pod.uid, None)) is None:
            return
        # A DaemonSet's pod is bound to a node that has yet to get ready, and may be what makes it so.
        if pod.gone or not self._stayed_up(pod.node, bound) or pod.pod in self._lacking:
            return
        # A rehearsal starts a pod once its disks are attached.
        began = max([bound, *(self._attached.get((each, pod.node), bound) for each in pod.volumes)])
        if pod.workload.kind not in _WITHOUT_START_TIME:
            self.starts[pod.workload.key].append(_Sample(began, pod.at))
        survey = self._surveys.get(pod.workload)
        if pod.workload.must_stay_up and survey and survey.probe_delay is not None:
            self.samples.append(("pod-start", _Sample(began, pod.at, survey.probe_delay)))

    def _time_stop(self, before: PodChanged | None, pod: PodChanged) -> None:
        if pod.terminating and before and before.ready:
            self._stopping[pod.uid] = pod.at
        if not pod.gone:
            return
        self._freed.update(dict.fromkeys(((each, pod.node) for each in pod.volumes), pod.at))
        since, survey = self._stopping.pop(pod.uid, None), self._surveys.get(pod.workload)
        # A rehearsal adds a preStop hook's time to pod-stop.
        is_plain = survey is not None and not survey.has_pre_stop and (pod.pod, pod.node) in self._evicted
        if since is not None and is_plain and self._stayed_up(pod.node, since):
            self.samples.append(("pod-stop", _Sample(since, pod.at)))

    def _time_volume(self, move: VolumeMoved) -> None:
        key = move.volume, move.node
        if move.attached:
            self._attached[key] = move.at
            self._freed.pop(key, None)
            # A volume that is attached for the first time may have been provisioned meanwhile.
            if (wanted := self._wanted.pop(key, None)) is not None and move.volume in self._detached:
                began = max(wanted, self._detached[move.volume])
                self.samples.append(("volume-attach", _Sample(began, move.at)))
            return
        self._attached.pop(key, None)
        self._detached[move.volume] = move.at
        # From a node that is down it is a forced detach, which has a timing of its own.
        if (freed := self._freed.pop(key, None)) is not None and self._stayed_up(move.node, freed):
            self.samples.append(("volume-detach", _Sample(freed, move.at)))


def _node_samples(events: Sequence[Event]) -> Iterator[tuple[str, _Sample]]:
    turns, rules = NodeTurns(events), GroupRules(events)
    removed: dict[str, list[Turn]] = defaultdict(list)
    for turn in turns.done:
        if turn.was_removed:
            removed[turn.group].append(turn)
        elif turn.emptied is not None and turn.done is not None:
            yield "node-upgrade", _Sample(turn.emptied, turn.done)
    for group, own in removed.items():
        joins = [each for each in turns.joins if each.group == group]
        soak = parse_duration(rules.of(group).settings.get("node-soak", "0")) or 0
        yield from _removal_samples(own, joins, turns.drains[group], soak)


def _removal_samples(
    removed: Sequence[Turn], joins: Sequence[Join], drains: Sequence[float], soak: float
) -> Iterator[tuple[str, _Sample]]:
    """Time the shutdowns in one node group, and the boots that follow a shutdown.

    A rehearsal waits for both before it drains the next node. So they count only as far as the real provider
    waited too, or the next rehearsal would give the pods more time than they have.
    """
    successors = _successors(removed, joins, drains)
    for index, turn in enumerate(removed):
        if turn.emptied is None or turn.done is None:
            continue
        stopped = turn.done if turn.stopped is None else max(turn.stopped, turn.emptied)
        later = drains[bisect_left(drains, turn.emptied) :]
        next_drain = next((at for at in later if at != turn.drain_began), None)
        if (join := successors.get(index)) and join.ready is not None:
            yield "node-shutdown", _Sample(turn.emptied, stopped, soak)
            yield "node-boot", _Sample(stopped, join.ready)
        elif (
            next_drain is not None
            and turn.done <= next_drain
            # A boot that was not seen may have gone on during the shutdown.
            and not any(turn.emptied <= each.registered <= next_drain for each in joins)
        ):
            yield "node-shutdown", _Sample(turn.emptied, turn.done, soak)


def _successors(removed: Sequence[Turn], joins: Sequence[Join], drains: Sequence[float]) -> dict[int, Join]:
    """Return the new nodes that cannot have been ordered before an old one stopped, by that one's index.

    No Node shows when its machine was ordered. But a machine that takes over a name has waited for it, and so
    has each one in a group that was replaced strictly one by one: a removal, a new node, and the next drain.
    """
    ends = [each.done or 0 for each in removed]
    following = [
        [each for each in joins if start <= each.registered < end]
        for start, end in pairwise([*ends, math.inf])
    ]
    # After a surge, the last removal is followed by no new node.
    turns = list(zip(removed, following, strict=True))[: None if following[-1] else -1]
    is_one_by_one = len(turns) > 1 and all(
        len(new) == 1
        and turn.emptied is not None
        and new[0].version != turn.version
        and not any(turn.emptied < at < (new[0].ready or math.inf) for at in drains)
        for turn, new in turns
    )
    if is_one_by_one:
        return {index: new[0] for index, (_, new) in enumerate(turns)}
    namesakes = (
        (index, next((it for it in joins if it.node == turn.node and it.registered >= ends[index]), None))
        for index, turn in enumerate(removed)
    )
    taken_over = {index: join for index, join in namesakes if join}
    # A name that comes from an address, as on EKS, may come back by chance.
    return taken_over if 2 * len(taken_over) > len(removed) else {}


def _control_plane_samples(events: Sequence[Event]) -> Iterator[tuple[str, _Sample]]:
    """Time the restart of an only API server, and the pause that follows it.

    Behind a load balancer, the time in which no server answered says nothing of one server's restart.
    """
    nodes = (each for each in before_began(events) if isinstance(each, NodeChanged))
    if len({each.node for each in nodes if each.group == CONTROL_PLANE}) > 1:
        return
    asked = sorted(each.at for each in events if isinstance(each, Probed))
    known = {each.node: each for each in before_began(events) if isinstance(each, NodeChanged)}
    down = back = None
    for event in since_began(events):
        if isinstance(event, ControlPlaneNodeChanged) and not event.up:
            down, back = event.at, None
        elif isinstance(event, ControlPlaneNodeChanged) and down is not None:
            times = [down, *(at for at in asked if down < at < event.at), event.at]
            if all(later - earlier <= _LONGEST_PROBE_PAUSE for earlier, later in pairwise(times)):
                yield "api-restart", _Sample(down, event.at)
                back = event.at
            down = None
        elif isinstance(event, NodeChanged):
            before, known[event.node] = known.get(event.node), event
            if before is None:
                # The pause is not told apart from this node's boot.
                back = None
            elif back is not None and event.cordoned and not before.cordoned:
                yield "member-check", _Sample(back, event.at)
                back = None
