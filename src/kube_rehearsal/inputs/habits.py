"""What a dump shows of how its pods behave: how long they take to start, and which of them fail."""

import json
import statistics
from collections import defaultdict
from collections.abc import Iterable
from datetime import datetime

from kube_rehearsal.model import annotations
from kube_rehearsal.model.cluster import KubeObject
from kube_rehearsal.model.objects import (
    condition_of,
    controller_of,
    dig,
    has_condition,
    is_terminating,
    name_of,
    node_of,
)
from kube_rehearsal.model.state import ClusterState

# Longer than this is taken for a pod that lost its readiness once and got it back.
_LONGEST_START_SECONDS = 1800
_STARTING = (None, "ContainerCreating", "PodInitializing")


def note_habits(state: ClusterState, pods: Iterable[tuple[KubeObject, KubeObject]]) -> None:
    """Annotate the scrubbed pods in the state, and their controllers. `pods` pairs each with its original."""
    siblings = defaultdict(list)
    for pod, original in pods:
        reference = controller_of(pod) or {"kind": "Pod", "name": name_of(pod)}
        siblings[pod["metadata"]["namespace"], reference["kind"], reference["name"]].append((pod, original))
    for family in siblings.values():
        starts = [seconds for _, original in family if (seconds := _start_seconds(original)) is not None]
        failing = {name_of(pod): phase for pod, original in family if (phase := _stuck_in(state, original))}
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
    try:
        ready = datetime.fromisoformat(condition_of(pod, "Ready")["lastTransitionTime"])
        seconds = (ready - datetime.fromisoformat(pod["status"]["startTime"])).total_seconds()
    except (KeyError, TypeError, ValueError):
        return None
    return seconds if 0 <= seconds <= _LONGEST_START_SECONDS else None


def _stuck_in(state: ClusterState, pod: KubeObject) -> str | None:
    """The phase that a failing pod stays in. A pod that is down only because its node is, is not failing."""
    node = state.get("Node", node_of(pod))
    if has_condition(pod, "Ready") or is_terminating(pod) or (node and not has_condition(node, "Ready")):
        return None
    phase = dig(pod, "status", "phase")
    in_trouble = any(
        each.get("restartCount") or dig(each, "state", "waiting", "reason") not in _STARTING
        for each in _containers(pod)
    )
    return str(phase) if phase == "Running" or (phase == "Pending" and in_trouble) else None
