"""`rehearse merge`: the shards of one run as if it had never been split. What is missing is unknown."""

import shutil
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from pathlib import Path

from kube_rehearsal.files.checksums import scratch_folder
from kube_rehearsal.fixes import folders
from kube_rehearsal.gate.judgement import Terms
from kube_rehearsal.model.errors import InputError, Source
from kube_rehearsal.model.wording import listing
from kube_rehearsal.report.allure_results import write_unjudged
from kube_rehearsal.report.fleet import FleetRecord
from kube_rehearsal.report.junit import ScenarioRecord
from kube_rehearsal.report.record import Part, Record
from kube_rehearsal.report.record_file import read_record
from kube_rehearsal.runs.claiming import Extras, claimed_for_a_run, clear_last_run
from kube_rehearsal.runs.fleet_outputs import folder_of
from kube_rehearsal.runs.fleets import fleet_record
from kube_rehearsal.runs.outputs import ResultsFolder
from kube_rehearsal.runs.planning import seeds_by_cluster
from kube_rehearsal.runs.records import broken_off, record_of
from kube_rehearsal.runs.saved_inputs import SNAPSHOT
from kube_rehearsal.runs.shards import SHARD_NOTE, Plan, Shard, ShardNote, read_note
from kube_rehearsal.runs.upgrading import BY_PRODUCTS


@dataclass(frozen=True)
class _Found:
    folder: Path
    note: ShardNote


class Merger:
    def __init__(self, paths: Sequence[Path], out: Path | None) -> None:
        try:
            self._found = _checked(_shards_in(paths))
        except InputError:
            if out and not (out / SHARD_NOTE).exists():
                clear_last_run(out)
            raise
        first = next(iter(self._found.values())).note
        self.plan: Plan = first.plan
        self._shards = [Shard(index, first.shard.count) for index in range(1, first.shard.count + 1)]
        folder = out or Path(first.out)
        if any(each.folder.resolve() == folder.resolve() for each in self._found.values()):
            raise InputError(
                "a shard lies here, and would be overwritten; choose another --out", Source(str(folder))
            )
        self._folder = folder

    def claimed(self) -> AbstractContextManager[ResultsFolder]:
        """Enter it before merging."""
        extras = {}
        for name in seeds_by_cluster(self.plan.units):
            sources = [folder_of(each.folder, name) for each in self._found.values()]
            has = {one for one in BY_PRODUCTS for each in sources if (each / one).exists()}
            extras[folder_of(self._folder, name)] = Extras("upgrade", SNAPSHOT in has, bool(has - {SNAPSHOT}))
        return claimed_for_a_run(self._folder, extras)

    def upgrade(self) -> Record | FleetRecord:
        records = {name: self._cluster(name) for name in seeds_by_cluster(self.plan.units)}
        if "" in records:
            return records[""]
        refused = dict.fromkeys(name for each in self._found.values() for name in each.note.refused)
        return fleet_record(records, self._terms(), list(refused), is_whole=self.plan.is_whole_fleet)

    def scenarios(self, allure: Path) -> list[ScenarioRecord]:
        """Copies their Allure results into `allure`."""
        allure.mkdir()
        merged = list(self.plan.scenarios)
        for shard in self._shards:
            places = shard.share_of(range(len(merged)))
            if found := self._found.get(shard):
                for file in ResultsFolder(found.folder).allure_files():
                    shutil.copy(file, allure)
                records = list(found.note.scenarios)
            else:
                records = [replace(merged[place], message=_missing(shard)) for place in places]
                for each in records:
                    write_unjudged(allure, each.feature, each.name, each.message)
            for place, record in zip(places, records, strict=True):
                merged[place] = record
        return merged

    def _terms(self) -> dict[str, Terms]:
        return {name: terms for each in self._found.values() for name, terms in each.note.terms.items()}

    def _cluster(self, name: str) -> Record:
        target = folder_of(self._folder, name)
        folders.forget_fixes(target, (), fixing=False)
        parts: list[Part] = []
        decided = None
        for shard in self._shards:
            seeds = seeds_by_cluster(shard.share_of(self.plan.units)).get(name, [])
            if seeds and shard in self._found:
                source = folder_of(self._found[shard].folder, name)
                own = read_record(ResultsFolder(source).history)
                _check_the_hop(own.parts, parts, source)
                parts, decided = [*parts, *own.parts], own.result
                _copy_by_products(source, target)
            done = {each.seed or 0 for each in parts}
            parts += (broken_off(seed, _missing(shard)) for seed in seeds if seed not in done)
        is_replay = len(parts) == 1 and parts[0].seed is not None
        searched = len(parts) > len(seeds_by_cluster(self.plan.units)[name])
        record = record_of(parts, is_replay=is_replay, searched=searched)
        result = record.result
        if decided:
            # Only a cluster that was not split has these.
            result = replace(result, comparison=decided.comparison, fixing=decided.fixing)
        terms = self._terms().get(name)
        return replace(record, result=terms.applied_to(result) if terms else result)


def _missing(shard: Shard) -> str:
    return f"shard {shard} is missing, or did not finish"


def _shards_in(paths: Sequence[Path]) -> Iterator[_Found]:
    files: dict[Path, Path] = {}
    for path in paths:
        if not path.is_dir():
            raise InputError("there is no such folder", Source(str(path)))
        files |= {each.resolve(): each for each in sorted(path.rglob(SHARD_NOTE))}
    if not files:
        cause = f"there is no {SHARD_NOTE} under this; a run with --shard leaves one once it has finished"
        raise InputError(cause, Source(str(paths[0])))
    return (_Found(each.parent, read_note(each)) for each in files.values())


def _checked(shards: Iterator[_Found]) -> dict[Shard, _Found]:
    found: dict[Shard, _Found] = {}
    for each in shards:
        note, first = each.note, next(iter(found.values()), each)
        source = Source(str(each.folder / SHARD_NOTE))
        if (note.plan, note.shard.count) != (first.note.plan, first.note.shard.count):
            raise InputError(f"this was run with other options, work or shards than {first.folder}", source)
        if note.shard in found:
            raise InputError(f"{found[note.shard].folder} is shard {note.shard} too", source)
        for other in found.values():
            if any(other.note.inputs.get(name, digest) != digest for name, digest in note.inputs.items()):
                raise InputError(f"this was run on other files than {other.folder}", source)
        found[note.shard] = each
    return found


def _check_the_hop(own: Sequence[Part], others: Sequence[Part], folder: Path) -> None:
    """Each shard reads a live cluster by itself, which may have been upgraded between two of them."""
    known = (each.result.upgrade for each in (*others, *own) if not each.result.other_errors)
    if len(hops := dict.fromkeys(f"{each.get('from')} to {each.get('to')}" for each in known)) > 1:
        raise InputError(f"the shards are of different upgrades: {listing(hops)}", Source(str(folder)))


def _copy_by_products(source: Path, target: Path) -> None:
    for name in (folders.PATCHED, folders.PATCHES):
        if (source / name).is_dir():
            folders.write(target / name, folders.read(source / name), private=name == folders.PATCHED)
    if (source / SNAPSHOT).is_file():
        with scratch_folder(target) as scratch:
            Path(shutil.copy(source / SNAPSHOT, scratch)).replace(target / SNAPSHOT)
