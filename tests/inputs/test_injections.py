import copy

from kube_rehearsal.inputs.prepare.objects import prepare
from kube_rehearsal.model.cluster import Manifest
from kube_rehearsal.model.quantities import pod_requests
from support.objects import node, placed, pod, workload
from support.remarks import sentences_in

PROXY = {
    "name": "proxy",
    "image": "private.invalid/proxy:1",
    "resources": {"requests": {"cpu": "1"}},
    "volumeMounts": [{"name": "certificates", "mountPath": "/certificates"}],
}


def templates(*objects):
    prepared = prepare(list(map(Manifest, (node("n1"), *objects))))
    bodies = [each.body for each in prepared.manifests if "template" in each.body.get("spec", {})]
    return {each["metadata"]["name"]: each["spec"]["template"] for each in bodies}, " ".join(
        sentences_in(prepared.remarks)
    )


def with_cpu(running, cpu):
    changed = copy.deepcopy(running)
    changed["spec"]["containers"][0]["resources"] = {"requests": {"cpu": cpu}}
    return changed


def test_a_template_gets_the_sidecars_and_gates_of_its_pods_and_a_plain_one_nothing():
    owner, meshed = placed("meshed", ["n1"])
    gates = [{"conditionType": "example.invalid/target"}]
    meshed["spec"] |= {"initContainers": [{**PROXY, "restartPolicy": "Always"}], "readinessGates": gates}
    found, notes = templates(owner, meshed, *placed("plain", ["n1"]))
    assert pod_requests(found["meshed"]["spec"]) == {"cpu": 1.1}
    assert found["meshed"]["spec"]["readinessGates"] == gates
    assert "private.invalid" not in str(found)
    assert "volumeMounts" not in str(found)
    assert pod_requests(found["plain"]["spec"]) == {"cpu": 0.1}
    assert "shop/meshed" in notes
    assert "shop/plain" not in notes


def test_a_deployment_still_matches_its_current_replica_set_and_no_other():
    web = workload("web")
    current, former = (workload("web", kind="ReplicaSet", owner=web, cpu=cpu) for cpu in ("100m", "500m"))
    current["metadata"]["name"], former["metadata"]["name"] = "current", "former"
    former["spec"]["replicas"] = 0
    found, _ = templates(web, current, former, with_cpu(pod("web-1", "n1", owner=current), "500m"))
    assert pod_requests(found["web"]["spec"]) == {"cpu": 0.5}
    assert found["web"] == found["current"] != found["former"]


def test_the_largest_pod_counts():
    owner, small, large = placed("web", ["n1", "n1"])
    found, _ = templates(owner, with_cpu(small, "200m"), with_cpu(large, "500m"))
    assert pod_requests(found["web"]["spec"]) == {"cpu": 0.5}


def test_a_stateful_pod_of_an_earlier_revision_shows_no_injection():
    owner = {**workload("db", kind="StatefulSet"), "status": {"updateRevision": "db-new"}}
    for revision, cpu in (("db-old", 0.1), ("db-new", 1)):
        member = pod("db-0", "n1", owner=owner, labels={"controller-revision-hash": revision})
        found, _ = templates(owner, with_cpu(member, "1"))
        assert pod_requests(found["db"]["spec"]) == {"cpu": cpu}


def test_an_amount_that_is_only_spelled_otherwise_is_no_injection():
    owner, running = placed("web", ["n1"], cpu="0.7")
    assert "Injection" not in templates(owner, with_cpu(running, "700m"))[1]


def test_a_template_gets_the_placement_that_was_injected_and_not_the_api_servers_own():
    owner, steered = placed("steered", ["n1"])
    usual, own = ({"key": key, "operator": "Exists"} for key in ("node.kubernetes.io/not-ready", "pci"))
    steered["spec"] |= {"nodeSelector": {"pool": "pci"}, "tolerations": [usual, own]}
    plain_owner, plain = placed("plain", ["n1"])
    plain["spec"]["tolerations"] = [usual]
    found, notes = templates(owner, steered, plain_owner, plain)
    spec = found["steered"]["spec"]
    assert (spec["nodeSelector"], spec["tolerations"]) == ({"pool": "pci"}, [own])
    assert "shop/plain" not in notes
