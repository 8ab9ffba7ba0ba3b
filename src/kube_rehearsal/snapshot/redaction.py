"""Takes out of an object whatever could hold a secret, and leaves what a verdict depends on."""

import copy
import hmac
import json
import secrets
from collections.abc import Callable
from typing import Any

from kube_rehearsal.inputs.image_settings import shown_settings
from kube_rehearsal.model import annotations
from kube_rehearsal.model.cluster import KubeObject
from kube_rehearsal.model.kinds import CONTROLLERS, VOLUME, WEBHOOKS
from kube_rehearsal.model.objects import annotations_of, dig, name_of
from kube_rehearsal.operators import replicas_asked_for
from kube_rehearsal.snapshot.excerpts import excerpt_of
from kube_rehearsal.snapshot.metadata import redacted_metadata
from kube_rehearsal.snapshot.pod_specs import NOWHERE, drop, redact_pod_spec, redact_source
from kube_rehearsal.snapshot.resources import LOADED

TEMPLATE_DIGEST = "snapshot.kube-rehearsal/template"
# Kubernetes judges these, so a field that is new to us must reach it.
_KEPT_WHOLE = {("batch", "CronJob"), *((each.group, each.kind) for each in LOADED)}
# Keyed, so that a short secret cannot be guessed from the digest. The key is never saved.
_DIGEST_KEY = secrets.token_bytes(16)
# A message may quote a container's last output. The others are bulk or addresses.
_NOT_IN_STATUS = {"message", "addresses", "containerID", "imageID", "images", "loadBalancer", "volumeMounts"}


def redacted(original: KubeObject) -> KubeObject:
    kind = original["kind"]
    body = {"apiVersion": original["apiVersion"], "kind": kind, "metadata": redacted_metadata(original)}
    if (original["apiVersion"].rpartition("/")[0], kind) not in _KEPT_WHOLE:
        return body | excerpt_of(original)
    body |= {key: copy.deepcopy(value) for key, value in original.items() if key not in (*body, "status")}
    if "status" in original:
        body["status"] = _status(original["status"])
    if kind in _BY_KIND:
        _BY_KIND[kind](body)
    return body


def _status(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _status(item) for key, item in value.items() if key not in _NOT_IN_STATUS}
    return list(map(_status, value)) if isinstance(value, list) else value


def _pod(pod: KubeObject) -> None:
    """Of a pod or a template. Only the names of known settings stay, and none of the user's words."""
    if settings := shown_settings(pod):
        pod["metadata"].setdefault("annotations", {})[annotations.SHOWN_SETTINGS] = ",".join(sorted(settings))
    redact_pod_spec(pod.get("spec", {}))


def _controller(body: KubeObject) -> None:
    if template := dig(body, "spec", "template"):
        # Templates that differed must still differ, or a Deployment would take an old ReplicaSet for its own.
        whole = json.dumps([annotations_of(template), template.get("spec")], sort_keys=True)
        digest = hmac.new(_DIGEST_KEY, whole.encode(), "sha256").hexdigest()[:16]
        template["metadata"] = redacted_metadata(template)
        template["metadata"].setdefault("annotations", {})[TEMPLATE_DIGEST] = digest
        _pod(template)
    for claim in dig(body, "spec", "volumeClaimTemplates", default=[]):
        claim["metadata"] = redacted_metadata(claim)
        if "status" in claim:
            claim["status"] = _status(claim["status"])


def _cron_job(body: KubeObject) -> None:
    if job := dig(body, "spec", "jobTemplate"):
        job["metadata"] = redacted_metadata(job)
        _controller(job)


def _volume(body: KubeObject) -> None:
    spec = body.get("spec", {})
    drop(spec, "mountOptions")
    if attributes := dig(spec, "csi", "volumeAttributes"):
        _keep_replica_count(body, {"provisioner": spec["csi"].get("driver"), "parameters": attributes})
    redact_source(spec)
    if "csi" in spec:
        # Some drivers put an address with its login into the handle.
        spec["csi"] = {"driver": spec["csi"].get("driver"), "volumeHandle": name_of(body)}


def _keep_replica_count(body: KubeObject, storage_class: KubeObject) -> None:
    if replicas := replicas_asked_for(storage_class):
        body["metadata"].setdefault("annotations", {}).setdefault(annotations.VOLUME_REPLICAS, str(replicas))


def _storage_class(body: KubeObject) -> None:
    _keep_replica_count(body, body)
    drop(body, "parameters", "mountOptions")


def _webhooks(body: KubeObject) -> None:
    for webhook in body.get("webhooks") or ():
        service = dig(webhook, "clientConfig", "service")
        drop(service or {}, "path")
        webhook["clientConfig"] = {"service": service} if service else {"url": f"https://{NOWHERE}/"}


_BY_KIND: dict[str, Callable[[KubeObject], None]] = {
    **dict.fromkeys(CONTROLLERS, _controller),
    **dict.fromkeys(WEBHOOKS, _webhooks),
    "CronJob": _cron_job,
    "Pod": _pod,
    "ServiceAccount": lambda account: drop(account, "secrets", "imagePullSecrets"),
    "StorageClass": _storage_class,
    VOLUME: _volume,
}
