"""Builds the pods that a model creates in a controller's place, as copies of a pod that the cluster has."""

import copy
from zlib import crc32

from kube_rehearsal.model import annotations
from kube_rehearsal.model.cluster import KubeObject
from kube_rehearsal.model.needs import OWN_SCHEDULER_GATE, needs_of
from kube_rehearsal.model.objects import annotations_of, name_of, namespace_of


def next_name(pod: KubeObject) -> str:
    """Return a name like the pod's with another suffix, which is the same in every run."""
    stem = name_of(pod).rpartition("-")[0] or name_of(pod)
    return f"{stem}-{crc32(name_of(pod).encode()):x}"


def copy_to_schedule(pod: KubeObject, name: str) -> KubeObject:
    """Return a new pod like this one. It has no node, unless its operator keeps one such pod on each node."""
    kept = ("labels", "annotations", "ownerReferences")
    metadata = copy.deepcopy({key: value for key, value in pod["metadata"].items() if key in kept})
    spec = copy.deepcopy(pod["spec"])
    spec.pop("schedulerName", None)
    if annotations.PER_NODE not in annotations_of(pod):
        spec.pop("nodeName", None)
        if needs_of(pod).scheduler:
            spec["schedulingGates"] = [OWN_SCHEDULER_GATE]
    identity = {"name": name, "namespace": namespace_of(pod)}
    return {"apiVersion": "v1", "kind": "Pod", "metadata": {**metadata, **identity}, "spec": spec}
