import math

import pytest

from kube_rehearsal.inputs.description import describe
from kube_rehearsal.inputs.reader import read_inputs
from kube_rehearsal.inputs.values.supplied import Supplied
from kube_rehearsal.model.errors import InputError
from kube_rehearsal.model.settings import Amount
from kube_rehearsal.providers.asg import refresh_settings
from kube_rehearsal.providers.settings import Choices
from kube_rehearsal.snapshot.redaction import redacted
from support.objects import node, pod, write
from support.upgraders import MCO, machine_config_pool, machine_drain_rule, openshift_node, plan

RKE2 = node("n1", version="v1.30.3+rke2r1")
AWS = "aws:///us-west-2a/i-0abc"


@pytest.fixture(params=["dump", "snapshot"])
def described(request, tmp_path):
    """A snapshot must keep all that decides how the nodes are upgraded."""

    def read(*objects):
        kept = objects if request.param == "dump" else map(redacted, objects)
        return describe(read_inputs([write(tmp_path / "in.json", kept)], Supplied()), None, {})

    return read


@pytest.mark.parametrize(
    ("spec", "expected"),
    [
        ({"concurrency": 2, "cordon": True}, {"max_unavailable": Amount(2), "cordon": True, "drain": False}),
        ({"concurrency": 1}, {"cordon": False, "drain": False, "paused": False}),
        ({"concurrency": 1, "drain": {}}, {"drain": True, "evict_bare_pods": False, "drain_timeout": 900}),
        ({"concurrency": 1, "drain": {"force": True}}, {"evict_bare_pods": True, "force": False}),
        ({"concurrency": 1, "drain": {"disableEviction": True}}, {"force": True}),
        ({"concurrency": 1, "drain": {}, "jobActiveDeadlineSecs": 0}, {"drain_timeout": math.inf}),
        ({}, {"paused": True}),
        ({"concurrency": 5, "drain": {}, "image": "ubuntu"}, {"max_unavailable": Amount(1), "drain": False}),
        ({"concurrency": 5, "nodeSelector": {"matchLabels": {"a": "b"}}}, {"max_unavailable": Amount(1)}),
    ],
)
def test_a_plan_gives_its_settings_to_the_nodes_that_it_upgrades(described, spec, expected):
    settings = Choices(described(RKE2, plan(**spec))).of("workers")
    assert (settings.provider.name, {name: getattr(settings, name) for name in expected}) == (
        "rke2",
        expected,
    )


@pytest.mark.parametrize(("stated", "amount"), [(3, Amount(3)), ("10%", Amount(10, True)), (0, Amount(1))])
def test_a_machine_config_pool_gives_its_settings_to_its_nodes(described, stated, amount):
    nodes = openshift_node("n1", "a", pool="gpu"), openshift_node("n2", "a")
    choices = Choices(described(*nodes, machine_config_pool("gpu", maxUnavailable=stated, paused=True)))
    gpu, worker = choices.of("gpu"), choices.of("worker")
    assert (gpu.provider.name, gpu.strategy, gpu.max_unavailable, gpu.paused) == (
        "openshift",
        "in-place",
        amount,
        True,
    )
    assert (worker.max_unavailable, worker.paused, worker.drain) == (Amount(1), False, True)


def test_single_node_openshift_is_not_drained_and_nobody_is_asked(described):
    only = openshift_node("n1", "a")
    only["metadata"]["annotations"][f"{MCO}/controlPlaneTopology"] = "SingleReplica"
    choices = Choices(described(only))
    assert (choices.of("worker").drain, choices.other_way({"worker": choices.of("worker")})) == (False, {})


def test_a_machine_drain_rule_is_read(described):
    [rule] = described(node("n1"), machine_drain_rule("last", "Drain", app="db", order=100)).drain_rules
    assert (rule.order, rule.groups, rule.pods) == (100, {"workers"}, [({"matchLabels": {"app": "db"}}, {})])


@pytest.mark.parametrize(
    ("body", "words"),
    [
        (plan(concurrency="many"), "Plan agent-plan: spec.concurrency"),
        (plan(concurrency=1, nodeSelector={"matchExpressions": "x"}), "matchExpressions must be a list"),
        (machine_config_pool("workers", maxUnavailable="most"), "MachineConfigPool workers"),
        (machine_drain_rule("r", "skip", app="a"), "spec.drain.behavior"),
        (machine_drain_rule("r", "Drain", app="a", order="late"), "must be a whole number"),
    ],
)
def test_a_bad_object_is_refused_with_its_file(tmp_path, body, words):
    with pytest.raises(InputError, match=words) as error:
        describe(read_inputs([write(tmp_path / "in.json", [RKE2, body])], Supplied()), None, {})
    assert "in.json" in str(error.value)


API_PROXY = pod(
    "nginx-proxy-n1", "n1", labels={"k8s-app": "kube-nginx"}, annotations={"kubernetes.io/config.mirror": "1"}
)


@pytest.mark.parametrize(
    ("objects", "stated", "other"),
    [
        ([node("n1")], {}, {}),
        ([node("n1", providerID=AWS)], {}, {"workers.provider": "asg"}),
        ([node("n1", providerID=AWS)], {"provider": "kubectl"}, {}),
        ([node("n1", providerID=AWS)], {"strategy": "blue-green"}, {}),
        ([node("n1", providerID=AWS)], {"provider": "asg"}, {"workers.drain": "true"}),
        ([node("n1"), API_PROXY], {}, {"workers.provider": "kubespray"}),
        ([RKE2], {}, {"workers.drain": "true"}),
        ([RKE2], {"drain": False}, {}),
        ([RKE2, plan(concurrency=1, cordon=True)], {}, {}),
    ],
)
def test_another_way_is_tried_only_where_the_input_leaves_one_open(described, objects, stated, other):
    choices = Choices(described(*objects))
    for name, value in stated.items():
        choices.state(name, value)
    assert choices.other_way({"workers": choices.of("workers")}) == other


@pytest.mark.parametrize(
    ("healthy", "unavailable", "surge"),
    [((None, None), "10%", "0"), ((66, None), "34%", "0"), ((100, 110), "0", "10%"), ((100, 100), "0", "1")],
)
def test_a_refreshs_healthy_percentages_become_settings(healthy, unavailable, surge):
    settings = refresh_settings(*healthy)
    assert (str(settings["max-unavailable"]), str(settings["max-surge"])) == (unavailable, surge)
