"""Decides when the feed hands over what its watches have shown, and which time counts as unseen.

Nothing here has a thread, a socket or a clock. `ChangeOrder` merges the watches' separate streams, and
`Handover` holds them back while any watch does not work.
"""

from collections import defaultdict, deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace

from kube_rehearsal.model.cluster import KubeObject
from kube_rehearsal.model.objects import key_of
from kube_rehearsal.watch.feed.updates import Disconnected, ObjectChanged, Reconnected, Update, VersionAsked

# A change waits this long for an earlier one that another watch has yet to show.
HOLD_SECONDS = 0.3
# A watch that the server closed may take this long to be open again. Its changes are then only that late.
REOPENING_SECONDS = 1.0
# A watch that cannot resume is opened all the same, and then ends with an error within this time.
PROVING_SECONDS = 0.3
# Nothing marks the end of the changes that a watch replays, but they come without a pause.
_REPLAY_PAUSE_SECONDS = 0.1
_LONGEST_REPLAY_SECONDS = 10
# If one watch stays broken while the others work, only each object's latest change is kept beyond this.
_MOST_HELD = 20_000


@dataclass(frozen=True)
class _Held:
    change: ObjectChanged
    # This is None if the resourceVersion is not a number, which Kubernetes does not promise.
    version: int | None


class ChangeOrder:
    """Puts changes into the order of their resourceVersions. Those of one kind always keep their order."""

    def __init__(self) -> None:
        self._held: dict[str, deque[_Held]] = defaultdict(deque)

    def add(self, change: ObjectChanged, version: str) -> None:
        held = self._held[change.body["kind"]]
        held.append(_Held(change, int(version) if version.isdecimal() else None))

    def release(self, arrived_by: float) -> Iterator[ObjectChanged]:
        """Yields the changes that had arrived by then, and any later arrival that happened before them."""
        while queues := [each for each in self._held.values() if each]:
            first = min(queues, key=lambda each: each[0].change.at)
            arrival = first[0].change.at
            if arrival > arrived_by:
                return
            if all(each[0].version is not None for each in queues):
                first = min(queues, key=lambda each: each[0].version or 0)
            change = first.popleft().change
            # It happened before all that are held, so it cannot be later than the first of them to arrive.
            yield change if change.at == arrival else replace(change, at=arrival)

    def keep_only_latest(self) -> None:
        for kind, held in self._held.items():
            latest = {key_of(each.change.body): each for each in held}
            self._held[kind] = deque(each for each in held if latest[key_of(each.change.body)] is each)

    def drop_all(self) -> set[str]:
        """Forgets the held changes, and returns their kinds."""
        kinds = {kind for kind, held in self._held.items() if held}
        self._held.clear()
        return kinds

    def __len__(self) -> int:
        return sum(map(len, self._held.values()))


@dataclass
class _WatchState:
    is_open: bool = False
    # When it was last opened or closed, and when it last showed anything.
    since: float = 0
    heard: float = 0
    has_caught_up: bool = False
    # While it is closed or has only just been opened: the last moment at which it was known to work.
    worked_until: float = 0


class Handover:
    """Turns what happens to the watches into updates.

    It begins without contact, so the first update that `release` gives is a `Reconnected` with all lists.
    """

    def __init__(self) -> None:
        self._watches: dict[str, _WatchState] = defaultdict(_WatchState)
        self._order = ChangeOrder()
        self._versions: deque[VersionAsked] = deque()
        # The newest of each object, by kind and key. The watcher holds the same ones, so they cost little.
        self._objects: dict[str, dict[str, KubeObject]] = defaultdict(dict)
        # The kinds listed since contact was lost, and whether any has changes that are not replayed.
        self._listed: list[str] = []
        self._has_missed_changes = False
        self._ready: list[Update] = []
        self._latest = self._reconnected = 0.0
        self._most_held = _MOST_HELD
        self.is_connected = False
        # The latest reason why a watch does not work, which may be newer than that of the `Disconnected`.
        self.problem = ""

    def listed(self, kind: str, objects: Iterable[KubeObject], *, differs: bool = False) -> None:
        """Takes a kind's whole list, before the first `Reconnected` or after `failed`.

        `differs` tells that it is not as the kind's watch last showed it.
        """
        self._objects[kind] = {key_of(each): each for each in objects}
        self._listed.append(kind)
        self._has_missed_changes |= differs
        self._watches[kind].is_open = False

    def opened(self, kind: str, now: float) -> None:
        self._watches[kind] = _WatchState(True, now, now, worked_until=self._watches[kind].worked_until)

    def changed(self, change: ObjectChanged, version: str) -> None:
        kind = change.body["kind"]
        self.heard(kind, change.at)
        if change.is_deleted:
            self._objects[kind].pop(key_of(change.body), None)
        else:
            self._objects[kind][key_of(change.body)] = change.body
        if kind in self._listed:
            self._has_missed_changes = True
        else:
            self._order.add(change, version)

    def heard(self, kind: str, now: float) -> None:
        """Notes a bookmark, or a change that alters nothing that is kept."""
        self._watches[kind].heard = now

    def closed(self, kind: str, now: float, worked_until: float) -> None:
        """Notes that a watch has ended. That is no disconnection yet, since it may resume at once."""
        watch = self._watches[kind]
        if watch.is_open:
            if now - watch.since >= PROVING_SECONDS:
                watch.worked_until = worked_until
            watch.is_open, watch.since = False, now

    def failed(self, kind: str, reason: str) -> None:
        """Notes that a closed watch did not resume."""
        self._disconnect(self._watches[kind].worked_until, reason)

    def lost(self, now: float, worked_until: float, reason: str) -> None:
        """Notes that no watch can be trusted since `worked_until`, so that all are opened anew."""
        for kind in self._watches:
            self.closed(kind, now, worked_until)
        self._disconnect(worked_until, reason)

    def version_asked(self, asked: VersionAsked) -> None:
        self._versions.append(asked)

    def release(self, now: float, why_slow: str = "") -> list[Update]:
        """Returns the updates that are due. `why_slow` is the reason, if known, why a watch cannot open."""
        closed = [each for each in self._watches.values() if not each.is_open]
        if self.is_connected and any(now - each.since > REOPENING_SECONDS for each in closed):
            self._disconnect(now, why_slow or "the API server was slow to resume a watch")
        if self.is_connected:
            self._hand_over(self.complete_until(now))
        elif all([self._has_caught_up(each, now) for each in self._watches.values()]):  # noqa: C419
            self._reconnect(now)
        else:
            self._hand_over_versions(now)
            if len(self._order) > self._most_held:
                self._order.keep_only_latest()
                self._most_held = len(self._order) + _MOST_HELD
        ready, self._ready = self._ready, []
        return ready

    def complete_until(self, now: float) -> float:
        """Returns the time up to which `release` gives every update, or has said that it is unseen."""
        # While a watch is being reopened, the others must not get ahead of it.
        closed = (each.since for each in self._watches.values() if self.is_connected and not each.is_open)
        return min([now, *closed]) - HOLD_SECONDS

    def heard_until(self, now: float) -> float:
        """Returns the time up to which the watches on pods and nodes have not died unnoticed."""
        shown = (each.heard for kind, each in self._watches.items() if kind in ("Pod", "Node"))
        return min(shown, default=now) if self.is_connected else now

    def _has_caught_up(self, watch: _WatchState, now: float) -> bool:
        if watch.is_open and now - watch.since >= PROVING_SECONDS:
            has_paused = now - watch.heard >= _REPLAY_PAUSE_SECONDS
            watch.has_caught_up |= has_paused or now - watch.since >= _LONGEST_REPLAY_SECONDS
        return watch.is_open and watch.has_caught_up

    def _disconnect(self, at: float, reason: str) -> None:
        self.problem = reason
        if self.is_connected:
            self.is_connected = False
            at = min([at, *(each.worked_until for each in self._watches.values() if not each.is_open)])
            at = max(at, self._reconnected)
            self._hand_over(at)
            self._ready.append(Disconnected(at, reason))
            self._latest = max(self._latest, at)

    def _reconnect(self, now: float) -> None:
        if self._has_missed_changes:
            # A replay would be out of step with the lists: a node would go while its old pods seemed to stay.
            self._listed += sorted(self._order.drop_all())
        self._hand_over(now)
        self._ready.append(Reconnected(now, {it: list(self._objects[it].values()) for it in self._listed}))
        self._listed, self._has_missed_changes, self._most_held = [], False, _MOST_HELD
        self.is_connected, self.problem = True, ""
        self._latest = self._reconnected = now

    def _hand_over(self, arrived_by: float) -> None:
        for change in self._order.release(arrived_by):
            self._hand_over_versions(change.at)
            self._add(change)
        self._hand_over_versions(arrived_by)

    def _hand_over_versions(self, asked_by: float) -> None:
        while self._versions and self._versions[0].at <= asked_by:
            self._add(self._versions.popleft())

    def _add(self, update: ObjectChanged | VersionAsked) -> None:
        self._ready.append(update if update.at >= self._latest else replace(update, at=self._latest))
        self._latest = max(self._latest, update.at)
