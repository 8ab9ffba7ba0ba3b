"""Read the user's files, recognising each by its content."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from kube_rehearsal.documents.document import Document
from kube_rehearsal.inputs.files import Found, find_inputs
from kube_rehearsal.inputs.gathering import EXPECTED, Gathering
from kube_rehearsal.inputs.pod_autoscalers import started_at_minimum
from kube_rehearsal.inputs.rendering.helm import render_chart
from kube_rehearsal.inputs.rendering.kustomize import render_kustomization
from kube_rehearsal.inputs.sensitive import collecting_marks, sensitive_texts_in
from kube_rehearsal.inputs.supplied import Supplied
from kube_rehearsal.model.cluster import ClusterDefinition, Inputs
from kube_rehearsal.model.errors import InputError, Source
from kube_rehearsal.model.progress import Progress
from kube_rehearsal.model.version import Version
from kube_rehearsal.model.wording import listing

_NOTHING = Supplied()
# The objects of each chart or kustomization, and the notes on how they were made.
_Renderings = list[tuple[list[Document], list[str]]]


def read_inputs(
    paths: Sequence[Path], supplied: Supplied = _NOTHING, progress: Progress | None = None
) -> Inputs:
    """Read files, folders and `-`. The result has an object, a Helm release or a cluster definition."""
    inputs = _read(paths, supplied, progress or Progress())
    if not (inputs.manifests or inputs.definition or inputs.released):
        told = "".join(f"\n  {note}" for note in inputs.notes)
        raise InputError(f"there is no Kubernetes object in {listing(map(str, paths))}; {EXPECTED}{told}")
    return replace(inputs, manifests=started_at_minimum(inputs.manifests))


def read_definition(
    path: Path, supplied: Supplied = _NOTHING, progress: Progress | None = None
) -> ClusterDefinition:
    """Read node groups in any form. A Terraform plan gives those that it leaves."""
    inputs = _read([path], supplied, progress or Progress())
    if definition := inputs.planned or inputs.definition:
        return definition
    raise InputError(
        "this is not a cluster definition; expected `kind: ClusterDefinition`, "
        "or the node groups of eksctl, Terraform, Cluster API or Karpenter",
        Source(str(path)),
    )


class Rereader:
    """Reads what depends on the supplied values as often as needed, and the files themselves only once."""

    def __init__(self, paths: Sequence[Path], supplied: Supplied) -> None:
        self._found = find_inputs(paths)
        self._files = _gathered(self._found, supplied)
        self._renderings: dict[tuple[str, ...], _Renderings] = {}

    def read(self, supplied: Supplied) -> Inputs:
        """The node groups, the Nodes, and the objects that are rendered."""
        gathering = self._files.templates_with(supplied)
        _add_terraform(self._found, gathering)
        if supplied.helm_set not in self._renderings:
            self._renderings[supplied.helm_set] = _rendered(self._found, supplied, gathering, Progress())
        for documents, _notes in self._renderings[supplied.helm_set]:
            gathering.add_documents(documents)
        inputs = gathering.result()
        return replace(inputs, manifests=started_at_minimum(inputs.manifests))


def _read(paths: Sequence[Path], supplied: Supplied, progress: Progress) -> Inputs:
    found = find_inputs(paths)
    with collecting_marks() as marks:
        gathering = _gathered(found, supplied)
        _add_terraform(found, gathering)
        # Last, since a chart may ask for the version that the other inputs tell.
        for documents, notes in _rendered(found, supplied, gathering, progress):
            gathering.add_documents(documents)
            gathering.notes += notes
        inputs = gathering.result()
    definition, planned = (
        each and replace(each, sensitive=sensitive_texts_in(each, marks))
        for each in (inputs.definition, inputs.planned)
    )
    return replace(inputs, definition=definition, planned=planned)


def _gathered(found: Found, supplied: Supplied) -> Gathering:
    gathering = Gathering(supplied)
    gathering.notes += found.notes
    for collected in found.collected:
        gathering.add_collected(collected)
    for file in found.files:
        gathering.add_file(file)
    return gathering


def _add_terraform(found: Found, gathering: Gathering) -> None:
    for root in found.terraform:
        gathering.definitions.add_terraform(root)


def _rendered(found: Found, supplied: Supplied, gathering: Gathering, progress: Progress) -> _Renderings:
    if not found.charts and (
        supplied.helm_values or supplied.helm_set or supplied.helm_release or supplied.helm_namespace
    ):
        gathering.notes.append("The --helm options were not used, because no chart is among the paths.")
    if len(found.charts) > 1 and supplied.helm_release:
        raise InputError(
            f"--helm-release names one release, but {listing(map(str, found.charts))} are charts; give one"
        )
    if not found.charts and not found.kustomizations:
        return []
    version = Version.parse(supplied.version) if supplied.version else gathering.version
    return [
        *(
            render_kustomization(each, supplied.allow_remote, version, progress)
            for each in found.kustomizations
        ),
        *(render_chart(each, supplied, version, progress) for each in found.charts),
    ]
