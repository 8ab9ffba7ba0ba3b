"""Resources as the source and the JSON both give them, and checked access to their fields."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, TypeVar

from kube_rehearsal.inputs.nodegroups.terraform import values
from kube_rehearsal.inputs.nodegroups.terraform.instances import Body
from kube_rehearsal.inputs.nodegroups.terraform.values import (
    MISFITS,
    SHOW_JSON,
    ChosenLater,
    Sensitive,
    Unknown,
)
from kube_rehearsal.inputs.supplied import MissingValues, Supplied
from kube_rehearsal.model.errors import InputError, Source
from kube_rehearsal.model.outcomes import Remark
from kube_rehearsal.model.version import Version

T = TypeVar("T")


@dataclass(frozen=True, eq=False)
class Resource:
    # A resource type, or the source of a known module.
    kind: str
    address: str
    # The key of its for_each, else its label: what to call it when its real name is not known.
    label: str
    values: Mapping[str, Any]
    source: Source
    # The files that hold it and the module calls above it.
    files: tuple[str, ...] = ()


class Overlay(Mapping[str, Any]):
    """The first layer that sets a field wins. Only the fields that are read are worked out."""

    def __init__(self, *layers: Mapping[str, Any]) -> None:
        self._layers = layers
        self._names = dict.fromkeys(name for layer in layers for name in layer)

    def __getitem__(self, name: str) -> Any:
        if name not in self._names:
            raise KeyError(name)
        return next((layer[name] for layer in self._layers if layer.get(name) is not None), None)

    def __iter__(self) -> Iterator[str]:
        return iter(self._names)

    def __len__(self) -> int:
        return len(self._names)


@dataclass
class Reading:
    """One pass over a set of resources."""

    resources: list[Resource]
    supplied: Supplied
    missing: MissingValues
    is_source: bool
    assumptions: list[Remark] = field(default_factory=list)
    is_lacking: bool = False

    def of_kind(self, *kinds: str) -> list[Resource]:
        return [each for each in self.resources if each.kind in kinds]

    def fields(self, resource: Resource) -> "Fields":
        return Fields(resource.values, resource.address, resource.source, self)

    def assume(self, sentence: Remark) -> None:
        if sentence not in self.assumptions:
            self.assumptions.append(sentence)

    def ask(self, flag: str, reason: str, source: Source) -> None:
        self.is_lacking = True
        self.missing.add(flag, reason, source)

    def need(self, unknown: Unknown, what: str) -> None:
        """Asks for the variables behind a value, or refuses if they would not be enough."""
        if obstacle := unknown.obstacle:
            advice = SHOW_JSON if self.is_source else "apply what it depends on first, and plan again"
            advice = f"mend it, or {advice}" if obstacle.is_error else advice
            raise InputError(f"{obstacle.cause}, and {what} depends on it; {advice}", obstacle.source)
        for ask in unknown.asks:
            self.ask(ask.flag, f"{ask.reason}; {what} depends on it", ask.source)


@dataclass(frozen=True)
class Fields:
    """A getter gives None for a field that is absent, or was asked for. No message shows a value."""

    values: Mapping[str, Any]
    path: str
    source: Source
    reading: Reading

    def raw(self, *names: str) -> Any:
        """Of a field's names in several releases, the first that is set."""
        return self.values.get(self._name(names))

    def shown(self, name: str) -> str | None:
        """Text that is there for the taking. It never asks for a variable."""
        value = self.raw(name)
        return str(value) if isinstance(value, str) and not isinstance(value, Sensitive) else None

    def has(self, *names: str) -> bool:
        return self.raw(*names) not in (None, "", []) and not isinstance(self.raw(*names), ChosenLater)

    def _name(self, names: tuple[str, ...]) -> str:
        return next((name for name in names if self.values.get(name) not in (None, "", [])), names[0])

    def source_of(self, name: str) -> Source:
        return self.values.source_of(name) if isinstance(self.values, Body) else self.source

    def error(self, name: str, problem: str) -> InputError:
        return InputError(f"{self.path}.{name} {problem}", self.source_of(name))

    def checked(self, name: str, value: Any, convert: Callable[[Any], T], wanted: str) -> T | None:
        if isinstance(value, Unknown):
            self.reading.need(value, f"{self.path}.{name}")
            return None
        try:
            return None if value is None else convert(value)
        except MISFITS:
            raise self.error(name, f"must be {wanted}") from None

    def get(self, names: tuple[str, ...], convert: Callable[[Any], T], wanted: str) -> T | None:
        return self.checked(
            self._name(names), self.raw(*names) if self.raw(*names) != "" else None, convert, wanted
        )

    def text(self, *names: str) -> str | None:
        return self.get(names, values.as_text, "text")

    def flag(self, *names: str) -> bool | None:
        return self.get(names, values.as_bool, "true or false")

    def count(self, *names: str) -> int | None:
        return self.get(names, _as_count, "a whole number that is not negative")

    def texts(self, *names: str) -> list[str]:
        listed = self.get(names, values.as_list, "a list") or []
        texts = [self.checked(self._name(names), each, values.as_text, "a list of text") for each in listed]
        return [each for each in texts if each]

    def unless_computed(self, *names: str) -> "Fields":
        """A plan shows these optional fields as unknown when they are left unset."""
        unset = {name: None for name in names if isinstance(self.values.get(name), ChosenLater)}
        return self if self.reading.is_source else replace(self, values={**self.values, **unset})

    def within(self, name: str, value: Any) -> "Fields":
        inner = self.checked(name, value, values.as_map, "a block or a map") or {}
        source = inner.block.source if isinstance(inner, Body) else self.source_of(name)
        return Fields(inner, f"{self.path}.{name}", source, self.reading)

    def blocks(self, *names: str) -> list["Fields"]:
        listed = self.get(names, values.as_list, "a list of blocks") or []
        return [self.within(self._name(names), each) for each in listed]

    def block(self, *names: str) -> "Fields":
        """A nested block or an object. It is empty if it is absent."""
        value = self.raw(*names)
        return self.within(self._name(names), next(iter(value), None) if isinstance(value, list) else value)

    def public_text(self, *names: str) -> str | None:
        """For what is of use if it is known, but is not worth asking for."""
        value = self.raw(*names)
        return value if isinstance(value, str) and value and not isinstance(value, Sensitive) else None

    def version(self, *names: str) -> Version | None:
        if isinstance(self.raw(*names), ChosenLater) or self.raw(*names) in ("latest", "-"):
            self.reading.assume(
                f"The cloud chooses the version of {self.path}; the control plane's was taken."
            )
            return None
        return self.get(names, _as_version, "a Kubernetes version such as 1.31")


def _as_count(value: Any) -> int:
    if (number := values.as_whole(value)) < 0:
        raise ValueError
    return number


def _as_version(value: Any) -> Version:
    try:
        return Version.parse(values.as_text(value).removesuffix("."))
    except InputError:
        raise ValueError from None
