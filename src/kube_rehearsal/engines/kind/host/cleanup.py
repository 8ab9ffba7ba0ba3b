"""Finds and removes, for `rehearse clean`, what rehearsals left in Docker and in the temporary folder.

Docker objects are found by their labels. A cluster whose folder is locked is still running, and is left
alone.
"""

import fcntl
import json
import os
import re
import shutil
import tempfile
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from pathlib import Path

from kube_rehearsal.engines.kind.host import reaper
from kube_rehearsal.engines.kind.host.docker import (
    CLUSTER_LABEL,
    FOLDER_LABEL,
    IMAGE_LABEL,
    KIND_LABEL,
    NAME_PREFIX,
    docker,
)
from kube_rehearsal.engines.kind.host.workspace import LOCK, selectors_of
from kube_rehearsal.model.errors import EngineError

IMAGE_PREFIX = "kube-rehearsal/"
_NAME = re.compile(rf"{NAME_PREFIX}[0-9a-f]{{6}}")


class ClusterUsage(StrEnum):
    RUNNING = "running"
    # Its folder is another user's or cannot be read, so it may be running.
    FOREIGN = "another user's"
    # It was kept with --keep, or left behind.
    IDLE = "idle"


@dataclass
class FoundCluster:
    """What one cluster has in Docker and in the temporary folder."""

    name: str = ""
    state: ClusterUsage = ClusterUsage.IDLE
    containers: list[str] = field(default_factory=list)
    volumes: list[str] = field(default_factory=list)
    networks: list[str] = field(default_factory=list)
    folders: list[Path] = field(default_factory=list)


def find_clusters() -> list[FoundCluster]:
    found: dict[str, FoundCluster] = defaultdict(FoundCluster)
    for container, name in _labelled("container", CLUSTER_LABEL):
        found[name].containers.append(container)
    for container, name in _labelled("container", KIND_LABEL, IMAGE_LABEL):
        if _NAME.fullmatch(name) and container not in found[name].containers:
            found[name].containers.append(container)
    for volume, name in _labelled("volume", CLUSTER_LABEL):
        found[name].volumes.append(volume)
    temporary = Path(tempfile.gettempdir()).glob(f"{NAME_PREFIX}*-*")
    folders = {each: match[0] for each in temporary if (match := _NAME.match(each.name))}
    named_folders = dict(_labelled("network", FOLDER_LABEL))
    for network, name in _labelled("network", CLUSTER_LABEL):
        found[name].networks.append(network)
        if network in named_folders:
            folders.setdefault(Path(named_folders[network]), name)
    # Locks are checked last. A rehearsal takes its lock before it makes anything, so whatever was found above
    # is locked by now if it is in use.
    for folder, name in folders.items():
        state = _state_of(folder, name)
        if state is ClusterUsage.IDLE:
            # A folder with a kubeconfig, of which this Docker engine has no trace, may belong to a cluster
            # that is kept in another engine.
            if name in found or not (folder / "kubeconfig").exists():
                found[name].folders.append(folder)
        elif state is not None and name in found:
            found[name].state = state
    for name, cluster in found.items():
        cluster.name = name
    return [found[name] for name in sorted(found) if name.startswith(NAME_PREFIX)]


def _labelled(kind: str, label: str, *others: str) -> Iterator[tuple[str, str]]:
    """Yields the name of each Docker object that has all the labels, with the value of the first label."""
    name, flags = (".Names", ["--all"]) if kind == "container" else (".Name", [])
    flags += [f"--filter=label={each}" for each in (label, *others)]
    row = f'--format=[{{{{json {name}}}}},{{{{json (.Label "{label}")}}}}]'
    yield from map(tuple, map(json.loads, docker(kind, "ls", *flags, row, seconds=60).splitlines()))


def _state_of(folder: Path, name: str) -> ClusterUsage | None:
    """Tells from the folder's lock and owner whether its cluster is running, idle or another user's.

    It returns None unless a Workspace of that name made the folder, because a Docker label can name any path.
    """
    if not folder.is_absolute() or not folder.name.startswith(f"{name}-"):
        return None
    try:
        if folder.is_symlink() or not (folder / LOCK).is_file():
            return None
        with (folder / LOCK).open("rb") as lock:
            if lock.read(100) != name.encode():
                return None
            fcntl.flock(lock, fcntl.LOCK_SH | fcntl.LOCK_NB)
        return ClusterUsage.IDLE if os.getuid() in (0, folder.stat().st_uid) else ClusterUsage.FOREIGN
    except BlockingIOError:
        return ClusterUsage.RUNNING
    except PermissionError:
        return ClusterUsage.FOREIGN
    except OSError:
        return None


def remove_cluster(cluster: FoundCluster) -> None:
    if cluster.state is not ClusterUsage.IDLE:
        raise EngineError(f"{cluster.name} is {cluster.state}, and was not removed")
    try:
        reaper.remove(selectors_of(cluster.name, IMAGE_LABEL))
    except reaper.RemovalError as error:
        raise EngineError(f"{cluster.name} could not be removed: {error}") from error
    for folder in cluster.folders:
        # Deleting a kept cluster's kubeconfig wakes its reaper, which deletes the folder too.
        shutil.rmtree(folder, ignore_errors=True)


def list_images(*filters: str) -> Sequence[str]:
    flags = [f"--filter={each}" for each in filters]
    names = docker("image", "ls", *flags, "--format={{.Repository}}:{{.Tag}}", seconds=60).split()
    return sorted({each for each in names if "<none>" not in each})


def find_images() -> list[str]:
    """Lists the images in Docker that have both our label and a name that begins with kube-rehearsal/.

    The label is not enough, since an image that a user builds on ours inherits it.
    """
    return [each for each in list_images(f"label={IMAGE_LABEL}") if each.startswith(IMAGE_PREFIX)]


def remove_image(name: str) -> None:
    """Removes an image by name and without force, so that it stays if the user has tagged it or runs it."""
    docker("image", "rm", name)
