"""Carries what a dump shows of its running pods over to the pods that will replace them.

The pods' statuses show how long they take to start and which of them are failing, and that goes into
annotations for the modelled kubelet.
"""

import json
import statistics
from collections import Counter, defaultdict
from collections.abc import Iterable

from kube_rehearsal.model import annotations
from kube_rehearsal.model.cluster import KubeObject
from kube_rehearsal.model.objects import (
    annotations_of,
    condition_of,
    container_statuses,
    controller_of,
    dig,
    epoch_seconds,
    has_condition,
    is_active,
    is_controlled_by,
    is_terminating,
    labels_of,
    name_of,
    node_of,
)
from kube_rehearsal.model.state import ClusterState
from kube_rehearsal.model.workloads import REVISION_LABEL, workload_of

# A pod that got ready later than this is taken to have lost its readiness once and got it back.
_LONGEST_START_SECONDS = 1800
_STARTING = (None, "ContainerCreating", "PodInitializing")


def annotate_observed_behaviour(
    state: ClusterState, pods: Iterable[tuple[KubeObject, KubeObject]], nodes: Iterable[KubeObject]
) -> None:
    """Annotate each controller or bare pod with its pods' median time to get ready, and mark failing pods.

    `pods` has each scrubbed pod with its original, whose status is read. `nodes` are the original Nodes,
    whose heartbeats show when the dump was taken.
    """
    siblings = defaultdict(list)
    for pod, original in pods:
        reference = controller_of(pod) or {"kind": "Pod", "name": name_of(pod)}
        siblings[pod["metadata"]["namespace"], reference["kind"], reference["name"]].append((pod, original))
    timestamps = (
        epoch_seconds(each)
        for group in siblings.values()
        for _, original in group
        for each in _timestamps(original)
    )
    dumped_at = max(filter(None, timestamps), default=None)
    heartbeats = (epoch_seconds(condition_of(each, "Ready").get("lastHeartbeatTime")) for each in nodes)
    last_heartbeat = max(filter(None, heartbeats), default=None)
    sizes = Counter(workload_of(state, pod) for pod in state.all("Pod") if is_active(pod))
    for group in siblings.values():
        starts = [seconds for _, original in group if (seconds := _start_seconds(original)) is not None]
        failing = {name_of(pod): phase for pod, original in group if (phase := _stuck_in(state, original))}
        if failing and sizes[workload_of(state, group[0][0])] == 1 and _is_starting(group[0][1], dumped_at):
            failing = {}
        is_per_node = is_controlled_by(group[0][0], "DaemonSet")
        # A node that has just joined has agents that are still starting, and so has a rollout under way.
        is_rolling = len({labels_of(pod).get(REVISION_LABEL) for pod, _ in group}) > 1
        for pod, original in group if is_per_node or is_rolling else ():
            if _is_starting(original, last_heartbeat):
                failing.pop(name_of(pod), None)
        owner = state.owner(group[0][0])
        usual = str(statistics.median(starts)) if starts else None
        for pod, _ in group:
            if usual:
                (owner or pod)["metadata"]["annotations"][annotations.OBSERVED_START_SECONDS] = usual
            if name_of(pod) in failing:
                pod["metadata"]["annotations"][annotations.FAILING] = failing[name_of(pod)]
        # If only some of a DaemonSet's pods fail, the fault is their nodes', and does not pass to a new node.
        if owner and failing and (not is_per_node or len(failing) == len(group)):
            owner["metadata"]["annotations"][annotations.FAILING_PODS] = json.dumps(failing)


def _start_seconds(pod: KubeObject) -> float | None:
    if not has_condition(pod, "Ready") or any(each.get("restartCount") for each in container_statuses(pod)):
        return None
    ready, started = (
        epoch_seconds(condition_of(pod, "Ready").get("lastTransitionTime")),
        epoch_seconds(_timestamps(pod)[0]),
    )
    return ready - started if ready and started and 0 <= ready - started <= _LONGEST_START_SECONDS else None


def _stuck_in(state: ClusterState, pod: KubeObject) -> str | None:
    """Return the phase, "Running" or "Pending", of a pod that fails to get ready, or else None.

    A pod that is terminating, on a node that is down, or Pending without a container error is not failing.
    """
    node = state.get("Node", node_of(pod))
    if has_condition(pod, "Ready") or is_terminating(pod) or (node and not has_condition(node, "Ready")):
        return None
    phase = dig(pod, "status", "phase")
    return str(phase) if phase == "Running" or (phase == "Pending" and _has_container_errors(pod)) else None


def _has_container_errors(pod: KubeObject) -> bool:
    return any(
        each.get("restartCount") or dig(each, "state", "waiting", "reason") not in _STARTING
        for each in container_statuses(pod)
    )


def _is_starting(pod: KubeObject, dumped_at: float | None) -> bool:
    """Return whether a pod that is not ready may just be starting, and not failing.

    That is so if it started at most 30 minutes before the dump and shows no error. For an only replica this
    is the cautious guess, since evicting a pod that never gets ready would not count as an outage.
    """
    started = epoch_seconds(dig(pod, "status", "startTime"))
    is_young = bool(started and dumped_at and dumped_at - started <= _LONGEST_START_SECONDS)
    return is_young and annotations.FAILING not in annotations_of(pod) and not _has_container_errors(pod)


def _timestamps(pod: KubeObject) -> list[object]:
    conditions = dig(pod, "status", "conditions", default=[])
    return [dig(pod, "status", "startTime"), *(each.get("lastTransitionTime") for each in conditions)]
