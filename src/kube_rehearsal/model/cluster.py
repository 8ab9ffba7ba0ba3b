"""Describes a cluster, whichever files it was read from.

The readers give `Inputs`: Kubernetes objects, and a `ClusterDefinition` if a file defines node groups. From
those, inputs/ builds the `ClusterDescription` that an engine brings up.
"""

import itertools
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from kube_rehearsal.model.errors import Source
from kube_rehearsal.model.network import Addressing, Subnet
from kube_rehearsal.model.outcomes import Remark
from kube_rehearsal.model.settings import Value
from kube_rehearsal.model.timings import Timings
from kube_rehearsal.model.version import Version

KubeObject = dict[str, Any]

# In a group's `os`: the user builds its image, so what the provider publishes does not bind it.
CUSTOM_IMAGE = "custom"
# In place of an add-on's version: the provisioning tool installs the one for the cluster's version.
FOLLOWS_CLUSTER = "follows the cluster"


def group_workload(group: str) -> str:
    """Gives the name under which findings and open questions about a node group are reported."""
    return f"nodegroup/{group}"


def custom_image(family: str | None) -> str:
    return f"{family} ({CUSTOM_IMAGE})" if family else CUSTOM_IMAGE


@dataclass(frozen=True)
class Manifest:
    """One Kubernetes object. It has an apiVersion, a kind and a metadata.name."""

    body: KubeObject
    # None for an object that the rehearsal made up to fill a gap in the input.
    source: Source | None = None

    @property
    def kind(self) -> str:
        return str(self.body["kind"])


@dataclass(frozen=True)
class Taint:
    key: str
    value: str
    effect: str


@dataclass(frozen=True)
class NodeGroup:
    """A group of identical nodes. Node i of the group is in zones[i % len(zones)]."""

    name: str
    size: int
    zones: tuple[str, ...]
    # As in a Node's status.allocatable: cpu, memory, pods, ephemeral-storage and any extended resource.
    allocatable: Mapping[str, str]
    # Every label that the group's nodes share, with those that the provider sets (region, instance type).
    labels: Mapping[str, str] = field(default_factory=dict)
    taints: tuple[Taint, ...] = ()
    architecture: str = "amd64"
    # With None, the nodes have the version of the control plane.
    version: Version | None = None
    # The cloud that makes the nodes, such as "aws". Clouds set zone labels of their own.
    cloud: str | None = None
    # The settings for its upgrade, such as max-surge. providers/settings.py lists them.
    settings: Mapping[str, Value] = field(default_factory=dict)
    # The nodes' image, as the definition names it, and their addresses.
    os: str | None = None
    runtime: str | None = None
    subnets: tuple[Subnet, ...] = ()
    # With None, it is what is usual on the cloud, unless a dump shows otherwise.
    addressing: Addressing | None = None
    # How many addresses a node reserves for pods, where the pod count in `allocatable` is only assumed.
    address_slots: int | None = None


@dataclass(frozen=True)
class ControlPlane:
    # The number of control-plane nodes. Each is an etcd member, and `names` calls them "member 1" and so on.
    members: int = 1
    zones: tuple[str, ...] = ()
    # A managed control plane has no Node objects, and its availability is not judged.
    managed: bool = True
    # The names of the control-plane Nodes, where the input has them.
    nodes: tuple[str, ...] = ()
    # Those of them that the input shows as not ready.
    not_ready: tuple[str, ...] = ()

    @property
    def names(self) -> list[str]:
        zones = itertools.cycle(f" ({zone})" if zone else "" for zone in self.zones or [""])
        return [f"member {index + 1}{next(zones)}" for index in range(self.members)]


def without_zone(member: str) -> str:
    return member.partition(" (")[0]


@dataclass(frozen=True)
class Guest:
    """The virtual machine of a node or a control-plane node, and the host that it runs on."""

    name: str
    host: str
    # Whether the hosts' HA manager restarts it elsewhere.
    managed: bool
    source: Source | None = None


@dataclass(frozen=True)
class HostLayout:
    hosts: tuple[str, ...] = ()
    guests: tuple[Guest, ...] = ()
    quorum_device: bool = False


@dataclass(frozen=True)
class HealthCheck:
    """How the load balancers of Services check a node, in seconds."""

    interval: float
    timeout: float
    # The failed checks in a row after which a node gets no more traffic.
    retries: int


@dataclass(frozen=True)
class ClusterDefinition:
    """A cluster as a definition file states it."""

    name: str
    groups: tuple[NodeGroup, ...]
    control_plane: ControlPlane = ControlPlane()
    version: Version | None = None
    # The upgrade settings that hold for every group.
    settings: Mapping[str, Value] = field(default_factory=dict)
    # The upgrade settings of the groups that are in a dump, and that this file does not define.
    group_settings: Mapping[str, Mapping[str, Value]] = field(default_factory=dict)
    # The groups that are upgraded first, in this order.
    order: tuple[str, ...] = ()
    health_check: HealthCheck | None = None
    layout: HostLayout = HostLayout()
    # Overrides of Timings, by field name.
    timings: Mapping[str, float] = field(default_factory=dict)
    # Values that the file left open and the reader chose, as sentences for the result.
    assumptions: tuple[Remark, ...] = ()
    source: Source | None = None
    # The version of each EKS add-on that the definition pins, by the add-on's name.
    pinned_addons: Mapping[str, str] = field(default_factory=dict)
    # The image that a template states for a dumped group which has no definition, by the group's name.
    node_images: Mapping[str, str] = field(default_factory=dict)
    # The texts in it that Terraform marks as sensitive, and that no output may show.
    sensitive: frozenset[str] = field(default=frozenset(), repr=False)


@dataclass(frozen=True)
class ReleasedObject:
    """An object in the stored manifest of a Helm release."""

    # As namespace/name.
    release: str
    api_version: str
    kind: str
    name: str
    source: Source | None = field(default=None, compare=False)


@dataclass(frozen=True)
class DeprecatedCall:
    """A deprecated API that some client has asked the real API server for."""

    api_version: str
    resource: str
    # The version that removes it, if that server says so.
    removed_in: Version | None = None


@dataclass(frozen=True)
class Inputs:
    """All that was read from a set of files."""

    manifests: tuple[Manifest, ...] = ()
    definition: ClusterDefinition | None = None
    # What was passed over, as sentences for the result.
    notes: tuple[Remark, ...] = ()
    # The cluster as a Terraform plan leaves it.
    planned: ClusterDefinition | None = None
    # The API server's own version, where the input has it.
    version: Version | None = None
    # Kinds that a snapshot or a bundle did not collect, which differs from there being none.
    not_collected: frozenset[str] = frozenset()
    # The kinds of which the user has stated that the cluster has none.
    absent: frozenset[str] = frozenset()
    released: tuple[ReleasedObject, ...] = ()
    # None where they were not read, which differs from there being none.
    deprecated_calls: tuple[DeprecatedCall, ...] | None = None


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
