"""Says what has changed in a cluster since its rehearsal, and whether that rehearsal still speaks for it."""

from collections import defaultdict
from collections.abc import Container, Iterator, Sequence

from kube_rehearsal.checks.analysis.coverage import control_plane_version
from kube_rehearsal.checks.analysis.time import before_began
from kube_rehearsal.checks.analysis.versions import is_on, is_upgradable, parsed
from kube_rehearsal.model.events import (
    Described,
    Event,
    NodeChanged,
    PodChanged,
    ScaledToMinimum,
    WorkloadChanged,
    WorkloadSurveyed,
)
from kube_rehearsal.model.objects import OWN_NAMESPACE
from kube_rehearsal.model.prediction import ClusterOutline, Prediction, WorkloadOutline
from kube_rehearsal.model.result import CLUSTER, BaselineStatus, Effect, Finding, Happens, Verdict
from kube_rehearsal.model.watching import Concern, ConcernType
from kube_rehearsal.model.wording import count, listing
from kube_rehearsal.model.workloads import Workload
from kube_rehearsal.providers import CONTROL_PLANE, VIRTUAL_GROUP

# These come and go with a schedule or with the nodes, or have a new name each time.
_PASSING_KINDS = ("Job", "StaticPod", "NodeAgent", "Pod")
_SYSTEM = "kube-system/"
_AGAIN = "Rehearse it again, with a new snapshot."
_HOUR, _DAY = 3600, 24 * 3600
# The upgrade cannot finish, or does what cannot be undone.
_GRAVE = (Effect.BLOCKED, Effect.DATA_LOSS)


def outline_of(events: Sequence[Event]) -> ClusterOutline:
    """Describe the cluster of a rehearsal or a watch, as it was before the upgrade."""
    nodes: dict[str, NodeChanged] = {}
    pods: dict[str, PodChanged] = {}
    replicas: dict[Workload, int | None] = {}
    surveys: dict[Workload, WorkloadSurveyed] = {}
    for event in before_began(events):
        match event:
            case NodeChanged():
                nodes[event.node] = event
            case PodChanged():
                pods[event.uid] = event
            case WorkloadChanged():
                replicas[event.workload] = event.desired
            case WorkloadSurveyed():
                surveys[event.workload] = event
    # A rehearsal may scale a workload down to its autoscaler's minimum, which the input did not have.
    replicas |= {each.workload: each.before for each in events if isinstance(each, ScaledToMinimum)}
    groups = defaultdict(list)
    for name, node in sorted(nodes.items()):
        if not node.gone and node.group not in (CONTROL_PLANE, VIRTUAL_GROUP):
            groups[node.group].append(name)
    workloads = {}
    for workload in sorted({*replicas, *(each.workload for each in pods.values() if not each.gone)}):
        budgets = surveys[workload].budgets if workload in surveys else None
        if not workload.key.startswith(f"{OWN_NAMESPACE}/"):
            workloads[workload.key] = WorkloadOutline(
                workload.kind,
                workload.reported_as,
                replicas.get(workload),
                None if budgets is None else tuple(sorted(f"{it.name} ({it.rule})" for it in budgets)),
                any(each.healthy <= each.needed for each in budgets or ()),
            )
    return ClusterOutline({group: tuple(names) for group, names in groups.items()}, workloads)


class Changes:
    """How the real cluster differs from the rehearsed one. Workloads go by their name in findings."""

    def __init__(self, prediction: Prediction, events: Sequence[Event]) -> None:
        self.now = outline_of(events)
        then, now = prediction.cluster.workloads, self.now.workloads
        self.rehearsed, self.present = ({it.reported_as for it in own.values()} for own in (then, now))
        cut = set(prediction.cut_workloads)
        self.cut = cut | {each.reported_as for key, each in now.items() if key in cut}
        # For each workload, clauses such as "shop/web has 5 replicas and had 3".
        self.resized: dict[str, list[str]] = defaultdict(list)
        self.rebudgeted: dict[str, list[str]] = defaultdict(list)
        # Those whose budget had no pod to spare in the rehearsal, and has one now.
        self.eased: set[str] = set()
        for key in sorted(then.keys() & now.keys()):
            old, new = then[key], now[key]
            if old.replicas is not None and new.replicas is not None and old.replicas != new.replicas:
                clause = f"{key} has {count(new.replicas, 'replica')} and had {old.replicas}"
                self.resized[new.reported_as].append(clause)
            if old.budgets is not None and new.budgets is not None and old.budgets != new.budgets:
                has, had = listing(new.budgets) or "no budget", listing(old.budgets) or "none"
                self.rebudgeted[new.reported_as].append(f"{key} has {has} and had {had}")
            if old.is_held and not new.is_held:
                self.eased.add(new.reported_as)

    def of(self, workload: str) -> str:
        """Say in a sentence how the workload has changed since the rehearsal, or return "" if it has not."""
        if workload in self.rehearsed and workload not in self.present:
            return "It is not in the cluster."
        if clauses := [*self.resized.get(workload, ()), *self.rebudgeted.get(workload, ())]:
            return f"It has changed since the rehearsal: {'; '.join(clauses)}."
        return "Its budget had no pod to spare then, and has one now." if workload in self.eased else ""


def concerns_since(
    prediction: Prediction, events: Sequence[Event], now: float, held_now: Container[str]
) -> Iterator[Concern]:
    """Yield what the rehearsal found, and what has changed since. `now` is in seconds since the epoch.

    `held_now` names the workloads whose budgets are a no-go already, so that no cause is given twice.
    """
    changes, folder = Changes(prediction, events), prediction.folder
    if why := _why_another_cluster(prediction, changes):
        message = f"The rehearsal in {folder} is evidently of another cluster: {why}."
        yield Concern(ConcernType.CHANGE, CLUSTER, message, "Check --context and --expect.", is_no_go=True)
        return
    yield from _versions(prediction, events)
    yield from _predicted(prediction, changes, held_now)
    for message in (*_age(prediction, now), *_groups(prediction, changes), *_workloads(prediction, changes)):
        yield Concern(ConcernType.CHANGE, CLUSTER, message)


def _lasting(cluster: ClusterOutline) -> set[str]:
    own = cluster.workloads.values()
    return {each.reported_as for each in own if each.kind not in _PASSING_KINDS and each.replicas != 0}


def _why_another_cluster(prediction: Prediction, changes: Changes) -> str:
    # Any two clusters of one provider have the same system workloads.
    rehearsed = {each for each in _lasting(prediction.cluster) if not each.startswith(_SYSTEM)}
    found = rehearsed & changes.present
    names = {name for own in prediction.cluster.groups.values() for name in own}
    shares_a_node = prediction.dumped_at and any(names.intersection(it) for it in changes.now.groups.values())
    if shares_a_node or len(found) * 4 >= len(rehearsed):
        return ""
    return f"this one has {len(found) or 'none'} of its {count(len(rehearsed), 'workload')}"


def _versions(prediction: Prediction, events: Sequence[Event]) -> Iterator[Concern]:
    first, last = (parsed(prediction.upgrade.get(key, "")) for key in ("from", "to"))
    stated = {key: value for it in events if isinstance(it, Described) for key, value in it.upgrade.items()}
    current = parsed(control_plane_version(events) or stated.get("from", ""))
    target = parsed(stated.get("to", ""))
    if not (first and last):
        return
    nodes = [each for each in events if isinstance(each, NodeChanged) and is_upgradable(each)]
    rehearsed = f"The rehearsal went from {first} to {last}"
    # One rehearsal may go through several minor versions, each of which is then watched alone.
    if target and target.minor != last.minor and not first.minor < target.minor < last.minor:
        message = f"{rehearsed}, so it is of another upgrade than this one to {target}."
        yield Concern(ConcernType.CHANGE, CLUSTER, message, f"Rehearse it with --to {target}.", is_no_go=True)
    elif current and not first.minor <= current.minor <= last.minor:
        message = f"{rehearsed}, so it is of another upgrade: the control plane is on {current}."
        yield Concern(ConcernType.CHANGE, CLUSTER, message, _AGAIN, is_no_go=True)
    elif current and current.minor != first.minor and all(is_on(each.version, last) for each in nodes):
        message = f"{rehearsed}, and that upgrade is over: every node is on {last} already."
        yield Concern(ConcernType.CHANGE, CLUSTER, message, _AGAIN, is_no_go=True)
    elif current and current.minor != first.minor:
        yield Concern(
            ConcernType.CHANGE, CLUSTER, f"{rehearsed}, and the control plane is on {current} already."
        )


def _predicted(prediction: Prediction, changes: Changes, held_now: Container[str]) -> Iterator[Concern]:
    grave = [
        it for it in prediction.findings if it.effect in _GRAVE and it.standing is not BaselineStatus.ACCEPTED
    ]
    for each in grave:
        if each.effect is Effect.BLOCKED and each.workload in held_now:
            yield Concern(
                ConcernType.PREDICTED, each.workload, f"The rehearsal was blocked by {each.workload}."
            )
        else:
            yield _grave_finding(each, changes)
    if others := [each for each in prediction.findings if each not in grave]:
        named = listing(f"{each.effect} {each.workload}" for each in others)
        message = f"The rehearsal predicts {count(len(others), 'further finding' if grave else 'finding')}"
        yield Concern(ConcernType.PREDICTED, CLUSTER, f"{message}: {named}.")
    if prediction.verdict is Verdict.UNKNOWN:
        message = f"The rehearsal's verdict was unknown. {prediction.headline}".strip()
        yield Concern(ConcernType.PREDICTED, CLUSTER, message)
    left_out = [it.partition("/")[2] for it in prediction.untried if it.startswith("nodegroup/")]
    if prediction.is_focused:
        message = f"With --focus, the rehearsal left out {count(len(prediction.cut_workloads), 'workload')}."
        yield Concern(ConcernType.PREDICTED, CLUSTER, message)
    elif left_out and prediction.verdict is not Verdict.BLOCKED:
        message = f"The rehearsal did not upgrade the nodes in {listing(left_out)}."
        yield Concern(ConcernType.PREDICTED, CLUSTER, message)


def _grave_finding(finding: Finding, changes: Changes) -> Concern:
    what = "was blocked" if finding.effect is Effect.BLOCKED else "lost data"
    luck = " in an unfavourable order" if finding.happens is Happens.WITH_BAD_LUCK else ""
    said, change = f"The rehearsal {what}{luck}. {finding.cause}", changes.of(finding.workload)
    # More replicas or another budget may have cured a blocker, but keep no data that is on a node.
    if change and (finding.effect is Effect.BLOCKED or finding.workload not in changes.present):
        return Concern(ConcernType.PREDICTED, finding.workload, f"{said} {change}", _AGAIN)
    fix = f"{finding.fix} If that is done, rehearse it again.".strip()
    return Concern(ConcernType.PREDICTED, finding.workload, said, fix, is_no_go=True)


def _age(prediction: Prediction, now: float) -> Iterator[str]:
    rehearsal, dump = now - prediction.rehearsed_at, now - (prediction.dumped_at or prediction.rehearsed_at)
    if max(rehearsal, dump) < _HOUR:
        return
    older = f", and the state of the cluster that it used is {_old(dump)}" if dump - rehearsal > _HOUR else ""
    yield f"The rehearsal is {_old(rehearsal)}{older}."


def _old(seconds: float) -> str:
    if seconds < _HOUR:
        return "less than an hour old"
    unit, noun = (_DAY, "day") if seconds >= 2 * _DAY else (_HOUR, "hour")
    return f"{count(int(seconds // unit), noun)} old"


def _groups(prediction: Prediction, changes: Changes) -> Iterator[str]:
    if prediction.has_made_up_nodes:
        yield "The rehearsal's nodes were made up, so it says little of the room here or the duration."
    if not prediction.has_all_nodes:
        return
    then, now = prediction.cluster.groups, changes.now.groups
    for group in sorted(then.keys() | now.keys()):
        old, new = len(then.get(group, ())), len(now.get(group, ()))
        if not old:
            yield f"The node group {group}, with {count(new, 'node')}, was not in the rehearsal."
        elif old != new:
            has = count(new, "node") if new else "no node"
            yield f"The node group {group} has {has}, and had {old} in the rehearsal."


def _workloads(prediction: Prediction, changes: Changes) -> Iterator[str]:
    new = _lasting(changes.now) - changes.rehearsed - changes.cut
    if not any(each.startswith(_SYSTEM) for each in changes.rehearsed):
        # It was a rehearsal of manifests, which nobody expects to have these.
        new = {each for each in new if not each.startswith(_SYSTEM)}
    if new:
        yield f"The rehearsal did not have {count(len(new), 'workload')}: {listing(sorted(new))}."
    if gone := _lasting(prediction.cluster) - changes.present:
        yield f"The cluster lacks {count(len(gone), 'workload')} of the rehearsal: {listing(sorted(gone))}."
    for what, changed in (("Replica counts", changes.resized), ("PodDisruptionBudgets", changes.rebudgeted)):
        if clauses := [clause for own in changed.values() for clause in own]:
            more = f"; and {len(clauses) - 6} more" if len(clauses) > 6 else ""
            yield f"{what} have changed since the rehearsal: {'; '.join(clauses[:6])}{more}."
