import json

import pytest

from kube_rehearsal.snapshot.redaction import redacted
from support.objects import make, node, placed, pod, workload
from support.providers import BYSTANDER, nodes_in, seen_of, under, upgraded
from support.rehearsals import effects, warned

pytestmark = pytest.mark.cluster
BIG = placed("big", ["n1", "n2", "n3"], cpu="1500m")


def onto_one_node(folder, *objects, **green):
    """Blue's three nodes give way to a green group of one."""
    group = {
        "name": "green",
        "size": 1,
        "zones": ["a"],
        "allocatable": {"cpu": 2, "memory": "8Gi"},
        "settings": green,
    }
    new = folder / "new.json"
    new.write_text(json.dumps({"format": 1, "kind": "ClusterDefinition", "name": "x", "nodeGroups": [group]}))
    with under("kubectl", folder, *nodes_in("aaa"), *objects) as rehearsal:
        rehearsal.upgrade("1.31", new_groups=new)
        return seen_of(rehearsal)


@pytest.mark.parametrize(
    ("green", "nodes"),
    [
        ({"autoscaler": True, "max-size": 9}, 3),
        ({"autoscaler": True, "max-size": 2}, 2),
        ({"max-size": 9}, 1),
    ],
)
def test_a_group_grows_up_to_its_maximum_where_there_is_an_autoscaler(tmp_path, green, nodes):
    seen = onto_one_node(tmp_path, *BIG, **green)
    assert [(each.group, each.version[:5]) for each in seen.nodes] == [("green", "v1.31")] * nodes
    assert (("stranded", "big") in effects(seen.result)) == (nodes < 3)


@pytest.mark.parametrize(
    ("priority", "flags", "nodes"),
    [(-11, None, 1), (-10, None, 3), (-1, ["--expendable-pods-priority-cutoff=0"], 1)],
)
def test_a_group_does_not_grow_for_pods_below_the_priority_cutoff(tmp_path, priority, flags, nodes):
    low = placed("big", ["n1", "n2", "n3"], cpu="1500m", priorityClassName="low")
    own = [workload("cluster-autoscaler", container={"args": flags})] if flags else []
    objects = (make("PriorityClass", "low", value=priority), *low, *own)
    seen = onto_one_node(tmp_path, *objects, autoscaler=True, **{"max-size": 9})
    assert (len(seen.nodes), ("stranded", "big") in effects(seen.result)) == (nodes, nodes == 1)


def test_a_node_comes_after_a_scan_and_its_boot_time_and_only_for_a_pod_that_would_fit(tmp_path):
    huge = (node("n4", cpu="8"), *placed("huge", ["n4"], cpu="4"))
    seen = onto_one_node(
        tmp_path, *huge, *placed("big", ["n1", "n2"], cpu="1500m"), autoscaler=True, **{"max-size": 9}
    )
    assert seen.at("added") == [90, seen.at("evicted", "big")[1] + 10 + 90]
    assert {each for each in effects(seen.result) if each[0] == "stranded"} == {("stranded", "huge")}


def test_an_autoscaler_whose_own_pod_has_no_room_adds_nothing(tmp_path):
    own = workload("cluster-autoscaler", cpu="400m", nodeSelector={"kubernetes.io/hostname": "n1"})
    seen = onto_one_node(tmp_path, *BIG, own, **{"max-size": 9})
    assert len(seen.nodes) == 1
    assert ("stranded", "big") in effects(seen.result)


def test_a_node_that_the_scheduler_has_no_use_for_does_not_stay(tmp_path):
    term = {"topologyKey": "kubernetes.io/hostname", "labelSelector": {"matchLabels": {"app": "nobody"}}}
    lonely = placed(
        "lonely", ["n1"], affinity={"podAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [term]}}
    )
    seen = onto_one_node(tmp_path, *lonely, autoscaler=True, **{"max-size": 9})
    assert (seen.who("added"), [each.name for each in seen.nodes]) == (["green-1", "green-2"], ["green-1"])


def test_karpenter_launches_nodes_with_no_stated_maximum_but_not_for_pods_that_were_pending(tmp_path):
    pending = make("Pod", "pending", spec=pod("x", "", cpu="1900m")["spec"], status={"phase": "Pending"})
    del pending["spec"]["nodeName"]
    with under(
        "karpenter",
        tmp_path,
        *nodes_in("a"),
        workload("web", cpu="1500m"),
        *placed("small", ["n1"], cpu="200m"),
        pending,
    ) as rehearsal:
        assert len(rehearsal.nodes()) == 1
        rehearsal.scale("web", 3)
        assert rehearsal.workload("web").ready_now == 3


def test_a_daemons_requests_count_against_a_new_node(tmp_path):
    agent = workload("agent", kind="DaemonSet", cpu="600m", nodeSelector={"kube-rehearsal/group": "green"})
    seen = onto_one_node(tmp_path, *BIG, agent, autoscaler=True, **{"max-size": 9})
    assert seen.who("added") == ["green-1"]


def test_an_unknown_maximum_is_a_warning(tmp_path):
    seen = upgraded("gke", tmp_path, *nodes_in("a"), *BYSTANDER, autoscaler=True)
    assert warned(seen.result, "autoscaler") == {""}


def test_eks_does_not_scale_down_a_group_that_the_autoscaler_has_grown(tmp_path):
    wide = node("n1", cpu="8"), *placed("big", ["n1"] * 4, cpu="1500m")
    group = {"name": "workers", "size": 1, "zones": ["a"], "allocatable": {"cpu": 2, "memory": "8Gi"}}
    new = tmp_path / "new.json"
    new.write_text(json.dumps({"format": 1, "kind": "ClusterDefinition", "name": "x", "nodeGroups": [group]}))
    with under("eks", tmp_path, *wide, autoscaler=True, max_size=9) as rehearsal:
        rehearsal.upgrade("1.31", strategy="surge", new_groups=new)
        assert seen_of(rehearsal).who("removed") == ["n1"]


def test_eks_scales_down_although_another_group_has_grown(tmp_path):
    pool = {"karpenter.sh/nodepool": "burst"}
    burst = node("spot", version="v1.31.0", labels=pool), *placed("filler", ["spot"], cpu="1900m")
    with under("eks", tmp_path, *nodes_in("a"), *burst, *placed("picky", ["n1"])) as rehearsal:
        rehearsal.nodes()
        state = rehearsal._engine.state
        rehearsal.upgrade_nodes("1.31", wait=False)
        changes = {"replicas": 2, "template": {"spec": {"nodeSelector": pool}}}
        rehearsal._engine.informer.patch(state.get("ReplicaSet", "shop/filler"), {"spec": changes})
        groups = [each.group for each in rehearsal.nodes()]
    assert sorted(groups) == ["burst", "burst", "workers"]


@pytest.mark.long
@pytest.mark.parametrize(("total", "nodes"), [(1, 1), (9, 3)])
def test_the_cluster_does_not_grow_beyond_max_nodes_total(tmp_path, total, nodes):
    own = redacted(workload("cluster-autoscaler", container={"args": [f"--max-nodes-total={total}"]}))
    seen = onto_one_node(tmp_path, *BIG, own, autoscaler=True, **{"max-size": 9})
    assert (len(seen.nodes), ("stranded", "big") in effects(seen.result)) == (nodes, nodes == 1)
