"""Annotates each Service with what exposes it, and with what it means if it has no ready endpoint.

An empty Service is usually an outage. It is expected if the Service addresses one member of a data store,
follows a leader, or only lists node agents. This is decided here because scrubbing leaves a Service only its
selector.
"""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence

from kube_rehearsal.model import annotations
from kube_rehearsal.model.cluster import KubeObject
from kube_rehearsal.model.events import WhenEmpty
from kube_rehearsal.model.known_images import LEADER_LABELS
from kube_rehearsal.model.objects import (
    PDB,
    annotations_of,
    controller_of,
    dig,
    labels_of,
    name_of,
    namespace_of,
    namespaced_key,
    uid_of,
)
from kube_rehearsal.model.operators import operated
from kube_rehearsal.model.selectors import has_labels
from kube_rehearsal.model.state import ClusterState
from kube_rehearsal.model.workloads import workload_of
from kube_rehearsal.operators import OPERATORS

# These labels identify one member of a data store, and stay with it when it moves.
_MEMBER_LABELS = {
    "statefulset.kubernetes.io/pod-name",
    "apps.kubernetes.io/pod-index",
    *(label for each in OPERATORS for label in each.member_labels),
}
_FOR_A_PRIMARY = re.compile(r"\b(master|primary|leader|rw|writer?)\b")


def annotate_services(state: ClusterState, originals: Sequence[KubeObject]) -> None:
    """Annotate each Service with what exposes it, and with whether having no endpoint is an outage.

    `annotate_operators` must have run first.
    """
    _annotate_exposure(state, originals)
    for original in originals:
        is_service = (original["apiVersion"], original["kind"]) == ("v1", "Service")
        service = state.get("Service", namespaced_key(original)) if is_service else None
        if service and (meaning := _when_empty(state, service, original["spec"])) is not WhenEmpty.OUTAGE:
            service["metadata"]["annotations"][annotations.WHEN_EMPTY] = meaning


def _annotate_exposure(state: ClusterState, originals: Sequence[KubeObject]) -> None:
    """Note what brings outside traffic to each Service, and whether the input has all of its pods."""
    exposers = defaultdict(list)
    has_live_pods = any(map(uid_of, state.all("Pod")))
    for body in originals:
        if body["kind"] == "Service" and dig(body, "spec", "type") in ("LoadBalancer", "NodePort"):
            exposers[namespaced_key(body)].append(f"{body['spec']['type']} Service {name_of(body)}")
        for key in routed_services(body):
            exposers[key].append(f"{body['kind']} {name_of(body)}")
    for service in state.all("Service"):
        if exposed_by := exposers.get(namespaced_key(service)):
            service["metadata"]["annotations"][annotations.EXPOSED_BY] = ",".join(dict.fromkeys(exposed_by))
        if has_live_pods and uid_of(service):
            service["metadata"]["annotations"][annotations.COMPLETE] = "true"


def routed_services(body: KubeObject) -> Iterator[str]:
    """Yield the key of each Service that an Ingress, an HTTPRoute or a GRPCRoute sends traffic to."""
    if body["kind"] in ("Ingress", "HTTPRoute", "GRPCRoute"):
        for namespace, name in _backends(body.get("spec")):
            yield f"{namespace}/{name}" if namespace else namespaced_key(body, name)


def _backends(value: object, under: str = "") -> Iterator[tuple[object, str]]:
    """Yield the namespace, if one is stated, and the name of each Service in a route's spec."""
    if isinstance(value, list):
        for item in value:
            yield from _backends(item, under)
    elif isinstance(value, dict):
        if under in ("service", "backendRefs") and isinstance(value.get("name"), str):
            yield value.get("namespace"), value["name"]
        if isinstance(value.get("serviceName"), str):
            yield None, value["serviceName"]
        for key, item in value.items():
            yield from _backends(item, key)


def _when_empty(state: ClusterState, service: KubeObject, spec: KubeObject) -> WhenEmpty:
    stated, selector = annotations_of(service), service["spec"]["selector"]
    if annotations.FAILOVER in stated:
        return WhenEmpty.EXPECTED if stated[annotations.FAILOVER] == "true" else WhenEmpty.OUTAGE
    pods, is_exposed = state.pods_behind(service), annotations.EXPOSED_BY in stated
    if not selector.keys().isdisjoint(LEADER_LABELS) or _is_for_one_member(state, service, pods):
        return WhenEmpty.EXPECTED
    # Over a DaemonSet, a headless or metrics Service only lists the pods, and one with internalTrafficPolicy
    # Local leads to the pod on the client's own node.
    is_for_scraping = {"metrics" in str(each.get("name")) for each in spec.get("ports") or ()} == {True}
    is_local = spec.get("internalTrafficPolicy") == "Local"
    lists_agents = spec.get("clusterIP") == "None" or is_for_scraping or is_local
    if lists_agents and not is_exposed and _selects_node_agents(state, service, pods):
        return WhenEmpty.EXPECTED
    is_operated = bool(pods) and controller_of(state.lineage(pods[0])[-1]) is not None
    if is_operated and _selects_a_role(state, service, pods[0]) and not _is_modelled(state, service):
        return WhenEmpty.UP_TO_AN_OPERATOR
    return WhenEmpty.OUTAGE


def _is_for_one_member(state: ClusterState, service: KubeObject, pods: Sequence[KubeObject]) -> bool:
    """Return whether the Service is one member's own address, as a Kafka broker's is."""
    selector, names = service["spec"]["selector"], set(map(name_of, pods))
    if _MEMBER_LABELS.isdisjoint(selector) and names.isdisjoint(selector.values()):
        return False
    # It must be named after its member or be one of a series. Otherwise it leads to a fixed primary.
    others = state.in_namespace("Service", namespace_of(service))
    has_siblings = (
        sum(_selector_without_member(each) == _selector_without_member(service) for each in others) > 1
    )
    members = (value for key, value in selector.items() if key in _MEMBER_LABELS or value in names)
    is_named_for_it = any(each.rpartition("-")[2] in name_of(service).split("-") for each in members)
    return is_named_for_it or (has_siblings and not _FOR_A_PRIMARY.search(name_of(service)))


def _selector_without_member(service: KubeObject) -> dict[str, str]:
    selector = service["spec"]["selector"]
    return {
        key: value.rpartition("-")[0] if key in _MEMBER_LABELS else value for key, value in selector.items()
    }


def _selects_node_agents(state: ClusterState, service: KubeObject, pods: Sequence[KubeObject]) -> bool:
    if pods:
        return not any(workload_of(state, each).must_stay_up for each in pods)
    return any(
        has_labels(labels_of(dig(each, "spec", "template", default={})), service["spec"]["selector"])
        for each in state.in_namespace("DaemonSet", namespace_of(service))
    )


def _selects_a_role(state: ClusterState, service: KubeObject, pod: KubeObject) -> bool:
    """Return whether the Service selects only some pods of the pod's workload, such as the primary."""
    workload = workload_of(state, pod)
    return any(
        not has_labels(labels_of(each), service["spec"]["selector"]) and workload_of(state, each) == workload
        for each in state.in_namespace("Pod", namespace_of(service))
    )


def _is_modelled(state: ClusterState, service: KubeObject) -> bool:
    """Return whether the Service selects a role label that an operator's model moves in a switchover."""
    known = filter(None, map(operated, state.in_namespace(PDB, namespace_of(service))))
    return any(service["spec"]["selector"].keys() & each.facts.get("roles", {}).keys() for each in known)
