"""Decides which of the files that were found a cluster starts from.

In a folder whose Applications or Flux Kustomizations deploy files of their own repository, those objects
decide. Only the ones that nothing else deploys are read directly, with the files beside them, and the rest is
rendered as they say. Node groups and dumps are read wherever they are.
"""

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from kube_rehearsal.documents.archives import content
from kube_rehearsal.documents.document import Document
from kube_rehearsal.inputs.file_contents import relevant_documents
from kube_rehearsal.inputs.gitops import environments
from kube_rehearsal.inputs.gitops.candidates import Candidate, candidates_in, files_with_deployers
from kube_rehearsal.inputs.gitops.deployers import HELM_RELEASE, title_of
from kube_rehearsal.inputs.gitops.environments import flux_folder
from kube_rehearsal.inputs.gitops.following import Followed, Follower
from kube_rehearsal.inputs.gitops.known_objects import listed
from kube_rehearsal.inputs.gitops.repositories import Repositories
from kube_rehearsal.inputs.nodegroups.reader import is_definition
from kube_rehearsal.inputs.sources.files import FoundInputs, InputFile
from kube_rehearsal.inputs.sources.rendering.kustomization import NAMES
from kube_rehearsal.inputs.sources.rendering.source_types import RenderSettings
from kube_rehearsal.inputs.sources.snapshot_file import is_snapshot
from kube_rehearsal.inputs.values.supplied import Supplied
from kube_rehearsal.model.errors import InputError
from kube_rehearsal.model.objects import dig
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
    # The folders of all environments, those of the ones that were not chosen, and the names of all.
    environment_folders: set[Path]
    other_environments: set[Path]
    environments: set[str]


def select_inputs(found: FoundInputs, supplied: Supplied, progress: Progress) -> Selection:
    """Leave out what a deployer renders, what none deploys, and the environments that were not chosen."""
    version = Version.parse(supplied.version) if supplied.version else Version(NEWEST)
    settings = RenderSettings(supplied.allow_remote, version, supplied.local_sources, progress)
    candidates = list(candidates_in(found, supplied, settings))
    deploying = [each for each in candidates if each.deployers or each.is_broken]
    # Nothing is fetched for an environment that may not be the chosen one.
    settings = replace(settings, allow_remote=False)
    repositories = Repositories([each.path for each in deploying], found.named, settings)
    followed: list[Followed] = []
    for _, group in sorted(environments.by_environment_folder(deploying).items(), key=lambda it: not it[0]):
        follower = Follower(repositories, settings, supplied, found.is_left_out, None)
        followed += follower.follow([each for candidate in group for each in candidate.objects])
    used = {file for each in followed for file in each.files}
    starts = _starts_among(deploying, followed)
    # Where deployers only bring what is kept elsewhere, the manifests around them are applied in another way.
    folders = (folder for each in followed if each.kind != HELM_RELEASE for folder in each.folders)
    deploys_own_files = any(map(repositories.is_own, folders))
    deciding = {each.top or each.path for each in starts if deploys_own_files or flux_folder(each)}

    groups = environments.environments_of(starts)
    chosen = environments.choose(groups, supplied.environments)
    own = {each for name in chosen for each in groups[name]}
    others = {each for group in groups.values() for each in group} - own
    starts = [each for each in starts if each not in others]
    places = [*(each.path for each in candidates), *(each.folder.resolve() for each in found.terraform)]
    all_folders = environments.environment_folders(places, found.named)
    rivals = environments.beside_the_wanted(all_folders, supplied.environments)
    rivals |= set(filter(None, map(environments.environment_folder, others)))
    others |= {each for each in candidates if each.top and _is_in(each.path, rivals)}

    beside = {each.path.parent for each in starts if isinstance(each.item, InputFile)}
    whole = set(filter(None, map(flux_folder, starts)))

    def is_applied(candidate: Candidate) -> bool:
        if candidate in starts or candidate.path in used:
            return candidate in starts
        is_beside = isinstance(candidate.item, InputFile) and candidate.path.parent in beside
        return candidate.top not in deciding or is_beside or _is_in(candidate.path, whole)

    passed_over = [each for each in candidates if each not in others and not is_applied(each)]
    kept = set(candidates) - set(passed_over)
    known = used.union(*(each.files for each in kept)) if deciding else used
    return Selection(
        _without(found, {id(each.item) for each in (*passed_over, *others)}, rivals),
        [each.item for each in passed_over if isinstance(each.item, InputFile)],
        [each.path for each in starts],
        [each.path for each in passed_over if each.path not in used and not used.issuperset(each.files)],
        sorted(
            {it for top in deciding for it in files_with_deployers(top, found) if not _is_in(it, rivals)}
            - known
        ),
        all_folders,
        rivals,
        {*groups, *(each.name for each in all_folders)},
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


def _starts_among(deploying: Sequence[Candidate], followed: Sequence[Followed]) -> list[Candidate]:
    """Return the candidates whose deployers no other deployer brings."""
    # Deployers are compared by their titles, since one that deploys itself may get its namespace only then.
    users: dict[Path, set[str]] = defaultdict(set)
    for each in followed:
        for file in each.files:
            users[file].add(title_of(each.deployer.value))
    # A HelmRelease is no start, but is read like any manifest.
    possible = [each for each in deploying if each.kinds != {HELM_RELEASE}]
    starts = [each for each in possible if users[each.path] <= _titles([each])]
    starts = starts or sorted(possible, key=lambda each: len(each.path.parts))[:1]
    is_bootstrapped = any(flux_folder(each) for each in starts if not each.is_broken)
    for start in [each for each in starts if each.top and not flux_folder(each)]:
        # It is switched off if the cluster's folder does not lead to it, or a deployed folder leaves it out.
        own = _titles([start])
        covered = {it for each in followed if title_of(each.deployer.value) not in own for it in each.folders}
        left_out_by = [each for each in start.path.parents if each in covered]
        is_unlisted = any((folder / name).is_file() for folder in left_out_by for name in NAMES)
        is_off = is_unlisted or (start.may_be_flux and (is_bootstrapped or bool(left_out_by)))
        if is_off and len(starts) > 1:
            starts.remove(start)
    return starts


def _titles(candidates: Iterable[Candidate]) -> set[str]:
    return {title_of(each.value) for candidate in candidates for each in candidate.deployers.values()}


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
