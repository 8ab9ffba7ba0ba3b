"""What a dump shows of how its pods behave: how long they take to start, and which of them fail."""

import json
import statistics
from collections import Counter, defaultdict
from collections.abc import Iterable
from datetime import datetime

from kube_rehearsal.model import annotations
from kube_rehearsal.model.cluster import KubeObject
from kube_rehearsal.model.objects import (
    annotations_of,
    condition_of,
    controller_of,
    dig,
    has_condition,
    is_active,
    is_terminating,
    name_of,
    node_of,
)
from kube_rehearsal.model.state import ClusterState
from kube_rehearsal.model.workloads import workload_of

# Longer than this is taken for a pod that lost its readiness once and got it back.
_LONGEST_START_SECONDS = 1800
_STARTING = (None, "ContainerCreating", "PodInitializing")


def note_habits(state: ClusterState, pods: Iterable[tuple[KubeObject, KubeObject]]) -> None:
    """Annotate the scrubbed pods in the state, and their controllers. `pods` pairs each with its original."""
    siblings = defaultdict(list)
    for pod, original in pods:
        reference = controller_of(pod) or {"kind": "Pod", "name": name_of(pod)}
        siblings[pod["metadata"]["namespace"], reference["kind"], reference["name"]].append((pod, original))
    stamps = (
        _moment(each) for family in siblings.values() for _, original in family for each in _stamps(original)
    )
    dumped_at = max(filter(None, stamps), default=None)
    sizes = Counter(workload_of(state, pod) for pod in state.all("Pod") if is_active(pod))
    for family in siblings.values():
        starts = [seconds for _, original in family if (seconds := _start_seconds(original)) is not None]
        failing = {name_of(pod): phase for pod, original in family if (phase := _stuck_in(state, original))}
        if failing and sizes[workload_of(state, family[0][0])] == 1 and _is_starting(family[0][1], dumped_at):
            failing = {}
        owner = state.owner(family[0][0])
        usual = str(statistics.median(starts)) if starts else None
        for pod, _ in family:
            if usual:
                (owner or pod)["metadata"]["annotations"][annotations.OBSERVED_START_SECONDS] = usual
            if name_of(pod) in failing:
                pod["metadata"]["annotations"][annotations.FAILING] = failing[name_of(pod)]
        if owner and failing:
            owner["metadata"]["annotations"][annotations.FAILING_PODS] = json.dumps(failing)


def _containers(pod: KubeObject) -> list[KubeObject]:
    return [
        each
        for key in ("initContainerStatuses", "containerStatuses")
        for each in dig(pod, "status", key, default=[])
    ]


def _start_seconds(pod: KubeObject) -> float | None:
    if not has_condition(pod, "Ready") or any(each.get("restartCount") for each in _containers(pod)):
        return None
    ready, started = _moment(condition_of(pod, "Ready").get("lastTransitionTime")), _moment(_stamps(pod)[0])
    return ready - started if ready and started and 0 <= ready - started <= _LONGEST_START_SECONDS else None


def _stuck_in(state: ClusterState, pod: KubeObject) -> str | None:
    """The phase that a failing pod stays in. A pod that is down only because its node is, is not failing."""
    node = state.get("Node", node_of(pod))
    if has_condition(pod, "Ready") or is_terminating(pod) or (node and not has_condition(node, "Ready")):
        return None
    phase = dig(pod, "status", "phase")
    return str(phase) if phase == "Running" or (phase == "Pending" and _is_in_trouble(pod)) else None


def _is_in_trouble(pod: KubeObject) -> bool:
    return any(
        each.get("restartCount") or dig(each, "state", "waiting", "reason") not in _STARTING
        for each in _containers(pod)
    )


def _is_starting(pod: KubeObject, dumped_at: float | None) -> bool:
    """Of an only replica, this is the worse guess: if it never got ready, its eviction would cost nothing."""
    started = _moment(dig(pod, "status", "startTime"))
    is_young = bool(started and dumped_at and dumped_at - started <= _LONGEST_START_SECONDS)
    return is_young and annotations.FAILING not in annotations_of(pod) and not _is_in_trouble(pod)


def _stamps(pod: KubeObject) -> list[object]:
    conditions = dig(pod, "status", "conditions", default=[])
    return [dig(pod, "status", "startTime"), *(each.get("lastTransitionTime") for each in conditions)]


def _moment(stamp: object) -> float | None:
    try:
        return datetime.fromisoformat(str(stamp)).timestamp()
    except ValueError:
        return None
