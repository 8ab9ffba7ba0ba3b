"""How each control-plane program is run."""

from pathlib import Path

from kube_rehearsal.engines.embedded.credentials import Credentials

Flags = dict[str, object]

# A socket file in the cluster's private folder, so etcd needs neither a port nor certificates.
_ETCD = "unix://etcd:1"
_ETCD_PEER = "unix://etcd:2"
_FAST_CLIENT: Flags = {
    "kube-api-qps": 2000,
    "kube-api-burst": 4000,
    "leader-elect": "false",
    "secure-port": 0,
}

# The rest either have no say in a drain, call out of the cluster, or run on wall time and are modelled.
_CONTROLLERS = (
    "daemonset",
    "deployment",
    "disruption",
    "ephemeral-volume",
    "job",
    "nodelifecycle",
    "persistentvolume-binder",
    "pvc-protection",
    "replicaset",
    "replicationcontroller",
    "statefulset",
)


def etcd() -> Flags:
    return {
        "data-dir": "etcd-data",
        "listen-client-urls": _ETCD,
        "advertise-client-urls": _ETCD,
        "listen-peer-urls": _ETCD_PEER,
        "initial-advertise-peer-urls": _ETCD_PEER,
        "initial-cluster": f"default={_ETCD_PEER}",
        "unsafe-no-fsync": "true",
        "quota-backend-bytes": 8 * 2**30,
    }


def api_server(port: int, credentials: Credentials) -> Flags:
    return {
        "etcd-servers": _ETCD,
        "bind-address": "127.0.0.1",
        "advertise-address": "127.0.0.1",
        "secure-port": port,
        "endpoint-reconciler-type": "none",
        "tls-cert-file": credentials.certificate,
        "tls-private-key-file": credentials.key,
        "token-auth-file": credentials.token_file,
        "anonymous-auth": "false",
        "authorization-mode": "AlwaysAllow",
        "service-account-issuer": "https://kubernetes.default.svc",
        "service-account-key-file": credentials.key,
        "service-account-signing-key-file": credentials.key,
        "service-cluster-ip-range": "10.96.0.0/16",
        "allow-privileged": "true",
        "enable-priority-and-fairness": "false",
        "profiling": "false",
        # Straight from an etcd that forgets nothing, a watch can resume across a restart without a gap.
        "watch-cache": "false",
        "etcd-compaction-interval": 0,
    }


def controller_manager(kubeconfig: Path, *, quotas: bool) -> Flags:
    return {
        **_FAST_CLIENT,
        "kubeconfig": kubeconfig,
        # The quota controller watches every kind there is, which makes it slow to start.
        "controllers": ",".join([*_CONTROLLERS, *(["resourcequota"] if quotas else [])]),
        # Modelled nodes send no heartbeats. Taints still follow a node's conditions and its cordon.
        "node-monitor-period": "8760h",
        "node-monitor-grace-period": "87600h",
        "node-startup-grace-period": "87600h",
        # Built-in provisioners would call the storage systems that a StorageClass names.
        "enable-dynamic-provisioning": "false",
        "flex-volume-plugin-dir": "flexvolume",
    }


def scheduler(kubeconfig: Path) -> Flags:
    return {**_FAST_CLIENT, "kubeconfig": kubeconfig}
