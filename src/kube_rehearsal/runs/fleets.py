"""The clusters of rehearsal.toml, each rehearsed by itself. One that fails does not stop the others."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from kube_rehearsal.gate.judgement import Terms
from kube_rehearsal.gate.upkeep import unused_everywhere
from kube_rehearsal.model.errors import InputError, RehearsalError, Source
from kube_rehearsal.model.outcomes import warning
from kube_rehearsal.model.progress import Progress
from kube_rehearsal.model.rules import Acceptance, WorkloadRule
from kube_rehearsal.report.fleet import FleetRecord
from kube_rehearsal.report.record import Record
from kube_rehearsal.runs.fleet_outputs import folder_of
from kube_rehearsal.runs.jobs import Job, carry_out
from kube_rehearsal.runs.journal import read_journals
from kube_rehearsal.runs.options import Options
from kube_rehearsal.runs.outputs import ResultsFolder
from kube_rehearsal.runs.records import broken_off, record_of
from kube_rehearsal.runs.upgrading import BY_PRODUCTS, Assignment, Rehearsed, assign
from kube_rehearsal.runs.workers import Workers


@dataclass(frozen=True)
class RehearsedFleet:
    record: FleetRecord
    terms: dict[str, Terms]


def rehearse_fleet(
    options: Options,
    seeds: Mapping[str, Sequence[int]],
    folder: Path,
    progress: Progress,
    tell: Callable[[str], None],
    *,
    is_whole: bool,
) -> RehearsedFleet:
    members = {name: options_of_cluster(options, name, tell) for name in seeds}
    assigned: dict[str, Assignment] = {}
    outcomes: dict[str, Rehearsed | RehearsalError] = {}
    for name, own in members.items():
        try:
            assigned[name] = assign(own, seeds[name], folder_of(folder, name), tell)
        except RehearsalError as error:
            outcomes[name] = error
    outcomes |= _rehearse(assigned, Workers.parse(options.workers), progress)
    records = {name: _record(outcomes[name], seeds[name], folder_of(folder, name)) for name in members}
    refused = tuple(name for name in members if isinstance(outcomes[name], InputError))
    terms = {name: each.terms for name, each in assigned.items()}
    return RehearsedFleet(fleet_record(records, terms, refused, is_whole=is_whole), terms)


def fleet_record(
    records: Mapping[str, Record], terms: Mapping[str, Terms], refused: Sequence[str], *, is_whole: bool
) -> FleetRecord:
    judged = [(each.policy, records[name].result) for name, each in terms.items()]
    unused = unused_everywhere(judged) if is_whole and terms.keys() == records.keys() else {}
    warned = {name: _warned(record, terms.get(name), unused) for name, record in records.items()}
    return FleetRecord(warned, tuple(refused), tuple(unused.values()))


def _warned(record: Record, terms: Terms | None, unused: Mapping[Acceptance | WorkloadRule, str]) -> Record:
    """A floor that no cluster checked fails --strict, as it does without a fleet."""
    idle = [
        each for each in (terms.policy.rules if terms else ()) if each.bears_on_the_run and each in unused
    ]
    if not (terms and idle):
        return record
    warnings = (*record.result.warnings, *(warning("unused-rule", unused[each]) for each in idle))
    return replace(record, result=terms.applied_to(replace(record.result, warnings=warnings)))


def options_of_cluster(options: Options, name: str, tell: Callable[[str], None]) -> Options:
    """With a baseline that is its own. Call it once the last run is cleared, which may move the baseline."""
    own = options.fleet[name]
    shared = own.baseline if own.baseline == options.baseline else None
    if shared and not shared.is_dir():
        cause = "a fleet's baseline is the folder of an earlier run; a file can be one [[cluster]]'s baseline"
        raise InputError(cause, Source(str(shared)))
    earlier = ResultsFolder(folder_of(shared, name)) if shared else None
    if earlier:
        baseline = earlier.last_result()
        if baseline is None:
            tell(f"The baseline has no result for {name}, so each of its findings is new.")
        return replace(own, baseline=baseline)
    return own


def _rehearse(
    assigned: Mapping[str, Assignment], workers: Workers, progress: Progress
) -> dict[str, Rehearsed | RehearsalError]:
    # A lone cluster shares out its orders instead.
    for_clusters, for_orders = (workers, Workers()) if len(assigned) > 1 else (Workers(), workers)
    jobs = []
    for name, each in assigned.items():
        beside = tuple(each.outputs.folder / one for one in BY_PRODUCTS)
        jobs.append(Job(f"Cluster {name}", partial(_rehearse_one, each, for_orders), beside, beside))
    return dict(zip(assigned, carry_out(jobs, for_clusters, progress), strict=True))


def _rehearse_one(assignment: Assignment, workers: Workers, progress: Progress) -> Rehearsed:
    done = assignment.rehearse(workers, progress)
    # Its verdict outlasts a command that is killed during a later cluster.
    with suppress(OSError, InputError):
        assignment.outputs.save_record(done.record)
    return done


def _record(outcome: Rehearsed | RehearsalError, seeds: Sequence[int], folder: Path) -> Record:
    if isinstance(outcome, Rehearsed):
        return outcome.record
    journals = read_journals(folder)
    begun = [each.heading.seed for each in journals] or seeds[:1]
    return record_of([broken_off(seed, str(outcome), journals) for seed in begun])
