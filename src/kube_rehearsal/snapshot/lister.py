"""Lists a kind in whichever API version the cluster serves it, and records why if that fails.

A kind that the cluster does not serve is not recorded, unless every cluster should have it.
"""

import logging
from collections.abc import Callable, Mapping
from typing import TypeVar
from urllib.parse import quote

from kube_rehearsal.inputs.sources.snapshot_file import FORBIDDEN, NotCollected
from kube_rehearsal.model.cluster import KubeObject
from kube_rehearsal.snapshot.client import Listed, ReadOnlyClient, RefusalError
from kube_rehearsal.snapshot.resources import LOADED, NOT_LOADED, WHERE_SERVED, ApiResource

_log = logging.getLogger(__name__)

T = TypeVar("T")


class Lister:
    """Lists the objects of one cluster. It appends each kind that it cannot read to `not_collected`."""

    def __init__(self, client: ReadOnlyClient, not_collected: list[NotCollected]) -> None:
        self._client = client
        self._not_collected = not_collected
        # The versions of each API group, preferred first. A group's own discovery document is fetched only
        # when it is needed, so an unrelated aggregated API that is down does no harm.
        self._versions = {"": ["v1"]} | {
            group["name"]: [each["version"] for each in group["versions"]]
            for group in client.get("/apis").get("groups") or ()
        }
        self._discovered: dict[tuple[str, str], list[ApiResource]] = {}

    def list_all(
        self,
        resource: ApiResource,
        keep: Callable[[KubeObject], T],
        query: Mapping[str, str | int],
        *,
        metadata_only: bool = False,
        version: str = "",
        called: str = "",
    ) -> Listed[T] | None:
        """List a resource in `version`, or in the first that serves it, and apply `keep` to each object.

        Return None if it is not served, or if the API server refuses. A refusal is recorded under the kind's
        name, or under `called`. But for a kind that a rehearsal loads, an error other than 403 is raised.
        """
        for each in [version] if version else self._versions.get(resource.group, ()):
            typed = {"apiVersion": resource.api_version(each), "kind": resource.kind}
            try:
                found = self._client.list_all(
                    resource.path(each), _typed(keep, typed), query, metadata_only=metadata_only
                )
            except RefusalError as refusal:
                # The API server checks the role first, so it also forbids a kind that it does not serve.
                if refusal.status == 404 or (refusal.status == 403 and self._is_unserved(resource, each)):
                    continue
                # A server error on a kind that a rehearsal needs fails the snapshot, as a retry may work.
                if refusal.status != 403 and resource in (*LOADED, *WHERE_SERVED):
                    raise
                self._miss(called or display_name(resource), reason_for(refusal))
                return None
            _log.info("Read %d objects of kind %s in %s", len(found), resource.kind, typed["apiVersion"])
            return found
        if resource in LOADED:
            self._miss(resource.kind, "not served")
        return None

    def discover(self, group: str, kind: str) -> ApiResource | None:
        """Look up a kind's resource name through API discovery."""
        for version in self._versions.get(group, ()):
            try:
                served = self._served(group, version)
            except RefusalError as refusal:
                self._miss(f"{kind} of {group}", reason_for(refusal))
                return None
            if found := next((each for each in served if each.kind == kind), None):
                return found
        return None

    def resources_of(self, group: str, called: str) -> list[ApiResource]:
        """Return every resource of an API group. If discovery fails, that is recorded under `called`."""
        try:
            served = [each for one in self._versions.get(group, ()) for each in self._served(group, one)]
        except RefusalError as refusal:
            self._miss(f"{called} of {group}", reason_for(refusal))
            return []
        return sorted(set(served), key=lambda each: each.kind)

    def _served(self, group: str, version: str) -> list[ApiResource]:
        if (group, version) not in self._discovered:
            path = f"/apis/{quote(group)}/{quote(version)}" if group else f"/api/{quote(version)}"
            self._discovered[group, version] = [
                ApiResource(group, each["name"], each["kind"])
                for each in self._client.get(path).get("resources") or ()
                if "/" not in each["name"]
            ]
        return self._discovered[group, version]

    def _is_unserved(self, resource: ApiResource, version: str) -> bool:
        """Return whether discovery shows that this API version lacks the resource."""
        if resource in LOADED or not resource.group:
            return False
        try:
            return resource not in self._served(resource.group, version)
        except RefusalError:
            return False

    def _miss(self, kind: str, reason: str) -> None:
        if (missed := NotCollected(kind, reason)) not in self._not_collected:
            self._not_collected.append(missed)


def display_name(resource: ApiResource) -> str:
    """Return the kind's name for messages. A custom resource gets its group too, as it may be called Node."""
    is_known = not resource.group or resource in (*LOADED, *WHERE_SERVED, *NOT_LOADED)
    return resource.kind if is_known else f"{resource.kind} of {resource.group}"


def reason_for(refusal: RefusalError) -> str:
    return FORBIDDEN if refusal.status == 403 else f"the API server answered {refusal.status}"


def _typed(keep: Callable[[KubeObject], T], typed: KubeObject) -> Callable[[KubeObject], T]:
    """Wrap `keep` so that each item first gets its apiVersion and kind, which the items of a list omit."""
    return lambda item: keep(item | typed)
