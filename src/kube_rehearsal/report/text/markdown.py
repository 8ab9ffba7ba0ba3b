"""Builds summary.md, the plan from which someone approves the change.

It lays out what report/plan words, and adds the gate, the fixes and the caveats. No sentence is cut short:
long lists that do not bear on the decision are folded. Text from the input is escaped so that it cannot
become markup. files/recognition.py knows a summary by its first and last lines, so change those in both.
"""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

from kube_rehearsal.history.record import RunRecord, ScenarioOutcome, ScenarioRecord
from kube_rehearsal.model.result import Result, Verdict
from kube_rehearsal.model.wording import count, duration, listing, printable
from kube_rehearsal.report import plan, wording
from kube_rehearsal.report.fleet import FLEET_HEADINGS, FLEET_TITLE, FleetRecord
from kube_rehearsal.report.grouping import digest, grouped, of_other_strategies, particular_assumptions
from kube_rehearsal.report.plan.content import FINDING_HEADINGS, finding_cells
from kube_rehearsal.report.to_do import to_do

_OUTCOME_WORDS = {ScenarioOutcome.PASSED: "PASSED", ScenarioOutcome.FAILED: "FAILED"}
# A secondary list with more entries than this is folded.
_MOST_UNFOLDED = 4
# A cluster can have thousands of warnings, and a CI system limits the size of a summary.
_MOST_WARNINGS = 40
# Markdown, GitHub or GitLab would take these for markup, a formula, an emoji or a link. 09:30 is plain text.
_SPECIAL = re.compile(r"[\\`*_\[\]<>|~&$#@{]|:(?=\S)(?!(?<=\d:)\d\d\b)|(?<=www)\.|^[-+]|(?<=^\d)[.)](?= )")


def summarise(record: RunRecord) -> str:
    """Return the summary of one cluster's run."""
    result = record.result
    blocks = [
        f"## {_as_text(record.title)}: {result.verdict.upper()}",
        _labelled(plan.answers(record)),
        *_below_the_answers(record),
        "Every cause, fix and timeline is in `report.html`, and all the figures are in `result.json`.",
    ]
    return "\n\n".join(blocks) + "\n"


def summarise_fleet(fleet: FleetRecord) -> str:
    """Return the summary of a fleet, with a row and the five answers for each cluster."""
    blocks = [
        f"## {FLEET_TITLE}: {fleet.outcome.upper()}",
        f"**{_as_text(fleet.headline)}**",
        *_table(FLEET_HEADINGS, list(map(fleet.cells, fleet.worst_first))),
    ]
    for name in fleet.worst_first:
        blocks += _section(_as_text(name), [_labelled(plan.answers(fleet.clusters[name]))])
    blocks += [
        *_section("Open questions", _items(fleet.open_questions)),
        *_section(wording.ATTENTION_HEADING, _items(fleet.notes)),
        "Each cluster's whole plan is `clusters/NAME/summary.md`. Causes are in `report.html`.",
    ]
    return "\n\n".join(blocks) + "\n"


def summarise_scenarios(scenarios: Sequence[ScenarioRecord]) -> str:
    """Return the summary of `rehearse run`, with a plan for each scenario that changed its cluster.

    It shows each scenario's verdict beside its outcome, because a scenario that expects an outage passes.
    """
    ranked = sorted(scenarios, key=lambda each: wording.outcome_rank(each.summary.outcome))
    headings = ("Feature", "Scenario", "Outcome", "Verdict", "Why")
    table = list(_table(headings, list(map(_scenario_cells, ranked))))
    planned = [(each, each.run) for each in ranked if each.run and wording.shown_verdict(each)]
    blocks = [
        f"## {wording.SCENARIOS_TITLE}: {_OUTCOME_WORDS.get(wording.outcome_of(ranked), 'UNKNOWN')}",
        f"**{_as_text(wording.tally_of(ranked))}**",
        *(table if len(ranked) > 1 or not planned else ()),
    ]
    for scenario, recorded in planned:
        summary = scenario.summary
        has_passed = summary.outcome is ScenarioOutcome.PASSED
        run = replace(recorded, facts=replace(recorded.facts, scenario_failed=not has_passed))
        answers = [f"## {_as_text(summary.name)}", _labelled(plan.answers(run))]
        rest = [
            *(table if len(ranked) == 1 else ()),
            *_below_the_answers(run),
            *_section("The scenario's steps", _items(scenario.steps, is_numbered=True)),
        ]
        blocks += [*answers, *(_folded("The whole plan", rest) if has_passed and planned[1:] else rest)]
    return "\n\n".join([*blocks, "Every cause, fix and timeline is in `report.html`."]) + "\n"


def _scenario_cells(scenario: ScenarioRecord) -> list[str]:
    summary = scenario.summary
    return [summary.feature, summary.name, summary.outcome, wording.shown_verdict(scenario), summary.message]


def _below_the_answers(record: RunRecord) -> Iterator[str]:
    result = record.result
    yield from _decision(result)
    what = "What was watched" if result.watch else "What was rehearsed"
    yield from _section(what, [_labelled([*plan.origin(record), *_facts(result)], ":")])
    yield from _section("Why it could not be judged", _items(wording.further_errors(result)))
    for section in plan.sections(record):
        if section.topic is plan.Topic.TO_DO and len(section.blocks) == len(to_do(result)) == 1:
            # The answers at the top have the only thing to do.
            continue
        yield from _section(section.heading, (text for each in section.blocks for text in _block(each)))
        if section.topic is plan.Topic.FINDINGS:
            yield from _every_finding(result, section)
    yield from _losses(result)
    yield from _questions(result)
    yield from _fixes(result)
    hows = wording.strategy_notes(result)
    yield from _section("Strategies", [*_table(*wording.strategy_table(result)), *map(_as_text, hows)])
    yield from _section("Open questions of other strategies", _items(of_other_strategies(result)))
    yield from _section(wording.ATTENTION_HEADING, _items(result.gate.notes if result.gate else ()))
    failing = [f"{each.kind}: {each.message}" for each in wording.strict_failures(result)]
    yield from _section("Warnings that fail under --strict", _items(failing))
    yield from _secondary(count(len(result.warnings), "warning"), digest(result.warnings, _MOST_WARNINGS))
    own = particular_assumptions(result)
    left_out = wording.not_covered_heading(result)
    yield from _secondary(f"{left_out}, or assumed of this input", own)
    yield from _secondary(
        f"{left_out}, as in every run", [each for each in result.not_rehearsed if each not in own]
    )


def _decision(result: Result) -> Iterator[str]:
    if gate := result.gate:
        names = listing(map(wording.named, gate.mended), len(gate.mended))
        fixed = f" {wording.FIXED_HEADING}: {names}." if names else ""
        yield f"**Gate {gate.outcome}.** {_as_text(gate.headline + fixed)}"
    if (fixing := result.fixing) and fixing.fixes:
        yield f"**Not fixed yet.** {_as_text(fixing.headline)} {_as_text(wording.not_fixed_yet(result))}"
    elif fixing and result.verdict is not Verdict.SAFE:
        yield f"**No fix.** {_as_text(fixing.headline)}"


def _facts(result: Result) -> Iterator[tuple[str, str]]:
    if len(result.orders) > 1:
        unsafe = [str(each.seed) for each in result.orders if each.verdict is not Verdict.SAFE]
        seeds = f"not safe with --seed {listing(unsafe, len(unsafe))}" if unsafe else "all safe"
        yield "Node orders", f"{len(result.orders)} tried, {seeds}"
    if (api := result.api) and api.failed and result.watch:
        yield "API", f"no answer for {duration(api.down_seconds)}"
    elif api and api.judged and api.failed:
        yield "API", "stays down" if api.still_down else f"down {duration(api.down_seconds)}"


def _every_finding(result: Result, section: plan.Section) -> Iterator[str]:
    """Yield a folded table of all findings, if the section sums some of them up."""
    shown = sum(len(each.rows) for each in section.blocks if isinstance(each, plan.Table))
    if shown < len(result.findings):
        rows = [finding_cells(each, result) for each in wording.new_first(result.findings)]
        yield from _folded(f"All {len(rows)} findings", _table(FINDING_HEADINGS, rows))


def _losses(result: Result) -> Iterator[str]:
    if len(result.losses) > 1:
        ranked = sorted(result.losses, key=lambda each: each.verdict is Verdict.SAFE)
        yield from _section("Losses", _table(wording.LOSS_HEADINGS, list(map(wording.loss_cells, ranked))))


def _questions(result: Result) -> Iterator[str]:
    rows = []
    for group in grouped(result.open_questions):
        first, what = group.first, f"{group.title} {group.first.kind}"
        example = f"For {first.workload}: " if group.questions[1:] else ""
        text = f"{what}. {first.note}" if first.note else what
        answer = first.answer if group.is_accepted else "It is among the things to do first."
        rows.append([group.workloads(len(group.questions)), text, example + first.fact, answer])
    yield from _section("Open questions", _table(("Workload", "What", "Unknown", "Answer"), rows))


def _fixes(result: Result) -> Iterator[str]:
    changes = []
    for fix in result.fixing.fixes if result.fixing else ():
        changes.append(f"- {_as_text(fix.change)}")
        changes += (f"  - {label}: {_as_text(text)}" for label, text in wording.fix_particulars(fix))
    blocks = ["\n".join(changes)] if changes else []
    if result.fixing and result.fixing.apply_command:
        blocks.append(f"Apply the diff: {_as_text(result.fixing.apply_command)}")
    yield from _section("Fixes that pass rehearsal", blocks)
    yield from _section("No safe fix", _items(wording.without_a_safe_fix(result)))
    yield from _section(wording.NOT_ASKED_HEADING, _items(wording.not_asked_for(result)))


def _block(block: plan.Block) -> Iterable[str]:
    match block:
        case plan.Table():
            shown = block.rows[: block.most_rows]
            rest = list(_table(block.headings, block.rows[len(shown) :]))
            more = _folded(f"{len(block.rows) - len(shown)} more", rest) if rest else []
            return [*_table(block.headings, shown), *more]
        case plan.Items():
            return _items(block.items, is_numbered=block.is_numbered)
        case str():
            return [_as_text(block)]


def _section(heading: str, blocks: Iterable[str]) -> list[str]:
    return [f"### {heading}", *inside] if (inside := list(blocks)) else []


def _secondary(heading: str, sentences: Sequence[str]) -> list[str]:
    items = _items(sentences)
    return _section(heading, _folded("Show them", items) if len(sentences) > _MOST_UNFOLDED else items)


def _folded(title: str, blocks: Iterable[str]) -> list[str]:
    """Return the blocks behind a title to click on. The title is HTML, so it must not come from the input."""
    return [f"<details><summary>{title}</summary>", *blocks, "</details>"]


def _labelled(pairs: Iterable[tuple[str, str]], mark: str = "") -> str:
    return "\n".join(f"- **{label}{mark}** {_as_text(text)}" for label, text in pairs)


def _items(sentences: Sequence[str], *, is_numbered: bool = False) -> list[str]:
    lines = [f"{f'{n}.' if is_numbered else '-'} {_as_text(each)}" for n, each in enumerate(sentences, 1)]
    return ["\n".join(lines)] if lines else []


def _table(headings: Sequence[str], rows: Sequence[Sequence[str]]) -> Iterator[str]:
    if rows:
        lines = (headings, ["---"] * len(headings), *(list(map(_as_text, each)) for each in rows))
        yield "\n".join(f"| {' | '.join(each)} |" for each in lines)


def _as_text(text: str) -> str:
    """Return the text as one line with Markdown's markup escaped."""
    return _SPECIAL.sub(r"\\\g<0>", " ".join(printable(text).split()))
