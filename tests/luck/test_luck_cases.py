"""Answers that hang on the node order, the scheduler's ties or an autoscaler. They are model-labelled."""

from pathlib import Path

import pytest
from cli.command import Project, feature

from support.cases import Case
from support.objects import budget, live, node, placed, write

pytestmark = [pytest.mark.cluster, pytest.mark.extended]

CASES = {each.name: Case(each) for each in sorted(Path(__file__).with_name("cases").iterdir())}
LUCK = {
    "blocked-at-night": "if HorizontalPodAutoscaler web has shrunk it to its minimum",
    "safe-only-in-name-order": "is drained right after",
    "tie-decides-blocker": "is drained before",
    "tie-decides-outage": "if a replacement lands on n3",
}


@pytest.mark.parametrize("name", LUCK)
def test_the_default_run_finds_the_harm_and_names_the_luck_that_it_takes(name, tmp_path):
    result = CASES[name].run_and_check(tmp_path)
    [found] = result["findings"]
    assert (found["happens"], len(result["orders"])) == ("with bad luck", 2)
    assert LUCK[name] in found["luck"]


def test_one_rehearsal_is_all_where_luck_plays_no_part(tmp_path):
    result = CASES["no-order-hurts"].run_and_check(tmp_path)
    assert (result["orders"], result["open_questions"]) == ([], [])
    assert "seed" not in (tmp_path / "upgrade.feature").read_text()


SLOW = {"kube-rehearsal/start-seconds": "90"}
# In name order, the upgrade of n2 gives the first replacement the time that it needs.
APART = live(
    node("n1", labels={"role": "edge"}),
    node("n2"),
    node("n3", labels={"role": "edge"}),
    node("n4", version="v1.31.0", labels={"role": "edge"}, cpu="16"),
    *placed("web", ["n1", "n3"], annotations=SLOW, nodeSelector={"role": "edge"}),
)
GIVEN = 'Given the cluster in "cluster.json" on Kubernetes 1.31'


def test_the_printed_seed_replays_a_finding_in_the_command_and_in_the_saved_feature(tmp_path):
    project, flags = Project(tmp_path), ("cluster.json", "--from", "1.31", "--to", "1.31")
    write(tmp_path / "cluster.json", APART)
    assert project.rehearse("upgrade", *flags).returncode == 1
    [found] = project.result()["findings"]
    assert (found["down_seconds"], found["seed"]) == (28, 1)

    saved = project.rehearse("run", "reports/out/upgrade.feature", "--scenario", "seed 1", "--out", "again")
    assert (saved.returncode, found["cause"] in " ".join(saved.stdout.split())) == (1, True)

    assert project.rehearse("upgrade", *flags, "--seed", "1").returncode == 1
    [replayed] = project.result()["findings"]
    assert (replayed["cause"], replayed["down_seconds"], replayed["happens"]) == (found["cause"], 28, None)


def test_with_one_order_a_workload_that_luck_spared_is_an_open_question(tmp_path):
    project = Project(tmp_path)
    write(tmp_path / "cluster.json", APART)
    ran = project.rehearse("upgrade", "cluster.json", "--from", "1.31", "--to", "1.31", "--orders", "1")
    [asked] = project.result()["open_questions"]
    assert (ran.returncode, asked["kind"], asked["workload"]) == (3, "node-order", "shop/web")
    assert asked["answer"] == "Rehearse with --orders 3."


@pytest.mark.parametrize(
    ("objects", "step", "status"),
    [
        (APART, "the cluster is upgraded to 1.31", 1),
        ([*APART, budget("web", maxUnavailable=1)], "the cluster is upgraded to 1.31", 0),
        (APART, "the nodes are upgraded to 1.31", 0),
    ],
    ids=["with bad luck", "protected", "own steps"],
)
def test_a_scenario_that_upgrades_the_cluster_is_judged_with_bad_luck(objects, step, status, tmp_path):
    write(tmp_path / "cluster.json", objects)
    (tmp_path / "upgrade.feature").write_text(
        feature(Upgrade=f"{GIVEN}\nWhen {step}\nThen the upgrade is safe")
    )
    project = Project(tmp_path)
    ran = project.rehearse("run", "upgrade.feature")
    assert ran.returncode == status, ran.stdout
    assert ("one repeatable run" in project.allure()["Upgrade"]["descriptionHtml"]) == ("nodes" in step)
    assert ("Seed 1 replays it" in " ".join(ran.stdout.split())) == bool(status)
