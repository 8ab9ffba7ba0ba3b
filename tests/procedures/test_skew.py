import pytest

from kube_rehearsal.model.errors import UpgradeRefusedError
from kube_rehearsal.model.version import Version
from kube_rehearsal.procedures import skew


def test_hops_go_through_every_minor():
    assert skew.upgrade_path(Version(29, 3), Version(32, 1)) == [Version(30), Version(31), Version(32, 1)]


@pytest.mark.parametrize(
    ("version", "than", "older"),
    [
        ("1.30.9", "1.31", True),
        ("1.30.2", "1.30.10", True),
        ("1.30.2", "1.30", False),
        ("1.31", "1.30", False),
    ],
)
def test_a_patch_counts_only_where_both_have_one(version, than, older):
    assert skew.is_older(Version.parse(version), Version.parse(than)) is older


@pytest.mark.parametrize(
    ("target", "kubelet", "message"),
    [
        (29, 29, "cannot be downgraded to 1.29"),
        (32, 30, "from 1.30 it must go to 1.31 before 1.32"),
        (31, 31, "a kubelet must not be newer than the API server"),
        (31, 27, "the kubelets of n1 would be too far behind a control plane on 1.31"),
        (31, 26, "n1 on 1.26 is too far behind"),
    ],
)
def test_a_hop_that_breaks_a_rule_is_refused(target, kubelet, message):
    with pytest.raises(UpgradeRefusedError, match=message):
        skew.check_minor_upgrade(Version(30), Version(target), {"n1": Version(kubelet)})


@pytest.mark.parametrize(("kubelet", "newest"), [(24, 26), (25, 28)])
def test_a_kubelet_may_lag_three_minors_and_before_1_25_two(kubelet, newest):
    skew.check_kubelets({"n1": Version(kubelet)}, Version(newest))
    with pytest.raises(UpgradeRefusedError, match="too far behind"):
        skew.check_kubelets({"n1": Version(kubelet)}, Version(newest + 1))
