"""Splits the work of a run between CI jobs, for --shard.

Every shard works out the same plan, and takes every Nth piece of it. It leaves a note, shard.json, from which
`rehearse merge` can tell that the shards belong together and that none is missing.
"""

import json
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TypeVar

from kube_rehearsal.history.record import ScenarioSummary
from kube_rehearsal.model.errors import InputError, Source
from kube_rehearsal.model.rules import GatePolicy
from kube_rehearsal.run.parallel import fingerprints
from kube_rehearsal.run.spec import CLUSTER_NAME, OPTIONS, RunSpec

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
    """The rehearsals of one cluster that must run in the same shard."""

    # Empty without a fleet.
    cluster: str
    seeds: tuple[int, ...]


@dataclass(frozen=True)
class WorkPlan:
    """Lists all the work of a run. Each of its shards has the same plan."""

    # "upgrade" or "run".
    command: str
    # A digest of the options that bear on the outcome.
    options: str
    units: tuple[Unit, ...] = ()
    scenarios: tuple[ScenarioSummary, ...] = ()
    # False if --cluster left some out.
    is_whole_fleet: bool = True


@dataclass(frozen=True)
class ShardNote:
    shard: Shard
    plan: WorkPlan
    out: str
    # The policy of each cluster's gate.
    terms: dict[str, GatePolicy] = field(default_factory=dict)
    # A digest of each cluster's input files.
    inputs: dict[str, str] = field(default_factory=dict)
    refused: tuple[str, ...] = ()
    scenarios: tuple[ScenarioSummary, ...] = ()
    format: int = SHARD_FORMAT

    def seeds(self) -> dict[str, tuple[int, ...]]:
        """Gives this shard's share of the seeds, by cluster."""
        return seeds_by_cluster(self.shard.share_of(self.plan.units))

    def save(self, folder: Path) -> None:
        """Writes shard.json into the folder. Call it last, so that a shard which has one is complete."""
        from pydantic import TypeAdapter

        (folder / SHARD_NOTE).write_bytes(TypeAdapter(ShardNote).dump_json(self, indent=1))


def shard_note(spec: RunSpec, clusters: Mapping[str, RunSpec]) -> ShardNote:
    """Plans the work of a run, and returns this shard's note. A run without --shard is shard 1/1."""
    units = tuple(unit for name, each in clusters.items() for unit in _units(name, each))
    shared = [name for name, each in OPTIONS.items() if not each.local]
    digest = fingerprints.of_options(
        [[each.policy, *(getattr(each, it) for it in shared)] for each in clusters.values()]
    )
    plan = WorkPlan(spec.command, digest, units, is_whole_fleet=len(clusters) >= len(spec.fleet))
    shard = Shard.parse(spec.shard or "1/1")
    own = seeds_by_cluster(shard.share_of(units)) if spec.shard else {}
    inputs = {
        name: fingerprints.of_files([*each.files, *each.local_sources.values()], each.excluded)
        for name, each in clusters.items()
        if name in own
    }
    return ShardNote(shard, plan, str(spec.out), inputs=inputs)


def _units(name: str, spec: RunSpec) -> Iterator[Unit]:
    if spec.orders is not None and spec.orders < 1:
        raise InputError(f"--orders must be 1 or more, not {spec.orders}")
    if spec.fix or spec.compare:
        # Each of their rounds needs the outcome of every seed.
        yield Unit(name, spec.seeds)
    else:
        yield from (Unit(name, (seed,)) for seed in spec.seeds)


def seeds_by_cluster(units: Iterable[Unit]) -> dict[str, tuple[int, ...]]:
    seeds: dict[str, tuple[int, ...]] = {}
    for unit in units:
        seeds[unit.cluster] = (*seeds.get(unit.cluster, ()), *unit.seeds)
    return seeds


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
    if names != {""} and not all(re.fullmatch(CLUSTER_NAME, each) for each in names):
        return "a cluster has an impossible name"
    if not names.issuperset((*note.terms, *note.refused)):
        return "it tells of a cluster that is not in its plan"
    if len(note.scenarios) != len(shard.share_of(plan.scenarios)):
        return "its scenarios are not its share"
    return None
