"""Works out what can be said of a time in which the cluster was not seen.

A pod's Ready condition carries the time of its last change. If that is the same before and after, the pod
was an endpoint throughout. Nothing is assumed of any other pod.
"""

from collections import Counter
from collections.abc import Hashable

from kube_rehearsal.model.cluster import KubeObject
from kube_rehearsal.model.events import Unseen
from kube_rehearsal.model.objects import condition_of, key_of, labels_of, uid_of
from kube_rehearsal.model.state import ClusterState
from kube_rehearsal.model.workloads import workload_of


class UnseenTime:
    """Remembers the ready pods at the moment at which contact was lost."""

    def __init__(self, state: ClusterState, since: float, reason: str) -> None:
        self._state, self.since, self.reasons = state, since, [reason]
        ready = list(filter(state.is_ready, state.all("Pod")))
        self._workloads = {_readiness(each): workload_of(state, each) for each in ready}
        self._services = {key_of(one) for each in ready for one in state.services_of(each)}

    def ended(self, now: float) -> Unseen:
        """Returns the event for the gap, once the state shows the cluster again."""
        state = self._state
        stayed = [it for it in state.all("Pod") if state.is_ready(it) and _readiness(it) in self._workloads]
        before = Counter(self._workloads.values())
        after = Counter(self._workloads[_readiness(each)] for each in stayed)
        served = {key_of(one) for each in stayed for one in state.services_of(each)}
        return Unseen(
            self.since,
            now - self.since,
            self.reasons[0],
            tuple((each, after[each]) for each in sorted(before) if after[each] < before[each]),
            tuple(sorted(each for each in self._services - served if state.get("Service", each))),
        )

    def still_open(self, now: float) -> Unseen:
        return Unseen(self.since, now - self.since, self.reasons[0], is_open_ended=True)


def _readiness(pod: KubeObject) -> Hashable:
    return (
        uid_of(pod),
        condition_of(pod, "Ready").get("lastTransitionTime"),
        frozenset(labels_of(pod).items()),
    )
