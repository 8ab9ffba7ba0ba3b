"""Removes from an object whatever could hold a secret, and keeps what a verdict depends on.

Workloads, nodes, storage and devices keep all their fields, apart from the risky ones that are removed here,
such as a container's command and the values of its environment. ConfigMaps and Secrets keep only their names.
Every other kind keeps only the fields that excerpts.py allows. Any annotation may repeat a secret, so only
well-known ones are kept.
"""

import hmac
import json
import re
import secrets
from collections.abc import Callable
from functools import lru_cache
from typing import Any

from kube_rehearsal.inputs.prepare.applied import LAST_APPLIED, last_applied
from kube_rehearsal.inputs.prepare.ca_bundles import PLACEHOLDER, has_placeholder, note_ca_expiry
from kube_rehearsal.inputs.prepare.field_copies import plain_copy
from kube_rehearsal.inputs.prepare.images import shown_settings
from kube_rehearsal.inputs.sources.change.pruning import PRUNING_ANNOTATIONS
from kube_rehearsal.model import annotations
from kube_rehearsal.model.cluster import MAX_NODES_TOTAL_FLAG, PRIORITY_CUTOFF_FLAG, KubeObject
from kube_rehearsal.model.metadata_clients import AWS_ROLE_ANNOTATION
from kube_rehearsal.model.network import blocks_in
from kube_rehearsal.model.objects import (
    CONTROLLERS,
    MIRROR_ANNOTATION,
    VOLUME,
    WEBHOOKS,
    annotations_of,
    api_group,
    dig,
    name_of,
)
from kube_rehearsal.operators import replicas_asked_for
from kube_rehearsal.snapshot.allowlists import MAP, Allowlist, excerpt, scalars
from kube_rehearsal.snapshot.excerpts import excerpt_of
from kube_rehearsal.snapshot.resources import CONFIG_MAPS, LOADED, REVISIONS, SECRETS, STORAGE_AND_DEVICES

# The rehearsal's Kubernetes acts on these kinds, so it must get even fields that we do not know of.
_KEPT_WHOLE = {
    ("batch", "CronJob"),
    *((each.group, each.kind) for each in (*LOADED, REVISIONS, *STORAGE_AND_DEVICES)),
}
_NAME_ONLY = {(each.group, each.kind) for each in (CONFIG_MAPS, SECRETS)}
# A template's digest uses this random key, which is never saved, so a short secret cannot be guessed from it.
_DIGEST_KEY = secrets.token_bytes(16)
# A `message` may quote a container's last output. The other fields are bulky or hold addresses.
_NOT_IN_STATUS = {"message", "addresses", "containerID", "imageID", "images", "loadBalancer", "volumeMounts"}
_MANAGER = scalars("manager operation apiVersion subresource time")
_KEPT_METADATA: dict[str, Allowlist] = {
    **scalars("name namespace uid generation creationTimestamp"),
    **scalars("finalizers deletionTimestamp deletionGracePeriodSeconds"),
    "labels": scalars("*"),
    "ownerReferences": scalars("apiVersion kind name uid controller blockOwnerDeletion"),
    "managedFields": _MANAGER,
}
# Who has set a namespace's label tells whether it goes when a manifest drops it.
_KEPT_OF_NAMESPACES: Allowlist = {
    **_KEPT_METADATA,
    "managedFields": {**_MANAGER, "fieldsV1": {"f:metadata": {"f:labels": {"*": {}}}}},
}
_KEPT_ANNOTATIONS = (
    annotations.PREFIX,
    annotations.DO_NOT_DISRUPT,
    annotations.SAFE_TO_EVICT,
    MIRROR_ANNOTATION,
    *PRUNING_ANNOTATIONS,
    "batch.kubernetes.io/",
    "cluster.x-k8s.io/machine",
    "cluster.x-k8s.io/owner-",
    "container.apparmor.security.beta.kubernetes.io/",
    "controller.kubernetes.io/",
    "deployment.kubernetes.io/",
    "deprecated.daemonset.template.generation",
    "kubeadm.alpha.kubernetes.io/cri-socket",
    "machineconfiguration.openshift.io/controlPlaneTopology",
    "machineconfiguration.openshift.io/currentConfig",
    "machineconfiguration.openshift.io/state",
    "meta.helm.sh/release-",
    "policies.kyverno.io/scored",
    "pv.kubernetes.io/",
    "resource.kubernetes.io/",
    "resourceclaim.kubernetes.io/",
    "scheduler.alpha.kubernetes.io/node-selector",
    "storage.alpha.kubernetes.io/migrated-plugins",
    "storageclass.kubernetes.io/",
    "volume.beta.kubernetes.io/storage-class",
)
_NOWHERE = "redacted.invalid"
_PROBES = ("startupProbe", "readinessProbe", "livenessProbe")
_SLEEP = re.compile(r"\bsleep\s+\d+(?:\.\d+)?m?")
# This is the cluster autoscaler's flag --nodes=MIN:MAX:NAME. On Google Cloud the name is a URL.
_GROUP_SIZES = re.compile(r"""--nodes[= ]["']?(\d{1,6}:\d{1,6}:(?:[a-z]+://)?[\w./-]+)""")
# These flags give the name by which pods ask for a scheduler, or volumes for a CSI driver.
_OWN_NAME = re.compile(
    r"""(?<![\w-])--?(scheduler-name|driver-?name)[= ]["']?([a-z0-9][a-z0-9.-]*)(?![^\s"';])"""
)
# This flag gives the pod range, of which the Nodes' spec.podCIDR already show the parts in use.
_POD_RANGE = re.compile(r"--cluster-cidr[= ](\S+)")
# A variable keeps its name and what it refers to, but not its value.
_ENVIRONMENT: Allowlist = {
    "env": {"name": None, "valueFrom": {"*": MAP}},
    "envFrom": {"prefix": None, "configMapRef": MAP, "secretRef": MAP},
}


def redacted(original: KubeObject) -> KubeObject:
    """Return a copy of the object that is safe to save."""
    kind = original["kind"]
    if (api_group(original), kind) in _NAME_ONLY:
        return name_only(original)
    body = {"apiVersion": original["apiVersion"], "kind": kind, "metadata": redacted_metadata(original)}
    if (api_group(original), kind) not in _KEPT_WHOLE:
        return body | excerpt_of(original)
    body |= {key: plain_copy(value) for key, value in original.items() if key not in (*body, "status")}
    if "status" in original:
        body["status"] = redacted_status(original["status"])
    if kind in _BY_KIND:
        _BY_KIND[kind](body)
    return body


def name_only(original: KubeObject) -> KubeObject:
    """Return only what identifies the object, with an annotation which says that the rest is not known."""
    metadata = excerpt(original["metadata"], scalars("name namespace uid"))
    metadata["annotations"] = {annotations.NAME_ONLY: "true"}
    return {"apiVersion": original["apiVersion"], "kind": original["kind"], "metadata": metadata}


def redacted_status(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: redacted_status(item) for key, item in value.items() if key not in _NOT_IN_STATUS}
    return list(map(redacted_status, value)) if isinstance(value, list) else value


def _pod(pod: KubeObject) -> None:
    """Redact a pod or a pod template in place.

    Its command and environment may show settings that the checks need, such as "append-only-file". Their
    names are first saved in an annotation, without their values. A pod with an environment gets the
    annotation even if it is empty, so that a variable whose value was removed is not taken for an empty one.
    """
    settings = shown_settings(pod)
    if settings or any(each.get("env") for each in dig(pod, "spec", "containers", default=[])):
        pod["metadata"].setdefault("annotations", {})[annotations.SHOWN_SETTINGS] = ",".join(sorted(settings))
    _redact_pod_spec(pod.get("spec", {}))


def _controller(body: KubeObject) -> None:
    if template := dig(body, "spec", "template"):
        # Templates that differed before redaction must still differ, or a Deployment would mistake an old
        # ReplicaSet for its current one. A digest of the original keeps them apart.
        whole = json.dumps([annotations_of(template), template.get("spec")], sort_keys=True)
        digest = hmac.new(_DIGEST_KEY, whole.encode(), "sha256").hexdigest()[:16]
        template["metadata"] = redacted_metadata(template)
        template["metadata"].setdefault("annotations", {})[annotations.TEMPLATE_DIGEST] = digest
        _pod(template)
    for claim in dig(body, "spec", "volumeClaimTemplates", default=[]):
        claim["metadata"] = redacted_metadata(claim)
        if "status" in claim:
            claim["status"] = redacted_status(claim["status"])


def _revision(body: KubeObject) -> None:
    """Redact the pod template in a ControllerRevision as a controller's is, so that equal ones stay equal.

    The API server accepts any `data`, so it is dropped unless it is shaped as a StatefulSet's is.
    """
    template = dig(body.pop("data", None), "spec", "template")
    if isinstance(dig(template, "spec", "containers"), list):
        kept = {key: template[key] for key in ("$patch", "metadata", "spec") if key in template}
        body["data"] = {"spec": {"template": kept}}
        _controller(body["data"])


def _cron_job(body: KubeObject) -> None:
    if job := dig(body, "spec", "jobTemplate"):
        job["metadata"] = redacted_metadata(job)
        _controller(job)


def _volume(body: KubeObject) -> None:
    spec = body.get("spec", {})
    _drop(spec, "mountOptions")
    if attributes := dig(spec, "csi", "volumeAttributes"):
        _keep_replica_count(body, {"provisioner": spec["csi"].get("driver"), "parameters": attributes})
    _redact_source(spec)
    if "csi" in spec:
        # Some drivers put a URL with credentials into the volume handle.
        references = {key: value for key, value in spec["csi"].items() if key.endswith("SecretRef")}
        spec["csi"] = {"driver": spec["csi"].get("driver"), "volumeHandle": name_of(body), **references}


def _keep_replica_count(body: KubeObject, storage_class: KubeObject) -> None:
    """Annotate a PersistentVolume or a StorageClass with its replica count, if its storage is replicated.

    The number comes from the `parameters` of `storage_class`, which redaction then removes.
    """
    if replicas := replicas_asked_for(storage_class):
        body["metadata"].setdefault("annotations", {}).setdefault(annotations.VOLUME_REPLICAS, str(replicas))


def _storage_class(body: KubeObject) -> None:
    _keep_replica_count(body, body)
    _drop(body, "parameters", "mountOptions")


def _volume_attachment(body: KubeObject) -> None:
    """Remove the volume's own spec, which an inline volume has here, and what the driver answered."""
    _drop(dig(body, "spec", "source", default={}), "inlineVolumeSpec")
    _drop(body.get("status") or {}, "attachmentMetadata")


def _device_claim(claim: KubeObject) -> None:
    """Remove what only the driver understands from a ResourceClaim, or from the template of one."""
    _drop(dig(claim, "spec", "devices", default={}), "config")
    _drop(dig(claim, "status", "allocation", "devices", default={}), "config")
    # Up to Kubernetes 1.30, a driver's own data was in the resource handles.
    _drop(dig(claim, "status", "allocation", default={}), "resourceHandles")
    _drop(claim.get("status") or {}, "devices")


def _device_claim_template(body: KubeObject) -> None:
    if claim := body.get("spec"):
        claim["metadata"] = redacted_metadata(claim)
        _device_claim(claim)


def _webhooks(body: KubeObject) -> None:
    note_ca_expiry(body)
    for webhook in body.get("webhooks") or ():
        kept = {"caBundle": PLACEHOLDER} if has_placeholder(webhook) else {}
        service = dig(webhook, "clientConfig", "service")
        _drop(service or {}, "path")
        webhook["clientConfig"] = {"service": service} if service else {"url": f"https://{_NOWHERE}/"}
        webhook["clientConfig"] |= kept


_BY_KIND: dict[str, Callable[[KubeObject], None]] = {
    **dict.fromkeys(CONTROLLERS, _controller),
    **dict.fromkeys(WEBHOOKS, _webhooks),
    "ControllerRevision": _revision,
    "CronJob": _cron_job,
    "DeviceClass": lambda device_class: _drop(device_class.get("spec") or {}, "config"),
    "Pod": _pod,
    "ResourceClaim": _device_claim,
    "ResourceClaimTemplate": _device_claim_template,
    "ServiceAccount": lambda account: _drop(account, "secrets", "imagePullSecrets"),
    "StorageClass": _storage_class,
    VOLUME: _volume,
    "VolumeAttachment": _volume_attachment,
    "VolumeAttributesClass": lambda attributes: _drop(attributes, "parameters"),
}


def redacted_metadata(body: KubeObject) -> KubeObject:
    fields = _KEPT_OF_NAMESPACES if body.get("kind") == "Namespace" else _KEPT_METADATA
    metadata: KubeObject = excerpt(body.get("metadata") or {}, fields)
    stated = annotations_of(body)
    kept = {key: value for key, value in stated.items() if key.startswith(_KEPT_ANNOTATIONS)}
    if AWS_ROLE_ANNOTATION in stated:
        kept[AWS_ROLE_ANNOTATION] = _NOWHERE
    fields_kept = {"labels": metadata.get("labels") or {}, "annotations": kept}
    if LAST_APPLIED in stated and (applied := _applied_outline(last_applied(body), fields_kept)):
        kept[LAST_APPLIED] = json.dumps(applied)
    return {**metadata, "annotations": kept} if kept else metadata


def _applied_outline(applied: KubeObject, kept: KubeObject) -> KubeObject:
    """Return the apiVersion and kind of the last applied manifest, and which of the `kept` metadata it set.

    A later Kubernetes may not serve that version. A label or an annotation that the manifest set goes when a
    later manifest drops it, and any other stays.
    """
    outline = {key: value for key in ("apiVersion", "kind") if isinstance(value := applied.get(key), str)}
    stated = {
        field: names
        for field in kept
        if (names := {name: "" for name in kept[field] if dig(applied, "metadata", field, name) is not None})
    }
    return {**outline, "metadata": stated} if outline and stated else outline


def _redact_pod_spec(spec: KubeObject) -> None:
    _drop(spec, "dnsConfig", "ephemeralContainers", "hostAliases")
    containers = [*(spec.get("initContainers") or ()), *(spec.get("containers") or ())]
    for container in containers:
        _redact_container(container)
    for holder in (spec, *containers):
        _drop(dig(holder, "securityContext", "windowsOptions", default={}), "gmsaCredentialSpec")
    for volume in spec.get("volumes") or ():
        _redact_source(volume)
        if claim := dig(volume, "ephemeral", "volumeClaimTemplate"):
            claim["metadata"] = redacted_metadata(claim)


def _redact_source(volume: KubeObject) -> None:
    """Redact the volume source in a pod's volume or in a PersistentVolume's spec."""
    _drop(volume.get("csi") or {}, "volumeAttributes")
    _drop(volume.get("flexVolume") or {}, "options")
    if "gitRepo" in volume:
        volume["gitRepo"]["repository"] = _NOWHERE
    if str(dig(volume, "azureDisk", "diskURI")).startswith("https://"):
        volume["azureDisk"]["diskURI"] = f"https://{_NOWHERE}/disk.vhd"
    for source in dig(volume, "projected", "sources", default=[]):
        _drop(source.get("podCertificate") or {}, "userAnnotations")


def _drop(mapping: KubeObject, *keys: str) -> None:
    for key in keys:
        mapping.pop(key, None)


@lru_cache(maxsize=4096)
def _kept_flags(command: str) -> tuple[str, ...]:
    ranges = blocks_in(" ".join(_POD_RANGE.findall(command)))
    return (
        *(f"--nodes={each}" for each in _GROUP_SIZES.findall(command)),
        *(f"--expendable-pods-priority-cutoff={each}" for each in PRIORITY_CUTOFF_FLAG.findall(command)),
        *(f"--max-nodes-total={each}" for each in MAX_NODES_TOTAL_FLAG.findall(command)),
        *(f"--{flag}={name}" for flag, name in _OWN_NAME.findall(command)),
        *([f"--cluster-cidr={','.join(map(str, ranges))}"] if ranges else []),
    )


def _redact_container(container: KubeObject) -> None:
    """Remove a container's command, the values of its environment, and the details of its probes and hooks.

    Of the command, only the cluster autoscaler's limits on nodes and priority cutoff, the pod range, and the
    name of a scheduler or a CSI driver are kept. Of what a probe or a hook calls, only the port, the scheme
    and any `sleep` commands are kept.
    """
    flags = _kept_flags(" ".join((*container.get("command", ()), *container.get("args", ()))))
    environment = excerpt(container, _ENVIRONMENT)
    _drop(container, "command", "args", "env", "envFrom", "workingDir")
    container |= environment
    if flags:
        container["args"] = list(flags)
    hooks = (dig(container, "lifecycle", name) for name in ("postStart", "preStop"))
    for handler in filter(None, (*hooks, *map(container.get, _PROBES))):
        for call in handler.keys() & {"httpGet", "tcpSocket", "grpc"}:
            handler[call] = excerpt(handler[call], scalars("port scheme"))
        if "exec" in handler:
            sleeps = _SLEEP.findall(" ".join(dig(handler, "exec", "command", default=[])))
            handler["exec"] = {"command": ["sh", "-c", "; ".join(sleeps)] if sleeps else ["true"]}
