"""Describes Argo CD, which deploys what an Application points to, and undoes changes that are not in Git.

Its tracking was checked against docs/user-guide/resource_tracking.md of argoproj/argo-cd.
"""

import re
from collections.abc import Collection, Iterator

from kube_rehearsal.model.cluster import KubeObject
from kube_rehearsal.model.objects import annotations_of, api_group, dig, labels_of, name_of, namespace_of
from kube_rehearsal.operators.declaration import CustomResource, Operator, Pruning, ReleaseFields

_INSTANCE, _TRACKING_ID = "argocd.argoproj.io/instance", "argocd.argoproj.io/tracking-id"
_SYNC_OPTIONS = "argocd.argoproj.io/sync-options"
_APPLICATION = ReleaseFields(("destination", "namespace"), ("source", "helm", "releaseName"))
_APPLICATION_SET = ReleaseFields(("template", "spec", "destination", "namespace"))


def _overrides_patch(body: KubeObject, name: str) -> Iterator[str]:
    tracked = annotations_of(body).get(_TRACKING_ID, "").partition(":")[0]
    application = tracked or labels_of(body).get(_INSTANCE)
    entries = dig(body, "metadata", "managedFields")
    managers = [str(dig(each, "manager")) for each in entries] if isinstance(entries, list) else []
    if application or any(each.startswith("argocd") for each in managers):
        named = f" (application {application})" if application else ""
        yield f"Argo CD{named} would undo a patch of {name} when it syncs: make the change in Git."


def _tracker(body: KubeObject, annotations_in_dump: Collection[str]) -> tuple[str, str] | None:
    labels, notes, application = labels_of(body), annotations_of(body), ""
    if tracked := notes.get(_TRACKING_ID):
        # The id is "application:group/Kind:namespace/name". One that names another object was copied.
        named, _, subject = tracked.partition(":")
        namespace = re.escape(namespace_of(body)) or "[^/]*"
        own = f"{re.escape(api_group(body))}/{re.escape(body['kind'])}:{namespace}/{re.escape(name_of(body))}"
        application = named if re.fullmatch(own, subject) else ""
    elif _TRACKING_ID not in annotations_in_dump:
        # Most charts set the usual label themselves, so it says nothing of an object that Helm installed.
        usual = "" if "meta.helm.sh/release-name" in notes else labels.get("app.kubernetes.io/instance", "")
        application = labels.get(_INSTANCE, usual)
    # An Application in Argo CD's own namespace is named without that namespace.
    namespace, _, name = application.rpartition("_")
    return (namespace, name) if name else None


def _prunes(application: KubeObject, dropped: KubeObject) -> bool | None:
    automated = dig(application, "spec", "syncPolicy", "automated")
    if automated is None or dig(automated, "enabled") is False:
        return None
    of_all = dig(application, "spec", "syncPolicy", "syncOptions")
    options = f"{annotations_of(dropped).get(_SYNC_OPTIONS)} {of_all}"
    if dig(automated, "prune") is not True or "Prune=false" in options:
        return False
    return None if "Prune=confirm" in options else True


_PRUNING = Pruning(
    _tracker,
    "argocd",
    {_SYNC_OPTIONS: "Prune=false", "argocd.argoproj.io/hook": ".", "helm.sh/hook": "."},
    (_TRACKING_ID,),
    _prunes,
    lambda application: "resources-finalizer" in str(dig(application, "metadata", "finalizers")),
)
OPERATOR = Operator(
    resources=[
        CustomResource("argoproj.io", "Application", release=_APPLICATION, pruning=_PRUNING),
        CustomResource("argoproj.io", "ApplicationSet", release=_APPLICATION_SET),
    ],
    release_labels=(_INSTANCE, _TRACKING_ID),
    overrides_patch=_overrides_patch,
)
