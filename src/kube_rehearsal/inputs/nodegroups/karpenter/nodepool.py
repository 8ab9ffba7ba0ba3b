"""Parses a Karpenter NodePool with its node class, and finds the machine types that it allows.

A NodePool limits its nodes by requirements on their labels. A machine type is allowed if the labels that
Karpenter would give its nodes meet those requirements.

Sources: kubernetes-sigs/karpenter v1.14.1, pkg/apis/v1/nodepool.go and pkg/scheduling, and
aws/karpenter-provider-aws v1.14.1, pkg/providers/instancetype/types.go and pkg/providers/amifamily.
"""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

from kube_rehearsal.documents.fields import Field
from kube_rehearsal.documents.schema import one_of
from kube_rehearsal.inputs.nodegroups import kubelet_options
from kube_rehearsal.inputs.nodegroups.declared import DeclaredGroup, Threshold
from kube_rehearsal.inputs.nodegroups.dumped_groups import ARCHITECTURE_LABEL, OS_LABEL
from kube_rehearsal.inputs.nodegroups.group_fields import (
    read_label,
    read_label_value,
    read_labels,
    read_name,
    read_setting,
    read_taints,
)
from kube_rehearsal.inputs.nodegroups.karpenter.budgets import read_drift_budget
from kube_rehearsal.inputs.nodegroups.machines.kubelets import provider_labels
from kube_rehearsal.inputs.nodegroups.machines.machine_types import MachineType, known_types, machines_of
from kube_rehearsal.inputs.values.supplied import MissingValues, Supplied
from kube_rehearsal.model.cluster import KubeObject, custom_image
from kube_rehearsal.model.network import pods_reach_metadata
from kube_rehearsal.model.objects import BETA_ZONE_LABEL, ZONE_LABEL, dig, labels_of
from kube_rehearsal.model.outcomes import Remark
from kube_rehearsal.model.placement import INSTANCE_TYPE_LABEL
from kube_rehearsal.model.selectors import Rule, satisfies
from kube_rehearsal.model.settings import Value
from kube_rehearsal.providers import eks_auto, karpenter, provider_in
from kube_rehearsal.providers.base import DEFAULT_MAX_PODS, GIB, MIB, Provider
from kube_rehearsal.providers.karpenter import POOL_LABEL

# Karpenter treats each of these labels as another name for the one it maps to.
_ALIASES = {
    BETA_ZONE_LABEL: ZONE_LABEL,
    "topology.ebs.csi.aws.com/zone": ZONE_LABEL,
    **{
        f"beta.{key.removeprefix('node.')}": key
        for key in (ARCHITECTURE_LABEL, OS_LABEL, INSTANCE_TYPE_LABEL)
    },
}
# Adding this to a rule's number gives the nearest value that meets the rule: 5 for `Gt 4`.
_STEPS = {"Gt": 1, "Lt": -1}
_BOUNDS = (*_STEPS, "Gte", "Lte")
_OPERATORS = one_of("In", "NotIn", "Exists", "DoesNotExist", *_BOUNDS)
_ANY_VALUE = "any"
# The kind NodeClass belongs to EKS Auto Mode.
_CLOUDS = {"EC2NodeClass": "aws", "NodeClass": "aws", "AKSNodeClass": "azure"}
_EVICTION_SIGNALS = {"memory.available": "memory", "nodefs.available": "ephemeral-storage"}
# For each AMI family, the device that holds pods' data. Every family of Windows counts as "windows".
_DATA_DEVICES = {
    "al2": "/dev/xvda",
    "al2023": "/dev/xvda",
    "bottlerocket": "/dev/xvdb",
    "windows": "/dev/sda1",
}
_WINDOWS_DISK_GIB = 50
_AZURE_OVERLAY_LABEL = "kubernetes.azure.com/azure-cni-overlay"
_EC2, _AUTO_MODE, _SKU = (
    "karpenter.k8s.aws/instance-",
    "eks.amazonaws.com/instance-",
    "karpenter.azure.com/sku-",
)
_EC2_FACTS = ("family", "category", "generation", "size", "cpu", "memory", "hypervisor", "local-nvme")
_GPU_FACTS = ("gpu-name", "gpu-count", "gpu-manufacturer")
# The machine type alone decides these labels, including whether a node has them at all.
MACHINE_KEYS = frozenset(
    {
        ARCHITECTURE_LABEL,
        INSTANCE_TYPE_LABEL,
        *(prefix + fact for prefix in (_EC2, _AUTO_MODE) for fact in (*_EC2_FACTS, *_GPU_FACTS)),
        *(_SKU + fact for fact in ("name", "family", "series", "version", "cpu", "memory", "gpu-count")),
    }
)


@dataclass(frozen=True)
class Requirements:
    """What a NodePool requires of its nodes' labels. The rules are those of a node selector."""

    rules: tuple[Rule, ...]

    @property
    def keys(self) -> list[str]:
        return list(dict.fromkeys(each["key"] for each in self.rules))

    def allow(self, labels: Mapping[str, str], keys: Iterable[str] | None = None) -> bool:
        """Say whether the labels meet the rules about `keys`, which default to the labels' own keys."""
        judged = set(labels if keys is None else keys)
        return all(satisfies(labels, each) for each in self.rules if each["key"] in judged)

    def among(self, key: str, values: Iterable[str]) -> list[str]:
        """Return those of `values` that the requirements allow for the label `key`."""
        return [each for each in dict.fromkeys(values) if self.allow({key: each})]

    def listed(self, key: str) -> list[str]:
        """Return the values that an In rule names for this label and that no other rule excludes."""
        lists = (each["values"] for each in self.rules if each["key"] == key and each["operator"] == "In")
        return self.among(key, (value for values in lists for value in values))

    def examples(self, key: str) -> list[str]:
        """Return values that the label `key` could get: those of its In rules, or else one made-up value.

        The made-up one is "5" for `Gt 4`, and "any" for Exists. There is none for a label that the nodes must
        not have.
        """
        bounds = (each for each in self.rules if each["key"] == key and each["operator"] in _STEPS)
        nearest = [str(int(each["values"][0]) + _STEPS[each["operator"]]) for each in bounds]
        return self.listed(key) or self.among(key, [*nearest, _ANY_VALUE])[:1]


def read_requirements(stated: Field, labels: Mapping[str, str]) -> Requirements:
    """Read `requirements`, and add a rule for each label of the NodePool's template, as Karpenter does."""
    rules = [
        *filter(None, map(_rule, stated.elements())),
        *({"key": key, "operator": "In", "values": [value]} for key, value in labels.items()),
    ]
    requirements = Requirements(
        tuple({**each, "key": _ALIASES.get(each["key"], each["key"])} for each in rules)
    )
    for rule in requirements.rules:
        if rule["operator"] == "In" and not requirements.listed(rule["key"]):
            raise stated.error(f"allow no value of {rule['key']}, so no node could be launched")
    return requirements


def _rule(item: Field) -> Rule | None:
    """Read one requirement, with Gte and Lte turned into Gt and Lt. Return None if it has a placeholder."""
    key, operator, values = item["key"], item["operator"], item["values"]
    name, word = key.text() or "", operator.text() or ""
    texts = [read_label_value(each) or "" for each in values.elements()]
    if any(each.has_placeholder for each in (item, key, operator, values, *values.elements())):
        return None
    read_label(key, name, "")
    if problem := _OPERATORS(word):
        raise operator.error(problem)
    if word not in _BOUNDS:
        return {"key": name, "operator": word, "values": texts}
    if len(texts) != 1 or (bound := values.elements()[0].count(10**10 - 1)) is None:
        raise values.error(f"must be one whole number for {word}")
    bound += {"Gte": -1, "Lte": 1}.get(word, 0)
    return {"key": name, "operator": word[:2], "values": [str(bound)]}


@dataclass(frozen=True)
class NodePool:
    body: Field
    # This Field is absent if the node class is not in the input.
    node_class: Field
    requirements: Requirements
    # This has everything about the group that does not depend on machine type, zones or number of nodes.
    base: DeclaredGroup
    limits: Mapping[str, float]

    @property
    def name(self) -> str:
        return self.base.name

    @property
    def is_static(self) -> bool:
        """Say whether the NodePool keeps a fixed number of nodes, instead of launching them for pods."""
        return bool(self.body.at("spec.replicas"))

    @property
    def provider(self) -> Provider:
        return provider_in(self.base.settings)

    @property
    def subnet_zones(self) -> list[str]:
        """Return the zones of the subnets that the node class has found. Only a dump shows them."""
        subnets = self.node_class.at("status.subnets").elements()
        return [zone for each in subnets if (zone := read_label_value(each["zone"]))]

    @property
    def min_values(self) -> dict[str, int]:
        """Return the minValues of the requirements on labels that the machine type decides."""
        found: dict[str, int] = {}
        for each in self.body.at("spec.template.spec.requirements").elements():
            key = _ALIASES.get(each["key"].raw_text(), each["key"].raw_text())
            if key in MACHINE_KEYS and (least := each["minValues"].count()):
                found[key] = max(least, found.get(key, 0))
        return found

    def base_for(self, machine: MachineType) -> DeclaredGroup:
        """Return `base` with what the node class means for this machine type."""
        if self.provider is not eks_auto.PROVIDER:
            return self.base
        # EKS Auto Mode uses the instance store if that is larger than the disk which it would add.
        disk = (self.base.disk_gib or self.provider.kubelet.disk_gib) * GIB
        return replace(self.base, uses_instance_store=machine.local_nvme_gb * 10**9 > disk)

    def settings(self, size: int, notes: list[Remark]) -> dict[str, Value]:
        """Return the upgrade settings for a pool that has `size` nodes."""
        grace = self.body.at("spec.template.spec.terminationGracePeriod")
        budget = read_drift_budget(self.body, self.name, size)
        if budget.has_schedule and not budget.refusal:
            notes.append(
                f"NodePool {self.name} has a disruption budget on a schedule. The upgrade was rehearsed in "
                f"the hours that allow the most nodes at a time, which is {budget.nodes}."
            )
        return {
            **self.base.settings,
            **({} if budget.nodes is None else {"max-unavailable": budget.nodes}),
            **read_setting(grace, "termination-grace-period"),
            **({"autoscaler": False} if self.is_static else {}),
        }


def read_pool(body: Field, node_classes: Sequence[Field], dump: Sequence[KubeObject]) -> NodePool | None:
    """Parse a NodePool with its node class. Return None if its name is an unfilled placeholder."""
    spec = body.at("spec.template.spec")
    if not (name := read_name(body.at("metadata.name"))):
        return None
    reference = spec["nodeClassRef"]
    node_class = _node_class(reference, node_classes)
    labels = read_labels(body.at("spec.template.metadata.labels"))
    requirements = read_requirements(spec["requirements"], labels)
    of_class = node_class["spec"]
    images = (
        of_class["amiFamily"],
        *(each["alias"] for each in of_class["amiSelectorTerms"].elements()),
    )
    # In v1beta1, the NodePool has the kubelet's settings.
    kubelet = spec["kubelet"] or of_class["kubelet"]
    is_auto_mode = (node_class or reference)["kind"].raw_text() == "NodeClass"
    cloud = _cloud(node_class or reference, requirements)
    base = DeclaredGroup(
        name=name,
        size=0,
        zones=(),
        machine_types=(),
        source=body.source,
        cloud=cloud,
        labels={**labels, POOL_LABEL: name},
        # startupTaints are left out, because they are gone by the time that a node runs ordinary pods.
        taints=tuple(read_taints(spec["taints"])),
        settings={"provider": (eks_auto if is_auto_mode else karpenter).PROVIDER.name},
        windows=requirements.listed(OS_LABEL) == ["windows"]
        or any(each.raw_text().lower().startswith("windows") for each in images),
        os=_image(of_class),
        disk_gib=_disk_gib(of_class),
        max_pods=(spec.at("kubelet.maxPods") or of_class.at("kubelet.maxPods", "maxPods")).count(9999)
        or (_pods_on_azure(dump) if cloud == "azure" else None),
        pods_per_core=kubelet["podsPerCore"].count(9999),
        kube_reserved=_amounts(kubelet["kubeReserved"]),
        system_reserved=_amounts(kubelet["systemReserved"]),
        eviction_hard=_thresholds(kubelet["evictionHard"]),
        uses_instance_store=of_class["instanceStorePolicy"].text() == "RAID0",
        kubelet=kubelet_options.from_text([of_class["userData"].value]),
        pods_reach_metadata=_pods_reach_metadata(node_class),
    )
    if (family := _family(of_class)) in ("bottlerocket", "windows"):
        # These reserve memory by the pod limit, which on Windows does not follow from the network interfaces.
        pods = base.max_pods or (DEFAULT_MAX_PODS if family == "windows" else None)
        by_pods = {"memory": karpenter.bottlerocket_reserved_mib(pods) * MIB} if pods else {}
        per_core = base.pods_per_core if family == "windows" else None
        base = replace(base, pods_per_core=per_core, kube_reserved={**by_pods, **base.kube_reserved})
    return NodePool(body, node_class, requirements, base, _amounts(body.at("spec.limits")))


def _amounts(stated: Field) -> dict[str, float]:
    return {key: amount for key, each in stated.items() if (amount := each.amount()) is not None}


def _thresholds(stated: Field) -> dict[str, Threshold]:
    """Read those of the kubelet's eviction thresholds that lower a node's allocatable resources."""
    found = {}
    for signal, resource in _EVICTION_SIGNALS.items():
        if (text := stated[signal].text()) is None:
            continue
        if not text.endswith("%"):
            found[resource] = Threshold(stated[signal].amount() or 0)
        elif re.fullmatch(r"(100|[0-9]{1,2}(\.[0-9]+)?)%", text):
            # A threshold of 100% is switched off.
            found[resource] = Threshold(share=float(text[:-1]) % 100 / 100)
        else:
            raise stated[signal].error(f"must be a quantity, or a percentage of at most 100%, not {text!r}")
    return found


def _pods_on_azure(dump: Sequence[KubeObject]) -> int | None:
    """Return the pod slots that the cluster's network gives new nodes, or None if no dump shows that."""
    if any(labels_of(each).get(_AZURE_OVERLAY_LABEL) == "true" for each in dump):
        return karpenter.OVERLAY_PODS
    slots = (dig(each, "status", "allocatable", "pods") for each in dump if POOL_LABEL in labels_of(each))
    # A cluster that brings its own network plugin has as many slots as one with an overlay.
    if str(karpenter.OVERLAY_PODS) in map(str, slots):
        return karpenter.OVERLAY_PODS
    return karpenter.NODE_SUBNET_PODS if dump else None


def _pods_reach_metadata(node_class: Field) -> bool | None:
    """An EC2NodeClass requires tokens by default, with a hop limit of 2 in v1beta1 and of 1 in v1.

    The nodes of EKS Auto Mode always have a limit of 1.
    """
    kind, options = node_class["kind"].value, dig(node_class.value, "spec", "metadataOptions")
    if kind != "EC2NodeClass":
        return False if kind == "NodeClass" else None
    usual_limit = 2 if str(node_class["apiVersion"].value).endswith("/v1beta1") else 1
    return pods_reach_metadata(
        dig(options, "httpEndpoint"),
        dig(options, "httpTokens", default="required"),
        dig(options, "httpPutResponseHopLimit", default=usual_limit),
    )


def _node_class(reference: Field, node_classes: Sequence[Field]) -> Field:
    kind, name = reference["kind"].raw_text(), reference["name"].raw_text()
    for each in node_classes:
        if each.at("metadata.name").raw_text() == name and kind in ("", each["kind"].raw_text()):
            return each
    return reference.derived(None)


def _image(spec: Field) -> str | None:
    """Name the node image: the alias in amiSelectorTerms with any release that it pins, or else amiFamily.

    Terms without an alias select the user's own AMIs, and amiFamily then only says how those are
    bootstrapped.
    """
    family, terms = spec["amiFamily"].raw_text() or None, spec["amiSelectorTerms"].elements()
    aliases = (each["alias"].raw_text().removesuffix("@latest") for each in terms)
    return next(filter(None, aliases), None) or (custom_image(family) if terms else family)


def _family(spec: Field) -> str:
    """Name the AMI family in lower case. It decides the disk and the reservations, whatever the AMI."""
    stated = (spec["amiFamily"], *(each["alias"] for each in spec["amiSelectorTerms"].elements()))
    name = next(filter(None, (each.raw_text() for each in stated)), "custom").lower().partition("@")[0]
    return "windows" if name.startswith("windows") else name


def _cloud(node_class: Field, requirements: Requirements) -> str | None:
    if kind := node_class["kind"].raw_text():
        return _CLOUDS.get(kind)
    # In v1beta1 the nodeClassRef need not give a kind, so the requirements' labels have to show the cloud.
    domains = {key.partition("/")[0] for key in requirements.keys}
    return "azure" if "karpenter.azure.com" in domains else "aws" if "karpenter.k8s.aws" in domains else None


def _disk_gib(spec: Field) -> int | None:
    """Return the size in GiB of the disk that holds pods' data, or None if it has the provider's usual size.

    On EC2 that is the volume marked as rootVolume, or else the AMI family's device. The family Custom takes
    the last volume. EKS Auto Mode states the size in ephemeralStorage.size, and AKS in osDiskSizeGB.
    """
    volumes, family = spec["blockDeviceMappings"].elements(), _family(spec)
    device = _DATA_DEVICES.get(family)
    chosen = [
        *(each for each in volumes if each["rootVolume"].is_true()),
        *([each for each in volumes if each["deviceName"].raw_text() == device] if device else volumes[-1:]),
    ]
    fields = [*(each.at("ebs.volumeSize") for each in chosen), spec.at("ephemeralStorage.size")]
    stated = int(next(filter(None, (each.amount() for each in fields)), 0) / GIB)
    return stated or spec["osDiskSizeGB"].count() or (_WINDOWS_DISK_GIB if family == "windows" else None)


def named_types(pool: NodePool) -> list[str]:
    """Return the instance types that the requirements list by name."""
    return pool.requirements.listed(INSTANCE_TYPE_LABEL) or pool.requirements.listed(f"{_SKU}name")


def allowed_machines(pool: NodePool, supplied: Supplied) -> list[MachineType]:
    """Return the machine types of known size that meet the requirements, smallest first.

    A type of which even one node would exceed the pool's limits is left out, unless that leaves none.
    """
    if names := named_types(pool):
        groups = (replace(pool.base, machine_types=(name,)) for name in names)
        known = [machine for group in groups for machine in machines_of(group, supplied, MissingValues(), [])]
    else:
        every = known_types(pool.base.cloud).values() if pool.base.cloud in ("aws", "azure") else ()
        known = [each for each in every if _is_offered(pool, each)]
    allowed = [each for each in known if pool.requirements.allow(labels_of_machine(pool, each), MACHINE_KEYS)]
    within = [each for each in allowed if most_nodes(pool, each) != 0]
    return sorted(within or allowed, key=lambda each: (each.vcpus, each.memory_gib, each.name))


def _is_offered(pool: NodePool, machine: MachineType) -> bool:
    """Say whether the provider launches this type at all. EKS Auto Mode and Azure leave out the smallest."""
    if pool.base.cloud == "azure":
        return machine.vcpus >= 2 and machine.memory_gib >= 3.5 and not machine.name.startswith("Standard_DC")
    is_small = machine.vcpus < 2 or machine.name.endswith((".nano", ".micro", ".small"))
    return not (is_small and pool.provider is eks_auto.PROVIDER)


def labels_of_machine(pool: NodePool, machine: MachineType) -> dict[str, str]:
    """Return those labels of the pool's nodes that follow from the machine type."""
    labels = provider_labels(pool.base, pool.provider, machine) | {ARCHITECTURE_LABEL: machine.architecture}
    if machine.local_nvme_gb:
        prefix = _AUTO_MODE if pool.provider is eks_auto.PROVIDER else _EC2
        labels[f"{prefix}local-nvme"] = str(machine.local_nvme_gb)
    if parts := re.fullmatch(r"Standard_([A-Z]+)[-\d]+(\w*?)(?:_v(\d+))?", machine.name):
        version = f"_v{parts[3]}" if parts[3] else ""
        labels |= {f"{_SKU}series": parts[1] + parts[2] + version, f"{_SKU}version": parts[3] or "1"}
    return {key: value for key, value in labels.items() if key in MACHINE_KEYS}


def most_nodes(pool: NodePool, machine: MachineType | None) -> int | None:
    """Return how many nodes of this type fit within the pool's limits, or None if no limit applies."""
    sizes: dict[str, float] = {"nodes": 1}
    if machine:
        sizes |= {
            "cpu": machine.vcpus,
            "memory": machine.memory_gib * 2**30,
            machine.gpu_resource: machine.gpus,
        }
    return min(
        (int(limit / sizes[key]) for key, limit in pool.limits.items() if sizes.get(key)), default=None
    )
