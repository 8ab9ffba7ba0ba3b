"""Says which releases of kind and etcd go with each minor version of Kubernetes.

A version that is newer than a table's last row takes that row.
"""

from collections.abc import Mapping

from kube_rehearsal.model.version import Version

# Each row holds from its minor version on. From kubernetes-sigs/kind, pkg/cluster/internal/kubeadm/config.go:
# v0.31.0 writes kubeadm's v1beta3 for every version, and v0.32.0 writes v1beta4 from Kubernetes 1.36.
_KIND = {0: "0.31.0", 36: "0.32.0"}
# These are kubeadm's defaults. Up to 1.34 they are from `kubeadm config images list` of 1.33.4 and 1.34.3,
# and after that from the release notes of 1.35.0, 1.36.0 and 1.37.0 in kubernetes/sig-release.
_ETCD = {0: "3.5.21", 34: "3.6.5", 35: "3.6.6", 36: "3.6.8", 37: "3.7.0"}


def kind_release(version: Version) -> str:
    return _row_for(version, _KIND)


def etcd_release(version: Version) -> str:
    return _row_for(version, _ETCD)


def _row_for(version: Version, table: Mapping[int, str]) -> str:
    return table[max(minor for minor in table if minor <= version.minor)]
