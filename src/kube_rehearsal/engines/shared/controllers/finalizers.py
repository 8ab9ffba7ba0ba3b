"""A model of whatever controller clears a pod's finalizers. Nothing shows that the real one does."""

import math

from kube_rehearsal.engines.shared.model import Model, World
from kube_rehearsal.model import annotations
from kube_rehearsal.model.clock import Timer
from kube_rehearsal.model.cluster import KubeObject
from kube_rehearsal.model.objects import JOB_FINALIZER, annotations_of, foreign_finalizers, key_of, uid_of
from kube_rehearsal.model.outcomes import remark
from kube_rehearsal.model.wording import listing
from kube_rehearsal.model.workloads import setting, workload_of


class Finalizers(Model):
    def __init__(self, world: World) -> None:
        super().__init__(world)
        self._timers: dict[str, Timer] = {}

    def observe(self, kind: str, old: KubeObject | None, new: KubeObject | None) -> None:
        if kind == "Pod" and new is not None and _is_held(new):
            self.revisit(key_of(new))

    def reconcile(self, key: str) -> None:
        pod = self.state.get("Pod", key)
        if pod is None or not _is_held(pod) or not self.world.is_stand_in(pod):
            return
        stated = setting(self.state, pod, annotations.FINALIZER_SECONDS)
        if stated == math.inf or (stated is None and annotations.STUCK in annotations_of(pod)):
            return
        if stated and uid_of(pod) not in self._timers:
            self._timers[uid_of(pod)] = self.revisit_after(stated, key)
        if stated and self._timers[uid_of(pod)].due > self.world.clock.now:
            return
        names = listing(pod["metadata"]["finalizers"])
        self.world.history.remark(f"The controller of the finalizer {names} did not run; a model cleared it.")
        if stated is None and foreign_finalizers(pod):
            self.world.history.remark(
                remark(
                    "finalizer",
                    f"Its drain ends only if a controller clears the finalizer {names}.",
                    workload_of(self.state, pod).reported_as,
                    f'If one does, annotate the workload with {annotations.FINALIZER_SECONDS}: "5", or '
                    "however long that takes.",
                )
            )
        self.world.mirror.patch(pod, {"metadata": {"finalizers": None}})
        self.world.mirror.see_removal(pod)


def _is_held(pod: KubeObject) -> bool:
    """Its kubelet is done with it, and so is the Job controller, which does run."""
    finalizers = pod["metadata"].get("finalizers")
    has_stopped = pod["metadata"].get("deletionGracePeriodSeconds") == 0
    return bool(has_stopped and finalizers and JOB_FINALIZER not in finalizers)
