"""What the versions on an upgrade's way serve, as their API servers told it."""

from collections.abc import Sequence

from kube_rehearsal.checks.removed_apis.removals import REMOVED_IN
from kube_rehearsal.model.api_events import ApisServed


class Way:
    def __init__(self, answers: Sequence[ApisServed]) -> None:
        self._served = {
            answer.version.minor: {(each.api_version, each.kind): each for each in answer.kinds}
            for answer in answers
        }
        self.first, self.last = min(self._served), max(self._served)
        self._kinds = [each for answer in answers for each in answer.kinds]

    def serves(self, minor: int, api_version: str, kind: str) -> bool:
        return (api_version, kind) in self._served[minor]

    def gone_in(self, api_version: str, kind: str) -> int | None:
        """The first minor without it. None if the last server has it, or if it may only be switched off."""
        serving = [minor for minor in self._served if self.serves(minor, api_version, kind)]
        if serving:
            return min((minor for minor in self._served if minor > max(serving)), default=None)
        removed = REMOVED_IN.get((api_version, kind))
        return removed if removed and removed <= self.last else None

    def replacement(self, api_version: str, kind: str) -> str | None:
        group = api_version.rpartition("/")[0]
        others = (each for each, its in self._served[self.last] if its == kind and each != api_version)
        # The kinds of `extensions` moved to other groups.
        return next((each for each in others if group in ("extensions", each.rpartition("/")[0])), None)

    def since(self, api_version: str, kind: str) -> int:
        return min(minor for minor in self._served if self.serves(minor, api_version, kind))

    def kind_of(self, api_version: str, plural: str) -> str | None:
        return next(
            (each.kind for each in self._kinds if (each.api_version, each.plural) == (api_version, plural)),
            None,
        )

    def is_namespaced(self, kind: str) -> bool:
        return any(each.kind == kind and each.namespaced for each in self._kinds)

    @property
    def removes_any(self) -> bool:
        known = (*self._served[self.first], *REMOVED_IN)
        return any((self.gone_in(*each) or 0) > self.first for each in known)
