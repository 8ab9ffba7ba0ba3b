import pytest

from kube_rehearsal.inputs.nodegroups.machines.larger import larger_type
from kube_rehearsal.model.placement import Undersized

GIB = 2**30


@pytest.mark.parametrize(
    ("present", "needed", "larger"),
    [
        ("m5.large", {"cpu": 3}, "m5.xlarge"),
        # The kubelet's share of an m5.xlarge leaves less than 4 cores.
        ("m5.large", {"cpu": 4}, "m5.2xlarge"),
        ("m6g.large", {"memory": 20 * GIB}, "m6g.2xlarge"),
        ("e2-standard-2", {"memory": 8 * GIB}, "e2-standard-4"),
        ("Standard_D2s_v5", {"cpu": 5}, "Standard_D8s_v5"),
        # There is no z3-highmem-14, and a larger type must not lose the local SSDs.
        ("z3-highmem-8-highlssd", {"cpu": 3}, "z3-highmem-16-highlssd"),
        ("z3-highmem-14-standardlssd", {"cpu": 3}, "z3-highmem-22-standardlssd"),
        ("c3-standard-4-lssd", {"cpu": 5}, "c3-standard-8-lssd"),
        ("c3-standard-4", {"cpu": 5}, "c3-standard-8"),
        ("t3.large", {"cpu": 12}, "m6i.4xlarge"),
        ("m5.large", {"ephemeral-storage": 500 * GIB}, None),
        ("m5.large", {"example.com/dongle": 1}, None),
        ("m5.large", {"cpu": 5000}, None),
        ("our-own-flavor", {"cpu": 3}, None),
        ("", {"cpu": 3}, None),
    ],
)
def test_the_smallest_type_that_holds_the_pod_is_chosen(present, needed, larger):
    allocatable = (("cpu", 1.93), ("ephemeral-storage", 20 * GIB), ("memory", 6.9 * GIB), ("pods", 29))
    assert larger_type(Undersized("green", present, allocatable, tuple(needed.items()))) == larger
