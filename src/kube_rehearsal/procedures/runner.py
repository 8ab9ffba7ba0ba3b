"""Runs procedures side by side on the rehearsal clock."""

from collections.abc import Callable
from dataclasses import dataclass

from kube_rehearsal.engines.base import Engine
from kube_rehearsal.model.clock import Procedure, Sleep


@dataclass
class Task:
    procedure: Procedure[object]
    is_due: Callable[[], bool] = lambda: True
    started: bool = False
    finished: bool = False


class Runner:
    """Time passes only inside `run_until`, and only once Kubernetes has settled."""

    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._tasks: list[Task] = []

    def start(self, procedure: Procedure[object]) -> Task:
        self._tasks.append(Task(procedure))
        return self._tasks[-1]

    def run(self, procedure: Procedure[object]) -> None:
        task = self.start(procedure)
        # It may be what brings the controllers up, so it cannot wait for them to settle first.
        self._resume(task, True)
        self.run_until(lambda: task.finished)

    def run_until(self, done: Callable[[], bool] = lambda: False) -> None:
        """Also returns when every task is finished and nothing more can happen."""
        clock, at_rest = self._engine.clock, False
        while True:
            self._engine.settle(final=at_rest)
            if done():
                return
            if due := next((task for task in self._tasks if task.is_due()), None):
                self._resume(due, True)
            elif not clock.is_idle():
                clock.jump()
            elif not at_rest:
                at_rest = True
                continue
            elif self._tasks:
                self._resume(self._tasks[0], False)
            else:
                clock.pause()
                return
            at_rest = False

    def _resume(self, task: Task, outcome: bool) -> None:
        clock = self._engine.clock
        clock.wake()
        self._tasks.remove(task)
        task.finished = True
        try:
            wait = task.procedure.send(outcome) if task.started else next(task.procedure)
        except StopIteration:
            return
        task.started, task.finished = True, False
        self._tasks.append(task)
        if isinstance(wait, Sleep):
            timer = clock.after(wait.seconds)
            task.is_due = lambda: clock.now >= timer.due
        else:
            task.is_due = wait.condition
