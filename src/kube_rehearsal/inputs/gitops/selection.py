"""Decides which of the files that were found a cluster starts from.

In a folder whose Applications or Flux Kustomizations deploy files of their own repository, those objects
decide. Only the ones that nothing else deploys are read directly, with the files beside them, and the rest is
rendered as they say. Node groups and dumps are read wherever they are.
"""

import os
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

from kube_rehearsal.documents.archives import Entry, content
from kube_rehearsal.documents.document import Document
from kube_rehearsal.inputs.file_contents import relevant_documents
from kube_rehearsal.inputs.gitops.deployers import (
    HELM_RELEASE,
    KUSTOMIZATION,
    Identity,
    deployer_kind,
    identity_of,
)
from kube_rehearsal.inputs.gitops.following import Followed, Follower, holds_a_deployer
from kube_rehearsal.inputs.gitops.known_objects import listed
from kube_rehearsal.inputs.gitops.repositories import Repositories
from kube_rehearsal.inputs.nodegroups.reader import is_definition
from kube_rehearsal.inputs.sources.files import FoundInputs, InputFile
from kube_rehearsal.inputs.sources.objects import objects_in
from kube_rehearsal.inputs.sources.rendering.helm import source_from_flags
from kube_rehearsal.inputs.sources.rendering.render import render
from kube_rehearsal.inputs.sources.rendering.source_types import KustomizeSource, RenderSettings, RenderSource
from kube_rehearsal.inputs.sources.rendering.used_files import files_of
from kube_rehearsal.inputs.sources.snapshot_file import is_snapshot
from kube_rehearsal.inputs.values.supplied import Supplied
from kube_rehearsal.model.errors import InputError
from kube_rehearsal.model.objects import dig
from kube_rehearsal.model.progress import Progress
from kube_rehearsal.model.version import Version
from kube_rehearsal.model.version_changes.table import NEWEST
from kube_rehearsal.model.wording import listing

# Each folder in one of these is taken to be a cluster or an environment.
_HOLDS_ENVIRONMENTS = re.compile(r"clusters|environments|envs?|overlays")
_ABOUT_THE_CLUSTER = re.compile(
    rb"ClusterDefinition|RehearsalSnapshot|eksctl\.io/|kubeletVersion|terraform_version"
)


@dataclass(frozen=True)
class Selection:
    # What is read directly.
    found: FoundInputs
    # The files of which only node groups and dumps are read.
    other_files: Sequence[InputFile] = ()
    # The files and folders whose deployers nothing else deploys.
    starts: Sequence[Path] = ()
    # The files, charts and kustomizations that no deployer of any environment was seen to use.
    unused: Sequence[Path] = ()
    # The files with deployers that are not used either, wherever they are.
    idle: Sequence[Path] = ()
    # The names that --environment could take.
    environments: frozenset[str] = frozenset()


@dataclass(eq=False)
class _Unit:
    """A file, a chart or a kustomization that was found, and that might be read directly."""

    item: InputFile | Entry
    path: Path
    # The folder that the user named and that it was found in, if it was not named itself.
    top: Path | None
    source: RenderSource | None = None
    objects: list[Document] = field(default_factory=list)

    @property
    def deployers(self) -> dict[Identity, Document]:
        stated = (each for each in self.objects if not dig(each.value, "metadata", "uid"))
        return {identity_of(each.value): each for each in stated if deployer_kind(each.value)}

    @property
    def kinds(self) -> set[str]:
        return {kind for _, kind, _, _ in self.deployers}

    @property
    def may_be_flux(self) -> bool:
        """Whether it has a Flux Kustomization, or could not be read."""
        return KUSTOMIZATION in self.kinds or not self.kinds

    @property
    def folder(self) -> Path:
        return self.path if self.source else self.path.parent


def select_inputs(found: FoundInputs, supplied: Supplied, progress: Progress) -> Selection:
    """Leave out what a deployer renders, what none deploys, and the environments that were not chosen."""
    version = Version.parse(supplied.version) if supplied.version else Version(NEWEST)
    settings = RenderSettings(supplied.allow_remote, version, supplied.local_sources, progress)
    units = list(_units_in(found, supplied))
    candidates = [each for each in units if _read_if_it_may_deploy(each, settings)]
    # Nothing is fetched for an environment that may not be the chosen one.
    settings = replace(settings, allow_remote=False)
    followed: list[Followed] = []
    repositories = Repositories([each.path for each in candidates], found.named, settings)
    for _, group in sorted(_by_environment(candidates).items(), key=lambda each: each[0] is None):
        follower = Follower(repositories, settings, supplied, found.is_left_out, None)
        followed += follower.follow([each for unit in group for each in unit.objects])
    used = {file for each in followed for file in each.files}
    starts = _starts_among(candidates, followed)
    # Where deployers only bring remote charts, the manifests around them are applied in some other way.
    deciding = {
        unit.top or unit.path
        for unit in starts
        if _flux_folder(unit) or any(it.folders and it.kind != HELM_RELEASE for it in followed)
    }
    environments = _environments_of(starts)
    chosen = _choose(environments, supplied.environments)
    others = [unit for name, group in environments.items() if name not in chosen for unit in group]
    starts = [each for each in starts if each not in others]
    beside = {each.path.parent for each in starts if not each.source}
    whole = set(filter(None, map(_flux_folder, starts)))

    def is_read(unit: _Unit) -> bool:
        if unit in starts or unit in others or unit.path in used:
            return unit in starts
        is_beside = not unit.source and unit.path.parent in beside
        return unit.top not in deciding or is_beside or not whole.isdisjoint(unit.path.parents)

    places = [*(each.path for each in units), *(each.folder.resolve() for each in found.terraform)]
    rivals = _rival_folders(places, found, supplied.environments)
    rivals |= {folder for each in others if (folder := _environment_folder(each))}
    dropped = {
        id(it.item): it
        for it in units
        if not is_read(it) or not rivals.isdisjoint((it.path, *it.path.parents))
    }
    own = [
        it for it in dropped.values() if it not in others and rivals.isdisjoint((it.path, *it.path.parents))
    ]
    read = [each for each in units if id(each.item) not in dropped or each in others]
    accounted = {file for each in read for file in _files_of(each)}
    reduced = replace(
        found,
        files=[each for each in found.files if id(each) not in dropped],
        charts=[each for each in found.charts if id(each) not in dropped],
        kustomizations=[each for each in found.kustomizations if id(each) not in dropped],
        terraform=[
            it
            for it in found.terraform
            if rivals.isdisjoint((it.folder.resolve(), *it.folder.resolve().parents))
        ],
    )
    return Selection(
        reduced,
        [each.item for each in own if isinstance(each.item, InputFile)],
        [each.path for each in starts],
        [each.path for each in own if not used.issuperset(_files_of(each))],
        sorted({file for top in deciding for file in _files_with_deployers(top, found)} - used - accounted),
        frozenset((*environments, *(it.name for each in places for it in _environment_folders(each, found)))),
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


def _units_in(found: FoundInputs, supplied: Supplied) -> Iterable[_Unit]:
    named = {each.resolve() for each in found.named}

    def unit(item: InputFile | Entry, path: Path, source: RenderSource | None = None) -> _Unit:
        whole = path.resolve()
        top = None if whole in named else next((each for each in whole.parents if each in named), None)
        return _Unit(item, whole, top, source)

    for file in found.files:
        # Standard input, a pipe and a file in an archive have no place in a repository.
        if Path(str(file.entry)).is_file():
            yield unit(file, Path(str(file.entry)))
    yield from (unit(each, each, KustomizeSource(each)) for each in found.kustomizations)
    for chart in (each for each in found.charts if isinstance(each, Path)):
        try:
            yield unit(chart, chart, source_from_flags(chart, supplied))
        except InputError:
            # If it is read after all, that reports the error.
            yield unit(chart, chart, KustomizeSource(chart))


def _read_if_it_may_deploy(unit: _Unit, settings: RenderSettings) -> bool:
    """Fill in the unit's objects, and return whether it has a deployer."""
    try:
        if isinstance(unit.item, InputFile):
            if holds_a_deployer(unit.path):
                unit.objects = [each for it in relevant_documents(unit.item) for each in objects_in(it)]
        elif unit.source and any(map(holds_a_deployer, _files_of(unit))):
            unit.objects = list(render(unit.source, settings).documents)
    except InputError:
        # It must not be lost for that. If no deployer uses it, it is read again and the error is reported.
        return True
    return bool(unit.deployers)


def _files_of(unit: _Unit) -> set[Path]:
    with suppress(InputError, OSError):
        if unit.source:
            return set(filter(Path.is_file, files_of(unit.source)))
    return {unit.path}


def _files_with_deployers(top: Path, found: FoundInputs) -> Iterator[Path]:
    for holder, folders, names in os.walk(top):
        folders[:] = [it for it in folders if it[0] != "." and not found.is_left_out(Path(holder, it))]
        files = (Path(holder, each) for each in names)
        yield from (each for each in files if holds_a_deployer(each) and not found.is_left_out(each))


def _starts_among(candidates: Sequence[_Unit], followed: Sequence[Followed]) -> list[_Unit]:
    """Return the units whose deployers no other deployer brings."""
    users: dict[Path, set[Identity]] = defaultdict(set)
    for each in followed:
        for file in each.files:
            users[file].add(identity_of(each.deployer.value))
    starts = [each for each in candidates if users[each.path] <= each.deployers.keys()]
    # A HelmRelease is no start, but is read like any manifest.
    starts = [each for each in starts if each.kinds != {HELM_RELEASE}]
    # Flux applies only what its cluster's folder leads to. Any other Kustomization is switched off.
    is_bootstrapped = any(map(_flux_folder, starts))
    for unit in [each for each in starts if each.may_be_flux and not _flux_folder(each)]:
        others = {identity for each in starts if each is not unit for identity in each.deployers}
        covered = {
            folder for it in followed if identity_of(it.deployer.value) in others for folder in it.folders
        }
        if unit.top and (is_bootstrapped or not covered.isdisjoint(unit.path.parents)):
            starts.remove(unit)
    return starts


def _below_top(unit: _Unit) -> list[Path]:
    """Return the folders from the one that the user named down to the unit's own."""
    top = unit.top
    return [
        each for each in (*reversed(unit.folder.parents), unit.folder) if top and each.is_relative_to(top)
    ]


def _flux_folder(unit: _Unit) -> Path | None:
    """Return the folder that Flux was bootstrapped with, if the unit is in one. Flux applies all of it."""
    if not unit.may_be_flux:
        return None
    folders = _below_top(unit)
    bootstrapped = (each for each in folders if any((each / "flux-system").glob("gotk-*.yaml")))
    return next(bootstrapped, next((each for each in folders if each.parent.name == "clusters"), None))


def _environment_folder(unit: _Unit) -> Path | None:
    by_name = (each for each in _below_top(unit)[1:] if _HOLDS_ENVIRONMENTS.fullmatch(each.parent.name))
    return _flux_folder(unit) or next(by_name, None)


def _by_environment(units: Sequence[_Unit]) -> dict[Path | None, list[_Unit]]:
    groups = defaultdict(list)
    for each in units:
        groups[_environment_folder(each)].append(each)
    return groups


def _environments_of(starts: Sequence[_Unit]) -> dict[str, list[_Unit]]:
    """Group the starts by the name of their cluster or environment. Those that belong to all are left out."""
    groups = _by_environment(starts)
    common = [each for each in groups.pop(None, []) if each.top]
    by_identity: dict[Identity, list[_Unit]] = defaultdict(list)
    for unit in common:
        for identity in unit.deployers:
            by_identity[identity].append(unit)
    # One cluster cannot have two different objects of the same name.
    for identity, same in by_identity.items():
        if any(each.deployers[identity].value != same[0].deployers[identity].value for each in same):
            is_by_folder = len({each.folder for each in same}) == len(same)
            for each in same:
                place = each.folder if is_by_folder else each.path
                groups[place] = [it for it in common if place in (it.folder, it.path)]
    places = [each for each in groups if each]
    names = [each.name if each.is_dir() else each.stem for each in places]
    is_unique = {name: names.count(name) == 1 for name in names}
    # Folders of one name, such as apps/envs/prod and infra/envs/prod, are parts of one environment.
    named: dict[str, list[_Unit]] = defaultdict(list)
    for place, name in zip(places, names, strict=True):
        is_cluster = any(map(_flux_folder, groups[place]))
        named[name if is_unique[name] or not is_cluster else f"{place.parent.name}/{name}"] += groups[place]
    return named


def _choose(environments: dict[str, list[_Unit]], wanted: Sequence[str]) -> list[str]:
    chosen = [each for each in environments if each in wanted]
    if not chosen and len(environments) > 1:
        raise InputError(
            f"the repository has the clusters or environments {listing(sorted(environments), most=50)}; "
            "name one with --environment"
        )
    return chosen or list(environments)


def _environment_folders(path: Path, found: FoundInputs) -> list[Path]:
    named = [each.resolve() for each in found.named]
    folders = (each for each in (path, *path.parents) if _HOLDS_ENVIRONMENTS.fullmatch(each.parent.name))
    return [each for each in folders if any(each.parent.is_relative_to(top) for top in named)]


def _rival_folders(places: Iterable[Path], found: FoundInputs, wanted: Sequence[str]) -> set[Path]:
    """Return the folders of the other environments beside a wanted one, such as envs/dev beside envs/prod."""
    folders = {each for place in places for each in _environment_folders(place, found)} if wanted else set()
    parents = {each.parent for each in folders if each.name in wanted}
    return {each for each in folders if each.parent in parents and each.name not in wanted and each.is_dir()}
