from kube_rehearsal.model.cluster import NodeGroup, Taint
from kube_rehearsal.model.objects import BETA_ZONE_LABEL, kubelet_version_of, labels_of, name_of, zone_of
from kube_rehearsal.model.version import Version
from kube_rehearsal.providers import group_of
from kube_rehearsal.providers.nodes import copy_of, free_names, group_like, new_nodes
from support.objects import node

TEAM = {"key": "team", "value": "a", "effect": "NoSchedule"}
CORDON = {"key": "node.kubernetes.io/unschedulable", "effect": "NoSchedule"}


def test_a_copy_has_the_old_nodes_group_but_not_its_name_or_passing_state():
    labels = {"eks.amazonaws.com/nodegroup": "blue", "topolvm.io/node": "blue"}
    copy = copy_of(node("blue", labels=labels, unschedulable=True, taints=[TEAM, CORDON]), "new", Version(31))
    assert (group_of(copy), zone_of(copy), kubelet_version_of(copy)) == ("blue", "a", "v1.31")
    assert labels_of(copy)["topolvm.io/node"] == labels_of(copy)["kubernetes.io/hostname"] == "new"
    assert copy["spec"] == {"taints": [TEAM]}


def test_a_group_like_some_nodes_has_what_they_share():
    old = [
        node(
            f"n-{zone}",
            zone,
            labels={"tier": "web", "rack": f"r{zone}", BETA_ZONE_LABEL: zone},
            taints=[TEAM],
        )
        for zone in "ab"
    ]
    group = group_like("green", old)
    assert (group.labels, group.taints) == ({"tier": "web"}, (Taint("team", "a", "NoSchedule"),))
    made = new_nodes(group, Version(31), peers=old, taken=["green-1"])
    assert [(name_of(each), zone_of(each), labels_of(each)[BETA_ZONE_LABEL]) for each in made] == [
        ("green-2", "a", "a"),
        ("green-3", "b", "b"),
    ]


def test_any_group_name_gives_valid_node_names():
    assert [free_names(name, 1, ())[0] for name in ("Big_Pool", "é", "x" * 99)] == [
        "big-pool-1",
        "node-1",
        "x" * 56 + "-1",
    ]


def test_a_copy_of_a_windows_node_keeps_its_taint():
    windows = {"key": "node.kubernetes.io/os", "value": "windows", "effect": "NoSchedule"}
    assert copy_of(node("w", taints=[windows, CORDON]), "new", Version(31))["spec"] == {"taints": [windows]}


def test_a_defined_node_keeps_what_the_provider_gives_the_whole_cluster():
    zone_id, of_all = "topology.k8s.aws/zone-id", {"kubernetes.azure.com/cluster": "MC_shop"}
    own = {"tier": "web", "kubernetes.azure.com/scalesetpriority": "spot"}
    peers = [node("old", "a", labels=of_all | own | {zone_id: "az3"})]
    group = NodeGroup("workers", 2, ("a", "b"), {})
    here, elsewhere = (each["metadata"]["labels"] for each in new_nodes(group, Version(31), peers))
    assert (here.items() >= of_all.items(), here.keys() & own.keys()) == (True, set())
    assert (here[zone_id], elsewhere[zone_id]) == ("az3", "b")
