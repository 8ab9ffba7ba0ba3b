"""Makes the images that a cluster runs, by adding a thin layer of our files to a base image.

A base is either an official image, such as kindest/node, or one from `rehearse image build`. Only `_base_for`
and `_tools_bases` know which. Each tag holds a hash of the base and of our files, so that a change to a file
in inside/ makes a new image.
"""

import hashlib
import json
import re
import secrets
import tarfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from tempfile import TemporaryDirectory

from kube_rehearsal.binaries.cache import cached, locked
from kube_rehearsal.binaries.versions import release_order
from kube_rehearsal.engines.kind import inside
from kube_rehearsal.engines.kind.host.docker import IMAGE_LABEL, NAME_PREFIX, DockerError, docker, docker_exec
from kube_rehearsal.engines.kind.images.archives import Files, Link, write_layer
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
BUILT_BASE = "kube-rehearsal/base"
BUILT_TOOLS = "kube-rehearsal/tools-base:1"
OFFICIAL_BASE = "kindest/node"
VOLUME_DRIVERS = "/kube-rehearsal/volume-drivers"
# Not every release has an official image. For each minor version, this names a patch that has one.
_OFFICIAL_PATCHES = {29: 14, 30: 13, 31: 14, 32: 11, 33: 7, 34: 3, 35: 0}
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
    """Finds, pulls or makes each image the first time that it is needed."""

    def __init__(self, progress: Progress) -> None:
        self._progress = progress
        self._releases: dict[Version, NodeRelease] = {}

    def obtain(self, wanted: Version) -> NodeRelease:
        if wanted not in self._releases:
            version, base = self._base_for(wanted)
            release = NodeRelease(version, self._node_image(version, base), self._extract(version, base))
            self._releases[wanted] = self._releases[version] = release
        return self._releases[wanted]

    def nearest(self, version: Version) -> NodeRelease:
        """Returns the release to run a node of this version on, which may be another patch of its minor.

        Not every patch has an image, so a release that is already at hand is preferred.
        """
        same_minor = (each for each in self._releases.values() if each.version.minor == version.minor)
        return self._releases.get(version) or next(same_minor, None) or self.obtain(version.any_patch())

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
            self._pull(name, "VERSION")
        return _OFFICIAL_TOOLS

    def _base_for(self, wanted: Version) -> tuple[Version, str]:
        """Returns the exact version and the name of a base image for the wanted version.

        That is the newest matching one from `rehearse image build`, or else the newest kindest/node that
        Docker has. Failing both, it pulls one.
        """
        for repository in (BUILT_BASE, OFFICIAL_BASE):
            tags = docker("images", "--format={{.Tag}}", repository).split()
            held = (Version.parse(tag) for tag in tags if re.fullmatch(r"v1\.\d+\.\d+", tag))
            if version := max(filter(wanted.covers, held), key=release_order, default=None):
                return version, f"{repository}:v{version}"
        patch = _OFFICIAL_PATCHES.get(wanted.minor, 0) if wanted.patch is None else wanted.patch
        version = Version(wanted.minor, patch)
        self._pull(f"{OFFICIAL_BASE}:v{version}", str(wanted))
        return version, f"{OFFICIAL_BASE}:v{version}"

    def _pull(self, name: str, version: str) -> None:
        if has_image(name):
            return
        self._progress.say(f"Pulling {name}")
        try:
            docker("pull", name, seconds=1800)
        except DockerError as error:
            raise EngineError(f"{error}\nWithout a registry, run: rehearse image build {version}") from error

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
                    editor.run("cat", f"/usr/bin/{name}", stdout=folder / name)
                images = _component_images(editor, version)
                for role, parts in _ROLES.items():
                    archive = folder / "images.tar"
                    names = (each for each in images if any(part in each for part in parts))
                    editor.run(*CTR, "images", "export", "-", *names, stdout=archive)
                    with tarfile.open(archive) as tar:
                        tar.extractall(folder / role, filter="data")
                    archive.unlink()

        # The folder is filled once for each base image, and cached.
        entry = cached("kit-" + re.sub("[/:]", "-", base), fill)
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
