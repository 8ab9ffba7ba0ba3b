import json

import pytest

from kube_rehearsal.engines.kind.traffic.prober import Acknowledged, Answer, ProberOutput, Stall
from kube_rehearsal.model.errors import EngineError


class Clock:
    now = 1000.0

    def __call__(self):
        return self.now


@pytest.fixture
def clock():
    return Clock()


@pytest.fixture
def output(clock):
    return ProberOutput(clock)


def line(number, now, *reports, settled=None):
    batch = {"line": number, "now": now, "settled": now if settled is None else settled, "reports": reports}
    return json.dumps(batch).encode() + b"\n"


def test_reports_come_once_and_on_the_hosts_clock(output):
    output.feed(line(0, 10, ["answer", 9, None, True, ""], ["acknowledged", 8, "a/b", 3], ["stall", 5, 2]))
    assert output.drain() == [Answer(999, None, True, ""), Acknowledged(998, "a/b", 3), Stall(995, 2)]
    assert output.drain() == []


def test_lines_may_arrive_in_any_pieces(output):
    for byte in line(0, 10) + line(1, 10, ["stall", 5, 2]):
        output.feed(bytes([byte]))
    assert output.drain() == [Stall(995, 2)]


def test_a_line_that_was_slow_to_arrive_moves_nothing(output, clock):
    output.feed(line(0, 10))
    clock.now += 4
    output.feed(line(1, 11, ["stall", 10, 1]))
    assert output.drain()[0].start == pytest.approx(1000, abs=0.001)


def test_a_slower_clock_in_the_container_is_followed(output, clock):
    for second in range(3600):
        clock.now = 1000 + second
        output.feed(line(second, second * (1 - 5e-5)))
    output.drain()
    assert output.settled_until == pytest.approx(clock.now, abs=0.001)


def test_time_is_settled_only_when_its_reports_were_handed_out(output):
    output.feed(line(0, 10, settled=7))
    assert output.settled_until < 0
    output.drain()
    assert output.settled_until == 997


def test_no_report_falls_into_time_that_was_settled(output):
    output.feed(line(0, 10))
    output.drain()
    output.feed(line(1, 12, ["answer", 11, None, False, "timeout"], settled=11.5))
    assert output.drain()[0].sent == output.settled_until == 1000


@pytest.mark.parametrize(
    ("pieces", "message"),
    [
        ([line(0, 1), line(2, 2)], "line 1 was lost"),
        ([line(1, 1)], "line 0 was lost"),
        ([b"Traceback\n"], "unreadable"),
        ([line(0, 1)], "has ended"),
    ],
)
def test_a_broken_output_is_an_error(output, pieces, message):
    output.follow(pieces)
    with pytest.raises(EngineError, match=message):
        output.drain()
    with pytest.raises(EngineError, match=message):
        output.wait_for_first_line()


def test_long_silence_is_an_error(output, clock):
    output.feed(line(0, 10))
    clock.now += 29
    assert output.drain() == []
    clock.now += 2
    with pytest.raises(EngineError, match="silent for 30 s"):
        output.drain()
