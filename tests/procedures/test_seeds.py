"""Which workloads are taken to depend on luck, and which node orders the seeds get for them."""

from itertools import permutations

import pytest
from hypothesis import given
from hypothesis import strategies as st

from kube_rehearsal import InputError
from kube_rehearsal.model.events import Risk
from kube_rehearsal.model.objects import name_of, zone_of
from kube_rehearsal.model.state import ClusterState
from kube_rehearsal.model.timings import Timings
from kube_rehearsal.model.workloads import Workload
from kube_rehearsal.procedures.ordering.node_orders import (
    GroupToDrain,
    NodeOrders,
    Pattern,
    RolloutPace,
    UnfavourableOrder,
)
from kube_rehearsal.procedures.ordering.ordering import Ordering
from kube_rehearsal.procedures.ordering.risks import RiskFinder, RiskToTry
from kube_rehearsal.procedures.ordering.seeds import SeedTable
from kube_rehearsal.procedures.replica_counts import scale_down_order
from support.objects import ZONE, budget, live, node, placed, pod, workload

FOUR = [node(f"n{number}") for number in range(1, 5)]
IN_PLACE, SURGE = RolloutPace(replaces=False), RolloutPace(surges=True)
SLOW = {"kube-rehearsal/start-seconds": "200"}
WEB = Workload("shop/web", "ReplicaSet", "shop/web")


def state_with(*objects):
    state = ClusterState()
    for each in live(*objects):
        state.put(each["kind"], each)
    return state


def protecting(app, expected, allowed, **rule):
    status = {"expectedPods": expected, "desiredHealthy": expected - allowed, "disruptionsAllowed": allowed}
    return {**budget(app, **(rule or {"maxUnavailable": allowed})), "status": status}


def orders_of(state, pace):
    return NodeOrders([GroupToDrain(pace, {name_of(each): zone_of(each) for each in state.all("Node")})])


def risks(*objects, pace=IN_PLACE, nodes=FOUR, minimum=None):
    """Those of shop/web, each with its bad luck."""
    state = state_with(*nodes, *objects)
    risks_to_try = RiskFinder(state, Timings(), orders_of(state, pace)).risks_to_try(
        {WEB: minimum} if minimum else {}, []
    )
    own = (each for each in risks_to_try if each.workload and each.workload.key == "shop/web")
    return {
        (each.risk, each.ordering.clause)
        for each in own
        if each.risk not in (Risk.MOVED_AGAIN, Risk.MASKED_BY_ANOTHER_PDB)
    }


BACK_TO_BACK = (Risk.BACK_TO_BACK, "n1 and n4 are drained back to back")


def test_replicas_with_no_budget_are_at_risk_and_those_with_one_are_not():
    web = placed("web", ["n1", "n4"])
    assert risks(*web) == {BACK_TO_BACK}
    assert risks(*web, protecting("web", 2, 1)) == set()
    assert risks(*web, protecting("web", 2, 2)) == {BACK_TO_BACK}


def test_a_budget_does_not_protect_a_floor_that_it_lets_the_workload_fall_below():
    web = placed("web", ["n1", "n4", "n2"], annotations={"kube-rehearsal/min-ready": "2"})
    assert risks(*web, protecting("web", 3, 2)) == {BACK_TO_BACK}
    assert risks(*web, protecting("web", 3, 1)) == set()


@pytest.mark.parametrize("nodes", [["n1"], ["n2", "n2"]])
def test_what_goes_down_in_any_order_needs_no_search(nodes):
    assert risks(*placed("web", nodes)) == set()


def test_a_replacement_may_join_the_other_replica_only_if_the_other_nodes_are_much_fuller():
    web, busy = placed("web", ["n1", "n4"]), placed("busy", ["n2", "n3"], cpu="1500m")
    joins = {
        (Risk.NO_SPARE_NODE, f"{one} is drained first, and then {other}")
        for one, other in permutations(("n1", "n4"))
    }
    assert risks(*web, *busy) == {BACK_TO_BACK, *joins}
    assert risks(*web, *busy, pace=SURGE) == {BACK_TO_BACK}


def test_a_budget_can_deadlock_where_two_pods_share_a_node_and_room_is_short():
    web = [*placed("web", ["n1", "n1", "n2"], cpu="900m"), protecting("web", 3, 1)]
    assert risks(*web, *placed("busy", ["n2", "n3", "n3", "n4", "n4"], cpu="900m")) == {
        (Risk.DEADLOCK, "n1 is drained first")
    }
    assert risks(*web) == set()


def test_a_slow_start_is_a_risk_under_a_budget_only_if_the_provider_gives_up():
    web = [*placed("web", ["n1", "n4"], annotations=SLOW), protecting("web", 2, 1)]
    assert [risk for risk, _ in risks(*web, pace=RolloutPace(surges=True, drain_timeout=300))] == [
        Risk.TIMEOUT
    ]
    assert risks(*web, pace=RolloutPace(surges=True, drain_timeout=900)) == set()


@pytest.mark.parametrize(
    ("minimum", "rule", "has_none_to_spare"),
    [
        (2, {"minAvailable": 2}, True),
        (2, {"minAvailable": "51%"}, True),
        (1, {"maxUnavailable": 1}, True),
        (2, {"minAvailable": "50%"}, False),
        (2, {"maxUnavailable": 1}, False),
    ],
)
def test_an_autoscalers_minimum_is_a_risk_if_no_pod_can_be_spared_there(minimum, rule, has_none_to_spare):
    web = [*placed("web", ["n1", "n2", "n3", "n4"]), protecting("web", 4, 1, **rule)]
    assert risks(*web, minimum=minimum) == ({(Risk.MINIMUM, "")} if has_none_to_spare else set())


@pytest.mark.parametrize(("retries", "is_at_risk"), [(0, False), (1, True), (6, False)])
def test_a_job_is_at_risk_if_a_second_eviction_would_fail_it(retries, is_at_risk):
    job = workload("web", kind="Job", spec={"backoffLimit": retries})
    found = risks(job, pod("web-0", "n3", owner=job))
    assert found == ({(Risk.FEW_RETRIES, "n3 is drained first")} if is_at_risk else set())


def test_the_minimum_has_a_seed_of_its_own_since_its_holds_would_spare_the_others():
    slow, scaled = placed("api", ["n1", "n4"], annotations=SLOW), placed("web", ["n1", "n2", "n3"])
    state = state_with(*FOUR, *slow, *scaled, protecting("web", 3, 1, minAvailable=2))
    orders = orders_of(state, IN_PLACE)
    plans = SeedTable(orders, RiskFinder(state, Timings(), orders).risks_to_try({WEB: 2}, []))
    seeds = {each.risk: plans.seeds_for(each)[0] for each in reversed(plans.risks_to_try)}
    assert [plans.of(seeds[each]).at_minimum for each in (Risk.BACK_TO_BACK, Risk.MINIMUM)] == [False, True]
    starts = {
        plans.of(plans.seeds_for(it)[0]).order[:2]
        for it in plans.risks_to_try
        if it.risk is Risk.MASKED_BY_ANOTHER_PDB
    }
    assert starts == {("n1", "n4"), ("n4", "n1")}


def test_of_several_sets_of_nodes_the_one_that_can_go_closest_together_is_aimed_at():
    state = state_with(*FOUR, *placed("web", ["n1", "n2", "n4"], annotations={"kube-rehearsal/quorum": "2"}))
    groups = [
        GroupToDrain(SURGE, {"n1": "a"}),
        GroupToDrain(RolloutPace(2, surges=True), dict.fromkeys(["n2", "n3", "n4"], "a")),
    ]
    risks_to_try = RiskFinder(state, Timings(), NodeOrders(groups)).risks_to_try({}, [])
    assert [each.ordering.nodes for each in risks_to_try if each.risk is Risk.BACK_TO_BACK] == [("n2", "n4")]


def spread(key, when):
    selector = {"matchLabels": {"app": "web"}}
    return {"maxSkew": 1, "topologyKey": key, "whenUnsatisfiable": when, "labelSelector": selector}


@pytest.mark.parametrize(("when", "is_at_risk"), [("DoNotSchedule", True), ("ScheduleAnyway", False)])
def test_a_hard_spread_can_leave_a_replacement_no_node_although_others_have_room(when, is_at_risk):
    nodes = [node("n1", "a"), node("n2", "a"), node("n3", "b"), node("n4", "b")]
    web = placed("web", ["n1", "n2", "n4", "n4"], topologySpreadConstraints=[spread(ZONE, when)])
    found = risks(*web, protecting("web", 4, 1), *placed("busy", ["n3"], cpu="2"), nodes=nodes)
    assert found == ({(Risk.DEADLOCK, "n4 is drained first")} if is_at_risk else set())


def test_a_soft_spread_or_a_preference_for_nodes_adds_no_risk_to_a_roomy_cluster():
    spreads = [spread(key, "ScheduleAnyway") for key in (ZONE, "kubernetes.io/hostname")]
    term = {"matchExpressions": [{"key": ZONE, "operator": "In", "values": ["a"]}]}
    liking = {
        "nodeAffinity": {
            "preferredDuringSchedulingIgnoredDuringExecution": [{"weight": 1, "preference": term}]
        }
    }
    assert risks(*placed("web", ["n1", "n4"], topologySpreadConstraints=spreads, affinity=liking)) == {
        BACK_TO_BACK
    }


def test_a_budget_over_two_autoscaled_workloads_counts_both_at_their_minimum():
    shared = protecting("web", 8, 4, minAvailable=4)
    shared["spec"]["selector"] = {}
    state = state_with(
        *FOUR, *(it for app in ("web", "api") for it in placed(app, ["n1", "n2", "n3", "n4"])), shared
    )
    minimums = {WEB: 2, Workload("shop/api", "ReplicaSet", "shop/api"): 2}
    risks_to_try = RiskFinder(state, Timings(), orders_of(state, IN_PLACE)).risks_to_try(minimums, [])
    assert {each.workload for each in risks_to_try if each.risk is Risk.MINIMUM} == set(minimums)


def test_scaling_down_begins_with_the_node_that_has_the_most_pods():
    _, *pods = placed("web", ["n1", "n2", "n2", "n3"])
    assert [name_of(each) for each in scale_down_order(pods)] == ["web-1", "web-2", "web-0", "web-3"]


def together(name, *nodes):
    return RiskToTry(
        Workload(name, "Deployment", name), Risk.BACK_TO_BACK, UnfavourableOrder(Pattern.TOGETHER, nodes)
    )


def test_one_seed_is_aimed_at_many_workloads():
    names = [f"n{number}" for number in range(10)]
    risks_to_try = [together(f"w{number}", f"n{number}", f"n{number + 5}") for number in range(5)]
    plans = SeedTable(NodeOrders([GroupToDrain(IN_PLACE, dict.fromkeys(names, "a"))]), risks_to_try)
    assert {plans.seeds_for(each) for each in risks_to_try} == {(1,)}
    assert (plans.of(0).order, plans.of(1).what) == (tuple(names), "unfavourable order for w0, w1 and 3 more")
    assert plans.of(plans.favourable_seeds[0]).what == "replicas apart, with favourable ties"
    assert len({plans.of(seed).order for seed in range(10, 20)}) == 10


NAMES = [f"n{number}" for number in range(5)]
LUCK = st.builds(
    UnfavourableOrder,
    st.sampled_from([Pattern.FIRST, Pattern.LAST, Pattern.TOGETHER, Pattern.BEFORE]),
    st.lists(st.sampled_from(NAMES), min_size=2, max_size=2, unique=True).map(tuple),
)


@given(
    zones=st.lists(st.sampled_from("ab"), min_size=5, max_size=5),
    first_group=st.integers(1, 5),
    zone_by_zone=st.booleans(),
    wanted=st.lists(LUCK, min_size=1, max_size=5),
)
def test_each_risk_gets_a_possible_order_that_no_other_comes_nearer_than(
    zones, first_group, zone_by_zone, wanted
):
    placed_in, pace = list(zip(NAMES, zones, strict=True)), RolloutPace(zone_by_zone=zone_by_zone)
    orders = NodeOrders(
        [
            GroupToDrain(pace, dict(each))
            for each in (placed_in[:first_group], placed_in[first_group:])
            if each
        ]
    )
    possible = {orders.possible(each) for each in permutations(NAMES)}
    risks_to_try = [RiskToTry(None, Risk.BACK_TO_BACK, each) for each in wanted]
    plans = SeedTable(orders, risks_to_try)
    for aim in risks_to_try:
        order = plans.of(plans.seeds_for(aim)[0]).order
        assert order in possible
        nearest = min(aim.ordering.distance(orders.turns(each)) for each in possible)
        assert aim.ordering.distance(orders.turns(order)) == nearest


def test_nodes_that_are_drained_at_once_share_a_turn():
    orders = NodeOrders(
        [
            GroupToDrain(RolloutPace(2), dict.fromkeys("abc", "")),
            GroupToDrain(RolloutPace(9), dict.fromkeys("de", "")),
        ]
    )
    assert orders.turns(orders.by_name) == {"a": 0, "b": 0, "c": 1, "d": 2, "e": 2}


def test_ties_send_an_unprotected_pod_to_its_peer_or_the_next_node_and_a_protected_one_away():
    web, api = placed("web", ["n1", "n4"]), placed("api", ["n1", "n2"])
    state = state_with(*FOUR, *web, *api, protecting("api", 2, 1))
    ordering = Ordering(state)
    ordering.follow(SeedTable(orders_of(state, IN_PLACE), []).of(0), frozenset())
    ordering.note_drain("n1")

    def preferred(name):
        return list(dict.fromkeys(ordering.preferred_nodes(state.get("Pod", name))))

    assert (preferred("shop/web-0"), preferred("shop/api-0")) == (
        ["n4", "n2", "n3", "n1"],
        ["n1", "n4", "n3", "n2"],
    )


def test_a_negative_seed_is_refused():
    with pytest.raises(InputError, match="0 or more"):
        Ordering(ClusterState()).choose(-1)
