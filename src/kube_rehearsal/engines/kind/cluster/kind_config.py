"""Writes the configuration with which kind creates the first control-plane node.

kubeadm stores most of these settings in the cluster, so they also hold for the nodes that join later.
What an upgrade needs changed in them is in stored_config.py.
"""

import json
from dataclasses import dataclass

from kube_rehearsal.binaries.cache import cache_folder
from kube_rehearsal.engines.kind.cluster.machines import POD_SUBNET
from kube_rehearsal.engines.kind.hidden import HIDDEN_NODE
from kube_rehearsal.engines.kind.images.node_images import CACHE_ON_NODES, SCHEDULER_CONFIG, VOLUME_DRIVERS
from kube_rehearsal.model.cluster import KubeObject
from kube_rehearsal.model.version import Version


@dataclass(frozen=True)
class _Dialect:
    """How the settings are written for some Kubernetes versions."""

    # kind chooses this version of kubeadm's API. In v1beta3 extraArgs are a map, and in v1beta4 a list.
    api: str
    # This asks for ECDSA keys. Making RSA keys would add ten seconds to the start of each control-plane node.
    keys: KubeObject
    kubelet: KubeObject


_ECDSA_GATE = {"featureGates": {"PublicKeysECDSA": True}}
_ON_CGROUP_V1 = {"failCgroupV1": False}
# Each row holds from its minor version on. Tests give 1.29 to 1.34 to the real `kubeadm config validate`.
_DIALECTS = {
    0: _Dialect("v1beta3", _ECDSA_GATE, {}),
    # The kubelet has this field from 1.31, and it is true by default from 1.35.
    31: _Dialect("v1beta3", _ECDSA_GATE, _ON_CGROUP_V1),
    # kubernetes-sigs/kind v0.32.0 writes v1beta4 from here on (pkg/cluster/internal/kubeadm/config.go), and
    # merges a list of extraArgs with its own by name (pkg/internal/patch). kubeadm 1.37 has neither v1beta3
    # nor the gate, by its release notes in kubernetes/sig-release. Tests give this row to kubeadm 1.34.
    36: _Dialect("v1beta4", {"encryptionAlgorithm": "ECDSA-P256"}, _ON_CGROUP_V1),
}

_CLUSTER: KubeObject = {
    "kind": "ClusterConfiguration",
    "apiServer": {
        "extraArgs": {
            # Watches are served straight from an etcd that is never compacted, so they can resume after a
            # restart without a gap.
            "watch-cache": "false",
            "etcd-compaction-interval": "0",
            # The first is kubeadm's default. The clouds turn on the second, by which a pod that asks for a
            # GPU tolerates the taint of that name.
            "enable-admission-plugins": "NodeRestriction,ExtendedResourceToleration",
            # Otherwise open watches hold a stopping server up until it is killed, 30 s later.
            "shutdown-send-retry-after": "true",
        }
    },
    "controllerManager": {
        "extraArgs": {
            # The garbage collector would delete every pod and Job whose owner was not loaded. The
            # namespace controller would empty a namespace that is stuck in the real cluster.
            "controllers": "*,bootstrapsigner,tokencleaner,-garbagecollector,-namespace",
            "enable-dynamic-provisioning": "false",
            "enable-hostpath-provisioner": "false",
            "allocate-node-cidrs": "false",
            # At its default rate it takes ten seconds to start.
            "kube-api-qps": "200",
            "kube-api-burst": "400",
        }
    },
    # kubeadm stores this in the cluster, so it also holds for nodes that join and after an upgrade.
    "scheduler": {
        "extraArgs": {"config": SCHEDULER_CONFIG},
        "extraVolumes": [
            {
                "name": "config",
                "hostPath": SCHEDULER_CONFIG,
                "mountPath": SCHEDULER_CONFIG,
                "readOnly": True,
                "pathType": "File",
            }
        ],
    },
    # All nodes share one disk, and a slow write there must not pass for an outage of the API.
    "etcd": {"local": {"extraArgs": {"unsafe-no-fsync": "true"}}},
}
_KUBELET: KubeObject = {
    "kind": "KubeletConfiguration",
    "featureGates": {"KubeletInUserNamespace": True},
    "volumePluginDir": VOLUME_DRIVERS,
    # A CPU limit that suits the user's program may be far too low for a stand-in to start in time.
    "cpuCFSQuota": False,
}
# The conntrack table's size is a setting of the host, and some hosts forbid setting the timeouts.
_PROXY: KubeObject = {
    "kind": "KubeProxyConfiguration",
    "conntrack": {"maxPerCore": 0, "tcpEstablishedTimeout": "0s", "tcpCloseWaitTimeout": "0s"},
}


def _with_listed_args(settings: KubeObject) -> KubeObject:
    """Returns the settings with each map of extraArgs as v1beta4's list of names and values."""
    changed = dict(settings)
    for key, value in settings.items():
        if key == "extraArgs":
            changed[key] = [{"name": name, "value": each} for name, each in value.items()]
        elif isinstance(value, dict):
            changed[key] = _with_listed_args(value)
    return changed


def kind_config(version: Version, image: str, endpoint: str, token: str) -> str:
    dialect = _DIALECTS[max(minor for minor in _DIALECTS if minor <= version.minor)]
    cluster = _CLUSTER if dialect.api == "v1beta3" else _with_listed_args(_CLUSTER)
    start = {
        "kind": "InitConfiguration",
        "bootstrapTokens": [{"token": token}],
        # CoreDNS is skipped, since its pods would take room on the workers and the input may have a workload
        # of that name.
        "skipPhases": ["preflight", "addon/coredns"],
    }
    cache = {"hostPath": str(cache_folder()), "containerPath": CACHE_ON_NODES, "readOnly": True}
    patches = [
        cluster | dialect.keys | {"controlPlaneEndpoint": endpoint},
        start,
        _KUBELET | dialect.kubelet,
        _PROXY,
    ]
    return json.dumps(
        {
            "apiVersion": "kind.x-k8s.io/v1alpha4",
            "kind": "Cluster",
            "networking": {"disableDefaultCNI": True, "podSubnet": POD_SUBNET},
            "kubeadmConfigPatches": list(map(json.dumps, patches)),
            "nodes": [
                {
                    "role": "control-plane",
                    "image": image,
                    "labels": {HIDDEN_NODE: "true"},
                    "extraMounts": [cache],
                }
            ],
        }
    )
