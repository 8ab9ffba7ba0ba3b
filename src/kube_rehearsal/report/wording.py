"""Words the parts of a result that several reports show, so that they all say the same.

It covers the gate, findings, fixes, table rows, durations, traffic and scenario outcomes. Everything here is
plain text, which each report escapes and lays out in its own way.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from pathlib import PurePath
from typing import TypeVar

from kube_rehearsal.history.record import ScenarioOutcome, ScenarioRecord
from kube_rehearsal.model.outcomes import OUTCOMES, Outcome
from kube_rehearsal.model.result import (
    NOT_ASKED_FOR,
    BaselineStatus,
    ClockType,
    Effect,
    Finding,
    Fix,
    Fixing,
    GateOutcome,
    Happens,
    LossSummary,
    OpenQuestion,
    RehearsalWarning,
    Result,
    StrategySummary,
    TrafficSummary,
    Tried,
    Verdict,
)
from kube_rehearsal.model.wording import count, duration, listing

FIXED_HEADING = "Fixed since the baseline"
ATTENTION_HEADING = "Needs attention"
SCENARIOS_TITLE = "Upgrade rehearsals"
# This is the reason that a skipped @traffic scenario gives.
NEEDS_KIND = "needs --engine kind"
_ORDER_HEADINGS = ("Seed", "Verdict", "Findings", "Duration", "Order")
_STRATEGY_HEADINGS = ("Strategy", "Verdict", "Duration", "Extra nodes", "Moves", "Findings")
NOT_ASKED_HEADING = "No fix was asked for"
# --fix skips such findings, so it cannot say that they have no fix.
_NOT_TRIED = (BaselineStatus.ACCEPTED, BaselineStatus.TOLERATED)
_OUTCOMES_WITHOUT_A_GATE = {Verdict.SAFE: GateOutcome.PASSED, Verdict.UNKNOWN: GateOutcome.UNKNOWN}
# A table is its headings and its rows.
Table = tuple[Sequence[str], Sequence[Sequence[str]]]
_Item = TypeVar("_Item", Finding, OpenQuestion)
_MOST_SERVICES = 8
LOSS_HEADINGS = ("Loss", "Verdict", "Down, and for how long", "Never comes back by itself", "Also")


def gate_outcome_of(result: Result) -> GateOutcome:
    """Return the outcome that decides the exit status. Without a gate, it follows from the verdict."""
    return (
        result.gate.outcome
        if result.gate
        else _OUTCOMES_WITHOUT_A_GATE.get(result.verdict, GateOutcome.FAILED)
    )


def run_noun(result: Result) -> str:
    """Return what the result comes from: a "rehearsal" or a "watch"."""
    return "watch" if result.watch else "rehearsal"


def not_covered_heading(result: Result) -> str:
    """Return the heading of `Result.not_rehearsed`."""
    return "Not watched" if result.watch else "Not rehearsed"


def why_unknown(result: Result) -> str:
    """Return the sentence that says why a run could not be judged.

    It is the result's headline if the rehearsal itself had errors, or there is no gate. Otherwise it is the
    gate's headline: the gate knows which open questions are accepted, and its outcome may be unknown where
    the verdict is not.
    """
    return result.gate.headline if result.gate and not result.other_errors else result.headline


def further_errors(result: Result) -> tuple[str, ...]:
    """Return the errors that neither the headline nor the list of open questions states."""
    errors = result.other_errors
    # With several orders, an error begins with its seed and the headline does not.
    is_in_headline = errors and errors[0].split(": ", 1)[-1].rstrip(".") in result.headline
    return errors[1:] if is_in_headline else errors


def was_measured(result: Result) -> bool:
    """Return whether the result's duration, extra nodes and pod moves can be trusted.

    They cannot if the rehearsal had errors, or the verdict is unknown for another reason than open questions.
    """
    return not result.other_errors and (result.verdict is not Verdict.UNKNOWN or bool(result.open_questions))


def shortfalls(result: Result) -> list[str]:
    """Return a clause for each part of the upgrade that was not tried or not observed.

    A finding decides the verdict in spite of these, so the verdict alone does not show them.
    """
    return [each.message for each in result.warnings if OUTCOMES.get(each.kind) is Outcome.INCOMPLETE]


def was_complete(result: Result) -> bool:
    """Return whether the upgrade was rehearsed to its end, and on the whole cluster."""
    is_partial = result.verdict is Verdict.BLOCKED or result.focus or shortfalls(result)
    return was_measured(result) and not is_partial


def groups_left_out(result: Result) -> str:
    """Say which node groups keep old nodes when the steps end, as with --only, or return "" if none does."""
    tried = result.coverage.items() if result.operations else ()
    names = [
        it.partition("/")[2] for it, how in tried if it.startswith("nodegroup/") and how is not Tried.FULLY
    ]
    return f"That leaves out the upgrade of nodes in {listing(names)}." if names else ""


def strict_failures(result: Result) -> tuple[RehearsalWarning, ...]:
    """Return the warnings that fail the gate under --strict."""
    return result.gate.warnings if result.gate and result.gate.outcome is GateOutcome.FAILED else ()


def is_new(finding: Finding) -> bool:
    return finding.standing is BaselineStatus.NEW


def new_first(findings: Iterable[Finding]) -> list[Finding]:
    return sorted(findings, key=lambda each: not is_new(each))


def by_workload(items: Iterable[_Item]) -> dict[str, list[_Item]]:
    grouped = defaultdict(list)
    for each in items:
        grouped[each.workload].append(each)
    return dict(grouped)


def named(finding: Finding) -> str:
    return f"{finding.effect} {finding.workload}"


def effect_of(finding: Finding) -> str:
    """Return the effect with any baseline status, such as "outage" or "accepted outage"."""
    return finding.effect if is_new(finding) else f"{finding.standing} {finding.effect}"


def tally(findings: Iterable[Finding]) -> str:
    """Count the findings by effect, as in "2 outage, 1 blocked"."""
    return ", ".join(
        f"{number} {effect}" for effect, number in Counter(each.effect for each in findings).items()
    )


def circumstances(finding: Finding, result: Result) -> list[str]:
    """Return phrases that qualify a finding: its downtime, its Service, its loss, and how often it occurs."""
    orders = len(result.orders)
    phrases = (
        down_time(finding),
        f"at Service {finding.service}" if finding.service and finding.effect is Effect.OUTAGE else "",
        f"with {finding.loss}" if finding.loss else "",
        _how_often(finding, orders),
    )
    return list(filter(None, phrases))


def one_line(finding: Finding, result: Result) -> str:
    """Sum up a finding, as in "accepted outage, down 23 s, always"."""
    return ", ".join([effect_of(finding), *circumstances(finding, result)])


def as_lines(sentences: Iterable[tuple[str, str]]) -> str:
    """Join labels and their texts as plain text, one on each line."""
    return "\n".join(f"{label}: {text}" for label, text in sentences)


def _how_often(finding: Finding, orders: int) -> str:
    if finding.happens is Happens.WITH_BAD_LUCK:
        return "only in an unfavourable order"
    if finding.happens is Happens.ALWAYS:
        return "always"
    return f"in {finding.orders} of {orders} orders" if finding.orders and orders > 1 else ""


def particulars(finding: Finding) -> Iterator[tuple[str, str]]:
    """Yield a finding's cause, fix and other details, each as a label and a text."""
    yield "Cause", finding.cause
    if finding.luck:
        yield "Order", f"It happens {finding.luck}."
    yield "Fix", finding.fix
    if finding.note:
        yield "Gate", finding.note
    if finding.seed is not None:
        yield "Replay", f"--seed {finding.seed}"


def without_a_safe_fix(result: Result) -> list[str]:
    """Return a line for each finding that --fix could not remove, with the reason.

    Accepted and tolerated findings are left out, since --fix does not try them, and so are those that were
    not asked for.
    """
    untried = {each.identity for each in result.findings if each.standing in _NOT_TRIED}
    unfixed = result.fixing.unfixed if result.fixing else ()
    tried = (
        each for each in unfixed if each.finding.identity not in untried and NOT_ASKED_FOR not in each.why
    )
    return [f"{named(each.finding)}: {each.why}" for each in tried]


def not_asked_for(result: Result) -> list[str]:
    """Name each finding that --fix-only or --fix-namespace left out."""
    unfixed = result.fixing.unfixed if result.fixing else ()
    return [named(each.finding) for each in unfixed if NOT_ASKED_FOR in each.why]


def rehearsed_for(finding: Finding, result: Result) -> Iterator[tuple[str, str]]:
    """Yield the fixes that passed rehearsal for a finding, or why there is none, as labels and texts."""
    for fix in _fixes_for(finding, result):
        yield "Rehearsed fix", f"{fix.change} It passes rehearsal, and is not applied yet."
        yield from _conditions(fix)
    if why := _why_unfixed(finding, result):
        yield "No fix tried" if NOT_ASKED_FOR in why else "No safe fix", why


def _fixes_for(finding: Finding, result: Result) -> list[Fix]:
    fixes = result.fixing.fixes if result.fixing else ()
    return [fix for fix in fixes if any(each.identity == finding.identity for each in fix.answers)]


def _why_unfixed(finding: Finding, result: Result) -> str | None:
    if finding.standing in _NOT_TRIED:
        return None
    unfixed = result.fixing.unfixed if result.fixing else ()
    return next((each.why for each in unfixed if each.finding.identity == finding.identity), None)


def fix_particulars(fix: Fix, folder: PurePath | None = None) -> list[tuple[str, str]]:
    """Return what a fix removes and assumes, what may undo it, and its patches, as labels and texts."""
    return [("Removes", listing(map(named, fix.answers))), *_conditions(fix, folder)]


def _conditions(fix: Fix, folder: PurePath | None = None) -> Iterator[tuple[str, str]]:
    """Yield what a fix assumes, what may undo it and where its patches are, each as a label and a text."""
    yield from (("Assumes", each) for each in fix.assumes)
    yield from (("Beware", each) for each in fix.taken_back_by)
    if fix.undo:
        yield "Undo", fix.undo
    yield from (("Diff", each) for each in fix.in_diff)
    if fix.not_in_diff:
        yield "No diff", fix.not_in_diff
    if fix.files:
        yield "Patch", ", ".join(str(folder / each) if folder else each for each in fix.files)


def not_fixed_yet(result: Result, folder: PurePath | None = None) -> str:
    """Return the reminder that only a copy was fixed, or "" if there is no fix to apply."""
    if not (result.fixing and result.fixing.fixes):
        return ""
    patches = f"{folder / 'fixes' if folder else 'fixes'}/"
    return (
        f"Your cluster is NOT fixed: only a copy was changed. Its verdict stays {result.verdict} until you "
        f"apply the changes in {patches}.{_about_the_diff(result.fixing, folder)}"
    )


def _about_the_diff(fixing: Fixing, folder: PurePath | None) -> str:
    if not fixing.diff:
        return ""
    diff, others = folder / fixing.diff if folder else fixing.diff, sum(not it.in_diff for it in fixing.fixes)
    if not others:
        return f" {diff} makes them all in your repository."
    return (
        f" {diff} makes {len(fixing.fixes) - others} of the {len(fixing.fixes)} in your repository. It was "
        "rehearsed only together with the rest, so make those too."
    )


def order_table(result: Result) -> Table:
    """Return a table with a row for each seed that was rehearsed."""
    return _ORDER_HEADINGS, [
        [str(each.seed), each.verdict, str(each.findings), duration(each.duration_seconds), each.what]
        for each in result.orders
    ]


def strategy_table(result: Result) -> Table:
    """Return a table with a row for each strategy that --compare rehearsed."""
    return _STRATEGY_HEADINGS, list(map(_strategy_cells, result.comparison))


def strategy_notes(result: Result) -> list[str]:
    """Say how to ask for each row of --compare that --strategy alone does not give."""
    return [f"With {each.strategy}: {each.how}" for each in result.comparison if each.how]


def _strategy_cells(row: StrategySummary) -> list[str]:
    if row.verdict is None or (row.verdict is Verdict.UNKNOWN and (row.remark or not row.open_questions)):
        return [row.strategy, row.verdict or "not possible", "", "", "", row.remark or ""]
    found = listing(map(named, row.findings), most=3)
    if len(row.findings) > 3:
        found = f"{count(len(row.findings), 'finding')}: {found}"
    asked = count(len(row.open_questions), "open question") if row.open_questions else ""
    return [
        row.strategy,
        str(row.verdict),
        # A blocked upgrade does not end, so it must not look like the quick one.
        "does not finish" if row.verdict is Verdict.BLOCKED else duration(row.duration_seconds),
        str(row.extra_nodes),
        str(row.moves),
        "; ".join(filter(None, (found, asked))) or "none",
    ]


def time_taken(result: Result) -> str:
    total, skipped = result.duration_seconds, result.skipped_seconds
    if result.clock is ClockType.MIXED:
        parts = f"{duration(total - skipped)} on the wall clock, plus {duration(skipped)} of modelled waits"
        return f"{duration(total)} ({parts})"
    return f"{duration(total)} ({result.clock.label})"


def down_time(finding: Finding) -> str:
    """Return a phrase such as "down 23 s", or "" for a finding that has no duration."""
    if finding.down_seconds is None:
        return ""
    if finding.for_good:
        return "stays down"
    if finding.still_down:
        return f"still down after {duration(finding.down_seconds)}"
    if finding.unseen_seconds:
        return (
            f"down {_how_long(finding.down_seconds)}, give or take {duration(finding.unseen_seconds)} unseen"
        )
    return f"down {_how_long(finding.down_seconds)}"


def loss_cells(loss: LossSummary) -> list[str]:
    others = (
        ("data lost", loss.data_lost),
        ("split brain", loss.split_brain),
        ("dropped requests", loss.dropped_requests),
    )
    return [
        loss.loss.removeprefix("the "),
        loss.verdict.value,
        listing((f"{name} ({_how_long(seconds)})" for name, seconds in loss.down.items()), most=12),
        listing(loss.never_back, most=12),
        "; ".join(f"{what}: {listing(names)}" for what, names in others if names),
    ]


def _how_long(seconds: float) -> str:
    """Return an outage's length, such as "23 s", or "for an instant" if it took no time.

    Such an outage still counts, and "0 s" would read as no outage.
    """
    return duration(seconds) if seconds else "for an instant"


def cost(result: Result) -> str:
    """Say how many extra nodes and pod moves the upgrade takes, for quotas and maintenance notices."""
    needs = f"up to {count(result.extra_nodes, 'extra node')}" if result.extra_nodes else "no extra node"
    moves = sum(each.moves for each in result.workloads)
    return f"It needs {needs}, and {count(moves, 'pod move') if moves else 'no pod move'}."


def traffic_lines(result: Result) -> list[str]:
    """Return a line for each Service. If there are many, the healthy ones share one line."""
    if len(result.traffic) <= _MOST_SERVICES:
        return [traffic_line(each) for each in result.traffic]
    lines = [traffic_line(each) for each in result.traffic if is_troubled(each)]
    if good := [each for each in result.traffic if not is_troubled(each)]:
        services = count(len(good), "other Service" if lines else "Service")
        lines.append(f"{services}: {count(sum(each.requests for each in good), 'request')}, none failed")
    return lines


def traffic_line(summary: TrafficSummary) -> str:
    return f"{summary.service}: {traffic_outcome(summary)}"


def traffic_outcome(summary: TrafficSummary) -> str:
    return "; ".join(_traffic_phrases(summary))


def is_troubled(summary: TrafficSummary) -> bool:
    """Return whether a Service failed a request, may have lost a write, or was down from the start."""
    return bool(not summary.judged or summary.failed or summary.writes_lost or summary.writes_unverified)


def writes_summary(summary: TrafficSummary) -> str:
    """Say what became of a Service's acknowledged writes, or return "" if it had none."""
    counts = ((summary.writes_lost, "lost"), (summary.writes_unverified, "not read back"))
    outcome = ", ".join(f"{number} {what}" for number, what in counts if number) or "all read back"
    return f"{count(summary.writes_acknowledged, 'write')}, {outcome}" if summary.writes_acknowledged else ""


def _traffic_phrases(summary: TrafficSummary) -> Iterator[str]:
    sent = count(summary.requests, "request")
    if not summary.judged:
        yield "not up to begin with"
    elif summary.failed:
        yield f"{summary.failed} of {sent} failed, longest gap {duration(summary.longest_gap_seconds)}"
    else:
        yield f"{sent}, none failed"
    if summary.unknown_seconds:
        yield f"{duration(summary.unknown_seconds)} unknown"
    if summary.writes_acknowledged:
        yield writes_summary(summary)


def outcome_of(scenarios: Sequence[ScenarioRecord]) -> ScenarioOutcome:
    """Return the outcome of a whole `rehearse run`, which is the worst of its scenarios' outcomes."""
    return min(
        (each.summary.outcome for each in scenarios), key=outcome_rank, default=ScenarioOutcome.UNKNOWN
    )


def tally_of(scenarios: Sequence[ScenarioRecord]) -> str:
    """Say how many scenarios had each outcome, as in "1 scenario failed, 4 scenarios passed"."""
    outcomes = Counter(sorted((each.summary.outcome for each in scenarios), key=outcome_rank))
    tally = ", ".join(f"{count(number, 'scenario')} {outcome}" for outcome, number in outcomes.items())
    needing_kind = sum(each.summary.message == NEEDS_KIND for each in scenarios)
    return f"{tally} ({needing_kind} tagged @traffic, which {NEEDS_KIND})." if needing_kind else f"{tally}."


def outcome_rank(outcome: ScenarioOutcome) -> int:
    """Return a sort key that puts the worst outcome first."""
    return list(ScenarioOutcome).index(outcome)


def shown_verdict(scenario: ScenarioRecord) -> str:
    """Return the verdict to show beside a scenario's outcome, or "" if there is none to show.

    There is none if no time passed in its rehearsal. Nor is "safe" shown for a scenario that did not pass,
    since it may have stopped before anything went wrong.
    """
    if not (scenario.run and scenario.run.result.duration_seconds):
        return ""
    if scenario.run.result.verdict is not Verdict.SAFE:
        return scenario.run.result.verdict
    if scenario.summary.outcome is not ScenarioOutcome.PASSED:
        return ""
    return "safe" if scenario.run.facts.was_searched else "safe in the one order that was tried"
