"""The gate, orders, comparisons and fixes in words, alike in every report."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from pathlib import PurePath

from kube_rehearsal.model.result import (
    BaselineStatus,
    Effect,
    Finding,
    Fix,
    Fixing,
    GateOutcome,
    Happens,
    OrderSummary,
    RehearsalWarning,
    Result,
    StrategySummary,
    Verdict,
)
from kube_rehearsal.model.wording import count, duration, listing
from kube_rehearsal.report.summaries import down_time

ORDER_HEADINGS = ("Seed", "Verdict", "Findings", "Duration", "Order")
STRATEGY_HEADINGS = ("Strategy", "Verdict", "Duration", "Extra nodes", "Moves", "Findings")
# No fix is looked for, which does not mean that there is none.
_NOT_TRIED = (BaselineStatus.ACCEPTED, BaselineStatus.TOLERATED)
_PASSAGES = {Verdict.SAFE: GateOutcome.PASSED, Verdict.UNKNOWN: GateOutcome.UNKNOWN}


def gate_outcome_of(result: Result) -> GateOutcome:
    """What the exit status says."""
    return result.gate.outcome if result.gate else _PASSAGES.get(result.verdict, GateOutcome.FAILED)


def why_unknown(result: Result) -> str:
    """A gate may be unknown where the verdict is not, and knows which open questions are accepted."""
    return result.gate.headline if result.gate and not result.other_errors else result.headline


def further_errors(result: Result) -> tuple[str, ...]:
    """Those that neither the headline nor the list of open questions states."""
    errors = result.other_errors
    # With several orders, an error begins with its seed and the headline does not.
    is_told = errors and errors[0].split(": ", 1)[-1].rstrip(".") in result.headline
    return errors[1:] if is_told else errors


def was_measured(result: Result) -> bool:
    """Whether its duration and cost mean anything. An open question does not make them untrue."""
    return not result.other_errors and (result.verdict is not Verdict.UNKNOWN or bool(result.open_questions))


def strict_failures(result: Result) -> tuple[RehearsalWarning, ...]:
    return result.gate.warnings if result.gate and result.gate.outcome is GateOutcome.FAILED else ()


def is_new(finding: Finding) -> bool:
    return finding.standing is BaselineStatus.NEW


def new_first(findings: Iterable[Finding]) -> list[Finding]:
    return sorted(findings, key=lambda each: not is_new(each))


def by_workload(findings: Iterable[Finding]) -> dict[str, list[Finding]]:
    grouped = defaultdict(list)
    for each in findings:
        grouped[each.workload].append(each)
    return dict(grouped)


def named(finding: Finding) -> str:
    return f"{finding.effect} {finding.workload}"


def effect_of(finding: Finding) -> str:
    """Such as "outage", or "accepted outage"."""
    return finding.effect if is_new(finding) else f"{finding.standing} {finding.effect}"


def tally(findings: Iterable[Finding]) -> str:
    return ", ".join(
        f"{number} {effect}" for effect, number in Counter(each.effect for each in findings).items()
    )


def circumstances(finding: Finding, result: Result) -> list[str]:
    """For how long, of which Service, with which loss, and whether it takes bad luck."""
    orders = len(result.orders)
    told = (
        down_time(finding),
        f"at Service {finding.service}" if finding.service and finding.effect is Effect.OUTAGE else "",
        f"with {finding.loss}" if finding.loss else "",
        _how_often(finding, orders),
    )
    return list(filter(None, told))


def _how_often(finding: Finding, orders: int) -> str:
    if finding.happens is Happens.WITH_BAD_LUCK:
        return "only with bad luck"
    if finding.happens is Happens.ALWAYS:
        return "always"
    return f"in {finding.orders} of {orders} orders" if finding.orders and orders > 1 else ""


def particulars(finding: Finding) -> Iterator[tuple[str, str]]:
    """Labelled sentences."""
    yield "Cause", finding.cause
    if finding.luck:
        yield "Bad luck", f"It happens {finding.luck}."
    yield "Fix", finding.fix
    if finding.note:
        yield "Gate", finding.note
    if finding.seed is not None:
        yield "Replay", f"--seed {finding.seed}"


def fixes_for(finding: Finding, result: Result) -> list[Fix]:
    fixes = result.fixing.fixes if result.fixing else ()
    return [fix for fix in fixes if any(each.identity == finding.identity for each in fix.answers)]


def why_unfixed(finding: Finding, result: Result) -> str | None:
    if finding.standing in _NOT_TRIED:
        return None
    unfixed = result.fixing.unfixed if result.fixing else ()
    return next((each.why for each in unfixed if each.finding.identity == finding.identity), None)


def without_a_safe_fix(result: Result) -> list[str]:
    untried = {each.identity for each in result.findings if each.standing in _NOT_TRIED}
    unfixed = result.fixing.unfixed if result.fixing else ()
    return [f"{named(each.finding)}: {each.why}" for each in unfixed if each.finding.identity not in untried]


def rehearsed_for(finding: Finding, result: Result) -> Iterator[tuple[str, str]]:
    """What --fix made of one finding, as labelled sentences."""
    for fix in fixes_for(finding, result):
        yield "Rehearsed fix", f"{fix.change} It passes rehearsal, and is not applied yet."
        yield from conditions(fix)
    if why := why_unfixed(finding, result):
        yield "No safe fix", why


def conditions(fix: Fix, folder: PurePath | None = None) -> Iterator[tuple[str, str]]:
    yield from (("Assumes", each) for each in fix.assumes)
    yield from (("Beware", each) for each in fix.taken_back_by)
    if fix.files:
        yield "Patch", ", ".join(str(folder / each) if folder else each for each in fix.files)


def not_fixed_yet(result: Result, fixing: Fixing, folder: PurePath | None = None) -> str:
    """Empty if there is nothing to apply."""
    if not fixing.fixes:
        return ""
    patches = f"{folder / 'fixes' if folder else 'fixes'}/"
    return (
        f"Your cluster is NOT fixed: only a copy was changed. Its verdict stays {result.verdict} until you "
        f"apply the changes in {patches}."
    )


def order_cells(order: OrderSummary) -> list[str]:
    return [str(order.seed), order.verdict, str(order.findings), duration(order.duration_seconds), order.what]


def strategy_cells(row: StrategySummary) -> list[str]:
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
