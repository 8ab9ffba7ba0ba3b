"""Recognises the files that declare node groups, calls the reader for each, and merges what they return.

The input may have up to three definitions that complement each other: one for the cluster, in any format;
Karpenter's NodePools; and a ClusterDefinition without nodeGroups, which only changes settings.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from kube_rehearsal.documents.document import Document, refuse_deep_nesting
from kube_rehearsal.inputs.nodegroups.capi.reader import read_cluster_api
from kube_rehearsal.inputs.nodegroups.declared import DeclaredCluster, Provisioned, Replacement, assumed_zones
from kube_rehearsal.inputs.nodegroups.eksctl.reader import eksctl_definition
from kube_rehearsal.inputs.nodegroups.karpenter.reader import read_karpenter
from kube_rehearsal.inputs.nodegroups.machines.sizing import definition_of
from kube_rehearsal.inputs.nodegroups.own_format import own_definition
from kube_rehearsal.inputs.nodegroups.terraform.reader import (
    is_terraform_json,
    read_terraform_folder,
    read_terraform_json,
)
from kube_rehearsal.inputs.prepare.cluster_size import check_node_groups
from kube_rehearsal.inputs.sources.files import TerraformRoot
from kube_rehearsal.inputs.values.supplied import MissingValues, Supplied
from kube_rehearsal.model.cluster import ClusterDefinition, ControlPlane, HostLayout, KubeObject
from kube_rehearsal.model.errors import InputError, Source
from kube_rehearsal.model.outcomes import Remark
from kube_rehearsal.model.version import Version
from kube_rehearsal.model.wording import listing
from kube_rehearsal.providers.karpenter import POOL_LABEL


def is_definition(document: Document) -> bool:
    return _is_eksctl(document) or _is_own_format(document) or is_terraform_json(document)


def _is_eksctl(document: Document) -> bool:
    return isinstance(document.value, dict) and str(document.value.get("apiVersion")).startswith("eksctl.io/")


def _is_own_format(document: Document) -> bool:
    # Other projects have a custom resource of this kind too. Theirs has an apiVersion and metadata.
    value = document.value
    if not isinstance(value, dict):
        return False
    if "apiVersion" in value:
        return value.get("kind") == "ClusterDefinition" and "metadata" not in value
    return value.get("kind") == "ClusterDefinition" or {"format", "nodeGroups"} <= set(value)


@dataclass(frozen=True)
class _Reading:
    """What one reader returned, and where its input is."""

    source: Source
    # This may be None if the user still has to supply a value.
    now: ClusterDefinition | None
    after: ClusterDefinition | None = None
    plan: Provisioned | None = None


class Definitions:
    """Collects the cluster definitions of an input as its files are read.

    Values that the files leave open are collected too, and `result` asks for all of them in one error.
    """

    def __init__(self, supplied: Supplied) -> None:
        self.notes: list[Remark] = []
        self._supplied = supplied
        self._missing = MissingValues()
        self._cluster: _Reading | None = None
        self._pools: _Reading | None = None
        self._settings: _Reading | None = None

    @property
    def version(self) -> Version | None:
        stated = (each.now.version for each in (self._cluster, self._settings) if each and each.now)
        return next(filter(None, stated), None)

    def add_document(self, document: Document) -> None:
        """Read a document for which `is_definition` is true."""
        refuse_deep_nesting(document)
        source, missing = document.source(), _ReaderMissingValues(self._missing)
        if _is_own_format(document) and not _is_eksctl(document):
            stated = _Reading(source, own_definition(document, self._supplied, missing))
            if "nodeGroups" in document.value:
                self._cluster = _only_one(self._cluster, stated)
            else:
                self._settings = _only_one(self._settings, stated)
        elif _is_eksctl(document):
            stated = _Reading(source, eksctl_definition(document, self._supplied, missing))
            self._cluster = _only_one(self._cluster, stated)
        else:
            self._add_cluster(source, read_terraform_json(document, self._supplied, missing), missing)

    def add_terraform(self, root: TerraformRoot) -> None:
        missing = _ReaderMissingValues(self._missing)
        provisioned = read_terraform_folder(root.folder, self._supplied, missing, only=root.only)
        self._add_cluster(Source(str(root.only or root.folder)), provisioned, missing)

    def add_cluster_api(self, templates: Sequence[Document], nodes: Sequence[KubeObject]) -> None:
        missing = _ReaderMissingValues(self._missing)
        declared = read_cluster_api(templates, self._supplied, missing, nodes=nodes)
        self._add_cluster(templates[0].source(), Provisioned(declared) if declared else None, missing)

    def add_karpenter(self, templates: Sequence[Document], nodes: Sequence[KubeObject]) -> None:
        missing = _ReaderMissingValues(self._missing)
        declared = read_karpenter(templates, self._supplied, missing, nodes=nodes)
        self._pools = self._sized(templates[0].source(), Provisioned(declared) if declared else None, missing)

    def result(self) -> tuple[ClusterDefinition | None, ClusterDefinition | None]:
        """Return the merged definition, and the one after a Terraform plan is applied. Either may be None.

        If values are missing, raise one InputError that lists all their flags.
        """
        self._missing.refuse()
        cluster, pools, settings = (
            each.now if each else None for each in (self._cluster, self._pools, self._settings)
        )
        _refuse_two_versions([cluster, settings])
        now = _merged(cluster, pools, settings)
        stated = self._cluster
        if stated and stated.plan and stated.after and (after := _merged(stated.after, pools, settings)):
            plan = stated.plan
            return now, PlannedDefinition(**vars(after), replacements=plan.replacements, rolled=plan.rolled)
        return now, None

    def _add_cluster(self, source: Source, provisioned: Provisioned | None, missing: MissingValues) -> None:
        if stated := self._sized(source, provisioned, missing):
            self._cluster = _only_one(self._cluster, stated)

    def _sized(
        self, source: Source, provisioned: Provisioned | None, missing: MissingValues
    ) -> _Reading | None:
        """Turn a reader's result into ClusterDefinitions, by looking up the machine types of its groups.

        Return None, and add a note, if the files say nothing about the cluster.
        """
        if provisioned is None and missing:
            return _Reading(source, None)
        if provisioned is None or not (missing or provisioned.after or _states_anything(provisioned.now)):
            notes = provisioned.now.assumptions if provisioned else ()
            self.notes += notes or [f"Passed over {source}, which defines no node group."]
            return None
        now = definition_of(provisioned.now, self._supplied, missing)
        after = definition_of(provisioned.after, self._supplied, missing) if provisioned.after else None
        return _Reading(source, now, after, provisioned)


def _states_anything(declared: DeclaredCluster) -> bool:
    of_groups = declared.groups or declared.group_settings or declared.drain_rules or declared.grace_periods
    return bool(of_groups or declared.version)


def _only_one(first: _Reading | None, stated: _Reading) -> _Reading:
    if first:
        raise InputError(f"there is already a cluster definition at {first.source}; give one", stated.source)
    return stated


class _ReaderMissingValues(MissingValues):
    """The missing values of one reader. Each is also added to those of the whole input.

    A reader needs its own list to tell whether its result is complete.
    """

    def __init__(self, of_all: MissingValues) -> None:
        super().__init__()
        self._of_all = of_all

    def add(self, flag: str, reason: str, source: Source | None) -> None:
        super().add(flag, reason, source)
        self._of_all.add(flag, reason, source)


@dataclass(frozen=True)
class PlannedDefinition(ClusterDefinition):
    """A cluster as it will be after a Terraform plan is applied.

    `replacements` are the groups that the plan destroys and creates again. `rolled` names those that it
    keeps, but whose nodes it replaces.
    """

    replacements: tuple[Replacement, ...] = ()
    rolled: frozenset[str] = frozenset()


def _merged(
    cluster: ClusterDefinition | None, pools: ClusterDefinition | None, settings: ClusterDefinition | None
) -> ClusterDefinition | None:
    """Add Karpenter's NodePools to the cluster's groups, and then apply a settings-only ClusterDefinition."""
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
        kubelets={**cluster.kubelets, **pools.kubelets},
        node_pools=pools.node_pools,
        grace_periods=pools.grace_periods,
        network=replace(cluster.network, pods_reach_metadata=pools.network.pods_reach_metadata),
        assumptions=tuple(dict.fromkeys(cluster.assumptions + pools.assumptions)),
    )


def _in_zones_of(cluster: ClusterDefinition, pools: ClusterDefinition) -> ClusterDefinition:
    """Put NodePools that name no zones into the zones of the cluster's other groups.

    They would otherwise keep invented zones, and pods could spread over more zones than really exist.
    """
    invented = assumed_zones(None)
    zones = tuple(sorted({zone for each in cluster.groups for zone in each.zones}))
    unplaced = [each for each in pools.groups if each.zones == invented]
    if not zones or not unplaced:
        return pools
    names = listing(each.labels.get(POOL_LABEL, each.name) for each in unplaced)
    note = f"NodePool {names} names no zones, so those of the other groups were assumed: {listing(zones)}."
    return replace(
        pools,
        groups=tuple(replace(each, zones=zones) if each in unplaced else each for each in pools.groups),
        assumptions=(*(each for each in pools.assumptions if listing(invented) not in str(each)), note),
    )


def _adjusted(cluster: ClusterDefinition, stated: ClusterDefinition) -> ClusterDefinition:
    """Override the cluster's settings with those of a definition that has no node groups."""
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


def _refuse_two_versions(definitions: Sequence[ClusterDefinition | None]) -> None:
    stated = [(each.version, each.source) for each in definitions if each and each.version]
    for version, source in stated[1:]:
        if version.minor != stated[0][0].minor:
            raise InputError(
                f"the version is {version}, but {stated[0][0]} at {stated[0][1]}; keep one", source
            )
