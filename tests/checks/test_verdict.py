import json

from kube_rehearsal.checks.verdict import judge
from kube_rehearsal.model.events import (
    HistoryGap,
    NeverStarted,
    PendingReason,
    Probed,
    Refusal,
    Untried,
    VolumeLost,
)
from support.histories import advice, effects, warnings

COVERS = "images and add-ons were not run."


def test_safe_says_what_it_covers(script):
    web = script.workload("web", "n1", "n2")
    script.begin()
    assert script.result().headline == f"Nothing was disrupted, but no node was drained; {COVERS}"
    script.move(web, 0)
    result = script.result()
    assert (result.verdict, result.headline) == ("safe", f"Drains and placement are safe; {COVERS}")


def test_the_result_as_json(script):
    web = script.workload("web", "n1")
    script.wait(100)
    script.begin()
    script.move(web, 0)
    written = json.loads(json.dumps(script.result().as_json()))
    assert (written["format"], written["verdict"], written["duration_seconds"]) == (1, "disruptive", 5)
    assert written["headline"] == f"The upgrade finishes, but disrupts shop/web; {COVERS}"
    assert {"effect": "outage", "workload": "shop/web"}.items() < written["findings"][0].items()


def test_a_hole_makes_it_unknown_and_nothing_stranded(script):
    web = script.workload("web", "n1")
    script.begin()
    script.evict(web, 0)
    script.add(HistoryGap, "a watch fell behind")
    result = script.result()
    assert (result.verdict, result.headline) == (
        "unknown",
        "The upgrade could not be judged: a watch fell behind.",
    )
    assert [each.cause for each in result.findings] == [
        "Its only ready pod, web-0, was evicted from n1. It was still down when the history ends."
    ]


def test_a_history_must_begin_and_settle(script):
    script.workload("web", "n1")
    assert script.result().errors == judge([]).errors == ("no upgrade was rehearsed",)
    script.begin()
    assert judge(script.events).errors == ("the rehearsal ended before the cluster had settled",)
    script.settle()
    script.add(Probed, True)
    assert judge(script.events).verdict == "safe"


def test_a_cluster_that_never_started_is_not_called_empty(script):
    script.add(HistoryGap, "kubelet keeps crashing on the node a")
    result = script.result()
    assert (result.verdict, result.errors) == ("unknown", ("kubelet keeps crashing on the node a",))
    assert result.warnings == ()


def test_an_empty_cluster_is_not_safe(script):
    script.begin()
    assert script.result().errors == (
        "the cluster has no pods, so there was nothing to disrupt; add or render its workloads",
    )


def test_a_workload_that_never_started_rules_out_safe_but_no_finding(script):
    web, db = script.workload("web", "n1"), script.workload("db", desired=1)
    script.hinder(db, PendingReason.QUOTA, "full")
    script.add(NeverStarted, db)
    script.begin()
    untried = "shop/db did not start, so the upgrade was not tried on it: no new pod can be created: full"
    assert (script.result().verdict, script.result().errors) == ("unknown", (untried,))
    script.move(web, 0)
    assert (script.result().verdict, warnings(script.result())["untried"]) == ("disruptive", untried)


def test_lost_data_goes_under_the_workload_or_else_the_claim(script):
    script.workload("db", "n2", volumes=("pv",))
    script.begin()
    script.add(VolumeLost, "pv", "shop/data", ("n1",))
    assert advice(script.result(), "data-loss") == (
        "A volume that lives on one node is destroyed with that node: pv (claim data) on n1.",
        "Upgrade these nodes in place if that keeps their disks, or first move the data off them.",
    )
    script.add(VolumeLost, "spare", "shop/unused", ("n1",))
    assert effects(script.result()) == [("data-loss", "shop/db"), ("data-loss", "shop/unused")]


def test_findings_are_ranked(script):
    names = ("brief", "long", "lost", "served", "exposed", "stuck", "db")
    brief, long, lost, served, exposed, stuck, _ = (
        script.workload(each, "n1", volumes=(each,)) for each in names
    )
    script.survey(served, services=("shop/served",))
    script.survey(exposed, services=("shop/exposed",), exposed_by=("Ingress front",))
    script.begin()
    for workload, seconds in ((brief, 10), (long, 20), (served, 2), (exposed, 1)):
        script.move(workload, 0, after=seconds)
    script.evict(lost, 0)
    script.block(stuck, 0, Refusal.NO_CONTROLLER)
    script.add(VolumeLost, "db", "shop/data", ("n1",))
    assert [f"{effect} {name[5:]}" for effect, name in effects(script.result())] == [
        "data-loss db",
        "blocked stuck",
        "outage lost",
        "outage exposed",
        "outage served",
        "stranded lost",
        "outage long",
        "outage brief",
    ]


def test_an_operators_workloads_are_judged_and_ranked_apart(script):
    db = script.workload("db", "n1", kind="StatefulSet", owner="stack")
    cache = script.workload("cache", "n2", owner="stack")
    web = script.workload("web", "n1")
    script.survey(cache, exposed_by=("Ingress front",))
    script.survey(web, services=("shop/web",))
    script.begin()
    script.move(db, 0)
    script.move(web, 0)
    result = script.result()
    assert effects(result) == [("outage", "shop/web"), ("outage", "shop/stack")]
    assert result.findings[1].cause == "StatefulSet db: Its only ready pod, db-0, was evicted from n1."


def test_a_namesake_does_not_stand_in(script):
    web = script.workload("web", "n1")
    script.workload("web", "n2", kind="StatefulSet")
    script.workload("other/web", "n2")
    script.begin()
    script.move(web, 0)
    assert advice(script.result())[0] == "Deployment web: Its only ready pod, web-0, was evicted from n1."


def test_what_an_engine_left_untried_rules_safe_out(script):
    script.workload("web", "n1")
    script.add(Untried, "its failing pods heal here")
    script.begin()
    result = script.result()
    assert (result.verdict, result.errors) == ("unknown", ("its failing pods heal here",))
