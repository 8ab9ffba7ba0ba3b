"""Reads a result.json back."""

import json
from pathlib import Path

from kube_rehearsal.documents.document import parse_documents, read_text
from kube_rehearsal.model.errors import InputError, Source
from kube_rehearsal.model.result import RESULT_FORMAT, Result


def read_result(path: Path) -> Result:
    from pydantic import TypeAdapter, ValidationError

    documents = parse_documents(read_text(path), str(path))
    if len(documents) != 1 or not (
        isinstance(value := documents[0].value, dict) and {"format", "verdict", "findings"} <= value.keys()
    ):
        raise InputError("this is not the result.json of a rehearsal", Source(str(path)))
    if value["format"] != RESULT_FORMAT:
        cause = f"is {value['format']!r}, and this release reads {RESULT_FORMAT}; upgrade kube-rehearsal"
        raise documents[0].error(("format",), cause)
    try:
        return TypeAdapter(Result).validate_json(json.dumps({"headline": "", **value}))
    except ValidationError as error:
        first = error.errors()[0]
        raise documents[0].error(first["loc"], f"cannot be read: {first['msg']}") from None
