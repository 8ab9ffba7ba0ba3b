"""Reads rehearsal.toml into a `RunSpec`.

Pydantic checks the file. The model of its [upgrade] table is built from the options that `RunSpec` declares,
and each of pydantic's errors is reworded to name the line and the key.
"""

import math
import os
import re
from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from datetime import date
from fnmatch import fnmatchcase
from pathlib import Path
from types import GenericAlias
from typing import Annotated, Any

from pydantic import (
    AfterValidator,
    BaseModel,
    ConfigDict,
    Field,
    PlainValidator,
    ValidationError,
    create_model,
)

from kube_rehearsal.documents.document import Document
from kube_rehearsal.documents.schema import must_be
from kube_rehearsal.documents.toml_text import read_toml
from kube_rehearsal.model.errors import InputError
from kube_rehearsal.model.objects import dig
from kube_rehearsal.model.outcomes import Outcome, kinds_of
from kube_rehearsal.model.result import Effect
from kube_rehearsal.model.rules import Acceptance, Policy, WorkloadRule
from kube_rehearsal.model.settings import as_typed, parse_duration
from kube_rehearsal.model.timings import Timings
from kube_rehearsal.model.version import NEXT, Version
from kube_rehearsal.model.wording import suggestion
from kube_rehearsal.providers.settings import parse_setting
from kube_rehearsal.run.parallel.workers import Workers
from kube_rehearsal.run.spec import CLUSTER_NAME, OPTIONS, Option, RunSpec, options_of

SETTINGS_FORMAT = 1


def _not_blank(text: str) -> str:
    if not text.strip():
        raise ValueError("is empty")
    return text


def _one_of(choices: Collection[str]) -> AfterValidator:
    def check(text: str) -> str:
        if text not in choices:
            raise ValueError(f"cannot be {text!r}; {suggestion(text, choices)}")
        return text

    return AfterValidator(check)


def _seconds(value: object) -> float:
    if (seconds := parse_duration(str(value))) is None or seconds == math.inf:
        raise ValueError(f"must be a duration such as 90s or 5m, not {value!r}")
    return seconds


def _version(value: object) -> object:
    try:
        Version.parse(str(value))
    except InputError:
        raise ValueError(f"must be a version such as 1.31 or 1.31.4, not {value!r}") from None
    return value


def _day(value: Any) -> date:
    try:
        return date.fromisoformat(value)
    except (TypeError, ValueError):
        raise ValueError(f"must be a day such as 2030-01-31, not {value!r}") from None


def _scalar(value: object) -> object:
    if isinstance(value, dict | list):
        raise ValueError(must_be("text, a number, true or false", value))
    return value


def _workers(value: object) -> list[str]:
    workers = list(map(str, value if isinstance(value, list) else [value]))
    try:
        Workers.parse(workers)
    except InputError as error:
        raise ValueError(error.cause.removeprefix("workers ")) from None
    return workers


def _cluster_name(name: str) -> str:
    if not re.fullmatch(CLUSTER_NAME, name):
        raise ValueError(f"must be letters, digits, -, _ and ., not {name!r}")
    return name


_Text = Annotated[str, AfterValidator(_not_blank)]
_Seconds = Annotated[float, PlainValidator(_seconds)]
# The pydantic types of the options that need another check than their type in `RunSpec` gives.
_KEY_TYPES: dict[str, Any] = {
    "to": Annotated[str, PlainValidator(lambda value: value if value == NEXT else _version(value))],
    "version": Annotated[str, PlainValidator(_version)],
    "orders": Annotated[int, Field(ge=1)],
    "workers": Annotated[list[str], PlainValidator(_workers)],
    "timings": dict[str, _Seconds],
    "settings": dict[str, Any],
    "variables": dict[str, Annotated[Any, PlainValidator(_scalar)]],
}


def _key_type(option: Option) -> Any:
    if option.name in _KEY_TYPES or option.choices:
        return _KEY_TYPES.get(option.name) or Annotated[str, _one_of(option.choices)]
    value = _Text if option.value_type in (str, Path) else option.value_type
    if option.container is Mapping:
        return GenericAlias(dict, (str, value))
    return GenericAlias(list, value) if option.container else value


class _Table(BaseModel):
    model_config = ConfigDict(
        strict=True, extra="forbid", alias_generator=lambda name: name.replace("_", "-")
    )


def _table_of_options(title: str, without: Collection[str] = (), **more: Any) -> Any:
    options = (each for each in options_of("upgrade") if each.in_file and each.name not in without)
    keys: Any = {each.name: (_key_type(each), Field(None, alias=each.key)) for each in options}
    return create_model(title, __base__=_Table, **more, **keys)


class _Workload(_Table):
    cluster: _Text | None = None
    match: _Text
    start_time: _Seconds | None = None
    min_ready: Annotated[int, Field(ge=0)] | None = None
    tolerated_downtime: _Seconds | None = None
    tier: Annotated[int, Field(ge=1)] | None = None


class _Accept(_Table):
    cluster: _Text | None = None
    workload: _Text | None = None
    effect: Annotated[str, _one_of(list(Effect))] | None = None
    question: Annotated[str, _one_of(kinds_of(Outcome.OPEN_QUESTION))] | None = None
    # An earlier release may have had this kind of warning, so the gate points it out and does not refuse it.
    warning: _Text | None = None
    reason: _Text
    expires: Annotated[date, PlainValidator(_day)] | None = None


_Upgrade = _table_of_options("Upgrade")
_Cluster = _table_of_options(
    "Cluster", ("out", "workers"), name=Annotated[str, AfterValidator(_cluster_name)]
)
_TABLES = {"upgrade": _Upgrade, "cluster": _Cluster, "workload": _Workload, "accept": _Accept}
_Clusters: Any = GenericAlias(list, _Cluster)
_File: Any = create_model(
    "File",
    __base__=_Table,
    format=(int, SETTINGS_FORMAT),
    upgrade=(_Upgrade, _Upgrade()),
    cluster=(_Clusters, []),
    workload=(list[_Workload], []),
    accept=(list[_Accept], []),
)
_EXPECTED = {
    "list_type": "a list",
    "dict_type": "a table",
    "model_type": "a table",
    "string_type": "text",
    "bool_type": "true or false",
    "int_type": "a whole number",
}


def read_settings(path: Path) -> RunSpec:
    document = read_toml(path)
    if (stated := document.value.get("format", SETTINGS_FORMAT)) != SETTINGS_FORMAT:
        raise document.error(("format",), f"is {stated!r}, and this release reads {SETTINGS_FORMAT}")
    document.value.setdefault("upgrade", {})
    try:
        file = _File.model_validate(document.value)
    except ValidationError as error:
        raise _reworded(error, document) from None
    shared = _spec_of(file.upgrade, document.part("upgrade"), path.parent)
    names, fleet = [each.name for each in file.cluster], {}
    for index, table in enumerate(file.cluster):
        if table.name.lower() in map(str.lower, names[:index]):
            raise document.error(("cluster", index, "name"), "is that of an earlier [[cluster]] too")
        own = _spec_of(table, document.part("cluster", index), path.parent).over(shared)
        fleet[table.name] = replace(own, policy=_policy(file, document, table.name))
    return replace(shared, policy=_policy(file, document, ""), fleet=fleet)


def stated_folder(path: Path) -> Path | None:
    """Returns the folder that `out` under [upgrade] names, or None. The other keys may be faulty."""
    with suppress(InputError):
        if isinstance(out := dig(read_toml(path).value, "upgrade", "out"), str) and out.strip():
            return _beside(path.parent, out)
    return None


def _reworded(refusal: ValidationError, document: Document) -> InputError:
    # A misspelt key comes first, since it explains why the right one is missing.
    error = min(refusal.errors(), key=lambda each: each["type"] != "extra_forbidden")
    place, context = error["loc"], error.get("ctx", {})
    match error["type"]:
        case "extra_forbidden":
            table = _TABLES[str(place[0])] if place[1:] else _File
            misplaced = table in (_File, _Cluster) and place[-1] in _keys_of(_Upgrade)
            hint = "put it under [upgrade]" if misplaced else suggestion(str(place[-1]), _keys_of(table))
            problem = f"is not a key here; {hint}"
        case "missing":
            problem = "is missing"
        case "greater_than_equal":
            problem = f"must be {context['ge']} or more"
        case wrong_type if wrong_type in _EXPECTED:
            problem = must_be(_EXPECTED[wrong_type], error["input"])
        case _:
            problem = str(context.get("error", error["msg"]))
    return document.error(place, problem)


def _keys_of(table: type[BaseModel]) -> list[str]:
    return [str(each.alias) for each in table.model_fields.values()]


def _spec_of(table: BaseModel, document: Document, folder: Path) -> RunSpec:
    values = {name: getattr(table, name) for name in table.model_fields_set if name in OPTIONS}
    for name, value in values.items():
        if OPTIONS[name].value_type is Path and OPTIONS[name].container is Mapping:
            values[name] = {key: _beside(folder, each) for key, each in value.items()}
        elif OPTIONS[name].value_type is Path:
            is_list = OPTIONS[name].container
            values[name] = [_beside(folder, each) for each in value] if is_list else _beside(folder, value)
    for name, seconds in values.get("timings", {}).items():
        Timings().overridden({name: seconds}, document.source(("timing", name)))
    if "settings" in values:
        values["settings"] = dict(_settings(document.part("set")))
    return RunSpec.of(**values)


def _beside(folder: Path, stated: str) -> Path:
    # Path.expanduser would raise for a user that does not exist.
    return folder / os.path.expanduser(stated)  # noqa: PTH111


def _settings(table: Document, group: str = "") -> Iterator[tuple[str, str]]:
    """Checks and yields the settings of a `set` table, as pairs such as ("workers.max-surge", "1").

    TOML reads GROUP.NAME as a table within the table, so this joins the two again.
    """
    for key, value in table.value.items():
        if isinstance(value, dict) and not group:
            yield from _settings(table.part(key), f"{key}.")
            continue
        try:
            parse_setting(key.rpartition(".")[2], as_typed(value))
        except InputError as error:
            raise InputError(error.cause, table.source((key,))) from None
        yield group + key, as_typed(value)


def _policy(file: Any, document: Document, cluster: str) -> Policy:
    """Gathers the [[workload]] and [[accept]] entries that apply to the named cluster.

    With an empty name, it gathers the entries that have no `cluster` key.
    """

    def entries(key: str) -> Iterator[tuple[Any, Document, bool]]:
        for index, entry in enumerate(getattr(file, key)):
            names = [each.name for each in file.cluster if fnmatchcase(each.name, entry.cluster or "*")]
            if entry.cluster and not names:
                raise document.part(key, index).error(("cluster",), "matches the name of no [[cluster]]")
            if cluster in names or not (cluster or entry.cluster):
                yield entry, document.part(key, index), len(names) > 1

    rules = (
        WorkloadRule(
            it.match, it.start_time, it.min_ready, it.tolerated_downtime, place.source(), is_shared, it.tier
        )
        for it, place, is_shared in entries("workload")
    )
    return Policy(tuple(rules), tuple(_acceptance(*each) for each in entries("accept")))


def _acceptance(entry: _Accept, place: Document, is_shared: bool) -> Acceptance:
    if sum(map(bool, (entry.effect, entry.question, entry.warning))) != 1:
        cause = "an [[accept]] names either an effect, such as outage, or a question, or a kind of warning"
        raise place.error((), cause)
    if not (entry.warning or entry.workload):
        raise place.error(("workload",), 'is missing; to accept this of every workload, write "*"')
    return Acceptance(
        entry.workload or "*",
        entry.effect,
        entry.warning,
        entry.reason.strip(),
        entry.expires,
        place.source(),
        is_shared,
        entry.question,
    )
