"""Sort documents by what they are, and keep what each tells."""

import re
from collections.abc import Iterable, Sequence
from functools import partial

from kube_rehearsal.documents.archives import content
from kube_rehearsal.documents.document import Document, parse_documents, refuse_deep_nesting
from kube_rehearsal.documents.places import FieldPath, Place
from kube_rehearsal.documents.schema import drop_nulls
from kube_rehearsal.inputs.cluster_info import is_dump_stream, read_dump_stream, text_without_logs
from kube_rehearsal.inputs.collected import Collected
from kube_rehearsal.inputs.files import InputFile
from kube_rehearsal.inputs.helm_releases import Releases, is_revision, revision_in
from kube_rehearsal.inputs.nodegroups.capi import reader as cluster_api
from kube_rehearsal.inputs.nodegroups.definitions import Definitions, is_definition
from kube_rehearsal.inputs.nodegroups.karpenter import reader as karpenter
from kube_rehearsal.inputs.objects import Objects, holds_objects, objects_in
from kube_rehearsal.inputs.rendering.kustomization import is_kustomization
from kube_rehearsal.inputs.shapes import check_object
from kube_rehearsal.inputs.snapshot_file import is_snapshot, read_snapshot
from kube_rehearsal.inputs.supplied import Supplied
from kube_rehearsal.model.cluster import DeprecatedCall, Inputs, KubeObject, Manifest, ReleasedObject
from kube_rehearsal.model.errors import InputError, Source
from kube_rehearsal.model.kinds import KINDS
from kube_rehearsal.model.objects import kubelet_version_of
from kube_rehearsal.model.outcomes import Remark
from kube_rehearsal.model.version import Version
from kube_rehearsal.model.wording import listing, suggestion

EXPECTED = (
    "expected manifests, what `kubectl get -o yaml` or `-o json` prints, or a definition of node groups"
)

_TYPE_FIELD = re.compile(r"""\b(apiVersion|kind|items|terraform_version)["']?\s*:""")
_TERRAFORM_BLOCK = re.compile(r'^(resource|module|variable|provider) "[^"\n]+".*\{', re.MULTILINE)


class Gathering:
    def __init__(self, supplied: Supplied) -> None:
        self.definitions = Definitions(supplied)
        self.notes: list[Remark] = []
        self._objects = Objects()
        self._definition_documents: list[Document] = []
        self._cluster_api: list[Document] = []
        self._karpenter: list[Document] = []
        self._version: Version | None = None
        self._released: list[ReleasedObject] = []
        self._dumped_releases = Releases()
        self._calls: tuple[DeprecatedCall, ...] | None = None
        self._not_collected: list[frozenset[str]] = []
        self._dumped_by_hand = set(supplied.absent_kinds)
        for kind in sorted(self._dumped_by_hand - KINDS.keys()):
            raise InputError(f"--none {kind} is not a kind that is loaded; {suggestion(kind, KINDS)}")
        self._passed_over: list[str] = []

    @property
    def version(self) -> Version | None:
        """The best evidence so far."""
        kubelets = [Version.parse(text) for node in self._nodes() if (text := kubelet_version_of(node))]
        newest = max(kubelets, key=lambda each: each.minor, default=None)
        return self._version or self.definitions.version or newest

    def templates_with(self, supplied: Supplied) -> "Gathering":
        """A new gathering with other values, and only what they can change: no object but the Nodes."""
        other = Gathering(supplied)
        other._version = self._version
        other._cluster_api, other._karpenter = list(self._cluster_api), list(self._karpenter)
        for node in (each for each in self._objects.manifests() if each.kind == "Node"):
            other._objects.keep(node)
        other.add_documents(self._definition_documents)
        return other

    def add_file(self, file: InputFile) -> None:
        documents = _relevant_documents(file)
        if not documents:
            self._passed_over.append(str(file.entry))
        elif is_dump_stream(documents):
            self.add_collected(read_dump_stream(documents))
        else:
            self.add_documents(documents)

    def add_documents(self, documents: Iterable[Document]) -> None:
        items: list[Document] = []
        for document in documents:
            if is_snapshot(document):
                self._add_snapshot(document)
            elif is_definition(document):
                self._definition_documents.append(document)
                self.definitions.add_document(document)
            else:
                found = list(objects_in(document))
                items += found
                # One exported object says nothing of the others of its kind.
                listed = (each for each in found if each.value is not document.value and _is_live(each))
                self._dumped_by_hand.update(str(each.value.get("kind")) for each in listed)
        self._add_objects(items)

    def add_collected(self, collected: Collected) -> None:
        self._add_objects([item for document in collected.documents for item in objects_in(document)])
        self._not_collected.append(collected.not_collected)
        self._version = self._version or collected.version
        self.notes += collected.notes

    def result(self) -> Inputs:
        self._read_templates()
        definition, planned = self.definitions.result()
        notes = [*self.notes, *self.definitions.notes, *self._dumped_releases.notes()]
        if self._passed_over:
            notes.append(f"Passed over {listing(self._passed_over)}: no Kubernetes object was found there.")
        missing = frozenset.intersection(*self._not_collected) if self._not_collected else frozenset()
        return Inputs(
            manifests=self._objects.manifests(),
            definition=definition,
            notes=tuple(dict.fromkeys(notes)),
            planned=planned,
            version=self._version,
            not_collected=missing - self._dumped_by_hand,
            absent=frozenset(self._dumped_by_hand),
            released=tuple(dict.fromkeys((*self._released, *self._dumped_releases.objects()))),
            deprecated_calls=self._calls,
        )

    def _add_snapshot(self, document: Document) -> None:
        snapshot = read_snapshot(document)
        for manifest in snapshot.manifests:
            item = Document(manifest.body, document.file, partial(_place_of, manifest))
            if not self._add_template(item):
                self._objects.keep(manifest)
        self.add_collected(Collected((), snapshot.not_collected, snapshot.version, snapshot.notes))
        self._released += snapshot.released
        if snapshot.deprecated_calls is not None:
            self._calls = tuple(dict.fromkeys((*(self._calls or ()), *snapshot.deprecated_calls)))

    def _add_objects(self, items: Sequence[Document]) -> None:
        for item in items:
            if is_revision(item.value):
                drop_nulls(item)
                check_object(item)
                self._dumped_releases.add(revision_in(item.value, item.source()))
            elif not self._add_template(item):
                self._objects.add(item)

    def _add_template(self, item: Document) -> bool:
        """A template may hold placeholders, so it is not checked as an object is."""
        for reader, templates in ((cluster_api, self._cluster_api), (karpenter, self._karpenter)):
            if reader.is_template(item):
                refuse_deep_nesting(item)
                templates.append(item)
                return True
        return False

    def _nodes(self) -> list[KubeObject]:
        return [
            each.body
            for each in self._objects.manifests()
            if (each.kind, each.body["apiVersion"]) == ("Node", "v1")
        ]

    def _read_templates(self) -> None:
        nodes = self._nodes()
        if self._cluster_api:
            self.definitions.add_cluster_api(self._cluster_api, nodes)
        if self._karpenter:
            self.definitions.add_karpenter(self._karpenter, nodes)


def _place_of(manifest: Manifest, _path: FieldPath) -> Place:
    return Place((manifest.source and manifest.source.line) or 1)


def _is_live(item: Document) -> bool:
    """Whether it was dumped from a cluster, not written."""
    metadata = item.value.get("metadata")
    return isinstance(metadata, dict) and bool(metadata.get("uid"))


def _relevant_documents(file: InputFile) -> list[Document]:
    """All documents of the file, or none if it lies in a folder and is about something else."""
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
