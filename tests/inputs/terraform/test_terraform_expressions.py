from typing import Any

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from kube_rehearsal.inputs.nodegroups.terraform.hcl.expressions import HclScope, evaluate
from kube_rehearsal.inputs.nodegroups.terraform.hcl.syntax import parse_file
from kube_rehearsal.inputs.nodegroups.terraform.hcl.values import MissingVariable, Unknown
from kube_rehearsal.model.errors import Source

OPEN = Unknown((MissingVariable("--var open=VALUE", "", Source("x")),))


def value_of(text: str) -> Any:
    return evaluate(parse_file(f"x = {text}", "x.tf").attributes["x"], HclScope(bound={"open": OPEN}))


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("1 + 2 * 3 - 4 / 2", 5),
        ("-7 % 3", -1),
        ("!(1 < 2) || 2 >= 2 && 1 != 2", True),
        ('"a${1 + 1}\\n$${b}\\u00e9"', "a2\n${b}é"),
        ('"${[1]}"', [1]),
        ('"v${1.30}"', "v1.30"),
        ("<<-E\n    a ${1 + 1}\n      b\n  E", "a 2\n  b\n"),
        ('{ a = 1, "b" : 2, ("c") = 3, for_each = 4 }', {"a": 1, "b": 2, "c": 3, "for_each": 4}),
        ('[for i, v in ["a", "b", "c"] : upper(v) if i != 1]', ["A", "C"]),
        ("[for k, v in { b = 1, a = 2 } : k]", ["a", "b"]),
        ('[for k, v in toset(["b", "a", "b"]) : k]', ["a", "b"]),
        ("{ for v in [1, 2, 3] : v % 2 => v... }", {"1": [1, 3], "0": [2]}),
        ("[{ a = [1, 2] }, { a = [3, 4] }][*].a[0]", [1, 3]),
        ("[{ a = [1, 2] }, { a = [3, 4] }].*.a[0]", [1, 2]),
        ('element(["a", "b"], 3)', "b"),
        ("merge([{ a = 1 }, null, { a = 2, b = 3 }]...)", {"a": 2, "b": 3}),
        ('try({}.a, [][0], "last")', "last"),
        ("can({}.a)", False),
        ('lookup({ a = 1 }, "b", null)', None),
        ('coalesce(null, "", "x")', "x"),
        ('format("%s-%02d%%", "a", 3)', "a-03%"),
        ('formatlist("%s%s", "eu-west-1", ["a", "b"])', ["eu-west-1a", "eu-west-1b"]),
        ('cidrsubnet("10.1.2.0/24", 4, 15)', "10.1.2.240/28"),
        ('cidrsubnets("10.1.0.0/16", 4, 8, 4)', ["10.1.0.0/20", "10.1.16.0/24", "10.1.32.0/20"]),
        ("[1 == true, 0 != false, [1] == [2], 1.0 == 1]", [False, True, False, True]),
        ('[anytrue([null, true]), alltrue([null]), tobool("1")]', [True, False, True]),
        ("true ? 1 : open", 1),
        ("false && open", False),
        ("length([open, open])", 2),
        ("merge({ a = open }, { b = 1 }).b", 1),
    ],
)
def test_an_expression_has_terraforms_value(text: str, value: Any) -> None:
    assert value_of(text) == value


@pytest.mark.parametrize(
    "text",
    [
        "open ? 1 : 2",
        "try(open.a, 1)",
        '"a${open}"',
        "[for v in [1] : v if open]",
        "flatten([open])",
        "[1][open]",
        "can(open.a)",
    ],
)
def test_what_depends_on_an_open_variable_asks_for_it(text: str) -> None:
    assert value_of(text) == OPEN


@pytest.mark.parametrize(
    "text",
    [
        'try(file("x"), 1)',
        'replace("a", "/a/", "b")',
        '"%{ if true }a%{ endif }"',
        "tolist([]) == []",
        "range(0, 1, 0.5)",
    ],
)
def test_what_is_not_modelled_is_not_taken_for_an_error(text: str) -> None:
    failure = value_of(text).failure
    assert "cannot be worked out" in failure.cause
    assert not failure.is_error


ARITHMETIC = st.recursive(
    st.integers(0, 99).map(str),
    lambda inner: st.tuples(inner, st.sampled_from("+-*"), inner).map(" ".join) | inner.map("({})".format),
    max_leaves=8,
)


@settings(max_examples=40)
@given(ARITHMETIC)
def test_arithmetic_agrees_with_python(text: str) -> None:
    assert value_of(text) == eval(text)
