"""Models how GKE Autopilot upgrades nodes: as GKE does, but with a limit on the pods' grace periods."""

from dataclasses import replace

from kube_rehearsal.model.cluster import KubeObject
from kube_rehearsal.model.objects import labels_of, node_of
from kube_rehearsal.procedures.drain import DrainRules, grace_of
from kube_rehearsal.procedures.rollouts.gke import GkeRollout

_MAX_GRACE, _MAX_GRACE_ON_SPOT = 600, 25


class AutopilotRollout(GkeRollout):
    def rules(self) -> DrainRules:
        return replace(super().rules(), grace=self._grace)

    def _grace(self, pod: KubeObject) -> int:
        node = self.engine.state.get("Node", node_of(pod)) or {}
        is_spot = labels_of(node).get("cloud.google.com/gke-spot") == "true"
        return min(grace_of(pod), _MAX_GRACE_ON_SPOT if is_spot else _MAX_GRACE)


ROLLOUT = AutopilotRollout
