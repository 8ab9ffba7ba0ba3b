"""Runs slow work on the nodes in threads, so that the main thread goes on watching the cluster.

It also has the functions with which such work polls for a condition.
"""

import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, wait
from contextlib import contextmanager

from tenacity import Retrying, retry_if_exception_type, retry_if_not_result, stop_after_delay, wait_fixed

from kube_rehearsal.engines.kind.host.watchdog import Watchdog
from kube_rehearsal.model.clock import Procedure, Until
from kube_rehearsal.model.errors import EngineError

Task = Callable[[], object]
_THREAD = "kube-rehearsal task"


class BackgroundTasks:
    """Runs tasks in threads. A task must not touch the state or the history, which the main thread owns."""

    def __init__(self, watchdog: Watchdog) -> None:
        self._watchdog = watchdog
        self._begun: list[Future[object]] = []

    @property
    def under_way(self) -> bool:
        """Whether a task is running, or has ended since this was last read.

        Counting it once more lets the procedure that waits for it resume before the clock skips ahead.
        """
        begun, self._begun = self._begun, [each for each in self._begun if not each.done()]
        return bool(begun)

    def do(self, *tasks: Task) -> Procedure[None]:
        """Runs the tasks in parallel threads, as a procedure that ends when all have ended.

        If tasks fail, it raises the error of the first in the list, without waiting for those after it.
        """
        future = _in_thread(lambda: in_parallel(tasks))
        self._begun.append(future)
        yield Until(future.done)
        self._conclude(future)

    def finish(self, task: Task) -> None:
        """Runs a task and blocks until it ends, or until something in the cluster dies."""
        future = _in_thread(task)
        while wait([future], timeout=0.1).not_done:
            self._watchdog.check()
        self._conclude(future)

    def _conclude(self, future: Future[object]) -> None:
        if future.exception():
            # If a container has died, the watchdog's report of that says more than the command's error.
            self._watchdog.check(seconds=0.5)
        future.result()


def in_parallel(tasks: Iterable[Task]) -> None:
    for future in list(map(_in_thread, tasks)):
        future.result()


@contextmanager
def repeating(task: Task) -> Iterator[None]:
    """Runs a task in another thread once a second, for as long as the block lasts."""
    ended = threading.Event()

    def repeat() -> None:
        while not ended.wait(1):
            task()

    future = _in_thread(repeat)
    try:
        yield
    finally:
        ended.set()
    future.result()


def any_unfinished() -> bool:
    """Whether any task's thread is still alive, and so may yet have Docker create something."""
    return any(thread.name == _THREAD for thread in threading.enumerate())


def comes_true(condition: Callable[[], object], seconds: float) -> bool:
    """Polls the condition, and returns whether it held within `seconds`.

    An EngineError counts as "not yet", because the thing that is awaited is often the API server itself.
    """
    patiently = Retrying(
        retry=retry_if_not_result(bool) | retry_if_exception_type(EngineError),
        wait=wait_fixed(0.25),
        stop=stop_after_delay(seconds),
        retry_error_callback=lambda _: False,
    )
    return bool(patiently(condition))


def wait_for(what: str, condition: Callable[[], object], seconds: float = 180) -> None:
    """Polls the condition until it holds. If it never does, the error says what it raised last."""
    if not comes_true(condition, seconds):
        try:
            if condition():
                return
        except EngineError as error:
            raise EngineError(f"gave up waiting for {what} after {seconds:g} s: {error}") from error
        raise EngineError(f"gave up waiting for {what} after {seconds:g} s")


def _in_thread(task: Task) -> Future[object]:
    future: Future[object] = Future()

    def work() -> None:
        try:
            future.set_result(task())
        except BaseException as error:
            future.set_exception(error)

    # A daemon thread, unlike an executor's, does not keep an interrupted process from ending.
    threading.Thread(target=work, name=_THREAD, daemon=True).start()
    return future
