"""Carries what a dump shows of its running pods over to the pods that will replace them.

The pods' statuses show how long they take to start and which of them are failing, and that goes into
annotations for the modelled kubelet. Their specs show what mutating webhooks injected, such as sidecars.
Those webhooks do not run in a rehearsal, so the injected parts are copied into the controllers' templates.
"""

import copy
import json
import statistics
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from datetime import datetime
from zlib import crc32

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
    key_of,
    labels_of,
    name_of,
    namespaced_key,
    node_of,
)
from kube_rehearsal.model.quantities import pod_requests, quantity
from kube_rehearsal.model.state import ClusterState
from kube_rehearsal.model.wording import listing
from kube_rehearsal.model.workloads import workload_of

# A pod that got ready later than this is taken to have lost its readiness once and got it back.
_LONGEST_START_SECONDS = 1800
_STARTING = (None, "ContainerCreating", "PodInitializing")

_CONTAINERS = ("initContainers", "containers")
# A sidecar's mounts are dropped. They name volumes that were injected too, and do not affect scheduling.
_MOUNTS = ("volumeMounts", "volumeDevices")


def annotate_observed_behaviour(state: ClusterState, pods: Iterable[tuple[KubeObject, KubeObject]]) -> None:
    """Annotate each controller or bare pod with its pods' median time to get ready, and mark failing pods.

    `pods` has each scrubbed pod with its original, whose status is read.
    """
    siblings = defaultdict(list)
    for pod, original in pods:
        reference = controller_of(pod) or {"kind": "Pod", "name": name_of(pod)}
        siblings[pod["metadata"]["namespace"], reference["kind"], reference["name"]].append((pod, original))
    timestamps = (
        _epoch_seconds(each)
        for group in siblings.values()
        for _, original in group
        for each in _timestamps(original)
    )
    dumped_at = max(filter(None, timestamps), default=None)
    sizes = Counter(workload_of(state, pod) for pod in state.all("Pod") if is_active(pod))
    for group in siblings.values():
        starts = [seconds for _, original in group if (seconds := _start_seconds(original)) is not None]
        failing = {name_of(pod): phase for pod, original in group if (phase := _stuck_in(state, original))}
        if failing and sizes[workload_of(state, group[0][0])] == 1 and _is_starting(group[0][1], dumped_at):
            failing = {}
        owner = state.owner(group[0][0])
        usual = str(statistics.median(starts)) if starts else None
        for pod, _ in group:
            if usual:
                (owner or pod)["metadata"]["annotations"][annotations.OBSERVED_START_SECONDS] = usual
            if name_of(pod) in failing:
                pod["metadata"]["annotations"][annotations.FAILING] = failing[name_of(pod)]
        if owner and failing:
            owner["metadata"]["annotations"][annotations.FAILING_PODS] = json.dumps(failing)


def _container_statuses(pod: KubeObject) -> list[KubeObject]:
    return [
        each
        for key in ("initContainerStatuses", "containerStatuses")
        for each in dig(pod, "status", key, default=[])
    ]


def _start_seconds(pod: KubeObject) -> float | None:
    if not has_condition(pod, "Ready") or any(each.get("restartCount") for each in _container_statuses(pod)):
        return None
    ready, started = (
        _epoch_seconds(condition_of(pod, "Ready").get("lastTransitionTime")),
        _epoch_seconds(_timestamps(pod)[0]),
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
        for each in _container_statuses(pod)
    )


def _is_starting(pod: KubeObject, dumped_at: float | None) -> bool:
    """Return whether a pod that is not ready may just be starting, and not failing.

    That is so if it started at most 30 minutes before the dump and shows no error. For an only replica this
    is the cautious guess, since evicting a pod that never gets ready would not count as an outage.
    """
    started = _epoch_seconds(dig(pod, "status", "startTime"))
    is_young = bool(started and dumped_at and dumped_at - started <= _LONGEST_START_SECONDS)
    return is_young and annotations.FAILING not in annotations_of(pod) and not _has_container_errors(pod)


def _timestamps(pod: KubeObject) -> list[object]:
    conditions = dig(pod, "status", "conditions", default=[])
    return [dig(pod, "status", "startTime"), *(each.get("lastTransitionTime") for each in conditions)]


def _epoch_seconds(stamp: object) -> float | None:
    try:
        return datetime.fromisoformat(str(stamp)).timestamp()
    except ValueError:
        return None


def copy_injections_to_templates(state: ClusterState, originals: Sequence[KubeObject]) -> list[str]:
    """Copy what webhooks injected into dumped pods, such as sidecars, into their controllers' pod templates.

    Of each workload, the injected pod with the largest requests is used. Return a note that names the changed
    workloads, or an empty list if there are none.
    """
    revisions = {
        namespaced_key(each): revision
        for each in originals
        if each["kind"] == "StatefulSet" and (revision := dig(each, "status", "updateRevision"))
    }
    by_workload: dict[tuple[str, str], list[KubeObject]] = defaultdict(list)
    for pod in filter(is_active, state.all("Pod")):
        owner = state.owner(pod)
        if (
            owner
            and _template_spec(owner)
            and not _is_outdated(pod, owner, revisions)
            and _was_injected(pod, owner)
        ):
            top = state.lineage(pod)[-1]
            by_workload[top["kind"], key_of(top)].append(pod)
    changed = []
    for pods in by_workload.values():
        largest = max(pods, key=_size)
        made_from = copy.deepcopy(_template_spec(state.owner(largest) or {}))
        for controller in filter(_template_spec, _sharing_a_template(state, largest)):
            _inject(controller["spec"]["template"], largest["spec"], made_from)
            if controller["kind"] != "DaemonSet":
                _inject_placement(_template_spec(controller), _extra_placement(largest["spec"], made_from))
        changed.append(workload_of(state, largest).reported_as)
    if not changed:
        return []
    return [
        f"Injection into the pods of {listing(sorted(set(changed)))}: a model gave their replacements the "
        "sidecars, requests, gates and placement that the largest of them has beyond its template."
    ]


def _template_spec(controller: KubeObject) -> KubeObject:
    spec: KubeObject = dig(controller, "spec", "template", "spec", default={})
    return spec


def _is_outdated(pod: KubeObject, owner: KubeObject, revisions: dict[str, str]) -> bool:
    """Return whether a StatefulSet's pod is of an earlier revision than its template.

    Such a pod differs from the template even if no webhook changed it.
    """
    wanted = revisions.get(key_of(owner)) if owner["kind"] == "StatefulSet" else None
    return wanted is not None and labels_of(pod).get("controller-revision-hash", wanted) != wanted


def _was_injected(pod: KubeObject, owner: KubeObject) -> bool:
    stated = _by_name(_template_spec(owner))
    # A DaemonSet's template also decides which nodes get a pod at all.
    has_placement = owner["kind"] != "DaemonSet" and _extra_placement(pod["spec"], _template_spec(owner))
    return bool(has_placement or _extra_gates(pod["spec"], _template_spec(owner))) or any(
        name not in stated or _asks_more(each, stated[name]) for name, each in _by_name(pod["spec"]).items()
    )


def _size(pod: KubeObject) -> tuple[float, float, int]:
    asked = pod_requests(pod["spec"])
    return asked.get("cpu", 0), asked.get("memory", 0), len(_by_name(pod["spec"]))


def _sharing_a_template(state: ClusterState, pod: KubeObject) -> Iterator[KubeObject]:
    """Yield the pod's topmost controller and, if that is a Deployment, its ReplicaSets.

    Their templates must all change alike, since a Deployment finds its ReplicaSet by comparing them.
    """
    top = state.lineage(pod)[-1]
    yield top
    if top["kind"] == "Deployment":
        for each in state.in_namespace("ReplicaSet", top["metadata"]["namespace"]):
            if dig(controller_of(each), "name") == name_of(top) and state.owner(each) is top:
                yield each


def _inject(template: KubeObject, pod: KubeObject, made_from: KubeObject) -> None:
    """Add to a pod template the containers, requests and readiness gates that were injected into a pod.

    `pod` is that pod's spec, and `made_from` is the spec of the template from which it was made.
    """
    spec, original = template["spec"], _by_name(made_from)
    present = _by_name(spec)
    # Templates that differed must still differ, or a Deployment would take an old ReplicaSet for its own.
    before = [
        {name: _amounts(each) for name, each in present.items()},
        *(spec.get(field) or [] for field in ("readinessGates", "nodeSelector", "tolerations")),
    ]
    digest = crc32(json.dumps(before, sort_keys=True).encode())
    template["metadata"]["annotations"][annotations.BEFORE_INJECTION] = f"{digest:x}"
    for field in _CONTAINERS:
        for container in pod.get(field) or ():
            name = container["name"]
            if name not in original and name not in present:
                sidecar = {key: value for key, value in container.items() if key not in _MOUNTS}
                spec[field] = [*(spec.get(field) or ()), copy.deepcopy(sidecar)]
            elif (
                name in original
                and name in present
                and _asks_more(container, original[name])
                and _amounts(present[name]) == _amounts(original[name])
            ):
                present[name]["resources"] = copy.deepcopy(container["resources"])
    if gates := [each for each in _extra_gates(pod, made_from) if each in _extra_gates(pod, spec)]:
        spec["readinessGates"] = [*(spec.get("readinessGates") or ()), *copy.deepcopy(gates)]


def _inject_placement(spec: KubeObject, extra: KubeObject) -> None:
    if "nodeSelector" in extra:
        spec["nodeSelector"] = extra["nodeSelector"] | (spec.get("nodeSelector") or {})
    if "tolerations" in extra:
        spec["tolerations"] = [*(spec.get("tolerations") or ()), *copy.deepcopy(extra["tolerations"])]


def _extra_placement(pod: KubeObject, template: KubeObject) -> KubeObject:
    """Return the `nodeSelector` entries and `tolerations` that a pod's spec has and its template lacks.

    The tolerations that the API server adds itself are left out.
    """
    stated = {each.get("key") for each in template.get("tolerations") or ()} | pod_requests(pod).keys()
    extra = {
        "nodeSelector": {
            key: value
            for key, value in (pod.get("nodeSelector") or {}).items()
            if key not in (template.get("nodeSelector") or ())
        },
        "tolerations": [
            each
            for each in pod.get("tolerations") or ()
            if each.get("key") not in stated and not each.get("key", "").startswith("node.kubernetes.io/")
        ],
    }
    return {field: value for field, value in extra.items() if value}


def _by_name(spec: KubeObject) -> dict[str, KubeObject]:
    return {each["name"]: each for field in _CONTAINERS for each in spec.get(field) or ()}


def _asks_more(container: KubeObject, stated: KubeObject) -> bool:
    asked, before = (pod_requests({"containers": [each]}) for each in (container, stated))
    return any(round(amount - before.get(resource, 0), 9) > 0 for resource, amount in asked.items())


def _amounts(container: KubeObject) -> dict[str, float]:
    """Return the container's requests and limits, rounded so that 700m equals 0.7."""
    return {
        f"{field} {resource}": round(quantity(amount), 9)
        for field in ("requests", "limits")
        for resource, amount in dig(container, "resources", field, default={}).items()
        if amount is not None
    }


def _extra_gates(pod: KubeObject, template: KubeObject) -> list[KubeObject]:
    stated = template.get("readinessGates") or ()
    return [each for each in pod.get("readinessGates") or () if each not in stated]
