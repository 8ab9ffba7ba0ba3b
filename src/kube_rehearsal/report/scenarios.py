"""The reports on the scenarios of `rehearse run`: its summary page, and an Allure test from a history."""

import time
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from kube_rehearsal.checks.timeline import timeline
from kube_rehearsal.history.record import ScenarioOutcome, ScenarioRecord
from kube_rehearsal.model.wording import count, printable
from kube_rehearsal.report.allure_results import (
    AllureStatus,
    AllureTest,
    AllureWriter,
    StepRecord,
    attachments,
)
from kube_rehearsal.report.description import describe
from kube_rehearsal.report.junit import NEEDS_KIND
from kube_rehearsal.report.markdown import MOST_ITEMS, as_text, table
from kube_rehearsal.report.summary_page import findings_and_questions

SCENARIOS_TITLE = "Upgrade rehearsals"
_MOST_SCENARIOS = 100
_ALLURE_STATUSES: dict[ScenarioOutcome, AllureStatus] = {
    ScenarioOutcome.PASSED: "passed",
    ScenarioOutcome.FAILED: "failed",
    ScenarioOutcome.SKIPPED: "skipped",
}


def outcome_of(scenarios: Sequence[ScenarioRecord]) -> ScenarioOutcome:
    return min((each.summary.outcome for each in scenarios), key=_rank, default=ScenarioOutcome.UNKNOWN)


def tally_of(scenarios: Sequence[ScenarioRecord]) -> str:
    """Says how many scenarios had each outcome, as in "1 scenario failed, 4 scenarios passed."."""
    outcomes = Counter(sorted((each.summary.outcome for each in scenarios), key=_rank))
    tally = ", ".join(f"{count(number, 'scenario')} {outcome}" for outcome, number in outcomes.items())
    needing_kind = sum(each.summary.message == NEEDS_KIND for each in scenarios)
    return f"{tally} ({needing_kind} tagged @traffic, which {NEEDS_KIND})." if needing_kind else f"{tally}."


def _rank(outcome: ScenarioOutcome) -> int:
    return list(ScenarioOutcome).index(outcome)


def summarise_scenarios(scenarios: Sequence[ScenarioRecord]) -> str:
    """A scenario that expects an outage passes, so its verdict is shown beside its outcome."""
    ranked = sorted(scenarios, key=lambda each: _rank(each.summary.outcome))
    rows = [
        [each.summary.feature, each.summary.name, each.summary.outcome, _verdict(each), each.summary.message]
        for each in ranked
    ]
    unmet = [each for each in ranked if _rank(each.summary.outcome) < _rank(ScenarioOutcome.PASSED)]
    word = {ScenarioOutcome.PASSED: "PASSED", ScenarioOutcome.FAILED: "FAILED"}.get(
        outcome_of(ranked), "UNKNOWN"
    )
    blocks = [
        f"## {SCENARIOS_TITLE}: {word}",
        f"**{as_text(tally_of(ranked))}**",
        *table(("Feature", "Scenario", "Outcome", "Verdict", "Why"), rows, _MOST_SCENARIOS),
        *(block for each in unmet[:MOST_ITEMS] for block in _details(each)),
        "Every cause, fix and timeline is in `report.html`.",
    ]
    return "\n\n".join(blocks) + "\n"


def _verdict(scenario: ScenarioRecord) -> str:
    """A scenario that changed nothing has no verdict worth showing."""
    return scenario.run.result.verdict if scenario.run and scenario.run.result.duration_seconds else ""


def _details(scenario: ScenarioRecord) -> Iterator[str]:
    if scenario.run and _verdict(scenario):
        yield f"## {as_text(scenario.summary.name)}"
        yield as_text(scenario.run.result.headline, most=500)
        yield from findings_and_questions(scenario.run.result)


def write_scenario_test(folder: Path, scenario: ScenarioRecord) -> None:
    """Writes the Allure test of a scenario for which pytest left none."""
    summary, run = scenario.summary, scenario.run
    start = run.started if run else time.time()
    status, stop = _ALLURE_STATUSES.get(summary.outcome, "broken"), start + summary.seconds
    # A scenario ends at its first step that fails.
    steps = [StepRecord(each, "passed", start, start) for each in scenario.steps[:-1]]
    steps += (StepRecord(each, status, start, stop) for each in scenario.steps[-1:])
    test = AllureTest(
        key=f"{summary.feature} {summary.name}",
        name=summary.name,
        status=status,
        group=summary.feature,
        message=summary.message,
        description="",
        start=start,
        stop=stop,
        steps=steps,
        labels={"feature": printable(summary.feature)},
    )
    if run and _verdict(scenario):
        drawn = timeline(run.parts[0].events, run.parts[0].result)
        test = replace(test, description=describe(run.result, drawn), attached=attachments(run.result, drawn))
    AllureWriter(folder, start).write(test)
