"""A user's own suite, and other people's suites beside it."""

import pytest

GIVEN = 'Given the cluster "one-member" on Kubernetes 1.30'
REFUSED = "Then upgrading the control plane to 1.32 is refused"


def feature(*steps):
    return "\n".join(["Feature: F", "Scenario: A", *steps])


def step(keyword, words, body="pass", arguments=""):
    return f"from pytest_bdd import {keyword}\n@{keyword}({words!r})\ndef _({arguments}):\n    {body}\n"


def test_a_bare_feature_passes_and_fails_with_its_line(suite):
    files = {"a.feature": feature(GIVEN, REFUSED), "b.feature": feature(GIVEN, f'{REFUSED}, naming "quota"')}
    result = suite(files).runpytest()
    result.assert_outcomes(passed=1, failed=1)
    result.stdout.fnmatch_lines(["*refused for another reason*", "*at b.feature:4: Then upgrading*"])


@pytest.mark.parametrize("home", ["conftest.py", "features/conftest.py", "steps/mine.py"])
class TestOwnSteps:
    def test_one_gets_the_rehearsal(self, suite, home):
        own = step("then", "it is ours", "assert type(rehearsal).__name__ == 'Rehearsal'", "rehearsal")
        project = suite({home: own, "features/deep/a.feature": feature(GIVEN, "Then it is ours")})
        project.runpytest().assert_outcomes(passed=1)

    def test_one_wins_over_a_built_in_step_and_leaves_its_other_wordings(self, suite, home):
        result = suite(
            {
                home: step("then", REFUSED.removeprefix("Then "), "assert 1 + 1 == 3"),
                "features/a.feature": feature(GIVEN, REFUSED),
                "features/b.feature": feature(GIVEN, REFUSED.replace("1.32", "1.33")),
            }
        ).runpytest()
        result.assert_outcomes(passed=1, failed=1)
        result.stdout.fnmatch_lines(["E * assert (1 + 1) == 3", "FAILED features/a.feature*"])

    def test_one_is_suggested(self, suite, home):
        files = {
            home: step("then", "the pager is quiet"),
            "features/a.feature": feature(GIVEN, "Then the pagr is quiet"),
        }
        suite(files).runpytest().stdout.fnmatch_lines(["*the nearest is: Then the pager is quiet"])


def test_step_files_import_each_other_and_stay_in_their_suite(suite):
    result = suite(
        {
            "one/steps/_shared.py": "ANSWER = 42",
            "one/steps/mine.py": "from ._shared import ANSWER\n"
            + step("then", "it is", "assert ANSWER == 42"),
            "one/features/a.feature": feature(GIVEN, "Then it is"),
            "two/steps/mine.py": step("then", "it is not"),
            "two/features/a.feature": feature(GIVEN, "Then it is"),
        }
    ).runpytest("--continue-on-collection-errors")
    result.assert_outcomes(passed=1, errors=1)
    result.stdout.fnmatch_lines(["two/features/a.feature:4: no step is defined*"])


@pytest.mark.parametrize(
    ("code", "error"), [("import nowhere", "ModuleNotFoundError"), ("def (", "SyntaxError")]
)
def test_a_broken_step_file_is_refused_with_its_line(suite, code, error):
    result = suite(
        {"steps/mine.py": f"\n{code}\n", "features/a.feature": feature(GIVEN, REFUSED)}
    ).runpytest()
    result.assert_outcomes(errors=1)
    result.stdout.fnmatch_lines([f"steps/mine.py:2: {error}: *"])


@pytest.mark.parametrize(
    ("steps", "message"),
    [
        (['Given the cluster "one-membr" on Kubernetes 1.30'], "*in clusters or*did you mean one-member?"),
        ([GIVEN, 'And the workload "webb" is running'], "*in fixtures or*did you mean web?"),
        ([GIVEN, GIVEN], "*this scenario has a cluster already"),
        (['Given "web" is scaled to 2 replicas'], "*there is no cluster yet*"),
        ([GIVEN, 'And the timing "nap" is 1 second'], "*there is no timing 'nap'*"),
    ],
)
def test_a_wrong_name_is_explained(suite, steps, message):
    result = suite({"features/a.feature": feature(*steps, REFUSED)}).runpytest("features/a.feature")
    result.assert_outcomes(failed=1)
    result.stdout.fnmatch_lines([message])


@pytest.mark.parametrize(
    ("file", "given"),
    [
        ("clusters/one-member.yaml", GIVEN),
        ("fixtures/web.yml", f'{GIVEN}\nAnd the workload "web" is running'),
        ("features/dump.yaml", 'Given the cluster in "dump.yaml" on Kubernetes 1.30'),
    ],
)
def test_a_suites_own_file_is_read_in_place_of_a_built_in_one(suite, file, given):
    project = suite({file: "kind: A\nkind: B\n", "features/a.feature": feature(given, REFUSED)})
    project.runpytest("features/a.feature").stdout.fnmatch_lines([f"*InputError: {file}:2: *"])


def test_tags_select_and_skip(suite):
    scenarios = "".join(
        f"{tag}\nScenario: {tag}\n{GIVEN}\n{REFUSED}\n" for tag in ("@quick", "@skip", "@long")
    )
    project = suite({"a.feature": f"Feature: F\n{scenarios}", "test_other.py": "def test_it(): pass"})
    project.runpytest("-m", "rehearsal and not long").assert_outcomes(passed=1, skipped=1, deselected=2)


THEIR_TEST = """
import pytest
from pytest_bdd import scenarios

scenarios("theirs.feature")

def test_none_of_their_fixtures(request):
    with pytest.raises(pytest.FixtureLookupError):
        request.getfixturevalue("rehearsal")
"""
THEIRS = {
    "theirs/theirs.feature": feature(
        'Given the cluster in "us-east-1"', "# the upgrade is safe", "Then it is"
    ),
    "theirs/broken.feature": b"\xff not Gherkin",
    "theirs/test_theirs.py": THEIR_TEST,
    "theirs/steps/behave_steps.py": "raise RuntimeError",
    "conftest.py": step("given", 'the cluster in "us-east-1"') + step("then", "it is"),
}


def test_another_suite_keeps_its_features_and_steps_in_a_run_with_ours(suite):
    project = suite({**THEIRS, "ours/a.feature": feature(GIVEN, REFUSED)})
    project.runpytest("--strict-markers", "-Werror").assert_outcomes(passed=3)


def test_another_suite_alone_loads_only_the_hooks(suite):
    loaded = """
import sys

def test_it():
    ours = {name for name in sys.modules if name.startswith(("kube", "pydantic", "typer", "cryptography"))}
    assert ours == {"kube_rehearsal", "kube_rehearsal.plugin", "kube_rehearsal.plugin.hooks"}
"""
    project = suite({**THEIRS, "test_loaded.py": loaded})
    project.runpytest_subprocess("--strict-markers").assert_outcomes(passed=3)


def test_features_can_be_spread_over_workers(suite):
    files = {f"{name}.feature": feature(GIVEN, REFUSED) for name in "ab"}
    suite(files).runpytest_subprocess("-n", "2").assert_outcomes(passed=2)
