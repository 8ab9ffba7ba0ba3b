"""Refuses input that the kind engine cannot rehearse faithfully on this host, before it is loaded.

Each error points to the embedded engine, which models the nodes and so has none of these limits.
"""

import json
from collections.abc import Sequence

from kube_rehearsal.engines.kind.host.capacity import ClusterSize, DockerHost, shortages
from kube_rehearsal.model.cluster import KubeObject, Manifest
from kube_rehearsal.model.errors import InputError
from kube_rehearsal.model.objects import (
    CONTROLLERS,
    controller_of,
    dig,
    has_condition,
    is_finished,
    key_of,
    labels_of,
    name_of,
    pod_spec_of,
    pods_at_once,
)
from kube_rehearsal.model.wording import count

_INSTEAD = "Use --engine embedded, which models the nodes."


def check_size(
    host: DockerHost, manifests: Sequence[Manifest], control_plane_nodes: int, workers: int
) -> None:
    """Raises `InputError` if the nodes, with the manifests' pods and Services, do not fit on the host."""
    pods = containers = 0
    for body in (each.body for each in manifests if each.kind in (*CONTROLLERS, "Pod")):
        if body["kind"] == "Pod" and dig(controller_of(body), "kind") in CONTROLLERS:
            continue
        if body["kind"] == "ReplicaSet" and dig(controller_of(body), "kind") == "Deployment":
            continue
        copies = workers if body["kind"] == "DaemonSet" else pods_at_once(body)
        pods += copies
        containers += copies * len(dig(pod_spec_of(body), "containers", default=[]))
    services = sum(each.kind == "Service" for each in manifests)
    check_fits(host, ClusterSize(control_plane_nodes, workers, pods, containers, services))


def check_fits(host: DockerHost, size: ClusterSize) -> None:
    if found := shortages(host, size):
        raise InputError(
            f"a cluster of {count(size.control_plane_nodes, 'control-plane node')}, up to "
            f"{count(size.workers, 'worker')} and {count(size.pods, 'pod')} is too large for the kind engine "
            f"on this machine: {'; '.join(found)}. "
            "Name a few workloads with --focus NAMESPACE/NAME,... to run only those and the nodes that they "
            "need. Or use --engine embedded, which models the nodes."
        )


def check_nodes(host: DockerHost, nodes: Sequence[KubeObject], manifests: Sequence[Manifest]) -> None:
    """Refuses a node that is not ready, or that workloads select by an OS or architecture that it won't have.

    A kubelet reports its real OS and architecture, whatever the labels in the input say.
    """
    placed = [pod_spec_of(each.body) or {} for each in manifests if each.kind in (*CONTROLLERS, "Pod")]
    rules = json.dumps([[each.get("nodeSelector"), each.get("affinity")] for each in placed])
    for node in nodes:
        if not has_condition(node, "Ready"):
            raise InputError(
                f"the node {name_of(node)} is not ready, and on kind every node starts out ready. {_INSTEAD}"
            )
        for label, real in (("kubernetes.io/os", "linux"), ("kubernetes.io/arch", host.architecture)):
            stated = labels_of(node).get(label, real)
            if stated != real and label in rules:
                raise InputError(
                    f"the node {name_of(node)} has {label}={stated}, which workloads select by, but on this "
                    f"machine every node is {real}. {_INSTEAD}"
                )


def check_pods(manifests: Sequence[Manifest], *, own_images: bool = False) -> None:
    """Refuses a pod that a kubelet on kind cannot reproduce: a finished one, or one with huge pages.

    With `own_images`, for manifests that are deployed as they are, it also refuses raw block devices.
    """
    for each in (each for each in manifests if each.kind in (*CONTROLLERS, "Pod")):
        spec = pod_spec_of(each.body) or {}
        containers = [*(spec.get("initContainers") or ()), *(spec.get("containers") or ())]
        if each.kind == "Pod" and is_finished(each.body):
            cause = "has finished but can still hold a drain up, and a real kubelet would start it anew"
        elif '"hugepages-' in json.dumps([container.get("resources") for container in containers]):
            cause = "asks for huge pages, which only a change to this machine's kernel could provide"
        elif own_images and any(container.get("volumeDevices") for container in containers):
            cause = "uses a volume as a block device, and the disks on kind hold only files"
        else:
            continue
        raise InputError(f"{each.kind} {key_of(each.body)} {cause}. {_INSTEAD}", each.source)
