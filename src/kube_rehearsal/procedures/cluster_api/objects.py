"""Builds Cluster API's objects, and reads their fields."""

import math
import re
import uuid

from kube_rehearsal.model.cluster import KubeObject
from kube_rehearsal.model.objects import GROUP_LABEL, annotations_of, dig, labels_of, name_of, uid_of
from kube_rehearsal.model.settings import Amount, Value, show_setting
from kube_rehearsal.procedures.cluster_api import kinds
from kube_rehearsal.procedures.cluster_api.kinds import CLUSTER_LABEL, Kind
from kube_rehearsal.providers.settings import Settings, parse_setting

_AMOUNTS = {"max-surge": "maxSurge", "max-unavailable": "maxUnavailable"}
_TIMEOUTS = {"drain-timeout": "nodeDrainTimeout", "detach-timeout": "nodeVolumeDetachTimeout"}


def slug(text: str) -> str:
    """A name that does for an object and for a label's value."""
    return re.sub("[^a-z0-9]+", "-", text.lower())[:63].strip("-") or "unnamed"


def provider_id(host: str) -> str:
    """That of the server behind a node or a control-plane member."""
    return f"openstack:///{uuid.uuid5(uuid.NAMESPACE_DNS, host)}"


def owners_of(body: KubeObject) -> list[KubeObject]:
    return list(dig(body, "metadata", "ownerReferences", default=[]))


def new_cluster(name: str) -> KubeObject:
    return {
        "apiVersion": kinds.CLUSTER.api_version,
        "kind": kinds.CLUSTER.name,
        "metadata": {"name": name, "namespace": kinds.NAMESPACE, "labels": {CLUSTER_LABEL: name}},
        "spec": {
            "paused": False,
            "infrastructureRef": kinds.INFRASTRUCTURE.reference(name),
            "controlPlaneRef": kinds.TALOS_CONTROL_PLANE.reference(name),
        },
    }


def owned(kind: Kind, name: str, owner: KubeObject, **content: object) -> KubeObject:
    reference = {**kinds.KINDS[owner["kind"]].reference(name_of(owner)), "uid": uid_of(owner)}
    if kind in (kinds.INFRASTRUCTURE, kinds.TALOS_CONTROL_PLANE, kinds.MACHINE):
        reference |= {"controller": True, "blockOwnerDeletion": True}
    metadata = {
        "name": name,
        "namespace": kinds.NAMESPACE,
        "labels": {CLUSTER_LABEL: labels_of(owner)[CLUSTER_LABEL]},
        "ownerReferences": [reference],
    }
    return {"apiVersion": kind.api_version, "kind": kind.name, "metadata": metadata, **content}


def new_machine_template(cluster: KubeObject, name: str) -> KubeObject:
    """Its flavor has its name."""
    server = {"flavor": name, "image": {"filter": {"name": "talos"}}}
    return owned(kinds.MACHINE_TEMPLATE, name, cluster, spec={"template": {"spec": server}})


def new_control_plane(
    cluster: KubeObject, template: str, replicas: int, version: str, settings: Settings
) -> KubeObject:
    spec = {
        "replicas": replicas,
        "version": version,
        "infrastructureTemplate": kinds.MACHINE_TEMPLATE.reference(template),
        "controlPlaneConfig": {"controlplane": {"generateType": "controlplane"}},
        "rolloutStrategy": {
            "type": "RollingUpdate",
            "rollingUpdate": {"maxSurge": min(1, settings.max_surge.value)},
        },
    }
    return owned(kinds.TALOS_CONTROL_PLANE, name_of(cluster), cluster, spec=spec)


def new_deployment(
    cluster: KubeObject, group: str, replicas: int, version: str, settings: Settings
) -> KubeObject:
    """Its templates have its name."""
    name = slug(group)
    labels = {CLUSTER_LABEL: name_of(cluster), kinds.DEPLOYMENT_LABEL: name}
    machine = {
        "clusterName": name_of(cluster),
        "version": version,
        "bootstrap": {"configRef": kinds.CONFIG_TEMPLATE.reference(name)},
        "infrastructureRef": kinds.MACHINE_TEMPLATE.reference(name),
        "nodeDrainTimeout": _timeout(settings.drain_timeout),
        "nodeVolumeDetachTimeout": _timeout(settings.detach_timeout),
    }
    pace = {
        "maxSurge": _amount(settings.max_surge),
        "maxUnavailable": _amount(settings.max_unavailable),
        "deletePolicy": "Newest",
    }
    spec = {
        "clusterName": name_of(cluster),
        "replicas": replicas,
        "selector": {"matchLabels": labels},
        "strategy": {"type": "RollingUpdate", "rollingUpdate": pace},
        "template": {"metadata": {"labels": labels}, "spec": machine},
    }
    body = owned(kinds.DEPLOYMENT, name, cluster, spec=spec)
    body["metadata"]["annotations"] = {GROUP_LABEL: group}
    return body


def new_machine(owner: KubeObject, host: str, zone: str, version: str) -> KubeObject:
    """Of a MachineDeployment or of the control plane."""
    cluster, is_worker = labels_of(owner)[CLUSTER_LABEL], owner["kind"] == kinds.DEPLOYMENT.name
    spec = {"clusterName": cluster, "version": version, "providerID": provider_id(host)}
    spec |= {"failureDomain": zone} if zone else {}
    body = owned(kinds.MACHINE, host if is_worker else f"{cluster}-{slug(host)}", owner, spec=spec)
    body["metadata"]["labels"] |= _machine_labels(owner)
    body["metadata"]["annotations"] = {kinds.CLONED_FROM: template_of(owner)}
    return body


def is_machine_of(owner: KubeObject, machine: KubeObject) -> bool:
    return _machine_labels(owner).items() <= labels_of(machine).items()


def is_up_to_date(owner: KubeObject, machine: KubeObject) -> bool:
    made_as = (machine["spec"].get("version"), annotations_of(machine).get(kinds.CLONED_FROM))
    return made_as == (version_in(owner), template_of(owner))


def node_group_of(deployment: KubeObject) -> str:
    return annotations_of(deployment)[GROUP_LABEL]


def version_in(owner: KubeObject) -> str:
    return str(_machine_spec(owner)["version"])


def template_of(owner: KubeObject) -> str:
    spec = _machine_spec(owner)
    return str((spec.get("infrastructureRef") or spec["infrastructureTemplate"])["name"])


def settings_in(owner: KubeObject) -> dict[str, Value]:
    spec = owner["spec"]
    pace = dig(spec.get("strategy") or spec.get("rolloutStrategy"), "rollingUpdate", default={})
    stated = {name: pace[field] for name, field in _AMOUNTS.items() if field in pace}
    machine = _machine_spec(owner)
    stated |= {name: machine[field] for name, field in _TIMEOUTS.items() if field in machine}
    return {name: parse_setting(name, "never" if text == "0s" else text) for name, text in stated.items()}


def _machine_spec(owner: KubeObject) -> KubeObject:
    return dict(dig(owner, "spec", "template", "spec", default=owner["spec"]))


def _machine_labels(owner: KubeObject) -> dict[str, str]:
    return dict(dig(owner, "spec", "selector", "matchLabels", default={kinds.CONTROL_PLANE_LABEL: ""}))


def _amount(amount: Amount) -> int | str:
    return str(amount) if amount.percent else amount.value


def _timeout(seconds: float) -> str:
    return "0s" if math.isinf(seconds) else f"{show_setting(seconds)}s"
