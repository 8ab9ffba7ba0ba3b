import pytest

from kube_rehearsal.model.clock import REST, Clock, Sleep, lasting


@pytest.mark.parametrize(("taken", "left"), [(0, 60), (25, 35), (60, 0), (100, 0)])
def test_what_is_left_of_the_time_is_slept(taken, left):
    clock = Clock()
    clock.now = 500
    procedure = lasting(60, clock, (wait for wait in [Sleep(taken)]))
    clock.now += next(procedure).seconds
    assert list(procedure) == [Sleep(left)]


def test_the_procedure_hears_its_outcomes_and_its_failure_is_not_slept_on():
    def failing():
        outcome = yield REST
        raise ValueError(f"heard {outcome}")

    procedure = lasting(60, Clock(), failing())
    assert next(procedure) is REST
    with pytest.raises(ValueError, match="heard False"):
        procedure.send(False)
