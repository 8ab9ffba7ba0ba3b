"""Records that a live cluster's workload wants no more pods, where no replica count shows that.

It is no outage if someone deletes a namespace, or if a bare pod ends or is deleted outside a drain.
"""

from collections.abc import Iterable

from kube_rehearsal.history.log import History
from kube_rehearsal.model.clock import Clock
from kube_rehearsal.model.cluster import KubeObject
from kube_rehearsal.model.events import WorkloadChanged
from kube_rehearsal.model.objects import (
    condition_of,
    controller_of,
    is_active,
    is_cordoned_or_disrupted,
    is_finished,
    is_terminating,
    name_of,
    node_of,
)
from kube_rehearsal.model.state import ClusterState
from kube_rehearsal.model.workloads import Workload, workload_of


class Removals:
    """Observes the state. It must do so before the recorder, which records the loss of the pods."""

    def __init__(self, state: ClusterState, clock: Clock, history: History) -> None:
        self._state, self._clock, self._history = state, clock, history

    def observe(self, kind: str, old: KubeObject | None, new: KubeObject | None) -> None:
        state = self._state
        ended: Iterable[Workload] = ()
        if old is None:
            return
        if kind == "Namespace" and not is_terminating(old) and (new is None or is_terminating(new)):
            ended = {workload_of(state, each) for each in state.in_namespace("Pod", name_of(old))}
        elif kind == "Pod" and not controller_of(old) and self._ends_by_itself(old, new or old):
            ended = [workload_of(state, old)]
        for workload in sorted(ended):
            self._history.record(WorkloadChanged(self._clock.now, workload, 0))

    def _ends_by_itself(self, old: KubeObject, pod: KubeObject) -> bool:
        node = self._state.get("Node", node_of(pod))
        if not node or not is_active(old) or condition_of(pod, "DisruptionTarget"):
            return False
        # The containers of a task end a moment before its phase does. Only its kubelet ends any other pod.
        has_ended = is_finished(pod) or condition_of(pod, "Ready").get("reason") == "PodCompleted"
        is_done = has_ended and pod["spec"].get("restartPolicy", "Always") != "Always"
        return is_done or ((pod is old or is_terminating(pod)) and not is_cordoned_or_disrupted(node))
