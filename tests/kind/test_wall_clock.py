"""The clock of a real cluster, on a wall that only the test moves."""

import pytest

from kube_rehearsal.engines.kind.clock import WallClock
from kube_rehearsal.model.clock import REST, Sleep, Until, lasting
from kube_rehearsal.model.events import Skipped
from kube_rehearsal.procedures.runner import Runner

START = 1000


class Cluster:
    """The clock's wall and activity, and all that the runner asks of an engine. A wait takes a second."""

    api_is_lost = False

    def __init__(self):
        self.wall, self.busy_until, self.skips = START, START, []
        self.clock = WallClock(self.skips.append, lambda: self.wall)
        self.clock.activity = self

    def is_busy(self):
        return self.wall < self.busy_until

    def wait(self):
        self.wall += 1

    def settle(self, *, final=False):
        self.clock.tick()

    def work(self, seconds):
        self.busy_until = self.wall + seconds
        yield Until(lambda: not self.is_busy())


@pytest.fixture
def cluster():
    return Cluster()


@pytest.fixture
def clock(cluster):
    return cluster.clock


def test_it_follows_the_wall_at_each_tick(cluster, clock):
    cluster.wall += 7
    assert clock.now == 0
    clock.tick()
    assert clock.now == 7


def test_it_stands_still_from_a_pause_until_it_is_woken(cluster, clock):
    cluster.wall += 3
    clock.pause()
    cluster.wall += 100
    clock.tick()
    clock.pause()
    assert (clock.now, clock.is_running) == (3, False)
    clock.wake()
    cluster.wall += 2
    clock.wake()
    assert (clock.now, clock.is_running, cluster.skips) == (5, True, [])


def test_at_rest_it_skips_to_the_next_timer_and_runs_on_from_there(cluster, clock):
    rung = []
    clock.after(30).cancelled = True
    for seconds in (90, 200):
        clock.after(seconds, lambda: rung.append(clock.now))
    cluster.wall += 10
    clock.jump()
    assert (rung, cluster.skips) == ([90], [Skipped(10, 80)])
    cluster.wall += 4
    clock.tick()
    assert clock.now == 94


def test_a_busy_cluster_is_waited_for_and_its_timers_ring_by_the_wall(cluster, clock):
    rung = []
    cluster.busy_until += 60
    clock.after(2, lambda: rung.append(clock.now))
    clock.jump()
    assert (clock.now, rung) == (1, [])
    clock.jump()
    assert (rung, cluster.skips, clock.moves) == ([2], [], 2)


def test_an_overdue_timer_rings_without_turning_the_clock_back(cluster, clock):
    rung = []
    clock.after(5, lambda: rung.append(clock.now))
    cluster.wall += 8
    clock.jump()
    assert (rung, cluster.skips) == ([8], [])


def test_it_is_idle_only_at_rest_and_with_no_timer(cluster, clock):
    timer = clock.after(5)
    assert not clock.is_idle()
    timer.cancelled = True
    assert clock.is_idle()
    cluster.busy_until += 1
    assert not clock.is_idle()


@pytest.mark.parametrize(
    ("wall", "reading", "since"),
    [(-1, None, 0), (0, 0, 0), (9, 9, 0), (10, 90, 10), (19, 99, 10), (25, None, 20), (53, 103, 50)],
)
def test_a_past_wall_time_is_read_across_a_skip_and_a_pause(cluster, clock, wall, reading, since):
    clock.after(90)
    for moment, change in ((10, clock.jump), (20, clock.pause), (50, clock.wake)):
        cluster.wall = START + moment
        change()
    assert (clock.at(START + wall), clock.running_since(START + wall)) == (reading, START + since)


@pytest.mark.parametrize(("real", "ends", "skips"), [(20, 90, [Skipped(20, 70)]), (120, 120, [])])
def test_only_what_is_left_of_a_modelled_wait_is_skipped(cluster, clock, real, ends, skips):
    Runner(cluster).run(lasting(90, clock, cluster.work(real)))
    assert (clock.now, cluster.wall - START, cluster.skips) == (ends, real, skips)


def test_a_sleep_is_not_skipped_while_other_work_goes_on(cluster, clock):
    def sleeping():
        yield Sleep(60)

    runner = Runner(cluster)
    runner.start(cluster.work(25))
    runner.run(sleeping())
    assert (clock.now, cluster.skips) == (60, [Skipped(25, 35)])


def test_rest_comes_only_once_the_cluster_is_no_longer_busy(cluster, clock):
    outcomes = []

    def resting():
        outcomes.append(((yield REST), clock.now))

    cluster.busy_until += 12
    Runner(cluster).run(resting())
    assert outcomes == [(False, 12)]


def test_time_between_two_steps_does_not_count(cluster, clock):
    runner = Runner(cluster)
    runner.run(cluster.work(5))
    runner.run_until()
    assert not clock.is_running
    cluster.wall += 600
    runner.run(cluster.work(3))
    assert (clock.now, cluster.skips) == (8, [])
