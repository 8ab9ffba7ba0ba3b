"""Orders, comparisons and the gate, on a real control plane."""

import json

import pytest
from cli.command import Project

from kube_rehearsal import InputError, rehearse_upgrade
from kube_rehearsal.model.result import LossSummary, Result, Verdict
from support.objects import budget, live, node, placed, write
from support.stale import left_by_a_run

APART = {"labelSelector": {"matchLabels": {"app": "web"}}, "topologyKey": "kubernetes.io/hostname"}
EDGE = {"role": "edge"}
# A replica can only wait for its node, so it is safe just if another node comes between the two.
TWO_EDGES = live(
    node("n1", labels=EDGE),
    node("n2"),
    node("n3", labels=EDGE),
    *placed(
        "web",
        ["n1", "n3"],
        nodeSelector=EDGE,
        affinity={"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [APART]}},
    ),
)
SHOP = live(
    node("n1"),
    node("n2"),
    *placed("web", ["n1", "n2"]),
    budget("web", maxUnavailable=1),
    *placed("db", ["n1"]),
)
SETTINGS = """[upgrade]
paths = ["cluster.json"]
from = "1.31"
to = "1.31"

[[workload]]
match = "shop/*"
start-time = "40s"
tolerated-downtime = "2m"

[[workload]]
match = "web"
min-ready = 2
tolerated-downtime = 0

[[workload]]
match = "shpo/*"
min-ready = 2
"""


def findings(project):
    return {each["workload"]: each for each in project.result()["findings"]}


@pytest.mark.cluster
def test_stated_orders_are_all_rehearsed_and_the_seed_replays_what_name_order_misses(tmp_path):
    cluster = write(tmp_path / "cluster.json", TWO_EDGES)
    asked = {"version": "1.31", "to": "1.31", "out": tmp_path / "out"}
    result = rehearse_upgrade(cluster, orders=3, **asked)
    [found] = result.findings
    harmful = [each.seed for each in result.orders if each.verdict == "disruptive"]
    assert ([each.seed for each in result.orders], harmful[0]) == ([0, 1, 2], 1)
    assert (found.effect, found.workload, found.orders) == ("outage", "shop/web", len(harmful))
    assert f"those of seed {found.seed}" in (tmp_path / "out/upgrade.feature").read_text()
    [again] = rehearse_upgrade(cluster, seed=found.seed, **asked).findings
    assert (again.identity, again.down_seconds) == (found.identity, found.down_seconds)


@pytest.mark.cluster
def test_strategies_side_by_side(tmp_path):
    cluster = write(tmp_path / "cluster.json", SHOP)
    asked = {"version": "1.31", "to": "1.31", "settings": {"workers.strategy": "in-place"}}
    result = rehearse_upgrade(cluster, compare=True, out=tmp_path / "out", **asked)
    rows = {each.strategy: each for each in result.comparison}
    assert {name: row.extra_nodes for name, row in rows.items()} == {
        "in-place": 0,
        "surge": 1,
        "blue-green": 2,
    }
    assert rows["in-place"].findings == result.findings
    assert rows["blue-green"].moves == 3 < rows["in-place"].moves
    assert all(row.duration_seconds > 0 for row in rows.values())


@pytest.mark.cluster
@pytest.mark.long
def test_a_strategy_that_the_provider_lacks_gets_no_verdict(tmp_path):
    managed = {"eks.amazonaws.com/nodegroup": "workers"}
    cluster = write(tmp_path / "cluster.json", live(node("n1", labels=managed), *placed("db", ["n1"])))
    row = rehearse_upgrade(cluster, version="1.31", to="1.31", compare=True, out=tmp_path / "out").comparison[
        0
    ]
    assert (row.strategy, row.verdict, "has no in-place strategy" in row.remark) == ("in-place", None, True)


@pytest.mark.cluster
def test_a_night_with_settings_and_the_next_with_its_baseline(tmp_path):
    project = Project(tmp_path)
    write(tmp_path / "cluster.json", SHOP)
    project.write("rehearsal.toml", SETTINGS)
    assert project.rehearse("upgrade").returncode == 1
    found = findings(project)
    assert {name: each["standing"] for name, each in found.items()} == {
        "shop/db": "tolerated",
        "shop/web": "new",
    }
    assert found["shop/db"]["down_seconds"] == 80
    [unused] = [each["message"] for each in project.result()["warnings"] if each["kind"] == "unused-rule"]
    assert unused.startswith("rehearsal.toml:16: no workload matches shpo/*")
    assert (
        'And the workloads matching "web" need 2 ready pods' in (project.out / "upgrade.feature").read_text()
    )

    assert project.rehearse("upgrade", "--baseline", project.out / "result.json").returncode == 0
    assert (project.result()["verdict"], findings(project)["shop/web"]["standing"]) == ("disruptive", "known")


@pytest.mark.parametrize(
    ("asked", "told"),
    [
        ({"orders": 0}, "--orders must be 1 or more"),
        ({"seed": -1}, "a seed must be 0 or more"),
        ({"baseline": "absent.json"}, "absent.json"),
        ({"config": "absent.toml"}, "absent.toml"),
        ({"to": "31", "context": "prod"}, "not a Kubernetes version"),
    ],
)
def test_bad_input_leaves_no_old_verdict(tmp_path, asked, told):
    left_by_a_run(tmp_path / "result.json", "{}")
    with pytest.raises(InputError, match=told):
        rehearse_upgrade(write(tmp_path / "cluster.json", SHOP), out=tmp_path, **{"to": "1.31", **asked})
    assert not (tmp_path / "result.json").exists()


def test_faulty_settings_clear_their_own_folder_and_keep_its_result_as_the_baseline(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    settings = '[upgrade]\npaths = ["cluster.json"]\nout = "prod"\nbaseline = "prod/result.json"\n'
    loss = LossSummary("zone a", Verdict.SAFE, {}, (), (), (), ())
    last = tmp_path / "prod/result.json"
    left_by_a_run(last, json.dumps(Result(Verdict.SAFE, "", losses=(loss,)).as_json()))
    for text, told in ((f"{settings}strcit = true", "strcit"), (settings, "a result of `rehearse failure`")):
        (tmp_path / "rehearsal.toml").write_text(text)
        with pytest.raises(InputError, match=told):
            rehearse_upgrade(config="rehearsal.toml")
        assert (last.exists(), (tmp_path / "reports").exists()) == (False, False)
