"""Works out how a workload's stand-ins behave: how long they take to start and stop, and which fail.

All pods under one topmost controller share a ConfigMap, which inside/server.py gets as its environment when
it starts. Unlike a change to the pod template, a change to the ConfigMap starts no rollout.
"""

import hashlib
import json
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from kube_rehearsal.engines.kind.inside.server import DEFAULT_STOP_SECONDS, is_among
from kube_rehearsal.engines.shared.pod_lifecycle import runs, stated_version
from kube_rehearsal.model import annotations
from kube_rehearsal.model.cluster import KubeObject
from kube_rehearsal.model.objects import (
    CONTROLLERS,
    annotations_of,
    dig,
    is_active,
    is_controlled_by,
    key_of,
    name_of,
    namespace_of,
    pod_spec_of,
)
from kube_rehearsal.model.state import ClusterState
from kube_rehearsal.model.timings import Timings

_LIFTED = (*annotations.OF_PODS, annotations.OBSERVED_START_SECONDS, annotations.FAILS_ON)
# Kubernetes cuts a generated name here, before it adds the random part.
_LONGEST_PREFIX = 58

_LONGEST_NAME = 253


@dataclass(frozen=True)
class OwnerTree:
    """A topmost controller with the controllers and pods under it, or a pod that has no controller."""

    top: KubeObject
    # This includes `top`.
    objects: list[KubeObject]


def owner_trees(state: ClusterState) -> list[OwnerTree]:
    objects = defaultdict(list)
    for kind in (*CONTROLLERS, "Pod"):
        for body in state.all(kind):
            top = state.lineage(body)[-1]
            objects[top["kind"], key_of(top)].append(body)
    return [OwnerTree(state.lineage(each[0])[-1], each) for each in objects.values()]


def lift_annotations(state: ClusterState, tree: OwnerTree) -> list[str]:
    """Copies the annotations that say how pods behave from the pods and their owners to `tree.top`.

    The stand-ins' settings are read from there. It returns the key of `tree.top` once for each controller,
    other than a StatefulSet, of which only some pods were failing. Their replacements will not fail.
    """
    lifted = tree.top["metadata"].setdefault("annotations", {})
    pods = [each for each in tree.objects if each["kind"] == "Pod"]
    # Only pods and their owners count, since an old ReplicaSet without pods says nothing about the present.
    for body in (each for pod in pods for each in reversed(state.lineage(pod))):
        for name in annotations_of(body).keys() & _LIFTED:
            lifted.setdefault(name, annotations_of(body)[name])
    failures: dict[str, str] = {}
    in_part = []
    for owner in tree.objects:
        failed = json.loads(annotations_of(owner).get(annotations.FAILING_PODS, "{}"))
        failures |= failed
        if not failed or owner["kind"] == "StatefulSet":
            continue
        if all(name_of(pod) in failed for pod in pods if state.owner(pod) is owner and is_active(pod)):
            prefix = "" if owner is tree.top else f"{name_of(owner)}-"[:_LONGEST_PREFIX]
            failures[f"{prefix}*"] = max(failed.values())
        else:
            in_part.append(key_of(tree.top))
    if failures:
        lifted[annotations.FAILING_PODS] = json.dumps(failures)
    return in_part


def settings_name(top: KubeObject) -> str:
    name = f"kube-rehearsal-{top['kind'].lower()}-{name_of(top)}"
    if len(name) <= _LONGEST_NAME:
        return name
    return name[: _LONGEST_NAME - 12] + hashlib.sha256(name.encode()).hexdigest()[:12]


def settings_for(
    top: KubeObject, timings: Timings, *, loading: bool, nodes: Sequence[KubeObject] = ()
) -> KubeObject:
    """Returns the ConfigMap that sets how the stand-ins of a topmost controller or a bare pod behave.

    While `loading`, they start without delay. They fail on those of `nodes` whose version the workload is
    annotated to fail on.
    """
    stated = annotations_of(top)
    data = {
        "START_SECONDS": 0 if loading else _start_seconds(top, timings),
        "INIT_SECONDS": 0 if loading else _init_seconds(top, timings),
        "STOP_SECONDS": _stop_seconds(top, timings),
        "RESPOND_SECONDS": _number(top, annotations.RESPOND_SECONDS) or 0,
        "RUN_SECONDS": _run_seconds(top, timings),
        "WRITES": stated.get(annotations.WRITES, "durable"),
        "FAILING_PODS": " ".join(failures_of(top)),
        "FAILING_NODES": _failing_nodes(top, nodes),
        "PENDING_PODS": " ".join(pods for pods, phase in failures_of(top).items() if phase == "Pending"),
    }
    labels = {annotations.OWN: "true"}
    return {
        "apiVersion": "v1",
        "kind": "ConfigMap",
        "metadata": {"name": settings_name(top), "namespace": namespace_of(top), "labels": labels},
        "data": {name: str(value) for name, value in data.items() if value is not None},
    }


def start_allowance(top: KubeObject, timings: Timings) -> float:
    """Returns the seconds within which a pod ought to be ready, once it has its node and its volumes."""
    spec = pod_spec_of(top) or {}
    initializers, containers = spec.get("initContainers") or [], spec.get("containers") or []
    initializing = sum(_until_started(each, _init_seconds(top, timings)) for each in initializers)
    start = _start_seconds(top, timings)
    return initializing + max((_until_ready(each, start) for each in [*initializers, *containers]), default=0)


def failures_of(top: KubeObject) -> dict[str, str]:
    """Maps the workload's pods that were failing in the dump to the phase in which they are stuck.

    A key is a pod's name or a prefix that ends in *, as in {"db-0": "Pending", "web-5d4f-*": "Running"}.
    """
    if phase := annotations_of(top).get(annotations.FAILING):
        return {name_of(top): phase}
    return dict(json.loads(annotations_of(top).get(annotations.FAILING_PODS, "{}")))


def is_meant_to_fail(state: ClusterState, pod: KubeObject) -> bool:
    return is_among(name_of(pod), list(failures_of(state.lineage(pod)[-1])))


def _failing_nodes(top: KubeObject, nodes: Sequence[KubeObject]) -> str | None:
    """Names the nodes that run the version on which the workload is annotated to fail, with spaces between.

    It returns None without that annotation. It names nodes and not pods, because a pod's name is not known
    until it is too late to write it into the ConfigMap.
    """
    version = stated_version(dig(top, "spec", "template", default={"metadata": {}}), top)
    return " ".join(name_of(node) for node in nodes if runs(node, version)) if version else None


def _number(top: KubeObject, *names: str) -> float | None:
    """Returns the value of the first of these annotations that the object has."""
    return next((float(annotations_of(top)[name]) for name in names if name in annotations_of(top)), None)


def _known_start(top: KubeObject) -> float | None:
    return _number(top, annotations.START_SECONDS, annotations.OBSERVED_START_SECONDS)


def _start_seconds(top: KubeObject, timings: Timings) -> float:
    known = _known_start(top)
    return timings.pod_start if known is None else known


def _init_seconds(top: KubeObject, timings: Timings) -> float:
    """Returns how many seconds each init container runs.

    That is 0 if the workload has a stated or observed start time, which already includes them.
    """
    return timings.init_container if _known_start(top) is None else 0


def _stop_seconds(top: KubeObject, timings: Timings) -> float:
    stated = _number(top, annotations.STOP_SECONDS)
    if stated is None:
        return max(DEFAULT_STOP_SECONDS, timings.pod_stop)
    return max(stated - (_number(top, annotations.PRE_STOP_SECONDS) or 0), 0)


def _run_seconds(top: KubeObject, timings: Timings) -> float | None:
    stated = _number(top, annotations.RUN_SECONDS)
    if stated is not None and dig(pod_spec_of(top), "restartPolicy", default="Always") != "Always":
        return stated
    return timings.job_run if top["kind"] == "Job" or is_controlled_by(top, "Job") else None


def _until_started(container: KubeObject, delay: float) -> float:
    probe = container.get("startupProbe")
    return max(delay, float(probe.get("initialDelaySeconds") or 0)) + 1 if probe else delay


def _until_ready(container: KubeObject, delay: float) -> float:
    probe = container.get("readinessProbe")
    if not probe:
        return 0
    first_probe = max(_until_started(container, delay), float(probe.get("initialDelaySeconds") or 0))
    return first_probe + float((probe.get("successThreshold") or 1) * (probe.get("periodSeconds") or 10))
