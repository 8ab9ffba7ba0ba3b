"""Compares pod templates, and carries the difference between two of them over to a pod of the first.

The pod keeps whatever admission gave it beyond its template, such as a sidecar or a LimitRange's requests.
"""

from contextlib import suppress
from typing import Any

from kube_rehearsal.inputs.prepare.applied import without_defaults
from kube_rehearsal.inputs.prepare.field_copies import public_copy
from kube_rehearsal.inputs.prepare.scrub import pre_stop_seconds
from kube_rehearsal.inputs.sources.change.cluster import with_field
from kube_rehearsal.model import annotations
from kube_rehearsal.model.cluster import KubeObject
from kube_rehearsal.model.objects import annotations_of, dig, labels_of
from kube_rehearsal.model.quantities import quantity

_CONTAINERS = ("initContainers", "containers")
# Admission adds to these lists, whose items have no name of their own.
_SETS = ("tolerations", "readinessGates", "volumeMounts")
# These fields hold a quantity, or a mapping of them. The API server writes 0.5 as 500m.
_QUANTITIES = (
    *("capacity", "default", "defaultRequest", "divisor", "hard", "limits", "max", "maxLimitRequestRatio"),
    *("min", "podFixed", "requests", "sizeLimit"),
)
# The scheduler reads these fields of a pod's spec, besides its containers' requests and ports.
SCHEDULING_FIELDS = (
    *("affinity", "hostNetwork", "nodeName", "nodeSelector", "priorityClassName", "resourceClaims"),
    *("resources", "runtimeClassName", "schedulerName", "schedulingGates", "tolerations"),
    "topologySpreadConstraints",
)
# Admission works these out from a pod's classes.
_FROM_CLASSES = {"priorityClassName": ("priority", "preemptionPolicy"), "runtimeClassName": ("overhead",)}
_KNOWN_ANNOTATIONS = (*annotations.OF_PODS, annotations.DO_NOT_DISRUPT, annotations.SAFE_TO_EVICT)


def comparable(value: Any) -> Any:
    """Return the value without Kubernetes' defaults, and with its quantities as numbers."""
    return without_defaults(_with_numbers(value, is_quantity=False))


def _with_numbers(value: Any, *, is_quantity: bool) -> Any:
    if isinstance(value, dict):
        return {
            key: _with_numbers(each, is_quantity=is_quantity or key in _QUANTITIES)
            for key, each in value.items()
        }
    if isinstance(value, list):
        return [_with_numbers(each, is_quantity=False) for each in value]
    if is_quantity:
        with suppress(ValueError):
            return round(quantity(value), 9)
    # The API server leaves an empty string out.
    return None if value == "" else value


def differ(dumped: KubeObject, stated: KubeObject) -> bool:
    """Return whether a manifest's template differs from a dumped one in anything that the dump shows."""
    if annotations.TEMPLATE_DIGEST in annotations_of(dumped):
        return bool(_as_in_a_snapshot(dumped) != _as_in_a_snapshot(stated))
    return bool(comparable(dumped) != comparable(stated))


def _as_in_a_snapshot(template: KubeObject) -> Any:
    spec = template.get("spec") or {}
    public = public_copy(spec, "PodSpec", is_validated=True)
    for field in _CONTAINERS:
        for copied, container in zip(public.get(field) or (), spec.get(field) or (), strict=True):
            copied |= {"image": container.get("image"), "lifecycle": pre_stop_seconds(container)}
            for probe in (name for name in copied if name.endswith("Probe")):
                copied[probe] = {key: it for key, it in copied[probe].items() if not isinstance(it, dict)}
                copied[probe]["name"] = probe
    return comparable({"metadata": _known_metadata(template), "spec": public})


def _known_metadata(template: KubeObject) -> KubeObject:
    known = {key: value for key, value in annotations_of(template).items() if key in _KNOWN_ANNOTATIONS}
    return {"labels": labels_of(template), "annotations": known}


def disruption_fields(template: KubeObject) -> KubeObject:
    """Return the part of a template that decides where its pods run, and how they are evicted."""
    spec = template.get("spec") or {}
    kept = {key: spec[key] for key in (*SCHEDULING_FIELDS, "terminationGracePeriodSeconds") if key in spec}
    for field in filter(spec.get, _CONTAINERS):
        kept[field] = [{"name": it.get("name"), "resources": it.get("resources") or {}} for it in spec[field]]
    return {"metadata": _known_metadata(template), "spec": kept}


def asks_the_same(before: KubeObject, after: KubeObject) -> bool:
    """Return whether the scheduler would see no difference between two pods."""

    def asked(pod: KubeObject) -> Any:
        spec = pod["spec"]
        containers = [each for field in _CONTAINERS for each in spec.get(field) or ()]
        return comparable(
            {
                **{key: spec.get(key) for key in SCHEDULING_FIELDS},
                "each": [
                    {
                        "requests": dig(each, "resources", "requests"),
                        "ports": [port for port in each.get("ports") or () if port.get("hostPort")],
                    }
                    for each in containers
                ],
                "claims": list(
                    filter(None, (it.get("persistentVolumeClaim") for it in spec.get("volumes", ())))
                ),
            }
        )

    return bool(asked(before) == asked(after))


def remade(pod: KubeObject, old: KubeObject, new: KubeObject, *, is_of_old: bool = True) -> KubeObject:
    """Return a pod, or a template, as it would be if it had been made from `new` in place of `old`.

    If it is not known to be of `old`, it gets all of `new`, and not only what differs.
    """
    made: KubeObject = carried(_as_a_pod(old), _as_a_pod(new), pod, everything=not is_of_old)
    for field, derived in _FROM_CLASSES.items():
        for each in derived if dig(made, "spec", field) != dig(pod, "spec", field) else ():
            made = with_field(made, ("spec", each), None)
    return made


def _as_a_pod(template: KubeObject) -> KubeObject:
    """Return what a pod gets of a template. It requests as much as its limit where it states no request."""
    spec = dict(template.get("spec") or {})
    for field in filter(spec.get, _CONTAINERS):
        spec[field] = [
            with_field(
                each, ("resources", "requests"), limits | dig(each, "resources", "requests", default={})
            )
            if (limits := dig(each, "resources", "limits"))
            else each
            for each in spec[field]
        ]
    return {
        "metadata": {"labels": labels_of(template), "annotations": annotations_of(template)},
        "spec": spec,
    }


def carried(old: Any, new: Any, live: Any, *, everything: bool = False, field: str = "") -> Any:
    """Return `live` with the difference between `old` and `new`. None stands for a field that is not set."""
    if not everything and _alike(field, old, new):
        return live
    values = [each for each in (old, new, live) if each is not None]
    if all(isinstance(each, dict) for each in values):
        merged = dict(live or {})
        for key in {**(old or {}), **(new or {})}:
            name = field if field in _QUANTITIES else key
            merged[key] = carried(
                dig(old, key), dig(new, key), dig(live, key), everything=everything, field=name
            )
        merged = {key: each for key, each in merged.items() if each is not None}
        return merged if merged or new is not None else None
    if all(isinstance(each, list) for each in values):
        if field in _SETS:
            known = comparable([*(old or ()), *(new or ())])
            return [*(new or ()), *(each for each in live or () if comparable(each) not in known)] or None
        before, after, now = (_by_name(each or ()) for each in (old, new, live))
        if before is not None and after is not None and now is not None:
            # An item that is gone takes with it what admission had added to it.
            now = {name: each for name, each in now.items() if name in after or name not in before}
            now |= {
                name: carried(before.get(name), each, now.get(name), everything=everything)
                for name, each in after.items()
            }
            return list(filter(None, now.values())) or None
    return new


def _alike(field: str, old: Any, new: Any) -> bool:
    # An empty mapping can mean something, as `emptyDir: {}` does, so two mappings are looked into.
    if isinstance(old, dict | list) or isinstance(new, dict | list):
        return bool(old == new)
    return bool(comparable({field: old}) == comparable({field: new}))


def _by_name(items: Any) -> dict[str, KubeObject] | None:
    named = {each["name"]: each for each in items if isinstance(dig(each, "name"), str)}
    return named if len(named) == len(items) else None
