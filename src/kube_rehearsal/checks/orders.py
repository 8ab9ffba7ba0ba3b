"""Joins the results of one upgrade in several orders."""

from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import replace

from kube_rehearsal.checks import seed_search
from kube_rehearsal.checks.bad_luck import luck_of
from kube_rehearsal.checks.conclusion import rank
from kube_rehearsal.checks.coverage import least_tried
from kube_rehearsal.checks.headline import why_unknown
from kube_rehearsal.checks.losses import at_their_worst, distinct_questions
from kube_rehearsal.checks.seed_search import SeedRehearsal
from kube_rehearsal.history.record import RehearsalRecord
from kube_rehearsal.model.outcomes import warning
from kube_rehearsal.model.result import (
    Finding,
    Happens,
    OpenQuestion,
    OrderSummary,
    RehearsalWarning,
    Result,
    Verdict,
)

# What was seen to go wrong is true, whatever became of another order.
_WORST_FIRST = (Verdict.BLOCKED, Verdict.DISRUPTIVE, Verdict.UNKNOWN, Verdict.SAFE)


def one_run_only(seed: int) -> str:
    """The line under "not rehearsed" for a result that no search for bad luck stands behind."""
    return f"Other node orders, placements and replica counts: this is one repeatable run, with seed {seed}."


def again_with(seed: int) -> str:
    return f"Rehearsing again with seed {seed}, since another node order or placement may be worse"


def ranked(parts: Iterable[RehearsalRecord]) -> list[RehearsalRecord]:
    """Puts the worst rehearsal first."""
    by_seed = {each.seed or 0: each for each in parts}
    return [by_seed[seed] for seed in worst_first({seed: each.result for seed, each in by_seed.items()})]


def worst_first(results: Mapping[int, Result]) -> list[int]:
    return sorted(
        results,
        key=lambda seed: (_WORST_FIRST.index(results[seed].verdict), -len(results[seed].findings), seed),
    )


def joined(runs: Mapping[int, SeedRehearsal], *, is_replay: bool = False) -> Result:
    """By seed. What stands once, such as the duration, is that of the worst order.

    A replay speaks only of its own seeds. Any other result asks about the bad luck that was not tried.
    """
    results = {seed: runs[seed].result for seed in sorted(runs)}
    is_sound = not any(each.other_errors for each in results.values())
    asked = seed_search.open_questions(runs) if is_sound and not is_replay else ()
    questions = [each for each in asked if isinstance(each, OpenQuestion)]
    if list(results) == [0] and not is_replay:
        findings = tuple(_how_sure(each, 0, runs, is_replay=False) for each in results[0].findings)
        return _with_questions(replace(results[0], findings=findings), questions)
    result = _worst_of(runs, results, is_replay=is_replay)
    result = _with_questions(result, questions)
    caveats = [one_run_only(min(results))] if is_replay and len(results) == 1 else []
    return replace(
        result,
        headline=" ".join(filter(None, [result.headline, _scope(results, result.verdict)])),
        not_rehearsed=(*result.not_rehearsed, *caveats),
    )


def _worst_of(runs: Mapping[int, SeedRehearsal], results: Mapping[int, Result], *, is_replay: bool) -> Result:
    by_rank = {seed: results[seed] for seed in worst_first(results)}
    worst = next(iter(by_rank.values()))
    # An unknown order's findings may be untrue, unless all are unknown and nothing is concluded anyway.
    judged = {seed: each for seed, each in by_rank.items() if each.verdict is not Verdict.UNKNOWN}
    findings = [
        _how_sure(each, each.seed or 0, runs, is_replay=is_replay)
        for each in _findings(by_rank if worst.errors else judged)
    ]
    questions = distinct_questions(by_rank.values())
    failures = tuple(f"seed {seed}: {error}" for seed, each in by_rank.items() for error in each.other_errors)
    doubts = () if worst.errors else tuple(warning("untried", each) for each in failures)
    # Another order's warnings differ mostly in the names of nodes.
    warnings: dict[tuple[str, str | None], list[RehearsalWarning]] = {}
    for result in by_rank.values():
        for key in dict.fromkeys((each.kind, each.workload) for each in result.warnings):
            warnings.setdefault(key, [each for each in result.warnings if (each.kind, each.workload) == key])
    for finding in (each for each in findings if each.down_seconds is not None):
        # Another order's word that it stays up is no longer true.
        warnings.pop(("no-budget", finding.workload), None)
        warnings.pop(("lost-over-half", finding.workload), None)
    return replace(
        worst,
        findings=tuple(
            sorted(findings, key=lambda each: (each.happens is Happens.WITH_BAD_LUCK, rank(each)))
        ),
        open_questions=questions,
        warnings=(*doubts, *(each for alike in warnings.values() for each in alike)),
        not_rehearsed=tuple(dict.fromkeys(one for each in by_rank.values() for one in each.not_rehearsed)),
        workloads=at_their_worst([one for each in by_rank.values() for one in each.workloads]),
        errors=(*failures, *(each.as_error for each in questions)) if worst.errors else (),
        coverage=least_tried(one for each in by_rank.values() for one in each.coverage.items()),
        extra_nodes=max(each.extra_nodes for each in results.values()),
        most_nodes_out=max(each.most_nodes_out for each in results.values()),
        orders=tuple(
            OrderSummary(seed, _what(runs[seed]), each.verdict, len(each.findings), each.duration_seconds)
            for seed, each in results.items()
        ),
    )


def _with_questions(result: Result, questions: list[OpenQuestion]) -> Result:
    result = replace(result, open_questions=(*result.open_questions, *questions))
    if result.findings or not questions:
        return result
    result = replace(
        result, verdict=Verdict.UNKNOWN, errors=(*result.errors, *(it.as_error for it in questions))
    )
    return replace(result, headline=f"The upgrade could not be judged: {why_unknown(result)}.")


def _findings(results: Mapping[int, Result]) -> list[Finding]:
    """Each as it was in the order in which it hurt most."""
    seen = Counter(
        identity for each in results.values() for identity in {one.identity for one in each.findings}
    )
    chosen: dict[tuple[str, ...], tuple[int, list[Finding]]] = {}
    for seed, result in results.items():
        for identity in dict.fromkeys(each.identity for each in result.findings):
            alike = [each for each in result.findings if each.identity == identity]
            if identity not in chosen or max(map(_harm, alike)) > max(map(_harm, chosen[identity][1])):
                chosen[identity] = seed, alike
    return [
        replace(each, orders=seen[each.identity], seed=seed)
        for seed, alike in chosen.values()
        for each in alike
    ]


def _how_sure(finding: Finding, seed: int, runs: Mapping[int, SeedRehearsal], *, is_replay: bool) -> Finding:
    """Neither is claimed where luck may play a part and no rehearsal set out to spare the workload."""
    run = runs[seed]
    if seed_search.was_spared(finding, runs):
        return replace(finding, happens=Happens.WITH_BAD_LUCK, luck=luck_of(finding, seed, run))
    if run.order is None or is_replay or run.result.other_errors:
        return finding
    despite_luck = not seed_search.lucky_seeds_for(finding, run).isdisjoint(runs)
    is_sure = despite_luck or not seed_search.may_be_luck(finding, run)
    return replace(finding, happens=Happens.ALWAYS) if is_sure else finding


def _harm(finding: Finding) -> tuple[bool, float]:
    return finding.for_good, finding.down_seconds or 0


def _what(run: SeedRehearsal) -> str:
    return run.order.what if run.order else ""


def _scope(results: Mapping[int, Result], verdict: Verdict) -> str:
    worst_seed = worst_first(results)[0]
    if len(results) == 1:
        return f"That is with seed {worst_seed}."
    if results[worst_seed].verdict is Verdict.SAFE:
        return f"That holds in all {len(results)} orders." if verdict is Verdict.SAFE else ""
    harmful = sum(bool(each.findings) for each in results.values())
    return f"That is the worst of {len(results)} orders, seed {worst_seed}; {harmful} of them had findings."
