"""Lists the ways in which a kustomization could give an object an edit, or gain an object.

Only files that no other environment uses are changed. Where the field is in a shared base, the overlay gets a
patch. The Application or the Flux Kustomization that builds it is one more overlay, and the last resort.
"""

import itertools
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from kube_rehearsal.documents.document import Document, parse_as_helm_does, read_text
from kube_rehearsal.documents.places import FieldPath
from kube_rehearsal.fixes.changes import Addition, Edit, EditType, ref_of
from kube_rehearsal.fixes.diff.file_changes import (
    WHOLE_FILE,
    Candidate,
    FileChange,
    apply_edits,
    in_file,
    objects_of,
    parsed,
    under,
    value_at,
)
from kube_rehearsal.fixes.diff.repository import Repository
from kube_rehearsal.fixes.output.patches import difference
from kube_rehearsal.fixes.output.yaml_edits import as_yaml
from kube_rehearsal.inputs.prepare.field_copies import plain_copy
from kube_rehearsal.inputs.sources.object_patches import changed_fields
from kube_rehearsal.inputs.sources.rendering.kustomization import existing, kustomization_in, references
from kube_rehearsal.inputs.sources.rendering.source_types import KustomizeSource
from kube_rehearsal.model.cluster import KubeObject
from kube_rehearsal.model.errors import InputError
from kube_rehearsal.model.objects import PDB, dig, name_of

_REPLICAS = ("spec", "replicas")


@dataclass(frozen=True)
class Layer:
    """The fields of a kustomization, or those like them in a deployer, and the ways to edit them."""

    fields: Any
    edit: Callable[[Sequence[Edit]], Iterable[Candidate]]
    folder: Path | None = None


class Overlay:
    def __init__(self, source: KustomizeSource, repository: Repository, deployer: Layer | None) -> None:
        self._source, self._repository, self._deployer = source, repository, deployer

    def ways_to_edit(self, body: KubeObject, edits: Sequence[Edit]) -> Iterator[Candidate]:
        """Yield changes to what states the field now, outermost first, and then new patches."""
        for layer in filter(None, (self._deployer, *self._layers)):
            yield from self._in_replicas(layer, body, edits)
            yield from self._in_patches(layer, body, edits)
        yield from self._in_generated_from(body, edits)
        for file, stated in self._definitions(body):
            yield in_file(file, edits, ref_of(stated))
        for layer in filter(None, (self._top, self._deployer)):
            for patch in _new_patches(layer.fields, body, edits):
                yield from layer.edit([Edit(WHOLE_FILE, ("patches",), patch, EditType.APPEND)])

    def ways_to_add(self, body: KubeObject, beside: KubeObject) -> Iterator[Candidate]:
        top, folder = self._top, self._source.folder
        name = _names_before(top and top.fields, name_of(body))[0]
        metadata = (
            {"name": name} if top and top.fields.get("namespace") else {"name": name, **_namespace(body)}
        )
        for file, stated in self._definitions(beside):
            if file.suffix != ".json":
                added = {**body, "metadata": {"name": name, **_namespace(stated)}}
                yield (FileChange(file.resolve(), Addition(added, WHOLE_FILE)),)
        file = new_file_in(folder, {**body, "metadata": metadata})
        created = FileChange(file, Addition({**body, "metadata": metadata}, WHOLE_FILE))
        if self._source.resources is not None and self._is_own(file):
            yield (created,)
        elif top and self._is_own(file):
            listed = top.edit([Edit(WHOLE_FILE, ("resources",), file.name, EditType.APPEND)])
            yield from ((created, *each) for each in listed)

    def _is_own(self, file: Path) -> bool:
        return self._repository.is_own(file, None if self._deployer else self._source.folder)

    @property
    def _top(self) -> Layer | None:
        return next((each for each in self._layers if each.folder == self._source.folder.resolve()), None)

    @cached_property
    def _tree(self) -> tuple[list[Layer], list[tuple[str, Path]]]:
        """Return the kustomizations, outermost first, and each field with a file that it lists."""
        layers, files, seen = [], [], set()
        generated = self._source.resources
        pending = [
            ("resources", each) for each in ((self._source.folder,) if generated is None else generated)
        ]
        for field, path in pending:
            if (path := path.resolve()) in seen:
                continue
            seen.add(path)
            if not path.is_dir():
                files.append((field, path))
            elif (document := kustomization_in(path)) and self._is_own(Path(document.file)):
                layers.append(Layer(document.value, _editing(Path(document.file)), path))
                listed = ((each.field, existing(path, each.target)) for each in references(document))
                pending += ((name, each) for name, each in listed if each)
        return layers, files

    @property
    def _layers(self) -> list[Layer]:
        return self._tree[0]

    def _definitions(self, body: KubeObject) -> list[tuple[Path, KubeObject]]:
        """Return the resources that may be this object before it got a prefix, the likeliest first."""
        files = (file for field, file in self._tree[1] if field in ("resources", "bases"))
        found = [
            (file, it.value) for file in files for it in objects_of(_read(file)) if _may_be(it.value, body)
        ]
        found.sort(key=lambda each: (-len(name_of(each[1])), ref_of(each[1]) != ref_of(body)))
        return [each for each in found if self._is_own(each[0])]

    def _in_replicas(self, layer: Layer, body: KubeObject, edits: Sequence[Edit]) -> Iterator[Candidate]:
        if all(each.path == _REPLICAS for each in edits):
            for index, entry in _entries(layer.fields, "replicas"):
                if str(dig(entry, "name")) in name_of(body):
                    yield from layer.edit(
                        [replace(each, path=("replicas", index, "count")) for each in edits]
                    )

    def _in_patches(self, layer: Layer, body: KubeObject, edits: Sequence[Edit]) -> Iterator[Candidate]:
        """Yield changes to each patch of this object that states one of the fields, or a field beside it."""
        for key in ("patches", "patchesJson6902", "patchesStrategicMerge"):
            for index, entry in reversed(_entries(layer.fields, key)):
                name = entry if isinstance(entry, str) else dig(entry, "path")
                file = existing(layer.folder, name) if layer.folder and isinstance(name, str) else None
                target = dig(entry, "target")
                if file is None:
                    start: FieldPath = (key, index) if isinstance(entry, str) else (key, index, "patch")
                    if own := _within(parsed(str(value_at(layer.fields, start))), target, body, edits):
                        yield from layer.edit(under(start, own))
                for patch in (each.value for each in _read(file)) if file else ():
                    if file and (own := _within(patch, target, body, edits)) and self._is_own(file):
                        yield in_file(file, own, ref_of(patch) if isinstance(patch, dict) else WHOLE_FILE)

    def _in_generated_from(self, body: KubeObject, edits: Sequence[Edit]) -> Iterator[Candidate]:
        """Yield changes to the file of which a configMapGenerator makes the edited key."""
        if body["kind"] == "ConfigMap" and all(len(each.path) > 2 for each in edits):
            text = value_at(body, edits[0].path[:2])
            for file in (file for field, file in self._tree[1] if field == "files"):
                with suppress(InputError):
                    # Flux may have substituted variables in it, so the keys are compared.
                    if _keys(parsed(read_text(file))) == _keys(parsed(text)) and self._is_own(file):
                        yield in_file(file, [replace(each, path=each.path[2:]) for each in edits])


def in_post_renderers(
    post_renderers: Sequence[Mapping[str, Any]], body: KubeObject, edit: Edit
) -> list[Edit]:
    """Return the edit to the last patch of the post-renderers that states the field, if any does.

    Its path starts with the index of the post-renderer.
    """
    for at, fields in reversed(list(enumerate(post_renderers))):
        for index, entry in reversed(_entries(fields, "patches")):
            patch = parsed(str(dig(entry, "patch")))
            own = _within(patch, dig(entry, "target"), body, [edit])
            if own and value_at(patch, own[0].path) is not None:
                return under((at, "patches", index, "patch"), own)
    return []


def new_file_in(folder: Path, body: KubeObject) -> Path:
    """Return a path for a new object's manifest that no file has yet."""
    kind = "pdb" if body["kind"] == PDB else body["kind"]
    stem = re.sub(r"[^a-z0-9.]+", "-", f"{name_of(body)[:200]}-{kind}".lower())
    names = itertools.chain([stem], (f"{stem}-{number}" for number in itertools.count(2)))
    return next(path for each in names if not (path := folder.resolve() / f"{each}.yaml").exists())


def _editing(file: Path) -> Callable[[Sequence[Edit]], Iterable[Candidate]]:
    return lambda edits: [in_file(file, edits)]


def _read(file: Path) -> list[Document]:
    with suppress(InputError):
        return parse_as_helm_does(read_text(file), str(file))
    return []


def _keys(value: Any) -> list[str] | None:
    return list(value) if isinstance(value, dict) else None


def _entries(fields: Any, key: str) -> list[tuple[int, Any]]:
    return list(enumerate(listed)) if isinstance(listed := dig(fields, key), list) else []


def _namespace(body: KubeObject) -> dict[str, str]:
    return {"namespace": namespace} if (namespace := dig(body, "metadata", "namespace")) else {}


def _may_be(stated: Any, body: KubeObject) -> bool:
    name = dig(stated, "metadata", "name")
    return dig(stated, "kind") == body["kind"] and isinstance(name, str) and name in name_of(body)


def _may_select(target: Any, body: KubeObject) -> bool:
    """Tell whether a patch's target may be this object. Each field is optional, and a regular expression."""
    with suppress(re.error):
        kind, name = (str(dig(target, key) or ".*") for key in ("kind", "name"))
        # The name may have got a prefix since.
        return bool(re.fullmatch(kind, body["kind"]) and re.search(name, name_of(body)))
    return False


def _within(patch: Any, target: Any, body: KubeObject, edits: Sequence[Edit]) -> list[Edit]:
    """Return the edits to a patch that have it make these edits, or none if it is about something else."""
    if not (_may_select(target, body) if target else _may_be(patch, body)):
        return []
    if isinstance(patch, list):
        places = {dig(each, "path"): at for at, each in enumerate(patch) if dig(each, "value") is not None}
        inner = [
            replace(each, path=(places[start], "value", *each.path[length:]))
            for each in edits
            for length in range(1, len(each.path) + 1)
            if (start := _pointer(each.path[:length])) in places
            and (each.how is not EditType.DROP or each.path[length:])
        ]
        return inner if len(inner) == len(edits) else []
    if any(isinstance(step, int) for each in edits for step in each.path):
        return [*edits] if all(value_at(patch, each.path) is not None for each in edits) else []
    if all(value_at(patch, each.path[: max(len(each.path) - 1, 1)][:2]) is None for each in edits):
        return []
    # A field that the base states as well goes only if the patch has null for it.
    return [
        replace(each, value=None, how=EditType.SET) if each.how is EditType.DROP else each for each in edits
    ]


def _pointer(path: FieldPath) -> str:
    return "".join("/" + str(step).replace("~", "~0").replace("/", "~1") for step in path)


def _names_before(fields: Any, name: str) -> list[str]:
    """Return an object's name as a kustomization's own patches see it, and as it comes out."""
    prefix, suffix = (str(dig(fields, key, default="")) for key in ("namePrefix", "nameSuffix"))
    return list(dict.fromkeys((name.removeprefix(prefix).removesuffix(suffix), name)))


def _new_patches(fields: Any, body: KubeObject, edits: Sequence[Edit]) -> Iterator[dict[str, Any]]:
    """Yield entries for `patches`, which select the object more and more narrowly."""
    # A patch would have to repeat all of the text, which may hold secrets.
    if any(
        isinstance(value_at(body, each.path[:end]), str) for each in edits for end in range(len(each.path))
    ):
        return
    after = plain_copy(body)
    apply_edits(after, edits)
    name, changes = _names_before(fields, name_of(body))[0], list(changed_fields(body, after))
    patch: Any = {"apiVersion": body["apiVersion"], "kind": body["kind"], "metadata": {"name": name}}
    if any(isinstance(step, int) or step == "apiVersion" for path, _ in changes for step in path):
        patch = [_operation(body, path, value) for path, value in changes]
    else:
        patch |= difference(body, after)
    # Kustomize takes the name for a regular expression.
    target = {"kind": body["kind"], "name": re.sub(r"([][(){}*+?|^$\\])", r"\\\1", name)}
    for each in (target, target | _namespace(body)):
        yield {"target": each, "patch": as_yaml(patch)}


def _operation(body: KubeObject, path: FieldPath, value: Any) -> dict[str, Any]:
    if value is None:
        return {"op": "remove", "path": _pointer(path)}
    return {
        "op": "add" if value_at(body, path) is None else "replace",
        "path": _pointer(path),
        "value": value,
    }
