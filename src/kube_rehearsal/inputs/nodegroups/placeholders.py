"""Fill ${NAME} in a template of node groups, as envsubst and clusterctl would."""

import re
from collections.abc import Iterator, Mapping
from typing import Any

from kube_rehearsal.documents.document import Document, parse_documents
from kube_rehearsal.documents.places import MAX_DEPTH, FieldPath, Place
from kube_rehearsal.inputs.supplied import MissingValues, Supplied
from kube_rehearsal.model.errors import InputError

# A default may hold one more level of braces, as in ${A:=${B}}. $$ is an escaped dollar sign.
_PLACEHOLDER = re.compile(
    r"\$\$|\$(?P<bare>[A-Z_][A-Z0-9_]*+)\b|\$\{ *+(?P<name>[A-Za-z_]\w*+) *+"
    r"(?:(?P<operator>:=|:-|=)(?P<default>(?:[^{}]|\{[^{}]*+\})*+)|(?P<other>[^{}]++))?\}",
    re.ASCII,
)
_NUMBER = re.compile(r"-?(?:0|[1-9][0-9]{0,17})(\.[0-9]{1,17})?")
_BOOLEANS = {"true": True, "false": False}


def fill(document: Document, supplied: Supplied) -> Document:
    """A copy with the supplied variables and the template's defaults. Other placeholders stay."""
    return _Filler(document, supplied.variables).filled()


def ask(document: Document, path: FieldPath, missing: MissingValues) -> bool:
    """Ask for each placeholder at or under the path, which may be absent, and say if there was any."""
    value = document.value
    for depth, step in enumerate(path):
        # A placeholder may stand for a whole section.
        if isinstance(value, str):
            return ask_for_text(document, path[:depth], value, missing)
        try:
            value = value[step]
        except (LookupError, TypeError):
            return False
    return sum(ask_for_text(document, where, text, missing) for where, text in _texts(value, path)) > 0


def ask_for_text(document: Document, path: FieldPath, text: str, missing: MissingValues) -> bool:
    """The same for text that is part of the field at the path."""
    found = [match for match in _PLACEHOLDER.finditer(text) if match[0] != "$$"]
    for match in found:
        if match["other"]:
            advice = "which is not evaluated here; fill it in first, for example with envsubst"
            raise document.error(path, f"has the expression {match[0]}, {advice}")
        reason = document.error(path, "needs it").cause
        missing.add(f"--var {match['name'] or match['bare']}=VALUE", reason, document.source(path))
    return bool(found)


def is_open(text: object) -> bool:
    return isinstance(text, str) and any(match[0] != "$$" for match in _PLACEHOLDER.finditer(text))


def _texts(value: Any, path: FieldPath) -> Iterator[tuple[FieldPath, str]]:
    if isinstance(value, str):
        yield path, value
    elif isinstance(value, list):
        for index, item in enumerate(value):
            yield from _texts(item, (*path, index))
    elif isinstance(value, dict):
        for key, item in value.items():
            yield (*path, key), key
            yield from _texts(item, (*path, key))


class _Filler:
    def __init__(self, document: Document, variables: Mapping[str, str]) -> None:
        self._document = document
        self._variables = variables
        # Both by the path in the filled document.
        self._spellings: dict[FieldPath, str] = {}
        self._former_keys: dict[FieldPath, str] = {}

    def filled(self) -> Document:
        value = self._value(self._document.value, ())
        return Document(value, self._document.file, self._locate, self._document.is_json)

    def _former(self, path: FieldPath) -> FieldPath:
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
        """What the text would be had it stood in the file."""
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
