"""Findings and warnings about the control plane, stopped operations and replicated volumes."""

from collections.abc import Iterator, Sequence
from typing import TypeVar

from kube_rehearsal.checks.analysis.availability import Availability, ended_at, since_began
from kube_rehearsal.model.cluster import without_zone
from kube_rehearsal.model.events import ControlPlaneNodeChanged, Event, NodeChanged, PodChanged
from kube_rehearsal.model.failure_events import (
    CopiesChanged,
    GuestChanged,
    HostReset,
    OutOfReach,
    Planned,
    QuorumChanged,
    Stopped,
)
from kube_rehearsal.model.outcomes import Remark, remark
from kube_rehearsal.model.result import API_SERVER, ETCD, ApiSummary, Effect, Finding, VolumeSummary
from kube_rehearsal.model.wording import count, listing

_Event = TypeVar("_Event", bound=Event)
# A load balancer that fails over to another member takes less.
_LONGEST_FAILOVER_SECONDS = 30


def lost_quorum(events: Sequence[Event]) -> Iterator[Finding]:
    changes = [event for event in events if isinstance(event, QuorumChanged)]
    first = next((each for each in changes if not each.kept), None)
    if first is None:
        return
    ends = [*(each.at for each in changes[1:]), ended_at(events)]
    seconds = sum(end - each.at for each, end in zip(changes, ends, strict=True) if not each.kept)
    down, size = list(map(without_zone, first.down)), len(first.voters)
    cause = f"etcd needs {size // 2 + 1} of its {count(size, 'member')}, and {listing(down)} went down."
    earlier = changes[: changes.index(first)]
    if resets := [each.host for each in _until(events, first, HostReset) if not each.was_cut_off]:
        cause += f" The host {listing(resets)} reset itself, as it had no quorum among the hosts."
        fix = "Add a quorum device or another host, so that the hosts that remain keep a majority."
    elif host := _shared_host(_until(events, first, GuestChanged), down):
        cause += f" They share the host {host}."
        fix = "Put each control-plane member on a host of its own."
    elif size < 3:
        fix = "Run three control-plane members, in three places."
    elif earlier and (dead := earlier[-1].down) and earlier[-1].at < first.at:
        cause += f" {listing(map(without_zone, dead)).capitalize()} was down already, and still counted."
        fix = "Remove a dead member from etcd and add a new one, before the next failure."
    else:
        fix = "Spread the control-plane members, so that no one place has half of them."
    for_good = not changes[-1].kept
    cause += " The quorum does not come back by itself." if for_good else ""
    yield Finding(Effect.QUORUM_LOSS, ETCD, cause, fix, seconds, for_good=for_good)


def api_outage(events: Sequence[Event], api: ApiSummary) -> Iterator[Finding]:
    if not (api.judged and api.failed):
        return
    meanwhile = "Pods keep serving meanwhile, but nothing can be deployed or rescheduled."
    if any(isinstance(event, QuorumChanged) and not event.kept for event in events):
        cause, fix = "No API server can answer while etcd has no quorum.", "Keep etcd's quorum."
    elif _all_members_were_down(events):
        cause = "The only API server is down while it is upgraded."
        fix = "Run three control-plane members, or plan a window."
    elif api.down_seconds > _LONGEST_FAILOVER_SECONDS or api.still_down:
        cause = f"Requests to the API failed although a member was up ({listing(api.errors)})."
        fix = "Look at the members' logs in the report."
    else:
        return
    yield Finding(
        Effect.API_OUTAGE, API_SERVER, f"{cause} {meanwhile}", fix, api.down_seconds, for_good=api.still_down
    )


def stops(events: Sequence[Event]) -> list[Finding]:
    stopped = (event for event in events if isinstance(event, Stopped))
    return list(
        dict.fromkeys(Finding(Effect.BLOCKED, each.subject, each.cause, each.fix) for each in stopped)
    )


def never_came(events: Sequence[Event]) -> Iterator[str]:
    planned = [event for event in events if isinstance(event, Planned)]
    for what in dict.fromkeys(each.what for each in planned):
        if sum(-1 if each.has_come else 1 for each in planned if each.what == what):
            yield f"the moment for this failure never came: {what}"


def short_volumes(events: Sequence[Event]) -> tuple[VolumeSummary, ...]:
    latest = {event.volume: event for event in events if isinstance(event, CopiesChanged)}
    short = (each for each in latest.values() if each.has < each.expected)
    return tuple(VolumeSummary(each.volume, each.claim, each.expected, each.has) for each in short)


def failure_cautions(
    events: Sequence[Event], traced: Sequence[Availability], *, modelled: bool
) -> Iterator[Remark]:
    for each in short_volumes(events):
        if each.has:
            told = f"expected {count(each.expected, 'replica')}, has {each.has}"
            yield remark("volume-short", f"Volume {each.volume} (claim {each.claim}) is short: {told}.")
    for event in events:
        if isinstance(event, OutOfReach):
            yield remark(
                "volume-out-of-reach",
                f"Volume {event.volume} (claim {event.claim}) is in the zone {event.zone}, which is lost for "
                "good.",
                next(
                    (each.workload.reported_as for each in traced if event.volume in each.volumes_before),
                    event.claim,
                ),
                "Keep a backup outside the zone, or replicate the data across zones.",
            )
    if modelled and (services := _with_dead_endpoints(events, traced)):
        yield remark(
            "dead-endpoints",
            f"Until Kubernetes notices the loss, some requests to {listing(services)} still go to pods that "
            "are down. Clients need to retry.",
        )


def _with_dead_endpoints(events: Sequence[Event], traced: Sequence[Availability]) -> list[str]:
    unnoticed: set[str] = set()
    serving: set[str] = set()
    hit = set()
    for event in events:
        if isinstance(event, NodeChanged):
            (unnoticed.add if event.failure and event.ready else unnoticed.discard)(event.node)
        elif isinstance(event, PodChanged):
            if event.uid in serving and event.node in unnoticed:
                hit.add(event.workload)
            (serving.add if event.ready else serving.discard)(event.uid)
    standing = (each for each in traced if each.workload in hit and not each.outages)
    return [service for each in standing if each.survey for service in each.survey.services]


def _all_members_were_down(events: Sequence[Event]) -> bool:
    up: set[str] = set()
    first = len(events) - len(since_began(events))
    for position, event in enumerate(events):
        if isinstance(event, ControlPlaneNodeChanged):
            (up.add if event.up else up.discard)(event.member)
            if not up and position >= first:
                return True
    return False


def _until(events: Sequence[Event], last: Event, sort: type[_Event]) -> list[_Event]:
    return [event for event in events[: events.index(last)] if isinstance(event, sort)]


def _shared_host(guests: Sequence[GuestChanged], members: Sequence[str]) -> str | None:
    homes = {each.guest: each.host for each in guests}
    hosts = [homes[each] for each in members if each in homes]
    return next((host for host in hosts if hosts.count(host) > 1), None)
