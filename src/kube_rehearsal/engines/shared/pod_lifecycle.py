"""Describes a modelled pod's life: the statuses that a kubelet would write, and how long each stage takes.

It also reads the annotation that makes a pod fail on the nodes of one Kubernetes version.
"""

import math
from datetime import datetime, timedelta
from zlib import crc32

from kube_rehearsal.model import annotations
from kube_rehearsal.model.cluster import KubeObject
from kube_rehearsal.model.objects import (
    annotations_of,
    condition_of,
    dig,
    is_controlled_by,
    is_healthy,
    key_of,
    kubelet_version_of,
    node_of,
)
from kube_rehearsal.model.state import ClusterState
from kube_rehearsal.model.timings import Timings
from kube_rehearsal.model.version import Version
from kube_rehearsal.model.workloads import probe_delay_of, setting

_LONG_AGO = "2000-01-01T00:00:00Z"
_FAR_AHEAD = "2200-01-01T00:00:00Z"
_RUNNING_SINCE, _STARTING_SINCE = datetime(1980, 1, 1), datetime(1990, 1, 1)
_SPAN_SECONDS = 9 * 365 * 24 * 3600

_SHORTEST_START = 1.0


def running(pod: KubeObject, *, ready: bool, available: bool = True, phase: str = "Running") -> KubeObject:
    """Returns the status patch for a running pod. `available` says whether it is past its minReadySeconds.

    Controllers judge that by comparing the Ready condition's lastTransitionTime with wall time. So the patch
    has a date far ahead until the pod is available, and one long ago from then on.
    """
    others = [
        each
        for each in dig(pod, "status", "conditions", default=[])
        if each["type"] not in ("Ready", "ContainersReady")
    ]
    since = _LONG_AGO if available else _FAR_AHEAD
    readiness = [
        {"type": each, "status": str(ready), "lastTransitionTime": since}
        for each in ("ContainersReady", "Ready")
    ]
    started = _start_time(pod, _RUNNING_SINCE)
    return {"status": {"phase": phase, "startTime": started, "conditions": [*others, *readiness]}}


def starting(pod: KubeObject) -> KubeObject:
    return {"status": {"startTime": _start_time(pod, _STARTING_SINCE)}}


def _start_time(pod: KubeObject, earliest: datetime) -> str:
    """Makes up a status.startTime from the pod's namespace and name, within nine years after `earliest`.

    Preemption chooses between equal victims by start time, so it has to differ between pods but not between
    runs.
    """
    return (earliest + timedelta(seconds=crc32(key_of(pod).encode()) % _SPAN_SECONDS)).isoformat() + "Z"


def finished(pod: KubeObject, *, succeeded: bool) -> KubeObject:
    status = running(pod, ready=False, phase="Succeeded" if succeeded else "Failed")["status"]
    ended = {"terminated": {"exitCode": 0 if succeeded else 143, "finishedAt": _LONG_AGO}}
    status["containerStatuses"] = [
        {"name": each["name"], "image": each["image"], "state": ended} for each in pod["spec"]["containers"]
    ]
    return {"status": status}


def is_available(pod: KubeObject) -> bool:
    """Whether the pod is ready and, by the timestamp that `running` wrote, past its minReadySeconds."""
    return is_healthy(pod) and condition_of(pod, "Ready").get("lastTransitionTime") != _FAR_AHEAD


def start_seconds(state: ClusterState, pod: KubeObject, timings: Timings) -> float:
    stated = setting(state, pod, annotations.START_SECONDS)
    if stated is not None:
        return max(stated, _SHORTEST_START)
    initializers = pod["spec"].get("initContainers") or []
    probe_delay = probe_delay_of(pod)
    observed = setting(state, pod, annotations.OBSERVED_START_SECONDS)
    if observed is not None:
        return max(observed, probe_delay, _SHORTEST_START)
    # A stated or observed start time lasts until the pod is ready, so only this estimate adds the readiness
    # gates.
    gates = timings.readiness_gate if pod["spec"].get("readinessGates") else 0
    containers = len(initializers) * timings.init_container + timings.pod_start + probe_delay
    return max(containers + gates, probe_delay, _SHORTEST_START)


def run_seconds(state: ClusterState, pod: KubeObject, timings: Timings) -> float:
    stated = setting(state, pod, annotations.RUN_SECONDS)
    if stated is not None and pod["spec"].get("restartPolicy") != "Always":
        return stated
    return timings.job_run if is_controlled_by(pod, "Job") else math.inf


def stop_seconds(state: ClusterState, pod: KubeObject, timings: Timings) -> float:
    stated = setting(state, pod, annotations.STOP_SECONDS)
    wanted = (
        (setting(state, pod, annotations.PRE_STOP_SECONDS) or 0) + timings.pod_stop
        if stated is None
        else stated
    )
    return min(wanted, float(pod["metadata"].get("deletionGracePeriodSeconds", 0)))


def stated_version(*lineage: KubeObject) -> Version | None:
    """Returns the version on which a pod is annotated to fail. The topmost owner's annotation wins."""
    stated = (annotations_of(each).get(annotations.FAILS_ON) for each in reversed(lineage))
    return next(map(Version.parse, filter(None, stated)), None)


def runs(node: KubeObject, version: Version) -> bool:
    reported = kubelet_version_of(node)
    return bool(reported) and version.covers(Version.parse(reported))


def failure_on_its_node(state: ClusterState, pod: KubeObject) -> str | None:
    """Returns words such as "on 1.31" if the pod is annotated to fail on the version that its node runs."""
    version, node = stated_version(*state.lineage(pod)), state.get("Node", node_of(pod))
    return f"on {version}" if version and node and runs(node, version) else None
