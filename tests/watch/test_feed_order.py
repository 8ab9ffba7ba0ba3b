"""The order of the feed's updates and its account of unseen time, without a cluster or a clock."""

import random
from itertools import pairwise

import pytest

from kube_rehearsal.watch.feed import feed, order
from kube_rehearsal.watch.feed.order import Handover
from kube_rehearsal.watch.feed.updates import Disconnected, ObjectChanged, Reconnected, VersionAsked

KINDS = ("Pod", "ReplicaSet", "Node")


def body(kind, name, **fields):
    return {"kind": kind, "metadata": {"name": name}, **fields}


def change(handover, at, kind, name, version, *, is_deleted=False, **fields):
    handover.changed(ObjectChanged(at, body(kind, name, **fields), is_deleted), str(version))


def shown(updates):
    return [
        (each.at, each.body["metadata"]["name"] if isinstance(each, ObjectChanged) else type(each).__name__)
        for each in updates
    ]


@pytest.fixture
def handover():
    """All watches have worked since 1."""
    made = Handover()
    for kind in KINDS:
        made.listed(kind, [])
        made.opened(kind, 0)
    assert made.release(1) == [Reconnected(1, {kind: [] for kind in KINDS})]
    return made


def test_a_change_waits_for_an_earlier_one_of_another_kind(handover):
    change(handover, 10, "Pod", "deleted", 8)
    assert handover.release(10.1) == []
    change(handover, 10.2, "ReplicaSet", "scaled down", 7)
    change(handover, 10.25, "Node", "later", 9)
    assert shown(handover.release(10.4)) == [(10, "scaled down"), (10, "deleted")]
    assert shown(handover.release(10.6)) == [(10.25, "later")]


def test_versions_that_are_no_numbers_leave_the_order_of_arrival(handover):
    change(handover, 10, "Pod", "first", "z")
    change(handover, 10.1, "Node", "second", "1")
    change(handover, 10.2, "Pod", "third", "a")
    assert shown(handover.release(11)) == [(10, "first"), (10.1, "second"), (10.2, "third")]


def test_one_kind_keeps_its_order_whatever_its_versions(handover):
    change(handover, 10, "Pod", "first", 9)
    change(handover, 10.1, "Pod", "second", 3)
    assert shown(handover.release(11)) == [(10, "first"), (10.1, "second")]


@pytest.mark.parametrize("seed", range(20))
def test_streams_with_delays_below_the_hold_come_out_in_the_true_order(handover, seed):
    chance, latest, arrivals = random.Random(seed), dict.fromkeys(KINDS, 0), []
    for version in range(300):
        kind = chance.choice(KINDS)
        latest[kind] = max(latest[kind], 10 + version / 100 + chance.uniform(0, 0.29))
        arrivals.append((latest[kind], version, kind))
    updates = []
    for at, version, kind in sorted(arrivals):
        change(handover, at, kind, version, version)
        updates += handover.release(at)
    updates = shown(updates + handover.release(20))
    assert [version for _, version in updates] == list(range(300))
    assert all(one <= other for (one, _), (other, _) in pairwise(updates))
    assert all(0 <= at - (10 + version / 100) < 0.3 for at, version in updates)


def test_a_slow_answer_about_the_version_does_not_turn_time_back(handover):
    handover.version_asked(VersionAsked(9.9, "v1.33.4"))
    change(handover, 10, "Pod", "a", 1)
    change(handover, 12, "Pod", "b", 2)
    assert shown(handover.release(12.5)) == [(9.9, "VersionAsked"), (10, "a"), (12, "b")]
    handover.version_asked(VersionAsked(10.9, "", "timed out"))
    assert handover.release(13) == [VersionAsked(12, "", "timed out")]


def test_a_watch_that_resumes_at_once_is_no_disconnection_and_is_not_overtaken(handover):
    handover.closed("ReplicaSet", 10, worked_until=10)
    change(handover, 10.1, "Pod", "pod", 8)
    assert handover.release(10.7) == []
    handover.opened("ReplicaSet", 10.8)
    change(handover, 10.8, "ReplicaSet", "its owner", 7)
    assert shown(handover.release(11)) == [(10.1, "its owner"), (10.1, "pod")]


def test_a_watch_that_is_slow_to_resume_is_unseen_from_its_end(handover):
    handover.closed("Pod", 10, worked_until=10)
    assert handover.release(11.1, "the plugin hangs") == [Disconnected(10, "the plugin hangs")]


def test_unseen_time_begins_when_the_first_of_the_closed_watches_last_worked(handover):
    change(handover, 9.4, "ReplicaSet", "before", 1)
    handover.closed("Node", 9.6, worked_until=9.5)
    change(handover, 9.7, "ReplicaSet", "after", 2)
    handover.closed("Pod", 10, worked_until=10)
    handover.failed("Pod", "refused")
    handover.failed("Node", "refused too")
    assert shown(handover.release(10)) == [(9.4, "before"), (9.5, "Disconnected")]
    assert handover.problem == "refused too"


def test_a_watch_that_opens_only_to_expire_has_shown_nothing(handover):
    handover.closed("Pod", 10, worked_until=10)
    handover.opened("Pod", 10.5)
    handover.closed("Pod", 10.6, worked_until=10.5)
    handover.failed("Pod", "expired")
    assert handover.release(10.6) == [Disconnected(10, "expired")]


def test_nothing_but_versions_is_handed_over_while_a_kind_is_relisted(handover):
    handover.closed("Pod", 10, worked_until=10)
    handover.failed("Pod", "expired")
    change(handover, 11, "Node", "meanwhile", 20)
    handover.version_asked(VersionAsked(12, "v1.34.3"))
    assert shown(handover.release(13)) == [(10, "Disconnected"), (12, "VersionAsked")]
    handover.listed("Pod", [body("Pod", "goes"), body("Pod", "changes"), body("Pod", "stays")])
    handover.opened("Pod", 14)
    change(handover, 14.1, "Pod", "goes", 21, is_deleted=True)
    change(handover, 14.1, "Pod", "changes", 22, ready=True)
    assert handover.release(14.25) == []
    pods, nodes = [body("Pod", "changes", ready=True), body("Pod", "stays")], [body("Node", "meanwhile")]
    assert handover.release(14.5) == [Reconnected(14.5, {"Pod": pods, "Node": nodes})]


@pytest.mark.parametrize("differs", [True, False])
def test_a_replay_is_handed_over_only_if_no_list_shows_missed_changes(handover, differs):
    change(handover, 5, "Node", "stays", 1)
    change(handover, 5, "Node", "goes", 2)
    handover.lost(100, 10, "asleep")
    assert shown(handover.release(100)) == [(5, "stays"), (5, "goes"), (10, "Disconnected")]
    handover.listed("Pod", [], differs=differs)
    for kind in KINDS:
        handover.opened(kind, 101)
    change(handover, 101, "Node", "goes", 3, is_deleted=True)
    *replayed, back = handover.release(102)
    assert shown(replayed) == ([] if differs else [(101, "goes")])
    assert back.listed == {"Pod": []} | ({"Node": [body("Node", "stays")]} if differs else {})


def test_contact_is_back_only_once_the_replay_has_paused(handover):
    handover.lost(10, 8, "asleep")
    for kind in KINDS:
        handover.opened(kind, 20)
    updates = []
    for step in range(20):
        change(handover, 20 + step / 20, "Pod", f"p{step}", step)
        updates += handover.release(20.01 + step / 20)
    assert updates == [Disconnected(8, "asleep")]
    *replayed, back = handover.release(21.2)
    assert (len(replayed), back) == (20, Reconnected(21.2, {}))


def test_unseen_times_do_not_overlap(handover):
    handover.lost(2, 0.5, "silence")
    assert handover.release(2) == [Disconnected(1, "silence")]


def test_changes_do_not_pile_up_behind_a_watch_that_stays_broken(monkeypatch):
    monkeypatch.setattr(order, "_MOST_HELD", 10)
    handover = Handover()
    handover.listed("Node", [])
    handover.opened("Pod", 0)
    for version in range(11):
        change(handover, 1, "Pod", f"p{version % 2}", version, count=version)
    assert handover.release(2) == []
    handover.opened("Node", 3)
    assert [each.body["count"] for each in handover.release(4)[:-1]] == [9, 10]


def test_the_clock_counts_sleep_and_ignores_a_wall_clock_that_is_set_back(monkeypatch):
    class Time:
        steady, wall = 100, 5000
        monotonic, time = staticmethod(lambda: Time.steady), staticmethod(lambda: Time.wall)

    monkeypatch.setattr(feed, "time", Time)
    clock, readings = feed._Clock(), []
    for ran, passed in ((2, 2), (1, 600), (3, -3600)):
        Time.steady, Time.wall = Time.steady + ran, Time.wall + passed
        readings.append(clock.now())
    assert readings == [2, 602, 605]
