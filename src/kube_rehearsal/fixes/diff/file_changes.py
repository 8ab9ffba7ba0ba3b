"""Defines the changes to files that a diff is made of, and works out the new content of those files.

Only the characters that must change do. Where that is not possible, the change is refused.
"""

import codecs
import copy
import json
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from difflib import SequenceMatcher
from pathlib import Path
from typing import Any

import yaml

from kube_rehearsal.documents.document import Document, decode_text, parse_as_helm_does, read_bytes
from kube_rehearsal.documents.places import FieldPath, show_path
from kube_rehearsal.fixes.changes import Addition, Edit, EditType, Ref, ref_of
from kube_rehearsal.fixes.output.yaml_edits import edited
from kube_rehearsal.inputs.sources.cluster_info import text_without_logs
from kube_rehearsal.inputs.sources.objects import holds_objects, objects_in
from kube_rehearsal.model.cluster import KubeObject
from kube_rehearsal.model.errors import InputError, Source
from kube_rehearsal.model.objects import dig

# An edit with this target is to a file that is no Kubernetes object, such as values or a kustomization.
WHOLE_FILE = Ref("", "", "", "")
_BETWEEN_EDITS = (InputError, LookupError, ValueError, TypeError, AttributeError, yaml.YAMLError)


@dataclass(frozen=True)
class NewContent:
    data: bytes = field(repr=False)
    # What it changes, in a few words.
    what: str


@dataclass(frozen=True)
class FileChange:
    """A change to one file. The path of an edit may lead into a string that holds YAML."""

    file: Path
    change: Edit | Addition | NewContent

    @property
    def owner(self) -> str:
        """Return the words that follow `what` to name the edited object, if there is one."""
        target = self.change.target if isinstance(self.change, Edit) else WHOLE_FILE
        return "" if target == WHOLE_FILE else f" of {target.kind} {target.name}"

    @property
    def what(self) -> str:
        match self.change:
            case Edit(_, path):
                return show_path(path)
            case Addition(body):
                return f"a new {body['kind']}"
            case NewContent(_, what):
                return what


# These changes together may make a fix.
Candidate = tuple[FileChange, ...]


def in_file(file: Path, edits: Iterable[Edit], target: Ref = WHOLE_FILE) -> Candidate:
    return tuple(FileChange(file.resolve(), replace(each, target=target)) for each in edits)


def under(prefix: FieldPath, edits: Iterable[Edit]) -> list[Edit]:
    return [replace(each, path=(*prefix, *each.path)) for each in edits]


def parsed(text: str) -> Any:
    """Return the value of YAML text, or None if it has none."""
    with suppress(InputError):
        for document in parse_as_helm_does(text, "")[-1:]:
            return document.value
    return None


def value_at(value: Any, path: FieldPath) -> Any:
    """Return what is at a path, which may lead into a string that holds YAML, or None."""
    for step in path:
        value = parsed(value) if isinstance(value, str) else value
        is_item = isinstance(value, list) and isinstance(step, int) and step < len(value)
        value = value[step] if is_item else value.get(step) if isinstance(value, dict) else None
    return value


def apply_edits(value: Any, edits: Iterable[Edit]) -> None:
    """Change a value in place. Where an edit leads into a string, the YAML in that string is edited."""
    in_strings: dict[FieldPath, list[Edit]] = defaultdict(list)
    for edit in edits:
        starts = (edit.path[:length] for length in range(1, len(edit.path)))
        if start := next((each for each in starts if isinstance(value_at(value, each), str)), None):
            in_strings[start].append(replace(edit, target=WHOLE_FILE, path=edit.path[len(start) :]))
        elif edit.how is not EditType.DROP or value_at(value, edit.path) is not None:
            edit.apply(value)
    for path, inner in in_strings.items():
        Edit(WHOLE_FILE, path, _edited_text(value_at(value, path), "", inner)).apply(value)


def objects_of(documents: Iterable[Document]) -> Iterator[Document]:
    return (item for each in documents if holds_objects(each.value) for item in objects_in(each))


def new_contents(changes: Iterable[FileChange]) -> dict[Path, bytes]:
    """Return the content of each file with its changes made, or raise `InputError`. Nothing is written."""
    by_file: dict[Path, list[Edit | Addition | NewContent]] = defaultdict(list)
    for each in changes:
        if each.change not in by_file[each.file]:
            by_file[each.file].append(each.change)
    return {file: _new_content(file, own) for file, own in by_file.items()}


def old_content(file: Path) -> bytes | None:
    return read_bytes(file) if file.exists() else None


def _new_content(file: Path, changes: Sequence[Edit | Addition | NewContent]) -> bytes:
    whole = [each.data for each in changes if isinstance(each, NewContent)]
    data = whole[-1] if whole else old_content(file) or b""
    if not (edits := [each for each in changes if not isinstance(each, NewContent)]):
        return data
    if not json.detect_encoding(data).startswith("utf-8"):
        raise InputError("git takes this for a binary file, since it is not UTF-8", Source(str(file)))
    is_manifest = any(isinstance(each, Addition) or each.target != WHOLE_FILE for each in edits)
    # The messages of kubectl and Helm become empty lines, and get their bytes back with all that stay.
    text = (text_without_logs if is_manifest else decode_text)(data, str(file))
    return _with_line_ends_of(data, text, _edited_text(text, str(file), edits))


def _edited_text(text: str, name: str, changes: Sequence[Edit | Addition]) -> str:
    documents = parse_as_helm_does(text, name)
    if any(dig(each.value, "sops") for each in documents):
        raise InputError("SOPS has encrypted it, and would refuse it after an edit", Source(name))
    with suppress(*_BETWEEN_EDITS):
        old = [each.value for each in documents]
        # This also parts the values that an anchor shares.
        new = json.loads(json.dumps(old))
        _change(new, changes)
        written = edited(text, old, new, as_json=any(each.is_json for each in documents))
        for each in (written,) if text.endswith("\n") or not text else (written.removesuffix("\n"), written):
            if [it.value for it in parse_as_helm_does(each, name)] == new:
                return each
    raise InputError("it cannot be edited in place, as when a YAML anchor shares the field", Source(name))


def _change(values: list[Any], changes: Sequence[Edit | Addition]) -> None:
    edits = [each for each in changes if isinstance(each, Edit)]
    listed = next((each["items"] for each in values if isinstance(dig(each, "items"), list)), None)
    (values if listed is None else listed).extend(
        copy.deepcopy(each.body) for each in changes if isinstance(each, Addition)
    )
    for target in dict.fromkeys(each.target for each in edits):
        if target == WHOLE_FILE and not values:
            values.append({})
        found = (
            values[-1:] if target == WHOLE_FILE else [it for it in _bodies(values) if ref_of(it) == target]
        )
        apply_edits(found[-1], [each for each in edits if each.target == target])


def _bodies(values: Sequence[Any]) -> Iterator[KubeObject]:
    for each in values:
        if isinstance(items := each if isinstance(each, list) else dig(each, "items"), list):
            yield from _bodies(items)
        elif isinstance(each, dict):
            yield each


def _with_line_ends_of(data: bytes, old: str, new: str) -> bytes:
    """Encode `new` as `data` encodes `old`: each line that stays keeps its bytes, whatever its line end."""
    mark = codecs.BOM_UTF8 if data.startswith(codecs.BOM_UTF8) else b""
    raw = data.removeprefix(mark).splitlines(keepends=True)
    before, after = (each.encode().splitlines(keepends=True) for each in (old, new))
    lines: list[bytes] = []
    for tag, start, end, new_start, new_end in SequenceMatcher(None, before, after).get_opcodes():
        beside = [each for each in raw[max(start - 1, 0) : start + 1] if each.endswith(b"\n")]
        line_end = b"\r\n" if beside and beside[-1].endswith(b"\r\n") else b"\n"
        written = (each.replace(b"\n", line_end) for each in after[new_start:new_end])
        lines += raw[start:end] if tag == "equal" else written
    return mark + b"".join(lines)
