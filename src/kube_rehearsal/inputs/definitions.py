"""Make one cluster definition of all that describes node groups, whichever tool it is for."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from kube_rehearsal.inputs.blueprint import Blueprint, Provisioned
from kube_rehearsal.inputs.cluster_api import read_cluster_api
from kube_rehearsal.inputs.documents import Document, refuse_deep_nesting
from kube_rehearsal.inputs.eksctl import eksctl_definition
from kube_rehearsal.inputs.files import TerraformRoot
from kube_rehearsal.inputs.karpenter import read_karpenter
from kube_rehearsal.inputs.machines.definitions import definition_of
from kube_rehearsal.inputs.merging import is_only_settings, merged, refuse_two_versions
from kube_rehearsal.inputs.supplied import Lacks, Supplied
from kube_rehearsal.inputs.terraform.reader import (
    is_terraform_json,
    read_terraform_folder,
    read_terraform_json,
)
from kube_rehearsal.model.cluster import ClusterDefinition, KubeObject
from kube_rehearsal.model.errors import InputError, Source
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


class Definitions:
    """Those read so far. What they lack is asked for in one error, at the end."""

    def __init__(self, supplied: Supplied) -> None:
        self.notes: list[str] = []
        self._supplied = supplied
        self._lacks = Lacks()
        self._cluster: _Stated | None = None
        self._pools: _Stated | None = None
        self._settings: _Stated | None = None

    @property
    def version(self) -> Version | None:
        stated = (each.now.version for each in (self._cluster, self._settings) if each and each.now)
        return next(filter(None, stated), None)

    def add_document(self, document: Document) -> None:
        refuse_deep_nesting(document)
        if _is_eksctl(document):
            self._keep(
                _Stated(
                    document.source(), eksctl_definition(document, self._supplied, _OwnLacks(self._lacks))
                )
            )
        elif _is_own_format(document):
            # Imported here, so that reading a dump does not wait for pydantic.
            from kube_rehearsal.inputs.definition import own_definition

            self._keep(
                _Stated(document.source(), own_definition(document, self._supplied, _OwnLacks(self._lacks)))
            )
        else:
            self._keep(
                self._read(
                    document.source(), lambda lacks: read_terraform_json(document, self._supplied, lacks)
                )
            )

    def add_terraform(self, root: TerraformRoot) -> None:

        self._keep(
            self._read(
                Source(str(root.only or root.folder)),
                lambda lacks: read_terraform_folder(root.folder, self._supplied, lacks, only=root.only),
            )
        )

    def add_cluster_api(self, templates: Sequence[Document], nodes: Sequence[KubeObject]) -> None:
        self._keep(
            self._read(
                templates[0].source(),
                lambda lacks: read_cluster_api(templates, self._supplied, lacks, nodes=nodes),
            )
        )

    def add_karpenter(self, templates: Sequence[Document], nodes: Sequence[KubeObject]) -> None:
        self._pools = self._read(
            templates[0].source(), lambda lacks: read_karpenter(templates, self._supplied, lacks, nodes=nodes)
        )

    def result(self) -> tuple[ClusterDefinition | None, ClusterDefinition | None]:
        """The cluster as it is, and as a plan leaves it."""
        self._lacks.refuse()
        cluster, pools, settings = (
            each and each.now for each in (self._cluster, self._pools, self._settings)
        )
        refuse_two_versions([cluster, settings])
        after = self._cluster and self._cluster.after
        return merged(cluster, pools, settings), after and merged(after, pools, settings)

    def _read(
        self, source: Source, read: Callable[[Lacks], Provisioned | Blueprint | None]
    ) -> _Stated | None:
        lacks = _OwnLacks(self._lacks)
        stated = read(lacks)
        if stated is None:
            if not lacks:
                self.notes.append(f"Passed over {source}, which defines no node group.")
            return _Stated(source, None) if lacks else None
        now, after = (stated.now, stated.after) if isinstance(stated, Provisioned) else (stated, None)
        if not (lacks or now.groups or now.version or after):
            self.notes += now.assumptions or [f"Passed over {source}, which defines no node group."]
            return None
        return _Stated(
            source,
            definition_of(now, self._supplied, lacks),
            after and definition_of(after, self._supplied, lacks),
        )

    def _keep(self, stated: _Stated | None) -> None:
        if stated is None:
            return
        only_settings = stated.now is not None and is_only_settings(stated.now)
        if first := self._settings if only_settings else self._cluster:
            raise InputError(
                f"there is already a cluster definition at {first.source}; give one", stated.source
            )
        if only_settings:
            self._settings = stated
        else:
            self._cluster = stated


class _OwnLacks(Lacks):
    """One reader's own lacks, which also go to those of all."""

    def __init__(self, of_all: Lacks) -> None:
        super().__init__()
        self._of_all = of_all

    def add(self, flag: str, reason: str, source: Source | None) -> None:
        super().add(flag, reason, source)
        self._of_all.add(flag, reason, source)
