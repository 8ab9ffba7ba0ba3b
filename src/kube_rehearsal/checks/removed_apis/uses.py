"""Finds where the input shows that someone uses a version of one of Kubernetes' own APIs.

It reads manifests, dumped objects with their last-applied annotation and managedFields, and stored Helm
releases.
"""

import json
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from enum import Enum, auto

from kube_rehearsal.model.cluster import KubeObject, Manifest, ReleasedObject
from kube_rehearsal.model.errors import Source
from kube_rehearsal.model.events import OWN_GROUPS
from kube_rehearsal.model.objects import annotations_of, dig, name_of, namespace_of, uid_of
from kube_rehearsal.model.wording import listing

_LAST_APPLIED = "kubectl.kubernetes.io/last-applied-configuration"
# The API server keeps its own FlowSchemas and priority levels up to date.
_KEPT_BY_THE_SERVER = "apf.kubernetes.io/autoupdate-spec"


class SeenIn(Enum):
    """Where the input shows an API version."""

    MANIFEST = auto()
    LAST_APPLIED = auto()
    RELEASE = auto()
    # A dump's apiVersion and a managedFields entry do not show in which version the object will be written
    # next.
    DUMP = auto()
    MANAGER = auto()


@dataclass(frozen=True)
class ApiUse:
    """One sign that an object is written in a certain API version."""

    seen_in: SeenIn
    api_version: str
    kind: str
    # For a Helm release, this lists its objects of this kind and version.
    name: str
    namespace: str
    source: Source | None
    # The Helm release as namespace/name, or the field manager.
    by: str = ""


def uses_in(manifests: Iterable[Manifest], released: Iterable[ReleasedObject]) -> list[ApiUse]:
    found = [*(use for each in manifests for use in _of_object(each)), *_of_releases(released)]
    return [each for each in dict.fromkeys(found) if each.api_version.rpartition("/")[0] in OWN_GROUPS]


def _of_object(manifest: Manifest) -> Iterator[ApiUse]:
    body = manifest.body

    def use(seen_in: SeenIn, api_version: str, by: str = "") -> ApiUse:
        return ApiUse(
            seen_in, api_version, body["kind"], name_of(body), namespace_of(body), manifest.source, by
        )

    if not uid_of(body):
        yield use(SeenIn.MANIFEST, body["apiVersion"])
        return
    if annotations_of(body).get(_KEPT_BY_THE_SERVER) == "true":
        return
    if applied := _applied_version(body):
        yield use(SeenIn.LAST_APPLIED, applied)
    if body["apiVersion"] != applied:
        yield use(SeenIn.DUMP, body["apiVersion"])
    entries = dig(body, "metadata", "managedFields")
    for entry in entries if isinstance(entries, list) else ():
        version, manager = dig(entry, "apiVersion"), dig(entry, "manager")
        if isinstance(version, str) and isinstance(manager, str) and version != applied:
            yield use(SeenIn.MANAGER, version, manager)


def _applied_version(body: KubeObject) -> str | None:
    """Return the apiVersion in kubectl's last-applied-configuration annotation, if there is one."""
    try:
        applied = json.loads(annotations_of(body).get(_LAST_APPLIED, "{}"))
    except (ValueError, RecursionError):
        return None
    version = dig(applied, "apiVersion")
    # Operators copy their resource's annotations to the objects that they make.
    return version if isinstance(version, str) and dig(applied, "kind") == body["kind"] else None


def _of_releases(released: Iterable[ReleasedObject]) -> Iterator[ApiUse]:
    alike = defaultdict(list)
    for each in released:
        alike[each.release, each.api_version, each.kind].append(each)
    for (release, api_version, kind), objects in alike.items():
        names = listing(each.name for each in objects)
        yield ApiUse(SeenIn.RELEASE, api_version, kind, names, "", objects[0].source, release)
