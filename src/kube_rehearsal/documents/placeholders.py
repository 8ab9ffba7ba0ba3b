"""Fills the placeholders of a template, such as ${NAME} and ${NAME:=default}, as envsubst and clusterctl do.

The template is parsed first and filled afterwards, so that every field keeps its line. A placeholder that has
no value stays in place, and fields.py asks for it if its field is read.
"""

import re
from collections.abc import Mapping
from typing import Any

from kube_rehearsal.documents.document import Document, parse_documents
from kube_rehearsal.documents.limits import MAX_DEPTH
from kube_rehearsal.documents.places import FieldPath, Place
from kube_rehearsal.model.errors import InputError

# A default may hold one more level of braces, as in ${A:=${B}}. $$ is an escaped dollar sign.
_PLACEHOLDER = re.compile(
    r"\$\$|\$(?P<bare>[A-Z_][A-Z0-9_]*+)\b|\$\{ *+(?P<name>[A-Za-z_]\w*+) *+"
    r"(?:(?P<operator>:=|:-|=)(?P<default>(?:[^{}]|\{[^{}]*+\})*+)|(?P<other>[^{}]++))?\}",
    re.ASCII,
)
_NUMBER = re.compile(r"-?(?:0|[1-9][0-9]{0,17})(\.[0-9]{1,17})?")
_BOOLEANS = {"true": True, "false": False}


def fill(document: Document, variables: Mapping[str, str]) -> Document:
    """Return a copy in which the variables and the template's own defaults are filled in."""
    return _Filler(document, variables).filled()


def find(text: str) -> list[tuple[str, str | None]]:
    """Return each placeholder in the text with its variable's name, as in ("${REGION}", "REGION").

    The name is None for an expression that is not evaluated here, such as ${NAME/-/_}.
    """
    matches = (match for match in _PLACEHOLDER.finditer(text) if match[0] != "$$")
    return [(match[0], None if match["other"] else match["name"] or match["bare"]) for match in matches]


def has_placeholder(value: object) -> bool:
    return isinstance(value, str) and bool(find(value))


class _Filler:
    def __init__(self, document: Document, variables: Mapping[str, str]) -> None:
        self._document = document
        self._variables = variables
        # Both are keyed by the path in the filled document, whose keys may differ from the template's.
        self._spellings: dict[FieldPath, str] = {}
        self._former_keys: dict[FieldPath, str] = {}

    def filled(self) -> Document:
        value = self._value(self._document.value, ())
        return Document(value, self._document.file, self._locate, self._document.is_json)

    def _former(self, path: FieldPath) -> FieldPath:
        """Translate a path in the filled document back to the path in the template."""
        return tuple(self._former_keys.get(path[: depth + 1], step) for depth, step in enumerate(path))

    def _locate(self, path: FieldPath) -> Place:
        place = self._document.locate(self._former(path))
        return Place(place.line, self._spellings.get(path, place.spelling))

    def _value(self, value: Any, path: FieldPath) -> Any:
        if len(path) > MAX_DEPTH:
            raise self._document.error((), "this is nested too deeply")
        if isinstance(value, list):
            return [self._value(item, (*path, index)) for index, item in enumerate(value)]
        if isinstance(value, dict):
            return self._mapping(value, path)
        if not isinstance(value, str) or (text := self._text(value)) == value:
            return value
        return self._typed(text, path) if _PLACEHOLDER.fullmatch(value) else text

    def _mapping(self, mapping: dict[str, Any], path: FieldPath) -> dict[str, Any]:
        filled = {}
        for former, item in mapping.items():
            if (key := self._text(former)) in filled:
                problem = f"becomes {key!r}, a key that is already given"
                raise self._document.error((*self._former(path), former), problem)
            if key != former:
                self._former_keys[*path, key] = former
            filled[key] = self._value(item, (*path, key))
        return filled

    def _text(self, text: str) -> str:
        return _PLACEHOLDER.sub(self._replacement, text)

    def _replacement(self, match: re.Match[str]) -> str:
        value = None if match["other"] else self._variables.get(match["name"] or match["bare"])
        if match["operator"] and (value is None or (value == "" and match["operator"] != "=")):
            return self._text(match["default"])
        return match[0] if value is None else value

    def _typed(self, text: str, path: FieldPath) -> Any:
        """Give a filled-in value the type that it would have if it were written in the file."""
        if number := _NUMBER.fullmatch(text):
            self._spellings[path] = text
            return float(text) if number[1] else int(text)
        if text.lower() in _BOOLEANS:
            self._spellings[path] = text
            return _BOOLEANS[text.lower()]
        if text.startswith(("[", "{", '"', "'")):
            try:
                return parse_documents(text, "")[0].value
            except InputError:
                return text
        return text
