"""From a cluster's objects, through the obstacles that the history records, to the advice."""

import pytest

from kube_rehearsal.checks.analysis.unschedulable import placement_fix, why_unplaced
from kube_rehearsal.history.facts import obstacles_of
from kube_rehearsal.model.events import PendingReason, PodHeldUp
from kube_rehearsal.model.state import ClusterState
from kube_rehearsal.model.workloads import workload_of
from support.objects import ZONE, live, make, node, pod, workload

HOST = "kubernetes.io/hostname"
WEB = {"app": "web"}
GREEN = {"node.kubernetes.io/instance-type": "m5.large", "eks.amazonaws.com/nodegroup": "green"}


def advice(waiting, *objects, new=()):
    state = ClusterState()
    for each in live(waiting, *objects):
        state.put(each["kind"], each)
    waiting = state.get("Pod", f"shop/{waiting['metadata']['name']}")
    event = PodHeldUp(
        0, workload_of(state, waiting), PendingReason.UNSCHEDULABLE, "", "", obstacles_of(state, waiting)
    )
    return why_unplaced(event), placement_fix(event, new, ran_before=True)


def spread(key, **more):
    rule = {"maxSkew": 1, "topologyKey": key, "whenUnsatisfiable": "DoNotSchedule"}
    return {"topologySpreadConstraints": [{**rule, "labelSelector": {"matchLabels": WEB}, **more}]}


def webs(*nodes):
    return [pod(f"web-{number}", on, labels=WEB) for number, on in enumerate(nodes)]


def three_nodes(zones="abc"):
    return [node(f"n{at}", zone, unschedulable=at == 1) for at, zone in enumerate(zones, 1)]


@pytest.mark.parametrize("key", [HOST, ZONE])
def test_honor_is_advised_where_the_cordoned_node_is_what_the_spread_counts(key):
    _, fix = advice(pod("new", "", labels=WEB, **spread(key)), *three_nodes(), *webs("n2", "n3"))
    assert fix == "Set nodeTaintsPolicy: Honor on the spread, so that it does not count cordoned nodes."


APART = {
    "podAntiAffinity": {
        "requiredDuringSchedulingIgnoredDuringExecution": [
            {"labelSelector": {"matchLabels": WEB}, "topologyKey": HOST}
        ]
    }
}


@pytest.mark.parametrize(
    ("rules", "others"),
    [
        pytest.param({**spread(HOST), "affinity": APART}, [], id="an anti-affinity excludes the nodes too"),
        pytest.param(spread(HOST, minDomains=3), [], id="minDomains would not be met"),
        pytest.param(spread(HOST), [node("n4"), pod("full", "n4", cpu="2")], id="a full node counts too"),
    ],
)
def test_honor_is_not_advised_where_the_pod_would_still_fit_nowhere(rules, others):
    _, fix = advice(pod("new", "", labels=WEB, **rules), *three_nodes(), *webs("n2", "n3"), *others)
    assert fix == "Add a node that meets the rule before the drain, or make the rule a preference."


def test_only_the_rule_that_is_broken_is_blamed():
    waiting = pod("new", "", labels=WEB, affinity=APART, **spread(HOST, maxSkew=5))
    cause, _ = advice(waiting, *three_nodes(), *webs("n2", "n3"))
    assert cause == (
        f"a new pod fits no node (its anti-affinity to app=web by {HOST} rules out n2 and n3; n1 is cordoned)"
    )


def test_a_host_port_cannot_be_made_a_preference():
    port = {"container": {"ports": [{"containerPort": 80, "hostPort": 80}]}}
    _, fix = advice(pod("new", "", **port), *three_nodes("aa"), pod("old", "n2", **port))
    assert fix == "Add a node on which that port is free before the drain, or drop the hostPort."


def with_a_disk_in(zone):
    terms = [{"matchExpressions": [{"key": ZONE, "operator": "In", "values": [zone]}]}]
    mounts = [{"name": "data", "persistentVolumeClaim": {"claimName": "data"}}]
    return [
        pod("new", "", labels=WEB, volumes=mounts, **spread(ZONE)),
        make("PersistentVolumeClaim", "data", spec={"volumeName": "pv"}),
        make("PersistentVolume", "pv", spec={"nodeAffinity": {"required": {"nodeSelectorTerms": terms}}}),
    ]


@pytest.mark.parametrize("surge", [[], [node("n4", "a")]])
def test_a_spread_that_contradicts_a_disk_needs_neither_honor_nor_a_node(surge):
    cause, fix = advice(*with_a_disk_in("a"), *three_nodes(), *surge, *webs("n1", "n2"))
    assert f"its volume is in {ZONE}=a, where its topology spread" in cause
    assert fix.startswith("Its volumes are spread less evenly than its pods must be. Raise maxSkew")


def test_a_disk_that_agrees_with_the_spread_needs_a_node_in_its_zone():
    _, fix = advice(*with_a_disk_in("a"), *three_nodes(), *webs("n2", "n3"))
    assert fix == f"Keep a suitable node in service with {ZONE}=a."


def small_nodes(agent_cpu):
    agent = workload("agent", kind="DaemonSet", cpu=agent_cpu)
    return [
        node("n1", cpu="8", unschedulable=True),
        node("g1", labels=GREEN),
        agent,
        pod("agent-g1", "g1", owner=agent),
        pod("tenant", "g1", cpu="1"),
    ]


@pytest.mark.parametrize(
    ("agent_cpu", "new", "fix"),
    [
        ("100m", ["g1"], "Add a node with room for 1800m of cpu before the drain."),
        ("300m", ["g1"], "Give the node group green a larger machine type, such as m5.xlarge in place of"),
        ("300m", [], "Add a node as large as the one that it ran on before the drain"),
    ],
)
def test_a_node_is_too_small_only_if_it_could_not_hold_the_pod_beside_its_daemons(agent_cpu, new, fix):
    assert advice(pod("new", "", cpu="1800m"), *small_nodes(agent_cpu), new=new)[1].startswith(fix)


def test_a_full_old_node_does_not_hide_that_the_new_ones_are_too_small():
    full = [node("n2", cpu="8"), pod("full", "n2", cpu="8")]
    _, fix = advice(pod("new", "", cpu="3"), *small_nodes("100m"), *full, new=["g1"])
    assert fix.startswith("Give the node group green a larger machine type")


def test_another_node_does_not_make_room_for_a_daemon():
    term = {"matchFields": [{"key": "metadata.name", "operator": "In", "values": ["n2"]}]}
    pinned = {
        "nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [term]}}
    }
    agent = workload("agent", kind="DaemonSet", cpu="1", affinity=pinned)
    assert advice(pod("new", "", owner=agent), agent, *three_nodes(), pod("full", "n2", cpu="2")) == (
        "a new pod fits no node (n2 has no room for 1000m of cpu)",
        "Give it a priorityClassName above that of the node's other pods, or lower its requests.",
    )


@pytest.mark.parametrize(
    ("taint", "cpu", "fix"),
    [
        ("team", "2", "Tolerate the taint team:NoSchedule, or add nodes without it."),
        ("team", "50m", "Add a node that suits the pod before the drain."),
        ("node-role.kubernetes.io/control-plane", "2", "Add a node that suits the pod before the drain."),
    ],
)
def test_a_toleration_is_advised_only_for_a_worker_that_would_take_the_pod(taint, cpu, fix):
    tainted = node("n2", cpu=cpu, taints=[{"key": taint, "effect": "NoSchedule"}])
    assert advice(pod("new", ""), node("n1", unschedulable=True), tainted)[1] == fix


@pytest.mark.parametrize(
    ("key", "fix"),
    [
        ("tier", "Give the label tier=x to nodes"),
        ("node-role.kubernetes.io/edge", "Give the label node-role.kubernetes.io/edge=x to nodes"),
        ("kubernetes.io/arch", "Keep a node in service that has the label kubernetes.io/arch=x"),
        ("eks.amazonaws.com/nodegroup", "Keep a node in service that has"),
    ],
)
def test_nobody_is_told_to_set_a_label_that_states_a_fact_of_the_machine(key, fix):
    assert advice(pod("new", "", nodeSelector={key: "x"}), *three_nodes())[1].startswith(fix)
