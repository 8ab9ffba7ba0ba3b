import json

import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st

from kube_rehearsal.documents.document import parse_documents
from kube_rehearsal.inputs.reader import read_inputs
from kube_rehearsal.inputs.sources.snapshot_file import NotCollected, is_snapshot, read_snapshot
from kube_rehearsal.model.cluster import ReleasedObject
from kube_rehearsal.model.errors import InputError
from kube_rehearsal.model.version import Version
from kube_rehearsal.snapshot.collection import Snapshot
from kube_rehearsal.snapshot.saving import snapshot_lines
from support.objects import node, workload

OBJECTS = [node("n1"), workload("web")]
RELEASED = ReleasedObject("shop/web", "policy/v1beta1", "PodDisruptionBudget", "web")
MISSING = [NotCollected("Job", "forbidden"), NotCollected("CronJob", "forbidden")]
TEXT = "".join(snapshot_lines(Snapshot("prod", "v1.30.4-gke.1", OBJECTS, [RELEASED], MISSING)))
SEEDED = settings(max_examples=50)


def read(text):
    [document] = parse_documents(text, "s.json")
    return read_snapshot(document)


@pytest.mark.parametrize(
    ("text", "encoding"),
    [(TEXT, "utf-8"), (TEXT, "utf-8-sig"), (TEXT, "utf-16"), (yaml.safe_dump(json.loads(TEXT)), "utf-8")],
    ids=["clean", "bom", "utf-16", "yaml"],
)
@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_it_is_known_by_its_content_however_it_was_saved(tmp_path, text, encoding, newline):
    (file := tmp_path / "prod.snapshot").write_text(text, encoding, newline=newline)
    inputs = read_inputs([file])
    assert [each.body for each in inputs.manifests] == OBJECTS
    assert (inputs.version, inputs.released) == (Version(30, 4), (RELEASED,))
    assert inputs.not_collected == {"Job", "CronJob"}
    assert "The snapshot did not collect Job and CronJob (forbidden)." in inputs.notes


def test_a_custom_resource_of_that_kind_is_no_snapshot():
    [document] = parse_documents("{apiVersion: a.example/v1, kind: RehearsalSnapshot}", "s.yaml")
    assert not is_snapshot(document)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"format": 1', '"format": 2', "s.json:1: format is 2, .* upgrade kube-rehearsal"),
        ('"format": 1', '"format": true', "s.json:1: format must be 1"),
        ("v1.30.4-gke.1", "new", "s.json:1: 'new' is not a Kubernetes version"),
        ('"notCollected"', '"other"', "notCollected is missing"),
        ('"replicas":1', '"replicas":"one"', "s.json:11: Deployment web: .*replicas must be a whole number"),
    ],
)
def test_a_fault_is_told_with_its_line(old, new, message):
    with pytest.raises(InputError, match=message):
        read(TEXT.replace(old, new))


def test_empty_lists_are_read():
    inputs = read("".join(snapshot_lines(Snapshot("prod", "v1.30.4", OBJECTS))))
    assert (inputs.not_collected, inputs.released, inputs.notes) == (frozenset(), (), ())


@SEEDED
@given(st.integers(1, len(TEXT) - 2))
def test_a_file_that_was_cut_off_is_refused(length):
    with pytest.raises(InputError):
        read(TEXT[:length])


@SEEDED
@given(
    st.sampled_from(["format", "version", "notCollected", "released", "objects"]),
    st.sampled_from([None, 1.5, "x", {}, [None], [[]], [{}], [{"kind": 1}], {"kind": "Pod"}]),
)
def test_a_field_of_the_wrong_shape_is_refused(field, value):
    with pytest.raises(InputError, match=r"^s\.json:1: "):
        read(json.dumps(json.loads(TEXT) | {field: value}))
