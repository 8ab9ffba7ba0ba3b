"""However a file is damaged, it is read or refused with an InputError that shows no secret."""

import json
from functools import reduce
from operator import getitem
from pathlib import Path

import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st

from kube_rehearsal.inputs.fitted.nodes import fit_node_groups
from kube_rehearsal.inputs.reader import read_inputs
from kube_rehearsal.model.errors import InputError

SAMPLES = {path.name: path.read_bytes() for path in sorted((Path(__file__).parent / "samples").iterdir())}
STRANGE_VALUES = [None, "", "x", "${X}", -1, 0, 1.5, 10**400, True, [], [None], ["x"], [{}], {}, {"x": [1]}]
SYNTAX = [
    b"",
    b"\n",
    b"\t",
    b"\x00",
    b"\xff",
    b"---\n",
    b"<<: ",
    *(bytes([each]) for each in b":-{}[]\"'&*!|#,% "),
]


@pytest.fixture(scope="module")
def scratch(tmp_path_factory):
    return tmp_path_factory.mktemp("mutations") / "input.yaml"


def outcome(path, content):
    path.write_bytes(content)
    try:
        return repr(fit_node_groups(read_inputs([path]).manifests))
    except InputError as error:
        return str(error)


def paths_in(value, path=()):
    if isinstance(value, dict | list):
        for step in value if isinstance(value, dict) else range(len(value)):
            yield (*path, step)
            yield from paths_in(value[step], (*path, step))


@pytest.mark.parametrize("name", SAMPLES)
def test_any_field_with_any_value(scratch, name):
    original = json.dumps(yaml.safe_load(SAMPLES[name]))
    for *parents, last in paths_in(json.loads(original)):
        for value in STRANGE_VALUES:
            mutated = json.loads(original)
            reduce(getitem, parents, mutated)[last] = value
            assert "hunter2" not in outcome(scratch, json.dumps(mutated).encode())


@settings(max_examples=400)
@given(st.sampled_from(list(SAMPLES)), st.booleans(), st.data())
def test_damaged_text(scratch, name, as_json, data):
    content = json.dumps(yaml.safe_load(SAMPLES[name]), indent=1).encode() if as_json else SAMPLES[name]
    for _ in range(data.draw(st.integers(1, 3))):
        start = data.draw(st.integers(0, len(content)))
        end = start + data.draw(st.integers(0, 30))
        content = content[:start] + data.draw(st.sampled_from(SYNTAX)) + content[end:]
    assert "hunter2" not in outcome(scratch, content)
