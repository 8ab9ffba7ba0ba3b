"""Judges a whole run, from the results of its rehearsals and the facts of the run.

An upgrade is rehearsed with several seeds, and `rehearse failure` rehearses each loss on its own cluster.
`judge_run` joins those results, and adds the comparison of strategies, the fixes and the gate. No other place
puts the parts of a result together.
"""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

from kube_rehearsal.checks import ranking, seed_search
from kube_rehearsal.checks.against_rehearsal.summary import with_measurements
from kube_rehearsal.checks.analysis.coverage import least_tried
from kube_rehearsal.checks.conclusion import why_unknown
from kube_rehearsal.checks.focus import with_its_focus
from kube_rehearsal.checks.seed_search import SeedRehearsal
from kube_rehearsal.gate.judgement import gated
from kube_rehearsal.gate.statuses import harm_of, with_statuses
from kube_rehearsal.history.record import RehearsalRecord, RunFacts
from kube_rehearsal.model.outcomes import warning
from kube_rehearsal.model.result import (
    Finding,
    Happens,
    OpenQuestion,
    RehearsalWarning,
    Result,
    Verdict,
    WorkloadSummary,
)
from kube_rehearsal.model.rules import Policy
from kube_rehearsal.model.wording import count

# A finding stands whatever became of another rehearsal, so `unknown` ranks below it.
_WORST_FIRST = (Verdict.BLOCKED, Verdict.DISRUPTIVE, Verdict.UNKNOWN, Verdict.SAFE)


def judge_run(command: str, parts: Sequence[RehearsalRecord], facts: RunFacts) -> Result:
    """Return the result of a run. `command` is "upgrade", "failure", "watch" or "scenario"."""
    focus = next(filter(None, (each.result.focus for each in parts)), None)
    result = with_its_focus(_with_questions(_join(command, parts, facts), list(facts.questions)), focus)
    result = replace(
        result,
        warnings=(*result.warnings, *facts.unused_rules),
        comparison=facts.comparison,
        fixing=facts.fixing,
    )
    result = ranking.ranked(result, facts.gate.policy.rules if facts.gate else ())
    if facts.accepted:
        result = with_statuses(result, Policy(accepted=facts.accepted), None, facts.day)
    # The gate of `rehearse failure` can only accept open questions.
    if (gate := facts.gate) and (command != "failure" or result.open_questions):
        result = gated(result, gate.policy, gate.baseline, strict=gate.strict, today=facts.day)
    return result


def _join(command: str, parts: Sequence[RehearsalRecord], facts: RunFacts) -> Result:
    if command == "failure":
        by_loss = {each.loss: each.result for each in parts}
        return join_losses({loss: by_loss[loss] for loss in facts.losses})
    if command == "watch":
        return with_measurements(parts[0].result, parts[0].events, facts.prediction)
    if command == "scenario" and not facts.was_searched:
        [only] = parts
        caveats = [_one_run_only(only.seed or 0)] if only.result.operations else []
        return replace(only.result, not_rehearsed=(*only.result.not_rehearsed, *caveats))
    runs = {each.seed or 0: SeedRehearsal(each.result, each.events) for each in parts}
    result = join_seeds(runs, is_replay=facts.is_replay)
    # A rehearsal that never ran does not describe the upgrade, so another seed's description is used.
    described = (runs[seed].result.upgrade for seed in sorted(runs) if runs[seed].result.upgrade)
    return replace(result, upgrade=result.upgrade or next(described, {}))


def _one_run_only(seed: int) -> str:
    """Return the line under "not rehearsed" for a result that comes from one seed, without a search."""
    return f"Other node orders, placements and replica counts: this is one repeatable run, with seed {seed}."


def rerun_message(seed: int) -> str:
    return f"Rehearsing again with seed {seed}, since another node order or placement may be worse"


def ranked(parts: Iterable[RehearsalRecord]) -> list[RehearsalRecord]:
    """Sort the rehearsals of several seeds, the worst first."""
    by_seed = {each.seed or 0: each for each in parts}
    return [by_seed[seed] for seed in _worst_first({seed: each.result for seed, each in by_seed.items()})]


def _worst_first(results: Mapping[int, Result]) -> list[int]:
    return sorted(
        results,
        key=lambda seed: (_WORST_FIRST.index(results[seed].verdict), -len(results[seed].findings), seed),
    )


def join_seeds(runs: Mapping[int, SeedRehearsal], *, is_replay: bool = False) -> Result:
    """Join the rehearsals of several seeds into one result. Values such as the duration are the worst seed's.

    With `is_replay`, the user chose the seeds, and the result speaks only of those. Otherwise it gets open
    questions for the risky node orders that were not tried.
    """
    results = {seed: runs[seed].result for seed in sorted(runs)}
    has_no_errors = not any(each.other_errors for each in results.values())
    asked = seed_search.node_order_questions(runs) if has_no_errors and not is_replay else ()
    questions = [each for each in asked if isinstance(each, OpenQuestion)]
    if list(results) == [0] and not is_replay:
        findings = tuple(_marked(each, 0, runs, is_replay=False) for each in results[0].findings)
        return _with_questions(replace(results[0], findings=findings), questions)
    result = ranking.ranked(_merged(runs, results, is_replay=is_replay))
    result = _with_questions(result, questions)
    caveats = [_one_run_only(min(results))] if is_replay and len(results) == 1 else []
    return replace(
        result,
        headline=" ".join(filter(None, [result.headline, _seeds_sentence(results, result.verdict)])),
        not_rehearsed=(*result.not_rehearsed, *caveats),
    )


def _merged(runs: Mapping[int, SeedRehearsal], results: Mapping[int, Result], *, is_replay: bool) -> Result:
    by_rank = {seed: results[seed] for seed in _worst_first(results)}
    worst = next(iter(by_rank.values()))
    # The findings of a rehearsal whose verdict is unknown may be untrue. They are kept only if the worst
    # verdict is unknown too, when nothing is concluded anyway.
    judged = {seed: each for seed, each in by_rank.items() if each.verdict is not Verdict.UNKNOWN}
    findings = [
        _marked(each, each.seed or 0, runs, is_replay=is_replay)
        for each in _worst_findings(by_rank if worst.errors else judged)
    ]
    questions = _distinct_questions(by_rank.values())
    failures = _errors_of({f"seed {seed}": each for seed, each in by_rank.items()})
    doubts = () if worst.errors else tuple(warning("untried", each) for each in failures)
    # The warnings of different seeds differ mostly in node names, so those of the worst seed are kept.
    warnings: dict[tuple[str, str | None], list[RehearsalWarning]] = {}
    for result in by_rank.values():
        for key in dict.fromkeys((each.kind, each.workload) for each in result.warnings):
            warnings.setdefault(key, [each for each in result.warnings if (each.kind, each.workload) == key])
    for finding in (each for each in findings if each.down_seconds is not None):
        # These warnings say that the workload stays up, which another seed has disproved.
        warnings.pop(("no-budget", finding.workload), None)
        warnings.pop(("lost-over-half", finding.workload), None)
    return replace(
        worst,
        findings=tuple(findings),
        open_questions=questions,
        warnings=(*doubts, *(each for alike in warnings.values() for each in alike)),
        not_rehearsed=tuple(dict.fromkeys(one for each in by_rank.values() for one in each.not_rehearsed)),
        workloads=_worst_summaries([one for each in by_rank.values() for one in each.workloads]),
        errors=(*failures, *(each.as_error for each in questions)) if worst.errors else (),
        coverage=least_tried(one for each in by_rank.values() for one in each.coverage.items()),
        extra_nodes=max(each.extra_nodes for each in results.values()),
        most_nodes_out=max(each.most_nodes_out for each in results.values()),
        orders=tuple(runs[seed].summary(seed) for seed in results),
    )


def _with_questions(result: Result, questions: list[OpenQuestion]) -> Result:
    """Add open questions to a result. They make the verdict unknown unless there is a finding."""
    result = replace(result, open_questions=(*result.open_questions, *questions))
    if result.findings or not questions:
        return result
    result = replace(
        result, verdict=Verdict.UNKNOWN, errors=(*result.errors, *(it.as_error for it in questions))
    )
    return replace(result, headline=f"The upgrade could not be judged: {why_unknown(result)}.")


def _worst_findings(results: Mapping[int, Result]) -> list[Finding]:
    """Return each finding from the seed where it did most harm, with that seed and how many seeds had it."""
    seen = Counter(
        identity for each in results.values() for identity in {one.identity for one in each.findings}
    )
    chosen: dict[tuple[str, ...], tuple[int, list[Finding]]] = {}
    for seed, result in results.items():
        for identity in dict.fromkeys(each.identity for each in result.findings):
            alike = [each for each in result.findings if each.identity == identity]
            if identity not in chosen or max(map(harm_of, alike)) > max(map(harm_of, chosen[identity][1])):
                chosen[identity] = seed, alike
    return [
        replace(each, orders=seen[each.identity], seed=seed)
        for seed, alike in chosen.values()
        for each in alike
    ]


def _marked(finding: Finding, seed: int, runs: Mapping[int, SeedRehearsal], *, is_replay: bool) -> Finding:
    """Mark whether the finding happens always, or only in an unfavourable order.

    It stays unmarked if the order may matter and no rehearsal tried a favourable one.
    """
    run = runs[seed]
    if seed_search.was_avoided(finding, runs):
        return replace(
            finding, happens=Happens.WITH_BAD_LUCK, luck=seed_search.condition_of(finding, seed, run)
        )
    if run.order is None or is_replay or run.result.other_errors:
        return finding
    in_good_order = not seed_search.favourable_seeds_for(finding, run).isdisjoint(runs)
    is_sure = in_good_order or not seed_search.may_depend_on_order(finding, run)
    return replace(finding, happens=Happens.ALWAYS) if is_sure else finding


def _seeds_sentence(results: Mapping[int, Result], verdict: Verdict) -> str:
    worst_seed = _worst_first(results)[0]
    if len(results) == 1:
        return f"That is with seed {worst_seed}."
    if results[worst_seed].verdict is Verdict.SAFE:
        return f"That holds in all {len(results)} orders." if verdict is Verdict.SAFE else ""
    if not (harmful := sum(bool(each.findings) for each in results.values())):
        return ""
    return f"That is the worst of {len(results)} orders, seed {worst_seed}; {harmful} of them had findings."


def worst_loss(results: Mapping[str, Result]) -> str:
    """Return the loss with the worst result. A rehearsal that had an error counts as the worst of all."""

    def severity(result: Result) -> tuple[bool, int, int]:
        return not result.other_errors, _WORST_FIRST.index(result.verdict), -len(result.findings)

    return min(results, key=lambda loss: severity(results[loss]))


def join_losses(results: Mapping[str, Result]) -> Result:
    """Join the results of several losses into one. Values such as the duration are the worst loss's."""
    worst, every = results[worst_loss(results)], results.values()
    if len(results) == 1:
        return worst
    questions = _distinct_questions(every)
    errors = _errors_of(results)
    if worst.errors:
        errors += tuple(each.as_error for each in questions)
    harmful = sum(bool(each.findings) for each in every)
    summary = f"{harmful} of {len(results)} losses {'disrupts' if harmful == 1 else 'disrupt'} something"
    unjudged = sum(each.verdict is Verdict.UNKNOWN for each in every)
    why = why_unknown(replace(worst, errors=errors, open_questions=questions))
    return replace(
        worst,
        headline=f"{summary}, and {count(unjudged, 'rehearsal')} could not be judged: {why}."
        if unjudged
        else f"{summary};{worst.headline.rpartition(';')[2]}",
        findings=tuple(replace(one, loss=loss) for loss, each in results.items() for one in each.findings),
        open_questions=questions,
        warnings=tuple(dict.fromkeys(one for each in every for one in each.warnings)),
        not_rehearsed=tuple(dict.fromkeys(one for each in every for one in each.not_rehearsed)),
        workloads=_worst_summaries([one for each in every for one in each.workloads]),
        errors=errors,
        upgrade={key: value for key, value in worst.upgrade.items() if key != "loss"},
        volumes=tuple(dict.fromkeys(one for each in every for one in each.volumes)),
        losses=tuple(one for each in every for one in each.losses),
    )


def _errors_of(results: Mapping[str, Result]) -> tuple[str, ...]:
    """Return the errors of several rehearsals, each after its name. One that they all have is stated once."""
    common = (
        set.intersection(*(set(each.other_errors) for each in results.values())) if len(results) > 1 else ()
    )
    errors = ((name, error) for name, each in results.items() for error in each.other_errors)
    return tuple(dict.fromkeys(error if error in common else f"{name}: {error}" for name, error in errors))


def _distinct_questions(results: Iterable[Result]) -> tuple[OpenQuestion, ...]:
    """Return the open questions of several results, each from the first result that asks it.

    Another rehearsal may ask the same question, but name other nodes.
    """
    asked: dict[tuple[str, str], list[OpenQuestion]] = {}
    for result in results:
        for each in result.open_questions:
            alike = [one for one in result.open_questions if one.identity == each.identity]
            asked.setdefault(each.identity, alike)
    return tuple(each for alike in asked.values() for each in alike)


def _worst_summaries(summaries: list[WorkloadSummary]) -> tuple[WorkloadSummary, ...]:
    """Keep each workload's worst summary: the fewest ready pods at the end, and then the most downtime."""
    best_first = sorted(
        summaries, key=lambda each: (-each.ready_after, each.down_seconds, -each.lowest_ready)
    )
    worst = {(each.workload, each.kind): each for each in best_first}
    return tuple(worst[key] for key in sorted(worst))
