"""Runs the Deployment controller only while it has something to decide.

As pods move, all that it does for a Deployment at rest is to copy counts into its status, three times a pod.
"""

from collections.abc import Iterable

from kube_rehearsal.engines.embedded.control_plane import LocalControlPlane
from kube_rehearsal.engines.shared.expectations import is_rolling
from kube_rehearsal.model.state import ClusterState

# With fewer, restarting the controller manager would cost more than it saves.
IDLE_POD_CHANGES = 300


class DeploymentDuty:
    def __init__(self, state: ClusterState, control_plane: LocalControlPlane) -> None:
        self._state, self._control_plane = state, control_plane
        self._needed_at = 0

    def call_for(self, awaited: Iterable[tuple[str, str]]) -> None:
        if any(kind == "Deployment" for kind, _ in awaited):
            self._needed_at = self._state.changes["Pod"]
            self._control_plane.run_deployments(True)

    def relieve_if_idle(self) -> None:
        """To be called once all has settled."""
        state, control_plane = self._state, self._control_plane
        if not control_plane.runs_deployments or state.count("Pod") < IDLE_POD_CHANGES:
            return
        if control_plane.wants_deployments:
            # So a restart that comes anyway leaves it out.
            control_plane.wants_deployments = any(is_rolling(state, each) for each in state.all("Deployment"))
        if not control_plane.wants_deployments and state.changes["Pod"] - self._needed_at > IDLE_POD_CHANGES:
            control_plane.run_deployments(False)
