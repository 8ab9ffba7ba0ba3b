"""Finds a control plane's programs in a folder that the user named."""

from pathlib import Path

from kube_rehearsal.binaries.versions import (
    SERVERS,
    UnusableProgramError,
    check_servers,
    kubernetes_version,
    release_order,
    stated_version,
)
from kube_rehearsal.model.errors import InputError, Source
from kube_rehearsal.model.version import Version

# The last is how the official server archive unpacks.
_PLACES = ("", "bin/", "*/", "*/bin/", "*/server/bin/", "*/kubernetes/server/bin/")


def find_programs(folder: Path, wanted: Version) -> tuple[Version, Path, Path]:
    """Return the version found, the folder of its servers, and etcd."""
    source = Source(str(folder))
    try:
        if not folder.is_dir():
            raise InputError("the folder of programs does not exist", source)
        version, servers = _newest_servers(folder, wanted)
        check_servers(servers, version)
        etcd = next(iter(_find(servers, "etcd", _PLACES[:1]) or _find(folder, "etcd", _PLACES)), None)
        if etcd is None:
            raise InputError("there is no etcd here; put it in this folder or beside kube-apiserver", source)
        stated_version(etcd)
    except UnusableProgramError as error:
        raise InputError(str(error), source) from error
    except OSError as error:
        raise InputError(f"the folder of programs cannot be read: {error.strerror}", source) from error
    return version, servers, etcd


def _newest_servers(folder: Path, wanted: Version) -> tuple[Version, Path]:
    held: dict[Version, Path] = {}
    faults = []
    for program in _find(folder, SERVERS[0], _PLACES):
        try:
            held.setdefault(kubernetes_version(program), program.parent)
        except UnusableProgramError as error:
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
