"""Edits the configuration that kubeadm has stored in the cluster, so that a later release can still use it.

An administrator does the same before `kubeadm upgrade apply`, where the release notes ask for it. The API
version needs no edit: kubeadm stores v1beta4 from 1.31, and no minor version is skipped.
"""

from collections.abc import Callable

import yaml

from kube_rehearsal.kube.client import Client, path_of
from kube_rehearsal.model.cluster import KubeObject
from kube_rehearsal.model.version import Version


def _without_ecdsa_gate(config: KubeObject) -> KubeObject:
    gates = dict(config.get("featureGates") or {})
    if not gates.pop("PublicKeysECDSA", False):
        return config
    return {**config, "featureGates": gates, "encryptionAlgorithm": "ECDSA-P256"}


def _allowing_cgroup_v1(config: KubeObject) -> KubeObject:
    return {**config, "failCgroupV1": False}


# For each minor version: the ConfigMap in kube-system, its key, and the edit. The facts are from the release
# notes of 1.35.0 and 1.37.0 in kubernetes/sig-release.
EDITS: dict[int, tuple[str, str, Callable[[KubeObject], KubeObject]]] = {
    # The kubelet now refuses cgroup v1 by default. A cluster made before 1.31 could not have this field.
    35: ("kubelet-config", "kubelet", _allowing_cgroup_v1),
    # kubeadm no longer has this feature gate.
    37: ("kubeadm-config", "ClusterConfiguration", _without_ecdsa_gate),
}


def prepare_stored_config(client: Client, target: Version) -> None:
    """Makes the edit that an upgrade to this minor version needs, if there is one."""
    if target.minor in EDITS:
        name, key, edit = EDITS[target.minor]
        path = path_of("ConfigMap", f"kube-system/{name}")
        stored = yaml.safe_load(client.request("GET", path)["data"][key])
        if (edited := edit(stored)) != stored:
            client.request("PATCH", path, {"data": {key: yaml.safe_dump(edited)}})
