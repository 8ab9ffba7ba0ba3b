"""Makes the images that a cluster runs, by adding a thin layer of our files to a base image.

A base is either an official image, such as kindest/node, or one from `rehearse image build`. Only bases.py
and `_tools_bases` know which. Each tag holds a hash of the base and of our files, so that a change to a file
in inside/ makes a new image.
"""

import hashlib
import json
import secrets
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from tempfile import TemporaryDirectory

from kube_rehearsal.binaries.cache import cached, discard_superseded, locked
from kube_rehearsal.engines.kind import inside
from kube_rehearsal.engines.kind.host.docker import IMAGE_LABEL, NAME_PREFIX, DockerError, docker, docker_exec
from kube_rehearsal.engines.kind.images.archives import Files, Link, unpack_whole, write_layer
from kube_rehearsal.engines.kind.images.bases import base_for, nearest_patch
from kube_rehearsal.engines.kind.images.registry import pull
from kube_rehearsal.engines.shared.scheduler_config import scheduler_config
from kube_rehearsal.model.errors import EngineError
from kube_rehearsal.model.objects import OWN_NAMESPACE
from kube_rehearsal.model.progress import Progress
from kube_rehearsal.model.version import Version

CTR = ("ctr", "--namespace", "k8s.io")
# A scratch container has no privileges and no network. It ends and removes itself even if this process is
# killed.
_RUN_SCRATCH = ("run", "--detach", "--rm", "--pull=never", "--network=none", "--entrypoint=sleep")
_SCRATCH_LIFETIME_SECONDS = "1800"
_START_CONTAINERD = """
containerd >/containerd.log 2>&1 &
for _ in $(seq 300); do ctr --connect-timeout 1s version >/dev/null 2>&1 && exit; sleep 0.1; done
cat /containerd.log >&2; exit 1
"""
_STOP_CONTAINERD = """
pkill -x containerd
while pgrep -x -r D,R,S containerd; do sleep 0.1; done
rm -rf /containerd.log /run/containerd
"""

INSIDE = Path(inside.__file__).parent
BUILT_TOOLS = "kube-rehearsal/tools-base:1"
VOLUME_DRIVERS = "/kube-rehearsal/volume-drivers"
_OFFICIAL_TOOLS = ("python:3.13-slim", "haproxy:3.0")
# The cache of binaries is mounted here on each node, read-only. Copying its files through Docker would take
# many times longer.
CACHE_ON_NODES = "/kube-rehearsal/cache"
_ROLES = {"node": ("/kube-proxy:", "/pause:"), "control-plane": ("/",)}
_PREPARE_UNIT = """\
[Unit]
Description=kube-rehearsal's network, firewall and size of the node
Before=containerd.service kubelet.service

[Service]
Type=oneshot
RemainAfterExit=yes
ExecStart=/kube-rehearsal/prepare.sh
"""
_CRASHES_UNIT = """\
[Unit]
Description=kube-rehearsal's reports of programs that keep crashing

[Service]
ExecStart=/kube-rehearsal/crashes.sh
"""

SCHEDULER_CONFIG = "/kube-rehearsal/scheduler.json"
EXTENDER_PORT = 9997
# A node image serves many clusters, so it has this placeholder, which inside/prepare.sh replaces at boot.
ANY_BALANCER = "BALANCER_ADDRESS"


class ScratchContainer:
    """A temporary container of a node image, for adding files and images to it or copying them out.

    Only containerd runs in it.
    """

    def __init__(self, container: str) -> None:
        self._container = container

    def run(self, *command: str, stdin: bytes | Path = b"", stdout: Path | None = None) -> str:
        return docker_exec(self._container, command, stdin, stdout)

    def add_files(self, layer: Path) -> None:
        self.run("tar", "--extract", "--directory=/", stdin=layer)

    def add_images(self, archive: Path) -> None:
        """Imports an archive's images into containerd, without unpacking them.

        Unpacking needs privileges, so a node does it on first use.
        """
        self.run(*CTR, "images", "import", "--no-unpack", "-", stdin=archive)

    def copy_out(self, path: str, target: Path) -> None:
        docker("cp", "--follow-link", f"{self._container}:{path}", str(target))

    def export_images(self, names: Sequence[str], folder: Path) -> None:
        """Writes images of containerd into a new folder, in the layout of an unpacked archive."""
        export = (*CTR, "images", "export")
        # Without --local, ctr 2 copies the archive in a goroutine, and may exit before that is done. ctr 1.6
        # has neither the flag nor the fault.
        flags = ["--local"] if "--local" in self.run(*export, "--help") else []
        archive = folder.with_suffix(".tar")
        self.run(*export, *flags, "-", *names, stdout=archive)
        unpack_whole(archive, folder)
        archive.unlink()

    def save_as(self, name: str, entrypoint: Sequence[str]) -> None:
        self.run("sh", "-c", _STOP_CONTAINERD)
        changes = [f"ENTRYPOINT {json.dumps(list(entrypoint))}", "CMD []", f"LABEL {IMAGE_LABEL}=node"]
        docker("commit", *(f"--change={each}" for each in changes), self._container, name)


@contextmanager
def scratch_container(image: str) -> Iterator[ScratchContainer]:
    container = f"{NAME_PREFIX}workbench-{secrets.token_hex(3)}"
    try:
        docker(*_RUN_SCRATCH, f"--name={container}", image, _SCRATCH_LIFETIME_SECONDS)
        editor = ScratchContainer(container)
        editor.run("sh", "-c", _START_CONTAINERD)
        yield editor
    finally:
        with suppress(DockerError):
            docker("rm", "--force", "--volumes", container)


@dataclass(frozen=True)
class NodeRelease:
    """Everything that is needed to make a node of one version, or to upgrade a running node to it."""

    version: Version
    image: str
    # Every node sees this folder. It holds kubeadm, kubelet and kubectl, and images in node/ and
    # control-plane/.
    folder: str


class Images:
    """Finds, pulls or makes each image the first time that it is needed.

    `remark` gets a sentence for the result whenever another patch is taken than the one that was asked for.
    """

    def __init__(self, progress: Progress, remark: Callable[[str], None] = lambda _: None) -> None:
        self._progress, self._remark = progress, remark
        self._releases: dict[Version, NodeRelease] = {}
        self._for_nodes: dict[Version, NodeRelease] = {}

    def obtain(self, wanted: Version) -> NodeRelease:
        """Returns the release of this version, or of the nearest patch that has an image."""
        if wanted not in self._releases:
            self._releases[wanted] = self._prepare(wanted, any_at_hand=False)
        return self._releases[wanted]

    def nearest(self, version: Version) -> NodeRelease:
        """Returns the release to run a node of this version on, which may be another patch of its minor.

        One that the cluster has already is preferred: each further image takes a gigabyte, and might be newer
        than the API server.
        """
        if release := self._releases.get(version) or self._for_nodes.get(version):
            return release
        if in_use := nearest_patch(version, (each.version for each in self._releases.values())):
            release = self._releases[in_use]
            self._tell(version, in_use, "the cluster had that node image already")
        else:
            release = self._prepare(version, any_at_hand=True)
        self._for_nodes[version] = release
        return release

    @property
    def balancer(self) -> str:
        return self._tools_bases[1]

    @cached_property
    def tools(self) -> str:
        """The name of the image that holds inside/*.py. Stand-ins and the prober run it."""
        base = self._tools_bases[0]
        files = {f"/kube-rehearsal/{each.name}": each for each in INSIDE.glob("*.py")}
        name = f"kube-rehearsal/tools:{_digest(base, files)}"
        with locked("images"), TemporaryDirectory() as scratch:
            if not has_image(name):
                container = docker("create", "--network=none", base, "python3").strip()
                try:
                    docker("cp", "-", f"{container}:/", stdin=write_layer(Path(scratch, "files.tar"), files))
                    changes = ("--change=USER 65532", f"--change=LABEL {IMAGE_LABEL}=tools")
                    docker("commit", *changes, container, name)
                finally:
                    docker("rm", container)
        return name

    @cached_property
    def _tools_bases(self) -> tuple[str, str]:
        """The names of an image with Python, and of one with HAProxy."""
        if has_image(BUILT_TOOLS):
            return BUILT_TOOLS, BUILT_TOOLS
        for name in _OFFICIAL_TOOLS:
            try:
                if not has_image(name):
                    pull(name, self._progress)
            except EngineError as error:
                advice = "To do without a registry, run: rehearse image build VERSION"
                raise EngineError(f"Docker has no {name}, and {error}\n{advice}") from error
        return _OFFICIAL_TOOLS

    def _prepare(self, wanted: Version, *, any_at_hand: bool) -> NodeRelease:
        base = base_for(wanted, self._progress, any_at_hand=any_at_hand)
        version = base.version
        self._tell(wanted, version, base.reason)
        if version not in self._releases:
            image, folder = self._node_image(version, base.name), self._extract(version, base.name)
            self._releases[version] = NodeRelease(version, image, folder)
        return self._releases[version]

    def _tell(self, wanted: Version, taken: Version, reason: str) -> None:
        if not wanted.covers(taken):
            sentence = f"Kubernetes {wanted} itself: {taken} ran in its place, because {reason}."
            self._progress.say(f"Taking {taken} for {wanted}, because {reason}")
            self._remark(sentence)

    def _node_image(self, version: Version, base: str) -> str:
        tools, files = self.tools, _node_files(version)
        name = f"kube-rehearsal/node:v{version}-{_digest(base, {**files, 'tools': tools})}"
        with locked("images"), TemporaryDirectory() as scratch:
            if not has_image(name):
                self._progress.say(f"Preparing the node image of {version}")
                entrypoint = json.loads(docker("inspect", "--format={{json .Config.Entrypoint}}", base))
                docker("save", tools, stdout=Path(scratch, "tools.tar"))
                with scratch_container(base) as editor:
                    editor.add_files(write_layer(Path(scratch, "files.tar"), files))
                    editor.add_images(Path(scratch, "tools.tar"))
                    editor.save_as(name, ["/kube-rehearsal/guard.sh", *entrypoint])
        return name

    def _extract(self, version: Version, base: str) -> str:
        """Copies a base image's binaries and images into the cache, and returns their folder on a node."""

        def fill(folder: Path) -> None:
            self._progress.say(f"Taking the binaries and images of {version} out of {base}")
            with scratch_container(base) as editor:
                for name in ("kubeadm", "kubelet", "kubectl"):
                    editor.copy_out(f"/usr/bin/{name}", folder / name)
                images = _component_images(editor, version)
                for role, parts in _ROLES.items():
                    names = [each for each in images if any(part in each for part in parts)]
                    editor.export_images(names, folder / role)

        # The name follows from the base image's ID, since a tag may be given to other content.
        entry = cached(f"kit-v{version}-{_digest(base, {})}", fill)
        # Each build of an image has a new ID, and would otherwise leave most of a gigabyte behind.
        discard_superseded(entry, f"kit-v{version}-*")
        return f"{CACHE_ON_NODES}/{entry.name}"


def _component_images(editor: ScratchContainer, version: Version) -> list[str]:
    needed = editor.run("kubeadm", "config", "images", "list", f"--kubernetes-version={version}").split()
    present = editor.run(*CTR, "images", "list", "--quiet").split()
    # An official image may hold another pause image than the one that kubeadm asks for.
    wanted, had = (next(each for each in names if "/pause:" in each) for names in (needed, present))
    if wanted not in present:
        editor.run(*CTR, "images", "tag", had, wanted)
    return [each for each in needed if each in (*present, wanted)]


def has_image(name: str) -> bool:
    return bool(docker("images", "--quiet", name).strip())


def _node_files(version: Version) -> Files:
    units = "/etc/systemd/system"
    return {
        "/kube-rehearsal/guard.sh": INSIDE / "guard.sh",
        "/kube-rehearsal/prepare.sh": INSIDE / "prepare.sh",
        SCHEDULER_CONFIG: scheduler_file(version, ANY_BALANCER),
        f"{VOLUME_DRIVERS}/kube-rehearsal~disk/disk": INSIDE / "disk.sh",
        f"{units}/kube-rehearsal.service": _PREPARE_UNIT,
        # No container runs on a node whose firewall could not be set up.
        f"{units}/containerd.service.requires/kube-rehearsal.service": Link("../kube-rehearsal.service"),
        # The official kubelet would exit until containerd answers, and so seem to keep crashing.
        f"{units}/kubelet.service.d/20-kube-rehearsal.conf": "[Unit]\nAfter=containerd.service\n",
        "/kube-rehearsal/crashes.sh": INSIDE / "crashes.sh",
        f"{units}/kube-rehearsal-crashes.service": _CRASHES_UNIT,
        f"{units}/multi-user.target.wants/kube-rehearsal-crashes.service": Link(
            "../kube-rehearsal-crashes.service"
        ),
        # kind applies this file. Its own version would add a default StorageClass that the user's cluster may
        # lack.
        "/kind/manifests/default-storage.yaml": json.dumps(
            {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": OWN_NAMESPACE}}
        ),
    }


def _digest(base: str, files: Files) -> str:
    """Hashes a base image's ID and the files on top of it, for a tag that changes when either does."""
    contents = {
        name: each.read_text() if isinstance(each, Path) else str(each) for name, each in files.items()
    }
    identity = docker("inspect", "--format={{.Id}}", base)
    return hashlib.sha256(json.dumps([identity, contents], sort_keys=True).encode()).hexdigest()[:12]


def scheduler_file(version: Version, balancer: str) -> str:
    """Returns the text of the scheduler's configuration file, with our extender at the balancer's address."""
    config = scheduler_config(version, f"http://{balancer}:{EXTENDER_PORT}")
    # If the extender does not answer, as in a cluster that is kept, the scheduler breaks ties at random.
    config["extenders"][0].update(ignorable=True, httpTimeout="2s")
    # Given a file, the scheduler ignores kubeadm's --kubeconfig.
    return json.dumps({**config, "clientConnection": {"kubeconfig": "/etc/kubernetes/scheduler.conf"}})
