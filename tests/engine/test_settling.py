"""Kubernetes' own timers and queues must not decide a verdict."""

import pytest

from support.objects import budget, node, placed, pod, workload
from support.rehearsals import NODES, effects, rolled, summary

pytestmark = pytest.mark.cluster


@pytest.mark.parametrize("name", ["aaa", "zzz"])
def test_freed_room_goes_to_the_pod_that_has_waited_longest(tmp_path, name):
    owner = workload(name, kind="ReplicaSet", cpu="1500m")
    waiting = {**pod(f"{name}-0", "", owner=owner), "status": {"phase": "Pending"}}
    del waiting["spec"]["nodeName"]
    web = [*placed("web", ["n1", "n2"], cpu="1500m"), budget("web", maxUnavailable=1)]
    result = rolled(tmp_path, node("n1"), node("n2"), *web, owner, waiting)
    assert effects(result) == {("blocked", "web"), ("stranded", "web")}


def test_a_pod_that_returns_at_once_under_its_name_does_not_hold_its_budget(tmp_path):
    quick = workload("quick", 3, kind="StatefulSet", terminationGracePeriodSeconds=0)
    pods = [pod(f"quick-{i}", f"n{i + 1}", owner=quick) for i in range(3)]
    result = rolled(tmp_path, *NODES, quick, *pods, budget("quick", maxUnavailable=1))
    assert (effects(result), summary(result, "quick").lowest_ready) == (set(), 2)
