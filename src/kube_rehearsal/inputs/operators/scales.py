"""Relative budgets over pods of an absent controller, where the input has no status to hold them at.

Kubernetes asks the controller's scale subresource for the total, and allows no eviction without one.
"""

import math
from collections.abc import Sequence

from kube_rehearsal.inputs.operators.evidence import Evidence
from kube_rehearsal.model.cluster import KubeObject
from kube_rehearsal.model.kinds import BUDGET
from kube_rehearsal.model.objects import api_group, controller_of, dig, is_built_in, key_of, namespaced_key
from kube_rehearsal.model.outcomes import Remark, remark
from kube_rehearsal.model.state import ClusterState
from kube_rehearsal.model.workloads import workload_of

_HAS_SCALE = {
    ("apps", "ReplicaSet"): True,
    ("apps", "StatefulSet"): True,
    ("argoproj.io", "Rollout"): True,
    ("postgresql.cnpg.io", "Cluster"): True,
    ("core.strimzi.io", "StrimziPodSet"): False,
}


def count_for_absent_controllers(state: ClusterState, originals: Sequence[KubeObject]) -> list[Remark]:
    """Turns such budgets into whole numbers. Returns what there is to say of that."""
    evidence, notes = Evidence(state, originals), list[Remark]()
    for original in evidence.resources("policy", BUDGET):
        budget = state.get(BUDGET, namespaced_key(original))
        if budget is None or dig(original, "status", "desiredHealthy") is not None:
            continue
        pods = evidence.pods_under(budget)
        owners = [owner for pod in pods if state.owner(pod) is None and (owner := controller_of(pod))]
        needed = _needed(budget["spec"], len(pods))
        scales = {_has_scale(owner, evidence) for owner in owners}
        if needed is None or not owners or False in scales:
            continue
        budget["spec"].pop("maxUnavailable", None)
        budget["spec"]["minAvailable"] = needed
        notes.append(
            f"PodDisruptionBudget {key_of(budget)} was held at {needed} of the input's {len(pods)} pods, "
            "because their controller did not run."
        )
        if None in scales:
            notes.append(
                remark(
                    "scale-subresource",
                    f"PodDisruptionBudget {key_of(budget)} allows evictions only if {owners[0]['kind']} has "
                    "a scale subresource, which the input does not show.",
                    workload_of(state, pods[0]).reported_as,
                    f"Add the CustomResourceDefinition of {owners[0]['kind']} to the input.",
                )
            )
    return notes


def _has_scale(owner: KubeObject, evidence: Evidence) -> bool | None:
    sort = (api_group(owner), owner["kind"])
    for each in evidence.resources("apiextensions.k8s.io", "CustomResourceDefinition"):
        if (dig(each, "spec", "group"), dig(each, "spec", "names", "kind")) == sort:
            versions = dig(each, "spec", "versions")
            return isinstance(versions, list) and any(dig(one, "subresources", "scale") for one in versions)
    return _HAS_SCALE.get(sort, False if is_built_in(owner) else None)


def _needed(spec: KubeObject, total: int) -> int | None:
    """None for a budget that needs no total."""
    if (most := spec.get("maxUnavailable")) is not None:
        return max(0, total - _share(most, total))
    least = spec.get("minAvailable")
    return _share(least, total) if isinstance(least, str) else None


def _share(amount: int | str, total: int) -> int:
    return amount if isinstance(amount, int) else math.ceil(int(amount.removesuffix("%")) * total / 100)
