"""Take the Kubernetes objects out of documents."""

from collections.abc import Iterator
from typing import Any

from kube_rehearsal.documents.document import Document
from kube_rehearsal.documents.places import MAX_DEPTH
from kube_rehearsal.documents.schema import drop_nulls, must_be
from kube_rehearsal.inputs.shapes import check_object, is_checked_kind
from kube_rehearsal.model.cluster import KubeObject, Manifest
from kube_rehearsal.model.errors import InputError
from kube_rehearsal.model.objects import api_group


def holds_objects(value: Any) -> bool:
    """Whether this was meant as an object or a list of them, however broken it is."""
    if isinstance(value, list):
        return any(isinstance(item, dict) and _is_meant_as_object(item) for item in value)
    return isinstance(value, dict) and (
        _is_meant_as_object(value) or (isinstance(value.get("items"), list) and holds_objects(value["items"]))
    )


def _is_meant_as_object(value: dict[str, Any]) -> bool:
    if (
        is_checked_kind(value.get("kind"))
        or value.get("kind") == "List"
        or {"metadata", "spec"} <= set(value)
    ):
        return True
    return not {"apiVersion", "kind"}.isdisjoint(value) and not {"metadata", "spec", "items"}.isdisjoint(
        value
    )


class Objects:
    """The objects read so far, each once."""

    def __init__(self) -> None:
        self._by_identity: dict[tuple[str, ...], Manifest] = {}
        self._generated_names = 0

    def manifests(self) -> tuple[Manifest, ...]:
        return tuple(self._by_identity.values())

    def add(self, document: Document) -> None:
        for item in objects_in(document):
            drop_nulls(item)
            _name_custom_request(item.value)
            self._generate_name(item.value.get("metadata"))
            check_object(item)
            self.keep(Manifest(item.value, item.source()))

    def _generate_name(self, metadata: Any) -> None:
        if isinstance(metadata, dict) and "name" not in metadata and "generateName" in metadata:
            self._generated_names += 1
            metadata["name"] = f"{metadata['generateName']}{self._generated_names:05}"

    def keep(self, manifest: Manifest) -> None:
        """Add an object that has been checked."""
        body = manifest.body
        name = body["metadata"]["name"]
        first = self._by_identity.setdefault(
            (api_group(body), manifest.kind, _namespace(body), name), manifest
        )
        if first is not manifest and _comparable(first.body) != _comparable(body):
            raise InputError(
                f"{manifest.kind} {name} is also at {first.source}, and the two differ; keep one",
                manifest.source,
            )


def _name_custom_request(body: dict[str, Any]) -> None:
    """Some APIs take a spec with no metadata, as a request that is not stored."""
    group, kind = str(body.get("apiVersion")).rpartition("/")[0], body.get("kind")
    if (
        "metadata" not in body
        and "spec" in body
        and "." in group
        and isinstance(kind, str)
        and not is_checked_kind(kind)
    ):
        body["metadata"] = {"generateName": "unnamed-"}


def _namespace(body: KubeObject) -> str:
    return body["metadata"].get("namespace") or "default"


def _comparable(body: KubeObject) -> KubeObject:
    return {**body, "metadata": {**body["metadata"], "namespace": _namespace(body)}}


def objects_in(document: Document) -> Iterator[Document]:
    """The object itself, or the items of a list, each with its type."""
    return _unwrap(document, 0)


def _unwrap(document: Document, depth: int) -> Iterator[Document]:
    value = document.value
    if depth > MAX_DEPTH // 2:
        raise document.error((), "this is nested too deeply")
    if isinstance(value, list):
        for index in range(len(value)):
            yield from _unwrap(document.part(index), depth + 1)
    elif not isinstance(value, dict):
        raise document.error((), f"a Kubernetes object {must_be('a mapping', value)}")
    elif value.get("kind") == "Status" and value.get("apiVersion") == "v1":
        raise document.error((), "this is an error from the API server, not an object; take the dump again")
    elif _is_list(value):
        yield from _unwrap(_items(document), depth + 1)
    else:
        yield document


def _is_list(value: dict[str, Any]) -> bool:
    kind, metadata = str(value.get("kind")), value.get("metadata")
    if isinstance(metadata, dict) and metadata.get("name"):
        return kind.endswith("List") and "items" in value
    return kind.endswith("List") or ("items" in value and not is_checked_kind(kind))


def _items(document: Document) -> Document:
    value = document.value
    kind, metadata = str(value.get("kind")), value.get("metadata")
    # kubectl prints the kind after the items. JSON that was cut off does not parse.
    if not kind.endswith("List") and not document.is_json:
        raise document.error(
            ("items",), "is not followed by `kind: List`, so the dump was cut off; take it again"
        )
    if "items" not in value:
        raise document.error(("items",), "is missing")
    if isinstance(metadata, dict) and metadata.get("continue"):
        raise document.error(("metadata", "continue"), "shows that this is only one page of a longer list")
    if value["items"] is None:
        value["items"] = []
    if not isinstance(value["items"], list):
        raise document.error(("items",), must_be("a list", value["items"]))
    for item in value["items"]:
        if isinstance(item, dict):
            for key, implied in _implied_type(value, item).items():
                item[key] = item.get(key) or implied
    return document.part("items")


def _implied_type(items: dict[str, Any], item: dict[str, Any]) -> dict[str, Any]:
    kind, spec = str(items.get("kind")), item.get("spec")
    if kind.endswith("List") and kind != "List":
        return {"apiVersion": items.get("apiVersion"), "kind": kind.removesuffix("List")}
    # A support bundle saves its definitions with no type on them or on their list.
    if isinstance(spec, dict) and {"group", "names", "versions"} <= set(spec):
        return {"apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition"}
    return {}
