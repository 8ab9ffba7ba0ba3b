"""Provides the Docker side of the nodes: their network, and the container that is each one's machine."""

import itertools
import json
from collections.abc import Mapping
from pathlib import Path
from tempfile import TemporaryDirectory

from tenacity import retry, retry_if_exception, stop_after_attempt

from kube_rehearsal.binaries.cache import cache_folder, locked
from kube_rehearsal.engines.kind.host.background import wait_for
from kube_rehearsal.engines.kind.host.decisive_line import decisive_line
from kube_rehearsal.engines.kind.host.docker import (
    CLUSTER_LABEL,
    FOLDER_LABEL,
    DockerError,
    docker,
    docker_exec,
)
from kube_rehearsal.engines.kind.host.watchdog import Watchdog, boots_of
from kube_rehearsal.engines.kind.images.archives import Files, write_layer
from kube_rehearsal.engines.kind.images.node_images import CACHE_ON_NODES, CTR, NodeRelease
from kube_rehearsal.model.cluster import KubeObject
from kube_rehearsal.model.errors import EngineError
from kube_rehearsal.model.objects import condition_of, kubelet_version_of

# inside/prepare.sh also relies on this pod subnet, and on the last octet of the balancer's address.
POD_SUBNET = "10.244.0.0/16"
_FIRST_WORKER, _BALANCER = 10, 254

# These are the flags with which kind runs a node, except that /var is not one volume. That would copy every
# image for each node.
_AS_A_NODE = (
    "--pull=never",
    "--tty",
    "--init=false",
    "--privileged",
    "--cgroupns=private",
    "--security-opt=seccomp=unconfined",
    "--security-opt=apparmor=unconfined",
    # Docker may be set to give every container a proxy, which the node's firewall would not let it reach.
    "--env=NO_PROXY=*",
    "--env=no_proxy=*",
    "--tmpfs=/tmp",
    "--tmpfs=/run",
    "--volume=/var/lib/containerd/io.containerd.snapshotter.v1.overlayfs",
    "--volume=/var/lib/kubelet",
    "--volume=/var/lib/etcd",
    "--volume=/var/log",
)
_IMPORT_WHAT_IS_NEW = f"""
set -e
cd "$0"
held=$({" ".join(CTR)} content list --quiet | tr : /)
find . -type f | grep -vF "$held" | tar --create --files-from=- | {" ".join(CTR)} images import -
"""
# The host's kernel, swap and size are not ours to change, and a node does not see the kernel's config.
HOST_CHECKS_OFF = "--ignore-preflight-errors=SystemVerification,Swap,NumCPU,Mem"
# From here on the kubelet refuses this flag. Only kubeadm 1.35 removes it, and a node may skip that version.
_NO_PAUSE_FLAG_FROM = 35
_CUT = "iptables -t raw {0} PREROUTING -i eth0 -j DROP && iptables -t mangle {0} POSTROUTING -o eth0 -j DROP"


class Network:
    """A cluster's Docker network. Addresses are fixed, so that a killed node comes back at the same one."""

    def __init__(self, name: str, folder: Path) -> None:
        self.name = name
        self._label = f"--label={CLUSTER_LABEL}={name}"
        self._subnet = self._create(folder)
        self._workers = itertools.count(_FIRST_WORKER)
        self.balancer = f"{self._subnet}.{_BALANCER}"

    def control_plane_address(self, index: int) -> str:
        """Returns the IP address of the control-plane node with this index: .2 for the first, then .3.

        kind cannot be given an address for the node that it creates. But only that node asks Docker for one,
        and so it gets the first, .2.
        """
        if 2 + index >= _FIRST_WORKER:
            raise EngineError(
                f"a cluster on kind has addresses for {_FIRST_WORKER - 2} control-plane nodes in all"
            )
        return f"{self._subnet}.{2 + index}"

    def next_worker_address(self) -> str:
        number = next(self._workers)
        if number >= _BALANCER:
            raise EngineError(
                f"a cluster on kind has addresses for {_BALANCER - _FIRST_WORKER} workers in all"
            )
        return f"{self._subnet}.{number}"

    @retry(
        retry=retry_if_exception(lambda error: "overlaps" in str(error)),
        stop=stop_after_attempt(5),
        reraise=True,
    )
    def _create(self, folder: Path) -> str:
        """Creates the network, and returns the first three octets of its subnet.

        Docker allows fixed addresses only in a subnet that was stated. So the network is first created
        without one, to learn of a free subnet.
        """
        create = ("network", "create", self._label, f"--label={FOLDER_LABEL}={folder}")
        with locked("networks"):
            docker(*create, self.name)
            ranges = json.loads(docker("network", "inspect", "--format={{json .IPAM.Config}}", self.name))
            docker("network", "rm", self.name)
            subnet = next(each["Subnet"] for each in ranges if "." in each["Subnet"]).rpartition(".")[0]
            docker(*create, f"--subnet={subnet}.0/24", self.name)
        return str(subnet)


class KindMachine:
    """The container that is one node's machine. Its `release` is that of its kubelet."""

    def __init__(
        self, container: str, address: str, release: NodeRelease, watchdog: Watchdog, title: str
    ) -> None:
        self.container, self.address, self.release = container, address, release
        # Messages call the machine by its title, such as "the node worker-1".
        self._watchdog, self.title = watchdog, title
        self._kubeadm_failure = ""
        self.is_on = True
        self._is_cut_off = False
        self._has_images = {(release, "node")}

    def boot(self, network: Network, files: Files, volumes: Mapping[str, str]) -> None:
        """Creates the container, copies `files` into it, and starts it.

        `volumes` maps each mount path to the name of a Docker volume that the cluster's nodes share.
        """
        docker(
            "create",
            *_AS_A_NODE,
            f"--name={self.container}",
            f"--hostname={self.container}",
            f"--label={CLUSTER_LABEL}={network.name}",
            f"--network={network.name}",
            f"--ip={self.address}",
            f"--volume={cache_folder()}:{CACHE_ON_NODES}:ro",
            *(
                f"--mount=source={network.name}-{name},target={path},volume-label={CLUSTER_LABEL}={network.name}"
                for path, name in volumes.items()
            ),
            self.release.image,
        )
        with TemporaryDirectory() as scratch:
            docker("cp", "-", f"{self.container}:/", stdin=write_layer(Path(scratch, "files.tar"), files))
        self._switch_on()

    def is_reachable(self) -> bool:
        return self.is_on and not self._is_cut_off

    def run(self, *command: str, stdin: bytes | Path = b"", stdout: Path | None = None) -> str:
        return docker_exec(self.container, command, stdin, stdout, seconds=900)

    def comes_true(self, test: str, seconds: int) -> bool:
        """Repeats a shell command on the machine until it succeeds, and returns whether it did in time.

        The loop runs there, because starting each try through Docker would keep a whole CPU busy.
        """
        loop = f"until {{ {test}; }} >/dev/null 2>&1; do sleep 0.3; done"
        return bool(self.run("sh", "-c", 'timeout "$0" sh -c "$1" && echo yes || true', str(seconds), loop))

    def wait_for(self, what: str, test: str, seconds: int = 180) -> None:
        if not self.comes_true(test, seconds):
            raise EngineError(f"gave up waiting for {what} after {seconds} s")

    def kubeadm(self, *arguments: str) -> None:
        """Runs kubeadm. If it fails, the error has its decisive line, and `logs` all that it printed."""
        try:
            self.run("kubeadm", *arguments)
        except DockerError as error:
            self._kubeadm_failure = error.said
            command = " ".join(itertools.takewhile(str.isalpha, ("kubeadm", *arguments)))
            cause = decisive_line(error.said) or "it did not finish"
            raise EngineError(f"`{command}` failed on {self.title}: {cause}") from error

    def check_ready(self, node: KubeObject) -> None:
        """Raises `EngineError` with the reason, unless the machine's Node is ready on its release."""
        ready = condition_of(node, "Ready") or {}
        if ready.get("status") != "True":
            raise EngineError(ready.get("message") or "its kubelet has not reported")
        if (version := kubelet_version_of(node)) != f"v{self.release.version}":
            raise EngineError(f"its kubelet still reports {version}")

    def watch(self) -> None:
        self._watchdog.watch(self.container, self.title)

    def add_images(self, archive: Path) -> None:
        self.run(*CTR, "images", "import", "-", stdin=archive)

    def add_images_of(self, release: NodeRelease, role: str = "node") -> None:
        """Imports the release's images for a role, "node" or "control-plane", unless it has them already."""
        if (release, role) not in self._has_images:
            self.run("sh", "-c", _IMPORT_WHAT_IS_NEW, f"{release.folder}/{role}")
            self._has_images.add((release, role))

    def install(self, release: NodeRelease, *binaries: str) -> None:
        self.run("install", "--mode=755", *(f"{release.folder}/{name}" for name in binaries), "/usr/bin/")

    def replace_kubelet(self, release: NodeRelease) -> None:
        self.install(release, "kubelet", "kubectl")
        if release.version.minor >= _NO_PAUSE_FLAG_FROM:
            self.run(
                "sed", "-i", 's/--pod-infra-container-image=[^ "]*//', "/var/lib/kubelet/kubeadm-flags.env"
            )
        self.run("systemctl", "restart", "kubelet")
        self.release = release

    def open_firewall(self) -> None:
        """Lets traffic leave the cluster, now and after a reboot. inside/prepare.sh sets the firewall up."""
        self.run("sh", "-c", "touch /kube-rehearsal/may-leave && iptables -t mangle -F LEAVING")

    def kill(self) -> None:
        """Stops the machine as a power cut would, without any shutdown."""
        self._watchdog.forget(self.container)
        docker("kill", self.container)
        self.is_on = self._is_cut_off = False

    def cut_off(self) -> None:
        """Drops all of the machine's network traffic, while its processes run on."""
        if not self._is_cut_off:
            self.run("sh", "-c", _CUT.format("--insert"))
            self._is_cut_off = True

    def bring_back(self) -> None:
        if not self.is_on:
            self._switch_on()
        elif self._is_cut_off:
            self.run("sh", "-c", _CUT.format("--delete"))
            self._is_cut_off = False

    def remove(self) -> None:
        self._watchdog.forget(self.container)
        docker("rm", "--force", "--volumes", self.container)

    def logs(self) -> str:
        units = ("--unit=kubelet", "--unit=containerd", "--unit=kube-rehearsal")
        try:
            journal = self.run("journalctl", "--no-pager", "--no-hostname", "--lines=1500", *units)
            return journal + self._kubeadm_failure
        except DockerError as error:
            try:
                return f"{error}\n{docker('logs', '--tail=200', self.container)}"
            except DockerError:
                return str(error)

    def _switch_on(self) -> None:
        earlier = boots_of(self.container)
        docker("start", self.container)
        self.is_on = True
        self.watch()
        wait_for(f"{self.title} to start systemd", lambda: boots_of(self.container) > earlier, 90)
        self.wait_for(f"{self.title} to boot", "systemctl is-active containerd", 90)
