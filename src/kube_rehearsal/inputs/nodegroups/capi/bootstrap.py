"""The labels, taints and pod limit that a node registers with."""

from dataclasses import dataclass, field, replace
from typing import Any

from kube_rehearsal.documents.document import parse_documents
from kube_rehearsal.inputs.nodegroups.capi import json_patch
from kube_rehearsal.inputs.nodegroups.capi.catalogue import Machines, kind_of, spec_of
from kube_rehearsal.inputs.nodegroups.template_fields import Field
from kube_rehearsal.model.cluster import Taint
from kube_rehearsal.model.errors import InputError
from kube_rehearsal.providers.base import DEFAULT_MAX_PODS

CONTROL_PLANE_ROLE = "node-role.kubernetes.io/control-plane"
_KEEP_OFF = Taint(CONTROL_PLANE_ROLE, "", "NoSchedule")
_SYNCED_DOMAINS = (".node-restriction.kubernetes.io", ".node.cluster.x-k8s.io")
# A controller takes these off once the node is set up.
_STARTUP_TAINTS = (
    "node.cluster.x-k8s.io/uninitialized",
    "node.cloudprovider.kubernetes.io/uninitialized",
    "node.cilium.io/agent-not-ready",
    "ebs.csi.aws.com/agent-not-ready",
    "efs.csi.aws.com/agent-not-ready",
)
_TALOS_PATHS = ("/machine/node", "/machine/kubelet", "/cluster/allowScheduling")


@dataclass
class Registration:
    labels: dict[str, str] = field(default_factory=dict)
    taints: list[Taint] = field(default_factory=list)
    max_pods: int | None = None
    eks_image: bool = False
    # Labels whose values cloud-init fills in on each machine.
    per_machine: list[str] = field(default_factory=list)
    # The kind of its bootstrap configuration, if that is one which is not read.
    unread_kind: str | None = None
    may_have_taints: bool = False

    def add_kubelet_arguments(self, arguments: Field) -> None:
        """A mapping, a list of names and values, or a list of `--name=value`."""
        pairs = (
            map(_argument, arguments.items()) if isinstance(arguments.value, list) else arguments.entries()
        )
        for name, value in pairs:
            if name == "node-labels":
                self._add_labels(value)
            elif name == "register-with-taints":
                self.taints += value.taints()
            elif name == "max-pods":
                self.max_pods = value.count()

    def add_kubelet_config(self, config: Field) -> None:
        self.taints += config.key("registerWithTaints").taints()
        self.max_pods = config.key("maxPods").count() or self.max_pods

    def _add_labels(self, stated: Field) -> None:
        pairs = (stated.text() or "").split(",")
        self.per_machine += (each.partition("=")[0].strip() for each in pairs if "{{" in each)
        fixed = ",".join(each for each in pairs if "{{" not in each)
        self.labels |= replace(stated, value=fixed).labels()


def read_registration(machines: Machines, *, control_plane: bool = False) -> Registration:
    node, kind, spec = Registration(), kind_of(machines.bootstrap), spec_of(machines.bootstrap)
    if kind.startswith("Kubeadm"):
        _kubeadm(node, spec.key("kubeadmConfigSpec") if control_plane else spec, control_plane)
    elif kind.startswith("Talos"):
        _talos(node, spec.at("controlPlaneConfig.controlplane") if control_plane else spec, control_plane)
    elif kind.startswith(("EKSConfig", "Nodeadm")):
        node.eks_image = True
        if spec.key("useMaxPods").value is False:
            node.max_pods = DEFAULT_MAX_PODS
        node.add_kubelet_arguments(spec.at("kubeletExtraArgs", "kubelet.flags"))
        node.add_kubelet_config(spec.at("kubelet.config"))
    elif kind.startswith(("RKE2", "KThrees")):
        _rancher(node, (spec.key("kthreesConfigSpec") or spec).key("agentConfig"))
    elif control_plane:
        node.taints.append(_KEEP_OFF)
    elif kind:
        node.unread_kind, node.may_have_taints = kind, "taint" in str(spec.value).lower()
    for metadata in machines.machine_metadata:
        for key, value in metadata.key("labels").entries():
            if _reaches_the_node(key):
                node.labels |= value.label(key, value.spelled())
    node.taints += machines.stated("taints").taints()
    node.taints = [each for each in node.taints if each.key not in _STARTUP_TAINTS]
    return node


def _reaches_the_node(key: str) -> bool:
    """Cluster API copies only these from a Machine."""
    domain = key.partition("/")[0]
    return domain == "node-role.kubernetes.io" or f".{domain}".endswith(_SYNCED_DOMAINS)


def _argument(item: Field) -> tuple[str, Field]:
    if not isinstance(item.value, str):
        return item.key("name").spelled(), item.key("value")
    name, _, value = item.value.removeprefix("--").partition("=")
    return name, item.standing_for(value.strip("\"'"))


def _kubeadm(node: Registration, spec: Field, control_plane: bool) -> None:
    # Every machine of a rollout joins; only the cluster's first was initialised.
    registration = spec.at("joinConfiguration.nodeRegistration")
    node.add_kubelet_arguments(registration.key("kubeletExtraArgs"))
    taints = registration.key("taints")
    node.taints += [_KEEP_OFF] if control_plane and not taints else taints.taints()


def _rancher(node: Registration, agent: Field) -> None:
    for label in agent.key("nodeLabels").items():
        node.labels |= label.labels()
    node.taints += agent.key("nodeTaints").taints()
    node.add_kubelet_arguments(agent.at("kubelet.extraArgs", "kubeletArgs"))


def _talos(node: Registration, spec: Field, control_plane: bool) -> None:
    patched: dict[str, Any] = {}
    for patch in spec.key("configPatches").items():
        if (path := patch.key("path").spelled()).startswith(_TALOS_PATHS) or path in ("/machine", "/cluster"):
            json_patch.apply(patched, patch, patch.key("value").value)
    configs = [
        *_embedded(spec.key("data")),
        spec.key("configPatches").standing_for(patched),
        *(config for patch in spec.key("strategicPatches").items() for config in _embedded(patch)),
    ]
    is_schedulable = not control_plane
    for config in configs:
        machine = config.key("machine")
        for key, value in machine.key("nodeLabels").entries():
            if isinstance(value.value, dict):
                # `$patch: delete`
                node.labels.pop(key, None)
            else:
                node.labels |= value.label(key, value.spelled())
        for key, value in machine.key("nodeTaints").entries():
            text = value.spelled()
            node.taints += value.standing_for(f"{key}={text}" if ":" in text else f"{key}:{text}").taints()
        node.add_kubelet_arguments(machine.at("kubelet.extraArgs"))
        node.add_kubelet_config(machine.at("kubelet.extraConfig"))
        allowed = config.at("cluster.allowSchedulingOnControlPlanes", "cluster.allowSchedulingOnMasters")
        if control_plane and allowed:
            is_schedulable = allowed.is_true()
    if not is_schedulable:
        node.taints.append(_KEEP_OFF)


def _embedded(text: Field) -> list[Field]:
    """The YAML documents in a field."""
    try:
        values = [each.value for each in parse_documents(text.spelled(), "")]
    except InputError:
        if text.text() is None:
            return []
        # The parser's message might quote the machine's keys.
        raise text.error("is not valid YAML") from None
    return list(map(text.standing_for, values))
