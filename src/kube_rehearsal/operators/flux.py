"""Describes Flux, which deploys Kustomizations and HelmReleases, and undoes changes that are not in Git."""

from collections.abc import Collection, Iterator
from functools import partial

from kube_rehearsal.model.cluster import KubeObject
from kube_rehearsal.model.objects import dig, labels_of
from kube_rehearsal.operators.declaration import (
    KEPT_BY_HELM,
    CustomResource,
    Operator,
    Pruning,
    ReleaseFields,
)

_KINDS = {"kustomize.toolkit.fluxcd.io/name": "Kustomization", "helm.toolkit.fluxcd.io/name": "HelmRelease"}


def _overrides_patch(body: KubeObject, name: str) -> Iterator[str]:
    for label, kind in _KINDS.items():
        if (release := labels_of(body).get(label)) is not None:
            yield f"Flux ({kind} {release}) would undo a patch of {name}: make the change in Git."


def _tracker(group: str, body: KubeObject, _annotations: Collection[str]) -> tuple[str, str] | None:
    name = labels_of(body).get(f"{group}/name")
    return (labels_of(body).get(f"{group}/namespace", ""), name) if name else None


def _prunes(resource: KubeObject, _dropped: KubeObject | None = None) -> bool:
    is_on = resource["kind"] == "HelmRelease" or dig(resource, "spec", "prune") is True
    return is_on and not dig(resource, "spec", "suspend")


_OF_RELEASES = Pruning(
    partial(_tracker, "helm.toolkit.fluxcd.io"), "helm", KEPT_BY_HELM, prunes=_prunes, cascades=_prunes
)
_OF_KUSTOMIZATIONS = Pruning(
    partial(_tracker, "kustomize.toolkit.fluxcd.io"),
    "kustomize-controller",
    {f"kustomize.toolkit.fluxcd.io/{name}": "(?i)disabled|ignore" for name in ("prune", "reconcile", "ssa")},
    prunes=_prunes,
    cascades=lambda resource: _prunes(resource) and dig(resource, "spec", "deletionPolicy") != "Orphan",
)
OPERATOR = Operator(
    resources=[
        CustomResource(
            "helm.toolkit.fluxcd.io",
            "HelmRelease",
            release=ReleaseFields(in_own_namespace=True),
            pruning=_OF_RELEASES,
        ),
        CustomResource(
            "kustomize.toolkit.fluxcd.io",
            "Kustomization",
            release=ReleaseFields(),
            pruning=_OF_KUSTOMIZATIONS,
        ),
        CustomResource("fluxcd.controlplane.io", "ResourceSet", release=ReleaseFields()),
    ],
    release_labels=tuple(_KINDS),
    overrides_patch=_overrides_patch,
)
