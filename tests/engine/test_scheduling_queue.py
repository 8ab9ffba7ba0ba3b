import pytest

from kube_rehearsal.engines.embedded.scheduling_queue import affects_pending_pod
from support.objects import ZONE, pod

WEB = {"matchLabels": {"app": "web"}}
SPREAD = {"topologySpreadConstraints": [{"labelSelector": WEB}]}
TERMS = {"requiredDuringSchedulingIgnoredDuringExecution": [{"labelSelector": WEB, "topologyKey": ZONE}]}
APART = {"affinity": {"podAntiAffinity": TERMS}}


def terminating(body):
    return {**body, "metadata": {**body["metadata"], "deletionTimestamp": "2026-01-01T00:00:00Z"}}


@pytest.mark.parametrize(
    ("waiting", "app", "when_evicted", "when_gone"),
    [
        ({}, "web", False, False),
        # A spread stops counting a pod as soon as it terminates; anti-affinity counts it until it is gone.
        (SPREAD, "web", True, False),
        (SPREAD, "other", False, False),
        (APART, "web", True, True),
        (APART, "other", False, False),
        ({"container": {"ports": [{"hostPort": 80}]}}, "other", True, True),
        ({"priority": 1}, "other", True, True),
    ],
)
def test_which_departures_matter_to_a_waiting_pod(waiting, app, when_evicted, when_gone):
    mine, other = pod("mine", "", **waiting), pod("other", "n1", labels={"app": app})
    assert affects_pending_pod(mine, other, terminating(other)) == when_evicted
    assert affects_pending_pod(mine, terminating(other), None) == when_gone


@pytest.mark.parametrize(("app", "matters"), [("web", True), ("other", False)])
def test_a_departing_pod_matters_to_those_that_it_kept_away(app, matters):
    assert (
        affects_pending_pod(pod("mine", "", labels={"app": app}), pod("other", "n1", **APART), None)
        == matters
    )


@pytest.mark.parametrize(("shared", "matters"), [(ZONE, True), ("rack", False)])
def test_a_pod_that_is_avoided_matters_only_near_a_node_that_could_be_had(shared, matters):
    mine, other = pod("mine", "", **APART), pod("other", "n1", labels={"app": "web"})
    assert affects_pending_pod(mine, other, None, lambda key: key == shared) == matters
