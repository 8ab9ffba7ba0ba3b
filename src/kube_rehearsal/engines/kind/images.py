"""The images that a cluster runs: a base, built or official, under a thin layer of ours.

Only `_base_for` and `_tools_bases` know which of the two a base is.
"""

import hashlib
import json
import re
import tarfile
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from tempfile import TemporaryDirectory

from kube_rehearsal.binaries.cache import cached, locked
from kube_rehearsal.binaries.versions import release_order
from kube_rehearsal.engines.kind.archives import Files, Link, write_layer
from kube_rehearsal.engines.kind.base_files import INSIDE
from kube_rehearsal.engines.kind.docker import IMAGE_LABEL, DockerError, docker
from kube_rehearsal.engines.kind.scheduler import ANY_BALANCER, SCHEDULER_CONFIG, scheduler_file
from kube_rehearsal.engines.kind.workbench import CTR, Workbench, workbench
from kube_rehearsal.model.errors import EngineError
from kube_rehearsal.model.objects import OWN_NAMESPACE
from kube_rehearsal.model.progress import Progress
from kube_rehearsal.model.version import Version

BUILT_BASE = "kube-rehearsal/base"
BUILT_TOOLS = "kube-rehearsal/tools-base:1"
OFFICIAL_BASE = "kindest/node"
VOLUME_DRIVERS = "/kube-rehearsal/volume-drivers"
# Not every release has an official image. By minor, the patch of one that does.
_OFFICIAL_PATCHES = {29: 14, 30: 13, 31: 14, 32: 11, 33: 7, 34: 3, 35: 0}
_OFFICIAL_TOOLS = ("python:3.13-slim", "haproxy:3.0")
# Nodes have the program cache here, read-only. Sending its files through Docker would take many times longer.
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


@dataclass(frozen=True)
class Release:
    """All that it takes to make a node of one version, or to upgrade a running one to it."""

    version: Version
    image: str
    # A folder on every node, with kubeadm, kubelet, kubectl, and the images of a node/ and a control-plane/.
    kit: str


class Images:
    def __init__(self, progress: Progress) -> None:
        self._progress = progress
        self._releases: dict[Version, Release] = {}

    def obtain(self, wanted: Version) -> Release:
        if wanted not in self._releases:
            version, base = self._base_for(wanted)
            release = Release(version, self._node_image(version, base), self._kit(version, base))
            self._releases[wanted] = self._releases[version] = release
        return self._releases[wanted]

    def nearest(self, version: Version) -> Release:
        """For a node of the input, whose patch need not have an image."""
        same_minor = (each for each in self._releases.values() if each.version.minor == version.minor)
        return self._releases.get(version) or next(same_minor, None) or self.obtain(version.any_patch())

    @property
    def balancer(self) -> str:
        return self._tools_bases[1]

    @cached_property
    def tools(self) -> str:
        """The stand-in server and the prober."""
        base = self._tools_bases[0]
        files = {f"/kube-rehearsal/{each.name}": each for each in INSIDE.glob("*.py")}
        name = f"kube-rehearsal/tools:{_digest(base, files)}"
        with locked("images"), TemporaryDirectory() as scratch:
            if not has_image(name):
                container = docker("create", "--network=none", base, "python3").strip()
                try:
                    docker("cp", "-", f"{container}:/", stdin=write_layer(Path(scratch, "files.tar"), files))
                    docker(
                        "commit",
                        "--change=USER 65532",
                        f"--change=LABEL {IMAGE_LABEL}=tools",
                        container,
                        name,
                    )
                finally:
                    docker("rm", container)
        return name

    @cached_property
    def _tools_bases(self) -> tuple[str, str]:
        """An image with Python, and one with HAProxy."""
        if has_image(BUILT_TOOLS):
            return BUILT_TOOLS, BUILT_TOOLS
        for name in _OFFICIAL_TOOLS:
            self._pull(name, "VERSION")
        return _OFFICIAL_TOOLS

    def _base_for(self, wanted: Version) -> tuple[Version, str]:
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
                with workbench(base) as bench:
                    bench.add_files(write_layer(Path(scratch, "files.tar"), files))
                    bench.add_images(Path(scratch, "tools.tar"))
                    bench.save_as(name, ["/kube-rehearsal/guard.sh", *entrypoint])
        return name

    def _kit(self, version: Version, base: str) -> str:
        def fill(folder: Path) -> None:
            self._progress.say(f"Taking the programs and images of {version} out of {base}")
            with workbench(base) as bench:
                for name in ("kubeadm", "kubelet", "kubectl"):
                    bench.run("cat", f"/usr/bin/{name}", stdout=folder / name)
                images = _component_images(bench, version)
                for role, parts in _ROLES.items():
                    archive = folder / "images.tar"
                    names = (each for each in images if any(part in each for part in parts))
                    bench.run(*CTR, "images", "export", "-", *names, stdout=archive)
                    with tarfile.open(archive) as tar:
                        tar.extractall(folder / role, filter="data")
                    archive.unlink()

        # Every image of a release holds the same, so one kit serves them all.
        entry = cached("kit-" + re.sub("[/:]", "-", base), fill)
        return f"{CACHE_ON_NODES}/{entry.name}"


def _component_images(bench: Workbench, version: Version) -> list[str]:
    needed = bench.run("kubeadm", "config", "images", "list", f"--kubernetes-version={version}").split()
    present = bench.run(*CTR, "images", "list", "--quiet").split()
    # An official image may hold another pause image than the one that kubeadm asks for.
    wanted, had = (next(each for each in names if "/pause:" in each) for names in (needed, present))
    if wanted not in present:
        bench.run(*CTR, "images", "tag", had, wanted)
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
        # kind applies this file. Its own would bring a default StorageClass that the user's cluster may lack.
        "/kind/manifests/default-storage.yaml": json.dumps(
            {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": OWN_NAMESPACE}}
        ),
    }


def _digest(base: str, files: Files) -> str:
    contents = {
        name: each.read_text() if isinstance(each, Path) else str(each) for name, each in files.items()
    }
    identity = docker("inspect", "--format={{.Id}}", base)
    return hashlib.sha256(json.dumps([identity, contents], sort_keys=True).encode()).hexdigest()[:12]
