import pytest

from kube_rehearsal import Rehearsal
from kube_rehearsal.model.events import ControlPlaneNodeChanged, Probed
from support.objects import budget, make, node, placed, pod, write
from support.rehearsals import NODES, effects, finding, opened, rolled, summary

pytestmark = pytest.mark.cluster
WEB = (*placed("web", ["n1", "n2", "n3"]), budget("web", maxUnavailable=1))


def told(rehearsal, *words):
    return [f"{each.subject} {each.what}" for each in rehearsal.story() if each.what in words]


def minors(versions):
    return [int(each.split(".")[1]) for each in versions]


def test_several_minors_are_gone_through_one_at_a_time(tmp_path):
    nodes = [node(f"n{i}", version="v1.32.0") for i in (1, 2, 3)]
    with Rehearsal(write(tmp_path / "cluster.json", [*nodes, *WEB])) as rehearsal:
        result = rehearsal.upgrade("1.34")
        served = [each.version for each in rehearsal._engine.history.of(ControlPlaneNodeChanged) if each.up]
        assert minors(served) == [32, 33, 34]
        assert (
            told(rehearsal, "up", "upgraded")
            == ["member 1 up", "n1 upgraded", "n2 upgraded", "n3 upgraded"] * 2
        )
        assert minors(each.version for each in rehearsal.nodes()) == [34] * 3
    assert result.verdict == "safe"


def test_a_self_managed_control_plane_is_judged_and_its_node_upgraded_in_place(tmp_path):
    role = "node-role.kubernetes.io/control-plane"
    master = node("z-master", labels={role: ""}, taints=[{"key": role, "effect": "NoSchedule"}])
    static = pod("etcd-z-master", "z-master", owner=master, annotations={"kubernetes.io/config.mirror": "x"})
    with Rehearsal(write(tmp_path / "cluster.json", [master, static, *NODES, *WEB])) as rehearsal:
        result = rehearsal.upgrade("1.31", strategy="surge")
        assert told(rehearsal, "upgraded", "removed") == [
            "z-master upgraded",
            "n1 removed",
            "n2 removed",
            "n3 removed",
        ]
        failed = {each.reused_connection for each in rehearsal._engine.history.of(Probed) if each.error}
    assert failed == {True, False}
    assert (result.verdict, result.api.judged, result.api.down_seconds) == ("disruptive", True, 30)
    assert [each.effect for each in result.findings] == ["api-outage"]


@pytest.mark.parametrize(
    ("strategy", "order"),
    [
        ("surge", "added cordoned removed added cordoned removed"),
        ("blue-green", "added added cordoned cordoned removed removed"),
    ],
)
def test_nodes_are_replaced_in_their_zones_in_the_strategys_order(tmp_path, strategy, order):
    with opened(
        tmp_path, *NODES[:2], *placed("web", ["n1", "n2"]), budget("web", maxUnavailable=1)
    ) as rehearsal:
        rehearsal.upgrade_nodes("1.31", strategy=strategy)
        assert [each.split()[1] for each in told(rehearsal, "added", "cordoned", "removed")] == order.split()
        assert [each.zone for each in rehearsal.nodes()] == ["a", "b"]
        assert rehearsal.result().verdict == "safe"


def test_a_budget_paces_a_drain_and_evictions_are_retried_every_five_seconds(tmp_path):
    slow = placed("web", ["n1"] * 3, annotations={"kube-rehearsal/start-seconds": "901"})
    with opened(
        tmp_path, node("n1"), node("n2", version="v1.31.0"), *slow, budget("web", minAvailable=2)
    ) as rehearsal:
        rehearsal.upgrade_nodes("1.31")
        assert [each.at for each in rehearsal.story() if each.what == "evicted"] == [0, 905, 1810]
        assert summary(rehearsal.result(), "web").lowest_ready == 2


def test_a_bare_pod_spares_its_neighbours_but_hides_no_blocker(tmp_path):
    result = rolled(
        tmp_path,
        *NODES,
        pod("debug", "n1"),
        *placed("neighbour", ["n1"]),
        *placed("guarded", ["n1"]),
        budget("guarded", minAvailable=1),
        *placed("later", ["n3"]),
    )
    assert effects(result) == {("blocked", "debug"), ("blocked", "guarded"), ("outage", "later")}
    assert result.stopped_at == "n1"


def test_a_node_that_was_cordoned_stays_so(tmp_path):
    with opened(
        tmp_path, node("n1", unschedulable=True), node("n2"), *placed("web", ["n1", "n2"])
    ) as rehearsal:
        rehearsal.upgrade_nodes("1.31")
        assert [each.cordoned for each in rehearsal.nodes()] == [True, False]
        assert "n1 and n2 are cordoned" in finding(rehearsal.result(), "outage", "web").cause


def test_hard_anti_affinity_with_no_spare_node_only_slows_a_drain(tmp_path):
    term = {"topologyKey": "kubernetes.io/hostname", "labelSelector": {"matchLabels": {"app": "web"}}}
    apart = {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [term]}}
    web = placed("web", ["n1", "n2", "n3"], affinity=apart)
    result = rolled(tmp_path, *NODES, make("Namespace", "shop"), *web, budget("web", maxUnavailable=1))
    assert (result.verdict, summary(result, "web").lowest_ready) == ("safe", 2)
