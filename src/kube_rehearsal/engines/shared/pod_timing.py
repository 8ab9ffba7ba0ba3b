"""How long a pod takes to start, run and stop on the rehearsal clock."""

import math

from kube_rehearsal.model import annotations
from kube_rehearsal.model.cluster import KubeObject
from kube_rehearsal.model.objects import dig, is_controlled_by
from kube_rehearsal.model.state import ClusterState
from kube_rehearsal.model.timings import Timings
from kube_rehearsal.model.workloads import setting

_SHORTEST_START = 1.0


def start_seconds(state: ClusterState, pod: KubeObject, timings: Timings) -> float:
    stated = setting(state, pod, annotations.START_SECONDS)
    if stated is not None:
        return max(stated, _SHORTEST_START)
    initializers = pod["spec"].get("initContainers") or []
    # A sidecar holds up the containers after it until its startup probe passes.
    sidecar_delay = sum(_probe_delay(each, "startupProbe") for each in initializers)
    probe_delay = sidecar_delay + max(
        _probe_delay(each, probe)
        for each in [*pod["spec"]["containers"], *initializers]
        for probe in ("startupProbe", "readinessProbe")
        if probe == "readinessProbe" or each not in initializers
    )
    observed = setting(state, pod, annotations.OBSERVED_START_SECONDS)
    if observed is not None:
        return max(observed, probe_delay, _SHORTEST_START)
    # A stated or observed start runs until the pod is ready, so it has the wait for gates in it.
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


def _probe_delay(container: KubeObject, probe: str) -> float:
    settings = dig(container, probe, default={})
    further_successes = settings.get("successThreshold", 1) - 1
    return float(
        settings.get("initialDelaySeconds", 0) + further_successes * settings.get("periodSeconds", 10)
    )
