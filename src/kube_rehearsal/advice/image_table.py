"""The node images that a provider does not publish from some Kubernetes version on.

An image that the provider replaces by itself is not here: AKS moves the SKU AzureLinux from 2.0 to 3.0 and
the SKU Ubuntu to each new release, and EKS's images went from Docker to containerd at 1.24.
"""

from dataclasses import dataclass

from kube_rehearsal.model.settings import Provider


@dataclass(frozen=True)
class RetiredImage:
    provider: Provider
    name: str
    # A regular expression for the beginning of its name, in a definition or in a node's status.
    pattern: str
    # The first minor of Kubernetes for which there is no such image.
    gone_in: int
    successor: str
    source: str
    # Whether the pattern is for the container runtime, and not for the OS.
    is_runtime: bool = False
    # False where a node's status does not show whether its group is tied to the image.
    shows_in_dumps: bool = True


_EKSCTL = "https://github.com/eksctl-io/eksctl/blob/main/"
_AKS = "https://github.com/MicrosoftDocs/azure-aks-docs/blob/main/articles/aks/"

RETIRED_IMAGES = (
    RetiredImage(
        Provider.EKS,
        "Amazon Linux 2",
        r"(amazon ?linux ?|al)2(?!\d)",
        33,
        "Amazon Linux 2023 or Bottlerocket",
        f"{_EKSCTL}pkg/apis/eksctl.io/v1alpha5/defaults.go",
    ),
    RetiredImage(
        Provider.EKS,
        "Ubuntu 20.04",
        r"ubuntu(pro)?2004",
        30,
        "Ubuntu 22.04 or later",
        f"{_EKSCTL}pkg/ami/ssm_resolver.go",
        shows_in_dumps=False,
    ),
    RetiredImage(
        Provider.AKS,
        "Windows Server 2019",
        r"windows( server )?2019",
        33,
        "Windows Server 2022 or later",
        f"{_AKS}includes/windows-server-2019-retirement.md",
    ),
    RetiredImage(
        Provider.AKS,
        "Windows Server 2022",
        r"windows( server )?2022",
        37,
        "Windows Server 2025",
        f"{_AKS}includes/windows-server-2022-retirement.md",
    ),
    RetiredImage(
        Provider.AKS,
        "Ubuntu 22.04",
        r"ubuntu2204",
        37,
        "the OS SKU Ubuntu or Ubuntu2404",
        f"{_AKS}upgrade-os-version.md",
        shows_in_dumps=False,
    ),
    RetiredImage(
        Provider.GKE,
        "Docker",
        r"docker",
        24,
        "a containerd image, such as COS_CONTAINERD",
        "https://cloud.google.com/kubernetes-engine/docs/deprecations/docker-containerd",
        is_runtime=True,
    ),
)
