"""Join cluster definitions that complement each other."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from kube_rehearsal.inputs.cluster_size import check_node_groups
from kube_rehearsal.inputs.nodegroups.blueprint import Provisioned, Replacement
from kube_rehearsal.inputs.nodegroups.group_fields import assumed_zones
from kube_rehearsal.model.cluster import ClusterDefinition, ControlPlane, HostLayout
from kube_rehearsal.model.errors import InputError
from kube_rehearsal.model.wording import listing
from kube_rehearsal.providers.karpenter import POOL_LABEL


@dataclass(frozen=True)
class PlannedDefinition(ClusterDefinition):
    """A cluster as a Terraform plan leaves it."""

    replacements: tuple[Replacement, ...] = ()
    rolled: frozenset[str] = frozenset()


def as_planned(definition: ClusterDefinition, plan: Provisioned) -> PlannedDefinition:
    return PlannedDefinition(**vars(definition), replacements=plan.replacements, rolled=plan.rolled)


def merged(
    cluster: ClusterDefinition | None, pools: ClusterDefinition | None, settings: ClusterDefinition | None
) -> ClusterDefinition | None:
    """A cluster, Karpenter's pools beside its groups, and a definition with no groups that adjusts both."""
    joined = _with_pools(cluster, pools) if cluster and pools else cluster or pools
    return _adjusted(joined, settings) if joined and settings else joined or settings


def _with_pools(cluster: ClusterDefinition, pools: ClusterDefinition) -> ClusterDefinition:
    if twice := {each.name for each in cluster.groups} & {each.name for each in pools.groups}:
        cause = f"the node group {min(twice)} is also defined at {cluster.source}; keep one"
        raise InputError(cause, pools.source)
    check_node_groups((each.name, each.size, pools.source) for each in (*cluster.groups, *pools.groups))
    pools = _in_zones_of(cluster, pools)
    groups = tuple(replace(each, settings={**pools.settings, **each.settings}) for each in pools.groups)
    return replace(
        cluster,
        group_settings={**cluster.group_settings, **pools.group_settings},
        groups=cluster.groups + groups,
        node_images={**cluster.node_images, **pools.node_images},
        assumptions=tuple(dict.fromkeys(cluster.assumptions + pools.assumptions)),
    )


def _in_zones_of(cluster: ClusterDefinition, pools: ClusterDefinition) -> ClusterDefinition:
    """Made-up zones beside real ones would let pods spread further than they can."""
    made_up = assumed_zones(None)
    zones = tuple(sorted({zone for each in cluster.groups for zone in each.zones}))
    unplaced = [each for each in pools.groups if each.zones == made_up]
    if not zones or not unplaced:
        return pools
    names = listing(each.labels.get(POOL_LABEL, each.name) for each in unplaced)
    note = f"NodePool {names} names no zones, so those of the other groups were assumed: {listing(zones)}."
    return replace(
        pools,
        groups=tuple(replace(each, zones=zones) if each in unplaced else each for each in pools.groups),
        assumptions=(*(each for each in pools.assumptions if listing(made_up) not in str(each)), note),
    )


def _adjusted(cluster: ClusterDefinition, stated: ClusterDefinition) -> ClusterDefinition:
    by_group = dict(cluster.group_settings)
    for name, settings in stated.group_settings.items():
        by_group[name] = {**by_group.get(name, {}), **settings}
    groups = tuple(
        replace(each, settings={**each.settings, **by_group.pop(each.name, {})}) for each in cluster.groups
    )
    return replace(
        cluster,
        group_settings=by_group,
        groups=groups,
        version=cluster.version or stated.version,
        control_plane=cluster.control_plane
        if stated.control_plane == ControlPlane()
        else stated.control_plane,
        settings={**cluster.settings, **stated.settings},
        order=stated.order or cluster.order,
        health_check=stated.health_check or cluster.health_check,
        layout=cluster.layout if stated.layout == HostLayout() else stated.layout,
        timings={**cluster.timings, **stated.timings},
        assumptions=tuple(dict.fromkeys(cluster.assumptions + stated.assumptions)),
    )


def refuse_two_versions(definitions: Sequence[ClusterDefinition | None]) -> None:
    stated = [(each.version, each.source) for each in definitions if each and each.version]
    for version, source in stated[1:]:
        if version.minor != stated[0][0].minor:
            raise InputError(
                f"the version is {version}, but {stated[0][0]} at {stated[0][1]}; keep one", source
            )
