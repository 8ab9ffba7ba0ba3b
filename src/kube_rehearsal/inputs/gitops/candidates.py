"""Lists the files, charts and kustomizations that might be read directly, and finds the deployers in them."""

import os
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from kube_rehearsal.documents.archives import Entry
from kube_rehearsal.documents.document import Document
from kube_rehearsal.inputs.file_contents import relevant_documents
from kube_rehearsal.inputs.gitops.deployers import (
    KUSTOMIZATION,
    Identity,
    deployer_kind,
    holds_a_deployer,
    identity_of,
)
from kube_rehearsal.inputs.sources.files import FoundInputs, InputFile
from kube_rehearsal.inputs.sources.objects import objects_in
from kube_rehearsal.inputs.sources.rendering.helm import source_from_flags
from kube_rehearsal.inputs.sources.rendering.render import render
from kube_rehearsal.inputs.sources.rendering.source_types import KustomizeSource, RenderSettings, RenderSource
from kube_rehearsal.inputs.sources.rendering.used_files import files_of
from kube_rehearsal.inputs.values.supplied import Supplied
from kube_rehearsal.model.errors import InputError
from kube_rehearsal.model.objects import dig


@dataclass(eq=False)
class Candidate:
    """A file, a chart or a kustomization that was named or found."""

    item: InputFile | Entry
    # It is resolved, as is `top`.
    path: Path
    # The folder that the user named and that it was found in, if it was not named itself.
    top: Path | None
    source: RenderSource | None = None
    # Its objects, if it has a deployer.
    objects: list[Document] = field(default_factory=list)
    # Whether it seems to have a deployer, and cannot be read.
    is_broken: bool = False

    @cached_property
    def deployers(self) -> dict[Identity, Document]:
        stated = (each for each in self.objects if not dig(each.value, "metadata", "uid"))
        return {identity_of(each.value): each for each in stated if deployer_kind(each.value)}

    @cached_property
    def files(self) -> set[Path]:
        with suppress(InputError, OSError):
            if self.source and (files := set(filter(Path.is_file, files_of(self.source)))):
                return files
        return {self.path}

    @property
    def kinds(self) -> set[str]:
        return {kind for _, kind, _, _ in self.deployers}

    @property
    def may_be_flux(self) -> bool:
        return KUSTOMIZATION in self.kinds or self.is_broken

    @property
    def folder(self) -> Path:
        return self.path if self.path.is_dir() else self.path.parent

    @property
    def folders_from_top(self) -> list[Path]:
        """The folders from the one that the user named down to its own."""
        folders = (*reversed(self.folder.parents), self.folder)
        return [each for each in folders if self.top and each.is_relative_to(self.top)]


def candidates_in(found: FoundInputs, supplied: Supplied, settings: RenderSettings) -> Iterator[Candidate]:
    named = {each.resolve() for each in found.named}

    def candidate(item: InputFile | Entry, path: Path) -> Candidate:
        whole = path.resolve()
        top = None if whole in named else next((each for each in whole.parents if each in named), None)
        made = Candidate(item, whole, top)
        try:
            if not isinstance(item, InputFile):
                made.source = (
                    source_from_flags(path, supplied) if item in found.charts else KustomizeSource(path)
                )
        except InputError:
            return made
        try:
            made.objects = _objects_if_it_deploys(made, settings)
        except InputError:
            # If it turns out to be needed, it is read again and the error is reported.
            made.is_broken = True
        return made

    # Standard input, a pipe and a file in an archive have no place in a repository.
    files = ((each, Path(str(each.entry))) for each in found.files)
    yield from (candidate(file, path) for file, path in files if path.is_file())
    yield from (
        candidate(each, each) for each in (*found.kustomizations, *found.charts) if isinstance(each, Path)
    )


def files_with_deployers(top: Path, found: FoundInputs) -> Iterator[Path]:
    """Yield every file below a folder that may hold a deployer, also inside kustomizations."""
    for holder, folders, names in os.walk(top):
        folders[:] = [it for it in folders if it[0] != "." and not found.is_left_out(Path(holder, it))]
        files = (Path(holder, each) for each in names)
        yield from (each for each in files if holds_a_deployer(each) and not found.is_left_out(each))


def _objects_if_it_deploys(candidate: Candidate, settings: RenderSettings) -> list[Document]:
    if not any(map(holds_a_deployer, candidate.files)):
        return []
    if isinstance(candidate.item, InputFile):
        return [each for document in relevant_documents(candidate.item) for each in objects_in(document)]
    return list(render(candidate.source, settings).documents) if candidate.source else []
