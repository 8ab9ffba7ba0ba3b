"""Reports a split brain: a virtual machine or a pod that runs twice, so that a disk may have two writers.

It happens when a machine is only cut off from the network, and its work is started elsewhere as if it were
dead.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from kube_rehearsal.checks.analysis.pending_reasons import short
from kube_rehearsal.checks.analysis.time import ended_at
from kube_rehearsal.model.events import Event, GuestChanged, MachineChanged, PodChanged
from kube_rehearsal.model.failures import Failure
from kube_rehearsal.model.result import Effect, Finding
from kube_rehearsal.model.wording import duration, listing


def doubled_vms(events: Sequence[Event]) -> Iterator[Finding]:
    """Report each virtual machine that runs on two hosts at once."""
    changes: dict[str, list[GuestChanged]] = defaultdict(list)
    for event in events:
        if isinstance(event, GuestChanged):
            changes[event.guest].append(event)
    for guest, own in changes.items():
        hosts: set[str] = set()
        both: list[str] = []
        seconds = 0.0
        for change, end in zip(own, [*(each.at for each in own[1:]), ended_at(events)], strict=True):
            (hosts.add if change.running else hosts.discard)(change.host)
            if len(hosts) > 1:
                both, seconds = sorted(hosts), seconds + end - change.at
        if both:
            yield Finding(
                Effect.SPLIT_BRAIN,
                f"node/{guest}",
                f"The guest {guest} runs on {listing(both)} at once for {duration(seconds)}, so its disks "
                "have two writers. Its host's lock expired before the watchdog had reset that host.",
                "Keep the lock longer than the watchdog, as Proxmox's 120 s and 60 s are.",
            )


def doubled_pods(events: Sequence[Event]) -> Iterator[Finding]:
    """Report a replacement that shares a name or a volume with a pod on a node that is cut off.

    The old pod keeps running there, whatever Kubernetes has done with its object.
    """
    ready: dict[str, PodChanged] = {}
    cut_off: dict[str, list[PodChanged]] = {}
    found: dict[str, tuple[PodChanged, PodChanged, str]] = {}
    for event in events:
        if isinstance(event, MachineChanged):
            here = [pod for pod in ready.values() if pod.node == event.machine]
            cut_off[event.machine] = here if event.failure is Failure.CUT_OFF else []
        elif isinstance(event, PodChanged) and not event.ready:
            ready.pop(event.uid, None)
        elif isinstance(event, PodChanged):
            ready[event.uid] = event
            for old in (pod for pods in cut_off.values() for pod in pods if pod.node != event.node):
                if clash := _clash(old, event):
                    found.setdefault(event.workload.reported_as, (old, event, clash))
    for workload, (old, new, clash) in found.items():
        yield Finding(
            Effect.SPLIT_BRAIN,
            workload,
            f"{short(new.pod)} starts on {new.node} while {short(old.pod)} still runs on {old.node}, which "
            f"is only cut off, so {clash}.",
            f"Make sure that {old.node} is off before you mark it out of service or delete it.",
        )


def _clash(old: PodChanged, new: PodChanged) -> str:
    if not new.volumes_shared and (both := [each for each in new.volumes if each in old.volumes]):
        return f"volume {listing(both)} has two writers"
    return "two pods have one identity" if old.pod == new.pod else ""
