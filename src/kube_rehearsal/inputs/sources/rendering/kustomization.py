"""Reads a kustomization.yaml, and finds the files, folders and URLs that it refers to."""

import re
from collections.abc import Iterator
from copy import deepcopy
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from kube_rehearsal.documents.document import Document, parse_as_helm_does, read_text
from kube_rehearsal.documents.places import FieldPath, Place
from kube_rehearsal.inputs.sources.rendering.source_types import KustomizeSource
from kube_rehearsal.model.objects import dig

NAMES = ("kustomization.yaml", "kustomization.yml", "Kustomization")
# These field names are in lower case, because Kustomize accepts them in any case.
BASE_FIELDS = ("resources", "bases", "components")
PLUGIN_FIELDS = ("generators", "transformers", "validators")
DATA_FIELDS = ("files", "envs", "env")
_FILE_FIELDS = (
    *BASE_FIELDS,
    *PLUGIN_FIELDS,
    *DATA_FIELDS,
    *("crds", "configurations", "patches", "patchesstrategicmerge", "path", "paths", "targetfilepath"),
    *("valuesfile", "additionalvaluesfiles"),
)
# The user chooses the keys under these fields, so a key such as `path` there does not name a file.
_FREE_FIELDS = (
    "annotations",
    "commonannotations",
    "commonlabels",
    "labels",
    "metadata",
    "valuesinline",
    "valueslocal",
)
_REMOTE = re.compile(r"(?i)[a-z][a-z0-9+.-]*://|git::|gh:|[^/\s]+@[^/\s]+[:/]|github\.com[:/]|https?:")


@dataclass(frozen=True)
class FileReference:
    """A file, folder or URL (`target`) that is named in `field`, at `path` in the document `holder`."""

    field: str
    target: str
    holder: Document
    path: FieldPath

    @property
    def is_remote(self) -> bool:
        return bool(_REMOTE.match(self.target))


def is_kustomization(document: Document) -> bool:
    value = document.value
    return isinstance(value, dict) and str(value.get("apiVersion")).startswith("kustomize.config.k8s.io/")


def kustomization_in(folder: Path) -> Document | None:
    """Return the folder's kustomization, or None if it has none."""
    for path in (folder / name for name in NAMES):
        for document in parse_as_helm_does(read_text(path), str(path))[:1] if path.is_file() else ():
            # Flux has a Kubernetes object of the same kind, often in a file of the same name.
            if is_kustomization(document) or (
                isinstance(document.value, dict) and not document.value.get("apiVersion")
            ):
                return document
    return None


def references(document: Document) -> Iterator[FileReference]:
    """Yield each file, folder or URL that a kustomization names.

    The document may also be the configuration of a built-in generator or transformer.
    """

    def visit(value: Any, field: str, path: FieldPath) -> Iterator[FileReference]:
        if isinstance(value, dict):
            for key, each in value.items():
                if key.casefold() not in _FREE_FIELDS:
                    yield from visit(each, key.casefold(), (*path, key))
        elif isinstance(value, list):
            for index, each in enumerate(value):
                yield from visit(each, field, (*path, index))
        elif isinstance(value, str) and value and field in _FILE_FIELDS:
            # A generator's file may be given as KEY=PATH.
            is_keyed = field == "files" and value.count("=") == 1
            yield FileReference(field, value.partition("=")[2] if is_keyed else value, document, path)

    return visit(document.value, "", ())


def parts_of(folder: Path) -> set[Path | str]:
    """Return the kustomizations that this one includes, at any depth: local ones as paths, remote ones as
    URLs.
    """
    found: set[Path | str] = set()
    pending = [folder.resolve()]
    while pending:
        holder = pending.pop()
        kustomization = kustomization_in(holder)
        for each in references(kustomization) if kustomization else ():
            if each.field not in (*BASE_FIELDS, *PLUGIN_FIELDS):
                continue
            if each.is_remote:
                found.add(each.target.partition("?")[0])
            elif (part := existing(holder, each.target)) and part.is_dir() and part.resolve() not in found:
                found.add(part.resolve())
                pending.append(part.resolve())
    return found


def existing(folder: Path, target: str) -> Path | None:
    """Return the path of `target` in the folder, or None if it does not exist.

    `target` may also be an inline patch, which is not a valid path at all.
    """
    try:
        return path if (path := folder / target).exists() else None
    except (OSError, ValueError):
        return None


def edited_kustomization(source: KustomizeSource) -> Document:
    """Return the folder's kustomization, or a generated one, with the edits of Argo CD or Flux."""
    own = kustomization_in(source.folder) if source.resources is None else None
    listed = [f"./{each.relative_to(source.folder).as_posix()}" for each in source.resources or ()]
    value = deepcopy(own.value) if own else {"resources": listed}
    for key, edit in source.edits.items():
        earlier = value.get(key)
        if isinstance(edit, list) and isinstance(earlier, list):
            # An image or a replica count replaces the entry of the same name.
            names = [each["name"] for each in edit if isinstance(each, dict) and "name" in each]
            kept = (each for each in earlier if each not in edit and dig(each, "name") not in names)
            edit = [*kept, *edit]
        value[key] = {**earlier, **edit} if isinstance(edit, dict) and isinstance(earlier, dict) else edit
    return replace(own, value=value) if own else Document(value, str(source.folder), lambda _path: Place(1))
