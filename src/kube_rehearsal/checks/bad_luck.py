"""Says what bad luck a finding took, from the rehearsal that showed it."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import pairwise

from kube_rehearsal.checks.analysis.availability import Availability, before_began
from kube_rehearsal.checks.seed_search import SeedRehearsal, risks_behind
from kube_rehearsal.model.events import DrainBegan, Event, PodChanged
from kube_rehearsal.model.luck_events import Risk, ScaledToMinimum
from kube_rehearsal.model.result import Effect, Finding
from kube_rehearsal.model.wording import count, listing

_OF_REPLICAS = (Effect.BLOCKED, Effect.OUTAGE, Effect.QUORUM_LOSS)


def luck_of(finding: Finding, seed: int, run: SeedRehearsal) -> str:
    """A clause such as "if n4 is drained right after n1"."""
    scaled = _scaled(finding, run.events)
    clauses = [f"{scaled.autoscaler} has shrunk it to its minimum"] if scaled and scaled.by_seed else []
    tried = [each for each in risks_behind(finding, run) if seed in each.seeds]
    drains = [each for each in run.events if isinstance(each, DrainBegan)]
    fallen = (each for each in run.availabilities.values() if each.workload.reported_as == finding.workload)
    if finding.effect in (Effect.OUTAGE, Effect.QUORUM_LOSS):
        clauses += next(
            (list(_of_an_outage(each, drains, run.events)) for each in fallen if each.outages), []
        )
    elif not clauses and (aimed := next((each for each in tried if each.risk is not Risk.MINIMUM), None)):
        clauses.append(aimed.luck)
    order = f"the nodes are drained in the order {listing(each.node for each in drains)}"
    return f"if {', and '.join(clauses) or order}"


def with_its_minimum(finding: Finding, events: Sequence[Event]) -> Finding:
    """The input shows more replicas than the cause speaks of, so the cause has to say where they went."""
    if not (scaled := _scaled(finding, events)):
        return finding
    return replace(
        finding,
        cause=f"{scaled.autoscaler} may shrink it from {scaled.before} to its minimum of "
        f"{count(scaled.replicas, 'replica')}. {finding.cause}",
        fix=f"{finding.fix} To have more replicas, raise the minimum of {scaled.autoscaler}.",
    )


def _scaled(finding: Finding, events: Sequence[Event]) -> ScaledToMinimum | None:
    scaled = (each for each in events if isinstance(each, ScaledToMinimum) and finding.effect in _OF_REPLICAS)
    return next((each for each in scaled if each.workload.reported_as == finding.workload), None)


def _of_an_outage(
    course: Availability, drains: Sequence[DrainBegan], events: Sequence[Event]
) -> Iterator[str]:
    outage = course.outages[0]
    if outage.losses[-1].pod.preempted:
        yield f"a pod of higher priority finds no room but on {outage.losses[-1].pod.node}"
    before = before_began(events)
    old = {(each.pod, each.node) for each in before if isinstance(each, PodChanged)}
    since = outage.losses[0].pod.at
    moved_again = (each for each in course.evictions if since <= each.at <= outage.start)
    if landings := [each.node for each in moved_again if (each.pod, each.node) not in old]:
        yield f"a replacement lands on {listing(landings)}"
    lost = {each.pod.node for each in outage.losses}
    places = {
        each.node: place for place, each in enumerate(drains) if each.node in lost and each.at <= outage.start
    }
    window = drains[min(places.values()) : max(places.values()) + 1] if len(places) > 1 else ()
    if window and all(one.at == other.at for one, other in pairwise(window)):
        yield f"{listing(places)} are drained at the same time"
    elif len(window) == 2:
        yield f"{window[1].node} is drained right after {window[0].node}"
    elif window:
        yield f"{listing(each.node for each in window)} are drained in this order"
