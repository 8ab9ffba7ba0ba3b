"""Describes Argo Rollouts, whose Rollout resource keeps ReplicaSets as a Deployment does.

A Rollout is rehearsed at rest, with one stable ReplicaSet. In a dump of a blue-green Rollout, the preview
pods count as a workload of their own.

Checked against argoproj/argo-rollouts v1.9.1: sync.go, templateref.go and replicaset.go in rollout/, and
manifests/crds/rollout-crd.yaml.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import product

from kube_rehearsal.model import annotations
from kube_rehearsal.model.cluster import KubeObject, Manifest
from kube_rehearsal.model.objects import controller_of, dig, labels_of, name_of, namespaced_key, uid_of
from kube_rehearsal.operators.declaration import CustomResource, Operator
from kube_rehearsal.operators.input_objects import InputObjects, owned_by, picked

_GROUP = "argoproj.io"
_REVISION = "rollouts-pod-template-hash"
# Where a Rollout states the labels and annotations that its stable pods get on top of the template's.
_STABLE_METADATA = (("canary", "stableMetadata"), ("blueGreen", "activeMetadata"))
_METADATA = {"labels": {"*": str}, "annotations": {"*": str}}


def _expand(resource: KubeObject, others: Sequence[KubeObject]) -> Iterator[KubeObject]:
    spec = picked(resource["spec"], "replicas minReadySeconds selector template")
    if name := dig(resource, "spec", "workloadRef", "name"):
        kind = dig(resource, "spec", "workloadRef", "kind", default="Deployment")
        wanted = (kind, namespaced_key(resource, name))
        referred = next((each for each in others if (each["kind"], namespaced_key(each)) == wanted), {})
        fields = referred if kind == "PodTemplate" else dig(referred, "spec", default={})
        spec = {**picked(fields, "selector template"), **spec}
    if "template" in spec:
        spec["template"] = _with_stable_metadata(spec["template"], resource)
        yield owned_by(resource, "ReplicaSet", f"{name_of(resource)}-stable", spec)


def _with_stable_metadata(template: KubeObject, rollout: KubeObject) -> KubeObject:
    for path, field in product(_STABLE_METADATA, _METADATA):
        added, own = dig(rollout, "spec", "strategy", *path, field), dig(template, "metadata", field)
        # A PodTemplate is validated only later, as part of the ReplicaSet.
        if added and isinstance(dig(template, "metadata"), dict) and isinstance(own or {}, dict):
            template = {**template, "metadata": {**template["metadata"], field: {**(own or {}), **added}}}
    return template


def _scale_down_templates(manifests: Sequence[Manifest]) -> Iterator[Manifest]:
    """Yield the manifests, with `replicas: 0` on each Deployment that a Rollout has taken over.

    That is one which a Rollout's `workloadRef` names with a `scaleDown` of onsuccess or progressively. A
    dumped Deployment keeps its replicas.
    """
    referenced = {
        namespaced_key(each.body, str(dig(each.body, "spec", "workloadRef", "name")))
        for each in manifests
        if each.kind == "Rollout"
        and dig(each.body, "spec", "workloadRef", "scaleDown") in ("onsuccess", "progressively")
    }
    for each in manifests:
        body = each.body
        is_referenced = each.kind == "Deployment" and not uid_of(body) and namespaced_key(body) in referenced
        yield replace(each, body={**body, "spec": {**body["spec"], "replicas": 0}}) if is_referenced else each


def _annotate_previews(objects: InputObjects) -> None:
    """Make the preview pods of a blue-green Rollout a separate workload, since they serve no traffic."""
    state, active = objects.state, {}
    for each in objects.resources(_GROUP, "Rollout"):
        if name := dig(each, "spec", "strategy", "blueGreen", "activeService"):
            service = state.get("Service", namespaced_key(each, str(name)))
            active[namespaced_key(each)] = dig(service, "spec", "selector", _REVISION)
    for each in state.all("ReplicaSet"):
        owner = controller_of(each)
        name = owner["name"] if owner and owner["kind"] == "Rollout" else None
        revision = active.get(namespaced_key(each, name)) if name else None
        if revision and labels_of(each["spec"].get("template") or {}).get(_REVISION) != revision:
            each["metadata"]["annotations"] |= {
                annotations.PEERS: f"{name}-preview",
                annotations.MIN_READY: "0",
            }


def _indirect_owner(pod: KubeObject, controller: KubeObject) -> tuple[str, str] | None:
    """Return ("Rollout", name) for a pod of a Rollout, or else None.

    The name is that of the pod's ReplicaSet without the pod template's hash.
    """
    revision = labels_of(pod).get(_REVISION)
    return ("Rollout", controller["name"].removesuffix(f"-{revision}")) if revision else None


OPERATOR = Operator(
    resources=[
        CustomResource(
            _GROUP,
            "Rollout",
            expand=_expand,
            spec_types={
                "workloadRef": {"name": str, "kind": str},
                "template": {"metadata": _METADATA},
                "strategy": {strategy: {field: _METADATA} for strategy, field in _STABLE_METADATA},
            },
            like="Deployment",
            revision_label=_REVISION,
            has_scale=True,
            plural="rollouts",
        )
    ],
    adjust=_scale_down_templates,
    indirect_owner=_indirect_owner,
    annotate=_annotate_previews,
)
