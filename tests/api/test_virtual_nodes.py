from kube_rehearsal.api.plan import plan_upgrade
from kube_rehearsal.inputs.description import describe
from kube_rehearsal.model.cluster import Inputs, Manifest
from kube_rehearsal.model.version import Version
from kube_rehearsal.providers.settings import Choices
from support.objects import node


def test_virtual_nodes_are_in_no_plan_and_their_versions_refuse_none():
    nodes = [
        node("n1"),
        node("fargate-1", labels={"eks.amazonaws.com/compute-type": "fargate"}),
        node("aci", version="v1.19.10-vk-azure-aci-1.4.8", labels={"type": "virtual-kubelet"}),
    ]
    description = describe(Inputs(tuple(map(Manifest, nodes))), None, {})
    plan = plan_upgrade(
        Choices(description), description.version, description.nodes, Version(31), strategy=None
    )
    assert list(plan.settings) == ["workers"]
    [warning] = description.prepared.remarks
    assert "aci and fargate-1" in warning.message
