"""Builds summary.md, one page for whoever approves the change, however large the cluster is.

Long lists and tables are cut short, and text from the input is escaped so that it cannot become markup.
files/recognition.py recognises a summary as ours by its first and last lines, so change those in both places.
"""

import re
from collections.abc import Iterable, Iterator, Sequence

from kube_rehearsal.checks.analysis.operations import Stage, stages
from kube_rehearsal.history.record import RunRecord, ScenarioOutcome, ScenarioRecord
from kube_rehearsal.model.result import Finding, Result, Verdict
from kube_rehearsal.model.wording import count, duration, listing, printable
from kube_rehearsal.report import wording
from kube_rehearsal.report.fleet import FLEET_HEADINGS, FLEET_TITLE, FleetRecord
from kube_rehearsal.report.grouping import digest, grouped, of_other_strategies

_MOST_SCENARIOS = 100
_NOT_A_PROBLEM = (ScenarioOutcome.PASSED, ScenarioOutcome.SKIPPED)
_OUTCOME_WORDS = {ScenarioOutcome.PASSED: "PASSED", ScenarioOutcome.FAILED: "FAILED"}
_MOST_ROWS = 8
_MOST_ITEMS = 4
_MOST_LENGTH = 260
# This is long enough for an open question's workloads, its fact and its answer.
_QUESTION_LENGTH = 800
# Markdown, GitHub or GitLab would take these for markup, a formula, an emoji or a link.
_SPECIAL = re.compile(r"[\\`*_\[\]<>|~&$#@{]|:(?=\S)|(?<=www)\.|^[-+]|(?<=^\d)[.)](?= )")


def summarise(record: RunRecord) -> str:
    """Return the summary of one cluster's run."""
    result = record.result
    blocks = [
        f"## {_as_text(record.title)}: {result.verdict.upper()}",
        *_decision(result),
        *_facts(result),
        *_listed("Why it could not be judged", wording.further_errors(result)),
        *_steps(record),
        *_losses(result),
        *_findings(result),
        *_questions(result),
        *_fixes(result),
        *_section("Strategies", _table(*wording.strategy_table(result))),
        *_listed("Open questions of other strategies", of_other_strategies(result), length=_QUESTION_LENGTH),
        *_listed(wording.ATTENTION_HEADING, result.gate.notes if result.gate else ()),
        *_listed(count(len(result.warnings), "warning"), digest(result.warnings, _MOST_ITEMS)),
        *_listed("Not rehearsed", result.not_rehearsed, most=_MOST_ROWS),
        "Every cause, fix and timeline is in `report.html`, and all the figures are in `result.json`.",
    ]
    return "\n\n".join(blocks) + "\n"


def summarise_fleet(fleet: FleetRecord) -> str:
    """Return the summary of a fleet, with a row for each cluster."""
    rows = list(map(fleet.cells, fleet.worst_first))
    blocks = [
        f"## {FLEET_TITLE}: {fleet.outcome.upper()}",
        f"**{fleet.headline}**",
        *_table(FLEET_HEADINGS, rows, most=len(rows)),
        *_listed("Open questions", fleet.open_questions, length=_QUESTION_LENGTH),
        *_listed(wording.ATTENTION_HEADING, fleet.notes),
        "Each cluster's own page is `clusters/NAME/summary.md`. Causes are in `report.html`.",
    ]
    return "\n\n".join(blocks) + "\n"


def summarise_scenarios(scenarios: Sequence[ScenarioRecord]) -> str:
    """Return the summary of `rehearse run`. It shows each scenario's verdict beside its outcome, because a
    scenario that expects an outage passes.
    """
    ranked = sorted(scenarios, key=lambda each: wording.outcome_rank(each.summary.outcome))
    rows = [_scenario_cells(each) for each in ranked]
    unmet = [each for each in ranked if each.summary.outcome not in _NOT_A_PROBLEM]
    blocks = [
        f"## {wording.SCENARIOS_TITLE}: {_OUTCOME_WORDS.get(wording.outcome_of(ranked), 'UNKNOWN')}",
        f"**{_as_text(wording.tally_of(ranked))}**",
        *_table(("Feature", "Scenario", "Outcome", "Verdict", "Why"), rows, _MOST_SCENARIOS),
        *(block for each in unmet[:_MOST_ITEMS] for block in _scenario_details(each)),
        "Every cause, fix and timeline is in `report.html`.",
    ]
    return "\n\n".join(blocks) + "\n"


def _scenario_cells(scenario: ScenarioRecord) -> list[str]:
    summary = scenario.summary
    return [summary.feature, summary.name, summary.outcome, wording.shown_verdict(scenario), summary.message]


def _scenario_details(scenario: ScenarioRecord) -> Iterator[str]:
    if scenario.run and wording.shown_verdict(scenario):
        yield f"## {_as_text(scenario.summary.name)}"
        yield _as_text(scenario.run.result.headline, most=500)
        yield from _findings(scenario.run.result)
        yield from _questions(scenario.run.result)


def _decision(result: Result) -> Iterator[str]:
    yield f"**{_as_text(result.headline, most=500)}**"
    if gate := result.gate:
        names = listing(map(wording.named, gate.mended), 4)
        fixed = f" {wording.FIXED_HEADING}: {names}." if names else ""
        yield f"**Gate {gate.outcome}.** {_as_text(gate.headline + fixed, most=800)}"
    if (fixing := result.fixing) and fixing.fixes:
        yield f"**Not fixed yet.** {_as_text(fixing.headline)} {_as_text(wording.not_fixed_yet(result))}"
    elif fixing and result.verdict is not Verdict.SAFE:
        yield f"**No fix.** {_as_text(fixing.headline)}"


def _facts(result: Result) -> Iterator[str]:
    how = ", ".join(f"{key} {value}" for key, value in result.upgrade.items() if key not in ("from", "to"))
    facts = [("Rehearsed with", how)] if how else []
    if result.operations and wording.was_measured(result):
        taken = wording.time_taken(result)
        if result.verdict is Verdict.BLOCKED:
            stop = f": it stops at {result.stopped_at}" if result.stopped_at else ""
            taken = f"It does not finish{stop}. Going on past what blocks it, the rehearsal took {taken}"
        out = f"At most {count(result.most_nodes_out, 'node')} out of service at once."
        facts += [("Expected duration", taken), ("Capacity", f"{wording.cost(result)} {out}")]
    if len(result.orders) > 1:
        unsafe = [str(each.seed) for each in result.orders if each.verdict is not Verdict.SAFE]
        seeds = f"not safe with --seed {listing(unsafe)}" if unsafe else "all safe"
        facts.append(("Orders", f"{len(result.orders)} tried, {seeds}"))
    if (api := result.api) and api.judged and api.failed:
        facts.append(("API", "stays down" if api.still_down else f"down {duration(api.down_seconds)}"))
    if facts:
        yield "\n".join(f"- **{label}:** {_as_text(text)}" for label, text in facts)


def _steps(record: RunRecord) -> Iterator[str]:
    found = stages(record.parts[0].events) if record.result.operations else []
    strategies = {each.group: f"{each.provider}, {each.strategy}" for each in record.result.groups}
    rows = [
        [str(number), _stage(each, strategies), duration(each.ended)] for number, each in enumerate(found, 1)
    ]
    if len(found) > _MOST_ROWS:
        rest = found[_MOST_ROWS - 1 :]
        names = (
            f"{each.group or 'the control plane'}{' (BLOCKED)' if each.blocked else ''}" for each in rest
        )
        ended = duration(max(each.ended for each in rest))
        rows[_MOST_ROWS - 1 :] = [[f"{_MOST_ROWS} to {len(found)}", f"Then {', '.join(names)}", ended]]
    yield from _section("Steps, in order", _table(("Step", "What", "Done after"), rows))


def _stage(stage: Stage, strategies: dict[str, str]) -> str:
    if stage.group is None:
        return f"Upgrade the control plane to {stage.version.removeprefix('v')}"
    if not stage.old:
        return f"Add the group {stage.group}: {count(len(stage.added), 'node')}"
    strategy = f" ({strategies[stage.group]})" if stage.group in strategies else ""
    blocked = f"; BLOCKED at {listing(sorted(stage.blocked), 3)}" if stage.blocked else ""
    return f"Roll the group {stage.group}: {count(len(stage.old), 'node')}{strategy}{blocked}"


def _losses(result: Result) -> Iterator[str]:
    if len(result.losses) > 1:
        ranked = sorted(result.losses, key=lambda each: each.verdict is Verdict.SAFE)
        yield from _section("Losses", _table(wording.LOSS_HEADINGS, list(map(wording.loss_cells, ranked))))


def _findings(result: Result) -> Iterator[str]:
    if result.verdict is Verdict.SAFE:
        yield "### What goes down"
        yield f"Nothing, of {count(len(result.workloads), 'workload')} watched."
    if not (ranked := wording.new_first(result.findings)):
        return
    yield "### What goes down, or holds it up"
    if len(ranked) > _MOST_ROWS:
        yield _as_text(_totals(ranked), most=800)
    rows = [[each.workload, _what(each, result), _why(each)] for each in ranked]
    yield from _table(("Workload", "What", "Why"), rows)


def _totals(findings: Sequence[Finding]) -> str:
    text = f"{len(findings)} findings: {wording.tally(findings)}."
    if for_good := {each.workload for each in findings if each.for_good}:
        text += f" Staying down: {listing(sorted(for_good), 3)}."
    if passing := [each for each in findings if each.down_seconds and not each.for_good]:
        longest = max(passing, key=lambda each: each.down_seconds or 0)
        text += f" The longest outage that ends: {longest.workload}, {duration(longest.down_seconds or 0)}."
    return text


def _what(finding: Finding, result: Result) -> str:
    return wording.one_line(finding, result) + ("" if finding.seed is None else f", --seed {finding.seed}")


def _why(finding: Finding) -> str:
    return " ".join(filter(None, (finding.note, finding.cause)))


def _questions(result: Result) -> Iterator[str]:
    rows = []
    for group in grouped(result.open_questions):
        first, what = group.first, f"{group.title} {group.first.kind}"
        example = f"For {first.workload}: " if group.questions[1:] else ""
        text = f"{what}. {first.note}" if first.note else what
        rows.append([group.workloads(4), text, example + first.fact, first.answer])
    yield from _section("Open questions", _table(("Workload", "What", "Unknown", "Answer"), rows))


def _fixes(result: Result) -> Iterator[str]:
    if fixing := result.fixing:
        changes = [
            " ".join((each.change, *(f"Assumes: {one}" for one in each.assumes))) for each in fixing.fixes
        ]
        yield from _listed("Fixes that pass rehearsal", changes)
        yield from _listed("No safe fix", wording.without_a_safe_fix(result))


def _section(heading: str, blocks: Iterable[str]) -> list[str]:
    return [f"### {heading}", *inside] if (inside := list(blocks)) else []


def _listed(
    heading: str, sentences: Sequence[str], most: int = _MOST_ITEMS, length: int = _MOST_LENGTH
) -> list[str]:
    more = [f"- … and {len(sentences) - most} more"] if len(sentences) > most else []
    lines = [*(f"- {_as_text(each, length)}" for each in sentences[:most]), *more]
    return _section(heading, ["\n".join(lines)] if lines else [])


def _table(headings: Sequence[str], rows: Sequence[Sequence[str]], most: int = _MOST_ROWS) -> Iterator[str]:
    shown = [list(map(_as_text, each)) for each in rows[:most]]
    if len(rows) > most:
        shown.append([f"… {len(rows) - most} more", *[""] * (len(headings) - 1)])
    if shown:
        yield "\n".join(f"| {' | '.join(each)} |" for each in (headings, ["---"] * len(headings), *shown))


def _as_text(text: str, most: int = _MOST_LENGTH) -> str:
    """Return the text as one line with Markdown's markup escaped, cut to about `most` characters."""
    line = " ".join(printable(text).split())
    if len(line) > most:
        line = f"{line[:most].rsplit(' ', 1)[0]} …"
    return _SPECIAL.sub(r"\\\g<0>", line)
