"""A cluster, ready to be brought up."""

from dataclasses import dataclass

from kube_rehearsal.model.cluster import ControlPlane, KubeObject, Manifest, NodeGroup
from kube_rehearsal.model.result import Caution
from kube_rehearsal.model.timings import Timings
from kube_rehearsal.model.version import Version


@dataclass(frozen=True)
class Cargo:
    """Objects that are safe to load: no secret values, no images, no addresses."""

    manifests: tuple[Manifest, ...] = ()
    # Objects that the input's pods need in order to be loaded, but that the real cluster no longer has.
    scaffolding: tuple[Manifest, ...] = ()
    # The kind and key of each workload that the input gives reason to expect ready pods of, and how many.
    expected_up: tuple[tuple[str, str, int], ...] = ()
    not_rehearsed: tuple[str, ...] = ()
    warnings: tuple[Caution, ...] = ()
    # What an engine had to change so that `safe` cannot be concluded, as clauses.
    untried: tuple[str, ...] = ()


@dataclass(frozen=True)
class ClusterDescription:
    version: Version
    control_plane: ControlPlane
    # The definitions of the nodes' groups, where the input has them.
    groups: tuple[NodeGroup, ...]
    cargo: Cargo
    timings: Timings
    # The provider that the input names or shows, if any.
    provider: str | None = None
    # Whether the nodes were made up to fit the workloads.
    fitted: bool = False

    @property
    def nodes(self) -> list[KubeObject]:
        return [each.body for each in self.cargo.manifests if each.kind == "Node"]
