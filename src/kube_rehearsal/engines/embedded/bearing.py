"""Which changes could get a waiting pod a node. It only saves asking the scheduler in vain."""

from collections.abc import Callable, Iterator

from kube_rehearsal.model.cluster import KubeObject
from kube_rehearsal.model.kinds import CLAIM, VOLUME
from kube_rehearsal.model.objects import (
    HARD_AFFINITY,
    dig,
    has_condition,
    is_active,
    is_finished,
    is_terminating,
    labels_of,
    node_of,
)
from kube_rehearsal.model.selectors import selects

_PLENTIFUL_VOLUMES = {"configMap", "downwardAPI", "emptyDir", "hostPath", "projected", "secret"}


def bears_on_placement(kind: str, old: KubeObject | None, new: KubeObject | None) -> bool:
    return _what_placement_sees(kind, old) != _what_placement_sees(kind, new)


def is_neighbour(
    waiting: KubeObject,
    old: KubeObject | None,
    new: KubeObject | None,
    is_near: Callable[[str], bool] = lambda _topology_key: True,
) -> bool:
    """Whether a change to a placed pod can matter to a waiting one, other than by the room that it takes.

    `is_near` tells if the placed pod's node shares a label's value with one that the waiting pod could have.
    """
    other, spec = new or old or {}, waiting["spec"]
    counted_before, counted_now = (bool(each and node_of(each) and is_active(each)) for each in (old, new))
    spreads = spec.get("topologySpreadConstraints", ())
    return bool(
        (
            counted_before != counted_now
            and any(selects(each.get("labelSelector"), labels_of(other)) for each in spreads)
        )
        or dig(spec, "affinity", "podAffinity", HARD_AFFINITY)
        or any(is_near(key) for each in (old, new) if each for key in _keys_that_part(waiting, each))
        or _needs_something_scarce(spec)
        or spec.get("priority", 0) > other["spec"].get("priority", 0)
    )


def _needs_something_scarce(spec: KubeObject) -> bool:
    """A host port, a disk or a device."""
    containers = (*spec["containers"], *spec.get("initContainers", ()))
    return bool(
        any(port.get("hostPort") for each in containers for port in each.get("ports", ()))
        or any(_PLENTIFUL_VOLUMES.isdisjoint(each) for each in spec.get("volumes", ()))
        or spec.get("resourceClaims")
    )


def _keys_that_part(one: KubeObject, another: KubeObject) -> Iterator[str]:
    """Errs towards more: a term's namespaces and label keys could only narrow it."""
    for pod, other in ((one, another), (another, one)):
        for term in dig(pod, "spec", "affinity", "podAntiAffinity", HARD_AFFINITY, default=()):
            if selects(term.get("labelSelector"), labels_of(other)):
                yield term["topologyKey"]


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
