"""Provides the charts and git repositories that an input names by their address.

Each comes from the folder that --source gives, else from the cache, else with --allow-remote from its server.
Only an exact version, a release's tag or a commit is taken from the cache without asking the server. What a
range or a branch stood for last time may no longer be what the cluster runs.
"""

import hashlib
import logging
import re
import shlex
import threading
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

from kube_rehearsal.binaries import cache
from kube_rehearsal.binaries.publishers import without_passwords
from kube_rehearsal.documents.archives import Entry, content, entries
from kube_rehearsal.inputs.sources.rendering import downloads
from kube_rehearsal.inputs.sources.rendering.charts import is_chart, read_chart_file, unpacked_chart
from kube_rehearsal.inputs.sources.rendering.source_types import (
    NotRenderedError,
    RenderSettings,
    RepositoryError,
)
from kube_rehearsal.inputs.sources.rendering.version_ranges import exact_version, newest_in_range
from kube_rehearsal.model.errors import InputError, Source
from kube_rehearsal.model.wording import listing

_log = logging.getLogger(__name__)

_ARCHIVE, _CHECKOUT = "chart.tgz", "files"
_CHART_ADDRESS = re.compile(r"(https?|oci)://[^/\s]")
# This leaves out git's remote helpers, such as ext::, which run a command.
_GIT_ADDRESS = re.compile(r"(https?|ssh|git|file)://[^\s-]|(\w[\w.+-]*@)?\w[\w.-]*:(?![:-]|//)")
_COMMIT = re.compile(r"[0-9a-f]{7,64}")
_NO_ANSWER = re.compile(
    r"(?i)dial tcp|no such host|timed out|timeout|deadline exceeded|did not finish|connection refused"
    r"|could not resolve host|failed to connect|unable to connect|network is unreachable"
)

# What this process has fetched or failed to fetch, and why a host did not answer. Each seed and each round of
# fixes reads the input again, and all of them must get the same files.
_outcomes: dict[tuple[object, ...], Path | str] = {}
_silent_hosts: dict[tuple[Path, str], str] = {}
_fetching = threading.Lock()


def address_key(address: str) -> str:
    """Return what all spellings of an address share, such as github.com/acme/shop for SSH and HTTPS."""
    bare = re.sub(r"^([a-z+]+://)?([^/@]*@)?", "", shown_address(address.strip()).lower())
    return re.sub(r":(?!\d+(/|$))", "/", bare, count=1).rstrip("/").removesuffix(".git")


def shown_address(address: str) -> str:
    """Return an address for use in a message, without its password and its query, which may hold a token."""
    # A key of --source may end in @VERSION, and what is before that is no login.
    if pinned := re.fullmatch(r"(.*)(@(?:v?\d+\.\d+\.\d+(?:[-+][\w.+-]+)?|[\^~<>=*][^/@]*))", address):
        return shown_address(pinned[1]) + pinned[2]
    # A password that was not escaped may hold a slash.
    address = re.sub(r"^(\w+://)?[^/@:]*:(?!//|\d+[/@])(?:[^/]*|(?(1).*|[^/]*))@(?=.*[/:.])", r"\1", address)
    return without_passwords(address).partition("?")[0].partition("\n")[0][:200]


def mapped_folder(address: str, version: str, settings: RenderSettings) -> Path | None:
    """Return the folder that --source gives for ADDRESS@VERSION, or else for ADDRESS."""
    suffixes = {f"@{each}" for each in (version, version.removeprefix("v"), f"v{version}") if version}
    wanted = [
        (key.removesuffix(it), key) for key in settings.local_sources for it in suffixes if key.endswith(it)
    ]
    for stated, key in (*wanted, *((each, each) for each in settings.local_sources)):
        if address_key(stated) == address_key(address):
            if not (folder := settings.local_sources[key]).is_dir():
                raise RepositoryError(f"--source {shown_address(key)} names {folder}, which is not a folder")
            return folder
    return None


def chart_at(address: str, name: str, version: str, settings: RenderSettings, where: Source) -> Entry:
    """Return the chart `name` of a chart repository, or of an oci:// address. `version` may be a range."""
    address, version = address.strip().rstrip("/"), version.strip()
    shown, exact = shown_address(address), exact_version(version)
    what = f"the chart {f'{name} {version}'.strip()}"
    source = _source_flag(f"{shown}/{name}" if address.startswith("oci://") else shown)
    own = mapped_folder(f"{shown}/{name}", version, settings)
    folder = own or mapped_folder(address, version, settings)
    if folder and (held := dict(_charts_in(folder, name, is_its_own=bool(own)))):
        if (chosen := _choose(list(held), version, settings, where)) is not None:
            return held[chosen]()
        raise NotRenderedError(
            f"{what} is needed, but {folder} has the version {listing(held)}",
            where,
            answer=f"Pass {_source_flag(f'{shown}/{name}@{version}')} with the chart in that version.",
        )
    by_hand = f"Pass {source} with a folder that holds the chart."
    if not _CHART_ADDRESS.match(address) or name.startswith("-") or not re.fullmatch(r"[\w.+/-]+", name):
        cause = (
            f"{what} cannot be fetched from {shown}, as it needs a plain name and an http, https or oci URL"
        )
        raise NotRenderedError(cause, where, answer=by_hand)
    entry = cache.entry_if_cached(_entry_name("chart", address, name, exact)) if exact else None
    if not entry and not settings.allow_remote:
        lacks = f", and not in {folder}" if folder else ""
        why = "" if exact else "; only an exact version is taken from the cache"
        answer = f"Pass --allow-remote, or {source} with a folder that holds the chart."
        raise NotRenderedError(f"{what} is at {shown}{lacks}{why}", where, answer=answer)
    fetch = partial(_fetch_chart, address, name, version, settings, where)
    entry = entry or _once(fetch, address, what, where, by_hand)
    return unpacked_chart(content(entry / _ARCHIVE), f"{shown}/{name}.tgz")


def repository_at(address: str, revision: str, settings: RenderSettings, where: Source) -> Path:
    """Return a checkout of a git repository. An empty `revision` stands for its default branch."""
    if folder := mapped_folder(address, revision, settings):
        return folder
    address, shown = address.strip(), shown_address(address)
    source = _source_flag(f"{shown}@{revision}" if revision not in ("", "HEAD") else shown)
    by_hand = f"Pass {source} with a checkout of it."
    if not _GIT_ADDRESS.match(address) or not address.isprintable():
        raise NotRenderedError(f"{shown} is not the address of a git repository", where, answer=by_hand)
    if revision.startswith("-") or not revision.isprintable():
        raise NotRenderedError(
            f"{revision[:100]!r} is not a branch, a tag or a commit", where, answer=by_hand
        )
    entry = cache.entry_if_cached(_entry_name("git", address, revision))
    if not entry and not settings.allow_remote:
        answer = f"Pass --allow-remote, or {source} with a checkout of it."
        raise NotRenderedError(f"its files are in the repository {shown}", where, answer=answer)
    fetch = partial(_fetch_repository, address, revision, settings, where)
    return (entry or _once(fetch, address, f"the revision {revision or 'HEAD'}", where, by_hand)) / _CHECKOUT


def _source_flag(key: str) -> str:
    return f"--source {shlex.quote(f'{key}=FOLDER')}"


def _charts_in(folder: Path, name: str, *, is_its_own: bool) -> Iterator[tuple[str, Callable[[], Entry]]]:
    """Yield each version of a chart that a folder is or holds, with a function that opens it.

    A folder that was given for this very chart may hold it under another name, as a registry may.
    """
    base = name.rpartition("/")[2]
    held = [] if is_chart(folder) else [each for each in entries(folder) if not each.name.startswith(".")]
    for each in (folder, *held, *(it / base for it in held if it.name.startswith(f"{base}-"))):
        packaged = re.fullmatch(rf"{re.escape(base)}-(.+)\.tgz", each.name)
        if packaged and exact_version(packaged[1]):
            yield packaged[1], partial(_open_archive, each)
        elif is_chart(each) and (each is folder or each.name.startswith(base)):
            is_the_one = read_chart_file(each).value["name"] == base or (is_its_own and each is folder)
            if is_the_one:
                yield _version_of(each), partial(_itself, each)


def _open_archive(file: Entry) -> Entry:
    return unpacked_chart(content(file), str(file))


def _itself(chart: Entry) -> Entry:
    return chart


def _version_of(chart: Entry) -> str:
    file = read_chart_file(chart)
    return file.spelling(("version",)) or str(file.value.get("version", ""))


def _choose(versions: list[str], wanted: str, settings: RenderSettings, where: Source) -> str | None:
    if exact := exact_version(wanted):
        return next((each for each in versions if exact_version(each) == exact), None)
    if len(versions) == 1 and wanted in ("", "*", versions[0]):
        return versions[0]
    return newest_in_range(versions, wanted, settings, where)


def _entry_name(sort: str, address: str, *parts: str) -> str:
    """Name a cache entry by a digest that no password is part of, so that a new password finds it too."""
    key = "\0".join((shown_address(address).rstrip("/"), *parts))
    return f"{cache.SOURCE_PREFIX}{sort}-{hashlib.sha256(key.encode(errors='replace')).hexdigest()[:32]}"


def _once(fetch: Callable[[], Path], address: str, what: str, where: Source, answer: str) -> Path:
    """Fetch something into the cache, unless this process has tried that or its host did not answer."""
    key, host = (
        (cache.cache_folder(), address, what),
        (cache.cache_folder(), address_key(address).split("/")[0]),
    )
    with _fetching:
        outcome = _outcomes.get(key) or _silent_hosts.get(host)
        if outcome is None or (isinstance(outcome, Path) and not outcome.is_dir()):
            _log.info("Fetching %s from %s", what, shown_address(address))
            try:
                outcome = fetch()
            except InputError as error:
                outcome = error.cause
                if _NO_ANSWER.search(outcome):
                    _silent_hosts[host] = "its host did not answer before"
            _outcomes[key] = outcome
    if isinstance(outcome, Path):
        return outcome
    cause = f"{what} could not be fetched from {shown_address(address)}: {outcome.rstrip('.')}"
    raise NotRenderedError(cause, where, answer=answer)


def _fetch_chart(address: str, name: str, version: str, settings: RenderSettings, where: Source) -> Path:
    def pull() -> tuple[bytes, str]:
        data = downloads.pull_chart(address, name, version, settings, where)
        return data, _version_of(unpacked_chart(data, name))

    # An exact version is pulled under the entry's lock, so that parallel runs pull it once.
    data, found = (None, version) if exact_version(version) else pull()

    def fill(folder: Path) -> None:
        (folder / _ARCHIVE).write_bytes(data or pull()[0])

    return cache.cached(_entry_name("chart", address, name, exact_version(found) or found), fill)


def _fetch_repository(address: str, revision: str, settings: RenderSettings, where: Source) -> Path:
    name = _entry_name("git", address, revision)
    refs = {} if re.fullmatch(r"[0-9a-f]{40}", revision) else downloads.list_refs(address)
    names = (revision or "HEAD", f"refs/tags/{revision}", f"refs/heads/{revision}")
    ref = next((each for each in names if each in refs), None)
    if ref is None and _COMMIT.fullmatch(revision):
        return cache.cached(name, lambda folder: downloads.check_out(address, revision, folder / _CHECKOUT))
    if ref is None and re.search(r"[*^~<>]|\.[xX]\b", revision):
        tags = [each.removeprefix("refs/tags/") for each in refs if each.startswith("refs/tags/")]
        ref = (tag := newest_in_range(tags, revision, settings, where)) and f"refs/tags/{tag}"
    if not ref:
        raise InputError("the repository has no such branch or tag")
    commit = refs[ref]
    # A tag such as v1 or stable is moved like a branch.
    is_release = ref.startswith("refs/tags/") and exact_version(revision.removeprefix("refs/tags/"))
    entry = cache.cached(
        name if is_release else f"{name}-{commit}",
        lambda folder: downloads.check_out(address, commit, folder / _CHECKOUT),
    )
    cache.discard_superseded(entry, f"{name}-*")
    return entry
