"""--workers and --shard for `rehearse run`. These scenarios need no cluster."""

import json
import socket

import pytest
from cli.command import GIVEN, HOLDS, feature
from cli.remote import remote_worker

from support.stale import left_by_a_run

PASSES = f"{GIVEN}\n{HOLDS}"
FAILS = f'{GIVEN}\n{HOLDS}, naming "the moon"'
STEPS = """
import os
from pytest_bdd import then

@then("the process dies")
def dies():
    os._exit(9)

@then("the process is noted")
def noted():
    with open("processes", "a") as file:
        print(os.getpid(), file=file)
"""


@pytest.fixture
def suite(project):
    project.write("steps/own.py", STEPS)
    noted = f"{PASSES}\nAnd the process is noted"
    project.write("features/shop.feature", feature(A=noted, B=noted, C=FAILS, D=noted))
    return project


def statuses(project):
    return {name: each["status"] for name, each in project.allure().items()}


def processes(project):
    return set(map(int, (project.folder / "processes").read_text().split()))


def test_workers_tell_and_save_what_one_process_does(suite):
    alone = suite.rehearse("run")
    saved = (suite.junit(), statuses(suite))
    (suite.folder / "processes").unlink()
    shared = suite.rehearse("run", "--workers", "2")
    assert (alone.returncode, shared.returncode, len(processes(suite))) == (1, 1, 2)
    assert sorted(shared.stdout.splitlines()) == sorted(alone.stdout.splitlines())
    assert (suite.junit(), statuses(suite)) == saved
    assert suite.machine_details() == []


def test_a_worker_that_dies_costs_one_scenario_its_verdict(project):
    project.write("steps/own.py", STEPS)
    project.write(
        "features/a.feature", feature(A=f"{GIVEN}\nThen the process dies", B=PASSES, C=PASSES, D=PASSES)
    )
    ran = project.rehearse("run", "--workers", "2")
    assert (ran.returncode, "its worker died" in ran.stdout) == (3, True)
    assert statuses(project) == {"A": "broken", "B": "passed", "C": "passed", "D": "passed"}
    assert project.junit() == {"A": ["error"], "B": [], "C": [], "D": []}


def test_a_remote_worker_sends_its_results_back(suite):
    with remote_worker(suite.environment) as (address, server):
        ran = suite.rehearse("run", "--workers", address)
    assert (ran.returncode, processes(suite)) == (1, {server.pid})
    assert statuses(suite) == {"A": "passed", "B": "passed", "C": "failed", "D": "passed"}
    assert {each.name for each in suite.folder.iterdir()} == {"features", "steps", "reports", "processes"}


def test_a_worker_that_cannot_be_reached_is_no_verdict(suite):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        ran = suite.rehearse("run", "--workers", f"socket=127.0.0.1:{unused.getsockname()[1]}")
    assert (ran.returncode, "Connection refused" in ran.stderr) == (3, True)


def sharded(suite, count, *more):
    outs = {f"{index}/{count}": f"shards/{index}" for index in range(1, count + 1)}
    return [
        suite.rehearse("run", "--shard", shard, "--out", out, *more).returncode for shard, out in outs.items()
    ]


def test_shards_merge_into_the_whole_run(suite):
    assert sharded(suite, 5) == [0, 0, 1, 0, 0]
    assert suite.rehearse("merge", "shards", "--out", suite.out).returncode == 1
    assert list(suite.junit().items()) == [("A", []), ("B", []), ("C", ["failure"]), ("D", [])]
    assert statuses(suite) == {"A": "passed", "B": "passed", "C": "failed", "D": "passed"}


def test_a_missing_shard_is_never_a_pass(suite):
    assert suite.rehearse("run", "--shard", "2/2", "--out", "shards/2").returncode == 0
    assert suite.rehearse("merge", "shards", "--out", suite.out).returncode == 3
    assert statuses(suite) == {"A": "broken", "B": "passed", "C": "broken", "D": "passed"}
    assert "shard 1/2 is missing" in (suite.out / "junit.xml").read_text()


@pytest.mark.parametrize(
    ("change", "told"),
    [
        (lambda note: note, "is shard 1/2 too"),
        (lambda note: note | {"shard": {"index": 1, "count": 3}}, "other options, work or shards"),
        (lambda note: note | {"plan": note["plan"] | {"options": "other"}}, "other options, work or shards"),
        (lambda note: note | {"scenarios": []}, "its scenarios are not its share"),
        (lambda note: note | {"format": 2}, "its format is 2"),
        (lambda note: note | {"shard": 1}, "shard cannot be read"),
        (lambda note: [], "is not the note of a shard"),
    ],
)
def test_shards_that_do_not_belong_together(suite, change, told):
    suite.rehearse("run", "--shard", "1/2", "--out", "shards/1")
    note = json.loads((suite.folder / "shards/1/shard.json").read_text())
    suite.write("shards/2/shard.json", json.dumps(change(note)))
    stale = left_by_a_run(suite.out / "junit.xml", "passed")
    ran = suite.rehearse("merge", "shards", "--out", suite.out)
    assert (ran.returncode, stale.exists()) == (2, False)
    assert ran.stderr.startswith("error: shards/2/shard.json: ")
    assert told in ran.stderr


@pytest.mark.parametrize(
    ("arguments", "told"),
    [
        (["run", "--shard", "0/2"], "--shard takes I/N"),
        (["run", "--shard", "3/2"], "--shard takes I/N"),
        (["run", "--workers", "0"], "workers must be 1 to"),
        (["run", "--workers", "ssh=-oProxyCommand=x"], "workers must be 1 to"),
        (["merge", "features"], "there is no shard.json"),
        (["merge", "absent"], "there is no such folder"),
        (["upgrade", "-", "--to", "1.31", "--workers", "2"], "workers cannot read standard input"),
        (["upgrade", "a.yaml", "--to", "1.31", "--cluster", "prod"], "there is no [[cluster]] called 'prod'"),
    ],
)
def test_bad_usage(suite, arguments, told):
    ran = suite.rehearse(*arguments)
    assert (ran.returncode, told in ran.stderr) == (2, True), ran.stderr
