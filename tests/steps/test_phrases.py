import ast
import re

import pytest
from pytest_bdd.steps import step_function_context_registry

from kube_rehearsal import steps
from kube_rehearsal.plugin import hooks
from kube_rehearsal.plugin.suite import built_in
from kube_rehearsal.steps.phrases import PHRASES, is_on, mentions, quoted

DEFINITIONS = [
    step_function_context_registry[value.__wrapped__]
    for name, value in vars(steps).items()
    if name.startswith("pytestbdd_")
]


@pytest.mark.parametrize("phrase", PHRASES, ids=lambda phrase: phrase.example)
def test_an_example_matches_its_own_step_and_no_other(phrase):
    matching = [each for each in DEFINITIONS if each.parser.is_matching(phrase.example)]
    assert {" ".join(each.step_func.__doc__.split()) for each in matching} == {phrase.meaning}
    assert sorted(each.type for each in matching) == (
        ["then"] if phrase.keyword == "Then" else ["given", "when"]
    )


def test_every_step_has_an_example():
    examples = [phrase.example for phrase in PHRASES]
    assert [each.parser.name for each in DEFINITIONS if not any(map(each.parser.is_matching, examples))] == []


@pytest.mark.parametrize("fragment", [hooks._SIGNS, *hooks._HINTS])
def test_the_plugin_knows_our_features_by_words_that_a_step_has(fragment):
    assert any(re.search(fragment, each.example.encode()) for each in PHRASES)


def test_steps_use_the_public_api_alone():
    imported = {
        name
        for file in built_in("steps").glob("*.py")
        for node in ast.walk(ast.parse(file.read_text()))
        if isinstance(node, ast.Import | ast.ImportFrom)
        for name in (getattr(node, "module", None) or "", *(alias.name for alias in node.names))
    }
    assert {name for name in imported if name.startswith("kube_rehearsal")} == {"kube_rehearsal"}


@pytest.mark.parametrize(("text", "seconds"), [("1 second", 1), ("1.5 minutes", 90), ("2 hours", 7200)])
def test_durations(text, seconds):
    assert DEFINITIONS[0].converters["seconds"](text) == seconds


@pytest.mark.parametrize(
    ("running", "wanted", "expected"),
    [
        ("v1.31.4-eks-1", "1.31", True),
        ("v1.31.4+k3s1", "v1.31.4", True),
        ("v1.31.4", "1.3", False),
        ("v1.31.14", "1.31.1", False),
    ],
)
def test_versions(running, wanted, expected):
    assert is_on(running, wanted) is expected


def test_naming_takes_whole_words():
    assert mentions("so workers-1 cannot be drained", "workers-1")
    assert mentions("a budget (minAvailable: 66%), so", "(minAvailable: 66%)")
    assert not mentions("so workers-10 cannot be drained", "workers-1")


def test_quoted_names_may_hold_quotes_and_backslashes():
    assert quoted(r'"a b", "c\"d" and "e\\f\g"') == ["a b", 'c"d', r"e\f\g"]
