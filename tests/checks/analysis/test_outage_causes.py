import pytest

from kube_rehearsal.model.events import PdbStatus, WorkloadChanged
from kube_rehearsal.model.known_images import ImageFacts
from support.histories import advice

BUDGET = "a PodDisruptionBudget with maxUnavailable: 1"
UNGUARDED = "No PodDisruptionBudget holds a drain back for it"


@pytest.mark.parametrize(
    ("options", "fix"),
    [
        ({}, f"Run 2 replicas under {BUDGET}."),
        ({"volumes": ("pv",), "volumes_shared": True}, f"Run 2 replicas under {BUDGET}."),
        ({"desired": 3}, f"Get all of its replicas ready first, under {BUDGET}."),
        (
            {"volumes": ("pv",)},
            "One replica on its own volume is down whenever it moves: replicate the data, or plan a window.",
        ),
    ],
)
def test_one_ready_pod(script, options, fix):
    web = script.workload("web", "n1", **options)
    script.begin()
    script.move(web, 0)
    assert advice(script.result()) == ("Its only ready pod, web-0, was evicted from n1.", fix)


def test_all_pods_on_one_node(script):
    web = script.workload("web", "n1", "n1")
    script.begin()
    script.move(web, 0, 1)
    assert advice(script.result()) == (
        f"2 of its 2 ready pods went with the drain of n1. {UNGUARDED}.",
        f"Add {BUDGET}.",
    )


def test_only_pods_that_are_still_missing_are_blamed(script):
    web = script.workload("web", "n1", "n2")
    script.begin()
    script.start(web, 2, "n3")
    script.delete(web, 0)
    script.move(web, 1, 2, to="n1")
    assert advice(script.result())[0] == (
        f"Its pod web-2 was evicted from n3 before the pods from n2 were ready again. {UNGUARDED}."
    )


@pytest.mark.parametrize(
    ("counted", "remark", "fix"),
    [
        (3, "", "Set minAvailable: 2 or more on the budget."),
        (
            8,
            ", and counts 8 pods where this workload has 3",
            "Put exactly its pods under one budget, with minAvailable: 2 or more.",
        ),
    ],
)
def test_a_budget_that_allows_too_much(script, counted, remark, fix):
    web = script.workload("web", "n1", "n1", "n2", floor=2)
    script.survey(web, budgets=(PdbStatus("loose", "minAvailable: 1", "tier=a", expected=counted),))
    script.begin()
    script.move(web, 0, 1)
    assert advice(script.result()) == (
        "2 of its 3 ready pods went with the drain of n1, which left fewer than its min-ready of 2. "
        f"PodDisruptionBudget loose (minAvailable: 1) allows that{remark}.",
        fix,
    )


def test_a_floor_of_all_replicas_needs_another_replica(script):
    web = script.workload("web", "n1", "n2", floor=2)
    script.begin()
    script.move(web, 0)
    assert advice(script.result()) == (
        f"Its pod web-0 was evicted from n1, which left fewer than its min-ready of 2. {UNGUARDED}.",
        f"Run 3 replicas under {BUDGET}.",
    )


@pytest.mark.parametrize(
    ("name", "selector", "blamed"),
    [
        ("guard", "run=web", True),
        ("guard", "app=webb", True),
        ("web-pdb", "a=b", True),
        ("db", "app=db", False),
    ],
)
def test_an_idle_budget_is_blamed_only_if_it_seems_meant_for_the_workload(script, name, selector, blamed):
    web = script.workload("web", "n1", "n1")
    script.survey(web, idle_budgets=(PdbStatus(name, "minAvailable: 1", selector),), labels="app=web")
    script.begin()
    script.move(web, 0, 1)
    remark = f" (PodDisruptionBudget {name} selects {selector}, which matches no pod; these have app=web)"
    assert advice(script.result())[0].endswith(f"{UNGUARDED}{remark if blamed else ''}.")


@pytest.mark.parametrize(
    ("cordoned", "fix"),
    [
        (True, "Have the drain evict its pods before n1 goes down."),
        (False, "Spread its pods, so that one loss leaves 1 ready pod."),
    ],
)
def test_a_node_that_goes_down_is_not_called_a_drain(script, cordoned, fix):
    web = script.workload("web", "n1", "n1")
    script.begin()
    script.node("n1", cordoned=cordoned, ready=False)
    script.change(web, 0, ready=False)
    script.change(web, 1, ready=False)
    assert advice(script.result()) == ("2 of its 2 ready pods went down with n1. It does not come back.", fix)


def test_a_pod_that_reuses_an_evicted_pods_name_was_not_evicted(script):
    db = script.workload("db", "n1", kind="StatefulSet")
    script.begin()
    script.move(db, 0, to="n1", after=1)
    script.delete(db, 0)
    script.wait(9)
    script.start(db, 0, "n2")
    assert advice(script.result()) == (
        "Its only ready pod, db-0, was deleted on n1 without an eviction. It goes down 2 times.",
        "Run 2 replicas, and take them away one at a time.",
    )


def test_preemption(script):
    web = script.workload("web", "n2")
    script.begin()
    script.delete(web, 0, preempted=True)
    script.start(web, 1, "n1")
    assert advice(script.result()) == (
        "Its only ready pod, web-0, was preempted on n2 by a pod of higher priority.",
        "Add room for the evicted pods, or raise its priority.",
    )


def test_a_toleration_is_blamed_where_an_evicted_pod_came_back_to_its_node(script):
    web = script.workload("web", "n1")
    script.begin()
    script.move(web, 0, to="n1")
    script.node("n1", ready=False)
    script.change(web, 0, ready=False)
    assert advice(script.result())[1].startswith("Drop the toleration or the nodeName")


def lose_with_its_node(script, workload):
    script.node("n1", ready=False)
    script.change(workload, 0, ready=False)


@pytest.mark.parametrize(
    ("lose", "usual_fix"),
    [
        (lambda script, workload: script.evict(workload, 0), f"Run 2 replicas under {BUDGET}."),
        (
            lambda script, workload: script.delete(workload, 0),
            "A PodDisruptionBudget does not hold back a deletion.",
        ),
        (lose_with_its_node, "Run 2 replicas, on different nodes."),
    ],
)
@pytest.mark.parametrize("may_run_twice", [True, False])
def test_a_program_that_must_run_once_is_never_told_to_run_twice(script, lose, usual_fix, may_run_twice):
    db = script.workload("db", "n1")
    script.survey(db, image=ImageFacts(may_run_twice=may_run_twice))
    script.begin()
    lose(script, db)
    assert advice(script.result())[1].startswith(usual_fix if may_run_twice else "Do not just scale it up")


@pytest.mark.parametrize(
    ("nodes", "quorum", "image", "fix"),
    [
        (["n1"], 1, ImageFacts(), f"Run 3 replicas under {BUDGET}."),
        (["n1", "n2"], 2, ImageFacts("etcd", False, True), "only if it has 3 members or more. Add them by"),
        (["n1", "n1", "n2"], 2, ImageFacts("etcd", False, True), f"Add {BUDGET}."),
    ],
)
def test_advice_for_a_quorum_keeps_the_majority(script, nodes, quorum, image, fix):
    store = script.workload("store", *nodes, kind="StatefulSet")
    script.add(WorkloadChanged, store, len(nodes), None, quorum)
    script.survey(store, image=image)
    script.begin()
    script.move(store, *range(nodes.count("n1")))
    assert fix in advice(script.result(), "quorum-loss")[1]


def test_pods_that_kubernetes_cannot_count_get_a_budget_with_min_available(script):
    web = script.workload("web", "n1", "n1", kind="GameServerSet")
    script.begin()
    script.move(web, 0, 1)
    assert advice(script.result())[1] == "Add a PodDisruptionBudget with minAvailable: 1."
