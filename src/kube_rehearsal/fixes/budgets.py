"""Budgets that overlap, and budgets that hold pods which are not ready."""

from collections.abc import Iterator

from kube_rehearsal.fixes.changes import Edit, How, ProposedFix, Ref
from kube_rehearsal.fixes.scene import Record, Scene
from kube_rehearsal.model.events import Budget, DrainBlocked, Held
from kube_rehearsal.model.objects import dig
from kube_rehearsal.model.selectors import selects
from kube_rehearsal.model.wording import listing

_POLICY = "unhealthyPodEvictionPolicy"
_PASSING_LABELS = ("pod-template-hash", "controller-revision-hash", "statefulset.kubernetes.io/pod-name")


def why_kept(scene: Scene, record: Record, budget: Budget) -> str | None:
    if budget.holds or budget.depends_on or scene.budget(record, budget.name) is None:
        told = f"An operator keeps PodDisruptionBudget {budget.name} on purpose, and would write it back."
        return f"{told} {budget.fix}".strip()
    return None


def let_unready_go(scene: Scene, record: Record, held: Held) -> Iterator[ProposedFix | str]:
    budget = held.budgets[0]
    if why := why_kept(scene, record, budget):
        yield why
    elif (ref := scene.budget(record, budget.name)) and scene.spec(ref).get(_POLICY) != "AlwaysAllow":
        yield ProposedFix(
            f"Set {_POLICY}: AlwaysAllow on {ref}.",
            (Edit(ref, ("spec", _POLICY), "AlwaysAllow"),),
            assumes=("A pod that is not ready has nothing to lose by an eviction. Its failure stays.",),
        )


def part_budgets(scene: Scene, record: Record, held: Held) -> Iterator[ProposedFix | str]:
    """One budget keeps the workload, the one most its own first. The others leave it out."""
    refs = [ref for each in held.budgets if (ref := scene.budget(record, each.name))]
    fixed = {each.name: why for each in held.budgets if (why := why_kept(scene, record, each))}

    def how_foreign(ref: Ref) -> tuple[int, bool]:
        return len(_under(scene, ref)), record.name not in ref.name

    for kept in sorted(refs, key=how_foreign):
        others = [each for each in refs if each != kept]
        if reasons := [why for name, why in fixed.items() if name != kept.name]:
            yield reasons[0]
            continue
        labels = [_own_label(scene, record, each, kept) for each in others]
        if None in labels:
            yield f"No label tells its pods from the others under {listing(map(str, others))}."
            continue
        pairs = [(ref, label) for ref, label in zip(others, labels, strict=True) if label]
        told = listing(f"{ref} leave out {key}={value}" for ref, (key, value) in pairs)
        yield ProposedFix(
            f"Make {told}, so that only {kept.name} covers {record.title}.",
            tuple(_leaving_out(ref, *label) for ref, label in pairs),
            assumes=(
                f"{kept} is all the protection that {record.title} needs.",
                *(
                    f"{each} then selects no pod, and may as well be deleted."
                    for each in others
                    if _under(scene, each) == [record]
                ),
            ),
        )


def lifted(scene: Scene) -> tuple[ProposedFix, set[str]]:
    """No fix, but a way to see behind blocked drains: their budgets cover nothing. And whom they covered."""
    blockers = [
        (record, held)
        for record in scene.records.values()
        for held in record.holds
        if isinstance(held, DrainBlocked)
    ]
    refs = {
        ref for record, held in blockers for one in held.budgets if (ref := scene.budget(record, one.name))
    }
    edits = tuple(Edit(each, ("spec", "selector"), how=How.DROP) for each in sorted(refs))
    exposed = {each.reported_as for _, held in blockers for each in (held.workload, *held.sharing)}
    return ProposedFix("Lift the budgets that block.", edits), exposed


def _under(scene: Scene, budget: Ref) -> list[Record]:
    selector = scene.spec(budget).get("selector")
    return [
        each
        for each in scene.records.values()
        if each.namespace == budget.namespace and each.sample and selects(selector, each.labels)
    ]


def _own_label(scene: Scene, record: Record, budget: Ref, kept: Ref) -> tuple[str, str] | None:
    """One that no other workload has which would be left with no budget."""
    covered = _under(scene, kept)
    others = [each for each in _under(scene, budget) if each is not record and each not in covered]
    preferred = dig(scene.spec(kept), "selector", "matchLabels", default={})
    for key, value in sorted(record.labels.items(), key=lambda each: each[0] not in preferred):
        if key not in _PASSING_LABELS and all(each.labels.get(key) != value for each in others):
            return key, value
    return None


def _leaving_out(budget: Ref, key: str, value: str) -> Edit:
    expression = {"key": key, "operator": "NotIn", "values": [value]}
    return Edit(budget, ("spec", "selector", "matchExpressions"), expression, How.APPEND)
