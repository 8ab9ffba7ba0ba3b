"""Sorts documents into Kubernetes objects, node groups, snapshots and Helm releases, and joins them."""

import logging
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import partial

from kube_rehearsal.documents.document import Document, refuse_deep_nesting
from kube_rehearsal.documents.places import FieldPath, Place
from kube_rehearsal.documents.schema import drop_nulls
from kube_rehearsal.inputs.file_contents import (
    note_on_passed_over,
    relevant_documents,
)
from kube_rehearsal.inputs.gitops.deployers import (
    HELM_RELEASE,
    KUSTOMIZATION,
    Identity,
    deployer_kind,
    identity_of,
)
from kube_rehearsal.inputs.gitops.known_objects import is_looked_up
from kube_rehearsal.inputs.gitops.questions import unfollowed_releases
from kube_rehearsal.inputs.gitops.releases import Releases
from kube_rehearsal.inputs.nodegroups.capi import reader as cluster_api
from kube_rehearsal.inputs.nodegroups.karpenter import reader as karpenter
from kube_rehearsal.inputs.nodegroups.reader import Definitions, is_definition
from kube_rehearsal.inputs.prepare.references import namespaces_listed_in
from kube_rehearsal.inputs.prepare.validation import check_object
from kube_rehearsal.inputs.sources.change.applying import upgraded_releases
from kube_rehearsal.inputs.sources.cluster_info import is_dump_stream, read_dump_stream
from kube_rehearsal.inputs.sources.files import (
    InputFile,
)
from kube_rehearsal.inputs.sources.helm_releases import HelmReleases, is_revision, revision_in
from kube_rehearsal.inputs.sources.object_patches import is_patches, with_patches
from kube_rehearsal.inputs.sources.objects import CollectedDump, ObjectSet, objects_in
from kube_rehearsal.inputs.sources.rendering.source_types import (
    Rendering,
)
from kube_rehearsal.inputs.sources.snapshot_file import is_snapshot, read_snapshot
from kube_rehearsal.inputs.values.supplied import Supplied
from kube_rehearsal.model.cluster import (
    DeprecatedCall,
    Inputs,
    KubeObject,
    Manifest,
    ReleasedObject,
)
from kube_rehearsal.model.errors import InputError
from kube_rehearsal.model.objects import KINDS, dig, kubelet_version_of
from kube_rehearsal.model.outcomes import Remark
from kube_rehearsal.model.version import Version
from kube_rehearsal.model.wording import listing, suggestion

_log = logging.getLogger(__name__)


class InputsBuilder:
    """Collects what the files and the renderings hold, and gives it as one `Inputs`."""

    def __init__(self, supplied: Supplied) -> None:
        self.definitions = Definitions(supplied)
        self.notes: list[Remark] = []
        self.renderings: list[Rendering] = []
        # The objects that following Argo CD and Flux starts from. Of a dump, only what Flux looks up is kept.
        self.for_gitops: list[Document] = []
        self._followed: set[Identity] = set()
        self._objects = ObjectSet()
        self._definition_documents: list[Document] = []
        self._patches: list[Document] = []
        self._cluster_api: list[Document] = []
        self._karpenter: list[Document] = []
        self._version: Version | None = None
        self._released: list[ReleasedObject] = []
        self._dumped_releases = HelmReleases()
        self._calls: tuple[DeprecatedCall, ...] | None = None
        self._not_collected: list[frozenset[str]] = []
        # The kinds of which the input has every object: the user listed them with kubectl or named them in
        # --none.
        self._complete_kinds = set(supplied.absent_kinds)
        for kind in sorted(self._complete_kinds - KINDS.keys()):
            raise InputError(f"--none {kind} is not a kind that is loaded; {suggestion(kind, KINDS)}")
        self._listed: set[tuple[str, str]] = set()
        self._skipped: list[InputFile] = []

    @property
    def version(self) -> Version | None:
        """The cluster's version as read so far.

        It is the API server's, else the definition's, else the newest kubelet's.
        """
        kubelets = [Version.parse(text) for node in self._nodes() if (text := kubelet_version_of(node))]
        newest = max(kubelets, key=lambda each: each.minor, default=None)
        return self._version or self.definitions.version or newest

    @property
    def has_deployers(self) -> bool:
        return any(deployer_kind(each.value) for each in self.for_gitops)

    def templates_with(self, supplied: Supplied) -> "InputsBuilder":
        """Return a builder for other supplied values, which has this one's node groups and Nodes only."""
        other = InputsBuilder(supplied)
        other._version, other.for_gitops = self._version, list(self.for_gitops)
        other._cluster_api, other._karpenter = list(self._cluster_api), list(self._karpenter)
        for node in (each for each in self._objects.manifests() if each.kind == "Node"):
            other._objects.keep(node)
        other.add_documents(self._definition_documents)
        return other

    def add_file(self, file: InputFile) -> None:
        documents = relevant_documents(file)
        if not documents:
            _log.info("Skipping %s, which holds no Kubernetes object", file.entry)
            self._skipped.append(file)
        elif is_dump_stream(documents):
            _log.info("Reading %s as the output of kubectl cluster-info dump", file.entry)
            self.add_collected(read_dump_stream(documents))
        else:
            _log.info("Reading %s as %s", file.entry, listing(map(_format_of, documents)))
            self.add_documents(documents)

    def add_documents(self, documents: Iterable[Document]) -> None:
        items: list[Document] = []
        for document in documents:
            if is_snapshot(document):
                self._add_snapshot(document)
            elif is_patches(document):
                self._patches.append(document)
            elif is_definition(document):
                self._definition_documents.append(document)
                self.definitions.add_document(document)
            else:
                found = list(objects_in(document))
                items += found
                # A dumped list shows all objects of its kinds, which a single exported object does not.
                values = (each.value for each in found if each.value is not document.value)
                listed = [each for each in values if dig(each, "metadata", "uid")]
                self._complete_kinds.update(str(each.get("kind")) for each in listed)
                self._listed.update(namespaces_listed_in(listed))
        self._add_objects(items)

    def add_rendering(self, rendering: Rendering) -> None:
        self.renderings.append(rendering)
        self.add_documents(rendering.documents)
        self.notes += rendering.notes

    def without_repeated_config_maps(self, rendering: Rendering) -> Rendering:
        """Drop the ConfigMaps that were read already. What they hold only matters if Flux looks it up."""
        every = (*self.for_gitops, *rendering.documents)
        if any(deployer_kind(each.value) in (HELM_RELEASE, KUSTOMIZATION) for each in every):
            return rendering
        read = {identity_of(each.value) for each in self.for_gitops if each.value.get("kind") == "ConfigMap"}
        kept = [each for each in rendering.documents if identity_of(each.value) not in read]
        return replace(rendering, documents=kept)

    def add_releases(self, releases: Releases) -> None:
        for rendering in releases.renderings:
            self.add_rendering(rendering)
        self.notes += releases.remarks
        self._followed |= releases.followed

    def add_collected(self, collected: CollectedDump) -> None:
        self._add_objects([item for document in collected.documents for item in objects_in(document)])
        self._not_collected.append(collected.not_collected)
        self._version = self._version or collected.version
        self.notes += collected.notes

    def result(self) -> Inputs:
        self._read_templates()
        definition, planned = self.definitions.result()
        manifests, replaced = self._objects.result(self.renderings)
        notes = [*self.notes, *replaced, *self.definitions.notes, *self._dumped_releases.notes()]
        notes += unfollowed_releases(manifests, self._followed)
        if self._skipped:
            notes.append(note_on_passed_over(self._skipped))
        missing = frozenset.intersection(*self._not_collected) if self._not_collected else frozenset()
        return Inputs(
            manifests=with_patches(manifests, self._patches),
            definition=definition,
            notes=tuple(dict.fromkeys(notes)),
            planned=planned,
            version=self._version,
            not_collected=missing - self._complete_kinds,
            absent=frozenset(self._complete_kinds),
            listed=frozenset(self._listed),
            released=upgraded_releases([*self._released, *self._dumped_releases.objects()], self.renderings),
            deprecated_calls=self._calls,
        )

    def _add_snapshot(self, document: Document) -> None:
        snapshot = read_snapshot(document)
        for manifest in snapshot.manifests:
            item = Document(manifest.body, document.file, partial(_place_of, manifest))
            if not self._add_template(item):
                self._objects.keep(manifest)
        self.add_collected(CollectedDump((), snapshot.not_collected, snapshot.version, snapshot.notes))
        self._listed.update((kind, "") for kind in snapshot.names_listed)
        self._released += snapshot.released
        if snapshot.deprecated_calls is not None:
            self._calls = tuple(dict.fromkeys((*(self._calls or ()), *snapshot.deprecated_calls)))

    def _add_objects(self, items: Sequence[Document]) -> None:
        is_dump = any(
            dig(each.value, "kind") == "Pod" and dig(each.value, "metadata", "uid") for each in items
        )
        self.for_gitops += (each for each in items if not is_dump or is_looked_up(each.value))
        for item in items:
            if is_revision(item.value):
                drop_nulls(item)
                check_object(item)
                self._dumped_releases.add(revision_in(item.value, item.source()))
            elif not self._add_template(item):
                self._objects.add(item)

    def _add_template(self, item: Document) -> bool:
        """Return whether the item describes Cluster API or Karpenter node groups, and set it aside if so.

        It may hold placeholders such as ${NAME}, so it is not validated as other objects are.
        """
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
            self.definitions.add_cluster_api(self._objects.without_replaced(self._cluster_api), nodes)
        if self._karpenter:
            self.definitions.add_karpenter(self._objects.without_replaced(self._karpenter), nodes)


def _format_of(document: Document) -> str:
    if is_snapshot(document):
        return "a snapshot"
    return "a definition of node groups" if is_definition(document) else "Kubernetes objects"


def _place_of(manifest: Manifest, _path: FieldPath) -> Place:
    return Place((manifest.source and manifest.source.line) or 1)
