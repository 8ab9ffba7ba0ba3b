import json

import pytest

from kube_rehearsal.engines.kind.base_files import INSIDE
from kube_rehearsal.engines.kind.images import CACHE_ON_NODES
from kube_rehearsal.engines.kind.kind_config import kind_config
from kube_rehearsal.engines.kind.stand_ins import HIDDEN_NODE
from kube_rehearsal.programs.cache import cache_folder

ENDPOINT, TOKEN = "192.0.2.254:6443", "abcdef.0123456789abcdef"


@pytest.fixture
def config(tmp_path, monkeypatch):
    monkeypatch.setenv("KUBE_REHEARSAL_CACHE", str(tmp_path))
    return json.loads(kind_config("node:v1.30.3", ENDPOINT, TOKEN))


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
