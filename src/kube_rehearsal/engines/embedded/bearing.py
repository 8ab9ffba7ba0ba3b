"""Which changes could get a waiting pod a node. It only saves asking the scheduler in vain."""

from kube_rehearsal.model.cluster import KubeObject
from kube_rehearsal.model.kinds import CLAIM, VOLUME
from kube_rehearsal.model.objects import (
    HARD_AFFINITY,
    claims_of,
    dig,
    has_condition,
    is_active,
    is_finished,
    is_terminating,
    labels_of,
    node_of,
)
from kube_rehearsal.model.selectors import selects


def bears_on_placement(kind: str, old: KubeObject | None, new: KubeObject | None) -> bool:
    return _what_placement_sees(kind, old) != _what_placement_sees(kind, new)


def is_neighbour(waiting: KubeObject, old: KubeObject | None, new: KubeObject | None) -> bool:
    """Whether a change to a placed pod can matter to a waiting one, other than by the room that it takes."""
    other, spec = new or old or {}, waiting["spec"]
    counted_before, counted_now = (bool(each and node_of(each) and is_active(each)) for each in (old, new))
    spreads = spec.get("topologySpreadConstraints", ())
    return bool(
        (
            counted_before != counted_now
            and any(selects(each.get("labelSelector"), labels_of(other)) for each in spreads)
        )
        or dig(spec, "affinity", "podAffinity", HARD_AFFINITY)
        or any(_avoids(waiting, each) or _avoids(each, waiting) for each in (old, new) if each)
        or any(port.get("hostPort") for each in spec["containers"] for port in each.get("ports", ()))
        or claims_of(waiting)
        or spec.get("priority", 0) > other["spec"].get("priority", 0)
    )


def _avoids(pod: KubeObject, other: KubeObject) -> bool:
    """Errs towards yes: a term's namespaces and label keys could only narrow it."""
    terms = dig(pod, "spec", "affinity", "podAntiAffinity", HARD_AFFINITY, default=())
    return any(selects(each.get("labelSelector"), labels_of(other)) for each in terms)


def _what_placement_sees(kind: str, body: KubeObject | None) -> object:
    if body is None:
        return None
    if kind == "Pod" and node_of(body):
        return node_of(body), is_terminating(body), is_finished(body), labels_of(body)
    if kind == "Node":
        return body["spec"], labels_of(body), has_condition(body, "Ready")
    if kind in (CLAIM, VOLUME):
        return dig(body, "status", "phase")
    return None
