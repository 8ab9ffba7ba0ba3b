"""Tells apart the clusters that deployers name as their destinations, and applies --environment to those."""

from collections.abc import Collection, Sequence
from dataclasses import replace

from kube_rehearsal.inputs.gitops.deployers import (
    APPLICATION,
    APPLICATION_SET,
    HELM_RELEASE,
    IN_CLUSTER,
    bears_on_pods,
    deployer_kind,
    holds_a_deployer,
    identity_of,
)
from kube_rehearsal.inputs.gitops.environments import has_usual_name, is_wanted
from kube_rehearsal.inputs.gitops.one_deployer import Followed
from kube_rehearsal.model.errors import InputError
from kube_rehearsal.model.objects import dig
from kube_rehearsal.model.wording import listing


def may_bring_deployers(followed: Followed) -> bool:
    """Tell whether a deployer is looked into before a cluster is chosen, which may fetch its sources."""
    value = followed.deployer.value
    if followed.kind != APPLICATION:
        return followed.kind == APPLICATION_SET or (
            followed.kind != HELM_RELEASE and followed.cluster == IN_CLUSTER
        )
    sources = dig(value, "spec", "sources") or [dig(value, "spec", "source")]
    is_remote_chart = isinstance(sources, list) and any(dig(each, "chart") for each in sources)
    # A remote chart holds Applications only if it goes to Argo CD's own namespace.
    return not is_remote_chart or (_is_for_argo_cd(followed) and followed.cluster == IN_CLUSTER)


def clusters_of(met: Sequence[Followed]) -> set[str]:
    """Return the clusters that get workloads, or may. A hub that only gets deployers is none of them."""
    return {each.cluster for each in met if may_deploy_pods(each)}


def may_deploy_pods(followed: Followed) -> bool:
    if followed.is_postponed or any(bears_on_pods(each.value) for each in followed.objects):
        return True
    # The problems of the hub's own deployers are reported for every cluster, as `of_clusters` keeps them.
    return bool(followed.problems) and not _is_of_the_hub(followed)


def choose_clusters(names: Collection[str], wanted: Sequence[str]) -> set[str]:
    """Return the clusters that --environment names, or the only one. One cluster may have several names."""
    if chosen := {each for each in names if is_wanted(each, wanted)}:
        return chosen
    listed = listing(sorted(names), most=50)
    if len(names) > 1:
        raise InputError(
            f"the repository deploys to the clusters {listed}; name one of them with --environment, "
            "or several if they are names of one cluster"
        )
    if any(map(has_usual_name, names)) and (other := next(filter(has_usual_name, wanted), None)):
        raise InputError(f"--environment names {other}, but the repository only deploys to {listed}")
    return set(names) or {IN_CLUSTER}


def of_clusters(met: Sequence[Followed], chosen: set[str]) -> list[Followed]:
    """Return the deployers for these clusters, and those that bring such deployers or may."""
    leading: set[Followed] = set()
    pending = [
        each for each in met if each.cluster in chosen or _is_of_the_hub(each) or _hides_deployers(each)
    ]
    while pending:
        if (each := pending.pop()) not in leading:
            leading.add(each)
            pending += each.parents
    return [each if each.cluster in chosen else _only_deployers(each) for each in met if each in leading]


def _is_of_the_hub(followed: Followed) -> bool:
    return followed.cluster == IN_CLUSTER and may_bring_deployers(followed)


def _hides_deployers(followed: Followed) -> bool:
    is_missing = bool(followed.problems) and not followed.objects
    return is_missing and (_is_for_argo_cd(followed) or any(map(holds_a_deployer, followed.files)))


def _is_for_argo_cd(followed: Followed) -> bool:
    value = followed.deployer.value
    return dig(value, "spec", "destination", "namespace") in (identity_of(value)[2], "argocd")


def _only_deployers(followed: Followed) -> Followed:
    """Drop the other objects of an app of apps in a cluster that is not chosen. Its problems stay."""
    renderings = [
        replace(each, documents=[it for it in each.documents if deployer_kind(it.value)])
        for each in followed.renderings
    ]
    return replace(followed, renderings=renderings)
