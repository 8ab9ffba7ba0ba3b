"""Lists the manifests that Argo CD and Flux take from a folder that is no chart or kustomization."""

import re
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from kube_rehearsal.documents.archives import content
from kube_rehearsal.inputs.file_contents import is_wholly_encrypted, relevant_documents
from kube_rehearsal.inputs.gitops.deployers import Plan, holds_a_deployer, may_run_pods
from kube_rehearsal.inputs.gitops.globs import matches
from kube_rehearsal.inputs.nodegroups.reader import is_definition
from kube_rehearsal.inputs.sources.files import InputFile
from kube_rehearsal.inputs.sources.other_files import SOPS_PREFIX
from kube_rehearsal.inputs.sources.rendering.charts import is_chart
from kube_rehearsal.inputs.sources.rendering.kustomization import NAMES, kustomization_in
from kube_rehearsal.inputs.sources.rendering.source_types import NotRenderedError
from kube_rehearsal.inputs.sources.snapshot_file import is_snapshot

_SKIP_MARKER = b"+argocd:skip-file-rendering"
_SEEMS_A_SECRET = re.compile(r"(?i)secret|credential")


def directory_files(
    folder: Path, options: Any, is_left_out: Callable[[Path], bool], plan: Plan
) -> tuple[Path, ...]:
    """Return the files of an Argo CD directory source with these `options`."""

    def visit(holder: Path) -> Iterator[Path]:
        for each in _entries(holder, is_left_out):
            name = each.relative_to(folder).as_posix()
            if each.is_dir():
                yield from visit(each) if options.get("recurse") and not each.is_symlink() else ()
            elif _is_chosen(name, options.get("include"), options.get("exclude")):
                if each.suffix == ".jsonnet":
                    raise NotRenderedError(f"it has Jsonnet in {each}, which is not evaluated")
                is_data = each.suffix in (".yaml", ".yml", ".json") and each.name not in NAMES
                if is_data and _SKIP_MARKER not in content(each) and _holds_manifests(each, plan):
                    yield each

    return tuple(visit(folder))


def generated_resources(folder: Path, is_left_out: Callable[[Path], bool], plan: Plan) -> tuple[Path, ...]:
    """Return what Flux lists in the kustomization that it generates: manifests, and other kustomizations."""
    found: list[Path] = []
    for each in _entries(folder, is_left_out):
        if not each.is_dir():
            found += [each] if each.suffix in (".yaml", ".yml") and _holds_manifests(each, plan) else []
        elif kustomization_in(each):
            found.append(each)
        elif not (each.is_symlink() or is_chart(each)):
            found += generated_resources(each, is_left_out, plan)
    return tuple(found)


def _entries(folder: Path, is_left_out: Callable[[Path], bool]) -> list[Path]:
    visible = (each for each in folder.iterdir() if not each.name.startswith((".git", "._", ".#", ".sops")))
    return sorted(each for each in visible if each.exists() and not is_left_out(each))


def _is_chosen(name: str, include: str | None, exclude: str | None) -> bool:
    is_excluded = exclude and matches(exclude, name, separators=False)
    return not is_excluded and (not include or matches(include, name, separators=False))


def _holds_manifests(file: Path, plan: Plan) -> bool:
    """Tell whether a file has objects to apply. Snapshots and node groups are read elsewhere."""
    documents = relevant_documents(InputFile(file, named=False))
    # Both tools apply a file that a search of folders passes over as a patch, a template or encrypted.
    if not documents and is_wholly_encrypted(InputFile(file, named=False)):
        # SOPS leaves the keys readable, and `relevant_documents` refuses a workload by those.
        if not _SEEMS_A_SECRET.search(file.name) and SOPS_PREFIX.encode() not in content(file):
            answer = "Decrypt it, or --exclude it if it has no workload or PodDisruptionBudget."
            plan.problems.append(NotRenderedError(f"it applies {file}, which is encrypted", answer=answer))
    elif not documents and (may_run_pods(file) or holds_a_deployer(file)):
        cause = f"it applies {file}, which is a template or only a part of an object"
        answer = "Add the whole object to the paths, and --exclude that file."
        plan.problems.append(NotRenderedError(cause, answer=answer))
    return any(not (is_snapshot(each) or is_definition(each)) for each in documents)
