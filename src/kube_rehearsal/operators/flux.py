"""Describes Flux, which deploys Kustomizations and HelmReleases, and undoes changes that are not in Git."""

from collections.abc import Iterator

from kube_rehearsal.model.cluster import KubeObject
from kube_rehearsal.model.objects import labels_of
from kube_rehearsal.operators.declaration import CustomResource, Operator, ReleaseFields

_KINDS = {"kustomize.toolkit.fluxcd.io/name": "Kustomization", "helm.toolkit.fluxcd.io/name": "HelmRelease"}


def _overrides_patch(body: KubeObject, name: str) -> Iterator[str]:
    for label, kind in _KINDS.items():
        if (release := labels_of(body).get(label)) is not None:
            yield f"Flux ({kind} {release}) would undo a patch of {name}: make the change in Git."


OPERATOR = Operator(
    resources=[
        CustomResource("helm.toolkit.fluxcd.io", "HelmRelease", release=ReleaseFields(in_own_namespace=True)),
        CustomResource("kustomize.toolkit.fluxcd.io", "Kustomization", release=ReleaseFields()),
        CustomResource("fluxcd.controlplane.io", "ResourceSet", release=ReleaseFields()),
    ],
    release_labels=tuple(_KINDS),
    overrides_patch=_overrides_patch,
)
