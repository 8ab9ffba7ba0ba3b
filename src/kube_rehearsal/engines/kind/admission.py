"""Refuses, before anything starts, a cluster that kind cannot be true to on this machine."""

import json
from collections.abc import Sequence

from kube_rehearsal.engines.kind.capacity import Machine, check_fits
from kube_rehearsal.model.cluster import KubeObject, Manifest
from kube_rehearsal.model.errors import InputError
from kube_rehearsal.model.kinds import CONTROLLERS
from kube_rehearsal.model.objects import (
    controller_of,
    dig,
    has_condition,
    is_finished,
    key_of,
    labels_of,
    name_of,
    pod_spec_of,
)

_INSTEAD = "Use --engine embedded, which models the nodes."


def check_size(machine: Machine, manifests: Sequence[Manifest], *, members: int, nodes: int) -> None:
    pods = containers = 0
    for body in (each.body for each in manifests if each.kind in (*CONTROLLERS, "Pod")):
        if body["kind"] == "Pod" and dig(controller_of(body), "kind") in CONTROLLERS:
            continue
        if body["kind"] == "ReplicaSet" and dig(controller_of(body), "kind") == "Deployment":
            continue
        copies = nodes if body["kind"] == "DaemonSet" else dig(body, "spec", "replicas", default=1)
        pods += copies
        containers += copies * len(dig(pod_spec_of(body), "containers", default=[]))
    services = sum(each.kind == "Service" for each in manifests)
    check_fits(machine, members=members, nodes=nodes, pods=pods, containers=containers, services=services)


def check_nodes(machine: Machine, nodes: Sequence[KubeObject], manifests: Sequence[Manifest]) -> None:
    """A kubelet states its own system and architecture, whatever its Node says."""
    placed = [pod_spec_of(each.body) or {} for each in manifests if each.kind in (*CONTROLLERS, "Pod")]
    rules = json.dumps([[each.get("nodeSelector"), each.get("affinity")] for each in placed])
    for node in nodes:
        if not has_condition(node, "Ready"):
            raise InputError(
                f"the node {name_of(node)} is not ready, and on kind every node starts out well. {_INSTEAD}"
            )
        for label, real in (("kubernetes.io/os", "linux"), ("kubernetes.io/arch", machine.architecture)):
            stated = labels_of(node).get(label, real)
            if stated != real and label in rules:
                raise InputError(
                    f"the node {name_of(node)} has {label}={stated}, which workloads select by, but on this "
                    f"machine every node is {real}. {_INSTEAD}"
                )


def check_pods(manifests: Sequence[Manifest], *, own_images: bool = False) -> None:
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
