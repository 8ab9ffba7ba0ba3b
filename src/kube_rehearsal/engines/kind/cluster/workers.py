"""Runs each node of the input as a container that joins the cluster, is upgraded, fails and leaves.

A node keeps its name, labels and taints, and its kubelet is made to report the size that the input gives it.
"""

import itertools
import secrets
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path

from kube_rehearsal.engines.kind.cluster.control_plane import KubeadmControlPlane
from kube_rehearsal.engines.kind.cluster.machines import HOST_CHECKS_OFF, KindMachine, Network
from kube_rehearsal.engines.kind.cluster.node_size import (
    extended_resources,
    least_machine,
    measure,
    size_flags,
)
from kube_rehearsal.engines.kind.host.background import BackgroundTasks, comes_true, in_parallel, wait_for
from kube_rehearsal.engines.kind.host.docker import DockerError
from kube_rehearsal.engines.kind.host.watchdog import Watchdog
from kube_rehearsal.engines.kind.images.node_images import Images, NodeRelease
from kube_rehearsal.engines.kind.traffic.balancer import HaproxyBalancer
from kube_rehearsal.engines.shared import pod_lifecycle
from kube_rehearsal.engines.shared.model import ModelContext
from kube_rehearsal.engines.shared.writes import delete_node, dry_run, register_nodes, until_admitted
from kube_rehearsal.kube.client import ApiError, Client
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
from kube_rehearsal.model.outcomes import Reason
from kube_rehearsal.model.placement import is_lifecycle_taint
from kube_rehearsal.model.version import Version

_FORGET_HOLDERS = """
for gone; do rm -rf /kube-rehearsal/zones/*/*/holders/"$gone" /kube-rehearsal/shared/*/holders/"$gone"; done
"""
_KEPT_ANNOTATIONS = (annotations.PREFIX, annotations.DO_NOT_DISRUPT)

_PROXY_HAS_RULES = "iptables -t nat -S KUBE-SERVICES | grep KUBE-NODEPORTS"
_CANARY_LABEL = annotations.PREFIX + "canary"


class KindWorkers:
    """Adds, upgrades, fails and removes the worker nodes, by their names in the input."""

    def __init__(
        self,
        context: ModelContext,
        tasks: BackgroundTasks,
        images: Images,
        network: Network,
        control_plane: KubeadmControlPlane,
        balancer: HaproxyBalancer,
        watchdog: Watchdog,
    ) -> None:
        self._context, self._tasks, self._images, self._network = context, tasks, images, network
        self._control_plane, self._balancer, self._watchdog = control_plane, balancer, watchdog
        self._numbers = itertools.count(1)
        self.machines: dict[str, KindMachine] = {}
        # These machines can run commands. Others may be booting or leaving in another thread.
        self._booted: set[KindMachine] = set()
        # These are the removed containers, and the deleted pods of failed ones, that may still seem to hold
        # disks.
        self._departed: list[str] = []
        # This holds each Node as the input has it.
        self._intended: dict[str, KubeObject] = {}
        # Every node needs these archives of images, besides the images of its own release.
        self._archives: list[Path] = []
        self._may_leave = False
        self._returning: set[str] = set()
        self._logs_of_removed: dict[str, str] = {}

    def add(self, nodes: Sequence[KubeObject], boot_seconds: float) -> Procedure[None]:
        for node in nodes:
            release = self._images.nearest(Version.parse(kubelet_version_of(node)))
            container = f"{self._network.name}-worker{next(self._numbers)}"
            self.machines[name_of(node)] = KindMachine(
                container,
                self._network.next_worker_address(),
                release,
                self._watchdog,
                f"the node {name_of(node)}",
            )
            self._intended[name_of(node)] = node
        booting = self._tasks.do(*(partial(self._boot, node) for node in nodes))
        yield from lasting(boot_seconds, self._context.clock, booting)
        admitted = yield from register_nodes(self._context, list(map(self._initial_node, nodes)))
        joining = yield from self._until_updatable(admitted)
        yield from self._tasks.do(*(partial(self._join, name) for name in joining))
        self._context.informer.catch_up("Node")

    def upgrade(self, name: str, release: NodeRelease) -> Procedure[None]:
        def work() -> None:
            machine = self.machines[name]
            machine.add_images_of(release)
            machine.install(release, "kubeadm")
            machine.kubeadm("upgrade", "node", HOST_CHECKS_OFF)
            machine.replace_kubelet(release)
            self._await_node(name)

        try:
            yield from self._tasks.do(work)
        except EngineError:
            if name not in self._context.state.failures:
                raise
        self._context.informer.catch_up("Node")

    def fail(self, names: Sequence[str], *, cut_off: bool) -> Procedure[None]:
        self._returning.difference_update(names)
        machines = (self.machines[name] for name in names)
        yield from self._tasks.do(*(each.cut_off if cut_off else each.kill for each in machines))

    def expect_back(self, names: Sequence[str]) -> None:
        """Notes failed nodes for the next `revive`."""
        self._returning.update(names)

    def revive(self) -> Procedure[None]:
        """Brings back the nodes that were given to `expect_back`.

        The API must be up, since a kubelet needs it to start a pod.
        """
        names, self._returning = sorted(self._returning), set()
        for name in names:
            if not self.machines[name].is_on:
                self._report_pods_down(name)
        yield from self._tasks.do(*(self.machines[name].bring_back for name in names))
        for name in names:
            self._context.state.set_failure(name, None)
        yield from self._tasks.do(*(partial(self._await_node, name) for name in names))

    def release_disks(self, name: str, pod_uid: str) -> None:
        """Detaches the disks of a deleted pod from its failed node, so that other nodes can mount them."""
        if holder := self.machines.get(name):
            self._departed.append(f"{holder.container}/{pod_uid}")
            for machine in self._running():
                self._free_disks(machine)

    def remove(self, name: str) -> Procedure[None]:
        def work() -> None:
            self._balancer.remove_node(name)
            self._logs_of_removed[name] = self.machines[name].logs()
            machine = self.machines.pop(name)
            self._booted.discard(machine)
            machine.remove()
            self._departed.append(machine.container)

        yield from self._tasks.do(work)
        self._report_shutdown(name)
        yield from self._tasks.do(*(partial(self._free_disks, machine) for machine in self._running()))
        yield Sleep(self._context.timings.node_shutdown)
        yield from delete_node(self._context, name)

    def provide(self, archive: Path) -> None:
        """Puts the archive's images on every node, including nodes that join later."""
        self._archives.append(archive)
        in_parallel(partial(machine.add_images, archive) for machine in self._running())

    def preload_kube_proxy(self, release: NodeRelease) -> None:
        for machine in self._running():
            machine.add_images_of(release)

    def await_fresh_routes(self) -> None:
        """Waits until kube-proxy on each reachable worker sees new Services again after an API restart."""
        _await_canary(self._control_plane.client, filter(KindMachine.is_reachable, self._running()))

    def open_firewalls(self) -> None:
        self._may_leave = True
        for machine in self._running():
            machine.open_firewall()

    def diagnostics(self) -> dict[str, str]:
        """Returns the log of each node by title, including the nodes that were removed."""
        logs = {
            **self._logs_of_removed,
            **{name: machine.logs() for name, machine in list(self.machines.items())},
        }
        return {f"log of {name}": text for name, text in logs.items()}

    def _until_updatable(self, names: Sequence[str]) -> Procedure[list[str]]:
        """Waits until admission lets the new Nodes be updated, and returns the names of those that it does.

        `kubeadm join` annotates its Node, and fails if it cannot.
        """
        context, not_joining = self._context, self._context.state.not_joining

        def update() -> Reason | None:
            for name in names:
                not_joining.pop(name, None)
                node = context.state.get("Node", name)
                if node and (refusal := dry_run(context, "PATCH", node, {})):
                    not_joining[name] = Reason(f"its Node cannot be updated: {refusal.cause}", refusal.fix)
            return next((not_joining[name] for name in names if name in not_joining), None)

        yield from until_admitted(context, update)
        return [name for name in names if name not in not_joining]

    def _running(self) -> Iterator[KindMachine]:
        return (machine for machine in self._booted.copy() if machine.is_on)

    def _report_shutdown(self, name: str) -> None:
        """Marks the Node and its pods as not ready, as a kubelet does at shutdown.

        Kubernetes would need 40 s to notice by itself.
        """
        state, informer = self._context.state, self._context.informer
        if node := state.get("Node", name):
            down = {"status": {"conditions": [{"type": "Ready", "status": "False"}]}}
            # A webhook that refuses this would refuse the kubelet's own report too.
            with suppress(ApiError):
                informer.patch(node, down, "status")
        self._report_pods_down(name)

    def _report_pods_down(self, name: str) -> None:
        """Marks the node's pods as not ready.

        Otherwise they would count as ready as soon as a machine of this name is up again.
        """
        state, informer = self._context.state, self._context.informer
        for pod in state.pods_on(name):
            if has_condition(pod, "Ready"):
                with suppress(ApiError):
                    informer.patch(pod, pod_lifecycle.running(pod, ready=False), "status")

    def _free_disks(self, machine: KindMachine) -> None:
        """Deletes the marks by which removed nodes and deleted pods still hold disks.

        This runs on `machine`, which sees only the disks of its own zone and those that all zones share.
        """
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
            # inside/disk.sh records a disk's holder under this name, which no later node takes over.
            "/kube-rehearsal/node-name": machine.container,
            "/kube-rehearsal/node.env": "".join(
                f"{key}={value}\n" for key, value in least_machine(allocatable).items()
            ),
            **({"/kube-rehearsal/may-leave": ""} if self._may_leave else {}),
        }
        machine.boot(self._network, files, volumes)
        self._booted.add(machine)
        if self._departed:
            self._free_disks(machine)
        flags = [f"--node-ip={machine.address}", *size_flags(allocatable, *measure(machine))]
        machine.run("tee", "/etc/default/kubelet", stdin=f"KUBELET_EXTRA_ARGS={' '.join(flags)}\n".encode())
        # kube-proxy is of the control plane's version, whatever the node's is.
        for release in self._control_plane.releases.values():
            machine.add_images_of(release)
        for archive in self._archives:
            machine.add_images(archive)

    def _initial_node(self, node: KubeObject) -> KubeObject:
        """Returns the Node object to create before its kubelet joins, with the input's labels and taints.

        A kubelet may not set every label itself. The taints for being cordoned, not ready or unreachable are
        left out.
        """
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
        # An older kubeadm may be unable to read the configuration that the control plane's has stored.
        newest = max(self._control_plane.releases.values(), key=lambda each: each.version.minor)
        if newest.version.minor > machine.release.version.minor:
            machine.install(newest, "kubeadm")
        machine.kubeadm(*self._control_plane.join_arguments(name))
        self._await_node(name)
        # kube-proxy passes health checks before it has written a rule. If one of the user's webhooks is down
        # and keeps it from starting at all, the node gets no traffic.
        machine.comes_true(_PROXY_HAS_RULES, 60)
        self._balancer.add_node(name, machine.address)

    def _await_node(self, name: str) -> None:
        """Waits until the node is ready, and restores the hostname label and extended resources.

        A kubelet resets both when it starts.
        """
        client, intended = self._control_plane.client, self._intended[name]
        machine = self.machines[name]

        def is_ready() -> bool:
            node = client.get("Node", name)
            machine.check_ready(node)
            hostname = labels_of(intended).get(HOSTNAME_LABEL, name)
            # A webhook that is down would refuse even a patch that changes nothing.
            if labels_of(node).get(HOSTNAME_LABEL) != hostname:
                client.patch(node, {"metadata": {"labels": {HOSTNAME_LABEL: hostname}}})
            if extended := extended_resources(_allocatable(intended)):
                client.patch(node, {"status": {"capacity": extended, "allocatable": extended}}, "status")
            return True

        wait_for(f"{machine.title} to be ready on {machine.release.version}", is_ready)


def _allocatable(node: KubeObject) -> dict[str, str]:
    return dict(dig(node, "status", "allocatable", default={}))


def _await_canary(client: Client, workers: Iterable[KindMachine]) -> None:
    """Creates a Service, waits until it shows in each worker's iptables rules, and deletes it.

    After an API server restarts, the controllers and kube-proxy back off for up to half a minute. A drain
    that began meanwhile would leave stopped pods in their Services, and the lost requests would be blamed on
    the workload.
    """
    name = f"canary-{secrets.token_hex(4)}"
    service: KubeObject = {
        "apiVersion": "v1",
        "kind": "Service",
        "metadata": {"name": name, "namespace": "kube-system", "labels": {annotations.OWN: "true"}},
        "spec": {"selector": {_CANARY_LABEL: name}, "ports": [{"port": 9}], "publishNotReadyAddresses": True},
    }

    def create() -> bool:
        for pod in client.list("Pod", "kube-system")["items"]:
            if labels_of(pod).get("k8s-app") == "kube-proxy":
                client.patch(pod, {"metadata": {"labels": {_CANARY_LABEL: name}}})
        service.update(client.create(service))
        return True

    # One of the user's webhooks may be down and refuse these writes. Then there is nothing to wait for.
    if comes_true(create, 20):
        in_parallel(partial(_await_rule, each, name) for each in workers)
        with suppress(ApiError):
            client.delete(service)


def _await_rule(worker: KindMachine, name: str) -> None:
    is_fresh = f"! {_PROXY_HAS_RULES} || iptables -t nat -S | grep '{name}.*DNAT'"
    worker.wait_for(f"kube-proxy on {worker.title} to follow the API server again", is_fresh)
