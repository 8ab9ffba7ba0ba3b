"""Copies a Helm chart with its dependencies into the sandbox where Helm renders it.

A dependency comes from the chart's charts/ folder, from a file:// path, or by remote.py from its
repository. The user's own folder is never written to.
"""

import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from kube_rehearsal.documents import limits
from kube_rehearsal.documents.archives import Entry, content, entries
from kube_rehearsal.documents.document import Document, decode_text
from kube_rehearsal.inputs.sources.rendering.charts import (
    CHART_FILE,
    dependencies_in,
    dependencies_of,
    is_chart,
    read_chart_file,
    read_helm_yaml,
    unpacked_chart,
)
from kube_rehearsal.inputs.sources.rendering.remote import chart_at
from kube_rehearsal.inputs.sources.rendering.sandbox import RenderSandbox
from kube_rehearsal.inputs.sources.rendering.source_types import NotRenderedError
from kube_rehearsal.model.errors import InputError, Source

_SCHEMA_FILE = "values.schema.json"
_TEXT_SUFFIXES = (".yaml", ".yml", ".json", ".tpl", ".txt", ".lock")
_BUILT_IN_SCHEMAS = re.compile(r"https?://json-schema\.org/(draft-0[467]/|draft/20(19-09|20-12)/)?schema#?")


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
        sandbox.secrets.add_secret_fields([each.value for each in read_helm_yaml(chart / "values.yaml")])
    subcharts = list(_vendored(chart))
    present = {read_chart_file(each).value["name"] for each in subcharts}
    missing = {
        (each.value["name"], str(each.value.get("version"))): each
        for each in dependencies_of(chart)
        if each.value["name"] not in present
    }
    subcharts += [_obtain(chart, each, sandbox) for each in missing.values()]
    for number, subchart in enumerate(subcharts):
        copy_chart(subchart, target / "charts" / str(number), sandbox, depth + 1)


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
            yield unpacked_chart(content(entry), str(entry))


def _obtain(chart: Entry, dependency: Document, sandbox: RenderSandbox) -> Entry:
    """Return a dependency that is not in charts/, in the version of the chart's lock file if it has one."""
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
    locked = [*dependencies_in(chart / "Chart.lock"), *dependencies_in(chart / "requirements.lock")]
    pins = [
        each for each in locked if (each.value["name"], each.value.get("repository")) == (name, repository)
    ]
    pinned = pins[0] if len(pins) == 1 else dependency
    version = pinned.spelling(("version",)) or pinned.value.get("version", "")
    try:
        return chart_at(repository, name, str(version), sandbox.settings, dependency.source(("repository",)))
    except NotRenderedError as error:
        answer = f"{error.answer} Or run `helm dependency build`."
        raise NotRenderedError(f"{absent}, and {error.cause}", error.source, answer=answer) from None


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
