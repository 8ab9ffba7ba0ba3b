"""--fix on what the known cases lack: manifests, charts, Terraform, and findings that hide each other."""

import json

import pytest
import yaml

from support.fixes import assert_afresh_agrees, assert_patches_apply, pairs, shell
from support.objects import budget, live, make, node, placed, pod, service, stored, workload, write
from support.terraform import VPC, eks

pytestmark = pytest.mark.cluster
# The control plane is a minor ahead of the nodes already, which saves replacing it.
ROLL = "--from 1.31 --to 1.31"


def fix(folder, arguments, files=(), *, afresh=True):
    for name, text in dict(files).items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
    run = shell(f"{arguments} --fix --out out", folder)
    assert run.returncode == 1, run.stdout + run.stderr
    fixing = json.loads((folder / "out/result.json").read_text())["fixing"]
    if afresh:
        assert_afresh_agrees(fixing, folder / "out", folder)
    return fixing


def changes(fixing):
    return [each["change"] for each in fixing["fixes"]]


def test_a_finding_behind_a_blocked_drain_is_told_from_one_that_the_fix_caused(tmp_path):
    gateway = [*placed("gateway", ["n1"]), budget("gateway", minAvailable=1)]
    write(tmp_path / "c.json", live(node("n1"), node("n2"), *gateway, *stored("queue", "n1")))
    fixing = fix(tmp_path, f"rehearse upgrade c.json {ROLL} --provider capi", afresh=False)
    assert changes(fixing) == ["Run 2 replicas of ReplicaSet shop/gateway."]
    assert "data-loss shop/queue" in fixing["fixes"][0]["assumes"][-1]
    [lost] = [each for each in fixing["unfixed"] if each["finding"]["effect"] == "data-loss"]
    assert lost["why"].startswith("A blocked drain hid this; no fix caused it. Its data is on one node")


@pytest.mark.long
def test_manifests_of_every_sort_are_fixed_in_one_round(tmp_path):
    scaled = workload("api")
    del scaled["spec"]["replicas"]
    target = {"apiVersion": "apps/v1", "kind": "Deployment", "name": "api"}
    spec = {"scaleTargetRef": target, "minReplicas": 1, "maxReplicas": 5}
    scaler = make("HorizontalPodAutoscaler", "api", api_version="autoscaling/v2beta2", spec=spec)
    template = "{{ .Values.token | len }}"
    files = {
        "k8s/api.yaml": "# The API.\n" + yaml.safe_dump_all([scaled, scaler]),
        "k8s/base/kustomization.yaml": "resources: [web.yaml]",
        "k8s/base/web.yaml": yaml.safe_dump_all([workload("web", 2), budget("web", maxUnavailable=0)]),
        "k8s/prod/kustomization.yaml": "resources: [../base]\nnamePrefix: prod-",
        "chart/Chart.yaml": "apiVersion: v2\nname: shop\nversion: 1.0.0\n",
        "chart/templates/a.yaml": yaml.safe_dump(workload("cart")).replace(
            "replicas: 1", f"replicas: {template}"
        ),
        "piped.yaml": yaml.safe_dump(workload("piped", kind="StatefulSet")),
    }
    command = "rehearse upgrade k8s chart - --from 1.30 --to 1.31 --helm-set token=x < piped.yaml"
    fixing = fix(tmp_path, command, files, afresh=False)
    assert (fixing["verdict"], fixing["rehearsals"], len(fixing["fixes"])) == ("safe", 1, 5), fixing
    assert_afresh_agrees(
        {**fixing, "command": f"VALUE_OF_TOKEN=x; {fixing['command']}"}, tmp_path / "out", tmp_path
    )
    copied = (tmp_path / "out/fixed/k8s/api.yaml").read_text()
    assert (
        copied
        == files["k8s/api.yaml"].replace("v2beta2", "v2").replace("minReplicas: 1", "minReplicas: 2")
        + (copied[copied.rindex("---") :])
    )
    assert "rendered from chart/templates/a.yaml" in str([each["taken_back_by"] for each in fixing["fixes"]])


@pytest.mark.long
def test_a_new_group_in_terraform_gets_a_label_and_then_more_nodes(tmp_path):
    front = placed("front", ["n1", "n1", "n2", "n2"], cpu="1", nodeSelector={"tier": "front"})
    nodes = [node(each, labels={"tier": "front"}) for each in ("n1", "n2")]
    write(tmp_path / "c.json", live(*nodes, *front, budget("front", maxUnavailable=1)))
    green = '{ green = { instance_types = ["m5.large"], min_size = 1, desired_size = 1, max_size = 1 } }'
    command = f"rehearse upgrade c.json {ROLL} --provider kubectl --new-groups tf"
    fixing = fix(tmp_path, command, {"tf/main.tf": VPC + eks(green)})
    assert changes(fixing) == [
        "Give the node group green the label tier=front.",
        "Give the node group green 4 nodes.",
    ]
    assert fixing["verdict"] == "safe"
    assert (tmp_path / "out/fixes/by-hand.txt").read_text().startswith("In tf: Give the node group green")


@pytest.mark.long
def test_a_full_cluster_gets_surge_in_every_order(tmp_path):
    web = [*placed("web", ["n1", "n1", "n2", "n2"], cpu="900m"), budget("web", maxUnavailable=1)]
    write(tmp_path / "c.json", live(node("n1"), node("n2"), *web))
    fixing = fix(tmp_path, f"rehearse upgrade c.json {ROLL} --orders 2")
    assert changes(fixing) == ["Add a node before each drain (--set workers.strategy=surge)."]
    assert fixing["verdict"] == "safe"
    assert "--orders 2" in fixing["command"]


@pytest.mark.long
def test_replicas_that_a_provider_takes_together_are_spread(tmp_path):
    web = workload(
        "web",
        2,
        affinity={
            "nodeAffinity": {
                "preferredDuringSchedulingIgnoredDuringExecution": [
                    {
                        "weight": 100,
                        "preference": {"matchExpressions": [{"key": "first", "operator": "Exists"}]},
                    }
                ]
            }
        },
    )
    objects = [node("n1", labels={"first": ""}), node("n2"), node("n3"), web, budget("web", maxUnavailable=1)]
    source = write(tmp_path / "c.json", objects)
    fixing = fix(tmp_path, f"rehearse upgrade c.json {ROLL} --provider gke --set drain-timeout=0")
    assert (changes(fixing), fixing["verdict"]) == (
        ["Spread the pods of Deployment shop/web over the nodes."],
        "safe",
    )
    assert_patches_apply(source, tmp_path / "out", "1.31")


@pytest.mark.long
def test_a_webhook_that_cannot_run_twice_is_exempted_from_itself(tmp_path):
    rule = {"apiGroups": [""], "apiVersions": ["v1"], "operations": ["CREATE"], "resources": ["pods"]}
    called = {"clientConfig": {"service": {"namespace": "shop", "name": "policy"}}, "rules": [rule]}
    hooks = [
        {
            "name": f"{name}.example.com",
            "sideEffects": "None",
            "admissionReviewVersions": ["v1"],
            **called,
            **more,
        }
        for name, more in (("a", {"failurePolicy": "Ignore"}), ("b", {}))
    ]
    policy = [*stored("policy", "n1", pinned_by="topology.kubernetes.io/zone", to="a"), service("policy")]
    configuration = make("ValidatingWebhookConfiguration", "policy", webhooks=hooks)
    source = write(tmp_path / "c.json", live(node("n1"), node("n2"), *policy, configuration))
    fixing = fix(tmp_path, f"rehearse upgrade c.json {ROLL}")
    assert changes(fixing) == ["Exempt the namespace shop from ValidatingWebhookConfiguration policy."]
    assert pairs(each["finding"] for each in fixing["unfixed"]) == {("outage", "shop/policy")}
    assert_patches_apply(source, tmp_path / "out", "1.31")


@pytest.mark.long
def test_a_replica_with_no_room_fails_alone(tmp_path):
    # Only one workload is large: of two, the scheduler's order would decide which is left without room.
    nodes = [node("n1"), node("n2", cpu="1")]
    write(tmp_path / "c.json", [*nodes, workload("large", cpu="1700m"), workload("small")])
    fixing = fix(tmp_path, f"rehearse upgrade c.json {ROLL}", afresh=False)
    assert ([each["answers"][0]["workload"] for each in fixing["fixes"]], fixing["rehearsals"]) == (
        ["shop/small"],
        2,
    )
    assert ["not all of its pods started" in each["why"] for each in fixing["unfixed"]] == [True]


def test_a_new_group_that_cannot_hold_a_pod_beside_a_daemon_gets_a_larger_type(tmp_path):
    agent = workload("agent", kind="DaemonSet", cpu="200m")
    agents = [pod(f"agent-{each}", each, owner=agent) for each in ("n1", "n2")]
    big = [*placed("big", ["n1", "n2"], cpu="1800m"), budget("big", maxUnavailable=1)]
    write(tmp_path / "c.json", live(node("n1", cpu="3"), node("n2", cpu="3"), agent, *agents, *big))
    green = '{ green = { instance_types = ["m5.large"], min_size = 2, desired_size = 2, max_size = 2 } }'
    command = f"rehearse upgrade c.json {ROLL} --provider kubectl --new-groups tf"
    fixing = fix(tmp_path, command, {"tf/main.tf": VPC + eks(green)}, afresh=False)
    assert changes(fixing) == ["Give the node group green the larger machine type m5.xlarge."]
    assert (fixing["verdict"], fixing["rehearsals"]) == ("safe", 1)
    assert "such as m5.xlarge" in fixing["fixes"][0]["answers"][0]["fix"]


def test_a_second_postgres_does_not_pass_but_a_second_web_server_does(tmp_path):
    database = workload("db", container={"image": "postgres:16"})
    write(tmp_path / "c.json", [node("n1"), node("n2"), database, workload("web")])
    fixing = fix(tmp_path, f"rehearse upgrade c.json {ROLL}", afresh=False)
    assert [each["answers"][0]["workload"] for each in fixing["fixes"]] == ["shop/web"]
    [left] = [each for each in fixing["unfixed"] if each["finding"]["effect"] == "outage"]
    assert left["why"].startswith("Another copy of PostgreSQL")
    assert "2 replicas" not in left["finding"]["fix"]
