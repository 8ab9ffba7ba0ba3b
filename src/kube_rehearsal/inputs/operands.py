"""Makes the workloads of custom resources whose pods are not in the input.

A repository holds a database's custom resource but not the pods that its operator makes. If the operator's
file in `operators/` can expand the resource, the objects that it makes join the input. Otherwise the
resource gets a warning.
"""

from collections.abc import Iterator, Sequence
from typing import Any

from kube_rehearsal.documents.document import Document
from kube_rehearsal.documents.places import Place
from kube_rehearsal.documents.schema import MapOf, Required, Shape, check_shape, natural, text
from kube_rehearsal.inputs.shapes import check_object
from kube_rehearsal.model import annotations
from kube_rehearsal.model.cluster import KubeObject, Manifest
from kube_rehearsal.model.errors import InputError
from kube_rehearsal.model.kinds import CONTROLLERS
from kube_rehearsal.model.objects import (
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
from kube_rehearsal.operators.evidence import Evidence

_EXPANDED = {sort: each for sort, each in CUSTOM_RESOURCES.items() if each.expand}
# Beside these, any custom resource with a pod template stands for pods.
_RUN_PODS = {sort for sort, each in CUSTOM_RESOURCES.items() if each.runs_pods}
_MOST_OBJECTS = 1000


def with_operands(manifests: Sequence[Manifest], already_loaded: Sequence[Manifest] = ()) -> list[Manifest]:
    bodies = [each.body for each in (*manifests, *already_loaded)]
    owners = {owner for body in bodies if body["kind"] in ("Pod", *CONTROLLERS) for owner in _owners_of(body)}
    present = {(body["kind"], namespaced_key(body)) for body in bodies}
    made = [
        Manifest(body, each.source)
        for each in manifests
        if (api_group(each.body), each.kind) in _EXPANDED
        and (each.kind, namespaced_key(each.body)) not in owners
        for body in _made_of(each, bodies)
        if (body["kind"], namespaced_key(body)) not in present
    ]
    for adjust in (each.adjust for each in OPERATORS if each.adjust):
        manifests = list(adjust(manifests))
    return [*manifests, *made]


def operands_told(bodies: Sequence[KubeObject]) -> Iterator[str]:
    resources = {
        f"{owner['kind']} {namespaced_key(body, owner['name'])}"
        for body in bodies
        if annotations.YIELDED in annotations_of(body) and (owner := controller_of(body))
    }
    if resources:
        yield f"The input has no pods of {listing(sorted(resources))}; a model of the operator made them."


def workloads_without_pods(evidence: Evidence) -> Iterator[Remark]:
    for each in filter(_stands_for_pods, evidence.originals):
        if not _has_pods(each, evidence):
            yield remark(
                "operator-workload",
                f"The input has no pods of this {each['kind']} resource, and no model makes them, so their "
                "budget and their downtime were not rehearsed.",
                namespaced_key(each),
                "Add a snapshot of the cluster to the paths.",
            )


def _has_pods(resource: KubeObject, evidence: Evidence) -> bool:
    """It owns them, or they are named or labelled after it. A dump has all the pods that it is to have."""
    name, namespace = name_of(resource), namespace_of(resource) or "default"
    owners = (
        dig(controller_of(each), "name")
        for kind in ("Pod", *CONTROLLERS)
        for each in evidence.state.in_namespace(kind, namespace)
    )
    return name in owners or any(
        uid_of(resource) or name in name_of(each) or name in labels_of(each).values()
        for each in evidence.state.in_namespace("Pod", namespace)
    )


def _stands_for_pods(body: KubeObject) -> bool:
    sort = api_group(body), body["kind"]
    has_template = "." in sort[0] and dig(body, "spec", "template", "spec", "containers")
    is_wanted = dig(body, "spec", "replicas") != 0 and dig(body, "spec", "running") is not False
    return is_wanted and sort not in _EXPANDED and bool(has_template or sort in _RUN_PODS)


def _owners_of(body: KubeObject) -> Iterator[tuple[str, str]]:
    """Yield the kind and key of its controller, and of the custom resource above that one."""
    if owner := controller_of(body):
        yield owner["kind"], namespaced_key(body, owner["name"])
        for each in OPERATORS:
            if above := each.indirect_owner and each.indirect_owner(body, owner):
                yield above[0], namespaced_key(body, above[1])


def _made_of(resource: Manifest, bodies: Sequence[KubeObject]) -> list[KubeObject]:
    declared = _EXPANDED[api_group(resource.body), resource.kind]
    assert declared.expand
    body = {**resource.body, "spec": dig(resource.body, "spec", default={})}
    try:
        check_shape(_document(body), {"spec": Required(_shape(declared.spec_types))})
        made: list[KubeObject] = []
        for each in declared.expand(body, bodies):
            if len(made) == _MOST_OBJECTS:
                raise InputError(f"it asks for more than {_MOST_OBJECTS} objects")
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
