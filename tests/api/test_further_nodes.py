import pytest

from kube_rehearsal.api.plan import Plan
from kube_rehearsal.model.cluster import NodeGroup, Strategy
from kube_rehearsal.model.version import Version


@pytest.mark.parametrize(
    ("strategy", "new_sizes", "further"),
    [
        ("in-place", [], 0),
        ("surge", [], 1),
        ("surge", [3, 4], 1),
        ("blue-green", [], 5),
        ("blue-green", [3, 4], 7),
    ],
)
def test_the_peak_above_five_nodes_follows_from_the_strategy(strategy, new_sizes, further):
    groups = tuple(NodeGroup(f"green-{size}", size, ("a",), {}) for size in new_sizes)
    assert Plan((Version(31),), Strategy(strategy), groups, (), ()).further_nodes(5) == further
