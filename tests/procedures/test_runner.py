import pytest

from kube_rehearsal.model.clock import REST, Clock, Sleep, Until
from kube_rehearsal.procedures.runner import HaltedError, Runner, together


class OnlyAClock:
    """All that the runner asks of an engine. `on_final` stands for what a last, thorough look turns up."""

    api_is_lost = False

    def __init__(self):
        self.clock = Clock()
        self.on_final = []

    def settle(self, *, final=False):
        while final and self.on_final:
            self.on_final.pop()()


@pytest.fixture
def engine():
    return OnlyAClock()


def ticking(engine, log, name, *pauses):
    for pause in pauses:
        yield Sleep(pause)
        log.append((engine.clock.now, name))


def test_procedures_interleave_in_the_order_of_the_clock(engine):
    log, runner = [], Runner(engine)
    runner.start(ticking(engine, log, "slow", 900, 900))
    runner.run(ticking(engine, log, "quick", 600, 600))
    assert log == [(600, "quick"), (900, "slow"), (1200, "quick")]
    runner.run_until()
    assert log[-1] == (1800, "slow")


def test_a_wait_fails_only_once_no_timer_is_left(engine):
    outcomes = []

    def waiting():
        outcomes.append(((yield Until(lambda: engine.clock.now >= 10)), engine.clock.now))
        outcomes.append(((yield Until(lambda: False)), engine.clock.now))

    for seconds in (10, 3600):
        engine.clock.after(seconds)
    engine.clock.after(7200).cancelled = True
    Runner(engine).run(waiting())
    assert outcomes == [(True, 10), (False, 3600)]


def test_rest_is_declared_only_after_a_final_look_finds_nothing(engine):
    def resting():
        yield REST

    engine.on_final.append(lambda: engine.clock.after(5))
    Runner(engine).run(resting())
    assert engine.clock.now == 5


def test_a_procedure_that_raises_is_not_resumed(engine):
    def failing():
        yield Sleep(1)
        raise ValueError("broken")

    runner = Runner(engine)
    task = runner.start(failing())
    with pytest.raises(ValueError, match="broken"):
        runner.run_until()
    runner.run_until()
    assert task.finished


def test_a_deadline_ends_a_wait_after_a_final_look_and_leaves_no_timer(engine):
    outcomes, found = [], []

    def waiting():
        outcomes.append(((yield Until(lambda: bool(found), 900)), engine.clock.now))
        outcomes.append(((yield Until(lambda: False, 300)), engine.clock.now))

    engine.on_final.append(lambda: engine.clock.after(5, lambda: found.append(True)))
    runner = Runner(engine)
    runner.run(waiting())
    runner.run_until()
    assert (outcomes, engine.clock.now) == ([(True, 5), (False, 300)], 300)


def test_a_task_that_stands_by_is_never_told_that_nothing_can_happen(engine):
    outcomes = []

    def watching():
        outcomes.append((yield Until(lambda: engine.clock.now >= 10)))

    runner = Runner(engine)
    runner.stand_by(watching())
    runner.run_until()
    assert outcomes == []
    runner.run(ticking(engine, [], "later", 10, 1))
    assert outcomes == [True]


def test_procedures_together_all_end_before_a_halt_is_passed_on(engine):
    log = []

    def halting():
        yield Sleep(1)
        raise HaltedError

    def resting():
        log.append(((yield REST), engine.clock.now))

    with pytest.raises(HaltedError):
        Runner(engine).run(together(engine.clock, [resting(), halting(), ticking(engine, log, "slow", 7)]))
    assert log == [(7, "slow"), (False, 7)]
