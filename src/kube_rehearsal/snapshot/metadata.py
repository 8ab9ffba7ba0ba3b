"""What is kept of an object's metadata. Any annotation may repeat a secret, so only known ones stay."""

import json

from kube_rehearsal.model import annotations
from kube_rehearsal.model.cluster import KubeObject
from kube_rehearsal.model.objects import MIRROR_ANNOTATION, annotations_of, dig
from kube_rehearsal.snapshot.excerpts import Fields, excerpt, scalars

LAST_APPLIED = "kubectl.kubernetes.io/last-applied-configuration"
_KEPT: Fields = {
    **scalars("name namespace uid finalizers creationTimestamp deletionTimestamp"),
    "labels": scalars("*"),
    "ownerReferences": scalars("apiVersion kind name uid controller blockOwnerDeletion"),
    "managedFields": scalars("manager operation apiVersion subresource time"),
}
_KEPT_ANNOTATIONS = (
    annotations.PREFIX,
    annotations.DO_NOT_DISRUPT,
    MIRROR_ANNOTATION,
    "batch.kubernetes.io/",
    "cluster-autoscaler.kubernetes.io/safe-to-evict",
    "cluster.x-k8s.io/machine",
    "cluster.x-k8s.io/owner-",
    "container.apparmor.security.beta.kubernetes.io/",
    "controller.kubernetes.io/",
    "deployment.kubernetes.io/",
    "kubeadm.alpha.kubernetes.io/cri-socket",
    "meta.helm.sh/release-",
    "pv.kubernetes.io/",
    "scheduler.alpha.kubernetes.io/node-selector",
    "storageclass.kubernetes.io/",
    "volume.beta.kubernetes.io/storage-class",
)


def redacted_metadata(body: KubeObject) -> KubeObject:
    metadata: KubeObject = excerpt(body.get("metadata") or {}, _KEPT)
    stated = annotations_of(body)
    kept = {key: value for key, value in stated.items() if key.startswith(_KEPT_ANNOTATIONS)}
    if applied := _applied_type(stated.get(LAST_APPLIED, "")):
        kept[LAST_APPLIED] = json.dumps(applied)
    return {**metadata, "annotations": kept} if kept else metadata


def _applied_type(text: str) -> dict[str, str]:
    """The API version in which the owners keep the object, which a later Kubernetes may not serve."""
    try:
        applied = json.loads(text)
    except (ValueError, RecursionError):
        return {}
    return {key: value for key in ("apiVersion", "kind") if isinstance(value := dig(applied, key), str)}
