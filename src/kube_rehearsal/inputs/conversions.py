"""Objects of loaded kinds in APIs that are long gone, rewritten so that they mean the same in today's."""

import copy
from collections import Counter
from collections.abc import Callable
from dataclasses import replace

from kube_rehearsal.model.cluster import KubeObject, Manifest
from kube_rehearsal.model.kinds import BUDGET, KINDS, WEBHOOKS
from kube_rehearsal.model.objects import dig, labels_of

_EXTENSIONS = "extensions/v1beta1"
_WEBHOOK_DEFAULTS = {"failurePolicy": "Ignore", "matchPolicy": "Exact", "timeoutSeconds": 30}


def is_convertible(manifest: Manifest) -> bool:
    return (manifest.body["apiVersion"], manifest.kind) in _CONVERSIONS


def converted(manifest: Manifest) -> Manifest:
    if not is_convertible(manifest):
        return manifest
    body = copy.deepcopy(manifest.body)
    _CONVERSIONS[body["apiVersion"], manifest.kind](body)
    return replace(manifest, body=body | {"apiVersion": KINDS[manifest.kind].api_version})


def _workload(body: KubeObject) -> None:
    spec = body["spec"]
    spec.pop("rollbackTo", None)
    spec.pop("templateGeneration", None)
    if "selector" not in spec:
        spec["selector"] = {"matchLabels": dict(labels_of(spec["template"]))}
    if (body["apiVersion"], body["kind"]) == (_EXTENSIONS, "Deployment"):
        strategy = spec.setdefault("strategy", {})
        if strategy.get("type") != "Recreate":
            strategy["rollingUpdate"] = {
                "maxSurge": 1,
                "maxUnavailable": 1,
                **strategy.get("rollingUpdate", {}),
            }


def _budget(body: KubeObject) -> None:
    """An empty selector selected no pod. In v1 it selects all, and an absent one none."""
    if not any(dig(body, "spec", "selector", each) for each in ("matchLabels", "matchExpressions")):
        body["spec"].pop("selector", None)


def _webhooks(body: KubeObject) -> None:
    seen = Counter[str]()
    for webhook in body.get("webhooks") or ():
        webhook.update(_WEBHOOK_DEFAULTS | webhook)
        webhook.setdefault("admissionReviewVersions", ["v1beta1"])
        # v1 allows no other value, and the stand-in has no side effects.
        if webhook.get("sideEffects") != "NoneOnDryRun":
            webhook["sideEffects"] = "None"
        seen[name := webhook["name"]] += 1
        if seen[name] > 1:
            webhook["name"] = f"{seen[name]}.{name}"


def _same_fields(_body: KubeObject) -> None:
    """Only the version differs."""


_CONVERSIONS: dict[tuple[str, str], Callable[[KubeObject], None]] = {
    **{
        (version, kind): _workload
        for version in (_EXTENSIONS, "apps/v1beta1", "apps/v1beta2")
        for kind in ("DaemonSet", "Deployment", "ReplicaSet", "StatefulSet")
    },
    **{("admissionregistration.k8s.io/v1beta1", kind): _webhooks for kind in WEBHOOKS},
    ("policy/v1beta1", BUDGET): _budget,
    ("node.k8s.io/v1beta1", "RuntimeClass"): _same_fields,
    ("scheduling.k8s.io/v1beta1", "PriorityClass"): _same_fields,
    ("storage.k8s.io/v1beta1", "StorageClass"): _same_fields,
}
