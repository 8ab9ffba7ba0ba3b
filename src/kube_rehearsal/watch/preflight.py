"""Says go or no-go before an upgrade, from the cluster as it is and from its rehearsal.

A concern is a no-go if a drain would not finish, or would take down a workload that is already short of pods.
What an ordinary cluster has at any moment, such as a rollout, a Job or a node that is joining, clears by
itself and is at most mentioned.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from enum import Enum

from kube_rehearsal.checks.against_rehearsal.changes import concerns_since
from kube_rehearsal.checks.against_rehearsal.node_turns import GroupRules
from kube_rehearsal.checks.analysis.availability import availabilities
from kube_rehearsal.checks.analysis.coverage import control_plane_version
from kube_rehearsal.checks.analysis.pending_reasons import PendingReasons
from kube_rehearsal.checks.analysis.versions import NodeRoll, parsed
from kube_rehearsal.checks.findings.blockers import why_held
from kube_rehearsal.history.facts import budget_fact, held_pod
from kube_rehearsal.inputs.sources.snapshot_file import FORBIDDEN, NAMED_KINDS, NotCollected, by_reason
from kube_rehearsal.model.cluster import KubeObject
from kube_rehearsal.model.events import Described, Event, Held, Refusal, Untried, Watching
from kube_rehearsal.model.objects import (
    PDB,
    condition_of,
    controller_of,
    dig,
    epoch_seconds,
    foreign_finalizers,
    has_condition,
    is_active,
    is_controlled_by,
    is_cordoned_or_disrupted,
    is_finished,
    is_mirror,
    is_terminating,
    is_virtual,
    key_of,
    name_of,
    node_of,
    taints_of,
    uid_of,
)
from kube_rehearsal.model.operators import STATE_THE_BEHAVIOUR, DrainBehaviour, operated
from kube_rehearsal.model.outcomes import Reason
from kube_rehearsal.model.prediction import Prediction
from kube_rehearsal.model.result import CLUSTER
from kube_rehearsal.model.state import ClusterState
from kube_rehearsal.model.watching import Concern, ConcernType
from kube_rehearsal.model.wording import count, duration, listing, sentence
from kube_rehearsal.model.workloads import Workload, probe_delay_of, workload_of
from kube_rehearsal.procedures.drain import DrainRules
from kube_rehearsal.providers import PROVIDERS, group_of
from kube_rehearsal.watch.holds import allows_eviction

# For this long a new pod or node is taken to be starting. It is a Deployment's default progress deadline.
_STARTING_SECONDS = 600
# A pod that is still there this long after its grace period is stuck.
_OVERDUE_SECONDS = 120
_WAITING_TO_START = (None, "ContainerCreating", "PodInitializing")
# A container may well crash once or twice while what it needs comes up.
_FEW_RESTARTS = 2
_PRESSURES = ("MemoryPressure", "DiskPressure", "PIDPressure", "NetworkUnavailable")
_BEING_REMOVED = "ToBeDeletedByClusterAutoscaler"


class _Trouble(Enum):
    """Says why a pod is not ready, in a way that does not clear by itself."""

    FAILING = "failing"
    UNSCHEDULABLE = "unschedulable"
    STUCK = "stuck terminating"


def preflight(
    state: ClusterState,
    events: Sequence[Event],
    prediction: Prediction | None,
    not_collected: Sequence[NotCollected],
    drain_rules: Callable[[KubeObject], DrainRules],
) -> tuple[Concern, ...]:
    """Return the concerns, the no-gos first. `events` is the history so far, with its `WorkloadSurveyed`s."""
    cluster = _Cluster(state, events)
    concerns = [
        *_not_read(not_collected),
        *(_not_understood(each) for each in events if isinstance(each, Untried)),
        *_budgets(cluster),
        *_overlapping_budgets(cluster),
        *_bare_pods(cluster),
        *_spared_pods(cluster, drain_rules),
        *_target(cluster, control_plane_version(events) or ""),
        *_nodes(cluster),
        *_unwell_workloads(cluster),
    ]
    if prediction:
        held_now = {each.subject for each in concerns if each.is_no_go and each.type is ConcernType.BUDGET}
        concerns += concerns_since(prediction, events, cluster.now, held_now)
    return tuple(sorted(dict.fromkeys(concerns), key=lambda each: not each.is_no_go))


class _Cluster:
    """The live state, with what several of the rules need to know of it."""

    def __init__(self, state: ClusterState, events: Sequence[Event]) -> None:
        self.state, self.rules = state, GroupRules(events)
        started = next(each.started for each in events if isinstance(each, Watching))
        # In seconds since the epoch.
        self.now = started + events[-1].at
        self.pending = PendingReasons(events, availabilities(events))
        stated = [
            each.upgrade["to"] for each in events if isinstance(each, Described) and "to" in each.upgrade
        ]
        self.target = parsed(stated[-1]) if stated else None
        # The nodes that have yet to be upgraded, and those of them that are drained for it.
        self.roll = NodeRoll(events)
        behind = set(self.roll.behind(self.target))
        self.old = {name_of(each): each for each in state.all("Node") if name_of(each) in behind}
        drains = {
            group: self.rules.of(group).settings.get("drain") != "false"
            for group in set(map(group_of, self.old.values()))
        }
        self.drained = {name for name, node in self.old.items() if drains[group_of(node)]}
        self.to_evict = {
            uid_of(pod): pod for pod in state.all("Pod") if is_active(pod) and self.is_waited_for(pod)
        }

    def is_waited_for(self, pod: KubeObject) -> bool:
        return node_of(pod) in self.drained and not (is_mirror(pod) or is_controlled_by(pod, "DaemonSet"))

    def since(self, timestamp: object) -> float:
        """Return how many seconds ago that was. What has no timestamp counts as long ago."""
        return self.now - (epoch_seconds(timestamp) or 0)

    def trouble_of(self, pod: KubeObject) -> _Trouble | None:
        """Return what is wrong with the pod, or None if it is ready, done, starting or stopping in time."""
        if is_terminating(pod):
            # The timestamp is the end of the grace period.
            is_overdue = self.since(pod["metadata"]["deletionTimestamp"]) > _OVERDUE_SECONDS
            return _Trouble.STUCK if is_overdue else None
        if is_finished(pod) or has_condition(pod, "Ready"):
            return None
        age = self.since(pod["metadata"].get("creationTimestamp"))
        if not node_of(pod):
            # An autoscaler may be adding a node for it, and a scheduling gate holds it on purpose.
            is_stuck = age > _STARTING_SECONDS and not pod["spec"].get("schedulingGates")
            return _Trouble.UNSCHEDULABLE if is_stuck else None
        is_late = age > _STARTING_SECONDS + probe_delay_of(pod) and self._must_get_ready(pod)
        return _Trouble.FAILING if is_late or _errors_of(pod) else None

    def _must_get_ready(self, pod: KubeObject) -> bool:
        """Tell whether it is a fault that the pod is not ready. A task's pod may run for hours without."""
        return workload_of(self.state, pod).kind != "Job"

    def why_held(self, pod: KubeObject, refusal: Refusal, *budgets: KubeObject, detail: str = "") -> Reason:
        # No drain has begun, so the budgets are described without what an operator makes of one.
        held = replace(
            held_pod(Held, 0, self.state, pod, refusal, by=""),
            detail=detail,
            budgets=tuple(map(budget_fact, budgets)),
        )
        return why_held(held, self.pending)

    def subject_of(self, pod: KubeObject) -> str:
        return workload_of(self.state, pod).reported_as


def _errors_of(pod: KubeObject) -> list[str]:
    """Return why the pod's containers wait, such as "ImagePullBackOff", if that is more than a start."""
    errors = []
    for key in ("initContainerStatuses", "containerStatuses"):
        for status in dig(pod, "status", key, default=[]):
            reason, restarts = dig(status, "state", "waiting", "reason"), status.get("restartCount", 0)
            if reason not in (*_WAITING_TO_START, "CrashLoopBackOff"):
                errors.append(reason)
            elif restarts > _FEW_RESTARTS and not status.get("ready"):
                errors.append("CrashLoopBackOff")
    return errors


def _not_read(not_collected: Sequence[NotCollected]) -> Iterator[Concern]:
    """Mention the kinds that are missing. The feed does not start without one that a verdict needs."""
    if missing := [each for each in not_collected if each.kind not in NAMED_KINDS]:
        reasons = "; ".join(by_reason(missing))
        message = f"These kinds could not be read, so the watch goes without them: {reasons}."
        is_forbidden = any(each.reason.startswith(FORBIDDEN) for each in missing)
        fix = "Apply the role that `rehearse watch --print-role` prints." if is_forbidden else ""
        yield Concern(ConcernType.NOT_READ, CLUSTER, message, fix)


def _not_understood(event: Untried) -> Concern:
    message = sentence(f"{event.reason}, so it may have missed what holds a drain")
    return Concern(
        ConcernType.NOT_READ, CLUSTER, message, "Run it with --verbose for the cause.", is_no_go=True
    )


def _budgets(cluster: _Cluster) -> Iterator[Concern]:
    """Yield a concern for each PodDisruptionBudget that would refuse an eviction of the upgrade right now."""
    state, lifted = cluster.state, defaultdict(list)
    for budget in state.all(PDB):
        if dig(budget, "status", "disruptionsAllowed", default=0) > 0:
            continue
        pods = state.pods_under(budget)
        held = [each for each in pods if uid_of(each) in cluster.to_evict and _is_guarded(each, budget)]
        if not held:
            continue
        pod = min(held, key=lambda each: (workload_of(state, each).kind == "Job", not state.is_ready(each)))
        subject, known, fact = cluster.subject_of(pod), operated(budget), budget_fact(budget)
        named = f"PodDisruptionBudget {fact.name} ({fact.rule}) allows no eviction"
        is_lifted = known is not None and known.conduct not in (DrainBehaviour.NEVER, DrainBehaviour.UNKNOWN)
        is_unwell = any(map(cluster.trouble_of, pods))
        if known and is_lifted and not is_unwell:
            lifted[known.operator].append(key_of(budget))
        elif workload_of(state, pod).kind == "Job":
            yield Concern(
                ConcernType.BUDGET, subject, f"{named}, so a drain waits until the Job has finished."
            )
        elif not is_unwell and _frees_up(cluster, budget, pods):
            message = (
                f"{named} at this moment, and will once the pods that are starting or stopping are done."
            )
            yield Concern(ConcernType.BUDGET, subject, message)
        else:
            reason = cluster.why_held(pod, Refusal.BUDGET, budget)
            message = f"{reason.cause}, so {listing(sorted(set(map(node_of, held))), 3)} cannot be drained"
            if fact.depends_on:
                message, fix = f"{message} unless {fact.depends_on} lets go", STATE_THE_BEHAVIOUR
            else:
                fix = reason.fix
            yield Concern(ConcernType.BUDGET, subject, f"{message}.", fix, is_no_go=True)
    for operator, names in lifted.items():
        message = f"{operator} has to let each drain past {count(len(names), 'PodDisruptionBudget')}"
        yield Concern(ConcernType.BUDGET, CLUSTER, f"{message[0].upper()}{message[1:]}: {listing(names, 3)}.")


def _is_guarded(pod: KubeObject, budget: KubeObject) -> bool:
    """Tell whether the API server refuses the pod's eviction because of this budget."""
    return dig(pod, "status", "phase") == "Running" and not allows_eviction(budget, pod)


def _frees_up(cluster: _Cluster, budget: KubeObject, pods: Sequence[KubeObject]) -> bool:
    """Tell whether the budget will allow an eviction once its pods that are under way are ready."""
    fact = budget_fact(budget)
    is_new = cluster.since(budget["metadata"].get("creationTimestamp")) < _OVERDUE_SECONDS
    if is_new and not dig(budget, "status", "observedGeneration"):
        return True
    # A StatefulSet's pod is made again only when its predecessor has gone, so that one stands for it.
    coming = sum(not is_finished(each) for each in pods)
    # With a number as minAvailable, Kubernetes expects the pods that there are, a rollout's surge too.
    workloads = {workload_of(cluster.state, each) for each in pods}
    wanted = [avail.desired if (avail := cluster.pending.by_workload.get(it)) else None for it in workloads]
    replicas = fact.expected if None in wanted else sum(each or 0 for each in wanted)
    return not fact.error and fact.expected > 0 and min(coming, replicas) > fact.needed


def _overlapping_budgets(cluster: _Cluster) -> Iterator[Concern]:
    budgets_of: dict[str, list[KubeObject]] = defaultdict(list)
    for budget in cluster.state.all(PDB):
        for pod in cluster.state.pods_under(budget):
            budgets_of[uid_of(pod)].append(budget)
    alike = {}
    for uid, budgets in budgets_of.items():
        if len(budgets) > 1 and dig(cluster.to_evict.get(uid), "status", "phase") == "Running":
            pod = cluster.to_evict[uid]
            alike[cluster.subject_of(pod), *map(name_of, budgets)] = pod, budgets
    for pod, budgets in alike.values():
        reason = cluster.why_held(pod, Refusal.OVERLAPPING_BUDGETS, *budgets)
        is_no_go = workload_of(cluster.state, pod).kind != "Job"
        yield Concern(ConcernType.BUDGET, cluster.subject_of(pod), f"{reason.cause}.", reason.fix, is_no_go)


def _bare_pods(cluster: _Cluster) -> Iterator[Concern]:
    deleted = []
    for pod in (each for each in cluster.to_evict.values() if controller_of(each) is None):
        group = cluster.rules.of(group_of(cluster.old[node_of(pod)]))
        if PROVIDERS[group.provider].is_manual or group.settings.get("evict-bare-pods") == "false":
            reason = cluster.why_held(pod, Refusal.NO_CONTROLLER)
            yield Concern(ConcernType.POD, key_of(pod), f"{reason.cause}.", reason.fix, is_no_go=True)
        else:
            deleted.append(key_of(pod))
    if deleted:
        message = (
            f"No controller will replace {count(len(deleted), 'pod')} after a drain: {listing(deleted)}."
        )
        yield Concern(ConcernType.POD, deleted[0] if len(deleted) == 1 else CLUSTER, message)


def _spared_pods(cluster: _Cluster, drain_rules: Callable[[KubeObject], DrainRules]) -> Iterator[Concern]:
    """Yield a concern for each workload with a pod that its provider waits for, and does not evict."""
    by_node, alike = {name: drain_rules(node) for name, node in cluster.old.items()}, {}
    for pod in cluster.to_evict.values():
        rules = by_node[node_of(pod)]
        if not rules.ignores(pod) and rules.spares(pod):
            alike[cluster.subject_of(pod)] = pod, rules
    for subject, (pod, rules) in alike.items():
        reason = cluster.why_held(pod, Refusal.SPARED, detail=rules.spares(pod))
        # A bare pod that is not restarted is a task too, as those of CI runners are.
        is_task = pod["spec"].get("restartPolicy", "Always") != "Always"
        if math.isfinite(rules.timeout):
            so = f"{rules.by} waits for it for up to {duration(rules.timeout)}"
        else:
            so = "a drain waits until it has finished" if is_task else f"{node_of(pod)} cannot be drained"
        is_no_go = math.isinf(rules.timeout) and not is_task
        yield Concern(ConcernType.POD, subject, f"{reason.cause}, so {so}.", reason.fix * is_no_go, is_no_go)


def _target(cluster: _Cluster, api_version: str) -> Iterator[Concern]:
    """Say at once if the watch would wait for something else than nodes that get to the target."""
    api, target = parsed(api_version), cluster.target
    if (
        api
        and target
        and not target.covers(api)
        and (api.minor, api.patch or 0) > (target.minor, target.patch or 0)
    ):
        message = f"The API server is on {api} already, so no upgrade will end on {target}."
        yield Concern(ConcernType.CHANGE, CLUSTER, message, "Check --context and --until.", is_no_go=True)
    elif cluster.roll.began_on(target):
        message = (
            f"Every node is on {target} already, so the upgrade is taken to be over only once each "
            "has been replaced or restarted."
        )
        yield Concern(ConcernType.NODE, CLUSTER, message)


def _nodes(cluster: _Cluster) -> Iterator[Concern]:
    in_use, cordoned = set(map(node_of, cluster.to_evict.values())), []
    for node in cluster.state.all("Node"):
        name, subject = name_of(node), f"node/{name_of(node)}"
        is_leaving = is_terminating(node) or any(
            each.get("key") == _BEING_REMOVED for each in taints_of(node)
        )
        if is_cordoned_or_disrupted(node) and not is_leaving:
            cordoned.append(name)
        if has_condition(node, "Ready"):
            if pressures := [each for each in _PRESSURES if has_condition(node, each)]:
                message = (
                    f"Node {name} reports {listing(pressures)}, so it takes few or none of the moved pods."
                )
                yield Concern(ConcernType.NODE, subject, message)
        elif is_leaving or is_virtual(node):
            continue
        elif cluster.since(node["metadata"].get("creationTimestamp")) < _STARTING_SECONDS:
            yield Concern(ConcernType.NODE, subject, f"Node {name} has just joined, and is not ready yet.")
        elif name in cordoned and name not in in_use:
            message = (
                f"Node {name} is not ready. It is cordoned and drained, as during an upgrade or a repair."
            )
            yield Concern(ConcernType.NODE, subject, message)
        else:
            is_silent = condition_of(node, "Ready").get("status") == "Unknown"
            message = f"Node {name} is not ready{', and its kubelet does not report' if is_silent else ''}."
            if is_silent and name in in_use:
                message += " Its pods would stay Terminating, and hold its drain."
            fix = f"Repair or delete {name} before the upgrade."
            yield Concern(ConcernType.NODE, subject, message, fix, is_no_go=True)
    if cordoned:
        message = f"{count(len(cordoned), 'node')} {'is' if len(cordoned) == 1 else 'are'} cordoned"
        subject = f"node/{cordoned[0]}" if len(cordoned) == 1 else CLUSTER
        yield Concern(
            ConcernType.NODE, subject, f"{message}, and will take no moved pod: {listing(cordoned)}."
        )


def _unwell_workloads(cluster: _Cluster) -> Iterator[Concern]:
    state = cluster.state
    troubles: dict[Workload, dict[_Trouble, list[KubeObject]]] = defaultdict(lambda: defaultdict(list))
    for pod in state.all("Pod"):
        trouble = cluster.trouble_of(pod)
        # The node's own concern covers the pods that are down with it.
        is_on_dead_node = state.get("Node", node_of(pod)) and not state.is_alive(node_of(pod))
        if trouble and not (
            is_on_dead_node and (trouble is _Trouble.FAILING or not cluster.is_waited_for(pod))
        ):
            troubles[workload_of(state, pod)][trouble].append(pod)
    for workload, own in sorted(troubles.items()):
        if workload.kind == "Placeholder":
            continue
        if stuck := own.pop(_Trouble.STUCK, None):
            yield _stuck_pods(cluster, workload, stuck)
        if own:
            yield _unready_pods(cluster, workload, own)


def _stuck_pods(cluster: _Cluster, workload: Workload, pods: Sequence[KubeObject]) -> Concern:
    pod = max(pods, key=cluster.is_waited_for)
    finalizers = ", ".join(foreign_finalizers(pod) or pod["metadata"].get("finalizers", ()))
    if node_of(pod) in cluster.old and not cluster.state.is_alive(node_of(pod)):
        reason = cluster.why_held(pod, Refusal.DEAD_NODE)
    elif finalizers:
        reason = cluster.why_held(pod, Refusal.FINALIZER, detail=finalizers)
    else:
        cause = f"Pod {name_of(pod)} stays Terminating after its grace period"
        reason = Reason(cause, "Find out why its kubelet cannot stop it.")
    others = f" So do {count(len(pods) - 1, 'more pod')} of it." if len(pods) > 2 else ""
    others = " So does one more of its pods." if len(pods) == 2 else others
    is_no_go = cluster.is_waited_for(pod)
    waits = f" The drain of {node_of(pod)} would wait for it." if is_no_go else ""
    return Concern(
        ConcernType.POD, workload.reported_as, f"{reason.cause}.{others}{waits}", reason.fix, is_no_go
    )


def _unready_pods(cluster: _Cluster, workload: Workload, pods: dict[_Trouble, list[KubeObject]]) -> Concern:
    clauses = []
    for trouble, own in pods.items():
        errors = [error for pod in own for error in _errors_of(pod)]
        why = f" ({listing(errors, 3)})" if errors else ""
        clauses.append(
            f"{count(len(own), 'pod')} that {'is' if len(own) == 1 else 'are'} {trouble.value}{why}"
        )
    message = f"{workload.kind} {workload.key} has {listing(clauses)}."
    avail = cluster.pending.by_workload.get(workload)
    if avail is None or not workload.must_stay_up:
        return Concern(ConcernType.POD, workload.reported_as, message)
    if not avail.ready:
        return Concern(ConcernType.POD, workload.reported_as, f"{message} It is down already.")
    hosts = Counter(pod.node for pod in avail.pods.values() if pod.ready and pod.node in cluster.drained)
    is_short = avail.ready < (avail.desired or len(avail.pods))
    for node, number in hosts.most_common(1):
        # A budget would hold that drain, and is a concern of its own.
        is_guarded = any(each.needed for each in avail.survey.budgets) if avail.survey else False
        if is_short and not is_guarded and avail.ready - number < avail.min_ready_or_quorum <= avail.ready:
            message += (
                f" It has {count(avail.ready, 'ready pod')}, so the drain of {node} would take it down."
            )
            fix = "Get its other pods ready first."
            return Concern(ConcernType.POD, workload.reported_as, message, fix, is_no_go=True)
    return Concern(ConcernType.POD, workload.reported_as, message)
