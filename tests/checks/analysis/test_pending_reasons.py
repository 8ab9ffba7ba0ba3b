import pytest

from kube_rehearsal.model.events import PendingReason
from kube_rehearsal.model.placement import Barrier, Obstacle, Undersized
from support.histories import advice

CORDONED = (Obstacle(Barrier.OUT_OF_SERVICE, "cordoned"), ("n1",))
SPREAD = "topology spread over zone with maxSkew 1"


@pytest.fixture
def web(script):
    """Two replicas, of which one is evicted."""
    web = script.workload("web", "n1", "n2")
    script.begin()
    script.evict(web, 0)
    return web


def why_stranded(script):
    cause, fix = advice(script.result(), "stranded")
    return cause.removeprefix("It ends with 1 of its 2 ready pods, because "), fix


@pytest.mark.parametrize(
    ("barrier", "detail", "clause", "fix"),
    [
        (
            Barrier.LABEL,
            "a=b",
            "n2 lacks the label a=b",
            "Give the label a=b to nodes that stay in service, in their group's definition.",
        ),
        (
            Barrier.TAINT,
            "a:NoSchedule",
            "it does not tolerate the taint a:NoSchedule on n2",
            "Tolerate the taint a:NoSchedule, or add nodes without it.",
        ),
        (
            Barrier.VOLUME,
            "volume pv needs zone=a",
            "its volume pv needs zone=a, which rules out n2",
            "Keep a suitable node in service with zone=a.",
        ),
        (
            Barrier.VOLUME,
            "volume pv needs host=n1",
            "its volume pv needs host=n1, which rules out n2",
            "Move the data to a volume that other nodes can reach. If its node is gone for good, delete the "
            "claim and the pod.",
        ),
        (
            Barrier.ROOM,
            "500m of cpu",
            "n2 has no room for 500m of cpu",
            "Add a node with room for 500m of cpu before the drain.",
        ),
        (
            Barrier.SPREAD_COUNTS_TAINTED,
            SPREAD,
            f"its {SPREAD} rules out n2",
            "Set nodeTaintsPolicy: Honor on the spread, so that it does not count cordoned nodes.",
        ),
        (
            Barrier.NEIGHBOURS,
            f"{SPREAD} (Honor)",
            f"its {SPREAD} (Honor) rules out n2",
            "Add a node that meets the rule before the drain, or make the rule a preference.",
        ),
    ],
)
def test_the_most_telling_obstacle_comes_first(script, web, barrier, detail, clause, fix):
    script.hinder(
        web, PendingReason.UNSCHEDULABLE, pod=2, obstacles=[CORDONED, (Obstacle(barrier, detail), ("n2",))]
    )
    assert why_stranded(script) == (f"a new pod fits no node ({clause}; n1 is cordoned).", fix)


def test_the_schedulers_words_win_over_a_guess(script, web):
    said = "1 node(s) didn't find available persistent volumes to bind"
    guess = (Obstacle(Barrier.NEIGHBOURS, SPREAD), ("n2",))
    script.hinder(web, PendingReason.UNSCHEDULABLE, f"{said}.", pod=2, obstacles=[guess])
    assert why_stranded(script) == (
        f"a new pod fits no node ({said}).",
        "Provide a volume that the pod can use.",
    )


@pytest.mark.parametrize(
    ("hindrance", "fix"),
    [
        (PendingReason.WEBHOOK, "Keep a ready pod behind the webhook's Service"),
        (PendingReason.QUOTA, "Raise the ResourceQuota"),
        (PendingReason.ADMISSION, "Change the pod template"),
    ],
)
def test_a_refusal_outweighs_symptoms_and_old_failures(script, web, hindrance, fix):
    script.hinder(web, hindrance, "it is refused")
    script.hinder(web, PendingReason.FAILING, pod=5)
    cause, given = why_stranded(script)
    assert (cause, given[: len(fix)]) == ("no new pod can be created: it is refused.", fix)


def test_a_predecessor_is_named(script, web):
    script.hinder(web, PendingReason.PREDECESSOR, "web-9")
    assert why_stranded(script) == (
        "the StatefulSet makes no further pod until web-9 is ready.",
        "Get web-9 ready, or recreate the set with podManagementPolicy: Parallel.",
    )


def test_a_hindrance_that_has_passed_is_not_blamed(script, web):
    script.hinder(web, PendingReason.QUOTA, "it is refused")
    script.start(web, 2, "", ready=False)
    script.hinder(web, PendingReason.UNSCHEDULABLE, pod=2, obstacles=[CORDONED])
    script.change(web, 2, node="n2")
    assert why_stranded(script)[0] == "its missing pods were not replaced by ready ones."


def test_a_wait_for_a_node_lengthens_an_outage(script):
    web = script.workload("web", "n1")
    script.begin()
    script.evict(web, 0)
    script.hinder(web, PendingReason.UNSCHEDULABLE, pod=1, obstacles=[CORDONED])
    script.wait(60)
    script.start(web, 1, "n1")
    cause, fix = advice(script.result())
    assert cause.endswith(" It stays down longer, because a new pod fits no node (n1 is cordoned).")
    assert fix.endswith(" Add a node before the drain, as the surge strategy does.")


def test_a_disk_that_follows_its_pod_needs_no_fix_of_its_own(script):
    db = script.workload("db", "n1", kind="StatefulSet", volumes=("pv",))
    script.begin()
    script.evict(db, 0)
    script.hinder(db, PendingReason.VOLUME_IN_USE, "volume pv is attached to n1", pod=0)
    script.wait(20)
    script.start(db, 0, "n2")
    cause, fix = advice(script.result())
    assert cause.endswith("because the new pod has to wait while volume pv is attached to n1.")
    assert fix.endswith("or plan a window.")


def test_a_pod_that_was_failing_already_does_not_explain_an_outage(script):
    api = script.workload("api", "n1")
    script.hinder(api, PendingReason.FAILING, pod=5)
    script.begin()
    script.move(api, 0)
    assert advice(script.result(), "outage")[0] == "Its only ready pod, api-0, was evicted from n1."


def test_nodes_that_joined_during_the_upgrade_and_are_too_small_need_a_larger_type(script, web):
    script.node("g1")
    size = Undersized("green", "", (("cpu", 2),), (("cpu", 3),))
    small = (Obstacle(Barrier.TOO_SMALL, "3000m of cpu", size=size), ("g1",))
    script.hinder(web, PendingReason.UNSCHEDULABLE, pod=2, obstacles=[CORDONED, small])
    assert why_stranded(script) == (
        "a new pod fits no node (g1 would have no room for 3000m of cpu even if empty; n1 is cordoned).",
        "Give the node group green a larger machine type, or lower the pod's requests.",
    )


def test_a_quota_that_wants_requests_need_not_be_raised(script, web):
    script.hinder(web, PendingReason.QUOTA, "failed quota: team: must specify limits.cpu for: main")
    assert why_stranded(script)[1].startswith("Give the pods the requests and limits")


@pytest.mark.parametrize(
    ("kind", "fix"), [("Deployment", "tolerationSeconds"), ("StatefulSet", "out of service")]
)
def test_a_shorter_toleration_does_not_move_a_stateful_sets_pod(script, kind, fix):
    web = script.workload("web", "n1", "n2", kind=kind)
    script.begin()
    script.change(web, 0, ready=False)
    script.hinder(web, PendingReason.TOLERATING, "it waits", pod=0)
    assert fix in why_stranded(script)[1]
