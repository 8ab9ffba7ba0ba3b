"""A section of an eksctl ClusterConfig that asks for a variable only when a field that holds it is read."""

from dataclasses import dataclass, replace
from typing import Any

from kube_rehearsal.documents.document import Document
from kube_rehearsal.documents.places import FieldPath
from kube_rehearsal.documents.schema import Shape, check_shape, must_be
from kube_rehearsal.inputs.nodegroups import group_fields as fields
from kube_rehearsal.inputs.nodegroups import placeholders
from kube_rehearsal.inputs.supplied import MissingValues
from kube_rehearsal.model.errors import InputError


@dataclass(frozen=True)
class Field:
    """It may be absent. One that is open reads as absent, so that reading goes on and asks for the rest."""

    document: Document
    missing: MissingValues
    path: FieldPath = ()
    raw: Any = None

    def __getitem__(self, key: str) -> "Field":
        return replace(self, path=(*self.path, key), raw=self._container({}).get(key))

    @property
    def is_stated(self) -> bool:
        return self.raw not in (None, "", [], {})

    def names(self) -> list[str]:
        return list(self._container({}))

    def entries(self) -> list["Field"]:
        items = enumerate(self._container([]))
        return [replace(self, path=(*self.path, index), raw=item) for index, item in items]

    def ask(self) -> bool:
        return placeholders.ask(self.document, self.path, self.missing)

    def ask_for(self, text: str) -> bool:
        """For the placeholders of one part of the field, such as its key."""
        return placeholders.ask_for_text(self.document, self.path, text, self.missing)

    def value(self, shape: Shape) -> Any:
        if self.raw is None or self.ask():
            return None
        check_shape(self.document, shape, self.path)
        return self.raw

    def text(self) -> str | None:
        return None if self.raw is None or self.ask() else fields.typed_text(self.document, self.path)

    def name(self) -> str | None:
        """Text that is required, and must do as a label's value."""
        if self.raw is None:
            raise self.error("is missing")
        return None if self.ask() else fields.read_name(self.document, self.path)

    def error(self, problem: str) -> InputError:
        return self.document.error(self.path, problem)

    def _container(self, empty: Any) -> Any:
        if self.raw is None or (isinstance(self.raw, str) and self.ask()):
            return empty
        if type(self.raw) is not type(empty):
            raise self.error(must_be("a list" if empty == [] else "a mapping", self.raw))
        return self.raw
