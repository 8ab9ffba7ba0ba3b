"""Works out how a watched upgrade stands, from its events as they arrive.

Each event costs the same however large the cluster is, and a cause is worded only when it is asked for.
Outages and their causes come from the analysis that the final report uses. Only the report has hindsight, by
which it also leaves out the crashes of a pod that was failing anyway.
"""

from bisect import insort
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from enum import StrEnum

from kube_rehearsal.checks.against_rehearsal.time_left import Progress, progress_against
from kube_rehearsal.checks.analysis.availability import Availability, AvailabilityTracker, Outage
from kube_rehearsal.checks.analysis.empty_services import EmptyPeriod
from kube_rehearsal.checks.analysis.outage_causes import explain_outage
from kube_rehearsal.checks.analysis.pending_reasons import PendingReasons, short
from kube_rehearsal.checks.analysis.versions import NodeRoll, is_on, parsed
from kube_rehearsal.checks.findings.blockers import how_forced_out, why_held
from kube_rehearsal.checks.live_outages import Downtime, EmptyServices, PodWaits
from kube_rehearsal.model.events import (
    Began,
    ContactLost,
    ControlPlaneNodeChanged,
    Described,
    DrainBegan,
    DrainFreed,
    DrainHeld,
    EndpointsChanged,
    Event,
    ForcedOut,
    Held,
    NodeChanged,
    PodChanged,
    PodHeldUp,
    PreflightChecked,
    Requested,
    ServiceProbed,
    Unseen,
    Watching,
    WorkloadChanged,
    WorkloadSurveyed,
)
from kube_rehearsal.model.prediction import Prediction
from kube_rehearsal.model.replicas import PER_NODE_KINDS
from kube_rehearsal.model.version import Version
from kube_rehearsal.model.watching import Concern
from kube_rehearsal.model.wording import sentence
from kube_rehearsal.model.workloads import Workload

# A probe is back once it has not failed for this long, so that one which fails now and then does not flap.
_STEADY_SECONDS = 2


class NodePhase(StrEnum):
    """Says where a node is in the upgrade. Those that need attention most come first."""

    STUCK = "stuck"
    NOT_READY = "not ready"
    DRAINING = "draining"
    JOINING = "joining"
    DRAINED = "drained"
    CORDONED = "cordoned"
    WAITING = "waiting"
    UPGRADED = "upgraded"
    REMOVED = "removed"

    @property
    def is_under_way(self) -> bool:
        return self not in (NodePhase.WAITING, NodePhase.UPGRADED, NodePhase.REMOVED)


@dataclass
class NodeStatus:
    latest: NodeChanged
    phase: NodePhase = NodePhase.WAITING
    since: float = 0
    is_upgraded: bool = False
    is_draining: bool = False
    # Whether it has appeared during the watch, and has not been ready yet.
    is_joining: bool = False


@dataclass
class ProbeStatus:
    sent: int = 0
    failed: int = 0
    # When the latest request was sent, and the latest that failed.
    last_sent: float | None = None
    last_failed: float = 0
    error: str = ""
    # When it last began to fail, and when it was first answered again.
    failing_since: float | None = None
    back_at: float | None = None
    is_failing: bool = False

    def take(self, request: Requested) -> None:
        self.sent += 1
        self.last_sent = max(request.at, self.last_sent or 0)
        if request.error:
            if not self.is_failing:
                self.failing_since = request.at
            self.failed += 1
            self.last_failed = max(request.at, self.last_failed)
            self.is_failing, self.error, self.back_at = True, request.error, None
        elif self.is_failing and request.at > self.last_failed:
            self.back_at = request.at if self.back_at is None else self.back_at
            self.is_failing = request.at - self.last_failed < _STEADY_SECONDS


@dataclass
class News:
    """What has changed in one batch of events, for those who report changes and not the state."""

    # The nodes whose phase is new.
    nodes: list[NodeStatus] = field(default_factory=list)
    back: list[Downtime] = field(default_factory=list)
    # Each drain that was stuck, with the event that ended that.
    freed: list[tuple[DrainHeld, DrainFreed | DrainHeld | ForcedOut]] = field(default_factory=list)
    contact: list[ContactLost | Unseen] = field(default_factory=list)


class LiveStatus:
    def __init__(self) -> None:
        self.watching = Watching(0, "", 0)
        self.target: Version | None = None
        self.concerns: Sequence[Concern] | None = None
        self.lost: ContactLost | None = None
        self.unseen: list[Unseen] = []
        # The version of the API server when the watch began, and now.
        self.first_version = self.version = ""
        self.nodes: dict[str, NodeStatus] = {}
        # The pods that hold a drain, by node and pod.
        self.holds: dict[tuple[str, str], DrainHeld] = {}
        self.probes: dict[str, ProbeStatus] = defaultdict(ProbeStatus)
        # The workloads that have fewer ready pods than they should, and since when.
        self.short_since: dict[Workload, float] = {}
        self.began_at: float | None = None
        # The outages that are over, and how long the longest was.
        self.past_outages = 0
        self.longest: tuple[float, str] = (0, "")
        self._down: dict[Workload, Downtime] = {}
        # These have no replica count, and lack only pods that were deleted on nodes in service. As in the
        # report, they are taken to have been scaled down, unless a new pod comes.
        self._shrunk: set[Workload] = set()
        self._services = EmptyServices()
        self._tracker, self._position = AvailabilityTracker(0), 0
        self._waits, self._roll = PodWaits(), NodeRoll()
        # By node, the uids of the pods that a drain has to move.
        self._to_move: dict[str, set[str]] = defaultdict(set)
        self._first_versions: list[tuple[int, int]] = []
        self._changed_nodes: dict[str, float] = {}
        # The nodes that were there at the start and have yet to be upgraded or removed.
        self._old_nodes: set[str] = set()
        self._done_at: list[float] = []
        self._first_drain_at: float | None = None
        self._news = News()

    def take(self, events: Iterable[Event]) -> News:
        """Take the history's next events."""
        self._news = News()
        for event in events:
            if isinstance(event, Requested):
                self.probes[event.service].take(event)
            elif isinstance(event, PodChanged | WorkloadChanged):
                self._take_workload(event)
            else:
                self._tracker.take(self._position, event)
                self._roll.take(event)
                self._take_other(event)
            self._position += 1
        if self.began_at is not None:
            self._update_phases()
        return self._news

    def availability(self, workload: Workload) -> Availability:
        return self._tracker.by_workload.get(workload) or Availability(workload)

    def down(self) -> list[Downtime]:
        """Return what is down now, with what is behind an Ingress first, and then by how long."""

        def rank(each: Downtime) -> tuple[bool, float]:
            return not (each.avail.survey and each.avail.survey.exposed_by), each.start

        workloads = (each for workload, each in self._down.items() if workload not in self._shrunk)
        return sorted([*workloads, *self._services.down()], key=rank)

    def degraded(self) -> list[Availability]:
        """Return the workloads that lack pods without an outage, those with the smallest share first."""
        since = self.short_since
        found = map(self.availability, since.keys() - self._down.keys() - self._shrunk)
        return sorted(
            found, key=lambda each: (each.ready / each.expected, since[each.workload], each.workload)
        )

    def progress(self, prediction: Prediction | None, now: float) -> Progress:
        is_control_plane_done = (
            is_on(self.version, self.target) if self.target else self._is_newer(self.version)
        )
        return progress_against(
            prediction,
            now=now,
            first_drain_at=self._first_drain_at,
            done_at=self._done_at,
            nodes_left=len(self._old_nodes),
            is_control_plane_done=is_control_plane_done,
        )

    def pods_left(self, node: str) -> int:
        return len(self._to_move[node])

    def unseen_seconds(self, start: float, end: float) -> float:
        """Return for how much of this time the cluster was not seen, apart from a gap that still lasts."""
        return sum(max(0, min(end, each.at + each.seconds) - max(start, each.at)) for each in self.unseen)

    def in_doubt(self, gap: Unseen) -> list[str]:
        """Name the workloads of which too few pods are known to have stayed ready through a gap."""
        doubted = (it for it, stayed in gap.stayed_ready if stayed < self.availability(it).needed)
        return [each.key for each in doubted if each.must_stay_up]

    def why_held(self, hold: Held) -> str:
        return sentence(why_held(hold, self._pending((hold.workload, *hold.sharing))).cause)

    def awaited_pod(self, hold: Held) -> PodChanged | None:
        """Return a pod that is not ready, and would count towards the budget of the held pod if it were."""
        workloads = map(self.availability, dict.fromkeys((hold.workload, *hold.sharing)))
        pods = (pod for each in workloads for pod in each.pods.values() if pod.pod != hold.pod)
        unready = (pod for pod in pods if not (pod.ready or pod.terminating))
        return max(unready, key=self._waits.is_held_up, default=None)

    def why_down(self, downtime: Downtime) -> str:
        """Say how an outage began."""
        avail, outage = downtime.avail, downtime.of
        if isinstance(outage, EmptyPeriod):
            last = (
                f", since {short(outage.pod.pod)} stopped being ready on {outage.pod.node}"
                if outage.pod
                else ""
            )
            return f"It has no ready endpoint{last}."
        if forced := avail.forced.get(outage.losses[-1].pod.uid):
            return sentence(f"Its pod held the drain of {forced.node}, and {how_forced_out(forced)}")
        return sentence(explain_outage(avail.as_sized_at(outage.first), outage).cause)

    def why_waiting(self, workload: Workload) -> str:
        """Say what keeps the workload's missing pods from being ready, or nothing if that is not known."""
        reason = self._pending([workload]).at(None, [workload])
        return sentence(reason.cause) if reason else ""

    def _pending(self, workloads: Iterable[Workload]) -> PendingReasons:
        events = self._waits.events_of(list(map(self.availability, dict.fromkeys(workloads))))
        return PendingReasons(events, self._tracker.by_workload)

    def _take_workload(self, event: PodChanged | WorkloadChanged) -> None:
        workload = event.workload
        self._services.note(event)
        if isinstance(event, PodChanged):
            before = self.availability(workload).pods.get(event.uid)
            self._waits.take_pod(self._position, event, is_new=before is None)
            if before is None or (before.ready and not event.ready):
                (self._shrunk.add if before and self._is_shrinking(event) else self._shrunk.discard)(workload)
            self._count_on_node(event)
        self._tracker.take(self._position, event)
        avail = self.availability(workload)
        if avail.is_down and workload not in self._down:
            self._down[workload] = Downtime(workload.key, avail.outages[-1].start, avail, avail.outages[-1])
        elif not avail.is_down and workload in self._down:
            downtime = self._down.pop(workload)
            downtime.was_scaled_down = isinstance(event, WorkloadChanged)
            self._note_back(downtime, event.at)
        self._note_shortage(avail, event.at)

    def _is_shrinking(self, lost: PodChanged) -> bool:
        avail, node = self.availability(lost.workload), self.nodes.get(lost.node)
        is_forced = lost.preempted or lost.uid in avail.evicted_uids or lost.uid in avail.forced
        is_deleted = (lost.terminating or lost.gone) and not is_forced
        is_in_service = node is not None and node.latest.ready and not node.latest.cordoned
        was_whole = lost.workload not in self.short_since or lost.workload in self._shrunk
        return avail.desired is None and is_deleted and is_in_service and was_whole

    def _note_back(self, downtime: Downtime, at: float) -> None:
        downtime.end = at
        self._news.back.append(downtime)
        if not downtime.is_only_scaling:
            self.past_outages += 1
            self.longest = max(self.longest, (at - downtime.start, downtime.name))

    def _note_shortage(self, avail: Availability, at: float) -> None:
        if avail.is_down or (avail.workload.must_stay_up and avail.ready < avail.expected):
            self.short_since.setdefault(avail.workload, at)
        else:
            self.short_since.pop(avail.workload, None)

    def _count_on_node(self, pod: PodChanged) -> None:
        if not pod.node:
            return
        # The pod of a Job that has finished is still there, but nothing waits for it.
        is_idle = pod.workload.kind == "Job" and not (pod.ready or pod.terminating)
        if pod.gone or is_idle or pod.workload.kind in PER_NODE_KINDS:
            self._to_move[pod.node].discard(pod.uid)
        else:
            self._to_move[pod.node].add(pod.uid)
        self._changed_nodes[pod.node] = pod.at

    def _take_other(self, event: Event) -> None:
        match event:
            case PodHeldUp():
                self._waits.take(self._position, event)
            case EndpointsChanged():
                if downtime := self._services.take(event, has_begun=self.began_at is not None):
                    self._note_back(downtime, event.at)
            case WorkloadSurveyed():
                self._services.survey(self.availability(event.workload))
            case NodeChanged():
                self._take_node(event)
            case DrainBegan() if event.node in self.nodes:
                self.nodes[event.node].is_draining = True
                self._first_drain_at = event.at if self._first_drain_at is None else self._first_drain_at
                self._changed_nodes[event.node] = event.at
            case DrainHeld():
                self._end_hold(event.hold.node, event.hold.pod, event)
                self.holds[event.hold.node, event.hold.pod] = event
            case DrainFreed() | ForcedOut():
                self._end_hold(event.node, event.pod, event)
            case ControlPlaneNodeChanged() if event.up and event.member == "API server":
                self.first_version, self.version = self.first_version or event.version, event.version
                self._changed_nodes |= dict.fromkeys(self.nodes, event.at)
            case ContactLost() | Unseen():
                self._take_contact(event)
            case ServiceProbed():
                self.probes.setdefault(event.service, ProbeStatus())
            case Watching():
                self.watching = event
            case Described() if "to" in event.upgrade:
                self.target = parsed(event.upgrade["to"])
                self._changed_nodes |= dict.fromkeys(self.nodes, event.at)
            case PreflightChecked():
                self.concerns = event.concerns
            case Began() if self.began_at is None:
                self.began_at = event.at
                versions = {_rank(each.latest.version) for each in self.nodes.values()}
                self._first_versions = sorted(filter(None, versions))
                present = (each.latest for each in self.nodes.values() if not each.latest.gone)
                self._old_nodes = {each.node for each in present if not self._is_upgraded(each)}
                for avail in self._tracker.by_workload.values():
                    self._note_shortage(avail, event.at)

    def _take_contact(self, event: ContactLost | Unseen) -> None:
        self._news.contact.append(event)
        if isinstance(event, ContactLost):
            self.lost = event
        elif not event.is_open_ended:
            self.lost = None
            self.unseen.append(event)
            for outage in (each.of for each in (*self._down.values(), *self._news.back)):
                if isinstance(outage, Outage) and outage.start > event.at:
                    outage.began_unseen = True

    def _end_hold(self, node: str, pod: str, event: DrainHeld | DrainFreed | ForcedOut) -> None:
        held = self.holds.pop((node, pod), None)
        if held and held.is_stuck and not (isinstance(event, DrainHeld) and event.is_stuck):
            self._news.freed.append((held, event))
        if isinstance(event, DrainFreed) and event.was_given_up and node in self.nodes:
            self.nodes[node].is_draining = False
        self._changed_nodes[node] = event.at

    def _take_node(self, event: NodeChanged) -> None:
        node = self.nodes.get(event.node)
        if node is None:
            node = self.nodes[event.node] = NodeStatus(event, is_joining=self.began_at is not None)
        elif node.latest.gone:
            # Some providers bring a machine back under its old name.
            node.is_joining = True
        if event.gone or (node.latest.cordoned and not event.cordoned):
            node.is_draining = False
        node.latest, node.is_joining = event, node.is_joining and not event.ready
        self._changed_nodes[event.node] = event.at

    def _update_phases(self) -> None:
        stuck: dict[str, float] = {}
        for hold in (each.hold for each in self.holds.values() if each.is_stuck):
            stuck[hold.node] = min(hold.at, stuck.get(hold.node, hold.at))
        for name, at in self._changed_nodes.items():
            if node := self.nodes.get(name):
                node.is_upgraded = self._is_upgraded(node.latest)
                if (phase := self._phase(node, is_stuck=name in stuck)) is not node.phase:
                    node.phase, node.since = phase, stuck.get(name, at)
                    self._news.nodes.append(node)
                if phase in (NodePhase.UPGRADED, NodePhase.REMOVED) and name in self._old_nodes:
                    self._old_nodes.remove(name)
                    insort(self._done_at, at)
        self._changed_nodes = {}

    def _phase(self, node: NodeStatus, *, is_stuck: bool) -> NodePhase:
        latest = node.latest
        if latest.gone:
            return NodePhase.REMOVED
        if is_stuck:
            return NodePhase.STUCK
        if not latest.ready:
            return NodePhase.JOINING if node.is_joining else NodePhase.NOT_READY
        if node.is_draining:
            return NodePhase.DRAINING if self.pods_left(latest.node) else NodePhase.DRAINED
        if latest.cordoned:
            return NodePhase.CORDONED
        return NodePhase.UPGRADED if node.is_upgraded else NodePhase.WAITING

    def _is_upgraded(self, node: NodeChanged) -> bool:
        return not self._roll.is_behind(node, self.target) if self.target else self._is_newer(node.version)

    def _is_newer(self, version: str) -> bool:
        """Tell whether this is a version that an upgrade with no stated target has brought."""
        rank, control_plane = _rank(version), _rank(self.version)
        if not rank or not self._first_versions or (control_plane and rank[0] < control_plane[0]):
            return False
        # Nodes often differ in their patch release before an upgrade, and in their minor only during one.
        return rank[0] > self._first_versions[0][0] or rank > self._first_versions[-1]


def _rank(version: str) -> tuple[int, int] | None:
    own = parsed(version)
    return (own.minor, own.patch or 0) if own else None
