"""Threads are ordered by events. The limits on waiting only keep a failure from hanging."""

import threading
import time

import pytest

from kube_rehearsal.engines.kind.host.background import BackgroundTasks, comes_true, in_parallel, wait_for
from kube_rehearsal.engines.kind.host.watchdog import Watchdog
from kube_rehearsal.model.errors import EngineError

LIMIT = 120


def broken():
    raise EngineError("no answer")


def await_end(wait):
    deadline = time.monotonic() + LIMIT
    while not wait.condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


def test_work_is_under_way_until_its_end_has_been_seen():
    tasks, go = BackgroundTasks(Watchdog()), threading.Event()
    procedure = tasks.do(lambda: go.wait(LIMIT))
    assert not tasks.under_way
    wait = next(procedure)
    assert (tasks.under_way, wait.condition()) == (True, False)
    go.set()
    await_end(wait)
    assert (tasks.under_way, list(procedure), tasks.under_way) == (True, [], False)


def test_a_chores_failure_is_raised_in_its_procedure():
    tasks = BackgroundTasks(Watchdog())
    procedure = tasks.do(lambda: None, broken)
    await_end(next(procedure))
    with pytest.raises(EngineError, match="no answer"):
        procedure.send(True)


def test_the_work_of_an_abandoned_procedure_is_under_way_until_it_ends():
    tasks, go = BackgroundTasks(Watchdog()), threading.Event()
    procedure = tasks.do(lambda: go.wait(LIMIT))
    wait = next(procedure)
    procedure.close()
    assert [tasks.under_way, tasks.under_way] == [True, True]
    go.set()
    await_end(wait)
    assert [tasks.under_way, tasks.under_way] == [True, False]


def test_chores_run_at_the_same_time_in_threads_that_cannot_hold_the_process_up():
    meeting, daemons = threading.Barrier(3, timeout=LIMIT), []

    def meet():
        meeting.wait()
        daemons.append(threading.current_thread().daemon)

    in_parallel([meet] * 3)
    assert daemons == [True] * 3


def test_a_failure_to_ask_means_not_yet():
    answers = iter([broken, list, lambda: "ready"])
    assert comes_true(lambda: next(answers)(), LIMIT) is True


@pytest.mark.parametrize(("condition", "cause"), [(broken, ": no answer"), (list, "")])
def test_patience_ends(condition, cause):
    assert comes_true(condition, 0) is False
    with pytest.raises(EngineError, match=f"^gave up waiting for the node after 0 s{cause}$"):
        wait_for("the node", condition, 0)


def test_a_crash_ends_the_wait_for_work_that_goes_on():
    watchdog, go = Watchdog(), threading.Event()

    def crash_and_go_on():
        watchdog.read(["kube-rehearsal crashed: kubelet"], "the node a")
        go.wait(LIMIT)

    with pytest.raises(EngineError, match=r"^kubelet keeps crashing on the node a$"):
        BackgroundTasks(watchdog).finish(crash_and_go_on)
    go.set()


def test_a_fault_of_ours_is_not_taken_for_not_yet():
    with pytest.raises(KeyError):
        comes_true(lambda: {}["spec"], 0)
