"""Copies an object without anything that could leak a secret, pull an image or call an address.

Images, commands, environment variables, probe handlers, storage addresses, webhook URLs and most annotations
are dropped or replaced. What scheduling, admission and eviction depend on is kept. The copy is also adjusted
so that the real controllers accept it as it is, and do not roll its pods.
"""

import copy
import hmac
import json
import re
import secrets
from collections.abc import Callable, Iterable

from kube_rehearsal.model import annotations
from kube_rehearsal.model.cluster import KubeObject
from kube_rehearsal.model.objects import (
    CONTROLLERS,
    KINDS,
    MIRROR_ANNOTATION,
    WEBHOOKS,
    annotations_of,
    controller_of,
    dig,
    has_condition,
)
from kube_rehearsal.operators import replicas_asked_for

_BETA_CLASS = "volume.beta.kubernetes.io/storage-class"
# An annotation is kept if its name begins with one of these.
_KEPT_ANNOTATIONS = (
    *annotations.STATED,
    *annotations.OF_BUDGETS,
    annotations.FAILOVER,
    annotations.VOLUME_REPLICAS,
    annotations.VOLUME_NODES,
    MIRROR_ANNOTATION,
    "batch.kubernetes.io/",
    "container.apparmor.security.beta.kubernetes.io/",
    "controller.kubernetes.io/",
    "deployment.kubernetes.io/",
    "pv.kubernetes.io/",
    "storageclass.kubernetes.io/",
    _BETA_CLASS,
)
_PRIVATE_FIELDS = ("image", "command", "args", "env", "envFrom", "lifecycle")
_UNMODELLED_FIELDS = ("dnsConfig", "ephemeralContainers", "hostAliases", "resourceClaims", "schedulerName")
_PROBES = ("startupProbe", "readinessProbe", "livenessProbe")
_PROBE_HANDLERS = ("exec", "httpGet", "tcpSocket", "grpc")
_NOWHERE = "modelled.invalid"
# By volume source: the fields that hold an address or an image, and what the API server accepts instead.
_VOLUME_PLACEHOLDERS: dict[str, KubeObject] = {
    "cephfs": {"monitors": [_NOWHERE]},
    "csi": {"volumeAttributes": {}},
    "flexVolume": {"options": {}},
    "gitRepo": {"repository": _NOWHERE},
    "image": {"reference": f"{_NOWHERE}/stand-in"},
    "iscsi": {"targetPortal": _NOWHERE, "portals": []},
    "nfs": {"server": _NOWHERE},
    "quobyte": {"registry": f"{_NOWHERE}:1"},
    "rbd": {"monitors": [_NOWHERE]},
    "scaleIO": {"gateway": _NOWHERE},
}
_SLEEP = re.compile(r"\bsleep\s+(\d+(?:\.\d+)?)(m?)")
_GO_DURATION = re.compile(r"[-+]?(0|((\d+(\.\d*)?|\.\d+)(ns|[u\u00b5\u03bc]s|ms|s|m|h))+)", re.ASCII)
# A placeholder image's tag is a digest of the removed fields. It uses this random key, so that a short secret
# cannot be guessed from it.
_DIGEST_KEY = secrets.token_bytes(16)


def scrubbed(original: KubeObject) -> KubeObject:
    """Return a copy of the object that is safe to load. The original is not changed."""
    kind = original["kind"]
    body = copy.deepcopy({key: value for key, value in original.items() if key not in ("metadata", "status")})
    body["metadata"] = _metadata(original)
    if kind in _BY_KIND:
        _BY_KIND[kind](body, original)
    return body


def _metadata(original: KubeObject) -> KubeObject:
    kept = ("name", "uid", "labels", "finalizers", "deletionTimestamp")
    metadata = {key: copy.deepcopy(value) for key, value in original["metadata"].items() if key in kept}
    if KINDS[original["kind"]].namespaced:
        metadata["namespace"] = original["metadata"].get("namespace") or "default"
    if owner := controller_of(original):
        metadata["ownerReferences"] = [dict(owner)]
    metadata["annotations"] = _kept_annotations(original)
    if original["kind"] in ("Pod", "Node"):
        metadata["annotations"] |= _do_not_disrupt(original)
    return metadata


def _kept_annotations(body: KubeObject) -> dict[str, str]:
    return {key: value for key, value in annotations_of(body).items() if key.startswith(_KEPT_ANNOTATIONS)}


def _do_not_disrupt(body: KubeObject) -> dict[str, str]:
    """Return the object's karpenter.sh/do-not-disrupt annotation if it is "true" or a duration, or else {}.

    Karpenter acts on no other value, and any other is free text that must not be loaded.
    """
    value = annotations_of(body).get(annotations.DO_NOT_DISRUPT, "")
    return {annotations.DO_NOT_DISRUPT: value} if value == "true" or _GO_DURATION.fullmatch(value) else {}


def _scrub_pod(pod: KubeObject, original: KubeObject) -> None:
    _scrub_pod_spec(pod.setdefault("spec", {}), pod["metadata"]["annotations"], {})
    if "status" in original:
        conditions = [{"type": "Ready", "status": str(has_condition(original, "Ready"))}]
        pod["status"] = {
            "phase": dig(original, "status", "phase", default="Pending"),
            "conditions": conditions,
        }


def _scrub_controller(body: KubeObject, original: KubeObject) -> None:
    spec = body.setdefault("spec", {})
    if template := spec.get("template"):
        # Our own annotations move up to the controller, where changing one does not roll the pods.
        settings = body["metadata"]["annotations"]
        kept = _kept_annotations(template) | _do_not_disrupt(template)
        settings.update({key: kept.pop(key) for key in annotations.STATED if key in kept})
        dropped = {
            key: value for key, value in annotations_of(template).items() if key not in annotations.STATED
        }
        template["metadata"] = {
            "labels": dig(template, "metadata", "labels", default={}),
            "annotations": kept,
        }
        _scrub_pod_spec(template.setdefault("spec", {}), settings, dropped)
    if body["kind"] in ("StatefulSet", "DaemonSet"):
        # The scrubbed template differs from the one that made the pods, which must not be rolled for that.
        spec["updateStrategy"] = {"type": "OnDelete"}
    for claim in spec.get("volumeClaimTemplates") or ():
        _scrub_claim_template(claim)
    if body["kind"] == "Job":
        _scrub_job(body, original)


def _scrub_job(job: KubeObject, original: KubeObject) -> None:
    spec = job["spec"]
    _drop(spec, ("activeDeadlineSeconds", "ttlSecondsAfterFinished", "managedBy"))
    # The Job controller's back-off runs on wall time. With this policy it starts at a pod's end, which the
    # modelled kubelet backdates.
    spec["podReplacementPolicy"] = "Failed"
    if "selector" in spec:
        spec["manualSelector"] = True
    if dig(original, "status", "startTime"):
        job["metadata"]["annotations"].setdefault(annotations.RUN_SECONDS, "inf")
        counts = ("succeeded", "failed", "completedIndexes")
        job["status"] = {key: value for key, value in original["status"].items() if key in counts}


def _scrub_pod_spec(spec: KubeObject, settings: dict[str, str], dropped_annotations: dict[str, str]) -> None:
    """Remove a pod spec's images, commands, environment, probe handlers and addresses, in place.

    Each container gets a placeholder image whose tag is a digest of what was removed and of
    `dropped_annotations`. The longest preStop sleep is noted in `settings`, the object's annotations.
    """
    # Admission works these out again, and refuses a pod that states them otherwise.
    _drop(spec, ("priority", "preemptionPolicy", "overhead"))
    shared: list[object] = [dropped_annotations, *_drop(spec, _UNMODELLED_FIELDS)]
    if spec.get("dnsPolicy") == "None":
        del spec["dnsPolicy"]
    for volume in spec.get("volumes") or ():
        shared += _scrub_source(volume)
        if claim := dig(volume, "ephemeral", "volumeClaimTemplate"):
            shared += _scrub_claim_template(claim)
    containers = [*(spec.get("initContainers") or ()), *(spec.get("containers") or ())]
    if pre_stop := max(map(pre_stop_seconds, containers), default=0):
        settings[annotations.PRE_STOP_SECONDS] = str(pre_stop)
    for container in containers:
        removed: list[object] = [*shared, *_drop(container, _PRIVATE_FIELDS)]
        _drop(container.get("resources") or {}, ("claims",))
        for probe in filter(None, map(container.get, _PROBES)):
            removed += _drop(probe, _PROBE_HANDLERS)
            probe["exec"] = {"command": ["true"]}
        # Templates that differed must still differ, or a Deployment would take an old ReplicaSet for its own.
        digest = hmac.new(_DIGEST_KEY, json.dumps(removed, sort_keys=True).encode(), "sha256").hexdigest()
        container["image"] = f"{_NOWHERE}/stand-in:{digest[:12]}"


def _scrub_source(volume: KubeObject) -> list[object]:
    """Replace a volume's addresses and images with placeholders, and empty its CSI or flexVolume options.

    `volume` is a pod's volume or a PersistentVolume's spec, and is changed in place. Return the old values.
    """
    removed: list[object] = []
    for source, placeholders in _VOLUME_PLACEHOLDERS.items():
        if isinstance(fields := volume.get(source), dict):
            for key in [key for key in placeholders if key in fields]:
                removed.append(fields[key])
                fields[key] = copy.copy(placeholders[key])
    if str(dig(volume, "azureDisk", "diskURI")).startswith("https://"):
        removed.append(volume["azureDisk"]["diskURI"])
        volume["azureDisk"]["diskURI"] = f"https://{_NOWHERE}/disk.vhd"
    return removed


def _scrub_claim_template(claim: KubeObject) -> list[object]:
    removed = [annotations_of(claim), *_drop(claim.get("spec", {}), ("dataSource", "dataSourceRef"))]
    claim.setdefault("metadata", {})["annotations"] = _kept_annotations(claim)
    return removed


def pre_stop_seconds(container: KubeObject) -> float:
    """Return how long the container's preStop hook sleeps, by its `sleep` action or its command."""
    hook = dig(container, "lifecycle", "preStop", default={})
    sleeps = _SLEEP.findall(" ".join(map(str, dig(hook, "exec", "command", default=[]))))
    slept = sum(float(amount) * (60 if unit else 1) for amount, unit in sleeps)
    return slept + float(dig(hook, "sleep", "seconds", default=0))


def _scrub_node(node: KubeObject, original: KubeObject) -> None:
    _drop(node["metadata"], ("finalizers", "ownerReferences", "deletionTimestamp"))
    node["spec"] = {
        key: value for key, value in node.get("spec", {}).items() if key in ("taints", "unschedulable")
    }
    status = original.get("status", {})
    allocatable = status.get("allocatable") or status.get("capacity") or {}
    conditions = status.get("conditions") or [{"type": "Ready", "status": "True"}]
    node["status"] = {
        "allocatable": allocatable,
        "capacity": status.get("capacity") or allocatable,
        "conditions": [{"type": each.get("type"), "status": each.get("status")} for each in conditions],
        "nodeInfo": {"kubeletVersion": dig(status, "nodeInfo", "kubeletVersion", default="")},
    }


def _scrub_volume(volume: KubeObject, _original: KubeObject) -> None:
    spec = volume.setdefault("spec", {})
    # Under any other policy, the controller manager would delete or recycle a hostPath on this machine.
    spec["persistentVolumeReclaimPolicy"] = "Retain"
    _drop(spec, ("mountOptions",))
    _scrub_source(spec)
    if "csi" in spec:
        spec["csi"] = {"driver": spec["csi"].get("driver"), "volumeHandle": volume["metadata"]["name"]}


def _scrub_storage_class(storage_class: KubeObject, original: KubeObject) -> None:
    _drop(storage_class, ("parameters", "mountOptions"))
    if replicas := replicas_asked_for(original):
        storage_class["metadata"]["annotations"].setdefault(annotations.VOLUME_REPLICAS, str(replicas))


def _scrub_claim(claim: KubeObject, _original: KubeObject) -> None:
    _drop(claim.setdefault("spec", {}), ("dataSource", "dataSourceRef"))
    if claim["spec"].get("volumeName") and _BETA_CLASS not in annotations_of(claim):
        claim["spec"].setdefault("storageClassName", "")


def _scrub_service(service: KubeObject, _original: KubeObject) -> None:
    _drop(service["metadata"], ("finalizers",))
    if dig(service, "spec", "externalTrafficPolicy") == "Local":
        service["metadata"]["annotations"][annotations.LOCAL_TRAFFIC] = "true"
    service["spec"] = {"clusterIP": "None", "selector": dig(service, "spec", "selector", default={})}


def _scrub_webhooks(configuration: KubeObject, _original: KubeObject) -> None:
    for webhook in configuration.get("webhooks") or ():
        service = dig(webhook, "clientConfig", "service")
        webhook["clientConfig"] = {"service": service} if service else {}


def _drop(mapping: KubeObject, keys: Iterable[str]) -> list[object]:
    return [mapping.pop(key, None) for key in keys]


_BY_KIND: dict[str, Callable[[KubeObject, KubeObject], object]] = {
    **dict.fromkeys(CONTROLLERS, _scrub_controller),
    **dict.fromkeys(WEBHOOKS, _scrub_webhooks),
    "Pod": _scrub_pod,
    "Node": _scrub_node,
    "PersistentVolume": _scrub_volume,
    "PersistentVolumeClaim": _scrub_claim,
    "Service": _scrub_service,
    "ServiceAccount": lambda account, _original: _drop(account, ("secrets", "imagePullSecrets")),
    "StorageClass": _scrub_storage_class,
}
