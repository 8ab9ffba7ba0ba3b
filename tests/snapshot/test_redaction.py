import copy
import json
import re
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from snapshot.planted import (
    MARKER,
    NUMBER,
    applied,
    database,
    leaks,
    leaky_objects,
    leaky_workload,
)

from kube_rehearsal.inputs.description import describe
from kube_rehearsal.inputs.nodegroups.upgrade_settings import find_autoscalers, size_limits
from kube_rehearsal.inputs.prepare.applied import LAST_APPLIED
from kube_rehearsal.inputs.prepare.scrub import _KEPT_ANNOTATIONS, scrubbed
from kube_rehearsal.inputs.reader import read_inputs
from kube_rehearsal.model.cluster import Inputs, Manifest
from kube_rehearsal.snapshot.redaction import redacted
from support.objects import live, make, node, pod, service, workload, write
from support.remarks import warnings_in

DUMPS = sorted((Path(__file__).parents[1] / "cases").glob("*/cluster.yaml"))
STORED = [each for each in leaky_objects() if each["kind"] not in ("Secret", "ConfigMap")]


def loaded(prepared):
    """But for the digests in images, a webhook's path, and the two ways to have no attributes."""
    text = json.dumps([each.body for each in prepared.manifests], sort_keys=True)
    return re.sub(r'stand-in:\w+|, "path": "/"(?=, "port")|, "(volumeAttributes|options)": \{\}', "", text)


def described(bodies):
    return describe(Inputs(tuple(map(Manifest, bodies))), None, {})


@pytest.mark.parametrize(
    "body", [*leaky_objects(), applied(database("orders"))], ids=lambda each: each["kind"]
)
def test_no_marker_is_left_and_the_original_is_untouched(body):
    before = copy.deepcopy(body)
    assert leaks(json.dumps(body))
    assert leaks(json.dumps(redacted(body))) == []
    assert body == before


def test_a_pods_last_words_and_debug_containers_go():
    body = pod("web-0", "n1", ephemeralContainers=[{"name": "debug", "args": [MARKER]}])
    ended = {"terminated": {"exitCode": 1, "reason": "Error", "message": MARKER}}
    body["status"] |= {"message": MARKER, "containerStatuses": [{"name": "main", "lastState": ended}]}
    body["metadata"]["managedFields"] = [{"manager": "helm", "apiVersion": "v1", "fieldsV1": {MARKER: {}}}]
    kept = redacted(body)
    assert leaks(json.dumps(kept)) == []
    assert kept["status"]["containerStatuses"][0]["lastState"]["terminated"]["reason"] == "Error"
    assert kept["metadata"]["managedFields"] == [{"manager": "helm", "apiVersion": "v1"}]


def test_last_applied_keeps_its_api_version():
    old = applied(make("FlowSchema", "batch", api_version="flowcontrol.apiserver.k8s.io/v1beta3"))
    kept = redacted(old | {"apiVersion": "flowcontrol.apiserver.k8s.io/v1"})["metadata"]["annotations"]
    assert json.loads(kept[LAST_APPLIED]) == {"apiVersion": old["apiVersion"], "kind": "FlowSchema"}


@pytest.mark.parametrize("dump", DUMPS, ids=lambda each: each.parent.name)
def test_a_real_dump_loads_the_same_once_redacted(dump):
    bodies = [each.body for each in read_inputs([dump]).manifests]
    whole, saved = described(bodies), described(map(redacted, bodies))
    assert loaded(saved.prepared) == loaded(whole.prepared)
    assert (warnings_in(saved.prepared.remarks), saved.prepared.expected_up) == (
        warnings_in(whole.prepared.remarks),
        whole.prepared.expected_up,
    )


def test_all_that_a_rehearsal_takes_from_the_removed_fields_stays():
    machine = node("n1", providerID="openstack:///1")
    machine["metadata"]["annotations"] = {
        "cluster.x-k8s.io/machine": "m",
        "cluster.x-k8s.io/owner-name": "md-b2c4d",
    }
    rule = {"backendRefs": [{"name": "api", "filters": [{"value": MARKER}]}]}
    bodies = [
        machine,
        *STORED,
        *map(service, ("web", "api")),
        make("HTTPRoute", "api", api_version="gateway.networking.k8s.io/v1", spec={"rules": [rule]}),
        make("StorageClass", "two", provisioner="driver.longhorn.io", parameters={"numberOfReplicas": "2"}),
        workload("noted", annotations=dict.fromkeys(_KEPT_ANNOTATIONS, "1")),
    ]
    whole, saved = described(live(*bodies)), described(map(redacted, live(*bodies)))
    assert '"kube-rehearsal/pre-stop-seconds": "62.5"' in loaded(whole.prepared)
    assert loaded(saved.prepared) == loaded(whole.prepared)
    assert saved.group_settings == whole.group_settings != {}


def test_the_autoscalers_sizes_stay():
    command = ["sh", "-c", f"run --key={MARKER} --nodes=1:9:web --nodes '2:3:https://gce.invalid/groups/db'"]
    saved = redacted(workload("cluster-autoscaler", container={"command": command}))
    assert leaks(json.dumps(saved)) == []
    assert size_limits(find_autoscalers([Manifest(saved)]), ["web", "db"]) == {
        "web": {"min-size": 1, "max-size": 9},
        "db": {"min-size": 2, "max-size": 3},
    }


def test_node_pools_give_the_same_groups(tmp_path):
    sizes = {"key": "node.kubernetes.io/instance-type", "operator": "In", "values": ["m5.large"]}
    template = {
        "metadata": {"labels": {"team": "a"}, "annotations": {"karpenter.sh/do-not-disrupt": "true"}},
        "spec": {
            "nodeClassRef": {"group": "karpenter.k8s.aws", "kind": "EC2NodeClass", "name": "own"},
            "requirements": [sizes],
            "taints": [{"key": "team", "value": "a", "effect": "NoSchedule"}],
            "terminationGracePeriod": "1h",
        },
    }
    pool = {"template": template, "limits": {"cpu": "16"}, "disruption": {"budgets": [{"nodes": "2"}]}}
    machines = {
        "amiSelectorTerms": [{"id": "ami-1"}],
        "blockDeviceMappings": [{"rootVolume": True, "ebs": {"volumeSize": "200Gi"}}],
        "kubelet": {"maxPods": 17},
        "userData": f"bootstrap.sh {MARKER} --kubelet-extra-args '--keep-terminated-pod-volumes={MARKER}'",
    }
    subnets = {"subnets": [{"id": "subnet-1", "zone": "eu-west-1b"}]}
    bodies = [
        make("NodePool", "team", api_version="karpenter.sh/v1", spec=pool),
        make("EC2NodeClass", "own", api_version="karpenter.k8s.aws/v1", spec=machines, status=subnets),
    ]
    whole = read_inputs([write(tmp_path / "pools.json", bodies)]).definition
    saved = read_inputs([write(tmp_path / "pools.json", map(redacted, bodies))]).definition
    assert leaks((tmp_path / "pools.json").read_text()) == []
    assert (saved.groups, saved.assumptions) == (whole.groups, whole.assumptions)
    assert {each.kubelet.flags for each in saved.groups} == {frozenset({"keep-terminated-pod-volumes"})}
    assert {(each.zones, each.allocatable["pods"]) for each in saved.groups} == {(("eu-west-1b",), "17")}


def test_templates_differ_exactly_if_they_did():
    def template(secret, kind):
        return scrubbed(redacted(leaky_workload("web", secret=secret, kind=kind)))["spec"]["template"]

    assert template("new", "Deployment") == template("new", "ReplicaSet") != template("old", "ReplicaSet")


KEYS = st.sampled_from(["spec", "status", "template", "containers", "resources", "replicas", "config", "x"])
SECRETS = st.sampled_from([MARKER, NUMBER]).flatmap(
    lambda secret: st.sampled_from([{"env": [{"name": "A", "value": secret}]}, {"password": secret}])
)


@settings(max_examples=60)
@given(st.recursive(SECRETS, lambda inner: st.lists(inner, max_size=2) | st.dictionaries(KEYS, inner)))
def test_a_secret_is_kept_at_no_depth_of_a_custom_resource(spec):
    body = make("Service", "a", api_version="serving.example/v1", spec=spec, status=spec, data=spec)
    assert leaks(json.dumps(redacted(body))) == []
