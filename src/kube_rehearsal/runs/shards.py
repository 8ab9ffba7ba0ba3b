"""--shard: one CI job's share of the work, and the note by which `rehearse merge` knows it."""

import json
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TypeVar

from kube_rehearsal.gate.judgement import Terms
from kube_rehearsal.model.errors import InputError, Source
from kube_rehearsal.report.junit import ScenarioRecord
from kube_rehearsal.runs.settings_file import is_cluster_name

SHARD_FORMAT = 1
SHARD_NOTE = "shard.json"
_MOST_SHARDS = 9999
_Unit = TypeVar("_Unit")


@dataclass(frozen=True)
class Shard:
    index: int = 1
    count: int = 1

    @classmethod
    def parse(cls, stated: str) -> "Shard":
        found = re.fullmatch(r"(\d{1,9})/(\d{1,9})", stated)
        if not found or not (shard := cls(int(found[1]), int(found[2]))).is_possible:
            raise InputError(f"--shard takes I/N with I from 1 to N, as in 2/3, not {stated!r}")
        return shard

    @property
    def is_possible(self) -> bool:
        return 1 <= self.index <= self.count <= _MOST_SHARDS

    def share_of(self, units: Sequence[_Unit]) -> list[_Unit]:
        return list(units[self.index - 1 :: self.count])

    def __str__(self) -> str:
        return f"{self.index}/{self.count}"


@dataclass(frozen=True)
class Unit:
    """Rehearsals that cannot be split."""

    # Empty without a fleet.
    cluster: str
    seeds: tuple[int, ...]


@dataclass(frozen=True)
class Plan:
    """All the work, which is the same in each shard."""

    # "upgrade" or "run".
    command: str
    # A digest of the options that bear on the outcome.
    options: str
    units: tuple[Unit, ...] = ()
    scenarios: tuple[ScenarioRecord, ...] = ()
    # False if --cluster left some out.
    is_whole_fleet: bool = True


@dataclass(frozen=True)
class ShardNote:
    shard: Shard
    plan: Plan
    out: str
    # By cluster.
    terms: dict[str, Terms] = field(default_factory=dict)
    # A digest of each one's files.
    inputs: dict[str, str] = field(default_factory=dict)
    refused: tuple[str, ...] = ()
    scenarios: tuple[ScenarioRecord, ...] = ()
    format: int = SHARD_FORMAT

    def save(self, folder: Path) -> None:
        """Last of all, so that a shard which has it is complete."""
        from pydantic import TypeAdapter

        (folder / SHARD_NOTE).write_bytes(TypeAdapter(ShardNote).dump_json(self, indent=1))


def read_note(file: Path) -> ShardNote:
    from pydantic import TypeAdapter, ValidationError

    source = Source(str(file))
    try:
        stated = json.loads(text := file.read_bytes())["format"]
    except (ValueError, KeyError, TypeError):
        raise InputError("this is cut off, or is not the note of a shard", source) from None
    if stated != SHARD_FORMAT:
        raise InputError(f"its format is {stated!r}, and this release reads {SHARD_FORMAT}", source)
    try:
        note = TypeAdapter(ShardNote).validate_json(text)
    except ValidationError as error:
        first = error.errors()[0]
        raise InputError(
            f"{'.'.join(map(str, first['loc']))} cannot be read: {first['msg']}", source
        ) from None
    if flaw := _flaw_in(note):
        raise InputError(f"this is not as a shard leaves it: {flaw}", source)
    return note


def _flaw_in(note: ShardNote) -> str | None:
    plan, shard, names = note.plan, note.shard, {each.cluster for each in note.plan.units}
    if not shard.is_possible:
        return f"there is no shard {shard}"
    if plan.command not in ("upgrade", "run") or not (
        plan.scenarios if plan.command == "run" else plan.units
    ):
        return "its plan has no work"
    if not all(each.seeds for each in plan.units):
        return "a cluster has no seed"
    if names != {""} and not all(map(is_cluster_name, names)):
        return "a cluster has an impossible name"
    if not names.issuperset((*note.terms, *note.refused)):
        return "it tells of a cluster that is not in its plan"
    if len(note.scenarios) != len(shard.share_of(plan.scenarios)):
        return "its scenarios are not its share"
    return None
