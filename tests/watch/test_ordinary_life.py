"""What a real cluster does by itself raises no alarm, and the like harm from an upgrade still does."""

from dataclasses import replace

import pytest
from watch.histories import NEW, OLD, STRICT_BUDGET, WatchScript

from kube_rehearsal.model.events import EndpointsChanged, JobFailed, Refusal, WhenEmpty, WorkloadChanged
from kube_rehearsal.model.known_images import ImageFacts
from support.histories import advice, effects, warnings


@pytest.fixture
def script():
    script = WatchScript()
    script.workload("web", "n1", "n2")
    return script


def finish(script):
    script.upgrade_everything()
    return script.end().result()


def uncounted(script, name, *nodes, kind):
    """A workload that has no replica count."""
    workload = script.workload(name, *nodes, kind=kind)
    script.add(WorkloadChanged, workload, None)
    return workload


def crash(script, workload, number, *, after=5):
    script.change(workload, number, ready=True)
    script.wait(after)
    script.change(workload, number, ready=False)
    script.wait(60)


def test_a_rollout_is_an_outage_that_no_drain_is_blamed_for(script):
    api = script.workload("api", "n3")
    script.begin()
    script.delete(api, 0)
    script.wait(8)
    script.scale(api, 2)
    script.start(api, 0, "n3")
    script.start(api, 1, "n2")
    script.wait(3600)
    assert advice(finish(script))[0] == (
        "Its only ready pod, api-0, was deleted on n3 without an eviction. That node was not being drained, "
        "so a rollout or someone else deleted the pod. That was before the first sign of the upgrade."
    )


@pytest.mark.parametrize(("lag", "verdict"), [(0, "safe"), (2, "safe"), (60, "disruptive")])
def test_a_deleted_workload_has_no_outage_even_if_its_pods_are_seen_to_go_first(script, lag, verdict):
    old = script.workload("old", "n1")
    script.survey(old, services=("shop/old",), image=ImageFacts(may_be_data=("emptyDir x",)))
    script.add(EndpointsChanged, "shop/old", 1)
    script.begin()
    script.change(old, 0, ready=False, terminating=True)
    script.add(EndpointsChanged, "shop/old", 0)
    script.wait(lag)
    script.scale(old, 0)
    script.change(old, 0, gone=True)
    result = finish(script)
    assert (result.verdict, result.open_questions) == (verdict, ())


def test_pods_are_autoscaled(script):
    api = script.workload("api", "n1", "n2", "n3", "n3")
    script.begin()
    script.scale(api, 2)
    script.delete(api, 2)
    script.delete(api, 3)
    script.upgrade_everything()
    script.scale(api, 6)
    script.start(api, 4, "n1", ready=False)
    result = script.interrupt().result()
    assert (result.verdict, "not-ready-before" in warnings(result)) == ("safe", False)


@pytest.mark.parametrize(("is_evicted", "found"), [(False, []), (True, [("stranded", "shop/api")])])
def test_an_operator_may_scale_its_pods_down(script, is_evicted, found):
    api = uncounted(script, "api", "n1", "n2", "n3", kind="Rollout")
    script.begin()
    (script.evict if is_evicted else script.delete)(api, 2)
    assert effects(finish(script)) == found


def test_an_operator_that_replaces_its_only_pod_has_an_outage(script):
    api = uncounted(script, "api", "n1", kind="Rollout")
    script.begin()
    script.delete(api, 0)
    script.wait(20)
    script.start(api, 1, "n1")
    assert effects(script.interrupt().result()) == [("outage", "shop/api")]


def test_a_newly_deployed_workload_is_judged_once_it_is_up(script):
    script.begin()
    script.workload("new", "n1", "n2")
    broken = script.workload("broken", "n3", ready=False)
    crash(script, broken, 0)
    script.delete(broken, 0)
    script.scale(broken, 0)
    assert finish(script).verdict == "safe"
    script.events[-2:] = []
    script.move(script.workload("single", "n1"), 0)
    script.node("n1", cordoned=False)
    assert effects(script.end().result()) == [("outage", "shop/single")]


@pytest.mark.parametrize("is_ready_at_first", [False, True])
def test_a_crash_loop_from_before_is_a_warning(script, is_ready_at_first):
    api = script.workload("api", "n3", ready=is_ready_at_first)
    script.survey(api, services=("shop/api",))
    script.begin()
    for _ in range(3):
        script.change(api, 0, ready=True)
        script.add(EndpointsChanged, "shop/api", 1)
        script.wait(5)
        script.change(api, 0, ready=False)
        script.add(EndpointsChanged, "shop/api", 0)
        script.wait(60)
    script.upgrade_api()
    script.evict(api, 0)
    script.start(api, 1, "n1", ready=False)
    crash(script, api, 1)
    script.evict(api, 1)
    script.upgrade_nodes()
    result = script.end().result()
    assert result.verdict == "safe"
    assert any("after they got ready 4 times" in each.message for each in result.warnings)


def test_a_crash_loop_that_begins_in_the_upgrade_is_an_outage(script):
    api = script.workload("api", "n3")
    script.begin()
    script.upgrade_api()
    for _ in range(3):
        crash(script, api, 0)
    assert effects(script.interrupt().result()) == [("outage", "shop/api")]


def test_a_failing_pod_does_not_excuse_its_healthy_peer(script):
    api = script.workload("api", "n1", desired=2)
    script.start(api, 1, "n2", ready=False)
    script.begin()
    script.upgrade_api()
    crash(script, api, 0)
    assert effects(script.interrupt().result()) == [("outage", "shop/api")]


def test_a_pod_that_was_only_starting_counts_once_it_has_run_for_a_while(script):
    api = script.workload("api", "n1", ready=False)
    script.begin()
    crash(script, api, 0, after=900)
    assert effects(script.interrupt().result()) == [("outage", "shop/api")]


@pytest.mark.parametrize(("is_evicted", "found"), [(False, []), (True, [("job-failed", "shop/report")])])
@pytest.mark.parametrize("settled", [True, False])
def test_jobs_finish_and_fail_by_themselves(script, is_evicted, found, settled):
    done = uncounted(script, "backup", "n1", kind="Job")
    script.begin()
    script.change(done, 0, ready=False)
    report = uncounted(script, "report", "n2", kind="Job")
    script.evict(report, 0) if is_evicted else script.change(report, 0, ready=False)
    script.add(JobFailed, report, "BackoffLimitExceeded", 0)
    script.upgrade_everything()
    result = script.end(settled=settled).result()
    assert (effects(result), result.errors) == (found, ())
    assert result.watch.nodes[0].drained is not None


@pytest.mark.parametrize(("is_replaced", "verdict"), [(False, "safe"), (True, "disruptive")])
def test_a_daemon_set_goes_with_the_last_node_of_a_group_that_is_scaled_away(script, is_replaced, verdict):
    script.node("gpu-1", group="gpu", version=OLD)
    driver = uncounted(script, "driver", "gpu-1", kind="DaemonSet")
    script.survey(driver, services=("shop/driver",))
    script.add(EndpointsChanged, "shop/driver", 1)
    script.begin()
    script.upgrade_api()
    if is_replaced:
        script.join("gpu-2", group="gpu")
    script.remove("gpu-1")
    script.change(driver, 0, ready=False)
    script.add(EndpointsChanged, "shop/driver", 0)
    script.upgrade_nodes()
    result = script.end().result()
    assert (result.verdict, len(result.findings)) == (verdict, 2 * is_replaced)
    assert result.watch.end_checks[-1].exceptions == ("shop/driver",) * is_replaced


def test_a_daemon_set_is_deleted(script):
    agent = uncounted(script, "agent", "n1", "n2", kind="DaemonSet")
    script.begin()
    script.scale(agent, 0)
    script.delete(agent, 0)
    script.delete(agent, 1)
    assert finish(script).verdict == "safe"


def test_a_daemon_set_that_is_not_ready_again_is_not_back(script):
    agent = uncounted(script, "agent", "n1", "n2", kind="DaemonSet")
    script.begin()
    script.upgrade_everything()
    script.change(agent, 0, ready=False)
    assert script.interrupt().result().errors == ("the watch ended before shop/agent was back in service",)
    script.settle()
    assert effects(script.result()) == [("stranded", "shop/agent")]


def test_nodes_are_being_autoscaled_when_the_watch_ends(script):
    agent = uncounted(script, "agent", "n1", kind="DaemonSet")
    script.begin()
    script.upgrade_everything()
    script.wait(3600)
    script.node("n4", version=NEW, ready=False)
    script.start(agent, 1, "n4", ready=False)
    script.empty("n3", to="n1")
    result = script.end().result()
    assert (result.verdict, {each.holds for each in result.watch.end_checks}) == ("safe", {True})


def test_a_mirror_pod_restarts_and_goes_with_its_node(script):
    proxy = uncounted(script, "edge/proxy-n3", "n3", kind="StaticPod")
    script.begin()
    script.upgrade_api()
    script.delete(proxy, 0)
    script.start(proxy, 0, "n3")
    script.join("n4")
    script.remove("n3")
    script.delete(proxy, 0)
    script.upgrade_nodes()
    assert script.end().result().verdict == "safe"


@pytest.mark.parametrize("unseals", [None, False])
def test_a_vault_that_is_seen_to_get_ready_raises_no_question(script, unseals):
    vault = script.workload("vault", "n1", "n2", kind="StatefulSet")
    script.survey(vault, image=ImageFacts(program="Vault", unseals=unseals))
    script.begin()
    assert finish(script).verdict == "safe"


def test_files_that_may_be_data_are_a_question_and_known_data_is_a_finding(script):
    for name, facts in (("cache", "may_be_data"), ("db", "data")):
        workload = script.workload(name, "n1", "n2")
        script.survey(workload, image=ImageFacts(**{facts: ("emptyDir x",)}))
    script.begin()
    result = finish(script)
    [question] = result.open_questions
    assert (effects(result), question.identity) == ([("data-loss", "shop/db")], ("data-volume", "shop/cache"))
    assert "What it wrote to emptyDir x was deleted with its pod" in question.fact


@pytest.mark.parametrize(("may_be_data", "verdict"), [(("emptyDir x",), "unknown"), ((), "safe")])
def test_lost_files_that_may_have_been_data_rule_out_safe(script, may_be_data, verdict):
    script.survey(script.workload("cache", "n1", "n2"), image=ImageFacts(may_be_data=may_be_data))
    script.begin()
    assert finish(script).verdict == verdict


@pytest.mark.parametrize(("seconds", "found"), [(1, []), (20, [("outage", "shop/db")])])
def test_an_operators_failover_is_judged_by_what_was_seen(script, seconds, found):
    db = script.workload("db", "n1", "n2", kind="Cluster")
    script.survey(db, services=("shop/db-rw",))
    script.add(EndpointsChanged, "shop/db-rw", 1, WhenEmpty.UP_TO_AN_OPERATOR)
    script.begin()
    script.add(EndpointsChanged, "shop/db-rw", 0, WhenEmpty.UP_TO_AN_OPERATOR, relabelled=True)
    script.wait(seconds)
    script.add(EndpointsChanged, "shop/db-rw", 1, WhenEmpty.UP_TO_AN_OPERATOR, relabelled=True)
    result = finish(script)
    assert (effects(result), result.open_questions, result.errors) == (found, (), ())


@pytest.mark.parametrize("refusal", [Refusal.BUDGET, Refusal.NO_CONTROLLER])
def test_an_operators_budget_or_a_bare_pod_that_was_seen_to_block_leaves_nothing_open(script, refusal):
    db = script.workload("db", "n1", "n2", kind="Cluster")
    script.begin()
    script.drain("n1")
    script.block(db, 0, refusal, budgets=(replace(STRICT_BUDGET, depends_on="Acme"),))
    script.free(db, 0)
    result = finish(script)
    assert (effects(result), result.open_questions) == ([("blocked", "shop/db")], ())
    assert (result.not_rehearsed, "undrained" in warnings(result)) == ((), False)


@pytest.mark.parametrize("is_new", [False, True])
@pytest.mark.parametrize(("ready_for", "found"), [(5, []), (200, [("outage", "shop/api")])])
def test_a_pod_that_had_just_started_is_not_taken_for_a_crash_loop(script, is_new, ready_for, found):
    if is_new:
        script.begin()
    api = script.workload("api", "n1", ready=False)
    if not is_new:
        script.begin()
    script.upgrade_api()
    crash(script, api, 0, after=ready_for)
    crash(script, api, 0)
    assert effects(script.interrupt().result()) == found


@pytest.mark.parametrize(("is_deleted", "found"), [(False, [("outage", "shop/db")]), (True, [])])
def test_a_scale_down_does_not_excuse_the_empty_service_of_a_primary(script, is_deleted, found):
    db = uncounted(script, "db", "n1", "n2", kind="Cluster")
    script.survey(db, services=("shop/db-rw",))
    script.add(EndpointsChanged, "shop/db-rw", 1, WhenEmpty.UP_TO_AN_OPERATOR)
    script.begin()
    script.change(db, 0, ready=False, terminating=True)
    script.add(EndpointsChanged, "shop/db-rw", 0, WhenEmpty.UP_TO_AN_OPERATOR)
    script.change(db, 0, gone=True)
    script.wait(30)
    if is_deleted:
        script.delete(db, 1)
    else:
        script.add(EndpointsChanged, "shop/db-rw", 1, WhenEmpty.UP_TO_AN_OPERATOR, relabelled=True)
    script.wait(600)
    assert effects(script.interrupt().result()) == found


@pytest.mark.parametrize(("is_upgraded", "verdict"), [(True, "unknown"), (False, "safe")])
def test_a_job_that_failed_unseen_may_have_lost_its_pod_to_a_drain(script, is_upgraded, verdict):
    script.node("n4", version=OLD)
    report = uncounted(script, "report", "n4", kind="Job")
    script.begin()
    script.upgrade_api()
    script.lose_contact(120)
    if is_upgraded:
        script.node("n4", version=NEW)
    script.add(JobFailed, report, "BackoffLimitExceeded", 0)
    script.change(report, 0, ready=False, gone=True)
    script.regain_contact({report: 0})
    script.upgrade_nodes()
    result = script.end().result()
    assert (result.verdict, "shop/report" in warnings(result).get("unseen", "")) == (verdict, is_upgraded)


@pytest.mark.parametrize(("is_drained", "found"), [(True, [("data-loss", "shop/db")]), (False, [])])
def test_a_scale_down_does_not_hide_the_files_that_a_drain_deletes(script, is_drained, found):
    db = script.workload("db", "n1", "n2", "n3")
    script.survey(db, image=ImageFacts(data=("emptyDir x",)))
    script.begin()
    script.scale(db, 2)
    script.delete(db, 2)
    if is_drained:
        # This is what kubectl drain --disable-eviction does.
        script.drain("n1")
        script.delete(db, 0)
        script.start(db, 3, "n3")
    assert effects(script.interrupt().result()) == found


@pytest.mark.parametrize("is_deleted", [False, True])
def test_a_short_outage_does_not_hide_that_an_operators_pod_was_missing_for_long(script, is_deleted):
    db = uncounted(script, "db", "n1", kind="Cluster")
    script.begin()
    script.upgrade_api()
    script.move(db, 0, to="n3")
    if is_deleted:
        script.delete(db, 0)
        script.wait(400)
        script.start(db, 0, "n3")
    result = script.interrupt().result()
    assert (result.findings[0].down_seconds, "not-replaced" in warnings(result)) == (5, is_deleted)
