"""Describes Argo CD, which deploys what an Application points to, and undoes changes that are not in Git."""

from collections.abc import Iterator

from kube_rehearsal.model.cluster import KubeObject
from kube_rehearsal.model.objects import annotations_of, dig, labels_of
from kube_rehearsal.operators.declaration import CustomResource, Operator, ReleaseFields

_INSTANCE, _TRACKING_ID = "argocd.argoproj.io/instance", "argocd.argoproj.io/tracking-id"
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


OPERATOR = Operator(
    resources=[
        CustomResource("argoproj.io", "Application", release=_APPLICATION),
        CustomResource("argoproj.io", "ApplicationSet", release=_APPLICATION_SET),
    ],
    release_labels=(_INSTANCE, _TRACKING_ID),
    overrides_patch=_overrides_patch,
)
