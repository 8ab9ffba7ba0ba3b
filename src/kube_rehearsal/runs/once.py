"""One rehearsal of an upgrade, from its files to its result."""

import time
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, replace
from pathlib import Path

from kube_rehearsal.api.rehearsal import Rehearsal
from kube_rehearsal.model.cluster import ClusterDefinition
from kube_rehearsal.model.description import ClusterDescription
from kube_rehearsal.model.errors import InputError
from kube_rehearsal.model.outcomes import warning
from kube_rehearsal.model.progress import Progress
from kube_rehearsal.model.result import Verdict
from kube_rehearsal.model.rules import WorkloadRule
from kube_rehearsal.model.version import Version
from kube_rehearsal.procedures.cluster import outdated
from kube_rehearsal.runs.journal import Heading, kept_in, read_journals
from kube_rehearsal.runs.records import broken_off
from kube_rehearsal.runs.request import NEXT, Request, Run
from kube_rehearsal.runs.saved_feature import steps_of
from kube_rehearsal.runs.saved_inputs import Given


@dataclass(frozen=True)
class Venue:
    """Where rehearsals take place."""

    engine: str
    programs: Path | None
    progress: Progress
    keep: bool = False
    # What a remote worker cannot have of its own.
    luggage: tuple[Path, ...] = ()
    # The folder that gets a journal.
    results: Path | None = None

    def open(self, given: Given) -> Rehearsal:
        return Rehearsal(
            *given.paths,
            version=given.current,
            engine=self.engine,
            timings=given.timings,
            supplied=given.supplied,
            programs=self.programs,
            progress=self.progress,
        )


def rehearse_once(request: Request, venue: Venue) -> Run:
    started = time.time()
    with venue.open(request.given) as rehearsal:
        read, description, request = time.time(), rehearsal._session.description, _settled(request, rehearsal)
        with _journal(request, rehearsal, venue, started):
            with rehearsal._session.noting_a_failure():
                request = _set_the_scene(request, rehearsal)
                request = _carry_out(request, rehearsal)
            result = rehearsal._judged()
        diagnostics = {} if result.verdict is Verdict.SAFE else rehearsal._diagnostics()
        events, kubeconfig = rehearsal._events(), rehearsal.close(keep=venue.keep)
    # Also of a rehearsal that failed before it could say.
    result = replace(result, upgrade={**_hop(request, description, venue), **result.upgrade})
    return Run(
        request,
        description,
        result,
        events,
        diagnostics,
        started,
        read,
        time.time(),
        kubeconfig,
        rehearsal._redactor,
    )


def lost_run(request: Request, venue: Venue, why: str) -> Run:
    """In place of one whose worker died. It starts no cluster."""
    with venue.open(request.given) as rehearsal:
        description, request = rehearsal._session.description, _settled(request, rehearsal)
    part = broken_off(request.seed, why, read_journals(venue.results) if venue.results else ())
    result = replace(part.result, upgrade=_hop(request, description, venue))
    return Run(request, description, result, part.events, {}, part.started, part.read, part.ended)


def _settled(request: Request, rehearsal: Rehearsal) -> Request:
    """With what only the inputs can tell."""
    if request.to == NEXT:
        request = replace(request, to=str(Version(rehearsal._session.description.version.minor + 1)))
    return replace(request, applies=_follows_the_plan(request, rehearsal._planned))


def _hop(request: Request, description: ClusterDescription, venue: Venue) -> dict[str, str]:
    to = {"to": str(Version.parse(request.to))} if request.to else {}
    return {"from": str(description.version), **to, "engine": venue.engine}


def _journal(
    request: Request, rehearsal: Rehearsal, venue: Venue, started: float
) -> AbstractContextManager[None]:
    if venue.results is None:
        return nullcontext()
    hop, steps = _hop(request, rehearsal._session.description, venue), steps_of(request, venue.results)
    return kept_in(venue.results, Heading(request.seed, hop, steps, started), rehearsal._events)


def _follows_the_plan(request: Request, planned: ClusterDefinition | None) -> bool:
    target = Version.parse(request.to) if request.to else None
    has_own_way = bool(request.strategy or request.new_groups or request.only or request.order)
    if target is None and planned is None:
        raise InputError(
            "name the version to upgrade to, as in --to 1.31; only a Terraform plan states its own"
        )
    if target is None and has_own_way:
        raise InputError(
            "--strategy, --new-groups, --only and --order need --to; without them, the plan is applied"
        )
    is_its_version = target is None or bool(
        planned and planned.version and planned.version.minor == target.minor
    )
    return is_its_version and not has_own_way


def _set_the_scene(request: Request, rehearsal: Rehearsal) -> Request:
    for each in request.settings:
        rehearsal.configure(each.name, each.value, group=each.group)
    if request.provider is not None:
        rehearsal.configure("provider", request.provider)
    if request.seed:
        rehearsal.set_seed(request.seed)
    rules = tuple(each for each in request.rules if each.bears_on_the_run and _state(each, rehearsal))
    if request.at_minimum:
        rehearsal.scale_to_minimum()
    return replace(request, rules=rules)


def _state(rule: WorkloadRule, rehearsal: Rehearsal) -> bool:
    if rehearsal.set_workloads(rule.pattern, start_seconds=rule.start_seconds, min_ready=rule.min_ready):
        return True
    if rule.is_shared:
        return False
    told = f"{rule.source}: no workload matches {rule.pattern}, so what is stated of it was not used."
    told += "" if rule.min_ready is None else " DaemonSets and Jobs have no floor."
    rehearsal._session.remarks.append(warning("unused-rule", told))
    return False


def _carry_out(request: Request, rehearsal: Rehearsal) -> Request:
    """Returns what was done."""
    if request.applies:
        rehearsal.apply()
        # --to asks for the whole cluster, also where the plan leaves nodes behind.
        if not (
            request.to
            and rehearsal.operation() == "done"
            and outdated(rehearsal._nodes(), Version.parse(request.to))
        ):
            return replace(request, to=None)
        rehearsal.upgrade_nodes(request.to)
    elif request.to:
        rehearsal.upgrade(
            request.to,
            strategy=request.strategy,
            new_groups=request.new_groups,
            only=request.only,
            order=request.order,
        )
    return request
