"""What manifests that are deployed as they are may not hold, and how their parts are found."""

import re
from collections.abc import Iterator, Sequence
from typing import Any

from kube_rehearsal.inputs.conversions import is_convertible
from kube_rehearsal.model.cluster import KubeObject, Manifest
from kube_rehearsal.model.errors import InputError
from kube_rehearsal.model.kinds import KINDS, VOLUME, WEBHOOKS
from kube_rehearsal.model.objects import OWN_NAMESPACE, api_group, dig, key_of, name_of, namespace_of
from kube_rehearsal.model.wording import listing

GRANT = "Given pods may reach addresses outside the cluster"
CRD = "CustomResourceDefinition"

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


def refuse_if_unfit(
    original: KubeObject, manifest: Manifest, known: Sequence[KubeObject], *, may_leave: bool
) -> None:
    """`original` is the object as the user wrote it, and `manifest` as it would be applied."""
    if cause := _objection(original) or _call_outside(manifest.body, known) or _old_api(manifest):
        raise InputError(f"{manifest.kind} {name_of(manifest.body)} {cause}", manifest.source)
    if not may_leave and (ways := list(_ways_out(manifest.body))):
        raise InputError(
            f"{manifest.kind} {name_of(manifest.body)} could reach past the nodes' firewall or into this "
            f"machine: it has {listing(ways)}. Take that out, or allow it with the step `{GRANT}`",
            manifest.source,
        )


def own_kind(body: KubeObject) -> str:
    """Its kind, or "custom": Knative has a Service too, and Longhorn a Node."""
    return str(body["kind"]) if _BUILT_IN_GROUP.fullmatch(api_group(body)) else "custom"


def _objection(body: KubeObject) -> str | None:
    kind = own_kind(body)
    if kind == "Node":
        return "cannot be deployed: the nodes come from the cluster's definition"
    # Generators write a status too: of zeros, or with a definition's names or a namespace's phase.
    has_status = kind not in (CRD, "Namespace") and not _is_blank(body.get("status"))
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
    """The API server would send objects there, Secrets among them. No step grants that."""
    kind = own_kind(body)
    if kind in WEBHOOKS:
        clients = [each.get("clientConfig") for each in mappings(body.get("webhooks"))]
    elif kind == CRD:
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
        for service in (each for each in known if own_kind(each) == "Service" and key_of(each) == key):
            if dig(service, "spec", "type") == "ExternalName" or not dig(service, "spec", "selector"):
                return f"calls the Service {key}, which stands for an address, {advice}"
    return None


def mappings(value: Any) -> list[KubeObject]:
    """The reader has not checked the shape of a custom resource."""
    return [each for each in value if isinstance(each, dict)] if isinstance(value, list) else []


def pod_spec(body: KubeObject) -> KubeObject:
    """Custom workloads, such as Argo's Rollout, have their template where a Deployment has it."""
    path = {
        "Pod": ("spec",),
        "PodTemplate": ("template", "spec"),
        "CronJob": ("spec", "jobTemplate", "spec", "template", "spec"),
    }.get(own_kind(body), ("spec", "template", "spec"))
    spec = dig(body, *path)
    return spec if isinstance(spec, dict) else {}


def containers(spec: KubeObject) -> Iterator[KubeObject]:
    for field in ("initContainers", "containers", "ephemeralContainers"):
        yield from mappings(spec.get(field))


def _ways_out(body: KubeObject) -> Iterator[str]:
    spec = pod_spec(body)
    yield from (field for field in ("hostNetwork", "hostPID", "hostIPC") if spec.get(field))
    for volume in [body["spec"]] if own_kind(body) == VOLUME else mappings(spec.get("volumes")):
        yield from (f"a volume of the type {source}" for source in _NODE_VOLUMES if source in volume)
    for container in containers(spec):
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
