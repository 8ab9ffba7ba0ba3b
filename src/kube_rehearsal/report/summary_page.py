"""One page of Markdown for whoever approves the change, however large the cluster."""

from collections.abc import Iterator, Sequence

from kube_rehearsal.checks.stages import Stage, stages
from kube_rehearsal.history.record import RunRecord
from kube_rehearsal.model.result import Finding, Result, Verdict
from kube_rehearsal.model.wording import count, duration, listing
from kube_rehearsal.report.decisions import (
    STRATEGY_HEADINGS,
    circumstances,
    effect_of,
    further_errors,
    named,
    new_first,
    not_fixed_yet,
    strategy_cells,
    tally,
    was_measured,
    without_a_safe_fix,
)
from kube_rehearsal.report.digest import digest
from kube_rehearsal.report.markdown import (
    MOST_ITEMS,
    MOST_ROWS,
    QUESTION_LETTERS,
    as_text,
    listed,
    section,
    table,
)
from kube_rehearsal.report.questions import grouped, of_other_strategies
from kube_rehearsal.report.summaries import LOSS_HEADINGS, cost, loss_cells, time_taken


def summarise(record: RunRecord) -> str:
    result = record.result
    blocks = [
        f"## {as_text(record.title)}: {result.verdict.upper()}",
        *_decision(result),
        *_facts(result),
        *listed("Why it could not be judged", further_errors(result)),
        *_steps(record),
        *_losses(result),
        *findings_and_questions(result),
        *_fixes(result),
        *section("Strategies", table(STRATEGY_HEADINGS, list(map(strategy_cells, result.comparison)))),
        *listed("Open questions of other strategies", of_other_strategies(result), letters=QUESTION_LETTERS),
        *listed("To look after", result.gate.notes if result.gate else ()),
        *listed(count(len(result.warnings), "warning"), digest(result.warnings, MOST_ITEMS)),
        *listed("Not rehearsed", result.not_rehearsed, most=MOST_ROWS),
        "Every cause, fix and timeline is in `report.html`, and all the figures are in `result.json`.",
    ]
    return "\n\n".join(blocks) + "\n"


def findings_and_questions(result: Result) -> list[str]:
    return [*_findings(result), *_questions(result)]


def _decision(result: Result) -> Iterator[str]:
    yield f"**{as_text(result.headline, most=500)}**"
    if gate := result.gate:
        mended = f" Mended since the baseline: {listing(map(named, gate.mended), 4)}." if gate.mended else ""
        yield f"**Gate {gate.outcome}.** {as_text(gate.headline + mended, most=800)}"
    if (fixing := result.fixing) and fixing.fixes:
        yield f"**Not fixed yet.** {as_text(fixing.headline)} {as_text(not_fixed_yet(result, fixing))}"
    elif fixing and result.verdict is not Verdict.SAFE:
        yield f"**No fix.** {as_text(fixing.headline)}"


def _facts(result: Result) -> Iterator[str]:
    how = ", ".join(f"{key} {value}" for key, value in result.upgrade.items() if key not in ("from", "to"))
    facts = [("Rehearsed with", how)] if how else []
    if result.operations and was_measured(result):
        taken = time_taken(result)
        if result.verdict is Verdict.BLOCKED:
            stop = f": it stops at {result.stopped_at}" if result.stopped_at else ""
            taken = f"It does not finish{stop}. Going on past what blocks it, the rehearsal took {taken}"
        out = f"At most {count(result.most_nodes_out, 'node')} out of service at once."
        facts += [("Expected duration", taken), ("Capacity", f"{cost(result)} {out}")]
    if len(result.orders) > 1:
        unsafe = [str(each.seed) for each in result.orders if each.verdict is not Verdict.SAFE]
        seeds = f"not safe with --seed {listing(unsafe)}" if unsafe else "all safe"
        facts.append(("Orders", f"{len(result.orders)} tried, {seeds}"))
    if (api := result.api) and api.judged and api.failed:
        facts.append(("API", "stays down" if api.still_down else f"down {duration(api.down_seconds)}"))
    if facts:
        yield "\n".join(f"- **{label}:** {as_text(text)}" for label, text in facts)


def _steps(record: RunRecord) -> Iterator[str]:
    found = stages(record.parts[0].events) if record.result.operations else []
    ways = {each.group: f"{each.provider}, {each.strategy}" for each in record.result.groups}
    rows = [[str(number), _stage(each, ways), duration(each.ended)] for number, each in enumerate(found, 1)]
    if len(found) > MOST_ROWS:
        rest = found[MOST_ROWS - 1 :]
        names = (
            f"{each.group or 'the control plane'}{' (BLOCKED)' if each.blocked else ''}" for each in rest
        )
        ended = duration(max(each.ended for each in rest))
        rows[MOST_ROWS - 1 :] = [[f"{MOST_ROWS} to {len(found)}", f"Then {', '.join(names)}", ended]]
    yield from section("Steps, in order", table(("Step", "What", "Done after"), rows))


def _stage(stage: Stage, ways: dict[str, str]) -> str:
    if stage.group is None:
        return f"Upgrade the control plane to {stage.version.removeprefix('v')}"
    if not stage.old:
        return f"Add the group {stage.group}: {count(len(stage.added), 'node')}"
    way = f" ({ways[stage.group]})" if stage.group in ways else ""
    blocked = f"; BLOCKED at {listing(sorted(stage.blocked), 3)}" if stage.blocked else ""
    return f"Roll the group {stage.group}: {count(len(stage.old), 'node')}{way}{blocked}"


def _losses(result: Result) -> Iterator[str]:
    if len(result.losses) > 1:
        ranked = sorted(result.losses, key=lambda each: each.verdict is Verdict.SAFE)
        yield from section("Losses", table(LOSS_HEADINGS, list(map(loss_cells, ranked))))


def _findings(result: Result) -> Iterator[str]:
    if result.verdict is Verdict.SAFE:
        yield "### What goes down"
        yield f"Nothing, of {count(len(result.workloads), 'workload')} watched."
    if not (ranked := new_first(result.findings)):
        return
    yield "### What goes down, or holds it up"
    if len(ranked) > MOST_ROWS:
        yield as_text(_totals(ranked), most=800)
    rows = [[each.workload, _what(each, result), _why(each)] for each in ranked]
    yield from table(("Workload", "What", "Why"), rows)


def _totals(findings: Sequence[Finding]) -> str:
    told = f"{len(findings)} findings: {tally(findings)}."
    if for_good := {each.workload for each in findings if each.for_good}:
        told += f" Staying down: {listing(sorted(for_good), 3)}."
    if passing := [each for each in findings if each.down_seconds and not each.for_good]:
        longest = max(passing, key=lambda each: each.down_seconds or 0)
        told += f" The longest outage that ends: {longest.workload}, {duration(longest.down_seconds or 0)}."
    return told


def _what(finding: Finding, result: Result) -> str:
    seed = [] if finding.seed is None else [f"--seed {finding.seed}"]
    return ", ".join([effect_of(finding), *circumstances(finding, result), *seed])


def _why(finding: Finding) -> str:
    return " ".join(filter(None, (finding.note, finding.cause)))


def _questions(result: Result) -> Iterator[str]:
    rows = []
    for group in grouped(result.open_questions):
        first, what = group.first, f"{group.title} {group.first.kind}"
        example = f"For {first.workload}: " if group.questions[1:] else ""
        told = f"{what}. {first.note}" if first.note else what
        rows.append([group.workloads(4), told, example + first.fact, first.answer])
    yield from section("Open questions", table(("Workload", "What", "Unknown", "Answer"), rows))


def _fixes(result: Result) -> Iterator[str]:
    if fixing := result.fixing:
        changes = [
            " ".join((each.change, *(f"Assumes: {one}" for one in each.assumes))) for each in fixing.fixes
        ]
        yield from listed("Fixes that pass rehearsal", changes)
        yield from listed("No safe fix", without_a_safe_fix(result))
