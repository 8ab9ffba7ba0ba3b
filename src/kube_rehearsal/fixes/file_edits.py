"""Makes the remedies' changes in the text of one file."""

import codecs
import copy
import json
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any

from kube_rehearsal.documents.document import Document, parse_documents
from kube_rehearsal.fixes.changes import Edit, ProposedFix, Ref, ref_of
from kube_rehearsal.fixes.group_edits import edit_groups
from kube_rehearsal.fixes.yaml_edits import as_yaml, edited
from kube_rehearsal.inputs.cluster_info import text_without_logs
from kube_rehearsal.inputs.nodegroups.capi.reader import with_quoted_placeholders
from kube_rehearsal.inputs.nodegroups.definitions import is_definition
from kube_rehearsal.inputs.objects import holds_objects, objects_in
from kube_rehearsal.inputs.snapshot_file import is_snapshot
from kube_rehearsal.model.cluster import KubeObject, NodeGroup
from kube_rehearsal.model.errors import InputError

_INDENT = re.compile(r"\n([ \t]+)")


class Patcher:
    def __init__(self, remedies: Sequence[ProposedFix], groups: Sequence[NodeGroup] = ()) -> None:
        """`groups` are those to change, as they shall be."""
        self._edits: dict[Ref, list[Edit]] = defaultdict(list)
        self._additions: dict[Ref, list[KubeObject]] = defaultdict(list)
        for remedy in remedies:
            for edit in remedy.edits:
                self._edits[edit.target].append(edit)
            for addition in remedy.additions:
                self._additions[addition.beside].append(addition.body)
        self._groups = groups
        self._changes = [each for remedy in remedies for each in remedy.groups]
        self._names = {each.name for each in self.targets} | {each.name for each in groups}
        # The groups that were changed, and the files that define them.
        self.changed_groups: set[str] = set()
        self.defining: set[str] = set()

    @property
    def targets(self) -> list[Ref]:
        return [*self._edits, *self._additions]

    def file(self, data: bytes, name: str) -> bytes:
        """The same bytes, if nothing in them changes."""
        try:
            text = text_without_logs(data, name)
            if not any(each in text for each in self._names):
                return data
            # A support bundle may have a key twice.
            documents = parse_documents(text := with_quoted_placeholders(text), name, last_key_wins=True)
            old = json.loads(json.dumps(_values(documents)))
        except InputError:
            # The inputs have been read, so it is about something else.
            return data
        if (new := self.documents(documents)) == old:
            return data
        written = _as_json(text, old, new) if documents[0].is_json else _as_yaml(text, name, old, new)
        if b"\r\n" in data:
            written = written.replace("\n", "\r\n")
        return (codecs.BOM_UTF8 if data.startswith(codecs.BOM_UTF8) else b"") + written.encode()

    def documents(self, documents: Sequence[Document]) -> list[Any]:
        """Changes their values, and returns them with any new ones."""
        further: list[KubeObject] = []
        for document in documents:
            if is_definition(document) and (
                names := edit_groups(document.value, self._groups, self._changes)
            ):
                self.changed_groups |= names
                self.defining.add(document.file)
            added = [
                copy.deepcopy(one)
                for each in _objects(document)
                for one in self._additions.get(ref_of(each), ())
            ]
            for body in (*_objects(document), *added):
                for edit in self._edits.get(ref_of(body), ()):
                    edit.apply(body)
            holder = _list_in(document)
            (further if holder is None else holder).extend(added)
        return [*(each.value for each in documents), *further]


def _objects(document: Document) -> Iterator[KubeObject]:
    if is_snapshot(document):
        document = document.part("objects")
    if holds_objects(document.value) and not is_definition(document):
        yield from (each.value for each in objects_in(document))


def _values(documents: Sequence[Document]) -> list[Any]:
    for document in documents:
        # This gives the items of a typed list their type.
        list(_objects(document))
    return [each.value for each in documents]


def _list_in(document: Document) -> list[Any] | None:
    value = document.value
    listed = value.get("objects" if is_snapshot(document) else "items") if isinstance(value, dict) else value
    return listed if isinstance(listed, list) else None


def _as_json(text: str, old: Sequence[Any], new: Sequence[Any]) -> str:
    if len(old) == 1 and len(new) > 1:
        new = [{"apiVersion": "v1", "kind": "List", "items": new}]
    indent = found[1] if (found := _INDENT.search(text)) else None
    return "".join(json.dumps(each, indent=indent, ensure_ascii=False) + "\n" for each in new)


def _as_yaml(text: str, name: str, old: Sequence[Any], new: Sequence[Any]) -> str:
    """Where the layout cannot be kept, as with an anchor that others share, the values still are."""
    with suppress(InputError, LookupError, ValueError):
        if _values(parse_documents(written := edited(text, old, new), name)) == new:
            return written
    return as_yaml(*_with_versions_as_typed(text, name, new))


def _with_versions_as_typed(text: str, name: str, values: Sequence[Any]) -> Sequence[Any]:
    """In a definition 1.30 is a version, and must not become 1.3."""

    def as_typed(document: Document, value: Any, path: tuple[str | int, ...]) -> Any:
        if isinstance(value, dict):
            return {key: as_typed(document, each, (*path, key)) for key, each in value.items()}
        if isinstance(value, list):
            return [as_typed(document, each, (*path, index)) for index, each in enumerate(value)]
        spelling = document.spelling(path) if isinstance(value, float) else None
        return spelling if spelling and spelling != str(value) else value

    documents = parse_documents(text, name, last_key_wins=True)
    kept = (
        as_typed(document, value, ()) if is_definition(document) else value
        for document, value in zip(documents, values, strict=False)
    )
    return [*kept, *values[len(documents) :]]
