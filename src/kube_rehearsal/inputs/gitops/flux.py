"""Works out how Flux renders a Kustomization or a HelmRelease."""

import hashlib
import json
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from pathspec import GitIgnoreSpec

from kube_rehearsal.documents.archives import Entry, content
from kube_rehearsal.documents.document import Document, decode_text, read_text
from kube_rehearsal.documents.schema import MapOf, Required, Shape, check_shape, text
from kube_rehearsal.inputs.gitops.deployers import Part, Plan, deployer_kind, identity_of
from kube_rehearsal.inputs.gitops.directories import generated_resources
from kube_rehearsal.inputs.gitops.known_objects import (
    Data,
    Key,
    KnownObjects,
    is_looked_up,
    listed,
)
from kube_rehearsal.inputs.gitops.questions import depends_on
from kube_rehearsal.inputs.gitops.repositories import Reference, Repositories, inside
from kube_rehearsal.inputs.gitops.substitution import Variables, substitute
from kube_rehearsal.inputs.sources.rendering.charts import is_chart
from kube_rehearsal.inputs.sources.rendering.helm import file_in_chart
from kube_rehearsal.inputs.sources.rendering.kustomization import kustomization_in
from kube_rehearsal.inputs.sources.rendering.remote import chart_at, mapped_folder, shown_address
from kube_rehearsal.inputs.sources.rendering.source_types import (
    HelmSource,
    KustomizeSource,
    NotRenderedError,
    RenderSettings,
    Values,
)
from kube_rehearsal.model.objects import dig

# `flux bootstrap` gives this name to the source of the repository that it is run on.
_OWN_SOURCE = "flux-system"
_LONGEST_RELEASE_NAME = 53
_STAND_IN = "not-supplied"
_COPIED = re.compile(r"@([^/]+)([^*]*)/\*\*")

_REFERENCE: Shape = {"kind": Required(text), "name": Required(text), "namespace": text}
_PATCHES: dict[str, Shape] = {"patches": [{}], "patchesStrategicMerge": [{}], "patchesJson6902": [{}]}
_KUSTOMIZATION: Shape = {
    **_PATCHES,
    **dict.fromkeys(("path", "targetNamespace", "namePrefix", "nameSuffix"), text),
    "sourceRef": Required(_REFERENCE),
    "images": [{}],
    "components": [text],
    "commonMetadata": {"labels": MapOf(text), "annotations": MapOf(text)},
    "postBuild": {"substitute": {}, "substituteFrom": [_REFERENCE]},
}
_CHART: Shape = {"chart": Required(text), "sourceRef": Required(_REFERENCE), "valuesFiles": [text]}
_HELM_RELEASE: Shape = {
    "chart": {"spec": Required(_CHART)},
    "chartRef": _REFERENCE,
    "releaseName": text,
    "targetNamespace": text,
    "values": {},
    "valuesFrom": [{"kind": Required(text), "name": Required(text), "valuesKey": text, "targetPath": text}],
    "postRenderers": [{"kustomize": {**_PATCHES, "images": [{}]}}],
}


class Flux:
    """Plans Flux's deployers. A method raises `NotSeenYetError` while `objects` lacks what it refers to."""

    def __init__(
        self,
        objects: KnownObjects,
        repositories: Repositories,
        settings: RenderSettings,
        variables: Mapping[str, str],
        is_left_out: Callable[[Path], bool],
    ) -> None:
        self._objects, self._repositories, self._settings = objects, repositories, settings
        self._supplied, self._is_left_out = variables, is_left_out
        # The variables that each rendered object uses and that are not known, by the object's identity.
        self.unknown_variables: dict[object, set[str]] = {}

    def plan_kustomization(self, document: Document, plan: Plan) -> None:
        check_shape(document, {"spec": Required(_KUSTOMIZATION)})
        spec = document.value["spec"]
        checkout, folder, source = self._folder(document, spec["sourceRef"], spec.get("path", "."), plan)
        for reference in listed(spec, "postBuild", "substituteFrom"):
            self._objects.data(_key(reference, document))
        if not folder.is_dir():
            raise NotRenderedError(f"its path {spec['path']} is not a folder")
        edits = {name: spec[name] for name in ("namePrefix", "nameSuffix", "components") if spec.get(name)}
        edits |= _patches(spec) | (
            {"namespace": spec["targetNamespace"]} if spec.get("targetNamespace") else {}
        )
        resources = None
        if kustomization_in(folder) is None:
            is_ignored = _ignored_in(checkout, folder, dig(source, "spec", "ignore"))
            resources = generated_resources(folder, lambda it: is_ignored(it) or self._is_left_out(it))
        if spec.get("suspend") is True:
            name = document.value["metadata"]["name"]
            plan.notes.append(f"Kustomization {name} is suspended, and was rendered as if it were not.")
        built = KustomizeSource(folder, edits, resources, checkout)
        plan.parts.append(Part(built, checkout, lambda objects: self._after_build(document, objects, plan)))

    def plan_helm_release(self, document: Document, plan: Plan) -> None:
        check_shape(document, {"spec": Required(_HELM_RELEASE)})
        spec = document.value["spec"]
        values, parameters, is_complete = self._values_from(document, plan)
        if spec.get("values"):
            values.append(Values(json.dumps(spec["values"]), holder=document, path=("spec", "values")))
        chart, checkout, defaults = self._chart(document, plan)
        if not is_complete:
            # The missing values could change anything, so a rehearsal without them could raise false alarms.
            return
        source = HelmSource(
            chart,
            _release_name(document.value),
            spec.get("targetNamespace") or identity_of(document.value)[2],
            (*defaults, *values),
            tuple(parameters),
            post_renderers=tuple(_patches(it.get("kustomize", {})) for it in spec.get("postRenderers", ())),
            has_defaults=not defaults,
        )
        plan.parts.append(Part(source, checkout))

    def _folder(self, user: Document, reference: Any, path: str, plan: Plan) -> tuple[Path, Path, Any]:
        """Return the checkout of a source, the file or folder at `path` in it, and the source's object."""
        kind, _, name = key = _key(reference, user)
        is_own = name == _OWN_SOURCE
        # Flux's own source is often left out of a repository, and so is not waited for.
        found = self._objects.get(key) if key in self._objects or not is_own else None
        source = found.value if found else None
        if found and source and source["kind"] == "ArtifactGenerator":
            return self._folder(found, *_copied_from(source, name, path), plan)
        address = str(dig(source, "spec", "url") or dig(source, "spec", "bucketName") or "")
        revision = _revision(source)
        if kind != "GitRepository" and not (is_own or mapped_folder(address, revision, self._settings)):
            raise NotRenderedError(
                f"its files are in the {kind} {name}",
                answer=f"Pass --source {shown_address(address)}=FOLDER with those files." if address else "",
            )
        where = user.source(("spec", "path"))
        checkout, doubt = self._repositories.checkout(Reference(address, revision, [path], where, is_own))
        plan.problems += filter(None, [doubt])
        plan.folders.add(folder := inside(checkout, path, where))
        return checkout, folder, source

    def _after_build(self, document: Document, objects: Sequence[Document], plan: Plan) -> list[Document]:
        """Substitute the variables of `postBuild`, and add the `commonMetadata`."""
        variables, finished, needed = self._variables(document, objects, plan), [], set()
        for built in objects:
            each, unknown = substitute(built, variables) if variables else (built, set())
            self.unknown_variables[identity_of(each.value)] = unknown
            # A deployer asks for its own variables, and so does one that reads this ConfigMap.
            if variables and unknown and not (deployer_kind(each.value) or is_looked_up(each.value)):
                probe = substitute(built, variables, takes_defaults=False)[0]
                needed |= {name for name in unknown if depends_on(probe, [f"${{{name}}}"])}
                if depends_on(each, [f"${{{name}}}" for name in unknown]):
                    continue
            metadata = dig(each.value, "metadata")
            for field in ("labels", "annotations"):
                added = dig(document.value, "spec", "commonMetadata", field)
                if added and isinstance(metadata, dict) and isinstance(metadata.get(field) or {}, dict):
                    metadata[field] = {**(metadata.get(field) or {}), **added}
            finished.append(each)
        if needed:
            plan.problems.append(unknown_variables_error(needed, "its objects need"))
        return finished

    def _variables(self, document: Document, objects: Sequence[Document], plan: Plan) -> Variables | None:
        """Return a Kustomization's variables. It is None if there is none: Flux then substitutes nothing."""
        # It may bring the ConfigMap that it substitutes from.
        own = KnownObjects()
        own.is_patient = False
        for each in objects:
            own.add(each)
        known: dict[str, str | None] = {}
        is_complete, holders = True, [document]
        for reference in listed(document.value, "spec", "postBuild", "substituteFrom"):
            key = _key(reference, document)
            data = self._objects.data(key) or own.data(key) or _absent(reference, plan)
            is_complete &= data.values is not None
            known |= data.values or {}
            holders += filter(None, [data.holder])
        stated = dig(document.value, "spec", "postBuild", "substitute", default={})
        known |= {name: each if isinstance(each, str) else json.dumps(each) for name, each in stated.items()}
        unfilled = [name for it in holders for name in self.unknown_variables.get(identity_of(it.value), ())]

        def variable(name: str) -> str | None:
            value = known.get(name, "" if is_complete else None)
            if value is None or any(f"${{{each}}}" in value for each in unfilled):
                value = self._supplied.get(name)
            return value and value.replace("\n", "")

        return variable if known or not is_complete else None

    def _values_from(
        self, document: Document, plan: Plan
    ) -> tuple[list[Values], list[tuple[str, str]], bool]:
        """Return the values and the parameters of `valuesFrom`, and whether every set of values is known."""
        values, parameters, is_complete = [], [], True
        own = self.unknown_variables.setdefault(identity_of(document.value), set())
        for reference in document.value["spec"].get("valuesFrom", ()):
            key, target = reference.get("valuesKey", "values.yaml"), reference.get("targetPath")
            data = self._objects.data(_key(reference, document)) or _absent(reference, plan)
            if data.values is not None and key not in data.values and reference.get("optional") is True:
                continue
            stated = (data.values or {}).get(key)
            if stated is None:
                plan.problems.append(_unreadable(reference, data, key))
                is_complete &= bool(target)
                plan.stand_ins.add(stated := _STAND_IN)
            if data.holder:
                own |= self.unknown_variables.get(identity_of(data.holder.value), set())
            if target:
                is_quoted = len(stated) > 1 and stated[0] == stated[-1] and stated[0] in "'\""
                flag = (
                    "--set-literal" if reference.get("literal") else "--set-string" if is_quoted else "--set"
                )
                parameters.append((flag, f"{target}={stated[1:-1] if flag == '--set-string' else stated}"))
            else:
                field = (
                    "stringData" if data.holder and key in data.holder.value.get("stringData", ()) else "data"
                )
                values.append(Values(stated, holder=data.holder, path=(field, key)))
        return values, parameters, is_complete

    def _chart(self, document: Document, plan: Plan) -> tuple[Entry, Path | None, list[Values]]:
        """Return a release's chart, its git checkout if it has one, and values in place of its defaults."""
        spec, holder = document.value["spec"], document
        if reference := spec.get("chartRef"):
            holder = self._source(reference, document)
            if reference["kind"] == "OCIRepository":
                return self._chart_in_registry(holder), None, []
            if reference["kind"] != "HelmChart":
                raise NotRenderedError(f"its chart is in the {reference['kind']} {reference['name']}")
            check_shape(holder, {"spec": Required(_CHART)})
        elif "chart" not in spec:
            raise document.error(("spec", "chart"), "is missing")
        stated = holder.part("spec") if reference else holder.part("spec", "chart", "spec")
        name, origin, where = stated.value["chart"], stated.value["sourceRef"], stated.source()
        files = [*filter(None, [stated.value.get("valuesFile")]), *stated.value.get("valuesFiles", ())]
        checkout = None
        if origin["kind"] == "HelmRepository":
            address = str(dig(self._source(origin, holder).value, "spec", "url", default=""))
            version = stated.spelling(("version",)) or str(stated.value.get("version", "*"))
            chart = chart_at(address, name, "" if version == "*" else version, self._settings, where)
            found = [file_in_chart(chart, each) for each in files]
        else:
            checkout, chart, _ = self._folder(holder, origin, name, plan)
            found = [inside(checkout, each, where, exists=False) for each in files]
        if not is_chart(chart):
            raise NotRenderedError(f"its chart {name} has no Chart.yaml")
        if not stated.value.get("ignoreMissingValuesFiles") and not all(each.is_file() for each in found):
            raise NotRenderedError("one of its valuesFiles does not exist")
        defaults = [
            Values(
                decode_text(content(each), str(each)), each if checkout and isinstance(each, Path) else None
            )
            for each in found
            if each.is_file()
        ]
        return chart, checkout, defaults

    def _chart_in_registry(self, repository: Document) -> Entry:
        address, _, name = str(dig(repository.value, "spec", "url")).rstrip("/").rpartition("/")
        reference = dig(repository.value, "spec", "ref")
        version = dig(reference, "semver") or dig(reference, "tag")
        if not version and dig(reference, "digest"):
            raise NotRenderedError("its chart is pinned by a digest alone", answer="State its tag too.")
        version = "" if version in (None, "*", "latest") else str(version)
        return chart_at(address, name, version, self._settings, repository.source())

    def _source(self, reference: Any, user: Document) -> Document:
        kind, namespace, name = key = _key(reference, user)
        if (found := self._objects.get(key)) is None:
            raise NotRenderedError(
                f"the input lacks its source, the {kind} {namespace}/{name}",
                answer="Add that to the paths, or add what the release renders.",
            )
        if unknown := self.unknown_variables.get(identity_of(found.value)):
            raise unknown_variables_error(unknown, f"the {kind} {name} needs")
        return found


def unknown_variables_error(names: set[str], subject: str) -> NotRenderedError:
    ordered = sorted(names)
    return NotRenderedError(
        f"{subject} the variable{'s' * (len(names) > 1)} {', '.join(ordered)}, which the input does not show",
        answer=f"Pass {' '.join(f'--var {each}=VALUE' for each in ordered)}.",
    )


def _key(reference: Any, user: Document) -> Key:
    return reference["kind"], reference.get("namespace") or identity_of(user.value)[2], reference["name"]


def _absent(reference: Any, plan: Plan) -> Data:
    """Return what stands for a ConfigMap or a Secret that the input lacks."""
    if reference.get("optional") is not True:
        return Data(None)
    plan.notes.append(
        f"The optional {reference['kind']} {reference['name']} is not in the input, and was left out."
    )
    return Data({})


def _unreadable(reference: Any, data: Data, key: str) -> NotRenderedError:
    name = f"the {reference['kind']} {reference['name']}"
    if data.values is None:
        cause = f"it takes values from {name}, whose content is not in the input"
    else:
        cause = f"it takes values from {name}, " + (
            "which is encrypted" if key in data.values else f"which has no {key}"
        )
    return NotRenderedError(
        cause, answer=f"Add a readable copy of {name} to the paths, in which passwords may be made up."
    )


def _revision(source: Any) -> str:
    stated = (dig(source, "spec", "ref", each) for each in ("commit", "name", "semver", "tag", "branch"))
    return next((str(each) for each in stated if each), "")


def _release_name(release: Any) -> str:
    spec, name = release["spec"], release["metadata"]["name"]
    name = spec.get("releaseName") or "-".join(filter(None, (spec.get("targetNamespace"), name)))
    digest = hashlib.sha256(name.encode(errors="replace")).hexdigest()
    return name if len(name) <= _LONGEST_RELEASE_NAME else f"{name[:40]}-{digest[:12]}"


def _patches(spec: Any) -> dict[str, Any]:
    """Return the patches and images of a Kustomization or a post-renderer, as Kustomize takes them."""
    patches = [
        *spec.get("patches", ()),
        *({"patch": json.dumps(each)} for each in spec.get("patchesStrategicMerge", ())),
        *({**each, "patch": json.dumps(each.get("patch"))} for each in spec.get("patchesJson6902", ())),
    ]
    return {name: each for name, each in (("patches", patches), ("images", spec.get("images"))) if each}


def _copied_from(generator: Any, artifact: str, path: str) -> tuple[Any, str]:
    """Return the source and the path from which an ArtifactGenerator copies a path of one of its artifacts.

    An artifact is followed only if it has whole folders of one source, and keeps their relative places.
    """
    own = (each for each in listed(generator, "spec", "artifacts") if dig(each, "name") == artifact)
    origins: set[tuple[str, str] | None] = set()
    for copy in (one for each in own for one in listed(each, "copy")):
        found = _COPIED.fullmatch(str(dig(copy, "from")))
        target = str(dig(copy, "to")).removeprefix("@artifact").rstrip("/")
        is_plain = found and len(copy) == 2 and found[2].endswith(target)
        origins.add((found[1], found[2].removesuffix(target)) if found and is_plain else None)
    for source in listed(generator, "spec", "sources"):
        for alias, folder in filter(None, origins) if len(origins) == 1 else ():
            if dig(source, "alias") == alias and dig(source, "kind") != "ExternalArtifact":
                return {"kind": "", "name": "", **source}, f".{folder}/{path}"
    name = generator["metadata"]["name"]
    raise NotRenderedError(
        f"its files are put together by the ArtifactGenerator {name}",
        answer="Add what it renders to the paths.",
    )


def _ignored_in(checkout: Path, folder: Path, stated: Any) -> Callable[[Path], bool]:
    """Return a test for the files that the source's `ignore` and the .sourceignore files leave out."""
    rules = [(checkout, GitIgnoreSpec.from_lines(str(stated or "").splitlines()))]
    for file in dict.fromkeys(_sourceignore_files(checkout, folder)):
        rules.append((file.parent, GitIgnoreSpec.from_lines(read_text(file).splitlines())))
    return lambda path: (
        path.is_file()
        and any(path.is_relative_to(base) and rule.match_file(path.relative_to(base)) for base, rule in rules)
    )


def _sourceignore_files(checkout: Path, folder: Path) -> Iterator[Path]:
    above = (each / ".sourceignore" for each in folder.parents if each.is_relative_to(checkout))
    yield from filter(Path.is_file, (*above, *folder.rglob(".sourceignore")))
