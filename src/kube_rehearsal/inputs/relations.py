"""Carries over what objects that are not loaded mean for those that are."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence

from kube_rehearsal.model import annotations
from kube_rehearsal.model.cluster import KubeObject
from kube_rehearsal.model.kinds import BUDGET, CONTROLLERS
from kube_rehearsal.model.objects import (
    annotations_of,
    api_group,
    condition_of,
    controller_of,
    dig,
    is_built_in,
    is_controlled_by,
    key_of,
    name_of,
    namespaced_key,
    uid_of,
)
from kube_rehearsal.model.outcomes import Remark, remark
from kube_rehearsal.model.state import ClusterState
from kube_rehearsal.model.workloads import workload_of
from kube_rehearsal.operators import CUSTOM_RESOURCES
from kube_rehearsal.operators.evidence import Evidence

_HAS_SCALE = {
    ("apps", "ReplicaSet"): True,
    ("apps", "StatefulSet"): True,
    **{sort: each.has_scale for sort, each in CUSTOM_RESOURCES.items()},
}


def note_top_owners(state: ClusterState, originals: Sequence[KubeObject]) -> None:
    """Name the topmost owner where it is not loaded, and take over what absent owners are annotated with."""
    known = {(each["kind"], namespaced_key(each)): each for each in originals}
    for kind in ("Pod", *CONTROLLERS):
        for body in state.all(kind):
            if state.owner(body):
                continue
            own = body["metadata"]["annotations"]
            chain: list[tuple[str, str]] = []
            reference = controller_of(body)
            while (
                reference
                and (link := (reference["kind"], namespaced_key(body, reference["name"]))) not in chain
            ):
                chain.append(link)
                owner = known.get(link, {"metadata": {}})
                for name in annotations_of(owner).keys() & annotations.STATED:
                    own.setdefault(name, annotations_of(owner)[name])
                reference = controller_of(owner)
            if len(chain) > 1:
                own[annotations.TOP_OWNER] = chain[-1][1].partition("/")[2]


def lift_floors(state: ClusterState) -> None:
    """A floor or a quorum is read from the workload, so one that is stated on a pod goes there."""
    for pod in state.all("Pod"):
        for name in annotations_of(pod).keys() & annotations.OF_WORKLOADS:
            state.lineage(pod)[-1]["metadata"]["annotations"].setdefault(name, annotations_of(pod)[name])


def note_exposure(state: ClusterState, originals: Sequence[KubeObject]) -> None:
    entrances = defaultdict(list)
    has_live_pods = any(map(uid_of, state.all("Pod")))
    for body in originals:
        if body["kind"] == "Service" and dig(body, "spec", "type") in ("LoadBalancer", "NodePort"):
            entrances[namespaced_key(body)].append(f"{body['spec']['type']} Service {name_of(body)}")
        for key in routed_services(body):
            entrances[key].append(f"{body['kind']} {name_of(body)}")
    for service in state.all("Service"):
        if exposed_by := entrances.get(namespaced_key(service)):
            service["metadata"]["annotations"][annotations.EXPOSED_BY] = ",".join(dict.fromkeys(exposed_by))
        if has_live_pods and uid_of(service):
            service["metadata"]["annotations"][annotations.COMPLETE] = "true"


def routed_services(body: KubeObject) -> Iterator[str]:
    if body["kind"] in ("Ingress", "HTTPRoute", "GRPCRoute"):
        for namespace, name in backends(body.get("spec")):
            yield f"{namespace}/{name}" if namespace else namespaced_key(body, name)


def backends(value: object, under: str = "") -> Iterator[tuple[object, str]]:
    """The namespace, if one is stated, and the name of each Service that a route leads to."""
    if isinstance(value, list):
        for item in value:
            yield from backends(item, under)
    elif isinstance(value, dict):
        if under in ("service", "backendRefs") and isinstance(value.get("name"), str):
            yield value.get("namespace"), value["name"]
        if isinstance(value.get("serviceName"), str):
            yield None, value["serviceName"]
        for key, item in value.items():
            yield from backends(item, key)


def pin_budgets_of_absent_controllers(state: ClusterState, originals: Sequence[KubeObject]) -> list[str]:
    """Kubernetes takes a relative budget's total from the controller, and allows nothing without one."""
    notes = []
    for original in originals:
        budget = state.get(BUDGET, namespaced_key(original)) if original["kind"] == BUDGET else None
        needed = dig(original, "status", "desiredHealthy")
        if budget is None or needed is None or isinstance(dig(budget, "spec", "minAvailable"), int):
            continue
        failed_for_real = condition_of(original, "DisruptionAllowed").get("reason") == "SyncFailed"
        if not failed_for_real and any(_lacks_replica_count(state, pod) for pod in state.pods_under(budget)):
            budget["spec"].pop("maxUnavailable", None)
            budget["spec"]["minAvailable"] = needed
            notes.append(
                f"PodDisruptionBudget {namespaced_key(original)} was held at the dump's {needed} healthy "
                "pods, because their controller did not run."
            )
    return notes


def _lacks_replica_count(state: ClusterState, pod: KubeObject) -> bool:
    top = state.lineage(pod)[-1]
    # A ReplicaSet's own count serves, unless it belongs to a Deployment.
    return controller_of(pod) is not None if top is pod else is_controlled_by(top, "Deployment")


def count_for_absent_controllers(state: ClusterState, originals: Sequence[KubeObject]) -> list[Remark]:
    """Turn relative PodDisruptionBudgets without a status into whole numbers, if their controller is absent.

    Kubernetes asks the controller's scale subresource for the total, and allows no eviction without one.
    """
    evidence, notes = Evidence(state, originals), list[Remark]()
    for original in evidence.resources("policy", BUDGET):
        budget = state.get(BUDGET, namespaced_key(original))
        if budget is None or dig(original, "status", "desiredHealthy") is not None:
            continue
        pods = evidence.pods_under(budget)
        owners = [owner for pod in pods if state.owner(pod) is None and (owner := controller_of(pod))]
        needed = _needed(budget["spec"], len(pods))
        scales = {_has_scale(owner, evidence) for owner in owners}
        if needed is None or not owners or False in scales:
            continue
        budget["spec"].pop("maxUnavailable", None)
        budget["spec"]["minAvailable"] = needed
        notes.append(
            f"PodDisruptionBudget {key_of(budget)} was held at {needed} of the input's {len(pods)} pods, "
            "because their controller did not run."
        )
        if None in scales:
            notes.append(
                remark(
                    "scale-subresource",
                    f"PodDisruptionBudget {key_of(budget)} allows evictions only if {owners[0]['kind']} has "
                    "a scale subresource, which the input does not show.",
                    workload_of(state, pods[0]).reported_as,
                    f"Add the CustomResourceDefinition of {owners[0]['kind']} to the input.",
                )
            )
    return notes


def _has_scale(owner: KubeObject, evidence: Evidence) -> bool | None:
    sort = (api_group(owner), owner["kind"])
    for each in evidence.resources("apiextensions.k8s.io", "CustomResourceDefinition"):
        if (dig(each, "spec", "group"), dig(each, "spec", "names", "kind")) == sort:
            versions = dig(each, "spec", "versions")
            return isinstance(versions, list) and any(dig(one, "subresources", "scale") for one in versions)
    return _HAS_SCALE.get(sort, False if is_built_in(owner) else None)


def _needed(spec: KubeObject, total: int) -> int | None:
    """None for a budget that needs no total."""
    if (most := spec.get("maxUnavailable")) is not None:
        return max(0, total - _share(most, total))
    least = spec.get("minAvailable")
    return _share(least, total) if isinstance(least, str) else None


def _share(amount: int | str, total: int) -> int:
    return amount if isinstance(amount, int) else math.ceil(int(amount.removesuffix("%")) * total / 100)
