"""Why a workload's pods were kept waiting, and what would let them through."""

import itertools
import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from kube_rehearsal.checks.courses import ended_at
from kube_rehearsal.model.events import Event, Hindered, Hindrance, PodChanged
from kube_rehearsal.model.placement import Barrier, Obstacle
from kube_rehearsal.model.wording import listing
from kube_rehearsal.model.workloads import Workload

# The further a pod gets on some node, the more that node's obstacle tells.
_MOST_TELLING = (
    Barrier.NEIGHBOURS,
    Barrier.ROOM,
    Barrier.VOLUME,
    Barrier.TAINT,
    Barrier.LABEL,
    Barrier.OUT_OF_SERVICE,
)
_AT_CREATION = (Hindrance.WEBHOOK, Hindrance.QUOTA, Hindrance.ADMISSION, Hindrance.PREDECESSOR)
# Waiting for a predecessor is a symptom of what hinders that pod, and a failing pod failed before too.
# A volume that cannot be read is the cause, whatever else the pod waits for.
_WEIGHT = {Hindrance.PREDECESSOR: -2, Hindrance.FAILING: -1, Hindrance.VOLUME_UNREADABLE: 1}
# Words of the scheduler's for what `obstacle` does not look at, and for the rules between pods.
_OTHER_COMPLAINTS = re.compile(r"persistent ?volume|scheduling gates|max volume count", re.IGNORECASE)
_NEIGHBOUR_COMPLAINTS = re.compile(r"affinity rules|topology spread|free ports")


@dataclass(frozen=True)
class Reason:
    # A clause, without capital or full stop.
    cause: str
    # Empty for a wait that there is no avoiding.
    fix: str


@dataclass
class _Spell:
    event: Hindered
    first: int
    last: int
    until: float


class Hindrances:
    def __init__(self, events: Sequence[Event]) -> None:
        self._spells: dict[Workload, list[_Spell]] = defaultdict(list)
        ongoing: dict[Workload, dict[tuple[str, bool], _Spell]] = defaultdict(dict)
        known_pods: set[str] = set()
        end = ended_at(events)
        for position, event in enumerate(events):
            if not isinstance(event, Hindered | PodChanged):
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
        self._length = len(events)

    def at(self, position: int | None, workloads: Iterable[Workload]) -> Reason | None:
        """What was in the way at one point of the history; with None, at its end."""
        moment = self._length - 1 if position is None else position
        spells = [
            each
            for workload in workloads
            for each in self._spells[workload]
            if each.first <= moment < each.last
        ]
        spell = max(spells, key=lambda each: (_WEIGHT.get(each.event.hindrance, 0), each.first), default=None)
        return explain(spell.event) if spell else None

    def longest(self, first: int, last: int, workload: Workload) -> Reason | None:
        """What was in the way for the longest time between two points of the history."""
        spells = [
            each
            for each in self._spells[workload]
            if each.first < last
            and each.last > first
            and each.until > each.event.at
            # A pod that was failing already is not what the workload was waiting for.
            and not (each.event.hindrance is Hindrance.FAILING and each.first < first)
        ]
        spell = max(
            spells,
            key=lambda each: (_WEIGHT.get(each.event.hindrance, 0), each.until - each.event.at),
            default=None,
        )
        if spell and spell.event.hindrance is Hindrance.VOLUME_IN_USE and spell.last <= last:
            # The disk did follow its pod.
            return Reason(explain(spell.event).cause, "")
        return explain(spell.event) if spell else None


def _subject(event: Hindered) -> tuple[str, bool]:
    """A pod waits for one thing at a time, but its volume may be unreadable all the while."""
    return event.pod, event.hindrance is Hindrance.VOLUME_UNREADABLE


def _ends(hindered: Hindered, event: Hindered | PodChanged, known_pods: set[str]) -> bool:
    if isinstance(event, Hindered):
        return _subject(event) == _subject(hindered)
    if hindered.hindrance in _AT_CREATION:
        return event.uid not in known_pods
    if hindered.hindrance in (Hindrance.TOLERATING, Hindrance.NOT_MOVED) and event.terminating:
        return event.pod == hindered.pod
    placed = hindered.hindrance is Hindrance.UNSCHEDULABLE and bool(event.node)
    return event.pod == hindered.pod and (placed or event.ready or event.gone)


def explain(event: Hindered) -> Reason:
    match event.hindrance:
        case Hindrance.UNSCHEDULABLE:
            return _unschedulable(event)
        case Hindrance.WEBHOOK:
            return Reason(
                f"no new pod can be created: {event.detail}",
                "Run the webhook on 2 replicas under a PodDisruptionBudget, and exempt its own namespace "
                "with a namespaceSelector.",
            )
        case Hindrance.QUOTA:
            return Reason(
                f"no new pod can be created: {event.detail}",
                "Raise the ResourceQuota, or give the pods the requests and limits that it demands.",
            )
        case Hindrance.ADMISSION:
            return Reason(
                f"no new pod can be created: {event.detail}",
                "Change the pod template, or the rule that refuses it.",
            )
        case Hindrance.VOLUME_IN_USE:
            return Reason(
                f"the new pod has to wait while {event.detail}",
                "Give each pod a volume of its own: a ReadWriteOnce volume is on one node at a time.",
            )
        case Hindrance.FAILING if event.detail.startswith("on "):
            return Reason(
                f"its pod {short(event.pod)} never gets ready {event.detail}, as was stated of it",
                "Mend the workload on the new nodes first, or roll back while the old ones are there.",
            )
        case Hindrance.FAILING:
            return Reason(
                f"its pod {short(event.pod)} never gets ready, as the dump shows of it or of the pod it "
                "replaces",
                "Mend the failing pods first.",
            )
        case Hindrance.NOT_STARTING:
            return Reason(
                f"its pod {short(event.pod)} does not get ready ({event.detail})",
                "Look at the events in the report, or run with --keep and look at the pod's log.",
            )
        case Hindrance.TOLERATING:
            return Reason(event.detail, "A lower tolerationSeconds on the pod shortens the wait.")
        case Hindrance.NOT_MOVED:
            return Reason(
                f"Kubernetes moves no pod off {event.detail}",
                "Bring the machines back, or mend the control plane and delete their Nodes.",
            )
        case Hindrance.HANGING:
            return Reason(
                f"its pod {short(event.pod)} stays Terminating on {event.detail}, which is down, and is not "
                "replaced before it is gone",
                f"Once {event.detail} is known to be off, mark it out of service, and then delete its Node.",
            )
        case Hindrance.VOLUME_HELD:
            return Reason(
                f"the new pod has to wait while {event.detail}, which is down and cannot let go of it",
                "Once that node is known to be off, mark it out of service, and then delete its Node.",
            )
        case Hindrance.VOLUME_UNREADABLE:
            return Reason(
                event.detail, "Keep three replicas of the volume, on nodes that do not fail together."
            )
        case Hindrance.PREDECESSOR:
            return Reason(
                f"the StatefulSet makes no further pod until {event.detail} is ready",
                f"Mend {event.detail}, or set podManagementPolicy: Parallel.",
            )


def _unschedulable(event: Hindered) -> Reason:
    ranked = sorted(event.obstacles, key=lambda each: _MOST_TELLING.index(each[0].barrier))
    if not ranked or not _explains(ranked[0][0], event.detail):
        said = event.detail.rstrip(".") or ("the scheduler gives no reason" if ranked else "there is no node")
        if "scheduling gates" in said:
            return Reason(f"a new pod is not placed ({said})", "Remove the pod's schedulingGates.")
        about_volumes = _OTHER_COMPLAINTS.search(said)
        fix = "Provide a volume that the pod can use." if about_volumes else "Add a node that suits the pod."
        return Reason(f"a new pod fits no node ({said})", fix)
    clauses = "; ".join(_clause(obstacle, nodes) for obstacle, nodes in ranked[:4])
    cordoned = any(obstacle == Obstacle(Barrier.OUT_OF_SERVICE, "cordoned") for obstacle, _ in ranked)
    return Reason(f"a new pod fits no node ({clauses})", _fix(ranked[0][0], cordoned))


def _explains(obstacle: Obstacle, said: str) -> bool:
    """The rules between pods are blamed only for want of anything else, so the scheduler may know better."""
    if obstacle.barrier is not Barrier.NEIGHBOURS:
        return True
    contradicted = _OTHER_COMPLAINTS.search(said) and not _NEIGHBOUR_COMPLAINTS.search(said)
    return bool(obstacle.detail) and not contradicted


def _clause(obstacle: Obstacle, nodes: Sequence[str]) -> str:
    names, one = listing(nodes, most=4), len(nodes) == 1
    match obstacle.barrier:
        case Barrier.LABEL:
            return f"{names} {'lacks' if one else 'lack'} the label {obstacle.detail}"
        case Barrier.TAINT:
            return f"it does not tolerate the taint {obstacle.detail} on {names}"
        case Barrier.VOLUME:
            return f"its {obstacle.detail}, which rules out {names}"
        case Barrier.ROOM:
            return f"{names} {'has' if one else 'have'} no room for {obstacle.detail}"
        case Barrier.NEIGHBOURS:
            return f"its {obstacle.detail} rules out {names}"
        case Barrier.OUT_OF_SERVICE:
            return f"{names} {'is' if one else 'are'} {obstacle.detail}"


def _fix(obstacle: Obstacle, cordoned: bool) -> str:
    when = " before the drain" if cordoned else ""
    match obstacle.barrier:
        case Barrier.LABEL if obstacle.detail.startswith("kubernetes.io/hostname="):
            return (
                "It is pinned to one node by name, and is down while that is. Keep the node, or lift the pin."
            )
        case Barrier.LABEL:
            what = "labels that match" if " " in obstacle.detail else "the label"
            return (
                f"Give {what} {obstacle.detail} to nodes that stay in service, in their group's definition."
            )
        case Barrier.TAINT:
            return f"Tolerate the taint {obstacle.detail}, or add nodes without it."
        case Barrier.VOLUME if "zone" in obstacle.detail.partition(" needs ")[2]:
            return f"Keep a suitable node in service with {obstacle.detail.partition(' needs ')[2]}."
        case Barrier.VOLUME:
            return (
                "Move the data to a volume that other nodes can reach. If its node is gone for good, delete "
                "the claim and the pod."
            )
        case Barrier.ROOM:
            return f"Add a node with room for {obstacle.detail}{when}."
        case Barrier.NEIGHBOURS if (
            cordoned and "spread" in obstacle.detail and "Honor" not in obstacle.detail
        ):
            return (
                "Set nodeTaintsPolicy: Honor on the spread constraint, so that it does not count "
                "cordoned nodes."
            )
        case Barrier.NEIGHBOURS:
            return f"Add a node that meets the rule{when}, or make the rule a preference."
        case Barrier.OUT_OF_SERVICE:
            return "Add a node before the drain, as the surge strategy does." if cordoned else "Add a node."


def short(key: str) -> str:
    """An object's name without its namespace."""
    return key.rpartition("/")[2]
