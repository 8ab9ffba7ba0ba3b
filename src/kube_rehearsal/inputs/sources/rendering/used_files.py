"""Lists the files that rendering a source would read, and refuses one that lies outside its repository."""

import os
from pathlib import Path

from kube_rehearsal.documents.document import Document
from kube_rehearsal.inputs.sources.rendering.charts import is_chart, local_dependencies
from kube_rehearsal.inputs.sources.rendering.kustomization import (
    edited_kustomization,
    existing,
    kustomization_in,
    references,
)
from kube_rehearsal.inputs.sources.rendering.source_types import (
    DirectorySource,
    HelmSource,
    KustomizeSource,
    RenderSource,
    RepositoryError,
)


def folder_of(source: RenderSource) -> Path | None:
    """Return the folder that a source is rendered from. A packaged chart has none."""
    folder = source.chart if isinstance(source, HelmSource) else source.folder
    return folder if isinstance(folder, Path) else None


def files_of(source: RenderSource, repository: Path | None = None) -> set[Path]:
    """Return the resolved files of a source, and the folders of the charts and kustomizations among them."""
    match source:
        case HelmSource():
            files = {each.file.resolve() for each in source.values if each.file}
            return files | (
                files_of_chart(source.chart, repository) if isinstance(source.chart, Path) else set()
            )
        case KustomizeSource():
            files = set() if source.resources is not None else {source.folder.resolve()}
            _add_references(edited_kustomization(source), source.folder, repository, files)
            return files
        case DirectorySource():
            return {refuse_outside(each, repository) for each in source.files}


def files_of_chart(chart: Path, repository: Path | None) -> set[Path]:
    found, pending = set[Path](), [chart]
    while pending:
        if (folder := refuse_outside(pending.pop(), repository)) in found:
            continue
        found.add(folder)
        for holder, folders, files in os.walk(folder):
            folders[:] = [each for each in folders if not each.startswith(".")]
            found.update(refuse_outside(Path(holder, each), repository) for each in files)
            pending += (
                path for each in folders if (path := Path(holder, each)).is_symlink() or is_chart(path)
            )
        pending += local_dependencies(folder) if is_chart(folder) else ()
    return found


def refuse_outside(path: Path, repository: Path | None) -> Path:
    """Return the resolved path, unless `..` or a symbolic link leads it out of the repository."""
    resolved = Path(os.path.realpath(path))
    if repository and not resolved.is_relative_to(repository.resolve()):
        raise RepositoryError(f"the path {path} leaves the repository")
    return resolved


def _add_references(kustomization: Document, folder: Path, repository: Path | None, found: set[Path]) -> None:
    pending = [(kustomization, folder)]
    while pending:
        document, holder = pending.pop()
        for path in filter(None, (existing(holder, each.target) for each in references(document))):
            if (resolved := refuse_outside(path, repository)) not in found:
                found.add(resolved)
                inner = kustomization_in(resolved) if resolved.is_dir() else None
                pending += [(inner, resolved)] if inner else []
