"""Reads a cluster's objects, and records what it could not read."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import TypeVar
from urllib.parse import quote

from kube_rehearsal.inputs.helm_releases import revision_in
from kube_rehearsal.inputs.snapshot_file import DEPRECATED_CALLS, HELM_RELEASES, NotCollected
from kube_rehearsal.model.cluster import DeprecatedCall, KubeObject, ReleasedObject
from kube_rehearsal.model.kinds import CONTROLLERS, WEBHOOKS
from kube_rehearsal.model.objects import annotations_of, api_group, controller_of, dig, name_of, namespace_of
from kube_rehearsal.model.wording import listing
from kube_rehearsal.operators import CUSTOM_RESOURCES
from kube_rehearsal.snapshot import callers, helm
from kube_rehearsal.snapshot.redaction import redacted
from kube_rehearsal.snapshot.rehearsed import is_stand_in, restore, restore_webhooks
from kube_rehearsal.snapshot.resources import ALWAYS_LISTED, BESIDE, LOADED, SECRETS, Resource
from kube_rehearsal.snapshot.server import RefusalError, Server, SnapshotError

T = TypeVar("T")

FORBIDDEN = "forbidden"
_PAGE_SIZE = 500
# Their schemas are large.
_DEFINITIONS_PAGE_SIZE = 50


@dataclass
class Snapshot:
    context: str
    version: str
    objects: list[KubeObject] = field(default_factory=list)
    released: list[ReleasedObject] = field(default_factory=list)
    not_collected: list[NotCollected] = field(default_factory=list)
    deprecated_calls: list[DeprecatedCall] | None = None


class Collector:
    def __init__(self, server: Server, context: str) -> None:
        self._server = server
        version = server.get("/version").get("gitVersion")
        if not isinstance(version, str):
            raise server.stranger("/version")
        self._snapshot = Snapshot(context, version)
        # Best first. A group's own page is fetched only for an owner, so a broken aggregated API is not met.
        self._versions = {"": ["v1"]} | {
            group["name"]: [each["version"] for each in group["versions"]]
            for group in server.get("/apis").get("groups") or ()
        }
        self._is_rehearsal = False

    def collect(self) -> Snapshot:
        # First, so that our own requests are not among them.
        self._add_calls()
        objects = self._snapshot.objects
        for resource in ALWAYS_LISTED:
            objects += self._objects(resource)
        self._add_owners()
        if self._is_rehearsal:
            restore(objects)
        self._add_releases()
        return self._snapshot

    def _objects(self, resource: Resource) -> list[KubeObject]:
        size = _DEFINITIONS_PAGE_SIZE if resource.kind == "CustomResourceDefinition" else _PAGE_SIZE
        return list(filter(None, self._list(resource, self._kept, {"limit": size})))

    def _kept(self, body: KubeObject) -> KubeObject | None:
        if _is_api_servers_own(body) or _is_another_setting(body):
            return None
        # Pods are listed first.
        self._is_rehearsal = self._is_rehearsal or is_stand_in(body)
        if self._is_rehearsal and body["kind"] in WEBHOOKS:
            restore_webhooks(body)
        return redacted(body)

    def _list(
        self, resource: Resource, keep: Callable[[KubeObject], T], query: Mapping[str, str | int]
    ) -> list[T]:
        """A kind that no version serves has no objects."""
        for version in self._versions.get(resource.group, ()):
            typed = {"apiVersion": resource.api_version(version), "kind": resource.kind}
            try:
                return self._server.list_all(resource.path(version), _typed(keep, typed), query)
            except RefusalError as refusal:
                if refusal.status == 404:
                    continue
                # What a rehearsal cannot do without is worth another try, if the server is only unwell.
                if refusal.status != 403 and resource in LOADED:
                    raise
                self._miss(HELM_RELEASES if resource == SECRETS else _told_as(resource), _reason(refusal))
                return []
        if resource in LOADED:
            self._miss(resource.kind, "not served")
        return []

    def _add_owners(self) -> None:
        """The custom resources above the workloads, up to the topmost."""
        waiting = {(each.group, each.kind): list[KubeObject]() for each in ALWAYS_LISTED}
        owned = [each for each in self._snapshot.objects if _has_pods(each)]
        while references := list(_custom_owners(owned)):
            owned = []
            for group, kind in sorted({reference[:2] for reference in references}):
                if (group, kind) not in waiting:
                    resource = self._discover(group, kind)
                    waiting[group, kind] = self._objects(resource) if resource else []
                names = {reference[2:] for reference in references if reference[:2] == (group, kind)}
                candidates, waiting[group, kind] = waiting[group, kind], []
                for each in candidates:
                    (owned if _is_among(each, names) else waiting[group, kind]).append(each)
            self._snapshot.objects += owned

    def _discover(self, group: str, kind: str) -> Resource | None:
        for version in self._versions.get(group, ()):
            try:
                served = self._server.get(f"/apis/{quote(group)}/{quote(version)}").get("resources") or ()
            except RefusalError as refusal:
                self._miss(f"{kind} of {group}", _reason(refusal))
                return None
            for each in served:
                if each["kind"] == kind and "/" not in each["name"]:
                    return Resource(group, each["name"], kind)
        return None

    def _add_releases(self) -> None:
        releases = self._list(SECRETS, revision_in, helm.QUERY)
        self._snapshot.released = [each for revision in releases for each in revision.objects or ()]
        if garbled := [each.release for each in releases if each.objects is None]:
            self._miss(HELM_RELEASES, f"{listing(garbled)} could not be decoded")

    def _add_calls(self) -> None:
        try:
            self._snapshot.deprecated_calls = callers.calls_in(self._server.text(callers.PATH))
        except RefusalError as refusal:
            self._miss(DEPRECATED_CALLS, _reason(refusal))
        except SnapshotError:
            self._miss(DEPRECATED_CALLS, "no answer")
        else:
            if self._snapshot.deprecated_calls is None:
                self._miss(DEPRECATED_CALLS, "not the API server's metrics")

    def _miss(self, kind: str, reason: str) -> None:
        self._snapshot.not_collected.append(NotCollected(kind, reason))


def collect(server: Server, context: str) -> Snapshot:
    try:
        snapshot = Collector(server, context).collect()
    except RefusalError as refusal:
        advice = "`rehearse snapshot --print-role` shows what it needs" if refusal.status == 403 else None
        raise SnapshotError(f"{refusal}; {advice or 'try again later'}") from None
    if not snapshot.objects:
        raise SnapshotError(
            f'the user of context "{context}" may list nothing across the cluster; '
            "`rehearse snapshot --print-role` shows what it needs"
        )
    return snapshot


def _typed(keep: Callable[[KubeObject], T], typed: KubeObject) -> Callable[[KubeObject], T]:
    """A list's items do not say what they are."""
    return lambda item: keep(item | typed)


def _is_api_servers_own(body: KubeObject) -> bool:
    if body["apiVersion"].startswith("apiregistration.k8s.io/"):
        return not dig(body, "spec", "service")
    return annotations_of(body).get("apf.kubernetes.io/autoupdate-spec") == "true"


def _is_another_setting(body: KubeObject) -> bool:
    """Return whether an operator wants only some objects of this kind kept, and this is not one of them."""
    declared = CUSTOM_RESOURCES.get((api_group(body), body["kind"]))
    return bool(declared and declared.kept_names and name_of(body) not in declared.kept_names)


def _has_pods(body: KubeObject) -> bool:
    return body["kind"] in ("Pod", "CronJob", *CONTROLLERS)


def _custom_owners(owned: Iterable[KubeObject]) -> Iterable[tuple[str, str, str, str]]:
    """The group, kind, namespace and name of each. An owner such as a ConfigMap is never read."""
    for body in owned:
        if (owner := controller_of(body)) and "." in (group := owner["apiVersion"].rpartition("/")[0]):
            yield group, owner["kind"], namespace_of(body), owner["name"]


def _is_among(body: KubeObject, names: set[tuple[str, str]]) -> bool:
    if namespace_of(body):
        return (namespace_of(body), name_of(body)) in names
    return any(name == name_of(body) for _, name in names)


def _told_as(resource: Resource) -> str:
    """A custom resource is named with its group, since an operator may have a kind called Node too."""
    return resource.kind if resource in (*LOADED, *BESIDE) else f"{resource.kind} of {resource.group}"


def _reason(refusal: RefusalError) -> str:
    return FORBIDDEN if refusal.status == 403 else f"the API server answered {refusal.status}"
