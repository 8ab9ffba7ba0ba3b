"""This script writes the tables of instance types that kube-rehearsal ships, one CSV file for each cloud.

    python3 tools/instance_types.py aws PATH_OF_A_CLONE

It reads the cloud's source files from the HEAD of a local clone, and records that commit at the top of
the table. docs/reference/inputs.md says which repository to clone for each cloud.
"""

import argparse
import csv
import re
import subprocess
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

TABLES = Path(__file__).resolve().parents[1] / "src/kube_rehearsal/inputs/nodegroups/machines"
NVIDIA_GPU = "nvidia.com/gpu"

# Of Azure and Google Cloud, only these families are written. Karpenter's NodePools and --fix choose among all
# the types in a table, so a new family can change the result of a rehearsal.
# The # stands for the number in the name of a size.
AZURE_FAMILIES = """
A#_v2 A#m_v2 B#als_v2 B#as_v2 B#ats_v2 B#ls_v2 B#ms B#pls_v2 B#ps_v2 B#pts_v2 B#s B#s_v2 B#ts_v2 D#_v2 D#_v3
D#_v4 D#_v5 D#a_v4 D#ads_v5 D#ads_v6 D#ads_v7 D#alds_v6 D#alds_v7 D#als_v6 D#als_v7 D#as_v4 D#as_v5 D#as_v6
D#as_v7 D#d_v4 D#d_v5 D#ds_v4 D#ds_v5 D#ds_v6 D#lds_v5 D#lds_v6 D#ls_v5 D#ls_v6 D#pds_v5 D#pds_v6 D#plds_v5
D#plds_v6 D#pls_v5 D#pls_v6 D#ps_v5 D#ps_v6 D#s_v3 D#s_v4 D#s_v5 D#s_v6 DC#ads_v5 DC#ads_v6 DC#as_v5
DC#as_v6 DC#ds_v3 DC#s_v2 DC#s_v3 DS#_v2 E#_v3 E#_v4 E#_v5 E#a_v4 E#ads_v5 E#ads_v6 E#ads_v7 E#as_v4 E#as_v5
E#as_v6 E#as_v7 E#bds_v5 E#bs_v5 E#d_v4 E#d_v5 E#ds_v4 E#ds_v5 E#ds_v6 E#pds_v5 E#pds_v6 E#ps_v5 E#ps_v6
E#s_v3 E#s_v4 E#s_v5 E#s_v6 F# F#ads_v7 F#alds_v7 F#als_v6 F#als_v7 F#amds_v7 F#ams_v6 F#ams_v7 F#as_v6
F#as_v7 F#s F#s_v2 L#as_v3 L#as_v4 L#s_v2 L#s_v3 L#s_v4 NC#adis_H100_v5 NC#ads_A100_v4 NC#ads_H100_v5
NC#as_T4_v3 NC#s_v3 ND#amsr_A100_v4 ND#asr_v4 ND#isr_H100_v5 ND#isr_H200_v5 ND#rs_v2 NV#ads_A10_v5 NV#s_v3
"""
GCP_FAMILIES = """
a2 a3 a4 c2 c2d c3 c3d c4 c4a c4d e2 f1 g1 g2 h3 m1 m3 n1 n2 n2d n4 n4a n4d t2a t2d z3
"""
# These types belong to the families above, but are not written.
LEFT_OUT = re.compile(r"n1-(mega|ultra)mem-.*|a3-edgegpu-.*|[^.]*-(metal|nolssd)")

# Karpenter's VPC limits lack these families. Their network interfaces and addresses on each are those in
# aws/amazon-vpc-cni-k8s at b521883, pkg/vpc/vpc_ip_resource_limit.go.
AWS_NETWORKS = {"hpc6a": (2, 50), "hpc6id": (1, 50), "hpc7a": (2, 50), "hpc8a": (2, 50), "trn2": (2, 50)}

# The Cluster Autoscaler rounds memory down to whole GiB. These figures are Microsoft's.
AZURE_MEMORY_GIB = {"Standard_D1_v2": 3.5, "Standard_DS1_v2": 3.5}

# The source for Google Cloud has neither architectures nor GPUs.
GCP_ARM_FAMILIES = ("c4a", "n4a", "t2a")
GCP_GPU_MODELS = {
    "a2-highgpu": "nvidia-tesla-a100",
    "a2-megagpu": "nvidia-tesla-a100",
    "a2-ultragpu": "nvidia-a100-80gb",
    "a3-highgpu": "nvidia-h100-80gb",
    "a3-megagpu": "nvidia-h100-mega-80gb",
    "a3-ultragpu": "nvidia-h200-141gb",
    "a4-highgpu": "nvidia-b200",
    "g2-standard": "nvidia-l4",
}
G2_GPUS_BY_VCPUS = {4: 1, 8: 1, 12: 1, 16: 1, 24: 2, 32: 1, 48: 4, 96: 8}


@dataclass(frozen=True)
class TableRow:
    """One instance type. The fields are the columns of a table, and None is written as an empty cell."""

    name: str
    family: str
    vcpus: int
    memory_gib: float
    architecture: str
    gpus: int = 0
    gpu_resource: str | None = None
    gpu_model: str | None = None
    network_interfaces: int | None = None
    addresses_per_interface: int | None = None
    local_nvme_gb: int | None = None
    pod_enis: int | None = None
    efas: int | None = None
    neuron_cores: int | None = None


def read_aws(reference: str, older_reference: str, vpc_limits: str) -> Iterator[TableRow]:
    """Read Karpenter's instance type reference, which has a section of labels and resources for each type."""
    limits = _go_map(vpc_limits)
    for name, text in (_sections(older_reference) | _sections(reference)).items():
        if name in limits:
            # The VPC CNI uses only the first network card.
            network = int(limits[name]["MaximumNetworkInterfaces"]), int(limits[name]["IPv4PerInterface"])
        elif (family := name.partition(".")[0]) in AWS_NETWORKS:
            network = AWS_NETWORKS[family]
        else:
            continue
        cells = dict(re.findall(r"\|(\S+)\|(\S*)\|", text.replace("karpenter.k8s.aws/", "")))
        resource = next(filter(cells.get, (NVIDIA_GPU, "amd.com/gpu", "aws.amazon.com/neuron")), None)
        yield TableRow(
            name,
            family=cells["instance-family"],
            vcpus=int(cells["instance-cpu"]),
            memory_gib=int(cells["instance-memory"]) / 1024,
            architecture=cells["kubernetes.io/arch"],
            gpus=int(cells[resource]) if resource else 0,
            gpu_resource=resource,
            gpu_model=cells.get("instance-gpu-name") if resource else None,
            network_interfaces=network[0],
            addresses_per_interface=network[1],
            local_nvme_gb=int(cells.get("instance-local-nvme") or 0) or None,
            pod_enis=int(cells.get("vpc.amazonaws.com/pod-eni") or 0) or None,
            efas=int(cells.get("vpc.amazonaws.com/efa") or 0) or None,
            neuron_cores=int(cells.get("aws.amazon.com/neuroncore") or 0) or None,
        )


def read_azure(instance_types: str) -> Iterator[TableRow]:
    """Read the Cluster Autoscaler's table of VM sizes."""
    for name, fields in _go_map(instance_types).items():
        gpus = int(fields["GPU"])
        yield TableRow(
            name,
            family=re.sub(r"\d+", "#", name.removeprefix("Standard_"), count=1),
            vcpus=int(fields["VCPU"]),
            memory_gib=AZURE_MEMORY_GIB.get(name, int(fields["MemoryMb"]) / 1024),
            architecture=fields["Architecture"],
            gpus=gpus,
            gpu_resource=NVIDIA_GPU if gpus else None,
        )


def read_gcp(machine_types: str) -> Iterator[TableRow]:
    """Read a list of Compute Engine's machine types."""
    for line in csv.DictReader(machine_types.splitlines(), delimiter=";"):
        name, vcpus = line["NAME"], int(line["CPUS"])
        family = name.partition("-")[0]
        prefix, _, size = name.rpartition("-")
        gpus = 0
        if model := GCP_GPU_MODELS.get(prefix):
            gpus = G2_GPUS_BY_VCPUS[vcpus] if family == "g2" else int(size.removesuffix("g"))
        architecture = "arm64" if family in GCP_ARM_FAMILIES else "amd64"
        resource = NVIDIA_GPU if gpus else None
        yield TableRow(name, family, vcpus, float(line["MEMORY_GB"]), architecture, gpus, resource, model)


def _sections(markdown: str) -> dict[str, str]:
    """Split Karpenter's reference into the text under each instance type's heading."""
    return dict(section.split("`", 1) for section in markdown.split("### `")[1:])


def _go_map(source: str) -> dict[str, dict[str, str]]:
    """Read a Go map of structs. Where nested structs repeat a field, its first value is kept."""
    entries = re.findall(r'^\t"([^"]+)": \{$(.*?)^\t\},$', source, re.MULTILINE | re.DOTALL)
    return {key: dict(reversed(re.findall(r'(\w+): +"?([\w.-]+)"?,', body))) for key, body in entries}


@dataclass(frozen=True)
class TableSource:
    """Where a cloud's table comes from. `read` is given the text of each of the files, in their order."""

    repository: str
    files: tuple[str, ...]
    read: Callable[..., Iterator[TableRow]]
    # With no family named, every type is written.
    families: str
    note: str


SOURCES = {
    "aws": TableSource(
        "aws/karpenter-provider-aws",
        (
            "website/content/en/preview/reference/instance-types.md",
            "website/content/en/v1.12/reference/instance-types.md",
            "pkg/providers/instancetype/zz_generated.vpclimits.go",
        ),
        read_aws,
        "",
        "The v1.12 reference gives the types that the newest has dropped. The VPC limits give the network.",
    ),
    "azure": TableSource(
        "kubernetes/autoscaler",
        ("cluster-autoscaler/cloudprovider/azure/azure_instance_types.go",),
        read_azure,
        AZURE_FAMILIES,
        f"The memory of {' and '.join(AZURE_MEMORY_GIB)} is set by the script: the source rounds it down.",
    ),
    "gcp": TableSource(
        "Cyclenerd/google-cloud-pricing-cost-calculator",
        ("tools/machinetypes.csv",),
        read_gcp,
        GCP_FAMILIES,
        "The source gives names, vCPUs and memory. The script adds architectures and GPUs.",
    ),
}


def write_table(source: TableSource, clone: Path, table: Path) -> None:
    """Write one cloud's table. It is left as it was if the source has lost one of the families."""
    commit = _git(clone, "rev-parse", "HEAD").strip()
    found = list(source.read(*(_git(clone, "show", f"{commit}:{file}") for file in source.files)))
    families = set(source.families.split()) or {row.family for row in found}
    rows = {row for row in found if row.family in families and not LEFT_OUT.fullmatch(row.name)}
    if missing := families - {row.family for row in rows}:
        raise SystemExit(f"{source.repository} has no instance type of {', '.join(sorted(missing))}.")
    comments = [
        "tools/instance_types.py wrote this file. Do not edit it.",
        f"Repository: https://github.com/{source.repository}",
        f"Commit: {commit}",
        *(f"File: {file}" for file in source.files),
        source.note,
    ]
    with table.open("w", encoding="utf-8", newline="") as output:
        output.writelines(f"# {comment}\n" for comment in comments)
        writer = csv.DictWriter(output, list(TableRow.__annotations__), lineterminator="\n")
        writer.writeheader()
        for row in sorted(rows, key=lambda row: (row.family, row.vcpus, row.memory_gib, row.name)):
            writer.writerow(vars(row) | {"memory_gib": str(row.memory_gib).removesuffix(".0")})


def _git(clone: Path, *arguments: str) -> str:
    done = subprocess.run(["git", "-C", clone, *arguments], capture_output=True, encoding="utf-8")
    if done.returncode:
        raise SystemExit(f"git could not read {clone}: {done.stderr.strip()}")
    return done.stdout


def main() -> None:
    parser = argparse.ArgumentParser(description="Write a cloud's table of instance types.")
    parser.add_argument("cloud", choices=SOURCES)
    parser.add_argument("clone", type=Path, help="a local clone of the repository that is the cloud's source")
    arguments = parser.parse_args()
    write_table(SOURCES[arguments.cloud], arguments.clone, TABLES / f"{arguments.cloud}.csv")


if __name__ == "__main__":
    main()
