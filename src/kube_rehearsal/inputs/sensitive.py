"""Values that Terraform marks as sensitive: finding them while inputs are read, and hiding them in outputs.

A sensitive label, taint or zone must be rehearsed as it is, or pods would be placed wrongly. So it is the
results, the events and the errors that get a stand-in.
"""

import copy
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, fields, is_dataclass
from enum import Enum
from typing import Any, TypeVar

from kube_rehearsal.model.cluster import ClusterDefinition, Manifest
from kube_rehearsal.model.errors import InputError

_Value = TypeVar("_Value")
# Hiding these would garble every message, and a result cannot do without the version.
_NEVER_HIDDEN = re.compile(r".{0,3}|true|false|v?1\.\d+(\.\d+)?")
# These fields hold our own keywords, which programs and the gate compare.
_KEYWORD_FIELDS = {"kind", "provider", "state", "strategy"}


@dataclass(frozen=True)
class Mark:
    text: str
    # The variable or the function that marks it. None for a text that is made from a marked one.
    marked_by: str | None = None


# The evaluator's functions are pure, and have no other way to tell the reader what they met.
_MARKS: ContextVar[tuple[set[Mark], ...]] = ContextVar("marks", default=())


@contextmanager
def collecting_marks() -> Iterator[set[Mark]]:
    """Gives the marks that are noted within the block. An error that leaves it shows none of their texts."""
    marks: set[Mark] = set()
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
        marks.add(Mark(text, marked_by))


def sensitive_texts_in(definition: ClusterDefinition, marks: Iterable[Mark]) -> frozenset[str]:
    """Only these can reach an output. A password that no node group uses is not kept at all."""
    shown = "\n".join(_texts_in(definition))
    return frozenset(each.text for each in marks if each.text in shown)


@dataclass(frozen=True, repr=False)
class Redactor:
    texts: frozenset[str] = frozenset()

    def including(self, definition: ClusterDefinition | None, objects: Iterable[Manifest]) -> "Redactor":
        """A text that also names a group, or stands in a Kubernetes object, is no secret."""
        if definition is None or not definition.sensitive:
            return self
        names = (each.name for each in definition.groups)
        public = "\n".join((*names, *_texts_in([each.body for each in objects if each.kind != "Secret"])))
        return Redactor(
            self.texts | {each for each in definition.sensitive if not _pattern([each]).search(public)}
        )

    def hide_in(self, error: BaseException | None) -> None:
        if error is not None and self.texts:
            error.args = self.redacted(error.args)
            if isinstance(error, InputError):
                error.cause = self.redacted(error.cause)

    def redacted(self, value: _Value) -> _Value:
        """A copy of a text, or of dataclasses and collections of any depth, with the texts hidden."""
        if not (texts := sorted(each for each in self.texts if not _NEVER_HIDDEN.fullmatch(each))):
            return value
        pattern = _pattern(texts)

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


def _pattern(texts: Iterable[str]) -> re.Pattern[str]:
    """Matches whole words. One more letter may follow, as a zone's does after its region."""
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
