"""Records that a live cluster's workload wants no more pods, where no replica count shows that.

It is no outage if someone deletes a namespace, or if a bare pod ends or is deleted outside a drain. If
such a workload gets a pod again, it is judged again.
"""

from collections.abc import Container, Iterable
from dataclasses import replace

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
    namespace_of,
    node_of,
)
from kube_rehearsal.model.state import ClusterState
from kube_rehearsal.model.workloads import Workload, workload_of


class Removals:
    """Observes the state. It must do so before the recorder, which records the loss of the pods."""

    def __init__(
        self, state: ClusterState, clock: Clock, history: History, drained_unseen: Container[str]
    ) -> None:
        self._state, self._clock, self._history = state, clock, history
        self._drained_unseen = drained_unseen
        self._ended: set[Workload] = set()

    def observe(self, kind: str, old: KubeObject | None, new: KubeObject | None) -> None:
        state = self._state
        ended: Iterable[Workload] = ()
        if old is None:
            if kind == "Pod" and new and self._ended and is_active(new):
                self._take_back(new)
            return
        if kind == "Namespace" and not is_terminating(old) and (new is None or is_terminating(new)):
            ended = {workload_of(state, each) for each in state.in_namespace("Pod", name_of(old))}
        elif kind == "Pod" and not controller_of(old) and self._ends_by_itself(old, new or old):
            ended = [workload_of(state, old)]
        for workload in sorted(ended):
            self._ended.add(workload)
            self._history.record(WorkloadChanged(self._clock.now, workload, 0))

    def _take_back(self, pod: KubeObject) -> None:
        """Gives a workload that has a new pod its latest replica count and min-ready again."""
        workload, namespace = workload_of(self._state, pod), self._state.get("Namespace", namespace_of(pod))
        if workload not in self._ended or (namespace and is_terminating(namespace)):
            return
        self._ended.remove(workload)
        # A bare pod has neither, so the history need not be searched.
        changes = self._history.of(WorkloadChanged) if controller_of(pod) else ()
        earlier = (it for it in reversed(changes) if it.workload == workload and it.desired != 0)
        before = next(earlier, WorkloadChanged(0, workload, None))
        self._history.record(replace(before, at=self._clock.now))

    def _ends_by_itself(self, old: KubeObject, pod: KubeObject) -> bool:
        node = self._state.get("Node", node_of(pod))
        if not node or not is_active(old) or condition_of(pod, "DisruptionTarget"):
            return False
        # The containers of a task end a moment before its phase does. Only its kubelet ends any other pod.
        has_ended = is_finished(pod) or condition_of(pod, "Ready").get("reason") == "PodCompleted"
        is_done = has_ended and pod["spec"].get("restartPolicy", "Always") != "Always"
        is_drained = is_cordoned_or_disrupted(node) or name_of(node) in self._drained_unseen
        return is_done or ((pod is old or is_terminating(pod)) and not is_drained)
