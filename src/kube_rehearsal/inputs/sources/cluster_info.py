"""Reads the output of `kubectl cluster-info dump`.

That is either a folder with a subfolder for each namespace, or one stream of the same lists with the
containers' logs between them. It has only a few kinds, so all others are reported as not collected.
"""

import re
from collections.abc import Sequence

from kube_rehearsal.documents.archives import Entry, content, entries
from kube_rehearsal.documents.document import Document, decode_text, parse_documents
from kube_rehearsal.inputs.sources.objects import CollectedDump
from kube_rehearsal.inputs.sources.tool_messages import without_tool_messages
from kube_rehearsal.model.errors import InputError, Source
from kube_rehearsal.model.objects import KINDS, dig
from kube_rehearsal.model.wording import count

# The files in each namespace's folder, and the kind that each lists.
_FILES = {
    "replication-controllers": "ReplicationController",
    "services": "Service",
    "daemonsets": "DaemonSet",
    "deployments": "Deployment",
    "replicasets": "ReplicaSet",
    "pods": "Pod",
}
_KINDS = {"Node", *_FILES.values()}
_START = "==== START logs for container "
_LOG_START = re.compile(rf"^{_START}(\S+ of pod \S+ ====) *$", re.MULTILINE)
# Every cluster has default, kube-system, kube-public and kube-node-lease.
_NAMESPACES_OF_ANY_CLUSTER = 4


def is_dump_folder(folder: Entry) -> bool:
    return bool(_list_file(folder, "nodes") and _namespaces(folder))


def read_dump_folder(folder: Entry) -> tuple[CollectedDump, list[Entry]]:
    """Read a folder that `kubectl cluster-info dump` wrote.

    Return the dump, and the other files and folders that someone has put into it.
    """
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
    """Decode a file's bytes, and blank out container logs and the messages of kubectl and Helm.

    They become empty lines, so that line numbers stay right. A log that was cut off is refused.
    """
    return without_tool_messages(_without_container_logs(data, file), file)


def _without_container_logs(data: bytes, file: str) -> str:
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
    kinds = [dig(each.value, "kind") for each in documents[:3]]
    return kinds == ["NodeList", "EventList", "ReplicationControllerList"]


def read_dump_stream(documents: Sequence[Document]) -> CollectedDump:
    kinds = [dig(each.value, "kind") for each in documents]
    if kinds.count("PodList") < kinds.count("EventList"):
        raise documents[-1].error((), "no pods follow this list, so the dump was cut off; take it again")
    namespaces = kinds.count("PodList")
    kept = [each for each in documents if dig(each.value, "kind") != "EventList"]
    return _collected(documents[0].file, kept, _KINDS, namespaces, namespaces >= _NAMESPACES_OF_ANY_CLUSTER)


def _list_file(folder: Entry, name: str) -> Entry | None:
    files = (folder / f"{name}.{suffix}" for suffix in ("json", "yaml"))
    return next((each for each in files if each.is_file()), None)


def _namespaces(folder: Entry) -> list[Entry]:
    return [each for each in entries(folder) if each.is_dir() and _list_file(each, "replication-controllers")]


def _read_list(file: Entry) -> list[Document]:
    documents = parse_documents(decode_text(content(file), str(file)), str(file))
    if not documents:
        raise InputError("this file is empty, so the dump was cut off; take it again", Source(str(file)))
    return documents


def _collected(
    name: str, documents: list[Document], kinds: set[str], namespaces: int, is_whole: bool
) -> CollectedDump:
    note = (
        f"{name} covers only {count(namespaces, 'namespace')}, so the pods of any other were not rehearsed; "
        "take the dump with --all-namespaces."
    )
    whole_kinds = kinds if is_whole else kinds - {"Pod"}
    return CollectedDump(documents, frozenset(KINDS.keys() - whole_kinds), notes=() if is_whole else (note,))
