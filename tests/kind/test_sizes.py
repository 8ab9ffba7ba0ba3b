import pytest

from kube_rehearsal.engines.kind.cluster.node_size import extended_resources, least_machine, size_flags
from kube_rehearsal.model.quantities import quantity

GIB = 2**30


def reserved(allocatable, cpus=1, disk=100 * GIB):
    flag = size_flags(allocatable, cpus, disk)[0].removeprefix("--system-reserved=")
    return {name: quantity(amount) for name, amount in (each.split("=") for each in flag.split(","))}


@pytest.mark.parametrize(
    ("cpu", "memory", "cpus"),
    [("2", "8Gi", 2), ("1930m", "7244288Ki", 2), ("250m", "1G", 1), ("96", "1000000001", 96)],
)
def test_the_machine_less_what_is_reserved_is_the_nodes_size(cpu, memory, cpus):
    allocatable = {"cpu": cpu, "memory": memory}
    machine, spare = least_machine(allocatable), reserved(allocatable, cpus)
    assert machine["CPUS"] == cpus
    assert cpus - spare["cpu"] == pytest.approx(quantity(cpu))
    assert machine["MEMORY_KIB"] * 1024 - spare["memory"] == quantity(memory)
    assert 0 <= spare["memory"] - 4 * GIB < 1024


def test_the_hosts_further_cpus_are_reserved_too():
    assert reserved({"cpu": "1930m"}, cpus=16)["cpu"] == pytest.approx(14.07)


def test_a_node_that_states_no_size_is_small_and_has_the_whole_disk():
    assert least_machine({}) == {"CPUS": 1, "MEMORY_KIB": 5 * 2**20}
    assert reserved({}) == {"cpu": 0, "memory": 4 * GIB, "ephemeral-storage": 0}


@pytest.mark.parametrize(("stated", "spare"), [("20Gi", 80 * GIB), ("500Gi", 0)])
def test_a_disk_is_made_smaller_but_never_larger(stated, spare):
    assert reserved({"ephemeral-storage": stated})["ephemeral-storage"] == spare


def test_kube_proxy_takes_none_of_the_inputs_pod_slots():
    assert "--max-pods=30" in size_flags({"pods": "29"}, 1, GIB)


def test_only_resources_with_a_domain_are_extended():
    allocatable = {"cpu": "2", "pods": "30", "hugepages-2Mi": "0", "nvidia.com/gpu": "4"}
    assert extended_resources(allocatable) == {"nvidia.com/gpu": "4"}
