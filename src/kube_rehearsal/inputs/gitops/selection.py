"""Decides which of the files that were found a cluster starts from.

In a folder whose Applications or Flux Kustomizations deploy files of their own repository, those objects
decide. Only the ones that nothing else deploys are read directly, with the files beside them, and the rest is
rendered as they say. Node groups and dumps are read wherever they are.
"""

import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from kube_rehearsal.documents import limits
from kube_rehearsal.documents.archives import content
from kube_rehearsal.documents.document import Document
from kube_rehearsal.inputs.file_contents import relevant_documents
from kube_rehearsal.inputs.gitops import environments
from kube_rehearsal.inputs.gitops.candidates import Candidate, candidates_in, files_with_deployers
from kube_rehearsal.inputs.gitops.deployers import HELM_RELEASE
from kube_rehearsal.inputs.gitops.environments import flux_folder
from kube_rehearsal.inputs.gitops.following import follow, too_many_deployers
from kube_rehearsal.inputs.gitops.one_deployer import Context, Followed
from kube_rehearsal.inputs.gitops.repositories import Repositories
from kube_rehearsal.inputs.gitops.starts import Usage
from kube_rehearsal.inputs.nodegroups.reader import is_definition
from kube_rehearsal.inputs.sources.files import FoundInputs, InputFile
from kube_rehearsal.inputs.sources.rendering.source_types import RenderSettings
from kube_rehearsal.inputs.sources.snapshot_file import is_snapshot
from kube_rehearsal.inputs.values.supplied import Supplied
from kube_rehearsal.model.errors import InputError, Source
from kube_rehearsal.model.objects import dig, listed
from kube_rehearsal.model.progress import Progress
from kube_rehearsal.model.version import Version
from kube_rehearsal.model.version_changes.table import NEWEST

_ABOUT_THE_CLUSTER = re.compile(
    rb"ClusterDefinition|RehearsalSnapshot|eksctl\.io/|kubeletVersion|terraform_version"
)


@dataclass(frozen=True)
class Selection:
    """Holds what is read of the paths, and what is not. Its own paths are resolved."""

    # What is read directly.
    found: FoundInputs
    # The files of which only node groups and dumps are read.
    other_files: Sequence[InputFile]
    # The files and folders whose deployers nothing else deploys.
    starts: Sequence[Path]
    # The files, charts and kustomizations that no deployer of any environment was seen to use.
    unused: Sequence[Path]
    # The files with deployers that none was seen to use, also inside kustomizations.
    idle: Sequence[Path]
    # What the user named, and is left to the deployers that use it.
    named: Sequence[Path]
    # The folders of all environments, those of the ones that were not chosen, and the names of all.
    environment_folders: set[Path]
    other_environments: set[Path]
    environments: set[str]
    # The starts of each environment that was not chosen, and that may yet run in the same cluster.
    undecided: Mapping[str, Sequence[Path]]
    # The deployers that deploy the start that they are in, with their sources. Only what they render is read.
    self_deployers: Sequence[Document]
    # The keys of the git addresses that the deployers of any environment use.
    addresses: set[str]


def select_inputs(found: FoundInputs, supplied: Supplied, progress: Progress) -> Selection:
    """Leave out what a deployer renders, what none deploys, and the environments that were not chosen."""
    version = Version.parse(supplied.version) if supplied.version else Version(NEWEST)
    settings = RenderSettings(supplied.allow_remote, version, supplied.local_sources, progress)
    candidates = _refusing_too_many(candidates_in(found, supplied, settings))
    deploying = [each for each in candidates if each.deployers or each.is_broken]
    # Nothing is fetched for an environment that may not be the chosen one.
    settings = replace(settings, allow_remote=False)
    repositories = Repositories([each.path for each in deploying], found.named, settings)
    context = Context(repositories, settings, supplied, found.is_left_out)
    followed: list[Followed] = []
    for _, group in sorted(environments.by_environment_folder(deploying).items(), key=lambda it: not it[0]):
        followed += follow([each for candidate in group for each in candidate.objects], context).met
    usage = Usage(deploying, followed)
    starts, used = usage.starts, usage.used

    groups = environments.environments_of(starts)
    chosen = environments.choose(groups, supplied.environments)
    own = {each for name in chosen for each in groups[name]}
    others = {each for group in groups.values() for each in group} - own
    places = [*(each.path for each in candidates), *(each.folder.resolve() for each in found.terraform)]
    all_folders = environments.environment_folders(places, found.named)
    rivals = environments.beside_the_wanted(all_folders, supplied.environments)
    rivals |= set(filter(None, map(environments.environment_folder, others)))
    others |= {each for each in candidates if each.top and _is_in(each.path, rivals)}
    starts = [each for each in starts if each not in others]

    # Where deployers only bring what is kept elsewhere, the manifests around them are applied in another way.
    folders = (folder for each in followed if each.kind != HELM_RELEASE for folder in each.folders)
    deploys_own_files = any(map(repositories.is_own, folders))
    deciding = {each.top or each.path for each in starts if deploys_own_files or flux_folder(each)}
    beside = {each.path.parent for each in starts if isinstance(each.item, InputFile)}
    whole = set(filter(None, map(flux_folder, starts)))
    # The --helm flags say how a chart is installed, whatever it says of itself.
    has_flags = supplied.helm_values or supplied.helm_set
    self_deployers = {
        each: [] if has_flags and each.item in found.charts else usage.self_deployers(each) for each in starts
    }

    def is_applied(candidate: Candidate) -> bool:
        if candidate in self_deployers:
            return not self_deployers[candidate]
        if candidate.path in used:
            return False
        is_beside = isinstance(candidate.item, InputFile) and candidate.path.parent in beside
        return candidate.top not in deciding or is_beside or _is_in(candidate.path, whole)

    passed_over = [each for each in candidates if each not in others and not is_applied(each)]
    kept = set(candidates) - set(passed_over)
    known = used.union(*(each.files for each in kept)) if deciding else used
    with_deployers = {each for top in deciding for each in files_with_deployers(top, found)}
    return Selection(
        found=_without(found, {id(each.item) for each in (*passed_over, *others)}, rivals),
        other_files=[each.item for each in passed_over if isinstance(each.item, InputFile)],
        starts=[each.path for each in starts],
        unused=[each.path for each in passed_over if not usage.is_deployed(each)],
        idle=sorted(each for each in with_deployers - known if not _is_in(each, rivals)),
        named=[each.path for each in passed_over if not each.top],
        environment_folders=all_folders,
        other_environments=rivals,
        environments={*groups, *(each.name for each in all_folders)},
        undecided={name: [it.path for it in groups[name]] for name in environments.undecided(groups, chosen)},
        self_deployers=[each for documents in self_deployers.values() for each in documents],
        addresses=repositories.addresses,
    )


def documents_about_the_cluster(file: InputFile) -> list[Document]:
    """Return the node groups, snapshots and dumps in a file whose manifests are not read."""
    try:
        documents = relevant_documents(file)
    except InputError:
        if _ABOUT_THE_CLUSTER.search(content(file.entry)):
            raise
        return []
    # A dump has nodes, or a list of objects that have a uid.
    is_dump = any(
        dig(each, "kind") == "Node" or (each is not document.value and dig(each, "metadata", "uid"))
        for document in documents
        for each in (document.value, *listed(document.value, "items"))
    )
    return [each for each in documents if is_dump or is_snapshot(each) or is_definition(each)]


def _refusing_too_many(candidates: Iterable[Candidate]) -> list[Candidate]:
    """List the candidates, and stop reading them once one environment has too many deployers."""
    found, counts = [], Counter[Path | None]()
    for each in candidates:
        found.append(each)
        if each.deployers:
            counts[folder := environments.environment_folder(each)] += len(each.deployers)
            if counts[folder] > limits.MAX_APPLICATIONS:
                raise too_many_deployers(Source(str(each.top or each.path)))
    return found


def _is_in(path: Path, folders: set[Path]) -> bool:
    return bool(folders) and not folders.isdisjoint((path, *path.parents))


def _without(found: FoundInputs, dropped: set[int], folders: set[Path]) -> FoundInputs:
    return replace(
        found,
        files=[each for each in found.files if id(each) not in dropped],
        charts=[each for each in found.charts if id(each) not in dropped],
        kustomizations=[each for each in found.kustomizations if id(each) not in dropped],
        terraform=[each for each in found.terraform if not _is_in(each.folder.resolve(), folders)],
    )
