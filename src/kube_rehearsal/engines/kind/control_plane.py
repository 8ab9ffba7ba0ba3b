"""Control-plane nodes, set up and upgraded by kubeadm, behind the balancer."""

import base64
import json
import os
import secrets
import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property, partial
from pathlib import Path

import yaml

from kube_rehearsal.engines.kind import etcd
from kube_rehearsal.engines.kind.balancer import Balancer
from kube_rehearsal.engines.kind.chores import comes_true, side_by_side, wait_for
from kube_rehearsal.engines.kind.images import Release
from kube_rehearsal.engines.kind.kind_config import kind_config
from kube_rehearsal.engines.kind.machine import Machine
from kube_rehearsal.engines.kind.network import Network
from kube_rehearsal.engines.kind.scheduler import SCHEDULER_CONFIG, scheduler_file
from kube_rehearsal.engines.kind.stand_ins import CONTROL_PLANE_TAINT, HIDDEN_NODE
from kube_rehearsal.engines.kind.workspace import Workspace
from kube_rehearsal.kube.client import Client, path_of
from kube_rehearsal.model.cluster import KubeObject
from kube_rehearsal.model.objects import HOSTNAME_LABEL, has_condition, kubelet_version_of

_ADMIN = "--kubeconfig=/etc/kubernetes/admin.conf"
# In minors: the most that every release of kubeadm lets a kubelet fall behind.
_KUBELET_LAG = 1
_STEADY_SECONDS = 4
_PKI = "/etc/kubernetes/pki"
_SHARED_KEYS = ("ca.crt", "ca.key", "sa.key", "sa.pub", "front-proxy-ca.crt", "front-proxy-ca.key")
_SHARED_KEYS_OF_ETCD = ("etcd/ca.crt", "etcd/ca.key")
_UPGRADE_FLAGS = (
    # The host's kernel and swap are not ours to change, and kubeadm's CoreDNS is not installed.
    "--ignore-preflight-errors=SystemVerification,Swap,NumCPU,Mem,CoreDNSUnsupportedPlugins,CoreDNSMigration",
    # A trial Job must finish in 15 s, which says more about how busy the host is than about the cluster.
    "--ignore-preflight-errors=CreateJob",
    # Neither has a say in a drain, and restarting etcd under its API server takes over a minute.
    "--etcd-upgrade=false",
    "--certificate-renewal=false",
)
_STOP_CONTROLLERS = """
mv /etc/kubernetes/manifests/kube-controller-manager.yaml /kube-rehearsal/
while pgrep -f '^kube-controller-manager' > /dev/null; do sleep 0.1; done
"""
_CONTROLLERS_LEASE = "/apis/coordination.k8s.io/v1/namespaces/kube-system/leases/kube-controller-manager"


class ControlPlane:
    client: Client

    def __init__(
        self, workspace: Workspace, network: Network, balancer: Balancer, size: int, release: Release
    ) -> None:
        self._workspace, self._network, self._balancer = workspace, network, balancer
        self._token = f"{secrets.token_hex(3)}.{secrets.token_hex(8)}"
        self.kubeconfig = workspace.folder / "kubeconfig"
        self.members = [self._machine(index, release) for index in range(size)]
        # Of each member's servers. Its Machine has that of its kubelet.
        self.releases = dict.fromkeys(self.members, release)

    def start(self, kind: Path) -> None:
        first, *others = self.members
        self._balancer.add_member(first.container, first.address, checked=bool(others))
        side_by_side([lambda: self._create(kind), *(partial(self.boot, each) for each in others)])
        self.client = Client.of(self.kubeconfig)
        # kind lifts the taint from a node that it takes for the only one.
        self.kubectl("taint", "node", first.container, f"{CONTROL_PLANE_TAINT}:NoSchedule")
        self._await_node(first)
        for member in others:
            self.join(member)

    @property
    def any_member(self) -> Machine:
        return next(filter(Machine.is_reachable, self.members), self.members[0])

    def new_member(self, index: int) -> Machine:
        return self._machine(index, self.releases[self.any_member])

    def fail(self, member: Machine, cut_off: bool) -> None:
        (member.cut_off if cut_off else member.kill)()
        self._balancer.take_out(member.container)

    def await_quorum(self) -> bool:
        """Whether etcd answers a read. The count of its members only decides how long to wait for that."""
        up = list(filter(Machine.is_reachable, self.members))
        if 2 * len(up) <= len(self.members):
            return bool(up) and comes_true(lambda: etcd.answers_a_read(up[0]), 0)
        for member in up:
            wait_for(f"the etcd of {member.container}", partial(etcd.answers_a_read, member))
            self._await_steady_api(member)
            self._balancer.put_back(member.container)
        return True

    def expel(self, member: Machine) -> None:
        wait_for(f"etcd to remove {member.container}", partial(etcd.remove, self.any_member, member))
        self.members.remove(member)
        del self.releases[member]
        member.remove()
        self.kubectl("delete", "node", member.container)
        # kubeadm finds etcd's members by their pods, which Kubernetes would collect only after a minute.
        there = f"--field-selector=spec.nodeName={member.container}"
        self.kubectl("delete", "pods", "--namespace=kube-system", there, "--force", "--wait=false")

    def identity(self) -> tuple[bytes, bytes, bytes]:
        """The cluster's authority, and the administrator's certificate and key."""
        config = json.loads(self.kubeconfig.read_text())
        known = {**config["clusters"][0]["cluster"], **config["users"][0]["user"]}
        authority, certificate, key = (
            base64.b64decode(known[f"{each}-data"])
            for each in ("certificate-authority", "client-certificate", "client-key")
        )
        return authority, certificate, key

    def kubectl(self, *arguments: str, stdin: bytes = b"") -> str:
        return self.any_member.run("kubectl", _ADMIN, *arguments, stdin=stdin)

    def join_command(self, name: str) -> list[str]:
        """The token is fresh and the network is the cluster's own, so there can be no impostor."""
        return [
            *(
                "kubeadm",
                "join",
                f"{self._network.balancer}:6443",
                f"--node-name={name}",
                "--skip-phases=preflight",
            ),
            *(f"--token={self._token}", "--discovery-token-unsafe-skip-ca-verification"),
        ]

    def version_of(self, member: Machine) -> str:
        return str(json.loads(self._ask(member, "/version"))["gitVersion"])

    def upgrade(self, member: Machine, release: Release) -> None:
        if release.version.minor - member.release.version.minor > _KUBELET_LAG:
            self.upgrade_kubelet(member, self.releases[member])
        member.install(release, "kubeadm")
        # The file's API version and the plugins' default weights depend on the release.
        config = scheduler_file(release.version, self._network.balancer)
        member.run("tee", SCHEDULER_CONFIG, stdin=config.encode())
        # kubeadm waits a minute for a node that lacks this label.
        self._label_host(self.client.get("Node", member.container), member.container)
        with self._out_of_service(member):
            if release in self.releases.values():
                member.run("kubeadm", "upgrade", "node", *_UPGRADE_FLAGS)
            else:
                member.run("kubeadm", "upgrade", "apply", f"v{release.version}", "--yes", *_UPGRADE_FLAGS)
            self._await_node(member)
        self.releases[member] = release

    def upgrade_kubelet(self, member: Machine, release: Release) -> None:
        """Only once every API server is on the release: a kubelet may reach any, and must not be newer."""
        with self._out_of_service(member):
            if successor := next(
                (each for each in self.members if each is not member and each.is_reachable()), None
            ):
                etcd.hand_over_leadership(member, successor)
            member.replace_kubelet(release)
            self._await_node(member)
            self._await_steady_api(member)

    def await_kube_proxy(self) -> None:
        """kubeadm rolls it after the last member. Its rules stay meanwhile, so all can go at once."""
        at_once = {"spec": {"updateStrategy": {"rollingUpdate": {"maxUnavailable": "100%"}}}}
        self.client.request("PATCH", path_of("DaemonSet", "kube-system/kube-proxy"), at_once)
        self.await_rollout("kube-system", "daemonset/kube-proxy")

    def await_rollout(self, namespace: str, name: str) -> None:
        self.kubectl("rollout", "status", f"--namespace={namespace}", name, "--timeout=300s")

    @cached_property
    def dns_image(self) -> str:
        member = self.any_member
        listed = member.run(
            "kubeadm", "config", "images", "list", f"--kubernetes-version={self.releases[member].version}"
        )
        return next(each for each in listed.split() if "/coredns:" in each)

    def overview(self) -> dict[str, str]:
        listing = ("get", "--all-namespaces", "--request-timeout=10s")
        return {
            "events": self.kubectl(*listing, "events", "--sort-by=.lastTimestamp"),
            "nodes and pods": self.kubectl(*listing, "nodes,pods", "--output=wide"),
        }

    def stop_controllers(self) -> None:
        side_by_side(partial(each.run, "sh", "-c", _STOP_CONTROLLERS) for each in self.members)
        # The next one would wait for the lease to run out.
        self.client.request("PATCH", _CONTROLLERS_LEASE, {"spec": {"holderIdentity": None}})

    def start_controllers(self) -> None:
        for member in self.members:
            member.run("mv", "/kube-rehearsal/kube-controller-manager.yaml", "/etc/kubernetes/manifests/")
        wait_for(
            "the controller manager",
            lambda: self.client.request("GET", _CONTROLLERS_LEASE)["spec"].get("holderIdentity"),
        )

    @contextmanager
    def _out_of_service(self, member: Machine) -> Iterator[None]:
        if len(self.members) > 1:
            self._balancer.take_out(member.container)
        yield
        if len(self.members) > 1:
            self._balancer.put_back(member.container)

    def _create(self, kind: Path) -> None:
        folder, name = self._workspace.folder, self._workspace.name
        config, written = folder / "kind.json", folder / "kubeconfig-from-kind"
        config.write_text(
            kind_config(self.members[0].release.image, f"{self._network.balancer}:6443", self._token)
        )
        # No proxy of the user's, and no kubeconfig.
        env = {
            key: value
            for key, value in os.environ.items()
            if key in ("PATH", "HOME") or key.startswith("DOCKER_")
        }
        self._workspace.run(
            [
                str(kind),
                "create",
                "cluster",
                f"--name={name}",
                f"--config={config}",
                f"--kubeconfig={written}",
                "--retain",
            ],
            {
                **env,
                "NO_PROXY": "*",
                "KIND_EXPERIMENTAL_PROVIDER": "docker",
                "KIND_EXPERIMENTAL_DOCKER_NETWORK": name,
            },
            seconds=600,
        )
        kubeconfig = yaml.safe_load(written.read_text())
        kubeconfig["clusters"][0]["cluster"]["server"] = f"https://127.0.0.1:{self._balancer.api_port}"
        self.kubeconfig.write_text(json.dumps(kubeconfig, indent=2))

    def boot(self, member: Machine) -> None:
        flags = f"--node-ip={member.address} --node-labels={HIDDEN_NODE}=true"
        flags += f" --register-with-taints={CONTROL_PLANE_TAINT}:NoSchedule"
        member.boot(self._network, {"/etc/default/kubelet": f"KUBELET_EXTRA_ARGS={flags}\n"}, {})

    def join(self, member: Machine) -> None:
        keys = self._workspace.folder / "keys.tar"
        self.any_member.run(
            "tar", "--create", f"--directory={_PKI}", *_SHARED_KEYS, *_SHARED_KEYS_OF_ETCD, stdout=keys
        )
        member.run("sh", "-c", f"mkdir -p {_PKI} && tar --extract --directory={_PKI}", stdin=keys)
        member.run(
            *self.join_command(member.container),
            "--control-plane",
            f"--apiserver-advertise-address={member.address}",
        )
        self._await_node(member)
        self._balancer.add_member(member.container, member.address)
        self._balancer.put_back(member.container)
        if member not in self.members:
            self.members.append(member)
            self.releases[member] = member.release

    def _machine(self, index: int, release: Release) -> Machine:
        container = f"{self._workspace.name}-control-plane{index + 1 if index else ''}"
        return Machine(container, self._network.member(index), release)

    def _await_steady_api(self, member: Machine) -> None:
        """A kubelet of another minor may restart every container, a moment after it has reported in."""
        ready_since: list[float] = []

        def is_steady() -> bool:
            since = ready_since.pop() if ready_since else time.monotonic()
            self._ask(member, "/readyz")
            ready_since.append(since)
            return time.monotonic() - since > _STEADY_SECONDS

        wait_for(f"the API server of {member.container}", is_steady)

    def _ask(self, member: Machine, path: str) -> str:
        server = f"--server=https://{member.address}:6443"
        return member.run("kubectl", _ADMIN, server, "--request-timeout=10s", "get", f"--raw={path}")

    def _label_host(self, node: KubeObject, name: str | None) -> None:
        self.client.patch(node, {"metadata": {"labels": {HOSTNAME_LABEL: name}}})

    def _await_node(self, member: Machine) -> None:
        def is_ready() -> bool:
            node = self.client.get("Node", member.container)
            if not (
                has_condition(node, "Ready") and kubelet_version_of(node) == f"v{member.release.version}"
            ):
                return False
            # The input has no such node, and with this label it would count in a spread over hosts.
            self._label_host(node, None)
            return True

        wait_for(f"{member.container} to be ready on {member.release.version}", is_ready)
