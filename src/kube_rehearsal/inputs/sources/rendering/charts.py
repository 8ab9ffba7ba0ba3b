"""Recognises a Helm chart, in a folder or in an archive, and reads its Chart.yaml."""

from collections.abc import Iterator
from pathlib import Path

from kube_rehearsal.documents.archives import Entry, Packed, content, entries, unpack
from kube_rehearsal.documents.document import Document, decode_text, parse_as_helm_does
from kube_rehearsal.documents.schema import Required, Shape, check_shape, drop_nulls, text
from kube_rehearsal.model.errors import InputError, Source

CHART_FILE = "Chart.yaml"
_DEPENDENCIES: dict[str, Shape] = {"dependencies": [{"name": Required(text), "repository": text}]}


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
    documents = read_helm_yaml(chart / CHART_FILE)
    if not documents:
        raise InputError("this file is empty", Source(str(chart / CHART_FILE)))
    check_shape(documents[0], {"name": Required(text), **_DEPENDENCIES})
    return documents[0]


def read_helm_yaml(file: Entry) -> list[Document]:
    documents = parse_as_helm_does(decode_text(content(file), str(file)), str(file))
    for document in documents:
        if isinstance(document.value, dict):
            drop_nulls(document)
    return documents


def unpacked_chart(data: bytes, name: str) -> Entry:
    if chart := packed_chart(unpack(data, name)):
        return chart
    raise InputError(f"this is not a packaged chart: it has no {CHART_FILE}", Source(name))


def local_dependencies(chart: Path) -> Iterator[Path]:
    """Yield the folders of the dependencies whose repository is a file:// path."""
    for dependency in dependencies_of(chart):
        if (repository := dependency.value.get("repository", "")).startswith("file://"):
            yield (chart / repository.removeprefix("file://")).resolve()


def dependencies_of(chart: Entry) -> list[Document]:
    """Return the dependencies from Chart.yaml, or else from the older requirements.yaml."""
    read_chart_file(chart)
    return dependencies_in(chart / CHART_FILE) or dependencies_in(chart / "requirements.yaml")


def dependencies_in(file: Entry) -> list[Document]:
    for document in read_helm_yaml(file) if file.is_file() else ():
        check_shape(document, _DEPENDENCIES)
        return [document.part("dependencies", i) for i in range(len(document.value.get("dependencies", ())))]
    return []
