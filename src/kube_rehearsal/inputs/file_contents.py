"""Decides whether a file holds anything for a rehearsal, and parses it if so."""

import re

from kube_rehearsal.documents.archives import content
from kube_rehearsal.documents.document import Document, parse_documents
from kube_rehearsal.inputs.nodegroups.capi import reader as cluster_api
from kube_rehearsal.inputs.nodegroups.reader import is_definition
from kube_rehearsal.inputs.sources.cluster_info import text_without_logs
from kube_rehearsal.inputs.sources.files import InputFile
from kube_rehearsal.inputs.sources.objects import holds_objects
from kube_rehearsal.inputs.sources.rendering.kustomization import is_kustomization
from kube_rehearsal.inputs.sources.snapshot_file import is_snapshot
from kube_rehearsal.model.errors import InputError, Source

EXPECTED = (
    "expected manifests, what `kubectl get -o yaml` or `-o json` prints, or a definition of node groups"
)

_TYPE_FIELD = re.compile(r"""\b(apiVersion|kind|items|terraform_version)["']?\s*:""")
_TERRAFORM_BLOCK = re.compile(r'^(resource|module|variable|provider) "[^"\n]+".*\{', re.MULTILINE)


def relevant_documents(file: InputFile) -> list[Document]:
    """Parse a file, and return its documents if they hold objects, a snapshot or node groups.

    Any other file is refused if the user named it, and gives an empty list if it was only found in a folder.
    A kustomization, or broken YAML that looks like a manifest, is refused in either case.
    """
    name = str(file.entry)
    text = text_without_logs(content(file.entry), name)
    try:
        documents = parse_documents(cluster_api.with_quoted_placeholders(text), name)
    except InputError:
        if file.named:
            _refuse_terraform_source(text, name)
        if file.named or _TYPE_FIELD.search(text):
            raise
        return []
    for document in filter(is_kustomization, documents):
        raise document.error(
            (), "a kustomization is rendered from its folder, where it must be named kustomization.yaml"
        )
    if any(holds_objects(each.value) or is_snapshot(each) or is_definition(each) for each in documents):
        return documents
    if not file.named:
        return []
    _refuse_terraform_source(text, name)
    if not documents:
        raise InputError(f"the file is empty; {EXPECTED}", Source(name))
    advice = "pass a chart's values with --helm-values" if "values" in name.rpartition("/")[2] else EXPECTED
    raise InputError(f"there is no Kubernetes object in this file; {advice}", documents[0].source())


def _refuse_terraform_source(text: str, name: str) -> None:
    if _TERRAFORM_BLOCK.search(text) and not _TYPE_FIELD.search(text):
        raise InputError(
            "this looks like Terraform source; pass the folder of its .tf files", Source(name)
        ) from None
