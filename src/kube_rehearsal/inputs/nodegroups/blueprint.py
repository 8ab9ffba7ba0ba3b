"""A cluster as a provisioning tool states it, before its machine types are looked up."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from kube_rehearsal.model.cluster import ControlPlane, Taint
from kube_rehearsal.model.errors import Source
from kube_rehearsal.model.network import Addressing, Subnet
from kube_rehearsal.model.outcomes import Remark
from kube_rehearsal.model.settings import Value
from kube_rehearsal.model.version import Version


@dataclass(frozen=True)
class GroupBlueprint:
    name: str
    # All its nodes, not those of one zone.
    size: int
    zones: tuple[str, ...]
    # Instance types, machine types or flavors. Of several, the smallest counts.
    machine_types: tuple[str, ...]
    source: Source
    # "aws", "gcp" or "azure"; None for any other.
    cloud: str | None = None
    region: str | None = None
    # The user's own. Those of the cloud, of the provider in `settings` and of the disk driver are added.
    labels: Mapping[str, str] = field(default_factory=dict)
    taints: tuple[Taint, ...] = ()
    # None follows the control plane.
    version: Version | None = None
    # By the names in settings.NAMES, with "provider".
    settings: Mapping[str, Value] = field(default_factory=dict)
    spot: bool = False
    windows: bool = False
    disk_gib: int | None = None
    max_pods: int | None = None
    prefix_delegation: bool = False
    # Whether it starts as an EKS node, although its provider is not EKS.
    eks_image: bool = False
    # Attached beside what the machine type has, as on Google Cloud.
    gpus: int = 0
    # Where the template states a size itself, as "cpu=4,memory=16Gi". It wins over machine_types.
    stated_size: str | None = None
    # The nodes' image, as the definition names it, and their addresses.
    os: str | None = None
    runtime: str | None = None
    subnets: tuple[Subnet, ...] = ()
    # None takes what is usual on the cloud.
    addressing: Addressing | None = None
    # The pod slots that take addresses, where nothing states how many the nodes have.
    address_slots: int | None = None
    # In cores and bytes. The first replaces what the provider reserves, and the second adds to it.
    kube_reserved: Mapping[str, float] = field(default_factory=dict)
    system_reserved: Mapping[str, float] = field(default_factory=dict)


@dataclass(frozen=True)
class Blueprint:
    name: str
    groups: tuple[GroupBlueprint, ...]
    source: Source
    version: Version | None = None
    control_plane: ControlPlane = field(default_factory=ControlPlane)
    settings: Mapping[str, Value] = field(default_factory=dict)
    # What was chosen or passed over, as sentences for the result.
    assumptions: tuple[Remark, ...] = ()
    # A dumped group that matches its template has only settings, because copies of its nodes are truer.
    group_settings: Mapping[str, Mapping[str, Value]] = field(default_factory=dict)
    # These two are as in ClusterDefinition.
    pinned_addons: Mapping[str, str] = field(default_factory=dict, kw_only=True)
    node_images: Mapping[str, str] = field(default_factory=dict, kw_only=True)


@dataclass(frozen=True)
class Replacement:
    """A group that a plan destroys and makes anew. The two names may be the same."""

    old: str
    new: str
    # With create_before_destroy. Without, the old nodes are gone before any new one joins.
    new_first: bool


@dataclass(frozen=True)
class Provisioned:
    """What one provisioning tool's files state. Only a plan has an after."""

    now: Blueprint
    after: Blueprint | None = None
    replacements: tuple[Replacement, ...] = ()
    # The groups that a plan gives new nodes without replacing them, as for a new image.
    rolled: frozenset[str] = frozenset()
