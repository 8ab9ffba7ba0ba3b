"""Chooses the kubectl command that would free a stuck drain, and says what it costs. Nothing here runs one.

The least harmful command that works is chosen: more replicas, then a looser budget, then deleting the pod.
"""

import json
import math
import re
import shlex
from dataclasses import dataclass
from itertools import pairwise

from kube_rehearsal.checks.analysis.availability import Availability
from kube_rehearsal.checks.analysis.pending_reasons import short
from kube_rehearsal.checks.analysis.replicas import needed_by, scaling_limit_of
from kube_rehearsal.model.events import Held, PdbStatus, Refusal
from kube_rehearsal.model.wording import count

# The words of a command, not yet quoted.
Command = tuple[str, ...]

_SCALABLE = ("Deployment", "StatefulSet", "ReplicaSet", "ReplicationController")
# Under a high percentage, a budget lets a pod go only with many more replicas, which may not find room.
_MOST_ADDED = 2
_MARK = re.compile(r"the (annotation|label) ([\w./-]+)")
_OUT_OF_SERVICE = "node.kubernetes.io/out-of-service=nodeshutdown:NoExecute"
_CONTINUED = " \\"
_FLAGS_WITH_A_VALUE = ("--kubeconfig", "--context", "-n", "-p")


@dataclass(frozen=True)
class Kubectl:
    """Builds commands for the watched cluster, whichever context is the current one where they are run."""

    context: str
    kubeconfig: str | None = None

    def command(self, *words: str, beside: str = "") -> Command:
        """Return a command for the namespace of the object whose key is `beside`."""
        namespace = beside.rpartition("/")[0]
        return (
            "kubectl",
            *(("--kubeconfig", self.kubeconfig) if self.kubeconfig else ()),
            *("--context", self.context),
            *(("-n", namespace) if namespace else ()),
            *words,
        )

    def on_pod(self, verb: str, pod: str, *words: str) -> Command:
        return self.command(verb, "pod", short(pod), *words, beside=pod)


@dataclass(frozen=True)
class Remedy:
    # What the command does and what it costs, in sentences. It must be shown wherever the command is.
    effect: str
    command: Command


def remedy_for(hold: Held, avail: Availability, kubectl: Kubectl) -> Remedy | None:
    """Return what would make the held pod leave its node, or None if no one command would."""
    match hold.refusal:
        case Refusal.BUDGET if hold.budgets:
            return _for_a_budget(hold, hold.budgets[0], avail, kubectl)
        case Refusal.SPARED if mark := _MARK.match(hold.detail):
            verb = "annotate" if mark[1] == "annotation" else "label"
            if hold.workload.kind == "Node":
                command = kubectl.command(verb, "node", hold.node, f"{mark[2]}-")
                return Remedy(f"Take the {mark[1]} off, so that the node's pods are evicted.", command)
            effect = f"Take the {mark[1]} off, so that the pod is evicted. {_cost(hold, avail)}"
            return Remedy(effect, kubectl.on_pod(verb, hold.pod, f"{mark[2]}-"))
        case Refusal.OPERATOR:
            return _past_an_operator(hold, hold.fix, avail, kubectl)
        case Refusal.OTHER:
            effect = (
                f"If the drain has stopped, start it again. Otherwise delete the pod. {_cost(hold, avail)}"
            )
            return Remedy(effect, kubectl.on_pod("delete", hold.pod))
        case Refusal.OVERLAPPING_BUDGETS | Refusal.NO_CONTROLLER | Refusal.SPARED:
            return _deletion(hold, avail, kubectl)
        case Refusal.FINALIZER if hold.detail:
            patch = _merge_patch({"metadata": {"finalizers": None}})
            effect = "Remove the pod's finalizers. Whatever they were to clean up is left behind."
            return Remedy(effect, kubectl.on_pod("patch", hold.pod, *patch))
        case Refusal.FINALIZER:
            effect = "Delete the pod by force, but only if its containers have stopped, or it may run twice."
            return Remedy(effect, kubectl.on_pod("delete", hold.pod, "--force", "--grace-period=0"))
        case Refusal.DEAD_NODE:
            # Unlike deleting one pod by force, this frees all of the node's pods and detaches their volumes.
            effect = (
                "Only if the machine is off, mark the node out of service. If it still runs, its pods run "
                "twice, which can corrupt their data. Take the taint off if the node comes back."
            )
            return Remedy(effect, kubectl.command("taint", "node", hold.node, _OUT_OF_SERVICE))
        case Refusal.SLOW:
            effect = "Cut the pod's grace period short. It loses the work that it has not finished."
            return Remedy(effect, kubectl.on_pod("delete", hold.pod, "--now", "--wait=false"))
        case _:
            return None


def _for_a_budget(hold: Held, budget: PdbStatus, avail: Availability, kubectl: Kubectl) -> Remedy:
    def patched(spec: dict[str, object]) -> Command:
        return kubectl.command("patch", "pdb", budget.name, *_merge_patch({"spec": spec}), beside=hold.pod)

    if budget.holds or budget.depends_on:
        # The operator would undo a change of its budget.
        return _past_an_operator(hold, budget.fix, avail, kubectl)
    if not hold.pod_ready:
        effect = "Let the budget give up pods that are not ready. No ready pod is lost."
        return Remedy(effect, patched({"unhealthyPodEvictionPolicy": "AlwaysAllow"}))
    if replicas := _replicas_that_spare_one(budget, avail):
        name = f"{avail.workload.kind.lower()}/{short(avail.workload.key)}"
        # With --current-replicas, a command that is copied too late fails, and cannot scale anything down.
        sizes = (f"--current-replicas={avail.desired}", f"--replicas={replicas}")
        effect = f"Run {replicas} replicas, which keeps it up. An autoscaler or GitOps may scale it back."
        return Remedy(effect, kubectl.command("scale", name, *sizes, beside=hold.pod))
    is_worked_out = bool(budget.expected) and not budget.error
    if is_worked_out and budget.healthy > budget.needed:
        return _deletion(hold, avail, kubectl)
    healthy = budget.healthy if is_worked_out else avail.ready
    effect = f"Loosen the budget, and put {budget.rule} back afterwards. {_cost(hold, avail)}"
    unset = {} if budget.rule.startswith("minAvailable") else {"maxUnavailable": None}
    return Remedy(effect, patched({"minAvailable": max(healthy - 1, 0), **unset}))


def _replicas_that_spare_one(budget: PdbStatus, avail: Availability) -> int | None:
    """Return the replica count at which the budget allows an eviction, or None if scaling is no way out."""
    workload, (key, _, value) = avail.workload, budget.rule.partition(": ")
    # An operator would scale its workload back.
    can_scale = workload.kind in _SCALABLE and workload.key == workload.reported_as
    if not (can_scale and avail.desired and key == "minAvailable") or scaling_limit_of(avail):
        return None
    # While a pod is missing, a further one would most likely meet the same fate.
    if budget.error or not avail.desired <= budget.expected <= min(budget.healthy, budget.needed):
        return None
    for added in range(1, _MOST_ADDED + 1):
        pods = budget.expected + added
        needed = math.ceil(int(value[:-1]) * pods / 100) if value.endswith("%") else budget.needed
        if pods > needed:
            return avail.desired + added
    return None


def _past_an_operator(hold: Held, advice: str, avail: Availability, kubectl: Kubectl) -> Remedy:
    last_resort = "As a last resort, delete the pod, although its operator has not agreed."
    effect = f"{advice} {last_resort} {_cost(hold, avail)}".strip()
    return Remedy(effect, kubectl.on_pod("delete", hold.pod))


def _deletion(hold: Held, avail: Availability, kubectl: Kubectl) -> Remedy:
    return Remedy(f"Delete the pod. {_cost(hold, avail)}", kubectl.on_pod("delete", hold.pod))


def _cost(hold: Held, avail: Availability) -> str:
    """Say what it does to the workload if the held pod goes now."""
    workload, left = hold.workload, avail.ready - 1
    if workload.kind == "Pod" or hold.refusal is Refusal.NO_CONTROLLER:
        return f"This takes {workload.key} down for good, as nothing replaces it."
    if workload.kind == "Job":
        return f"This interrupts the Job {workload.key}."
    if not hold.pod_ready:
        return "It is not ready, so no ready pod is lost."
    if left < needed_by(avail):
        return f"This takes {workload.key} down until a new pod is ready."
    return f"This leaves {workload.key} with {count(left, 'ready pod')}."


def _merge_patch(patch: object) -> Command:
    return "--type=merge", "-p", json.dumps(patch, separators=(",", ":"))


def one_line(command: Command) -> str:
    return " ".join(map(_quoted, command))


def shell_lines(command: Command, width: int, indent: str = "") -> list[str]:
    """Break a command into lines of at most `width` columns, which a shell reads as that same command.

    Each line but the last ends in a backslash, so a copy that lacks the end does not run.
    """
    if len(whole := indent + one_line(command)) <= width:
        return [whole]
    room, further = width - len(_CONTINUED), indent + "  "
    lines = [indent + _quoted(command[0])]
    for word, following in pairwise((*command[1:], "")):
        # A flag moves to the next line rather than be parted from its value.
        together = one_line((word, following) if word in _FLAGS_WITH_A_VALUE else (word,))
        if len(f"{lines[-1]} {together}") <= room:
            lines[-1] += f" {_quoted(word)}"
            continue
        lines[-1] += _CONTINUED
        pieces = _pieces(word, room - len(further))
        # A word goes on at the very start of the next line, since a space would make two words of it.
        lines += [f"{piece}\\" for piece in pieces[:-1]] + pieces[-1:]
        lines[-len(pieces)] = further + lines[-len(pieces)]
    return lines


def _pieces(word: str, width: int) -> list[str]:
    """Cut a word into quoted pieces that each fit the width."""
    pieces = [""]
    for character in word:
        if pieces[-1] and len(_quoted(pieces[-1] + character)) > width:
            pieces.append("")
        pieces[-1] += character
    return list(map(_quoted, pieces))


def _quoted(word: str) -> str:
    if word.isascii() and word.isprintable():
        return shlex.quote(word)
    # Replacing what a terminal cannot show would name something else, so it is escaped for the shell.
    raw = word.encode(errors="surrogateescape")
    escaped = (chr(each) if 32 <= each < 127 and chr(each) not in "'\\" else f"\\{each:03o}" for each in raw)
    return f"$'{''.join(escaped)}'"
