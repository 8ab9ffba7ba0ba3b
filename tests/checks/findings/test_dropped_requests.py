"""Real requests: which failures are findings, and what a stall or a skip does to a verdict."""

import random
from dataclasses import astuple

import pytest

from kube_rehearsal.checks.timeline import timeline
from kube_rehearsal.checks.verdict import judge
from kube_rehearsal.model.events import (
    Began,
    ControlPlaneIsSelfManaged,
    EndpointsChanged,
    Probed,
    ProberStalled,
    Requested,
    RequestOutcome,
    WhenEmpty,
)
from kube_rehearsal.model.result import Tally
from support.histories import advice, effects, warnings

WEB = "shop/web"
DROPPED = "dropped-requests"


@pytest.fixture
def web(real):
    web = real.served("web", "n1", "n2")
    real.begin()
    return web


def test_a_good_run_is_counted_and_says_what_it_covers(real, web):
    real.move(web, 0, after=50)
    result = real.result()
    assert (result.verdict, result.clock, result.duration_seconds) == ("safe", "wall", 50)
    assert result.headline == (
        "Drains and placement are safe, and none of 1000 requests failed; real traffic ran against "
        "stand-ins, but your images and add-ons were not run."
    )
    [seen] = result.traffic
    assert astuple(seen)[:8] == (WEB, (WEB,), "GET /", True, 1000, 0, (500, 0), (500, 0))


@pytest.mark.parametrize(
    ("own", "words"),
    [
        ((True,), "against your images, but add-ons"),
        ((True, False), "your images for 1 of 2 Services and against stand-ins for the rest"),
        ((), "no traffic tried your images"),
    ],
)
def test_the_headline_says_whose_images_ran(real, own, words):
    real.workload("worker", "n1")
    for number, own_images in enumerate(own):
        real.served(f"web-{number}", "n1", own_images=own_images)
    real.begin()
    real.wait(1)
    assert words in real.result().headline


def test_only_a_skip_during_the_upgrade_mixes_the_clock(real):
    real.served("web", "n1")
    real.skip(90)
    real.begin()
    real.wait(10)
    assert (real.result().clock, real.result().skipped_seconds) == ("wall", 0)
    real.skip(60)
    result = real.result()
    assert (result.clock, result.skipped_seconds, result.duration_seconds) == ("mixed", 60, 70)


def test_requests_dropped_by_a_pod_that_stops(real):
    web = real.served("web", "n1", "n2", owner="stack")
    real.begin()
    real.fail(WEB, 0.1, "HTTP 502")
    real.drop(web, 0, 0.5)
    result = real.result()
    assert (result.verdict, effects(result)) == ("disruptive", [(DROPPED, "shop/stack")])
    cause, fix = advice(result, DROPPED)
    assert cause.startswith(
        "12 requests to Service web failed (reset: 10, HTTP 502: 2) when web-0 began terminating on n1. "
    )
    assert ("SIGTERM" in cause, "preStop" in fix, "externalTrafficPolicy" in cause + fix) == (
        True,
        True,
        False,
    )


def test_requests_dropped_under_the_local_policy(real):
    web = real.served("web", "n1", "n2", local_only=True)
    real.begin()
    real.drop(web, 0, 15, only_new=True)
    cause, fix = advice(real.result(), DROPPED)
    assert ("externalTrafficPolicy: Local" in cause, "SIGTERM" in cause) == (True, False)
    assert "externalTrafficPolicy: Cluster" in fix
    [seen] = real.result().traffic
    assert (seen.new_connections, seen.reused_connections) == (Tally(170, 150), Tally(170, 0))
    assert seen.longest_gap_seconds == pytest.approx(14.95)


def test_the_nearest_mishap_is_blamed(real, web):
    real.move(web, 0, after=8)
    real.node("n1", ready=False)
    real.fail(WEB, 1)
    cause, fix = advice(real.result(), DROPPED)
    assert "when node n1 went down. The load balancer" in cause
    assert "preStop" not in cause + fix


def test_a_failure_with_nothing_near_it_blames_nothing(real, web):
    real.move(web, 0, after=21)
    real.fail(WEB, 0.05, "timeout")
    assert advice(real.result(), DROPPED)[0] == (
        "1 request to Service web failed (timeout: 1). "
        "No pod behind it stopped and no node went down at the time."
    )


def emptied(real, when_empty, seconds=3, *, relabelled=False, **served):
    """The Service has no endpoint for a while, and its workload keeps a ready pod."""
    web = real.served("web", "n1", "n2", **served)
    real.add(EndpointsChanged, WEB, 1, when_empty)
    real.begin()
    real.evict(web, 0)
    real.add(EndpointsChanged, WEB, 0, when_empty)
    real.fail(WEB, seconds)
    real.start(web, 0, "n3")
    real.add(EndpointsChanged, WEB, 1, when_empty, relabelled)
    real.wait(2)
    return web


@pytest.mark.parametrize("own_images", [False, True])
def test_the_outage_of_a_service_counts_the_requests_that_failed_in_it(real, own_images):
    emptied(real, WhenEmpty.OUTAGE, own_images=own_images)
    [finding] = real.result().findings
    assert (finding.effect, finding.service, finding.failed_requests) == ("outage", WEB, 60)


@pytest.mark.parametrize(
    ("when_empty", "verdict"), [(WhenEmpty.EXPECTED, "safe"), (WhenEmpty.UP_TO_AN_OPERATOR, "unknown")]
)
def test_a_stand_in_is_not_blamed_for_a_failover_that_it_cannot_make(real, when_empty, verdict):
    emptied(real, when_empty)
    assert (real.result().verdict, effects(real.result())) == (verdict, [])


def test_requests_that_fail_long_after_an_expected_gap_are_dropped(real):
    emptied(real, WhenEmpty.EXPECTED)
    real.wait(21)
    real.fail(WEB, 1)
    assert [(each.effect, each.failed_requests) for each in real.result().findings] == [(DROPPED, 20)]


def test_the_failover_of_the_users_own_images_is_measured(real):
    emptied(real, WhenEmpty.EXPECTED, own_images=True)
    assert "when it had no ready endpoint" in advice(real.result(), DROPPED)[0]


def test_requests_that_fail_in_a_switchover_are_dropped(real):
    emptied(real, WhenEmpty.OUTAGE, 1, relabelled=True)
    assert effects(real.result()) == [(DROPPED, WEB)]


def test_of_two_workloads_behind_a_service_the_one_that_stopped_is_blamed(real):
    real.served("web", "n1", "n2")
    canary = real.workload("web-canary", "n1", "n2")
    real.survey(canary, services=(WEB,))
    real.begin()
    real.evict(canary, 0)
    real.fail(WEB, 1)
    real.start(canary, 0, "n3")
    assert effects(real.result()) == [(DROPPED, "shop/web-canary")]


@pytest.mark.parametrize(
    ("sent", "explained"), [(-5.1, False), (-5, True), (5, True), (30, True), (30.1, False)]
)
def test_an_outage_explains_the_failures_around_it(real, sent, explained):
    db = real.served("db", "n1")
    real.begin()
    real.wait(7)
    real.events.append(Requested(real.now + sent, db.key, False, "refused"))
    real.move(db, 0, after=10)
    real.wait(30)
    result = real.result()
    assert effects(result) == [("outage", db.key), *([] if explained else [(DROPPED, db.key)])]
    assert advice(result)[0].endswith("1 request failed." if explained else "No request failed.")
    assert result.findings[0].failed_requests == explained


def test_a_load_balancer_does_not_catch_up_in_skipped_time(real):
    db = real.served("db", "n1")
    real.begin()
    real.move(db, 0)
    real.skip(90)
    real.fail(db.key, 1)
    assert effects(real.result()) == [("outage", db.key)]


def test_another_workloads_outage_explains_nothing(real, web):
    real.evict(real.workload("db", "n1"), 0)
    real.fail(WEB, 1)
    assert (DROPPED, WEB) in effects(real.result())


def test_outcomes_count_by_when_they_were_sent_and_not_by_when_they_came(real):
    web = real.served("web", "n1", "n2")
    real.fail(WEB, 0.5)
    real.fail(None, 0.5)
    real.begin()
    real.drop(web, 0, 1)
    real.fail(None, 2)
    real.wait(2)
    real.settle()
    outcomes = [each for each in real.events if isinstance(each, RequestOutcome)]
    random.Random(1).shuffle(outcomes)
    late = judge([*(each for each in real.events if not isinstance(each, RequestOutcome)), *outcomes])
    assert late == judge(real.events)
    assert (late.verdict, late.traffic[0].failed, late.api.failed, late.api.down_seconds) == (
        "disruptive",
        20,
        40,
        2,
    )


def test_traffic_after_the_end_changes_no_finding_and_no_duration(real, web):
    real.drop(web, 0, 1)
    real.settle()
    first = judge(real.events)
    real.wait(5)
    real.read(WEB)
    later = judge(real.events)
    assert (later.findings, later.duration_seconds, later.errors) == (first.findings, 3, ())
    assert len(set(later.findings)) == 1


def test_a_gap_spans_skipped_time_and_brief_recoveries(real, web):
    real.fail(None, 2)
    real.skip(60)
    real.fail(None, 1)
    real.wait(0.5)
    real.fail(None, 1)
    real.wait(1)
    real.fail(None, 3)
    real.wait(1)
    result = real.result(api_judged=True)
    assert result.api.down_seconds == 64.5 + 3
    assert [(each.effect, each.down_seconds) for each in result.findings] == [("api-outage", 64.5 + 3)]


def test_a_service_that_was_never_up_is_not_judged(real):
    real.served("web", "n1")
    real.served("idle", desired=1)
    real.answer("shop/idle", "refused")
    real.begin()
    real.wait(5)
    result = real.result()
    assert (result.verdict, result.traffic[0].judged, result.traffic[0].failed) == ("safe", False, 0)
    assert result.not_rehearsed == (
        "Service shop/idle answered no request to begin with (GET /: refused), "
        "so its traffic was not judged.",
    )


def test_ready_pods_that_did_not_answer_just_before_rule_out_safe(real):
    real.served("web", "n1")
    real.wait(5)
    real.answer(WEB, "HTTP 404")
    real.begin()
    real.wait(1)
    real.answer(WEB, "")
    real.wait(5)
    result = real.result()
    assert result.verdict == "unknown"
    assert "(GET /: HTTP 404), so its traffic was not judged, although it had ready pods" in result.headline


def test_a_service_that_is_probed_later_is_judged_from_its_first_answer(real, web):
    real.wait(1)
    late = real.served("late", "n1", "n2")
    real.settle()
    real.answer(late.key, "refused")
    real.wait(4)
    assert real.result().verdict == "unknown"
    real.answer(late.key, "")
    real.wait(2)
    assert (real.result().verdict, real.result().traffic[0].requests) == ("safe", 40)
    real.fail(late.key, 1)
    assert effects(real.result()) == [(DROPPED, late.key)]


def test_a_service_that_got_no_request_is_not_safe(real, web):
    real.now += 60
    assert real.result().errors == ("no request was sent to Service shop/web during the upgrade",)


def test_a_stall_rules_out_safe_but_no_finding(real):
    web = real.served("web", "n1", "n2")
    real.pause(ProberStalled, 9)
    real.begin()
    real.wait(1)
    assert real.result().verdict == "safe"
    real.pause(ProberStalled, 1.5)
    result = real.result()
    assert (result.verdict, result.unknown_seconds, result.traffic[0].unsent) == ("unknown", 1.5, 30)
    real.drop(web, 0, 1)
    assert real.result().verdict == "disruptive"
    assert warnings(real.result())["stalled"] == result.errors[0]


def test_a_stall_just_before_the_upgrade_excuses_no_failure(real):
    web = real.served("web", "n1", "n2")
    real.wait(1)
    real.pause(ProberStalled, 5)
    real.add(Began)
    real.now += 0.01
    real.drop(web, 0, 1)
    assert real.result().traffic[0].failed == 20


def test_the_timeline_shows_failures_stalls_and_skips(real, web):
    real.wait(1)
    real.drop(web, 0, 2)
    real.pause(ProberStalled, 3)
    real.skip(60)
    real.wait(1)
    real.settle()
    real.events.append(Probed(real.now + 4, True, "timeout"))
    drawn = timeline(real.events, judge([ControlPlaneIsSelfManaged(0), *real.events]))
    api, row = drawn.rows[0], drawn.rows[-1]
    assert (drawn.clock, drawn.skipped, drawn.duration) == ("mixed", ((8, 68),), 69)
    assert (row.section, row.name, row.summary, row.affected) == ("Traffic", WEB, "40 of 120 failed", True)
    assert [astuple(span)[:3] for span in row.spans] == [
        (0, 1, "up"),
        (1, 3, "failing"),
        (3, 5, "up"),
        (5, 8, "unknown"),
        (8, 69, "up"),
    ]
    assert [(span.state, span.end) for span in api.spans] == [
        ("up", 5),
        ("unknown", 8),
        ("up", 69),
        ("down", 69),
    ]
