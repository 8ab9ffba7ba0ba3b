import pytest
from failures.losing import CONTROL_PLANE, after, replicated

from support.objects import node, placed
from support.providers import nodes_in
from support.rehearsals import effects, finding

pytestmark = pytest.mark.cluster


def short(rehearsal):
    return {each.volume: (each.has, each.expected) for each in rehearsal.result().volumes}


def test_a_pod_on_a_healthy_node_goes_down_with_its_volumes_replicas(tmp_path):
    objects = [
        *nodes_in("aaaaa"),
        *replicated("single", "n3", ["n1"]),
        *replicated("pair", "n3", ["n1", "n3"]),
        *replicated("drbd", "n3", ["n1", "n2", "n3"]),
        *replicated("longhorn", "n3", ["n1", "n2", "n3"], "driver.longhorn.io"),
        *replicated("elsewhere", "n3", ["n3", "n4"]),
    ]
    with after(tmp_path, objects, ("node", "n1", "lost"), ("node", "n2", "dead")) as rehearsal:
        result = rehearsal.result()
        assert short(rehearsal) == {"single": (0, 1), "pair": (1, 2), "drbd": (1, 3), "longhorn": (1, 3)}
        assert {name for _, name in effects(result)} == {"single", "drbd"}
        assert "expected 1, has 0" in finding(result, "data-loss", "single").cause
        assert "no quorum without its replicas on n1 and n2" in finding(result, "stranded", "drbd").cause
        assert any("expected 2 replicas, has 1" in each.message for each in result.warnings)

        rehearsal.failures().strike("node", "n2", "back")
        assert (short(rehearsal)["drbd"], rehearsal.workload("drbd").ready_now) == ((2, 3), 1)
        rehearsal.repairs().restore_volumes()
        assert short(rehearsal) == {"single": (0, 1)}


@pytest.mark.parametrize(("seconds", "left", "ready"), [(60, {}, 1), (600, {"db": (0, 2)}, 0)])
def test_a_replica_whose_node_is_removed_must_be_rebuilt_before_the_next_goes(tmp_path, seconds, left, ready):
    objects = [*nodes_in("aa"), *replicated("db", "n1", ["n1", "n2"]), *placed("web", ["n1", "n2"])]
    with after(tmp_path, objects, ("node", "n2", "dead"), ("node", "n2", "back")) as rehearsal:
        rehearsal.set_timing("volume-rebuild", seconds)
        rehearsal.upgrade_nodes("1.31", strategy="surge")
        assert (short(rehearsal), rehearsal.workload("db").ready_now) == (left, ready)
        assert (("data-loss", "db") in effects(rehearsal.result())) == bool(left)


def test_assumed_replicas_begin_on_the_pods_node_and_spread_over_the_zones(tmp_path):
    reserved = {"key": "node-role.kubernetes.io/control-plane", "effect": "NoSchedule"}
    member = node("a-member", "a", labels=CONTROL_PLANE, taints=[reserved])
    volumes = [*replicated("single", "a-member", ["?"]), *replicated("pair", "n1", ["?", "?"])]
    for volume in (each for each in volumes if each["kind"] == "PersistentVolume"):
        del volume["metadata"]["annotations"]["kube-rehearsal/volume-nodes"], volume["spec"]["nodeAffinity"]
    with after(tmp_path, [member, *nodes_in("aab"), *volumes], ("zone", "a", "lost")) as rehearsal:
        assert short(rehearsal) == {"single": (0, 1), "pair": (1, 2)}
