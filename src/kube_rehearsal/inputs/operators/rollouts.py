"""The ReplicaSets that Argo Rollouts keeps for a Rollout at rest."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from kube_rehearsal.inputs.operators.evidence import Evidence
from kube_rehearsal.inputs.operators.resources import owned_by, picked
from kube_rehearsal.inputs.schema import Shape, text
from kube_rehearsal.model import annotations
from kube_rehearsal.model.cluster import KubeObject, Manifest
from kube_rehearsal.model.objects import controller_of, dig, labels_of, name_of, namespaced_key, uid_of

SHAPE: Shape = {"workloadRef": {"name": text}}
REVISION = "rollouts-pod-template-hash"


def rollout(resource: KubeObject, others: Sequence[KubeObject]) -> Iterator[KubeObject]:
    spec = picked(resource["spec"], "replicas minReadySeconds selector template")
    if name := dig(resource, "spec", "workloadRef", "name"):
        key = namespaced_key(resource, name)
        referred = (each for each in others if (each["kind"], namespaced_key(each)) == ("Deployment", key))
        spec = {**picked(dig(next(referred, None), "spec", default={}), "selector template"), **spec}
    if "template" in spec:
        yield owned_by(resource, "ReplicaSet", f"{name_of(resource)}-stable", spec)


def with_templates_at_rest(manifests: Sequence[Manifest]) -> Iterator[Manifest]:
    """Argo scales down a Deployment that only lends its template, if the Rollout asks for that."""
    lent = {
        namespaced_key(each.body, str(dig(each.body, "spec", "workloadRef", "name")))
        for each in manifests
        if each.kind == "Rollout"
        and dig(each.body, "spec", "workloadRef", "scaleDown") in ("onsuccess", "progressively")
    }
    for each in manifests:
        body = each.body
        is_lent = each.kind == "Deployment" and not uid_of(body) and namespaced_key(body) in lent
        yield replace(each, body={**body, "spec": {**body["spec"], "replicas": 0}}) if is_lent else each


def mark_previews(evidence: Evidence) -> None:
    """Pods that the active Service does not select cannot stand in for those that it does."""
    state, active = evidence.state, {}
    for each in evidence.resources("argoproj.io", "Rollout"):
        if name := dig(each, "spec", "strategy", "blueGreen", "activeService"):
            service = state.get("Service", namespaced_key(each, str(name)))
            active[namespaced_key(each)] = dig(service, "spec", "selector", REVISION)
    for each in state.all("ReplicaSet"):
        owner = controller_of(each)
        name = owner["name"] if owner and owner["kind"] == "Rollout" else None
        revision = active.get(namespaced_key(each, name)) if name else None
        if revision and labels_of(each["spec"].get("template") or {}).get(REVISION) != revision:
            each["metadata"]["annotations"] |= {
                annotations.PEERS: f"{name}-preview",
                annotations.MIN_READY: "0",
            }
