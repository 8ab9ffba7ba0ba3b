"""Enough replicas, under a budget that lets one go at a time.

The two always come together: without a budget, a second replica stays up only by luck.
"""

import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass

from kube_rehearsal.checks.analysis.outage_causes import budgets_meant_for
from kube_rehearsal.checks.replica_advice import enough_replicas
from kube_rehearsal.fixes.budgets import why_kept
from kube_rehearsal.fixes.changes import Addition, Edit, How, ProposedFix, Ref
from kube_rehearsal.fixes.replicas import assumed_of_replicas, scaled, why_no_replica
from kube_rehearsal.fixes.scene import Record, Scene, pod_labels
from kube_rehearsal.fixes.spread import spread_out
from kube_rehearsal.model.cluster import KubeObject
from kube_rehearsal.model.events import Budget
from kube_rehearsal.model.kinds import BUDGET, KINDS
from kube_rehearsal.model.objects import dig
from kube_rehearsal.model.selectors import selects, show_selector
from kube_rehearsal.model.wording import sentence


@dataclass(frozen=True)
class _Part:
    clause: str
    edits: tuple[Edit, ...] = ()
    additions: tuple[Addition, ...] = ()
    assumes: tuple[str, ...] = ()


def keep_up(scene: Scene, record: Record) -> Iterator[ProposedFix | str]:
    budgets = record.survey.budgets if record.survey else ()
    have = record.replicas
    if record.course.before < have:
        yield f"Only {record.course.before} of its {have} replicas are ready to begin with. Fix the others."
    elif len(budgets) > 1:
        return
    elif budgets and (why := why_kept(scene, record, budgets[0])):
        yield why
    elif have <= record.course.least_or_quorum and (why := why_no_replica(scene, record)):
        yield (
            f"{why} Loosening its budget would trade the blocked drain for an outage."
            if (budgets and not record.fell)
            else why
        )
    elif budgets:
        yield from _under_its_budget(scene, record, budgets[0], have)
    else:
        yield from _with_no_budget(scene, record, have)


def _enough(record: Record, have: int) -> int:
    return have if have > record.course.least_or_quorum else enough_replicas(record.course)


def _under_its_budget(scene: Scene, record: Record, budget: Budget, have: int) -> Iterator[ProposedFix | str]:
    ref = Ref("", BUDGET, record.namespace, budget.name)
    others, enough = max(budget.expected - have, 0), _enough(record, have)
    is_counted = bool(budget.expected) and not budget.error

    def suits(replicas: int) -> bool:
        spare = replicas - record.needs_with(replicas)
        return is_counted and 1 <= _lets_go(scene.spec(ref), replicas + others) <= spare

    if suits(have):
        yield from spread_out(scene, record) if record.fell else ()
        return
    # Another replica keeps what the budget promises, so it comes first.
    more = max(enough, have + 1)
    if suits(more) and not why_no_replica(scene, record):
        yield _remedy(*_replicas(scene, record, have, more))
    if not is_counted or not record.workload.must_stay_up or scene.controller(record) is None:
        # Kubernetes can count the pods of only some controllers.
        rule = _rule(scene, ref, "minAvailable", max(enough + others - 1, 1))
    else:
        rule = _rule(scene, ref, "maxUnavailable", 1)
    if rule:
        yield _remedy(*_replicas(scene, record, have, enough), *rule)


def _with_no_budget(scene: Scene, record: Record, have: int) -> Iterator[ProposedFix | str]:
    controller = scene.controller(record)
    if controller is None:
        yield f"The input has no selector of {record.title} to write a budget with."
        return
    selector = dig(scene.spec(controller), "selector") or {"matchLabels": dict(record.labels)}
    if controller.kind == "ReplicationController" and "matchLabels" not in selector:
        selector = {"matchLabels": selector}
    selector = _without_jobs(scene, record, selector)
    enough = _enough(record, have)
    replicas = _replicas(scene, record, have, enough)
    for idle in budgets_meant_for(record.survey) if record.survey else ():
        if ref := scene.budget(record, idle.name):
            mended = _Part(
                f"make {ref} select {show_selector(selector)}",
                (Edit(ref, ("spec", "selector"), selector),),
                assumes=(f"{ref}, which selects no pod, was meant for {controller}.",),
            )
            suits = 1 <= _lets_go(scene.spec(ref), enough) <= enough - record.needs_with(enough)
            yield _remedy(*replicas, mended, *(() if suits else _rule(scene, ref, "maxUnavailable", 1)))
    yield _remedy(*replicas, _new_budget(scene, record, controller, selector, enough))


def _without_jobs(scene: Scene, record: Record, selector: KubeObject) -> KubeObject:
    """Kubernetes cannot count a Job's replicas, so one such pod under a budget would block every drain."""
    jobs = (body for ref, body in scene.of_kind("CronJob", "Job") if ref.namespace == record.namespace)
    if not any(selects(selector, pod_labels(each)) for each in jobs):
        return selector
    no_job = {"key": "job-name", "operator": "DoesNotExist"}
    return {**selector, "matchExpressions": [*(selector.get("matchExpressions") or ()), no_job]}


def _new_budget(scene: Scene, record: Record, controller: Ref, selector: KubeObject, replicas: int) -> _Part:
    # Workloads of different kinds may share a name.
    stem = record.name if controller.kind == "Deployment" else f"{record.name}-{controller.kind.lower()}"
    names = itertools.chain([stem], (f"{stem}-{number}" for number in itertools.count(2)))
    name = next(each for each in names if not scene.budget(record, each))
    namespace = dig(scene.objects[controller].body, "metadata", "namespace")
    field, value = ("minAvailable", replicas - 1) if controller.group else ("maxUnavailable", 1)
    body = {
        "apiVersion": KINDS[BUDGET].api_version,
        "kind": BUDGET,
        "metadata": {"name": name, **({"namespace": namespace} if namespace else {})},
        "spec": {field: value, "selector": selector},
    }
    clause = f"add {BUDGET} {record.namespace}/{name} with {field}: {value}"
    assumed = f"A drain may wait for the pods of {controller}, and one that never gets ready may block it."
    return _Part(clause, additions=(Addition(body, controller),), assumes=(assumed,))


def _replicas(scene: Scene, record: Record, have: int, wanted: int) -> list[_Part]:
    controller = scene.controller(record)
    if wanted <= have or controller is None:
        return []
    clause, edits = scaled(scene, controller, wanted)
    return [_Part(clause, tuple(edits), (), tuple(assumed_of_replicas(scene, record, controller, wanted)))]


def _rule(scene: Scene, budget: Ref, field: str, value: int) -> list[_Part]:
    if scene.spec(budget).get(field) == value:
        return []
    other = "minAvailable" if field == "maxUnavailable" else "maxUnavailable"
    edits = (Edit(budget, ("spec", other), how=How.DROP), Edit(budget, ("spec", field), value))
    assumed = f"The pods under {budget} can do their work with one of them away."
    return [_Part(f"set {field}: {value} on {budget}", edits, assumes=(assumed,))]


def _remedy(*parts: _Part) -> ProposedFix:
    told = ", and ".join(each.clause for each in parts)
    return ProposedFix(
        sentence(told),
        tuple(each for part in parts for each in part.edits),
        tuple(each for part in parts for each in part.additions),
        assumes=tuple(each for part in parts for each in part.assumes),
    )


def _lets_go(spec: KubeObject, pods: int) -> int:
    """How many of these ready pods the budget lets go at once. Kubernetes rounds a percentage up."""

    def number(stated: object) -> int:
        digits = str(stated).removesuffix("%")
        amount = int(digits) if digits.isdecimal() else 0
        return math.ceil(amount * pods / 100) if str(stated).endswith("%") else amount

    if spec.get("maxUnavailable") is not None:
        return number(spec["maxUnavailable"])
    return pods - number(spec.get("minAvailable"))
