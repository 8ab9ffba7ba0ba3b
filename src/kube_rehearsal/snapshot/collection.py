"""Reads a live cluster's objects into a `Snapshot`, and records which kinds could not be read and why.

It lists the kinds in resources.py, then the custom resources that own workloads, and then Helm's releases.
Each object is redacted as its page arrives. From the API server's metrics it keeps only the deprecated APIs
that clients have called.
"""

import logging
import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import TypeVar
from urllib.parse import quote

from kube_rehearsal.inputs.sources.helm_releases import SECRET_TYPE, revision_in
from kube_rehearsal.inputs.sources.snapshot_file import DEPRECATED_CALLS, HELM_RELEASES, NotCollected
from kube_rehearsal.model.cluster import DeprecatedCall, KubeObject, ReleasedObject
from kube_rehearsal.model.objects import (
    CONTROLLERS,
    WEBHOOKS,
    annotations_of,
    api_group,
    controller_of,
    dig,
    name_of,
    namespace_of,
)
from kube_rehearsal.model.version import Version
from kube_rehearsal.model.wording import listing
from kube_rehearsal.operators import CUSTOM_RESOURCES
from kube_rehearsal.snapshot.client import ReadOnlyClient, RefusalError, SnapshotError
from kube_rehearsal.snapshot.redaction import redacted
from kube_rehearsal.snapshot.rehearsed import is_stand_in, restore, restore_webhooks
from kube_rehearsal.snapshot.resources import (
    ALWAYS_LISTED,
    LOADED,
    METRICS_PATH,
    NOT_LOADED,
    SECRETS,
    ApiResource,
)

_log = logging.getLogger(__name__)

T = TypeVar("T")

FORBIDDEN = "forbidden"
_PAGE_SIZE = 500
# CustomResourceDefinitions are read in smaller pages, because their schemas are large.
_DEFINITIONS_PAGE_SIZE = 50
# Only the deployed revision matters, since `helm upgrade` starts from it. Each Secret may be a megabyte, so
# the pages are small.
_HELM_QUERY: dict[str, str | int] = {
    "labelSelector": "owner=helm,status=deployed",
    "fieldSelector": f"type={SECRET_TYPE}",
    "limit": 20,
}
_SAMPLE = re.compile(r"^apiserver_requested_deprecated_apis\{(.*)\} 1\b", re.MULTILINE)
_LABEL = re.compile(r'(\w+)="([^"]*)"')


@dataclass
class Snapshot:
    context: str
    version: str
    objects: list[KubeObject] = field(default_factory=list)
    # The objects in the manifests of Helm's releases.
    released: list[ReleasedObject] = field(default_factory=list)
    not_collected: list[NotCollected] = field(default_factory=list)
    # This is None if the API server's metrics could not be read.
    deprecated_calls: list[DeprecatedCall] | None = None


class Collector:
    def __init__(self, client: ReadOnlyClient, context: str) -> None:
        self._client = client
        version = client.get("/version").get("gitVersion")
        if not isinstance(version, str):
            raise client.not_kubernetes("/version")
        self._snapshot = Snapshot(context, version)
        # The versions of each API group, preferred first. A group's own discovery document is fetched only
        # to find a workload's owner, so an unrelated aggregated API that is down does no harm.
        self._versions = {"": ["v1"]} | {
            group["name"]: [each["version"] for each in group["versions"]]
            for group in client.get("/apis").get("groups") or ()
        }
        self._is_rehearsal = False

    def collect(self) -> Snapshot:
        # The metrics are read first, so that our own requests are not counted in them.
        self._add_calls()
        objects = self._snapshot.objects
        for resource in ALWAYS_LISTED:
            objects += self._objects(resource)
        self._add_owners()
        if self._is_rehearsal:
            restore(objects)
        self._add_releases()
        return self._snapshot

    def _objects(self, resource: ApiResource) -> list[KubeObject]:
        size = _DEFINITIONS_PAGE_SIZE if resource.kind == "CustomResourceDefinition" else _PAGE_SIZE
        return list(filter(None, self._list(resource, self._kept, {"limit": size})))

    def _kept(self, body: KubeObject) -> KubeObject | None:
        """Return the redacted object, or None if the snapshot leaves it out."""
        if _is_api_servers_own(body) or _is_another_setting(body):
            return None
        # Pods are listed first, so a rehearsal's own cluster is recognised before its webhooks are read.
        self._is_rehearsal = self._is_rehearsal or is_stand_in(body)
        if self._is_rehearsal and body["kind"] in WEBHOOKS:
            restore_webhooks(body)
        return redacted(body)

    def _list(
        self, resource: ApiResource, keep: Callable[[KubeObject], T], query: Mapping[str, str | int]
    ) -> list[T]:
        """List a resource in the first API version that serves it, and apply `keep` to each object.

        The result is empty if no version serves it, or if the API server refuses, which is recorded in
        `not_collected`. But for a kind that a rehearsal loads, an error other than 403 or 404 is raised.
        """
        for version in self._versions.get(resource.group, ()):
            typed = {"apiVersion": resource.api_version(version), "kind": resource.kind}
            try:
                found = self._client.list_all(resource.path(version), _typed(keep, typed), query)
            except RefusalError as refusal:
                if refusal.status == 404:
                    continue
                # A server error on a kind that a rehearsal needs fails the snapshot, as a retry may work.
                if refusal.status != 403 and resource in LOADED:
                    raise
                self._miss(_display_name(resource), _reason(refusal))
                return []
            _log.info("Read %d objects of kind %s in %s", len(found), resource.kind, typed["apiVersion"])
            return found
        if resource in LOADED:
            self._miss(resource.kind, "not served")
        return []

    def _add_owners(self) -> None:
        """Add the custom resources that own workloads, then their owners, and so on up to the top."""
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

    def _discover(self, group: str, kind: str) -> ApiResource | None:
        """Look up a kind's resource name through API discovery."""
        for version in self._versions.get(group, ()):
            try:
                served = self._client.get(f"/apis/{quote(group)}/{quote(version)}").get("resources") or ()
            except RefusalError as refusal:
                self._miss(f"{kind} of {group}", _reason(refusal))
                return None
            for each in served:
                if each["kind"] == kind and "/" not in each["name"]:
                    return ApiResource(group, each["name"], kind)
        return None

    def _add_releases(self) -> None:
        releases = self._list(SECRETS, revision_in, _HELM_QUERY)
        self._snapshot.released = [each for revision in releases for each in revision.objects or ()]
        if garbled := [each.release for each in releases if each.objects is None]:
            self._miss(HELM_RELEASES, f"{listing(garbled)} could not be decoded")

    def _add_calls(self) -> None:
        try:
            self._snapshot.deprecated_calls = _deprecated_calls(self._client.text(METRICS_PATH))
        except RefusalError as refusal:
            self._miss(DEPRECATED_CALLS, _reason(refusal))
        except SnapshotError:
            self._miss(DEPRECATED_CALLS, "no answer")
        else:
            if self._snapshot.deprecated_calls is None:
                self._miss(DEPRECATED_CALLS, "not the API server's metrics")

    def _miss(self, kind: str, reason: str) -> None:
        """Record that a kind could not be collected."""
        self._snapshot.not_collected.append(NotCollected(kind, reason))


def collect(client: ReadOnlyClient, context: str) -> Snapshot:
    """Read the cluster's objects into a `Snapshot`, redacted. `context` is the kubeconfig context's name.

    Raise SnapshotError if the cluster fails to answer, or if the user may list nothing.
    """
    try:
        snapshot = Collector(client, context).collect()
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
    """Wrap `keep` so that each item first gets its apiVersion and kind, which the items of a list omit."""
    return lambda item: keep(item | typed)


def _is_api_servers_own(body: KubeObject) -> bool:
    """Return whether the API server maintains this object itself: a local APIService or a default of API
    Priority and Fairness.
    """
    if body["apiVersion"].startswith("apiregistration.k8s.io/"):
        return not dig(body, "spec", "service")
    return annotations_of(body).get("apf.kubernetes.io/autoupdate-spec") == "true"


def _is_another_setting(body: KubeObject) -> bool:
    """Return whether the object is left out because its kind has `kept_names` and its name is not among them.

    Of Longhorn's Settings, for example, a snapshot keeps only node-drain-policy.
    """
    declared = CUSTOM_RESOURCES.get((api_group(body), body["kind"]))
    return bool(declared and declared.kept_names and name_of(body) not in declared.kept_names)


def _has_pods(body: KubeObject) -> bool:
    return body["kind"] in ("Pod", "CronJob", *CONTROLLERS)


def _custom_owners(owned: Iterable[KubeObject]) -> Iterable[tuple[str, str, str, str]]:
    """Yield the group, kind, namespace and name of each object's controller, if its API group has a dot.

    So an owner in the core group, such as a ConfigMap, is never read.
    """
    for body in owned:
        if (owner := controller_of(body)) and "." in (group := owner["apiVersion"].rpartition("/")[0]):
            yield group, owner["kind"], namespace_of(body), owner["name"]


def _is_among(body: KubeObject, names: set[tuple[str, str]]) -> bool:
    """Return whether the object is in `names`, a set of (namespace, name) pairs.

    A cluster-scoped object matches by its name alone.
    """
    if namespace_of(body):
        return (namespace_of(body), name_of(body)) in names
    return any(name == name_of(body) for _, name in names)


def _display_name(resource: ApiResource) -> str:
    """Return the kind's name for messages. A custom resource gets its group too, as it may be called Node."""
    if resource == SECRETS:
        return HELM_RELEASES
    return resource.kind if resource in (*LOADED, *NOT_LOADED) else f"{resource.kind} of {resource.group}"


def _reason(refusal: RefusalError) -> str:
    return FORBIDDEN if refusal.status == 403 else f"the API server answered {refusal.status}"


def _deprecated_calls(metrics: str) -> list[DeprecatedCall] | None:
    """Return the deprecated APIs that clients called, or None if these are not an API server's metrics."""
    if not re.search(r"^apiserver_", metrics, re.MULTILINE):
        return None
    calls = []
    for sample in _SAMPLE.findall(metrics):
        labels = dict(_LABEL.findall(sample))
        if labels.get("version") and labels.get("resource"):
            api_version = f"{labels.get('group', '')}/{labels['version']}".lstrip("/")
            minor = re.fullmatch(r"1\.(\d{1,3})", labels.get("removed_release", ""))
            removed_in = Version(int(minor[1])) if minor else None
            calls.append(DeprecatedCall(api_version, labels["resource"], removed_in))
    return list(dict.fromkeys(calls))
