"""Reports that etcd lost its quorum or that the API was down, and sums up the probes of the API server."""

from collections import Counter
from collections.abc import Iterator, Sequence

from kube_rehearsal.checks.analysis.service_traffic import failure_windows
from kube_rehearsal.checks.analysis.time import (
    Interval,
    WallTime,
    before_began,
    ended_at,
    is_watched,
    length,
    since_began,
)
from kube_rehearsal.checks.analysis.versions import NodeRoll
from kube_rehearsal.model.cluster import without_zone
from kube_rehearsal.model.events import (
    ControlPlaneNodeChanged,
    Event,
    GuestChanged,
    HostReset,
    Probed,
    QuorumChanged,
)
from kube_rehearsal.model.outcomes import Reason
from kube_rehearsal.model.result import API_SERVER, ETCD, ApiSummary, ClockType, Effect, Finding
from kube_rehearsal.model.wording import count, listing
from kube_rehearsal.providers import CONTROL_PLANE

# A load balancer needs less than this to fail over to another control-plane node.
_LONGEST_FAILOVER_SECONDS = 30
_NEAR_A_RESTART_SECONDS = 60
_MEANWHILE = "Pods keep serving meanwhile, but nothing can be deployed or rescheduled."
_ONLY_API_SERVER = Reason(
    "The only API server is down while it is upgraded", "Run three control-plane nodes, or plan a window."
)
_NO_FAILOVER = Reason(
    "The API did not answer while it was upgraded, although there are several control-plane nodes",
    "Upgrade them one at a time, behind a load balancer that checks /readyz on each.",
)


def lost_quorum(events: Sequence[Event]) -> Iterator[Finding]:
    """Report the loss of etcd's quorum. The cause and the fix are about the first time that it was lost."""
    changes = [event for event in events if isinstance(event, QuorumChanged)]
    first = next((each for each in changes if not each.kept), None)
    if first is None:
        return
    ends = [*(each.at for each in changes[1:]), ended_at(events)]
    seconds = sum(end - each.at for each, end in zip(changes, ends, strict=True) if not each.kept)
    down, size = list(map(without_zone, first.down)), len(first.voters)
    cause = f"etcd needs {size // 2 + 1} of its {count(size, 'member')}, and {listing(down)} went down."
    earlier, before = changes[: changes.index(first)], events[: events.index(first)]
    if resets := [each.host for each in before if isinstance(each, HostReset) and not each.was_cut_off]:
        cause += f" The host {listing(resets)} reset itself, as it had no quorum among the hosts."
        fix = "Add a quorum device or another host, so that the hosts that remain keep a majority."
    elif host := _shared_host(before, down):
        cause += f" They share the host {host}."
        fix = "Put each control-plane node on a host of its own."
    elif size < 3:
        fix = "Run three control-plane nodes, in three places."
    elif earlier and (dead := earlier[-1].down) and earlier[-1].at < first.at:
        cause += f" {listing(map(without_zone, dead)).capitalize()} was down already, and still counted."
        fix = "Remove a dead member from etcd and add a new one, before the next failure."
    else:
        fix = "Spread the control-plane nodes, so that no one place has half of them."
    for_good = not changes[-1].kept
    cause += " The quorum does not come back by itself." if for_good else ""
    yield Finding(Effect.QUORUM_LOSS, ETCD, cause, fix, seconds, for_good=for_good)


def api_outage(events: Sequence[Event], api: ApiSummary) -> Iterator[Finding]:
    """Report that the API was down, unless the control plane is managed or it was only a short failover."""
    if not (api.judged and api.failed):
        return
    if is_watched(events):
        yield from _watched_api_outage(events)
        return
    if any(isinstance(event, QuorumChanged) and not event.kept for event in events):
        cause, fix = "No API server can answer while etcd has no quorum.", "Keep etcd's quorum."
    elif _all_api_servers_were_down(events):
        cause, fix = f"{_ONLY_API_SERVER.cause}.", _ONLY_API_SERVER.fix
    elif api.down_seconds > _LONGEST_FAILOVER_SECONDS or api.still_down:
        cause = f"Requests to the API failed although a control-plane node was up ({listing(api.errors)})."
        fix = "Look at the control-plane nodes' logs in the report."
    else:
        return
    yield Finding(
        Effect.API_OUTAGE, API_SERVER, f"{cause} {_MEANWHILE}", fix, api.down_seconds, for_good=api.still_down
    )


def _watched_api_outage(events: Sequence[Event]) -> Iterator[Finding]:
    """Report the times in which the API was down for its upgrade. Any other may have been our own network."""
    downs = [each.at for each in events if isinstance(each, ControlPlaneNodeChanged) and not each.up]
    roll = NodeRoll(events)
    nodes = [name for name, each in roll.first.items() if each.group == CONTROL_PLANE]
    # The only API server also goes down with its node, or when a new kubelet restarts the static pods. The
    # kubelet reports its restart after the first, and before the second.
    restart = roll.renewed.get(nodes[0]) if len(nodes) == 1 else None
    own = [
        (start, end)
        for start, end in api_gaps(events, WallTime(events))
        if any(start - 1 <= at <= end for at in downs)
        or (restart and start - _NEAR_A_RESTART_SECONDS <= restart.at <= end + _NEAR_A_RESTART_SECONDS)
    ]
    if own:
        reason = _ONLY_API_SERVER if len(nodes) <= 1 else _NO_FAILOVER
        yield Finding(Effect.API_OUTAGE, API_SERVER, f"{reason.cause}. {_MEANWHILE}", reason.fix, length(own))


def _all_api_servers_were_down(events: Sequence[Event]) -> bool:
    up: set[str] = set()
    first = len(before_began(events))
    for position, event in enumerate(events):
        if isinstance(event, ControlPlaneNodeChanged):
            (up.add if event.up else up.discard)(event.member)
            if not up and position >= first:
                return True
    return False


def _shared_host(events: Sequence[Event], members: Sequence[str]) -> str | None:
    """Return a hypervisor host that runs more than one of these etcd members, if there is one."""
    homes = {each.guest: each.host for each in events if isinstance(each, GuestChanged)}
    hosts = [homes[each] for each in members if each in homes]
    return next((host for host in hosts if hosts.count(host) > 1), None)


def api_gaps(events: Sequence[Event], time: WallTime) -> list[Interval]:
    """Return the intervals in which the API server did not answer."""
    probes = _probes(events, time)
    if time.clock is not ClockType.MODELLED:
        return [(gap.start, gap.end) for gap in failure_windows(probes, time)]
    # Many probes share one modelled moment, so a gap runs from a failed probe to the next answered one.
    found = []
    failing_since = None
    for probe in probes:
        if probe.error and failing_since is None:
            failing_since = probe.at
        elif not probe.error and failing_since is not None:
            found.append((failing_since, probe.at))
            failing_since = None
    return found if failing_since is None else [*found, (failing_since, time.ended)]


def api_summary(events: Sequence[Event], time: WallTime, *, judged: bool) -> ApiSummary:
    """Count the probes of the API server since the upgrade began, their failures and the downtime.

    `judged` is False for a managed control plane, whose outages are not findings.
    """
    probes = _probes(events, time)
    return ApiSummary(
        judged=judged,
        probes=len(probes),
        failed=sum(bool(probe.error) for probe in probes),
        down_seconds=length(api_gaps(events, time)),
        errors=dict(Counter(probe.error for probe in probes if probe.error).most_common()),
        still_down=bool(probes and probes[-1].error),
    )


def _probes(events: Sequence[Event], time: WallTime) -> list[Probed]:
    """Return the probes since the upgrade began, in the order in which they were sent."""
    probes = [event for event in since_began(events) if isinstance(event, Probed)]
    if time.clock is ClockType.MODELLED:
        return probes
    return sorted((probe for probe in probes if probe.at >= time.began), key=lambda probe: probe.at)
