"""Makes the warnings that a history gives, such as that a workload has no PodDisruptionBudget.

Most warnings do not change the verdict. Those of `incomplete_rehearsal` say that a part of the upgrade was
not tried, and so rule out `safe`. A warning that is the mild case of a finding is beside that in findings/,
and the warnings about the input are in input_rules/.
"""

from collections.abc import Iterator, Sequence

from kube_rehearsal.checks.analysis import Analysis
from kube_rehearsal.checks.analysis.availability import Availability
from kube_rehearsal.checks.analysis.margins import Margins, longest_recovery
from kube_rehearsal.checks.analysis.operations import operation_summaries
from kube_rehearsal.checks.analysis.service_traffic import ServiceTraffic
from kube_rehearsal.checks.analysis.time import before_began, length, within
from kube_rehearsal.checks.analysis.watched import WatchedUpgrade
from kube_rehearsal.checks.findings.blockers import how_forced_out, why_held
from kube_rehearsal.checks.findings.control_plane import api_outage
from kube_rehearsal.model.events import (
    Breached,
    DrainBegan,
    DrainBlocked,
    Event,
    HistoryGap,
    NeverStarted,
    NodeChanged,
    NodesLeftOut,
    Planned,
    PodChanged,
    Refusal,
    Untried,
)
from kube_rehearsal.model.outcomes import Remark, remark
from kube_rehearsal.model.result import ApiSummary, ClockType, OperationState
from kube_rehearsal.model.wording import count, duration, listing


def availability_warnings(analysis: Analysis, api: ApiSummary) -> Iterator[Remark]:
    """Warn of brief API failures, of PodDisruptionBudgets that select no pod, and of workloads at risk.

    Those are workloads that only just stay up, were forced off a node, or were not fully ready before.
    """
    if api.judged and api.failed and not any(api_outage(analysis.events, api)):
        failed = f"{api.failed} of {count(api.probes, 'request')} to the API server failed"
        # --strict finds this warning in a baseline by its words, so they must not change.
        why = (
            "as in a failover, or for the watch's own network"
            if analysis.watch
            else "although a member was up"
        )
        yield remark("api-down", f"{failed} over {duration(api.down_seconds)}, {why}.")
    margins = Margins(analysis.events)
    first = len(before_began(analysis.events)) if analysis.watch else None
    for avail in analysis.workloads:
        at_first = _ready_and_wanted(avail, first)
        for kind, message in _about_workload(avail, at_first, analysis.time.clock, margins.of(avail)):
            yield remark(kind, message, avail.workload.reported_as)
    yield from _idle_pdbs(analysis.workloads)


def _ready_and_wanted(avail: Availability, first: int | None) -> tuple[int, int]:
    """Return the ready pods and the replicas that a workload began with.

    `first` is the position at which a watch began, since an autoscaler may have changed both afterwards.
    """
    if first is None:
        return avail.before, avail.desired or 0
    wanted = [size or 0 for position, size in avail.sizes.items() if position < first]
    return (avail.counts[0].ready, wanted[-1]) if wanted else (0, 0)


def _about_workload(
    avail: Availability, at_first: tuple[int, int], clock: ClockType, margin: float | None
) -> Iterator[tuple[str, str]]:
    """Yield the kind and the message of each warning about one workload's availability.

    `margin` is the time within which its pods must start for it to stay up, from `Margins.of`.
    """
    workload = avail.workload
    if avail.forced and not avail.outages:
        first = next(iter(avail.forced.values()))
        times = f", {len(avail.forced)} times in all" if len(avail.forced) > 1 else ""
        yield "forced", f"{why_held(first, None).cause}. On {first.node}, {how_forced_out(first)}{times}."
    if not workload.must_stay_up:
        return
    ready, wanted = at_first
    if ready < wanted:
        yield "not-ready-before", f"It has only {ready} of {count(wanted, 'replica')} ready to begin with."
    if avail.outages:
        return
    if dips := [each for each in avail.counts if each.ready * 2 < each.peak_ready]:
        deepest = min(dips, key=lambda each: each.ready / each.peak_ready)
        yield "lost-over-half", f"It drops to {deepest.ready} of {count(deepest.peak_ready, 'ready pod')}."
    if not (avail.moves and avail.before > 1 and avail.survey):
        return
    lack = (
        "No PodDisruptionBudget keeps enough of its pods"
        if avail.survey.budgets
        else "It has no PodDisruptionBudget"
    )
    if margin:
        took = f"It took {duration(longest_recovery(avail))} here."
        yield "no-budget", f"{lack}, and it stays up only if it starts within {margin:.0f} s. {took}"
    elif not avail.survey.budgets:
        speed = "modelled" if clock is ClockType.MODELLED else "they did here"
        yield "no-budget", f"{lack}, and stays up only if its pods start as fast as {speed}."


def _idle_pdbs(workloads: Sequence[Availability]) -> Iterator[Remark]:
    idle = {
        f"{avail.workload.key.partition('/')[0]}/{budget.name}": budget
        for avail in workloads
        if avail.survey
        for budget in avail.survey.idle_budgets
    }
    for key, budget in idle.items():
        why = "it has no selector" if budget.selector == "nothing" else f"no pod has {budget.selector}"
        yield remark("idle-budget", f"PodDisruptionBudget {key} protects nothing: {why}.")


def dead_endpoints(analysis: Analysis) -> Iterator[Remark]:
    """Warn of the Services that stay up, but keep sending to a failed node until Kubernetes notices.

    With real nodes no warning is needed, since the real requests show what is lost.
    """
    unnoticed: set[str] = set()
    serving: set[str] = set()
    hit = set()
    for event in analysis.events:
        if isinstance(event, NodeChanged):
            (unnoticed.add if event.failure and event.ready else unnoticed.discard)(event.node)
        elif isinstance(event, PodChanged):
            if event.uid in serving and event.node in unnoticed:
                hit.add(event.workload)
            (serving.add if event.ready else serving.discard)(event.uid)
    still_up = (each for each in analysis.workloads if each.workload in hit and not each.outages)
    services = [service for each in still_up for service in each.services]
    if services and analysis.time.clock is ClockType.MODELLED:
        yield remark(
            "dead-endpoints",
            f"Until Kubernetes notices the loss, some requests to {listing(services)} still go to pods that "
            "are down. Clients need to retry.",
        )


def incomplete_rehearsal(analysis: Analysis) -> Iterator[Remark]:
    """Warn of each part of the upgrade that was not tried or not observed."""
    untried = (*_untried(analysis), *_untried_traffic(analysis), *_failures_that_never_came(analysis.events))
    yield from (remark("untried", each) for each in untried)
    for breach in (each for each in analysis.events if isinstance(each, Breached)):
        after = duration(breach.at - analysis.time.began)
        yield remark("unfinished", f"it was stopped after {after}, when this no longer held: {breach.claim}")
    if left := _nodes_left_out(analysis.events):
        yield remark(
            "unfinished",
            f"only a part of it was rehearsed, since no step upgraded or drained {listing(left)}",
        )
    for what, state in {each.what: each.state for each in operation_summaries(analysis.events)}.items():
        if state in (OperationState.INTERRUPTED, OperationState.ROLLED_BACK):
            yield remark("unfinished", f"{what} was {state}, so it was not tried to its end")
    # A watch may run for hours before and after its upgrade.
    span = analysis.watch and analysis.watch.span
    if stalls := within(analysis.time.stalls, *span) if span else analysis.time.stalls:
        yield remark(
            "stalled",
            f"the prober stalled for {duration(length(stalls))}, in which requests may have failed "
            "unseen; run it again on a less busy machine",
        )
    for each in _bare_pod_blockers(analysis):
        message = f"Until this bare pod is deleted, the other pods on {each.node} cannot be tried."
        yield remark("undrained", message, each.workload.reported_as)


def not_rehearsed(analysis: Analysis) -> Iterator[str]:
    """Yield the lines under "not rehearsed" for nodes that were not drained and Services that were not up."""
    if undrained := [each.node for each in _bare_pod_blockers(analysis)]:
        yield f"No pod was moved off {listing(undrained)}, which kubectl refuses to drain."
    if not analysis.watch:
        yield from (f"{_not_up(traffic)}." for traffic in analysis.services if traffic.since is None)


def _nodes_left_out(events: Sequence[Event]) -> list[str]:
    """Return the nodes that a step on single nodes left out, and that no later step has reached."""
    versions: dict[str, str] = {}
    left: set[str] = set()
    for event in events:
        if isinstance(event, NodesLeftOut):
            left.update(event.nodes)
        elif isinstance(event, DrainBegan):
            left.discard(event.node)
        elif isinstance(event, NodeChanged):
            if event.gone or versions.get(event.node) != event.version:
                left.discard(event.node)
            versions[event.node] = event.version
    return sorted(left)


def _bare_pod_blockers(analysis: Analysis) -> list[DrainBlocked]:
    """Return the bare pods that kept a rehearsal from trying their nodes. A watch has no part to try."""
    events = () if analysis.watch else analysis.events
    return [it for it in events if isinstance(it, DrainBlocked) and it.refusal is Refusal.NO_CONTROLLER]


def _untried(analysis: Analysis) -> Iterator[str]:
    for position, event in enumerate(analysis.events):
        if isinstance(event, Untried):
            yield event.reason
        elif isinstance(event, NeverStarted) and event.workload.kind != "Placeholder":
            held = analysis.pending.at(position, [event.workload])
            why = f": {held.cause}" if held else ""
            how, what = (" in full", "all of it") if event.in_part else ("", "it")
            yield f"{event.workload.key} did not start{how}, so the upgrade was not tried on {what}{why}"
    # A rehearsal that broke off may not have got as far as loading the input's pods.
    broke_off = any(isinstance(event, HistoryGap) for event in analysis.events)
    if not (broke_off or any(each.pods or each.peak_ready or each.outages for each in analysis.workloads)):
        yield "the cluster has no pods, so there was nothing to disrupt; add or render its workloads"


def _untried_traffic(analysis: Analysis) -> Iterator[str]:
    for traffic in analysis.services:
        if analysis.watch and (late := _answered_late(traffic, analysis.watch)):
            yield late
        elif traffic.since is None and any(avail.before for avail in traffic.behind):
            yield f"{_not_up(traffic)}, although it had ready pods"
        elif traffic.since is not None and not traffic.requests and analysis.time.ended > traffic.since:
            yield f"no request was sent to Service {traffic.service} during the upgrade"
        # Nothing can be read back from a workload that stays down, and that has a finding already.
        if traffic.writes.unverified and not any(each.is_down or each.is_stranded for each in traffic.behind):
            writes = count(traffic.writes.unverified, "write")
            yield f"{writes} to Service {traffic.service} could not be read back"


def _answered_late(traffic: ServiceTraffic, watch: WatchedUpgrade) -> str:
    """Say that a --probe failed from the start until the upgrade had begun, or return "" if it did not."""
    probe = f"--probe {traffic.service} ({traffic.probed.request}: {traffic.last_error or 'no request'})"
    if traffic.since is None:
        return f"{probe} never answered, so its requests could not be judged"
    if traffic.last_error and watch.span and traffic.since > watch.span[0]:
        return f"{probe} answered only after the upgrade had begun, so its requests were judged only in part"
    return ""


def _not_up(traffic: ServiceTraffic) -> str:
    why = f" ({traffic.probed.request}: {traffic.last_error})" if traffic.last_error else ""
    return f"Service {traffic.service} answered no request to begin with{why}, so its traffic was not judged"


def _failures_that_never_came(events: Sequence[Event]) -> Iterator[str]:
    planned = [event for event in events if isinstance(event, Planned)]
    for what in dict.fromkeys(each.what for each in planned):
        if sum(-1 if each.has_come else 1 for each in planned if each.what == what):
            yield f"the moment for this failure never came: {what}"
