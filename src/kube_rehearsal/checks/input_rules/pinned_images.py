"""Says whether the AMI release that an EC2NodeClass pins was published for a version of Kubernetes.

Karpenter looks an alias such as al2023@v20240807 up by the cluster's version and the pinned release, and
launches nothing if there is no such AMI (aws/karpenter-provider-aws v1.14.1, pkg/providers/amifamily).
"""

import re
from collections.abc import Mapping

# For each minor version, the days on which Kubernetes and EKS released it. Amazon Linux's AMIs are named by
# their day, and the first for a version falls between the two. The sources are kubernetes.io/releases, the
# release calendar in the EKS user guide, and endoflife.date/amazon-eks.
_AMAZON_LINUX = {
    24: (20220503, 20221115),
    25: (20220823, 20230222),
    26: (20221209, 20230411),
    27: (20230411, 20230524),
    28: (20230815, 20230926),
    29: (20231213, 20240123),
    30: (20240417, 20240523),
    31: (20240813, 20240926),
    32: (20241211, 20250125),
    33: (20250423, 20250528),
    34: (20250827, 20251006),
    35: (20251217, 20260128),
}
# For each minor version, the x of the first Bottlerocket 1.x that has a variant for it. The sources are the
# changelog and the tracking issues of bottlerocket-os/bottlerocket.
_BOTTLEROCKET = {
    24: 10,
    25: 12,
    26: 13,
    27: 14,
    28: 15,
    29: 18,
    30: 20,
    31: 22,
    32: 30,
    33: 39,
    34: 47,
    35: 53,
}
_RELEASES: Mapping[str, Mapping[int, tuple[int, int]]] = {
    r"al2(?:023)?@v(\d{8})": _AMAZON_LINUX,
    r"bottlerocket@v?1\.(\d{1,4})\.\d+": {minor: (first, first) for minor, first in _BOTTLEROCKET.items()},
}


def is_published(alias: str, minor: int) -> bool | None:
    """Return whether the pinned release has an AMI for this minor version, or None if that is not known."""
    for pattern, releases in _RELEASES.items():
        if not (pin := re.fullmatch(pattern, alias, re.ASCII)):
            continue
        # A version that the table lacks still came after the earlier ones, and before the later ones.
        if any(int(pin[1]) < earliest for each, (earliest, _) in releases.items() if each <= minor):
            return False
        if any(int(pin[1]) >= latest for each, (_, latest) in releases.items() if each >= minor):
            return True
    return None
