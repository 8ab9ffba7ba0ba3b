"""The configuration with which kind makes a cluster's first node."""

import json

from kube_rehearsal.binaries.cache import cache_folder
from kube_rehearsal.engines.kind.images import CACHE_ON_NODES, VOLUME_DRIVERS
from kube_rehearsal.engines.kind.network import POD_SUBNET
from kube_rehearsal.engines.kind.scheduler import SCHEDULER_CONFIG
from kube_rehearsal.engines.kind.stand_ins import HIDDEN_NODE
from kube_rehearsal.model.cluster import KubeObject

_CLUSTER: KubeObject = {
    "kind": "ClusterConfiguration",
    # Making RSA keys takes ten seconds of each member's start.
    "featureGates": {"PublicKeysECDSA": True},
    "apiServer": {
        "extraArgs": {
            # Straight from an etcd that forgets nothing, a watch can resume across a restart without a gap.
            "watch-cache": "false",
            "etcd-compaction-interval": "0",
            # kubeadm's own, and as on the clouds: a pod that asks for a GPU tolerates the taint of that name.
            "enable-admission-plugins": "NodeRestriction,ExtendedResourceToleration",
            # Otherwise open watches hold a stopping server up until it is killed, 30 s later.
            "shutdown-send-retry-after": "true",
        }
    },
    "controllerManager": {
        "extraArgs": {
            # The garbage collector would delete every pod and Job whose owner was not loaded.
            "controllers": "*,bootstrapsigner,tokencleaner,-garbagecollector",
            "enable-dynamic-provisioning": "false",
            "enable-hostpath-provisioner": "false",
            "allocate-node-cidrs": "false",
            # At its default rate it takes ten seconds to start.
            "kube-api-qps": "200",
            "kube-api-burst": "400",
        }
    },
    # kubeadm keeps this in the cluster, so it holds for members that join and after an upgrade.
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
    "failCgroupV1": False,
    "volumePluginDir": VOLUME_DRIVERS,
    # A limit that suits the user's program may be far too little for the stand-in's start.
    "cpuCFSQuota": False,
}
# The size of the table is the host's, and some hosts forbid the timeouts.
_PROXY: KubeObject = {
    "kind": "KubeProxyConfiguration",
    "conntrack": {"maxPerCore": 0, "tcpEstablishedTimeout": "0s", "tcpCloseWaitTimeout": "0s"},
}


def kind_config(image: str, endpoint: str, token: str) -> str:
    start = {
        "kind": "InitConfiguration",
        "bootstrapTokens": [{"token": token}],
        # Its pods would take room on the workers, and its name may be that of a workload in the input.
        "skipPhases": ["preflight", "addon/coredns"],
    }
    cache = {"hostPath": str(cache_folder()), "containerPath": CACHE_ON_NODES, "readOnly": True}
    patches = [{**_CLUSTER, "controlPlaneEndpoint": endpoint}, start, _KUBELET, _PROXY]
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
