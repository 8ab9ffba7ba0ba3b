"""Manifests that are deployed as they are, with the user's own images and secrets."""

import base64
import copy
import json
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

from kube_rehearsal.inputs.cargo import prepare
from kube_rehearsal.inputs.shapes import api_group
from kube_rehearsal.model.cluster import KubeObject, Manifest
from kube_rehearsal.model.errors import InputError, Source
from kube_rehearsal.model.kinds import CONTROLLERS, VOLUME, WEBHOOKS
from kube_rehearsal.model.objects import dig, key_of, name_of, namespace_of
from kube_rehearsal.model.wording import listing

OWN_NAMESPACE = "kube-rehearsal"
GRANT = "Given pods may reach addresses outside the cluster"
BLANK = "[hidden]"

_CRD = "CustomResourceDefinition"
_STANDING_NAMESPACES = {"default", "kube-system", "kube-public", "kube-node-lease"}
_BUILT_IN_GROUP = re.compile(
    r"[^.]*|(admissionregistration|apiextensions|apiregistration|certificates|coordination|discovery|events"
    r"|flowcontrol\.apiserver|networking|node|rbac\.authorization|resource|scheduling|storage)\.k8s\.io"
)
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
    _CRD,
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
    (_CRD,),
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
# The node itself opens these, outside the pod's network and file system.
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
_SHORTEST_VALUE = 4


@dataclass(frozen=True)
class AsIs:
    # In an order that applies. What was made up has no source.
    manifests: tuple[Manifest, ...]
    # Each image, and the first object that names it.
    images: dict[str, Source | None]
    # As in Cargo.
    expected_up: tuple[tuple[str, str, int], ...]
    not_rehearsed: tuple[str, ...]


def prepare_as_is(
    manifests: Sequence[Manifest], already_loaded: Sequence[Manifest], *, may_leave: bool
) -> AsIs:
    known = [each.body for each in (*manifests, *already_loaded)]
    scopes = {
        (str(dig(each, "spec", "group")), str(dig(each, "spec", "names", "kind"))): dig(each, "spec", "scope")
        for each in known
        if _own_kind(each) == _CRD
    }
    given = [replace(each, body=_for_applying(each.body, scopes)) for each in manifests]
    known = [each.body for each in (*given, *already_loaded)]
    for original, each in zip(manifests, given, strict=True):
        if cause := _objection(original.body) or _call_outside(each.body, known):
            raise InputError(f"{each.kind} {name_of(each.body)} {cause}", each.source)
        if not may_leave and (ways := list(_ways_out(each.body))):
            raise InputError(
                f"{each.kind} {name_of(each.body)} could reach past the nodes' firewall or into this "
                f"machine: it has {listing(ways)}. Take that out, or allow it with the step `{GRANT}`",
                each.source,
            )

    # What a stand-in run would expect and make up holds here too.
    cargo = prepare(given, already_loaded)
    present = {(_own_kind(each), name_of(each)) for each in known}
    classes = [
        each
        for each in cargo.manifests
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
        expected_up=cargo.expected_up,
        not_rehearsed=(*(each for each in cargo.not_rehearsed if "StorageClass " in each), *_unserved(given)),
    )


def _own_kind(body: KubeObject) -> str:
    """Its kind, or "custom": Knative has a Service too, and Longhorn a Node."""
    return str(body["kind"]) if _BUILT_IN_GROUP.fullmatch(api_group(body)) else "custom"


def _stage(manifest: Manifest) -> int:
    return _STAGE_OF.get(_own_kind(manifest.body), _STAGE_OF["config"])


def _for_applying(original: KubeObject, scopes: dict[tuple[str, str], Any]) -> KubeObject:
    body = copy.deepcopy({key: value for key, value in original.items() if key != "status"})
    if _own_kind(body) == "custom":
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
        if keys := [key_of(each.body) for each in manifests if _own_kind(each.body) == kind]:
            yield f"The cluster brings no {lacking} of its own for {kind} {listing(keys)}."


def _objection(body: KubeObject) -> str | None:
    kind = _own_kind(body)
    if kind == "Node":
        return "cannot be deployed: the nodes come from the cluster's definition"
    # Generators write a status too: of zeros, or with a definition's names or a namespace's phase.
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


def _is_blank(value: Any) -> bool:
    return all(map(_is_blank, value.values())) if isinstance(value, dict) else not value


def _call_outside(body: KubeObject, known: Sequence[KubeObject]) -> str | None:
    """The API server would send objects there, Secrets among them. No step grants that."""
    kind = _own_kind(body)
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
        for service in (each for each in known if _own_kind(each) == "Service" and key_of(each) == key):
            if dig(service, "spec", "type") == "ExternalName" or not dig(service, "spec", "selector"):
                return f"calls the Service {key}, which stands for an address, {advice}"
    return None


def _mappings(value: Any) -> list[KubeObject]:
    """The reader has not checked the shape of a custom resource."""
    return [each for each in value if isinstance(each, dict)] if isinstance(value, list) else []


def _pod_spec(body: KubeObject) -> KubeObject:
    """Custom workloads, such as Argo's Rollout, have their template where a Deployment has it."""
    path = {
        "Pod": ("spec",),
        "PodTemplate": ("template", "spec"),
        "CronJob": ("spec", "jobTemplate", "spec", "template", "spec"),
    }.get(_own_kind(body), ("spec", "template", "spec"))
    spec = dig(body, *path)
    return spec if isinstance(spec, dict) else {}


def _containers(spec: KubeObject) -> Iterator[KubeObject]:
    for field in ("initContainers", "containers", "ephemeralContainers"):
        yield from _mappings(spec.get(field))


def _images_of(body: KubeObject) -> list[str]:
    spec = _pod_spec(body)
    images = [each.get("image") for each in _containers(spec)]
    images += [dig(each, "image", "reference") for each in _mappings(spec.get("volumes"))]
    return [each for each in images if each and isinstance(each, str)]


def _ways_out(body: KubeObject) -> Iterator[str]:
    spec = _pod_spec(body)
    yield from (field for field in ("hostNetwork", "hostPID", "hostIPC") if spec.get(field))
    for volume in [body["spec"]] if _own_kind(body) == VOLUME else _mappings(spec.get("volumes")):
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


def without_secrets(text: str, manifests: Sequence[Manifest]) -> str:
    """Blank the values of the manifests' Secrets and environment variables, as they are or quoted."""
    forms: set[str] = set()
    for each in manifests:
        values = [value for value in _environment_values(each.body) if len(value) >= _SHORTEST_VALUE]
        if _own_kind(each.body) == "Secret":
            values += _secret_values(each.body)
        for value in values:
            # A log has a line of a key or a config file at a time.
            lines = [line for line in map(str.strip, value.splitlines()) if len(line) >= _SHORTEST_VALUE]
            forms.update(form for piece in (value, value.strip(), *lines) for form in _quotings(piece))
    spans = []
    for form in filter(str.strip, forms):
        # Blanking a very short value inside words would leave nothing to read.
        pattern = re.escape(form) if len(form) >= _SHORTEST_VALUE else rf"(?<!\w){re.escape(form)}(?!\w)"
        if form in text:
            spans += [match.span() for match in re.finditer(pattern, text)]
    # All at once, as blanking one value could break up another that overlaps it.
    pieces: list[str] = []
    done = 0
    for start, end in sorted(spans):
        if start > done or not pieces:
            pieces += [text[done:start], BLANK]
        done = max(done, end)
    return "".join([*pieces, text[done:]])


def _environment_values(value: Any) -> Iterator[str]:
    if isinstance(value, dict):
        yield from (str(each["value"]) for each in _mappings(value.get("env")) if "value" in each)
        value = list(value.values())
    for each in value if isinstance(value, list) else ():
        yield from _environment_values(each)


def _secret_values(secret: KubeObject) -> Iterator[str]:
    for field in ("data", "stringData"):
        entries = secret.get(field, {})
        for value in map(str, entries.values() if isinstance(entries, dict) else [entries]):
            yield value
            if field == "stringData":
                yield base64.b64encode(value.encode(errors="replace")).decode()
            else:
                with suppress(ValueError):
                    yield base64.b64decode(value).decode(errors="replace")


def _quotings(value: str) -> set[str]:
    """As it is, and as JSON and Go quote it, once or twice: an API error is JSON that quotes a value."""
    forms = {value}
    for _ in range(2):
        quoted = {json.dumps(each, ensure_ascii=plain)[1:-1] for each in forms for plain in (True, False)}
        forms |= quoted | {re.sub("[<>&]", lambda match: f"\\u{ord(match[0]):04x}", each) for each in quoted}
    return forms
