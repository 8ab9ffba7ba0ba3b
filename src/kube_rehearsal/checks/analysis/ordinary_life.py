"""Picks out the changes of a watched cluster's pods that look like harm, and are only its ordinary life.

A rehearsal has none of these, since nothing happens in it but the upgrade. Both functions return positions in
the history.
"""

from collections import Counter, defaultdict
from collections.abc import Sequence

from kube_rehearsal.checks.analysis.time import before_began, upgrade_span
from kube_rehearsal.model.events import Event, Evicted, ForcedOut, NodeChanged, PodChanged, WorkloadChanged
from kube_rehearsal.model.workloads import Workload

# Pods and controllers are watched apart, so a pod's deletion may be seen before the scaling that caused it.
LAG_SECONDS = 10
# An operator that replaces a pod has created the next one by this long after the last one has gone.
_REPLACED_WITHIN_SECONDS = 300
# The kubelet, too, takes a container to be out of its crash loop once it has run for this long.
_STABLE_SECONDS = 600
# A workload that first crashes in the upgrade, after it was ready for this long, had only been starting.
_STARTED_SECONDS = 60


def scaled_down(events: Sequence[Event]) -> set[int]:
    """Find where a ready pod was deleted because its workload wanted fewer.

    Either the replica count falls just afterwards, or the workload shows none and never replaces the pod.
    """
    drained = {(each.pod, each.node) for each in events if isinstance(each, Evicted | ForcedOut)}
    desired: dict[Workload, int | None] = {}
    in_service: set[str] = set()
    was_ready: dict[str, bool] = {}
    last_seen: dict[str, float] = {}
    deleted: dict[Workload, dict[int, PodChanged]] = defaultdict(dict)
    # A new pod first takes the place of one that was taken from its workload.
    evicted: Counter[Workload] = Counter()
    found: set[int] = set()
    for position, event in enumerate(events):
        if isinstance(event, NodeChanged):
            (in_service.add if event.ready and not event.cordoned else in_service.discard)(event.node)
        elif isinstance(event, WorkloadChanged):
            before, desired[event.workload] = desired.get(event.workload), event.desired
            if event.desired == 0 or (before and event.desired and event.desired < before):
                own = deleted.pop(event.workload, {})
                recent = [at for at, pod in own.items() if event.at - pod.at <= LAG_SECONDS]
                found.update(recent[event.desired - before :] if before and event.desired else recent)
        elif isinstance(event, PodChanged):
            own = deleted[event.workload]
            if event.uid not in was_ready and evicted[event.workload]:
                evicted[event.workload] -= 1
            elif event.uid not in was_ready:
                awaited = (it for it in own if event.at - last_seen[own[it].uid] <= _REPLACED_WITHIN_SECONDS)
                own.pop(next(awaited, -1), None)
            elif was_ready[event.uid] and (event.terminating or event.gone) and not event.ready:
                is_forced = event.preempted or (event.pod, event.node) in drained
                if not is_forced and (event.node in in_service or desired.get(event.workload)):
                    own[position] = event
                else:
                    evicted[event.workload] += 1
            was_ready[event.uid], last_seen[event.uid] = event.ready, event.at
    uncounted = (own for it, own in deleted.items() if it.must_stay_up and desired.get(it) is None)
    return found.union(*uncounted)


def crash_loops(events: Sequence[Event]) -> dict[int, int]:
    """Find the short times in which a pod that was failing anyway was ready. Return each start with its end.

    A pod without a readiness probe is ready whenever its container starts, and would have an outage at each
    crash. It was failing anyway if its workload had a failing pod before the upgrade, or is newly deployed.
    Not counting these times can hide no harm to a healthy pod, since it only ever lowers the ready pods.
    A pod that is only starting looks like a failing one at first, so the first crash tells them apart.
    """
    first = len(before_began(events))
    at_first: dict[str, PodChanged] = {}
    nodes: dict[str, NodeChanged] = {}
    ready_since: dict[str, int] = {}
    crashes: dict[int, int] = {}
    for position, event in enumerate(events):
        if isinstance(event, NodeChanged):
            nodes[event.node] = event
        elif isinstance(event, PodChanged):
            if position < first:
                at_first[event.uid] = event
            if event.ready:
                ready_since.setdefault(event.uid, position)
            elif (since := ready_since.pop(event.uid, None)) is not None:
                is_by_itself = not (event.terminating or event.gone or event.preempted)
                is_node_up = event.node in nodes and nodes[event.node].ready
                if is_by_itself and is_node_up and event.at - events[since].at < _STABLE_SECONDS:
                    crashes[since] = position
    if not crashes:
        return {}
    pods = {since: pod for since, end in crashes.items() if isinstance(pod := events[end], PodChanged)}
    began = (upgrade_span(events) or (float("inf"),))[0]
    times = Counter(each.uid for each in pods.values())
    failing = {each.uid: each for each in at_first.values() if each.node and not each.ready}
    failing |= {each.uid: each for each in pods.values() if each.at < began and times[each.uid] > 1}
    unwell = {each.workload for each in failing.values() if not each.terminating}
    healthy = {each.workload for each in at_first.values()} - unwell
    looping = {
        since: pod
        for since, pod in pods.items()
        if pod.uid in failing or not (pod.uid in at_first or pod.workload in healthy)
    }
    first_crashes = {pod.workload: since for since, pod in reversed(looping.items())}
    had_started = {
        workload
        for workload, since in first_crashes.items()
        if pods[since].at >= max(began, events[since].at + _STARTED_SECONDS)
    }
    return {since: crashes[since] for since, pod in looping.items() if pod.workload not in had_started}
