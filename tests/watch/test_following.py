"""The loop of `rehearse watch` takes no time as seen that the feed has not vouched for."""

from contextlib import closing, nullcontext
from types import SimpleNamespace

import pytest
from watch.scripted import TARGET
from watch.test_drains import is_any_stuck, with_two_pods_on_a_node
from watch.test_watcher import roll, two_nodes

from kube_rehearsal.checks.verdict import judge
from kube_rehearsal.model.events import WatchEnded
from kube_rehearsal.model.objects import CLAIM, VOLUME
from kube_rehearsal.run import watching
from kube_rehearsal.snapshot.client import SnapshotError
from kube_rehearsal.watch.feed import feed as feed_module
from kube_rehearsal.watch.feed.feed import Feed
from kube_rehearsal.watch.feed.objects import WATCHED_RESOURCES
from kube_rehearsal.watch.feed.order import HOLD_SECONDS, Handover
from kube_rehearsal.watch.feed.updates import Disconnected
from kube_rehearsal.watch.probes import Probes

HOUR = 3600


def follow_for_an_hour(cluster, monkeypatch, *, was_asleep, seconds=float("inf")):
    """Returns how the watch ended. After a sleep, the loop runs before any of the feed's threads does."""
    monkeypatch.setattr(watching, "_TICK_SECONDS", 0)
    monkeypatch.setattr(feed_module, "_TICK_SECONDS", 0)
    feed, shown = Feed(None), []
    feed._clock.now = lambda: HOUR
    if not was_asleep:
        feed._ran = feed._contact = HOUR
        feed._opened_client = SimpleNamespace(login=SimpleNamespace(problem=""))
        feed._handover.release(0)
        feed._closed = SimpleNamespace(wait=lambda _, turns=[True, False]: turns.pop())
        feed._hand_over()

    def show(_events, now):
        shown.append(now)
        return len(shown) > 3

    live = watching._LiveCluster(feed, cluster.watcher, None, (), {"to": str(TARGET)})
    with closing(Probes([], feed.now)) as probes:
        watching._follow(live, probes, show, seconds, until=True)
    [ended] = cluster.history.of(WatchEnded)
    return ended.by, ended.at


@pytest.mark.parametrize("was_asleep", [True, False])
def test_a_sleep_does_not_pass_for_the_quiet_that_ends_an_upgrade(monkeypatch, was_asleep):
    roll(cluster := two_nodes())
    expected = ("interrupted", 0) if was_asleep else ("reached", HOUR - HOLD_SECONDS)
    assert follow_for_an_hour(cluster, monkeypatch, was_asleep=was_asleep) == expected


@pytest.mark.parametrize("was_asleep", [True, False])
def test_a_sleep_neither_sticks_a_drain_nor_uses_the_time_up(monkeypatch, was_asleep):
    cluster, _ = with_two_pods_on_a_node()
    cluster.wait(5)
    by, _ = follow_for_an_hour(cluster, monkeypatch, was_asleep=was_asleep, seconds=600)
    assert (by, is_any_stuck(cluster)) == (("interrupted", False) if was_asleep else ("time up", True))


class FeedWithAQuietWatch:
    """Each call takes a second. The watch on pods shows at 10 s whether it has worked."""

    problem, taken_until, heard_until = "", 0, 0

    def __init__(self, *, is_dead):
        self._is_dead = is_dead

    def now(self):
        return self.taken_until

    def take(self, _wait_seconds):
        self.taken_until += 1
        if self.taken_until != 10:
            return []
        self.heard_until = 10
        return [Disconnected(0, "timed out")] if self._is_dead else []


@pytest.mark.parametrize(
    ("is_upgraded", "is_dead", "ended_at", "verdict"),
    [(True, False, 10, "safe"), (True, True, 10, "unknown"), (False, True, 7, "unknown")],
)
def test_a_watch_is_safe_only_once_its_connections_have_shown_that_they_work(
    is_upgraded, is_dead, ended_at, verdict
):
    cluster, feed = two_nodes(), FeedWithAQuietWatch(is_dead=is_dead)
    if is_upgraded:
        roll(cluster)
    live = watching._LiveCluster(feed, cluster.watcher, None, (), {"to": str(TARGET)})
    with closing(Probes([], feed.now)) as probes:
        watching._follow(live, probes, lambda _events, now: now >= 7, float("inf"), until=False)
    [ended] = cluster.history.of(WatchEnded)
    assert (ended.at, judge(list(cluster.history)).verdict) == (ended_at, verdict)


def test_a_watch_on_pods_is_known_to_work_only_as_far_as_it_was_heard():
    handover = Handover()
    for kind in ("Pod", "Node", "Service"):
        handover.opened(kind, 0)
    handover.release(1)
    handover.heard("Pod", 3)
    handover.heard("Node", 5)
    assert handover.heard_until(9) == 3
    handover.closed("Pod", 12, worked_until=3)
    handover.failed("Pod", "timed out")
    assert (handover.release(12), handover.heard_until(12)) == ([Disconnected(3, "timed out")], 12)


def test_the_updates_reach_no_further_than_a_watch_that_is_being_reopened():
    handover = Handover()
    handover.opened("Pod", 0)
    handover.release(1)
    handover.closed("Pod", 8, worked_until=8)
    assert handover.complete_until(8.9) == 8 - HOLD_SECONDS
    handover.opened("Pod", 8.9)
    assert handover.complete_until(9) == 9 - HOLD_SECONDS


@pytest.mark.parametrize(
    ("kind", "is_needed"),
    [
        *((each, True) for each in ("PodDisruptionBudget", "Service", VOLUME, CLAIM)),
        ("VolumeAttachment", False),
    ],
)
def test_it_does_not_start_without_a_kind_in_which_harm_would_show(kind, is_needed):
    [resource] = [each for each in WATCHED_RESOURCES if each.kind == kind]
    refusal = pytest.raises(SnapshotError, match=f"may not list {resource.plural} .*--print-role")
    with refusal if is_needed else nullcontext():
        Feed(SimpleNamespace(name="prod"))._watch_from_list(resource, [], None)
