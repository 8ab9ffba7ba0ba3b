"""Gives the command-line flags and the environment of each control-plane binary.

Most flags that differ from a real cluster's either save time, or switch off something that runs on wall time
and is modelled on the rehearsal clock instead.
"""

import os
from collections.abc import Collection, Sequence
from pathlib import Path

from kube_rehearsal.engines.embedded.credentials import Credentials
from kube_rehearsal.engines.shared.scheduler_config import scheduler_config
from kube_rehearsal.model.cluster import KubeObject
from kube_rehearsal.model.version import Version

Flags = dict[str, object]

SCHEDULER_NAME = "kube-rehearsal"
SERVICE_RANGE = "10.96.0.0/16"
_QPS, _BURST = 2000, 4000
_FAST_CLIENT: Flags = {
    "kube-api-qps": _QPS,
    "kube-api-burst": _BURST,
    "leader-elect": "false",
    "secure-port": 0,
}

# Nothing reads Events, and moving one pod would write three.
_NO_EVENTS: Flags = {"runtime-config": "/v1/events=false,events.k8s.io/v1=false"}
# These flags switch the watch cache on. They are only for an API server that starts before the objects are
# loaded, because a watch cannot resume from a point before the cache started.
WATCH_CACHE: Flags = {
    "watch-cache": "true",
    # Evictions and admission list these, and a cache can take 100 ms to make sure that it is up to date.
    "watch-cache-sizes": "poddisruptionbudgets.policy#0,limitranges#0,resourcequotas#0",
}
_SWITCHES_RESOURCES_FROM = 29
_ALLOCATES_DEVICES_FROM = 34
# Until then, the scheduler and the controller manager use this version of the API.
_BETA_DEVICE_API = "resource.k8s.io/v1beta1"
_PREEMPTS_IN_THE_BACKGROUND = range(33, 36)
_MAX_THREADS = 4
_MANY_OBJECTS = 10_000

# The other controllers play no part in a drain, call out of the cluster, or run on wall time and are
# modelled.
_CONTROLLERS = (
    "daemonset",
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


def go_settings(objects: int, *, alone: bool = False) -> dict[str, str]:
    """Returns the Go runtime's environment for a cluster with this many objects.

    The four processes take turns at small tasks. With a thread for every core, each would spin while it waits
    for work. `alone` is for an API server that has the machine to itself.
    """
    threads = min(_MAX_THREADS, max(1, (os.cpu_count() or 1) // (1 if alone else 2)))
    return {
        # Rare garbage collections save time, and cost memory in proportion to the cluster.
        "GOGC": "300" if objects < _MANY_OBJECTS else "150",
        "GOMAXPROCS": str(threads),
        # On loopback, HTTP/2 costs more than the connections that it saves.
        "DISABLE_HTTP2": "1",
    }


def etcd_socket(number: int) -> str:
    """Returns the file name of the Unix socket on which an etcd member serves clients.

    The socket is in the cluster's private folder, so etcd needs neither a port nor certificates.
    """
    return f"etcd-{number}:1"


def etcd_peer(number: int) -> str:
    return f"unix://etcd-{number}:2"


def etcd_data(number: int) -> str:
    return f"etcd-{number}-data"


def etcd(number: int, others: Sequence[int]) -> Flags:
    return {
        "name": f"etcd-{number}",
        "data-dir": etcd_data(number),
        "listen-client-urls": f"unix://{etcd_socket(number)}",
        "advertise-client-urls": f"unix://{etcd_socket(number)}",
        "listen-peer-urls": etcd_peer(number),
        "initial-advertise-peer-urls": etcd_peer(number),
        "initial-cluster": ",".join(f"etcd-{each}={etcd_peer(each)}" for each in (*others, number)),
        "initial-cluster-state": "existing" if others else "new",
        # The strict check of membership changes needs peers that have been connected for 5 s of wall time.
        "strict-reconfig-check": "false",
        # A busy machine must not cause an election. Only the first member has to wait for one, at its start.
        "election-timeout": 5000 if others else 1000,
        "initial-election-tick-advance": "false" if others else "true",
        "pre-vote": "true",
        "unsafe-no-fsync": "true",
        # This is kubeadm's value. etcd keeps its log in memory until a snapshot.
        "snapshot-count": 10_000,
        "quota-backend-bytes": 8 * 2**30,
    }


def api_server(port: int, credentials: Credentials, etcd_number: int, version: Version) -> Flags:
    return {
        **(_NO_EVENTS if version.minor >= _SWITCHES_RESOURCES_FROM else {}),
        # As with kubeadm, each API server uses only its own node's etcd, so the others can come and go.
        "etcd-servers": f"unix://{etcd_socket(etcd_number)}",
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
        "service-cluster-ip-range": SERVICE_RANGE,
        "allow-privileged": "true",
        # As on the clouds: a pod that asks for a GPU tolerates the taint of that name.
        "enable-admission-plugins": "ExtendedResourceToleration",
        "enable-priority-and-fairness": "false",
        "profiling": "false",
        # With no cache and no compaction, a watch can resume across a restart without a gap.
        "watch-cache": "false",
        "etcd-compaction-interval": 0,
    }


def with_devices(settings: Flags, version: Version, apis: Collection[str], *, serves: bool = False) -> Flags:
    """Returns a binary's flags with dynamic resource allocation switched on, unless `apis` is empty.

    `apis` are the versions of resource.k8s.io that the input uses, and `serves` is for the API server.
    """
    further: dict[str, list[str]] = {"feature-gates": [], "runtime-config": []}
    if apis and version.minor < _ALLOCATES_DEVICES_FROM:
        further["feature-gates"].append("DynamicResourceAllocation=true")
        apis = {*apis, _BETA_DEVICE_API}
    if serves:
        further["runtime-config"] += (f"{each}=true" for each in sorted(apis))
    return settings | {
        flag: ",".join(filter(None, [str(settings.get(flag, "")), *values]))
        for flag, values in further.items()
        if values
    }


def controller_manager(
    kubeconfig: Path, *, quotas: bool, deployments: bool, monitor: bool, devices: bool = False
) -> Flags:
    # The quota controller watches every kind there is, which makes it slow to start.
    on_demand = (
        ["resourcequota"] * quotas + ["deployment"] * deployments + ["resource-claim-controller"] * devices
    )
    return {
        **_FAST_CLIENT,
        "kubeconfig": kubeconfig,
        "controllers": ",".join([*_CONTROLLERS, *on_demand]),
        # With one worker each, changes pile up and are answered together, and fewer writes conflict.
        **{f"concurrent-{each}-syncs": 1 for each in ("replicaset", "statefulset")},
        # Otherwise a race would decide whose first pods get the room in a quota.
        **({"concurrent-deployment-syncs": 1} if quotas else {}),
        # Modelled nodes send no heartbeats. Taints still follow a node's conditions and its cordon.
        "node-monitor-period": "100ms" if monitor else "8760h",
        # The rate limit on evicting from failed nodes runs on wall time, so node_monitor.py models it.
        "node-eviction-rate": 1000,
        "secondary-node-eviction-rate": 1000,
        "large-cluster-size-threshold": 0,
        "node-monitor-grace-period": "87600h",
        "node-startup-grace-period": "87600h",
        # Built-in provisioners would call the storage systems that a StorageClass names.
        "enable-dynamic-provisioning": "false",
        "flex-volume-plugin-dir": "flexvolume",
    }


def scheduler(config: Path, port: int, credentials: Credentials, version: Version) -> Flags:
    in_step = {"feature-gates": "SchedulerAsyncPreemption=false"}
    return {
        "config": config,
        # Only /healthz is served to a caller with no login.
        "bind-address": "127.0.0.1",
        "secure-port": port,
        "tls-cert-file": credentials.certificate,
        "tls-private-key-file": credentials.key,
        # With asynchronous preemption, the scheduler could answer for a pod before deleting all its victims.
        **(in_step if version.minor in _PREEMPTS_IN_THE_BACKGROUND else {}),
    }


def scheduler_settings(kubeconfig: Path, extender_url: str, version: Version) -> KubeObject:
    connection = {"kubeconfig": str(kubeconfig), "qps": _QPS, "burst": _BURST}
    return {
        **scheduler_config(version, extender_url, SCHEDULER_NAME),
        "clientConnection": connection,
        "leaderElection": {"leaderElect": False},
        "enableProfiling": False,
    }


def default_scheduler(kubeconfig: Path) -> Flags:
    """Gives the flags of an ordinary scheduler, for a cluster that is kept after the rehearsal.

    Our queue and our extender no longer run then.
    """
    return {**_FAST_CLIENT, "kubeconfig": kubeconfig}
