"""Keeps sensitive values out of results, events, logs and errors.

Terraform marks some values as sensitive. A sensitive label, taint or zone must still be rehearsed as it is,
or pods would be placed wrongly. So the marks are collected while the inputs are read, and `Redactor` replaces
their texts in the output.

Manifests that are deployed as they are bring real Secrets and environment variables into the cluster.
`without_secrets` hides those values in whatever the cluster says.
"""

import base64
import copy
import json
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass, fields, is_dataclass
from enum import Enum
from typing import Any, TypeVar

from kube_rehearsal.model.cluster import ClusterDefinition, KubeObject, Manifest
from kube_rehearsal.model.errors import InputError
from kube_rehearsal.model.objects import is_built_in

_Value = TypeVar("_Value")
# Hiding these would garble every message, and a result cannot do without the version.
_NEVER_HIDDEN = re.compile(r".{0,3}|true|false|v?1\.\d+(\.\d+)?")
# These fields hold our own keywords, which programs and the gate compare.
_KEYWORD_FIELDS = {"kind", "provider", "state", "strategy"}

BLANK = "[hidden]"
_SHORTEST_VALUE = 4


@dataclass(frozen=True)
class SensitiveMark:
    """A text that Terraform marks as sensitive."""

    text: str
    # The variable or the function that marks it, or None if it is only derived from a marked text.
    marked_by: str | None = None


# The Terraform evaluator's functions return only values, so they report marks through this.
_MARKS: ContextVar[tuple[set[SensitiveMark], ...]] = ContextVar("marks", default=())


@contextmanager
def collecting_marks() -> Iterator[set[SensitiveMark]]:
    """Yield a set that collects the texts which Terraform marks as sensitive while the block runs.

    Those texts are hidden in any input error that the block raises.
    """
    marks: set[SensitiveMark] = set()
    token = _MARKS.set((*_MARKS.get(), marks))
    try:
        yield marks
    except InputError as error:
        Redactor(frozenset(each.text for each in marks)).hide_in(error)
        raise
    finally:
        _MARKS.reset(token)


def note_mark(text: str, marked_by: str | None = None) -> None:
    for marks in _MARKS.get():
        marks.add(SensitiveMark(text, marked_by))


def sensitive_texts_in(definition: ClusterDefinition, marks: Iterable[SensitiveMark]) -> frozenset[str]:
    """Return those of the texts marked as sensitive that occur in the cluster definition.

    The others cannot reach the output, so they are not kept.
    """
    shown = "\n".join(_texts_in(definition))
    return frozenset(each.text for each in marks if each.text in shown)


@dataclass(frozen=True, repr=False)
class Redactor:
    """Replaces sensitive texts with "(sensitive 1)", "(sensitive 2)" and so on."""

    texts: frozenset[str] = frozenset()

    def including(self, definition: ClusterDefinition | None, objects: Iterable[Manifest]) -> "Redactor":
        """Return a redactor that also hides the definition's sensitive texts.

        A text that is also in a group's name, or in an object other than a Secret, is public and is not
        hidden.
        """
        if definition is None or not definition.sensitive:
            return self
        names = (each.name for each in definition.groups)
        public = "\n".join((*names, *_texts_in([each.body for each in objects if each.kind != "Secret"])))
        return Redactor(
            self.texts | {each for each in definition.sensitive if not _whole_words([each]).search(public)}
        )

    def hide_in(self, error: BaseException | None) -> None:
        if error is not None and self.texts:
            error.args = self.redacted(error.args)
            if isinstance(error, InputError):
                error.cause = self.redacted(error.cause)

    def redacted(self, value: _Value) -> _Value:
        """Return a copy of a text, or of nested dataclasses and collections, with the texts hidden.

        Texts of up to three characters, true, false and Kubernetes versions are never hidden. Nor is anything
        in a field that holds our own keywords, such as `kind`.
        """
        if not (texts := sorted(each for each in self.texts if not _NEVER_HIDDEN.fullmatch(each))):
            return value
        pattern = _whole_words(texts)

        def copied(part: Any) -> Any:
            if isinstance(part, str) and not isinstance(part, Enum):
                return pattern.sub(lambda found: f"(sensitive {texts.index(found[0]) + 1})", part)
            if isinstance(part, dict):
                return {copied(key): copied(each) for key, each in part.items()}
            if type(part) in (list, tuple, set, frozenset):
                return type(part)(map(copied, part))
            if is_dataclass(part) and not isinstance(part, type):
                part = copy.copy(part)
                for name in {each.name for each in fields(part)} - _KEYWORD_FIELDS:
                    object.__setattr__(part, name, copied(getattr(part, name)))
            return part

        result: _Value = copied(value)
        return result


def _whole_words(texts: Iterable[str]) -> re.Pattern[str]:
    """Return a pattern that matches any of the texts as a whole word.

    One letter may follow, so that the region us-east-1 is also found in the zone us-east-1a.
    """
    longest_first = "|".join(map(re.escape, sorted(texts, key=len, reverse=True)))
    return re.compile(rf"(?<![^\W_])(?:{longest_first})(?=[a-z]?(?![^\W_]))")


def _texts_in(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict):
        yield from _texts_in([*value, *value.values()])
    elif isinstance(value, list | tuple):
        for each in value:
            yield from _texts_in(each)
    elif is_dataclass(value):
        yield from _texts_in([getattr(value, each.name) for each in fields(value)])


def without_secrets(text: str, manifests: Sequence[Manifest]) -> str:
    """Return the text with the values of the manifests' Secrets and environment variables as "[hidden]".

    Their quoted forms are hidden too. An environment variable of fewer than four characters is not hidden.
    """
    forms: set[str] = set()
    for each in manifests:
        values = [value for value in _environment_values(each.body) if len(value) >= _SHORTEST_VALUE]
        if each.kind == "Secret" and is_built_in(each.body):
            values += _secret_values(each.body)
        for value in values:
            # A log may show a single line of a private key or of a config file.
            lines = [line for line in map(str.strip, value.splitlines()) if len(line) >= _SHORTEST_VALUE]
            forms.update(form for piece in (value, value.strip(), *lines) for form in _quotings(piece))
    spans = []
    for form in filter(str.strip, forms):
        # Blanking a very short value inside words would leave nothing to read.
        pattern = re.escape(form) if len(form) >= _SHORTEST_VALUE else rf"(?<!\w){re.escape(form)}(?!\w)"
        if form in text:
            spans += [match.span() for match in re.finditer(pattern, text)]
    # The spans are hidden together, since hiding one value could break up another that overlaps it.
    pieces: list[str] = []
    done = 0
    for start, end in sorted(spans):
        if start > done or not pieces:
            pieces += [text[done:start], BLANK]
        done = max(done, end)
    return "".join([*pieces, text[done:]])


def _environment_values(value: Any) -> Iterator[str]:
    if isinstance(value, dict):
        variables = value["env"] if isinstance(value.get("env"), list) else []
        yield from (str(each["value"]) for each in variables if isinstance(each, dict) and "value" in each)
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
    """Return the value plain, and as JSON and Go quote it once or twice, as in an API server's error."""
    forms = {value}
    for _ in range(2):
        quoted = {json.dumps(each, ensure_ascii=plain)[1:-1] for each in forms for plain in (True, False)}
        forms |= quoted | {re.sub("[<>&]", lambda match: f"\\u{ord(match[0]):04x}", each) for each in quoted}
    return forms
