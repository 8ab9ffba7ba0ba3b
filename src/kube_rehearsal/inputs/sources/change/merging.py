"""Lays a manifest over the dumped object of the same name, as applying it would.

The manifest's fields replace the dump's. What the API server or a controller has filled in stays.
"""

import json
from typing import Any

from kube_rehearsal.inputs.prepare.applied import LAST_APPLIED, identity, is_configuration, last_applied
from kube_rehearsal.inputs.prepare.ca_bundles import has_placeholder
from kube_rehearsal.inputs.prepare.references import keys_of
from kube_rehearsal.inputs.sources.change.cluster import with_field
from kube_rehearsal.inputs.sources.change.templates import comparable, differ
from kube_rehearsal.model import annotations
from kube_rehearsal.model.cluster import KubeObject
from kube_rehearsal.model.objects import (
    CLAIM,
    CONTROLLERS,
    KINDS,
    PDB,
    VOLUME,
    WEBHOOKS,
    annotations_of,
    dig,
    labels_of,
)
from kube_rehearsal.operators import REVISION_LABELS

_OF_ANY_OBJECT = ("apiVersion", "kind", "metadata", "status")
# By built-in kind: the fields that stay as they are dumped unless the manifest states them.
_FILLED_IN = {
    **dict.fromkeys(CONTROLLERS, "spec.replicas spec.selector"),
    **dict.fromkeys(WEBHOOKS, "webhooks"),
    "APIService": "spec.caBundle",
    "CustomResourceDefinition": "spec.conversion.webhook.clientConfig.caBundle",
    "Namespace": "spec",
    "Node": "spec",
    VOLUME: "spec.claimRef spec.nodeAffinity",
    # Argo Rollouts points a Service at one revision.
    "Service": "spec.clusterIP spec.clusterIPs spec.healthCheckNodePort spec.ipFamilies spec.ipFamilyPolicy "
    + " ".join(f"spec.selector.{each}" for each in REVISION_LABELS),
    "ServiceAccount": "secrets imagePullSecrets",
}
# Controllers such as Kyverno's and Knative's fill these into a webhook that was applied with no rules.
_FILLED_INTO_WEBHOOKS = ("rules", "namespaceSelector", "objectSelector")
# The status of these kinds is worked out from the spec. That of any other says what is there, and stays.
_STATUS_FROM_SPEC = (PDB, "HorizontalPodAutoscaler", "ResourceQuota")
# The API server's defaults outside a pod template, by the name of the field.
_DEFAULTS: dict[str, tuple[Any, ...]] = {
    "allocateLoadBalancerNodePorts": (True,),
    "backoffLimit": (6,),
    "completionMode": ("NonIndexed",),
    "completions": (1,),
    "externalTrafficPolicy": ("Cluster",),
    "failurePolicy": ("Fail",),
    "internalTrafficPolicy": ("Cluster",),
    "manualSelector": (False,),
    "matchPolicy": ("Equivalent",),
    "maxSurge": ("25%", 0),
    "minReadySeconds": (0,),
    "parallelism": (1,),
    "partition": (0,),
    "persistentVolumeReclaimPolicy": ("Retain",),
    "podManagementPolicy": ("OrderedReady",),
    "podReplacementPolicy": ("TerminatingOrFailed",),
    "preemptionPolicy": ("PreemptLowerPriority",),
    "progressDeadlineSeconds": (600,),
    "reclaimPolicy": ("Delete",),
    "reinvocationPolicy": ("Never",),
    "revisionHistoryLimit": (10,),
    "scope": ("*",),
    "sessionAffinity": ("None",),
    "type": ("ClusterIP", "RollingUpdate"),
    "volumeBindingMode": ("Immediate",),
    "volumeMode": ("Filesystem",),
    "whenDeleted": ("Retain",),
    "whenScaled": ("Retain",),
    **dict.fromkeys(("globalDefault", "paused", "suspend"), (False,)),
}
_DEFAULTS_OF_KINDS: dict[str, dict[str, tuple[Any, ...]]] = {
    "Deployment": {"maxUnavailable": ("25%",)},
    "DaemonSet": {"maxUnavailable": (1,)},
    **{kind: {"port": (443,), "timeoutSeconds": (10,)} for kind in WEBHOOKS},
}
# These do not count in a comparison, since a snapshot removes them or the API server chooses them.
_NOT_COMPARED = (
    *("caBundle", "imagePullSecrets", "mountOptions", "nodePort", "parameters", "path", "secrets", "url"),
    *("apiVersion", "kind", "status", "annotations", "template", "volumeAttributes", "volumeHandle"),
)


def merged(dumped: KubeObject, stated: KubeObject) -> KubeObject:
    """Return the object as the API server has it once the manifest is applied."""
    kind = "" if identity(dumped)[0] else dumped["kind"]
    body = {key: value for key, value in stated.items() if key != "status"}
    if kind == CLAIM:
        # Once a claim is made, only its size can change.
        body["spec"] = with_field(dumped["spec"], ("resources",), dig(stated, "spec", "resources"))
    elif is_configuration(stated) and not keys_of(stated):
        # One with no key is there for a controller to fill.
        body = dumped | body
    elif kind in WEBHOOKS and stated.get("webhooks"):
        before = {each.get("name"): each for each in dumped.get("webhooks") or ()}
        body["webhooks"] = [_webhook(before.get(each.get("name"), {}), each) for each in stated["webhooks"]]
    for path in (tuple(each.split(".")) for each in _FILLED_IN.get(kind, "").split()):
        if dig(body, *path) in (None, "", []) and dig(dumped, *path) is not None:
            body = with_field(body, path, dig(dumped, *path))
    body["metadata"] = _metadata(dumped, stated)
    if "status" in dumped and not (kind in _STATUS_FROM_SPEC and _spec_differs(dumped, body)):
        body["status"] = dumped["status"]
    return body


def _webhook(dumped: KubeObject, stated: KubeObject) -> KubeObject:
    if not stated.get("rules"):
        stated = stated | {key: dumped[key] for key in _FILLED_INTO_WEBHOOKS if key in dumped}
    path = ("clientConfig", "caBundle")
    is_for_an_injector = has_placeholder(stated) or not dig(stated, *path)
    return with_field(stated, path, dig(dumped, *path)) if is_for_an_injector else stated


def _metadata(dumped: KubeObject, stated: KubeObject) -> KubeObject:
    """Merge the labels and annotations. One goes only if the last manifest is known to have stated it."""
    metadata, last = dict(dumped["metadata"]), last_applied(dumped)
    for field in ("labels", "annotations"):
        gone = dig(last, "metadata", field)
        if not isinstance(gone, dict):
            # Nothing but a manifest is likely to have set these, and a stale one could hide a finding.
            gone = dict.fromkeys((*annotations.STATED, *annotations.OF_BUDGETS, annotations.FAILOVER))
        kept = {key: value for key, value in (metadata.get(field) or {}).items() if key not in gone}
        metadata = with_field(metadata, (field,), kept | dig(stated, "metadata", field, default={}) or None)
    # The check of removed APIs reads from this annotation in which version a dumped object is written.
    applied = {key: stated[key] for key in ("apiVersion", "kind")}
    applied = with_field(applied, ("spec", "replicas"), dig(stated, "spec", "replicas"))
    if last.get("apiVersion", dumped["apiVersion"]) != stated["apiVersion"]:
        metadata.pop("managedFields", None)
    return with_field(metadata, ("annotations", LAST_APPLIED), json.dumps(applied))


def is_changed(dumped: KubeObject, body: KubeObject) -> bool:
    """Return whether the merged `body` differs from the dumped object in anything that the dump shows."""
    if labels_of(dumped) != labels_of(body) or _own_annotations(dumped) != _own_annotations(body):
        return True
    if is_configuration(body):
        return keys_of(dumped) != keys_of(body)
    if not identity(body)[0] and body["kind"] in CONTROLLERS:
        old, new = (dig(each, "spec", "template", default={}) for each in (dumped, body))
        if differ(old, new):
            return True
    return _spec_differs(dumped, body)


def _own_annotations(body: KubeObject) -> dict[str, str]:
    own = (annotations.PREFIX, annotations.DO_NOT_DISRUPT)
    return {key: value for key, value in annotations_of(body).items() if key.startswith(own)}


def _spec_differs(dumped: KubeObject, body: KubeObject) -> bool:
    old, new = ({key: it for key, it in each.items() if key not in _OF_ANY_OBJECT} for each in (dumped, body))
    if identity(body)[0] or body["kind"] not in KINDS:
        # A snapshot has only some fields of these kinds, and their defaults are not known.
        return disagree(comparable(old), comparable(new))
    if body["kind"] == PDB:
        return old != new
    return bool(comparable_spec(old, body["kind"]) != comparable_spec(new, body["kind"]))


def disagree(one: Any, other: Any) -> bool:
    """Return whether a field that both values have differs between them."""
    if isinstance(one, dict) and isinstance(other, dict):
        return any(disagree(one[key], other[key]) for key in one.keys() & other.keys())
    if isinstance(one, list) and isinstance(other, list):
        return len(one) != len(other) or any(map(disagree, one, other))
    return bool(one != other)


def comparable_spec(value: Any, kind: str) -> Any:
    """Return some fields of a built-in kind without their defaults, and without any pod template."""
    defaults = _DEFAULTS | _DEFAULTS_OF_KINDS.get(kind, {})

    def stated(value: Any) -> Any:
        if isinstance(value, list):
            return list(map(stated, value))
        if not isinstance(value, dict):
            return value
        own = defaults | {"targetPort": (value.get("port"),)}
        kept = (key for key in value if key not in _NOT_COMPARED and value[key] not in own.get(key, ()))
        return {key: stated(value[key]) for key in kept}

    return comparable(stated(value))
