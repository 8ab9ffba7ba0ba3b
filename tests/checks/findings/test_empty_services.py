import pytest

from kube_rehearsal.model.events import EndpointsChanged, WhenEmpty
from support.histories import advice, effects


def serving(script, *nodes, **options):
    owner = script.workload("db", *nodes, **options)
    script.survey(owner, services=("shop/front",))
    script.add(EndpointsChanged, "shop/front", 1)
    script.begin()
    return owner


def empty_for(script, owner, seconds, **fields):
    script.evict(owner, 0)
    script.add(EndpointsChanged, "shop/front", 0, fields.pop("when_empty", WhenEmpty.OUTAGE))
    script.wait(seconds)
    script.start(owner, 0, "n3")
    script.add(EndpointsChanged, "shop/front", 1, **fields)


def test_the_service_of_a_daemon_set_has_an_outage(script):
    empty_for(script, serving(script, "n1", kind="DaemonSet"), 70)
    [found] = script.result().findings
    assert (found.effect, found.workload, found.service) == ("outage", "shop/db", "shop/front")
    assert (found.down_seconds, found.for_good) == (70, False)
    assert found.cause == "Service shop/front loses its last ready endpoint when db-0 leaves n1."


def test_a_primary_that_nothing_replaces_is_down_for_good(script):
    db = serving(script, "n1", "n2", kind="StatefulSet")
    script.evict(db, 0)
    script.add(EndpointsChanged, "shop/front", 0)
    script.start(db, 0, "n3")
    assert [(each.effect, each.for_good) for each in script.result().findings] == [("outage", True)]
    assert "No new pod has the labels that it selects" in advice(script.result())[0]


def test_a_workload_that_goes_down_with_its_service_has_one_outage(script):
    empty_for(script, serving(script, "n1"), 5)
    assert [(each.effect, each.service) for each in script.result().findings] == [("outage", None)]


@pytest.mark.parametrize(("seconds", "found"), [(0, []), (30, [("outage", "shop/db")])])
def test_a_switchover_is_no_outage_unless_it_comes_late(script, seconds, found):
    empty_for(script, serving(script, "n1", "n2"), seconds, relabelled=True)
    assert effects(script.result()) == found


@pytest.mark.parametrize(
    ("options", "when_empty"),
    [({}, WhenEmpty.EXPECTED), ({"floor": 0}, WhenEmpty.OUTAGE), ({"kind": "Job"}, WhenEmpty.OUTAGE)],
)
def test_a_gap_that_is_expected_is_safe(script, options, when_empty):
    empty_for(script, serving(script, "n1", "n2", **options), 30, when_empty=when_empty)
    assert script.result().verdict == "safe"


def test_scaling_to_zero_is_no_outage(script):
    db = serving(script, "n1")
    script.scale(db, 0)
    script.delete(db, 0)
    script.add(EndpointsChanged, "shop/front", 0)
    assert script.result().findings == ()


def test_an_operator_without_a_model_leaves_it_open(script):
    empty_for(script, serving(script, "n1", "n2"), 30, when_empty=WhenEmpty.UP_TO_AN_OPERATOR)
    result = script.result()
    assert (result.verdict, [each.identity for each in result.open_questions]) == (
        "unknown",
        [("failover", "shop/db")],
    )
