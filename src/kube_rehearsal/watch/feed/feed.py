"""Reads a live cluster once, and then hands over its changes in order, with the time that it did not see.

One thread follows each kind, one asks for the API server's version, and one hands over what is due. They
share one lock, and tell `Handover` in order.py what happens. objects.py says what is kept, and
requests.py sends the requests.

A watch can be dead without being closed, and three things show that. The server must end each watch after
the timeoutSeconds that it was given, TCP keepalives must be answered, and so must GET /version. When nothing
at all has come for some seconds, or the process was not running, all watches are given up. New ones start
from the same resourceVersions as soon as the server answers.
"""

import gc
import logging
import queue
import random
import socket
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace

import urllib3
from pydantic_core import to_json

from kube_rehearsal.inputs.sources.snapshot_file import NotCollected
from kube_rehearsal.kube.watch_stream import WatchError, is_expired, watch_events
from kube_rehearsal.model.cluster import KubeObject
from kube_rehearsal.model.errors import InputError, RehearsalError
from kube_rehearsal.model.objects import api_group, key_of
from kube_rehearsal.snapshot.client import ReadOnlyClient, RefusalError, SnapshotError
from kube_rehearsal.snapshot.collection import Collector, Snapshot
from kube_rehearsal.snapshot.kubeconfig import Context
from kube_rehearsal.snapshot.resources import ApiResource
from kube_rehearsal.watch.feed.objects import REQUIRED_KINDS, WATCHED_RESOURCES, kept
from kube_rehearsal.watch.feed.order import PROVING_SECONDS, Handover
from kube_rehearsal.watch.feed.requests import (
    GARBLED,
    NETWORK_ERRORS,
    NO_ANSWER,
    WatchRefusedError,
    ask_for_version,
    list_again,
    open_watch,
    why_not_watched,
)
from kube_rehearsal.watch.feed.updates import ObjectChanged, Reconnected, Update, VersionAsked

_log = logging.getLogger(__name__)

_TICK_SECONDS = 0.05
# If no thread has run for this long, the process was stopped or the computer was asleep.
_STALL_SECONDS = 1.5
# A garbage collection stops every thread. So young objects are collected in small lots, and old ones, which
# would take seconds in a large cluster and form no cycles, not at all.
_SHORT_COLLECTIONS = (5000, 1, 2**30)
_SILENCE_SECONDS = 3.5
_ASK_EVERY_SECONDS = 1.0
_BACK_OFF_SECONDS = (0.25, 10.0)
_START_SECONDS = 60
_TOO_BUSY = "the command was too busy to keep up"
_NOT_RUNNING = "this computer was asleep, or the command was not running"
_ROLE_ADVICE = "`rehearse watch --print-role` shows what it needs"


class _Clock:
    """Counts seconds, and never goes back. Unlike `time.monotonic`, it counts those of a computer's sleep."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._steady, self._wall, self._now = time.monotonic(), time.time(), 0.0

    def now(self) -> float:
        with self._lock:
            steady, wall = time.monotonic(), time.time()
            ran, passed = steady - self._steady, wall - self._wall
            self._steady, self._wall = steady, wall
            self._now += passed if passed > ran + 1 else ran
            return self._now


@dataclass
class _Position:
    """Says where a kind's watch resumes."""

    resource: ApiResource
    # This is None if the kind has to be listed again.
    since: str | None = None
    # A hash of what was last kept of each object, by its key.
    digests: dict[str, int] = field(default_factory=dict)


@dataclass
class _Round:
    """Holds one set of watch threads. Once it is given up, nothing that they still read counts."""

    is_given_up: bool = False
    responses: dict[str, urllib3.BaseHTTPResponse] = field(default_factory=dict)


class _GivenUpError(Exception):
    """Ends a thread whose round has been given up."""


class Feed:
    """Follows one cluster. One thread calls `start`, then `take` again and again, and at last `close`."""

    def __init__(self, context: Context) -> None:
        self._context = context
        self.started = 0.0
        # The time up to which the updates reach that `take` has returned, and those that are queued.
        self.taken_until = self._queued_until = 0.0
        # The same for `Handover.heard_until`.
        self.heard_until = self._queued_as_heard = 0.0
        self._clock, self._zero = _Clock(), 0.0
        self._closed = threading.Event()
        self._batches: queue.SimpleQueue[list[Update] | Exception] = queue.SimpleQueue()
        self._threads: list[threading.Thread] = []
        self._not_watched: list[NotCollected] = []
        self._opened_client: ReadOnlyClient | None = None
        self._renewal: threading.Thread | None = None
        self._usual_collections = gc.get_threshold()
        # This guards all that follows. Waiting on it ends early when the API server comes back.
        self._lock = threading.Condition()
        self._handover, self._round = Handover(), _Round()
        self._positions: list[_Position] = []
        # When a thread last ran, when a stall last ended, when the server last sent anything, and when it
        # last began to give its version again.
        self._ran = self._woke = self._contact = self._returned = 0.0
        self._cpu_seconds = time.process_time()

    @property
    def problem(self) -> str:
        """Says why the watches do not work right now, which may have changed since the `Disconnected`."""
        return self._handover.problem

    def start(self) -> Snapshot:
        """Reads the cluster and starts the watches. The snapshot shows the watched kinds as they are at 0."""
        try:
            return self._start()
        except BaseException:
            self.close()
            raise

    def now(self) -> float:
        return self._clock.now() - self._zero

    def take(self, wait_seconds: float) -> list[Update]:
        """Returns the updates that are due, after waiting up to `wait_seconds` for one.

        A `Reconnected` always comes in the same call as the replayed changes before it. Only the time up to
        `taken_until` is accounted for. After a sleep, `now` is far ahead before the `Disconnected` comes.
        """
        updates: list[Update] = []
        with suppress(queue.Empty):
            updates += self._next_batch(max(wait_seconds, 0))
        self.taken_until = max(self.taken_until, self._queued_until - self._zero)
        self.heard_until = max(self.heard_until, self._queued_as_heard - self._zero)
        with suppress(queue.Empty):
            while True:
                updates += self._next_batch(0)
        return [replace(each, at=max(each.at - self._zero, 0)) for each in updates]

    def close(self) -> None:
        self._closed.set()
        gc.set_threshold(*self._usual_collections)
        with self._lock:
            self._give_up_watches()
        if self._opened_client:
            self._opened_client.close()
        # A thread that is still connecting ends at its timeout, and does not keep the process alive.
        deadline = time.monotonic() + 0.5
        for thread in self._threads:
            thread.join(max(deadline - time.monotonic(), 0))

    @property
    def _client(self) -> ReadOnlyClient:
        assert self._opened_client is not None
        return self._opened_client

    def _start(self) -> Snapshot:
        self._opened_client = ReadOnlyClient(self._context)
        try:
            collector = Collector(self._client, self._context.name, kept, self._watch_from_list)
            self._client.login.is_unattended = True
            self._ran = self._contact = self._clock.now()
            self._run("version", self._ask_for_versions)
            snapshot = collector.collect_objects()
        except RefusalError as refusal:
            advice = _ROLE_ADVICE if refusal.status == 403 else "try again later"
            raise SnapshotError(f"{refusal}; {advice}") from None
        gc.set_threshold(*_SHORT_COLLECTIONS)
        self._run("handover", self._hand_over)
        first = self._await_watches()
        # The lists were read one after another, and the watches have since brought them to one moment.
        watched = {(each.resource.group, each.resource.kind) for each in self._positions}
        others = [each for each in snapshot.objects if (api_group(each), each["kind"]) not in watched]
        snapshot.objects = [*(each for objects in first.listed.values() for each in objects), *others]
        snapshot.not_collected += self._not_watched
        self._zero = first.at
        self.started = time.time() - self.now()
        return snapshot

    def _await_watches(self) -> Reconnected:
        deadline = time.monotonic() + _START_SECONDS
        while time.monotonic() < deadline:
            with suppress(queue.Empty):
                if isinstance(last := self._next_batch(1)[-1], Reconnected):
                    return last
        raise SnapshotError(f'the watches of context "{self._context.name}" did not start: {self.problem}')

    def _next_batch(self, wait_seconds: float) -> list[Update]:
        batch = self._batches.get(timeout=wait_seconds)
        if isinstance(batch, Exception):
            raise batch
        return batch

    def _watch_from_list(self, resource: ApiResource, objects: list[KubeObject], since: str | None) -> None:
        """Starts a kind's watch as soon as it is listed, so that a role that lacks it is noticed at once."""
        if resource not in WATCHED_RESOURCES:
            return
        if since is None:
            self._do_without(resource, "list")
            return
        position, first = _Position(resource, since, _digests(objects)), None
        try:
            first = open_watch(self._client, resource, since)
        except RefusalError as refusal:
            if refusal.status == 403:
                self._do_without(resource, "watch")
                self._not_watched.append(NotCollected(resource.kind, "forbidden to watch"))
                return
        except NETWORK_ERRORS:
            _log.info("The watch on %s did not open at the first try", resource.kind)
        with self._lock:
            self._positions.append(position)
            self._handover.listed(resource.kind, objects)
            if not self._round.is_given_up:
                self._run(resource.kind, self._follow, self._round, position, first)
            elif first:
                first.close()

    def _do_without(self, resource: ApiResource, verb: str) -> None:
        if resource.kind in REQUIRED_KINDS:
            raise SnapshotError(
                f'the user of context "{self._context.name}" may not {verb} {resource.plural} across the '
                f"cluster; {_ROLE_ADVICE}"
            )

    def _run(self, name: str, work: Callable[..., None], *arguments: object) -> threading.Thread:
        def run() -> None:
            try:
                work(*arguments)
            except _GivenUpError:
                pass
            except Exception as fault:
                # A thread that ended unnoticed would let unseen time pass as seen, so `take` raises this.
                self._batches.put(fault)

        thread = threading.Thread(target=run, name=f"feed {name}", daemon=True)
        with self._lock:
            thread.start()
            self._threads = [*filter(threading.Thread.is_alive, self._threads), thread]
        return thread

    @contextmanager
    def _turn(self, round_: _Round | None = None) -> Iterator[float]:
        """Takes the lock and gives the time. Whichever thread runs first after a stall notices it here."""
        with self._lock:
            now = self._clock.now()
            ran, self._ran = self._ran, now
            used, self._cpu_seconds = self._cpu_seconds, time.process_time()
            if now - ran > _STALL_SECONDS:
                self._woke, was_running = now, self._cpu_seconds - used > (now - ran) / 10
                self._lose_contact(now, ran, _TOO_BUSY if was_running else _NOT_RUNNING)
            elif now - self._contact > _SILENCE_SECONDS and not self._round.is_given_up:
                self._lose_contact(now, self._contact, NO_ANSWER)
            if round_ and round_.is_given_up:
                raise _GivenUpError
            yield now

    def _lose_contact(self, now: float, worked_until: float, reason: str) -> None:
        _log.info("Giving up the watches, because %s", reason)
        self._handover.lost(now, worked_until, reason)
        self._give_up_watches()
        self._client.login.drop_connections()

    def _give_up_watches(self) -> None:
        self._round.is_given_up = True
        for response in self._round.responses.values():
            # This wakes the thread that reads the response. Closing it would wait for that thread.
            with suppress(OSError, AttributeError):
                response.connection.sock.shutdown(socket.SHUT_RDWR)  # type: ignore[union-attr]
        self._round.responses.clear()
        self._lock.notify_all()

    def _hand_over(self) -> None:
        while not self._closed.wait(_TICK_SECONDS):
            with self._turn() as now:
                if batch := self._handover.release(now, self._client.login.problem):
                    self._batches.put(batch)
                self._queued_until = self._handover.complete_until(now)
                self._queued_as_heard = self._handover.heard_until(now)

    def _follow(self, round_: _Round, position: _Position, first: urllib3.BaseHTTPResponse | None) -> None:
        """Keeps one kind's watch open, until the round is given up."""
        resource, failing_since = position.resource, None
        while not round_.is_given_up:
            response, first, asked_wait, has_expired = first, None, 0.0, False
            try:
                since = self._list_again(round_, position) if position.since is None else position.since
                if self._read(round_, position, response or open_watch(self._client, resource, since)):
                    failing_since = None
                    continue
                reason = "the API server closed a watch as soon as it was opened"
            except (RehearsalError, *NETWORK_ERRORS, *GARBLED) as error:
                reason = why_not_watched(self._client, resource, error)
                asked_wait = error.wait if isinstance(error, WatchRefusedError) else 0
                has_expired = isinstance(error, RefusalError | WatchError) and is_expired(error.status)
            with self._turn(round_) as now:
                _log.info("The watch on %s did not resume, because %s", resource.kind, reason)
                self._handover.failed(resource.kind, reason)
                if has_expired:
                    position.since = None
                failing_since = now if failing_since is None else max(failing_since, self._returned)
                shortest, longest = _BACK_OFF_SECONDS
                wait = min(max((now - failing_since) / 5, shortest), longest) * random.uniform(0.5, 1)
                if not asked_wait:
                    self._lock.wait(wait)
            if asked_wait:
                self._closed.wait(asked_wait + wait)

    def _read(self, round_: _Round, position: _Position, response: urllib3.BaseHTTPResponse) -> bool:
        """Reads a watch to its end, and returns whether it lasted long enough to have worked."""
        kind, ending = position.resource.kind, None
        try:
            with self._turn(round_) as opened:
                round_.responses[kind] = response
                self._handover.opened(kind, opened)
            heard = opened
            for event, version, original in watch_events(response):
                heard = self._take_in(round_, position, event, version, original)
        except (WatchError, *NETWORK_ERRORS, *GARBLED) as error:
            ending = error
        finally:
            with self._lock:
                round_.responses.pop(kind, None)
            response.close()
        with self._turn(round_) as now:
            is_cut = isinstance(ending, urllib3.exceptions.ProtocolError)
            # Only a watch that the server has ended in good order is known to have worked until now.
            worked_until = now if ending is None else max(heard, self._contact) if is_cut else heard
            self._handover.closed(kind, now, worked_until)
        if ending and not is_cut:
            if isinstance(ending, NETWORK_ERRORS):
                # The idle connections probably lead to the same dead end.
                self._client.login.drop_connections()
            raise ending
        return now - opened >= PROVING_SECONDS

    def _take_in(
        self, round_: _Round, position: _Position, event: str, version: str, original: KubeObject
    ) -> float:
        """Queues a change, unless it alters nothing that is kept, and returns when it arrived."""
        body = None if event == "BOOKMARK" else kept(original)
        key, digest = (key_of(body), _digest(body)) if body else ("", 0)
        with self._turn(round_) as now:
            self._contact, position.since = now, version
            if body and event == "DELETED":
                position.digests.pop(key, None)
                self._handover.changed(ObjectChanged(now, body, is_deleted=True), version)
            elif body and position.digests.get(key) != digest:
                position.digests[key] = digest
                self._handover.changed(ObjectChanged(now, body), version)
            else:
                self._handover.heard(position.resource.kind, now)
            return now

    def _list_again(self, round_: _Round, position: _Position) -> str:
        """Lists a kind whose watch cannot resume, and returns the list's resourceVersion."""

        def keep(item: KubeObject) -> KubeObject:
            if round_.is_given_up:
                raise _GivenUpError
            # A server that is slow to give its version must not be asked for a long list again and again.
            self._contact = self._clock.now()
            return kept(item)

        listed = list_again(self._client, position.resource, keep)
        digests = _digests(listed)
        with self._turn(round_):
            self._handover.listed(position.resource.kind, listed, differs=digests != position.digests)
            position.since, position.digests = listed.resource_version, digests
        return listed.resource_version

    def _ask_for_versions(self) -> None:
        was_up = True
        while not self._closed.is_set():
            asked, logins = self._clock.now(), self._client.login.count
            status, version, error, wait = ask_for_version(self._client)
            with self._turn() as now:
                # An answer from before a stall says nothing of now, and a timeout in one is our own.
                if asked < self._woke:
                    continue
                if status:
                    self._note_answer(now, is_back=bool(version) and not was_up)
                # A server that refuses only us is up, but its version is not known.
                if status not in (401, 403, 429):
                    self._handover.version_asked(VersionAsked(asked, version, error))
            was_up = bool(version)
            if status == 401 and not (self._renewal and self._renewal.is_alive()):
                # The open watches need no login, so asking goes on while a plugin takes its time.
                self._renewal = self._run("login", self._log_in_again, logins)
            self._sleep_until(asked + max(wait, _ASK_EVERY_SECONDS))

    def _sleep_until(self, moment: float) -> None:
        """Waits in short turns, so that a stall is noticed even while the lists are still being read."""
        while not self._closed.wait(min(max(moment - self._clock.now(), 0), _ASK_EVERY_SECONDS / 4)):
            with self._turn() as now:
                if now >= moment:
                    return

    def _note_answer(self, now: float, *, is_back: bool) -> None:
        self._contact = now
        if is_back:
            self._returned = now
            self._lock.notify_all()
        if self._round.is_given_up and not self._closed.is_set():
            self._round = _Round()
            for position in self._positions:
                self._run(position.resource.kind, self._follow, self._round, position, None)

    def _log_in_again(self, logins: int) -> None:
        # The login remembers what went wrong, and a watch that fails for it says so.
        with suppress(InputError):
            self._client.login.renew(logins)


def _digest(body: KubeObject) -> int:
    return hash(to_json(body))


def _digests(objects: list[KubeObject]) -> dict[str, int]:
    return {key_of(each): _digest(each) for each in objects}
