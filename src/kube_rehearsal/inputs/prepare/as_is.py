"""Prepares manifests that are deployed as they are, with the user's own images and Secrets.

Nothing is scrubbed, so what is unsafe is refused: objects from a dump, webhooks that call an address, and,
unless the scenario allows it, pods that could reach past the nodes' firewall or into this machine. The rest
is put into an order in which it can be applied, with the Namespaces and StorageClasses that it lacks.
"""

import copy
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

from kube_rehearsal.inputs.prepare.objects import prepare
from kube_rehearsal.inputs.prepare.selection import is_convertible
from kube_rehearsal.model import annotations
from kube_rehearsal.model.cluster import KubeObject, Manifest
from kube_rehearsal.model.errors import InputError, Source
from kube_rehearsal.model.objects import (
    CONTROLLERS,
    KINDS,
    OWN_NAMESPACE,
    VOLUME,
    WEBHOOKS,
    annotations_of,
    api_group,
    dig,
    key_of,
    name_of,
    namespace_of,
)
from kube_rehearsal.model.outcomes import Remark
from kube_rehearsal.model.wording import listing

GRANT = "Given pods may reach addresses outside the cluster"
_CRD = "CustomResourceDefinition"

_BUILT_IN_NAMESPACES = {"default", "kube-system", "kube-public", "kube-node-lease"}
# These can refuse or reroute API requests, so they are applied last, after the pods that serve them.
_REQUEST_INTERCEPTORS = (
    *WEBHOOKS,
    "MutatingAdmissionPolicy",
    "MutatingAdmissionPolicyBinding",
    "ValidatingAdmissionPolicy",
    "ValidatingAdmissionPolicyBinding",
    "APIService",
)
_CLUSTER_SCOPED = {
    *_REQUEST_INTERCEPTORS,
    _CRD,
    *(name for name, kind in KINDS.items() if not kind.namespaced),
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
    "PodSecurityPolicy",
    "PriorityLevelConfiguration",
    "ResourceSlice",
    "ServiceCIDR",
    "VolumeAttachment",
    "VolumeAttributesClass",
}
# In the order of applying. "config" stands for Kubernetes' other kinds, and "custom" for custom resources.
_STAGES = (
    ("Namespace",),
    (_CRD,),
    # These come early. A token's Secret is deleted unless its ServiceAccount exists, and a claim gets the
    # default StorageClass when it is created.
    ("ServiceAccount", "StorageClass", "PriorityClass", "RuntimeClass", "LimitRange", "ResourceQuota"),
    ("config",),
    (*CONTROLLERS, "CronJob", "Pod"),
    ("custom",),
    _REQUEST_INTERCEPTORS,
)
_STAGE_OF = {kind: number for number, kinds in enumerate(_STAGES) for kind in kinds}
# The checks need these annotations to judge a workload or a Service, whatever image its pods run.
_ANNOTATIONS_FOR_CHECKS = (annotations.IMAGE_FACTS, annotations.WHEN_EMPTY)
_NEEDS_AN_ADDON = {
    "HorizontalPodAutoscaler": "metrics server",
    "Ingress": "ingress controller",
    "NetworkPolicy": "enforcement of network policies",
}

_BUILT_IN_GROUP = re.compile(
    r"[^.]*|(admissionregistration|apiextensions|apiregistration|certificates|coordination|discovery|events"
    r"|flowcontrol\.apiserver|networking|node|rbac\.authorization|resource|scheduling|storage)\.k8s\.io"
)
# A container's default capabilities, and a few that reach no further than its own namespaces.
_CONFINED_CAPABILITIES = {
    "AUDIT_WRITE",
    "CHOWN",
    "DAC_OVERRIDE",
    "FOWNER",
    "FSETID",
    "IPC_LOCK",
    "KILL",
    "MKNOD",
    "NET_BIND_SERVICE",
    "NET_RAW",
    "SETFCAP",
    "SETGID",
    "SETPCAP",
    "SETUID",
    "SYS_CHROOT",
}
# The node itself opens volumes of these types, outside the pod's network and file system.
_NODE_VOLUMES = (
    "hostPath",
    "local",
    "azureFile",
    "cephfs",
    "fc",
    "flexVolume",
    "gitRepo",
    "glusterfs",
    "iscsi",
    "nfs",
    "portworxVolume",
    "quobyte",
    "rbd",
    "scaleIO",
    "storageos",
)
_HANDLERS = (
    ("startupProbe",),
    ("readinessProbe",),
    ("livenessProbe",),
    ("lifecycle", "postStart"),
    ("lifecycle", "preStop"),
)


@dataclass(frozen=True)
class AsIsManifests:
    # They are in the order in which to apply them. An object that was made up has no source.
    manifests: tuple[Manifest, ...]
    # Each image, with the source of the first object that names it.
    images: dict[str, Source | None]
    # The kind and key of each workload that should have ready pods, and how many.
    expected_up: tuple[tuple[str, str, int], ...]
    remarks: tuple[Remark, ...]


def prepare_as_is(
    manifests: Sequence[Manifest], already_loaded: Sequence[Manifest], *, may_leave: bool
) -> AsIsManifests:
    """Refuse unsafe manifests, add the Namespaces and StorageClasses they lack, and sort them for applying.

    `may_leave` allows pods that could reach outside the cluster.
    """
    known = [each.body for each in (*manifests, *already_loaded)]
    scopes = {
        (str(dig(each, "spec", "group")), str(dig(each, "spec", "names", "kind"))): dig(each, "spec", "scope")
        for each in known
        if _built_in_kind(each) == _CRD
    }
    given = [replace(each, body=_for_applying(each.body, scopes)) for each in manifests]
    known = [each.body for each in (*given, *already_loaded)]
    for original, each in zip(manifests, given, strict=True):
        _refuse_if_unsafe(original.body, each, known, may_leave=may_leave)

    # The expected pods, annotations and StorageClasses are the same as in a run with stand-ins.
    prepared = prepare(given, already_loaded)
    noted = {(each.kind, key_of(each.body)): annotations_of(each.body) for each in prepared.manifests}
    for each in given:
        derived = noted.get((each.kind, key_of(each.body)), {})
        if kept := {key: derived[key] for key in _ANNOTATIONS_FOR_CHECKS if key in derived}:
            each.body["metadata"]["annotations"] = {**annotations_of(each.body), **kept}
    present = {(_built_in_kind(each), name_of(each)) for each in known}
    classes = [
        each
        for each in prepared.manifests
        if each.kind == "StorageClass" and (each.kind, name_of(each.body)) not in present
    ]
    namespaces = [
        Manifest({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}})
        for name in sorted({namespace_of(each.body) for each in given} - _BUILT_IN_NAMESPACES - {""})
        if ("Namespace", name) not in present
    ]
    images: dict[str, Source | None] = {}
    for each in given:
        for image in _images_of(each.body):
            images.setdefault(image, each.source)
    return AsIsManifests(
        manifests=tuple(sorted([*namespaces, *classes, *given], key=_stage)),
        images=images,
        expected_up=prepared.expected_up,
        remarks=(
            *(each for each in prepared.remarks if isinstance(each, str) and "StorageClass " in each),
            *_missing_addons(given),
        ),
    )


def _stage(manifest: Manifest) -> int:
    return _STAGE_OF.get(_built_in_kind(manifest.body), _STAGE_OF["config"])


def _for_applying(original: KubeObject, scopes: dict[tuple[str, str], Any]) -> KubeObject:
    """Return a copy of the object without its status, and with a namespace only if its kind is namespaced.

    `scopes` has the scope of each CustomResourceDefinition, by group and kind. A custom resource that is not
    in it keeps its namespace as written.
    """
    body = copy.deepcopy({key: value for key, value in original.items() if key != "status"})
    if _built_in_kind(body) == "custom":
        scope = scopes.get((api_group(body), body["kind"]))
    else:
        scope = "Cluster" if body["kind"] in _CLUSTER_SCOPED else "Namespaced"
    if scope == "Cluster":
        body["metadata"].pop("namespace", None)
    elif scope == "Namespaced":
        body["metadata"]["namespace"] = namespace_of(body) or "default"
    return body


def _missing_addons(manifests: Sequence[Manifest]) -> Iterator[str]:
    for kind, lacking in _NEEDS_AN_ADDON.items():
        if keys := [key_of(each.body) for each in manifests if _built_in_kind(each.body) == kind]:
            yield f"The cluster brings no {lacking} of its own for {kind} {listing(keys)}."


def _images_of(body: KubeObject) -> list[str]:
    spec = _pod_spec(body)
    images = [each.get("image") for each in _containers(spec)]
    images += [dig(each, "image", "reference") for each in _mappings(spec.get("volumes"))]
    return [each for each in images if each and isinstance(each, str)]


def _refuse_if_unsafe(
    original: KubeObject, manifest: Manifest, known: Sequence[KubeObject], *, may_leave: bool
) -> None:
    """Refuse an object that may not be deployed. `original` is as written, and `manifest` as applied."""
    if cause := _why_not_deployable(original) or _call_outside(manifest.body, known) or _old_api(manifest):
        raise InputError(f"{manifest.kind} {name_of(manifest.body)} {cause}", manifest.source)
    if not may_leave and (access := list(_host_access(manifest.body))):
        raise InputError(
            f"{manifest.kind} {name_of(manifest.body)} could reach past the nodes' firewall or into this "
            f"machine: it has {listing(access)}. Take that out, or allow it with the step `{GRANT}`",
            manifest.source,
        )


def _built_in_kind(body: KubeObject) -> str:
    """Return the kind of a built-in object, or "custom" for a custom resource.

    The API group decides, since a custom kind may have a built-in kind's name, as Knative's Service does.
    """
    return str(body["kind"]) if _BUILT_IN_GROUP.fullmatch(api_group(body)) else "custom"


def _why_not_deployable(body: KubeObject) -> str | None:
    kind = _built_in_kind(body)
    if kind == "Node":
        return "cannot be deployed: the nodes come from the cluster's definition"
    # Generated manifests have a status too: all zeros, a CRD's accepted names, or a Namespace's phase.
    has_status = kind not in (_CRD, "Namespace") and not _is_blank(body.get("status"))
    if has_status or dig(body, "metadata", "uid") or dig(body, "metadata", "resourceVersion"):
        return (
            "comes from a dump, as it has a uid, a resourceVersion or a status. Only manifests can be "
            "deployed as they are; a dump runs with a stand-in for its images, as in "
            "`rehearse upgrade --engine kind`"
        )
    if (name_of(body) if kind == "Namespace" else namespace_of(body)) == OWN_NAMESPACE:
        return f"uses the namespace {OWN_NAMESPACE}, which is the rehearsal's own; choose another"
    return None


def _old_api(manifest: Manifest) -> str | None:
    if not is_convertible(manifest):
        return None
    return f"is in the old API {manifest.body['apiVersion']}; change it to {KINDS[manifest.kind].api_version}"


def _is_blank(value: Any) -> bool:
    return all(map(_is_blank, value.values())) if isinstance(value, dict) else not value


def _call_outside(body: KubeObject, known: Sequence[KubeObject]) -> str | None:
    """Return why the object would make the API server call an outside address, if it would.

    The API server would send objects there, Secrets among them, so a scenario cannot allow it.
    """
    kind = _built_in_kind(body)
    if kind in WEBHOOKS:
        clients = [each.get("clientConfig") for each in _mappings(body.get("webhooks"))]
    elif kind == _CRD:
        conversion = dig(body, "spec", "conversion")
        clients = [dig(conversion, "webhook", "clientConfig"), dig(conversion, "webhookClientConfig")]
    else:
        clients = [body.get("spec")] if kind == "APIService" else []
    advice = "and no address from the input is called; point it at a Service that selects pods"
    for client in clients:
        # The address is not repeated, since it may hold a token.
        if dig(client, "url"):
            return f"has a clientConfig.url, {advice}"
        key = f"{dig(client, 'service', 'namespace')}/{dig(client, 'service', 'name')}"
        for service in (each for each in known if _built_in_kind(each) == "Service" and key_of(each) == key):
            if dig(service, "spec", "type") == "ExternalName" or not dig(service, "spec", "selector"):
                return f"calls the Service {key}, which stands for an address, {advice}"
    return None


def _mappings(value: Any) -> list[KubeObject]:
    """Return the mappings in a list, and nothing for any other value. Custom resources are not validated."""
    return [each for each in value if isinstance(each, dict)] if isinstance(value, list) else []


def _pod_spec(body: KubeObject) -> KubeObject:
    """Return the object's pod spec, if any. A custom resource is taken to have it where a Deployment does."""
    path = {
        "Pod": ("spec",),
        "PodTemplate": ("template", "spec"),
        "CronJob": ("spec", "jobTemplate", "spec", "template", "spec"),
    }.get(_built_in_kind(body), ("spec", "template", "spec"))
    spec = dig(body, *path)
    return spec if isinstance(spec, dict) else {}


def _containers(spec: KubeObject) -> Iterator[KubeObject]:
    for field in ("initContainers", "containers", "ephemeralContainers"):
        yield from _mappings(spec.get(field))


def _host_access(body: KubeObject) -> Iterator[str]:
    """Yield each setting with which a pod or a volume could reach the node or the node's network."""
    spec = _pod_spec(body)
    yield from (field for field in ("hostNetwork", "hostPID", "hostIPC") if spec.get(field))
    for volume in [body["spec"]] if _built_in_kind(body) == VOLUME else _mappings(spec.get("volumes")):
        yield from (f"a volume of the type {source}" for source in _NODE_VOLUMES if source in volume)
    for container in _containers(spec):
        where = f"in the container {container.get('name')}"
        if dig(container, "securityContext", "privileged"):
            yield f"privileged {where}"
        if dig(container, "securityContext", "procMount") == "Unmasked":
            yield f"an unmasked /proc {where}"
        added = dig(container, "securityContext", "capabilities", "add", default=[])
        for capability in added if isinstance(added, list) else [added]:
            if str(capability).upper().removeprefix("CAP_") not in _CONFINED_CAPABILITIES:
                yield f"the capability {capability} {where}"
        for path in _HANDLERS:
            # The kubelet makes these calls, from the node's own network.
            if dig(container, *path, "httpGet", "host") or dig(container, *path, "tcpSocket", "host"):
                yield f"a {path[-1]} with a host {where}"
