"""Lists the Kubernetes versions that each add-on's project states for its releases, with sources and dates.

addons.py compares the input with this table. An add-on that is not here is not checked.
"""

from dataclasses import dataclass
from enum import StrEnum

# This stands for the newest minor version where a project states only the oldest.
NO_LIMIT = 999


class SupportClaim(StrEnum):
    """What a project says of the Kubernetes versions that it lists. The values are used in messages."""

    # Only this claim makes a target outside the range a finding. The others lead to warnings.
    SUPPORTS = "supports"
    TESTED = "is tested with"
    MEANT = "is meant for"
    # No limit is stated, only which release is installed with a version.
    SHIPPED = "is installed with"


@dataclass(frozen=True)
class SupportRow:
    """The range of Kubernetes versions that a project states for one of its releases."""

    # "1.10" stands for a whole minor release, and "1.10.1" for that patch and the later ones.
    release: str
    # These are minor versions of Kubernetes, and both are included.
    oldest: int
    newest: int
    source: str
    # The date of the source's revision, or the day on which it was read if it shows none.
    date: str

    def fits(self, minor: int) -> bool:
        return self.oldest <= minor <= self.newest


@dataclass(frozen=True)
class Addon:
    name: str
    # A regular expression for the end of its image's repository, since registry mirrors change the beginning.
    image: str
    claim: SupportClaim = SupportClaim.SUPPORTS
    # The oldest release comes first.
    rows: tuple[SupportRow, ...] = ()
    # Its name as an EKS add-on, and the workload that EKS installs for it.
    eks_name: str = ""
    eks_workload: str = ""
    # Whether it has a release for each minor of Kubernetes, under the same number.
    is_released_with_kubernetes: bool = False
    # A part of its workload's name, for an add-on whose image is also run by tools that may lag behind it.
    name_part: str = ""


def _rows(source: str, date: str, ranges: dict[str, tuple[int, int]]) -> tuple[SupportRow, ...]:
    return tuple(SupportRow(release, *minors, source, date) for release, minors in ranges.items())


def _minors(major: int, first: int, last: int, minors: tuple[int, int]) -> dict[str, tuple[int, int]]:
    return {f"{major}.{each}": minors for each in range(first, last + 1)}


_READ = "2026-12-25"
_CALICO = "https://github.com/tigera/docs/tree/main/calico_versioned_docs"
_CILIUM = "https://github.com/cilium/cilium/blob/{}/Documentation/network/kubernetes/compatibility.rst"
_ISTIO = "https://istio.io/latest/docs/releases/supported-releases/"

ADDONS = (
    Addon(
        "kube-proxy",
        r"kube-proxy(-amd64|-arm64)?",
        rows=_rows(
            "https://kubernetes.io/releases/version-skew-policy/#kube-proxy",
            _READ,
            {f"1.{each}": (each, each + (3 if each >= 25 else 2)) for each in range(20, 38)},
        ),
        eks_name="kube-proxy",
        eks_workload="kube-system/kube-proxy",
        is_released_with_kubernetes=True,
    ),
    Addon(
        "CoreDNS",
        r"coredns|mirrored-coredns-coredns",
        SupportClaim.SHIPPED,
        _rows(
            "https://github.com/coredns/deployment/blob/master/kubernetes/CoreDNS-k8s_version.md",
            "2025-01-14",
            {"1.8": (21, 24), "1.9": (25, 26), "1.10": (27, 28), "1.11": (29, 32)},
        ),
        eks_name="coredns",
        eks_workload="kube-system/coredns",
    ),
    Addon(
        "VPC CNI",
        r"amazon-k8s-cni",
        SupportClaim.SHIPPED,
        _rows(
            "https://github.com/awsdocs/amazon-eks-user-guide/tree/mainline/latest/ug/networking",
            "2024-12-18",
            {"1.19": (24, 31)},
        ),
        eks_name="vpc-cni",
        eks_workload="kube-system/aws-node",
    ),
    Addon(
        "Cilium",
        r"cilium",
        SupportClaim.TESTED,
        (
            SupportRow("1.15", 26, 29, _CILIUM.format("v1.15"), "2026-12-29"),
            SupportRow("1.16", 27, 30, _CILIUM.format("v1.16"), "2026-12-29"),
            SupportRow("1.17", 29, 32, _CILIUM.format("v1.17"), "2026-12-29"),
            SupportRow("1.18", 30, 33, _CILIUM.format("v1.18.14"), _READ),
            SupportRow("1.19", 32, 35, _CILIUM.format("v1.19.3"), _READ),
        ),
    ),
    Addon(
        "Calico",
        r"calico[/-]node|mirrored-calico-node|hardened-calico",
        SupportClaim.TESTED,
        (
            SupportRow("3.25", 23, 28, _CALICO, "2024-05-14"),
            SupportRow("3.26", 24, 28, _CALICO, "2025-02-05"),
            SupportRow("3.27", 27, 29, _CALICO, "2025-05-13"),
            SupportRow("3.28", 27, 30, _CALICO, "2025-11-06"),
            *_rows(
                _CALICO,
                "2026-08-21",
                {"3.29": (29, 32), "3.30": (31, 35), "3.31": (32, 35), "3.32": (34, 36)},
            ),
        ),
    ),
    Addon(
        "EBS CSI driver",
        r"aws-ebs-csi-driver",
        eks_name="aws-ebs-csi-driver",
        eks_workload="kube-system/ebs-csi-controller",
    ),
    Addon(
        "Azure Disk CSI driver",
        r"azuredisk-csi",
        rows=_rows(
            "https://github.com/kubernetes-sigs/azuredisk-csi-driver#container-images--kubernetes-compatibility",
            "2026-08-22",
            {**_minors(1, 11, 21, (20, NO_LIMIT)), **_minors(1, 22, 34, (21, NO_LIMIT))},
        ),
    ),
    Addon("Persistent Disk CSI driver", r"gcp-compute-persistent-disk-csi-driver"),
    Addon("Cinder CSI driver", r"cinder-csi-plugin"),
    Addon(
        "cert-manager",
        r"cert-manager-controller",
        rows=_rows(
            "https://cert-manager.io/docs/releases/",
            "2026-08-22",
            {
                **_minors(1, 0, 1, (11, 21)),
                **_minors(1, 2, 4, (16, 21)),
                "1.5": (16, 22),
                "1.6": (17, 22),
                "1.7": (18, 23),
                "1.8": (19, 24),
                "1.9": (20, 24),
                "1.10": (20, 26),
                "1.11": (21, 27),
                "1.12": (22, 32),
                "1.13": (21, 27),
                "1.14": (24, 31),
                **_minors(1, 15, 16, (25, 32)),
                **_minors(1, 17, 18, (29, 33)),
                "1.19": (31, 35),
                "1.20": (32, 35),
                "1.21": (33, 36),
            },
        ),
        eks_name="cert-manager",
        eks_workload="cert-manager/cert-manager",
    ),
    Addon(
        "ingress-nginx",
        r"ingress-nginx[/-]controller(-chroot)?|nginx-ingress-controller",
        rows=_rows(
            "https://github.com/kubernetes/ingress-nginx#supported-versions-table",
            "2026-03-20",
            {
                "1.0": (19, 22),
                "1.1": (19, 22),
                "1.1.1": (19, 23),
                "1.2": (19, 23),
                "1.3": (20, 24),
                "1.4": (22, 25),
                "1.5.1": (23, 25),
                "1.5.2": (23, 26),
                "1.6": (23, 26),
                "1.7": (24, 26),
                "1.7.1": (24, 27),
                "1.8": (24, 27),
                "1.9": (25, 28),
                "1.9.6": (25, 29),
                "1.10": (26, 29),
                "1.10.1": (26, 30),
                "1.11": (26, 30),
                "1.12": (28, 32),
                "1.13": (29, 33),
                "1.14": (30, 34),
                "1.15": (31, 35),
            },
        ),
    ),
    Addon(
        "Istio",
        r"(istio(-release)?|registry\.istio\.io/release)[/-]pilot",
        rows=_rows(
            _ISTIO,
            _READ,
            {
                "1.13": (20, 23),
                "1.14": (21, 24),
                **_minors(1, 15, 16, (22, 25)),
                "1.17": (23, 26),
                "1.18": (24, 27),
                "1.19": (25, 28),
                "1.20": (25, 29),
                "1.21": (26, 29),
                **_minors(1, 22, 23, (27, 30)),
                "1.24": (28, 31),
                "1.25": (29, 32),
                **_minors(1, 26, 27, (29, 33)),
                "1.28": (30, 34),
                "1.29": (31, 35),
                "1.30": (32, 36),
                "1.31": (32, 37),
                "1.32": (33, 37),
            },
        ),
    ),
    Addon(
        "Karpenter",
        # The provider for Azure has the same name under aks/, and releases of its own.
        r"(?<!aks/)karpenter[/-]controller",
        rows=_rows(
            "https://github.com/aws/karpenter-provider-aws/tree/main/hack/docs/compatibilitymatrix_gen",
            "2026-08-21",
            {
                **_minors(0, 21, 24, (21, 24)),
                **_minors(0, 25, 27, (21, 25)),
                **_minors(0, 28, 30, (23, 27)),
                **_minors(0, 31, 33, (23, 28)),
                **_minors(0, 34, 36, (23, 29)),
                "0.37": (23, 30),
                "1.0": (25, 30),
                "1.0.5": (25, 31),
                "1.1": (25, 31),
                **_minors(1, 2, 4, (25, 32)),
                "1.5": (26, 33),
                **_minors(1, 6, 8, (26, 34)),
                **_minors(1, 9, 12, (26, 35)),
                **_minors(1, 13, 14, (26, 36)),
            },
        ),
    ),
    Addon(
        "Cluster Autoscaler",
        r"cluster-autoscaler(-amd64|-arm64)?",
        SupportClaim.MEANT,
        _rows(
            "https://github.com/kubernetes/autoscaler/tree/master/cluster-autoscaler#releases",
            _READ,
            {f"1.{each}": (each, each) for each in range(20, 38)},
        ),
        is_released_with_kubernetes=True,
    ),
    Addon(
        "metrics-server",
        r"(mirrored-)?metrics-server(-amd64|-arm64)?",
        rows=_rows(
            "https://github.com/kubernetes-sigs/metrics-server#compatibility-matrix",
            "2026-08-04",
            {
                "0.3": (8, 21),
                **_minors(0, 4, 5, (8, NO_LIMIT)),
                "0.6": (25, NO_LIMIT),
                "0.7": (27, NO_LIMIT),
                "0.8": (31, NO_LIMIT),
                "0.9": (34, NO_LIMIT),
            },
        ),
        eks_name="metrics-server",
        eks_workload="kube-system/metrics-server",
    ),
    Addon(
        "Kyverno",
        r"kyverno",
        rows=_rows(
            "https://github.com/kyverno/website",
            "2026-08-07",
            {
                **_minors(1, 4, 5, (16, 21)),
                "1.6": (16, 23),
                "1.7": (21, 23),
                "1.8": (23, 25),
                **_minors(1, 9, 10, (24, 26)),
                "1.11": (25, 28),
                "1.12": (26, 29),
                "1.13": (28, 31),
                "1.14": (29, 32),
                "1.15": (30, 33),
                "1.16": (31, 34),
                "1.17": (32, 35),
                "1.18": (33, 35),
            },
        ),
    ),
    Addon(
        "KEDA",
        r"kedacore[/-]keda",
        SupportClaim.TESTED,
        _rows(
            "https://keda.sh/docs/latest/operate/cluster/#kubernetes-compatibility",
            "2026-08-20",
            {
                **_minors(2, 7, 8, (17, 25)),
                **{f"2.{each}": (each + 14, each + 16) for each in range(9, 14)},
                **{f"2.{each}": (each + 13, each + 15) for each in range(14, 21)},
            },
        ),
    ),
    Addon(
        "Argo CD",
        r"argocd",
        SupportClaim.TESTED,
        _rows(
            "https://argo-cd.readthedocs.io/en/stable/operator-manual/installation/#tested-versions",
            "2026-08-22",
            {
                "2.8": (24, 27),
                **_minors(2, 9, 10, (25, 28)),
                "2.11": (25, 29),
                "2.12": (26, 29),
                "2.13": (27, 30),
                "2.14": (28, 31),
                "3.0": (29, 32),
                **_minors(3, 1, 2, (31, 34)),
                **_minors(3, 3, 4, (32, 35)),
                "3.5": (33, 36),
            },
        ),
    ),
    Addon(
        "Longhorn",
        r"(longhornio-)?longhorn-manager",
        rows=_rows(
            "https://longhorn.io/docs/latest/deploy/install/#installation-requirements",
            "2026-08-19",
            {
                **_minors(1, 2, 3, (18, 24)),
                **_minors(1, 4, 7, (21, NO_LIMIT)),
                **_minors(1, 8, 12, (25, NO_LIMIT)),
            },
        ),
    ),
    Addon(
        "Rook",
        r"rook[/-]ceph",
        rows=_rows(
            "https://rook.io/docs/rook/latest-release/Getting-Started/quickstart/",
            "2026-08-21",
            {
                # Up to 1.12, Rook stated only the oldest version.
                "1.10": (19, NO_LIMIT),
                "1.11": (21, NO_LIMIT),
                "1.12": (22, NO_LIMIT),
                "1.13": (23, 29),
                **{f"1.{each}": (each + 11, each + 16) for each in range(14, 21)},
            },
        ),
        name_part="operator",
    ),
    # These two follow Kubernetes' own support window, and have no table of releases.
    Addon("Flux's source-controller", r"fluxcd[/-]source-controller"),
    Addon("Gatekeeper", r"openpolicyagent[/-]gatekeeper"),
)
