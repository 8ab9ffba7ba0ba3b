import pytest

from kube_rehearsal.inputs.group_fields import show_allocatable
from kube_rehearsal.inputs.instance_types import instance_types


@pytest.mark.parametrize(
    ("name", "cpu", "memory", "pods", "architecture"),
    [
        ("t3.medium", "1930m", "3246Mi", "17", "amd64"),
        ("t3a.small", "1930m", "1451Mi", "8", "amd64"),
        ("t4g.small", "1930m", "1418Mi", "11", "arm64"),
        ("m5.large", "1930m", "6903Mi", "29", "amd64"),
        ("m6g.medium", "940m", "3345Mi", "8", "arm64"),
        ("c5.2xlarge", "7910m", "14162Mi", "58", "amd64"),
        ("r7gd.4xlarge", "15890m", "118312Mi", "234", "arm64"),
        ("m7i.24xlarge", "95690m", "355262Mi", "737", "amd64"),
    ],
)
def test_what_a_type_offers(name, cpu, memory, pods, architecture):
    instance = instance_types()[name]
    offered = show_allocatable(instance.allocatable(instance.pod_slots()))
    assert (offered["cpu"], offered["memory"], offered["pods"]) == (cpu, memory, pods)
    assert instance.architecture == architecture


@pytest.mark.parametrize("name", ["m5.medium", "c5.8xlarge", "m6g.24xlarge"])
def test_a_size_that_aws_does_not_sell_is_unknown(name):
    assert name not in instance_types()
