"""Parses YAML into plain JSON values, by the rules that kubectl follows.

The values are built directly from the events of PyYAML's parser. That is several times faster than PyYAML's
own constructor, keeps the line of every field, and cannot overflow the C stack.
"""

import math
import re
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import yaml

from kube_rehearsal.documents.limits import MAX_ALIASED_CHARACTERS, MAX_ALIASED_VALUES, MAX_DEPTH, TOO_DEEP
from kube_rehearsal.documents.places import FieldPath, Place
from kube_rehearsal.model.errors import InputError, Source

_Parser: Any = getattr(yaml, "CSafeLoader", yaml.SafeLoader)

_WORDS: dict[str, bool | None] = {
    spelling: value
    for words, value in (("true yes on", True), ("false no off", False), ("null ~", None))
    for word in words.split()
    for spelling in (word, word.title(), word.upper())
} | {"": None}
_INTEGER = re.compile(r"[-+]?(?:(0[0-7_]{1,30})|0|[1-9][0-9_]{0,30}|0x[0-9a-fA-F]{1,16}|0o[0-7]{1,22})")
_FLOAT = re.compile(r"[-+]?(?:[0-9]+\.[0-9]*|\.[0-9]+)(?:[eE][-+][0-9]+)?")
_TYPED_TAGS = {f"tag:yaml.org,2002:{name}" for name in ("int", "float", "bool", "null")}
_TEMPLATE_ACTION = re.compile(r"""^[^#"'\n]*\{\{""", re.MULTILINE)
_TEMPLATE_ADVICE = (
    "this looks like a template that was not rendered; "
    "for a Helm chart, pass the folder that holds Chart.yaml, or what `helm template` prints"
)
_TOO_MANY_ALIASES = (
    "the aliases expand to more than any real input holds; "
    f"the limit is {MAX_ALIASED_VALUES:,} values and {MAX_ALIASED_CHARACTERS:,} characters"
)


def parse_yaml(
    text: str, file: str, *, last_key_wins: bool = False
) -> Iterator[tuple[Any, Callable[[FieldPath], Place]]]:
    """Yield each YAML document's value, with a function that takes a field's path and returns its line."""
    try:
        yield from _Builder(text, file, last_key_wins).documents()
    except yaml.MarkedYAMLError as error:
        raise _syntax_error(error, text, file) from None
    except yaml.reader.ReaderError as error:
        line = text.count("\n", 0, max(text.find(chr(error.character)), 0)) + 1
        cause = "this line has a control character, which YAML does not allow; save the file as UTF-8 text"
        raise InputError(cause, Source(file, line)) from None


def _syntax_error(error: yaml.MarkedYAMLError, text: str, file: str) -> InputError:
    """Reword PyYAML's error, and add advice where the cause is a common one."""
    lines = text.split("\n")
    line = min(error.problem_mark.line + 1, len(lines)) if error.problem_mark else 1
    began = min(error.context_mark.line + 1, line) if error.context_mark else line
    if _TEMPLATE_ACTION.search(f"{lines[began - 1]}\n{lines[line - 1]}"):
        return InputError(_TEMPLATE_ADVICE, Source(file, line))
    if "nesting depth" in str(error.problem):
        return InputError(TOO_DEEP, Source(file, line))
    # PyYAML's full message is not used, because it quotes the input, which could show a secret.
    cause = f"this is not valid YAML: {error.problem}"
    if error.context and began != line:
        cause += f" ({error.context} that begins on line {began})"
    if lines[line - 1].lstrip(" ").startswith("\t"):
        cause += "; indent with spaces, not tabs"
    elif lines[line - 1].startswith("```"):
        cause += "; remove the Markdown fence"
    elif any("\xa0" in each for each in lines[max(began - 2, 0) : line]):
        cause += "; replace the no-break spaces here or just above with plain ones"
    elif "end of stream" in cause:
        cause += "; was the file cut off?"
    return InputError(cause, Source(file, line))


def _plain_value(text: str) -> Any:
    """Turn an unquoted scalar into a boolean, null or a number if it looks like one."""
    if text in _WORDS:
        return _WORDS[text]
    if text[0] not in "0123456789+-.":
        return text
    if match := _INTEGER.fullmatch(text):
        return int(text.replace("_", ""), 8 if match[1] else 0)
    if _FLOAT.fullmatch(text) and math.isfinite(float(text)):
        return float(text)
    return text


class _Builder:
    """Builds values from the parser's events, and records the line of each key and list item."""

    def __init__(self, text: str, file: str, last_key_wins: bool) -> None:
        self._next: Callable[[], Any] = _Parser(text).get_event
        self._file = file
        self._last_key_wins = last_key_wins
        self._anchors: dict[str, Any] = {}
        self._aliased_values = 0
        self._aliased_characters = 0
        # Both are keyed by the id() of a dict or list. An entry of _lines also holds that container, so that
        # Python cannot reuse its id.
        self._lines: dict[int, tuple[Any, dict[str | int, int]]] = {}
        self._spellings: dict[tuple[int, str | int], str] = {}

    def documents(self) -> Iterator[tuple[Any, Callable[[FieldPath], Place]]]:
        while type(event := self._next()) is not yaml.StreamEndEvent:
            if type(event) is yaml.DocumentStartEvent:
                first = self._next()
                root = self._value(first, 0)
                yield root, partial(self._locate, root, first.start_mark.line + 1)

    def _locate(self, value: Any, line: int, path: FieldPath) -> Place:
        spelling = None
        for step in path:
            _, lines = self._lines.get(id(value), (None, {}))
            spelling = self._spellings.get((id(value), step))
            line = lines.get(step, line)
            try:
                value = value[step]
            except (LookupError, TypeError):
                break
        return Place(line, spelling)

    def _value(self, event: Any, depth: int) -> Any:
        kind = type(event)
        if kind is yaml.ScalarEvent:
            typed = not event.style if event.tag is None else event.tag in _TYPED_TAGS
            value = _plain_value(event.value) if typed else event.value
        elif kind is yaml.AliasEvent:
            if event.anchor not in self._anchors:
                raise self._error("this alias has no anchor before it; quote text that begins with *", event)
            return self._copy(self._anchors[event.anchor][0], event, depth)
        elif depth > MAX_DEPTH:
            raise self._error(TOO_DEEP, event)
        else:
            value = self._mapping(depth + 1) if kind is yaml.MappingStartEvent else self._sequence(depth + 1)
        if event.anchor is not None:
            self._anchors[event.anchor] = (value, event.value if kind is yaml.ScalarEvent else None)
        return value

    def _sequence(self, depth: int) -> list[Any]:
        items: list[Any] = []
        lines: dict[str | int, int] = {}
        self._lines[id(items)] = (items, lines)
        while type(event := self._next()) is not yaml.SequenceEndEvent:
            lines[len(items)] = event.start_mark.line + 1
            items.append(self._value(event, depth))
            self._keep_spelling(items, len(items) - 1, event)
        return items

    def _mapping(self, depth: int) -> dict[str, Any]:
        mapping: dict[str, Any] = {}
        lines: dict[str | int, int] = {}
        self._lines[id(mapping)] = (mapping, lines)
        while type(key_event := self._next()) is not yaml.MappingEndEvent:
            key, event = self._key(key_event), self._next()
            value = self._value(event, depth)
            if key == "<<" and not getattr(key_event, "style", None):
                self._merge(mapping, value, key_event)
                continue
            if key in lines and not self._last_key_wins:
                advice = "; put a line of --- between two objects" if depth == 1 else ""
                raise self._error(
                    f"the key {key!r} was already given on line {lines[key]}{advice}", key_event
                )
            mapping[key] = value
            lines[key] = key_event.start_mark.line + 1
            self._keep_spelling(mapping, key, event)
        return mapping

    def _keep_spelling(self, holder: Any, key: str | int, event: Any) -> None:
        if isinstance(holder[key], int | float):
            is_alias = type(event) is yaml.AliasEvent
            self._spellings[id(holder), key] = self._anchors[event.anchor][1] if is_alias else event.value

    def _key(self, event: Any) -> str:
        if type(event) is yaml.ScalarEvent:
            if event.anchor is not None:
                self._value(event, 0)
            return str(event.value)
        if type(event) is yaml.AliasEvent and (text := self._anchors.get(str(event.anchor), (None, None))[1]):
            return str(text)
        is_action = type(event) is yaml.MappingStartEvent and event.flow_style
        raise self._error(_TEMPLATE_ADVICE if is_action else "a key must be text", event)

    def _merge(self, mapping: dict[str, Any], merged: Any, event: Any) -> None:
        """Apply the merge key `<<`, which adds the keys that the mapping does not have yet."""
        for defaults in merged if isinstance(merged, list) else [merged]:
            if not isinstance(defaults, dict):
                raise self._error("<< takes a mapping or a list of mappings", event)
            for key, value in defaults.items():
                if key not in mapping:
                    mapping[key] = value
                    self._copy_spelling(defaults, mapping, key)

    def _copy(self, value: Any, event: Any, depth: int) -> Any:
        """Expand an alias as a deep copy, so that changing one object never changes another."""
        self._aliased_values += 1
        self._aliased_characters += len(value) if isinstance(value, str) else 0
        if (
            self._aliased_values > MAX_ALIASED_VALUES
            or self._aliased_characters > MAX_ALIASED_CHARACTERS
            or depth > MAX_DEPTH
        ):
            raise self._error(TOO_DEEP if depth > MAX_DEPTH else _TOO_MANY_ALIASES, event)
        if isinstance(value, list):
            return [self._copy(item, event, depth + 1) for item in value]
        if not isinstance(value, dict):
            return value
        copy = {key: self._copy(item, event, depth + 1) for key, item in value.items()}
        self._lines[id(copy)] = (copy, {})
        for key in copy:
            self._copy_spelling(value, copy, key)
        return copy

    def _copy_spelling(self, original: dict[str, Any], copy: dict[str, Any], key: str) -> None:
        if spelling := self._spellings.get((id(original), key)):
            self._spellings[id(copy), key] = spelling

    def _error(self, cause: str, event: Any) -> InputError:
        return InputError(cause, Source(self._file, event.start_mark.line + 1))
