"""Words the blockers: what keeps a drain, and so the upgrade, from finishing.

`why_held` has the cause and the fix for each reason that a pod does not leave its node. `_pdb_reason` has
those for a PodDisruptionBudget that refuses the eviction.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from kube_rehearsal.checks.analysis import Analysis
from kube_rehearsal.checks.analysis.availability import Availability
from kube_rehearsal.checks.analysis.pending_reasons import PendingReasons, short
from kube_rehearsal.checks.analysis.replicas import (
    enough_replicas,
    instead_of_replicas,
    needed_by,
    pdb_rule,
    replicas_of,
    scaling_limit_of,
)
from kube_rehearsal.checks.analysis.watched import HeldDrain
from kube_rehearsal.model.events import DrainBlocked, Event, ForcedOut, Held, PdbStatus, Refusal, Stopped
from kube_rehearsal.model.operators import STATE_THE_BEHAVIOUR
from kube_rehearsal.model.outcomes import Reason, Remark, remark
from kube_rehearsal.model.replicas import ScalingLimit
from kube_rehearsal.model.result import Effect, Ending, Finding
from kube_rehearsal.model.watching import HoldEnding
from kube_rehearsal.model.wording import count, duration, listing, sentence
from kube_rehearsal.providers import PROVIDERS


def blocked_drains(analysis: Analysis) -> Iterator[Finding]:
    """Yield a finding for each workload and reason that blocked a drain, however many nodes it held up.

    A budget that an operator without a model might lift is left to `operator_pdb_questions`.
    """
    alike: dict[object, list[HeldDrain]] = defaultdict(list)
    for hold in _blockers(analysis):
        event = hold.held
        alike[event.workload, event.refusal, tuple(budget.name for budget in event.budgets)].append(hold)
    for group in alike.values():
        first = group[0].held
        reason = why_held(first, analysis.pending, group[0].position)
        cause = f"{reason.cause}, so {listing(each.held.node for each in group)} cannot be drained."
        cause += _what_followed(group) if analysis.watch else _what_follows(first)
        yield Finding(Effect.BLOCKED, first.workload.reported_as, cause, reason.fix)


def _blockers(analysis: Analysis) -> list[HeldDrain]:
    if analysis.watch:
        return [each for each in analysis.watch.holds if each.is_blocker]
    return [
        HeldDrain(event, position, event.at, event.at)
        for position, event in enumerate(analysis.events)
        if isinstance(event, DrainBlocked) and not _is_up_to_an_operator(event)
    ]


def _what_followed(holds: Sequence[HeldDrain]) -> str:
    """Say how a blocker's hold of a watched drain ended, as sentences with a leading space."""
    worst = max(holds, key=lambda each: (each.ending is HoldEnding.STILL_HELD, each.seconds))
    held, limit = worst.held, ""
    if worst.ending in (HoldEnding.STILL_HELD, HoldEnding.GIVEN_UP) and held.ending is not Ending.STALLED:
        limit = f" {held.by} waits for a drain for {duration(held.waited)}."
    return f" {how_long_held(worst)}{limit}{inferred_note(held)}"


def how_long_held(hold: HeldDrain) -> str:
    """Say in a sentence for how long a pod held a watched drain, and how that ended."""
    held = f"held the drain of {hold.held.node} for {duration(hold.seconds)}"
    return {
        HoldEnding.FREED: f"It {held}, and then the upgrade went on.",
        HoldEnding.FORCED: f"It {held}, until the pod was removed by force and the upgrade went on.",
        HoldEnding.GIVEN_UP: f"It {held}, and then that drain was given up.",
        HoldEnding.STILL_HELD: f"It had {held} when the watch ended.",
    }[hold.ending]


def inferred_note(held: Held) -> str:
    """Say that a watch did not see the refusal itself, as a sentence with a leading space."""
    # A pod that stays Terminating is seen to.
    is_seen = held.refusal in (Refusal.FINALIZER, Refusal.DEAD_NODE, Refusal.SLOW)
    return "" if is_seen else " The refusal is inferred, as a refused eviction leaves no trace in the API."


def stopped_operations(events: Sequence[Event]) -> list[Finding]:
    """Report the operations that could not go on, although no pod was to blame."""
    stopped = (event for event in events if isinstance(event, Stopped))
    return list(dict.fromkeys(Finding(Effect.BLOCKED, it.subject, it.cause, it.fix) for it in stopped))


def operator_pdb_questions(analysis: Analysis) -> Iterator[Remark]:
    """Ask about each PodDisruptionBudget that held a drain, but that an unmodelled operator might lift.

    A watch saw whether the operator did.
    """
    for each in () if analysis.watch else analysis.events:
        if isinstance(each, DrainBlocked) and _is_up_to_an_operator(each):
            budget = each.budgets[0]
            why = f" {budget.holds}." if budget.holds else ""
            yield remark(
                "operator-budget",
                f"PodDisruptionBudget {budget.name} holds a drain unless {budget.depends_on} lets go.{why}",
                each.workload.reported_as,
                STATE_THE_BEHAVIOUR,
            )


def _is_up_to_an_operator(event: DrainBlocked) -> bool:
    return event.refusal is Refusal.BUDGET and event.pod_ready and bool(event.budgets[0].depends_on)


def how_forced_out(event: ForcedOut) -> str:
    """Say how the provider got rid of the pod, as a clause."""
    action = "deleted the pod" if event.ending is Ending.DELETED else "shut the machine down under it"
    return f"{event.by} {f'waited {duration(event.waited)} and then ' if event.waited else ''}{action}"


def _what_follows(event: Held) -> str:
    """Say what the provider does once the drain is blocked, as a sentence with a leading space."""
    provider = next((each for each in PROVIDERS.values() if each.title == event.by), None)
    if event.ending is Ending.STALLED:
        return "" if provider and provider.is_manual else f" {event.by} waits for ever."
    if event.ending is Ending.QUARANTINED:
        return f" After {duration(event.waited)}, {event.by} quarantines the node on its old version."
    error = f" with {provider.drain_error}" if provider and provider.drain_error else ""
    return f" After {duration(event.waited)}, {event.by} fails the upgrade{error}." if event.waited else ""


def why_held(event: Held, pending: PendingReasons | None, position: int | None = None) -> Reason:
    """Explain why a pod did not leave its node in a drain, and how to fix that.

    `pending` tells why other pods were waiting at the index `position` of the history, which is its end by
    default. Without `pending`, only the event itself is used.
    """
    pod, pending = short(event.pod), pending or PendingReasons((), {})
    match event.refusal:
        case Refusal.BUDGET:
            avail = pending.by_workload.get(event.workload) or Availability(event.workload)
            return _pdb_reason(event, avail.as_sized_at(position), pending.at(position, event.sharing))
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
        case Refusal.DELETION:
            return Reason(
                f"Pod {pod} stays Terminating, as its kubelet cannot delete it: {event.detail}",
                pending.webhooks.fix(event.detail)
                if event.detail.startswith("webhook ")
                else "Lift the rule that refuses it for the upgrade.",
            )
        case Refusal.NOT_DRAINED:
            return Reason(
                f"{event.by} does not drain a node, so no PodDisruptionBudget protects {pod}",
                "Have the nodes drained first, as the node termination handler does in queue mode with a "
                "lifecycle hook.",
            )
        case Refusal.OPERATOR:
            waiting = pending.at(position, [event.workload])
            besides = f", and {waiting.cause}" if waiting else ""
            cause = f"A webhook denies the eviction of {pod}. {event.detail}{besides}"
            return Reason(cause, waiting.fix if waiting else event.fix)
        case Refusal.OTHER:
            return Reason(
                f"The API server refuses to evict {pod} ({event.detail})",
                pending.webhooks.fix(event.detail)
                if "failed calling webhook" in event.detail
                else "Remove what refuses the eviction, or move the pod before the upgrade.",
            )


def _pdb_reason(event: Held, avail: Availability, waiting: Reason | None) -> Reason:
    """Word the cause and the fix for a PodDisruptionBudget that refuses an eviction.

    `waiting` is why other pods under the budget were not ready, if that is known.
    """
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
        besides = f", and {waiting.cause}" if waiting else ""
        return Reason(f"{needs}. {budget.holds}{besides}", budget.fix)
    if budget.needed >= budget.expected:
        rounded = (
            ", as a percentage rounds up"
            if "%" in budget.rule and "100%" not in budget.rule and "min" in budget.rule
            else ""
        )
        return Reason(needs + rounded, _too_strict_pdb_fix(budget, avail))
    if budget.healthy > budget.needed and event.ending is not Ending.STALLED:
        return Reason(f"{needs} and got them just too late", "Have its pods get ready sooner.")
    if budget.healthy > budget.needed:
        return Reason(
            f"{needs} and has {budget.healthy} ready, yet the eviction of {short(event.pod)} is refused",
            "Run with --keep and try the eviction.",
        )
    because = f", because {waiting.cause}" if waiting else ""
    return Reason(
        f"{needs} and has only {budget.healthy} ready{because}",
        waiting.fix if waiting else "Get every pod under the budget ready first.",
    )


def _too_strict_pdb_fix(budget: PdbStatus, avail: Availability) -> str:
    """Advise on a PodDisruptionBudget that needs every pod that it counts, and so allows no eviction."""
    limit, replicas = scaling_limit_of(avail), replicas_of(avail) or budget.expected
    if limit is ScalingLimit.JOB:
        return "Let the Job finish before the upgrade, or leave its pods out of the budget's selector."
    if budget.expected < replicas:
        return (
            f"The budget selects only {budget.expected} of its {replicas} pods. Make it select them all, or "
            "move these pods' role to others before the drain."
        )
    loosen = f"set {pdb_rule(avail, budget.expected)}"
    can_spare_one = replicas > needed_by(avail)
    if limit and can_spare_one:
        return sentence(loosen)
    if instead := instead_of_replicas(avail):
        return f"{instead} To let the drain through, {loosen} and accept an outage."
    if budget.rule.startswith("minAvailable") and "%" not in budget.rule:
        wanted = max(replicas + budget.needed + 1 - budget.expected, enough_replicas(avail))
        return f"Run {wanted} replicas, or {loosen}{'' if can_spare_one else ' and accept an outage'}."
    return sentence(loosen if can_spare_one else f"{loosen}, and run {enough_replicas(avail)} replicas")
