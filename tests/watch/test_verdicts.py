"""The verdict of a watched upgrade: how it ended, what held it, and what was not seen."""

import json
from datetime import date

import pytest
from watch.histories import NEW, OLD, STRICT_BUDGET, WatchScript

from kube_rehearsal.checks.analysis.availability import availabilities
from kube_rehearsal.gate.judgement import gated
from kube_rehearsal.model.errors import Source
from kube_rehearsal.model.events import (
    EndpointsChanged,
    ForcedOut,
    PendingReason,
    ProberStalled,
    Refusal,
    WhenEmpty,
)
from kube_rehearsal.model.result import Ending
from kube_rehearsal.model.rules import Policy, WorkloadRule
from kube_rehearsal.model.watching import NodeLog, WatchEnding
from support.histories import advice, effects, warnings


def started(*nodes, **options):
    script = WatchScript(**options)
    web = script.workload("web", *(nodes or ("n1", "n2")))
    script.survey(web, services=("shop/web",))
    script.wait(1)
    script.begin()
    script.wait(10)
    return script, web


def finish(script):
    script.upgrade_everything()
    return script.end().result()


def failed_checks(result):
    return {each.claim: each.exceptions for each in result.watch.end_checks if each.holds is False}


def tolerating(result, seconds):
    rule = WorkloadRule(pattern="shop/*", source=Source("rehearsal.toml"), tolerated_seconds=seconds)
    return gated(result, Policy(rules=(rule,)), None, strict=False, today=date(2027, 1, 1))


def test_an_upgrade_that_harms_nothing_is_safe_and_says_what_was_not_seen():
    script, _ = started()
    script.upgrade_everything()
    script.wait(7200)
    result = script.end().record().result
    assert result.headline == "The upgrade finished, and no workload went down; 20 s went unseen."
    assert (result.verdict, result.not_rehearsed, result.orders) == ("safe", (), ())
    assert (result.duration_seconds, result.watch.watched_seconds) == (215, 7426)
    assert [each.holds for each in result.watch.end_checks] == [True] * 5
    assert result.watch.nodes[0] == NodeLog("n1", "workers", OLD, NEW, None, 31, 31, 96, None)
    assert json.loads(json.dumps(result.as_json()))["watch"]["unseen_seconds"] == 20


@pytest.mark.parametrize("to", ["1.33", "1.34", None])
def test_a_watch_that_saw_no_upgrade_is_never_safe(to):
    script, _ = started(to=to)
    script.empty("n1", to="n3")
    script.reboot("n1", version=OLD)
    result = script.end().result()
    assert (result.verdict, "saw no upgrade" in result.headline) == ("unknown", True)


def test_a_virtual_node_need_not_be_upgraded():
    script, _ = started()
    script.node("fargate-1", group="virtual-nodes", version="v1.31.0-eks-1")
    assert finish(script).verdict == "safe"


@pytest.mark.parametrize(("to", "verdict"), [("1.34", "safe"), (None, "safe"), ("1.34.2", "unknown")])
def test_nodes_may_be_on_another_patch_unless_one_is_stated(to, verdict):
    script, _ = started(to=to, nodes=("n1", "n2"))
    script.upgrade_api()
    for node, other in (("n1", "n2"), ("n2", "n1")):
        script.empty(node, to=other)
        script.reboot(node, version="v1.34.1-eks-0a0a0a")
    assert script.end().result().verdict == verdict


def test_an_unfinished_upgrade_is_unknown():
    script, _ = started()
    script.upgrade_api()
    script.upgrade_nodes("n1")
    result = script.end(WatchEnding.TIME_UP).result()
    assert result.errors == ("the watch ended before n2 and n3 had reached 1.34",)
    assert failed_checks(result) == {"Every node is on 1.34": ("n2", "n3")}


def test_nodes_on_the_target_do_not_make_up_for_the_api_server():
    script, _ = started()
    script.upgrade_nodes()
    assert list(failed_checks(result := script.end().result())) == ["The API server is on 1.34"]
    assert result.verdict == "unknown"


@pytest.mark.parametrize(
    ("state", "claim", "words"),
    [
        ({"cordoned": True}, "No node is cordoned", "kubectl uncordon n3"),
        ({"ready": False}, "Every node is ready", "kubectl describe node n3"),
    ],
)
def test_a_node_that_is_left_out_of_service_is_a_finding_once_all_else_is_over(state, claim, words):
    script, _ = started()
    script.upgrade_api()
    script.upgrade_nodes("n1", "n2")
    script.empty("n3", to="n1")
    script.node("n3", **{"version": NEW, "cordoned": False} | state)
    script.wait(30)
    early = script.interrupt().result()
    assert (early.verdict, early.findings, failed_checks(early)) == ("unknown", (), {claim: ("n3",)})
    script.settle()
    result = script.result()
    assert (result.verdict, effects(result)) == ("disruptive", [("stranded", "node/n3")])
    assert words in result.findings[0].fix


def test_a_workload_that_is_not_back_is_a_finding_only_once_all_has_settled():
    script, web = started()
    script.upgrade_everything()
    script.evict(web, 0)
    script.node(script.events[-1].node, cordoned=False)
    early = script.interrupt().result()
    assert (early.verdict, failed_checks(early)) == ("unknown", {"Every workload is back": ("shop/web",)})
    script.settle()
    assert effects(script.result()) == [("stranded", "shop/web")]


def test_pods_that_a_workload_gained_during_the_watch_must_come_back_too():
    script, web = started()
    script.scale(web, 3)
    script.start(web, 2, "n3")
    script.upgrade_api()
    script.upgrade_nodes("n1", "n2")
    script.evict(web, 2)
    script.hinder(web, PendingReason.QUOTA, "ResourceQuota compute refuses it")
    script.empty("n3", to="n1")
    script.reboot("n3")
    script.hinder(web, PendingReason.QUOTA, "ResourceQuota compute refuses it")
    assert "It ended with 2 of its 3 ready pods" in advice(script.end().result(), "stranded")[0]


def test_a_watch_that_began_late_says_so():
    script = WatchScript()
    script.node("n1", version=NEW)
    script.workload("web", "n2")
    script.begin()
    result = finish(script)
    assert result.verdict == "disruptive"
    assert result.headline.endswith("missed the start of the upgrade, as 1 of 3 nodes was on 1.34 already.")


@pytest.mark.parametrize("ending", ["interrupt", "kill"])
def test_findings_outlast_an_interruption_and_a_kill(ending):
    script = WatchScript()
    web, gateway = script.workload("web", "n1"), script.workload("gateway", "n1")
    script.begin()
    script.evict(web, 0)
    script.block(gateway, 0)
    script.wait(90)
    result = getattr(script, ending)().record().result
    assert effects(result) == [("blocked", "shop/gateway"), ("outage", "shop/web")]
    assert result.headline == "The upgrade was still blocked by shop/gateway when the watch ended."
    assert (result.verdict, result.errors, result.stopped_at) == ("blocked", (), "n1")
    outage = result.findings[1]
    assert (outage.for_good, outage.still_down, "come back" in outage.cause) == (False, True, False)
    assert tolerating(result, 600).findings[1].standing == "new"


def test_a_killed_watch_reports_a_drain_that_was_stuck_but_not_one_that_only_waited():
    for is_stuck, verdict in ((True, "blocked"), (False, "unknown")):
        script, web = started()
        script.drain("n1")
        script.hold(web, 0, is_stuck=is_stuck)
        assert script.kill().result().verdict == verdict


def test_a_killed_watch_is_never_safe():
    script, _ = started()
    script.upgrade_everything()
    result = script.kill().result()
    assert (result.verdict, result.watch.ended_by) == ("unknown", None)
    assert {each.holds for each in result.watch.end_checks} == {None}


def test_a_blocker_that_was_freed_is_still_a_finding():
    script, web = started()
    script.drain("n1")
    script.block(web, 0)
    script.wait(240)
    script.free(web, 0)
    result = finish(script)
    assert result.headline.startswith("The upgrade finished, but was blocked by shop/web for 4 min;")
    assert [each.after_seconds for each in result.holds] == [240]
    cause = advice(result, "blocked")[0]
    assert "It held the drain of n1 for 4 min, and then the upgrade went on. The refusal is inferred" in cause
    assert (result.verdict, result.stopped_at, "drain-held" in warnings(result)) == ("blocked", None, False)


def test_a_blocker_that_was_forced_out_or_given_up_on_says_so():
    script, web = started()
    script.drain("n1")
    script.block(web, 0)
    script.wait(60)
    fields = {"budgets": (STRICT_BUDGET,), "by": "Someone", "ending": Ending.DELETED, "waited": 60}
    script.add(ForcedOut, "shop/web-0", web, "n1", Refusal.BUDGET, **fields)
    script.free(web, 0)
    assert "for 1 min, until the pod was removed by force" in advice(finish(script), "blocked")[0]

    script, web = started()
    script.drain("n1")
    script.block(web, 0, by="EKS", ending=Ending.FAILED)
    script.wait(900)
    script.free(web, 0, was_given_up=True)
    result = script.end().result()
    assert result.headline == "The upgrade was blocked by shop/web for 15 min, and was not seen to finish."
    assert "and then that drain was given up" in advice(result, "blocked")[0]


@pytest.mark.parametrize(
    ("is_stuck", "seconds", "words"), [(True, 20, "for 20 s"), (False, 180, "for 3 min"), (False, 20, None)]
)
def test_a_hold_that_cleared_by_itself_is_a_warning_if_it_was_stuck_or_long(is_stuck, seconds, words):
    script, web = started()
    script.drain("n1")
    script.hold(web, 0, is_stuck=is_stuck)
    script.wait(seconds)
    script.free(web, 0)
    result = finish(script)
    assert (result.verdict, len(result.watch.holds)) == ("safe", int(bool(words)))
    assert words in warnings(result)["drain-held"] if words else "drain-held" not in warnings(result)


def replace_unseen(script, workload, *numbers):
    script.lose_contact(30)
    for number in numbers:
        script.start(workload, number + 10, "n3")
        script.delete(workload, number)


@pytest.mark.parametrize(("replaced", "verdict", "unseen"), [((0,), "safe", 0), ((0, 1), "unknown", 30)])
def test_a_gap_matters_only_if_too_few_pods_stayed_ready(replaced, verdict, unseen):
    script, web = started()
    replace_unseen(script, web, *replaced)
    script.regain_contact({web: 2 - len(replaced)})
    script.wait(1)
    result, avail = finish(script), availabilities(script.events)[web]
    assert (result.verdict, avail.unseen_seconds, avail.lowest_possible) == (
        verdict,
        unseen,
        2 - len(replaced),
    )
    assert result.workloads[0].unseen_seconds == unseen
    assert verdict == "safe" or result.errors[0].startswith("shop/web may have been down in 30 s")


def test_a_gap_is_judged_against_min_ready():
    script = WatchScript()
    web = script.workload("web", "n1", "n2", "n3", floor=2)
    script.begin()
    replace_unseen(script, web, 0, 1)
    script.regain_contact({web: 1})
    assert "only 1 of its pods is known to have stayed ready" in warnings(finish(script))["unseen"]


def test_a_workload_that_was_deleted_in_a_gap_is_not_in_doubt():
    script = WatchScript()
    script.workload("web", "n1", "n2")
    old, agent = script.workload("old", "n1"), script.workload("agent", "n1", kind="DaemonSet")
    script.begin()
    script.lose_contact(30)
    script.scale(old, 0)
    script.delete(old, 0)
    script.regain_contact({old: 0, agent: 0})
    assert finish(script).verdict == "safe"


@pytest.mark.parametrize(
    ("meaning", "verdict"), [(WhenEmpty.OUTAGE, "unknown"), (WhenEmpty.EXPECTED, "safe")]
)
def test_a_service_in_doubt_matters_if_its_emptiness_would_be_an_outage(meaning, verdict):
    script, web = started()
    script.add(EndpointsChanged, "shop/web", 1, meaning)
    replace_unseen(script, web, 0)
    script.regain_contact({web: 1}, services_in_doubt=("shop/web",))
    assert finish(script).verdict == verdict


@pytest.mark.parametrize("is_killed", [False, True])
def test_an_open_ended_gap_is_unknown(is_killed):
    script, web = started()
    script.upgrade_everything()
    script.lose_contact(45)
    if not is_killed:
        script.regain_contact(is_open_ended=True)
    result = (script.kill() if is_killed else script.interrupt()).result()
    assert (result.verdict, result.watch.unseen_seconds) == ("unknown", 65)
    assert {each.holds for each in result.watch.end_checks} == {None}
    assert availabilities(script.events)[web].lowest_possible == 0


def test_an_outage_that_begins_in_a_gap_is_not_taken_for_short():
    script, web = started("n1")
    script.lose_contact(100)
    script.delete(web, 0)
    script.regain_contact({web: 0})
    script.wait(5)
    script.start(web, 0, "n1")
    result = script.interrupt().result()
    [outage] = result.findings
    assert (outage.down_seconds, outage.unseen_seconds, "unseen" in warnings(result)) == (5, 100, False)
    assert "was lost on n1 while the cluster was not seen. Its length is only partly known" in outage.cause
    assert (
        tolerating(result, 60).findings[0].note == "Not known to be within the tolerated downtime of 1 min."
    )
    assert tolerating(result, 105).findings[0].standing == "tolerated"


@pytest.mark.parametrize(("seen_between", "unseen", "standing"), [(0, 102, "new"), (10, 2, "tolerated")])
def test_two_gaps_with_nothing_seen_between_them_count_as_one(seen_between, unseen, standing):
    script, web = started("n1")
    script.lose_contact(100)
    script.regain_contact()
    script.wait(seen_between)
    script.lose_contact(2)
    script.delete(web, 0)
    script.regain_contact({web: 0})
    script.wait(5)
    script.start(web, 0, "n1")
    [outage] = tolerating(script.interrupt().result(), 60).findings
    assert (outage.unseen_seconds, outage.standing) == (unseen, standing)


def test_an_outage_that_ends_in_a_gap_is_partly_known_and_one_beside_it_is_not():
    for is_back_before, unseen in ((False, 30), (True, 0)):
        script, web = started("n1")
        script.evict(web, 0)
        script.wait(5)
        if is_back_before:
            script.start(web, 0, "n2")
        script.lose_contact(30)
        if not is_back_before:
            script.start(web, 0, "n2")
        script.regain_contact()
        assert script.interrupt().result().findings[0].unseen_seconds == unseen


def test_only_the_upgrade_of_a_self_managed_api_server_is_an_outage():
    script, _ = started(self_managed=True)
    script.fail(None, 120, "timeout")
    script.wait(10)
    [outage] = finish(script).findings
    assert (outage.effect, outage.down_seconds) == ("api-outage", 20)

    script, _ = started(self_managed=True)
    script.fail(None, 120, "timeout")
    script.upgrade_api(down=0)
    script.upgrade_nodes()
    result = script.end().result()
    assert (result.verdict, "own network" in warnings(result)["api-down"]) == ("safe", True)


def test_the_downtime_of_a_managed_api_is_only_reported():
    result = finish(started()[0])
    assert (result.findings, result.api.judged, result.api.down_seconds) == ((), False, 20)


def probed(name, error=""):
    script = WatchScript()
    web = script.workload("web", "n1", "n2")
    script.survey(web, services=("shop/web",))
    script.probe(name, error=error)
    script.wait(1)
    script.begin()
    script.wait(5)
    return script, web


def test_failed_requests_of_a_probe_are_a_finding_under_its_name():
    script, web = probed("front")
    script.evict(web, 0)
    script.fail("front", 3)
    script.start(web, 0, "n3")
    result = finish(script)
    assert effects(result) == [("dropped-requests", "front")]
    assert result.findings[0].cause == (
        "3 requests for GET https://shop.example/healthz failed (HTTP 502: 3), for 3 s. At about that time, "
        "pods of shop/web were evicted."
    )
    assert not result.traffic[0].still_failing


def test_a_probe_that_is_named_after_a_service_is_traced_to_its_pods():
    script, web = probed("shop/web")
    script.evict(web, 0)
    script.fail("shop/web", 3)
    script.start(web, 0, "n3")
    assert "when web-0 began terminating on n1" in advice(finish(script), "dropped-requests")[0]


def test_a_probe_that_always_answers_stays_safe():
    assert "and none of 221 requests failed" in finish(probed("front")[0]).headline


def test_a_probe_that_never_answered_does_not_pass():
    result = finish(probed("front", "DNS error")[0])
    assert result.errors[0].startswith("--probe front (GET https://shop.example/healthz: DNS error) never")


@pytest.mark.parametrize(("is_late", "verdict"), [(True, "unknown"), (False, "safe")])
def test_a_probe_must_answer_before_the_upgrade_begins(is_late, verdict):
    script, _ = probed("front", "refused")
    if is_late:
        script.upgrade_api()
    script.fail("front", 1)
    script.wait(3)
    assert finish(script).verdict == verdict


@pytest.mark.parametrize(("is_during", "verdict"), [(True, "unknown"), (False, "safe")])
def test_a_stalled_probe_matters_only_during_the_upgrade(is_during, verdict):
    script, _ = probed("front")
    script.add(ProberStalled, 10)
    script.wait(0 if is_during else 60)
    result = finish(script)
    assert (result.verdict, result.traffic[0].unsent) == (verdict, 10)
    assert "run it again" not in result.headline
