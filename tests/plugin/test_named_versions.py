"""Features take their versions from --from and --to."""

import pytest

from kube_rehearsal.model.errors import InputError
from kube_rehearsal.plugin.versions import VersionPair

STEPS = """
from pytest_bdd import parsers, step

@step(parsers.parse("it says {text}"))
def _(text, docstring=None):
    print(f"\\nsaid {text}.")
"""
FEATURE = """@rehearsal
Feature: F
Background:
Given it says <from>
Scenario: plain
Then it says <to> and <after-to>
Scenario Outline: outline
Then it says <to>
Examples:
| to |
| 1.20 |
"""


@pytest.mark.parametrize(
    ("current", "target", "expected"),
    [
        (None, None, "1.33 1.34 1.35"),
        ("1.29", None, "1.29 1.30 1.31"),
        (None, "v1.32.3", "1.31 1.32.3 1.33"),
        ("1.30.3", "1.31", "1.30.3 1.31 1.32"),
    ],
)
def test_either_version_implies_the_other(current, target, expected):
    assert list(VersionPair.named(current, target).values().values()) == expected.split()


@pytest.mark.parametrize("target", ["1.30", "1.31.4", "1.33"])
def test_a_pair_must_be_one_minor_apart(target):
    with pytest.raises(InputError, match=f"{target} is not the one after 1.31"):
        VersionPair.named("1.31", target)


def test_versions_are_filled_in_and_a_column_wins(suite):
    result = suite({"features/a.feature": FEATURE, "steps/own.py": STEPS}).runpytest(
        "-s", "--rehearsal-to=1.31"
    )
    result.assert_outcomes(passed=2)
    said = [line for line in result.outlines if line.startswith("said")]
    assert said == ["said 1.30.", "said 1.31 and 1.32.", "said 1.30.", "said 1.20."]


def test_versions_that_no_scenario_takes_are_refused(suite):
    literal = "@rehearsal\nFeature: F\nScenario: a\nThen it says 1.30"
    project = suite({"features/a.feature": literal, "steps/own.py": STEPS})
    project.runpytest().assert_outcomes(passed=1)
    result = project.runpytest("--rehearsal-from=1.31")
    assert result.ret == pytest.ExitCode.USAGE_ERROR
    result.stderr.fnmatch_lines(["*no chosen scenario has <from> or <to>*"])
