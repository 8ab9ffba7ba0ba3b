"""One node's container."""

from collections.abc import Mapping
from pathlib import Path
from tempfile import TemporaryDirectory

from kube_rehearsal.binaries.cache import cache_folder
from kube_rehearsal.engines.kind.archives import Files, write_layer
from kube_rehearsal.engines.kind.chores import wait_for
from kube_rehearsal.engines.kind.docker import CLUSTER_LABEL, DockerError, docker
from kube_rehearsal.engines.kind.images import CACHE_ON_NODES, Release
from kube_rehearsal.engines.kind.network import Network
from kube_rehearsal.engines.kind.workbench import CTR

# As kind runs a node, but for /var: as a volume it would be a copy of every image, for each node.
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
_CUT = "iptables -t raw {0} PREROUTING -i eth0 -j DROP && iptables -t mangle {0} POSTROUTING -o eth0 -j DROP"


class Machine:
    def __init__(self, container: str, address: str, release: Release) -> None:
        self.container, self.address, self.release = container, address, release
        self.is_on = True
        self._is_cut_off = False
        self._has_images = {(release, "node")}

    def boot(self, network: Network, files: Files, volumes: Mapping[str, str]) -> None:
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
        return docker(
            "exec", "--interactive", self.container, *command, stdin=stdin, stdout=stdout, seconds=900
        )

    def add_images(self, archive: Path) -> None:
        self.run(*CTR, "images", "import", "-", stdin=archive)

    def add_images_of(self, release: Release, role: str = "node") -> None:
        if (release, role) not in self._has_images:
            self.run("sh", "-c", _IMPORT_WHAT_IS_NEW, f"{release.kit}/{role}")
            self._has_images.add((release, role))

    def install(self, release: Release, *programs: str) -> None:
        self.run("install", "--mode=755", *(f"{release.kit}/{name}" for name in programs), "/usr/bin/")

    def replace_kubelet(self, release: Release) -> None:
        self.install(release, "kubelet", "kubectl")
        self.run("systemctl", "restart", "kubelet")
        self.release = release

    def open_firewall(self) -> None:
        self.run("sh", "-c", "touch /kube-rehearsal/may-leave && iptables -t mangle -F LEAVING")

    def kill(self) -> None:
        """As a power cut would: nothing gets to say goodbye."""
        docker("kill", self.container)
        self.is_on = self._is_cut_off = False

    def cut_off(self) -> None:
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
        docker("rm", "--force", "--volumes", self.container)

    def logs(self) -> str:
        units = ("--unit=kubelet", "--unit=containerd", "--unit=kube-rehearsal")
        try:
            return self.run("journalctl", "--no-pager", "--no-hostname", "--lines=1500", *units)
        except DockerError as error:
            try:
                return f"{error}\n{docker('logs', '--tail=200', self.container)}"
            except DockerError:
                return str(error)

    def _switch_on(self) -> None:
        docker("start", self.container)
        self.is_on = True
        wait_for(f"{self.container} to boot", lambda: self.run("systemctl", "is-active", "containerd"), 90)
