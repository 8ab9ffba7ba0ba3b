"""When the clock on kind may take the cluster to be at rest, on a state that is built by hand."""

from types import SimpleNamespace

from kube_rehearsal.engines.kind import activity
from kube_rehearsal.engines.kind.activity import ClusterActivity
from kube_rehearsal.engines.kind.workloads.pod_progress import PodProgress
from kube_rehearsal.engines.shared.model import ModelContext
from kube_rehearsal.history.log import History
from kube_rehearsal.model.clock import Clock
from kube_rehearsal.model.events import Began, Settled
from kube_rehearsal.model.state import ClusterState
from kube_rehearsal.model.timings import Timings


def test_a_step_that_changes_no_object_lasts_until_requests_have_been_sent(monkeypatch):
    wall = SimpleNamespace(now=0, answered_until=0)
    monkeypatch.setattr(activity, "time", SimpleNamespace(monotonic=lambda: wall.now))
    context = ModelContext(ClusterState(), None, Clock(), History(), Timings)
    cluster = ClusterActivity(
        context,
        SimpleNamespace(under_way=False),
        PodProgress(context, lambda _: True),
        None,
        SimpleNamespace(is_steady=lambda changed: wall.answered_until > changed),
        wake=lambda: None,
        api_is_lost=lambda: False,
    )
    wall.now = wall.answered_until = 60
    context.history.record(Settled(60))
    assert not cluster.is_busy()
    context.history.record(Began(60))
    assert cluster.is_busy()
    wall.now = 63
    assert cluster.is_busy()
    wall.answered_until = 62
    assert not cluster.is_busy()
