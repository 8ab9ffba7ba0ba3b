"""Reports the workloads that go down or lose their quorum, and the Services that lose every endpoint.

analysis/availability.py finds a workload's outages, and analysis/outage_causes.py says how each began. This
module adds why the workload stayed down, and ranks the findings.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace

from kube_rehearsal.checks.analysis import Analysis
from kube_rehearsal.checks.analysis.availability import Availability, Outage
from kube_rehearsal.checks.analysis.empty_services import EmptyPeriod
from kube_rehearsal.checks.analysis.outage_causes import explain_outage, is_apart_from_drains
from kube_rehearsal.checks.analysis.pending_reasons import short
from kube_rehearsal.checks.analysis.time import length, within
from kube_rehearsal.checks.analysis.watched import WatchedUpgrade
from kube_rehearsal.checks.findings.blockers import how_forced_out, why_held
from kube_rehearsal.checks.findings.dropped_requests import failed_in_outages, failed_while_empty
from kube_rehearsal.checks.findings.stranded import MATCH_THE_DAEMON_SET, stranded_workload
from kube_rehearsal.model.annotations import FAILOVER
from kube_rehearsal.model.events import (
    ForcedOut,
    Refusal,
    WhenEmpty,
)
from kube_rehearsal.model.outcomes import Reason, Remark, remark
from kube_rehearsal.model.result import Effect, Finding
from kube_rehearsal.model.wording import count, duration


def outages_and_stranded(analysis: Analysis) -> list[Finding]:
    """Report the workloads that go down or end with fewer ready pods, the most visible first.

    Outages behind an Ingress or a load balancer come first, and then those behind a Service. Within each, a
    stranded workload comes first, and then the longest outage.
    """
    same_name = Counter(avail.workload.reported_as for avail in analysis.workloads)
    ranked = []
    for avail in analysis.workloads:
        workload, survey, found = avail.workload, avail.survey, []
        is_stranded = analysis.is_stranded(avail)
        if avail.outages:
            reach = 0 if survey and survey.exposed_by else 1 if avail.services else 2
            outage = _outage_finding(avail, analysis)
            found += [(reach, replace(outage, effect=effect)) for effect in _outage_effects(avail)]
        if is_stranded:
            found.append((2, stranded_workload(avail, analysis.pending)))
        for reach, finding in found:
            if same_name[workload.reported_as] > 1 or workload.key != workload.reported_as:
                finding = replace(finding, cause=f"{workload.kind} {short(workload.key)}: {finding.cause}")
            ranked.append(((reach, not is_stranded, -(finding.down_seconds or 0), finding.workload), finding))
    return [finding for _, finding in sorted(ranked, key=lambda each: each[0])]


def _outage_effects(avail: Availability) -> list[Effect]:
    """Return the effects to report for a workload that went down: an outage, a loss of quorum, or both."""
    if not avail.quorum or avail.lowest >= avail.quorum:
        return [Effect.OUTAGE]
    return [Effect.QUORUM_LOSS, *([Effect.OUTAGE] if avail.lowest < avail.min_ready else [])]


def _outage_finding(avail: Availability, analysis: Analysis) -> Finding:
    """Make one finding for all of a workload's outages. The cause and the fix are those of the worst."""
    worst = max(avail.outages, key=lambda each: (each.last is None, each.end - each.start))
    if forced := avail.forced.get(worst.losses[-1].pod.uid):
        how = _forced_out(forced, why_held(forced, analysis.pending, worst.first))
    else:
        how = explain_outage(avail.as_sized_at(worst.first), worst)
    if worst.last is not None:
        held = analysis.pending.longest(worst.first, worst.last, avail.workload)
        aftermath = f" It stays down longer, because {held.cause}." if held else ""
        fixes = [how.fix, *([held.fix] if held and held.fix else [])]
    elif analysis.settled:
        held = analysis.pending.at(None, [avail.workload])
        aftermath = f" It does not come back: {held.cause}." if held else " It does not come back."
        fixes = [held.fix if held else how.fix]
    else:
        aftermath, fixes = " It was still down when the history ends.", [how.fix]
    repeats = f" It goes down {len(avail.outages)} times." if len(avail.outages) > 1 else ""
    failed = failed_in_outages(avail, analysis)
    toll = "" if failed is None else f" {count(failed, 'request') if failed else 'No request'} failed."
    setting = _setting(avail, worst, analysis.watch) if analysis.watch else ""
    return Finding(
        Effect.OUTAGE,
        avail.workload.reported_as,
        f"{how.cause}.{setting}{aftermath}{repeats}{toll}{_partly_known(avail.unseen_seconds)}",
        " ".join(dict.fromkeys(fixes)),
        avail.down_seconds,
        failed_requests=failed,
        for_good=analysis.settled and avail.is_down,
        unseen_seconds=avail.unseen_seconds,
        still_down=bool(analysis.watch) and avail.is_down and not analysis.settled,
    )


def _setting(avail: Availability, outage: Outage, watch: WatchedUpgrade) -> str:
    """Say that a watched outage had another cause than the upgrade's drains, if the history shows that."""
    sentences = ""
    if is_apart_from_drains(avail, outage):
        sentences = " That node was not being drained, so a rollout or someone else deleted the pod."
    if watch.span and not (outage.began_unseen or watch.is_during_upgrade(outage.start)):
        is_early = outage.start < watch.span[0]
        if is_early or watch.is_finished:
            sentences += (
                f" That was {'before the first' if is_early else 'after the last'} sign of the upgrade."
            )
    return sentences


def _partly_known(unseen: float) -> str:
    if not unseen:
        return ""
    return f" Its length is only partly known, as it may have been down for any of {duration(unseen)} unseen."


def _forced_out(forced: ForcedOut, held: Reason) -> Reason:
    """Explain an outage that began when the provider removed a pod by force. `held` is why the pod stayed."""
    if forced.refusal is Refusal.NOT_DRAINED:
        return Reason(f"{held.cause}. It went down with {forced.node}", held.fix)
    cause = f"{held.cause}, which held {short(forced.pod)} on {forced.node}. {how_forced_out(forced)}"
    if forced.waited or forced.refusal is not Refusal.BUDGET:
        return Reason(cause, held.fix)
    wait = f"Have {forced.by} wait for budgets, or drain the nodes beforehand."
    # Waiting alone does not help under a budget that never lets a pod go.
    never_lets_go = any(each.needed >= each.expected for each in forced.budgets)
    return Reason(cause, f"{held.fix} {wait}" if never_lets_go else wait)


def empty_services(analysis: Analysis) -> Iterator[Remark]:
    """Report each Service that loses its last ready endpoint, unless a workload's outage covers that.

    It happens to the Service of a DaemonSet, and to one that selects only some pods, such as a primary.
    """
    for periods in analysis.empty_periods.values():
        if harmful := [it for it in periods if it.is_service_outage and not _is_scaled_away(it, analysis)]:
            found = _describe_empty_service(harmful, analysis)
            yield _as_far_as_seen(found, harmful, analysis) if isinstance(found, Finding) else found


def _is_scaled_away(period: EmptyPeriod, analysis: Analysis) -> bool:
    """Return whether a DaemonSet's Service is empty because an autoscaler has removed its last node."""
    watch, pod = analysis.watch, period.pod
    return bool(watch and pod and not pod.workload.must_stay_up and watch.was_scaled_away(pod.node))


def _as_far_as_seen(finding: Finding, periods: Sequence[EmptyPeriod], analysis: Analysis) -> Finding:
    """Add to the outage of a Service what a watch did not see of it."""
    if not analysis.watch:
        return finding
    service, empty = periods[0].emptied.service, [(each.emptied.at, each.end) for each in periods]
    unseen = sum(
        gap.seconds
        for gap in analysis.watch.unseen
        if service in gap.services_in_doubt
        or gap.is_open_ended
        or length(within(empty, gap.at, gap.at + gap.seconds))
    )
    still_down = not (periods[-1].has_ended or analysis.settled)
    cause = finding.cause + _partly_known(unseen)
    return replace(finding, cause=cause, unseen_seconds=unseen, still_down=still_down)


def _describe_empty_service(periods: Sequence[EmptyPeriod], analysis: Analysis) -> Remark:
    worst = max(periods, key=lambda each: (not each.has_ended, each.end - each.emptied.at))
    service, workload, pod = worst.emptied.service, worst.avail.workload, worst.pod
    # A watch saw what the operator did.
    if worst.emptied.when_empty is WhenEmpty.UP_TO_AN_OPERATOR and not analysis.watch:
        return remark(
            "failover",
            f"Service {service} loses its last ready endpoint, unless the operator of these pods, which has "
            "no model, first moves the label that it selects to another pod.",
            workload.reported_as,
            f'If it does, annotate the Service with {FAILOVER}: "true", and otherwise with "false".',
        )
    cause = f"Service {service} loses its last ready endpoint"
    if pod:
        leaves = "left" if analysis.watch else "leaves"
        cause += f" when {short(pod.pod)} {leaves if pod.terminating else 'goes down with'} {pod.node}"
    if len(periods) > 1:
        cause += f", and is empty {len(periods)} times in all"
    is_lasting = analysis.settled and not worst.has_ended
    finding = Finding(
        Effect.OUTAGE,
        workload.reported_as,
        f"{cause}.",
        "Have the DaemonSet run on several nodes that do not go at once, or use a Deployment.",
        sum(each.end - each.emptied.at for each in periods),
        service=service,
        failed_requests=failed_while_empty(periods, analysis),
        for_good=is_lasting,
    )
    held = analysis.pending.at(None, [workload]) if is_lasting else None
    if held and not worst.avail.ready:
        return replace(finding, cause=f"{cause}. It does not come back: {held.cause}.", fix=held.fix)
    if workload.must_stay_up:
        stays = "No new pod has" if is_lasting else "No other ready pod has"
        return replace(
            finding,
            cause=f"{cause}. {stays} the labels that it selects, and nothing in the input moves them.",
            fix="Switch over to another pod before this one's node is drained, or plan a window. If the "
            f'program moves the label by itself, annotate the Service with {FAILOVER}: "true".',
        )
    if is_lasting and not worst.avail.pods:
        return replace(
            finding,
            cause=f"{cause}. It does not come back, as no node that is left gets a pod of the DaemonSet.",
            fix=MATCH_THE_DAEMON_SET,
        )
    return finding
