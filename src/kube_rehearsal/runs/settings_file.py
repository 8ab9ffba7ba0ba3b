"""Reads rehearsal.toml. docs/gate.md describes it."""

import math
import os
import re
from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from datetime import date
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

from kube_rehearsal.inputs import schema
from kube_rehearsal.inputs.documents import Document
from kube_rehearsal.inputs.places import suggestion
from kube_rehearsal.inputs.schema import MapOf, Required, Shape, boolean, natural, one_of, text
from kube_rehearsal.inputs.supplied import Supplied
from kube_rehearsal.inputs.toml_text import read_toml
from kube_rehearsal.model.errors import InputError
from kube_rehearsal.model.objects import dig
from kube_rehearsal.model.outcomes import Outcome, kinds_of
from kube_rehearsal.model.result import Effect
from kube_rehearsal.model.rules import Acceptance, Policy, WorkloadRule
from kube_rehearsal.model.settings import Strategy, parse_duration
from kube_rehearsal.model.timings import Timings
from kube_rehearsal.model.version import Version
from kube_rehearsal.providers import PROVIDERS
from kube_rehearsal.providers.settings import parse_setting
from kube_rehearsal.runs.options import Options
from kube_rehearsal.runs.request import NEXT
from kube_rehearsal.runs.workers import Workers

SETTINGS_FORMAT = 1


def _duration(value: Any) -> str | None:
    seconds = parse_duration(str(value))
    return None if seconds not in (None, math.inf) else f"must be a duration such as 90s or 5m, not {value!r}"


def _scalar(value: Any) -> str | None:
    return schema.must_be("text, a number, true or false", value) if isinstance(value, dict | list) else None


def _positive(value: Any) -> str | None:
    return natural(value) or (None if value else "must be 1 or more")


def _words(value: Any) -> str | None:
    return text(value) or (None if value.strip() else "is empty")


def _version(value: Any) -> str | None:
    try:
        Version.parse(str(value))
    except InputError:
        return f"must be a version such as 1.31 or 1.31.4, not {value!r}"
    return None


def _day(value: Any) -> str | None:
    try:
        date.fromisoformat(value)
    except (TypeError, ValueError):
        return f"must be a day such as 2030-01-31, not {value!r}"
    return None


def _workers(value: Any) -> str | None:
    try:
        Workers.parse(_as_list(value))
    except InputError as error:
        return error.cause.removeprefix("workers ")
    return None


def is_cluster_name(value: object) -> bool:
    """It names a folder, on any system."""
    return isinstance(value, str) and bool(re.fullmatch(r"[A-Za-z0-9]([\w.-]{0,98}\w)?", value, re.ASCII))


def _cluster_name(value: Any) -> str | None:
    return None if is_cluster_name(value) else f"must be letters, digits, -, _ and ., not {value!r}"


_SWITCHES = ("at-minimum", "compare", "fix", "strict")
_UPGRADE: dict[str, Shape] = {
    **dict.fromkeys(("paths", "only", "order", "var-file", "helm-values", "helm-set", "none"), (_words,)),
    **dict.fromkeys(("context", "kubeconfig", "new-groups", "programs", "baseline", "out"), _words),
    **dict.fromkeys(("terraform-cluster", "helm-release", "helm-namespace"), _words),
    **dict.fromkeys((*_SWITCHES, "allow-remote"), boolean),
    "to": lambda value: None if value == NEXT else _version(value),
    "from": _version,
    "provider": one_of(*PROVIDERS),
    "strategy": one_of(*Strategy),
    "engine": one_of("embedded", "kind"),
    "orders": _positive,
    "workers": _workers,
    "set": MapOf(lambda _checked_when_read: None),
    "timing": MapOf(_duration),
    "var": MapOf(_scalar),
    "machine-type": MapOf(text),
    "subnet-zone": MapOf(text),
}
# Keys, with their fields.
_MAY_BE_EMPTY = {key: key.replace("-", "_") for key in (*_SWITCHES, "paths", "only", "order")}
_MAY_BE_EMPTY_SUPPLIES = {
    **{key: key.replace("-", "_") for key in ("allow-remote", "helm-values", "helm-set")},
    "var-file": "variable_files",
    "none": "absent_kinds",
}
_CLUSTER: dict[str, Shape] = {
    "name": Required(_cluster_name),
    **{key: shape for key, shape in _UPGRADE.items() if key not in ("out", "workers")},
}
_WORKLOAD: dict[str, Shape] = {
    "cluster": _words,
    "match": Required(_words),
    "start-time": _duration,
    "min-ready": natural,
    "tolerated-downtime": _duration,
}
_ACCEPT: dict[str, Shape] = {
    "cluster": _words,
    "workload": _words,
    "effect": one_of(*Effect),
    "question": one_of(*kinds_of(Outcome.OPEN_QUESTION)),
    # A name that is no kind of warning excuses nothing, and the gate points it out.
    "warning": _words,
    "reason": Required(_words),
    "expires": _day,
}
_FILE: dict[str, Shape] = {
    "format": natural,
    "upgrade": _UPGRADE,
    "cluster": [_CLUSTER],
    "workload": [_WORKLOAD],
    "accept": [_ACCEPT],
}


def read_settings(path: Path) -> Options:
    document = read_toml(path)
    if (stated := document.value.get("format", SETTINGS_FORMAT)) != SETTINGS_FORMAT:
        raise document.error(("format",), f"is {stated!r}, and this release reads {SETTINGS_FORMAT}")
    _refuse_unknown_keys(document, _FILE)
    schema.check_shape(document, _FILE)
    document.value.setdefault("upgrade", {})
    tables = _clusters(document)
    shared = _options(document.part("upgrade"), path.parent, _policy(document, "", tables))
    fleet = {
        name: _over_the_shared(table, _options(table, path.parent, _policy(document, name, tables)), shared)
        for name, table in tables.items()
    }
    return replace(shared, fleet=fleet)


def _entries(document: Document, key: str) -> list[Document]:
    return [document.part(key, index) for index in range(len(document.value.get(key, ())))]


def _clusters(document: Document) -> dict[str, Document]:
    tables: dict[str, Document] = {}
    for table in _entries(document, "cluster"):
        if table.value["name"].lower() in map(str.lower, tables):
            raise table.error(("name",), "is that of an earlier [[cluster]] too")
        tables[table.value["name"]] = table
    return tables


def _over_the_shared(table: Document, own: Options, shared: Options) -> Options:
    """Unlike a flag, a cluster's key can also turn something off, or empty a list."""

    def stated(names: Mapping[str, str], where: object) -> dict[str, Any]:
        return {name: getattr(where, name) for key, name in names.items() if key in table.value}

    merged = own.over(shared)
    supplied = replace(merged.supplied, **stated(_MAY_BE_EMPTY_SUPPLIES, own.supplied))
    return replace(merged, **stated(_MAY_BE_EMPTY, own), supplied=supplied, policy=own.policy)


def stated_folder(path: Path) -> Path | None:
    """The `out` of a file that may be faulty elsewhere."""
    with suppress(InputError):
        if isinstance(out := dig(read_toml(path).value, "upgrade", "out"), str) and out.strip():
            return _beside(path.parent, out)
    return None


def _beside(folder: Path, stated: str) -> Path:
    # Path.expanduser would raise for a user that does not exist.
    return folder / os.path.expanduser(stated)  # noqa: PTH111


def _refuse_unknown_keys(document: Document, shape: Shape) -> None:
    if isinstance(shape, Mapping) and isinstance(document.value, dict):
        for key in document.value:
            if key not in shape:
                misplaced = (shape is _FILE or shape is _CLUSTER) and key in _UPGRADE
                hint = "put it under [upgrade]" if misplaced else suggestion(key, shape)
                raise document.error((key,), f"is not a key here; {hint}")
            _refuse_unknown_keys(document.part(key), shape[key])
    elif isinstance(shape, list) and isinstance(document.value, list):
        for index in range(len(document.value)):
            _refuse_unknown_keys(document.part(index), shape[0])


def _options(table: Document, folder: Path, policy: Policy) -> Options:
    get = table.value.get

    def path(key: str) -> Path | None:
        return _beside(folder, get(key)) if get(key) else None

    def paths(key: str) -> tuple[Path, ...]:
        return tuple(_beside(folder, each) for each in get(key, ()))

    timings = {name: _seconds(value) or 0 for name, value in get("timing", {}).items()}
    for name, seconds in timings.items():
        Timings().overridden({name: seconds}, table.source(("timing", name)))
    return Options(
        paths=paths("paths"),
        context=get("context"),
        kubeconfig=path("kubeconfig"),
        to=get("to"),
        current=get("from"),
        provider=get("provider"),
        strategy=get("strategy"),
        new_groups=path("new-groups"),
        only=tuple(get("only", ())),
        order=tuple(get("order", ())),
        settings=dict(_settings(table.part("set"))) if get("set") else {},
        timings=timings,
        at_minimum=get("at-minimum", False),
        supplied=Supplied(
            variables={name: _as_typed(value) for name, value in get("var", {}).items()},
            variable_files=paths("var-file"),
            machine_types=get("machine-type", {}),
            subnet_zones=get("subnet-zone", {}),
            terraform_cluster=get("terraform-cluster"),
            helm_values=paths("helm-values"),
            helm_set=tuple(get("helm-set", ())),
            helm_release=get("helm-release"),
            helm_namespace=get("helm-namespace"),
            absent_kinds=tuple(get("none", ())),
            allow_remote=get("allow-remote", False),
        ),
        engine=get("engine"),
        programs=path("programs"),
        orders=get("orders"),
        compare=get("compare", False),
        fix=get("fix", False),
        baseline=path("baseline"),
        strict=get("strict", False),
        out=path("out"),
        policy=policy,
        workers=_as_list(get("workers", [])),
    )


def _settings(table: Document, group: str = "") -> Iterator[tuple[str, str]]:
    for key, value in table.value.items():
        if isinstance(value, dict) and not group:
            yield from _settings(table.part(key), f"{key}.")
            continue
        try:
            parse_setting(key.rpartition(".")[2], _as_typed(value))
        except InputError as error:
            raise InputError(error.cause, table.source((key,))) from None
        yield group + key, _as_typed(value)


def _policy(document: Document, cluster: str, fleet: Collection[str]) -> Policy:
    """The entries that hold for this cluster. With no name, those that name none."""

    def entries(key: str) -> Iterator[tuple[Document, bool]]:
        for entry in _entries(document, key):
            pattern = entry.value.get("cluster")
            names = [each for each in fleet if fnmatchcase(each, pattern or "*")]
            if pattern and not names:
                raise entry.error(("cluster",), "matches the name of no [[cluster]]")
            if cluster in names or not (cluster or pattern):
                yield entry, len(names) > 1

    return Policy(
        tuple(replace(_rule(each), is_shared=is_shared) for each, is_shared in entries("workload")),
        tuple(replace(_acceptance(each), is_shared=is_shared) for each, is_shared in entries("accept")),
    )


def _rule(entry: Document) -> WorkloadRule:
    get = entry.value.get
    return WorkloadRule(
        get("match"),
        _seconds(get("start-time")),
        get("min-ready"),
        _seconds(get("tolerated-downtime")),
        entry.source(),
    )


def _acceptance(entry: Document) -> Acceptance:
    get = entry.value.get
    if sum(key in entry.value for key in ("effect", "question", "warning")) != 1:
        cause = "an [[accept]] names either an effect, such as outage, or a question, or a kind of warning"
        raise entry.error((), cause)
    if not (get("warning") or get("workload")):
        raise entry.error(("workload",), 'is missing; to accept this of every workload, write "*"')
    expires = date.fromisoformat(get("expires")) if get("expires") else None
    return Acceptance(
        get("workload", "*"),
        get("effect"),
        get("warning"),
        get("reason").strip(),
        expires,
        entry.source(),
        question=get("question"),
    )


def _seconds(value: Any) -> float | None:
    return None if value is None else parse_duration(str(value))


def _as_list(value: Any) -> tuple[str, ...]:
    return tuple(map(str, value if isinstance(value, list) else [value]))


def _as_typed(value: Any) -> str:
    return str(value).lower() if isinstance(value, bool) else str(value)
