"""Warns of GitOps resources, such as a HelmRelease, whose workloads are not in the input."""

from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from pathlib import PurePosixPath

from kube_rehearsal.model.cluster import KubeObject, Manifest
from kube_rehearsal.model.kinds import CONTROLLERS
from kube_rehearsal.model.objects import (
    annotations_of,
    api_group,
    dig,
    labels_of,
    name_of,
    namespace_of,
    namespaced_key,
    uid_of,
)
from kube_rehearsal.model.outcomes import Remark, remark
from kube_rehearsal.operators import CUSTOM_RESOURCES, OPERATORS

_RELEASES = {sort: each.release for sort, each in CUSTOM_RESOURCES.items() if each.release}
# The labels and annotations by which an object names the release that it belongs to.
_NAMING = (
    "app.kubernetes.io/instance",
    *(label for each in OPERATORS for label in each.release_labels),
    "meta.helm.sh/release-name",
    "release",
)


def unrendered_releases(manifests: Sequence[Manifest]) -> Iterator[Remark]:
    releases = [each for each in manifests if (api_group(each.body), each.kind) in _RELEASES]
    if not releases:
        return
    # A ServiceMonitor or a ConfigMap of values often bears the label of a release that did not make it.
    workloads = [each.body for each in manifests if each.kind in ("Pod", "CronJob", *CONTROLLERS)]
    shown = {(name, namespace_of(each)) for each in workloads for name in _releases_named(each)}
    running = {namespace_of(each) for each in workloads if each["kind"] == "Pod" and uid_of(each)}
    files = Counter(map(_file_of, manifests))
    for release in releases:
        body, others = release.body, files - Counter([_file_of(release)])
        if not (_is_running(body, running) or _is_rendered(body, shown) or _was_read(body, others)):
            yield remark(
                "release-not-rendered",
                f"{body['kind']} {name_of(body)} stands for objects that are not in the input, so its pods "
                "and budgets were not rehearsed.",
                namespaced_key(body),
                "Add what it renders, or a snapshot of the cluster, to the paths.",
            )


def _file_of(manifest: Manifest) -> str:
    return f"/{PurePosixPath(manifest.source.file)}/" if manifest.source else ""


def _releases_named(body: KubeObject) -> Iterator[str]:
    marks = {**labels_of(body), **annotations_of(body)}
    # A tracking id is "name:group/Kind:namespace/name", and the name may begin with "namespace_".
    yield from (str(marks[key]).partition(":")[0].rpartition("_")[2] for key in _NAMING if key in marks)


def _target_of(body: KubeObject) -> str:
    release = _RELEASES[api_group(body), body["kind"]]
    target = dig(body, "spec", *release.namespace)
    return str(target or (namespace_of(body) if release.in_own_namespace else ""))


def _is_running(body: KubeObject, running: set[str]) -> bool:
    """A dump shows what the release has made, if it covers the namespace or the whole cluster."""
    return "kube-system" in running or (bool(uid_of(body)) and _target_of(body) in running)


def _is_rendered(body: KubeObject, shown: set[tuple[str, str]]) -> bool:
    target, name = _target_of(body), name_of(body)
    stated = dig(body, "spec", *_RELEASES[api_group(body), body["kind"]].name)
    names = (str(stated), name, f"{target}-{name}")
    # `helm template` leaves the namespace out of most charts' objects.
    return any(each in names and (not target or namespace in (target, "")) for each, namespace in shown)


def _was_read(body: KubeObject, files: Collection[str]) -> bool:
    """Whether other objects were read from each folder that the resource points to."""
    is_own_repository = dig(body, "spec", "sourceRef", "name") == "flux-system"
    if is_own_repository and PurePosixPath(str(dig(body, "spec", "path", default="."))) == PurePosixPath():
        return bool(files)
    several = dig(body, "spec", "sources")
    sources = several if isinstance(several, list) else [dig(body, "spec", "source") or body.get("spec")]
    paths = [dig(each, "path") for each in sources if not dig(each, "ref") or dig(each, "chart")]
    return bool(paths) and all(
        path and any(f"/{PurePosixPath(str(path))}/" in each for each in files) for path in paths
    )
