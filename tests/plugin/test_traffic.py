"""The tag @traffic, and the logs of a scenario that does not pass."""

import json

import pytest

from kube_rehearsal.api.session import Session

GIVEN = 'Given the cluster "one-member" on Kubernetes 1.30'
REFUSED = "Then upgrading the control plane to 1.32 is refused"
OWN_STEP = "from pytest_bdd import then\n@then('all is well')\ndef _():\n    pass\n"


@pytest.mark.parametrize(
    "text",
    ["@traffic\nFeature: F\nScenario: A\n", "Feature: F\n@traffic\nScenario: A\n"],
    ids=["feature", "scenario"],
)
def test_the_tag_skips_on_the_embedded_engine_only(suite, text):
    project = suite({"conftest.py": OWN_STEP, "a.feature": f"{text}Then all is well"})
    skipped = project.runpytest("a.feature", "-rs")
    skipped.assert_outcomes(skipped=1)
    skipped.stdout.fnmatch_lines(["1 scenario tagged @traffic did not run*", "SKIPPED *needs --engine kind"])
    project.runpytest("a.feature", "--rehearsal-engine=kind").assert_outcomes(passed=1)


def test_logs_are_attached_unless_the_scenario_passes(suite, monkeypatch):
    def diagnostics(session):
        return {} if session._closed else {"events": "FailedMount"}

    monkeypatch.setattr(Session, "diagnostics", diagnostics)
    claims = {"passed": REFUSED, "failed": f'{REFUSED}, naming "quota"', "broken": "Then the upgrade is safe"}
    scenarios = "".join(f"Scenario: {name}\n{GIVEN}\n{claim}\n" for name, claim in claims.items())
    project = suite({"a.feature": f"Feature: F\n{scenarios}"})
    project.runpytest("--alluredir=results")
    folder = project.path / "results"
    tests = [json.loads(each.read_text()) for each in folder.glob("*-result.json")]
    logs = {
        test["status"]: [(folder / each["source"]).read_text() for each in test.get("attachments", ())]
        for test in tests
    }
    assert logs == {"passed": [], "failed": ["FailedMount"], "broken": ["FailedMount"]}
