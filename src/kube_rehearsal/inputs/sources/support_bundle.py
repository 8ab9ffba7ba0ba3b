"""Reads a support bundle of Troubleshoot (`kubectl support-bundle`).

Only the folder cluster-resources and the cluster's version are opened, and never logs, ConfigMaps or image
pull secrets. A kind that is absent, or for which the bundle records an error, is reported as not collected.
"""

from collections.abc import Iterator

from kube_rehearsal.documents.archives import Entry, content, entries
from kube_rehearsal.documents.document import Document, decode_text, parse_documents
from kube_rehearsal.inputs.sources.objects import CollectedDump, ObjectSet, holds_objects
from kube_rehearsal.model.errors import InputError, Source
from kube_rehearsal.model.objects import KINDS, dig
from kube_rehearsal.model.outcomes import Remark, remark
from kube_rehearsal.model.version import Version
from kube_rehearsal.model.wording import listing

_RESOURCES = "cluster-resources"
# In cluster-resources, each kind is a file NAME.json, or a folder NAME with a file for each namespace.
_KIND_OF_NAME = {kind.plural: name for name, kind in KINDS.items()} | {
    "pod-disruption-budgets": "PodDisruptionBudget",
    "pvcs": "PersistentVolumeClaim",
    "pvs": "PersistentVolume",
    "resource-quota": "ResourceQuota",
    "resource-quotas": "ResourceQuota",
    "storage-classes": "StorageClass",
    "mutating-webhook-configurations": "MutatingWebhookConfiguration",
    "validating-webhook-configurations": "ValidatingWebhookConfiguration",
    # Some releases of Troubleshoot save the ReplicaSets under this name by mistake.
    "statefulsets-errors": "ReplicaSet",
}
# The apiVersion and kind for each name, since the oldest bundles hold bare arrays of objects without them.
_TYPES = {name: (KINDS[kind].api_version, kind) for name, kind in _KIND_OF_NAME.items()} | {
    "cronjobs": ("batch/v1", "CronJob"),
    "ingress": ("networking.k8s.io/v1", "Ingress"),
}
_NEVER_OPENED = (
    "auth-cani-list",
    "configmaps",
    "events",
    "groups",
    "image-pull-secrets",
    "logs",
    "resources",
)
_MARKER_FILES = ("auth-cani-list", "groups.json", "resources.json")
_SUFFIXES = (".json", ".yaml", ".yml")


def is_bundle(folder: Entry) -> bool:
    return _holds_resources(folder) or _holds_resources(folder / _RESOURCES)


def read_bundle(folder: Entry, parent: Entry | None) -> CollectedDump:
    """Read a bundle. `folder` is the bundle itself, or its cluster-resources folder within `parent`."""
    root, resources = (parent, folder) if _holds_resources(folder) else (folder, folder / _RESOURCES)
    documents: list[Document] = []
    found: dict[str, set[str]] = {}
    failed = set()
    damaged: list[str] = []
    for entry in entries(resources):
        name = _stem(entry)
        if name.endswith("-errors") and entry.is_file():
            if any(each.value for each in _parse(entry)):
                failed.add(_KIND_OF_NAME.get(name.removesuffix("-errors")))
        elif name not in _NEVER_OPENED:
            for file in _files(entry, name):
                is_custom = name == "custom-resources"
                read = _objects_if_valid(file, name, damaged) if is_custom else list(_objects(file, name))
                documents += read
                if read and name in _KIND_OF_NAME:
                    found.setdefault(_KIND_OF_NAME[name], set()).add(_stem(file))
    notes: list[Remark] = list(_namespaces_left_out(folder, documents, found.get("Pod", set())))
    failed = {*failed, *(["Pod"] if notes else [])}
    if damaged:
        message = f"Passed over the custom resources in {listing(damaged)}, which could not be read."
        notes.append(remark("incomplete-input", message))
    return CollectedDump(
        documents,
        frozenset(kind for kind in KINDS if kind not in found or kind in failed),
        _version(root / "cluster-info" / "cluster_version.json") if root else None,
        tuple(notes),
    )


def _holds_resources(folder: Entry) -> bool:
    has_pods = (folder / "pods").is_dir() or (folder / "pods-errors.json").is_file()
    markers = (*_MARKER_FILES, "namespaces.json") if folder.name == _RESOURCES else _MARKER_FILES
    return has_pods and any((folder / each).is_file() or (folder / each).is_dir() for each in markers)


def _stem(entry: Entry) -> str:
    return entry.name.rpartition(".")[0] if entry.name.endswith(_SUFFIXES) else entry.name


def _files(entry: Entry, name: str, depth: int = 0) -> Iterator[Entry]:
    if entry.name.startswith("."):
        return
    if entry.is_file() and (entry.name.endswith(_SUFFIXES) or name in _TYPES):
        yield entry
    # Only custom resources are two folders deep. At that depth under pods/ are the logs.
    elif entry.is_dir() and depth < (2 if name == "custom-resources" else 1):
        for each in entries(entry):
            # Custom resources are saved as both JSON and YAML.
            if not (each.name.endswith(".yaml") and (entry / f"{_stem(each)}.json").is_file()):
                yield from _files(each, name, depth + 1) if each.is_dir() or _stem(each) != each.name else ()


def _parse(file: Entry) -> list[Document]:
    text = decode_text(content(file), str(file))
    if file.name.endswith(".yaml"):
        # Troubleshoot's redaction does not quote this, so YAML would take it for an alias.
        text = text.replace("***HIDDEN***", "HIDDEN")
    # Redaction makes two keys equal if they differed only in an address.
    return parse_documents(text, str(file), last_key_wins=True)


def _objects(file: Entry, name: str) -> Iterator[Document]:
    for document in _parse(file):
        value = document.value
        if name in _TYPES:
            items = value.get("items", [value]) if isinstance(value, dict) else value
            _give_type(items, _TYPES[name])
            if isinstance(value, dict) and "items" in value:
                value.setdefault("kind", "List")
            yield document
        elif name == "custom-resource-definitions" and isinstance(value, list):
            _give_type(value, ("apiextensions.k8s.io/v1", "CustomResourceDefinition"))
            yield document
        elif holds_objects(value) and _has_kind(value, name):
            yield document


def _objects_if_valid(file: Entry, name: str, damaged: list[str]) -> list[Document]:
    """Return a file's custom resources, or add the file to `damaged` if they are invalid.

    Redaction can spoil a file. Custom resources are never loaded, so that need not end the run.
    """
    try:
        documents, trial = list(_objects(file, name)), ObjectSet()
        for document in documents:
            trial.add(document)
    except InputError:
        damaged.append(str(file))
        return []
    return documents


def _has_kind(value: object, name: str) -> bool:
    first = value[0] if isinstance(value, list) else value
    return name == "custom-resource-definitions" or (isinstance(first, dict) and "kind" in first)


def _give_type(items: object, implied: tuple[str, str]) -> None:
    for item in items if isinstance(items, list) else ():
        if isinstance(item, dict) and not item.get("kind"):
            item["apiVersion"], item["kind"] = implied


def _version(file: Entry) -> Version | None:
    for document in _parse(file) if file.is_file() else ():
        stated = dig(document.value, "string")
        if not isinstance(stated, str):
            raise InputError(
                "string is missing, so this does not give the cluster's version", Source(str(file))
            )
        return Version.parse(stated, document.source(("string",)))
    return None


def _namespaces_left_out(folder: Entry, documents: list[Document], with_pods: set[str]) -> Iterator[str]:
    """Yield a note that names the namespaces for which the bundle has no file of pods, if there are any.

    Troubleshoot silently skips those that it may not read.
    """
    listed = []
    for document in documents:
        value = document.value
        for item in (value.get("items") if isinstance(value, dict) else value) or ():
            if dig(item, "kind") == "Namespace" and isinstance(item.get("metadata"), dict):
                listed.append(str(item["metadata"].get("name")))
    if left_out := [name for name in listed if name not in with_pods]:
        yield f"{folder} lacks the pods of the namespace {listing(left_out)}, so they were not rehearsed."
