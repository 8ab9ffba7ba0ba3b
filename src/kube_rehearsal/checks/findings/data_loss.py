"""Reports data that is lost, or may be.

It covers PersistentVolumes that go with their nodes, their zone or their claim, acknowledged writes that
cannot be read back, Cluster API's own objects, and the files that pods keep in emptyDir and hostPath volumes.
"""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field

from kube_rehearsal.checks.analysis import Analysis
from kube_rehearsal.checks.analysis.availability import Availability
from kube_rehearsal.checks.analysis.pending_reasons import short
from kube_rehearsal.checks.analysis.replicas import image_of
from kube_rehearsal.checks.analysis.time import since_began
from kube_rehearsal.model.annotations import DATA_VOLUMES
from kube_rehearsal.model.events import (
    Began,
    ClaimDeleted,
    CopiesChanged,
    Event,
    ManagementLost,
    NodeChanged,
    OutOfReach,
    PodChanged,
    VolumeInDoubt,
    VolumeLost,
)
from kube_rehearsal.model.failures import Failure
from kube_rehearsal.model.outcomes import Remark, remark
from kube_rehearsal.model.result import Effect, Finding, VolumeSummary
from kube_rehearsal.model.wording import count, listing
from kube_rehearsal.model.workloads import Workload

_AFTER_A_FAILURE = "Replicate the data, or keep a backup. To start afresh, delete the claim and the pod."
_BEFORE_A_REMOVAL = "Upgrade these nodes in place if that keeps their disks, or first move the data off them."
_NODE_DATA_FIX = (
    "Keep the data on a PersistentVolumeClaim of a network disk, and copy it there before the upgrade. If it "
    f"is only a cache or a copy, annotate the workload with {DATA_VOLUMES}: none."
)


def lost_volumes(events: Sequence[Event]) -> Iterator[Finding]:
    """Yield a finding for each workload that lost a PersistentVolume with its nodes."""
    users = {
        volume: event.workload.reported_as
        for event in events
        if isinstance(event, PodChanged)
        for volume in event.volumes
    }
    losses: dict[str, dict[object, VolumeLost]] = defaultdict(dict)
    for event in events:
        if isinstance(event, VolumeLost):
            losses[users.get(event.volume, event.claim)][event.volume, event.nodes] = event
    for workload, by_place in losses.items():
        lost = list(by_place.values())
        if removed := [each for each in lost if each.replicas and not each.by_failure]:
            cause = (
                f"The nodes that hold a volume's replicas are removed before {removed[0].system} can rebuild "
                f"one elsewhere: {listing(map(_volume, removed))}."
            )
            fix = (
                "Evict the replicas from each node, and wait for their rebuild, before that node is removed."
            )
        elif any(each.replicas for each in lost):
            volumes = (f"{_volume(it)}, expected {it.replicas}, has 0" for it in lost if it.replicas)
            cause = f"Every replica of a volume is lost: {'; '.join(volumes)}."
            fix = "Keep more replicas of it, on nodes that do not fail together, and a backup."
        else:
            volume_names = listing(map(_volume, lost))
            cause = f"A volume that lives on one node is destroyed with that node: {volume_names}."
            fix = _AFTER_A_FAILURE if any(each.by_failure for each in lost) else _BEFORE_A_REMOVAL
        yield Finding(Effect.DATA_LOSS, workload, cause, fix)


def deleted_claims(events: Sequence[Event]) -> Iterator[Finding]:
    """Yield a finding for each claim that was already being deleted, and that only its running pod held."""
    users = {volume: it.workload for it in events if isinstance(it, PodChanged) for volume in it.volumes}
    for event in since_began(events):
        if not isinstance(event, ClaimDeleted) or event.volume not in users:
            continue
        workload = users[event.volume]
        # Only a StatefulSet makes a new claim. Any other workload stays Pending, which is a finding too.
        if event.retained and workload.kind != "StatefulSet":
            continue
        fate = (
            f"Volume {event.volume} is retained, but the next pod starts on a new, empty one."
            if event.retained
            else f"Volume {event.volume} and its data are deleted with it."
        )
        yield Finding(
            Effect.DATA_LOSS,
            workload.reported_as,
            f"Its claim {short(event.claim)} is being deleted already, and goes as soon as its pod "
            f"does. {fate}",
            f"Before the pod stops, make sure that the reclaim policy of {event.volume} is Retain. Then stop "
            "the pod, clear the volume's claimRef, and create the claim again with that volumeName.",
        )


def volumes_in_doubt(events: Sequence[Event]) -> Iterator[Remark]:
    """Ask about the volumes that the input does not describe, and whose node is gone."""
    nodes = defaultdict(list)
    for event in events:
        if isinstance(event, VolumeInDoubt):
            nodes[event.workload.reported_as].append(event.node)
    for workload, gone in nodes.items():
        yield remark(
            "volume-type",
            "The input lacks its claims, their volumes or their StorageClass. If those are local disks, its "
            f"data is destroyed with {listing(gone)}.",
            workload,
            "Add what `kubectl get pv,pvc,storageclass -A -o yaml` prints to the input.",
        )


def _volume(lost: VolumeLost) -> str:
    return f"{lost.volume} (claim {short(lost.claim)}) on {listing(lost.nodes)}"


def degraded_volumes(events: Sequence[Event]) -> tuple[VolumeSummary, ...]:
    """Return the replicated volumes that end with fewer replicas than they should have."""
    latest = {event.volume: event for event in events if isinstance(event, CopiesChanged)}
    degraded = (each for each in latest.values() if each.has < each.expected)
    return tuple(VolumeSummary(each.volume, each.claim, each.expected, each.has) for each in degraded)


def volumes_after_a_failure(analysis: Analysis) -> Iterator[Remark]:
    """Warn of volumes that are short of replicas, and report those in a zone that is lost for good."""
    for each in degraded_volumes(analysis.events):
        if each.has:
            message = f"expected {count(each.expected, 'replica')}, has {each.has}"
            yield remark("volume-short", f"Volume {each.volume} (claim {each.claim}) is short: {message}.")
    for event in analysis.events:
        if isinstance(event, OutOfReach):
            users = (
                it.workload.reported_as for it in analysis.workloads if event.volume in it.volumes_before
            )
            yield remark(
                "volume-out-of-reach",
                f"Volume {event.volume} (claim {event.claim}) is in the zone {event.zone}, which is lost for "
                "good.",
                next(users, event.claim),
                "Keep a backup outside the zone, or replicate the data across zones.",
            )


def lost_writes(analysis: Analysis, reported: Collection[str]) -> Iterator[Finding]:
    """Report the writes that a Service acknowledged, and that its pods do not hold afterwards.

    A Service is skipped if one of its workloads is in `reported`, which have a finding for a lost volume.
    """
    for traffic in analysis.services:
        if traffic.writes.lost and not any(each.workload.reported_as in reported for each in traffic.behind):
            keepers = [each for each in traffic.behind if each.volumes_before] or traffic.behind
            yield Finding(
                Effect.DATA_LOSS,
                keepers[0].workload.reported_as if keepers else traffic.service,
                f"Service {short(traffic.service)} acknowledged {count(traffic.writes.lost, 'write')} that "
                "none of its pods holds afterwards.",
                "Acknowledge a write only once it is on a volume that outlives the pod and its node.",
                service=traffic.service,
            )


def lost_cluster_api_objects(events: Sequence[Event]) -> Iterator[Finding]:
    """Report a Cluster API bootstrap cluster that was deleted before `clusterctl move` had run."""
    for event in events:
        if isinstance(event, ManagementLost):
            kinds = [count(number, kind) for kind, number in Counter(event.kinds).items()]
            yield Finding(
                Effect.DATA_LOSS,
                event.cluster,
                f"The bootstrap cluster was deleted before the move, and with it the Cluster "
                f"{event.cluster}: {count(len(event.kinds), 'object')} ({listing(kinds, most=len(kinds))}). "
                "The workloads keep running, but nothing can scale, upgrade or replace their machines.",
                "Run clusterctl move first, and delete the bootstrap cluster only once the Cluster and its "
                "Machines show in the target.",
            )


@dataclass
class _PodMoves:
    """The nodes on which one workload's pods ran, were deleted and started again."""

    # The node on which each pod last ran, by the pod's name.
    homes: dict[str, str] = field(default_factory=dict)
    # The nodes on which a pod was deleted, and those that were destroyed after a pod had run there.
    deleted_on: list[str] = field(default_factory=list)
    destroyed: list[str] = field(default_factory=list)
    # The nodes on which a pod started without the files that an earlier pod had written elsewhere.
    started_on: list[str] = field(default_factory=list)
    has_empty_dirs: bool = False

    def fate_of(self, place: str) -> str | None:
        """Say what happens to the files in a volume, as in "is destroyed with n1", or return None if kept.

        `place` describes the volume, as in "hostPath /mnt/db".
        """
        if self.destroyed and (place.startswith("hostPath") or not self.deleted_on):
            return f"is destroyed with {listing(self.destroyed)}"
        if not place.startswith("hostPath"):
            return f"is deleted with its pod on {listing(self.deleted_on)}" if self.deleted_on else None
        if self.deleted_on and self.started_on:
            return (
                f"is left behind on {listing(self.deleted_on)}, while a new pod starts without it on "
                f"{listing(self.started_on)}"
            )
        return None


def data_on_nodes(analysis: Analysis) -> Iterator[Remark]:
    """Report what pods lose of the files in their emptyDir and hostPath volumes.

    That is a finding where the volume is known to hold data, and an open question where it might. Other
    emptyDir volumes get one warning between them.
    """
    moves, scratch = _pod_moves(analysis), []
    for avail in analysis.workloads:
        own, workload = moves[avail.workload], avail.workload.reported_as
        image = image_of(avail)
        if analysis.watch and avail.desired == 0 and not avail.moves:
            # Someone has deleted the workload, and its files with it.
            continue
        if lost := [f"in {place} {fate}" for place in image.data if (fate := own.fate_of(place))]:
            whose = f"The data that {image.program or 'it'} keeps"
            yield remark("data-on-node", f"{whose} {', and that '.join(lost)}.", workload, _NODE_DATA_FIX)
        elif unsure := [f"to {place} {fate}" for place in image.may_be_data if (fate := own.fate_of(place))]:
            yield remark(
                "data-volume",
                f"What it writes {', and '.join(unsure)}. Nothing shows whether that is data or a cache.",
                workload,
                f"Annotate the workload with {DATA_VOLUMES}: none, or with the names of the volumes that "
                "hold data.",
            )
        elif own.has_empty_dirs and (own.deleted_on or own.destroyed) and avail.workload.must_stay_up:
            scratch.append(workload)
    if scratch:
        yield remark("empty-dir", f"The emptyDir volumes of {listing(sorted(scratch))} start empty again.")


def _pod_moves(analysis: Analysis) -> dict[Workload, _PodMoves]:
    found: dict[Workload, _PodMoves] = defaultdict(_PodMoves)
    hosted: dict[str, set[Workload]] = defaultdict(set)
    # A pod that is removed by scaling down does not count as a loss.
    shrunk = {
        each.workload: each for each in analysis.workloads if each.desired is not None and _shrank(each)
    }
    running, began = set(), False
    # A watched drain may delete its pods, and evict none.
    cordoned: set[str] = set()
    for event in analysis.events:
        began = began or isinstance(event, Began)
        if isinstance(event, NodeChanged) and analysis.watch:
            (cordoned.add if event.cordoned else cordoned.discard)(event.node)
        if isinstance(event, NodeChanged) and (event.gone or event.failure is Failure.LOST):
            for workload in hosted.pop(event.node, ()):
                found[workload].destroyed += [event.node] if began else []
        elif isinstance(event, PodChanged) and (event.ready or (_is_placed(event) and not began)):
            own = found[event.workload]
            # Each pod of a StatefulSet has files of its own. Other pods share what is on a node.
            former = own.homes.get(event.pod) if event.workload.kind == "StatefulSet" else None
            is_elsewhere = former != event.node if former else event.workload not in hosted[event.node]
            own.started_on += [event.node] if began and is_elsewhere else []
            own.homes[event.pod] = event.node
            own.has_empty_dirs |= any(each.startswith("emptyDir") for each in event.scratch)
            hosted[event.node].add(event.workload)
            running.add(event.uid)
        elif isinstance(event, PodChanged) and event.uid in running and (event.terminating or event.gone):
            running.remove(event.uid)
            avail = None if event.node in cordoned else shrunk.get(event.workload)
            if began and (avail is None or event.uid in avail.evicted_uids or event.uid in avail.forced):
                found[event.workload].deleted_on.append(event.node)
    return found


def _is_placed(pod: PodChanged) -> bool:
    """Return whether the pod is on a node and not terminating. It then has files there, ready or not."""
    return bool(pod.node) and not (pod.terminating or pod.gone)


def _shrank(avail: Availability) -> bool:
    """Return whether the workload was scaled down during the rehearsal."""
    return any(each.peak_ready > (avail.desired or 0) for each in avail.counts)
