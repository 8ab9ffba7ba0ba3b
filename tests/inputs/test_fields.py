"""These tests cover the field reader that every format of cluster definition uses."""

import pytest

from kube_rehearsal.documents import schema
from kube_rehearsal.documents.document import parse_documents
from kube_rehearsal.documents.fields import Field
from kube_rehearsal.inputs.nodegroups.group_fields import read_labels
from kube_rehearsal.inputs.values.supplied import MissingValues
from kube_rehearsal.model.errors import InputError

TEXT = """\
spec:
  version: 1.30
  zones: [a, {b: c}]
  replicas: ${SIZE}
  template: ${TEMPLATE}
  labels: {"${KEY}": x, tier: web}
  unread: ${UNREAD}
  blank: ""
"""


def spec(on_missing=None):
    return Field.of(parse_documents(TEXT, "f.yaml")[0], on_missing)["spec"]


def test_a_number_reads_as_it_was_typed():
    assert spec()["version"].text() == "1.30"
    assert [each.text() for each in Field.of(parse_documents("[1.30, 010]", "f")[0]).elements()] == [
        "1.30",
        "010",
    ]


@pytest.mark.parametrize(
    ("typed", "is_true"), [("true", True), ("yes", True), ('"true"', True), ("no", False)]
)
def test_a_switch_reads_as_kubectl_reads_it(typed, is_true):
    assert Field.of(parse_documents(f"a: {typed}", "f")[0])["a"].is_true() is is_true


def test_an_absent_field_reads_as_nothing():
    absent = spec().at("no.such.field")
    assert (bool(absent), absent.text(), absent.checked(schema.integer)) == (False, None, None)
    assert (absent.items(), absent.elements()) == ([], [])


@pytest.mark.parametrize(
    ("read", "line", "cause"),
    [
        (lambda spec: spec["name"].required(), 1, "spec.name is missing"),
        (lambda spec: spec["version"].count(), 2, "spec.version must be a whole number"),
        (lambda spec: spec.at("zones.first"), 3, "spec.zones must be a mapping, but is a list"),
        (lambda spec: spec["zones"].elements()[1].text(), 3, "spec.zones[1] must be text, but is a mapping"),
        (lambda spec: spec.refuse_unknown_keys(["version", "zone"]), 3, "did you mean zone?"),
        (lambda spec: spec["replicas"].text(), 4, "spec.replicas has the unfilled placeholder ${SIZE}"),
        (lambda spec: spec["replicas"].checked(schema.natural), 4, "has the unfilled placeholder ${SIZE}"),
        (lambda spec: spec["template"].items(), 5, "has the unfilled placeholder ${TEMPLATE}"),
        (lambda spec: spec["blank"].elements(), 8, "spec.blank must be a list, but is text"),
    ],
)
def test_an_error_names_the_file_the_line_and_the_cause(read, line, cause):
    with pytest.raises(InputError) as caught:
        read(spec())
    assert str(caught.value.source) == f"f.yaml:{line}"
    assert cause in caught.value.cause


def test_a_template_asks_only_for_the_placeholders_that_are_read():
    template = spec((missing := MissingValues()).add)
    assert template["replicas"].count() is None
    assert template.at("template.name").text() is None
    assert template["blank"].elements() == []
    assert template["unread"].without_asking().text() is None
    assert template["unread"].raw_text() == "${UNREAD}"
    assert missing.flags == ["--var SIZE=VALUE", "--var TEMPLATE=VALUE"]


def test_a_placeholder_in_the_key_of_a_label_is_asked_for():
    assert read_labels(spec((missing := MissingValues()).add)["labels"]) == {"tier": "web"}
    assert missing.flags == ["--var KEY=VALUE"]
