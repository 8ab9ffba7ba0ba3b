"""Makes up the missing workloads of custom resources, or reports that they are missing.

A repository holds a database's custom resource, but not the pods that its operator makes. If the operator's
file in `operators/` can expand the resource, the objects that it makes (its operands) join the input.
Otherwise the resource gets an open question.
"""

import re
from collections.abc import Iterator, Sequence
from typing import Any

from kube_rehearsal.documents.document import Document
from kube_rehearsal.documents.places import Place
from kube_rehearsal.documents.schema import MapOf, Required, Shape, check_shape, natural, text
from kube_rehearsal.inputs.prepare.validation import check_object
from kube_rehearsal.model import annotations
from kube_rehearsal.model.cluster import KubeObject, Manifest
from kube_rehearsal.model.errors import InputError
from kube_rehearsal.model.objects import (
    CONTROLLERS,
    annotations_of,
    api_group,
    controller_of,
    dig,
    labels_of,
    name_of,
    namespace_of,
    namespaced_key,
    uid_of,
)
from kube_rehearsal.model.outcomes import Remark, remark
from kube_rehearsal.model.wording import listing
from kube_rehearsal.operators import CUSTOM_RESOURCES, OPERATORS
from kube_rehearsal.operators.input_objects import InputObjects

_EXPANDED = {group_kind: each for group_kind, each in CUSTOM_RESOURCES.items() if each.expand}
# The custom kinds whose operator runs pods. Any custom resource with a pod template is taken to run pods too.
_RUN_PODS = {group_kind for group_kind, each in CUSTOM_RESOURCES.items() if each.runs_pods}
_MAX_OBJECTS = 1000


def with_operands(manifests: Sequence[Manifest], already_loaded: Sequence[Manifest] = ()) -> list[Manifest]:
    """Return the manifests, and the objects that operators would make of resources whose pods are missing."""
    bodies = [each.body for each in (*manifests, *already_loaded)]
    owners = {owner for body in bodies if body["kind"] in ("Pod", *CONTROLLERS) for owner in _owners_of(body)}
    present = {(body["kind"], namespaced_key(body)) for body in bodies}
    made = [
        Manifest(body, each.source)
        for each in manifests
        if (api_group(each.body), each.kind) in _EXPANDED
        and (each.kind, namespaced_key(each.body)) not in owners
        for body in operands_of(each, bodies)
        if (body["kind"], namespaced_key(body)) not in present
    ]
    for adjust in (each.adjust for each in OPERATORS if each.adjust):
        manifests = list(adjust(manifests))
    return [*manifests, *made]


def expansion_notes(bodies: Sequence[KubeObject]) -> Iterator[str]:
    """Yield a line for the result that names the custom resources which were expanded."""
    resources = {
        f"{owner['kind']} {namespaced_key(body, owner['name'])}"
        for body in bodies
        if annotations.YIELDED in annotations_of(body) and (owner := controller_of(body))
    }
    if resources:
        yield f"The input has no pods of {listing(sorted(resources))}; a model of the operator made them."


def workloads_without_pods(objects: InputObjects) -> Iterator[Remark]:
    """Yield an open question for each custom resource whose pods are missing and cannot be made."""
    for each in filter(_stands_for_pods, objects.originals):
        if not _has_pods(each, objects):
            yield remark(
                "operator-workload",
                f"The input has no pods of this {each['kind']} resource, and no model makes them, so their "
                "PodDisruptionBudget and their downtime were not rehearsed.",
                namespaced_key(each),
                "Add a snapshot of the cluster to the paths.",
            )


def _has_pods(resource: KubeObject, objects: InputObjects) -> bool:
    """Return whether the input has the pods of a custom resource.

    It does if the resource owns a workload, or a pod is named or labelled after it. For a dumped resource,
    any pod in its namespace is enough, since the dump then has all pods that exist there.
    """
    name, namespace = name_of(resource), namespace_of(resource) or "default"
    owners = (
        dig(controller_of(each), "name")
        for kind in ("Pod", *CONTROLLERS)
        for each in objects.state.in_namespace(kind, namespace)
    )
    as_a_word = rf"(?<![a-z0-9]){re.escape(name)}(?![a-z0-9])"
    return name in owners or any(
        uid_of(resource) or re.search(as_a_word, name_of(each)) or name in labels_of(each).values()
        for each in objects.state.in_namespace("Pod", namespace)
    )


def _stands_for_pods(body: KubeObject) -> bool:
    group_kind = api_group(body), body["kind"]
    has_template = "." in group_kind[0] and dig(body, "spec", "template", "spec", "containers")
    is_wanted = dig(body, "spec", "replicas") != 0 and dig(body, "spec", "running") is not False
    if (declared := CUSTOM_RESOURCES.get(group_kind)) and declared.is_stopped and declared.is_stopped(body):
        return False
    if group_kind in _EXPANDED:
        # One that works like a Deployment may take its pod template from an object that the input lacks.
        return is_wanted and bool(_EXPANDED[group_kind].like)
    return is_wanted and bool(has_template or group_kind in _RUN_PODS)


def _owners_of(body: KubeObject) -> Iterator[tuple[str, str]]:
    """Yield the kind and namespace/name of the object's controller.

    If an operator's names or labels show a custom resource above that controller, yield that too.
    """
    if owner := controller_of(body):
        yield owner["kind"], namespaced_key(body, owner["name"])
        for each in OPERATORS:
            if above := each.indirect_owner and each.indirect_owner(body, owner):
                yield above[0], namespaced_key(body, above[1])


def operands_of(resource: Manifest, bodies: Sequence[KubeObject]) -> list[KubeObject]:
    """Validate the resource, and return the objects that its operator would make of it."""
    declared = _EXPANDED[api_group(resource.body), resource.kind]
    assert declared.expand
    body = {**resource.body, "spec": dig(resource.body, "spec", default={})}
    try:
        check_shape(_document(body), {"spec": Required(_shape(declared.spec_types))})
        made: list[KubeObject] = []
        for each in declared.expand(body, bodies):
            if len(made) == _MAX_OBJECTS:
                raise InputError(f"it asks for more than {_MAX_OBJECTS} objects")
            check_object(_document(each))
            made.append(each)
    except InputError as error:
        raise InputError(f"{resource.kind} {name_of(body)}: {error.cause}", resource.source) from None
    return made


def _document(body: KubeObject) -> Document:
    return Document(body, "", lambda _path: Place(1))


def _shape(types: Any) -> Shape:
    """Translate `CustomResource.spec_types` into the shapes that input is checked against."""
    if isinstance(types, list):
        return [_shape(types[0])]
    if isinstance(types, dict):
        return MapOf(_shape(types["*"])) if "*" in types else {key: _shape(types[key]) for key in types}
    return {int: natural, str: text}[types]
