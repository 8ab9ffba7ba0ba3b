"""The published schema of result.json, as the classes have it. Run this file to write it anew."""

import json
from pathlib import Path

from pydantic import TypeAdapter
from pydantic.json_schema import GenerateJsonSchema

from kube_rehearsal.model.result import RESULT_FORMAT, Result

# A program decides by these, so a new word would be a new format.
_CLOSED = ("Verdict", "GateOutcome")


class _Open(GenerateJsonSchema):
    def field_title_should_be_set(self, schema):
        return False

    def enum_schema(self, schema):
        described = super().enum_schema(schema)
        if schema["cls"].__name__ not in _CLOSED:
            described["examples"] = described.pop("enum")
        return described


def result_schema():
    schema = TypeAdapter(Result).json_schema(schema_generator=_Open)
    return {
        "$schema": _Open.schema_dialect,
        "title": "result.json of kube-rehearsal",
        "description": "Keys may be added within a format, and so may words to those that have examples.",
        "type": "object",
        "required": ["format", "verdict", "findings", "warnings", "not_rehearsed"],
        "properties": {"format": {"const": RESULT_FORMAT}, **schema["properties"]},
        "$defs": schema["$defs"],
    }


if __name__ == "__main__":
    path = Path(__file__).parents[2] / "reports/result.schema.json"
    path.write_text(json.dumps(result_schema(), indent=2) + "\n", encoding="utf-8")
