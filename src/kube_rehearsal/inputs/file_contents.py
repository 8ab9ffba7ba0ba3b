"""Decides whether a file holds anything for a rehearsal, and parses it if so.

A file that the user named must hold something. One that was only found in a folder is passed over if it is
for another tool, a template, a patch or encrypted. sources/other_files.py recognises those.
"""

import re
from collections.abc import Sequence
from contextlib import suppress
from copy import deepcopy
from dataclasses import replace
from pathlib import Path

from kube_rehearsal.documents.archives import content
from kube_rehearsal.documents.document import Document, decode_text, parse_documents, read_documents
from kube_rehearsal.inputs.nodegroups.capi import reader as cluster_api
from kube_rehearsal.inputs.nodegroups.reader import is_definition
from kube_rehearsal.inputs.sources import other_files
from kube_rehearsal.inputs.sources.cluster_info import text_without_logs
from kube_rehearsal.inputs.sources.files import InputFile
from kube_rehearsal.inputs.sources.objects import ObjectSet, holds_objects
from kube_rehearsal.inputs.sources.rendering.kustomization import is_kustomization
from kube_rehearsal.inputs.sources.snapshot_file import is_snapshot
from kube_rehearsal.model.errors import InputError, Source
from kube_rehearsal.model.objects import dig
from kube_rehearsal.model.wording import count, listing

EXPECTED = (
    "expected manifests, what `kubectl get -o yaml` or `-o json` prints, or a definition of node groups"
)

_TYPE_FIELD = re.compile(r"""\b(apiVersion|kind|items|terraform_version)["']?\s*:""")
_TERRAFORM_BLOCK = re.compile(r'^(resource|module|variable|provider) "[^"\n]+".*\{', re.MULTILINE)
_DECRYPT = "pass a decrypted copy, and leave this file out with --exclude"


def relevant_documents(file: InputFile) -> list[Document]:
    """Parse a file, and return its documents if they hold objects, a snapshot or node groups.

    Any other file is refused if the user named it, and gives an empty list if it was only found in a folder.
    Broken YAML that looks like a manifest is refused in either case, and so is an encrypted workload.
    """
    data = content(file.entry)
    documents = _named(data, str(file.entry)) if file.named else _found(data, file)
    return [each for each in documents if not _is_unreadable(each)]


def is_wholly_encrypted(file: InputFile) -> bool:
    """Return whether a file that was found in a folder is passed over because it is encrypted."""
    with suppress(InputError):
        return other_files.is_encrypted_file(content(file.entry)) and not relevant_documents(file)
    return False


def note_on_passed_over(files: Sequence[InputFile]) -> str:
    """Return one note on the files for which `relevant_documents` gave nothing.

    Those that may stand for objects in the cluster are named apart from the rest.
    """
    groups: dict[str, list[str]] = {
        "encrypted": [],
        "templates, patches or tests": [],
        "no Kubernetes object": [],
    }
    encrypted, partial, others = groups.values()
    for file in files:
        data = content(file.entry)
        is_partial = b"metadata" in data and other_files.looks_like_objects(_readable(data))
        group = encrypted if other_files.is_encrypted_file(data) else partial if is_partial else others
        group.append(str(file.entry))
    parts = (f"{listing(names, most=4)} ({why})" for why, names in groups.items() if names)
    return f"Passed over {count(len(files), 'file')}: {'; '.join(parts)}."


def _named(data: bytes, name: str) -> list[Document]:
    is_encrypted = other_files.is_encrypted_file(data)
    encrypted = InputError("this file is encrypted; pass a decrypted copy", Source(name))
    text = ""
    try:
        documents = _parsed(text := text_without_logs(data, name), name)
    except InputError:
        _refuse_terraform_source(text, name)
        if is_encrypted and not other_files.looks_like_objects(text):
            raise encrypted from None
        raise
    for document in filter(is_kustomization, documents):
        raise document.error(
            (), "a kustomization is rendered from its folder, where it must be named kustomization.yaml"
        )
    readable = [each for each in documents if not _is_unreadable(each)]
    if any(holds_objects(each.value) or is_snapshot(each) or is_definition(each) for each in readable):
        return documents
    if is_encrypted:
        raise encrypted
    _refuse_terraform_source(text, name)
    if not documents:
        raise InputError(f"the file is empty; {EXPECTED}", Source(name))
    advice = "pass a chart's values with --helm-values" if "values" in name.rpartition("/")[2] else EXPECTED
    raise InputError(f"there is no Kubernetes object in this file; {advice}", documents[0].source())


def _found(data: bytes, file: InputFile) -> list[Document]:
    name = str(file.entry)
    try:
        text = text_without_logs(data, name)
    except InputError:
        # A crash may leave a manifest as nothing but zero bytes.
        if _is_binary(data) and not data.startswith(bytes(8)):
            return []
        raise
    try:
        documents = _parsed(text, name)
    except InputError as error:
        if other_files.looks_like_objects(text) and not _fails_as_another_file(text, error, file):
            raise
        return []
    documents = [each for each in documents if not other_files.is_for_another_tool(each.value)]
    if any(is_snapshot(each) or is_definition(each) for each in documents):
        return documents
    objects = [each for each in documents if _is_object(each)]
    is_passed_over = (
        all(other_files.is_patch(each.value, name) for each in objects)
        or _is_values_file(objects, name)
        or _is_policy_test(file)
        or (("{{" in text or file.is_terraform_template) and _is_unfilled(objects, text, file))
    )
    return [] if is_passed_over else documents


def _parsed(text: str, name: str) -> list[Document]:
    return parse_documents(cluster_api.with_quoted_placeholders(text), name)


def _is_object(document: Document) -> bool:
    return other_files.is_meant_for_a_cluster(document.value) or other_files.is_encrypted_workload(
        document.value
    )


def _is_unreadable(document: Document) -> bool:
    """Return whether SOPS has encrypted a document's kind or name. Refuse one that may decide the verdict."""
    if other_files.is_encrypted_workload(document.value):
        raise document.error((), f"SOPS has encrypted what looks like a workload or its budget; {_DECRYPT}")
    return other_files.has_encrypted_identity(document.value)


def _readable(data: bytes) -> str:
    return data.replace(b"\0", b"").decode("ascii", "ignore")


def _is_binary(data: bytes) -> bool:
    """Return whether the bytes are no text, and no manifest in another encoding either."""
    try:
        decode_text(data, "")
    except InputError:
        return not other_files.looks_like_objects(_readable(data))
    return False


def _fails_as_another_file(text: str, error: InputError, file: InputFile) -> bool:
    """Return whether text with a manifest's words in it is a template, or values with a repeated key."""
    with suppress(InputError):
        documents = parse_documents(text, str(file.entry), last_key_wins=True)
        if not any(_is_object(each) or is_snapshot(each) or is_definition(each) for each in documents):
            return True
    return other_files.is_template(text, _line_of(error), is_for_terraform=file.is_terraform_template)


def _line_of(error: InputError) -> int:
    return (error.source and error.source.line) or 1


def _is_values_file(objects: Sequence[Document], name: str) -> bool:
    """Return whether a file is a chart's values, which may set its workload's `apiVersion` and `kind`."""
    is_bare = not any(isinstance(it.value, list) or {"spec", "items"} & it.value.keys() for it in objects)
    return (
        "values" in Path(name).name
        and is_bare
        and not any(dig(it.value, "metadata", "name") for it in objects)
    )


def _is_policy_test(file: InputFile) -> bool:
    """Return whether the kyverno-test.yaml in a folder of tests lists the file among its resources."""
    path = file.entry
    if not (isinstance(path, Path) and "test" in "/".join(path.parts[-4:-1]).lower()):
        return False
    with suppress(InputError):
        for test in read_documents(path.parent / "kyverno-test.yaml"):
            listed = dig(test.value, "resources")
            return isinstance(listed, list) and (path.name in listed or f"./{path.name}" in listed)
    return False


def _is_unfilled(objects: Sequence[Document], text: str, file: InputFile) -> bool:
    """Return whether a template is valid YAML, and is refused for a field that is yet to be filled in."""
    for document in objects:
        if not dig(document.value, "kind") or "items" in document.value or cluster_api.is_template(document):
            continue
        if any("{{" in str(dig(document.value, "metadata", key)) for key in ("name", "namespace")):
            return True
        try:
            ObjectSet().add(replace(document, value=deepcopy(document.value)))
        except InputError as error:
            line = text.split("\n")[_line_of(error) - 1]
            return "{{" in line or (file.is_terraform_template and "${" in line)
    return False


def _refuse_terraform_source(text: str, name: str) -> None:
    if _TERRAFORM_BLOCK.search(text) and not _TYPE_FIELD.search(text):
        raise InputError(
            "this looks like Terraform source; pass the folder of its .tf files", Source(name)
        ) from None
