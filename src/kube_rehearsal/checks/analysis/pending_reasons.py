"""Why a workload's pods were kept waiting, and what would let them through."""

import itertools
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

from kube_rehearsal.checks.analysis.availability import Availability, ended_at, since_began
from kube_rehearsal.checks.placement_advice import placement_fix, why_unplaced
from kube_rehearsal.checks.webhook_advice import WebhookAdvice
from kube_rehearsal.model.events import Event, NodeChanged, PendingReason, PodChanged, PodHeldUp
from kube_rehearsal.model.workloads import Workload

_AT_CREATION = (
    PendingReason.WEBHOOK,
    PendingReason.QUOTA,
    PendingReason.ADMISSION,
    PendingReason.PREDECESSOR,
)
# Waiting for a predecessor is a symptom of what hinders that pod, and a failing pod failed before too.
# A volume that cannot be read is the cause, whatever else the pod waits for.
_WEIGHT = {PendingReason.PREDECESSOR: -2, PendingReason.FAILING: -1, PendingReason.VOLUME_UNREADABLE: 1}


@dataclass(frozen=True)
class Reason:
    # A clause, without capital or full stop.
    cause: str
    # Empty for a wait that there is no avoiding.
    fix: str


@dataclass
class _Spell:
    event: PodHeldUp
    first: int
    last: int
    until: float


class PendingReasons:
    def __init__(self, events: Sequence[Event], courses: Mapping[Workload, Availability]) -> None:
        self._events, self.courses = events, courses
        self._spells: dict[Workload, list[_Spell]] = defaultdict(list)
        ongoing: dict[Workload, dict[tuple[str, bool], _Spell]] = defaultdict(dict)
        known_pods: set[str] = set()
        end = ended_at(events)
        for position, event in enumerate(events):
            if not isinstance(event, PodHeldUp | PodChanged):
                continue
            current = ongoing[event.workload]
            # A spell under the empty name is one of the workload's controller.
            for key in itertools.product({event.pod, ""}, (False, True)):
                if (spell := current.get(key)) and _ends(spell.event, event, known_pods):
                    spell.last, spell.until = position, event.at
                    del current[key]
            if isinstance(event, PodChanged):
                known_pods.add(event.uid)
            else:
                current[_subject(event)] = _Spell(event, position, len(events), end)
                self._spells[event.workload].append(current[_subject(event)])

    def at(self, position: int | None, workloads: Iterable[Workload]) -> Reason | None:
        """What was in the way at one point of the history; with None, at its end."""
        moment = len(self._events) - 1 if position is None else position
        spells = [
            each
            for workload in workloads
            for each in self._spells[workload]
            if each.first <= moment < each.last
        ]
        spell = max(spells, key=lambda each: (_WEIGHT.get(each.event.hindrance, 0), each.first), default=None)
        return self._reason(spell.event) if spell else None

    def longest(self, first: int, last: int, workload: Workload) -> Reason | None:
        """What was in the way for the longest time between two points of the history."""
        spells = [
            each
            for each in self._spells[workload]
            if each.first < last
            and each.last > first
            and each.until > each.event.at
            # A pod that was failing already is not what the workload was waiting for.
            and not (each.event.hindrance is PendingReason.FAILING and each.first < first)
        ]
        spell = max(
            spells,
            key=lambda each: (_WEIGHT.get(each.event.hindrance, 0), each.until - each.event.at),
            default=None,
        )
        if spell and spell.event.hindrance is PendingReason.VOLUME_IN_USE and spell.last <= last:
            # The disk did follow its pod.
            return Reason(cause_of(spell.event), "")
        return self._reason(spell.event) if spell else None

    @cached_property
    def webhooks(self) -> WebhookAdvice:
        return WebhookAdvice(self._events, self.courses.values())

    @cached_property
    def _node_groups(self) -> tuple[dict[str, str], dict[str, str]]:
        """The group of each node that was there before the upgrade, and of each node at any time."""
        before = self._events[: len(self._events) - len(since_began(self._events))]
        first, every = (
            {each.node: each.group for each in part if isinstance(each, NodeChanged)}
            for part in (before, self._events)
        )
        return first, every

    def _successors(self, course: Availability) -> set[str]:
        """The new nodes of the groups that the workload had to leave, and the nodes of new groups."""
        first, every = self._node_groups
        left = {every.get(each.node) for each in course.evictions}
        left |= {every.get(each.node) for each in course.forced.values()}
        unrelated = set(first.values()) - left
        return {node for node, group in every.items() if node not in first and group not in unrelated}

    def _reason(self, event: PodHeldUp) -> Reason:
        if event.hindrance is PendingReason.UNSCHEDULABLE:
            course = self.courses.get(event.workload) or Availability(event.workload)
            fix = placement_fix(event, self._successors(course), ran_before=course.before > 0)
        elif event.hindrance is PendingReason.WEBHOOK:
            fix = self.webhooks.fix(event.detail)
        else:
            fix = _fix(event)
        return Reason(cause_of(event), fix)


def _subject(event: PodHeldUp) -> tuple[str, bool]:
    """A pod waits for one thing at a time, but its volume may be unreadable all the while."""
    return event.pod, event.hindrance is PendingReason.VOLUME_UNREADABLE


def _ends(hindered: PodHeldUp, event: PodHeldUp | PodChanged, known_pods: set[str]) -> bool:
    if isinstance(event, PodHeldUp):
        return _subject(event) == _subject(hindered)
    if hindered.hindrance in _AT_CREATION:
        return event.uid not in known_pods
    if hindered.hindrance in (PendingReason.TOLERATING, PendingReason.NOT_MOVED) and event.terminating:
        return event.pod == hindered.pod
    placed = hindered.hindrance is PendingReason.UNSCHEDULABLE and bool(event.node)
    return event.pod == hindered.pod and (placed or event.ready or event.gone)


def cause_of(event: PodHeldUp) -> str:
    """Why the pod waits, as a clause."""
    pod, detail = short(event.pod), event.detail
    match event.hindrance:
        case PendingReason.UNSCHEDULABLE:
            return why_unplaced(event)
        case PendingReason.WEBHOOK | PendingReason.QUOTA | PendingReason.ADMISSION:
            return f"no new pod can be created: {detail}"
        case PendingReason.VOLUME_IN_USE:
            return f"the new pod has to wait while {detail}"
        case PendingReason.FAILING if detail.startswith("on "):
            return f"its pod {pod} never gets ready {detail}, as was stated of it"
        case PendingReason.FAILING:
            return f"its pod {pod} never gets ready, as the dump shows of it or of the pod it replaces"
        case PendingReason.NOT_STARTING:
            return f"its pod {pod} does not get ready ({detail})"
        case PendingReason.TOLERATING | PendingReason.VOLUME_UNREADABLE:
            return detail
        case PendingReason.NOT_MOVED:
            return f"Kubernetes moves no pod off {detail}"
        case PendingReason.HANGING:
            return (
                f"its pod {pod} stays Terminating on {detail}, which is down, and is not replaced before it "
                "is gone"
            )
        case PendingReason.VOLUME_HELD:
            return f"the new pod has to wait while {detail}, which is down and cannot let go of it"
        case PendingReason.PREDECESSOR:
            return f"the StatefulSet makes no further pod until {detail} is ready"


def _fix(event: PodHeldUp) -> str:
    """For the hindrances whose fix depends on nothing else in the history."""
    fence = "is known to be off, mark it out of service, and then delete its Node."
    match event.hindrance:
        case PendingReason.QUOTA if "must specify" in event.detail:
            return "Give the pods the requests and limits that the ResourceQuota demands."
        case PendingReason.QUOTA:
            return "Raise the ResourceQuota."
        case PendingReason.VOLUME_IN_USE:
            return "Give each pod a volume of its own: a ReadWriteOnce volume is on one node at a time."
        case PendingReason.FAILING if event.detail.startswith("on "):
            return "Make the workload run on the new nodes first, or roll back while the old ones are there."
        case PendingReason.FAILING:
            return "Fix the failing pods first."
        case PendingReason.NOT_STARTING:
            return "Look at the events in the report, or run with --keep and look at the pod's log."
        # A StatefulSet does not replace a pod that is only told to go, however soon that is.
        case PendingReason.TOLERATING if event.workload.kind != "StatefulSet":
            return "A lower tolerationSeconds on the pod shortens the wait."
        case PendingReason.TOLERATING | PendingReason.VOLUME_HELD:
            return f"Once that node {fence}"
        case PendingReason.HANGING:
            return f"Once {event.detail} {fence}"
        case PendingReason.NOT_MOVED:
            return "Bring the machines back, or repair the control plane and delete their Nodes."
        case PendingReason.VOLUME_UNREADABLE:
            return "Keep replicas of the volume on nodes that do not fail together."
        case PendingReason.PREDECESSOR:
            return f"Get {event.detail} ready, or recreate the set with podManagementPolicy: Parallel."
        case _:
            return "Change the pod template, or the rule that refuses it."


def short(key: str) -> str:
    """An object's name without its namespace."""
    return key.rpartition("/")[2]
