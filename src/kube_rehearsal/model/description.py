"""A cluster, ready to be brought up."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from kube_rehearsal.model.cluster import (
    ControlPlane,
    DeprecatedCall,
    HealthCheck,
    HostLayout,
    KubeObject,
    Manifest,
    NodeGroup,
    ReleasedObject,
)
from kube_rehearsal.model.outcomes import Remark
from kube_rehearsal.model.settings import Value
from kube_rehearsal.model.timings import Timings
from kube_rehearsal.model.version import Version


@dataclass(frozen=True)
class PreparedObjects:
    """The objects in a form that is safe to load, without secret values, real images or addresses."""

    manifests: tuple[Manifest, ...] = ()
    # Objects that the input's pods need in order to be loaded, but that the real cluster no longer has.
    scaffolding: tuple[Manifest, ...] = ()
    # The kind and key of each workload that the input gives reason to expect ready pods of, and how many.
    expected_up: tuple[tuple[str, str, int], ...] = ()
    remarks: tuple[Remark, ...] = ()


@dataclass(frozen=True)
class ClusterDescription:
    """Everything that an engine needs in order to bring the cluster up."""

    version: Version
    control_plane: ControlPlane
    # The definitions of the nodes' groups, where the input has them.
    groups: tuple[NodeGroup, ...]
    prepared: PreparedObjects
    timings: Timings
    name: str = "cluster"
    # What the input states for every group, and what it states or shows of single groups.
    settings: Mapping[str, Value] = field(default_factory=dict)
    group_settings: Mapping[str, Mapping[str, Value]] = field(default_factory=dict)
    # The keys of the Deployments that are the cluster autoscaler.
    autoscalers: tuple[str, ...] = ()
    order: tuple[str, ...] = ()
    health_check: HealthCheck | None = None
    layout: HostLayout = field(default_factory=HostLayout)
    # Whether the nodes were made up to fit the workloads.
    fitted: bool = False
    # The objects as they were read. They have images and environment values, which must reach no output.
    originals: tuple[Manifest, ...] = ()
    released: tuple[ReleasedObject, ...] = ()
    deprecated_calls: tuple[DeprecatedCall, ...] | None = None
    # These two are as in ClusterDefinition.
    pinned_addons: Mapping[str, str] = field(default_factory=dict)
    node_images: Mapping[str, str] = field(default_factory=dict)

    @property
    def nodes(self) -> list[KubeObject]:
        return [each.body for each in self.prepared.manifests if each.kind == "Node"]
