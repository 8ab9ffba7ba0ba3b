"""What admission added to a dump's pods. It goes into their templates, so that replacements have it too."""

import copy
import json
from collections import defaultdict
from collections.abc import Iterator, Sequence
from zlib import crc32

from kube_rehearsal.model import annotations
from kube_rehearsal.model.cluster import KubeObject
from kube_rehearsal.model.objects import (
    controller_of,
    dig,
    is_active,
    key_of,
    labels_of,
    name_of,
    namespaced_key,
)
from kube_rehearsal.model.quantities import pod_requests, quantity
from kube_rehearsal.model.state import ClusterState
from kube_rehearsal.model.wording import listing
from kube_rehearsal.model.workloads import workload_of

_CONTAINERS = ("initContainers", "containers")
# These name volumes that were injected too, and that have no say in placement.
_MOUNTS = ("volumeMounts", "volumeDevices")


def carry_injections_over(state: ClusterState, originals: Sequence[KubeObject]) -> list[str]:
    """Change the scrubbed controllers in the state, and say which."""
    revisions = {
        namespaced_key(each): revision
        for each in originals
        if each["kind"] == "StatefulSet" and (revision := dig(each, "status", "updateRevision"))
    }
    families: dict[tuple[str, str], list[KubeObject]] = defaultdict(list)
    for pod in filter(is_active, state.all("Pod")):
        owner = state.owner(pod)
        if owner and _spec(owner) and not _is_outdated(pod, owner, revisions) and _has_more(pod, owner):
            top = state.lineage(pod)[-1]
            families[top["kind"], key_of(top)].append(pod)
    changed = []
    for pods in families.values():
        largest = max(pods, key=_size)
        made_from = copy.deepcopy(_spec(state.owner(largest) or {}))
        for controller in filter(_spec, _sharing_a_template(state, largest)):
            _inject(controller["spec"]["template"], largest["spec"], made_from)
            if controller["kind"] != "DaemonSet":
                _steer(_spec(controller), _further_placement(largest["spec"], made_from))
        changed.append(workload_of(state, largest).reported_as)
    if not changed:
        return []
    return [
        f"Injection into the pods of {listing(sorted(set(changed)))}: a model gave their replacements the "
        "sidecars, requests, gates and placement that the largest of them has beyond its template."
    ]


def _spec(controller: KubeObject) -> KubeObject:
    spec: KubeObject = dig(controller, "spec", "template", "spec", default={})
    return spec


def _is_outdated(pod: KubeObject, owner: KubeObject, revisions: dict[str, str]) -> bool:
    """A pod of an earlier template differs from today's with no webhook's help."""
    wanted = revisions.get(key_of(owner)) if owner["kind"] == "StatefulSet" else None
    return wanted is not None and labels_of(pod).get("controller-revision-hash", wanted) != wanted


def _has_more(pod: KubeObject, owner: KubeObject) -> bool:
    stated = _by_name(_spec(owner))
    # A DaemonSet's template also decides which nodes get a pod at all.
    is_steered = owner["kind"] != "DaemonSet" and _further_placement(pod["spec"], _spec(owner))
    return bool(is_steered or _further_gates(pod["spec"], _spec(owner))) or any(
        name not in stated or _asks_more(each, stated[name]) for name, each in _by_name(pod["spec"]).items()
    )


def _size(pod: KubeObject) -> tuple[float, float, int]:
    asked = pod_requests(pod["spec"])
    return asked.get("cpu", 0), asked.get("memory", 0), len(_by_name(pod["spec"]))


def _sharing_a_template(state: ClusterState, pod: KubeObject) -> Iterator[KubeObject]:
    """A Deployment knows its ReplicaSet by their equal templates, so all of them change alike."""
    top = state.lineage(pod)[-1]
    yield top
    if top["kind"] == "Deployment":
        for each in state.in_namespace("ReplicaSet", top["metadata"]["namespace"]):
            if dig(controller_of(each), "name") == name_of(top) and state.owner(each) is top:
                yield each


def _inject(template: KubeObject, pod: KubeObject, made_from: KubeObject) -> None:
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
    if gates := [each for each in _further_gates(pod, made_from) if each in _further_gates(pod, spec)]:
        spec["readinessGates"] = [*(spec.get("readinessGates") or ()), *copy.deepcopy(gates)]


def _steer(spec: KubeObject, further: KubeObject) -> None:
    if "nodeSelector" in further:
        spec["nodeSelector"] = further["nodeSelector"] | (spec.get("nodeSelector") or {})
    if "tolerations" in further:
        spec["tolerations"] = [*(spec.get("tolerations") or ()), *copy.deepcopy(further["tolerations"])]


def _further_placement(pod: KubeObject, template: KubeObject) -> KubeObject:
    """Without the tolerations that the API server adds again by itself."""
    stated = {each.get("key") for each in template.get("tolerations") or ()} | pod_requests(pod).keys()
    further = {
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
    return {field: value for field, value in further.items() if value}


def _by_name(spec: KubeObject) -> dict[str, KubeObject]:
    return {each["name"]: each for field in _CONTAINERS for each in spec.get(field) or ()}


def _asks_more(container: KubeObject, stated: KubeObject) -> bool:
    asked, before = (pod_requests({"containers": [each]}) for each in (container, stated))
    return any(round(amount - before.get(resource, 0), 9) > 0 for resource, amount in asked.items())


def _amounts(container: KubeObject) -> dict[str, float]:
    """Rounded, so that 700m equals 0.7."""
    return {
        f"{sort} {resource}": round(quantity(amount), 9)
        for sort in ("requests", "limits")
        for resource, amount in dig(container, "resources", sort, default={}).items()
        if amount is not None
    }


def _further_gates(pod: KubeObject, template: KubeObject) -> list[KubeObject]:
    stated = template.get("readinessGates") or ()
    return [each for each in pod.get("readinessGates") or () if each not in stated]
