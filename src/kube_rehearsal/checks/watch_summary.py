"""Makes what only a watched upgrade has: `Result.watch`, and the warnings about holds and unseen time."""

from collections import defaultdict
from collections.abc import Iterator

from kube_rehearsal.checks.analysis import Analysis
from kube_rehearsal.checks.analysis.pending_reasons import short
from kube_rehearsal.checks.analysis.time import length, merged
from kube_rehearsal.checks.analysis.versions import is_on
from kube_rehearsal.checks.analysis.watched import HeldDrain, WatchedUpgrade
from kube_rehearsal.checks.findings.blockers import how_long_held, inferred_note, why_held
from kube_rehearsal.checks.findings.end_state import end_checks, left_behind
from kube_rehearsal.checks.findings.stranded import jobs_in_doubt
from kube_rehearsal.checks.past_tense import in_the_past
from kube_rehearsal.model.events import PreflightChecked
from kube_rehearsal.model.outcomes import Remark, remark
from kube_rehearsal.model.watching import DrainHold, HoldEnding, NodeLog, UnseenTime, WatchSummary
from kube_rehearsal.model.wording import count, duration, listing
from kube_rehearsal.providers import VIRTUAL_GROUP

# Any drain waits for replacements to start. A longer wait than this is worth a warning.
_LONG_HOLD_SECONDS = 120


def watch_summary(analysis: Analysis, watch: WatchedUpgrade) -> WatchSummary:
    checked = [each for each in analysis.events if isinstance(each, PreflightChecked)]
    logs = (each for each in watch.logs.values() if each.group != VIRTUAL_GROUP)
    return WatchSummary(
        watch.watching.context,
        ended_by=watch.ended_by,
        watched_seconds=watch.end,
        unseen_seconds=length(merged((each.at, each.at + each.seconds) for each in watch.unseen)),
        concerns=checked[-1].concerns if checked else (),
        end_checks=end_checks(analysis, watch),
        started=watch.watching.started,
        upgrade_began=watch.span[0] if watch.span else None,
        saw_upgrade=watch.saw_upgrade,
        is_finished=watch.is_finished,
        unseen=tuple(UnseenTime(each.at, each.seconds, each.reason) for each in watch.unseen),
        holds=tuple(_summed_up(each, analysis) for each in watch.holds if _is_notable(each)),
        nodes=tuple(sorted(logs, key=_first_step)),
    )


def watch_remarks(analysis: Analysis, watch: WatchedUpgrade) -> Iterator[Remark]:
    """Report what the watch did not see, how the upgrade left the cluster, and what held its drains."""
    if watch.breaks or watch.ended_by is None:
        why = next(iter(watch.breaks), "its history stops without an end")
        yield remark("unfinished", f"the watch broke off: {why}")
    yield from _unseen(analysis, watch)
    yield from jobs_in_doubt(analysis, watch)
    yield from left_behind(analysis, watch)
    yield from _passing_holds(analysis, watch)
    yield from _late_start(watch)
    yield from _not_replaced(analysis, watch)
    for avail in analysis.workloads:
        if crashes := len(avail.crashes):
            message = (
                "It had pods that were failing anyway, and that stopped soon after they got ready "
                f"{'once' if crashes == 1 else f'{crashes} times'}. They do not count as ready."
            )
            yield remark("not-ready-before", message, avail.workload.reported_as)


def _unseen(analysis: Analysis, watch: WatchedUpgrade) -> Iterator[Remark]:
    for gap in (each for each in watch.unseen if each.is_open_ended):
        yield remark("unseen", f"the last {duration(gap.seconds)} of the watch were not seen: {gap.reason}")
    for avail in analysis.workloads:
        if (gaps := [each for each in avail.doubts if not each.is_open_ended]) and not avail.outages:
            stayed = min(dict(each.stayed_ready)[avail.workload] for each in gaps)
            known = f"{f'only {stayed}' if stayed else 'none'} of its pods {'are' if stayed > 1 else 'is'}"
            message = (
                f"{avail.workload.key} may have been down in {duration(sum(it.seconds for it in gaps))} that "
                f"the watch did not see, as {known} known to have stayed ready"
            )
            yield remark("unseen", message, avail.workload.reported_as)
    for service, doubt in analysis.service_doubts.items():
        if not any(each.is_service_outage for each in analysis.empty_periods.get(service, ())):
            message = (
                f"{doubt.workload.key} may have left Service {service} without a ready endpoint in "
                f"{duration(doubt.seconds)} that the watch did not see"
            )
            yield remark("unseen", message, doubt.workload.reported_as)


def _passing_holds(analysis: Analysis, watch: WatchedUpgrade) -> Iterator[Remark]:
    """Warn of each workload that held drains without blocking them. One that was forced out has its own."""
    by_workload = defaultdict(list)
    for hold in filter(_is_notable, watch.holds):
        if not hold.is_blocker and hold.ending is not HoldEnding.FORCED:
            by_workload[hold.held.workload.reported_as].append(hold)
    for workload, holds in by_workload.items():
        longest = max(holds, key=lambda each: each.seconds)
        others = f" It also held {count(len(holds) - 1, 'other drain')}." if holds[1:] else ""
        message = f"{how_long_held(longest)} {_cause(longest, analysis)}{others}{inferred_note(longest.held)}"
        yield remark("drain-held", message, workload)


def _late_start(watch: WatchedUpgrade) -> Iterator[Remark]:
    """Rule out `safe` if a drain came before the watch, since any workload may have been down then."""
    first, cordoned = watch.roll.first.values(), watch.cordoned_earlier
    done = 0 if watch.began_on_target else sum(is_on(each.version, watch.target) for each in first)
    if watch.saw_upgrade and (done or cordoned):
        some = f"{done} of {count(len(first), 'node')}" if done else listing(cordoned, 4)
        were = "was" if (done or len(cordoned)) == 1 else "were"
        state = f"on {watch.target}" if done else "cordoned"
        yield remark(
            "began-late", f"the watch missed the start of the upgrade, as {some} {were} {state} already"
        )


def _not_replaced(analysis: Analysis, watch: WatchedUpgrade) -> Iterator[Remark]:
    """Rule out `safe` where there is no replica count to tell an outage from a scale-down."""
    for avail in (each for each in analysis.workloads if each.desired is None):
        if pods := [
            short(each.pod) for each in avail.not_replaced if watch.span and each.at >= watch.span[0]
        ]:
            message = (
                f"{avail.workload.key} was either scaled down or had an outage, as {listing(pods, 3)} "
                f"{'were' if pods[1:] else 'was'} deleted and not replaced, and its owner shows no "
                "replica count"
            )
            yield remark("not-replaced", message, avail.workload.reported_as)


def _is_notable(hold: HeldDrain) -> bool:
    return hold.was_stuck or hold.seconds >= _LONG_HOLD_SECONDS


def _cause(hold: HeldDrain, analysis: Analysis) -> str:
    return in_the_past(f"{why_held(hold.held, analysis.pending, hold.position).cause}.")


def _summed_up(hold: HeldDrain, analysis: Analysis) -> DrainHold:
    held = hold.held
    return DrainHold(
        held.workload.reported_as,
        held.pod,
        held.node,
        hold.start,
        hold.seconds,
        hold.ending,
        hold.is_blocker,
        _cause(hold, analysis),
    )


def _first_step(log: NodeLog) -> tuple[float, str]:
    steps = (log.joined, log.cordoned, log.in_service, log.removed)
    return min((each for each in steps if each is not None), default=float("inf")), log.node
