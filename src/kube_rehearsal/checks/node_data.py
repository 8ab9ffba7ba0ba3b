"""What becomes of the files that pods keep on their nodes, in emptyDir and hostPath volumes."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from kube_rehearsal.checks.analysis.availability import Availability
from kube_rehearsal.model.annotations import DATA_VOLUMES
from kube_rehearsal.model.events import Began, Event, NodeChanged, PodChanged
from kube_rehearsal.model.failures import Failure
from kube_rehearsal.model.known_images import ImageFacts
from kube_rehearsal.model.outcomes import Remark, remark
from kube_rehearsal.model.wording import listing
from kube_rehearsal.model.workloads import Workload

_FIX = (
    "Keep the data on a PersistentVolumeClaim of a network disk, and copy it there before the upgrade. If it "
    f"is only a cache or a copy, annotate the workload with {DATA_VOLUMES}: none."
)


@dataclass
class _Moves:
    """Each list has names of nodes."""

    # Where its pods have run, by their names.
    homes: dict[str, str] = field(default_factory=dict)
    # The nodes on which a pod was deleted, and those that were destroyed after a pod had run there.
    deleted_on: list[str] = field(default_factory=list)
    destroyed: list[str] = field(default_factory=list)
    # Those where a pod started afresh, in place of one that had run on another.
    started_on: list[str] = field(default_factory=list)
    has_empty_dirs: bool = False

    def fate_of(self, place: str) -> str | None:
        """What happens to the files there, as a clause, or None if they stay with the workload."""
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


def data_on_nodes(events: Sequence[Event], traced: Sequence[Availability]) -> Iterator[Remark]:
    moves, scratch = _moves(events, traced), []
    for course in traced:
        own, workload = moves[course.workload], course.workload.reported_as
        image = course.survey.image if course.survey else ImageFacts()
        if lost := [f"in {place} {fate}" for place in image.data if (fate := own.fate_of(place))]:
            whose = f"The data that {image.program or 'it'} keeps"
            yield remark("data-on-node", f"{whose} {', and that '.join(lost)}.", workload, _FIX)
        elif unsure := [f"to {place} {fate}" for place in image.may_be_data if (fate := own.fate_of(place))]:
            yield remark(
                "data-volume",
                f"What it writes {', and '.join(unsure)}. Nothing shows whether that is data or a cache.",
                workload,
                f"Annotate the workload with {DATA_VOLUMES}: none, or with the names of the volumes that "
                "hold data.",
            )
        elif own.has_empty_dirs and (own.deleted_on or own.destroyed) and course.workload.must_stay_up:
            scratch.append(workload)
    if scratch:
        yield remark("empty-dir", f"The emptyDir volumes of {listing(sorted(scratch))} start empty again.")


def _moves(events: Sequence[Event], traced: Sequence[Availability]) -> dict[Workload, _Moves]:
    found: dict[Workload, _Moves] = defaultdict(_Moves)
    hosted: dict[str, set[Workload]] = defaultdict(set)
    # Pods that scaling down removes are no loss.
    shrunk = {each.workload: each for each in traced if each.desired is not None and _shrank(each)}
    running, began = set(), False
    for event in events:
        began = began or isinstance(event, Began)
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
            course = shrunk.get(event.workload)
            if began and (course is None or event.uid in course.evicted_uids or event.uid in course.forced):
                found[event.workload].deleted_on.append(event.node)
    return found


def _is_placed(pod: PodChanged) -> bool:
    """A pod that is not ready to begin with has its files on the node all the same."""
    return bool(pod.node) and not (pod.terminating or pod.gone)


def _shrank(course: Availability) -> bool:
    return any(each.strength > (course.desired or 0) for each in course.counts)
