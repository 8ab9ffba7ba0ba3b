import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from kube_rehearsal.api.selection import resolve
from kube_rehearsal.api.views import workload_view
from kube_rehearsal.checks.analysis.availability import availabilities
from kube_rehearsal.model.errors import InputError
from kube_rehearsal.model.result import WorkloadSummary
from support.histories import Script, effects, warnings

OUTAGE, STRANDED = ("outage", "shop/web"), ("stranded", "shop/web")


def test_a_gap_that_takes_no_time_is_an_outage(script):
    web = script.workload("web", "n1")
    script.begin()
    script.move(web, 0, after=0)
    assert [(each.effect, each.down_seconds) for each in script.result().findings] == [("outage", 0)]


def test_a_pod_that_is_ready_first_leaves_no_gap(script):
    web = script.workload("web", "n1")
    script.begin()
    script.start(web, 1, "n2")
    script.evict(web, 0)
    assert (effects(script.result()), warnings(script.result())) == ([], {})


def test_what_happens_before_the_upgrade_is_not_judged(script):
    web = script.workload("web", "n1")
    script.move(web, 0)
    script.begin()
    assert script.result().workloads == (WorkloadSummary("shop/web", "Deployment", 1, 1, 1, 0),)


@pytest.mark.parametrize(
    ("floor", "lost", "found"),
    [(None, 2, []), (None, 3, [OUTAGE]), (2, 1, []), (2, 2, [OUTAGE]), (9, 1, [OUTAGE]), (0, 3, [])],
)
def test_the_floor_decides_what_is_an_outage(script, floor, lost, found):
    web = script.workload("web", "n1", "n1", "n1", floor=floor)
    script.begin()
    script.move(web, *range(lost))
    assert effects(script.result()) == found


@pytest.mark.parametrize("kind", ["DaemonSet", "Job", "StaticPod"])
def test_some_kinds_need_not_stay_up(script, kind):
    web = script.workload("web", "n1", kind=kind)
    script.begin()
    script.move(web, 0)
    assert effects(script.result()) == []


@pytest.mark.parametrize("replicas", [0, 1])
def test_scaling_down_is_no_disruption(script, replicas):
    web = script.workload("web", "n1", "n2", "n3", floor=2)
    script.begin()
    script.scale(web, replicas)
    for number in range(replicas, 3):
        script.delete(web, number)
    assert (effects(script.result()), warnings(script.result())) == ([], {})


def test_scaling_up_is_no_drop(script):
    web = script.workload("web", "n1")
    script.begin()
    script.scale(web, 3)
    script.start(web, 1, "n2")
    script.start(web, 2, "n3")
    assert warnings(script.result()) == {}


def test_pods_that_were_added_on_the_way_must_come_back_too(script):
    web = script.workload("web", "n1")
    script.begin()
    script.scale(web, 2)
    script.start(web, 1, "n2")
    script.settle()
    script.evict(web, 1)
    assert effects(script.result()) == [STRANDED]


def test_scaling_up_does_not_excuse_a_lost_pod(script):
    web = script.workload("web", "n1", "n2")
    script.begin()
    script.evict(web, 0)
    script.scale(web, 3)
    assert effects(script.result()) == [STRANDED]


def test_scaling_to_zero_ends_an_outage_but_does_not_undo_it(script):
    web = script.workload("web", "n1")
    script.begin()
    script.evict(web, 0)
    script.wait(7)
    script.scale(web, 0)
    script.wait(100)
    assert [(each.effect, each.down_seconds) for each in script.result().findings] == [("outage", 7)]


def test_a_workload_that_first_gets_ready_on_the_way_can_go_down(script):
    web = script.workload("web", desired=1)
    script.begin()
    script.start(web, 0, "n1")
    script.move(web, 0)
    assert [each.cause for each in script.result().findings] == [
        "Its only ready pod, web-0, was evicted from n1."
    ]


def test_a_view_tells_where_a_workload_ended(script):
    db = script.workload("db", "n1", kind="StatefulSet", volumes=("pv",))
    script.begin()
    script.move(db, 0, after=30)
    view = workload_view(availabilities(script.events)[db], {})
    assert (view.outages, view.still_down, view.down_seconds, view.nodes) == (1, False, 30, {"n3"})
    assert view.volumes_before == view.volumes_now == {"pv"}


def test_a_name_needs_its_namespace_only_where_it_is_unclear():
    assert resolve("web", ["shop/web", "shop/db"], "workload") == "shop/web"
    assert resolve("type", ["example.org/type", "type"], "label") == "type"


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        (["a/web", "b/web"], "more than one workload: a/web, b/web"),
        (["a/web", "a/web"], "of different kinds"),
        (["a/webs"], "did you mean webs"),
        (["a/db"], "use one of db"),
    ],
)
def test_an_unclear_name_is_refused(keys, message):
    with pytest.raises(InputError, match=message):
        resolve("web", keys, "workload")


@settings(database=None)
@given(floor=st.integers(1, 3), flips=st.lists(st.tuples(st.integers(0, 2), st.integers(0, 3))))
def test_findings_agree_with_a_plain_count(floor, flips):
    script, ready = Script(), [True] * 3
    web = script.workload("web", "n1", "n2", "n3", floor=floor)
    script.begin()
    lowest, down = 3, 0
    for number, seconds in flips:
        ready[number] = not ready[number]
        script.change(web, number, ready=ready[number])
        script.wait(seconds)
        lowest, down = min(lowest, sum(ready)), down + seconds * (sum(ready) < floor)
    result = script.result()
    assert effects(result) == [OUTAGE] * (lowest < floor) + [STRANDED] * (not all(ready))
    assert result.workloads == (WorkloadSummary("shop/web", "Deployment", 3, lowest, sum(ready), down),)
