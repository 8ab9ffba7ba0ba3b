"""What no fix may do, however well it would rehearse."""

from collections.abc import Iterator, Mapping, Sequence

from kube_rehearsal.fixes.changes import Objects, Ref, Remedy, changed_objects, ref_of
from kube_rehearsal.fixes.scene import pod_labels
from kube_rehearsal.model import annotations
from kube_rehearsal.model.cluster import KubeObject
from kube_rehearsal.model.kinds import BUDGET
from kube_rehearsal.model.objects import annotations_of, dig, pod_spec_of
from kube_rehearsal.model.selectors import selects

_COUNTS = ("replicas", "instances", "minReplicas", "maxReplicas", "minReplicaCount", "maxReplicaCount")
# Any other would force pods out, or wait a finding away.
_SETTINGS = ("strategy", "max-surge", "max-unavailable", "minimal")


def forbidden(objects: Objects, remedies: Sequence[Remedy]) -> str | None:
    """The first rule that the remedies break together, as a predicate."""
    return next(_breaches(objects, remedies), None)


def _breaches(objects: Objects, remedies: Sequence[Remedy]) -> Iterator[str]:
    for setting in (each for remedy in remedies for each in remedy.settings):
        if setting.name not in _SETTINGS:
            yield f"would accept a finding by setting {setting.name}"
    changed = changed_objects(objects, remedies)
    for ref, after in changed.items():
        if ref in objects:
            yield from _of_object(ref, objects[ref].body, after)
    for namespace in {
        ref.namespace for ref in changed if ref in objects and _bears_on_cover(objects, ref, changed)
    }:
        before = {ref: each.body for ref, each in objects.items() if ref.namespace == namespace}
        now = before | {ref: each for ref, each in changed.items() if ref.namespace == namespace}
        for ref in sorted(_covered(before) - _covered(now)):
            yield f"would leave {ref} with no budget"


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


def _bears_on_cover(objects: Objects, ref: Ref, changed: Mapping[Ref, KubeObject]) -> bool:
    return ref.kind == BUDGET or pod_labels(objects[ref].body) != pod_labels(changed[ref])


def _covered(bodies: Mapping[Ref, KubeObject]) -> set[Ref]:
    """Also a workload with no replica now. A budget that lets every pod go is none."""
    specs = (dig(each, "spec", default={}) for ref, each in bodies.items() if ref.kind == BUDGET)
    selectors = [
        each.get("selector")
        for each in specs
        if each.get("minAvailable") not in (None, 0, "0%") or each.get("maxUnavailable") not in (None, "100%")
    ]
    return {
        ref
        for ref, body in bodies.items()
        if pod_spec_of(body) and any(selects(each, pod_labels(body)) for each in selectors)
    }
