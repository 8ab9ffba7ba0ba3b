"""Decides whether more replicas would keep a workload up. A finding's advice and `--fix` both use it."""

from collections.abc import Collection
from enum import Enum, auto

from kube_rehearsal.model.events import PodChanged
from kube_rehearsal.model.known_images import ImageFacts
from kube_rehearsal.model.workloads import Workload

PER_NODE_KINDS = ("DaemonSet", "NodeAgent", "StaticPod")
# Two members are no better than one, since the majority of two is two.
_SMALLEST_QUORUM_GROUP = 3


class ScalingLimit(Enum):
    """Says why raising `replicas` would not help."""

    BARE_POD = auto()
    ONE_PER_NODE = auto()
    JOB = auto()
    # A new member has to join by the program's own procedure.
    MEMBERSHIP = auto()
    OWN_VOLUME = auto()
    RUNS_ONCE = auto()
    VIRTUAL_MACHINE = auto()


def scaling_limit(workload: Workload, image: ImageFacts, pods: Collection[PodChanged]) -> ScalingLimit | None:
    if workload.kind in PER_NODE_KINDS:
        return ScalingLimit.ONE_PER_NODE
    if workload.kind == "Job":
        return ScalingLimit.JOB
    if workload.kind == "VirtualMachineInstance":
        return ScalingLimit.VIRTUAL_MACHINE
    if image.needs_majority:
        return ScalingLimit.MEMBERSHIP
    if any(_has_its_own_volume(workload, pod) for pod in pods):
        return ScalingLimit.OWN_VOLUME
    if not image.may_run_twice:
        return ScalingLimit.RUNS_ONCE
    return ScalingLimit.BARE_POD if workload.kind == "Pod" else None


def replicas_to_spare_one(needed: int, *, has_quorum: bool) -> int:
    """Returns the fewest replicas that leave `needed` ready while one is away.

    That is at least 2, or 3 for a program with a quorum.
    """
    return max(needed + 1, _SMALLEST_QUORUM_GROUP if has_quorum else 2)


def _has_its_own_volume(workload: Workload, pod: PodChanged) -> bool:
    """Tells whether the pod keeps data on a volume that a further replica would not share.

    For a StatefulSet, any PersistentVolume or hostPath counts, even if other pods could mount it too.
    """
    if workload.kind == "StatefulSet":
        return bool(pod.volumes) or any(each.startswith("hostPath") for each in pod.scratch)
    return bool(pod.volumes) and not pod.volumes_shared
