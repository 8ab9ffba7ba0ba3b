import pytest

from kube_rehearsal.inputs.prepare.custom_resources import with_operands
from kube_rehearsal.inputs.prepare.objects import prepare
from kube_rehearsal.inputs.reader import read_inputs
from kube_rehearsal.model.cluster import Manifest
from kube_rehearsal.model.errors import InputError
from kube_rehearsal.model.operators import operated
from support import operators
from support.objects import budget, make, placed, pod, workload, write
from support.operators import KUBE_SYSTEM, ON, monitoring, operator, with_a_primary
from support.rehearsals import NODES
from support.remarks import questions_in

LEDGER = make("Ledger", "books", api_version="example.invalid/v1")


def cargo_of(*objects):
    return prepare(with_operands([Manifest(each) for each in (*NODES, *objects)]))


def loaded(prepared, kind):
    return {each.body["metadata"]["name"]: each.body for each in prepared.manifests if each.kind == kind}


def known(objects, name):
    return operated(loaded(cargo_of(*objects), "PodDisruptionBudget")[name])


@pytest.mark.parametrize(
    ("objects", "name", "conduct"),
    [
        (operators.cloudnative_pg("db"), "db-primary", "cloudnative-pg"),
        (operators.cloudnative_pg("db", ["n1"]), "db-primary", "never"),
        ([*operators.cloudnative_pg("db"), *KUBE_SYSTEM], "db-primary", "never"),
        (
            [*operators.cloudnative_pg("db"), *KUBE_SYSTEM, *operator("cloudnative-pg")],
            "db-primary",
            "cloudnative-pg",
        ),
        (
            [make("Cluster", "db", api_version="postgresql.cnpg.io/v1", spec={"instances": 3})],
            "db-primary",
            "cloudnative-pg",
        ),
        (with_a_primary("db", "spilo-role", "master"), "db-primary", "zalando"),
        (operators.kafka("events"), "events-kafka", "never"),
        ([*operators.kafka("events"), *operators.drain_cleaner("1.0.1")], "events-kafka", "restart"),
        (operators.elasticsearch("logs"), "logs-es-default", "eck"),
        (operators.elasticsearch("logs", needed=3), "logs-es-default", "never"),
        (operators.rook(ON), "rook-ceph-osd", "rook"),
        (with_a_primary("db", "role", "leader", owner=LEDGER), "db-primary", "unknown"),
        (
            [*placed("web", ["n1"]), operators.guard("web", {"app": "web"}, owner=LEDGER, minAvailable=1)],
            "web",
            "never",
        ),
    ],
)
def test_a_budget_is_told_by_its_operator(objects, name, conduct):
    assert known(objects, name).conduct == conduct


def test_a_stated_switchover_moves_the_label_that_sets_the_primary_apart():
    stated = {"kube-rehearsal/lets-go": "switchover", "kube-rehearsal/lets-go-seconds": "45"}
    found = known(with_a_primary("db", "role", "leader", annotations=stated), "db-primary")
    assert (found.seconds, found.facts) == (45, {"roles": {"role": ["leader", "replica"]}})


def test_a_conduct_that_has_no_model_is_refused(tmp_path):
    objects = with_a_primary("db", "role", "leader", annotations={"kube-rehearsal/lets-go": "soon"})
    with pytest.raises(InputError, match="must be switchover, restart, lift or never"):
        read_inputs([write(tmp_path / "dump.json", objects)])


def test_prometheus_yields_a_stateful_set_for_each_shard():
    resource = monitoring("Prometheus", "k8s", replicas=2, shards=2, podMetadata={"labels": {"team": "a"}})
    made = loaded(cargo_of(resource), "StatefulSet")
    assert list(made) == ["prometheus-k8s", "prometheus-k8s-shard-1"]
    template = made["prometheus-k8s"]["spec"]["template"]
    assert {"team": "a", "prometheus": "k8s"}.items() <= template["metadata"]["labels"].items()
    assert template["spec"]["terminationGracePeriodSeconds"] == 600


def test_a_resource_whose_pods_are_in_the_input_yields_none():
    running = pod("alertmanager-main-0", "n1", owner=workload("alertmanager-main", kind="StatefulSet"))
    assert not loaded(cargo_of(monitoring("Alertmanager", "main"), running), "StatefulSet")


def test_a_rollout_takes_the_template_of_the_deployment_that_it_names():
    spec = {"replicas": 3, "workloadRef": {"name": "web"}}
    prepared = cargo_of(
        workload("web", 0), make("Rollout", "web", api_version="argoproj.io/v1alpha1", spec=spec)
    )
    assert ("ReplicaSet", "shop/web-stable", 3) in prepared.expected_up


@pytest.mark.parametrize("spec", [{"replicas": "two"}, {"tolerations": "all"}, {"shards": 10**6}])
def test_a_malformed_resource_is_bad_input(spec):
    with pytest.raises(InputError, match="Prometheus k8s"):
        cargo_of(monitoring("Prometheus", "k8s", **spec))


@pytest.mark.parametrize(
    ("subresources", "rule", "doubted"),
    [
        ({"scale": {"specReplicasPath": ".spec.size"}}, {"minAvailable": 2}, False),
        ({}, {"maxUnavailable": 1}, False),
        (None, {"minAvailable": 2}, True),
    ],
)
def test_a_relative_budget_needs_a_scale_subresource(subresources, rule, doubted):
    spec = {
        "group": "example.invalid",
        "names": {"kind": "Ledger"},
        "versions": [{"subresources": subresources}],
    }
    definition = make("CustomResourceDefinition", "ledgers", api_version="apiextensions.k8s.io/v1", spec=spec)
    pods = [pod(f"book-{on}", on, owner=LEDGER, labels={"app": "book"}) for on in ON]
    prepared = cargo_of(
        *pods, budget("book", maxUnavailable=1), *([] if subresources is None else [definition])
    )
    assert rule.items() <= loaded(prepared, "PodDisruptionBudget")["book-budget"]["spec"].items()
    assert bool(questions_in(prepared.remarks)) == doubted
