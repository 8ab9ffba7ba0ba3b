import json
from importlib.resources import files

import pytest
from jsonschema import Draft202012Validator
from report.decided import everything
from report.samples import RESULT, UNKNOWN

from support.result_schema import result_schema

SCHEMA = json.loads(files("kube_rehearsal.reports").joinpath("result.schema.json").read_bytes())
FINDING = {"effect": "blocked", "workload": "shop/gateway", "cause": "A budget.", "fix": "Run 2 replicas."}
LEAST = {"format": 1, "verdict": "blocked", "findings": [FINDING], "warnings": [], "not_rehearsed": []}


def test_the_published_schema_is_in_step_with_the_result():
    Draft202012Validator.check_schema(SCHEMA)
    assert result_schema() == SCHEMA, "run: python tests/support/result_schema.py"
    assert list(SCHEMA["properties"]) == list(RESULT.as_json())


@pytest.mark.parametrize("result", [RESULT, UNKNOWN, everything().result])
def test_results_are_valid(result):
    Draft202012Validator(SCHEMA).validate(json.loads(json.dumps(result.as_json())))


@pytest.mark.parametrize(
    ("changes", "is_valid"),
    [
        ({}, True),
        ({"novel": 1, "findings": [{**FINDING, "effect": "novel", "novel": 1}]}, True),
        ({"format": 2}, False),
        ({"verdict": "fine"}, False),
        ({"findings": [{"effect": "outage"}]}, False),
        ({"gate": {"outcome": "fine", "headline": ""}}, False),
        ({"duration_seconds": "long"}, False),
    ],
)
def test_it_is_open_to_what_may_be_added_and_to_nothing_else(changes, is_valid):
    assert Draft202012Validator(SCHEMA).is_valid({**LEAST, **changes}) == is_valid
