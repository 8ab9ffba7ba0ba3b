"""The four programs of a control plane, at the version asked for."""

import os
import re
from dataclasses import dataclass
from pathlib import Path

from kube_rehearsal.binaries.cache import cache_folder, cached, discard_if_damaged
from kube_rehearsal.binaries.named_folder import find_programs
from kube_rehearsal.binaries.platforms import this_platform
from kube_rehearsal.binaries.versions import SERVERS, release_order
from kube_rehearsal.model.errors import InputError
from kube_rehearsal.model.progress import Progress
from kube_rehearsal.model.version import Version

FOLDER_VARIABLE = "KUBE_REHEARSAL_PROGRAMS"


@dataclass(frozen=True)
class ControlPlanePrograms:
    # Always with its patch.
    version: Version
    etcd: Path
    api_server: Path
    controller_manager: Path
    scheduler: Path


def control_plane_programs(
    version: Version, progress: Progress, folder: Path | None = None
) -> ControlPlanePrograms:
    """Take them from the named folder if there is one, else from the cache, which is filled on first use."""
    if this_platform().system == "windows":
        raise InputError("Kubernetes has no control plane for Windows. Run the rehearsal in WSL 2 instead.")
    named = folder or os.environ.get(FOLDER_VARIABLE)
    if named:
        found, servers, etcd = find_programs(Path(named).expanduser().absolute(), version)
    else:
        found = _newest_cached(version) or _fetch_servers(version, progress)
        servers = cache_folder() / f"kubernetes-{found}"
        # One etcd for all versions, as an upgrade keeps its data.
        etcd = cached("etcd", lambda into: _fetch_etcd(into, progress)) / "etcd"
    api_server, controller_manager, scheduler = (servers / name for name in SERVERS)
    return ControlPlanePrograms(found, etcd, api_server, controller_manager, scheduler)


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


# Fetching imports an HTTP client and a package manager, which a warm cache should not wait for.
def _fetch_servers(version: Version, progress: Progress) -> Version:
    from kube_rehearsal.binaries.fetch import fetch_servers

    return fetch_servers(version, progress)


def _fetch_etcd(folder: Path, progress: Progress) -> None:
    from kube_rehearsal.binaries.fetch import fetch_etcd

    fetch_etcd(folder, progress)
