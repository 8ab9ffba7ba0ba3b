"""Provides etcd, kube-apiserver, kube-controller-manager and kube-scheduler at the version that is asked for.

If the user names a folder with --programs or KUBE_REHEARSAL_PROGRAMS, they must all be there, and nothing is
downloaded. Otherwise they come from the cache, which fetch.py fills on first use.
"""

import logging
import os
import re
from dataclasses import dataclass
from pathlib import Path

from kube_rehearsal.binaries.cache import cache_folder, cached, discard_if_damaged
from kube_rehearsal.binaries.companions import etcd_release
from kube_rehearsal.binaries.publishers import SwitchedOffError, this_platform
from kube_rehearsal.binaries.versions import (
    SERVERS,
    UnusableBinaryError,
    check_servers,
    kubernetes_version,
    release_order,
    stated_version,
)
from kube_rehearsal.model.errors import EngineError, InputError, Source
from kube_rehearsal.model.progress import Progress
from kube_rehearsal.model.version import Version

_log = logging.getLogger(__name__)

FOLDER_VARIABLE = "KUBE_REHEARSAL_PROGRAMS"
# The subfolders of the user's folder to search. The official server archive unpacks to
# kubernetes/server/bin/.
_PLACES = ("", "bin/", "*/", "*/bin/", "*/server/bin/", "*/kubernetes/server/bin/")
# Before this minor version, conda-forge's etcd is taken, which the tests run on. From it on, that is only the
# fallback. It is 3.4, but by k8s.io/apiserver's pkg/storage an API server of 1.37 still does without what
# that lacks: it lists in pages with no RangeStream, and reads from etcd with no progress notifications.
_KUBEADMS_ETCD_FROM = 35


@dataclass(frozen=True)
class ControlPlaneBinaries:
    # This is the exact release, with its patch number.
    version: Version
    etcd: Path
    api_server: Path
    controller_manager: Path
    scheduler: Path


def control_plane_binaries(
    version: Version, progress: Progress, folder: Path | None = None
) -> ControlPlaneBinaries:
    """Return the paths of etcd and the control plane's binaries for a version, downloading them if needed.

    For a minor such as 1.31, the newest patch in the user's folder or the cache is used. Nothing is
    downloaded if the user names a folder.
    """
    if this_platform().system == "windows":
        raise InputError("Kubernetes has no control plane for Windows. Run the rehearsal in WSL 2 instead.")
    named = folder or os.environ.get(FOLDER_VARIABLE)
    if named:
        found, servers, etcd = _find_in_folder(Path(named).expanduser().absolute(), version)
    else:
        held = _newest_cached(version)
        found = held or _fetch_servers(version, progress)
        servers = cache_folder() / f"kubernetes-{found}"
        etcd = _etcd_for(found, progress, is_first_use=held is None)
    _log.info("Using Kubernetes %s from %s, and etcd from %s", found, servers, etcd)
    api_server, controller_manager, scheduler = (servers / name for name in SERVERS)
    return ControlPlaneBinaries(found, etcd, api_server, controller_manager, scheduler)


def kubeadms_etcd(version: Version, progress: Progress) -> Path | None:
    """Return the path of the etcd that kubeadm takes for this version, or None if it cannot be had."""
    release = etcd_release(version)

    def fill(folder: Path) -> None:
        from kube_rehearsal.binaries.fetch import fetch_official_etcd

        fetch_official_etcd(release, folder, progress)

    try:
        return cached(f"etcd-{release}", fill) / "etcd"
    except SwitchedOffError:
        return None
    except EngineError as error:
        progress.say(f"Kubernetes {version} gets another etcd than {release}: {error}")
        return None


def _etcd_for(version: Version, progress: Progress, *, is_first_use: bool) -> Path:
    """Return the etcd for a cluster that starts at this version. The cluster keeps it through upgrades."""
    # A download that has failed is not tried on every run, so that a warm cache needs no network.
    is_at_hand = os.path.isdir(cache_folder() / f"etcd-{etcd_release(version)}")  # noqa: PTH112
    wants_own = version.minor >= _KUBEADMS_ETCD_FROM and (is_first_use or is_at_hand)
    own = kubeadms_etcd(version, progress) if wants_own else None
    return own or cached("etcd", lambda into: _fetch_etcd(into, progress)) / "etcd"


def _newest_cached(wanted: Version) -> Version | None:
    try:
        names = [entry.name for entry in cache_folder().iterdir()]
    except OSError:
        return None
    matches = filter(None, (re.fullmatch(r"kubernetes-1\.(\d+)\.(\d+)", name) for name in names))
    held = (Version(int(match[1]), int(match[2])) for match in matches)
    newest = max(filter(wanted.covers, held), key=release_order, default=None)
    is_damaged = newest and discard_if_damaged(cache_folder() / f"kubernetes-{newest}", trust_times=True)
    return None if is_damaged else newest


# fetch.py imports an HTTP client and a package manager, which a run with a warm cache should not wait for.
def _fetch_servers(version: Version, progress: Progress) -> Version:
    from kube_rehearsal.binaries.fetch import fetch_servers

    return fetch_servers(version, progress)


def _fetch_etcd(folder: Path, progress: Progress) -> None:
    from kube_rehearsal.binaries.fetch import fetch_etcd

    fetch_etcd(folder, progress)


def _find_in_folder(folder: Path, wanted: Version) -> tuple[Version, Path, Path]:
    """Find the control plane's binaries in the user's folder, and check that they run.

    Return their exact version, the folder of kube-apiserver, and the path of etcd.
    """
    source = Source(str(folder))
    try:
        if not folder.is_dir():
            raise InputError("the folder of binaries does not exist", source)
        version, servers = _newest_servers(folder, wanted)
        check_servers(servers, version)
        etcd = next(iter(_find(servers, "etcd", _PLACES[:1]) or _find(folder, "etcd", _PLACES)), None)
        if etcd is None:
            raise InputError("there is no etcd here; put it in this folder or beside kube-apiserver", source)
        stated_version(etcd)
    except UnusableBinaryError as error:
        raise InputError(str(error), source) from error
    except OSError as error:
        raise InputError(f"the folder of binaries cannot be read: {error.strerror}", source) from error
    return version, servers, etcd


def _newest_servers(folder: Path, wanted: Version) -> tuple[Version, Path]:
    held: dict[Version, Path] = {}
    faults = []
    for binary in _find(folder, SERVERS[0], _PLACES):
        try:
            held.setdefault(kubernetes_version(binary), binary.parent)
        except UnusableBinaryError as error:
            faults.append(f"{error}.")
    version = max(filter(wanted.covers, held), key=release_order, default=None)
    if version is None:
        versions = ", ".join(map(str, sorted(held, key=release_order)))
        sentences = [
            f"there is no Kubernetes {wanted} here{f', only {versions}' if held else ''}.",
            *faults,
            f"Put {', '.join(SERVERS[:-1])} and {SERVERS[-1]} into a subfolder such as {wanted}/, "
            "or name no folder, and they are fetched.",
        ]
        raise InputError(" ".join(sentences), Source(str(folder)))
    return version, held[version]


def _find(folder: Path, name: str, places: tuple[str, ...]) -> list[Path]:
    found = [path for place in places for path in sorted(folder.glob(place + name)) if path.is_file()]
    return list(dict.fromkeys(found))
