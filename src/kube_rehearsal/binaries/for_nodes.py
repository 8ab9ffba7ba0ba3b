"""kind, and what goes into a node image that is built without a registry."""

import hashlib
import os
import shutil
import subprocess
from collections.abc import Sequence
from pathlib import Path

from kube_rehearsal.binaries.addresses import without_passwords
from kube_rehearsal.binaries.cache import cached
from kube_rehearsal.binaries.control_plane import FOLDER_VARIABLE
from kube_rehearsal.model.errors import EngineError, InputError, Source
from kube_rehearsal.model.progress import Progress
from kube_rehearsal.model.version import Version

# kind's configuration patches, and the nodes that are made to match its own, depend on the release.
KIND_RELEASE = "0.31.0"
MIRROR_VARIABLE = "KUBE_REHEARSAL_DEBIAN_URL"
_PACKAGES = {"kubernetes-node": ("kubeadm", "kubelet", "kube-proxy"), "kubernetes-client": ("kubectl",)}
_UNWANTED = ("doc", "info", "locale", "man")


def kind_program(progress: Progress, folder: Path | None) -> Path:
    if named := folder or os.environ.get(FOLDER_VARIABLE):
        found = shutil.which("kind", path=os.pathsep.join([str(named), str(Path(named, "bin"))]))
        if found is None:
            raise InputError(
                f"there is no kind here; put kind {KIND_RELEASE} in this folder", Source(str(named))
            )
        return Path(found).absolute()
    return _from_conda_forge("kubernetes-kind", f"=={KIND_RELEASE}", "kind", progress)


def coredns_program(progress: Progress) -> Path:
    return _from_conda_forge("coredns", ">=1.8.4", "coredns", progress)


def node_programs(release: Version, progress: Progress) -> Path:
    """The folder with kubeadm, kubelet, kube-proxy and kubectl."""

    def fill(folder: Path) -> None:
        from kube_rehearsal.binaries import conda_forge, official

        for package, names in _PACKAGES.items():
            if builds := conda_forge.builds(f"{package} =={release}"):
                conda_forge.take_programs(builds[-1], names, folder, progress)
            else:
                official.take_kubernetes(release, names, folder, progress)

    return cached(f"node-programs-{release}", fill)


def debian_root(suite: str, packages: Sequence[str], progress: Progress) -> Path:
    """A tar file of a minimal Debian system with these packages."""

    def fill(folder: Path) -> None:
        if shutil.which("mmdebstrap") is None:
            raise EngineError(
                "building images needs mmdebstrap; install it, as with apt-get install mmdebstrap"
            )
        progress.say(f"Making a Debian {suite} system with {', '.join(packages[:3])} and more")
        command = [
            "mmdebstrap",
            "--variant=essential",
            f"--include={','.join(packages)}",
            *(f"--dpkgopt=path-exclude=/usr/share/{each}/*" for each in _UNWANTED),
            # These would tell of the machine that built it, and of its mirror.
            '--customize-hook=rm -f "$1/etc/hostname" "$1/etc/resolv.conf" "$1/etc/apt/sources.list"',
            suite,
            str(folder / "root.tar"),
            *os.environ.get(MIRROR_VARIABLE, "").split(),
        ]
        ran = subprocess.run(
            command, stdin=subprocess.DEVNULL, capture_output=True, text=True, errors="replace"
        )
        if ran.returncode:
            raise EngineError(without_passwords(f"mmdebstrap failed: {ran.stderr.strip()[-800:]}"))

    digest = hashlib.sha256(" ".join(packages).encode()).hexdigest()[:8]
    return cached(f"debian-{suite}-{digest}", fill) / "root.tar"


def _from_conda_forge(package: str, versions: str, name: str, progress: Progress) -> Path:
    def fill(folder: Path) -> None:
        from kube_rehearsal.binaries import conda_forge

        builds = conda_forge.builds(f"{package} {versions}")
        if not builds:
            raise EngineError(f"conda-forge has no {package} {versions} for this platform")
        conda_forge.take_programs(builds[-1], [name], folder, progress)

    return cached(f"{name}-{versions.lstrip('=>')}", fill) / name
