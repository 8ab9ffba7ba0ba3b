"""Turns each group of Cluster API machines into a node group.

If the dumped nodes of a group match its templates, only its settings are kept, and new nodes will be copies
of the dumped ones. Otherwise the group is built from the templates, and the dump fills in what they leave
open.
"""

import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from kube_rehearsal.documents.limits import MAX_NODES
from kube_rehearsal.inputs.nodegroups import dumped_groups as dumped
from kube_rehearsal.inputs.nodegroups.capi.bootstrap import (
    CONTROL_PLANE_ROLE,
    Registration,
    read_kubelet,
    read_registration,
)
from kube_rehearsal.inputs.nodegroups.capi.infrastructure import (
    Hardware,
    cloud_of,
    cluster_zones,
    machine_spec,
    read_hardware,
    region_field,
    region_of_location,
    stated_zones,
    subnet_ids,
)
from kube_rehearsal.inputs.nodegroups.capi.objects import (
    ClusterLayout,
    MachineGroup,
    kind_of,
    name_pattern,
    without_placeholders,
)
from kube_rehearsal.inputs.nodegroups.capi.rollout import provider_of, worker_settings
from kube_rehearsal.inputs.nodegroups.declared import DeclaredGroup, assumed_zones
from kube_rehearsal.inputs.nodegroups.group_fields import (
    is_label_value,
    read_label_value,
    read_labels,
    read_taints,
    read_version,
    subnet_zones,
)
from kube_rehearsal.inputs.nodegroups.machines.machine_types import NVIDIA_GPU
from kube_rehearsal.inputs.values.supplied import Supplied
from kube_rehearsal.model.cluster import (
    CUSTOM_IMAGE,
    ControlPlane,
    KubeletOptions,
    KubeObject,
    group_workload,
)
from kube_rehearsal.model.objects import ZONE_LABEL, dig, labels_of, zone_of
from kube_rehearsal.model.outcomes import Remark, remark
from kube_rehearsal.model.placement import INSTANCE_TYPE_LABEL
from kube_rehearsal.model.quantities import quantity
from kube_rehearsal.model.settings import Value
from kube_rehearsal.model.version import Version
from kube_rehearsal.model.wording import listing
from kube_rehearsal.providers import CONTROL_PLANE, capi, eks
from kube_rehearsal.providers.nodes import group_like

# A node's capacity may be this much below its machine's advertised size, since the kernel keeps a share.
_KERNEL_SHARE = 0.1
_POOL_NAMES = ("eksNodegroupName", "nodePoolName", "azureName", "name")


@dataclass
class GroupReader:
    """Turns the Cluster API machine groups of one cluster into node groups.

    A group whose dumped nodes match its templates is only recorded in `copied`, since its new nodes will be
    copies of them. What was assumed is collected in `notes`.
    """

    layout: ClusterLayout
    supplied: Supplied
    # These are the dumped nodes, by the name of their group.
    dump: Mapping[str, Sequence[KubeObject]]
    notes: list[Remark] = field(default_factory=list)
    # These are the settings of the groups whose dumped nodes match their templates.
    copied: dict[str, Mapping[str, Value]] = field(default_factory=dict)
    # These are the node images that those groups' templates name.
    images: dict[str, str] = field(default_factory=dict)
    # These are the kubelet options in those groups' templates, and in the control plane's.
    kubelets: dict[str, KubeletOptions] = field(default_factory=dict)

    def version(self, machines: MachineGroup) -> Version | None:
        """Read a group's Kubernetes version. A placeholder is not asked for if a dump or --from gives it."""
        stated = machines.stated("version")
        return read_version(stated.without_asking() if self.dump or self.supplied.version else stated)

    def workers(self, machines: MachineGroup) -> DeclaredGroup | None:
        """Turn a MachineDeployment or MachinePool into a node group.

        Return None if its dumped nodes match its templates, if there is a dump without its nodes and it has
        no autoscaler, or if its machine type is an unfilled placeholder.
        """
        name = self.name(machines)
        nodes = self.dump.get(name, ())
        settings, notes = worker_settings(machines, name)
        if self.dump and not nodes and not settings.get("autoscaler"):
            self.notes.append(
                f"The {machines.kind} {name} was passed over: no node of the dump belongs to it."
            )
            return None
        node = read_registration(machines)
        if provider_of(machines) is not capi.PROVIDER:
            spec = machine_spec(machines)
            node.labels |= read_labels(spec.at("labels", "nodeLabels", "kubernetesLabels"))
            node.taints += read_taints(spec.at("taints", "nodeTaints", "kubernetesTaints"))
            node.max_pods = spec.at("maxPods", "maxPodsPerNode").count() or node.max_pods
            if not (node.max_pods or nodes):
                node.max_pods = self._azure_cni_slots(machines, name)
        if machines.lacks_bootstrap or node.unread_kind:
            notes.append(self._handle_unread_bootstrap(node, name))
        self.notes += notes
        size = len(nodes) if self.dump else self._size(machines, name, settings)
        return self._group(machines, name, size, self._zones(machines, name, node), node, settings)

    def control_plane(self, machines: MachineGroup, plane: ControlPlane) -> DeclaredGroup | None:
        """Make a group of the control-plane nodes, if there is no dump and no taint keeps pods off them."""
        if plane.managed:
            return None
        self.kubelets[CONTROL_PLANE] = read_kubelet(machines, control_plane=True)
        if self.dump:
            return None
        node = read_registration(machines, control_plane=True)
        if any(each.effect != "PreferNoSchedule" for each in node.taints):
            self.notes.append(
                "The control plane's machines are tainted, so no nodes were made for them, and pods that "
                "run only there were not placed."
            )
            return None
        node.labels[CONTROL_PLANE_ROLE] = ""
        zones = plane.zones or self._zones(machines, CONTROL_PLANE, node)
        settings = {"provider": capi.PROVIDER.name}
        return self._group(machines, CONTROL_PLANE, plane.members, zones, node, settings)

    def _group(
        self,
        machines: MachineGroup,
        name: str,
        size: int,
        zones: tuple[str, ...],
        node: Registration,
        settings: Mapping[str, Value],
    ) -> DeclaredGroup | None:
        """Build a node group from its templates, and fill the gaps from its dumped nodes.

        Return None if those nodes match the templates, in which case the settings are added to `copied`. Also
        return None if a placeholder hides the machines' size, and no dumped node shows it.
        """
        nodes, version = self.dump.get(name, ()), self.version(machines)
        hardware = read_hardware(machines, is_dumped=bool(nodes))
        alike = [each for each in nodes if _has_hardware(each, hardware)]
        kubelet = read_kubelet(machines, control_plane=name == CONTROL_PLANE)
        if hardware.has_placeholder and not alike:
            return None
        taints = tuple({(each.key, each.effect): each for each in node.taints}.values())
        is_overridden = any(each in self.supplied.machine_types for each in (*hardware.types, name))
        is_measured, image = bool(alike) and not is_overridden, _managed_image(machines)
        if (
            is_measured
            and len(alike) == len(nodes)
            and set(zones) == set(map(zone_of, nodes))
            and dumped.is_as_stated(nodes, node.labels, taints, node.per_machine)
            and node.max_pods in (None, dumped.allocatable_of(nodes, min).get("pods"))
        ):
            self.copied[name], self.kubelets[name] = settings, kubelet
            self.images |= {name: image} if image else {}
            return None
        if node.per_machine:
            self.notes.append(
                f"New nodes of group {name} lack {listing(node.per_machine)}, which cloud-init fills in."
            )
        labels = dumped.system_labels(nodes, zones)
        if not alike:
            labels = {key: value for key, value in labels.items() if "topology." in key}
        cloud = cloud_of(machines.infrastructure, self.layout.infrastructure)
        region = read_label_value(region_field(self.layout).without_asking()) if cloud else None
        if others := [each for each in hardware.amounts if "/" in each and each != NVIDIA_GPU]:
            self.notes.append(f"New nodes of group {name} were made without {listing(others)}.")
        group = DeclaredGroup(
            name,
            size,
            zones,
            hardware.types,
            machines.specs[0].source,
            cloud=cloud,
            region=region,
            labels=labels | hardware.labels | node.labels,
            taints=taints,
            version=version,
            settings=settings,
            spot=hardware.spot,
            windows=hardware.windows,
            disk_gib=hardware.disk_gib,
            max_pods=node.max_pods,
            eks_image=node.eks_image,
            os=image,
            gpus=hardware.gpus,
            stated_size=dumped.stated_size(hardware.amounts),
            kubelet=kubelet,
        )
        if not is_measured:
            return group
        return dumped.with_allocatable(
            group, dumped.allocatable_of(alike, min) | ({"pods": node.max_pods} if node.max_pods else {})
        )

    def name(self, machines: MachineGroup) -> str:
        """Return the name that the group's dumped nodes have for it, or else its own without placeholders.

        Those placeholders are not asked for, since a rehearsal does not depend on their values.
        """
        name, suffix = machines.name, "(-[a-z0-9]{5})?" * machines.has_random_suffix
        if provider_of(machines) is not capi.PROVIDER:
            name = machine_spec(machines).at(*_POOL_NAMES).raw_text() or name
        # EKS's generated names begin with the namespace.
        pattern = re.compile(f"([^_]+_)?{name_pattern(name)}{suffix}")
        if name not in self.dump and (matches := list(filter(pattern.fullmatch, self.dump))):
            return min(matches, key=len)
        if not is_label_value(name := without_placeholders(name)[:63].strip("-.") or "workers"):
            raise machines.specs[0].error(f"belongs to {name!r}, which cannot be the name of a node group")
        return name

    def _size(self, machines: MachineGroup, name: str, settings: Mapping[str, Value]) -> int:
        if replicas := machines.stated("replicas"):
            return replicas.count(MAX_NODES) or 0
        least = settings.get("min-size")
        size = min(least, MAX_NODES) if isinstance(least, int) else 1
        self.notes.append(f"Group {name} states no replicas, so Cluster API's default of {size} was taken.")
        return size

    def _zones(self, machines: MachineGroup, name: str, node: Registration) -> tuple[str, ...]:
        """Find a group's zones in its labels, failure domains, dumped nodes or subnets, or assume them."""
        nodes = self.dump.get(name, ())
        if zone := node.labels.get(ZONE_LABEL):
            return (zone,)
        if zones := stated_zones(machines, self.layout, is_dumped=bool(nodes)):
            return zones
        if nodes or zones is not None:
            return dumped.zones_of(nodes) or ("",)
        cloud = cloud_of(machines.infrastructure, self.layout.infrastructure)
        if cloud == "aws" and (subnets := subnet_ids(machines)):
            return tuple(dict.fromkeys(subnet_zones(subnets, self.supplied, f"group {name}")))
        region = read_label_value(region_field(self.layout)) if cloud in ("aws", "gcp") else None
        known = cluster_zones(machines.bootstrap.derived(None), self.layout)
        is_spread = machines.kind == "MachinePool" and cloud in ("aws", "gcp")
        zones = (known or assumed_zones(region_of_location(region)))[: 3 if is_spread else 1]
        self.notes.append(
            f"Group {name} states no failure domain, so its nodes and their replacements were assumed to be "
            f"in {', '.join(zones)}."
        )
        return zones

    def _azure_cni_slots(self, machines: MachineGroup, name: str) -> int | None:
        """Return the default pod limit of an AKS pool with Azure CNI, and None for any other group.

        An AzureManagedControlPlane uses Azure CNI unless it names another network plugin.
        """
        plane = self.layout.control_plane
        if not plane or not kind_of(machines.infrastructure).startswith("AzureManaged"):
            return None
        if (plane.stated("networkPlugin").text() or "azure") != "azure":
            return None
        slots = 250 if plane.stated("networkPluginMode").text() == "overlay" else 30
        self.notes.append(f"Group {name} has no maxPods, so it has Azure CNI's {slots}.")
        return slots

    def _handle_unread_bootstrap(self, node: Registration, name: str) -> Remark:
        """Return a note that a group's bootstrap template is missing or unsupported.

        In the template's place, the labels and taints of the group's dumped nodes are added to `node`. If
        there are no such nodes, and taints seem possible, the note is an open question.
        """
        why = f"is a {node.unread_kind}, which is not read" if node.unread_kind else "is not in the input"
        opening = f"The bootstrap template of group {name} {why}, so new nodes"
        if not (nodes := self.dump.get(name)):
            message = f"{opening} got no labels or taints from it."
            # A cluster's only group of workers can hardly be tainted, since ordinary pods must run somewhere.
            if not (node.may_have_taints if node.unread_kind else len(self.layout.workers) > 1):
                return message
            wanted = "what `kubectl get nodes -o yaml` prints" if node.unread_kind else "that template"
            return remark(
                "node-taints",
                f"{message} A taint would keep off pods that the rehearsal moved there.",
                group_workload(name),
                f"Add {wanted} to the input.",
            )
        like = group_like(name, list(nodes))
        own = {key: value for key, value in like.labels.items() if not dumped.is_system_label(key)}
        node.labels, node.taints = own | node.labels, [*like.taints, *node.taints]
        return f"{opening} got the labels and taints of the old ones."


def _managed_image(machines: MachineGroup) -> str | None:
    """Return the AMI type of an EKS managed pool, and None for any other group."""
    if provider_of(machines) is not eks.PROVIDER:
        return None
    spec = machine_spec(machines).without_asking()
    return CUSTOM_IMAGE if spec.at("awsLaunchTemplate.ami.id") else spec["amiType"].text()


def _has_hardware(node: KubeObject, hardware: Hardware) -> bool:
    """Say whether a dumped node seems to be of the template's machine type, and so shows its real size."""
    own = labels_of(node).get(INSTANCE_TYPE_LABEL)
    if own and hardware.types:
        return own in hardware.types
    capacity = dig(node, "status", "capacity") or dig(node, "status", "allocatable", default={})
    return all(
        math.isclose(quantity(capacity.get(name, 0)), hardware.amounts[name], rel_tol=_KERNEL_SHARE)
        for name in ("cpu", "memory")
        if name in hardware.amounts
    )
