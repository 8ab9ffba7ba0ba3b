import pytest

from kube_rehearsal.inputs.description import describe
from kube_rehearsal.model.cluster import Inputs, Manifest
from kube_rehearsal.model.objects import GROUP_LABEL, labels_of
from kube_rehearsal.providers import group_of
from support.objects import node

ROLE = {"node-role.kubernetes.io/control-plane": ""}
AWS = "aws:///us-west-2a/i-0abc"
AZURE = "azure:///subscriptions/1/resourceGroups/aks-lab-1-x/providers/Microsoft.Compute/"
TALOS = "Talos (v1.8.2)"


def machine(name="n1", *, system="Ubuntu 22.04", owner=None, owner_kind="MachineSet", **fields):
    body = node(name, **fields)
    body["status"]["nodeInfo"]["osImage"] = system
    if owner:
        stated = {"machine": name, "owner-name": owner, "owner-kind": owner_kind}
        body["metadata"]["annotations"] = {f"cluster.x-k8s.io/{key}": value for key, value in stated.items()}
    return body


def described(*nodes):
    return describe(Inputs(tuple(map(Manifest, nodes))), None, {})


@pytest.mark.parametrize(
    ("body", "group", "provider"),
    [
        (machine(labels={"eks.amazonaws.com/nodegroup": "web"}, providerID=AWS), "web", "eks"),
        (machine(labels={"cloud.google.com/gke-nodepool": "web"}), "web", "gke"),
        (
            machine(labels={"karpenter.sh/nodepool": "system", "eks.amazonaws.com/compute-type": "auto"}),
            "system",
            "eks-auto",
        ),
        (machine(labels={"kubernetes.azure.com/agentpool": "web"}), "web", "aks"),
        (
            machine(labels={"kubernetes.azure.com/agentpool": "", "karpenter.sh/nodepool": "spot"}),
            "spot",
            "karpenter",
        ),
        (machine(owner="shop-md-0-x7k2p", system=TALOS, providerID="openstack:///1"), "shop-md-0", "capi"),
        (machine(owner="shop-gpu-5d8f7c9b6d"), "shop-gpu", "capi"),
        (machine(owner="shop-batch", owner_kind="MachinePool"), "shop-batch", "capi"),
        (machine(owner="no label-x7k2p"), "workers", "capi"),
        (machine(owner="shop-md-0-x7k2p", labels={GROUP_LABEL: "mine"}), "mine", "capi"),
        (machine(system=TALOS, providerID=AWS), "workers", "talos"),
        (machine(providerID="talos://metal/10.0.0.1"), "workers", "talos"),
        (machine(providerID="gce://p/us-central1-a/gke-shop-web-1a2b3c4d-x7k2"), "workers", "gke"),
        (
            machine(providerID=f"{AZURE}virtualMachineScaleSets/aks-pool1-12345678-vmss/virtualMachines/0"),
            "pool1",
            "aks",
        ),
        (machine(labels=ROLE, owner="shop-cp", owner_kind="KubeadmControlPlane"), "control-plane", "capi"),
        (machine(labels=ROLE, system=TALOS), "control-plane", "talos"),
        (machine(labels={**ROLE, "kops.k8s.io/instancegroup": "a"}, providerID=AWS), "control-plane", "kops"),
        (machine(labels={"kops.k8s.io/instancegroup": "nodes"}, providerID=AWS), "nodes", "kops"),
        (machine("gk3-shop-nap-1", labels={"cloud.google.com/gke-nodepool": "nap"}), "nap", "gke-autopilot"),
        (machine(labels={"node.openshift.io/os_id": "rhcos"}, providerID=AWS), "worker", "openshift"),
        (machine(labels={"node.openshift.io/os_id": "Windows"}), "workers", None),
        (machine(version="v1.30.3+rke2r1", providerID=AWS), "workers", "rke2"),
        (machine(version="v1.30.3+k3s1", labels=ROLE), "control-plane", "k3s"),
        (machine(version="v1.30.3+rke2r1", owner="shop-md-0-x7k2p"), "shop-md-0", "capi"),
        (
            machine(version="v1.30.3+rke2r1", owner="pool1-x7k2p", labels={"rke.cattle.io/machine": "1"}),
            "pool1",
            "rke2",
        ),
        (machine(providerID="kind://docker/kind/kind-worker"), "workers", None),
        (machine(providerID="k3s://n1"), "workers", None),
        (machine(), "workers", None),
    ],
)
def test_a_node_shows_its_group_and_provider(body, group, provider):
    labels = dict(labels_of(body))
    cluster = described(body)
    assert [group_of(each) for each in cluster.nodes] == [group]
    assert cluster.group_settings == ({group: {"provider": provider}} if provider else {})
    assert labels_of(body) == labels


@pytest.mark.parametrize(
    "provider_id", [AWS, "gce://gke-lab/us-central1-a/worker-1", f"{AZURE}virtualMachines/worker-1"]
)
def test_self_managed_machines_are_replaced(provider_id):
    settings = described(machine(providerID=provider_id)).group_settings
    assert settings == {"workers": {"provider": "kubectl", "strategy": "surge"}}


def test_defaults_follow_the_release_of_talos_and_the_cloud_of_kops():
    assert described(machine(system="Talos (v1.13.9)")).group_settings["workers"]["force"] is False
    on_gce = machine(labels={"kops.k8s.io/instancegroup": "nodes"}, providerID="gce://p/a/nodes-1")
    assert str(described(on_gce).group_settings["nodes"]["max-surge"]) == "0"


def test_the_majority_of_a_group_decides():
    cluster = described(machine("n1"), machine("n2", system=TALOS), machine("n3", system=TALOS))
    assert cluster.group_settings == {"workers": {"provider": "talos"}}
    [warning] = cluster.prepared.remarks
    assert warning.message == (
        "The nodes of group workers show different providers (talos on 2 and none on 1), so talos was taken "
        "for all, unless another is stated."
    )
