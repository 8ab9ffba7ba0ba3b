"""Makes up for owners that are not loaded, such as an operator's custom resource.

Their names and annotations are copied to the objects that they own. A PodDisruptionBudget with
`maxUnavailable` or a percentage takes its total from the owner's replica count, and Kubernetes allows no
eviction if it cannot get that. So such a budget is pinned to a fixed `minAvailable`.
"""

import math
from collections.abc import Sequence

from kube_rehearsal.model import annotations
from kube_rehearsal.model.cluster import KubeObject
from kube_rehearsal.model.objects import (
    CONTROLLERS,
    PDB,
    annotations_of,
    api_group,
    condition_of,
    controller_of,
    dig,
    is_built_in,
    is_controlled_by,
    key_of,
    namespaced_key,
)
from kube_rehearsal.model.outcomes import Remark, remark
from kube_rehearsal.model.state import ClusterState
from kube_rehearsal.model.workloads import workload_of
from kube_rehearsal.operators import CUSTOM_RESOURCES
from kube_rehearsal.operators.input_objects import InputObjects

_HAS_SCALE = {
    ("apps", "ReplicaSet"): True,
    ("apps", "StatefulSet"): True,
    **{group_kind: each.has_scale for group_kind, each in CUSTOM_RESOURCES.items()},
}


def annotate_top_owners(state: ClusterState, originals: Sequence[KubeObject]) -> None:
    """Annotate each pod or controller whose owner is not loaded with what is needed from its owners.

    It inherits their kube-rehearsal/ annotations, such as min-ready. If its owner has an owner too, it also
    gets the name of the topmost one.
    """
    known = {(each["kind"], namespaced_key(each)): each for each in originals}
    for kind in ("Pod", *CONTROLLERS):
        for body in state.all(kind):
            if state.owner(body):
                continue
            own = body["metadata"]["annotations"]
            chain: list[tuple[str, str]] = []
            reference = controller_of(body)
            while (
                reference
                and (link := (reference["kind"], namespaced_key(body, reference["name"]))) not in chain
            ):
                chain.append(link)
                owner = known.get(link, {"metadata": {}})
                for name in annotations_of(owner).keys() & annotations.STATED:
                    own.setdefault(name, annotations_of(owner)[name])
                reference = controller_of(owner)
            if len(chain) > 1:
                own[annotations.TOP_OWNER] = chain[-1][1].partition("/")[2]


def copy_workload_annotations_up(state: ClusterState) -> None:
    """Copy the min-ready and quorum annotations from each pod to its workload, where they are read."""
    for pod in state.all("Pod"):
        for name in annotations_of(pod).keys() & annotations.OF_WORKLOADS:
            state.lineage(pod)[-1]["metadata"]["annotations"].setdefault(name, annotations_of(pod)[name])


def pin_pdbs_by_status(state: ClusterState, originals: Sequence[KubeObject]) -> list[str]:
    """Set `minAvailable` to the dump's `desiredHealthy` on each budget whose pods' controller is not loaded.

    A budget is left alone if its `minAvailable` is a number already, or if the real cluster could not
    evaluate it either (SyncFailed). Return a note for each one that was changed.
    """
    notes = []
    for original in originals:
        pdb = state.get(PDB, namespaced_key(original)) if original["kind"] == PDB else None
        needed = dig(original, "status", "desiredHealthy")
        if pdb is None or needed is None or isinstance(dig(pdb, "spec", "minAvailable"), int):
            continue
        failed_for_real = condition_of(original, "DisruptionAllowed").get("reason") == "SyncFailed"
        if not failed_for_real and any(_lacks_replica_count(state, pod) for pod in state.pods_under(pdb)):
            pdb["spec"].pop("maxUnavailable", None)
            pdb["spec"]["minAvailable"] = needed
            notes.append(
                f"PodDisruptionBudget {namespaced_key(original)} was held at the dump's {needed} healthy "
                "pods, because their controller did not run."
            )
    return notes


def _lacks_replica_count(state: ClusterState, pod: KubeObject) -> bool:
    top = state.lineage(pod)[-1]
    # A ReplicaSet's own count serves, unless it belongs to a Deployment.
    return controller_of(pod) is not None if top is pod else is_controlled_by(top, "Deployment")


def pin_pdbs_by_pod_count(state: ClusterState, originals: Sequence[KubeObject]) -> list[Remark]:
    """Set a fixed `minAvailable` on each budget that has no status and whose pods' controller is not loaded.

    Its `maxUnavailable` or percentage is applied to the number of its pods in the input. If the controller
    has no scale subresource, the real budget allows no eviction either, and is left alone. Return a note for
    each changed budget, and a further remark where the input does not show whether that subresource exists.
    """
    objects, notes = InputObjects(state, originals), list[Remark]()
    for original in objects.resources("policy", PDB):
        pdb = state.get(PDB, namespaced_key(original))
        if pdb is None or dig(original, "status", "desiredHealthy") is not None:
            continue
        pods = objects.pods_under(pdb)
        owners = [owner for pod in pods if state.owner(pod) is None and (owner := controller_of(pod))]
        needed = _min_available(pdb["spec"], len(pods))
        scales = {_has_scale(owner, objects) for owner in owners}
        if needed is None or not owners or False in scales:
            continue
        pdb["spec"].pop("maxUnavailable", None)
        pdb["spec"]["minAvailable"] = needed
        notes.append(
            f"PodDisruptionBudget {key_of(pdb)} was held at {needed} of the input's {len(pods)} pods, "
            "because their controller did not run."
        )
        if None in scales:
            notes.append(
                remark(
                    "scale-subresource",
                    f"PodDisruptionBudget {key_of(pdb)} allows evictions only if {owners[0]['kind']} has "
                    "a scale subresource, which the input does not show.",
                    workload_of(state, pods[0]).reported_as,
                    f"Add the CustomResourceDefinition of {owners[0]['kind']} to the input.",
                )
            )
    return notes


def _has_scale(owner: KubeObject, objects: InputObjects) -> bool | None:
    """Return whether the owner's kind has a scale subresource, or None if that is not known."""
    group_kind = (api_group(owner), owner["kind"])
    for each in objects.resources("apiextensions.k8s.io", "CustomResourceDefinition"):
        if (dig(each, "spec", "group"), dig(each, "spec", "names", "kind")) == group_kind:
            versions = dig(each, "spec", "versions")
            return isinstance(versions, list) and any(dig(one, "subresources", "scale") for one in versions)
    return _HAS_SCALE.get(group_kind, False if is_built_in(owner) else None)


def _min_available(spec: KubeObject, total: int) -> int | None:
    """Return how many of `total` pods a budget's `maxUnavailable` or percentage requires to stay.

    Return None for any other budget, since it does not depend on the total.
    """
    if (most := spec.get("maxUnavailable")) is not None:
        return max(0, total - _as_count(most, total))
    least = spec.get("minAvailable")
    return _as_count(least, total) if isinstance(least, str) else None


def _as_count(amount: int | str, total: int) -> int:
    return amount if isinstance(amount, int) else math.ceil(int(amount.removesuffix("%")) * total / 100)
