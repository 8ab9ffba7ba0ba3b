"""What the watcher records of workloads, of time that it did not see, and of the upgrade's end."""

import pytest
from watch.scripted import NEW, OLD, TARGET, ScriptedCluster, ready_since, starting

from kube_rehearsal.model.events import ContactLost, ControlPlaneNodeChanged, Settled, Unseen, VolumeMoved
from kube_rehearsal.model.objects import CLAIM, VOLUME, deep_merge
from kube_rehearsal.model.rules import WorkloadRule
from kube_rehearsal.model.watching import WatchEnding
from support.objects import make, node, placed, pod, service, stored, workload


def two_nodes(*objects, **options):
    return ScriptedCluster(node("n1"), node("n2"), *placed("web", ["n1", "n2"]), *objects, **options)


def roll(cluster):
    """Upgrades both nodes, and keeps a pod of web ready."""
    owner = cluster.objects["ReplicaSet", "web"]
    for name, other, leaving in (("n1", "n2", ["web-0"]), ("n2", "n1", ["web-1", "web-0x"])):
        cluster.cordon(name)
        for each in leaving:
            cluster.evict(each)
            cluster.add(pod(f"{each}x", other, owner=owner))
        cluster.upgrade(name)


def finished(cluster):
    cluster.wait(6)
    assert cluster.watcher.has_reached(TARGET)
    return cluster.end(WatchEnding.REACHED)


def found(result):
    return [(each.effect, each.workload) for each in result.findings]


def test_an_upgrade_that_keeps_a_pod_ready_is_safe():
    cluster = two_nodes(service("web"))
    roll(cluster)
    assert not cluster.watcher.has_reached(TARGET), "the nodes have only just changed"
    assert finished(cluster).verdict == "safe"


def test_an_outage_is_timed_from_the_eviction_to_the_next_ready_pod():
    owner, only = placed("mailer", ["n1"])
    cluster = two_nodes(owner, only)
    cluster.wait(3)
    cluster.cordon("n1")
    cluster.evict("mailer-0")
    cluster.wait(7.5)
    cluster.add(pod("mailer-1", "n2", owner=owner))
    [outage] = cluster.end().findings
    assert (outage.down_seconds, "was evicted from n1" in outage.cause) == (7.5, True)


@pytest.mark.parametrize(
    ("stated", "rules", "expected"),
    [
        ({}, [], []),
        ({"kube-rehearsal/min-ready": "many"}, [], []),
        ({"kube-rehearsal/image-facts": "junk"}, [], []),
        ({"kube-rehearsal/min-ready": "2"}, [], [("outage", "shop/web")]),
        ({}, [WorkloadRule("shop/w*", min_ready=2)], [("outage", "shop/web")]),
    ],
)
def test_min_ready_holds_as_in_a_rehearsal(stated, rules, expected):
    web = placed("web", ["n1", "n2"], annotations=stated)
    cluster = ScriptedCluster(node("n1"), node("n2"), *web, rules=rules)
    roll(cluster)
    assert found(finished(cluster)) == expected


def test_a_known_image_needs_its_quorum_as_in_a_rehearsal():
    owner = workload("zk", 3, kind="StatefulSet", container={"image": "zookeeper:3.9"})
    cluster = two_nodes(owner, *(pod(f"zk-{n}", on, owner=owner) for n, on in enumerate(("n1", "n1", "n2"))))
    cluster.cordon("n1")
    cluster.evict("zk-0")
    cluster.evict("zk-1")
    assert found(cluster.end()) == [("quorum-loss", "shop/zk")]


def test_a_service_that_appears_during_the_watch_is_understood_too():
    owner = workload("db", 2, kind="StatefulSet")
    member = {"statefulset.kubernetes.io/pod-name": "db-0"}
    first = pod("db-0", "n1", owner=owner, labels={"app": "db", **member})
    cluster = two_nodes(owner, first, pod("db-1", "n2", owner=owner))
    cluster.add(make("Service", "db-0", spec={"selector": member, "ports": [{"port": 80}]}))
    cluster.wait(1)
    cluster.evict("db-0")
    assert not cluster.end().findings


@pytest.mark.parametrize(("status", "expected"), [("False", []), ("Unknown", [("outage", "shop/mailer")])])
def test_pods_go_down_with_a_silent_node_but_not_with_a_kubelet_that_restarts(status, expected):
    cluster = two_nodes(*placed("mailer", ["n1"]))
    for each in (status, "True"):
        cluster.change("Node", "n1", {"status": {"conditions": [{"type": "Ready", "status": each}]}})
    assert found(cluster.end()) == expected


def test_what_people_delete_meanwhile_is_no_outage():
    cluster = two_nodes(
        make("Namespace", "shop"), pod("debug", "n1"), *placed("old", ["n1"]), *placed("preview", ["n2"])
    )
    deleted = {"metadata": {"deletionTimestamp": "2027-01-15T08:00:00Z"}}
    cluster.terminate("debug")
    cluster.change(
        "ReplicaSet", "old", deep_merge(deleted, {"metadata": {"finalizers": ["foregroundDeletion"]}})
    )
    cluster.terminate("old-0")
    cluster.change("Namespace", "shop", deleted)
    cluster.terminate("preview-0")
    assert not cluster.end().findings


def test_a_workload_that_a_finalizer_keeps_is_still_judged():
    cluster = two_nodes(*placed("held", ["n1"]))
    kept = {"deletionTimestamp": "2027-01-15T08:00:00Z", "finalizers": ["acme.example/keep"]}
    cluster.change("ReplicaSet", "held", {"metadata": kept})
    cluster.cordon("n1")
    cluster.evict("held-0")
    assert found(cluster.end()) == [("outage", "shop/held")]


def test_a_bare_pod_that_a_drain_takes_is_an_outage():
    cluster = two_nodes(pod("tool", "n1"))
    cluster.cordon("n1")
    cluster.evict("tool")
    assert found(cluster.end()) == [("outage", "shop/tool")]


def as_new(body):
    return deep_merge(body, {"metadata": {"uid": "another"}})


@pytest.mark.parametrize(("is_evicted", "expected"), [(True, [("outage", "shop/tool")]), (False, [])])
def test_a_bare_pod_that_is_deleted_and_created_again_is_judged_again(is_evicted, expected):
    cluster = two_nodes(pod("tool", "n1"))
    cluster.terminate("tool")
    cluster.wait(60)
    cluster.add(as_new(pod("tool", "n1")))
    cluster.wait(60)
    if is_evicted:
        cluster.cordon("n1")
    (cluster.evict if is_evicted else cluster.terminate)("tool")
    assert found(cluster.end()) == expected


def test_an_operators_pods_are_judged_again_once_their_namespace_is_back():
    database, stated = (
        make("Database", "db", api_version="acme.example/v1"),
        {"kube-rehearsal/min-ready": "2"},
    )
    members = [pod(f"db-{on}", on, owner=database, annotations=stated) for on in ("n1", "n2")]
    cluster = ScriptedCluster(node("n1"), node("n2"), make("Namespace", "shop"), database, *members)
    cluster.change("Namespace", "shop", {"metadata": {"deletionTimestamp": "2027-01-15T08:00:00Z"}})
    for name in ("db-n1", "db-n2"):
        cluster.terminate(name)
    cluster.delete("Namespace", "shop")
    cluster.add(make("Namespace", "shop"))
    for each in members:
        cluster.add(deep_merge(each, {"metadata": {"uid": f"new-{each['metadata']['name']}"}}))
    cluster.wait(60)
    cluster.cordon("n1")
    cluster.evict("db-n1")
    assert found(cluster.end()) == [("outage", "shop/db")]


@pytest.mark.parametrize(("on", "expected"), [("n1", [("outage", "shop/tool")]), ("n2", [])])
@pytest.mark.parametrize("is_removed", [False, True])
def test_a_bare_pod_that_went_with_a_drain_that_was_not_seen_is_an_outage(on, expected, is_removed):
    cluster = ScriptedCluster(node("n1"), node("n2"), pod("tool", on))
    cluster.lose_contact()
    cluster.wait(60)
    cluster.terminate("tool")
    cluster.delete("Node", "n1") if is_removed else cluster.upgrade("n1")
    cluster.list_again()
    assert found(cluster.end()) == expected


@pytest.mark.parametrize(
    ("to", "deleted", "verdict"),
    [
        (None, (), "disruptive"),
        (None, (CLAIM,), "unknown"),
        (None, (CLAIM, VOLUME), "unknown"),
        ("a", (CLAIM, VOLUME), "safe"),
    ],
)
def test_a_local_volume_that_went_with_its_node_while_unseen_is_not_safe(to, deleted, verdict):
    """Provisioners of local volumes delete the claim and the volume of a node that has gone."""
    zonal = {"pinned_by": "topology.kubernetes.io/zone", "to": to} if to else {}
    storage = [each for each in stored("data", "n0", **zonal) if each["kind"] in (VOLUME, CLAIM)]
    cluster = two_nodes(node("n0"), *storage)
    roll(cluster)
    cluster.lose_contact()
    cluster.wait(60)
    cluster.delete("Node", "n0")
    cluster.add(node("n9", version=NEW))
    for kind in deleted:
        cluster.delete(kind, "data")
    cluster.list_again()
    assert finished(cluster).verdict == verdict


def test_an_operator_that_scales_its_replicasets_down_strands_nothing():
    rollout = make("Rollout", "api", api_version="argoproj.io/v1alpha1")
    virtual = node("n3", labels={"type": "virtual-kubelet"})
    cluster = two_nodes(*placed("api-5f7", ["n3", "n3"], owner=rollout), virtual)
    cluster.change("ReplicaSet", "api-5f7", {"spec": {"replicas": 1}})
    cluster.terminate("api-5f7-1")
    roll(cluster)
    assert finished(cluster).verdict == "safe"


def test_a_gap_in_which_no_pod_changed_is_unseen_and_leaves_the_verdict():
    cluster = two_nodes(service("web"))
    cluster.lose_contact()
    cluster.wait(20)
    cluster.list_again()
    roll(cluster)
    assert cluster.history.of(Unseen) == [Unseen(0, 20, "the API server did not answer")]
    result = finished(cluster)
    assert (result.verdict, result.watch.unseen_seconds) == ("safe", 20)


def test_an_upgrade_that_happened_unseen_is_neither_safe_nor_an_outage():
    cluster = two_nodes(service("web"))
    cluster.lose_contact()
    cluster.wait(600)
    roll(cluster)
    cluster.list_again()
    [unseen] = cluster.history.of(Unseen)
    assert [(each.key, stayed) for each, stayed in unseen.stayed_ready] == [("shop/web", 0)]
    assert unseen.services_in_doubt == ("shop/web",)
    result = finished(cluster)
    assert (result.verdict, result.findings) == ("unknown", ())


def test_a_pod_that_was_replaced_under_its_own_name_while_unseen_was_down():
    owner = workload("db", 1, kind="StatefulSet")
    cluster = two_nodes(owner, pod("db-0", "n1", owner=owner))
    cluster.lose_contact()
    cluster.wait(60)
    cluster.change("Pod", "db-0", {"metadata": {"uid": "another"}})
    cluster.list_again()
    assert [stayed for _, stayed in cluster.history.of(Unseen)[0].stayed_ready] == [0]
    assert found(cluster.end()) == [("outage", "shop/db")]


def test_a_pod_that_got_ready_again_while_unseen_did_not_stay_ready():
    owner, only = placed("mailer", ["n1"])
    cluster = two_nodes(owner, deep_merge(only, ready_since("2027-01-15T07:00:00Z")))
    cluster.lose_contact()
    cluster.change("Pod", "mailer-0", ready_since("2027-01-15T08:00:09Z"))
    cluster.list_again()
    assert [(it.key, stayed) for it, stayed in cluster.history.of(Unseen)[0].stayed_ready] == [
        ("shop/mailer", 0)
    ]


def test_a_watch_that_ends_without_contact_is_not_safe():
    cluster = two_nodes()
    roll(cluster)
    cluster.lose_contact()
    cluster.wait(700)
    assert not cluster.watcher.has_reached(TARGET)
    assert cluster.end().verdict == "unknown"
    assert cluster.history.of(Unseen)[0].is_open_ended


def test_the_watch_goes_on_while_a_surge_node_may_still_be_drained():
    cluster = two_nodes()
    cluster.add(node("surge", version=NEW))
    roll(cluster)
    cluster.wait(120)
    assert not cluster.watcher.has_reached(TARGET)
    cluster.delete("Node", "surge")
    assert finished(cluster).verdict == "safe"


def test_the_watch_waits_for_a_workload_and_in_the_end_reports_it():
    cluster = two_nodes()
    roll(cluster)
    cluster.evict("web-1x")
    cluster.add(starting("web-new", "n2", cluster.objects["ReplicaSet", "web"]))
    cluster.wait(590)
    assert not cluster.watcher.has_reached(TARGET)
    cluster.wait(10)
    assert found(finished(cluster)) == [("stranded", "shop/web")]


@pytest.mark.parametrize("is_back", [False, True])
def test_a_workload_that_grew_during_the_watch_is_back_only_with_all_its_pods(is_back):
    cluster = ScriptedCluster(node("n1"), node("n2"), *placed("web", ["n2"]))
    owner = cluster.objects["ReplicaSet", "web"]
    cluster.change("ReplicaSet", "web", {"spec": {"replicas": 3}})
    cluster.add(pod("web-1", "n1", owner=owner))
    cluster.add(pod("web-2", "n1", owner=owner))
    cluster.cordon("n2")
    cluster.evict("web-0")
    cluster.add(pod("web-3", "n1", owner=owner))
    cluster.upgrade("n2")
    cluster.cordon("n1")
    for leaving, new in (("web-1", "web-4"), ("web-2", "web-5")):
        cluster.evict(leaving)
        cluster.add(pod(new, "n2", owner=owner))
    cluster.evict("web-3")
    cluster.add(pod("web-6", "n2", owner=owner) if is_back else starting("web-6", "n2", owner))
    cluster.upgrade("n1")
    cluster.wait(6)
    assert cluster.watcher.has_reached(TARGET) == is_back
    assert cluster.end().verdict == ("safe" if is_back else "unknown")


def test_ctrl_c_while_a_pod_starts_does_not_call_it_stranded():
    cluster = two_nodes()
    roll(cluster)
    cluster.evict("web-1x")
    cluster.add(starting("web-new", "n2", cluster.objects["ReplicaSet", "web"]))
    cluster.wait(30)
    result = cluster.end()
    assert (result.verdict, result.findings, cluster.history.of(Settled)) == ("unknown", (), [])


@pytest.mark.parametrize(
    ("answers", "expected"),
    [
        (["", OLD], []),
        (["", "", NEW], [(1, OLD, False), (3, NEW, True)]),
        ([NEW, OLD, NEW, OLD, OLD, NEW], [(1, NEW, True)]),
    ],
)
def test_only_a_new_version_shows_that_the_api_server_was_down_for_its_upgrade(answers, expected):
    cluster = two_nodes(version=OLD)
    for version in answers:
        cluster.wait(1)
        cluster.answer(version, "" if version else "connection refused")
    changes = cluster.history.of(ControlPlaneNodeChanged)[1:]
    assert [(each.at, each.version, each.up) for each in changes] == expected


def test_volume_attachments_show_a_volumes_moves():
    cluster = two_nodes()
    spec = {"nodeName": "n1", "source": {"persistentVolumeName": "data"}}
    cluster.add(make("VolumeAttachment", "a", api_version="storage.k8s.io/v1", spec=spec))
    cluster.wait(4)
    cluster.change("VolumeAttachment", "a", {"status": {"attached": True}})
    cluster.wait(1)
    cluster.delete("VolumeAttachment", "a")
    assert cluster.history.of(VolumeMoved) == [
        VolumeMoved(4, "data", "n1", True),
        VolumeMoved(5, "data", "n1", False),
    ]


def test_a_node_that_has_only_just_registered_does_not_keep_the_watch_from_starting():
    cluster = two_nodes(make("Node", "new", spec={}))
    assert str(cluster.watcher.oldest_version()) == "1.30"


def test_a_login_that_expires_while_contact_is_lost_is_said_once():
    cluster = two_nodes()
    cluster.lose_contact()
    for reason in ("the API server did not answer", "the login has expired", "the login has expired"):
        cluster.wait(40)
        cluster.watcher.explain_lost_contact(reason)
    cluster.list_again()
    cluster.watcher.explain_lost_contact("too late")
    assert cluster.history.of(ContactLost)[1:] == [ContactLost(0, "the login has expired")]
    assert cluster.end().watch.unseen_seconds == 120
