import pytest

from support.objects import placed, stored
from support.providers import GATEWAY, nodes_in, seen_of, under, upgraded
from support.rehearsals import effects

pytestmark = pytest.mark.cluster


def test_a_kubernetes_upgrade_restarts_kubelets_in_turn_and_says_what_it_left_out(tmp_path):
    seen = upgraded("talos", tmp_path, *nodes_in("ab"), *GATEWAY)
    assert [(each.at, each.subject, each.what) for each in seen.story] == [
        (15, "n1", "upgraded"),
        (30, "n2", "upgraded"),
    ]
    # The 1.31 kubelet restarts its only pod.
    assert effects(seen.result) == {("outage", "gateway")}
    assert any("os-upgrade" in each for each in seen.result.not_rehearsed)
    assert "kubelet-restarts-containers" in [each.kind for each in seen.result.warnings]


def test_kubelets_that_restart_in_turn_leave_a_spread_workload_up(tmp_path):
    result = upgraded("talos", tmp_path, *nodes_in("ab"), *placed("web", ["n1", "n2"])).result
    assert (result.verdict, "no node was drained" in result.headline) == ("safe", True)


def test_a_new_image_drains_and_reboots_and_keeps_the_disks(tmp_path):
    with under("talos", tmp_path, *nodes_in("a"), *stored("queue", "n1")) as rehearsal:
        rehearsal.upgrade_nodes()
        seen = seen_of(rehearsal)
    assert [each.what for each in seen.story if each.subject == "n1"] == [
        "cordoned",
        "not ready",
        "ready",
        "uncordoned",
    ]
    assert effects(seen.result) == {("outage", "queue")}


def test_without_force_an_os_upgrade_fails_after_five_minutes(tmp_path):
    seen = upgraded("talos", tmp_path, *nodes_in("ab"), *GATEWAY, os_upgrade=True, force=False)
    assert seen.holds == [("gateway", "failed", 300)]


def test_the_upgrade_ends_with_talosctl(tmp_path):
    with under("talos", tmp_path, *nodes_in("abc"), *placed("web", ["n1", "n2"])) as rehearsal:
        rehearsal.upgrade_nodes("1.31", wait=False)
        rehearsal.disconnect()
        seen = seen_of(rehearsal)
    assert (seen.state, seen.result.verdict) == ("interrupted", "unknown")
