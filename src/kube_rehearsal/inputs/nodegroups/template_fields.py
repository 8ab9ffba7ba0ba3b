"""Read a template field by field, so that only the placeholders of fields that are read are asked for."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

from kube_rehearsal.documents import schema
from kube_rehearsal.documents.document import Document
from kube_rehearsal.documents.places import FieldPath
from kube_rehearsal.inputs.nodegroups import group_fields, placeholders
from kube_rehearsal.inputs.supplied import MissingValues
from kube_rehearsal.model.cluster import Taint
from kube_rehearsal.model.errors import InputError, Source
from kube_rehearsal.model.objects import dig
from kube_rehearsal.model.quantities import quantity
from kube_rehearsal.model.settings import Value
from kube_rehearsal.model.version import Version
from kube_rehearsal.providers.settings import parse_setting

# The Kubernetes spelling of each, by the letters that clouds' spellings share with it.
_EFFECTS = {each.lower(): each for each in ("NoSchedule", "PreferNoSchedule", "NoExecute")}


@dataclass(frozen=True)
class Field:
    """A place in a document. It is false where it is absent. An absent or open one reads as None."""

    document: Document
    missing: MissingValues
    value: Any
    path: FieldPath = ()

    @classmethod
    def of(cls, document: Document, missing: MissingValues) -> "Field":
        return cls(document, missing, document.value)

    def __bool__(self) -> bool:
        return self.value is not None

    @property
    def source(self) -> Source:
        return self.document.source(self.path)

    @property
    def is_open(self) -> bool:
        return placeholders.is_open(self.value)

    def error(self, problem: str) -> InputError:
        return self.document.error(self.path, problem)

    def key(self, name: str) -> "Field":
        return replace(self, value=(self._holding(dict) or {}).get(name), path=(*self.path, name))

    def at(self, *dotted_paths: str) -> "Field":
        """The first of these that is present."""
        for dotted in dotted_paths:
            field = self
            for name in dotted.split("."):
                field = field.key(name)
            if field:
                break
        return field

    def probe(self, *dotted_paths: str) -> "Field":
        """The first single value at these, where another kind may use the same names otherwise."""
        for dotted in filter(None, dotted_paths):
            if isinstance(dig(self.value, *dotted.split(".")), str | int | float):
                return self.at(dotted)
        return replace(self, value=None)

    def items(self) -> list["Field"]:
        values = enumerate(self._holding(list) or ())
        return [replace(self, value=each, path=(*self.path, index)) for index, each in values]

    def entries(self) -> Iterator[tuple[str, "Field"]]:
        return ((name, self.key(name)) for name in self._holding(dict) or ())

    def quietly(self) -> "Field":
        """For a value that is of use if it is there, but not worth a question."""
        return replace(self, missing=MissingValues())

    def standing_for(self, value: Any) -> "Field":
        """A value that was worked out from this field, and is reported at its line."""
        place = self.document.locate(self.path)._replace(spelling=None)
        return Field.of(Document(value, self.document.file, lambda _: place), self.missing)

    def spelled(self) -> str:
        """The text with its placeholders, by which objects still refer to each other."""
        if self.value is None or isinstance(self.value, str):
            return self.value or ""
        return group_fields.typed_text(self.document, self.path)

    def text(self) -> str | None:
        return None if self._asks() else self.spelled() or None

    def texts(self) -> list[str]:
        return [text for each in self.items() if (text := each.text())]

    def label_value(self) -> str | None:
        text = self.text()
        return text and group_fields.label_value(self.document, self.path, text)

    def count(self, most: int = 10**9) -> int | None:
        if (text := self.text()) is None:
            return None
        if not (text.isascii() and text.isdecimal() and len(text) < 11 and int(text) <= most):
            raise self.error(f"must be a whole number from 0 to {most:,}, not {text!r}")
        return int(text)

    def amount(self) -> float | None:
        if (text := self.text()) is None:
            return None
        if problem := schema.amount(text):
            raise self.error(problem)
        return quantity(text)

    def is_true(self) -> bool:
        return (self.text() or "").lower() == "true"

    def version(self) -> Version | None:
        return group_fields.read_version(self.document, self.path) if self.text() else None

    def setting(self, name: str) -> dict[str, Value]:
        text = self.text()
        return {name: parse_setting(name, text, self.source)} if text else {}

    def label(self, key: str, value: str) -> dict[str, str]:
        """One that this field states."""
        if placeholders.is_open(f"{key} {value}"):
            placeholders.ask(self.document, self.path, self.missing)
            return {}
        checked = group_fields.label_value(self.document, self.path, value)
        return {group_fields.label_key(self.document, self.path, key): checked}

    def labels(self) -> dict[str, str]:
        """From a mapping, or from text such as `a=b,c=d`."""
        if isinstance(self.value, str):
            pairs = [(self, *each.partition("=")[::2]) for each in self._pieces()]
        else:
            pairs = [(field, key, field.spelled()) for key, field in self.entries()]
        return {k: v for field, key, value in pairs for k, v in field.label(key, value).items()}

    def taints(self) -> list[Taint]:
        """From a list of mappings or of texts, or from text such as `a=b:NoSchedule,c:NoExecute`."""
        if isinstance(self.value, str):
            return [self._written_taint(each) for each in self._pieces()]
        return [taint for each in self.items() for taint in each._one_taint()]

    def _one_taint(self) -> list[Taint]:
        if isinstance(self.value, str):
            return self.taints()
        parts = [self.key(name) for name in ("key", "value", "effect")]
        key, value, effect = (each.text() or "" for each in parts)
        return [] if any(each.is_open for each in parts) else [self._taint(key, value, effect)]

    def _written_taint(self, text: str) -> Taint:
        pair, _, effect = text.partition(":")
        key, _, value = pair.partition("=")
        return self._taint(key, value, effect)

    def _taint(self, key: str, value: str, effect: str) -> Taint:
        effect = _EFFECTS.get(effect.lower().replace("-", "").replace("_", ""), effect)
        return group_fields.make_taint(self.document, self.path, key, value, effect)

    def _pieces(self) -> list[str]:
        return list(filter(None, map(str.strip, (self.text() or "").split(","))))

    def _asks(self) -> bool:
        return self.is_open and placeholders.ask(self.document, self.path, self.missing)

    def _holding(self, sort: type) -> Any:
        if isinstance(self.value, sort):
            return self.value
        if self.value in (None, "") or self._asks():
            return None
        raise self.error(schema.must_be("a mapping" if sort is dict else "a list", self.value))


def api_group(document: Document) -> str:
    value = document.value
    return str(value.get("apiVersion", "")).rpartition("/")[0] if isinstance(value, dict) else ""


def is_live(body: Field) -> bool:
    """Whether an API server gave the object, and not its author."""
    return bool(body.at("metadata.uid", "metadata.resourceVersion", "metadata.creationTimestamp"))
