"""Keeps taken what the cut pods took: room on nodes, slots for volumes, and shares of ResourceQuotas.

Each limit is lowered by their usage, so the pods that stay find as much free as in the whole cluster.
"""

import copy
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence

from kube_rehearsal.model.cluster import KubeObject
from kube_rehearsal.model.needs import containers_of
from kube_rehearsal.model.objects import dig, name_of
from kube_rehearsal.model.quantities import pod_requests, quantity
from kube_rehearsal.model.selectors import satisfies
from kube_rehearsal.model.volumes import storage_class_of

Amounts = Mapping[str, float]


def total(amounts: Iterable[Amounts]) -> dict[str, float]:
    added: dict[str, float] = defaultdict(float)
    for each in amounts:
        for resource, amount in each.items():
            added[resource] += amount
    return added


def room_for(pod: KubeObject) -> Amounts:
    return {**pod_requests(pod["spec"]), "pods": 1}


def lowered(limits: Mapping[str, str], taken: Amounts, floor: Amounts | None = None) -> dict[str, str]:
    """Subtracts what is `taken` from each limit, but goes no lower than `floor`, or than 0."""

    def left(resource: str) -> str:
        whole = quantity(limits[resource])
        amount = max(whole - taken[resource], min(whole, (floor or {}).get(resource, 0)))
        return f"{round(amount * 1000)}m" if resource.endswith("cpu") else str(round(amount))

    return {name: left(name) if taken.get(name) else stated for name, stated in limits.items()}


def with_less_room(node: KubeObject, cut: Iterable[KubeObject], kept: Iterable[KubeObject]) -> KubeObject:
    """Lowers a node's allocatable by what its `cut` pods request. Its `kept` pods always still fit."""
    whole = dig(node, "status", "allocatable", default={})
    allocatable = lowered(whole, total(map(room_for, cut)), total(map(room_for, kept)))
    return {**node, "status": {**node["status"], "allocatable": allocatable}}


def with_fewer_slots(csi_node: KubeObject, volumes: Iterable[KubeObject]) -> KubeObject:
    """Lowers the number of volumes that each driver can attach to a node, by those of the cut pods."""
    drivers = list({name_of(each): dig(each, "spec", "csi", "driver") for each in volumes}.values())
    changed = copy.deepcopy(csi_node)
    for driver in dig(changed, "spec", "drivers", default=[]):
        if (most := dig(driver, "allocatable", "count")) is not None:
            driver["allocatable"]["count"] = max(0, most - drivers.count(driver["name"]))
    return changed


def with_less_quota(
    quota: KubeObject, pods: Sequence[KubeObject], claims: Sequence[KubeObject]
) -> KubeObject:
    """Lowers a ResourceQuota by the usage of the cut pods and claims of its namespace."""
    spec = quota.get("spec") or {}
    scopes = [
        *({"scopeName": each, "operator": "Exists"} for each in spec.get("scopes") or ()),
        *dig(spec, "scopeSelector", "matchExpressions", default=[]),
    ]
    counted = (pod for pod in pods if all(_is_in_scope(pod, each) for each in scopes))
    taken = total([*map(_usage_of_pod, counted), *map(_usage_of_claim, () if scopes else claims)])
    return {**quota, "spec": {**spec, "hard": lowered(spec.get("hard") or {}, taken)}}


def _usage_of_pod(pod: KubeObject) -> Amounts:
    requests, limits = pod_requests(pod["spec"]), pod_requests(_with_limits_only(pod["spec"]))
    return {
        **requests,
        **{f"requests.{resource}": amount for resource, amount in requests.items()},
        **{f"limits.{resource}": amount for resource, amount in limits.items()},
        "pods": 1,
        "count/pods": 1,
    }


def _with_limits_only(holder: KubeObject) -> KubeObject:
    changed = {**holder, "resources": {"limits": dig(holder, "resources", "limits")}}
    for field in holder.keys() & {"containers", "initContainers"}:
        changed[field] = list(map(_with_limits_only, holder[field] or ()))
    return changed


def _usage_of_claim(claim: KubeObject) -> Amounts:
    size = quantity(dig(claim, "spec", "resources", "requests", "storage", default=0))
    usage = {"persistentvolumeclaims": 1, "requests.storage": size}
    of_class = f"{storage_class_of(claim)}.storageclass.storage.k8s.io/"
    return {**usage, **{of_class + name: it for name, it in usage.items()}, "count/persistentvolumeclaims": 1}


def _is_in_scope(pod: KubeObject, scope: KubeObject) -> bool:
    spec, name = pod["spec"], scope.get("scopeName")
    if name == "PriorityClass":
        labels = {"class": spec["priorityClassName"]} if spec.get("priorityClassName") else {}
        return satisfies(labels, {**scope, "key": "class"})
    has_deadline = spec.get("activeDeadlineSeconds") is not None
    asks = any(
        dig(each, "resources", field, resource)
        for each in (spec, *containers_of(spec))
        for field in ("requests", "limits")
        for resource in ("cpu", "memory")
    )
    return {
        "Terminating": has_deadline,
        "NotTerminating": not has_deadline,
        "BestEffort": not asks,
        "NotBestEffort": asks,
    }.get(str(name), False)
