"""Where the prober's reports fall on the rehearsal clock."""

from types import SimpleNamespace

import pytest

from kube_rehearsal.engines.kind.clock import WallClock
from kube_rehearsal.engines.kind.traffic.prober import Answer, Stall
from kube_rehearsal.engines.kind.traffic.probing import Traffic, keepers_of_writes
from kube_rehearsal.engines.shared.model import ModelContext
from kube_rehearsal.history.log import History
from kube_rehearsal.model.events import Probed, ProberStalled, RequestOutcome
from kube_rehearsal.model.objects import name_of
from kube_rehearsal.model.state import ClusterState
from kube_rehearsal.model.timings import Timings
from kube_rehearsal.model.workloads import workload_of
from support.objects import live, placed, service


class Scene:
    def __init__(self):
        self.wall, self._history = 100, History()
        self.clock = WallClock(self._history.record, lambda: self.wall)
        self.clock.activity = SimpleNamespace(is_busy=lambda: False)

    def recorded(self, *reports):
        context = ModelContext(ClusterState(), None, self.clock, self._history, Timings)
        Traffic(context, self.clock, None, SimpleNamespace(drain=lambda: reports)).collect()
        return self._history.of(RequestOutcome)


@pytest.fixture
def scene():
    return Scene()


def test_a_request_that_fails_after_a_skip_does_not_stretch_a_gap_across_it(scene):
    scene.clock.after(60)
    scene.wall = 110
    scene.clock.jump()
    answers = (
        Answer(109, None, False, ""),
        Answer(109.5, None, False, "reset"),
        Answer(111, None, False, ""),
    )
    assert scene.recorded(*answers) == [Probed(9, False), Probed(60, False, "reset"), Probed(61, False)]


def test_nothing_counts_from_the_time_in_which_the_clock_stood_still(scene):
    scene.wall = 110
    scene.clock.pause()
    assert scene.recorded(Answer(109, None, False, "reset")) == []
    scene.wall = 120
    scene.clock.wake()
    assert scene.recorded(Answer(115, None, False, "reset"), Stall(118, 5)) == [ProberStalled(10, 3)]


def test_writes_are_looked_for_on_a_former_primary_too():
    state, primary = ClusterState(), service("db")
    primary["spec"]["selector"] = {"app": "db", "role": "primary"}
    objects = live(*placed("db", ["n1", "n2"]), *placed("web", ["n1"]), primary)
    former, promoted, _ = (each for each in objects if each["kind"] == "Pod")
    promoted["metadata"]["labels"] = primary["spec"]["selector"]
    for each in objects:
        state.put(each["kind"], each)
    keepers = keepers_of_writes(state, "shop/db", {workload_of(state, former)})
    assert sorted(map(name_of, keepers)) == [name_of(former), name_of(promoted)]
