"""Represents Terraform resources, whether from source or from JSON, and reads their fields with checks.

The readers in clouds/ get values through `Fields`. It converts each to the expected type. For an unknown one
it raises an InputError, or "asks" for the missing variables: it records the flags that the user must add.
"""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, TypeVar

from kube_rehearsal.inputs.nodegroups.terraform.hcl import values
from kube_rehearsal.inputs.nodegroups.terraform.hcl.expressions import Body
from kube_rehearsal.inputs.nodegroups.terraform.hcl.values import (
    CONVERSION_ERRORS,
    SHOW_JSON,
    KnownAfterApply,
    Sensitive,
    Unknown,
)
from kube_rehearsal.inputs.values.supplied import MissingValues, Supplied
from kube_rehearsal.model.errors import InputError, Source
from kube_rehearsal.model.outcomes import Remark
from kube_rehearsal.model.version import Version

T = TypeVar("T")


@dataclass(frozen=True, eq=False)
class Resource:
    """One instance of a resource, or of a call to a well-known module."""

    # This is a resource type, such as aws_eks_node_group, or a `KnownModule`.
    kind: str
    address: str
    # The for_each key, or else the block's label. It serves as the name when the real one is not known.
    label: str
    values: Mapping[str, Any]
    source: Source
    # The files of the module calls that lead to it, and then its own file. Empty for a state or a plan.
    files: tuple[str, ...] = ()


class Overlay(Mapping[str, Any]):
    """A view of several mappings, which reads each field from the first one in which it is not null.

    Unlike a merged dict, it evaluates only the fields that are read.
    """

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
    """The resources of one configuration or state, and what was assumed or missing while they were read.

    Reading goes on after a value is found missing, so that one error can list all the flags that are needed.
    """

    resources: list[Resource]
    supplied: Supplied
    missing: MissingValues
    # False if the resources come from `terraform show -json`.
    is_source: bool
    assumptions: list[Remark] = field(default_factory=list)
    # True once a value is missing. Checks that would then raise misleading errors are skipped.
    is_incomplete: bool = False

    def of_kind(self, *kinds: str) -> list[Resource]:
        return [each for each in self.resources if each.kind in kinds]

    def fields(self, resource: Resource) -> "Fields":
        return Fields(resource.values, resource.address, resource.source, self)

    def assume(self, sentence: Remark) -> None:
        if sentence not in self.assumptions:
            self.assumptions.append(sentence)

    def ask(self, flag: str, reason: str, source: Source) -> None:
        """Record that the user must pass `flag` before the rehearsal can run."""
        self.is_incomplete = True
        self.missing.add(flag, reason, source)

    def need(self, unknown: Unknown, what: str) -> None:
        """Record the --var flags that would make a required value known. `what` names the value in messages.

        If it is unknown for a reason that no flag can remove, raise an InputError instead.
        """
        if failure := unknown.failure:
            advice = SHOW_JSON if self.is_source else "apply what it depends on first, and plan again"
            advice = f"fix it, or {advice}" if failure.is_error else advice
            raise InputError(f"{failure.cause}, and {what} depends on it; {advice}", failure.source)
        for variable in unknown.missing:
            self.ask(variable.flag, f"{variable.reason}; {what} depends on it", variable.source)


@dataclass(frozen=True)
class Fields:
    """Reads the fields of a resource or of one of its nested blocks.

    A getter returns None for a field that is absent, or whose variables had to be asked for. Where it takes
    several names, they are one field's names in different releases of the provider, and the first that is set
    is used. No error message shows a value.
    """

    values: Mapping[str, Any]
    path: str
    source: Source
    reading: Reading

    def raw(self, *names: str) -> Any:
        """Return the value unconverted. It may be an `Unknown`."""
        return self.values.get(self._name(names))

    def has(self, *names: str) -> bool:
        """Return whether the field is set, is not empty, and is not left for the cloud to choose."""
        return self.raw(*names) not in (None, "", []) and not isinstance(self.raw(*names), KnownAfterApply)

    def _name(self, names: tuple[str, ...]) -> str:
        return next((name for name in names if self.values.get(name) not in (None, "", [])), names[0])

    def source_of(self, name: str) -> Source:
        return self.values.source_of(name) if isinstance(self.values, Body) else self.source

    def error(self, name: str, problem: str) -> InputError:
        return InputError(f"{self.path}.{name} {problem}", self.source_of(name))

    def checked(self, name: str, value: Any, convert: Callable[[Any], T], wanted: str) -> T | None:
        """Return `convert(value)` for the field `name`, or None if the value is null or lacks a variable.

        A value of the wrong type raises an InputError, in which `wanted` names the right one, as in "a list".
        So does an unknown value that no variable would make known.
        """
        if isinstance(value, Unknown):
            self.reading.need(value, f"{self.path}.{name}")
            return None
        try:
            return None if value is None else convert(value)
        except CONVERSION_ERRORS:
            raise self.error(name, f"must be {wanted}") from None

    def get(self, names: tuple[str, ...], convert: Callable[[Any], T], wanted: str) -> T | None:
        value = self.raw(*names)
        return self.checked(self._name(names), value if value != "" else None, convert, wanted)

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
        """Return a view in which these optional fields are unset if a plan has them as "known after apply".

        That is how a plan shows such a field when the source leaves it out.
        """
        unset = {name: None for name in names if isinstance(self.values.get(name), KnownAfterApply)}
        return self if self.reading.is_source else replace(self, values={**self.values, **unset})

    def within(self, name: str, value: Any) -> "Fields":
        """Return the fields of `value`, a block or a map that was found under `name`."""
        inner = self.checked(name, value, values.as_map, "a block or a map") or {}
        source = inner.block.source if isinstance(inner, Body) else self.source_of(name)
        return Fields(inner, f"{self.path}.{name}", source, self.reading)

    def blocks(self, *names: str) -> list["Fields"]:
        listed = self.get(names, values.as_list, "a list of blocks") or []
        return [self.within(self._name(names), each) for each in listed]

    def block(self, *names: str) -> "Fields":
        """Return the fields of a nested block or object, which are empty if it is absent."""
        value = self.raw(*names)
        return self.within(self._name(names), next(iter(value), None) if isinstance(value, list) else value)

    def public_text(self, *names: str) -> str | None:
        """Return the text if it is known and not sensitive, and None otherwise.

        It never asks for a variable, so it suits fields that the rehearsal can do without.
        """
        value = self.raw(*names)
        return value if isinstance(value, str) and value and not isinstance(value, Sensitive) else None

    def version(self, *names: str) -> Version | None:
        """Return a Kubernetes version, or None if the field is unset or leaves the choice to the cloud."""
        if isinstance(self.raw(*names), KnownAfterApply) or self.raw(*names) in ("latest", "-"):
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
