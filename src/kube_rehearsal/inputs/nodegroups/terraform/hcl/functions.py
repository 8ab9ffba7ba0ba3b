"""Implements Terraform's common built-in functions. None of them reads a file or the environment.

The two tables at the end list them. A function that is in neither makes its result unknown.
"""

import base64
import ipaddress
import itertools
import json
import math
import re
from collections.abc import Callable, Iterator, Mapping
from decimal import Decimal
from typing import Any

from kube_rehearsal.inputs.nodegroups.terraform.hcl.values import (
    MAX_PARTS,
    NotModelledError,
    ResourceId,
    Sensitive,
    Unknown,
    ValueSet,
    as_bool,
    as_list,
    as_map,
    as_number,
    as_set,
    as_text,
    as_whole,
    declared_sensitive,
    entries,
    leaves,
    marked_sensitive,
    unknown_among,
)

_MAX_RANGE = 1024


class PartlyKnownJson(Unknown):
    """The result of jsonencode() or yamlencode() for a value with unknown parts.

    The text is unknown, but the known parts can still be read from `content`.
    """

    content: Any


def call(name: str, arguments: list[Any]) -> Any:
    """Call a Terraform built-in function. If an argument that it needs is `Unknown`, so is the result.

    A function that is not implemented here raises NotModelledError.
    """
    parts = list(leaves(arguments))
    if name in _ON_STRUCTURE:
        function, needed = _ON_STRUCTURE[name]
        return unknown_among(arguments[needed]) or function(*arguments)
    if name not in _ON_KNOWN:
        raise NotModelledError
    if unknown := unknown_among(parts):
        return unknown
    result = _ON_KNOWN[name](*arguments)
    if isinstance(result, str) and len(result) > MAX_PARTS:
        raise NotModelledError
    return marked_sensitive(result) if any(isinstance(part, Sensitive) for part in parts) else result


def in_order(values: Any) -> list[Any]:
    """Return a list or a set as a list that can be indexed.

    A set of several resource ids raises NotModelledError, because Terraform sorts it by the ids' text, which
    we do not know.
    """
    if isinstance(values, ValueSet) and len(values) > 1 and unknown_among(values):
        raise NotModelledError
    return as_list(values)


def _tolist(values: Any) -> list[Any]:
    return values if isinstance(values, ValueSet) and unknown_among(values) else list(as_list(values))


def _unknown_besides_ids(values: list[Any]) -> Unknown | None:
    """Return one `Unknown` for the unknown values that are not resource ids, or None if there are none.

    compact(), distinct() and flatten() can treat an id as known, since it is never empty and never a list.
    """
    return unknown_among(each for each in values if not isinstance(each, ResourceId))


def _lookup(mapping: Any, key: Any, *default: Any) -> Any:
    return as_map(mapping).get(as_text(key), *default) if default else as_map(mapping)[as_text(key)]


def _merge(*mappings: Any) -> dict[str, Any]:
    return {key: value for each in mappings if each is not None for key, value in as_map(each).items()}


def _slice(values: Any, start: Any, end: Any) -> list[Any]:
    if not 0 <= as_whole(start) <= as_whole(end) <= len(as_list(values)):
        raise IndexError
    return in_order(values)[as_whole(start) : as_whole(end)]


def _flatten(values: Any) -> list[Any] | Unknown:
    def flat(nested: list[Any]) -> Iterator[Any]:
        for each in nested:
            yield from flat(each) if isinstance(each, list) else [each]

    result = list(flat(as_list(values)))
    return _unknown_besides_ids(result) or result


def _distinct(values: Any) -> list[Any] | Unknown:
    return _unknown_besides_ids(values) or [
        each for at, each in enumerate(as_list(values)) if each not in values[:at]
    ]


def _one(values: Any) -> Any:
    (only,) = as_list(values) or [None]
    return only


def _range(*bounds: Any) -> list[int]:
    if not all(isinstance(as_number(bound), int) for bound in bounds):
        raise NotModelledError
    numbers = [as_whole(bound) for bound in bounds]
    if len(numbers) == 2 and numbers[1] < numbers[0]:
        numbers.append(-1)
    if len(steps := range(*numbers)) > _MAX_RANGE:
        raise ValueError
    return list(steps)


def _format(pattern: Any, *values: Any) -> str:
    remaining = list(values)

    def fill(verb: re.Match[str]) -> str:
        if verb[0] == "%%":
            return "%"
        if verb[0] in ("%s", "%v") and not isinstance(remaining[0], dict | list):
            return as_text(remaining.pop(0))
        if re.fullmatch(r"%\d{0,2}d", verb[0]):
            return verb[0] % as_whole(remaining.pop(0))
        raise NotModelledError

    return re.sub(r"%[^a-zA-Z%]*[a-zA-Z%]", fill, as_text(pattern))


def _formatlist(pattern: Any, *values: Any) -> list[str]:
    rows = max((len(each) for each in values if isinstance(each, list)), default=1)
    columns = [each if isinstance(each, list) else [each] * rows for each in values]
    return [_format(pattern, *row) for row in zip(*columns, strict=True)]


def _replace(text: Any, old: Any, new: Any) -> str:
    if re.fullmatch("/.*/", as_text(old)):
        raise NotModelledError
    return as_text(text).replace(as_text(old), as_text(new))


def _substr(text: Any, offset: Any, length: Any) -> str:
    rest = as_text(text)[as_whole(offset) :]
    return rest if as_whole(length) < 0 else rest[: as_whole(length)]


def _cidrsubnet(prefix: Any, bits: Any, number: Any) -> str:
    network = ipaddress.ip_network(as_text(prefix), strict=False)
    length = network.prefixlen + as_whole(bits)
    return f"{network[as_whole(number) << (network.max_prefixlen - length)]}/{length}"


def _cidrsubnets(prefix: Any, *bits: Any) -> list[str]:
    blocks, used = [], Decimal(0)
    for each in map(as_whole, bits):
        if not 0 < each <= 32:
            raise ValueError
        number = math.ceil(used * 2**each)
        blocks.append(_cidrsubnet(prefix, each, number))
        used = Decimal(number + 1) / 2**each
    return blocks


def _jsonencode(value: Any) -> str | Unknown:
    parts = list(leaves(value))
    if unknown := unknown_among(parts):
        encoded = PartlyKnownJson(unknown.missing, unknown.failure)
        encoded.content = value
        return encoded
    if any(isinstance(part, Mapping) for part in parts):
        raise NotModelledError
    text = json.dumps(value, default=float, sort_keys=True, separators=(",", ":"))
    return Sensitive(text) if any(isinstance(part, Sensitive) for part in parts) else text


def _setproduct(*sets: Any) -> list[Any]:
    if math.prod(len(as_list(each)) for each in sets) > MAX_PARTS:
        raise NotModelledError
    return [list(row) for row in itertools.product(*sets)]


def _or_null(convert: Callable[[Any], Any]) -> Callable[[Any], Any]:
    return lambda value: None if value is None else convert(value)


_ALL, _NONE = slice(None), slice(0)
# These functions accept collections that have unknown elements. The slice selects the arguments that must not
# be unknown as a whole.
_ON_STRUCTURE: dict[str, tuple[Callable[..., Any], slice]] = {
    "coalesce": (lambda *values: [each for each in values if each not in (None, "")][:1].pop(), _NONE),
    "coalescelist": (lambda *lists: [each for each in lists if each][:1].pop(), _NONE),
    "compact": (
        lambda of: _unknown_besides_ids(of) or [each for each in as_list(of) if each not in (None, "")],
        _ALL,
    ),
    "concat": (lambda *lists: [each for one in lists for each in as_list(one)], _ALL),
    "distinct": (_distinct, _ALL),
    "element": (lambda values, index: in_order(values)[as_whole(index) % len(values)], _ALL),
    "flatten": (_flatten, _ALL),
    "jsonencode": (_jsonencode, _NONE),
    "keys": (lambda mapping: sorted(as_map(mapping)), _ALL),
    "length": (len, _ALL),
    "lookup": (_lookup, slice(2)),
    "merge": (_merge, _ALL),
    "nonsensitive": (lambda value: str(value) if isinstance(value, str) else value, _NONE),
    "one": (_one, _ALL),
    "reverse": (lambda values: as_list(values)[::-1], _ALL),
    "sensitive": (lambda value: declared_sensitive(value, "sensitive()"), _NONE),
    "setproduct": (_setproduct, _ALL),
    "slice": (_slice, _ALL),
    "tolist": (_or_null(_tolist), _ALL),
    "tomap": (_or_null(as_map), _ALL),
    "toset": (_or_null(as_set), _ALL),
    "values": (lambda mapping: [value for _, value in entries(as_map(mapping))], _ALL),
    "yamlencode": (_jsonencode, _NONE),
    "zipmap": (lambda keys, of: unknown_among(keys) or dict(zip(map(as_text, keys), of, strict=True)), _ALL),
}
# These functions need every part of every argument to be known.
_ON_KNOWN: dict[str, Callable[..., Any]] = {
    "abs": lambda number: abs(as_number(number)),
    "alltrue": lambda values: all(map(_or_null(as_bool), as_list(values))),
    "anytrue": lambda values: any(map(_or_null(as_bool), as_list(values))),
    "base64encode": lambda text: base64.b64encode(as_text(text).encode()).decode(),
    "ceil": lambda number: math.ceil(as_number(number)),
    "cidrsubnet": _cidrsubnet,
    "cidrsubnets": _cidrsubnets,
    "contains": lambda values, value: value in as_list(values),
    "endswith": lambda text, end: as_text(text).endswith(as_text(end)),
    "floor": lambda number: math.floor(as_number(number)),
    "format": _format,
    "formatlist": _formatlist,
    "index": lambda values, value: as_list(values).index(value),
    "join": lambda glue, *lists: as_text(glue).join(as_text(each) for one in lists for each in as_list(one)),
    "jsondecode": lambda text: json.loads(as_text(text), parse_float=Decimal),
    "lower": lambda text: as_text(text).lower(),
    "max": lambda *numbers: max(map(as_number, numbers)),
    "min": lambda *numbers: min(map(as_number, numbers)),
    "range": _range,
    "replace": _replace,
    "sort": lambda values: sorted(map(as_text, as_list(values))),
    "split": lambda glue, text: as_text(text).split(glue) if as_text(glue) else list(as_text(text)),
    "startswith": lambda text, start: as_text(text).startswith(as_text(start)),
    "strcontains": lambda text, part: as_text(part) in as_text(text),
    "substr": _substr,
    "sum": lambda numbers: sum(map(as_number, as_list(numbers))),
    "tobool": _or_null(as_bool),
    "tonumber": _or_null(as_number),
    "tostring": _or_null(as_text),
    "trimprefix": lambda text, start: as_text(text).removeprefix(as_text(start)),
    "trimspace": lambda text: as_text(text).strip(),
    "trimsuffix": lambda text, end: as_text(text).removesuffix(as_text(end)),
    "upper": lambda text: as_text(text).upper(),
}
