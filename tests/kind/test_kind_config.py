import json
import subprocess

import pytest

from kube_rehearsal.binaries.cache import cache_folder
from kube_rehearsal.engines.kind.cluster.kind_config import kind_config
from kube_rehearsal.engines.kind.hidden import HIDDEN_NODE
from kube_rehearsal.engines.kind.images.node_images import (
    ANY_BALANCER,
    CACHE_ON_NODES,
    INSIDE,
    SCHEDULER_CONFIG,
    scheduler_file,
)
from kube_rehearsal.model.version import Version

ENDPOINT, TOKEN = "192.0.2.254:6443", "abcdef.0123456789abcdef"


@pytest.fixture
def config(tmp_path, monkeypatch):
    monkeypatch.setenv("KUBE_REHEARSAL_CACHE", str(tmp_path))
    return json.loads(kind_config(Version(30, 3), "node:v1.30.3", ENDPOINT, TOKEN))


@pytest.fixture
def patches(config):
    return {each["kind"]: each for each in map(json.loads, config["kubeadmConfigPatches"])}


def test_kind_makes_one_node_which_is_marked_as_hidden(config):
    [node] = config["nodes"]
    assert (node["role"], node["image"]) == ("control-plane", "node:v1.30.3")
    assert node["labels"] == {HIDDEN_NODE: "true"}


def test_of_the_hosts_files_it_gets_only_the_cache_and_cannot_write_there(config):
    cache = {"hostPath": str(cache_folder()), "containerPath": CACHE_ON_NODES, "readOnly": True}
    assert config["nodes"][0]["extraMounts"] == [cache]


def test_other_nodes_can_join_through_the_balancer_with_the_token(patches):
    assert patches["ClusterConfiguration"]["controlPlaneEndpoint"] == ENDPOINT
    assert patches["InitConfiguration"]["bootstrapTokens"] == [{"token": TOKEN}]


def test_the_pod_network_is_the_one_that_the_nodes_route(config):
    assert config["networking"]["disableDefaultCNI"]
    assert f"-d {config['networking']['podSubnet']} " in (INSIDE / "prepare.sh").read_text()


def test_nothing_runs_that_would_add_to_the_input_or_delete_from_it(patches):
    assert "addon/coredns" in patches["InitConfiguration"]["skipPhases"]
    flags = patches["ClusterConfiguration"]["controllerManager"]["extraArgs"]
    assert "-garbagecollector" in flags["controllers"].split(",")


def test_kube_proxy_leaves_the_hosts_connection_table_alone(patches):
    assert set(patches["KubeProxyConfiguration"]["conntrack"].values()) == {0, "0s"}


def test_the_scheduler_can_read_the_file_that_it_is_given(patches):
    scheduler = patches["ClusterConfiguration"]["scheduler"]
    [volume] = scheduler["extraVolumes"]
    assert scheduler["extraArgs"]["config"] == volume["mountPath"]
    assert volume["hostPath"] == SCHEDULER_CONFIG


def test_a_node_that_boots_points_its_scheduler_at_the_balancer(tmp_path):
    file = tmp_path / "scheduler.json"
    file.write_text(scheduler_file(Version(30), ANY_BALANCER))
    [line] = [each for each in (INSIDE / "prepare.sh").read_text().splitlines() if SCHEDULER_CONFIG in each]
    subprocess.run(["sh", "-ec", f"subnet=192.0.2; {line.replace(SCHEDULER_CONFIG, str(file))}"], check=True)
    assert file.read_text() == scheduler_file(Version(30), "192.0.2.254")


def test_the_scheduler_goes_on_without_its_extender():
    [extender] = json.loads(scheduler_file(Version(30), ANY_BALANCER))["extenders"]
    assert (extender["ignorable"], extender["httpTimeout"]) == (True, "2s")
