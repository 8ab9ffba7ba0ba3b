"""Render a kustomization with Kustomize.

It works on a copy that holds just the files that were checked, as UTF-8. So it finds no address that the user
did not allow, and the charts that it downloads do not land in the user's folder.
"""

import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from kube_rehearsal.binaries.addresses import without_passwords
from kube_rehearsal.documents.document import Document, parse_as_helm_does, read_bytes, read_text
from kube_rehearsal.documents.places import MAX_DEPTH, TOO_DEEP
from kube_rehearsal.inputs.objects import objects_in
from kube_rehearsal.inputs.rendering import kustomization as fields
from kube_rehearsal.inputs.rendering.chart_copy import copy_chart, is_chart
from kube_rehearsal.inputs.rendering.helm import served_kinds
from kube_rehearsal.inputs.rendering.kustomization import Reference, existing, kustomization_in, references
from kube_rehearsal.inputs.rendering.running import REMOTE_ADVICE, Workshop, workshop
from kube_rehearsal.model.errors import InputError, Source
from kube_rehearsal.model.progress import Progress
from kube_rehearsal.model.version import Version
from kube_rehearsal.model.wording import listing

_BY_HAND = "render the tree yourself, and pass what `kustomize build` prints"
_OLD_CHART_FIELD = "helmchartinflationgenerator"


def render_kustomization(
    folder: Path, allow_remote: bool, version: Version | None, progress: Progress
) -> tuple[list[Document], list[str]]:
    with workshop(allow_remote, progress) as shop:
        tree = _Tree(shop, version)
        tree.add_kustomization(folder)
        documents = tree.build(folder)
    if unlisted := [str(each) for each in _yaml_files(folder) if not tree.holds(each)]:
        shop.notes.append(
            f"Passed over {listing(unlisted)}, which the kustomization in {folder} does not use."
        )
    return documents, shop.notes


class _Tree:
    def __init__(self, shop: Workshop, version: Version | None) -> None:
        self._shop, self._version = shop, version
        self._root = shop.folder / "tree"
        self._added: set[Path] = set()
        self._charts: set[Path] = set()
        self._needs_helm = False

    def holds(self, file: Path) -> bool:
        return file.resolve() in self._added or not self._charts.isdisjoint(file.resolve().parents)

    def build(self, folder: Path) -> list[Document]:
        arguments: list[str | Path] = ["build", self._copy_of(folder.resolve())]
        if self._needs_helm:
            arguments += ["--enable-helm", f"--helm-command={self._shop.program('helm')}"]
            arguments += [f"--helm-api-versions={each}" for each in served_kinds(self._version)]
            if version := self._version:
                arguments.append(f"--helm-kube-version={version.any_patch()}.{version.patch or 0}")
        rendered = self._shop.run("kustomize", arguments, Source(str(folder)), self._root)
        return parse_as_helm_does(rendered, f"{folder} (rendered)")

    def add_kustomization(self, folder: Path, depth: int = 0) -> None:
        if folder.resolve() in self._added:
            return
        self._added.add(folder.resolve())
        kustomization = kustomization_in(folder)
        if kustomization is None:
            raise InputError(
                "a kustomization lists this folder, but it has no kustomization.yaml", Source(str(folder))
            )
        if depth > MAX_DEPTH:
            raise kustomization.error((), TOO_DEEP)
        file = Path(kustomization.file)
        self._add_text(file, self._copy_of(folder.resolve()) / file.name)
        self._add_what_it_uses(kustomization, folder, depth)

    def _add_what_it_uses(self, document: Document, folder: Path, depth: int) -> None:
        for reference in references(document):
            if reference.is_remote:
                self._allow(reference.holder, reference.path, f"is remote, at {_address(reference.target)}")
            elif path := existing(folder, reference.target):
                self._add(reference, path, folder, depth)
            elif reference.field in fields.PLUGIN_FIELDS and ":" in reference.target:
                written_out = parse_as_helm_does(reference.target, str(document.source(reference.path)))
                self._add_plugins(written_out, folder, depth)
            elif reference.field in fields.BASE_FIELDS:
                if "." in reference.target.partition("/")[0].strip(".") and "/" in reference.target:
                    self._allow(document, reference.path, "is not a local file or folder, and may be remote")
                else:
                    raise document.error(
                        reference.path, f"names {_address(reference.target)}, which does not exist"
                    )
            else:
                # It may be a patch that is written out.
                self._add_written_patch(reference.target)
        self._add_charts(document, folder)

    def _add_written_patch(self, patch: object) -> None:
        with suppress(InputError):
            self._shop.confidences.add_secret_fields(
                [each.value for each in parse_as_helm_does(str(patch), "")]
            )

    def _add(self, reference: Reference, path: Path, folder: Path, depth: int) -> None:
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
        self._shop.confidences.add_secret_fields([each.value for each in documents])
        self._shop.write(copy, text.encode(), Source(str(path)))
        self._added.add(path.resolve())
        return documents

    def _add_data(self, path: Path, copy: Path, field: str) -> None:
        data = read_bytes(path) if field == "files" else read_text(path).encode()
        self._shop.confidences.add(data.decode(errors="replace"))
        if path.resolve() not in self._added:
            self._shop.write(copy, data, Source(str(path)))
        self._added.add(path.resolve())

    def _link(self, name: Path, copy: Path) -> None:
        """Where the user has a symbolic link, the copy has one too."""
        link = Path(os.path.normpath(name))
        if link.parent.resolve().is_relative_to(self._root) and not os.path.lexists(link):
            link.parent.mkdir(parents=True, exist_ok=True)
            link.symlink_to(copy)

    def _add_plugins(self, documents: list[Document], folder: Path, depth: int) -> None:
        for plugin in (each for document in documents for each in objects_in(document)):
            if plugin.value.get("apiVersion") != "builtin" or "config.kubernetes.io/function" in str(
                plugin.value
            ):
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
        self._needs_helm = True
        stated = _lowered(entry.value)
        # Kustomize hands these to Helm as arguments, and --post-renderer runs a program.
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
            if chart.resolve() not in self._charts or not is_chart(copy):
                copy_chart(chart, copy, self._shop)
            self._charts.add(chart.resolve())
        elif stated.get("repo"):
            self._allow(entry, (), f"the chart {name} is remote, at {_address(stated['repo'])}")

    def _allow(self, document: Document, path: tuple[str | int, ...], problem: str) -> None:
        if not self._shop.allow_remote:
            raise document.error(path, f"{problem}; {REMOTE_ADVICE}")

    def _copy_of(self, resolved: Path) -> Path:
        return self._root.joinpath(*resolved.parts[1:])


def _lowered(value: object) -> dict[str, str]:
    return (
        {key.casefold(): str(each) for key, each in value.items() if each} if isinstance(value, dict) else {}
    )


def _address(target: str) -> str:
    """A query may hold a token."""
    return without_passwords(target).partition("?")[0].partition("\n")[0][:200]


def _yaml_files(folder: Path) -> Iterator[Path]:
    for holder, folders, files in os.walk(folder):
        folders[:] = sorted(each for each in folders if not each.startswith("."))
        yield from (
            Path(holder, each)
            for each in sorted(files)
            if each.endswith((".yaml", ".yml")) and each[0] != "."
        )
