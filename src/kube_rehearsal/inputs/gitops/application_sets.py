"""Works out the Applications that an ApplicationSet generates."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from kube_rehearsal.documents.document import Document, parse_as_helm_does, refuse_deep_nesting
from kube_rehearsal.documents.places import FieldPath, Place
from kube_rehearsal.documents.schema import Required, Shape, boolean, check_shape, one_of, text
from kube_rehearsal.inputs.gitops.generators import (
    TEMPLATE,
    Generators,
    generator_shape,
    kinds_of,
    refuse_too_many,
)
from kube_rehearsal.inputs.gitops.set_templates import Parameters, Part, Templating
from kube_rehearsal.inputs.sources.rendering.source_types import NotRenderedError, RenderSettings
from kube_rehearsal.model.errors import InputError

_OPTIONS = [f"missingkey={each}" for each in ("default", "invalid", "zero", "error")]
_SHAPE: Shape = {
    "metadata": {"namespace": text},
    "spec": Required(
        {
            "generators": Required([generator_shape()]),
            "template": Required(TEMPLATE),
            "templatePatch": text,
            "goTemplate": boolean,
            "goTemplateOptions": [one_of(*_OPTIONS)],
            "syncPolicy": {"preserveResourcesOnDeletion": boolean},
        }
    ),
}
_METADATA = ("name", "labels", "annotations", "finalizers")


def applications_of(
    application_set: Document, checkout: Callable[[str, str], Path], settings: RenderSettings
) -> tuple[list[Document], list[NotRenderedError]]:
    """Return the Applications, and why each generator that gave none could not be worked out.

    `checkout` gives the folder of a git repository, by its URL and revision.
    """
    refuse_deep_nesting(application_set)
    application_set = replace(application_set, value=_without_nulls(application_set.value))
    check_shape(application_set, _SHAPE)
    spec = Part(application_set, (), application_set.value)["spec"]
    missing_key = (spec["goTemplateOptions"].value or _OPTIONS[:1])[-1].partition("=")[2]
    templating = Templating(settings, bool(spec["goTemplate"].value), missing_key)
    generators = Generators(checkout, templating)

    least = 0
    for generator in spec["generators"].items():
        with suppress(NotRenderedError):
            least += generators.least_count(generator)
        refuse_too_many(least, generator)

    errors: list[NotRenderedError] = []
    generated: list[tuple[Part, Parameters]] = []
    for generator in spec["generators"].items():
        for kind in kinds_of(generator):
            with _collecting(errors):
                generated += [
                    (kind, each) for each in generators.parameters([kind], generator["selector"])[0]
                ]
            refuse_too_many(len(generated), generator)

    applications: dict[str, Document] = {}
    with _collecting(errors):
        filled = templating.fill([(_templates(spec, kind), parameters) for kind, parameters in generated])
        for (kind, _), each in zip(generated, filled, strict=True):
            application = _application(each, kind["template"])
            name = application.value["metadata"]["name"]
            if applications.setdefault(name, application) is not application:
                raise spec["template"]["metadata"]["name"].error(f"gives two Applications the name {name}")
    return list(applications.values()), errors


@contextmanager
def _collecting(errors: list[NotRenderedError]) -> Iterator[None]:
    try:
        yield
    except NotRenderedError as error:
        errors.append(error)


def _without_nulls(value: Any) -> Any:
    """Drop the keys whose value is null, as the API server does. A list's elements are kept as they are."""
    if isinstance(value, dict):
        kept = {key: each for key, each in value.items() if each is not None}
        return {key: each if key == "elements" else _without_nulls(each) for key, each in kept.items()}
    return [_without_nulls(each) for each in value] if isinstance(value, list) else value


def _templates(spec: Part, kind: Part) -> Part:
    """Return the set's spec, with the generator's own template laid over the set's, and no generators."""
    template = _with_defaults(kind["template"].value, spec["template"].value)
    kept = {key: spec[key].value for key in ("templatePatch", "syncPolicy")}
    return replace(spec, value={"template": template, **kept})


def _with_defaults(own: Any, defaults: Any) -> Any:
    if not (isinstance(own, dict) and isinstance(defaults, dict)):
        return own or defaults
    # Argo CD holds `valuesObject` as bytes, and so does not merge it.
    shared = [key for key in own if key in defaults and key != "valuesObject"]
    return defaults | own | {key: _with_defaults(own[key], defaults[key]) for key in shared}


def _application(spec: Part, own_template: Part) -> Document:
    """Make an Application from a spec whose templates are filled in."""
    application_set, template = spec.application_set, spec["template"]
    metadata = {key: value for key in _METADATA if (value := template["metadata"][key].value)}
    if not spec["syncPolicy"]["preserveResourcesOnDeletion"].value:
        metadata.setdefault("finalizers", ["resources-finalizer.argocd.argoproj.io"])
    value = _patched({"metadata": metadata, "spec": template["spec"].value or {}}, spec["templatePatch"])
    if not value["metadata"].get("name"):
        raise template["metadata"]["name"].error("is missing or empty")
    value["metadata"].pop("namespace", None)
    if namespace := application_set.value.get("metadata", {}).get("namespace"):
        value["metadata"]["namespace"] = namespace

    def locate(path: FieldPath) -> Place:
        holder = own_template if path and _has(own_template.value, path) else template
        return Place(application_set.locate((*holder.path, *path)).line)

    whole = {"apiVersion": "argoproj.io/v1alpha1", "kind": "Application", **value}
    return Document(whole, application_set.file, locate, application_set.is_json)


def _has(value: Any, path: FieldPath) -> bool:
    if not path or isinstance(value, list):
        return bool(value)
    return isinstance(value, dict) and _has(value.get(path[0]), path[1:])


def _patched(application: dict[str, Any], field: Part) -> dict[str, Any]:
    """Apply templatePatch. It is a strategic merge patch, in which only the list of finalizers is merged."""
    try:
        documents = parse_as_helm_does(field.value or "", "templatePatch")
        if not documents:
            return application
        refuse_deep_nesting(documents[0])
        check_shape(replace(documents[0], value=_without_nulls(documents[0].value)), TEMPLATE)
    except InputError:
        raise field.error("does not give valid YAML with the fields of an Application") from None

    def merged(base: Any, patch: Any) -> Any:
        if not isinstance(patch, dict):
            return patch
        if any(key.startswith(("$patch", "$retainKeys", "$deleteFromPrimitiveList")) for key in patch):
            raise field.not_rendered("uses a directive such as $patch")
        base = base if isinstance(base, dict) else {}
        whole = base | {key: merged(base.get(key), each) for key, each in patch.items()}
        return {key: each for key, each in whole.items() if each is not None}

    patched = merged(application, documents[0].value)
    metadata, spec = patched.get("metadata", {}), patched.get("spec", {})
    if "finalizers" in metadata:
        finalizers = metadata["finalizers"] + application["metadata"].get("finalizers", [])
        metadata["finalizers"] = list(dict.fromkeys(finalizers))
    # A patch cannot move an Application to another project.
    spec.pop("project", None)
    project = {key: each for key, each in application["spec"].items() if key == "project"}
    return {"metadata": metadata, "spec": project | spec}
