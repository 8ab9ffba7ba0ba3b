"""Describes a cluster, whichever files it was read from.

The readers give `Inputs`: Kubernetes objects, and a `ClusterDefinition` if a file defines node groups. From
those, inputs/ builds the `ClusterDescription` that an engine brings up.
"""

import itertools
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from kube_rehearsal.model.drain_rules import PodDrainRule, UpgradeJob
from kube_rehearsal.model.errors import Source
from kube_rehearsal.model.network import Addressing, ClusterNetwork, Subnet
from kube_rehearsal.model.outcomes import Reason, Remark
from kube_rehearsal.model.quantities import quantity
from kube_rehearsal.model.result import Focus
from kube_rehearsal.model.settings import Value
from kube_rehearsal.model.timings import Timings
from kube_rehearsal.model.version import Version

KubeObject = dict[str, Any]

# In a group's `os`, this says that the user builds the image, so it does not matter which images the provider
# still publishes.
CUSTOM_IMAGE = "custom"
# In place of an add-on's version, this says that the provisioning tool picks one to fit the cluster.
FOLLOWS_CLUSTER = "follows the cluster"
# The cluster autoscaler's flag, and its default.
PRIORITY_CUTOFF_FLAG = re.compile(r"""--expendable-pods-priority-cutoff[= ]["']?(-?[0-9]{1,10})\b""")
DEFAULT_PRIORITY_CUTOFF = -10
MAX_NODES_TOTAL_FLAG = re.compile(r"""--max-nodes-total[= ]["']?([0-9]{1,10})\b""")


def group_workload(group: str) -> str:
    """Gives "nodegroup/NAME", under which findings and open questions about a node group are reported."""
    return f"nodegroup/{group}"


def custom_image(family: str | None) -> str:
    return f"{family} ({CUSTOM_IMAGE})" if family else CUSTOM_IMAGE


@dataclass(frozen=True)
class Manifest:
    """Holds one Kubernetes object and where it was read. It has an apiVersion, a kind and a name."""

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
class KubeletOptions:
    """Holds what a node's template gives its kubelet, without any value that could be a secret."""

    # The names of the flags, with no dashes in front.
    flags: frozenset[str] = frozenset()
    feature_gates: Mapping[str, bool] = field(default_factory=dict)
    # The in-tree cloud provider that --cloud-provider names.
    cloud_provider: str | None = None
    allows_cgroup_v1: bool = False
    # The keys in --node-labels that a kubelet may not set.
    reserved_labels: frozenset[str] = frozenset()
    # The names and patterns of the unsafe sysctls that it allows, or None if the input does not show them.
    unsafe_sysctls: frozenset[str] | None = None

    def __bool__(self) -> bool:
        return self != KubeletOptions()

    def __or__(self, later: "KubeletOptions") -> "KubeletOptions":
        allowed = [each.unsafe_sysctls for each in (self, later) if each.unsafe_sysctls is not None]
        return KubeletOptions(
            self.flags | later.flags,
            {**self.feature_gates, **later.feature_gates},
            (later if "cloud-provider" in later.flags else self).cloud_provider,
            self.allows_cgroup_v1 or later.allows_cgroup_v1,
            self.reserved_labels | later.reserved_labels,
            frozenset[str]().union(*allowed) if allowed else None,
        )


@dataclass(frozen=True)
class InstanceType:
    """Describes the nodes of one instance type that Karpenter can launch."""

    name: str
    # The labels that the type decides.
    labels: Mapping[str, str]
    # What a node counts against its NodePool's limits, in cores, bytes or pieces.
    capacity: Mapping[str, float]
    allocatable: Mapping[str, str]

    @cached_property
    def room(self) -> dict[str, float]:
        return {resource: quantity(amount) for resource, amount in self.allocatable.items()}


@dataclass(frozen=True)
class NodePoolSpec:
    """Holds what a Karpenter NodePool says about the nodes that may be launched and replaced."""

    name: str
    # The smallest comes first. If there is none, the group's own nodes show the types.
    types: tuple[InstanceType, ...] = field(default=(), repr=False)
    limits: Mapping[str, float] = field(default_factory=dict)
    # The labels that the requirements name, and that are not known for each type. A node keeps them.
    required: frozenset[str] = frozenset()
    weight: int = 0
    # Set if the NodePool never lets a drifted node be replaced.
    refusal: Reason | None = None
    # Set if its condition Ready is False, so that it launches nothing.
    not_ready: Reason | None = None
    # The zones that the input shows it to allow, and those of its node class's subnets. Either may be empty.
    zones: tuple[str, ...] = ()
    subnet_zones: frozenset[str] = frozenset()
    # For each label, how many of its values the types that could hold a new node's pods must have.
    min_values: Mapping[str, int] = field(default_factory=dict)
    # The allowed types of other architectures and accelerators, which count towards `min_values`.
    other_types: tuple[InstanceType, ...] = field(default=(), repr=False)


@dataclass(frozen=True)
class KarpenterOptions:
    """Holds those of Karpenter's own options that decide whether it finds a place for a pod."""

    # These stand for --ignore-dra-requests and --min-values-policy=Strict.
    refuses_claims: bool = True
    enforces_min_values: bool = True


@dataclass(frozen=True)
class NodeGroup:
    """Describes a group of identical nodes. Node i of the group is in zones[i % len(zones)]."""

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
    # With None, the cloud's default is taken, unless a dump shows otherwise.
    addressing: Addressing | None = None
    # How many addresses a node reserves for pods, where the pod count in `allocatable` is only assumed.
    address_slots: int | None = None
    kubelet: KubeletOptions = KubeletOptions()
    # Whether pods outside the host's network reach the instance metadata, or None if that is not known.
    pods_reach_metadata: bool | None = None
    # Set if the group stands for a NodePool. The fields above then describe its largest type.
    pool: NodePoolSpec | None = None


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
    """Describes the virtual machine of a node or a control-plane node, and the host that it runs on."""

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
    """Says how the load balancers of Services check a node's health. The times are in seconds."""

    interval: float
    timeout: float
    # The failed checks in a row after which a node gets no more traffic.
    retries: int


@dataclass(frozen=True)
class ClusterDefinition:
    """Describes a cluster's node groups and upgrade settings, as a definition file states them."""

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
    # The kubelet options that a template states for such a group, or for the control plane.
    kubelets: Mapping[str, KubeletOptions] = field(default_factory=dict)
    network: ClusterNetwork = field(default_factory=ClusterNetwork)
    drain_rules: tuple[PodDrainRule, ...] = ()
    # The NodePool of each dumped group that has no definition, by the group's name.
    node_pools: Mapping[str, NodePoolSpec] = field(default_factory=dict)
    # The terminationGracePeriod of each NodeClaim, in seconds and by its node's name. It may be infinite.
    grace_periods: Mapping[str, float] = field(default_factory=dict)
    # The texts in it that Terraform marks as sensitive, and that no output may show.
    sensitive: frozenset[str] = field(default=frozenset(), repr=False)


@dataclass(frozen=True)
class ReleasedObject:
    """Names one object in the manifest that Helm has stored for a release."""

    # As namespace/name.
    release: str
    api_version: str
    kind: str
    name: str
    source: Source | None = field(default=None, compare=False)


@dataclass(frozen=True)
class DeprecatedCall:
    """Names a deprecated API that some client has requested from the user's real API server."""

    api_version: str
    resource: str
    # The version that removes it, if that server says so.
    removed_in: Version | None = None


@dataclass(frozen=True)
class Inputs:
    """Holds all that was read from the user's files."""

    manifests: tuple[Manifest, ...] = ()
    definition: ClusterDefinition | None = None
    # Remarks for the result on what the readers skipped.
    notes: tuple[Remark, ...] = ()
    # The cluster as a Terraform plan leaves it.
    planned: ClusterDefinition | None = None
    # The API server's own version, where the input has it.
    version: Version | None = None
    # Kinds that a snapshot or a bundle did not collect, which differs from there being none.
    not_collected: frozenset[str] = frozenset()
    # The kinds of which the user has stated that the cluster has none.
    absent: frozenset[str] = frozenset()
    # For ConfigMaps and Secrets: each kind and namespace of which the input has every object. An empty
    # namespace stands for all of them.
    listed: frozenset[tuple[str, str]] = frozenset()
    released: tuple[ReleasedObject, ...] = ()
    # None where they were not read, which differs from there being none.
    deprecated_calls: tuple[DeprecatedCall, ...] | None = None


@dataclass(frozen=True)
class PreparedObjects:
    """Holds the objects in a form that is safe to load, without secret values, real images or addresses."""

    manifests: tuple[Manifest, ...] = ()
    # Objects that the input's pods need in order to be loaded, but that the real cluster no longer has.
    scaffolding: tuple[Manifest, ...] = ()
    # What storage and device drivers have published for the scheduler. These are of the `DRIVER_KINDS`.
    drivers: tuple[KubeObject, ...] = ()
    # For each workload that should have ready pods, going by the input: its kind, its key and how many.
    expected_up: tuple[tuple[str, str, int], ...] = ()
    remarks: tuple[Remark, ...] = ()


@dataclass(frozen=True)
class CutGroup:
    """Says how many nodes of a group --focus has kept, and how many it has cut."""

    kept: int
    cut: int
    # The room on a node that an autoscaler adds. On the kept nodes, the cut pods' room is taken off.
    allocatable: Mapping[str, str]


@dataclass(frozen=True)
class ClusterDescription:
    """Holds everything that an engine needs in order to bring the cluster up."""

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
    # The cluster autoscaler adds no node for a pod whose priority is below this.
    priority_cutoff: int = DEFAULT_PRIORITY_CUTOFF
    # Nor does it grow the cluster beyond this many nodes. With 0, there is no such limit.
    max_nodes_total: int = 0
    karpenter: KarpenterOptions = field(default_factory=KarpenterOptions)
    # These are as in ClusterDefinition.
    node_pools: Mapping[str, NodePoolSpec] = field(default_factory=dict)
    grace_periods: Mapping[str, float] = field(default_factory=dict)
    pinned_addons: Mapping[str, str] = field(default_factory=dict)
    node_images: Mapping[str, str] = field(default_factory=dict)
    kubelets: Mapping[str, KubeletOptions] = field(default_factory=dict)
    network: ClusterNetwork = field(default_factory=ClusterNetwork)
    drain_rules: tuple[PodDrainRule, ...] = ()
    # The Jobs of the upgrade Plans that cover each group.
    upgrade_jobs: Mapping[str, tuple[UpgradeJob, ...]] = field(default_factory=dict)
    # For each provider's `drain_agent` that the cluster runs: whether it is set up to drain.
    drain_agents: Mapping[str, bool] = field(default_factory=dict)
    # For each group whose provider the input does not show: another one that it may well have, by name.
    other_providers: Mapping[str, str] = field(default_factory=dict)
    # These three are set by --focus. The names are those of the cut workloads, Services and budgets.
    focus: Focus | None = None
    cut_groups: Mapping[str, CutGroup] = field(default_factory=dict)
    cut_names: tuple[str, ...] = ()

    @property
    def nodes(self) -> list[KubeObject]:
        return [each.body for each in self.prepared.manifests if each.kind == "Node"]
