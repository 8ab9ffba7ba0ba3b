"""Recognises Helm charts, and copies one with its dependencies into the sandbox where Helm renders it.

A dependency comes from the chart's charts/ folder, from a file:// path, or with --allow-remote from its
repository. The user's own folder is never written to.
"""

import json
import logging
import re
from collections.abc import Iterator
from pathlib import Path
from tempfile import mkdtemp
from typing import Any

from kube_rehearsal.binaries.publishers import url_for_log, without_passwords
from kube_rehearsal.documents import limits
from kube_rehearsal.documents.archives import Entry, Packed, content, entries, unpack
from kube_rehearsal.documents.document import Document, decode_text, parse_as_helm_does
from kube_rehearsal.documents.schema import Required, Shape, check_shape, drop_nulls, text
from kube_rehearsal.inputs.sources.rendering.sandbox import REMOTE_ADVICE, RenderSandbox
from kube_rehearsal.model.errors import InputError, Source

_log = logging.getLogger(__name__)

CHART_FILE = "Chart.yaml"
_SCHEMA_FILE = "values.schema.json"
_TEXT_SUFFIXES = (".yaml", ".yml", ".json", ".tpl", ".txt", ".lock")
_DEPENDENCIES: dict[str, Shape] = {"dependencies": [{"name": Required(text), "repository": text}]}
_BUILT_IN_SCHEMAS = re.compile(r"https?://json-schema\.org/(draft-0[467]/|draft/20(19-09|20-12)/)?schema#?")


def is_chart(folder: Entry) -> bool:
    return (folder / CHART_FILE).is_file()


def packed_chart(archive: Packed) -> Entry | None:
    """Return the chart in an archive, which is at its top or in its only folder.

    Return None if there is none.
    """
    folders = [each for each in entries(archive) if each.is_dir()]
    return (
        archive if is_chart(archive) else folders[0] if len(folders) == 1 and is_chart(folders[0]) else None
    )


def read_chart_file(chart: Entry) -> Document:
    documents = _read(chart / CHART_FILE)
    if not documents:
        raise InputError("this file is empty", Source(str(chart / CHART_FILE)))
    check_shape(documents[0], {"name": Required(text), **_DEPENDENCIES})
    return documents[0]


def local_dependencies(chart: Path) -> Iterator[Path]:
    """Yield the folders of the dependencies whose repository is a file:// path."""
    for dependency in _dependencies(chart):
        if (repository := dependency.value.get("repository", "")).startswith("file://"):
            yield (chart / repository.removeprefix("file://")).resolve()


def copy_chart(chart: Entry, target: Path, sandbox: RenderSandbox, depth: int = 0) -> None:
    """Copy a chart to `target`, with each of its dependencies unpacked under charts/."""
    if depth > limits.MAX_CHART_DEPTH:
        limit = limits.MAX_CHART_DEPTH
        cause = f"charts depend on each other in a circle, or beyond the limit of {limit} levels"
        raise InputError(cause, Source(str(chart / CHART_FILE)))
    for entry in entries(chart):
        if entry.name != "charts" and (entry.name != _SCHEMA_FILE or _may_check_values(entry, sandbox)):
            _copy(entry, target / entry.name, sandbox, ())
    if (chart / "values.yaml").is_file():
        sandbox.secrets.add_secret_fields([each.value for each in _read(chart / "values.yaml")])
    subcharts = list(_vendored(chart))
    present = {read_chart_file(each).value["name"] for each in subcharts}
    missing = {
        (each.value["name"], str(each.value.get("version"))): each
        for each in _dependencies(chart)
        if each.value["name"] not in present
    }
    subcharts += [_obtain(chart, each, sandbox) for each in missing.values()]
    for number, subchart in enumerate(subcharts):
        copy_chart(subchart, target / "charts" / str(number), sandbox, depth + 1)


def _read(file: Entry) -> list[Document]:
    documents = parse_as_helm_does(decode_text(content(file), str(file)), str(file))
    for document in documents:
        if isinstance(document.value, dict):
            drop_nulls(document)
    return documents


def _copy(entry: Entry, target: Path, sandbox: RenderSandbox, above: tuple[Path, ...]) -> None:
    """Copy a chart's file or folder into the sandbox, without hidden folders, and with text as UTF-8.

    `above` holds the folders being copied, to stop at a loop of symbolic links.
    """
    if entry.is_file():
        data = content(entry)
        # Helm needs UTF-8 with no byte order mark. Other files stay as they are, as templates may embed them.
        if entry.name.endswith(_TEXT_SUFFIXES) and json.detect_encoding(data) != "utf-8":
            data = decode_text(data, str(entry)).encode()
        if not entry.name.startswith("._"):
            sandbox.write(target, data, Source(str(entry)))
    elif entry.is_dir() and not entry.name.startswith("."):
        here = (entry.resolve(),) if isinstance(entry, Path) else ()
        for each in () if set(here) & set(above) else entries(entry):
            _copy(each, target / each.name, sandbox, (*above, *here))


def _vendored(chart: Entry) -> Iterator[Entry]:
    """Yield the subcharts that are already in charts/, as folders or as .tgz files."""
    for entry in entries(chart / "charts") if (chart / "charts").is_dir() else ():
        if entry.name.startswith(("_", ".")):
            continue
        if entry.is_dir() and is_chart(entry):
            yield entry
        elif entry.name.endswith(".tgz"):
            yield _unpacked(content(entry), str(entry))


def _unpacked(data: bytes, name: str) -> Entry:
    if chart := packed_chart(unpack(data, name)):
        return chart
    raise InputError(f"this is not a packaged chart: it has no {CHART_FILE}", Source(name))


def _dependencies(chart: Entry) -> list[Document]:
    """Return the dependencies from Chart.yaml, or else from the older requirements.yaml."""
    read_chart_file(chart)
    return _listed(chart / CHART_FILE) or _listed(chart / "requirements.yaml")


def _listed(file: Entry) -> list[Document]:
    for document in _read(file) if file.is_file() else ():
        check_shape(document, _DEPENDENCIES)
        return [document.part("dependencies", i) for i in range(len(document.value.get("dependencies", ())))]
    return []


def _obtain(chart: Entry, dependency: Document, sandbox: RenderSandbox) -> Entry:
    """Return a dependency that is not in charts/, from a local folder or by `helm pull`.

    Pulling needs --allow-remote, and prefers the version in the chart's lock file.
    """
    name, repository = dependency.value["name"], dependency.value.get("repository", "")
    absent = f"the dependency {name} is not in charts/"
    if repository.startswith("file://") and isinstance(chart, Path):
        folder: Path = chart / repository.removeprefix("file://")
        if is_chart(folder):
            return folder
        raise InputError(f"{absent}, nor in {folder}", dependency.source(("repository",)))
    if not repository.startswith(("http://", "https://", "oci://")):
        cause = f"{absent}, and has no repository's URL; run `helm dependency build`"
        raise InputError(cause, dependency.source())
    if not sandbox.allow_remote:
        cause = f"{absent}, and comes from {without_passwords(repository)}; {REMOTE_ADVICE}"
        raise InputError(f"{cause}, or run `helm dependency build`", dependency.source(("repository",)))
    locked = [*_listed(chart / "Chart.lock"), *_listed(chart / "requirements.lock")]
    pins = [
        each for each in locked if (each.value["name"], each.value.get("repository")) == (name, repository)
    ]
    pinned = pins[0] if len(pins) == 1 else dependency
    version = pinned.spelling(("version",)) or pinned.value.get("version", "")
    downloads = Path(mkdtemp(dir=sandbox.folder))
    is_oci = repository.startswith("oci://")
    where = ["--", f"{repository.rstrip('/')}/{name}"] if is_oci else [f"--repo={repository}", "--", name]
    arguments = ["pull", f"--version={version}", f"--destination={downloads}", *where]
    _log.info("Downloading the chart %s from %s", name, url_for_log(repository))
    sandbox.run("helm", arguments, dependency.source(), downloads)
    archive = next(downloads.glob("*.tgz"))
    return _unpacked(content(archive), f"{chart}/charts/{archive.name}")


def _may_check_values(schema: Entry, sandbox: RenderSandbox) -> bool:
    """Return whether Helm may be given this values.schema.json.

    Helm fetches whatever a schema refers to, so one with outside references is left out unless --allow-remote
    is given. A schema only validates values, so the chart renders the same without it.
    """
    if sandbox.allow_remote:
        return True
    references: list[bool] = []

    def visit(pairs: list[tuple[str, Any]]) -> None:
        for key, value in pairs:
            if isinstance(value, str) and key in ("$ref", "$dynamicRef", "$recursiveRef", "$schema"):
                references.append(not value.startswith("#") and not _BUILT_IN_SCHEMAS.fullmatch(value))

    try:
        json.loads(decode_text(content(schema), str(schema)) or "{}", object_pairs_hook=visit)
    except (ValueError, RecursionError):
        raise InputError("this is not valid JSON", Source(str(schema))) from None
    if any(references):
        sandbox.notes.append(
            f"Values were not checked against {schema}, which refers to other files; see --allow-remote."
        )
    return not any(references)
