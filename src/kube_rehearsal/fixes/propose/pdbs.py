"""Proposes fixes to PodDisruptionBudgets: a missing one, a wrong rule or selector, and overlapping ones.

A budget's rule is its minAvailable or maxUnavailable. More replicas are proposed only for a workload that has
a budget or gets one in the same fix. Without a budget, nothing stops a drain from evicting the second replica
before the first is back.
"""

import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass

from kube_rehearsal.checks.analysis.outage_causes import pdbs_meant_for
from kube_rehearsal.checks.analysis.replicas import enough_replicas
from kube_rehearsal.fixes.changes import Addition, Edit, EditType, ProposedFix, Ref
from kube_rehearsal.fixes.propose.facts import ClusterFacts, WorkloadFacts, pod_labels
from kube_rehearsal.fixes.propose.replicas import assumed_of_replicas, scaled, spread_out, why_no_replica
from kube_rehearsal.model.cluster import KubeObject
from kube_rehearsal.model.events import DrainBlocked, Held, PdbStatus
from kube_rehearsal.model.objects import KINDS, PDB, dig
from kube_rehearsal.model.selectors import selects, show_selector
from kube_rehearsal.model.wording import listing, sentence

_UNHEALTHY_POLICY = "unhealthyPodEvictionPolicy"
_GENERATED_LABELS = ("pod-template-hash", "controller-revision-hash", "statefulset.kubernetes.io/pod-name")


@dataclass(frozen=True)
class _Change:
    """One part of a fix. The clauses of its parts are joined into the fix's sentence."""

    clause: str
    edits: tuple[Edit, ...] = ()
    additions: tuple[Addition, ...] = ()
    assumes: tuple[str, ...] = ()


def keep_available(workload: WorkloadFacts) -> Iterator[ProposedFix | str]:
    """Propose enough replicas, and a PodDisruptionBudget that lets a pod go safely, or say why not.

    A workload under several budgets gets no fix here: `separate_overlapping_pdbs` deals with it.
    """
    pdbs = workload.survey.budgets if workload.survey else ()
    have, ready = workload.replicas, workload.availability.before
    if ready < have:
        yield f"Only {ready} of its {have} replicas are ready to begin with. Fix the others."
    elif len(pdbs) > 1:
        return
    elif pdbs and (why := _why_not_editable(workload, pdbs[0])):
        yield why
    elif have <= workload.availability.min_ready_or_quorum and (why := why_no_replica(workload)):
        yield (
            f"{why} Loosening its PodDisruptionBudget would trade the blocked drain for an outage."
            if (pdbs and not workload.went_down)
            else why
        )
    elif pdbs:
        yield from _with_one_pdb(workload, pdbs[0])
    else:
        yield from _with_no_pdb(workload)


def _replicas_needed(workload: WorkloadFacts) -> int:
    have = workload.replicas
    return (
        have if have > workload.availability.min_ready_or_quorum else enough_replicas(workload.availability)
    )


def _with_one_pdb(workload: WorkloadFacts, pdb: PdbStatus) -> Iterator[ProposedFix | str]:
    """Propose more replicas under the existing budget, and as a second choice a change to its rule.

    If the budget is right as it is and the workload went down anyway, it proposes to spread the pods.
    """
    cluster = workload.cluster
    ref, have = Ref("", PDB, workload.namespace, pdb.name), workload.replicas
    others, enough = max(pdb.expected - have, 0), _replicas_needed(workload)
    is_counted = bool(pdb.expected) and not pdb.error

    def suits(replicas: int) -> bool:
        spare = replicas - workload.ready_needed_with(replicas)
        return is_counted and 1 <= _disruptions_allowed(cluster.spec(ref), replicas + others) <= spare

    if suits(have):
        yield from spread_out(workload) if workload.went_down else ()
        return
    more = max(enough, have + 1)
    fixes = [_as_fix(*_scale_up(workload, more))] if suits(more) and not why_no_replica(workload) else []
    if not is_counted or not workload.id.must_stay_up or workload.controller is None:
        # maxUnavailable needs a replica count, which Kubernetes can read from only some controllers.
        rule = _set_rule(cluster, ref, "minAvailable", max(enough + others - 1, 1))
    else:
        rule = _set_rule(cluster, ref, "maxUnavailable", 1)
    if rule:
        fixes.append(_as_fix(*_scale_up(workload, enough), *rule))
    # Another replica keeps the budget's guarantee as it is, so it is tried first, unless only the change to
    # the rule can be committed.
    yield from sorted(fixes, key=lambda fix: any(map(cluster.is_only_dumped, fix.targets)))


def _with_no_pdb(workload: WorkloadFacts) -> Iterator[ProposedFix | str]:
    """Propose to correct a budget that seems meant for the workload but selects no pod, or to add one."""
    cluster = workload.cluster
    controller = workload.controller
    if controller is None:
        yield f"The input has no selector of {workload.title} to write a PodDisruptionBudget with."
        return
    selector = dig(cluster.spec(controller), "selector") or {"matchLabels": dict(workload.labels)}
    if controller.kind == "ReplicationController" and "matchLabels" not in selector:
        selector = {"matchLabels": selector}
    selector = _without_jobs(workload, selector)
    enough = _replicas_needed(workload)
    replicas = _scale_up(workload, enough)
    for unused in pdbs_meant_for(workload.survey) if workload.survey else ():
        if ref := workload.pdb(unused.name):
            reselect = _Change(
                f"make {ref} select {show_selector(selector)}",
                (Edit(ref, ("spec", "selector"), selector),),
                assumes=(f"{ref}, which selects no pod, was meant for {controller}.",),
            )
            spare = enough - workload.ready_needed_with(enough)
            suits = 1 <= _disruptions_allowed(cluster.spec(ref), enough) <= spare
            rule = [] if suits else _set_rule(cluster, ref, "maxUnavailable", 1)
            yield _as_fix(*replicas, reselect, *rule)
    yield _as_fix(*replicas, _new_pdb(workload, controller, selector, enough))


def _without_jobs(workload: WorkloadFacts, selector: KubeObject) -> KubeObject:
    """Return the selector, with `job-name DoesNotExist` added if it would match a Job's or CronJob's pods.

    Kubernetes cannot count a Job's replicas, so one such pod under the budget would block every drain.
    """
    jobs = (
        body
        for ref, body in workload.cluster.of_kind("CronJob", "Job")
        if ref.namespace == workload.namespace
    )
    if not any(selects(selector, pod_labels(each)) for each in jobs):
        return selector
    no_job = {"key": "job-name", "operator": "DoesNotExist"}
    return {**selector, "matchExpressions": [*(selector.get("matchExpressions") or ()), no_job]}


def _new_pdb(workload: WorkloadFacts, controller: Ref, selector: KubeObject, replicas: int) -> _Change:
    # Workloads of different kinds may share a name.
    stem = workload.name if controller.kind == "Deployment" else f"{workload.name}-{controller.kind.lower()}"
    names = itertools.chain([stem], (f"{stem}-{number}" for number in itertools.count(2)))
    name = next(each for each in names if not workload.pdb(each))
    namespace = dig(workload.cluster.objects[controller].body, "metadata", "namespace")
    field, value = ("minAvailable", replicas - 1) if controller.group else ("maxUnavailable", 1)
    body = {
        "apiVersion": KINDS[PDB].api_version,
        "kind": PDB,
        "metadata": {"name": name, **({"namespace": namespace} if namespace else {})},
        "spec": {field: value, "selector": selector},
    }
    clause = f"add {PDB} {workload.namespace}/{name} with {field}: {value}"
    assumed = f"A drain may wait for the pods of {controller}, and one that never gets ready may block it."
    return _Change(clause, additions=(Addition(body, controller),), assumes=(assumed,))


def _scale_up(workload: WorkloadFacts, wanted: int) -> list[_Change]:
    controller = workload.controller
    if wanted <= workload.replicas or controller is None:
        return []
    clause, edits = scaled(workload.cluster, controller, wanted)
    return [_Change(clause, tuple(edits), (), tuple(assumed_of_replicas(workload, controller, wanted)))]


def _set_rule(cluster: ClusterFacts, pdb: Ref, field: str, value: int) -> list[_Change]:
    """Return the change that sets a budget's minAvailable or maxUnavailable and drops the other of the two.

    The list is empty if the budget already has that value.
    """
    if cluster.spec(pdb).get(field) == value:
        return []
    other = "minAvailable" if field == "maxUnavailable" else "maxUnavailable"
    edits = (Edit(pdb, ("spec", other), how=EditType.DROP), Edit(pdb, ("spec", field), value))
    assumed = f"The pods under {pdb} can do their work with one of them away."
    return [_Change(f"set {field}: {value} on {pdb}", edits, assumes=(assumed,))]


def _as_fix(*parts: _Change) -> ProposedFix:
    clauses = ", and ".join(each.clause for each in parts)
    return ProposedFix(
        sentence(clauses),
        tuple(each for part in parts for each in part.edits),
        tuple(each for part in parts for each in part.additions),
        assumes=tuple(each for part in parts for each in part.assumes),
    )


def _disruptions_allowed(spec: KubeObject, pods: int) -> int:
    """Return how many of these ready pods a budget lets go at once. Kubernetes rounds a percentage up."""

    def number(stated: object) -> int:
        digits = str(stated).removesuffix("%")
        amount = int(digits) if digits.isdecimal() else 0
        return math.ceil(amount * pods / 100) if str(stated).endswith("%") else amount

    if spec.get("maxUnavailable") is not None:
        return number(spec["maxUnavailable"])
    return pods - number(spec.get("minAvailable"))


def _why_not_editable(workload: WorkloadFacts, pdb: PdbStatus) -> str | None:
    """Say why a budget cannot be edited, or return None if it can.

    It cannot if an operator manages it, which is also assumed of a budget that is not in the input.
    """
    if pdb.holds or pdb.depends_on or workload.pdb(pdb.name) is None:
        text = f"An operator keeps PodDisruptionBudget {pdb.name} on purpose, and would write it back."
        return f"{text} {pdb.fix}".strip()
    return None


def allow_unready_evictions(workload: WorkloadFacts, held: Held) -> Iterator[ProposedFix | str]:
    """Propose unhealthyPodEvictionPolicy: AlwaysAllow for the budget that held up a drain, or say why not."""
    pdb = held.budgets[0]
    if why := _why_not_editable(workload, pdb):
        yield why
    elif (ref := workload.pdb(pdb.name)) and workload.cluster.spec(ref).get(
        _UNHEALTHY_POLICY
    ) != "AlwaysAllow":
        yield ProposedFix(
            f"Set {_UNHEALTHY_POLICY}: AlwaysAllow on {ref}.",
            (Edit(ref, ("spec", _UNHEALTHY_POLICY), "AlwaysAllow"),),
            assumes=("A pod that is not ready has nothing to lose by an eviction. Its failure stays.",),
        )


def separate_overlapping_pdbs(workload: WorkloadFacts, held: Held) -> Iterator[ProposedFix | str]:
    """Propose to keep the workload under one of its overlapping budgets, and exclude it from the others.

    There is one alternative for each budget that could be kept, starting with the one that selects the fewest
    workloads.
    """
    cluster = workload.cluster
    refs = [ref for each in held.budgets if (ref := workload.pdb(each.name))]
    operator_managed = {each.name: why for each in held.budgets if (why := _why_not_editable(workload, each))}

    def breadth(ref: Ref) -> tuple[int, bool]:
        return len(_selected_by(cluster, ref)), workload.name not in ref.name

    for kept in sorted(refs, key=breadth):
        others = [each for each in refs if each != kept]
        if reasons := [why for name, why in operator_managed.items() if name != kept.name]:
            yield reasons[0]
            continue
        labels = [_distinguishing_label(workload, each, kept) for each in others]
        if None in labels:
            yield f"No label tells its pods from the others under {listing(map(str, others))}."
            continue
        pairs = [(ref, label) for ref, label in zip(others, labels, strict=True) if label]
        text = listing(f"{ref} leave out {key}={value}" for ref, (key, value) in pairs)
        yield ProposedFix(
            f"Make {text}, so that only {kept.name} covers {workload.title}.",
            tuple(_exclusion(ref, *label) for ref, label in pairs),
            assumes=(
                f"{kept} is all the protection that {workload.title} needs.",
                *(
                    f"{each} then selects no pod, and may as well be deleted."
                    for each in others
                    if _selected_by(cluster, each) == [workload]
                ),
            ),
        )


def disable_blocking_pdbs(cluster: ClusterFacts) -> tuple[ProposedFix, set[str]]:
    """Return edits that make the budgets that blocked a drain select no pod, and the workloads under them.

    This is never offered as a fix. A rehearsal with it shows the findings that the blocked drains hid.
    """
    blockers = [
        (workload, held)
        for workload in cluster.workloads.values()
        for held in workload.drain_holds
        if isinstance(held, DrainBlocked)
    ]
    refs = {ref for workload, held in blockers for one in held.budgets if (ref := workload.pdb(one.name))}
    edits = tuple(Edit(each, ("spec", "selector"), how=EditType.DROP) for each in sorted(refs))
    exposed = {each.reported_as for _, held in blockers for each in (held.workload, *held.sharing)}
    return ProposedFix("Disable the PodDisruptionBudgets that block a drain.", edits), exposed


def _selected_by(cluster: ClusterFacts, pdb: Ref) -> list[WorkloadFacts]:
    selector = cluster.spec(pdb).get("selector")
    return [
        each
        for each in cluster.workloads.values()
        if each.namespace == pdb.namespace and each.sample and selects(selector, each.labels)
    ]


def _distinguishing_label(workload: WorkloadFacts, pdb: Ref, kept: Ref) -> tuple[str, str] | None:
    """Return a label of the workload's pods by which the budget `pdb` can exclude them, or None.

    Any other workload that the label would exclude from `pdb` must still be covered by the budget `kept`.
    """
    cluster = workload.cluster
    covered = _selected_by(cluster, kept)
    others = [each for each in _selected_by(cluster, pdb) if each is not workload and each not in covered]
    preferred = dig(cluster.spec(kept), "selector", "matchLabels", default={})
    for key, value in sorted(workload.labels.items(), key=lambda each: each[0] not in preferred):
        if key not in _GENERATED_LABELS and all(each.labels.get(key) != value for each in others):
            return key, value
    return None


def _exclusion(pdb: Ref, key: str, value: str) -> Edit:
    expression = {"key": key, "operator": "NotIn", "values": [value]}
    return Edit(pdb, ("spec", "selector", "matchExpressions"), expression, EditType.APPEND)
