"""What is written for each Kubernetes version, as judged by the real kubeadm."""

import json
import subprocess
import sys

import pytest
import yaml

from kube_rehearsal.binaries.tools import node_binaries
from kube_rehearsal.engines.kind.cluster.kind_config import kind_config
from kube_rehearsal.engines.kind.cluster.stored_config import EDITS
from kube_rehearsal.engines.kind.images.build import ETCD_3_5_SCRIPT, build_images
from kube_rehearsal.model.errors import InputError
from kube_rehearsal.model.progress import Progress
from kube_rehearsal.model.version import Version

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="kubeadm is for Linux")
PATCHES = {29: 4, 30: 3, 31: 4, 32: 3, 33: 4, 34: 3}


def documents(minor, kubeadm_minor):
    """Returns kubeadm's documents as kind makes them: its API versions and endpoints, and our patches."""
    api = f"kubeadm.k8s.io/{'v1beta4' if minor >= 36 else 'v1beta3'}"
    kinds = {
        "ClusterConfiguration": {"apiVersion": api, "kubernetesVersion": f"v1.{kubeadm_minor}.0"},
        "InitConfiguration": {
            "apiVersion": api,
            "localAPIEndpoint": {"advertiseAddress": "192.0.2.2"},
            "nodeRegistration": {"name": "node", "criSocket": "unix:///no/such/containerd.sock"},
        },
        "KubeletConfiguration": {"apiVersion": "kubelet.config.k8s.io/v1beta1"},
        "KubeProxyConfiguration": {"apiVersion": "kubeproxy.config.k8s.io/v1alpha1"},
    }
    config = json.loads(kind_config(Version(minor), "node", "192.0.2.254:6443", "abcdef.0123456789abcdef"))
    return [kinds[each["kind"]] | each for each in map(json.loads, config["kubeadmConfigPatches"])]


@pytest.fixture
def kubeadm(tmp_path):
    def run(minor, given, *arguments):
        (tmp_path / "config.yaml").write_text(yaml.safe_dump_all(given))
        binary = node_binaries(Version(minor, PATCHES[minor]), Progress()) / "kubeadm"
        command = [binary, "config", *arguments, tmp_path / "config.yaml"]
        return subprocess.run(command, capture_output=True, text=True)

    return run


# No kubeadm after 1.34 is on conda-forge, so 1.34 judges what is written for those.
@pytest.mark.parametrize(
    "minor", [*(pytest.param(each, marks=pytest.mark.long) for each in range(29, 34)), 34, 35, 36, 37]
)
def test_kubeadm_accepts_the_configuration(kubeadm, minor):
    judge = min(minor, 34)
    ran = kubeadm(judge, documents(minor, judge), "validate", "--config")
    assert ran.returncode == 0, ran.stderr
    assert "unknown field" not in ran.stderr


def test_kubeadm_would_refuse_a_map_of_arguments_in_v1beta4(kubeadm):
    given = documents(37, 34)
    given[0]["apiServer"] = documents(35, 34)[0]["apiServer"]
    assert "extraArgs" in kubeadm(34, given, "validate", "--config").stderr


def test_a_cluster_made_at_1_34_reaches_1_37_with_the_settings_of_a_new_one(kubeadm):
    def stored(minor):
        printed = kubeadm(34, documents(minor, 34), "migrate", "--old-config").stdout
        [cluster] = (each for each in yaml.safe_load_all(printed) if each["kind"] == "ClusterConfiguration")
        for part in ("apiServer", "controllerManager"):
            cluster[part]["extraArgs"].sort(key=lambda each: each["name"])
        return cluster

    old, new, edit = stored(34), stored(37), EDITS[37][2]
    assert old["featureGates"] == {"PublicKeysECDSA": True}
    assert edit(old) == new | {"featureGates": {}}
    assert edit(new) == new


def test_a_cluster_made_at_1_30_reaches_1_35_with_the_kubelet_settings_of_a_new_one():
    old, new = documents(30, 30)[2], documents(35, 34)[2]
    assert old != new == EDITS[35][2](old)


def test_debians_etcd_gets_the_flags_of_etcd_3_6_by_their_earlier_names():
    script = ETCD_3_5_SCRIPT.replace("exec /usr/bin/etcd", "printf '%s\\n'")
    flags = ["--name=a b", "--feature-gates=InitialCorruptCheck=true", "--watch-progress-notify-interval=5s"]
    assert subprocess.check_output(["sh", "-c", script, "etcd", *flags], text=True).splitlines() == [
        "--name=a b",
        "--experimental-initial-corrupt-check=true",
        "--experimental-watch-progress-notify-interval=5s",
    ]


def test_no_image_is_built_for_a_kubelet_that_needs_containerd_2():
    with pytest.raises(InputError, match=r"1\.38: its kubelet needs containerd 2"):
        build_images([Version(38)], Progress(), fetch_only=True)
