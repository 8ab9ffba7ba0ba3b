"""Keeps the secrets of manifests that were deployed as they are out of logs and messages."""

import base64
import json
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any

from kube_rehearsal.inputs.as_is_refusals import mappings, own_kind
from kube_rehearsal.model.cluster import KubeObject, Manifest

BLANK = "[hidden]"
_SHORTEST_VALUE = 4


def without_secrets(text: str, manifests: Sequence[Manifest]) -> str:
    """Blank the values of the manifests' Secrets and environment variables, as they are or quoted."""
    forms: set[str] = set()
    for each in manifests:
        values = [value for value in _environment_values(each.body) if len(value) >= _SHORTEST_VALUE]
        if own_kind(each.body) == "Secret":
            values += _secret_values(each.body)
        for value in values:
            # A log has a line of a key or a config file at a time.
            lines = [line for line in map(str.strip, value.splitlines()) if len(line) >= _SHORTEST_VALUE]
            forms.update(form for piece in (value, value.strip(), *lines) for form in _quotings(piece))
    spans = []
    for form in filter(str.strip, forms):
        # Blanking a very short value inside words would leave nothing to read.
        pattern = re.escape(form) if len(form) >= _SHORTEST_VALUE else rf"(?<!\w){re.escape(form)}(?!\w)"
        if form in text:
            spans += [match.span() for match in re.finditer(pattern, text)]
    # All at once, as blanking one value could break up another that overlaps it.
    pieces: list[str] = []
    done = 0
    for start, end in sorted(spans):
        if start > done or not pieces:
            pieces += [text[done:start], BLANK]
        done = max(done, end)
    return "".join([*pieces, text[done:]])


def _environment_values(value: Any) -> Iterator[str]:
    if isinstance(value, dict):
        yield from (str(each["value"]) for each in mappings(value.get("env")) if "value" in each)
        value = list(value.values())
    for each in value if isinstance(value, list) else ():
        yield from _environment_values(each)


def _secret_values(secret: KubeObject) -> Iterator[str]:
    for field in ("data", "stringData"):
        entries = secret.get(field, {})
        for value in map(str, entries.values() if isinstance(entries, dict) else [entries]):
            yield value
            if field == "stringData":
                yield base64.b64encode(value.encode(errors="replace")).decode()
            else:
                with suppress(ValueError):
                    yield base64.b64decode(value).decode(errors="replace")


def _quotings(value: str) -> set[str]:
    """As it is, and as JSON and Go quote it, once or twice: an API error is JSON that quotes a value."""
    forms = {value}
    for _ in range(2):
        quoted = {json.dumps(each, ensure_ascii=plain)[1:-1] for each in forms for plain in (True, False)}
        forms |= quoted | {re.sub("[<>&]", lambda match: f"\\u{ord(match[0]):04x}", each) for each in quoted}
    return forms
