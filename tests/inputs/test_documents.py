import json

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from kube_rehearsal.documents.document import parse_documents, read_documents
from kube_rehearsal.model.errors import InputError


def values(text, file="in.yaml"):
    return [document.value for document in parse_documents(text, file)]


@pytest.mark.parametrize(
    ("scalar", "expected"),
    [
        ("=", "="),
        ("2025-01-31T09:30:00Z", "2025-01-31T09:30:00Z"),
        ("0644", 420),
        ("0o644", 420),
        ("0x1F", 31),
        ("089", "089"),
        ("12:30", "12:30"),
        ("5e8764", "5e8764"),
        (".inf", ".inf"),
        ("-3", -3),
        ("0.5", 0.5),
        ("yes", True),
        ("'yes'", "yes"),
        ("!!str 12", "12"),
        ("!!binary aGk=", "aGk="),
        ("~", None),
    ],
)
def test_scalars(scalar, expected):
    [read] = values(f"key: {scalar}")
    assert (read["key"], type(read["key"])) == (expected, type(expected))


def test_keys_are_text():
    assert values("8080: a\ntrue: b\n1.30: c") == [{"8080": "a", "true": "b", "1.30": "c"}]


def test_empty_documents_are_skipped():
    assert values("---\n# nothing\n---\na: 1\n---\n...\n---\nb: 2\n") == [{"a": 1}, {"b": 2}]


def test_merge_keys_give_way_to_own_keys_and_to_earlier_merges():
    [read] = values("a: &a {x: 1, y: 1}\nb: &b {y: 2, z: 2}\nc: {w: 3, <<: [*a, *b], x: 3}")
    assert read["c"] == {"w": 3, "x": 3, "y": 1, "z": 2}


def test_an_alias_is_a_copy():
    [read] = values("a: &a {x: [1]}\nb: *a")
    read["a"]["x"].append(2)
    assert read["b"] == {"x": [1]}


def test_spelling_survives_aliases():
    [document] = parse_documents("a: &a {v: &v 1.30}\nb: {<<: *a}\nc: *v\nd: *a", "in.yaml")
    assert {document.spelling(path) for path in [("a", "v"), ("b", "v"), ("c",), ("d", "v")]} == {"1.30"}


def test_json_values_may_follow_each_other():
    assert values('{"a": 1}{"b": 2}\n\t[3]\n') == [{"a": 1}, {"b": 2}, [3]]


def test_yaml_may_begin_as_json_does():
    assert values('{"a": 1}\n---\n{b: 2}') == [{"a": 1}, {"b": 2}]


def test_json_fields_have_lines_and_spellings():
    _, document = parse_documents('{}\n{\n "a": [\n  "]",\n  {"b":\t1.30}\n ]\n}', "in.json")
    assert document.source(("a", 1, "b")).line == 5
    assert document.spelling(("a", 1, "b")) == "1.30"
    assert document.source(("a", 7)).line == 3


BOMB = "a0: &a0 [x, x]\n" + "".join(f"a{n}: &a{n} [*a{n - 1}, *a{n - 1}]\n" for n in range(1, 40))


@pytest.mark.parametrize(
    ("text", "line", "cause"),
    [
        ("a: 1\nb: 2\na: 3", 3, "'a' was already given on line 1"),
        ('{"a": {"b": 1,\n"b": 2}}', 2, "'b' is given twice"),
        ("a:\n\tb: 1", 2, "spaces, not tabs"),
        ("a: 1\nb: 'open", 2, "cut off"),
        ('{"a": [1,\n2', 2, "cut off"),
        ("a: 1\nb: \x1b[0m", 2, "control character"),
        ("a: &a [*a]", 1, "no anchor"),
        ("a: 1\nname: {{ .Release.Name }}", 2, "helm template"),
        ("{{- if .Values.on }}\na: 1", 1, "helm template"),
        ("? [a]\n: 1", 1, "a key must be text"),
        ("```yaml\na: 1\n```", 1, "Markdown fence"),
        ("a:\xa01\nb: 2", 2, "no-break spaces"),
        ('{"a": {"b": 1, "b": 2},\n"c": [', 2, "cut off"),
        ("<<: 1", 1, "takes a mapping"),
        pytest.param("a: " + "[" * 200, 1, "nested too deeply", id="deep"),
        pytest.param(BOMB, 18, "aliases expand", id="alias bomb"),
    ],
)
def test_errors_give_line_and_cause(text, line, cause):
    with pytest.raises(InputError, match=cause) as caught:
        values(text)
    assert caught.value.source.line == line


@pytest.mark.parametrize(
    "value", ["*hunter2", "hunter2: x", "'hunter2", "@hunter2", '"hunter2\\q"', "[hunter2"]
)
def test_a_syntax_error_shows_no_value(value):
    with pytest.raises(InputError) as caught:
        values(f"stringData:\n  password: {value}\n")
    assert "hunter2" not in str(caught.value)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32"])
@pytest.mark.parametrize("text", ["a: |\r\n  é\r\n", '{"a":\r\n"é\\n"}'])
def test_files_as_windows_saves_them(tmp_path, encoding, text):
    (path := tmp_path / "in.yaml").write_bytes(text.encode(encoding))
    assert [document.value for document in read_documents(path)] == [{"a": "é\n"}]


def test_another_encoding_is_refused(tmp_path):
    (path := tmp_path / "in.yaml").write_bytes("a: 1\nb: é\n".encode("latin-1"))
    with pytest.raises(InputError, match=r"in\.yaml:2: this is not UTF-8"):
        read_documents(path)


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b"\xef\xbb\xbfa: 1\n\xe9: 2\n", ":2: this is not UTF-8"),
        ("a: 1\nb: 2".encode("utf-16")[:-1], ":2: the file ends in the middle of a character"),
        (bytes(4096), ": .*binary file"),
    ],
    ids=["Latin-1 after a byte order mark", "UTF-16 that was cut off", "only zero bytes"],
)
def test_bytes_that_are_not_text_are_refused_with_their_place(tmp_path, data, cause):
    (path := tmp_path / "in.yaml").write_bytes(data)
    with pytest.raises(InputError, match=rf"in\.yaml{cause}"):
        read_documents(path)


JSON_VALUES = st.recursive(
    st.none() | st.booleans() | st.integers(-(2**63), 2**63) | st.text("ab1.:-= \n#'é", max_size=6),
    lambda inner: (
        st.lists(inner, max_size=3) | st.dictionaries(st.text("ab1<", max_size=3), inner, max_size=3)
    ),
)


@given(JSON_VALUES)
def test_what_was_written_is_read_back(value):
    assert values(yaml.safe_dump({"a": value})) == values(json.dumps({"a": value})) == [{"a": value}]
