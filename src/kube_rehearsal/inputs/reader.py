"""Read the user's files: dumps, manifests and cluster definitions."""

import re
from collections.abc import Sequence
from pathlib import Path

from kube_rehearsal.inputs.documents import Document, parse_documents, read_documents, read_text
from kube_rehearsal.inputs.eksctl import eksctl_definition
from kube_rehearsal.inputs.files import InputFile, find_files, is_kustomization, kustomize_advice
from kube_rehearsal.inputs.objects import Objects, holds_objects
from kube_rehearsal.model.cluster import ClusterDefinition, Inputs
from kube_rehearsal.model.errors import InputError, Source
from kube_rehearsal.model.wording import listing

_TYPE_FIELD = re.compile(r"""\b(apiVersion|kind|items)["']?\s*:""")
_EXPECTED = "expected manifests, or what `kubectl get -o yaml` or `-o json` prints"


def read_inputs(paths: Sequence[Path]) -> Inputs:
    """Read files and folders. The result has at least one object, or a cluster definition."""
    files, notes = find_files(paths)
    objects = Objects()
    definitions: list[Document] = []
    passed_over = []
    for file in files:
        documents = _relevant_documents(file)
        if not documents:
            passed_over.append(str(file.path))
        for document in documents:
            if _is_definition(document):
                definitions.append(document)
            else:
                objects.add(document)
    if not objects.manifests() and not definitions:
        raise InputError(f"there is no Kubernetes object in {listing(map(str, paths))}; {_EXPECTED}")
    if passed_over:
        notes.append(f"Passed over {listing(passed_over)}: no Kubernetes object was found there.")
    return Inputs(objects.manifests(), _only_definition(definitions) if definitions else None, tuple(notes))


def read_definition(path: Path) -> ClusterDefinition:
    """Read a ClusterDefinition or an eksctl ClusterConfig."""
    documents = read_documents(path)
    expected = "expected `kind: ClusterDefinition` or an eksctl ClusterConfig"
    for document in documents:
        if not _is_definition(document):
            raise InputError(f"this is not a cluster definition; {expected}", document.source(("kind",)))
    if not documents:
        raise InputError(f"the file is empty; {expected}", Source(str(path)))
    return _only_definition(documents)


def _relevant_documents(file: InputFile) -> list[Document]:
    """All documents of the file, or none if it lies in a folder and is about something else."""
    text = read_text(file.path)
    try:
        documents = parse_documents(text, str(file.path))
    except InputError:
        if file.named or _TYPE_FIELD.search(text):
            raise
        return []
    for document in filter(is_kustomization, documents):
        advice = kustomize_advice(file.path.parent)
        raise InputError(f"a kustomization must be rendered: {advice}", document.source())
    if any(holds_objects(each.value) or _is_definition(each) for each in documents):
        return documents
    if file.named:
        source = documents[0].source() if documents else Source(str(file.path))
        raise InputError(f"there is no Kubernetes object in this file; {_EXPECTED}", source)
    return []


def _is_definition(document: Document) -> bool:
    return _is_eksctl(document) or _is_own_format(document)


def _is_eksctl(document: Document) -> bool:
    return isinstance(document.value, dict) and str(document.value.get("apiVersion")).startswith("eksctl.io/")


def _is_own_format(document: Document) -> bool:
    # Other projects have a custom resource of this kind, and it has an apiVersion.
    value = document.value
    if not isinstance(value, dict):
        return False
    if "apiVersion" in value:
        return value.get("kind") == "ClusterDefinition" and "metadata" not in value
    return value.get("kind") == "ClusterDefinition" or {"format", "nodeGroups"} <= set(value)


def _only_definition(documents: Sequence[Document]) -> ClusterDefinition:
    first, *others = documents
    if others:
        raise InputError(
            f"there is already a cluster definition at {first.source()}; give one", others[0].source()
        )
    if _is_eksctl(first):
        return eksctl_definition(first)
    # Imported here, so that reading a dump does not wait for pydantic.
    from kube_rehearsal.inputs.definition import own_definition

    return own_definition(first)
