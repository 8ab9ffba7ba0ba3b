"""Words the status of a watched upgrade, for both the live screen and the plain lines."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from kube_rehearsal.checks.analysis.pending_reasons import short
from kube_rehearsal.checks.live_status import LiveStatus, NodePhase, NodeStatus, ProbeStatus
from kube_rehearsal.model.events import DrainHeld, Refusal
from kube_rehearsal.model.result import CLUSTER, Ending
from kube_rehearsal.model.watching import Concern
from kube_rehearsal.model.wording import count, duration, listing, printable
from kube_rehearsal.report.drain_commands import Command, Kubectl, Remedy, remedy_for

_TERMINATING = (Refusal.FINALIZER, Refusal.DEAD_NODE, Refusal.SLOW)
_AT_THE_DEADLINE = {
    Ending.STALLED: "stops waiting",
    Ending.FAILED: "fails the upgrade",
    Ending.QUARANTINED: "quarantines the node on its old version",
    Ending.DELETED: "deletes the pod",
    Ending.TERMINATED: "shuts the machine down under the pod",
}


def as_text(words: str) -> str:
    """Return the words as one line that holds nothing on which a terminal would act."""
    words = printable(words)
    if words.isprintable():
        return words
    return "".join(each if each.isprintable() else " " if each.isspace() else "\ufffd" for each in words)


def elapsed(seconds: float) -> str:
    """Word a time that is still running, in whole seconds."""
    whole = max(int(seconds), 0)
    return duration(whole - whole % 60 if whole >= 3600 else whole)


@dataclass(frozen=True)
class StuckDrain:
    """The pods that hold drains for one reason, and that one command would free."""

    # The one whose deadline is nearest comes first.
    holds: Sequence[DrainHeld]
    remedy: Remedy | None

    @property
    def nodes(self) -> str:
        return listing((each.hold.node for each in self.holds), 3)

    @property
    def pods(self) -> str:
        pods = [each.hold.pod for each in self.holds]
        return f"{'pod' if len(pods) == 1 else 'pods'} {listing(pods, 3)}"

    @property
    def since(self) -> float:
        return min(each.hold.at for each in self.holds)

    @property
    def inferred(self) -> str:
        if self.holds[0].hold.refusal in _TERMINATING:
            return "This is inferred: the API does not show what a drain waits for."
        return "This is inferred: the API keeps no trace of a refused eviction."

    def cause(self, status: LiveStatus) -> str:
        return status.why_held(self.holds[0].hold)

    def awaited(self, status: LiveStatus, kubectl: Kubectl) -> tuple[str, Command] | None:
        """Name what a budget is waiting for, with the command that shows why it is missing."""
        hold = self.holds[0].hold
        lacks_pods = any(each.healthy < each.expected for each in hold.budgets)
        if not (hold.pod_ready and lacks_pods and hold.refusal is Refusal.BUDGET):
            return None
        if pod := status.awaited_pod(hold):
            words = f"It waits for {short(pod.pod)}, which is {'not ready' if pod.node else 'Pending'}."
            return f"{words} Look at it:", kubectl.on_pod("describe", pod.pod)
        events = kubectl.command("get", "events", "--field-selector=reason=FailedCreate", beside=hold.pod)
        return "It waits for a pod that has not been created. Look at why:", events

    def deadline(self, now: float) -> str:
        held = self.holds[0]
        by, then = held.hold.by, _AT_THE_DEADLINE[held.hold.ending]
        if held.deadline is None and held.hold.ending is not Ending.STALLED:
            return f"The drain may not have begun. {duration(held.hold.waited)} after it does, {by} {then}."
        if held.hold.refusal is Refusal.NO_CONTROLLER and held.deadline is None:
            return "There is no deadline, but a kubectl drain that has given up must be run again."
        if held.deadline is None:
            return f"There is no deadline: {by} waits for ever, unless it was given a timeout."
        if held.deadline < now:
            return f"The deadline passed {elapsed(now - held.deadline)} ago, at which {by} {then}."
        return f"In {elapsed(held.deadline - now)}, {by} {then}."


def stuck_drains(status: LiveStatus, holds: Iterable[DrainHeld], kubectl: Kubectl) -> list[StuckDrain]:
    """Group the holds that are stuck by what would free them. The nearest deadline comes first."""
    alike: dict[Remedy | tuple[str, str], list[DrainHeld]] = defaultdict(list)
    stuck = (each for each in holds if each.is_stuck)
    for held in sorted(stuck, key=lambda each: (each.deadline is None, each.deadline, each.hold.at)):
        remedy = remedy_for(held.hold, status.availability(held.hold.workload), kubectl)
        alike[remedy or (held.hold.node, held.hold.pod)].append(held)
    return [StuckDrain(group, key if isinstance(key, Remedy) else None) for key, group in alike.items()]


def waiting_drains(holds: Sequence[DrainHeld]) -> str:
    """Say in one line what the drains that are not stuck are waiting for."""
    nodes = list(dict.fromkeys(each.hold.node for each in holds))
    subject = f"{nodes[0]} waits" if len(nodes) == 1 else f"{len(nodes)} drains wait"
    awaited = (
        f"a new pod of {hold.workload.key}" if hold.refusal is Refusal.BUDGET else f"{hold.pod} to leave"
        for hold in (each.hold for each in holds)
    )
    return f"{subject} for {listing(awaited, 3)}."


def phase_of(node: NodeStatus, status: LiveStatus) -> str:
    if node.phase in (NodePhase.DRAINING, NodePhase.STUCK):
        return f"{node.phase}, {count(status.pods_left(node.latest.node), 'pod')} left"
    return node.phase


def nodes_upgraded(status: LiveStatus) -> tuple[int, int]:
    """Return how many nodes are on the new version, and how many there are."""
    present = [each for each in status.nodes.values() if not each.latest.gone]
    return sum(each.is_upgraded for each in present), len(present)


def control_plane(status: LiveStatus) -> str:
    was = f" (was {status.first_version})" if status.first_version != status.version else ""
    return f"{status.version}{was}" if status.version else "not known"


def requests_of(probe: ProbeStatus) -> str:
    return f"{probe.failed} of {count(probe.sent, 'request')} failed"


def concern_text(concern: Concern) -> str:
    is_named = concern.subject == CLUSTER or concern.subject.removeprefix("node/") in concern.message
    return concern.message if is_named else f"{concern.subject}: {concern.message}"
