"""Decides which workload a pod belongs to, by following its owner references to the topmost controller.

Availability is judged for each workload, and findings are reported under its name.
"""

from dataclasses import dataclass

from kube_rehearsal.model import annotations
from kube_rehearsal.model.cluster import KubeObject
from kube_rehearsal.model.known_images import image_facts
from kube_rehearsal.model.objects import (
    annotations_of,
    beside,
    controller_of,
    dig,
    is_mirror,
    key_of,
    labels_of,
    name_of,
)
from kube_rehearsal.model.state import ClusterState

REVISION_LABEL = "controller-revision-hash"
# The pods of these kinds have a restartPolicy other than Always, but are servers that must stay up.
_SERVERS_THAT_END = ("GameServer", "RayCluster", "VirtualMachineInstance")


@dataclass(frozen=True, order=True)
class Workload:
    """Names a set of pods that do the same job, such as those of one Deployment."""

    key: str
    kind: str
    # The topmost owner, under which findings are reported. One operator's resource may own several
    # workloads, and each is judged alone: a ready cache does not make up for a database that is down.
    reported_as: str

    @property
    def must_stay_up(self) -> bool:
        return self.kind not in ("DaemonSet", "Job", "StaticPod", "NodeAgent", "Placeholder")


def workload_of(state: ClusterState, body: KubeObject) -> Workload:
    """Returns the workload that a pod or a controller belongs to."""
    if is_mirror(body):
        return Workload(key_of(body), "StaticPod", key_of(body))
    top = state.lineage(body)[-1]
    key, kind = key_of(top), top["kind"]
    if image_facts(top).is_placeholder:
        return Workload(key, "Placeholder", key)
    for annotation, shared_kind in ((annotations.PER_NODE, "NodeAgent"), (annotations.PEERS, "Daemons")):
        if shared := annotations_of(top).get(annotation):
            reference = controller_of(top) if shared_kind == "Daemons" else None
            named = (
                (annotations_of(top).get(annotations.TOP_OWNER) or reference["name"]) if reference else shared
            )
            return Workload(beside(top, shared), shared_kind, beside(top, named))
    absent = controller_of(top)
    if absent is None:
        return Workload(key, kind, key)
    owner, owner_kind = str(absent["name"]), absent["kind"]
    if owner_kind == "ReplicaSet" and "pod-template-hash" in labels_of(top):
        owner, owner_kind = owner.removesuffix("-" + labels_of(top)["pod-template-hash"]), "Deployment"
    if kind in ("Pod", "ReplicaSet", "ReplicationController"):
        key, kind = beside(top, owner), "Job" if _runs_to_its_end(top, owner_kind) else owner_kind
    return Workload(key, kind, beside(top, annotations_of(top).get(annotations.TOP_OWNER, owner)))


def _runs_to_its_end(body: KubeObject, owner_kind: str) -> bool:
    """Tells whether the pod is a task that ends, as those of Argo Workflows, Tekton and Spark are."""
    return body["spec"].get("restartPolicy", "Always") != "Always" and owner_kind not in _SERVERS_THAT_END


def has_ready_pod(state: ClusterState, workload_key: str) -> bool:
    pods = state.in_namespace("Pod", workload_key.partition("/")[0])
    return any(state.is_ready(pod) and workload_of(state, pod).key == workload_key for pod in pods)


def ordinal_of(pod: KubeObject) -> int:
    """Returns the number at the end of the name of a StatefulSet's pod, or -1 if there is none."""
    number = name_of(pod).rpartition("-")[2]
    return int(number) if number.isdecimal() else -1


def setting(state: ClusterState, pod: KubeObject, annotation: str) -> float | None:
    """Reads a number from an annotation of the pod or of a controller above it. The topmost one wins."""
    for body in reversed(state.lineage(pod)):
        if annotation in annotations_of(body):
            return float(annotations_of(body)[annotation])
    return None


def probe_delay_of(pod: KubeObject) -> float:
    """Returns for how long the settings of a pod's probes keep it from being ready, however fast it is."""
    initializers = pod["spec"].get("initContainers") or []
    # A sidecar holds up the containers after it until its startup probe passes.
    sidecar_delay = sum(_probe_delay(each, "startupProbe") for each in initializers)
    delays = (
        _probe_delay(each, probe)
        for each in [*pod["spec"].get("containers", ()), *initializers]
        for probe in ("startupProbe", "readinessProbe")
        if probe == "readinessProbe" or each not in initializers
    )
    return sidecar_delay + max(delays, default=0)


def _probe_delay(container: KubeObject, probe: str) -> float:
    settings = dig(container, probe, default={})
    further_successes = settings.get("successThreshold", 1) - 1
    return float(
        settings.get("initialDelaySeconds", 0) + further_successes * settings.get("periodSeconds", 10)
    )
