import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from kube_rehearsal.documents.document import parse_documents
from kube_rehearsal.documents.fields import Field
from kube_rehearsal.documents.placeholders import fill
from kube_rehearsal.inputs.values.supplied import MissingValues
from kube_rehearsal.model.errors import InputError


def filled(text, **variables):
    return fill(parse_documents(text, "t.yaml")[0], variables)


def ask(document, path, missing):
    field = Field.of(document, missing.add)
    for key in path:
        field = field[key]
    return field.ask()


@pytest.mark.parametrize(
    ("stated", "value"),
    [
        ("${REGION}a", "us-west-2a"),
        ("$REGION", "us-west-2"),
        ("${ REGION }", "us-west-2"),
        ("${SIZE}", 3),
        ("n${SIZE}", "n3"),
        ("${SIZE:=5}", 3),
        ("${OTHER:=5}", 5),
        ("${OTHER:-true}", True),
        ("${OTHER:=007}", "007"),
        ("${EMPTY:-x}", "x"),
        ("${EMPTY=x}", ""),
        ("${OTHER=${REGION}-b}", "us-west-2-b"),
        ('${OTHER:=""}', ""),
        ("${OTHER:=[a, b]}", ["a", "b"]),
        ("${OTHER}-${SIZE}", "${OTHER}-3"),
        ("$${SIZE}", "$${SIZE}"),
    ],
)
def test_forms(stated, value):
    assert filled(f"a: {stated}", REGION="us-west-2", SIZE="3", EMPTY="").value == {"a": value}


def test_a_filled_field_keeps_its_line_and_spelling():
    document = filled("first: 1\n${KEY}:\n  version: ${VERSION}\n  old: 1.20", KEY="k", VERSION="1.30")
    assert [document.spelling(("k", key)) for key in ("version", "old")] == ["1.30", "1.20"]
    assert document.part("k").source(("version",)).line == 3


def test_only_what_is_under_the_path_is_asked_for():
    document, lacks = filled("a: ${A}\nb:\n  ${B}: ['${C}$D', $$E]\nc: plain"), MissingValues()
    assert [ask(document, path, lacks) for path in (("b",), ("c",), ("absent", "too"))] == [
        True,
        False,
        False,
    ]
    assert lacks.flags == ["--var B=VALUE", "--var C=VALUE", "--var D=VALUE"]
    assert not Field.of(document, lacks.add).at("a.inside")
    assert lacks.flags[-1] == "--var A=VALUE"


def test_an_expression_is_refused_where_it_matters():
    with pytest.raises(InputError, match=r"t.yaml:1: a has the expression \$\{A/-/_}"):
        ask(filled("a: ${A/-/_}", A="x"), (), MissingValues())


def test_two_keys_may_not_become_one():
    with pytest.raises(InputError, match=r"t\.yaml:2: .*already given"):
        filled("a: 1\n${KEY}: 2", KEY="a")


@settings(max_examples=60)
@given(st.lists(st.sampled_from(["${A}", "${B:=b}", "${C:-${D}}", "$E-", "-", "x", "1."]), min_size=1))
def test_supplying_what_is_asked_for_leaves_nothing_open(parts):
    text, lacks = json.dumps({"a": ["".join(parts)]}), MissingValues()
    ask(filled(text), (), lacks)
    names = [flag.removeprefix("--var ").removesuffix("=VALUE") for flag in lacks.flags]
    assert not ask(filled(text, **dict.fromkeys(names, "v")), (), MissingValues())
