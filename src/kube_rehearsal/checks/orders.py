"""Joins the results of one upgrade in several orders."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import replace

from kube_rehearsal.checks.conclusion import rank
from kube_rehearsal.checks.coverage import least_tried
from kube_rehearsal.checks.losses import at_their_worst, distinct_questions
from kube_rehearsal.model.outcomes import warning
from kube_rehearsal.model.result import Caution, Finding, OrderSummary, Result, Verdict

# What was seen to go wrong is true, whatever became of another order.
_WORST_FIRST = (Verdict.BLOCKED, Verdict.DISRUPTIVE, Verdict.UNKNOWN, Verdict.SAFE)


def worst_first(results: Mapping[int, Result]) -> list[int]:
    return sorted(
        results,
        key=lambda seed: (_WORST_FIRST.index(results[seed].verdict), -len(results[seed].findings), seed),
    )


def joined(results: Mapping[int, Result], ways: Mapping[int, str]) -> Result:
    """By seed. What stands once, such as the duration, is that of the worst order."""
    ranked = {seed: results[seed] for seed in worst_first(results)}
    worst_seed, worst = next(iter(ranked.items()))
    # An unknown order's findings may be untrue, unless all are unknown and nothing is concluded anyway.
    judged = {seed: each for seed, each in ranked.items() if each.verdict is not Verdict.UNKNOWN}
    findings = _findings(ranked if worst.errors else judged)
    questions = distinct_questions(ranked.values())
    failures = tuple(f"seed {seed}: {error}" for seed, each in ranked.items() for error in each.other_errors)
    doubts = () if worst.errors else tuple(warning("untried", each) for each in failures)
    # Another order's warnings differ mostly in the names of nodes.
    warnings: dict[tuple[str, str | None], list[Caution]] = {}
    for result in ranked.values():
        for key in dict.fromkeys((each.kind, each.workload) for each in result.warnings):
            warnings.setdefault(key, [each for each in result.warnings if (each.kind, each.workload) == key])
    return replace(
        worst,
        headline=f"{worst.headline} {_scope(results, worst_seed)}",
        findings=findings,
        open_questions=questions,
        warnings=(*doubts, *(each for alike in warnings.values() for each in alike)),
        not_rehearsed=tuple(dict.fromkeys(one for each in ranked.values() for one in each.not_rehearsed)),
        workloads=at_their_worst([one for each in ranked.values() for one in each.workloads]),
        errors=(*failures, *(each.as_error for each in questions)) if worst.errors else (),
        coverage=least_tried(one for each in ranked.values() for one in each.coverage.items()),
        extra_nodes=max(each.extra_nodes for each in results.values()),
        most_nodes_out=max(each.most_nodes_out for each in results.values()),
        orders=tuple(
            OrderSummary(seed, ways[seed], each.verdict, len(each.findings), each.duration_seconds)
            for seed, each in results.items()
        ),
    )


def _findings(results: Mapping[int, Result]) -> tuple[Finding, ...]:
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
    found = [
        replace(each, orders=seen[each.identity], seed=seed)
        for seed, alike in chosen.values()
        for each in alike
    ]
    return tuple(sorted(found, key=rank))


def _harm(finding: Finding) -> tuple[bool, float]:
    return finding.for_good, finding.down_seconds or 0


def _scope(results: Mapping[int, Result], worst_seed: int) -> str:
    if len(results) == 1:
        return f"That is with seed {worst_seed}."
    if results[worst_seed].verdict is Verdict.SAFE:
        return f"That holds in all {len(results)} orders."
    harmful = sum(bool(each.findings) for each in results.values())
    return f"That is the worst of {len(results)} orders, seed {worst_seed}; {harmful} of them had findings."
