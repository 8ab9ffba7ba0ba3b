"""Joins the results of several losses, each rehearsed on a cluster of its own."""

from collections.abc import Iterable, Mapping
from dataclasses import replace

from kube_rehearsal.checks.headline import why_unknown
from kube_rehearsal.model.result import Effect, LossSummary, OpenQuestion, Result, Verdict, WorkloadSummary
from kube_rehearsal.model.wording import count

# A rehearsal that failed comes before all these. One that only leaves open questions hides no finding.
_WORST_FIRST = (Verdict.BLOCKED, Verdict.DISRUPTIVE, Verdict.UNKNOWN, Verdict.SAFE)


def with_its_row(loss: str, result: Result) -> Result:
    def named(effect: Effect) -> tuple[str, ...]:
        return tuple(dict.fromkeys(each.workload for each in result.findings if each.effect is effect))

    for_good = [each.workload for each in result.findings if each.for_good]
    row = LossSummary(
        loss,
        result.verdict,
        down={
            each.workload: round(each.down_seconds, 3)
            for each in result.findings
            if each.down_seconds is not None and not each.for_good
        },
        never_back=tuple(dict.fromkeys((*for_good, *named(Effect.STRANDED)))),
        data_lost=named(Effect.DATA_LOSS),
        split_brain=named(Effect.SPLIT_BRAIN),
        dropped_requests=named(Effect.DROPPED_REQUESTS),
    )
    return replace(result, losses=(row,), upgrade={**result.upgrade, "loss": loss})


def worst_of(results: Mapping[str, Result]) -> str:
    def rank(result: Result) -> tuple[bool, int, int]:
        return not result.other_errors, _WORST_FIRST.index(result.verdict), -len(result.findings)

    return min(results, key=lambda loss: rank(results[loss]))


def joined(results: Mapping[str, Result]) -> Result:
    """What stands once, such as the duration, is that of the worst loss."""
    worst, every = results[worst_of(results)], results.values()
    if len(results) == 1:
        return worst
    questions = distinct_questions(every)
    errors = tuple(f"{loss}: {error}" for loss, each in results.items() for error in each.other_errors)
    if worst.errors:
        errors += tuple(each.as_error for each in questions)
    harmful = sum(bool(each.findings) for each in every)
    told = f"{harmful} of {len(results)} losses {'disrupts' if harmful == 1 else 'disrupt'} something"
    unjudged = sum(each.verdict is Verdict.UNKNOWN for each in every)
    why = why_unknown(replace(worst, errors=errors, open_questions=questions))
    return replace(
        worst,
        headline=f"{told}, and {count(unjudged, 'rehearsal')} could not be judged: {why}."
        if unjudged
        else f"{told};{worst.headline.rpartition(';')[2]}",
        findings=tuple(replace(one, loss=loss) for loss, each in results.items() for one in each.findings),
        open_questions=questions,
        warnings=tuple(dict.fromkeys(one for each in every for one in each.warnings)),
        not_rehearsed=tuple(dict.fromkeys(one for each in every for one in each.not_rehearsed)),
        workloads=at_their_worst([one for each in every for one in each.workloads]),
        errors=errors,
        upgrade={key: value for key, value in worst.upgrade.items() if key != "loss"},
        volumes=tuple(dict.fromkeys(one for each in every for one in each.volumes)),
        losses=tuple(one for each in every for one in each.losses),
    )


def distinct_questions(results: Iterable[Result]) -> tuple[OpenQuestion, ...]:
    """Another rehearsal of the same cluster asks the same of a workload, but may name other nodes."""
    asked: dict[tuple[str, str], list[OpenQuestion]] = {}
    for result in results:
        for each in result.open_questions:
            alike = [one for one in result.open_questions if one.identity == each.identity]
            asked.setdefault(each.identity, alike)
    return tuple(each for alike in asked.values() for each in alike)


def at_their_worst(summaries: list[WorkloadSummary]) -> tuple[WorkloadSummary, ...]:
    best_first = sorted(
        summaries, key=lambda each: (-each.ready_after, each.down_seconds, -each.lowest_ready)
    )
    worst = {(each.workload, each.kind): each for each in best_first}
    return tuple(worst[key] for key in sorted(worst))
