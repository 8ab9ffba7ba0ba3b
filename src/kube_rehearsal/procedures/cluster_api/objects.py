"""Declares the Cluster API kinds of a Talos cluster on OpenStack, builds their objects, and reads them.

An "owner" here is the object that Machines belong to: a MachineDeployment or the TalosControlPlane.
"""

import math
import re
import uuid
from dataclasses import dataclass

from kube_rehearsal.model.cluster import KubeObject
from kube_rehearsal.model.objects import GROUP_LABEL, annotations_of, dig, labels_of, name_of, uid_of
from kube_rehearsal.model.settings import Amount, Value, show_setting
from kube_rehearsal.providers.settings import Settings, parse_setting

_AMOUNTS = {"max-surge": "maxSurge", "max-unavailable": "maxUnavailable"}
_TIMEOUTS = {"drain-timeout": "nodeDrainTimeout", "detach-timeout": "nodeVolumeDetachTimeout"}
NAMESPACE = "default"
CLUSTER_LABEL = "cluster.x-k8s.io/cluster-name"
DEPLOYMENT_LABEL = "cluster.x-k8s.io/deployment-name"
CONTROL_PLANE_LABEL = "cluster.x-k8s.io/control-plane"
CLONED_FROM = "cluster.x-k8s.io/cloned-from-name"


@dataclass(frozen=True)
class ClusterApiKind:
    name: str
    api_version: str

    @property
    def plural(self) -> str:
        return f"{self.name.lower()}s"

    @property
    def path(self) -> str:
        root = "apis" if "/" in self.api_version else "api"
        return f"/{root}/{self.api_version}/namespaces/{NAMESPACE}/{self.plural}"

    def reference(self, name: str) -> KubeObject:
        return {"apiVersion": self.api_version, "kind": self.name, "name": name}

    def definition(self) -> KubeObject:
        """Returns a minimal CustomResourceDefinition, which accepts any fields."""
        group, _, version = self.api_version.partition("/")
        served = {
            "name": version,
            "served": True,
            "storage": True,
            "subresources": {"status": {}},
            "schema": {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}},
        }
        return {
            "apiVersion": "apiextensions.k8s.io/v1",
            "kind": "CustomResourceDefinition",
            "metadata": {"name": f"{self.plural}.{group}"},
            "spec": {
                "group": group,
                "scope": "Namespaced",
                "names": {"kind": self.name, "plural": self.plural},
                "versions": [served],
            },
        }


CLUSTER = ClusterApiKind("Cluster", "cluster.x-k8s.io/v1beta1")
INFRASTRUCTURE = ClusterApiKind("OpenStackCluster", "infrastructure.cluster.x-k8s.io/v1beta1")
TALOS_CONTROL_PLANE = ClusterApiKind("TalosControlPlane", "controlplane.cluster.x-k8s.io/v1alpha3")
MACHINE_TEMPLATE = ClusterApiKind("OpenStackMachineTemplate", INFRASTRUCTURE.api_version)
CONFIG_TEMPLATE = ClusterApiKind("TalosConfigTemplate", "bootstrap.cluster.x-k8s.io/v1alpha3")
DEPLOYMENT = ClusterApiKind("MachineDeployment", CLUSTER.api_version)
MACHINE = ClusterApiKind("Machine", CLUSTER.api_version)
SECRET = ClusterApiKind("Secret", "v1")

CUSTOM_KINDS = (
    CLUSTER,
    INFRASTRUCTURE,
    TALOS_CONTROL_PLANE,
    MACHINE_TEMPLATE,
    CONFIG_TEMPLATE,
    DEPLOYMENT,
    MACHINE,
)
KINDS = {kind.name: kind for kind in (*CUSTOM_KINDS, SECRET)}


def slug(text: str) -> str:
    """Turns text into a name that is valid both for an object and as a label's value."""
    return re.sub("[^a-z0-9]+", "-", text.lower())[:63].strip("-") or "unnamed"


def provider_id(host: str) -> str:
    """Makes up a stable OpenStack providerID from the name of a worker or a control-plane node."""
    return f"openstack:///{uuid.uuid5(uuid.NAMESPACE_DNS, host)}"


def owners_of(body: KubeObject) -> list[KubeObject]:
    return list(dig(body, "metadata", "ownerReferences", default=[]))


def new_cluster(name: str) -> KubeObject:
    return {
        "apiVersion": CLUSTER.api_version,
        "kind": CLUSTER.name,
        "metadata": {"name": name, "namespace": NAMESPACE, "labels": {CLUSTER_LABEL: name}},
        "spec": {
            "paused": False,
            "infrastructureRef": INFRASTRUCTURE.reference(name),
            "controlPlaneRef": TALOS_CONTROL_PLANE.reference(name),
        },
    }


def owned(kind: ClusterApiKind, name: str, owner: KubeObject, **content: object) -> KubeObject:
    """Builds an object that has an owner reference to `owner`, and belongs to the same cluster."""
    reference = {**KINDS[owner["kind"]].reference(name_of(owner)), "uid": uid_of(owner)}
    if kind in (INFRASTRUCTURE, TALOS_CONTROL_PLANE, MACHINE):
        reference |= {"controller": True, "blockOwnerDeletion": True}
    metadata = {
        "name": name,
        "namespace": NAMESPACE,
        "labels": {CLUSTER_LABEL: labels_of(owner)[CLUSTER_LABEL]},
        "ownerReferences": [reference],
    }
    return {"apiVersion": kind.api_version, "kind": kind.name, "metadata": metadata, **content}


def new_machine_template(cluster: KubeObject, name: str) -> KubeObject:
    """Builds an OpenStackMachineTemplate whose flavor has the same name as the template."""
    server = {"flavor": name, "image": {"filter": {"name": "talos"}}}
    return owned(MACHINE_TEMPLATE, name, cluster, spec={"template": {"spec": server}})


def new_control_plane(
    cluster: KubeObject, template: str, replicas: int, version: str, settings: Settings
) -> KubeObject:
    spec = {
        "replicas": replicas,
        "version": version,
        "infrastructureTemplate": MACHINE_TEMPLATE.reference(template),
        "controlPlaneConfig": {"controlplane": {"generateType": "controlplane"}},
        "rolloutStrategy": {
            "type": "RollingUpdate",
            "rollingUpdate": {"maxSurge": min(1, settings.max_surge.value)},
        },
    }
    return owned(TALOS_CONTROL_PLANE, name_of(cluster), cluster, spec=spec)


def new_deployment(
    cluster: KubeObject, group: str, replicas: int, version: str, settings: Settings
) -> KubeObject:
    """Builds a node group's MachineDeployment. The machine and config templates it names share its name."""
    name = slug(group)
    labels = {CLUSTER_LABEL: name_of(cluster), DEPLOYMENT_LABEL: name}
    machine = {
        "clusterName": name_of(cluster),
        "version": version,
        "bootstrap": {"configRef": CONFIG_TEMPLATE.reference(name)},
        "infrastructureRef": MACHINE_TEMPLATE.reference(name),
        "nodeDrainTimeout": _timeout(settings.drain_timeout),
        "nodeVolumeDetachTimeout": _timeout(settings.detach_timeout),
    }
    rolling_update = {
        "maxSurge": _amount(settings.max_surge),
        "maxUnavailable": _amount(settings.max_unavailable),
        "deletePolicy": "Newest",
    }
    spec = {
        "clusterName": name_of(cluster),
        "replicas": replicas,
        "selector": {"matchLabels": labels},
        "strategy": {"type": "RollingUpdate", "rollingUpdate": rolling_update},
        "template": {"metadata": {"labels": labels}, "spec": machine},
    }
    body = owned(DEPLOYMENT, name, cluster, spec=spec)
    body["metadata"]["annotations"] = {GROUP_LABEL: group}
    return body


def new_machine(owner: KubeObject, host: str, zone: str, version: str) -> KubeObject:
    cluster, is_worker = labels_of(owner)[CLUSTER_LABEL], owner["kind"] == DEPLOYMENT.name
    spec = {"clusterName": cluster, "version": version, "providerID": provider_id(host)}
    spec |= {"failureDomain": zone} if zone else {}
    body = owned(MACHINE, host if is_worker else f"{cluster}-{slug(host)}", owner, spec=spec)
    body["metadata"]["labels"] |= _machine_labels(owner)
    body["metadata"]["annotations"] = {CLONED_FROM: template_of(owner)}
    return body


def is_machine_of(owner: KubeObject, machine: KubeObject) -> bool:
    return _machine_labels(owner).items() <= labels_of(machine).items()


def is_up_to_date(owner: KubeObject, machine: KubeObject) -> bool:
    made_as = (machine["spec"].get("version"), annotations_of(machine).get(CLONED_FROM))
    return made_as == (version_in(owner), template_of(owner))


def node_group_of(deployment: KubeObject) -> str:
    return annotations_of(deployment)[GROUP_LABEL]


def version_in(owner: KubeObject) -> str:
    return str(_machine_spec(owner)["version"])


def template_of(owner: KubeObject) -> str:
    spec = _machine_spec(owner)
    return str((spec.get("infrastructureRef") or spec["infrastructureTemplate"])["name"])


def settings_in(owner: KubeObject) -> dict[str, Value]:
    """Reads the owner's rollout strategy and timeouts as provider settings."""
    spec = owner["spec"]
    rolling_update = dig(spec.get("strategy") or spec.get("rolloutStrategy"), "rollingUpdate", default={})
    stated = {name: rolling_update[field] for name, field in _AMOUNTS.items() if field in rolling_update}
    machine = _machine_spec(owner)
    stated |= {name: machine[field] for name, field in _TIMEOUTS.items() if field in machine}
    return {name: parse_setting(name, "never" if text == "0s" else text) for name, text in stated.items()}


def _machine_spec(owner: KubeObject) -> KubeObject:
    return dict(dig(owner, "spec", "template", "spec", default=owner["spec"]))


def _machine_labels(owner: KubeObject) -> dict[str, str]:
    return dict(dig(owner, "spec", "selector", "matchLabels", default={CONTROL_PLANE_LABEL: ""}))


def _amount(amount: Amount) -> int | str:
    return str(amount) if amount.percent else amount.value


def _timeout(seconds: float) -> str:
    return "0s" if math.isinf(seconds) else f"{show_setting(seconds)}s"
