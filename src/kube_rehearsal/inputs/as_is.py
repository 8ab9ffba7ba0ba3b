"""Manifests that are deployed as they are, with the user's own images and secrets."""

import copy
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

from kube_rehearsal.inputs.as_is_refusals import (
    CRD,
    containers,
    mappings,
    own_kind,
    pod_spec,
    refuse_if_unfit,
)
from kube_rehearsal.inputs.prepare.objects import prepare
from kube_rehearsal.model import annotations
from kube_rehearsal.model.cluster import KubeObject, Manifest
from kube_rehearsal.model.errors import Source
from kube_rehearsal.model.kinds import CONTROLLERS, VOLUME, WEBHOOKS
from kube_rehearsal.model.objects import annotations_of, api_group, dig, key_of, name_of, namespace_of
from kube_rehearsal.model.outcomes import Remark
from kube_rehearsal.model.wording import listing

_STANDING_NAMESPACES = {"default", "kube-system", "kube-public", "kube-node-lease"}
# Whatever can refuse or reroute a request comes last, when the pods that it relies on have been asked for.
_GATES = (
    *WEBHOOKS,
    "MutatingAdmissionPolicy",
    "MutatingAdmissionPolicyBinding",
    "ValidatingAdmissionPolicy",
    "ValidatingAdmissionPolicyBinding",
    "APIService",
)
_CLUSTER_SCOPED = {
    *_GATES,
    CRD,
    VOLUME,
    "CSIDriver",
    "CSINode",
    "CertificateSigningRequest",
    "ClusterRole",
    "ClusterRoleBinding",
    "ClusterTrustBundle",
    "DeviceClass",
    "FlowSchema",
    "IPAddress",
    "IngressClass",
    "Namespace",
    "Node",
    "PodSecurityPolicy",
    "PriorityClass",
    "PriorityLevelConfiguration",
    "ResourceSlice",
    "RuntimeClass",
    "ServiceCIDR",
    "StorageClass",
    "VolumeAttachment",
    "VolumeAttributesClass",
}
# In the order of applying. "config" stands for Kubernetes' other kinds, and "custom" for custom resources.
_STAGES = (
    ("Namespace",),
    (CRD,),
    # A token's Secret is deleted unless its account exists, and a claim takes the default class when made.
    ("ServiceAccount", "StorageClass", "PriorityClass", "RuntimeClass", "LimitRange", "ResourceQuota"),
    ("config",),
    (*CONTROLLERS, "CronJob", "Pod"),
    ("custom",),
    _GATES,
)
_STAGE_OF = {kind: number for number, kinds in enumerate(_STAGES) for kind in kinds}
_UNSERVED = {
    "HorizontalPodAutoscaler": "metrics server",
    "Ingress": "ingress controller",
    "NetworkPolicy": "enforcement of network policies",
}
# What the history needs in order to judge a workload or a Service, whoever runs its pods.
_OF_THE_JUDGEMENT = (annotations.IMAGE_FACTS, annotations.WHEN_EMPTY)


@dataclass(frozen=True)
class AsIs:
    # In an order that applies. What was made up has no source.
    manifests: tuple[Manifest, ...]
    # Each image, and the first object that names it.
    images: dict[str, Source | None]
    # As in Cargo.
    expected_up: tuple[tuple[str, str, int], ...]
    remarks: tuple[Remark, ...]


def prepare_as_is(
    manifests: Sequence[Manifest], already_loaded: Sequence[Manifest], *, may_leave: bool
) -> AsIs:
    known = [each.body for each in (*manifests, *already_loaded)]
    scopes = {
        (str(dig(each, "spec", "group")), str(dig(each, "spec", "names", "kind"))): dig(each, "spec", "scope")
        for each in known
        if own_kind(each) == CRD
    }
    given = [replace(each, body=_for_applying(each.body, scopes)) for each in manifests]
    known = [each.body for each in (*given, *already_loaded)]
    for original, each in zip(manifests, given, strict=True):
        refuse_if_unfit(original.body, each, known, may_leave=may_leave)

    # What a stand-in run would expect and make up holds here too.
    prepared = prepare(given, already_loaded)
    noted = {(each.kind, key_of(each.body)): annotations_of(each.body) for each in prepared.manifests}
    for each in given:
        derived = noted.get((each.kind, key_of(each.body)), {})
        if kept := {key: derived[key] for key in _OF_THE_JUDGEMENT if key in derived}:
            each.body["metadata"]["annotations"] = {**annotations_of(each.body), **kept}
    present = {(own_kind(each), name_of(each)) for each in known}
    classes = [
        each
        for each in prepared.manifests
        if each.kind == "StorageClass" and (each.kind, name_of(each.body)) not in present
    ]
    namespaces = [
        Manifest({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}})
        for name in sorted({namespace_of(each.body) for each in given} - _STANDING_NAMESPACES - {""})
        if ("Namespace", name) not in present
    ]
    images: dict[str, Source | None] = {}
    for each in given:
        for image in _images_of(each.body):
            images.setdefault(image, each.source)
    return AsIs(
        manifests=tuple(sorted([*namespaces, *classes, *given], key=_stage)),
        images=images,
        expected_up=prepared.expected_up,
        remarks=(
            *(each for each in prepared.remarks if isinstance(each, str) and "StorageClass " in each),
            *_unserved(given),
        ),
    )


def _stage(manifest: Manifest) -> int:
    return _STAGE_OF.get(own_kind(manifest.body), _STAGE_OF["config"])


def _for_applying(original: KubeObject, scopes: dict[tuple[str, str], Any]) -> KubeObject:
    body = copy.deepcopy({key: value for key, value in original.items() if key != "status"})
    if own_kind(body) == "custom":
        scope = scopes.get((api_group(body), body["kind"]))
    else:
        scope = "Cluster" if body["kind"] in _CLUSTER_SCOPED else "Namespaced"
    if scope == "Cluster":
        body["metadata"].pop("namespace", None)
    elif scope == "Namespaced":
        body["metadata"]["namespace"] = namespace_of(body) or "default"
    return body


def _unserved(manifests: Sequence[Manifest]) -> Iterator[str]:
    for kind, lacking in _UNSERVED.items():
        if keys := [key_of(each.body) for each in manifests if own_kind(each.body) == kind]:
            yield f"The cluster brings no {lacking} of its own for {kind} {listing(keys)}."


def _images_of(body: KubeObject) -> list[str]:
    spec = pod_spec(body)
    images = [each.get("image") for each in containers(spec)]
    images += [dig(each, "image", "reference") for each in mappings(spec.get("volumes"))]
    return [each for each in images if each and isinstance(each, str)]
