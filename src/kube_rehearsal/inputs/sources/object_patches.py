"""Reads and applies fixed/patches.yaml, in which --fix keeps its changes to inputs that it cannot copy.

The parts of a repository refer to one another, so it is read where it is. The patches then change the objects
that it gives, and everything else, such as its open questions, stays as it was.
"""

import copy
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from kube_rehearsal.documents.document import Document
from kube_rehearsal.documents.places import FieldPath, show_path
from kube_rehearsal.documents.schema import Required, Shape, check_shape, text
from kube_rehearsal.inputs.prepare.validation import check_object
from kube_rehearsal.model.cluster import KubeObject, Manifest
from kube_rehearsal.model.objects import dig, namespaced_key

_KIND, _FORMAT = "RehearsalPatches", 1
_TARGET = ("apiVersion", "kind", "name")
_PATCH: Shape = {**dict.fromkeys(_TARGET, Required(text)), "changes": [{}]}


def is_patches(document: Document) -> bool:
    return bool(dig(document.value, "kind") == _KIND)


def as_patches(pairs: Sequence[tuple[KubeObject | None, KubeObject]]) -> Mapping[str, Any]:
    """Return the document that turns the first of each pair into the second. None stands for a new object."""
    patches = [
        {
            **dict(zip(_TARGET, _identity(old), strict=True)),
            "changes": [{"path": list(path), "value": value} for path, value in changed_fields(old, new)],
        }
        for old, new in pairs
        if old is not None
    ]
    added = [new for old, new in pairs if old is None]
    return {"kind": _KIND, "format": _FORMAT, "spec": {"patches": patches, "added": added}}


def changed_fields(old: Any, new: Any, path: FieldPath = ()) -> Iterator[tuple[FieldPath, Any]]:
    """Yield the path and the new value of each innermost field that differs. A removed one has None."""
    if old == new:
        return
    if isinstance(old, dict) and isinstance(new, dict):
        for key in {**old, **new}:
            yield from changed_fields(old.get(key), new.get(key), (*path, key))
    elif isinstance(old, list) and isinstance(new, list) and len(old) == len(new):
        for index, pair in enumerate(zip(old, new, strict=True)):
            yield from changed_fields(*pair, (*path, index))
    else:
        yield path, new


def with_patches(manifests: Sequence[Manifest], documents: Sequence[Document]) -> tuple[Manifest, ...]:
    """Return the objects with the patches applied. A patch that no longer fits them is refused."""
    if not documents:
        return tuple(manifests)
    found = {_identity(each.body): each for each in manifests}
    for document in documents:
        if document.value.get("format") != _FORMAT:
            raise document.error(("format",), f"must be {_FORMAT}; upgrade kube-rehearsal")
        check_shape(document, {"spec": Required({"patches": [_PATCH], "added": [{}]})})
        for patch in _parts(document.part("spec"), "patches"):
            identity = tuple(patch.value[key] for key in _TARGET)
            if identity not in found:
                raise patch.error((), f"the other paths have no {identity[1]} {identity[2]} to patch")
            body = copy.deepcopy(found[identity].body)
            for change in _parts(patch, "changes"):
                _apply(change, body)
            check_object(replace(patch, value=body))
            found[identity] = replace(found[identity], body=body)
        for added in _parts(document.part("spec"), "added"):
            check_object(added)
            if (identity := _identity(added.value)) in found:
                raise added.error((), f"the other paths have {identity[1]} {identity[2]} already")
            found[identity] = Manifest(added.value, added.source())
    return tuple(found.values())


def _parts(document: Document, key: str) -> list[Document]:
    return [document.part(key, index) for index in range(len(document.value.get(key, ())))]


def _identity(body: KubeObject) -> tuple[str, ...]:
    return body["apiVersion"], body["kind"], namespaced_key(body)


def _apply(change: Document, holder: Any) -> None:
    path, value = change.value.get("path"), change.value.get("value")
    if not (isinstance(path, list) and path and all(isinstance(each, str | int) for each in path)):
        raise change.error(("path",), "must be a list of keys")
    try:
        for step in path[:-1]:
            holder = holder[step]
        if value is None:
            del holder[path[-1]]
        else:
            holder[path[-1]] = value
    except (LookupError, TypeError):
        raise change.error((), f"the object has no {show_path(tuple(path))} to patch") from None
