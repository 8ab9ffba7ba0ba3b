"""A watched upgrade beside its rehearsal: findings, durations, the time left and their wording."""

from dataclasses import replace
from pathlib import Path

import pytest
from watch.histories import OLD, WatchScript

from kube_rehearsal.checks.against_rehearsal.prediction import prediction_of
from kube_rehearsal.checks.against_rehearsal.time_left import Progress, progress_against
from kube_rehearsal.history.record import RunFacts
from kube_rehearsal.history.record_file import read_record, write_history
from kube_rehearsal.model.prediction import StageTime
from kube_rehearsal.model.result import Effect, Finding, Happens, Tried, Verdict
from kube_rehearsal.report.comparison import comparison_line, comparison_sections

RELEASED = Path(__file__).parents[1] / "released/ee04d7d/last-night/history.jsonl.gz"
NODES = ("workers-1", "workers-2", "workers-3")


@pytest.fixture(scope="module")
def rehearsed():
    """Three nodes were upgraded in place, and shop/mailer was down for 20 s."""
    prediction = prediction_of(read_record(RELEASED), "last-night")
    stages = tuple(replace(each, minor=34) for each in prediction.stages)
    return replace(prediction, stages=stages, is_self_managed=True)


def test_a_released_history_gives_the_prediction_of_its_slowest_seed():
    prediction = prediction_of(read_record(RELEASED), "last-night")
    assert (prediction.verdict, prediction.seconds) == ("disruptive", 296)
    assert prediction.stages == (StageTime(None, 31, 90), StageTime("workers", 31, 206))
    assert (prediction.seconds_to_first_drain, prediction.nodes_done_after) == (90, (62, 124, 206))
    assert prediction.cluster.groups == {"workers": NODES}
    assert prediction.cluster.workloads["shop/web"].budgets == ("web (maxUnavailable: 1)",)
    assert prediction.start_seconds == {"shop/mailer": 20, "shop/web": 20}
    assert (prediction.is_self_managed, prediction.control_plane_nodes) == (False, 1)


def test_a_blocked_rehearsal_predicts_no_duration():
    record = read_record(RELEASED)
    prediction = prediction_of(replace(record, result=replace(record.result, verdict=Verdict.BLOCKED)), "x")
    assert (prediction.seconds, prediction.nodes_done_after) == (None, ())


def watching(mailers=("workers-2",), nodes=NODES, **others):
    script = WatchScript(nodes=nodes)
    script.workload("web", *NODES)
    script.mailer = script.workload("mailer", *mailers) if mailers else None
    for name, on in others.items():
        script.workload(name, on)
    script.begin()
    return script


def upgraded(script):
    script.wait(500)
    script.upgrade_api(down=20)
    script.wait(40)
    script.upgrade_nodes()
    script.wait(300)
    return script.end()


def result_of(script, prediction):
    return script.record(RunFacts(prediction=prediction)).result


def notes(script, prediction):
    compared = result_of(script, prediction).watch.against_rehearsal
    return {(each.match, each.effect, each.workload): each.note for each in compared.findings}


def durations(script, prediction):
    compared = result_of(script, prediction).watch.against_rehearsal
    return {each.what: (each.predicted_seconds, each.seen_seconds, each.note) for each in compared.durations}


def test_each_finding_is_in_one_of_three_classes_and_the_surprises_come_first(rehearsed):
    removed = Finding(Effect.REMOVED_API, "shop/web", "", "")
    prediction = replace(rehearsed, findings=(removed, *rehearsed.findings))
    assert list(notes(upgraded(watching(cart="workers-1")), prediction).items()) == [
        (("seen and not predicted", "outage", "shop/cart"), "It was not in the rehearsal."),
        (("predicted and seen", "outage", "shop/mailer"), None),
        (
            ("predicted and not seen", "removed-api", "shop/web"),
            "A watch cannot see which APIs the manifests and Helm releases use.",
        ),
    ]


def why_not_seen(script, prediction):
    return notes(script, prediction)["predicted and not seen", "outage", "shop/mailer"]


def test_a_finding_that_was_not_seen_has_its_reason(rehearsed):
    assert why_not_seen(upgraded(watching(mailers=())), rehearsed) == "It is not in the cluster."
    assert why_not_seen(upgraded(watching(mailers=NODES[:2])), rehearsed) == (
        "It has changed since the rehearsal: shop/mailer has 2 replicas and had 1."
    )
    early = watching()
    early.upgrade_api()
    early.upgrade_nodes("workers-1")
    assert why_not_seen(early.interrupt(), rehearsed) == (
        "It did not go through the whole upgrade while it was watched."
    )


def test_an_outage_that_may_have_fallen_in_unseen_time_says_so(rehearsed):
    script = watching()
    script.lose_contact(100)
    script.start(script.mailer, 1, "workers-1")
    script.delete(script.mailer, 0)
    script.regain_contact({script.mailer: 0})
    assert "while the cluster was not seen" in why_not_seen(script.end(), rehearsed)


def test_a_finding_that_needs_bad_luck_or_requests_says_so(rehearsed):
    luck = {"happens": Happens.WITH_BAD_LUCK, "luck": "if n2 is drained right after n1"}
    findings = (
        Finding(Effect.OUTAGE, "shop/web", "", "", **luck),
        Finding(Effect.DROPPED_REQUESTS, "shop/web", "", ""),
    )
    found = notes(upgraded(watching()), replace(rehearsed, findings=findings))
    assert [note for (_, _, workload), note in found.items() if workload == "shop/web"] == [
        "It was predicted only if n2 is drained right after n1.",
        "A watch sends no requests without --probe.",
    ]


@pytest.mark.parametrize(
    ("fields", "note"),
    [
        ({"cut_workloads": ("shop/mailer",)}, "--focus cut it from the rehearsal."),
        (
            {"questions": {"shop/mailer": ("failover",)}},
            "The rehearsal had an open question about it: failover.",
        ),
        ({"untried": {"shop/mailer": Tried.NO}}, "It did not go through the whole upgrade in the rehearsal."),
        ({"warnings": {"shop/mailer": ("empty-dir", "no-budget")}}, "The rehearsal warned of it: no-budget."),
        ({}, None),
    ],
)
def test_a_finding_that_was_not_predicted_has_a_reason_only_if_one_is_known(rehearsed, fields, note):
    found = notes(upgraded(watching()), replace(rehearsed, findings=(), **fields))
    assert found == {("seen and not predicted", "outage", "shop/mailer"): note}


def test_pods_that_started_much_slower_than_rehearsed_are_pointed_out(rehearsed):
    script = watching()
    script.evict(script.mailer, 0)
    script.start(script.mailer, 1, "workers-1", ready=False)
    script.wait(95)
    script.change(script.mailer, 1, ready=True)
    assert notes(script.end(), rehearsed)["predicted and seen", "outage", "shop/mailer"] == (
        "Its pods took 1 min 35 s to start, and 20 s in the rehearsal."
    )


def test_the_durations_leave_out_the_waits_before_and_after_the_upgrade(rehearsed):
    found = durations(upgraded(watching()), rehearsed)
    nodes = found["Node group workers"][1]
    assert 3 * 60 < nodes < 4 * 60
    assert found == {
        "The whole upgrade": (296, 60 + nodes, None),
        "The control plane": (90, 60, None),
        "Node group workers": (206, nodes, None),
        "Outage of shop/mailer": (20, 5, None),
    }


def test_a_node_that_an_autoscaler_drained_long_before_does_not_lengthen_a_stage(rehearsed):
    script = watching(nodes=(*NODES, "spare"))
    script.drain("spare")
    script.remove("spare")
    script.wait(1000)
    found, plain = durations(upgraded(script), rehearsed), durations(upgraded(watching()), rehearsed)
    assert {what: row[:2] for what, row in found.items()} == {what: row[:2] for what, row in plain.items()}


def test_durations_that_do_not_cover_the_same_work_say_so(rehearsed):
    managed = durations(upgraded(watching()), replace(rehearsed, is_self_managed=False))
    assert "cannot see when the control plane's upgrade began" in managed["The whole upgrade"][2]
    assert managed["The control plane"][2] == managed["The whole upgrade"][2]
    assert managed["Node group workers"][2] is None
    grown = durations(upgraded(watching(nodes=(*NODES, "workers-4"))), rehearsed)
    assert grown["Node group workers"][2] == "Its size was 3 in the rehearsal, and 4 when the watch began."
    assert grown["The whole upgrade"][2] is not None
    early = watching()
    early.upgrade_api()
    early.upgrade_nodes("workers-1")
    found = durations(early.interrupt(), rehearsed)
    assert (
        found["The whole upgrade"][2]
        == found["Node group workers"][2]
        == "It had not finished when the watch ended."
    )
    idle = watching()
    idle.node("workers-1", version=OLD)
    assert durations(idle.end(), rehearsed)["The whole upgrade"] == (296, None, "No upgrade was seen.")


def test_a_stored_watch_keeps_its_prediction(rehearsed, tmp_path):
    record = upgraded(watching()).record(RunFacts(prediction=rehearsed))
    write_history(tmp_path / "history.jsonl.gz", record)
    stored = read_record(tmp_path / "history.jsonl.gz")
    assert (stored.facts.prediction, stored.result) == (rehearsed, record.result)


def test_the_reports_get_a_sentence_and_three_tables(rehearsed):
    result = result_of(upgraded(watching(cart="workers-1")), rehearsed)
    assert comparison_line(result) == (
        "The rehearsal in last-night had the verdict disruptive. "
        "Of 2 findings, 1 was predicted and seen and 1 was seen and not predicted."
    )
    findings, times, timings = (each.table for each in comparison_sections(result))
    assert findings[1][0] == ["seen and not predicted", "outage", "shop/cart", "It was not in the rehearsal."]
    assert times[0] == ["What", "Rehearsed", "Real", "Difference"]
    assert ["The control plane", "1 min 30 s", "1 min", "30 s shorter"] in times[1]
    assert ["api-restart", "20 s", "1"] in timings[1]


def test_without_a_rehearsal_there_are_only_the_timings():
    result = result_of(upgraded(watching()), None)
    assert [each.heading for each in comparison_sections(result)] == ["Measured timings"]
    assert comparison_line(result) == ""


@pytest.fixture
def steady(rehearsed):
    return replace(rehearsed, nodes_done_after=(100, 200, 300, 400))


@pytest.mark.parametrize(
    ("now", "done_at", "nodes_left", "behind", "left"),
    [
        (1030, [], 4, 0, 370),
        (1200, [1100, 1200], 2, 0, 200),
        (1120, [1050, 1100], 2, -100, 80),
        (1400, [1200, 1400], 2, 200, 400),
        # The third node is stuck: the upgrade falls behind, and the time left stands still.
        (1900, [1100, 1200], 2, 600, 110),
        # The watch began with two nodes left, and then the cluster has twice the nodes.
        (1100, [1100], 1, 0, 100),
        (1100, [1100], 7, 0, 700),
        (5000, [1100, 1200, 1300, 1450], 0, 50, 0),
    ],
)
def test_progress_follows_the_rehearsal_at_the_real_pace(steady, now, done_at, nodes_left, behind, left):
    progress = progress_against(steady, now=now, first_drain_at=1000, done_at=done_at, nodes_left=nodes_left)
    assert progress == Progress(behind, left)


def test_before_the_first_drain_the_time_left_is_the_rehearsals(steady):
    idle = {"now": 50, "first_drain_at": None, "done_at": [], "nodes_left": 4}
    assert progress_against(steady, **idle, is_control_plane_done=False) == Progress(None, 490)
    assert progress_against(None, **idle) == Progress()


def test_without_a_rehearsal_of_the_same_nodes_the_pace_alone_gives_the_time_left(steady):
    for prediction in (None, replace(steady, has_made_up_nodes=True), replace(steady, nodes_done_after=())):
        under_way = {"now": 130, "first_drain_at": 0, "nodes_left": 3}
        assert progress_against(prediction, **under_way, done_at=[]) == Progress()
        assert progress_against(prediction, **under_way, done_at=[60, 120]) == Progress(None, 170)


def test_progress_is_worded_roughly():
    assert Progress(-131, 47).against_rehearsal == "2 min ahead of the rehearsal"
    assert Progress(4, 47).against_rehearsal == "on pace with the rehearsal"
    assert (Progress(4, 47).time_left, Progress().time_left) == ("about 45 s left", "")


def test_an_outage_that_had_not_ended_is_not_set_against_the_rehearsed_one(rehearsed):
    script = watching()
    script.upgrade_api()
    script.evict(script.mailer, 0)
    script.wait(3)
    row = durations(script.interrupt(), rehearsed)["Outage of shop/mailer"]
    assert row == (20, 3, "It had not ended when the watch did.")


@pytest.mark.parametrize("unseen", ["workers-1", "workers-3"])
def test_a_duration_whose_end_was_not_seen_is_not_set_against_the_rehearsed_one(rehearsed, unseen):
    script = watching(mailers=("workers-3",))
    script.upgrade_api()
    for node in NODES:
        if node == unseen:
            script.lose_contact(600)
            script.upgrade_nodes(node)
            script.regain_contact({script.mailer: 0} if node == "workers-3" else {})
        else:
            script.upgrade_nodes(node)
    found = durations(script.end(), rehearsed)
    noted = {what for what, row in found.items() if "was not seen" in (row[2] or "")}
    # The pause before the first drain belongs to the control plane.
    at_the_start = {"The control plane", "Node group workers"}
    at_the_end = {"The whole upgrade", "Node group workers", "Outage of shop/mailer"}
    assert noted == (at_the_end if unseen == "workers-3" else at_the_start)


def test_a_watch_that_began_in_the_first_drain_is_not_taken_for_a_faster_upgrade(rehearsed):
    script = WatchScript(nodes=NODES)
    script.node("workers-1", cordoned=True)
    script.workload("web", *NODES)
    script.begin()
    found = durations(upgraded(script), rehearsed)
    assert "under way when the watch began" in found["Node group workers"][2]


@pytest.mark.parametrize(("name", "note"), [("shop/web", None), ("front", "No --probe was named shop/web.")])
def test_dropped_requests_are_compared_if_a_probe_has_the_name_of_their_service(rehearsed, name, note):
    dropped = Finding(Effect.DROPPED_REQUESTS, "shop/web", "", "", service="shop/web")
    script = watching(mailers=())
    script.probe(name)
    found = notes(upgraded(script), replace(rehearsed, findings=(dropped,)))
    assert found == {("predicted and not seen", "dropped-requests", "shop/web"): note}
