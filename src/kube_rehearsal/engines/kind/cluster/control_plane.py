"""Sets up, upgrades and repairs the control plane with kind and kubeadm, behind the load balancer.

kind creates only the first node, and the others join with kubeadm. Each node runs a member of etcd.
"""

import base64
import json
import os
import secrets
import shlex
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cached_property, partial
from pathlib import Path

import yaml

from kube_rehearsal.engines.kind.cluster.kind_config import kind_config
from kube_rehearsal.engines.kind.cluster.machines import HOST_CHECKS_OFF, KindMachine, Network
from kube_rehearsal.engines.kind.cluster.stored_config import prepare_stored_config
from kube_rehearsal.engines.kind.hidden import CONTROL_PLANE_TAINT, HIDDEN_NODE
from kube_rehearsal.engines.kind.host.background import comes_true, in_parallel, repeating, wait_for
from kube_rehearsal.engines.kind.host.watchdog import Watchdog
from kube_rehearsal.engines.kind.host.workspace import Workspace
from kube_rehearsal.engines.kind.images.node_images import SCHEDULER_CONFIG, NodeRelease, scheduler_file
from kube_rehearsal.engines.kind.traffic.balancer import HaproxyBalancer
from kube_rehearsal.kube.client import Client, path_of
from kube_rehearsal.model import annotations
from kube_rehearsal.model.cluster import KubeObject
from kube_rehearsal.model.errors import EngineError
from kube_rehearsal.model.objects import HOSTNAME_LABEL

_ADMIN = "--kubeconfig=/etc/kubernetes/admin.conf"
# Every release of kubeadm lets a kubelet fall this many minor versions behind.
_KUBELET_LAG = 1
_STEADY_CHECKS = 5
_PKI = "/etc/kubernetes/pki"
_SHARED_KEYS = ("ca.crt", "ca.key", "sa.key", "sa.pub", "front-proxy-ca.crt", "front-proxy-ca.key")
_SHARED_KEYS_OF_ETCD = ("etcd/ca.crt", "etcd/ca.key")
_UPGRADE_FLAGS = (
    HOST_CHECKS_OFF,
    # kubeadm's CoreDNS is not installed.
    "--ignore-preflight-errors=CoreDNSUnsupportedPlugins,CoreDNSMigration",
    # kubeadm's trial Job must finish in 15 s, which says more about the host's load than about the cluster.
    "--ignore-preflight-errors=CreateJob",
    # Neither etcd's version nor the certificates affect a drain, and restarting etcd under its API server
    # takes over a minute.
    "--etcd-upgrade=false",
    "--certificate-renewal=false",
)
_STOP_CONTROLLERS = """
mv /etc/kubernetes/manifests/kube-controller-manager.yaml /kube-rehearsal/
while pgrep -f '^kube-controller-manager' > /dev/null; do sleep 0.1; done
"""
_ELECTED = ("kube-controller-manager", "kube-scheduler")
_LEASES = "/apis/coordination.k8s.io/v1/namespaces/kube-system/leases"
_CONTROLLERS_LEASE = f"{_LEASES}/kube-controller-manager"
_NO_HOLDER = {"spec": {"holderIdentity": None}}

_ETCD_PKI = "/etc/kubernetes/pki/etcd"
_ETCD_FLAGS = (
    "--kubeconfig=/dev/null",
    "--server=https://127.0.0.1:2379",
    f"--certificate-authority={_ETCD_PKI}/ca.crt",
    f"--client-certificate={_ETCD_PKI}/healthcheck-client.crt",
    f"--client-key={_ETCD_PKI}/healthcheck-client.key",
    "--request-timeout=10s",
)


class KubeadmControlPlane:
    """Creates and changes the control-plane machines. The methods block, and record no history."""

    client: Client

    def __init__(
        self,
        workspace: Workspace,
        network: Network,
        balancer: HaproxyBalancer,
        watchdog: Watchdog,
        size: int,
        release: NodeRelease,
    ) -> None:
        self._workspace, self._network, self._balancer = workspace, network, balancer
        self._watchdog = watchdog
        self._token = f"{secrets.token_hex(3)}.{secrets.token_hex(8)}"
        self.kubeconfig = workspace.folder / "kubeconfig"
        self.machines = [self._machine(index, release) for index in range(size)]
        # This is the release of each node's static pods. The machine's own `release` is that of its kubelet.
        self.releases = dict.fromkeys(self.machines, release)

    def start(self, kind: Path) -> None:
        """Has the `kind` binary create the first node while the others boot, then joins those in turn."""
        first, *others = self.machines
        self._balancer.add_api_server(first.container, first.address, checked=bool(others))
        first.watch()
        in_parallel([lambda: self._create(kind), *(partial(self.boot, each) for each in others)])
        self.client = Client.of(self.kubeconfig)
        # kind removes the taint from the first node, which it takes for the only one.
        self.kubectl("taint", "node", first.container, f"{CONTROL_PLANE_TAINT}:NoSchedule")
        self._await_node(first)
        for machine in others:
            self.join(machine)

    @property
    def any_machine(self) -> KindMachine:
        return next(filter(KindMachine.is_reachable, self.machines), self.machines[0])

    def new_machine(self, index: int) -> KindMachine:
        return self._machine(index, self.releases[self.any_machine])

    def fail(self, machine: KindMachine, cut_off: bool) -> None:
        self._watchdog.expects_api_crashes = True
        (machine.cut_off if cut_off else machine.kill)()
        self._balancer.take_out(machine.container)

    def await_quorum(self) -> bool:
        """Returns whether etcd answers a read, which is the real test of its quorum.

        If most nodes are reachable, it waits until each of them serves the API again. Otherwise it asks once.
        """
        up = list(filter(KindMachine.is_reachable, self.machines))
        if 2 * len(up) <= len(self.machines):
            return bool(up) and comes_true(lambda: _etcd_answers(up[0]), 0)
        for machine in up:
            wait_for(f"the etcd of {machine.title}", partial(_etcd_answers, machine))
            self._await_steady_api(machine)
            self._balancer.put_back(machine.container)
        return True

    def remove(self, machine: KindMachine) -> None:
        """Removes a node from etcd, from Docker and from the cluster."""
        wait_for(f"etcd to remove {machine.title}", partial(_remove_from_etcd, self.any_machine, machine))
        self.machines.remove(machine)
        del self.releases[machine]
        machine.remove()
        self.kubectl("delete", "node", machine.container)
        # kubeadm finds etcd's members by their pods, which Kubernetes would collect only after a minute.
        there = f"--field-selector=spec.nodeName={machine.container}"
        self.kubectl("delete", "pods", "--namespace=kube-system", there, "--force", "--wait=false")

    def credentials(self) -> tuple[bytes, bytes, bytes]:
        """Returns the cluster's CA certificate, and the administrator's certificate and key."""
        config = json.loads(self.kubeconfig.read_text())
        known = {**config["clusters"][0]["cluster"], **config["users"][0]["user"]}
        authority, certificate, key = (
            base64.b64decode(known[f"{each}-data"])
            for each in ("certificate-authority", "client-certificate", "client-key")
        )
        return authority, certificate, key

    def kubectl(self, *arguments: str, stdin: bytes = b"") -> str:
        return self.any_machine.run("kubectl", _ADMIN, *arguments, stdin=stdin)

    def join_arguments(self, name: str) -> list[str]:
        """Returns the arguments with which kubeadm joins a node.

        It skips verifying the CA. The token is fresh and the network is the cluster's own, so nothing can
        pose as the API server.
        """
        flags = [f"--node-name={name}", "--skip-phases=preflight"]
        flags += [f"--token={self._token}", "--discovery-token-unsafe-skip-ca-verification"]
        return ["join", f"{self._network.balancer}:6443", *flags]

    def version_of(self, machine: KindMachine) -> str:
        return str(json.loads(machine.run(*_asking(machine, "/version")))["gitVersion"])

    def upgrade(self, machine: KindMachine, release: NodeRelease) -> None:
        """Upgrades a node's static pods with kubeadm.

        If its kubelet would then be over one minor version behind, that is first brought to the version that
        the static pods have now.
        """
        if release.version.minor - machine.release.version.minor > _KUBELET_LAG:
            self.upgrade_kubelet(machine, self.releases[machine])
        machine.install(release, "kubeadm")
        prepare_stored_config(self.client, release.version)
        # The scheduler file's API version and the plugins' default weights depend on the release.
        config = scheduler_file(release.version, self._network.balancer)
        machine.run("tee", SCHEDULER_CONFIG, stdin=config.encode())
        # kubeadm waits a minute for a node that lacks this label.
        self._label_host(self.client.get("Node", machine.container), machine.container)
        with self._out_of_service(machine), repeating(partial(self._nudge_static_pods, machine)):
            if release in self.releases.values():
                machine.kubeadm("upgrade", "node", *_UPGRADE_FLAGS)
            else:
                machine.kubeadm("upgrade", "apply", f"v{release.version}", "--yes", *_UPGRADE_FLAGS)
            self._await_node(machine)
        self._free_leases()
        self.releases[machine] = release

    def upgrade_kubelet(self, machine: KindMachine, release: NodeRelease) -> None:
        """Replaces a control-plane node's kubelet, while any other API servers take its traffic.

        Call this only once every API server is on the release: a kubelet must not be newer than any.
        """
        with self._out_of_service(machine):
            if successor := next(
                (each for each in self.machines if each is not machine and each.is_reachable()), None
            ):
                _hand_over_leadership(machine, successor)
            machine.replace_kubelet(release)
            self._await_node(machine)
            self._await_steady_api(machine)
        self._free_leases()

    def await_kube_proxy(self) -> None:
        """Speeds up and awaits the rollout of kube-proxy, which kubeadm starts after the last node.

        Its iptables rules stay in place meanwhile, so maxUnavailable is raised to 100%.
        """
        at_once = {"spec": {"updateStrategy": {"rollingUpdate": {"maxUnavailable": "100%"}}}}
        self.client.request("PATCH", path_of("DaemonSet", "kube-system/kube-proxy"), at_once)
        self.await_rollout("kube-system", "daemonset/kube-proxy")

    def await_rollout(self, namespace: str, name: str) -> None:
        self.kubectl("rollout", "status", f"--namespace={namespace}", name, "--timeout=300s")

    @cached_property
    def dns_image(self) -> str:
        machine = self.any_machine
        listed = machine.run(
            "kubeadm", "config", "images", "list", f"--kubernetes-version={self.releases[machine].version}"
        )
        return next(each for each in listed.split() if "/coredns:" in each)

    def diagnostics(self) -> dict[str, str]:
        """Returns each node's log by title, and the cluster's events, nodes and pods if the API answers."""
        logs = {f"log of {each.container}": each.logs() for each in self.machines}
        logs |= self._workspace.failed_commands
        listing = ("get", "--all-namespaces", "--request-timeout=10s")
        with suppress(EngineError):
            logs |= {
                "events": self.kubectl(*listing, "events", "--sort-by=.lastTimestamp"),
                "nodes and pods": self.kubectl(*listing, "nodes,pods", "--output=wide"),
            }
        return logs

    def stop_controllers(self) -> None:
        in_parallel(partial(each.run, "sh", "-c", _STOP_CONTROLLERS) for each in self.machines)
        # The next controller manager would otherwise wait for the lease to expire.
        self.client.request("PATCH", _CONTROLLERS_LEASE, _NO_HOLDER)

    def start_controllers(self) -> None:
        for machine in self.machines:
            machine.run("mv", "/kube-rehearsal/kube-controller-manager.yaml", "/etc/kubernetes/manifests/")
        wait_for(
            "the controller manager",
            lambda: self.client.request("GET", _CONTROLLERS_LEASE)["spec"].get("holderIdentity"),
        )

    def _nudge_static_pods(self, machine: KindMachine) -> None:
        """Makes the kubelet look at the controller manager and the scheduler, by changing their mirror pods.

        Left alone, it starts a new static pod only 10 to 15 s after the old one has stopped. The API server
        is not hurried, since its downtime is measured.
        """
        nudge = {"metadata": {"annotations": {annotations.NUDGE: secrets.token_hex(4)}}}
        for name in _ELECTED:
            with suppress(EngineError):
                self.client.request("PATCH", path_of("Pod", f"kube-system/{name}-{machine.container}"), nudge)

    def _free_leases(self) -> None:
        """Spares a lone controller manager and scheduler the 15 s in which their former leases run out."""
        for name in _ELECTED if len(self.machines) == 1 else ():
            with suppress(EngineError):
                self.client.request("PATCH", f"{_LEASES}/{name}", _NO_HOLDER)

    @contextmanager
    def _out_of_service(self, machine: KindMachine) -> Iterator[None]:
        if len(self.machines) > 1:
            self._balancer.take_out(machine.container)
        yield
        if len(self.machines) > 1:
            self._balancer.put_back(machine.container)

    def _create(self, kind: Path) -> None:
        folder, name = self._workspace.folder, self._workspace.name
        config, written = folder / "kind.json", folder / "kubeconfig-from-kind"
        release, endpoint = self.machines[0].release, f"{self._network.balancer}:6443"
        config.write_text(kind_config(release.version, release.image, endpoint, self._token))
        # kind gets neither the user's proxy settings nor their kubeconfig.
        env = {
            key: value
            for key, value in os.environ.items()
            if key in ("PATH", "HOME") or key.startswith("DOCKER_")
        }
        env |= {
            "NO_PROXY": "*",
            "KIND_EXPERIMENTAL_PROVIDER": "docker",
            "KIND_EXPERIMENTAL_DOCKER_NETWORK": name,
        }
        flags = (f"--name={name}", f"--config={config}", f"--kubeconfig={written}", "--retain")
        self._workspace.run([str(kind), "create", "cluster", *flags], env, seconds=600)
        kubeconfig = yaml.safe_load(written.read_text())
        kubeconfig["clusters"][0]["cluster"]["server"] = f"https://127.0.0.1:{self._balancer.api_port}"
        self.kubeconfig.write_text(json.dumps(kubeconfig, indent=2))

    def boot(self, machine: KindMachine) -> None:
        flags = f"--node-ip={machine.address} --node-labels={HIDDEN_NODE}=true"
        flags += f" --register-with-taints={CONTROL_PLANE_TAINT}:NoSchedule"
        machine.boot(self._network, {"/etc/default/kubelet": f"KUBELET_EXTRA_ARGS={flags}\n"}, {})

    def join(self, machine: KindMachine) -> None:
        keys = self._workspace.folder / "keys.tar"
        self.any_machine.run(
            "tar", "--create", f"--directory={_PKI}", *_SHARED_KEYS, *_SHARED_KEYS_OF_ETCD, stdout=keys
        )
        machine.run("sh", "-c", f"mkdir -p {_PKI} && tar --extract --directory={_PKI}", stdin=keys)
        machine.kubeadm(
            *self.join_arguments(machine.container),
            "--control-plane",
            f"--apiserver-advertise-address={machine.address}",
        )
        self._await_node(machine)
        self._balancer.add_api_server(machine.container, machine.address)
        self._balancer.put_back(machine.container)
        if machine not in self.machines:
            self.machines.append(machine)
            self.releases[machine] = machine.release

    def _machine(self, index: int, release: NodeRelease) -> KindMachine:
        container = f"{self._workspace.name}-control-plane{index + 1 if index else ''}"
        address, title = self._network.control_plane_address(index), f"control-plane node {index + 1}"
        return KindMachine(container, address, release, self._watchdog, title)

    def _await_steady_api(self, machine: KindMachine) -> None:
        """Waits until the node's API server has been ready for a few seconds without a break.

        A kubelet of another minor version may restart every container a moment after it has reported Ready.
        """
        ask = shlex.join(_asking(machine, "/readyz"))
        is_steady = " && sleep 1 && ".join([ask] * _STEADY_CHECKS) + " || ! sleep 1"
        machine.wait_for(f"the API server of {machine.title}", is_steady)

    def _label_host(self, node: KubeObject, name: str | None) -> None:
        self.client.patch(node, {"metadata": {"labels": {HOSTNAME_LABEL: name}}})

    def _await_node(self, machine: KindMachine) -> None:
        def is_ready() -> bool:
            node = self.client.get("Node", machine.container)
            machine.check_ready(node)
            # The input has no such node. With a hostname label it would count in a topology spread over
            # hosts.
            self._label_host(node, None)
            return True

        wait_for(f"{machine.title} to be ready on {machine.release.version}", is_ready)


def _asking(machine: KindMachine, path: str) -> list[str]:
    """Returns the command that gets a path from this machine's own API server, past the load balancer."""
    server = f"--server=https://{machine.address}:6443"
    return ["kubectl", _ADMIN, server, "--request-timeout=10s", "get", f"--raw={path}"]


def _hand_over_leadership(machine: KindMachine, successor: KindMachine) -> None:
    """Moves etcd's leadership to `successor`, if `machine` has it.

    Killing a leader would fail all requests until the next election.
    """
    status = _ask_etcd(machine, "maintenance/status", {})
    if status["leader"] == status["header"]["member_id"]:
        target = _ask_etcd(successor, "maintenance/status", {})["header"]["member_id"]
        _ask_etcd(machine, "maintenance/transfer-leadership", {"targetID": target})


def etcd_voters(asked: KindMachine) -> dict[str, str]:
    """Returns the ID of each voting member of etcd, by the name of its node."""
    listed = _ask_etcd(asked, "cluster/member/list", {})["members"]
    return {each["name"]: each["ID"] for each in listed if not each.get("isLearner")}


def _remove_from_etcd(asked: KindMachine, machine: KindMachine) -> bool:
    """Asks etcd to remove the machine's member, and returns whether it was gone already."""
    identity = etcd_voters(asked).get(machine.container)
    if identity:
        _ask_etcd(asked, "cluster/member/remove", {"ID": identity})
    return identity is None


def _etcd_answers(asked: KindMachine) -> bool:
    return "header" in _ask_etcd(asked, "kv/range", {"key": "AA=="})


def _ask_etcd(machine: KindMachine, what: str, request: KubeObject) -> KubeObject:
    """Calls etcd's JSON gateway through kubectl, which every node has. No image is sure to have etcdctl."""
    call = ("kubectl", *_ETCD_FLAGS, "create", f"--raw=/v3/{what}", "--filename=-")
    answer: KubeObject = json.loads(machine.run(*call, stdin=json.dumps(request).encode()))
    return answer
