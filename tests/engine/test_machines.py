"""Nodes that come and go side by side, or return under their names."""

import pytest
from engine.driving import driven

from kube_rehearsal.model import annotations
from kube_rehearsal.model.events import PendingReason, PodChanged, PodHeldUp
from kube_rehearsal.model.objects import name_of, node_of
from support.objects import node, placed

pytestmark = pytest.mark.cluster


def recreate(engine, name, version="v1.31.4"):
    yield from engine.remove_node(name)
    yield from engine.add_nodes([node(name, version=version)])


def ready_on(engine):
    return sorted(node_of(each) for each in engine.state.all("Pod") if engine.state.is_ready(each))


def readiness(engine, pod, since):
    """The times at which it changed."""
    changes = [(since, True)]
    for each in engine.history.of(PodChanged):
        if each.pod == pod and each.at >= since and each.ready != changes[-1][1]:
            changes.append((each.at, each.ready))
    return [(at - since, ready) for at, ready in changes[1:]]


@pytest.mark.parametrize(("node_boot", "old_pod"), [(10, [(0, False), (20, True)]), (90, [(0, False)])])
def test_nodes_return_under_their_names_side_by_side(node_boot, old_pod):
    pinned = placed("pinned", ["n1"], nodeName="n1")
    objects = (node("n1"), node("n2"), *placed("web", ["n1", "n2"]), *pinned)
    with driven(*objects, node_boot=node_boot) as (engine, runner):
        # So that the loading has a moment of its own in the history.
        runner.run(engine.add_nodes([]))
        began = engine.clock.now
        tasks = [runner.start(recreate(engine, name)) for name in ("n1", "n2")]
        tasks.append(runner.start(engine.add_nodes([node("n3")])))
        runner.run_until(lambda: all(each.finished for each in tasks))
        assert engine.clock.now - began == 5 + node_boot
        runner.run_until()
        assert list(map(name_of, engine.state.all("Node"))) == ["n1", "n2", "n3"]
        assert readiness(engine, "shop/web-0", began) == readiness(engine, "shop/web-1", began) == old_pod
        assert len(ready_on(engine)) == len(engine.state.all("Pod")) == 3


def test_pods_fail_on_the_version_that_their_topmost_owner_states():
    owner, *pods = placed("web", ["n1", "n2"])
    with driven(node("n1"), node("n2"), owner, *pods, node_boot=10) as (engine, runner):
        for kind, key, version in (("ReplicaSet", "shop/web", "1.31"), ("Pod", "shop/web-0", "1.29")):
            stated = {"metadata": {"annotations": {annotations.FAILS_ON: version}}}
            engine.informer.patch(engine.state.get(kind, key), stated)
        runner.run(recreate(engine, "n1"))
        runner.run_until()
        assert ready_on(engine) == ["n2"]
        runner.run(recreate(engine, "n1", "v1.30.3"))
        runner.run_until()
        assert ready_on(engine) == ["n1", "n2"]

        engine.informer.patch(engine.state.get("Node", "n1"), {"spec": {"unschedulable": True}})
        engine.informer.patch(engine.state.get("Node", "n2"), {"spec": {"unschedulable": True}})
        runner.run(engine.add_nodes([node("n3", version="v1.31.4")]))
        engine.informer.delete(engine.state.get("Pod", "shop/web-1"))
        runner.run_until()
        assert ready_on(engine) == ["n1"]
        failing = [
            each.detail for each in engine.history.of(PodHeldUp) if each.hindrance is PendingReason.FAILING
        ]
        assert failing == ["on 1.31", "on 1.31"]
