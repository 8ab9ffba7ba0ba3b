"""What `terraform show -json` prints of a small EKS cluster."""

from typing import Any

Json = dict[str, Any]
GROUP = "module.eks.aws_eks_node_group.blue"


def resource(address: str, mode: str = "managed", **values: Any) -> Json:
    kind, name = address.split(".")[-2:]
    return {"address": address, "mode": mode, "type": kind, "name": name, "values": values}


def group(address: str = GROUP, **values: Any) -> Json:
    usual = {
        "cluster_name": "shop",
        "node_group_name": "blue",
        "version": "1.30",
        "instance_types": [],
        "disk_size": 0,
        "subnet_ids": ["subnet-a"],
        "labels": {"team": "web"},
        "scaling_config": [{"desired_size": 2, "min_size": 1, "max_size": 3}],
        "update_config": [{"max_unavailable": 0, "max_unavailable_percentage": 50}],
        "launch_template": [{"id": "lt-1", "version": "1"}],
        "taint": [{"key": "k", "value": "", "effect": "NO_SCHEDULE"}],
    }
    return resource(address, **usual | values)


def cluster(version: str, *groups: Json) -> Json:
    inner = [
        resource("module.eks.aws_eks_cluster.this", name="shop", version=version),
        resource(
            "module.eks.aws_eks_addon.cni",
            cluster_name="shop",
            addon_name="vpc-cni",
            configuration_values='{"env": {"ENABLE_PREFIX_DELEGATION": "true"}}',
        ),
        resource(
            "module.eks.aws_launch_template.this",
            id="lt-1",
            instance_type="m5.large",
            block_device_mappings=[{"device_name": "/dev/xvda", "ebs": [{"volume_size": 60}]}],
        ),
        *groups,
    ]
    subnets = [
        resource(f"aws_subnet.{zone}", id=f"subnet-{zone}", availability_zone=f"us-west-2{zone}")
        for zone in "ab"
    ]
    return {"root_module": {"resources": subnets, "child_modules": [{"resources": inner}]}}


def state(values: Json) -> Json:
    return {"format_version": "1.0", "terraform_version": "1.9.0", "values": values}


def plan(before: Json, after: Json, changes: Json) -> Json:
    return {
        "format_version": "1.2",
        "prior_state": state(before),
        "planned_values": after,
        "resource_changes": [{"address": address, "change": change} for address, change in changes.items()],
    }
