"""The nodes of the input, as containers that join the cluster, are upgraded and leave it."""

import itertools
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path

from kube_rehearsal.engines.kind.balancer import Balancer
from kube_rehearsal.engines.kind.canary import await_fresh_routes
from kube_rehearsal.engines.kind.chores import Chores, comes_true, side_by_side, wait_for
from kube_rehearsal.engines.kind.control_plane import ControlPlane
from kube_rehearsal.engines.kind.docker import DockerError
from kube_rehearsal.engines.kind.images import Images, Release
from kube_rehearsal.engines.kind.machine import Machine
from kube_rehearsal.engines.kind.network import Network
from kube_rehearsal.engines.kind.sizes import extended_resources, machine_for, size_flags
from kube_rehearsal.engines.shared import pod_status
from kube_rehearsal.engines.shared.model import ModelContext
from kube_rehearsal.model import annotations
from kube_rehearsal.model.clock import Procedure, Sleep, lasting
from kube_rehearsal.model.cluster import KubeObject
from kube_rehearsal.model.errors import EngineError
from kube_rehearsal.model.objects import (
    HOSTNAME_LABEL,
    annotations_of,
    dig,
    has_condition,
    kubelet_version_of,
    labels_of,
    name_of,
    taints_of,
    zone_of,
)
from kube_rehearsal.model.placement import is_lifecycle_taint
from kube_rehearsal.model.version import Version

_FORGET_HOLDERS = """
for gone; do rm -rf /kube-rehearsal/zones/*/*/holders/"$gone" /kube-rehearsal/shared/*/holders/"$gone"; done
"""
_KEPT_ANNOTATIONS = (annotations.PREFIX, annotations.DO_NOT_DISRUPT)


class Workers:
    def __init__(
        self,
        context: ModelContext,
        chores: Chores,
        images: Images,
        network: Network,
        control_plane: ControlPlane,
        balancer: Balancer,
    ) -> None:
        self._context, self._chores, self._images, self._network = context, chores, images, network
        self._control_plane, self._balancer = control_plane, balancer
        self._numbers = itertools.count(1)
        self.machines: dict[str, Machine] = {}
        # Those that can run commands. Others may be booting or leaving in another thread.
        self._booted: set[Machine] = set()
        # The containers that were removed, and the pods of dead ones, that may still seem to hold disks.
        self._departed: list[str] = []
        # Each node as the input has it.
        self._intended: dict[str, KubeObject] = {}
        # Image archives that every node needs beside its own release's.
        self._archives: list[Path] = []
        self._may_leave = False
        self._returning: set[str] = set()
        self._last_words: dict[str, str] = {}

    def add(self, nodes: Sequence[KubeObject], boot_seconds: float) -> Procedure[None]:
        for node in nodes:
            release = self._images.nearest(Version.parse(kubelet_version_of(node)))
            container = f"{self._network.name}-worker{next(self._numbers)}"
            self.machines[name_of(node)] = Machine(container, self._network.next_worker(), release)
            self._intended[name_of(node)] = node
        booting = self._chores.do(*(partial(self._boot, node) for node in nodes))
        yield from lasting(boot_seconds, self._context.clock, booting)
        for node in nodes:
            self._context.informer.create(self._announcement(node))
        yield from self._chores.do(*(partial(self._join, name_of(node)) for node in nodes))
        self._context.informer.catch_up("Node")

    def upgrade(self, name: str, release: Release) -> Procedure[None]:
        def work() -> None:
            machine = self.machines[name]
            machine.add_images_of(release)
            machine.install(release, "kubeadm")
            machine.run("kubeadm", "upgrade", "node")
            machine.replace_kubelet(release)
            self._await_node(name)

        try:
            yield from self._chores.do(work)
        except EngineError:
            if name not in self._context.state.failures:
                raise
        self._context.informer.catch_up("Node")

    def fail(self, names: Sequence[str], *, cut_off: bool) -> Procedure[None]:
        self._returning.difference_update(names)
        machines = (self.machines[name] for name in names)
        yield from self._chores.do(*(each.cut_off if cut_off else each.kill for each in machines))

    def expect_back(self, names: Sequence[str]) -> None:
        self._returning.update(names)

    def revive(self) -> Procedure[None]:
        """It needs the API, as the kubelets do before they start a pod."""
        names, self._returning = sorted(self._returning), set()
        for name in names:
            if not self.machines[name].is_on:
                self._report_pods_down(name)
        yield from self._chores.do(*(self.machines[name].bring_back for name in names))
        for name in names:
            self._context.state.set_failure(name, None)
        yield from self._chores.do(*(partial(self._await_node, name) for name in names))

    def release_disks(self, name: str, pod_uid: str) -> None:
        if holder := self.machines.get(name):
            self._departed.append(f"{holder.container}/{pod_uid}")
            for machine in self._running():
                self._free_disks(machine)

    def remove(self, name: str) -> Procedure[None]:
        def work() -> None:
            self._balancer.remove_node(name)
            self._last_words[name] = self.machines[name].logs()
            machine = self.machines.pop(name)
            self._booted.discard(machine)
            machine.remove()
            self._departed.append(machine.container)

        yield from self._chores.do(work)
        self._report_shutdown(name)
        yield from self._chores.do(*(partial(self._free_disks, machine) for machine in self._running()))
        yield Sleep(self._context.timings.node_shutdown)
        if node := self._context.state.get("Node", name):
            self._context.informer.delete(node)

    def provide(self, archive: Path) -> None:
        """Put images on every node, now and later."""
        self._archives.append(archive)
        side_by_side(partial(machine.add_images, archive) for machine in self._running())

    def expect_kube_proxy(self, release: Release) -> None:
        for machine in self._running():
            machine.add_images_of(release)

    def await_fresh_routes(self) -> None:
        await_fresh_routes(self._control_plane.client, filter(Machine.is_reachable, self._running()))

    def open_firewalls(self) -> None:
        self._may_leave = True
        for machine in self._running():
            machine.open_firewall()

    def logs(self) -> dict[str, str]:
        return {**self._last_words, **{name: machine.logs() for name, machine in list(self.machines.items())}}

    def _running(self) -> Iterator[Machine]:
        return (machine for machine in self._booted.copy() if machine.is_on)

    def _report_shutdown(self, name: str) -> None:
        """A kubelet says this as its machine shuts down. Kubernetes would need 40 s to find out."""
        state, informer = self._context.state, self._context.informer
        if node := state.get("Node", name):
            informer.patch(node, {"status": {"conditions": [{"type": "Ready", "status": "False"}]}}, "status")
        self._report_pods_down(name)

    def _report_pods_down(self, name: str) -> None:
        """Else they would pass for ready at once when a machine of this name next comes up."""
        state, informer = self._context.state, self._context.informer
        for pod in state.pods_on(name):
            if has_condition(pod, "Ready"):
                informer.patch(pod, pod_status.running(pod, ready=False), "status")

    def _free_disks(self, machine: Machine) -> None:
        """Of the machines that are gone. Only a node of a disk's zone can see who holds it."""
        try:
            machine.run("sh", "-c", _FORGET_HOLDERS, "sh", *self._departed)
        except DockerError:
            if machine in self._booted and machine.is_on:
                raise

    def _boot(self, node: KubeObject) -> None:
        machine, allocatable = self.machines[name_of(node)], _allocatable(node)
        volumes = {"/kube-rehearsal/shared": "shared"}
        if zone := zone_of(node):
            volumes[f"/kube-rehearsal/zones/{zone}"] = f"zone-{zone}"
        files = {
            # Disks are held by this name, which no later node takes over.
            "/kube-rehearsal/node-name": machine.container,
            "/kube-rehearsal/node.env": "".join(
                f"{key}={value}\n" for key, value in machine_for(allocatable).items()
            ),
            **({"/kube-rehearsal/may-leave": ""} if self._may_leave else {}),
        }
        machine.boot(self._network, files, volumes)
        self._booted.add(machine)
        if self._departed:
            self._free_disks(machine)
        blocks, block_size = machine.run(
            "stat", "--file-system", "--format=%b %S", "/var/lib/kubelet"
        ).split()
        flags = [f"--node-ip={machine.address}", *size_flags(allocatable, int(blocks) * int(block_size))]
        machine.run("tee", "/etc/default/kubelet", stdin=f"KUBELET_EXTRA_ARGS={' '.join(flags)}\n".encode())
        # kube-proxy is of the control plane's version, whatever the node's is.
        for release in self._control_plane.releases.values():
            machine.add_images_of(release)
        for archive in self._archives:
            machine.add_images(archive)

    def _announcement(self, node: KubeObject) -> KubeObject:
        """The Node is there before its kubelet, which may not give itself every label."""
        taints = [each for each in taints_of(node) if not is_lifecycle_taint(each)]
        kept = {
            key: value for key, value in annotations_of(node).items() if key.startswith(_KEPT_ANNOTATIONS)
        }
        return {
            **node,
            "metadata": {"name": name_of(node), "labels": labels_of(node), "annotations": kept},
            "spec": {**node.get("spec", {}), "taints": taints},
            "status": {"nodeInfo": {"kubeletVersion": f"v{self.machines[name_of(node)].release.version}"}},
        }

    def _join(self, name: str) -> None:
        machine = self.machines[name]
        machine.run(*self._control_plane.join_command(name))
        self._await_node(name)
        # kube-proxy passes health checks before it has written a rule. If a webhook of the input that is down
        # keeps it away altogether, the node gets no traffic.
        comes_true(
            lambda: "KUBE-NODEPORTS" in machine.run("iptables", "-t", "nat", "-S", "KUBE-SERVICES"), 60
        )
        self._balancer.add_node(name, machine.address)

    def _await_node(self, name: str) -> None:
        """A kubelet that starts takes its hostname label and its extended resources back."""
        client, version, intended = (
            self._control_plane.client,
            self.machines[name].release.version,
            self._intended[name],
        )

        def is_ready() -> bool:
            node = client.get("Node", name)
            if not (has_condition(node, "Ready") and kubelet_version_of(node) == f"v{version}"):
                return False
            client.patch(
                node,
                {"metadata": {"labels": {HOSTNAME_LABEL: labels_of(intended).get(HOSTNAME_LABEL, name)}}},
            )
            if extended := extended_resources(_allocatable(intended)):
                client.patch(node, {"status": {"capacity": extended, "allocatable": extended}}, "status")
            return True

        wait_for(f"the node {name} to be ready on {version}", is_ready)


def _allocatable(node: KubeObject) -> dict[str, str]:
    return dict(dig(node, "status", "allocatable", default={}))
