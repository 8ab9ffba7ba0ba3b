"""Reads a live cluster's objects into a `Snapshot`, and records which kinds could not be read and why.

It lists the kinds in resources.py, Gatekeeper's constraints, the custom resources that own workloads, the
parameters of admission policies, the names of ConfigMaps and Secrets, and then Helm's releases. Each object
is redacted as its page arrives. From the API server's metrics it keeps only the deprecated APIs that clients
have called.
"""

import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field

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
    is_controlled_by,
    name_of,
    namespace_of,
)
from kube_rehearsal.model.version import Version
from kube_rehearsal.model.wording import listing
from kube_rehearsal.operators import CUSTOM_RESOURCES
from kube_rehearsal.snapshot.addresses import AddressNotes
from kube_rehearsal.snapshot.client import ReadOnlyClient, RefusalError, SnapshotError
from kube_rehearsal.snapshot.lister import Lister, reason_for
from kube_rehearsal.snapshot.parameters import ParameterReference, add_parameters, parameter_references
from kube_rehearsal.snapshot.redaction import name_only, redacted
from kube_rehearsal.snapshot.references import referred_to
from kube_rehearsal.snapshot.rehearsed import is_stand_in, restore, restore_webhooks
from kube_rehearsal.snapshot.resources import (
    ALWAYS_LISTED,
    CONFIG_MAPS,
    CONSTRAINTS,
    METRICS_PATH,
    REVISIONS,
    SECRETS,
    ApiResource,
)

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
    # Those of the kinds ConfigMap and Secret of which every name was read.
    names_listed: list[str] = field(default_factory=list)


class Collector:
    """Reads a snapshot.

    `redact` makes the copy of an object that is kept. `on_listed` is called after each kind's list, with the
    kept objects and the list's resourceVersion, which is None if the kind could not be listed.
    """

    def __init__(
        self,
        client: ReadOnlyClient,
        context: str,
        redact: Callable[[KubeObject], KubeObject] = redacted,
        on_listed: Callable[[ApiResource, list[KubeObject], str | None], None] = lambda *_listed: None,
    ) -> None:
        self._client, self._redact, self._on_listed = client, redact, on_listed
        version = client.get("/version").get("gitVersion")
        if not isinstance(version, str):
            raise client.not_kubernetes("/version")
        self._snapshot = Snapshot(context, version)
        self._lister = Lister(client, self._snapshot.not_collected)
        self._is_rehearsal = False
        self._addresses = AddressNotes()

    def collect(self, *, with_helm: bool) -> Snapshot:
        # The metrics are read first, so that our own requests are not counted in them.
        self._add_calls()
        objects = self.collect_objects().objects
        parameters = list(parameter_references(objects))
        add_parameters(objects, parameters, self._lister)
        if self._is_rehearsal:
            # A rehearsal's cluster never had the ConfigMaps and Secrets, so their absence would show nothing.
            restore(objects)
        else:
            # Names are read after pods, so that none is missed that was made just before its pod.
            needed = referred_to(objects)
            for resource in (CONFIG_MAPS, SECRETS):
                self._add_names(resource, needed, parameters)
        if with_helm:
            self._add_releases()
        else:
            self._miss(HELM_RELEASES, "left out by --without-helm")
        return self._snapshot

    def collect_objects(self) -> Snapshot:
        """Read only the kinds in resources.py, Gatekeeper's constraints and the owners of workloads."""
        for resource in (*ALWAYS_LISTED, *self._lister.resources_of(CONSTRAINTS, "Constraint")):
            self._snapshot.objects += self._objects(resource)
        self._addresses.annotate()
        self._add_owners()
        return self._snapshot

    def _objects(self, resource: ApiResource) -> list[KubeObject]:
        size = _DEFINITIONS_PAGE_SIZE if resource.kind == "CustomResourceDefinition" else _PAGE_SIZE
        listed = self._lister.list_all(resource, self._kept, {"limit": size})
        objects = list(filter(None, listed or ()))
        self._on_listed(resource, objects, None if listed is None else listed.resource_version)
        return objects

    def _kept(self, body: KubeObject) -> KubeObject | None:
        """Return the redacted object, or None if the snapshot leaves it out."""
        if _is_api_servers_own(body) or _is_another_setting(body) or _is_another_revision(body):
            return None
        # Pods are listed first, so a rehearsal's own cluster is recognised before its webhooks are read.
        self._is_rehearsal = self._is_rehearsal or is_stand_in(body)
        if self._is_rehearsal and body["kind"] in WEBHOOKS:
            restore_webhooks(body)
        kept = self._redact(body)
        self._addresses.add(body, kept)
        return kept

    def _add_owners(self) -> None:
        """Add the custom resources that own workloads, then their owners, and so on up to the top."""
        waiting = {(each.group, each.kind): list[KubeObject]() for each in ALWAYS_LISTED}
        owned = [each for each in self._snapshot.objects if _has_pods(each)]
        while references := list(_custom_owners(owned)):
            owned = []
            for group, kind in sorted({reference[:2] for reference in references}):
                if (group, kind) not in waiting:
                    resource = self._lister.discover(group, kind)
                    waiting[group, kind] = self._objects(resource) if resource else []
                names = {reference[2:] for reference in references if reference[:2] == (group, kind)}
                candidates, waiting[group, kind] = waiting[group, kind], []
                for each in candidates:
                    (owned if _is_among(each, names) else waiting[group, kind]).append(each)
            self._snapshot.objects += owned

    def _add_names(
        self, resource: ApiResource, needed: set[tuple[str, str, str]], parameters: list[ParameterReference]
    ) -> None:
        """Add the names of those ConfigMaps or Secrets that an object or a policy's binding refers to."""

        def kept(body: KubeObject) -> KubeObject | None:
            is_needed = (resource.kind, namespace_of(body), name_of(body)) in needed
            return name_only(body) if is_needed or any(each.selects(body) for each in parameters) else None

        found = self._lister.list_all(resource, kept, {"limit": _PAGE_SIZE}, metadata_only=True)
        if found is not None:
            self._snapshot.objects += filter(None, found)
            self._snapshot.names_listed.append(resource.kind)

    def _add_releases(self) -> None:
        """Add the objects of Helm's releases. No Secret is asked for whole unless there is a release."""
        query = _HELM_QUERY | {"limit": _PAGE_SIZE}
        if not self._lister.list_all(SECRETS, name_of, query, metadata_only=True, called=HELM_RELEASES):
            return
        releases = self._lister.list_all(SECRETS, revision_in, _HELM_QUERY, called=HELM_RELEASES) or ()
        self._snapshot.released = [each for revision in releases for each in revision.objects or ()]
        if garbled := [each.release for each in releases if each.objects is None]:
            self._miss(HELM_RELEASES, f"{listing(garbled)} could not be decoded")

    def _add_calls(self) -> None:
        try:
            self._snapshot.deprecated_calls = _deprecated_calls(self._client.text(METRICS_PATH))
        except RefusalError as refusal:
            self._miss(DEPRECATED_CALLS, reason_for(refusal))
        except SnapshotError:
            self._miss(DEPRECATED_CALLS, "no answer")
        else:
            if self._snapshot.deprecated_calls is None:
                self._miss(DEPRECATED_CALLS, "not the API server's metrics")

    def _miss(self, kind: str, reason: str) -> None:
        """Record that a kind could not be collected."""
        self._snapshot.not_collected.append(NotCollected(kind, reason))


def collect(client: ReadOnlyClient, context: str, *, with_helm: bool = True) -> Snapshot:
    """Read the cluster's objects into a `Snapshot`, redacted. `context` is the kubeconfig context's name.

    Raise SnapshotError if the cluster fails to answer, or if the user may list nothing.
    """
    try:
        snapshot = Collector(client, context).collect(with_helm=with_helm)
    except RefusalError as refusal:
        advice = "`rehearse snapshot --print-role` shows what it needs" if refusal.status == 403 else None
        raise SnapshotError(f"{refusal}; {advice or 'try again later'}") from None
    if not snapshot.objects:
        raise SnapshotError(
            f'the user of context "{context}" may list nothing across the cluster; '
            "`rehearse snapshot --print-role` shows what it needs"
        )
    return snapshot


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


def _is_another_revision(body: KubeObject) -> bool:
    """Return whether this is a ControllerRevision of something other than a StatefulSet.

    An operator may keep anything in one. KubeVirt's hold whole virtual machines, with their cloud-init data.
    """
    is_revision = (api_group(body), body["kind"]) == (REVISIONS.group, REVISIONS.kind)
    return is_revision and not is_controlled_by(body, "StatefulSet")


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
