"""Reads the user's files, and recognises each by its content.

`find_inputs` works out what the paths stand for, and `select_inputs` where a GitOps repository's cluster
starts. builder.py then sorts each document into Kubernetes objects, definitions of node groups,
snapshots and Helm releases, and joins them into one `Inputs`. Terraform is evaluated after the files are
read. Then charts and kustomizations are rendered, and last what Argo CD and Flux deploy.
"""

import json
import logging
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from kube_rehearsal.documents.document import Document, parse_documents, read_text
from kube_rehearsal.inputs.builder import InputsBuilder
from kube_rehearsal.inputs.file_contents import (
    EXPECTED,
    is_wholly_encrypted,
)
from kube_rehearsal.inputs.gitops.environments import with_environments
from kube_rehearsal.inputs.gitops.releases import Releases, render_releases
from kube_rehearsal.inputs.gitops.selection import Selection, documents_about_the_cluster, select_inputs
from kube_rehearsal.inputs.prepare.pod_autoscalers import started_at_minimum
from kube_rehearsal.inputs.sources.files import (
    FoundInputs,
    find_inputs,
    refuse_overlays_of_one_base,
)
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
from kube_rehearsal.inputs.values.sensitive import collecting_marks, sensitive_texts_in
from kube_rehearsal.inputs.values.supplied import Supplied
from kube_rehearsal.model.cluster import (
    ClusterDefinition,
    Inputs,
)
from kube_rehearsal.model.errors import InputError, Source
from kube_rehearsal.model.outcomes import Remark, remark
from kube_rehearsal.model.progress import Progress
from kube_rehearsal.model.result import RESULT_FORMAT, OpenQuestion, RehearsalWarning, Result
from kube_rehearsal.model.version import Version
from kube_rehearsal.model.wording import listing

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


def _read(paths: Sequence[Path], supplied: Supplied, progress: Progress) -> Inputs:
    with collecting_marks() as marks:
        inputs = _read_all(paths, supplied, progress).result()
    definition, planned = (
        each and replace(each, sensitive=sensitive_texts_in(each, marks))
        for each in (inputs.definition, inputs.planned)
    )
    return replace(inputs, definition=definition, planned=planned)


def _read_all(paths: Sequence[Path], supplied: Supplied, progress: Progress) -> InputsBuilder:
    selection = select_inputs(find_inputs(paths, supplied), supplied, progress)
    try:
        builder = _read_files(selection, supplied)
        _add_what_values_change(selection, supplied, builder, progress)
    except InputError as error:
        raise (
            error if supplied.environments else with_environments(error, selection.environment_folders)
        ) from None
    return builder


def _read_files(selection: Selection, supplied: Supplied) -> InputsBuilder:
    found = selection.found
    refuse_overlays_of_one_base(found)
    builder = InputsBuilder(supplied)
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
    selection: Selection, supplied: Supplied, builder: InputsBuilder, progress: Progress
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
    releases = Releases()
    if (
        found.charts
        or found.kustomizations
        or selection.starts
        or builder.has_deployers
        or supplied.environments
    ):
        version = Version.parse(supplied.version) if supplied.version else builder.version
        settings = RenderSettings(supplied.allow_remote, version, supplied.local_sources, progress)
        guessed = _add_renderings(found, supplied, settings, builder)
        releases = render_releases(builder.for_gitops, guessed, selection, supplied, settings)
    builder.add_releases(releases)
    if idle := [str(each) for each in found.components if each.resolve() not in releases.used]:
        builder.notes.append(f"Passed over the component {listing(idle)}, which nothing uses.")


def _add_renderings(
    found: FoundInputs, supplied: Supplied, settings: RenderSettings, builder: InputsBuilder
) -> list[Document]:
    """Render the charts and kustomizations. Return what charts gave whose values are only a guess."""
    guessed: list[Document] = []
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
            is_named = found.is_named(place)
            rendering = rendering if is_named else builder.without_repeated_config_maps(rendering)
            builder.add_rendering(replace(rendering, notes=(*notes, *rendering.notes)))
            if isinstance(source, HelmSource) and not (is_named or source.values or source.parameters):
                guessed += rendering.documents
    return guessed


def _shown(note: Remark) -> str:
    if isinstance(note, OpenQuestion):
        return f"{note.fact} {note.answer}"
    return note.message if isinstance(note, RehearsalWarning) else str(note)
