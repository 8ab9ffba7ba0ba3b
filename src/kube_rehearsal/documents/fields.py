"""Reads a user's document one field at a time, with errors that name the file, the line and the field.

    replicas = Field.of(document).at("spec.replicas").count()

A field that is absent can still be indexed, and reads as None or as empty. So a reader needs no checks along
the way, and calls `required` where a field must be there.

A template may hold placeholders such as ${REGION} that the user gave no value for. Reading such a field
reports the `--var` flag that would fill it, and then goes on as if the field were absent. So one pass finds
all the flags that are needed, and none is asked for on account of a field that is never read. To "ask for" a
value means to report its flag in this way. Nobody is prompted: one error lists all the flags at the end.
"""

from collections.abc import Callable, Collection
from dataclasses import dataclass, replace
from typing import Any

from kube_rehearsal.documents import placeholders, schema
from kube_rehearsal.documents.document import Document
from kube_rehearsal.documents.places import FieldPath
from kube_rehearsal.model.errors import InputError, Source
from kube_rehearsal.model.objects import dig
from kube_rehearsal.model.quantities import quantity
from kube_rehearsal.model.wording import suggestion

# It is called with a flag that the user must add, the reason, and the place that needs it.
OnMissing = Callable[[str, str, Source], None]


@dataclass(frozen=True)
class Field:
    """A value in a document, with the path that leads to it. A Field is false if its value is absent."""

    document: Document
    value: Any
    path: FieldPath = ()
    # This is set only for a template. In any other document, `text()` raises an error for a placeholder.
    on_missing: OnMissing | None = None

    @classmethod
    def of(cls, document: Document, on_missing: OnMissing | None = None) -> "Field":
        return cls(document, document.value, (), on_missing)

    def __bool__(self) -> bool:
        return self.value is not None

    @property
    def has_content(self) -> bool:
        return self.value not in (None, "", [], {})

    @property
    def has_placeholder(self) -> bool:
        return placeholders.has_placeholder(self.value)

    @property
    def source(self) -> Source:
        return self.document.source(self.path)

    def error(self, problem: str) -> InputError:
        """Make an error that names this field. `problem` continues the sentence, as in "is missing"."""
        return self.document.error(self.path, problem)

    # These methods lead to other fields.

    def __getitem__(self, key: str) -> "Field":
        return replace(self, value=self._container(dict).get(key), path=(*self.path, key))

    def at(self, *dotted_paths: str) -> "Field":
        """Return the field at the first of these paths, such as "spec.replicas", that is present.

        If none is, the result is the absent Field at the last path.
        """
        for dotted in dotted_paths:
            field = self
            for key in dotted.split("."):
                field = field[key]
            if field:
                break
        return field

    def scalar_at(self, *dotted_paths: str) -> "Field":
        """Return the field at the first of these paths that holds text, a number or a boolean.

        If none does, the result is an absent Field. Unlike `at`, this skips a field of the wrong type, so it
        can try the names that different kinds of object have for one field.
        """
        for dotted in filter(None, dotted_paths):
            if isinstance(dig(self.value, *dotted.split(".")), str | int | float):
                return self.at(dotted)
        return replace(self, value=None)

    def items(self) -> list[tuple[str, "Field"]]:
        """Return the keys and fields of a mapping."""
        return [(key, self[key]) for key in self._container(dict)]

    def elements(self) -> list["Field"]:
        """Return the fields of a list."""
        values = enumerate(self._container(list))
        return [replace(self, value=each, path=(*self.path, index)) for index, each in values]

    def derived(self, value: Any) -> "Field":
        """Wrap a value that was worked out from this field in a new Field, whose errors name this line.

        `derived(None)` makes an absent Field.
        """
        place = self.document.locate(self.path)._replace(spelling=None)
        return Field.of(Document(value, self.document.file, lambda _: place), self.on_missing)

    # These methods check the value, or return it.

    def required(self) -> "Field":
        if not self:
            raise self.error("is missing")
        return self

    def refuse_unknown_keys(self, known: Collection[str]) -> None:
        for key, field in self.items():
            if key not in known:
                raise field.error(f"is not a known key; {suggestion(key, known)}")

    def checked(self, shape: schema.Shape) -> Any:
        """Return the value, or raise an InputError if it does not match `shape` (see schema.py).

        It is None if the field is absent, or if it is part of a template and has a placeholder anywhere in
        it. Such placeholders are asked for.
        """
        if not self or self.ask():
            return None
        schema.check_shape(self.document, shape, self.path)
        return self.value

    def raw_text(self) -> str:
        """Return the text with any placeholders left in, or "" if it is absent. Nothing is asked for.

        A number or a boolean is returned as it was typed, so that the version 1.30 does not become 1.3.
        """
        if isinstance(self.value, int | float):
            return self.document.spelling(self.path) or str(self.value)
        if self and (problem := schema.text(self.value)):
            raise self.error(problem)
        return self.value or ""

    def text(self) -> str | None:
        return None if self._reads_as_absent() else self.raw_text()

    def count(self, most: int = 10**9) -> int | None:
        """Return the value as a whole number from 0 to `most`, or None if it is absent or a placeholder.

        The number may be in quotes, as in an annotation or a kubelet argument.
        """
        if (text := self.text()) is None:
            return None
        if not (text.isascii() and text.isdecimal() and len(text) < 11 and int(text) <= most):
            raise self.error(f"must be a whole number from 0 to {most:,}, not {text!r}")
        return int(text)

    def amount(self) -> float | None:
        """Return a Kubernetes quantity, such as 250m or 4Gi, as a number."""
        if (text := self.text()) is None:
            return None
        if problem := schema.amount(text):
            raise self.error(problem)
        return quantity(text)

    def is_true(self) -> bool:
        return self.value is True or (self.text() or "").lower() == "true"

    # These methods ask the user for what a template leaves open.

    def ask(self) -> bool:
        """Report a missing --var for each placeholder in or under this field, and say whether there was any.

        Outside a template it reports nothing, and returns False.
        """
        if isinstance(self.value, dict):
            return sum(each.ask_in(key) + each.ask() for key, each in self.items()) > 0
        if isinstance(self.value, list):
            return sum(each.ask() for each in self.elements()) > 0
        return isinstance(self.value, str) and self.ask_in(self.value)

    def ask_in(self, text: str) -> bool:
        """Report a missing --var for each placeholder in `text`, and say whether there was any.

        `text` belongs to this field, as its key does. An expression such as ${NAME/-/_} raises an InputError.
        Outside a template this reports nothing, and returns False.
        """
        found = placeholders.find(text) if self.on_missing else []
        for placeholder, variable in found:
            if variable is None:
                advice = "which is not evaluated here; fill it in first, for example with envsubst"
                raise self.error(f"has the expression {placeholder}, {advice}")
            self.ask_for(f"--var {variable}=VALUE", self.error("needs it").cause)
        return bool(found)

    def ask_for(self, flag: str, reason: str) -> None:
        if self.on_missing:
            self.on_missing(flag, reason, self.source)

    def without_asking(self) -> "Field":
        """Return a copy of this field whose placeholders read as absent, without any --var being asked for.

        It is for a value that is useful, but that a run can do without.
        """
        return replace(self, on_missing=lambda *_: None)

    def _reads_as_absent(self) -> bool:
        if self.on_missing:
            # A variable that is set to nothing leaves "" behind.
            return self.value in (None, "") or (self.has_placeholder and self.ask())
        if problem := schema.unfilled(self.value):
            raise self.error(problem)
        return not self

    def _container(self, wanted: type) -> Any:
        if isinstance(self.value, wanted):
            return self.value
        if self._reads_as_absent():
            return wanted()
        raise self.error(schema.must_be("a mapping" if wanted is dict else "a list", self.value))
