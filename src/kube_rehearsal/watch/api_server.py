"""Records the answers of a live cluster's API server, its version, and when it was down for its upgrade."""

from kube_rehearsal.history.log import History
from kube_rehearsal.model.events import ControlPlaneNodeChanged, Probed
from kube_rehearsal.watch.feed.updates import VersionAsked

# Several API servers behind one address cannot be told apart, so they count as one.
_MEMBER = "API server"
# While they are upgraded one by one, the answers alternate. A return to an earlier version is believed only
# after this many answers in a row.
_ANSWERS_OF_A_ROLLBACK = 120
# With several API servers, a shorter silence is a load balancer that fails over.
_FAILOVER_SECONDS = 30


class ApiServer:
    def __init__(self, history: History, version: str, *, is_replicated: bool) -> None:
        self.version, self._history, self._is_replicated = version, history, is_replicated
        self._earlier, self._answers_in_a_row = {version}, 0
        self._silent_since: float | None = None
        history.record(ControlPlaneNodeChanged(0, _MEMBER, version, up=True))

    def take(self, asked: VersionAsked, now: float) -> None:
        self._history.record(Probed(asked.at, reused_connection=True, error=asked.error))
        if asked.error:
            self._silent_since = asked.at if self._silent_since is None else self._silent_since
            return
        silent_since, self._silent_since = self._silent_since, None
        self._answers_in_a_row = 0 if asked.version == self.version else self._answers_in_a_row + 1
        if asked.version in self._earlier and self._answers_in_a_row < _ANSWERS_OF_A_ROLLBACK:
            return
        # Only the new version shows that the silence came from the upgrade, and not from our own network.
        if silent_since is not None and asked.at - silent_since > _FAILOVER_SECONDS * self._is_replicated:
            self._history.record(ControlPlaneNodeChanged(silent_since, _MEMBER, self.version, up=False))
        self.version, self._answers_in_a_row = asked.version, 0
        self._earlier.add(asked.version)
        self._history.record(ControlPlaneNodeChanged(now, _MEMBER, asked.version, up=True))
