"""The go or no-go, on hand-built clusters that the real recorder has recorded."""

from dataclasses import replace
from datetime import UTC, datetime

import pytest

from kube_rehearsal.checks.against_rehearsal.changes import outline_of
from kube_rehearsal.history.log import History
from kube_rehearsal.history.recorder import Recorder
from kube_rehearsal.inputs.sources.snapshot_file import NotCollected
from kube_rehearsal.model.clock import Clock
from kube_rehearsal.model.events import ControlPlaneNodeChanged, Described, ScaledToMinimum, Watching
from kube_rehearsal.model.operators import DrainBehaviour, OperatorBehaviour
from kube_rehearsal.model.prediction import Prediction
from kube_rehearsal.model.result import BaselineStatus, Effect, Finding, GroupSummary, Tried, Verdict
from kube_rehearsal.model.state import ClusterState
from kube_rehearsal.model.workloads import Workload
from kube_rehearsal.procedures.drain import DrainRules
from kube_rehearsal.watch.preflight import preflight
from support.objects import budget, live, node, placed, pod, workload

NOW, DAY = 1_789_981_200, 24 * 3600
NODES = [node(name) for name in ("n1", "n2", "n3")]


def ago(seconds):
    return datetime.fromtimestamp(NOW - seconds, UTC).strftime("%Y-%m-%dT%H:%M:%SZ")


def with_metadata(body, **fields):
    return body | {"metadata": body["metadata"] | fields}


def aged(body, seconds):
    return with_metadata(body, creationTimestamp=ago(seconds))


def waiting(body, reason, restarts=0):
    status = {"name": "main", "restartCount": restarts, "state": {"waiting": {"reason": reason}}}
    return body | {"status": body["status"] | {"containerStatuses": [status]}}


def unscheduled(body):
    return body | {"spec": body["spec"] | {"nodeName": ""}, "status": {"phase": "Pending"}}


def counted(app, expected, healthy, needed, *, operator=None, **rule):
    """A budget with the status that Kubernetes gives it."""
    status = {"expectedPods": expected, "currentHealthy": healthy, "desiredHealthy": needed}
    status |= {"disruptionsAllowed": max(healthy - needed, 0), "observedGeneration": 1}
    noted = OperatorBehaviour("Acme", operator).as_annotation() if operator else {}
    return with_metadata(budget(app, **({"minAvailable": needed} | rule)), annotations=noted) | {
        "status": status
    }


def recorded(*objects, nodes=NODES, version="v1.30.3", to="1.31", provider="kubectl", groups=()):
    state, history = ClusterState(), History([Watching(0, "prod", NOW)])
    history.record(Described(0, {"provider": provider} | ({"to": to} if to else {}), tuple(groups)))
    recorder = Recorder(state, Clock(), history)
    for each in live(*nodes, *objects):
        state.put(each["kind"], each)
    history.record(ControlPlaneNodeChanged(0, "API server", version, True))
    recorder.survey()
    return state, list(history)


def concerns(*objects, prediction=None, missing=(), **cluster):
    return preflight(*recorded(*objects, **cluster), prediction, missing, lambda _node: DrainRules("kubectl"))


def answer(*objects, **options):
    """The subject of each concern, and whether it is a no-go."""
    return [(each.subject, each.is_no_go) for each in concerns(*objects, **options)]


def web(*nodes, **options):
    return placed("web", nodes or ("n1", "n2"), **options)


def test_a_healthy_cluster_has_no_concern():
    assert concerns(*web(), counted("web", 2, 2, 1)) == ()


def test_a_budget_that_allows_nothing_is_a_no_go_with_the_words_of_a_rehearsal():
    [concern] = concerns(*web(), counted("web", 2, 2, 2))
    assert (concern.type, concern.subject, concern.is_no_go) == ("budget", "shop/web", True)
    assert concern.message == (
        "PodDisruptionBudget web-budget (minAvailable: 2) needs 2 of 2 replicas, "
        "so n1 and n2 cannot be drained."
    )
    assert concern.fix.startswith("Run 3 replicas")


@pytest.mark.parametrize(
    "cluster",
    [
        {"nodes": [node(name, version="v1.31.2") for name in ("n1", "n2")]},
        {"nodes": [node(name, labels={"type": "virtual-kubelet"}) for name in ("n1", "n2")]},
        {"groups": [GroupSummary("workers", "rke2", "in-place", {"drain": "false"})]},
    ],
    ids=["on the target", "virtual", "not drained"],
)
def test_a_budget_whose_pods_need_not_move_is_no_concern(cluster):
    cluster = cluster | {"nodes": [*cluster.get("nodes", NODES), node("n4")]}
    assert answer(*web(), counted("web", 2, 2, 2), **cluster) == []


def test_without_a_target_every_node_may_be_drained():
    nodes = [node(name, version="v1.31.2") for name in ("n1", "n2")]
    assert answer(*web(), counted("web", 2, 2, 2), nodes=nodes, to=None) == [("shop/web", True)]


def test_a_budget_of_no_pod_or_of_a_daemon_set_is_no_concern():
    agents = workload("agent", kind="DaemonSet")
    objects = agents, pod("agent-1", "n1", owner=agents), counted("agent", 1, 1, 1), counted("gone", 0, 0, 1)
    assert answer(*objects) == []


@pytest.mark.parametrize(
    ("conduct", "expected"),
    [
        (DrainBehaviour.SWITCHOVER, ("cluster", False)),
        ("longhorn", ("cluster", False)),
        (DrainBehaviour.NEVER, ("shop/web", True)),
        (DrainBehaviour.UNKNOWN, ("shop/web", True)),
    ],
)
def test_a_budget_that_a_known_operator_lifts_is_only_mentioned(conduct, expected):
    assert answer(*web(), counted("web", 2, 2, 2, operator=conduct)) == [expected]


def test_a_budget_that_a_rollout_uses_up_is_mentioned_until_the_new_pod_fails():
    owner, new, old = web(failing=1)
    pdb = counted("web", 2, 1, 1)
    assert answer(owner, aged(new, 20), old, pdb) == [("shop/web", False)]
    for failing in (aged(new, 700), waiting(aged(new, 20), "ImagePullBackOff")):
        assert answer(owner, failing, old, pdb) == [("shop/web", True), ("shop/web", False)]


def test_a_rollouts_surge_does_not_hide_a_budget_that_needs_every_replica():
    owner, *pods = web()
    surge = aged(pod("web-new", "n3", owner=owner, ready=False), 5)
    assert answer(owner, *pods, surge, counted("web", 3, 2, 2)) == [("shop/web", True)]


def test_a_budget_whose_missing_pod_cannot_be_created_is_a_no_go():
    owner, _, only = web()
    assert answer(owner, only, counted("web", 2, 1, 1)) == [("shop/web", True)]


@pytest.mark.parametrize(("policy", "is_no_go"), [("IfHealthyBudget", True), ("AlwaysAllow", False)])
def test_a_budget_holds_failing_pods_only_by_its_policy(policy, is_no_go):
    found = concerns(*web(failing=2), counted("web", 2, 0, 1, unhealthyPodEvictionPolicy=policy))
    assert any(each.is_no_go for each in found) == is_no_go
    assert found[-1].message == "ReplicaSet shop/web has 2 pods that are failing. It is down already."


def test_a_job_is_no_reason_for_a_no_go():
    job = workload("backup", kind="Job")
    running, unready = pod("backup-1", "n1", owner=job), pod("backup-2", "n2", owner=job, ready=False)
    failed = pod("backup-0", "n1", owner=job, ready=False) | {"status": {"phase": "Failed"}}
    assert answer(job, running, unready, failed) == []
    assert answer(job, running, counted("backup", 1, 1, 1)) == [("shop/backup", False)]


def test_pods_under_two_budgets_are_one_no_go():
    [concern] = concerns(*web(), counted("web", 2, 2, 1), counted("web", 2, 2, 1, name="other"))
    assert concern.is_no_go
    assert concern.message.startswith("PodDisruptionBudgets other and web-budget select the same pod")


@pytest.mark.parametrize(("provider", "is_no_go"), [("kubectl", True), ("rke2", True), ("eks", False)])
def test_a_bare_pod_is_a_no_go_where_the_provider_refuses_it(provider, is_no_go):
    groups = [GroupSummary("workers", provider, "in-place", {"drain": "true"})]
    assert answer(pod("debug", "n1"), groups=groups) == [("shop/debug", is_no_go)]


def test_a_node_that_is_down_is_a_no_go_and_stands_for_its_pods():
    nodes = [node("n1", ready="Unknown"), node("n2")]
    [concern] = concerns(*web(failing=1), nodes=nodes)
    assert (concern.subject, concern.is_no_go) == ("node/n1", True)
    assert "would stay Terminating" in concern.message


def test_nodes_that_join_leave_or_are_cordoned_or_under_pressure_are_a_go():
    pressed = node("n5")
    pressed["status"]["conditions"].append({"type": "DiskPressure", "status": "True"})
    nodes = [
        aged(node("n1", ready="False"), 30),
        node(
            "n2", ready="Unknown", taints=[{"key": "ToBeDeletedByClusterAutoscaler", "effect": "NoSchedule"}]
        ),
        node("n3", ready="Unknown", unschedulable=True),
        node("n4", unschedulable=True),
        pressed,
    ]
    assert answer(nodes=nodes) == [(each, False) for each in ("node/n1", "node/n3", "node/n5", "cluster")]


def test_failing_pods_are_a_no_go_only_if_one_drain_would_take_the_rest():
    owner, failing, *ready = web("n1", "n2", "n3", failing=1)
    crashing = waiting(aged(failing, 60), "CrashLoopBackOff", restarts=4)
    [mention] = concerns(owner, crashing, *ready)
    assert mention.message == "ReplicaSet shop/web has 1 pod that is failing (CrashLoopBackOff)."
    assert not mention.is_no_go
    [no_go] = concerns(*web("n1", "n2", "n2", failing=1))
    assert no_go.is_no_go
    assert no_go.message.endswith("It has 2 ready pods, so the drain of n2 would take it down.")


def test_a_pod_that_waits_for_a_node_counts_only_after_an_autoscaler_would_have_added_one():
    owner, new, old = web()
    assert answer(owner, aged(unscheduled(new), 90), old) == []
    [concern] = concerns(owner, aged(unscheduled(new), 900), old)
    assert concern.is_no_go
    assert "1 pod that is unschedulable" in concern.message


def test_a_terminating_pod_is_a_no_go_once_it_is_overdue_and_a_drain_would_wait_for_it():
    owner, first, second = web()

    def terminating(seconds):
        return with_metadata(first, deletionTimestamp=ago(seconds), finalizers=["acme.example/hold"])

    assert answer(owner, terminating(-20), second) == []
    [concern] = concerns(owner, terminating(600), second)
    assert concern.is_no_go
    assert "finalizer acme.example/hold" in concern.message
    upgraded = [node("n1", version="v1.31.0"), node("n2")]
    assert answer(owner, terminating(600), second, nodes=upgraded) == [("shop/web", False)]


@pytest.mark.parametrize("reason", ["forbidden", "forbidden to watch", "the API server answered 503"])
def test_a_kind_that_could_not_be_read_is_mentioned(reason):
    [mention] = concerns(missing=[NotCollected(each, reason) for each in ("StorageClass", "Secret")])
    assert not mention.is_no_go
    assert mention.message.endswith(f": StorageClass ({reason}).")
    assert ("--print-role" in mention.fix) is ("forbidden" in reason)


def rehearsal_of(*objects, nodes=NODES, **fields):
    known = {"verdict": Verdict.SAFE, "rehearsed_at": NOW - 60, "upgrade": {"from": "1.30", "to": "1.31"}}
    return Prediction(folder="last", cluster=outline_of(recorded(*objects, nodes=nodes)[1]), **known | fields)


def messages(*objects, **options):
    return [each.message for each in concerns(*objects, **options)]


def test_an_unchanged_cluster_has_no_concern():
    job = workload("backup-28391", kind="Job")
    assert concerns(*web(), job, pod("backup", "n1", owner=job), prediction=rehearsal_of(*web())) == ()


def test_what_has_changed_since_the_rehearsal_is_mentioned():
    before = *web(), counted("web", 2, 2, 1), *placed("old", ["n1"])
    prediction = rehearsal_of(*before, rehearsed_at=NOW - 3 * 3600, dumped_at=NOW - 9 * DAY)
    nodes = [*NODES, node("n4"), node("g1", labels={"kube-rehearsal/group": "gpu"})]
    now = *web("n1", "n2", "n3"), counted("web", 3, 3, 2), *placed("new", ["n1"])
    found = concerns(*now, nodes=nodes, prediction=prediction)
    assert not any(each.is_no_go for each in found)
    assert [each.message for each in found] == [
        "The rehearsal is 3 hours old, and the state of the cluster that it used is 9 days old.",
        "The node group gpu, with 1 node, was not in the rehearsal.",
        "The node group workers has 4 nodes, and had 3 in the rehearsal.",
        "The rehearsal did not have 1 workload: shop/new.",
        "The cluster lacks 1 workload of the rehearsal: shop/old.",
        "Replica counts have changed since the rehearsal: shop/web has 3 replicas and had 2.",
        "PodDisruptionBudgets have changed since the rehearsal: shop/web has web-budget (minAvailable: 2) "
        "and had web-budget (minAvailable: 1).",
    ]


def test_what_a_rehearsal_made_up_or_cut_is_no_change():
    dns = [with_metadata(each, namespace="kube-system") for each in placed("dns", ["n1"])]
    made_up = rehearsal_of(*web(), nodes=NODES[:2], has_made_up_nodes=True)
    [only] = messages(*web(), *dns, prediction=made_up)
    assert only.startswith("The rehearsal's nodes were made up")
    focused = rehearsal_of(*web(), nodes=NODES[:2], is_focused=True, cut_workloads=("shop/cut",))
    assert messages(*web(), *placed("cut", ["n3"]), prediction=focused) == [
        "With --focus, the rehearsal left out 1 workload."
    ]


def test_a_replica_count_that_the_rehearsal_lowered_is_no_change():
    scaled = ScaledToMinimum(0, Workload("shop/web", "ReplicaSet", "shop/web"), "HPA web", 2, 1, True)
    prediction = replace(rehearsal_of(), cluster=outline_of([*recorded(*web("n1"))[1], scaled]))
    assert concerns(*web(), prediction=prediction) == ()


def test_groups_that_only_left_out_are_named():
    prediction = rehearsal_of(*web(), untried={"nodegroup/workers": Tried.NO, "node/n1": Tried.NO})
    assert messages(*web(), prediction=prediction) == ["The rehearsal did not upgrade the nodes in workers."]


def test_a_rehearsal_of_another_cluster_is_one_plain_no_go():
    prediction = rehearsal_of(*placed("ledger", ["n1"]), *placed("bank", ["n1"]))
    [concern] = concerns(*web(), prediction=prediction)
    assert concern.is_no_go
    assert concern.message == (
        "The rehearsal in last is evidently of another cluster: this one has none of its 2 workloads."
    )


@pytest.mark.parametrize(
    ("rehearsed", "version", "to", "expected"),
    [
        (("1.30", "1.31"), "v1.30.3", "1.32", [True]),
        (("1.29", "1.30"), "v1.30.3", "1.31", [True]),
        (("1.31", "1.32"), "v1.30.3", "1.32", [True]),
        (("1.30", "1.31"), "v1.31.1", "1.31.1", [False]),
        (("1.30", "1.32"), "v1.30.3", "1.31", []),
    ],
)
def test_a_rehearsal_of_another_upgrade_is_a_no_go(rehearsed, version, to, expected):
    prediction = rehearsal_of(*web(), upgrade=dict(zip(("from", "to"), rehearsed, strict=True)))
    assert [
        each.is_no_go for each in concerns(*web(), prediction=prediction, version=version, to=to)
    ] == expected


def test_the_rehearsal_of_an_upgrade_that_is_over_does_not_give_a_go_for_the_next():
    done = {"nodes": [node(name, version="v1.31.2") for name in ("n1", "n2", "n3")], "version": "v1.31.2"}
    no_go, mention = concerns(*web(), prediction=rehearsal_of(*web()), **done)
    assert no_go.is_no_go
    assert no_go.message.endswith("that upgrade is over: every node is on 1.31 already.")
    assert mention.message.startswith("Every node is on 1.31 already")


def test_a_blocked_rehearsal_is_a_no_go_until_its_cause_has_changed_or_is_accepted():
    blocker = Finding(Effect.BLOCKED, "shop/web", "Its replacement finds no room.", "Add a node.")
    cluster = *web(), counted("web", 2, 2, 1)
    blocked = rehearsal_of(*cluster, verdict=Verdict.BLOCKED, findings=(blocker,))
    [concern] = concerns(*cluster, prediction=blocked)
    assert (concern.message, concern.is_no_go) == (f"The rehearsal was blocked. {blocker.cause}", True)
    accepted = replace(blocked, findings=(replace(blocker, standing=BaselineStatus.ACCEPTED),))
    assert answer(*cluster, prediction=accepted) == [("cluster", False)]
    strict = *web(), counted("web", 2, 2, 2)
    held = rehearsal_of(*strict, verdict=Verdict.BLOCKED, findings=(blocker,))
    assert answer(*cluster, prediction=held) == [("shop/web", False), ("cluster", False)]
    assert messages(*strict, prediction=held)[1:] == ["The rehearsal was blocked by shop/web."]


def test_predicted_data_loss_is_a_no_go_and_a_predicted_outage_a_mention():
    findings = tuple(Finding(each, "shop/web", "Why.", "") for each in (Effect.DATA_LOSS, Effect.OUTAGE))
    prediction = rehearsal_of(*web(), verdict=Verdict.DISRUPTIVE, findings=findings)
    assert [(each.message, each.is_no_go) for each in concerns(*web(), prediction=prediction)] == [
        ("The rehearsal lost data. Why.", True),
        ("The rehearsal predicts 1 further finding: outage shop/web.", False),
    ]
