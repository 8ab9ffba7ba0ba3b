"""Findings for the pods that keep a drain from finishing."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from kube_rehearsal.checks.analysis.availability import Availability
from kube_rehearsal.checks.analysis.pending_reasons import PendingReasons, Reason, short
from kube_rehearsal.checks.replica_advice import (
    enough_replicas,
    instead_of_replicas,
    is_counted,
    limit_of,
    needed_by,
    replicas_of,
)
from kube_rehearsal.model.annotations import LETS_GO
from kube_rehearsal.model.events import Budget, DrainBlocked, Event, ForcedOut, Held, Refusal
from kube_rehearsal.model.outcomes import Remark, remark
from kube_rehearsal.model.replicas import ScalingLimit
from kube_rehearsal.model.result import Effect, Ending, Finding
from kube_rehearsal.model.wording import count, duration, listing, sentence
from kube_rehearsal.providers import PROVIDERS


def blocked(events: Sequence[Event], hindrances: PendingReasons) -> Iterator[Finding]:
    """One finding for each workload and kind of refusal, however many nodes it holds up."""
    alike: dict[object, list[tuple[int, DrainBlocked]]] = defaultdict(list)
    for position, event in enumerate(events):
        if isinstance(event, DrainBlocked) and not _is_undecided(event):
            alike[event.workload, event.refusal, tuple(budget.name for budget in event.budgets)].append(
                (position, event)
            )
    for group in alike.values():
        position, first = group[0]
        reason = why_held(first, hindrances, position)
        cause = f"{reason.cause}, so {listing(event.node for _, event in group)} cannot be drained."
        yield Finding(Effect.BLOCKED, first.workload.reported_as, cause + _sequel(first), reason.fix)


def undecided(events: Sequence[Event]) -> Iterator[Remark]:
    """The drains that an operator without a model may or may not have let through."""
    for each in events:
        if isinstance(each, DrainBlocked) and _is_undecided(each):
            budget = each.budgets[0]
            yield remark(
                "operator-budget",
                f"PodDisruptionBudget {budget.name} holds a drain unless {budget.depends_on} lets go.",
                each.workload.reported_as,
                f"Annotate the budget with {LETS_GO}: switchover, restart, lift or never.",
            )


def _is_undecided(event: DrainBlocked) -> bool:
    return event.refusal is Refusal.BUDGET and event.pod_ready and bool(event.budgets[0].depends_on)


def overruled(event: ForcedOut) -> str:
    """What the provider did about it, as a clause."""
    deed = "deleted the pod" if event.ending is Ending.DELETED else "shut the machine down under it"
    return f"{event.by} {f'waited {duration(event.waited)} and then ' if event.waited else ''}{deed}"


def _sequel(event: DrainBlocked) -> str:
    provider = next((each for each in PROVIDERS.values() if each.title == event.by), None)
    if event.ending is Ending.STALLED:
        return "" if provider and provider.is_manual else f" {event.by} waits for ever."
    if event.ending is Ending.QUARANTINED:
        return f" After {duration(event.waited)}, {event.by} quarantines the node on its old version."
    error = f" with {provider.drain_error}" if provider and provider.drain_error else ""
    return f" After {duration(event.waited)}, {event.by} fails the upgrade{error}." if event.waited else ""


def why_held(event: Held, hindrances: PendingReasons | None, position: int | None = None) -> Reason:
    """`position` is the moment in the history. Without `hindrances`, the reason goes by the event alone."""
    pod, hindrances = short(event.pod), hindrances or PendingReasons((), {})
    match event.refusal:
        case Refusal.BUDGET:
            course = hindrances.courses.get(event.workload) or Availability(event.workload)
            return _budget_reason(event, course.as_sized_at(position), hindrances.at(position, event.sharing))
        case Refusal.OVERLAPPING_BUDGETS:
            return Reason(
                f"PodDisruptionBudgets {listing(budget.name for budget in event.budgets)} select the same "
                f"pod, {pod}. Kubernetes never evicts a pod that is under more than one",
                "Narrow the selectors, so that each pod is under one budget.",
            )
        case Refusal.NO_CONTROLLER:
            return Reason(
                f"Pod {pod} has no controller to replace it. kubectl drain refuses such a pod",
                "Delete the pod first, or run it from a Deployment or a Job.",
            )
        case Refusal.FINALIZER if not event.detail:
            return Reason(f"Pod {pod} stays Terminating", "Run with --keep and look at the pod.")
        case Refusal.FINALIZER:
            return Reason(
                f"Pod {pod} stays Terminating under the finalizer {event.detail}, which nothing clears",
                "Make sure that this controller runs throughout the upgrade, or remove the finalizer.",
            )
        case Refusal.DEAD_NODE:
            return Reason(
                f"Pod {pod} stays Terminating on a node that is not ready",
                f"Repair or delete {event.node} before the upgrade.",
            )
        case Refusal.SLOW:
            return Reason(
                f"Pod {pod} is still stopping, within its grace period of {duration(float(event.detail))}",
                "Have it stop sooner, or raise the drain's timeout where the provider allows that.",
            )
        case Refusal.SPARED:
            return Reason(
                f"{'Node' if event.workload.kind == 'Node' else 'Pod'} {pod} has {event.detail}",
                "Take that off for the upgrade, or bound the wait with a timeout.",
            )
        case Refusal.RETURNS:
            return Reason(
                f"Pod {pod} and its predecessors keep landing on the cordoned node",
                "Drop the toleration or the nodeName that lets its pods run on a cordoned node.",
            )
        case Refusal.VOLUME:
            return Reason(
                f"Pod {pod} outlasts the drain's timeout and keeps volume {event.detail} attached",
                "Let the pod be evicted, or set a timeout for detaching too.",
            )
        case Refusal.NO_PLACE:
            return Reason(
                f"Pod {pod} suits no new node, because of {event.detail}",
                "Give the new nodes the labels that the pod selects, and only taints that it tolerates.",
            )
        case Refusal.OTHER:
            return Reason(
                f"The API server refuses to evict {pod} ({event.detail})",
                hindrances.webhooks.fix(event.detail)
                if "failed calling webhook" in event.detail
                else "Remove what refuses the eviction, or move the pod before the upgrade.",
            )


def _budget_reason(event: Held, course: Availability, hindrance: Reason | None) -> Reason:
    budget = event.budgets[0]
    named = f"PodDisruptionBudget {budget.name} ({budget.rule})"
    if budget.error:
        return Reason(
            f"Kubernetes cannot work out {named} and allows no eviction ({budget.error})",
            "State minAvailable as a whole number, which needs no replica count from the pods' controller.",
        )
    if not budget.expected:
        return Reason(
            f"{named} counts no replicas and so allows no eviction",
            "State minAvailable as a whole number, or delete the budget.",
        )
    needs = f"{named} needs {budget.needed} of {count(budget.expected, 'replica')}"
    if not event.pod_ready:
        return Reason(
            f"{needs} and has {budget.healthy} ready. That also holds {short(event.pod)}, which is not "
            "ready itself",
            "Fix the failing pods, or set unhealthyPodEvictionPolicy: AlwaysAllow on the budget.",
        )
    if budget.holds and budget.healthy <= budget.needed:
        besides = f", and {hindrance.cause}" if hindrance else ""
        return Reason(f"{needs}. {budget.holds}{besides}", budget.fix)
    if budget.needed >= budget.expected:
        rounded = (
            ", as a percentage rounds up"
            if "%" in budget.rule and "100%" not in budget.rule and "min" in budget.rule
            else ""
        )
        return Reason(needs + rounded, _room_fix(budget, course))
    if budget.healthy > budget.needed and event.ending is not Ending.STALLED:
        return Reason(f"{needs} and got them just too late", "Have its pods get ready sooner.")
    if budget.healthy > budget.needed:
        return Reason(
            f"{needs} and has {budget.healthy} ready, yet the eviction of {short(event.pod)} is refused",
            "Run with --keep and try the eviction.",
        )
    because = f", because {hindrance.cause}" if hindrance else ""
    return Reason(
        f"{needs} and has only {budget.healthy} ready{because}",
        hindrance.fix if hindrance else "Get every pod under the budget ready first.",
    )


def _room_fix(budget: Budget, course: Availability) -> str:
    """For a budget that needs every pod that it counts."""
    limit, replicas = limit_of(course), replicas_of(course) or budget.expected
    if limit is ScalingLimit.JOB:
        return "Let the Job finish before the upgrade, or leave its pods out of the budget's selector."
    if budget.expected < replicas:
        return (
            f"The budget selects only {budget.expected} of its {replicas} pods. Make it select them all, or "
            "move these pods' role to others before the drain."
        )
    loosen = "set maxUnavailable: 1" if is_counted(course) else f"set minAvailable: {budget.expected - 1}"
    can_spare_one = replicas > needed_by(course)
    if limit and can_spare_one:
        return sentence(loosen)
    if instead := instead_of_replicas(course):
        return f"{instead} To let the drain through, {loosen} and accept an outage."
    if budget.rule.startswith("minAvailable") and "%" not in budget.rule:
        wanted = max(replicas + budget.needed + 1 - budget.expected, enough_replicas(course))
        return f"Run {wanted} replicas, or {loosen}{'' if can_spare_one else ' and accept an outage'}."
    return sentence(loosen if can_spare_one else f"{loosen}, and run {enough_replicas(course)} replicas")
