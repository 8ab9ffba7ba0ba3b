"""Renders a kustomization with `kustomize build`.

Every file that the kustomization uses is checked and then copied into the sandbox, with text converted to
UTF-8. So Kustomize meets no URL that the user did not allow and no plugin, and the charts that it downloads
do not land in the user's folder.
"""

import json
import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from kube_rehearsal.documents.document import Document, parse_as_helm_does, read_bytes, read_text
from kube_rehearsal.documents.limits import MAX_DEPTH, TOO_DEEP
from kube_rehearsal.documents.places import Place
from kube_rehearsal.inputs.sources.objects import objects_in
from kube_rehearsal.inputs.sources.rendering import kustomization as fields
from kube_rehearsal.inputs.sources.rendering.chart_copies import copy_chart
from kube_rehearsal.inputs.sources.rendering.charts import is_chart
from kube_rehearsal.inputs.sources.rendering.helm import capability_flags
from kube_rehearsal.inputs.sources.rendering.kustomization import (
    FileReference,
    edited_kustomization,
    existing,
    kustomization_in,
    references,
)
from kube_rehearsal.inputs.sources.rendering.remote import chart_at, shown_address
from kube_rehearsal.inputs.sources.rendering.sandbox import RenderSandbox, open_sandbox
from kube_rehearsal.inputs.sources.rendering.source_types import (
    KustomizeSource,
    NotRenderedError,
    Rendering,
    RenderSettings,
)
from kube_rehearsal.inputs.sources.rendering.used_files import files_of_chart, refuse_outside
from kube_rehearsal.model.errors import InputError, Source
from kube_rehearsal.model.wording import listing

_BY_HAND = "render the tree yourself, and pass what `kustomize build` prints"
_REMOTE_ADVICE = "Pass --allow-remote to have it fetched."
_OLD_CHART_FIELD = "helmchartinflationgenerator"


def build(source: KustomizeSource, settings: RenderSettings) -> Rendering:
    """Run `kustomize build` on a copy of the folder."""
    folder = source.folder
    with open_sandbox(settings) as sandbox:
        tree = _Tree(sandbox, source.repository)
        if source.edits or source.resources is not None:
            tree.add_edited(folder, edited_kustomization(source))
        else:
            tree.add_kustomization(folder)
        try:
            documents = tree.build(folder)
        except InputError as error:
            # A patch fails if its target was in a remote resource.
            raise next(iter(tree.problems), error) from None
    # In a GitOps repository, another source may well use the other files.
    if unlisted := [] if source.repository else [str(it) for it in _yaml_files(folder) if not tree.holds(it)]:
        sandbox.notes.append(
            f"Passed over {listing(unlisted)}, which the kustomization in {folder} does not use."
        )
    objects = [item for each in documents for item in objects_in(each)]
    return Rendering(source, objects, notes=sandbox.notes, problems=tree.problems)


def post_render(
    documents: Sequence[Document], edits: Mapping[str, Any], settings: RenderSettings, name: str
) -> list[Document]:
    """Apply the patches and images of `edits` to objects, as Flux does to what Helm has rendered."""
    if not documents:
        return []
    with open_sandbox(settings) as sandbox:
        folder, source = sandbox.folder / "post-renderer", Source(name)
        kustomization = Document({**edits, "resources": ["all.json"]}, name, lambda _path: Place(1))
        if any(each.field in ("path", "paths") for each in references(kustomization)):
            raise InputError("a post-renderer's patch cannot name a file", source)
        bodies = [each.value for each in documents]
        sandbox.secrets.add_secret_fields([bodies, dict(edits)])
        sandbox.write(folder / "all.json", "\n---\n".join(map(json.dumps, bodies)).encode(), source)
        sandbox.write(folder / fields.NAMES[0], json.dumps(kustomization.value).encode(), source)
        return parse_as_helm_does(sandbox.render("kustomize", ["build", folder], source, folder), name)


class _Tree:
    """Copies a kustomization and all that it refers to into the sandbox, and runs Kustomize on the copy.

    Each file is copied to its absolute path under the sandbox, so relative references keep working.
    """

    def __init__(self, sandbox: RenderSandbox, repository: Path | None) -> None:
        self._sandbox, self._repository = sandbox, repository and repository.resolve()
        self._root = sandbox.folder / "tree"
        self._added: set[Path] = set()
        self._charts: set[Path] = set()
        self._needs_helm = False
        self.problems: list[NotRenderedError] = []

    def holds(self, file: Path) -> bool:
        return file.resolve() in self._added or not self._charts.isdisjoint(file.resolve().parents)

    def build(self, folder: Path) -> list[Document]:
        arguments: list[str | Path] = ["build", self._copy_of(folder.resolve())]
        if self._repository:
            # Flux allows any file of the repository, and `_add` refuses all others.
            arguments.append("--load-restrictor=LoadRestrictionsNone")
        if self._needs_helm:
            arguments += ["--enable-helm", f"--helm-command={self._sandbox.binary('helm')}"]
            arguments += capability_flags(self._sandbox.settings.version, "--helm-")
        rendered = self._sandbox.render("kustomize", arguments, Source(str(folder)), self._root)
        return parse_as_helm_does(rendered, f"{folder} (rendered)")

    def add_kustomization(self, folder: Path, depth: int = 0) -> None:
        if folder.resolve() in self._added:
            return
        self._added.add(folder.resolve())
        kustomization = kustomization_in(folder)
        if kustomization is None:
            cause = "a kustomization lists this folder, but it has no kustomization.yaml"
            raise InputError(cause, Source(str(folder)))
        if depth > MAX_DEPTH:
            raise kustomization.error((), TOO_DEEP)
        if self._out_of_reach(kustomization):
            self.add_edited(folder, kustomization, depth)
            return
        file = Path(kustomization.file)
        self._add_text(file, self._copy_of(folder.resolve()) / file.name)
        self._add_what_it_uses(kustomization, folder, depth)

    def add_edited(self, folder: Path, kustomization: Document, depth: int = 0) -> None:
        """Add a folder, with this kustomization in place of its own."""
        self._added.add(folder.resolve())
        for each in reversed(self._out_of_reach(kustomization)):
            del kustomization.part(*each.path[:-1]).value[each.path[-1]]
            cause = f"{kustomization.file} includes {shown_address(each.target)}"
            self.problems.append(NotRenderedError(cause, answer=_REMOTE_ADVICE))
        self._sandbox.secrets.add_secret_fields(kustomization.value)
        copy = self._copy_of(folder.resolve()) / fields.NAMES[0]
        self._sandbox.write(copy, json.dumps(kustomization.value).encode(), kustomization.source())
        self._add_what_it_uses(kustomization, folder, depth)

    def _out_of_reach(self, kustomization: Document) -> list[FileReference]:
        """Return the remote resources to leave out, so that a repository's own still render."""
        if self._sandbox.allow_remote or not self._repository:
            return []
        listed = (each for each in references(kustomization) if isinstance(each.path[-1], int))
        return [each for each in listed if each.is_remote and each.field in ("resources", "bases")]

    def _add_what_it_uses(self, document: Document, folder: Path, depth: int) -> None:
        for reference in references(document):
            if reference.is_remote:
                self._allow(
                    reference.holder, reference.path, f"is remote, at {shown_address(reference.target)}"
                )
            elif path := existing(folder, reference.target):
                self._add(reference, path, folder, depth)
            elif reference.field in fields.PLUGIN_FIELDS and ":" in reference.target:
                inline = parse_as_helm_does(reference.target, str(document.source(reference.path)))
                self._add_plugins(inline, folder, depth)
            elif reference.field in fields.BASE_FIELDS:
                if "." in reference.target.partition("/")[0].strip(".") and "/" in reference.target:
                    self._allow(document, reference.path, "is not a local file or folder, and may be remote")
                else:
                    refuse_outside(folder / reference.target, self._repository)
                    problem = f"names {shown_address(reference.target)}, which does not exist"
                    raise document.error(reference.path, problem)
            else:
                # It may be an inline patch, which can hold secrets like any file.
                with suppress(InputError):
                    patches = parse_as_helm_does(reference.target, "")
                    self._sandbox.secrets.add_secret_fields([each.value for each in patches])
        self._add_charts(document, folder)

    def _add(self, reference: FileReference, path: Path, folder: Path, depth: int) -> None:
        refuse_outside(path, self._repository)
        copy = self._copy_of(path.resolve())
        if path.is_dir():
            if reference.field not in (*fields.BASE_FIELDS, *fields.PLUGIN_FIELDS):
                return
            self.add_kustomization(path, depth + 1)
            # A folder may patch its plugins' configuration, so what it renders is what must be checked.
            documents = self.build(path) if reference.field in fields.PLUGIN_FIELDS else []
        elif not path.is_file():
            return
        elif reference.field in fields.DATA_FIELDS:
            documents = []
            self._add_data(path, copy, reference.field)
        else:
            documents = self._add_text(path, copy)
        self._link(self._copy_of(folder.resolve()) / reference.target, copy)
        if reference.field in fields.PLUGIN_FIELDS:
            self._add_plugins(documents, folder, depth)

    def _add_text(self, path: Path, copy: Path) -> list[Document]:
        text = read_text(path)
        documents = parse_as_helm_does(text, str(path))
        self._sandbox.secrets.add_secret_fields([each.value for each in documents])
        self._sandbox.write(copy, text.encode(), Source(str(path)))
        self._added.add(path.resolve())
        return documents

    def _add_data(self, path: Path, copy: Path, field: str) -> None:
        """Copy a file of a ConfigMap or Secret generator, and have its content hidden in error messages."""
        data = read_bytes(path) if field == "files" else read_text(path).encode()
        self._sandbox.secrets.add(data.decode(errors="replace"))
        if path.resolve() not in self._added:
            self._sandbox.write(copy, data, Source(str(path)))
        self._added.add(path.resolve())

    def _link(self, name: Path, copy: Path) -> None:
        """Recreate a symbolic link of the user's in the sandbox, by making `name` point to `copy`.

        Nothing is done if `name` exists, as it does where the user's path is no link, or if it is outside the
        copied tree.
        """
        link = Path(os.path.normpath(name))
        if link.parent.resolve().is_relative_to(self._root) and not os.path.lexists(link):
            self._sandbox.link(link, copy)

    def _add_plugins(self, documents: list[Document], folder: Path, depth: int) -> None:
        """Copy what built-in generators and transformers use, and refuse any that would run other code."""
        for plugin in (each for document in documents for each in objects_in(document)):
            is_function = "config.kubernetes.io/function" in str(plugin.value)
            if plugin.value.get("apiVersion") != "builtin" or is_function:
                raise plugin.error((), f"this is a plugin, and a rehearsal runs none; {_BY_HAND}")
            if depth > MAX_DEPTH:
                raise plugin.error((), TOO_DEEP)
            self._add_what_it_uses(plugin, folder, depth + 1)

    def _add_charts(self, document: Document, folder: Path) -> None:
        keys = {key.casefold(): key for key in document.value}
        if _OLD_CHART_FIELD in keys:
            raise document.error((keys[_OLD_CHART_FIELD],), "is obsolete; use helmCharts")
        if document.value.get("kind") == "HelmChartInflationGenerator":
            self._add_chart(document, _lowered(document.value), folder)
        charts = document.value.get(keys.get("helmcharts"))
        for index in range(len(charts)) if isinstance(charts, list) else ():
            homes = _lowered(document.value.get(keys.get("helmglobals")))
            self._add_chart(document.part(keys["helmcharts"], index), homes, folder)

    def _add_chart(self, entry: Document, homes: dict[str, str], folder: Path) -> None:
        """Copy the chart of a helmCharts entry to where Kustomize looks, so that it fetches none itself."""
        self._needs_helm = True
        stated = _lowered(entry.value)
        # Kustomize passes these to Helm as arguments, where a value like --post-renderer would run a command.
        for key in ("name", "releasename", "repo", "version"):
            if stated.get(key, "").startswith("-"):
                raise entry.error((), f"this chart's {key} begins with a dash")
        name, home = stated.get("name", ""), homes.get("charthome", "charts")
        if stated.get("repo") and stated.get("version"):
            home = f"{home}/{name}-{stated['version']}"
        copy = Path(os.path.normpath(self._copy_of(folder.resolve()) / home / name))
        if "confighome" in homes or not copy.resolve().is_relative_to(self._root):
            raise entry.error((), f"this chart has a configHome, or a chartHome outside the tree; {_BY_HAND}")
        if (chart := existing(folder, f"{home}/{name}")) and is_chart(chart):
            files_of_chart(chart, self._repository)
            if chart.resolve() not in self._charts or not is_chart(copy):
                copy_chart(chart, copy, self._sandbox)
            self._charts.add(chart.resolve())
        elif stated.get("repo"):
            version = entry.spelling(("version",)) or stated.get("version", "")
            remote = chart_at(stated["repo"], name, version, self._sandbox.settings, entry.source())
            if not is_chart(copy):
                copy_chart(remote, copy, self._sandbox)

    def _allow(self, document: Document, path: tuple[str | int, ...], problem: str) -> None:
        """Raise `problem` as an error unless the user passed --allow-remote."""
        if not self._sandbox.allow_remote:
            error = document.error(path, problem)
            raise NotRenderedError(error.cause, error.source, answer=_REMOTE_ADVICE)

    def _copy_of(self, resolved: Path) -> Path:
        return self._root.joinpath(*resolved.parts[1:])


def _lowered(value: object) -> dict[str, str]:
    """Return a mapping's non-empty fields as text, under keys in lower case."""
    pairs = value.items() if isinstance(value, dict) else ()
    return {key.casefold(): str(each) for key, each in pairs if each}


def _yaml_files(folder: Path) -> Iterator[Path]:
    for holder, folders, files in os.walk(folder):
        folders[:] = sorted(each for each in folders if not each.startswith("."))
        for name in sorted(files):
            if name.endswith((".yaml", ".yml")) and not name.startswith("."):
                yield Path(holder, name)
