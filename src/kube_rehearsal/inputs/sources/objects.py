"""Takes the Kubernetes objects out of parsed documents.

`objects_in` unwraps the lists that kubectl and the API server write, and refuses one that is incomplete.
`ObjectSet` validates each object, and refuses two different objects of the same kind and name, unless one is
from a dump and the other a manifest. The manifest is then applied to the dump, which change/ does.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from kube_rehearsal.documents.document import Document
from kube_rehearsal.documents.limits import MAX_DEPTH
from kube_rehearsal.documents.schema import drop_nulls, must_be
from kube_rehearsal.inputs.prepare.validation import check_object, is_validated_kind
from kube_rehearsal.inputs.sources.change.applying import apply_change, replace_templates
from kube_rehearsal.inputs.sources.rendering.source_types import Rendering
from kube_rehearsal.model.annotations import NAME_ONLY
from kube_rehearsal.model.cluster import KubeObject, Manifest
from kube_rehearsal.model.errors import InputError
from kube_rehearsal.model.objects import annotations_of, api_group, namespaced_key, uid_of
from kube_rehearsal.model.outcomes import Remark
from kube_rehearsal.model.version import Version


@dataclass(frozen=True)
class CollectedDump:
    """What a tool, such as `kubectl cluster-info dump` or Troubleshoot, collected from a running cluster."""

    documents: Sequence[Document]
    # Kinds that the tool does not collect, or failed to collect in some namespace.
    not_collected: frozenset[str]
    version: Version | None = None
    notes: tuple[Remark, ...] = ()


def holds_objects(value: Any) -> bool:
    """Return whether the value looks like a Kubernetes object or a list of them, even an invalid one."""
    if isinstance(value, list):
        return any(isinstance(item, dict) and _is_meant_as_object(item) for item in value)
    return isinstance(value, dict) and (
        _is_meant_as_object(value) or (isinstance(value.get("items"), list) and holds_objects(value["items"]))
    )


def objects_in(document: Document) -> Iterator[Document]:
    """Yield the document's one object, or each item if it is a list. A list that was cut off is refused.

    An item without an apiVersion and kind gets those that its list implies, as Pod in a PodList.
    """
    return _unwrap(document, 0)


def _is_meant_as_object(value: dict[str, Any]) -> bool:
    kind, keys = value.get("kind"), set(value)
    if is_validated_kind(kind) or kind == "List" or {"metadata", "spec"} <= keys:
        return True
    return bool(keys & {"apiVersion", "kind"} and keys & {"metadata", "spec", "items"})


class ObjectSet:
    """Holds the objects that have been read. An exact repeat of an object is dropped."""

    def __init__(self) -> None:
        # An object that has a uid is from a dump, and any other is a manifest.
        self._by_identity: dict[tuple[bool, str, str, str], Manifest] = {}
        self._replaced_templates: list[tuple[KubeObject, KubeObject]] = []
        self._generated_names = 0

    def manifests(self) -> tuple[Manifest, ...]:
        """Return the objects as they were read. A dumped object hides a manifest of the same name."""
        return tuple(
            each
            for key, each in self._by_identity.items()
            if key[0] or (True, *key[1:]) not in self._by_identity
        )

    def result(self, renderings: Sequence[Rendering]) -> tuple[tuple[Manifest, ...], list[Remark]]:
        """Return the objects to rehearse, and remarks on how they were put together."""
        dumped = [each for key, each in self._by_identity.items() if key[0]]
        stated = [each for key, each in self._by_identity.items() if not key[0]]
        if not (dumped and (stated or renderings or self._replaced_templates)):
            return self.manifests(), []
        manifests, remarks = apply_change(dumped, stated, renderings, self._replaced_templates)
        return tuple(manifests), remarks

    def without_replaced(self, templates: Sequence[Document]) -> list[Document]:
        """Return Karpenter's or Cluster API's objects, without the dumped ones that a manifest replaces."""
        remaining, replaced = replace_templates(templates)
        self._replaced_templates += replaced
        return remaining

    def add(self, document: Document) -> None:
        """Validate and add each object in the document."""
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
        """Add an object that has been validated already."""
        body = manifest.body
        name = body["metadata"]["name"]
        is_dumped = bool(uid_of(body)) or NAME_ONLY in annotations_of(body)
        identity = (is_dumped, api_group(body), manifest.kind, namespaced_key(body))
        first = self._by_identity.setdefault(identity, manifest)
        # Where a snapshot has only an object's name, another input may give the whole object.
        if NAME_ONLY in annotations_of(first.body):
            self._by_identity[identity] = manifest
        elif (
            first is not manifest
            and NAME_ONLY not in annotations_of(body)
            and _with_namespace(first.body) != _with_namespace(body)
        ):
            raise InputError(
                f"{manifest.kind} {name} is also at {first.source}, and the two differ; keep one",
                manifest.source,
            )


def _name_custom_request(body: dict[str, Any]) -> None:
    """Give a custom resource that has a spec and no metadata a `generateName`, so that it passes validation.

    Some APIs take such an object as a request, and never store it.
    """
    group, kind = api_group(body), body.get("kind")
    is_custom = "." in group and isinstance(kind, str) and not is_validated_kind(kind)
    if is_custom and "metadata" not in body and "spec" in body:
        body["metadata"] = {"generateName": "unnamed-"}


def _with_namespace(body: KubeObject) -> KubeObject:
    return {
        **body,
        "metadata": {**body["metadata"], "namespace": body["metadata"].get("namespace") or "default"},
    }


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
    return kind.endswith("List") or ("items" in value and not is_validated_kind(kind))


def _items(document: Document) -> Document:
    value = document.value
    kind, metadata = str(value.get("kind")), value.get("metadata")
    # kubectl prints the kind after the items, so YAML without it was cut off. Cut-off JSON does not parse.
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
    # A support bundle saves CustomResourceDefinitions with no kind on them or on their list.
    if isinstance(spec, dict) and {"group", "names", "versions"} <= set(spec):
        return {"apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition"}
    return {}
