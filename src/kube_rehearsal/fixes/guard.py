"""What no fix may do, however well it would rehearse."""

from collections.abc import Iterator, Mapping, Sequence

from kube_rehearsal.fixes.changes import Objects, ProposedFix, Ref, changed_objects, ref_of
from kube_rehearsal.fixes.scene import pod_labels
from kube_rehearsal.inputs.pod_autoscalers import REPLICA_BOUNDS
from kube_rehearsal.model import annotations
from kube_rehearsal.model.cluster import KubeObject
from kube_rehearsal.model.kinds import BUDGET
from kube_rehearsal.model.known_images import ImageFacts
from kube_rehearsal.model.objects import annotations_of, controller_of, dig, pod_spec_of
from kube_rehearsal.model.selectors import Rule, selects
from kube_rehearsal.model.wording import listing
from kube_rehearsal.operators import DEPLOYMENT_LIKE

_COPIES = ("replicas", *(field for bounds in REPLICA_BOUNDS.values() for field in bounds))
# An operator's `instances` are not copies, since the operator makes them replicas of one another.
_COUNTS = (*_COPIES, "instances")
# Any other would force pods out, or wait a finding away.
_SETTINGS = ("strategy", "max-surge", "max-unavailable", "minimal")


def forbidden(
    objects: Objects, images: Mapping[Ref, ImageFacts], remedies: Sequence[ProposedFix]
) -> str | None:
    """The first rule that the remedies break together, as a predicate. `images` are by controller."""
    return next(_breaches(objects, images, remedies), None)


def _breaches(
    objects: Objects, images: Mapping[Ref, ImageFacts], remedies: Sequence[ProposedFix]
) -> Iterator[str]:
    for setting in (each for remedy in remedies for each in remedy.settings):
        if setting.name not in _SETTINGS:
            yield f"would accept a finding by setting {setting.name}"
    changed = changed_objects(objects, remedies)
    for ref, after in changed.items():
        if ref in objects:
            yield from _of_object(ref, objects[ref].body, after)
            yield from _of_program(ref, objects[ref].body, after, images)
    yield from (f"would leave {ref} with no budget" for ref in _uncovered(objects, changed))


def _of_object(ref: Ref, before: KubeObject, after: KubeObject) -> Iterator[str]:
    if ref_of(after) != ref or (pod_spec_of(before) and not pod_spec_of(after)):
        yield f"would delete {ref}"
    if dig(after, "metadata", "deletionTimestamp") != dig(before, "metadata", "deletionTimestamp"):
        yield f"would delete {ref}"
    for field in _COUNTS:
        old, new = (dig(each, "spec", field, default=1) for each in (before, after))
        if isinstance(old, int) and new < old:
            yield f"would lower {field} of {ref}"
    if _stated(before) != _stated(after):
        yield f"would accept a finding by an annotation on {ref}"


def _of_program(
    ref: Ref, before: KubeObject, after: KubeObject, images: Mapping[Ref, ImageFacts]
) -> Iterator[str]:
    """A stand-in for the program would not show these faults in a rehearsal."""
    is_raised = any(
        dig(after, "spec", field, default=1) > old
        for field in _COPIES
        if isinstance(old := dig(before, "spec", field, default=1), int)
    )
    # An autoscaler acts on its target, and a ReplicaSet stands for its owner.
    other = dig(before, "spec", "scaleTargetRef") or controller_of(before) or {}
    kind = dig(other, "kind", default="Deployment")
    above = Ref(DEPLOYMENT_LIKE.get(kind, ""), kind, ref.namespace, dig(other, "name", default=""))
    for each in (each for each in (ref, above) if each in images):
        image = images[each]
        if is_raised and (image.needs_majority or not image.may_run_twice):
            yield f"would start another copy of {image.program or 'a program that must run once'} in {each}"
        if image.data and dig(before, "spec", "template") != dig(after, "spec", "template"):
            yield f"would replace the pods of {each}, and so lose the data on {listing(image.data)}"


def _stated(body: KubeObject) -> list[dict[str, str]]:
    """What is said of a workload decides what counts as a finding. Its start time may be carried over."""
    return [
        {
            key: value
            for key, value in annotations_of(each).items()
            if key.startswith(annotations.PREFIX) and key != annotations.START_SECONDS
        }
        for each in (body, dig(body, "spec", "template", default={}))
    ]


def _uncovered(objects: Objects, changed: Mapping[Ref, KubeObject]) -> Iterator[Ref]:
    """Also a workload that has no replica now."""
    before = {ref: objects[ref].body for ref in changed if ref in objects}
    moved = [
        ref for ref, body in before.items() if ref.kind == BUDGET and _cover(body) != _cover(changed[ref])
    ]
    relabelled = [ref for ref, body in before.items() if pod_labels(body) != pod_labels(changed[ref])]
    for namespace in sorted({ref.namespace for ref in (*moved, *relabelled)}):
        old = {ref: each.body for ref, each in objects.items() if ref.namespace == namespace}
        new = old | {ref: body for ref, body in changed.items() if ref.namespace == namespace}
        lost = [_cover(old[ref]) for ref in old if ref in moved or (relabelled and ref.kind == BUDGET)]
        kept = [_cover(body) for ref, body in new.items() if ref.kind == BUDGET]
        for ref in old:
            has_pods = pod_spec_of(old[ref]) or ref.kind == "CronJob"
            if has_pods and _is_under(lost, old[ref]) and not _is_under(kept, new[ref]):
                yield ref


def _cover(budget: KubeObject) -> Rule | None:
    """Its selector. A budget that lets every pod go covers none."""
    spec = dig(budget, "spec", default={})
    holds = spec.get("minAvailable") not in (None, 0, "0%") or spec.get("maxUnavailable") not in (
        None,
        "100%",
    )
    return spec.get("selector") if holds else None


def _is_under(selectors: Sequence[Rule | None], body: KubeObject) -> bool:
    return any(selects(each, pod_labels(body)) for each in selectors)
