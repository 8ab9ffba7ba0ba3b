"""The keys of a cluster definition that say how groups are upgraded."""

import math
from collections.abc import Collection, Mapping

from kube_rehearsal.documents.document import Document
from kube_rehearsal.documents.places import FieldPath
from kube_rehearsal.documents.schema import check_shape, must_be, one_of, unfilled
from kube_rehearsal.inputs.nodegroups import group_fields as fields
from kube_rehearsal.model.settings import Value
from kube_rehearsal.providers import PROVIDERS
from kube_rehearsal.providers.settings import NAMES, parse_setting


def read_settings(document: Document, holder: FieldPath) -> dict[str, Value]:
    """The `settings` and the `provider` of the cluster or of one group."""
    stated = document.part(*holder).value
    settings = _by_name(document, (*holder, "settings")) if "settings" in stated else {}
    if "provider" in stated:
        path = (*holder, "provider")
        check_shape(document, one_of(*PROVIDERS), path)
        provider = stated["provider"]
        if (other := settings.setdefault("provider", provider)) != provider:
            line = document.source((*holder, "settings", "provider")).line
            raise document.error(path, f"is {provider}, but the setting on line {line} is {other}; keep one")
    return settings


def read_group_settings(document: Document, defined: Collection[str]) -> dict[str, dict[str, Value]]:
    by_group = {}
    for name in document.value.get("groupSettings", ()):
        path = ("groupSettings", name)
        if name in defined:
            raise document.error(path, "is a group of nodeGroups; put these in that group's `settings`")
        by_group[name] = _by_name(document, path)
    return by_group


def read_order(document: Document) -> tuple[str, ...]:
    order: list[str] = []
    for index in range(len(document.value.get("order", ()))):
        if (name := fields.read_name(document, ("order", index))) in order:
            raise document.error(("order", index), f"names {name} a second time")
        order.append(name)
    return tuple(order)


def refuse_size_out_of_bounds(
    document: Document, path: FieldPath, size: int, settings: Mapping[str, Value]
) -> None:
    least, most = _bounds(settings)
    if size < least:
        raise document.error(path, f"is {size}, which is less than its min-size of {least}")
    if size > most:
        raise document.error(path, f"is {size}, which is more than its max-size of {most}")


def _bounds(settings: Mapping[str, Value]) -> tuple[float, float]:
    least, most = settings.get("min-size"), settings.get("max-size")
    return least if isinstance(least, int) else 0, most if isinstance(most, int) else math.inf


def _by_name(document: Document, path: FieldPath) -> dict[str, Value]:
    settings = {}
    for name, value in document.part(*path).value.items():
        problem = must_be("a single value", value) if isinstance(value, dict | list) else unfilled(value)
        if problem and name in NAMES:
            raise document.error((*path, name), problem)
        settings[name] = parse_setting(name, value, document.source((*path, name)))
    least, most = _bounds(settings)
    if least > most:
        raise document.error((*path, "min-size"), f"is {least}, which is more than the max-size of {most}")
    return settings
