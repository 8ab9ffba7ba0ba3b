"""Reads from the rehearsals so far which workloads only luck may have spared, and which seed to try next."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

from kube_rehearsal.checks.analysis.availability import (
    Availability,
    availabilities,
    before_began,
    since_began,
)
from kube_rehearsal.checks.margins import Margins
from kube_rehearsal.history.record import RehearsalRecord
from kube_rehearsal.model.events import Event, NodeChanged, PodChanged, PodHeldUp
from kube_rehearsal.model.luck_events import AtRisk, OrderChosen, Risk, ScaledToMinimum
from kube_rehearsal.model.outcomes import Remark, remark
from kube_rehearsal.model.placement import Barrier
from kube_rehearsal.model.result import Effect, Finding, Result
from kube_rehearsal.model.workloads import Workload

MOST_REHEARSALS = 4
# A workload on more nodes than this would need a long run of bad luck.
_FEW_NODES = 3

_DOWN = (Effect.OUTAGE, Effect.QUORUM_LOSS)
_HELD = (Effect.BLOCKED, *_DOWN)
# What each risk can lead to, and why the workload has it.
_RISKS: dict[Risk, tuple[tuple[Effect, ...], str]] = {
    Risk.BACK_TO_BACK: (_DOWN, "No PodDisruptionBudget protects it, and it may start too slowly"),
    Risk.SAVED_BY_A_HOLD: (_DOWN, "No PodDisruptionBudget protects it, and it starts too slowly"),
    Risk.NO_SPARE_NODE: (
        _DOWN,
        "No PodDisruptionBudget protects it, and a replacement may find no node of its own",
    ),
    Risk.SURGE_NODES_GO: (
        _DOWN,
        "No PodDisruptionBudget protects it, and its replacements may land on surge nodes",
    ),
    Risk.DEADLOCK: (_HELD, "A replacement may find no node while its budget holds a second pod"),
    Risk.NO_ROOM_AT_THE_END: ((Effect.STRANDED,), "A replacement may find no room"),
    Risk.PREEMPTS: ((), "A replacement may preempt other pods"),
    Risk.NEEDS_A_PEER: (_HELD, "Its operator may find no replica to switch over to"),
    Risk.TIMEOUT: (_HELD, "Its budget may hold a drain for longer than the provider waits"),
    Risk.FEW_RETRIES: ((Effect.JOB_FAILED,), "It may be evicted more often than its backoffLimit allows"),
    Risk.VOLUME_REPLICAS: ((Effect.DATA_LOSS,), "Its volume's replicas may go faster than they are rebuilt"),
    Risk.MINIMUM: (_HELD, "It may have no pod to spare"),
    Risk.MOVED_AGAIN: ((), ""),
    Risk.LITTLE_ROOM: ((), ""),
}
# One try at these can miss the node that it aims at, so spare rehearsals try again in other orders.
_DECIDED_BY_PLACEMENT = (Risk.SURGE_NODES_GO, Risk.NO_SPARE_NODE)


@dataclass(frozen=True)
class SeedRehearsal:
    """One seed's rehearsal."""

    result: Result
    events: Sequence[Event]

    @cached_property
    def order(self) -> OrderChosen | None:
        return next((each for each in self.events if isinstance(each, OrderChosen)), None)

    @cached_property
    def risks(self) -> list[AtRisk]:
        return [each for each in self.events if isinstance(each, AtRisk)]

    @cached_property
    def is_at_minimum(self) -> bool:
        return any(isinstance(each, ScaledToMinimum) and each.by_seed for each in self.events)

    @cached_property
    def tight_nodes(self) -> set[str]:
        """The nodes of each group in which a pod found no room. One that waited all along does not count."""
        since = since_began(self.events)
        waiting = {each.pod for each in before_began(self.events) if isinstance(each, PodHeldUp)}
        full = {each.node for each in since if isinstance(each, PodChanged) and each.preempted}
        for each in since:
            if isinstance(each, PodHeldUp) and each.pod not in waiting:
                full.update(
                    node for it, nodes in each.obstacles if it.barrier is Barrier.ROOM for node in nodes
                )
        groups = {each.node: each.group for each in self.events if isinstance(each, NodeChanged)}
        tight = set(map(groups.get, full))
        return {node for node, group in groups.items() if group in tight}

    def shows(self, finding: Finding) -> bool:
        return any(each.identity == finding.identity for each in self.result.findings)

    @cached_property
    def availabilities(self) -> dict[Workload, Availability]:
        return availabilities(self.events)


def search(
    first: RehearsalRecord,
    rehearse: Callable[[int], RehearsalRecord],
    length_matters: Callable[[Finding], bool] = lambda _finding: False,
) -> list[RehearsalRecord]:
    """After seed 0, rehearses each further seed that is worth trying. Returns them all."""
    records, runs = {0: first}, {0: SeedRehearsal(first.result, first.events)}
    while (seed := next_seed(runs, length_matters)) is not None:
        records[seed] = rehearse(seed)
        runs[seed] = SeedRehearsal(records[seed].result, records[seed].events)
    return list(records.values())


def next_seed(
    runs: Mapping[int, SeedRehearsal], length_matters: Callable[[Finding], bool] = lambda _finding: False
) -> int | None:
    """None if luck has nothing left to decide, or the rehearsals are used up.

    `length_matters` tells the outages that are fine as long as they are short.
    """
    if len(runs) >= MOST_REHEARSALS or any(each.result.other_errors for each in runs.values()):
        return None
    findings = [one for each in runs.values() for one in each.result.findings]
    harmed = {each.workload for each in findings}
    needed: Counter[int] = Counter()
    optional: Counter[int] = Counter()
    for each in _open_risks(runs, length_matters):
        is_tried = not runs.keys().isdisjoint(each.seeds)
        if not is_tried or each.risk in _DECIDED_BY_PLACEMENT:
            is_needed = not (is_tried or each.risk.is_optional or _name_of(each) in harmed)
            (needed if is_needed else optional).update(seed for seed in each.seeds if seed not in runs)
    if seeds := needed | optional:
        return min(seeds, key=lambda seed: (-needed[seed], -optional[seed], seed))
    first = runs[min(runs)]
    in_doubt = (it for it in first.result.findings if may_be_luck(it, first) and not was_spared(it, runs))
    telling = (lucky_seeds_for(each, first) for each in in_doubt)
    votes = Counter(seed for seeds in telling if runs.keys().isdisjoint(seeds) for seed in seeds)
    return min(votes, key=lambda seed: (-votes[seed], seed), default=None)


def open_questions(runs: Mapping[int, SeedRehearsal]) -> Iterator[Remark]:
    """One for each workload that has no finding, and whose bad luck no rehearsal had."""
    harmed = {one.workload for each in runs.values() for one in each.result.findings}
    left: dict[str, list[AtRisk]] = {}
    for each in _open_risks(runs, lambda _finding: False):
        if runs.keys().isdisjoint(each.seeds) and not (each.risk.is_optional or _name_of(each) in harmed):
            left.setdefault(_name_of(each), []).append(each)
    orders = 1 + max((each.seeds[0] for own in left.values() for each in own if each.seeds), default=0)
    for name, own in left.items():
        fact = f"{_RISKS[own[0].risk][1]} if {own[0].luck}, and no rehearsal tried that."
        answer = (
            f"Rehearse with --orders {orders}."
            if all(each.seeds for each in own)
            else "Too many workloads depend on luck to try them all, so give them budgets and room."
        )
        yield remark("node-order", fact, name, answer)
    for name in sorted(_unprotected_with_little_room(runs) - harmed - left.keys()):
        fact = (
            "No PodDisruptionBudget protects it, and pods found no room in its node group. Whether its own "
            "have to wait depends on too much chance for a few rehearsals to try."
        )
        yield remark(
            "node-order", fact, name, "Add a PodDisruptionBudget with maxUnavailable: 1, or more room."
        )


def risks_behind(finding: Finding, run: SeedRehearsal) -> list[AtRisk]:
    return [each for each in run.risks if _name_of(each) == finding.workload and _leads_to(each, finding)]


def may_be_luck(finding: Finding, run: SeedRehearsal) -> bool:
    """Whether a better order might spare the workload as it is, with no autoscaler at work."""
    own = (each for each in run.availabilities.values() if each.workload.reported_as == finding.workload)
    was_preempted = finding.effect in _DOWN and any(
        loss.pod.preempted for each in own for outage in each.outages for loss in outage.losses
    )
    return was_preempted or any(each.risk is not Risk.MINIMUM for each in risks_behind(finding, run))


def lucky_seeds_for(finding: Finding, run: SeedRehearsal) -> set[int]:
    """Those that avoid each of its risks that can be avoided."""
    unfit = (seed for each in risks_behind(finding, run) for seed in each.not_avoided_by)
    return set(run.order.lucky_seeds if run.order else ()).difference(unfit)


def was_spared(finding: Finding, runs: Mapping[int, SeedRehearsal]) -> bool:
    """The room that autoscaled workloads leave at their minimum does not count as good luck."""
    occurs_as_it_is = any(each.shows(finding) and not each.is_at_minimum for each in runs.values())
    return any(
        not (each.shows(finding) or each.result.other_errors or (occurs_as_it_is and each.is_at_minimum))
        for each in runs.values()
    )


def _open_risks(
    runs: Mapping[int, SeedRehearsal], length_matters: Callable[[Finding], bool]
) -> Iterator[AtRisk]:
    """Those that no rehearsal has shown to be real, or ruled out."""
    first = runs[min(runs)]
    findings = [one for each in runs.values() for one in each.result.findings]
    margins = Margins(first.events)
    was_tight = any(each.tight_nodes for each in runs.values())
    for risk in first.risks:
        own = [each for each in findings if each.workload == _name_of(risk)]
        course = first.availabilities.get(risk.workload) if risk.workload else None
        if risk.risk is Risk.LITTLE_ROOM:
            is_open = was_tight
        elif risk.risk is Risk.MOVED_AGAIN:
            is_open = any(map(length_matters, own))
        elif risk.risk is not Risk.VOLUME_REPLICAS and not (course and course.moves):
            # Nothing drains its nodes, as on Talos, or it blocks the drain in any order.
            is_open = False
        elif course and margins.is_quick_enough(course, risk):
            is_open = False
        else:
            is_open = not any(_is_the_worst(risk, each) and not length_matters(each) for each in own)
        if is_open:
            yield risk


def _unprotected_with_little_room(runs: Mapping[int, SeedRehearsal]) -> set[str]:
    tight = {node for each in runs.values() for node in each.tight_nodes}
    return {
        _name_of(each)
        for each in runs[min(runs)].risks
        if each.risk is Risk.BACK_TO_BACK and len(each.nodes) <= _FEW_NODES and tight.intersection(each.nodes)
    }


def _leads_to(risk: AtRisk, finding: Finding) -> bool:
    return finding.effect in _RISKS[risk.risk][0]


def _is_the_worst(risk: AtRisk, finding: Finding) -> bool:
    """An outage that was seen does not make up for a blocker that was not."""
    effects = _RISKS[risk.risk][0]
    return finding.effect in (effects[:1] if Effect.BLOCKED in effects else effects)


def _name_of(risk: AtRisk) -> str:
    return risk.workload.reported_as if risk.workload else ""
