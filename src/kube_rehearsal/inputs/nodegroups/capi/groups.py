"""A group of Cluster API's machines as a node group."""

import math
import re
import shlex
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from kube_rehearsal.documents.limits import MAX_NODES
from kube_rehearsal.inputs.nodegroups import dumped_groups as dumped
from kube_rehearsal.inputs.nodegroups.blueprint import GroupBlueprint
from kube_rehearsal.inputs.nodegroups.capi import zones as domains
from kube_rehearsal.inputs.nodegroups.capi.bootstrap import (
    CONTROL_PLANE_ROLE,
    Registration,
    read_registration,
)
from kube_rehearsal.inputs.nodegroups.capi.catalogue import Layout, Machines, kind_of
from kube_rehearsal.inputs.nodegroups.capi.choice import name_pattern, without_placeholders
from kube_rehearsal.inputs.nodegroups.capi.infrastructure import (
    Hardware,
    cloud_of,
    machine_spec,
    read_hardware,
)
from kube_rehearsal.inputs.nodegroups.capi.rollout import provider_of, worker_settings
from kube_rehearsal.inputs.nodegroups.group_fields import assumed_zones, is_label_value
from kube_rehearsal.inputs.nodegroups.machines.machine import NVIDIA_GPU
from kube_rehearsal.inputs.supplied import Supplied
from kube_rehearsal.model.cluster import CUSTOM_IMAGE, ControlPlane, KubeObject, group_workload
from kube_rehearsal.model.objects import ZONE_LABEL, dig, labels_of, zone_of
from kube_rehearsal.model.outcomes import Remark, remark
from kube_rehearsal.model.quantities import quantity
from kube_rehearsal.model.settings import Value
from kube_rehearsal.model.version import Version
from kube_rehearsal.model.wording import listing
from kube_rehearsal.providers import CONTROL_PLANE, capi, eks
from kube_rehearsal.providers.nodes import group_like

# A node shows up to this much less memory than its machine has.
_KERNELS_SHARE = 0.1
_POOL_NAMES = ("eksNodegroupName", "nodePoolName", "azureName", "name")


@dataclass
class GroupReader:
    layout: Layout
    supplied: Supplied
    # The dump's nodes by group.
    dump: Mapping[str, Sequence[KubeObject]]
    notes: list[Remark] = field(default_factory=list)
    # The settings of the dump's groups that are as their templates state.
    copied: dict[str, Mapping[str, Value]] = field(default_factory=dict)
    # The images that their templates state.
    images: dict[str, str] = field(default_factory=dict)

    def version(self, machines: Machines) -> Version | None:
        stated = machines.stated("version")
        return (stated.quietly() if self.dump or self.supplied.version else stated).version()

    def workers(self, machines: Machines) -> GroupBlueprint | None:
        """None if the dump needs no definition of it, or while its machine type is open."""
        name = self._name(machines)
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
            node.labels |= spec.at("labels", "nodeLabels", "kubernetesLabels").labels()
            node.taints += spec.at("taints", "nodeTaints", "kubernetesTaints").taints()
            node.max_pods = spec.at("maxPods", "maxPodsPerNode").count() or node.max_pods
            if not (node.max_pods or nodes):
                node.max_pods = self._azure_cni_slots(machines, name)
        if machines.lacks_bootstrap or node.unread_kind:
            notes.append(self._stand_in_for_bootstrap(node, name))
        self.notes += notes
        size = len(nodes) if self.dump else self._size(machines, name, settings)
        return self._group(machines, name, size, self._zones(machines, name, node), node, settings)

    def control_plane(self, machines: Machines, plane: ControlPlane) -> GroupBlueprint | None:
        """Its machines are a group only if they take ordinary pods, and a dump does not have them."""
        if plane.managed or self.dump:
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
        machines: Machines,
        name: str,
        size: int,
        zones: tuple[str, ...],
        node: Registration,
        settings: Mapping[str, Value],
    ) -> GroupBlueprint | None:
        nodes, version = self.dump.get(name, ()), self.version(machines)
        hardware = read_hardware(machines, is_dumped=bool(nodes))
        alike = [each for each in nodes if _is_of(each, hardware)]
        if hardware.is_open and not alike:
            return None
        taints = tuple({(each.key, each.effect): each for each in node.taints}.values())
        is_overruled = any(each in self.supplied.machine_types for each in (*hardware.types, name))
        is_measured, image = bool(alike) and not is_overruled, _managed_image(machines)
        if (
            is_measured
            and len(alike) == len(nodes)
            and set(zones) == set(map(zone_of, nodes))
            and dumped.is_as_stated(nodes, node.labels, taints, node.per_machine)
            and node.max_pods in (None, dumped.allocatable_of(nodes, min).get("pods"))
        ):
            self.copied[name] = settings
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
        region = domains.region_field(self.layout).quietly().label_value() if cloud else None
        if others := [each for each in hardware.amounts if "/" in each and each != NVIDIA_GPU]:
            self.notes.append(f"New nodes of group {name} were made without {listing(others)}.")
        group = GroupBlueprint(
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
        )
        if not is_measured:
            return group
        return dumped.offering(
            group, dumped.allocatable_of(alike, min) | ({"pods": node.max_pods} if node.max_pods else {})
        )

    def _name(self, machines: Machines) -> str:
        """The name that the dump has for it, else its own without placeholders: nothing hangs on them."""
        name, suffix = machines.name, "(-[a-z0-9]{5})?" * machines.has_random_suffix
        if provider_of(machines) is not capi.PROVIDER:
            name = machine_spec(machines).at(*_POOL_NAMES).spelled() or name
        # EKS's generated names begin with the namespace.
        pattern = re.compile(f"([^_]+_)?{name_pattern(name)}{suffix}")
        if name not in self.dump and (matches := list(filter(pattern.fullmatch, self.dump))):
            return min(matches, key=len)
        if not is_label_value(name := without_placeholders(name)[:63].strip("-.") or "workers"):
            raise machines.specs[0].error(f"belongs to {name!r}, which cannot be the name of a node group")
        return name

    def _size(self, machines: Machines, name: str, settings: Mapping[str, Value]) -> int:
        if replicas := machines.stated("replicas"):
            return replicas.count(MAX_NODES) or 0
        least = settings.get("min-size")
        size = min(least, MAX_NODES) if isinstance(least, int) else 1
        self.notes.append(f"Group {name} states no replicas, so Cluster API's default of {size} was taken.")
        return size

    def _zones(self, machines: Machines, name: str, node: Registration) -> tuple[str, ...]:
        nodes = self.dump.get(name, ())
        if zone := node.labels.get(ZONE_LABEL):
            return (zone,)
        if zones := domains.stated_zones(machines, self.layout, is_dumped=bool(nodes)):
            return zones
        if nodes or zones is not None:
            return dumped.zones_of(nodes) or ("",)
        cloud = cloud_of(machines.infrastructure, self.layout.infrastructure)
        if cloud == "aws" and (subnets := domains.subnet_ids(machines)):
            for subnet in subnets:
                if (text := subnet.text()) and text not in self.supplied.subnet_zones:
                    reason = f"the zones of group {name} follow from its subnets"
                    subnet.missing.add(f"--subnet-zone {shlex.quote(text)}=ZONE", reason, subnet.source)
            given = (self.supplied.subnet_zones.get(each.spelled(), "") for each in subnets)
            return tuple(dict.fromkeys(given))
        region = domains.region_field(self.layout).label_value() if cloud in ("aws", "gcp") else None
        known = domains.cluster_zones(machines.bootstrap.standing_for(None), self.layout)
        is_spread = machines.kind == "MachinePool" and cloud in ("aws", "gcp")
        zones = (known or assumed_zones(domains.without_zone(region)))[: 3 if is_spread else 1]
        self.notes.append(
            f"Group {name} states no failure domain, so its nodes and their replacements were assumed to be "
            f"in {', '.join(zones)}."
        )
        return zones

    def _azure_cni_slots(self, machines: Machines, name: str) -> int | None:
        """An AzureManagedControlPlane has Azure CNI unless it names another plugin."""
        plane = self.layout.control_plane
        if not plane or not kind_of(machines.infrastructure).startswith("AzureManaged"):
            return None
        if (plane.stated("networkPlugin").text() or "azure") != "azure":
            return None
        slots = 250 if plane.stated("networkPluginMode").text() == "overlay" else 30
        self.notes.append(f"Group {name} has no maxPods, so it has Azure CNI's {slots}.")
        return slots

    def _stand_in_for_bootstrap(self, node: Registration, name: str) -> Remark:
        why = f"is a {node.unread_kind}, which is not read" if node.unread_kind else "is not in the input"
        missing = f"The bootstrap template of group {name} {why}, so new nodes"
        if not (nodes := self.dump.get(name)):
            told = f"{missing} got no labels or taints from it."
            # The only group of workers cannot be one that keeps pods off.
            if not (node.may_have_taints if node.unread_kind else len(self.layout.workers) > 1):
                return told
            wanted = "what `kubectl get nodes -o yaml` prints" if node.unread_kind else "that template"
            return remark(
                "node-taints",
                f"{told} A taint would keep off pods that the rehearsal moved there.",
                group_workload(name),
                f"Add {wanted} to the input.",
            )
        like = group_like(name, list(nodes))
        own = {key: value for key, value in like.labels.items() if not dumped.is_system_label(key)}
        node.labels, node.taints = own | node.labels, [*like.taints, *node.taints]
        return f"{missing} got the labels and taints of the old ones."


def _managed_image(machines: Machines) -> str | None:
    if provider_of(machines) is not eks.PROVIDER:
        return None
    spec = machine_spec(machines).quietly()
    return CUSTOM_IMAGE if spec.at("awsLaunchTemplate.ami.id") else spec.key("amiType").text()


def _is_of(node: KubeObject, hardware: Hardware) -> bool:
    """Whether the node may be of the template's type, and so shows how large that is."""
    own = labels_of(node).get(dumped.INSTANCE_TYPE_LABEL)
    if own and hardware.types:
        return own in hardware.types
    capacity = dig(node, "status", "capacity") or dig(node, "status", "allocatable", default={})
    return all(
        math.isclose(quantity(capacity.get(name, 0)), hardware.amounts[name], rel_tol=_KERNELS_SHARE)
        for name in ("cpu", "memory")
        if name in hardware.amounts
    )
