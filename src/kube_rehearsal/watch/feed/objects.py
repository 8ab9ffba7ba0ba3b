"""Says which kinds the feed watches, what it keeps of their objects, and which role allows that."""

import re
from functools import lru_cache

from pydantic_core import from_json, to_json

from kube_rehearsal.kube.informer_cache import WATCHED
from kube_rehearsal.model import annotations
from kube_rehearsal.model.cluster import KubeObject
from kube_rehearsal.model.objects import (
    CLAIM,
    CONTROLLERS,
    PDB,
    VOLUME,
    annotations_of,
    condition_of,
    dig,
    labels_of,
)
from kube_rehearsal.snapshot.redaction import redacted, redacted_metadata, redacted_status
from kube_rehearsal.snapshot.resources import (
    LOADED,
    STORAGE_AND_DEVICES,
    cluster_role,
    listing_rules,
    rules_for,
)

# A ResourceQuota changes with every pod, and a controller's ReplicaFailure says all that is needed of it.
_KINDS = {*WATCHED, "Namespace", "VolumeAttachment"} - {"ResourceQuota"}
WATCHED_RESOURCES = tuple(each for each in (*LOADED, *STORAGE_AND_DEVICES) if each.kind in _KINDS)
# Without any one of these, an outage, a stuck drain or a lost volume could pass unnoticed.
REQUIRED_KINDS = ("Node", "Pod", PDB, "Service", VOLUME, CLAIM, *CONTROLLERS)

# Admission adds this volume to every pod, with a random ending that would make all their specs differ.
_TOKEN_VOLUME = "kube-api-access-"
_NAME = r"[a-z0-9](?:[a-z0-9.-]{0,251}[a-z0-9])?"
# The wording is Kubernetes' own, up to the name. What follows it may be anyone's.
_REFUSERS = {
    "quota": re.compile(rf'pods "[^"]*" is forbidden: (?:exceeded|failed) quota: ({_NAME})[,:] '),
    "webhook": re.compile(
        rf'(?:admission webhook|Internal error occurred: failed calling webhook) "({_NAME})"[ :]'
    ),
}


def role_text() -> str:
    """Returns the read-only ClusterRole that `rehearse watch` needs, as YAML."""
    return cluster_role("kube-rehearsal-watch", [*listing_rules(), *rules_for("watch", WATCHED_RESOURCES)])


def kept(original: KubeObject) -> KubeObject:
    """Returns the object as a snapshot has it, less what changes often and says nothing of an upgrade.

    Pods that are alike share the values in their specs, so those must not be changed in place.
    """
    if original["kind"] in ("Pod", "Node"):
        metadata = {key: each for key, each in original["metadata"].items() if key != "managedFields"}
        original = original | {"metadata": metadata}
    if (original["apiVersion"], original["kind"]) == ("v1", "Pod"):
        return _pod(original)
    body = redacted(original)
    if body["kind"] == "Node":
        for condition in dig(body, "status", "conditions", default=[]):
            condition.pop("lastHeartbeatTime", None)
    if body["kind"] in CONTROLLERS:
        failure = condition_of(original, "ReplicaFailure")
        if failure.get("status") == "True" and failure.get("reason") != "FailedDelete":
            refuser = _refuser(str(failure.get("message")))
            body["metadata"].setdefault("annotations", {})[annotations.CREATE_REFUSED] = refuser
    return body


def _pod(original: KubeObject) -> KubeObject:
    """Redacts a spec once for all replicas and all their changes, which saves most of the time and memory."""
    spec = _without_token(original["spec"], "volumes")
    for group in spec.keys() & {"containers", "initContainers"}:
        spec[group] = [_without_token(each, "volumeMounts") for each in spec[group]]
    placed = {"nodeName": spec.pop("nodeName")} if "nodeName" in spec else {}
    typed = {"apiVersion": "v1", "kind": "Pod"}
    alike = _redacted_once(to_json({**typed, "metadata": {"labels": labels_of(original)}, "spec": spec}))
    metadata, status = redacted_metadata(original), redacted_status(original.get("status", {}))
    if noted := annotations_of(alike):
        metadata["annotations"] = metadata.get("annotations", {}) | noted
    return {**typed, "metadata": metadata, "spec": alike["spec"] | placed, "status": status}


@lru_cache(maxsize=4096)
def _redacted_once(text: bytes) -> KubeObject:
    return redacted(from_json(text))


def _without_token(holder: KubeObject, field: str) -> KubeObject:
    others = [each for each in holder.get(field) or () if not each["name"].startswith(_TOKEN_VOLUME)]
    return holder | {field: others} if others else {key: each for key, each in holder.items() if key != field}


def _refuser(message: str) -> str:
    named = (f"{what} {found[1]}" for what, form in _REFUSERS.items() if (found := form.match(message)))
    return next(named, "admission")
