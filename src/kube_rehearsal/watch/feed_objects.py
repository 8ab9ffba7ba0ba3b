"""Says which kinds the feed watches, what it keeps of their objects, and which role allows that."""

import re

from kube_rehearsal.kube.informer_cache import WATCHED
from kube_rehearsal.model import annotations
from kube_rehearsal.model.cluster import KubeObject
from kube_rehearsal.model.objects import CONTROLLERS, PDB, condition_of, dig
from kube_rehearsal.snapshot.redaction import redacted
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
# Without any one of these, an outage or a stuck drain could pass unnoticed.
REQUIRED_KINDS = ("Node", "Pod", PDB, *CONTROLLERS)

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
    """Returns the object as a snapshot has it, less what changes often and says nothing of an upgrade."""
    body = redacted(original)
    if body["kind"] in ("Pod", "Node"):
        body["metadata"].pop("managedFields", None)
    if body["kind"] == "Node":
        for condition in dig(body, "status", "conditions", default=[]):
            condition.pop("lastHeartbeatTime", None)
    if body["kind"] in CONTROLLERS:
        failure = condition_of(original, "ReplicaFailure")
        if failure.get("status") == "True" and failure.get("reason") != "FailedDelete":
            refuser = _refuser(str(failure.get("message")))
            body["metadata"].setdefault("annotations", {})[annotations.CREATE_REFUSED] = refuser
    return body


def _refuser(message: str) -> str:
    named = (f"{what} {found[1]}" for what, form in _REFUSERS.items() if (found := form.match(message)))
    return next(named, "admission")
