"""Notes on each Service what it means when it has no ready endpoint, before loading takes its spec away."""

import re
from collections.abc import Sequence

from kube_rehearsal.model import annotations
from kube_rehearsal.model.cluster import KubeObject
from kube_rehearsal.model.events import WhenEmpty
from kube_rehearsal.model.kinds import BUDGET
from kube_rehearsal.model.known_images import LEADER_LABELS
from kube_rehearsal.model.objects import (
    annotations_of,
    controller_of,
    dig,
    labels_of,
    name_of,
    namespace_of,
    namespaced_key,
)
from kube_rehearsal.model.operators import operated
from kube_rehearsal.model.selectors import has_labels
from kube_rehearsal.model.state import ClusterState
from kube_rehearsal.model.workloads import workload_of

# Labels that tell one member from the others, and stay with it when it moves.
_MEMBER_LABELS = {
    "statefulset.kubernetes.io/pod-name",
    "apps.kubernetes.io/pod-index",
    "strimzi.io/pod-name",
    "cnpg.io/instanceName",
    "ceph_daemon_id",
    "mon",
    "brokerId",
}
_FOR_A_PRIMARY = re.compile(r"\b(master|primary|leader|rw|writer?)\b")


def note_services(state: ClusterState, originals: Sequence[KubeObject]) -> None:
    """Exposure and operators must have been noted."""
    for original in originals:
        is_service = (original["apiVersion"], original["kind"]) == ("v1", "Service")
        service = state.get("Service", namespaced_key(original)) if is_service else None
        if service and (meaning := _when_empty(state, service, original["spec"])) is not WhenEmpty.OUTAGE:
            service["metadata"]["annotations"][annotations.WHEN_EMPTY] = meaning


def _when_empty(state: ClusterState, service: KubeObject, spec: KubeObject) -> WhenEmpty:
    stated, selector = annotations_of(service), service["spec"]["selector"]
    if annotations.FAILOVER in stated:
        return WhenEmpty.EXPECTED if stated[annotations.FAILOVER] == "true" else WhenEmpty.OUTAGE
    pods, is_exposed = state.pods_behind(service), annotations.EXPOSED_BY in stated
    if not selector.keys().isdisjoint(LEADER_LABELS) or _is_for_one_member(state, service, pods):
        return WhenEmpty.EXPECTED
    # Such a Service only lists a DaemonSet's pods, or leads to the one on the client's own node.
    lists_agents = spec.get("clusterIP") == "None" or spec.get("internalTrafficPolicy") == "Local"
    if lists_agents and not is_exposed and _selects_node_agents(state, service, pods):
        return WhenEmpty.EXPECTED
    if pods and _selects_a_role(state, service, pods[0]) and not _is_modelled(state, service):
        is_operated = controller_of(state.lineage(pods[0])[-1]) is not None
        return WhenEmpty.UP_TO_AN_OPERATOR if is_operated else WhenEmpty.OUTAGE
    return WhenEmpty.OUTAGE


def _is_for_one_member(state: ClusterState, service: KubeObject, pods: Sequence[KubeObject]) -> bool:
    selector = service["spec"]["selector"]
    if _MEMBER_LABELS.isdisjoint(selector) and set(map(name_of, pods)).isdisjoint(selector.values()):
        return False
    # Where no other member has one like it, and clients come in by it, it is the address of a fixed primary.
    others = state.in_namespace("Service", namespace_of(service))
    has_likes = sum(each["spec"]["selector"].keys() == selector.keys() for each in others) > 1
    is_entrance = annotations.EXPOSED_BY in annotations_of(service)
    return not _FOR_A_PRIMARY.search(name_of(service).rpartition("-")[2]) and (has_likes or not is_entrance)


def _selects_node_agents(state: ClusterState, service: KubeObject, pods: Sequence[KubeObject]) -> bool:
    if pods:
        return not any(workload_of(state, each).must_stay_up for each in pods)
    return any(
        has_labels(labels_of(dig(each, "spec", "template", default={})), service["spec"]["selector"])
        for each in state.in_namespace("DaemonSet", namespace_of(service))
    )


def _selects_a_role(state: ClusterState, service: KubeObject, pod: KubeObject) -> bool:
    workload = workload_of(state, pod)
    return any(
        not has_labels(labels_of(each), service["spec"]["selector"]) and workload_of(state, each) == workload
        for each in state.in_namespace("Pod", namespace_of(service))
    )


def _is_modelled(state: ClusterState, service: KubeObject) -> bool:
    """Whether the model of an operator moves a label that the Service selects."""
    known = filter(None, map(operated, state.in_namespace(BUDGET, namespace_of(service))))
    return any(service["spec"]["selector"].keys() & each.facts.get("roles", {}).keys() for each in known)
