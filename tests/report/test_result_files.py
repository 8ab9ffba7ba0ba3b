import json
import sys
import tempfile
from pathlib import Path

import pytest

from kube_rehearsal.report.allure.result_files import tidy_results

FEATURE = """
Feature: Drains
  Scenario Outline: A drain
    Given <replicas> replicas
    Then it fails
    Examples:
      | replicas |
      | 1        |
      | 2        |
  Scenario: No cluster
    Given a cluster
"""
STEPS = """
import json, pytest
from pytest_bdd import given, parsers, scenarios, then

scenarios("drains.feature")

@pytest.fixture
def cluster():
    raise RuntimeError(f"no etcd in {__file__}")

@given("a cluster")
def _(cluster): pass

@given(parsers.parse("{replicas} replicas"))
def _(replicas): pass

@then("it fails")
def _(): json.loads("{")
"""


def read(folder, kind):
    return [json.loads(path.read_bytes()) for path in sorted(folder.glob(f"*-{kind}.json"))]


def test_a_real_run_of_allure_pytest_is_tidied(pytester, monkeypatch):
    pytester.makefile(".feature", drains=FEATURE)
    pytester.makepyfile(test_drains=STEPS)
    monkeypatch.setenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")
    plugins = ["-p", "pytest_bdd.plugin", "-p", "allure_pytest.plugin"]
    pytester.runpytest_subprocess(*plugins, "--alluredir=out").assert_outcomes(failed=3)
    folder = pytester.path / "out"
    private = [
        str(pytester.path),
        sys.base_prefix,
        "site-packages",
        "pytestbdd_stepdef",
        '"host"',
        '"thread"',
        '"package"',
    ]

    def leaks():
        text = "".join(path.read_text() for path in folder.glob("*.json"))
        return [each for each in private if each in text]

    assert leaks() == private
    tidy_results(folder)
    assert leaks() == []
    tests, containers = read(folder, "result"), read(folder, "container")
    parameters = sorted([(each["name"], each["value"]) for each in test["parameters"]] for test in tests)
    assert parameters == [[], [("replicas", "1")], [("replicas", "2")]]
    fixtures = [(each["name"], each["status"]) for group in containers for each in group["befores"]]
    assert fixtures == [("cluster", "broken")]
    tidy_results(folder)
    assert (read(folder, "result"), read(folder, "container")) == (tests, containers)


@pytest.mark.parametrize(
    ("raw", "tidy"),
    [
        (
            "/opt/env/lib/python3.11/site-packages/pytest_bdd/scenario.py:1: in f",
            "pytest_bdd/scenario.py:1: in f",
        ),
        ("../../env/lib/site-packages/kube_rehearsal/x.py:1", "kube_rehearsal/x.py:1"),
        ('File "/srv/ci/7/steps/own.py", line 3', 'File "own.py", line 3'),
        (
            "steps/own.py:3: GET /readyz failed at https://h/a/b.py",
            "steps/own.py:3: GET /readyz failed at https://h/a/b.py",
        ),
        ("{cwd}/features/a.feature:2", "./features/a.feature:2"),
        ("{home}/dump.yaml and {home}less", "~/dump.yaml and {home}less"),
    ],
)
def test_only_the_machines_paths_are_shortened(tmp_path, monkeypatch, raw, tidy):
    monkeypatch.setenv("HOME", "/home/ada")
    monkeypatch.chdir(tmp_path)
    places = {"cwd": Path.cwd(), "home": Path.home()}
    step = {"statusDetails": {"trace": raw.format(**places)}}
    (tmp_path / "a-result.json").write_text(json.dumps({"steps": [step]}))
    tidy_results(tmp_path)
    assert read(tmp_path, "result")[0]["steps"][0]["statusDetails"]["trace"] == tidy.format(**places)


def test_a_step_fixture_that_failed_is_kept(tmp_path):
    fixtures = [{"name": "pytestbdd_stepdef_given_x", "status": status} for status in ("passed", "broken")]
    (tmp_path / "a-container.json").write_text(json.dumps({"befores": fixtures}))
    tidy_results(tmp_path)
    assert read(tmp_path, "container")[0]["befores"] == fixtures[1:]


@pytest.mark.parametrize("root", [Path.home(), Path(tempfile.gettempdir()), Path("/opt")])
def test_a_checkouts_place_is_left_out_wherever_it_is(tmp_path, monkeypatch, root):
    monkeypatch.chdir(tmp_path)
    file = tmp_path / "a-result.json"
    file.write_text(
        json.dumps({"statusDetails": {"trace": f"{root}/clone/src/kube_rehearsal/api.py:7: in f"}})
    )
    tidy_results(tmp_path)
    assert json.loads(file.read_text())["statusDetails"]["trace"] == "api.py:7: in f"
