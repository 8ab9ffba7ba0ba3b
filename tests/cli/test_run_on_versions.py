"""`rehearse run --from --to`, also on workers and in shards."""

import pytest
from cli.command import feature

STEPS = """
from pytest_bdd import parsers, then

@then(parsers.parse("it is {version}"))
def _(version):
    pass
"""


@pytest.fixture
def suite(project):
    project.write("steps/own.py", STEPS)
    project.write(
        "features/a.feature", feature(**{"To <to>": "Then it is <from>", "fixed": "Then it is 1.20"})
    )
    return project


def test_versions_that_no_chosen_scenario_takes_are_refused(suite):
    ran = suite.rehearse("run", "--to", "1.32", "--scenario", "fixed")
    assert (ran.returncode, "Scenario:" in ran.stdout) == (2, False)
    assert "--from and --to would change nothing" in ran.stderr


@pytest.mark.parametrize("workers", [(), pytest.param(("--workers", "2"), marks=pytest.mark.long)])
def test_the_terminal_and_the_reports_show_the_versions(suite, workers):
    ran = suite.rehearse("run", "--from", "1.31", *workers)
    assert (ran.returncode, "Then it is 1.31" in ran.stdout) == (0, True)
    assert set(suite.junit()) == set(suite.allure()) == {"To 1.32", "fixed"}


@pytest.mark.long
@pytest.mark.parametrize(("second", "status"), [(("--to", "1.32"), 0), (("--from", "1.31.4"), 2)])
def test_shards_must_run_on_the_same_versions(suite, second, status):
    assert suite.rehearse("run", "--from", "1.31", "--shard", "1/2", "--out", "shards/1").returncode == 0
    assert suite.rehearse("run", *second, "--shard", "2/2", "--out", "shards/2").returncode == 0
    merged = suite.rehearse("merge", "shards", "--out", "whole")
    assert (merged.returncode, "other options" in merged.stderr) == (status, bool(status))
