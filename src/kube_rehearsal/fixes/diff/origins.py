"""Lists the changes to files that might make an edit to an object, wherever that object comes from.

It is recursive. A Helm value may be kept in a HelmRelease, that HelmRelease may come from a kustomization,
and that may be patched by a Flux Kustomization. Each step turns an edit to one object into edits to files, or
to the object that deploys it. Nothing here is certain: assembly.py tries each candidate.
"""

import itertools
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from kube_rehearsal.documents.document import Document, parse_as_helm_does, read_bytes
from kube_rehearsal.documents.places import FieldPath
from kube_rehearsal.fixes.changes import Addition, Edit, EditType, Objects, Ref, ref_of
from kube_rehearsal.fixes.diff.file_changes import (
    WHOLE_FILE,
    Candidate,
    FileChange,
    NewContent,
    apply_edits,
    in_file,
    objects_of,
    parsed,
    under,
    value_at,
)
from kube_rehearsal.fixes.diff.helm_values import ValueSearch, dotted
from kube_rehearsal.fixes.diff.overlays import Layer, Overlay, in_post_renderers, new_file_in
from kube_rehearsal.fixes.diff.repository import Repository
from kube_rehearsal.fixes.diff.variables import (
    flux_variable,
    parameter_of,
    setting_of_variable,
    settings_of_parameter,
)
from kube_rehearsal.inputs.gitops.deployers import APPLICATION, HELM_RELEASE, KUSTOMIZATION
from kube_rehearsal.inputs.prepare.field_copies import plain_copy
from kube_rehearsal.inputs.sources.cluster_info import text_without_logs
from kube_rehearsal.inputs.sources.rendering.render import render
from kube_rehearsal.inputs.sources.rendering.source_types import (
    HelmSource,
    KustomizeSource,
    Rendering,
    RenderSettings,
)
from kube_rehearsal.inputs.sources.snapshot_file import is_snapshot
from kube_rehearsal.model.errors import InputError
from kube_rehearsal.model.objects import dig, uid_of

MOST_CANDIDATES = 6
_MOST_LEVELS = 6
_EXTRA_OBJECTS = "extraObjects"
_EXTRA_TEMPLATE = NewContent(
    b"{{- range .Values.extraObjects }}\n---\n{{ toYaml . }}\n{{- end }}\n", "a template for extraObjects"
)
_Editor = Callable[[Sequence[Edit]], Sequence[Candidate]]


@dataclass(frozen=True)
class _ValuesPlace:
    """A place for a release's values, with those that it has, and the ways to edit them."""

    values: object
    edit: _Editor


class Origins:
    def __init__(
        self,
        objects: Objects,
        renderings: Sequence[Rendering],
        repository: Repository,
        settings: RenderSettings,
    ) -> None:
        self._objects, self._repository, self._settings = objects, repository, settings
        self._renderings = renderings
        self._rendering_of = {ref_of(it.value): each for each in renderings for it in each.documents}
        helm = [each.source for each in renderings if isinstance(each.source, HelmSource)]
        known = (
            *(each.deployer for each in renderings),
            *(values.holder for each in helm for values in each.values),
            *(document for each in renderings for document in each.documents),
        )
        self._documents = {ref_of(each.value): each for each in known if each}
        self._parsed: dict[Path, list[Document]] = {}
        self._level = 0
        # Each is a sentence on why some way was not open.
        self.obstacles: list[str] = []

    def candidates(self, edits: Sequence[Edit], additions: Sequence[Addition] = ()) -> list[Candidate]:
        """Return sets of changes to files, each of which may make all of these. The likeliest is first."""
        if self._level >= _MOST_LEVELS:
            return []
        added = {ref_of(each.body): each.beside for each in additions}
        by_origin: dict[object, tuple[list[Edit], list[Addition]]] = defaultdict(lambda: ([], []))
        for edit in edits:
            by_origin[self._origin(added.get(edit.target, edit.target))][0].append(edit)
        for addition in additions:
            by_origin[self._origin(addition.beside)][1].append(addition)
        self._level += 1
        try:
            return _combined(self._of_one_origin(*each) for each in by_origin.values())
        except InputError as error:
            self.obstacles.append(f"Its source could not be read again ({error}).")
            return []
        finally:
            self._level -= 1

    def _origin(self, ref: Ref) -> object:
        """Return what is changed as one: the object, or its Helm release, where a value may touch several."""
        rendering = self._rendering_of.get(ref)
        return id(rendering) if rendering and isinstance(rendering.source, HelmSource) else ref

    def _of_one_origin(self, edits: Sequence[Edit], additions: Sequence[Addition]) -> Iterable[Candidate]:
        ref = additions[0].beside if additions else edits[0].target
        rendering = self._rendering_of.get(ref)
        if rendering and isinstance(source := rendering.source, HelmSource):
            return self._in_release(rendering, source, edits, additions)
        if rendering and isinstance(source := rendering.source, KustomizeSource):
            return self._in_overlay(rendering, source, self._documents[ref], edits, additions)
        if rendering and rendering.deployer and rendering.source is None:
            return [] if additions else self._in_application_set(rendering, rendering.deployer, edits)
        return self._in_manifest(ref, rendering is not None, edits, additions)

    def _on(self, document: Document, prefix: FieldPath, edits: Sequence[Edit]) -> list[Candidate]:
        return self.candidates(
            [replace(each, target=ref_of(document.value)) for each in under(prefix, edits)]
        )

    def _in_manifest(
        self, ref: Ref, is_deployed: bool, edits: Sequence[Edit], additions: Sequence[Addition]
    ) -> Iterator[Candidate]:
        manifest = self._objects.get(ref)
        place = self._documents[ref].source() if ref in self._documents else manifest and manifest.source
        file = Path(place.file if place else "")
        if file not in self._parsed:
            is_text = file.is_file() and file.suffix not in (".gz", ".tgz", ".tar")
            text = text_without_logs(read_bytes(file), str(file)) if is_text else ""
            self._parsed[file] = parse_as_helm_does(text, str(file))
        documents = self._parsed[file]
        stated = [each for each in objects_of(documents) if _is_stated_as(each, ref)]
        if not stated or any(map(is_snapshot, documents)) or uid_of(stated[0].value):
            self.obstacles.append(
                f"{ref} is in a snapshot, a dump, an archive or a pipe, and in no manifest."
            )
        elif not (self._repository.is_own(file) if is_deployed else self._repository.holds(file)):
            self.obstacles.append(self._not_own(file))
        else:
            own = min(stated, key=lambda each: ref_of(each.value) != ref)
            changes = list(in_file(file, edits, ref_of(own.value)))
            # A JSON file holds only one value.
            is_full = own.is_json and any(own.value is each.value for each in documents)
            for body in (each.body for each in additions):
                if not dig(own.value, "metadata", "namespace"):
                    body = {**body, "metadata": {"name": body["metadata"]["name"]}}
                home = new_file_in(file.parent, body) if is_full else file.resolve()
                changes.append(FileChange(home, Addition(body, WHOLE_FILE)))
            yield tuple(changes)

    def _not_own(self, file: Path) -> str:
        why = (
            "other environments or releases use it too"
            if self._repository.holds(file)
            else "it is not kept in the repository"
        )
        return f"{self._repository.name_of(file)} was left alone, since {why}."

    def _in_overlay(
        self,
        rendering: Rendering,
        source: KustomizeSource,
        document: Document,
        edits: Sequence[Edit],
        additions: Sequence[Addition],
    ) -> Iterator[Candidate]:
        deployer, layer = rendering.deployer, None
        if deployer:
            is_flux = deployer.value["kind"] == KUSTOMIZATION
            start = ("spec",) if is_flux else (*_source_path(deployer, source.folder), "kustomize")
            layer = Layer(value_at(deployer.value, start), partial(self._on, deployer, start))
        overlay = Overlay(source, self._repository, layer)
        added = [
            [
                *overlay.ways_to_add(each.body, document.value),
                *(
                    self._beside(deployer, [each])
                    if deployer and deployer.value["kind"] == KUSTOMIZATION
                    else ()
                ),
            ]
            for each in additions
        ]
        if deployer and (variables := self._variables(deployer, source, document, edits)):
            rest = [each for at, each in enumerate(edits) if at not in variables]
            others = [overlay.ways_to_edit(document.value, rest)] if rest else []
            yield from _combined([self.candidates(list(variables.values())), *others, *added])[:2]
        yield from _combined([*([overlay.ways_to_edit(document.value, edits)] if edits else []), *added])
        self.obstacles.append(f"No change to {self._repository.name_of(source.folder)} alone gives it.")

    def _variables(
        self, deployer: Document, source: KustomizeSource, document: Document, edits: Sequence[Edit]
    ) -> dict[int, Edit]:
        """Map the index of each edit whose field is a Flux variable to the edit of that variable."""
        if not dig(deployer.value, "spec", "postBuild"):
            return {}
        built = (
            each
            for each in render(source, self._settings).documents
            if _is_stated_as(each, ref_of(document.value))
        )
        raw = next((each.value for each in built), None)
        plain = {ref: Document(it.body, "", document.locate) for ref, it in self._objects.items()}
        return {
            at: setting_of_variable(deployer, name, each.value, plain | self._documents)
            for at, each in enumerate(edits)
            if (name := flux_variable(raw, each))
        }

    def _beside(self, deployer: Document, additions: Sequence[Addition]) -> list[Candidate]:
        return self.candidates((), [replace(each, beside=ref_of(deployer.value)) for each in additions])

    def _in_application_set(
        self, rendering: Rendering, application_set: Document, edits: Sequence[Edit]
    ) -> list[Candidate]:
        application, ways, in_template = self._documents[edits[0].target].value, [], []
        for edit in edits:
            if name := parameter_of(application_set.value, edit):
                settings = settings_of_parameter(
                    application_set, application, name, edit, self._repository.root
                )
                found = (
                    [in_file(file, [it])] if file else self.candidates([it]) for file, it in settings[:3]
                )
                ways.append([each for some in found for each in some])
            else:
                in_template.append(edit)
        if in_template and len(rendering.documents) > 1:
            name = ref_of(application_set.value).name
            self.obstacles.append(
                f"The template of ApplicationSet {name} was left alone, since other Applications use it too."
            )
            return []
        return _combined(
            [*ways, *([self._on(application_set, ("spec", "template"), in_template)] if in_template else [])]
        )

    def _in_release(
        self, rendering: Rendering, source: HelmSource, edits: Sequence[Edit], additions: Sequence[Addition]
    ) -> Iterable[Candidate]:
        """Change the release's values, or a post-renderer's patch where that overrides them."""
        patched, rest = list[Edit](), list[Edit]()
        for edit in edits:
            known = self._documents.get(edit.target)
            own = in_post_renderers(source.post_renderers, known.value, edit) if known else []
            patched += own
            rest += [] if own else [edit]
        if not (patched and rendering.deployer):
            return self._in_values(rendering, source, edits, additions)
        in_release = [replace(it, path=(it.path[0], "kustomize", *it.path[1:])) for it in patched]
        ways = self._on(rendering.deployer, ("spec", "postRenderers"), in_release)
        if not (rest or additions):
            return ways
        post_renderers = plain_copy(list(source.post_renderers))
        apply_edits(post_renderers, patched)
        source = replace(source, post_renderers=tuple(post_renderers))
        return _combined([ways, self._in_values(rendering, source, rest, additions)])

    def _in_values(
        self, rendering: Rendering, source: HelmSource, edits: Sequence[Edit], additions: Sequence[Addition]
    ) -> Iterator[Candidate]:
        search, deployer = ValueSearch(source, self._settings), rendering.deployer
        if (found := search.find(edits, additions)) is None:
            self.obstacles.append(
                f"No value of the release {source.release} gives it, and nothing else with it."
            )
            return
        values, lacking = found
        store = partial(self._store, rendering, source, search.defaults)
        if not lacking:
            yield from store(values)
            return
        if deployer and deployer.value["kind"] == HELM_RELEASE:
            yield from _combined([store(values), self._beside(deployer, lacking)])[:2]
        if isinstance(source.chart, Path) and not search.has(_EXTRA_OBJECTS):
            template = (source.chart / "templates" / "extra-objects.yaml").resolve()
            # It renders nothing for the other releases of the chart.
            if self._repository.holds(template) and not template.exists():
                listed = (Edit(WHOLE_FILE, (_EXTRA_OBJECTS,), it.body, EditType.APPEND) for it in lacking)
                yield from (
                    (*each, FileChange(template, _EXTRA_TEMPLATE)) for each in store([*values, *listed])
                )
        self.obstacles.append(f"No value of the release {source.release} adds {ref_of(lacking[0].body)}.")

    def _store(
        self, rendering: Rendering, source: HelmSource, defaults: object, edits: Sequence[Edit]
    ) -> list[Candidate]:
        """List the ways to keep a release's new values. One that a later place states is changed there."""
        names = {each.partition("=")[0] for _, setting in source.parameters for each in setting.split(",")}
        ways = [self._in_parameter(rendering, source, each) for each in edits if dotted(each.path) in names]
        edits = [each for each in edits if dotted(each.path) not in names]
        places, preferred = self._values_places(rendering, source, defaults)

        def stating(edit: Edit) -> list[int]:
            return [at for at, each in enumerate(places) if value_at(each.values, edit.path) is not None]

        def kept_in(home: int) -> list[Candidate]:
            by_place: dict[int, list[Edit]] = defaultdict(list)
            for edit in edits:
                at = max([home, *stating(edit)])
                is_below = any(each < at for each in stating(edit))
                if edit.how is EditType.DROP and is_below:
                    edit = replace(edit, value=None, how=EditType.SET)
                by_place[at].append(edit)
            return _combined(places[at].edit(own) for at, own in by_place.items())

        # Values that an object keeps are changed where they are, and otherwise the last file is.
        held = [
            at
            for each in edits
            for at in stating(each)[-1:]
            if 0 < at <= len(source.values) and source.values[at - 1].holder
        ]
        stored = itertools.chain.from_iterable(map(kept_in, dict.fromkeys((*held, *preferred))))
        return _combined([*ways, stored] if edits else ways)

    def _values_places(
        self, rendering: Rendering, source: HelmSource, defaults: object
    ) -> tuple[list[_ValuesPlace], list[int]]:
        """Return the places of a release's values, each overriding the last, and the order to try them in."""
        deployer = rendering.deployer
        places = [_ValuesPlace(defaults, partial(self._in_defaults, rendering, source))]
        for each in source.values:
            edit: _Editor = partial(self._in_values_file, each.file)
            if each.holder and each.holder.value["kind"] != "Secret":
                edit = partial(self._on, each.holder, each.path)
            places.append(_ValuesPlace(parsed(each.text), edit))
        numbered = list(enumerate(source.values, 1))[::-1]
        preferred = [at for at, _ in sorted(numbered, key=lambda each: each[1].file is None)]
        if deployer and all(
            each.holder is None or each.holder.value != deployer.value for each in source.values
        ):
            is_argo = deployer.value["kind"] == APPLICATION
            start = (
                (*_source_path(deployer, source.chart), "helm", "valuesObject")
                if is_argo
                else ("spec", "values")
            )
            preferred.append(len(places))
            places.append(_ValuesPlace(None, partial(self._on, deployer, start)))
        return places, [*preferred, 0]

    def _in_values_file(self, file: Path | None, edits: Sequence[Edit]) -> list[Candidate]:
        if file and not self._repository.is_own(file):
            self.obstacles.append(self._not_own(file))
            return []
        return [in_file(file, edits)] if file else []

    def _in_defaults(
        self, rendering: Rendering, source: HelmSource, edits: Sequence[Edit]
    ) -> list[Candidate]:
        if not isinstance(chart := source.chart, Path) or not self._repository.holds(
            file := chart / "values.yaml"
        ):
            return []
        is_alone = (
            self._repository.is_own(chart) if rendering.deployer else not self._repository.is_used(chart)
        )
        if not is_alone or sum(getattr(each.source, "chart", None) == chart for each in self._renderings) > 1:
            self.obstacles.append(self._not_own(file))
            return []
        return [in_file(file, edits)]

    def _in_parameter(self, rendering: Rendering, source: HelmSource, edit: Edit) -> list[Candidate]:
        name, deployer = dotted(edit.path), rendering.deployer
        if deployer is None:
            self.obstacles.append(
                f"The value {name} gives it, and comes from --helm-set, which is in no file."
            )
            return []
        value = (
            "null"
            if edit.value is None
            else str(edit.value).lower()
            if edit.value is True
            else str(edit.value)
        )
        start = (*_source_path(deployer, source.chart), "helm", "parameters")
        for at, each in reversed(list(enumerate(value_at(deployer.value, start) or ()))):
            if each["name"] == name:
                return self._on(deployer, start, [Edit(WHOLE_FILE, (at, "value"), value)])
        for each in reversed(dig(deployer.value, "spec", "valuesFrom", default=[])):
            if (each.get("targetPath"), each["kind"]) == (name, "ConfigMap"):
                ref = Ref("", "ConfigMap", ref_of(deployer.value).namespace, each["name"])
                return self.candidates([Edit(ref, ("data", each.get("valuesKey", "values.yaml")), value)])
        return []


def _combined(parts: Iterable[Iterable[Candidate]]) -> list[Candidate]:
    """Take one candidate of each part. The combinations of the likeliest come first."""
    lists = [list(enumerate(_distinct(each))) for each in parts]
    combinations = itertools.islice(itertools.product(*lists), MOST_CANDIDATES**3)
    ranked = sorted(combinations, key=lambda chosen: sum(rank for rank, _ in chosen))
    return [tuple(change for _, each in chosen for change in each) for chosen in ranked[:MOST_CANDIDATES]]


def _distinct(candidates: Iterable[Candidate]) -> list[Candidate]:
    return list(itertools.islice(dict.fromkeys(candidates), MOST_CANDIDATES))


def _is_stated_as(document: Document, ref: Ref) -> bool:
    """Tell whether an object is `ref`, given that one with no namespace gets that of its deployer."""
    own = ref_of(document.value)
    return ref == (
        own if dig(document.value, "metadata", "namespace") else own._replace(namespace=ref.namespace)
    )


def _source_path(application: Document, rendered: object) -> FieldPath:
    """Return the path to the source of an Application that gives this chart or folder."""
    sources = dig(application.value, "spec", "sources", default=[])
    names = {at: name for at, each in enumerate(sources) if (name := each.get("chart") or each.get("path"))}
    likeliest = sorted(names, key=lambda at: (names[at].strip("./") not in str(rendered), -len(names[at])))
    return ("spec", "sources", likeliest[0]) if likeliest else ("spec", "source")
