"""Asks about each release that could not be rendered, unless the input has what it deploys."""

import json
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any

from kube_rehearsal.documents.document import Document
from kube_rehearsal.inputs.gitops.deployers import APPLICATION_SET, identity_of, title_of
from kube_rehearsal.inputs.prepare.custom_resources import with_operands
from kube_rehearsal.inputs.prepare.scrub import scrubbed
from kube_rehearsal.inputs.prepare.selection import to_load
from kube_rehearsal.inputs.sources.objects import ObjectSet
from kube_rehearsal.inputs.sources.rendering.source_types import NotRenderedError
from kube_rehearsal.model.cluster import KubeObject, Manifest
from kube_rehearsal.model.errors import InputError
from kube_rehearsal.model.objects import (
    CONTROLLERS,
    KINDS,
    annotations_of,
    api_group,
    dig,
    labels_of,
    name_of,
    namespace_of,
    namespaced_key,
    shows_whole_cluster,
    uid_of,
)
from kube_rehearsal.model.outcomes import Remark, remark
from kube_rehearsal.operators import CUSTOM_RESOURCES, OPERATORS

_RELEASES = {group_kind: each.release for group_kind, each in CUSTOM_RESOURCES.items() if each.release}
# The labels and annotations by which an object names the release that it belongs to.
_RELEASE_LABELS = (
    "app.kubernetes.io/instance",
    *(label for each in OPERATORS for label in each.release_labels),
    "meta.helm.sh/release-name",
    "release",
)
_WORKLOADS = set(CONTROLLERS) - {"Job"}


def question_about(deployer: KubeObject, problems: Sequence[InputError], *, is_rehearsed: bool) -> Remark:
    """Ask for what rendering a deployer lacks. `is_rehearsed` tells whether some of its objects are."""
    causes = dict.fromkeys(
        each.cause if isinstance(each, NotRenderedError) else str(each).replace("\n", " ")
        for each in problems
    )
    answers = [each.answer for each in problems if isinstance(each, NotRenderedError) and each.answer]
    if deployer["kind"] == APPLICATION_SET and answers:
        answers.append("Then --exclude the file of the ApplicationSet, or accept this question.")
    extent = "may not have been rehearsed as it runs" if is_rehearsed else "was not rehearsed"
    _, _, namespace, name = identity_of(deployer)
    return remark(
        "release-not-rendered",
        f"{title_of(deployer)} {extent}: {'; '.join(causes).removesuffix('.')}.",
        f"{namespace}/{name}",
        " ".join(dict.fromkeys(answers)) or "If that cannot be changed, add what it renders to the paths.",
    )


def releases_in(bodies: Sequence[KubeObject]) -> set[tuple[str, str]]:
    """Return each release that a workload's labels or annotations name, with the workload's namespace."""
    # A ServiceMonitor, a ConfigMap or a CronJob for backups often has the label of a release by hand.
    workloads = (
        each for each in bodies if each["kind"] in _WORKLOADS or (each["kind"] == "Pod" and uid_of(each))
    )
    return {(name, namespace_of(each)) for each in workloads for name in _releases_named(each)}


def is_among(deployer: KubeObject, releases: set[tuple[str, str]]) -> bool:
    """Return whether one of these releases, as `releases_in` gives them, is the deployer's."""
    target, name = _target_of(deployer), name_of(deployer)
    stated = dig(deployer, "spec", *_RELEASES[api_group(deployer), deployer["kind"]].name)
    names = (stated, name, f"{target}-{name}")
    # `helm template` leaves the namespace out of most charts' objects.
    return any(each in names and (not target or namespace in (target, "")) for each, namespace in releases)


def unfollowed_releases(manifests: Sequence[Manifest], followed: Collection[object]) -> Iterator[Remark]:
    """Ask about the releases that are never rendered: dumped ones, and those of other tools such as k3s."""
    bodies = [each.body for each in manifests]
    releases = [
        each
        for each in bodies
        if (api_group(each), each["kind"]) in _RELEASES and identity_of(each) not in followed
    ]
    if not releases or shows_whole_cluster(bodies):
        return
    shown = releases_in(bodies)
    running = {namespace_of(each) for each in bodies if each["kind"] == "Pod" and uid_of(each)}
    for body in releases:
        # A dump of the namespace that it deploys to has whatever it deployed.
        if not (uid_of(body) and _target_of(body) in running) and not is_among(body, shown):
            yield remark(
                "release-not-rendered",
                f"{title_of(body)} stands for objects that are not in the input, so its pods and "
                "PodDisruptionBudgets were not rehearsed.",
                namespaced_key(body),
                "Add what it renders, or a snapshot of the cluster, to the paths.",
            )


def depends_on(document: Document, stand_ins: Collection[str]) -> bool:
    """Tell whether a text that stands in for an unknown value is in what a rehearsal would load of an object.

    A host name in an Ingress, or a password in a container's environment, is not.
    """
    group, kind, _, _ = identity_of(document.value)
    if not _holds(document.value, stand_ins) or not (kind in KINDS or (group, kind) in CUSTOM_RESOURCES):
        return False
    objects = ObjectSet()
    try:
        objects.add(Document(json.loads(json.dumps(document.value)), document.file, document.locate))
        loaded = to_load(with_operands(objects.manifests()))
        return _holds([scrubbed(each.body) for each in loaded], stand_ins)
    except InputError:
        return True


def _holds(value: Any, texts: Collection[str]) -> bool:
    written = json.dumps(value) if texts else ""
    return any(each in written for each in texts)


def _releases_named(body: KubeObject) -> Iterator[str]:
    metadata: Mapping[str, str] = {**labels_of(body), **annotations_of(body)}
    # A tracking id is "name:group/Kind:namespace/name", and the name may begin with "namespace_".
    yield from (
        str(metadata[key]).partition(":")[0].rpartition("_")[2] for key in _RELEASE_LABELS if key in metadata
    )


def _target_of(body: KubeObject) -> str:
    """Return the namespace that a GitOps resource, such as a HelmRelease, deploys to, or "" if unknown."""
    release = _RELEASES[api_group(body), body["kind"]]
    target = dig(body, "spec", *release.namespace)
    return str(target or (namespace_of(body) if release.in_own_namespace else ""))
