"""A pod starts in 5 s, and a disk takes 10 s to detach and 10 s to attach."""

import pytest
from failures.losing import THREE, after, on_a_zonal_disk, outcome, seen_of, tolerating

from kube_rehearsal import InputError, Rehearsal
from kube_rehearsal.model.objects import taints_of
from support.objects import node, placed, service, stored, workload, write
from support.providers import nodes_in
from support.rehearsals import effects, finding, state_of, summary, warned

pytestmark = pytest.mark.cluster
DIES = ("node", "n1", "dead")


def test_each_sort_of_pod_is_down_from_the_moment_of_death_until_its_own_timer_ends(tmp_path):
    endless = {"kube-rehearsal/run-seconds": "inf"}
    job = workload("batch", kind="Job", annotations=endless, nodeSelector={"kubernetes.io/hostname": "n1"})
    objects = [
        *THREE,
        *placed("usual", ["n1"]),
        *tolerating("hasty", "n1", tolerationSeconds=30),
        *tolerating("patient", "n1"),
        *on_a_zonal_disk("db", "n1"),
        *placed("web", ["n1", "n2"]),
        service("web"),
        job,
    ]
    with after(tmp_path, objects, DIES) as rehearsal:
        seen = seen_of(rehearsal)
        taints = {(each["key"], each["effect"]) for each in taints_of(state_of(rehearsal).get("Node", "n1"))}
    result = seen.result
    assert taints == {("node.kubernetes.io/unreachable", each) for each in ("NoSchedule", "NoExecute")}
    assert (seen.at("down", "usual"), seen.at("not ready"), seen.at("evicted", "usual")) == ([0], [40], [340])
    assert [summary(result, name).down_seconds for name in ("usual", "hasty")] == [345, 75]
    assert effects(result) == {
        *(("outage", name) for name in ("usual", "hasty", "patient", "db")),
        *(("stranded", name) for name in ("patient", "db")),
    }
    assert [finding(result, "outage", name).for_good for name in ("usual", "db")] == [False, True]
    assert "takes 40 s to notice that n1 is down" in finding(result, "outage", "usual").cause
    assert "keeps it there for ever" in finding(result, "stranded", "patient").cause
    assert "db-0 stays Terminating on n1" in finding(result, "stranded", "db").cause
    assert (warned(result, "job-interrupted"), warned(result, "dead-endpoints")) == ({"batch"}, {""})
    assert result.headline.startswith("The loss of the node n1 disrupts 4 workloads;")


def test_from_1_32_the_grace_is_50_seconds(tmp_path):
    cluster = write(tmp_path / "cluster.json", [*THREE, *placed("web", ["n1", "n2"])])
    with Rehearsal(cluster, version="1.32") as rehearsal:
        rehearsal.failures().strike(*DIES)
        seen = seen_of(rehearsal)
    assert (seen.at("not ready"), seen.at("evicted"), seen.result.verdict) == ([50], [350], "safe")


@pytest.mark.parametrize(
    ("repair", "seconds"), [("fence", 100 + 20 + 10 + 10 + 5), ("delete_node", 100 + 60 + 360 + 10 + 10 + 5)]
)
def test_only_the_out_of_service_taint_spares_a_disk_the_forced_detach(tmp_path, repair, seconds):
    with after(tmp_path, [*THREE, *on_a_zonal_disk("db", "n1")], DIES) as rehearsal:
        rehearsal.wait(100)
        getattr(rehearsal.repairs(), repair)("n1")
        result = rehearsal.result()
    assert (effects(result), summary(result, "db").down_seconds) == ({("outage", "db")}, seconds)


def test_a_deployments_new_pod_waits_for_ever_for_the_disk_of_the_old(tmp_path):
    volume, claim, *_ = on_a_zonal_disk("db", "n1")
    mounts = [{"name": "data", "persistentVolumeClaim": {"claimName": "db"}}]
    result = outcome(tmp_path, [*THREE, volume, claim, *placed("db", ["n1"], volumes=mounts)], DIES).result
    stranded = finding(result, "stranded", "db")
    assert "volume db is attached to n1, which is down" in stranded.cause
    assert "out of service" in stranded.fix


@pytest.mark.parametrize(
    ("fate", "away", "down"),
    [("dead", 20, 25), ("dead", 100, 105), ("cut off", 20, 20), ("cut off", 100, 100)],
)
def test_a_node_that_is_back_in_time_keeps_its_pods_and_its_data(tmp_path, fate, away, down):
    with after(tmp_path, [*THREE, *stored("db", "n1")], ("node", "n1", fate)) as rehearsal:
        rehearsal.wait(away)
        rehearsal.failures().strike("node", "n1", "back")
        seen = seen_of(rehearsal)
        assert taints_of(state_of(rehearsal).get("Node", "n1")) == []
    assert (effects(seen.result), seen.who("evicted")) == ({("outage", "db")}, [])
    assert (summary(seen.result, "db").down_seconds, seen.result.duration_seconds) == (down, down)


def test_a_zone_is_given_up_node_by_node_and_its_disks_are_out_of_reach(tmp_path):
    objects = [*nodes_in("aaab"), *placed("web", ["n1", "n2", "n3"]), *on_a_zonal_disk("db", "n1")]
    seen = outcome(tmp_path, objects, ("zone", "a", "lost"))
    assert seen.at("evicted", "web") == [340, 350, 360]
    assert effects(seen.result) == {
        ("outage", "web"),
        ("outage", "db"),
        ("stranded", "db"),
        ("data-loss", "db"),
    }
    assert "zone a, which is lost for good" in finding(seen.result, "data-loss", "db").cause


@pytest.mark.parametrize("zones", ["aaaa", "abc"], ids=["most of a zone", "every node"])
def test_kubernetes_evicts_nothing_when_too_many_nodes_are_down(tmp_path, zones):
    strikes = [("node", name, "dead") for name in ("n1", "n2", "n3")]
    seen = outcome(tmp_path, [*nodes_in(zones), *placed("web", ["n1", "n2"])], *strikes)
    assert seen.who("evicted") == []
    assert "so many nodes are down" in finding(seen.result, "stranded", "web").cause


def test_an_autoscaler_adds_no_node_in_a_lost_zone(tmp_path):
    objects = [node("n1", "a"), node("n2", "b"), *placed("big", ["n1", "n2"], cpu="1500m")]
    with after(tmp_path, objects) as rehearsal:
        rehearsal.configure("autoscaler", True)
        rehearsal.configure("max-size", 3)
        rehearsal.failures().strike("zone", "a", "lost")
        seen = seen_of(rehearsal)
    assert (seen.zones, seen.result.verdict) == ("abb", "safe")


def test_a_step_that_cannot_be_done_is_refused_and_the_rehearsal_goes_on(tmp_path):
    with after(tmp_path, [*THREE, *placed("web", ["n1", "n2"])], ("node", "n1", "lost")) as rehearsal:
        failures, repairs = rehearsal.failures(), rehearsal.repairs()
        for step, message in [
            (lambda: failures.strike("node", "n9", "dead"), 'there is no node "n9"'),
            (lambda: failures.strike("zone", "x", "dead"), 'there is no zone "x"'),
            (lambda: failures.strike("rack", "x", "dead"), "a node, a zone or a host can"),
            (lambda: failures.strike("node", "n2", "sad"), "there is no fate 'sad'"),
            (lambda: failures.strike("node", "n2", "dead", when=("n1", "sad")), 'nothing is ever "sad"'),
            (lambda: failures.strike("host", "h", "dead"), "the cluster has no hosts"),
            (lambda: failures.strike("node", "n1", "back"), "is lost for good"),
            (lambda: failures.strike("node", "n2", "back"), "is not down"),
            (lambda: failures.strike("node", "member 1", "dead"), "control plane is managed"),
            (lambda: repairs.delete_node("n2"), '"n2" is up'),
            (lambda: repairs.fence("n2"), '"n2" is up'),
            (lambda: repairs.delete_lost_claims("n2"), "has not failed"),
            (lambda: repairs.add_node("wrokers"), "did you mean workers"),
            (repairs.add_member, "control plane is managed"),
        ]:
            with pytest.raises(InputError, match=message):
                step()
        assert rehearsal.result().verdict == "safe"
