"""What `kubectl cluster-info dump` writes: a folder, or the same lists in one stream with logs between."""

import re
from collections.abc import Iterator, Sequence

from kube_rehearsal.documents.archives import Entry, content, entries
from kube_rehearsal.documents.document import Document, decode_text, parse_documents
from kube_rehearsal.inputs.collected import Collected
from kube_rehearsal.model.errors import InputError, Source
from kube_rehearsal.model.kinds import KINDS
from kube_rehearsal.model.wording import count

_KINDS = {"Node", "ReplicationController", "Service", "DaemonSet", "Deployment", "ReplicaSet", "Pod"}
_FILES = {
    "replication-controllers": "ReplicationController",
    "services": "Service",
    "daemonsets": "DaemonSet",
    "deployments": "Deployment",
    "replicasets": "ReplicaSet",
    "pods": "Pod",
}
_START = "==== START logs for container "
_LOG_START = re.compile(rf"^{_START}(\S+ of pod \S+ ====) *$", re.MULTILINE)
# default, kube-system, kube-public and kube-node-lease.
_NAMESPACES_OF_ANY_CLUSTER = 4


def is_dump_folder(folder: Entry) -> bool:
    return bool(_list_file(folder, "nodes") and _namespaces(folder))


def read_dump_folder(folder: Entry) -> tuple[Collected, list[Entry]]:
    """The dump, and whatever else was put into its folder."""
    namespaces = _namespaces(folder)
    files = [_list_file(folder, "nodes"), *(_list_file(each, name) for each in namespaces for name in _FILES)]
    absent = {kind for name, kind in _FILES.items() if not all(_list_file(each, name) for each in namespaces)}
    documents = [document for file in files if file for document in _read_list(file)]
    is_whole = any(each.name == "kube-public" for each in namespaces)
    others = [
        each
        for holder in (folder, *namespaces)
        for each in entries(holder)
        if each not in files
        and each not in namespaces
        and (holder is folder or (each.is_file() and each != _list_file(holder, "events")))
    ]
    return _collected(str(folder), documents, _KINDS - absent, len(namespaces), is_whole), others


def text_without_logs(data: bytes, file: str) -> str:
    """The text of any file. A dump's logs become empty lines, so that the others keep their numbers."""
    if f"\n{_START}".encode() in data:
        # A container may log any bytes.
        data = data.decode(errors="replace").replace("\0", " ").encode()
    text = decode_text(data, file)
    if _START not in text:
        return text
    pieces, position = [], 0
    while start := _LOG_START.search(text, position):
        marker = f"==== END logs for container {start[1]}"
        end = text.find(marker, start.end())
        if end < 0:
            line = text.count("\n", 0, start.start()) + 1
            raise InputError(
                "these logs have no end, so the dump was cut off; take it again", Source(file, line)
            )
        pieces += [text[position : start.start()], "\n" * text.count("\n", start.start(), end)]
        position = end + len(marker)
    return "".join([*pieces, text[position:]])


def is_dump_stream(documents: Sequence[Document]) -> bool:
    return [*map(_kind, documents[:3])] == ["NodeList", "EventList", "ReplicationControllerList"]


def read_dump_stream(documents: Sequence[Document]) -> Collected:
    kinds = [*map(_kind, documents)]
    if kinds.count("PodList") < kinds.count("EventList"):
        raise documents[-1].error((), "no pods follow this list, so the dump was cut off; take it again")
    namespaces = kinds.count("PodList")
    kept = [each for each in documents if _kind(each) != "EventList"]
    return _collected(documents[0].file, kept, _KINDS, namespaces, namespaces >= _NAMESPACES_OF_ANY_CLUSTER)


def _kind(document: Document) -> object:
    return document.value.get("kind") if isinstance(document.value, dict) else None


def _list_file(folder: Entry, name: str) -> Entry | None:
    files = (folder / f"{name}.{suffix}" for suffix in ("json", "yaml"))
    return next((each for each in files if each.is_file()), None)


def _namespaces(folder: Entry) -> list[Entry]:
    return [each for each in entries(folder) if each.is_dir() and _list_file(each, "replication-controllers")]


def _read_list(file: Entry) -> Iterator[Document]:
    documents = parse_documents(decode_text(content(file), str(file)), str(file))
    if not documents:
        raise InputError("this file is empty, so the dump was cut off; take it again", Source(str(file)))
    yield from documents


def _collected(
    name: str, documents: list[Document], kinds: set[str], namespaces: int, is_whole: bool
) -> Collected:
    note = (
        f"{name} covers only {count(namespaces, 'namespace')}, so the pods of any other were not rehearsed; "
        "take the dump with --all-namespaces."
    )
    whole_kinds = kinds if is_whole else kinds - {"Pod"}
    return Collected(documents, frozenset(KINDS.keys() - whole_kinds), notes=() if is_whole else (note,))
