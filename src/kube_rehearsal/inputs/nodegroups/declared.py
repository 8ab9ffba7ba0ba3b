"""Describes a cluster as a provisioning tool's files declare it, before its machine types are looked up.

The readers of other tools' formats produce these types, and machines/sizing.py turns them into a
ClusterDefinition. This module also names the zones that are assumed for a group that declares none.
"""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field

from kube_rehearsal.model.cluster import ControlPlane, KubeletOptions, NodePoolSpec, Taint
from kube_rehearsal.model.drain_rules import PodDrainRule
from kube_rehearsal.model.errors import Source
from kube_rehearsal.model.network import Addressing, ClusterNetwork, Subnet
from kube_rehearsal.model.outcomes import Remark
from kube_rehearsal.model.settings import Value
from kube_rehearsal.model.version import Version

# These are the regions of AWS and Google Cloud whose zones are not just a, b and c.
_ZONE_LETTERS = {
    "us-east-1": "abcdef",
    "us-west-2": "abcd",
    "ap-northeast-1": "acd",
    "ap-northeast-2": "abcd",
    "ca-central-1": "abd",
    "us-east1": "bcd",
    "europe-west1": "bcd",
}


@dataclass(frozen=True)
class Threshold:
    """An eviction threshold of the kubelet, which is a number of bytes or a share of the capacity."""

    amount: float = 0
    share: float = 0

    def of(self, capacity: float) -> float:
        return self.amount + self.share * capacity


@dataclass(frozen=True)
class DeclaredGroup:
    name: str
    # The size counts the nodes of all zones together.
    size: int
    zones: tuple[str, ...]
    # These are instance types or flavors. With several, the nodes get the least of each resource.
    machine_types: tuple[str, ...]
    source: Source
    # Only "aws", "gcp" and "azure" have tables of machine types.
    cloud: str | None = None
    region: str | None = None
    # These are the user's own labels. Those of the cloud, the provider and the disk driver are added later.
    labels: Mapping[str, str] = field(default_factory=dict)
    taints: tuple[Taint, ...] = ()
    # None means that the nodes have the control plane's version.
    version: Version | None = None
    # These are upgrade settings, keyed by the names in providers/settings.py.
    settings: Mapping[str, Value] = field(default_factory=dict)
    spot: bool = False
    windows: bool = False
    disk_gib: int | None = None
    max_pods: int | None = None
    prefix_delegation: bool = False
    # This is set if the nodes boot from an EKS image under another provider, such as Cluster API.
    eks_image: bool = False
    # These GPUs are attached separately from the machine type, as on Google Cloud.
    gpus: int = 0
    # This is a size that the file gives directly, as in "cpu=4,memory=16Gi". It overrides machine_types.
    stated_size: str | None = None
    # These are the node image and the container runtime, as the file names them.
    os: str | None = None
    runtime: str | None = None
    subnets: tuple[Subnet, ...] = ()
    # This says whether nodes, pods or pod slots use up the subnets' IP addresses. None is the cloud's usual.
    addressing: Addressing | None = None
    # This many pod addresses are reserved for each node, if the file states no pod limit.
    address_slots: int | None = None
    # Both are in cores and bytes. kube_reserved replaces the provider's figures, and system_reserved adds.
    kube_reserved: Mapping[str, float] = field(default_factory=dict)
    system_reserved: Mapping[str, float] = field(default_factory=dict)
    # These replace the kubelet's hard eviction thresholds, for "memory" and "ephemeral-storage".
    eviction_hard: Mapping[str, Threshold] = field(default_factory=dict)
    # The pod limit is at most this many for each vCPU.
    pods_per_core: int | None = None
    # This is set if pods' ephemeral storage is on the instance store, where the machine type has one.
    uses_instance_store: bool = False
    kubelet: KubeletOptions = field(default_factory=KubeletOptions)
    # This says whether pods outside the host's network reach the instance metadata. None is not known.
    pods_reach_metadata: bool | None = None
    pool: NodePoolSpec | None = None


@dataclass(frozen=True)
class DeclaredCluster:
    name: str
    groups: tuple[DeclaredGroup, ...]
    source: Source
    version: Version | None = None
    control_plane: ControlPlane = field(default_factory=ControlPlane)
    settings: Mapping[str, Value] = field(default_factory=dict)
    # These say what the reader assumed or ignored. They are shown in the result.
    assumptions: tuple[Remark, ...] = ()
    # A group whose dumped nodes match its template is listed only here, with its settings. Its new nodes are
    # copied from the dumped ones, which is more accurate than building them from the template.
    group_settings: Mapping[str, Mapping[str, Value]] = field(default_factory=dict)
    # These are passed on to the ClusterDefinition unchanged.
    pinned_addons: Mapping[str, str] = field(default_factory=dict, kw_only=True)
    node_images: Mapping[str, str] = field(default_factory=dict, kw_only=True)
    kubelets: Mapping[str, KubeletOptions] = field(default_factory=dict, kw_only=True)
    node_pools: Mapping[str, NodePoolSpec] = field(default_factory=dict, kw_only=True)
    grace_periods: Mapping[str, float] = field(default_factory=dict, kw_only=True)
    network: ClusterNetwork = field(default_factory=ClusterNetwork, kw_only=True)
    drain_rules: tuple[PodDrainRule, ...] = field(default=(), kw_only=True)


@dataclass(frozen=True)
class Replacement:
    """A node group that a Terraform plan destroys and creates again, possibly under the same name."""

    old: str
    new: str
    # This is Terraform's create_before_destroy. Without it, the old nodes are gone before a new one joins.
    new_first: bool


@dataclass(frozen=True)
class Provisioned:
    """The cluster that one tool's files declare: as it is `now`, and `after` a Terraform plan, if any."""

    now: DeclaredCluster
    after: DeclaredCluster | None = None
    replacements: tuple[Replacement, ...] = ()
    # The plan keeps these groups but replaces their nodes, for example to change the image.
    rolled: frozenset[str] = frozenset()


def zone_letters(region: str | None) -> str:
    return _ZONE_LETTERS.get(region or "", "abc")


def assumed_zones(region: str | None, cloud: str | None = None) -> tuple[str, ...]:
    """Make up the names of three zones in a region, for a group that states none.

    They look like us-west-2a on AWS, westeurope-1 on Azure and us-central1-a elsewhere. Without a region,
    they are zone-a, zone-b and zone-c.
    """
    is_aws = region is not None and re.search(r"-\d+$", region)
    suffixes = "123" if cloud == "azure" and region else zone_letters(region)[:3]
    return tuple(f"{region or 'zone'}{'' if is_aws else '-'}{suffix}" for suffix in suffixes)
