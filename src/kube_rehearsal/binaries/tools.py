"""Provides kind, Helm, Kustomize and crane, and the parts of a kind node image built without a registry.

Those parts are the node's Kubernetes binaries, CoreDNS and a minimal Debian system. Whatever has to be
downloaded or built is kept in the cache.
"""

import hashlib
import logging
import os
import shutil
import subprocess
from collections.abc import Sequence
from pathlib import Path

from kube_rehearsal.binaries.cache import cached
from kube_rehearsal.binaries.companions import kind_release
from kube_rehearsal.binaries.control_plane import FOLDER_VARIABLE
from kube_rehearsal.binaries.publishers import url_for_log, without_passwords
from kube_rehearsal.binaries.versions import UnusableBinaryError, stated_version
from kube_rehearsal.model.errors import EngineError, InputError, Source
from kube_rehearsal.model.progress import Progress
from kube_rehearsal.model.version import Version

_log = logging.getLogger(__name__)

MIRROR_VARIABLE = "KUBE_REHEARSAL_DEBIAN_URL"
_PACKAGES = {"kubernetes-node": ("kubeadm", "kubelet", "kube-proxy"), "kubernetes-client": ("kubectl",)}
_UNWANTED = ("doc", "info", "locale", "man")
_CONDA_SPECS = {
    "coredns": "coredns >=1.8.4",
    "crane": "crane >=0.20,<1",
    # Helm stays at version 3, which every Kustomize 5 can run.
    "helm": "kubernetes-helm >=3.14,<4",
    "kustomize": "kustomize >=5.4,<6",
}


def kind_binary(version: Version, progress: Progress, folder: Path | None) -> Path:
    """Return the path of a `kind` that can create a cluster of this version.

    It is the one in the user's folder if one is named, or else the release that goes with the version.
    """
    release = kind_release(version)

    def fill(into: Path) -> None:
        from kube_rehearsal.binaries.fetch import fetch_kind

        fetch_kind(release, into, progress)

    if not (named := folder or os.environ.get(FOLDER_VARIABLE)):
        binary = cached(f"kind-{release}", fill) / "kind"
        _log.info("Using %s", binary)
        return binary
    source, root = Source(str(named)), Path(named).expanduser()
    found = shutil.which("kind", path=os.pathsep.join([str(root), str(root / "bin")]))
    if found is None:
        raise InputError(f"there is no kind here; put kind {release} in this folder", source)
    try:
        stated = stated_version(Path(found).absolute())
    except UnusableBinaryError as error:
        raise InputError(str(error), source) from error
    if stated < tuple(map(int, release.split("."))):
        problem = f"the kind here is {'.'.join(map(str, stated))}"
        raise InputError(f"{problem}, but Kubernetes {version} needs kind {release} or newer", source)
    _log.info("Using %s", found)
    return Path(found).absolute()


def coredns_binary(progress: Progress) -> Path:
    return _from_conda_forge("coredns", "coredns-1.8.4", progress)


def node_binaries(release: Version, progress: Progress) -> Path:
    """Return a folder with kubeadm, kubelet, kube-proxy and kubectl of this release."""

    def fill(folder: Path) -> None:
        from kube_rehearsal.binaries import fetch

        for package, names in _PACKAGES.items():
            fetch.fetch_package(package, names, release, folder, progress)

    return cached(f"node-programs-{release}", fill)


def debian_root(suite: str, packages: Sequence[str], progress: Progress) -> Path:
    """Return a tar file of a minimal Debian system with these packages, which mmdebstrap builds."""

    def fill(folder: Path) -> None:
        if shutil.which("mmdebstrap") is None:
            raise EngineError(
                "building images needs mmdebstrap; install it, as with apt-get install mmdebstrap"
            )
        progress.say(f"Making a Debian {suite} system with {', '.join(packages[:3])} and more")
        mirrors = os.environ.get(MIRROR_VARIABLE, "").split()
        _log.info("Downloading Debian from %s", " ".join(map(url_for_log, mirrors)) or "the default mirror")
        command = [
            "mmdebstrap",
            "--variant=essential",
            f"--include={','.join(packages)}",
            *(f"--dpkgopt=path-exclude=/usr/share/{each}/*" for each in _UNWANTED),
            # These files would reveal the build machine's name, DNS servers and mirror.
            '--customize-hook=rm -f "$1/etc/hostname" "$1/etc/resolv.conf" "$1/etc/apt/sources.list"',
            suite,
            str(folder / "root.tar"),
            *mirrors,
        ]
        ran = subprocess.run(
            command, stdin=subprocess.DEVNULL, capture_output=True, text=True, errors="replace"
        )
        if ran.returncode:
            raise EngineError(without_passwords(f"mmdebstrap failed: {ran.stderr.strip()[-800:]}"))

    digest = hashlib.sha256(" ".join(packages).encode()).hexdigest()[:8]
    return cached(f"debian-{suite}-{digest}", fill) / "root.tar"


def renderer(name: str, progress: Progress) -> Path:
    """Return the path of the `helm` or `kustomize` binary: the one on PATH, or else conda-forge's."""
    return _on_path_or_fetched(name, progress)


def crane_binary(progress: Progress) -> Path:
    """Return the path of the registry client `crane`: the one on PATH, or else conda-forge's."""
    return _on_path_or_fetched("crane", progress)


def _on_path_or_fetched(name: str, progress: Progress) -> Path:
    if found := shutil.which(name):
        _log.info("Using %s, which is on PATH", found)
        return Path(found).absolute()
    try:
        return _from_conda_forge(name, name, progress)
    except EngineError as error:
        raise EngineError(f"{name} is not on PATH, and could not be fetched: {error}") from error


def _from_conda_forge(name: str, entry: str, progress: Progress) -> Path:
    """Return the binary `name` from the cache entry `entry`, which is downloaded on first use."""

    def fill(folder: Path) -> None:
        from kube_rehearsal.binaries import conda_forge

        progress.say(f"Fetching {name} from conda-forge")
        if not conda_forge.take_newest(_CONDA_SPECS[name], [name], folder, progress):
            raise EngineError(f"conda-forge has no {_CONDA_SPECS[name]} for this platform")

    binary = cached(entry, fill) / name
    _log.info("Using %s", binary)
    return binary
