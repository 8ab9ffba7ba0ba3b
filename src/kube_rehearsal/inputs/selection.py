"""Chooses the objects that have a say in an upgrade, and tells what was left out."""

from collections import Counter
from collections.abc import Iterator, Sequence

from kube_rehearsal.inputs.conversions import converted, is_convertible
from kube_rehearsal.model.cluster import KubeObject, Manifest
from kube_rehearsal.model.kinds import BUDGET, KINDS
from kube_rehearsal.model.objects import (
    JOB_FINALIZER,
    annotations_of,
    api_group,
    controller_of,
    dig,
    has_condition,
    is_controlled_by,
    is_finished,
    name_of,
    pod_spec_of,
)
from kube_rehearsal.model.state import ClusterState
from kube_rehearsal.model.wording import listing

_BUILT_IN_GROUPS = ("", "apps", "batch", "extensions", "policy")
_COUNTED = ("ReplicaSet", "ReplicationController", "StatefulSet")
# These neither place, admit nor protect a pod.
_INERT = {
    "ClusterRole",
    "ClusterRoleBinding",
    "ConfigMap",
    "ControllerRevision",
    "EndpointSlice",
    "Endpoints",
    "Event",
    "Ingress",
    "IngressClass",
    "Lease",
    "Role",
    "RoleBinding",
    "Secret",
}
_POD_FIELDS = {
    "schedulerName": "Placed by the default scheduler in place of their own",
    "resourceClaims": "Placed without their resource claims",
}


def to_load(manifests: Sequence[Manifest]) -> list[Manifest]:
    """A finished pod is loaded only if it can hold a drain up."""
    chosen = [converted(each) for each in manifests if _is_loaded(each)]
    budgets = ClusterState()
    for each in chosen:
        if each.kind == BUDGET:
            budgets.put(BUDGET, _in_namespace(each.body))
    return [
        each
        for each in chosen
        if each.kind != "Pod" or not is_finished(each.body) or _lingers(each.body, budgets)
    ]


def _lingers(pod: KubeObject, budgets: ClusterState) -> bool:
    held = set(pod["metadata"].get("finalizers", ())) - {JOB_FINALIZER}
    # Under a relative budget, a pod whose controller has no replica count makes Kubernetes allow no eviction.
    uncounted = controller_of(pod) is not None and not any(is_controlled_by(pod, kind) for kind in _COUNTED)
    return bool(held or (uncounted and budgets.budgets_of(_in_namespace(pod))))


def _in_namespace(body: KubeObject) -> KubeObject:
    return {**body, "metadata": {"namespace": "default", **body["metadata"]}}


def _is_loaded(manifest: Manifest) -> bool:
    return _is_kubernetes_own(manifest.body) and not _is_spent(manifest.body)


def left_out(manifests: Sequence[Manifest]) -> Iterator[str]:
    kinds = Counter(
        f"{each.kind} of {api_group(each.body)}" if each.kind in KINDS else each.kind
        for each in manifests
        if each.kind not in _INERT and not _is_kubernetes_own(each.body)
    )
    if kinds:
        counted = (f"{kind} ({number})" for kind, number in sorted(kinds.items()))
        yield (
            f"These objects were not loaded, and their controllers did not run: {listing(counted, most=40)}."
        )
    if old := [f"{each.kind} {name_of(each.body)}" for each in manifests if is_convertible(each)]:
        yield f"Converted from old API versions, and rehearsed with those versions' meaning: {listing(old)}."
    for field, consequence in _POD_FIELDS.items():
        names = [
            name_of(each.body)
            for each in manifests
            if _is_loaded(each)
            and dig(pod_spec_of(each.body), field) not in (None, [], "", "default-scheduler")
        ]
        if names:
            yield f"{consequence}: {listing(names)}."


def _is_kubernetes_own(body: KubeObject) -> bool:
    """Whether it is of a kind that is loaded. Knative has a Service too, and Longhorn a Node."""
    known = KINDS.get(body["kind"])
    return known is not None and api_group(body) in (known.api_version.rpartition("/")[0], *_BUILT_IN_GROUPS)


def _is_spent(body: KubeObject) -> bool:
    """Whether the object is one that takes no part in a running cluster."""
    match body["kind"]:
        case "Pod":
            return "status" not in body and annotations_of(body).get("helm.sh/hook", "").startswith("test")
        case "Job":
            return has_condition(body, "Complete") or has_condition(body, "Failed")
        case "Service":
            return not dig(body, "spec", "selector")
    return False
