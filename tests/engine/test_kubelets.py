import pytest

from support.objects import budget, live, make, node, placed, pod, workload
from support.rehearsals import NODES, effects, finding, opened, rolled, state_of, summary, warned

pytestmark = pytest.mark.cluster
ON_OLD = {"nodeSelector": {"kubernetes.io/hostname": "n1"}}


def times(rehearsal, subject, what):
    return [each.at for each in rehearsal.story() if (each.subject, each.what) == (subject, what)]


def test_a_start_takes_as_long_as_init_containers_and_probes_say(tmp_path):
    probe = {"exec": {"command": ["x"]}, "initialDelaySeconds": 20}
    initializers = [{"name": name, "image": "x"} for name in ("one", "two")]
    result = rolled(
        tmp_path,
        node("n1"),
        node("n2", version="v1.31.0"),
        *placed("plain", ["n1"]),
        *placed("probed", ["n1"], container={"readinessProbe": probe}),
        *placed("slow-to-start", ["n1"], container={"startupProbe": probe}),
        *placed("initialized", ["n1"], initContainers=initializers),
        *placed("stated", ["n1"], annotations={"kube-rehearsal/start-seconds": "42"}),
        *placed("instant", ["n1"], annotations={"kube-rehearsal/start-seconds": "0"}),
    )
    assert {each.workload: each.down_seconds for each in result.findings} == {
        "shop/plain": 5,
        "shop/probed": 25,
        "shop/slow-to-start": 25,
        "shop/initialized": 15,
        "shop/stated": 42,
        "shop/instant": 1,
    }


def test_a_drain_waits_for_pre_stop_hooks_but_not_past_the_grace_period(tmp_path):
    def sleeping(seconds):
        return {"lifecycle": {"preStop": {"exec": {"command": ["sh", "-c", f"sleep {seconds}"]}}}}

    objects = [
        node("n1"),
        node("n2"),
        node("n3", version="v1.31.0"),
        *placed("polite", ["n1"], container=sleeping(15), **ON_OLD),
        *placed("stubborn", ["n2"], container=sleeping(600), terminationGracePeriodSeconds=40),
    ]
    with opened(tmp_path, *objects) as rehearsal:
        rehearsal.upgrade_nodes("1.31")
        assert times(rehearsal, "n1", "not ready") == [17]
        assert times(rehearsal, "n2", "cordoned") == [77]
        assert times(rehearsal, "n2", "not ready") == [117]


def test_finalizers_and_dead_nodes_hold_a_drain(tmp_path):
    held = placed("held", ["n1", "n3"])
    held[1]["metadata"]["finalizers"] = ["example.invalid/hold"]
    held[1]["metadata"]["annotations"]["kube-rehearsal/finalizer-seconds"] = "inf"
    result = rolled(
        tmp_path,
        node("n1"),
        node("n2", ready="Unknown"),
        node("n3"),
        *held,
        budget("held", minAvailable=1),
        *placed("lost", ["n2"], failing=1),
    )
    assert effects(result) == {("blocked", "held"), ("blocked", "lost")}
    assert "example.invalid/hold" in finding(result, "blocked", "held").cause
    assert "not ready" in finding(result, "blocked", "lost").cause
    assert result.stopped_at == "n1"


def test_a_new_job_finishes_and_a_dumped_one_keeps_running(tmp_path):
    running = {**workload("backup", kind="Job"), "status": {"active": 1, "startTime": "2026-01-01T00:00:00Z"}}
    its_pod = pod("backup-1", "n1", owner=running)
    its_pod["metadata"]["finalizers"] = ["batch.kubernetes.io/job-tracking"]
    running["spec"]["selector"] = {"matchLabels": {"app": "backup"}}
    migration = workload("migration", kind="Job", spec={"completions": 2})
    with opened(tmp_path, *NODES[:2], *live(running, its_pod), migration) as rehearsal:
        state = state_of(rehearsal)
        phases = [each["status"]["phase"] for each in state.owned("Pod", state.get("Job", "shop/migration"))]
        assert phases == ["Succeeded", "Succeeded"]
        rehearsal.upgrade_nodes("1.31")
        result = rehearsal.result()
    assert effects(result) == set()
    assert warned(result, "job-interrupted") == {"backup"}
    assert summary(result, "backup").ready_after == 1


def test_min_ready_seconds_pass_on_the_rehearsal_clock(tmp_path):
    ordered = workload("ordered", 2, kind="StatefulSet", spec={"minReadySeconds": 3600})
    pods = [pod(f"ordered-{i}", "n1", owner=ordered) for i in range(2)]
    with opened(tmp_path, node("n1"), node("n2", version="v1.31.0"), ordered, *pods) as rehearsal:
        rehearsal.upgrade_nodes("1.31")
        result = rehearsal.result()
    assert effects(result) == {("outage", "ordered")}
    # Both stop; the first starts and stays ready for an hour; then the second does the same.
    assert result.duration_seconds == 2 + 2 * (5 + 3600)


def test_as_many_pods_fail_after_the_upgrade_as_before(tmp_path):
    # Without the budget, a tie in the scheduler may put both ready pods on the node that is drained next.
    guard = budget("limping", minAvailable=1, unhealthyPodEvictionPolicy="AlwaysAllow")
    result = rolled(tmp_path, *NODES, *placed("limping", ["n1", "n2", "n3"], failing=1), guard)
    assert effects(result) == set()
    assert (summary(result, "limping").ready_before, summary(result, "limping").ready_after) == (2, 2)


def test_a_pod_that_returns_to_its_cordoned_node_goes_down_with_it(tmp_path):
    clinging = placed("clinging", ["n1"], tolerations=[{"operator": "Exists"}], **ON_OLD)
    result = rolled(tmp_path, node("n1"), node("n2", version="v1.31.0"), *clinging, strategy="surge")
    assert effects(result) == {("outage", "clinging"), ("stranded", "clinging")}


def test_daemon_sets_and_static_pods_are_not_drained(tmp_path):
    agent = workload("agent", kind="DaemonSet")
    static = pod("proxy-n1", "n1", owner=NODES[0], annotations={"kubernetes.io/config.mirror": "x"})
    web = placed("web", ["n1", "n2", "n3"])
    result = rolled(tmp_path, *NODES, agent, static, *web, budget("web", maxUnavailable=1), strategy="surge")
    assert result.findings == ()
    assert [each.identity for each in result.open_questions] == [("static-pod", "shop/proxy-n1")]
    assert summary(result, "agent").ready_after == 3


def test_an_operators_pods_are_replaced_and_its_budget_still_counts(tmp_path):
    operated = make("KafkaSet", "brokers", api_version="example.invalid/v1")
    brokers = [pod(f"broker-{i}", f"n{i}", owner=operated, labels={"app": "broker"}) for i in (1, 2, 3)]
    relative = {**budget("broker", maxUnavailable=1), "status": {"desiredHealthy": 2}}
    other = make("KafkaSet", "mirrors", api_version="example.invalid/v1")
    mirrors = [pod(f"mirror-{i}", f"n{i}", owner=other, labels={"app": "mirror"}) for i in (1, 2, 3)]
    mirrors += [other, budget("mirror", minAvailable=2)]
    result = rolled(tmp_path, *NODES, operated, *brokers, relative, *mirrors, timings={"pod-start": 300})
    assert effects(result) == set()
    assert (summary(result, "brokers").lowest_ready, summary(result, "brokers").ready_after) == (2, 3)
    [told] = [each for each in result.not_rehearsed if "The controller of" in each]
    assert "KafkaSet shop/brokers and shop/mirrors did not run" in told


def test_an_evicted_pod_preempts_one_of_lower_priority(tmp_path):
    result = rolled(
        tmp_path,
        node("n1"),
        node("n2", version="v1.31.0"),
        make("PriorityClass", "vital", value=1000),
        *placed("important", ["n1"], cpu="1500m", priorityClassName="vital"),
        *placed("humble", ["n2"], cpu="1500m"),
    )
    assert effects(result) == {("outage", "important"), ("outage", "humble")}
    assert "preempted on n2" in finding(result, "outage", "humble").cause


def test_a_template_that_names_a_replaced_node_is_stranded(tmp_path):
    pinned = placed("pinned", ["n1"], nodeName="n1")
    result = rolled(tmp_path, node("n1"), *pinned, strategy="surge")
    assert effects(result) == {("outage", "pinned"), ("stranded", "pinned")}
    assert "its nodeName, n1, is gone" in finding(result, "stranded", "pinned").cause
