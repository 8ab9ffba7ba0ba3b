"""Nodes and objects as OpenShift 4.19 and the system-upgrade-controller v0.20 write them."""

from support.objects import make, node

MCO = "machineconfiguration.openshift.io"


def openshift_node(name, zone, *, pool="worker", created="2026-01-01", **spec):
    labels = {"node.openshift.io/os_id": "rhcos", f"node-role.kubernetes.io/{pool}": ""}
    body = node(name, zone, labels=labels, providerID=f"aws:///{zone}/i-0{name}", **spec)
    body["metadata"]["creationTimestamp"] = f"{created}T00:00:00Z"
    config = f"rendered-{pool}-{'5f' * 16}"
    stated = {"currentConfig": config, "desiredConfig": config, "state": "Done"}
    body["metadata"]["annotations"] = {f"{MCO}/{key}": value for key, value in stated.items()}
    return body


def machine_config_pool(name, **spec):
    selector = {"matchLabels": {f"node-role.kubernetes.io/{name}": ""}}
    body = make("MachineConfigPool", name, api_version=f"{MCO}/v1", spec={"nodeSelector": selector, **spec})
    del body["metadata"]["namespace"]
    return body


def plan(name="agent-plan", image="rancher/rke2-upgrade", **spec):
    agents = {"key": "node-role.kubernetes.io/control-plane", "operator": "DoesNotExist"}
    spec = {"nodeSelector": {"matchExpressions": [agents]}, "upgrade": {"image": image}, **spec}
    return make("Plan", name, api_version="upgrade.cattle.io/v1", spec=spec)


def machine_drain_rule(name, behavior, *, app, order=None, **spec):
    drain = {"behavior": behavior, **({} if order is None else {"order": order})}
    spec = {"drain": drain, "pods": [{"selector": {"matchLabels": {"app": app}}}], **spec}
    return make("MachineDrainRule", name, api_version="cluster.x-k8s.io/v1beta2", spec=spec)
