"""The story and the timeline."""

from dataclasses import astuple, replace

import pytest

from kube_rehearsal.checks.analysis.story import WORDS, story
from kube_rehearsal.checks.timeline import timeline
from kube_rehearsal.model.events import (
    ControlPlaneNodeChanged,
    ForcedOut,
    GuestChanged,
    HostReset,
    MachineChanged,
    NodeChanged,
    Probed,
    Refusal,
    VolumeLost,
    VolumeMoved,
)
from kube_rehearsal.model.failures import Failure
from kube_rehearsal.model.workloads import Workload


def rows(script, **options):
    return {row.name: row for row in timeline(script.events, script.result(**options)).rows}


def spans(row):
    return [astuple(span) for span in row.spans]


@pytest.fixture
def upgraded(script):
    web = script.workload("web", "n1")
    script.wait(100)
    script.begin()
    script.wait(10)
    script.move(web, 0)
    script.node("n1", ready=False)
    script.wait(60)
    script.node("n1", ready=True, version="v1.31.0")
    script.node("n1", cordoned=False)
    script.wait(5)
    script.settle()
    return script


def test_the_story_of_an_upgrade_in_place(upgraded):
    assert [astuple(each) for each in story(upgraded.events)] == [
        (10, "n1", "cordoned"),
        (10, "shop/web", "evicted"),
        (10, "shop/web", "down"),
        (15, "shop/web", "up"),
        (15, "n1", "not ready"),
        (75, "n1", "upgraded"),
        (75, "n1", "ready"),
        (75, "n1", "uncordoned"),
    ]


def test_every_word_is_told(upgraded):
    upgraded.node("n4")
    upgraded.node("n1", gone=True)
    upgraded.block(upgraded.workload("db", "n2"), 0, Refusal.NO_CONTROLLER)
    upgraded.add(ForcedOut, "shop/db-0", Workload("shop/db", "Deployment", "shop/db"), "n2", Refusal.BUDGET)
    upgraded.add(VolumeMoved, "pv", "n1", False)
    upgraded.add(VolumeMoved, "pv", "n2", True)
    upgraded.add(ControlPlaneNodeChanged, "member 1 (a)", "v1.31.0", True)
    for failure in (*Failure, None):
        upgraded.add(MachineChanged, "n3", failure)
    upgraded.add(HostReset, "pve1", True)
    for running in (False, True):
        upgraded.add(GuestChanged, "n3", "pve1", running)
    upgraded.events.append(
        replace([e for e in upgraded.events if isinstance(e, NodeChanged)][-2], fenced=True)
    )
    told = story(upgraded.events)
    assert {each.what for each in told} == set(WORDS)
    assert (80, "member 1", "up") in map(astuple, told)


def test_the_rows_of_an_upgrade_in_place(upgraded):
    node, web = rows(upgraded)["n1 (a)"], rows(upgraded)["shop/web"]
    assert spans(node) == [
        (0, 10, "up", "v1.30.3"),
        (10, 15, "cordoned", ""),
        (15, 75, "offline", ""),
        (75, 80, "up", "v1.31.0"),
    ]
    assert spans(web) == [(0, 10, "up", "1/1"), (10, 15, "down", "0/1"), (15, 80, "up", "1/1")]
    assert [astuple(mark) for mark in web.marks] == [(10, "evicted", "web-0 evicted from n1")]
    assert (web.summary, web.affected, node.summary, node.affected) == ("down 5 s", True, "v1.31.0", False)


def test_a_gap_of_no_length_is_drawn(script):
    web = script.workload("web", "n1")
    script.begin()
    script.move(web, 0, after=0)
    assert spans(rows(script)["shop/web"]) == [(0, 0, "down", "0/1")]


def test_only_the_operators_workload_that_suffers_is_marked(script):
    db, queue, _ = (
        script.workload(name, "n1", owner="stack", volumes=(name,)) for name in ("db", "queue", "cache")
    )
    script.begin()
    script.block(queue, 0, Refusal.DEAD_NODE)
    script.add(VolumeLost, "db", db.key, ("n2",))
    affected = {name: row.summary for name, row in rows(script).items() if row.affected}
    assert affected == {
        "n1 (a)": "drain blocked",
        "n2 (a)": "v1.30.3",
        "shop/db": "data-loss",
        "shop/queue": "blocked",
    }


def test_the_api_row(script):
    script.add(ControlPlaneNodeChanged, "member 1", "v1.30.3", True)
    script.begin()
    script.add(Probed, True, "refused")
    script.wait(30)
    script.add(Probed, True)
    assert spans(rows(script, api_judged=True)["API server"]) == [(0, 30, "down", "")]
    assert rows(script)["API server (managed)"].summary == "not judged"
