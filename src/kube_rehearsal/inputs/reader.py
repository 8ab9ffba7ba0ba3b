"""Reads the user's files, and recognises each by its content.

`find_inputs` works out what the paths stand for, and `select_inputs` where a GitOps repository's cluster
starts. `_InputsBuilder` then sorts each document into Kubernetes objects, definitions of node groups,
snapshots and Helm releases, and joins them into one `Inputs`. Terraform is evaluated after the files are
read. Then charts and kustomizations are rendered, and last what Argo CD and Flux deploy.
"""

import json
import logging
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

from kube_rehearsal.documents.document import Document, parse_documents, read_text, refuse_deep_nesting
from kube_rehearsal.documents.places import FieldPath, Place
from kube_rehearsal.documents.schema import drop_nulls
from kube_rehearsal.inputs.file_contents import (
    EXPECTED,
    is_wholly_encrypted,
    note_on_passed_over,
    relevant_documents,
)
from kube_rehearsal.inputs.gitops.deployers import Identity, deployer_kind
from kube_rehearsal.inputs.gitops.environments import with_environments
from kube_rehearsal.inputs.gitops.known_objects import is_looked_up
from kube_rehearsal.inputs.gitops.questions import unfollowed_releases
from kube_rehearsal.inputs.gitops.releases import Releases, render_releases
from kube_rehearsal.inputs.gitops.selection import Selection, documents_about_the_cluster, select_inputs
from kube_rehearsal.inputs.nodegroups.capi import reader as cluster_api
from kube_rehearsal.inputs.nodegroups.karpenter import reader as karpenter
from kube_rehearsal.inputs.nodegroups.reader import Definitions, is_definition
from kube_rehearsal.inputs.prepare.pod_autoscalers import started_at_minimum
from kube_rehearsal.inputs.prepare.references import namespaces_listed_in
from kube_rehearsal.inputs.prepare.validation import check_object
from kube_rehearsal.inputs.sources.change.applying import upgraded_releases
from kube_rehearsal.inputs.sources.cluster_info import is_dump_stream, read_dump_stream
from kube_rehearsal.inputs.sources.files import (
    InputFile,
    find_inputs,
    refuse_overlays_of_one_base,
)
from kube_rehearsal.inputs.sources.helm_releases import HelmReleases, is_revision, revision_in
from kube_rehearsal.inputs.sources.object_patches import is_patches, with_patches
from kube_rehearsal.inputs.sources.objects import CollectedDump, ObjectSet, objects_in
from kube_rehearsal.inputs.sources.rendering.helm import note_on_flags, source_from_flags
from kube_rehearsal.inputs.sources.rendering.render import render
from kube_rehearsal.inputs.sources.rendering.source_types import (
    HelmSource,
    KustomizeSource,
    NotRenderedError,
    Rendering,
    RenderSettings,
    RenderSource,
)
from kube_rehearsal.inputs.sources.snapshot_file import is_snapshot, read_snapshot
from kube_rehearsal.inputs.values.sensitive import collecting_marks, sensitive_texts_in
from kube_rehearsal.inputs.values.supplied import Supplied
from kube_rehearsal.model.cluster import (
    ClusterDefinition,
    DeprecatedCall,
    Inputs,
    KubeObject,
    Manifest,
    ReleasedObject,
)
from kube_rehearsal.model.errors import InputError, Source
from kube_rehearsal.model.objects import KINDS, dig, kubelet_version_of
from kube_rehearsal.model.outcomes import Remark, remark
from kube_rehearsal.model.progress import Progress
from kube_rehearsal.model.result import RESULT_FORMAT, OpenQuestion, RehearsalWarning, Result
from kube_rehearsal.model.version import Version
from kube_rehearsal.model.wording import listing, suggestion

_log = logging.getLogger(__name__)

_NOTHING = Supplied()


def read_inputs(
    paths: Sequence[Path], supplied: Supplied = _NOTHING, progress: Progress | None = None
) -> Inputs:
    """Read files, folders and `-` (standard input) into one `Inputs`.

    They are refused if they hold no object, Helm release or node group.
    """
    inputs = _read(paths, supplied, progress or Progress())
    if not (inputs.manifests or inputs.definition or inputs.released):
        notes = "".join(f"\n  {_shown(note)}" for note in inputs.notes)
        raise InputError(f"there is no Kubernetes object in {listing(map(str, paths))}; {EXPECTED}{notes}")
    return replace(inputs, manifests=started_at_minimum(inputs.manifests))


def read_definition(
    path: Path, supplied: Supplied = _NOTHING, progress: Progress | None = None
) -> ClusterDefinition:
    """Read the node groups at `path`, in any supported format, and refuse a path that has none.

    A Terraform plan gives the groups as they will be once it is applied.
    """
    inputs = _read([path], supplied, progress or Progress())
    if definition := inputs.planned or inputs.definition:
        return definition
    raise InputError(
        "this is not a cluster definition; expected `kind: ClusterDefinition`, "
        "or the node groups of eksctl, Terraform, Cluster API or Karpenter",
        Source(str(path)),
    )


def read_renderings(paths: Sequence[Path], supplied: Supplied = _NOTHING) -> list[Rendering]:
    """Return what each chart, kustomization and GitOps object among the paths renders, for --fix."""
    return _read_all(paths, supplied, Progress()).renderings


def read_result(path: Path) -> Result:
    """Read a result.json back, such as a baseline."""
    from pydantic import TypeAdapter, ValidationError

    _log.info("Reading %s as the result of an earlier rehearsal", path)
    documents = parse_documents(read_text(path), str(path))
    if len(documents) != 1 or not (
        isinstance(value := documents[0].value, dict) and {"format", "verdict", "findings"} <= value.keys()
    ):
        raise InputError("this is not the result.json of a rehearsal", Source(str(path)))
    if value["format"] != RESULT_FORMAT:
        cause = f"is {value['format']!r}, and this release reads {RESULT_FORMAT}; upgrade kube-rehearsal"
        raise documents[0].error(("format",), cause)
    try:
        return TypeAdapter(Result).validate_json(json.dumps({"headline": "", **value}))
    except ValidationError as error:
        first = error.errors()[0]
        raise documents[0].error(first["loc"], f"cannot be read: {first['msg']}") from None


class Rereader:
    """Reads the same inputs again and again with different supplied values, for disclosure.py.

    The files are parsed once. Only node groups and what is rendered are worked out again.
    """

    def __init__(self, paths: Sequence[Path], supplied: Supplied) -> None:
        self._selection = select_inputs(find_inputs(paths, supplied), supplied, Progress())
        self._files = _read_files(self._selection, supplied)

    def read(self, supplied: Supplied) -> Inputs:
        """Read the inputs with these values, and return the parts that the values can change.

        Those are the node groups and the objects that are rendered. Of the objects in plain files,
        only the Nodes are included.
        """
        builder = self._files.templates_with(supplied)
        _add_what_values_change(self._selection, supplied, builder, Progress())
        inputs = builder.result()
        return replace(inputs, manifests=started_at_minimum(inputs.manifests))


class _InputsBuilder:
    """Sorts documents by what they are, and joins what they hold into one `Inputs`."""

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

    def templates_with(self, supplied: Supplied) -> "_InputsBuilder":
        """Return a builder for other supplied values, which has this one's node groups and Nodes only."""
        other = _InputsBuilder(supplied)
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


def _read(paths: Sequence[Path], supplied: Supplied, progress: Progress) -> Inputs:
    with collecting_marks() as marks:
        inputs = _read_all(paths, supplied, progress).result()
    definition, planned = (
        each and replace(each, sensitive=sensitive_texts_in(each, marks))
        for each in (inputs.definition, inputs.planned)
    )
    return replace(inputs, definition=definition, planned=planned)


def _read_all(paths: Sequence[Path], supplied: Supplied, progress: Progress) -> _InputsBuilder:
    selection = select_inputs(find_inputs(paths, supplied), supplied, progress)
    try:
        builder = _read_files(selection, supplied)
        _add_what_values_change(selection, supplied, builder, progress)
    except InputError as error:
        raise (
            error if supplied.environments else with_environments(error, selection.environment_folders)
        ) from None
    return builder


def _read_files(selection: Selection, supplied: Supplied) -> _InputsBuilder:
    found = selection.found
    refuse_overlays_of_one_base(found)
    builder = _InputsBuilder(supplied)
    builder.notes += found.notes
    for collected in found.collected:
        builder.add_collected(collected)
    # An encrypted file is named even where deployers decide what is read, since one may deploy it.
    for file in (*found.files, *filter(is_wholly_encrypted, selection.other_files)):
        builder.add_file(file)
    for file in selection.other_files:
        builder.add_documents(documents_about_the_cluster(file))
    return builder


def _add_what_values_change(
    selection: Selection, supplied: Supplied, builder: _InputsBuilder, progress: Progress
) -> None:
    """Evaluate Terraform, and then render, since a chart may ask for the version that Terraform shows."""
    found = selection.found
    for root in found.terraform:
        _log.info("Reading %s as Terraform source", root.only or root.folder)
        builder.definitions.add_terraform(root)
    if not found.charts and (
        supplied.helm_values or supplied.helm_set or supplied.helm_release or supplied.helm_namespace
    ):
        builder.notes.append("The --helm options were not used, because no chart is among the paths.")
    if len(found.charts) > 1 and supplied.helm_release:
        raise InputError(
            f"--helm-release names one release, but {listing(map(str, found.charts))} are charts; give one"
        )
    if not (found.charts or found.kustomizations or builder.has_deployers or supplied.environments):
        return
    version = Version.parse(supplied.version) if supplied.version else builder.version
    settings = RenderSettings(supplied.allow_remote, version, supplied.local_sources, progress)
    sources: list[RenderSource] = [
        *map(KustomizeSource, found.kustomizations),
        *(source_from_flags(it, supplied) for it in found.charts),
    ]
    for source, place in zip(sources, (*found.kustomizations, *found.charts), strict=True):
        _log.info("Reading %s as a %s", place, "Helm chart" if place in found.charts else "kustomization")
        try:
            rendering = render(source, settings)
        except NotRenderedError as error:
            if found.is_named(place) or not isinstance(place, Path):
                raise InputError(f"{error.cause}. {error.answer}".rstrip(". "), error.source) from None
            # One chart of a repository must not keep the others from being rehearsed.
            fact = f"{place} was not rehearsed: {error}."
            builder.notes.append(remark("release-not-rendered", fact, str(place), error.answer))
        else:
            notes = [note_on_flags(source)] if isinstance(source, HelmSource) else []
            builder.add_rendering(replace(rendering, notes=(*notes, *rendering.notes)))
    builder.add_releases(render_releases(builder.for_gitops, selection, supplied, settings))


def _shown(note: Remark) -> str:
    if isinstance(note, OpenQuestion):
        return f"{note.fact} {note.answer}"
    return note.message if isinstance(note, RehearsalWarning) else str(note)


def _format_of(document: Document) -> str:
    if is_snapshot(document):
        return "a snapshot"
    return "a definition of node groups" if is_definition(document) else "Kubernetes objects"


def _place_of(manifest: Manifest, _path: FieldPath) -> Place:
    return Place((manifest.source and manifest.source.line) or 1)
