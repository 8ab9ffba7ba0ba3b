"""Upgrades of NodePools, with objects shaped as Karpenter v1.14.1 writes them."""

import pytest

from support import operators
from support.objects import ZONE, budget, make, node, placed, pod, stored, workload
from support.providers import seen_of
from support.rehearsals import effects, opened

pytestmark = pytest.mark.cluster
TYPE, MARK = "node.kubernetes.io/instance-type", "karpenter.sh/do-not-disrupt"
AUTO = {"eks.amazonaws.com/compute-type": "auto"}
SIZES = {"m5.large": 2, "m5.xlarge": 4, "m5.2xlarge": 8}


def pool(*types, template=None, **spec):
    requirements = [{"key": TYPE, "operator": "In", "values": list(types or SIZES)}]
    reference = {"group": "karpenter.k8s.aws", "kind": "EC2NodeClass", "name": "default"}
    body = {"nodeClassRef": reference, "requirements": requirements, **(template or {}).get("spec", {})}
    spec["template"] = {**(template or {}), "spec": body}
    return make("NodePool", "main", api_version="karpenter.sh/v1", spec=spec)


def claim(name, **spec):
    return make("NodeClaim", name, api_version="karpenter.sh/v1", spec=spec, status={"nodeName": name})


def pooled(zones, machine="m5.large", labels=None, **options):
    labels = {
        **{f"karpenter.sh/{each}": "true" for each in ("registered", "initialized")},
        "karpenter.sh/nodepool": "main",
        TYPE: machine,
        "kubernetes.io/arch": "amd64",
        **(labels or {}),
    }
    cpu = str(SIZES[machine])
    return [node(f"n{n}", zone, cpu=cpu, labels=labels, **options) for n, zone in enumerate(zones, 1)]


def guarded(name, nodes, **options):
    return [*placed(name, nodes, **options), budget(name, maxUnavailable=1)]


def with_one_not_ready(nodes):
    nodes[-1]["status"]["conditions"][0]["status"] = "False"
    return nodes


def upgraded(folder, *objects):
    """Returns what was seen, and the instance types of the nodes at the end."""
    with opened(folder, *objects) as rehearsal:
        rehearsal.upgrade_nodes("1.31")
        nodes = rehearsal._engine.state.all("Node")
        return seen_of(rehearsal), sorted(each["metadata"]["labels"].get(TYPE, "") for each in nodes)


def test_no_node_is_launched_for_pods_that_fit_elsewhere_and_then_the_smallest_that_holds_them(tmp_path):
    agent = workload("agent", kind="DaemonSet", cpu="500m")
    web = guarded("web", ["n1", "n2"], cpu="900m")
    seen, types = upgraded(tmp_path, pool(), *pooled("aa", "m5.2xlarge"), agent, *web)
    # The two pods alone would fit an m5.large.
    assert (seen.result.verdict, types) == ("safe", ["m5.xlarge"])
    assert seen.at("removed")[0] < seen.at("added")[0]


SPREAD = {"maxSkew": 1, "topologyKey": ZONE, "labelSelector": {"matchLabels": {"app": "web"}}}
APART = {"topologyKey": "kubernetes.io/hostname", "labelSelector": {"matchLabels": {"app": "web"}}}
RULES = {
    "spread": {"topologySpreadConstraints": [{**SPREAD, "whenUnsatisfiable": "ScheduleAnyway"}]},
    "anti-affinity": {
        "affinity": {
            "podAntiAffinity": {
                "preferredDuringSchedulingIgnoredDuringExecution": [{"weight": 1, "podAffinityTerm": APART}]
            }
        }
    },
}


@pytest.mark.parametrize(
    "rule", [RULES["spread"], pytest.param(RULES["anti-affinity"], marks=pytest.mark.long)]
)
def test_a_node_is_launched_even_for_a_preference_to_stay_apart(tmp_path, rule):
    seen, types = upgraded(tmp_path, pool(), *pooled("ab"), *placed("web", ["n1", "n2"], **rule))
    assert (seen.result.verdict, types) == ("safe", ["m5.large"] * 2)
    assert sorted(each.zone for each in seen.nodes) == ["a", "b"]


@pytest.mark.long
def test_replicas_that_nothing_keeps_apart_end_on_one_node_and_go_down_together(tmp_path):
    seen, types = upgraded(tmp_path, pool(), *pooled("ab"), *placed("web", ["n1", "n2"]))
    assert (effects(seen.result), types) == ({("outage", "web")}, ["m5.large"])


@pytest.mark.long
def test_a_replacement_is_in_the_zone_of_the_pods_volume(tmp_path):
    database = stored("db", "n1", pinned_by=ZONE, to="a")
    seen, _ = upgraded(tmp_path, pool(), *pooled("ab"), *database, *guarded("web", ["n2", "n2"]))
    assert (effects(seen.result), [each.zone for each in seen.nodes]) == ({("outage", "db")}, ["a"])


@pytest.mark.long
@pytest.mark.parametrize(
    ("budgets", "verdict"), [([], "disruptive"), ([budget("web", minAvailable=1)], "safe")]
)
def test_all_pools_drift_at_the_same_time(tmp_path, budgets, verdict):
    nodes = pooled("aa")
    nodes[1]["metadata"]["labels"]["karpenter.sh/nodepool"] = "second"
    seen, _ = upgraded(tmp_path, *nodes, *placed("web", ["n1", "n2"], cpu="1500m"), *budgets)
    assert (seen.result.verdict, seen.at("cordoned")) == (verdict, [0, 0])


def test_pending_pods_get_the_smallest_type_that_holds_them_within_the_limits(tmp_path):
    objects = (pool(limits={"cpu": "7"}), *pooled("a"), workload("web", cpu="1500m"))
    with opened(tmp_path, *objects) as rehearsal:
        rehearsal.scale("web", 5)
        assert rehearsal.workload("web").ready_now == 3
        nodes = rehearsal._engine.state.all("Node")
        assert sorted(each["metadata"]["labels"][TYPE] for each in nodes) == ["m5.large", "m5.xlarge"]


def test_a_pool_alone_starts_with_the_smallest_type_that_holds_its_pods(tmp_path):
    with opened(
        tmp_path, pool(), workload("web", 6, cpu="1500m"), budget("web", maxUnavailable=1)
    ) as rehearsal:
        assert rehearsal.workload("web").ready_now == 6
        assert [each["metadata"]["labels"][TYPE] for each in rehearsal._engine.state.all("Node")] == [
            "m5.xlarge"
        ] * 3


FULL = (*pooled("aa"), *guarded("web", ["n1", "n2"], cpu="1500m"))
OTHER = (
    node("other", labels={"eks.amazonaws.com/nodegroup": "system"}, cpu="1"),
    *placed("single", ["other"], nodeSelector={"eks.amazonaws.com/nodegroup": "system"}),
)
NOT_READY = {"status": {"conditions": [{"type": "Ready", "status": "False"}]}}
NEVER = {
    "not-ready": (pool() | NOT_READY, "NodePool main has the condition Ready=False"),
    "static-not-ready": (pool(replicas=2) | NOT_READY, "NodePool main has the condition Ready=False"),
    "beyond-limits": (
        pool(limits={"cpu": "3"}),
        "spec.limits.cpu of NodePool main, which is 3 with 4 in use",
    ),
    "static-at-limits": (pool(replicas=2, limits={"nodes": "2"}), "spec.limits.nodes of NodePool main"),
    "template": (pool(template={"metadata": {"annotations": {MARK: "true"}}}), "spec.template.metadata"),
    "budget": (
        pool(disruption={"budgets": [{"nodes": "10%"}, {"nodes": "0", "reasons": ["Drifted"]}]}),
        "spec.disruption.budgets[1]",
    ),
}


@pytest.mark.parametrize(
    "case", [pytest.param(each, marks=[pytest.mark.long] * (each != "beyond-limits")) for each in NEVER]
)
def test_a_pool_that_can_never_finish_is_blocked_and_the_other_groups_are_rehearsed(tmp_path, case):
    stated, words = NEVER[case]
    seen, _ = upgraded(tmp_path, stated, *FULL, *OTHER)
    assert effects(seen.result) == {("blocked", "nodegroup/main"), ("outage", "single")}
    assert [words in each.cause for each in seen.result.findings if each.effect == "blocked"] == [True]
    assert (seen.state, {"n1", "n2"} & set(seen.who("cordoned"))) == ("stalled", set())


def test_a_pool_exactly_at_its_limits_finishes_because_the_old_node_does_not_count(tmp_path):
    seen, types = upgraded(tmp_path, pool(limits={"cpu": "4"}), *FULL)
    assert (seen.result.verdict, types) == ("safe", ["m5.large"] * 2)


@pytest.mark.long
def test_a_pool_beyond_its_limits_finishes_if_its_pods_fit_on_fewer_nodes(tmp_path):
    seen, types = upgraded(tmp_path, pool(limits={"cpu": "3"}), *pooled("aa"), *guarded("web", ["n1", "n2"]))
    assert (seen.result.verdict, types) == ("safe", ["m5.large"])


@pytest.mark.long
def test_a_node_whose_pod_is_too_large_for_every_allowed_type_is_not_drained(tmp_path):
    seen, _ = upgraded(tmp_path, pool("m5.large"), *pooled("a", "m5.xlarge"), *placed("big", ["n1"], cpu="3"))
    assert effects(seen.result) == {("blocked", "big")}
    assert "needs 3000m of cpu" in seen.result.findings[0].cause


@pytest.mark.long
@pytest.mark.parametrize(("limit", "added"), [(1, 2), (2, 1)])
def test_a_pod_does_not_count_on_a_node_that_can_attach_no_more_volumes(tmp_path, limit, added):
    driver = {"name": "disk.example", "nodeID": "n", "allocatable": {"count": limit}}
    limits = [
        make("CSINode", it, api_version="storage.k8s.io/v1", spec={"drivers": [driver]})
        for it in ("n1", "n2")
    ]
    databases = [each for on in ("n1", "n2") for each in stored(f"db-{on}", on, pinned_by=ZONE, to="a")]
    seen, types = upgraded(tmp_path, pool(), *pooled("aa"), *limits, *databases)
    assert (len(types), seen.at("added")[0] < seen.at("removed")[0]) == (added, limit == 1)
    assert {effect for effect, _ in effects(seen.result)} == {"outage"}


@pytest.mark.parametrize(
    ("nodes", "verdict"), [("10%", "blocked"), pytest.param("2", "safe", marks=pytest.mark.long)]
)
def test_a_node_that_is_not_ready_uses_up_the_budget(tmp_path, nodes, verdict):
    stated = pool(disruption={"budgets": [{"nodes": nodes}]})
    seen, _ = upgraded(tmp_path, stated, *with_one_not_ready(pooled("aaa")), *guarded("web", ["n1", "n2"]))
    assert seen.result.verdict == verdict
    assert ["not ready: n3" in each.cause for each in seen.result.findings] == [True] * (verdict == "blocked")


@pytest.mark.long
def test_auto_mode_repairs_such_a_node_after_half_an_hour_and_goes_on(tmp_path):
    nodes = with_one_not_ready(pooled("aaa", labels=AUTO))
    seen, _ = upgraded(tmp_path, *nodes, *guarded("web", ["n1", "n2"]))
    assert (seen.result.verdict, seen.who("removed")[0], seen.at("removed")[0]) == ("safe", "n3", 1805)


GATEWAY = (*placed("gateway", ["n1"]), budget("gateway", minAvailable=1))
WITH_GRACE = pool(template={"spec": {"terminationGracePeriod": "1h"}})


@pytest.mark.parametrize(
    ("objects", "hold"),
    [
        ((WITH_GRACE, claim("n1"), *pooled("a")), ("stalled", None)),
        (pooled("a", labels=AUTO), ("deleted", 86400 - 30)),
        pytest.param((WITH_GRACE, *pooled("a")), ("deleted", 3570), marks=pytest.mark.long),
        pytest.param(
            (pool(), claim("n1", terminationGracePeriod="2h0m0s"), *pooled("a")),
            ("deleted", 7170),
            marks=pytest.mark.long,
        ),
    ],
    ids=["claim-without", "auto-mode", "no-claim", "claim-with"],
)
def test_the_grace_period_is_that_of_the_node_claim(tmp_path, objects, hold):
    seen, _ = upgraded(tmp_path, *objects, *GATEWAY)
    assert seen.holds == [("gateway", *hold)]


@pytest.mark.long
@pytest.mark.parametrize(("value", "outcome"), [("true", ("stalled", [True])), ("false", ("done", []))])
def test_a_static_pod_with_the_annotation_holds_its_node(tmp_path, value, outcome):
    [host] = pooled("a")
    static = pod("proxy-n1", "n1", owner=host, annotations={MARK: value, "kubernetes.io/config.mirror": "x"})
    seen, _ = upgraded(tmp_path, host, static, *guarded("web", ["n1", "n1"]))
    assert (seen.state, [MARK in each.cause for each in seen.result.findings]) == outcome


@pytest.mark.long
@pytest.mark.parametrize(("tolerations", "verdict"), [([], "blocked"), ([{"operator": "Exists"}], "safe")])
def test_the_budget_of_a_daemon_set_holds_its_node_unless_it_tolerates_the_taint(
    tmp_path, tolerations, verdict
):
    agent = workload("agent", kind="DaemonSet", tolerations=tolerations), budget("agent", minAvailable=5)
    seen, _ = upgraded(tmp_path, *pooled("a"), *agent, *guarded("web", ["n1", "n1"]))
    assert seen.result.verdict == verdict


def test_a_pod_that_is_stuck_terminating_holds_its_node_for_a_minute_after_its_grace_period(tmp_path):
    web = guarded("web", ["n1", "n1"])
    web[1]["metadata"]["finalizers"] = ["example.com/never"]
    web[1]["metadata"]["annotations"]["kube-rehearsal/finalizer-seconds"] = "inf"
    seen, _ = upgraded(tmp_path, *pooled("a"), *web)
    assert (seen.state, seen.result.verdict) == ("done", "safe")
    assert 60 < seen.at("removed")[0] - seen.at("evicted")[0] <= 5 + 30 + 60 + 5


@pytest.mark.long
def test_a_node_that_is_not_initialized_stays(tmp_path):
    nodes = pooled("aa")
    del nodes[1]["metadata"]["labels"]["karpenter.sh/initialized"]
    seen, _ = upgraded(tmp_path, pool(), *nodes, *guarded("web", ["n1", "n1"]))
    assert (effects(seen.result), seen.who("removed")) == ({("blocked", "nodegroup/main")}, ["n1"])
    assert "lacks the label karpenter.sh/initialized" in seen.result.findings[0].cause


@pytest.mark.long
def test_a_node_stays_whose_pod_has_its_volume_in_a_zone_that_a_spread_excludes(tmp_path):
    stated, database = pool(), stored("web", "n1", pinned_by=ZONE, to="a")
    stated["spec"]["template"]["spec"]["requirements"].append(
        {"key": ZONE, "operator": "In", "values": [*"abc"]}
    )
    for spec in (database[2]["spec"]["template"]["spec"], database[3]["spec"]):
        spec["topologySpreadConstraints"] = [{**SPREAD, "whenUnsatisfiable": "DoNotSchedule"}]
    peers = [pod(f"peer-{on}", on, labels={"app": "web"}, annotations={MARK: "true"}) for on in ("n2", "n3")]
    seen, _ = upgraded(tmp_path, stated, *pooled("aab"), *database, *peers)
    [cause] = [each.cause for each in seen.result.findings if each.workload == "shop/web"]
    assert ("would break its topology spread" in cause, seen.who("cordoned")) == (True, [])


@pytest.mark.long
@pytest.mark.parametrize("case", ["scaled-to-0", "pod-pending", "pods-not-shown", "running"])
def test_no_node_is_replaced_while_the_input_shows_that_karpenter_is_down(tmp_path, case):
    elsewhere = {"nodeSelector": {"eks.amazonaws.com/nodegroup": "system"}}
    own = [workload("karpenter", int(case != "scaled-to-0"), **elsewhere)]
    if case in ("pod-pending", "running"):
        owner = workload("karpenter", kind="ReplicaSet", owner=own[0], **elsewhere)
        own += [owner, pod("karpenter-0", "other", owner=owner)]
    if case == "running":
        own.append(node("other", version="v1.31.0", labels=elsewhere["nodeSelector"]))
    if case == "pod-pending":
        del own[-1]["spec"]["nodeName"]
        own[-1]["status"] = {"phase": "Pending"}
    seen, _ = upgraded(tmp_path, pool(), *pooled("a"), *guarded("web", ["n1", "n1"]), *own)
    is_down = case in ("scaled-to-0", "pod-pending")
    assert ["shop/karpenter has no ready pod" in it.cause for it in seen.result.findings] == [True] * is_down
    assert seen.who("removed") == ([] if is_down else ["n1"])


@pytest.mark.long
def test_longhorn_does_not_notice_karpenters_taint(tmp_path):
    objects = (*pooled("aaa"), *operators.longhorn(3))
    seen, _ = upgraded(tmp_path, pool(template={"spec": {"terminationGracePeriod": "1h"}}), *objects)
    # After a cordon, it would have deleted each instance manager's budget within seconds.
    assert {(name, ending) for name, ending, _ in seen.holds} == {("instance-manager", "deleted")}
