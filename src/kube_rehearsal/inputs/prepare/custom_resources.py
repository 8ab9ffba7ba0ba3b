"""Makes up the missing workloads of custom resources, or reports that they are missing.

A repository holds a database's custom resource, but not the pods that its operator makes. If the operator's
file in `operators/` can expand the resource, the objects that it makes (its operands) join the input.
Otherwise the resource gets an open question. So does a GitOps resource, such as a HelmRelease, if nothing
shows that what it deploys is in the input.
"""

import re
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from pathlib import PurePosixPath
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
    shows_whole_cluster,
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

_RELEASES = {group_kind: each.release for group_kind, each in CUSTOM_RESOURCES.items() if each.release}
# The labels and annotations by which an object names the release that it belongs to.
_RELEASE_LABELS = (
    "app.kubernetes.io/instance",
    *(label for each in OPERATORS for label in each.release_labels),
    "meta.helm.sh/release-name",
    "release",
)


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
        for body in _expand(each, bodies)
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


def _expand(resource: Manifest, bodies: Sequence[KubeObject]) -> list[KubeObject]:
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


def unrendered_releases(manifests: Sequence[Manifest]) -> Iterator[Remark]:
    """Yield an open question for each GitOps resource whose workloads are not in the input."""
    releases = [each for each in manifests if (api_group(each.body), each.kind) in _RELEASES]
    if not releases or shows_whole_cluster(each.body for each in manifests):
        return
    # Only workloads count, since a ServiceMonitor or a ConfigMap may have the label of a release by hand.
    workloads = [each.body for each in manifests if each.kind in ("Pod", "CronJob", *CONTROLLERS)]
    shown = {(name, namespace_of(each)) for each in workloads for name in _releases_named(each)}
    running = {namespace_of(each) for each in workloads if each["kind"] == "Pod" and uid_of(each)}
    files = Counter(map(_file_of, manifests))
    for release in releases:
        body, others = release.body, files - Counter([_file_of(release)])
        # A dump of the namespace that it deploys to has whatever it deployed.
        is_dumped = bool(uid_of(body)) and _target_of(body) in running
        if not (is_dumped or _is_rendered(body, shown) or _was_read(body, others)):
            yield remark(
                "release-not-rendered",
                f"{body['kind']} {name_of(body)} stands for objects that are not in the input, so its pods "
                "and PodDisruptionBudgets were not rehearsed.",
                namespaced_key(body),
                "Add what it renders, or a snapshot of the cluster, to the paths.",
            )


def _file_of(manifest: Manifest) -> str:
    return f"/{PurePosixPath(manifest.source.file)}/" if manifest.source else ""


def _releases_named(body: KubeObject) -> Iterator[str]:
    metadata = {**labels_of(body), **annotations_of(body)}
    # A tracking id is "name:group/Kind:namespace/name", and the name may begin with "namespace_".
    yield from (
        str(metadata[key]).partition(":")[0].rpartition("_")[2] for key in _RELEASE_LABELS if key in metadata
    )


def _target_of(body: KubeObject) -> str:
    """Return the namespace that a GitOps resource, such as a HelmRelease, deploys to, or "" if unknown."""
    release = _RELEASES[api_group(body), body["kind"]]
    target = dig(body, "spec", *release.namespace)
    return str(target or (namespace_of(body) if release.in_own_namespace else ""))


def _is_rendered(body: KubeObject, shown: set[tuple[str, str]]) -> bool:
    """Return whether a workload in the input is labelled as deployed by this GitOps resource.

    `shown` has a (release name, namespace) pair for each release that a workload's labels or annotations
    name.
    """
    target, name = _target_of(body), name_of(body)
    stated = dig(body, "spec", *_RELEASES[api_group(body), body["kind"]].name)
    names = (str(stated), name, f"{target}-{name}")
    # `helm template` leaves the namespace out of most charts' objects.
    return any(each in names and (not target or namespace in (target, "")) for each, namespace in shown)


def _was_read(body: KubeObject, files: Collection[str]) -> bool:
    """Return whether the input has files from each folder that a GitOps resource names in a `path`.

    `files` has the paths of the files from which the other objects were read.
    """
    is_own_repository = dig(body, "spec", "sourceRef", "name") == "flux-system"
    if is_own_repository and PurePosixPath(str(dig(body, "spec", "path", default="."))) == PurePosixPath():
        return bool(files)
    several = dig(body, "spec", "sources")
    sources = several if isinstance(several, list) else [dig(body, "spec", "source") or body.get("spec")]
    paths = [dig(each, "path") for each in sources if not dig(each, "ref") or dig(each, "chart")]
    return bool(paths) and all(
        path and any(f"/{PurePosixPath(str(path))}/" in each for each in files) for path in paths
    )
