"""Finds the dumped objects that Argo CD, Flux or Helm would delete, since the repository has dropped them.

An object is dropped if it is tracked by something that was rendered in full, and no manifest has it any more.
Each tool's file in `operators/` says how it tracks and prunes. Only Helm by itself is described here.
"""

import re
from collections import defaultdict
from collections.abc import Collection, Sequence
from typing import NamedTuple

from kube_rehearsal.inputs.prepare.applied import identity
from kube_rehearsal.inputs.sources.change.cluster import ChangedCluster, Identity, title_of
from kube_rehearsal.inputs.sources.rendering.source_types import HelmSource, Rendering
from kube_rehearsal.model.cluster import KubeObject
from kube_rehearsal.model.objects import (
    CLAIM,
    CONTROLLERS,
    PDB,
    VOLUME,
    WEBHOOKS,
    annotations_of,
    api_group,
    claims_of,
    dig,
    labels_of,
    name_of,
    namespace_of,
    namespaced_key,
)
from kube_rehearsal.model.outcomes import remark
from kube_rehearsal.model.wording import listing
from kube_rehearsal.operators import CUSTOM_RESOURCES, OPERATORS
from kube_rehearsal.operators.declaration import KEPT_BY_HELM, Pruning

# Controllers copy labels to these without owning them. A Secret may also come from a file that is encrypted.
_NEVER_PRUNED = ("ConfigMap", "ControllerRevision", "Endpoints", "EndpointSlice", "Node", "Secret", VOLUME)
# Whether one of these is there can decide a verdict.
_DECISIVE = (
    "Pod",
    *CONTROLLERS,
    *WEBHOOKS,
    PDB,
    "LimitRange",
    "Namespace",
    "ResourceQuota",
    "ServiceAccount",
)


def _helm_release_of(body: KubeObject, _annotations: Collection[str]) -> tuple[str, str] | None:
    name = annotations_of(body).get("meta.helm.sh/release-name")
    return (annotations_of(body).get("meta.helm.sh/release-namespace", ""), name) if name else None


_HELM = ("helm.sh", "Helm release")
_TOOLS = {
    _HELM: Pruning(_helm_release_of, "helm", KEPT_BY_HELM),
    **{group_kind: each.pruning for group_kind, each in CUSTOM_RESOURCES.items() if each.pruning},
}
# A snapshot has to keep these.
PRUNING_ANNOTATIONS = tuple(name for each in _TOOLS.values() for name in (*each.annotations, *each.kept_by))


class _Deployer(NamedTuple):
    """An Application, a Flux Kustomization, a HelmRelease or a release of Helm's, as objects name it."""

    # The API group and the kind.
    tool: tuple[str, str]
    namespace: str
    name: str


def prune(
    cluster: ChangedCluster, stated: Collection[Identity], renderings: Sequence[Rendering]
) -> list[str]:
    """Remove what would be pruned, and return its names. `stated` is all that the repository has."""
    bodies = [(body, each.is_partial) for each in renderings if (body := _deployer_of(each))]
    deployers = {_named(body): body for body, _ in bodies}
    partial = {_named(body) for body, is_partial in bodies if is_partial}
    dropped = _dropped(cluster, stated) if deployers else {}
    removed: list[str] = []
    # Each is a deployer, and whether that has been deleted itself.
    waiting = [(deployers[each], False) for each in sorted(deployers.keys() - partial)]
    for deployer, is_deleted in waiting:
        named = _named(deployer)
        tool = _TOOLS[named.tool]
        tracked = [*dropped.pop(named, ()), *dropped.pop(named._replace(namespace=""), ())]
        for body in (each for each in sorted(tracked, key=title_of) if cluster.get(identity(each))):
            prunes = tool.cascades(deployer) if is_deleted else tool.prunes(deployer, body)
            if prunes:
                cluster.remove(body)
                removed.append(title_of(body))
                waiting += [(body, True)] if _named(body).tool in _TOOLS else []
            elif body["kind"] in _DECISIVE:
                _note_what_stays(cluster, body, deployer, is_certain=prunes is False)
    _note_other_deployers(cluster, dropped, deployers)
    return removed


def _deployer_of(rendering: Rendering) -> KubeObject | None:
    """Return the object that asked for a rendering, or one that stands for the release of a chart."""
    if rendering.deployer:
        body: KubeObject = rendering.deployer.value
        return body if dig(body, "metadata", "name") and _named(body).tool in _TOOLS else None
    if not isinstance(source := rendering.source, HelmSource):
        return None
    metadata = {"name": source.release, "namespace": source.namespace}
    return {"apiVersion": f"{_HELM[0]}/v1", "kind": _HELM[1], "metadata": metadata}


def _named(body: KubeObject) -> _Deployer:
    return _Deployer((api_group(body), body["kind"]), namespaced_key(body).partition("/")[0], name_of(body))


def _dropped(cluster: ChangedCluster, stated: Collection[Identity]) -> dict[_Deployer, list[KubeObject]]:
    """Return the dumped objects that the repository lacks and that may be pruned, by what tracks them."""
    bodies = [each.body for each in cluster.manifests()]
    seen = {name for each in bodies for name in annotations_of(each)}
    in_use = {("", "Namespace", f"default/{key[2].partition('/')[0]}") for key in stated}
    in_use |= {("", CLAIM, claim) for pod in cluster.all("Pod") for claim in claims_of(pod)}
    dropped = defaultdict(list)
    for body in bodies:
        if identity(body) in stated or identity(body) in in_use or _is_made_by_a_controller(body):
            continue
        for group_kind, tool in _TOOLS.items():
            if (owner := tool.tracker(body, seen)) and _may_be_pruned_by(tool, body):
                dropped[_Deployer(group_kind, *owner)].append(body)
    return dropped


def _is_made_by_a_controller(body: KubeObject) -> bool:
    # A StatefulSet's claims have its labels, and outlast it.
    is_numbered_claim = body["kind"] == CLAIM and re.search(r"-\d+$", name_of(body))
    return bool(body["metadata"].get("ownerReferences") or body["kind"] in _NEVER_PRUNED or is_numbered_claim)


def _may_be_pruned_by(tool: Pruning, body: KubeObject) -> bool:
    """An object that the tool never wrote has its labels from an operator, which copied them."""
    entries, metadata = dig(body, "metadata", "managedFields"), labels_of(body) | annotations_of(body)
    managers = [str(dig(each, "manager")) for each in entries] if isinstance(entries, list) else []
    is_kept = any(re.search(form, metadata.get(name, "")) for name, form in tool.kept_by.items())
    return not is_kept and (not managers or any(each.startswith(tool.manager) for each in managers))


def _note_what_stays(
    cluster: ChangedCluster, body: KubeObject, deployer: KubeObject, *, is_certain: bool
) -> None:
    fact = f"{title_of(deployer)} no longer has {title_of(body)}"
    subject = namespaced_key(body) if namespace_of(body) else name_of(body)
    cluster.remarks.append(
        remark("not-pruned", f"{fact}, but does not prune it, so it was rehearsed as it is.", subject)
        if is_certain
        else remark(
            "pruning",
            f"{fact}, and whoever syncs decides whether that is pruned. It was rehearsed as it is.",
            subject,
            "Turn on automated pruning, or delete the object and take the snapshot again.",
        )
    )


def _note_other_deployers(
    cluster: ChangedCluster, dropped: dict[_Deployer, list[KubeObject]], known: Collection[_Deployer]
) -> None:
    """Warn of objects whose deployer the change may have deleted. It may as well be in another repository."""
    tools, names = {each.tool for each in known}, {(each.tool, each.name) for each in known}
    others = set()
    for operator in OPERATORS:
        if not tools.isdisjoint(own := {(each.group, each.kind) for each in operator.resources}):
            others |= {
                f"{deployer.tool[1]} {deployer.name}"
                for deployer, bodies in dropped.items()
                if deployer.tool in own and (deployer.tool, deployer.name) not in names
                for body in bodies
                if body["kind"] in _DECISIVE
                and any(each in labels_of(body) | annotations_of(body) for each in operator.release_labels)
            }
    if others:
        fact = f"The dump has objects of {listing(sorted(others))}, for which nothing was rendered."
        cluster.remarks.append(remark("not-pruned", f"{fact} They were rehearsed as they are."))
