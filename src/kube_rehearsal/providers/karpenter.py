"""Describes Karpenter, which replaces the nodes of a NodePool when they have drifted.

Its nodes are recognised by the label karpenter.sh/nodepool, which `provider_of_node` in __init__.py looks
for. Source: kubernetes-sigs/karpenter, pkg/controllers/disruption and pkg/controllers/node/termination.
"""

import re

from kube_rehearsal.model.cluster import Taint
from kube_rehearsal.providers.base import Labels, NodeSpec, Provider

POOL_LABEL = "karpenter.sh/nodepool"


def _labels(node: NodeSpec) -> Labels:
    labels: Labels = {
        "karpenter.sh/capacity-type": "spot" if node.spot else "on-demand",
        "karpenter.sh/registered": "true",
        "karpenter.sh/initialized": "true",
    }
    size = {"cpu": f"{node.vcpus:g}", "memory": str(round(node.memory_gib * 1024))}
    if node.instance_type and node.cloud == "azure":
        family = node.instance_type.removeprefix("Standard_")[:1]
        facts: Labels = {**size, "name": node.instance_type, "family": family, "gpu-count": str(node.gpus)}
        labels |= {f"karpenter.azure.com/sku-{key}": value for key, value in facts.items()}
    if node.instance_type and node.cloud == "aws":
        facts = {**size, **_ec2_facts(node)}
        labels |= {f"karpenter.k8s.aws/instance-{key}": value for key, value in facts.items()}
    return labels


def _ec2_facts(node: NodeSpec) -> Labels:
    facts: Labels = {}
    if parts := re.fullmatch(r"(([a-z]+)(\d+)[-\w]*)\.(.+)", node.instance_type):
        facts |= zip(("family", "category", "generation", "size"), parts.groups(), strict=True)
        if "metal" not in node.instance_type:
            facts["hypervisor"] = "nitro" if node.is_nitro else "xen"
    if node.gpu_model:
        maker = node.gpu_resource.partition(".")[0]
        facts |= {"gpu-name": node.gpu_model, "gpu-count": str(node.gpus), "gpu-manufacturer": maker}
    return facts


PROVIDER = Provider(
    name="karpenter",
    title="Karpenter",
    position=5,
    group_label=POOL_LABEL,
    # Its nodes may also carry the group label of their cloud's managed service.
    precedence=1,
    settings={"autoscaler": "true", "max-unavailable": "10%", "termination-grace-period": "never"},
    cordons=False,
    drain_taint=Taint("karpenter.sh/disrupted", "", "NoSchedule"),
    deletes_all_at_once=True,
    default_cloud="aws",
    autoscaler="karpenter",
    join_timeout=900,
    retries_join=True,
    labels=_labels,
    borrows_images_on=("aws", "gcp", "azure"),
)
