"""Lets controllers that a quota has refused try again one at a time, oldest first.

They retry on wall time, so room that is freed in the quota would go to whichever happened to be next. While
they wait for their turn, a webhook of ours refuses their pods. The real quota still decides who fits.
"""

from kube_rehearsal.engines.embedded.webhooks import Webhooks
from kube_rehearsal.engines.shared.refusals import Refusals
from kube_rehearsal.model.objects import namespace_of, uid_of
from kube_rehearsal.model.state import ClusterState

# A controller's kind and key.
_Controller = tuple[str, str]


class QuotaQueue:
    def __init__(self, state: ClusterState, refusals: Refusals, webhooks: Webhooks) -> None:
        self._state, self._refusals, self._webhooks = state, refusals, webhooks
        # Those that were refused when all had last settled, oldest first, with their uids.
        self._refused: dict[_Controller, str] = {}
        self._held: list[_Controller] = []
        self._changes_when_held = 0

    def holds(self, controller: _Controller) -> bool:
        return controller in self._held

    def hold_the_refused(self) -> None:
        """To be called once all has settled."""
        standing = self._refusals.standing
        self._refused = {
            each: uid_of(body)
            for each in (*filter(standing.__contains__, self._refused), *sorted(standing))
            if (body := self._state.get(*each))
            and self._state.in_namespace("ResourceQuota", namespace_of(body))
        }
        self._held, self._changes_when_held = list(self._refused), self._changes()
        self._webhooks.refuse_pods_of(self._refused.values())

    def release_next(self) -> _Controller | None:
        if not self._held or self._changes() == self._changes_when_held:
            return None
        released = self._held.pop(0)
        self._webhooks.refuse_pods_of(map(self._refused.__getitem__, self._held))
        return released

    def _changes(self) -> int:
        return self._state.changes.total()
