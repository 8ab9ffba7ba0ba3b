"""Works out how Flux renders a Kustomization."""

import json
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from kube_rehearsal.documents.document import Document
from kube_rehearsal.documents.schema import MapOf, Required, Shape, check_shape, text
from kube_rehearsal.inputs.gitops.deployers import Part, Plan, deployer_kind, identity_of
from kube_rehearsal.inputs.gitops.directories import generated_resources
from kube_rehearsal.inputs.gitops.flux_sources import (
    REFERENCE,
    FluxSources,
    ignored_in,
    key_of,
    may_exist,
    unknown_variables_error,
)
from kube_rehearsal.inputs.gitops.known_objects import (
    Data,
    KnownObjects,
    is_looked_up,
)
from kube_rehearsal.inputs.gitops.questions import depends_on
from kube_rehearsal.inputs.gitops.substitution import Variables, substitute
from kube_rehearsal.inputs.sources.rendering.kustomization import existing, kustomization_in
from kube_rehearsal.inputs.sources.rendering.source_types import (
    KustomizeSource,
    NotRenderedError,
)
from kube_rehearsal.model.objects import dig, listed

PATCHES: dict[str, Shape] = {"patches": [{}], "patchesStrategicMerge": [{}], "patchesJson6902": [{}]}
_KUSTOMIZATION: Shape = {
    **PATCHES,
    **dict.fromkeys(("path", "targetNamespace", "namePrefix", "nameSuffix"), text),
    "sourceRef": Required(REFERENCE),
    "images": [{}],
    "components": [text],
    "commonMetadata": {"labels": MapOf(text), "annotations": MapOf(text)},
    "postBuild": {"substitute": {}, "substituteFrom": [REFERENCE]},
}


class FluxKustomizations:
    def __init__(
        self,
        objects: KnownObjects,
        sources: FluxSources,
        variables: Mapping[str, str],
        is_left_out: Callable[[Path], bool],
    ) -> None:
        self._objects, self._sources = objects, sources
        self._supplied, self._is_left_out = variables, is_left_out

    def plan(self, document: Document, plan: Plan) -> None:
        check_shape(document, {"spec": Required(_KUSTOMIZATION)})
        spec = document.value["spec"]
        checkout, folder, source = self._sources.folder(
            document, spec["sourceRef"], spec.get("path", "."), plan
        )
        for reference in listed(spec, "postBuild", "substituteFrom"):
            self._objects.data(key_of(reference, document))
        if not folder.is_dir():
            raise NotRenderedError(f"its path {spec['path']} is not a folder")
        may_lack = spec.get("ignoreMissingComponents")
        fields = {
            "namespace": spec.get("targetNamespace"),
            "namePrefix": spec.get("namePrefix"),
            "nameSuffix": spec.get("nameSuffix"),
            "components": [it for it in spec.get("components", ()) if not may_lack or existing(folder, it)],
        }
        edits = {name: each for name, each in fields.items() if each} | patches_of(spec)
        resources = None
        if kustomization_in(folder) is None:
            is_ignored = ignored_in(checkout, folder, dig(source, "spec", "ignore"))
            resources = generated_resources(folder, lambda it: is_ignored(it) or self._is_left_out(it), plan)
        if spec.get("suspend") is True:
            name = document.value["metadata"]["name"]
            plan.notes.append(f"Kustomization {name} is suspended, and was rendered as if it were not.")
        built = KustomizeSource(folder, edits, resources, checkout)
        plan.parts.append(Part(built, checkout, lambda objects: self._after_build(document, objects, plan)))

    def _after_build(self, document: Document, objects: Sequence[Document], plan: Plan) -> list[Document]:
        """Substitute the variables of `postBuild`, and add the `commonMetadata`."""
        variables, finished, needed = self._variables(document, objects, plan), [], set()
        for built in objects:
            each, unknown = substitute(built, variables) if variables else (built, set())
            self._objects.unknown_variables[identity_of(each.value)] = unknown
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
        # For each variable, the missing object that comes later and so may override it.
        overriding: dict[str, Any] = {}
        for reference in listed(document.value, "spec", "postBuild", "substituteFrom"):
            key = key_of(reference, document)
            data = self._objects.data(key) or own.data(key) or Data(None)
            is_complete &= data.values is not None
            if data.values is None and (reference["kind"] == "ConfigMap" or reference.get("optional")):
                overriding = dict.fromkeys(known, reference)
            overriding = {name: each for name, each in overriding.items() if name not in (data.values or ())}
            known |= data.values or {}
            holders += filter(None, [data.holder])
            if reference["kind"] == "Secret":
                self._objects.secrets.add(data.values)
        stated = dig(document.value, "spec", "postBuild", "substitute", default={})
        known |= {name: each if isinstance(each, str) else json.dumps(each) for name, each in stated.items()}
        unfilled = [
            name for it in holders for name in self._objects.unknown_variables.get(identity_of(it.value), ())
        ]

        def variable(name: str) -> str | None:
            if name in overriding and name not in stated:
                plan.problems.append(may_exist(overriding.pop(name)))
            value = known.get(name, "" if is_complete else None)
            if value is None or any(f"${{{each}}}" in value for each in unfilled):
                value = self._supplied.get(name)
            return value and value.replace("\n", "")

        return variable if known or not is_complete else None


def patches_of(spec: Any) -> dict[str, Any]:
    """Return the patches and images of a Kustomization or a post-renderer, as Kustomize takes them."""
    patches = [
        *spec.get("patches", ()),
        *({"patch": json.dumps(each)} for each in spec.get("patchesStrategicMerge", ())),
        *({**each, "patch": json.dumps(each.get("patch"))} for each in spec.get("patchesJson6902", ())),
    ]
    return {name: each for name, each in (("patches", patches), ("images", spec.get("images"))) if each}
