"""Make one cluster definition of all that describes node groups, whichever tool it is for."""

from collections.abc import Sequence
from dataclasses import dataclass

from kube_rehearsal.documents.document import Document, refuse_deep_nesting
from kube_rehearsal.inputs.files import TerraformRoot
from kube_rehearsal.inputs.nodegroups.blueprint import Blueprint, Provisioned
from kube_rehearsal.inputs.nodegroups.capi.reader import read_cluster_api
from kube_rehearsal.inputs.nodegroups.eksctl import eksctl_definition
from kube_rehearsal.inputs.nodegroups.karpenter.reader import read_karpenter
from kube_rehearsal.inputs.nodegroups.machines.definitions import definition_of
from kube_rehearsal.inputs.nodegroups.merging import as_planned, merged, refuse_two_versions
from kube_rehearsal.inputs.nodegroups.terraform.reader import (
    is_terraform_json,
    read_terraform_folder,
    read_terraform_json,
)
from kube_rehearsal.inputs.supplied import MissingValues, Supplied
from kube_rehearsal.model.cluster import ClusterDefinition, KubeObject
from kube_rehearsal.model.errors import InputError, Source
from kube_rehearsal.model.outcomes import Remark
from kube_rehearsal.model.version import Version


def is_definition(document: Document) -> bool:
    return _is_eksctl(document) or _is_own_format(document) or is_terraform_json(document)


def _is_eksctl(document: Document) -> bool:
    return isinstance(document.value, dict) and str(document.value.get("apiVersion")).startswith("eksctl.io/")


def _is_own_format(document: Document) -> bool:
    # Other projects have a custom resource of this kind, and it has an apiVersion.
    value = document.value
    if not isinstance(value, dict):
        return False
    if "apiVersion" in value:
        return value.get("kind") == "ClusterDefinition" and "metadata" not in value
    return value.get("kind") == "ClusterDefinition" or {"format", "nodeGroups"} <= set(value)


@dataclass(frozen=True)
class _Stated:
    source: Source
    # None while a value is lacking.
    now: ClusterDefinition | None
    after: ClusterDefinition | None = None
    plan: Provisioned | None = None


class Definitions:
    """Those read so far. What they lack is asked for in one error, at the end."""

    def __init__(self, supplied: Supplied) -> None:
        self.notes: list[Remark] = []
        self._supplied = supplied
        self._lacks = MissingValues()
        self._cluster: _Stated | None = None
        self._pools: _Stated | None = None
        self._settings: _Stated | None = None

    @property
    def version(self) -> Version | None:
        stated = (each.now.version for each in (self._cluster, self._settings) if each and each.now)
        return next(filter(None, stated), None)

    def add_document(self, document: Document) -> None:
        refuse_deep_nesting(document)
        source, missing = document.source(), _OwnLacks(self._lacks)
        if _is_own_format(document) and not _is_eksctl(document):
            # Imported here, so that reading a dump does not wait for pydantic.
            from kube_rehearsal.inputs.nodegroups.definition import own_definition

            stated = _Stated(source, own_definition(document, self._supplied, missing))
            if "nodeGroups" in document.value:
                self._cluster = _the_only(self._cluster, stated)
            else:
                self._settings = _the_only(self._settings, stated)
        elif _is_eksctl(document):
            stated = _Stated(source, eksctl_definition(document, self._supplied, missing))
            self._cluster = _the_only(self._cluster, stated)
        else:
            self._add_cluster(source, read_terraform_json(document, self._supplied, missing), missing)

    def add_terraform(self, root: TerraformRoot) -> None:
        missing = _OwnLacks(self._lacks)
        provisioned = read_terraform_folder(root.folder, self._supplied, missing, only=root.only)
        self._add_cluster(Source(str(root.only or root.folder)), provisioned, missing)

    def add_cluster_api(self, templates: Sequence[Document], nodes: Sequence[KubeObject]) -> None:
        missing = _OwnLacks(self._lacks)
        blueprint = read_cluster_api(templates, self._supplied, missing, nodes=nodes)
        self._add_cluster(templates[0].source(), Provisioned(blueprint) if blueprint else None, missing)

    def add_karpenter(self, templates: Sequence[Document], nodes: Sequence[KubeObject]) -> None:
        missing = _OwnLacks(self._lacks)
        blueprint = read_karpenter(templates, self._supplied, missing, nodes=nodes)
        self._pools = self._sized(
            templates[0].source(), Provisioned(blueprint) if blueprint else None, missing
        )

    def result(self) -> tuple[ClusterDefinition | None, ClusterDefinition | None]:
        """The cluster as it is, and as a plan leaves it."""
        self._lacks.refuse()
        cluster, pools, settings = (
            each.now if each else None for each in (self._cluster, self._pools, self._settings)
        )
        refuse_two_versions([cluster, settings])
        now = merged(cluster, pools, settings)
        stated = self._cluster
        if stated and stated.plan and stated.after and (after := merged(stated.after, pools, settings)):
            return now, as_planned(after, stated.plan)
        return now, None

    def _add_cluster(self, source: Source, provisioned: Provisioned | None, missing: MissingValues) -> None:
        if stated := self._sized(source, provisioned, missing):
            self._cluster = _the_only(self._cluster, stated)

    def _sized(
        self, source: Source, provisioned: Provisioned | None, missing: MissingValues
    ) -> _Stated | None:
        """None if the files have nothing to say about the cluster."""
        if provisioned is None and missing:
            return _Stated(source, None)
        if provisioned is None or not (missing or provisioned.after or _states_anything(provisioned.now)):
            told = provisioned.now.assumptions if provisioned else ()
            self.notes += told or [f"Passed over {source}, which defines no node group."]
            return None
        now = definition_of(provisioned.now, self._supplied, missing)
        after = definition_of(provisioned.after, self._supplied, missing) if provisioned.after else None
        return _Stated(source, now, after, provisioned)


def _states_anything(blueprint: Blueprint) -> bool:
    return bool(blueprint.groups or blueprint.version or blueprint.group_settings)


def _the_only(first: _Stated | None, stated: _Stated) -> _Stated:
    if first:
        raise InputError(f"there is already a cluster definition at {first.source}; give one", stated.source)
    return stated


class _OwnLacks(MissingValues):
    """One reader's own lacks, which tell why it gave no result. They also go to those of all."""

    def __init__(self, of_all: MissingValues) -> None:
        super().__init__()
        self._of_all = of_all

    def add(self, flag: str, reason: str, source: Source | None) -> None:
        super().add(flag, reason, source)
        self._of_all.add(flag, reason, source)
