"""Downloads Kubernetes' binaries, etcd and kind into the cache: from conda-forge or the official sites.

If neither source works, the error lists what each of them answered.
"""

import re
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

from kube_rehearsal.binaries import conda_forge, official
from kube_rehearsal.binaries.cache import cached
from kube_rehearsal.binaries.companions import etcd_release
from kube_rehearsal.binaries.publishers import SwitchedOffError, this_platform
from kube_rehearsal.binaries.versions import SERVERS, check_servers, release_order, stated_version
from kube_rehearsal.model.errors import EngineError, InputError
from kube_rehearsal.model.progress import Progress
from kube_rehearsal.model.version import Version

_BY_HAND = "put the binaries into a folder and name it in KUBE_REHEARSAL_PROGRAMS"
# 3.4.10 is the first release with --unsafe-no-fsync.
_ETCD_SPEC = "etcd >=3.4.10"
_OLDEST_OFFICIAL_ETCD = etcd_release(Version(0))
# The user's own arguments are not repeated, since a value for Helm among them may be secret.
_IN_A_CONTAINER = """
Linux on amd64 or arm64 has every release, also in a container. In your clone of kube-rehearsal, run:
  docker build -t kube-rehearsal .
Then, in the folder of your files, run this with the same arguments as now:
  docker run --rm -v "${PWD}:/work" -v kube-rehearsal:/cache kube-rehearsal upgrade"""


class _AbsentError(Exception):
    """A source answered, but does not have the version. The message says which versions it has."""


def fetch_servers(wanted: Version, progress: Progress) -> Version:
    """Download the newest release that matches `wanted` into the cache, and return its exact version."""
    progress.say(f"Fetching Kubernetes {wanted}")
    answers: list[Exception] = []
    for source in (_servers_from_conda_forge, _servers_from_official):
        try:
            return source(wanted, progress)
        except (_AbsentError, EngineError) as error:
            answers.append(error)
    if not all(isinstance(each, _AbsentError | SwitchedOffError) for each in answers):
        advice = f"Check the network, choose a version that is listed, or {_BY_HAND}."
        raise EngineError(_explained(f"Kubernetes {wanted} could not be fetched", answers, advice))
    advice = f"Choose a version that is listed, or {_BY_HAND}."
    if wanted.patch is not None:
        advice += f" {wanted.any_patch()} takes any release of that minor."
    if not official.publishes_servers():
        advice += _IN_A_CONTAINER
    raise InputError(_explained(f"there is no Kubernetes {wanted} for {this_platform()}", answers, advice))


def fetch_etcd(folder: Path, progress: Progress) -> None:
    """Download an etcd that can serve every Kubernetes version: conda-forge's, or else the official 3.5."""
    answers: list[Exception] = []
    for source in (_etcd_from_conda_forge, partial(official.take_etcd, _OLDEST_OFFICIAL_ETCD)):
        try:
            source(folder, progress)
            stated_version(folder / "etcd")
        except (_AbsentError, EngineError) as error:
            answers.append(error)
        else:
            return
    raise EngineError(_explained("etcd could not be fetched", answers, f"Check the network, or {_BY_HAND}."))


def fetch_official_etcd(release: str, folder: Path, progress: Progress) -> None:
    official.take_etcd(release, folder, progress)
    stated_version(folder / "etcd")


def fetch_kind(release: str, folder: Path, progress: Progress) -> None:
    progress.say(f"Fetching kind {release}")
    spec = f"kubernetes-kind =={release}"
    _take(
        f"kind {release}",
        spec,
        ["kind"],
        folder,
        progress,
        lambda: official.take_kind(release, folder, progress),
    )
    stated_version(folder / "kind")


def fetch_package(
    package: str, names: Sequence[str], release: Version, folder: Path, progress: Progress
) -> None:
    """Download the named binaries of a Kubernetes release, which conda-forge has in `package`."""
    _take(
        f"{names[0]} {release}",
        f"{package} =={release}",
        names,
        folder,
        progress,
        lambda: official.take_kubernetes(release, names, folder, progress),
        advice="Check the network.",
    )


def _take(
    what: str,
    spec: str,
    names: Sequence[str],
    folder: Path,
    progress: Progress,
    take_official: Callable[[], None],
    advice: str = f"Check the network, or {_BY_HAND}.",
) -> None:
    """Put binaries into `folder`: from conda-forge's package `spec`, or else by calling `take_official`."""
    answer: Exception = _AbsentError(f"conda-forge has no {spec} for this platform")
    try:
        if conda_forge.take_newest(spec, names, folder, progress):
            return
    except EngineError as error:
        answer = error
    try:
        take_official()
    except EngineError as error:
        raise EngineError(_explained(f"{what} could not be fetched", [answer, error], advice)) from error


def _servers_from_conda_forge(wanted: Version, progress: Progress) -> Version:
    builds = {
        Version.parse(str(build.version)): build
        for build in conda_forge.builds("kubernetes-server")
        if re.fullmatch(r"1\.\d{1,3}\.\d{1,3}", str(build.version))
    }
    version = max(filter(wanted.covers, builds), key=release_order, default=None)
    if version is None:
        patches = [str(each) for each in builds if each.minor == wanted.minor]
        minors = dict.fromkeys(str(each.any_patch()) for each in builds)
        raise _AbsentError(f"conda-forge has {', '.join(patches or minors) or 'no builds for this platform'}")
    _cache_servers(version, lambda into: conda_forge.take_binaries(builds[version], SERVERS, into, progress))
    return version


def _servers_from_official(wanted: Version, progress: Progress) -> Version:
    if not official.publishes_servers():
        raise _AbsentError("the official downloads have no servers for this platform")
    version = official.newest_release(wanted.minor) if wanted.patch is None else wanted
    if version is None or not official.is_released(version):
        newest = official.newest_release(wanted.minor) or official.newest_release()
        raise _AbsentError(f"the official downloads {f'go up to {newest}' if newest else 'do not have it'}")
    _cache_servers(version, lambda into: official.take_kubernetes(version, SERVERS, into, progress))
    return version


def _etcd_from_conda_forge(folder: Path, progress: Progress) -> None:
    if not conda_forge.take_newest(_ETCD_SPEC, ["etcd"], folder, progress):
        raise _AbsentError(f"conda-forge has no {_ETCD_SPEC} for this platform")


def _cache_servers(version: Version, take: Callable[[Path], None]) -> None:
    def fill(folder: Path) -> None:
        take(folder)
        check_servers(folder, version)

    cached(f"kubernetes-{version}", fill)


def _explained(problem: str, answers: list[Exception], advice: str) -> str:
    return "\n".join([f"{problem}:", *dict.fromkeys(f"  - {answer}" for answer in answers), advice])
