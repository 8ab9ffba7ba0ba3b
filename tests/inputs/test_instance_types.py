"""These tests cover the tables of instance types and the script that generates them."""

import csv
import re
import runpy
import subprocess
from dataclasses import replace
from pathlib import Path

import pytest

from kube_rehearsal.inputs.nodegroups.machines.machine_types import MachineType, find_machine, known_types

GENERATOR = runpy.run_path(str(Path(__file__).parents[2] / "tools/instance_types.py"))
SOURCES = GENERATOR["SOURCES"]


@pytest.mark.parametrize("cloud", ["aws", "azure", "gcp"])
def test_a_table_names_its_source_and_has_each_type_once(cloud):
    source, text = SOURCES[cloud], (GENERATOR["TABLES"] / f"{cloud}.csv").read_text()
    assert f"# Repository: https://github.com/{source.repository}\n" in text
    assert re.search("^# Commit: [0-9a-f]{40}$", text, re.MULTILINE)
    assert tuple(re.findall("^# File: (.*)", text, re.MULTILINE)) == source.files
    rows = list(csv.DictReader(line for line in text.splitlines() if not line.startswith("#")))
    assert len(rows) == len(known_types(cloud))
    assert {row["family"] for row in rows} >= set(source.families.split())


@pytest.mark.parametrize(
    ("cloud", "published"),
    [
        ("aws", MachineType("m5.large", 2, 8, network=(3, 10))),
        ("aws", MachineType("t4g.nano", 2, 0.5, "arm64", network=(2, 2))),
        ("aws", MachineType("p3.8xlarge", 32, 244, gpus=4, gpu_model="v100", network=(8, 30))),
        (
            "aws",
            MachineType("inf2.xlarge", 4, 16, gpus=1, gpu_resource="aws.amazon.com/neuron", network=(4, 15)),
        ),
        ("aws", MachineType("i8ge.large", 2, 16, "arm64", network=(3, 10), local_nvme_gb=1250)),
        ("aws", MachineType("hpc6a.48xlarge", 96, 384, network=(2, 50))),
        ("azure", MachineType("Standard_D4s_v5", 4, 16)),
        ("azure", MachineType("Standard_DS1_v2", 1, 3.5)),
        ("azure", MachineType("Standard_D2ps_v5", 2, 8, "arm64")),
        ("azure", MachineType("Standard_NC24ads_A100_v4", 24, 220, gpus=1)),
        ("azure", MachineType("Standard_E8-4s_v5", 4, 64)),
        ("gcp", MachineType("n1-standard-1", 1, 3.75)),
        ("gcp", MachineType("t2a-standard-4", 4, 16, "arm64")),
        ("gcp", MachineType("a2-highgpu-2g", 24, 170, gpus=2, gpu_model="nvidia-tesla-a100")),
        ("gcp", MachineType("z3-highmem-14-standardlssd", 14, 112)),
        ("gcp", MachineType("n4a-custom-2-6144", 2, 6, "arm64")),
    ],
    ids=lambda value: getattr(value, "name", value),
)
def test_a_well_known_type_has_its_published_figures(cloud, published):
    assert replace(find_machine(published.name, cloud), extended_resources=()) == published


def generated(folder, cloud, families, *texts):
    """Commit the texts as a cloud's source files, and return the rows that the generator writes."""
    source = replace(SOURCES[cloud], families=families)
    for file, text in zip(source.files, texts, strict=True):
        (folder / file).parent.mkdir(parents=True, exist_ok=True)
        (folder / file).write_text(text)
    git = ["git", "-C", folder, "-c", "user.name=Test", "-c", "user.email=test@example.com"]
    for arguments in (["init"], ["add", "."], ["commit", "--no-gpg-sign", "-m", "Add the sources"]):
        subprocess.run([*git, *arguments], check=True, capture_output=True)
    GENERATOR["write_table"](source, folder, folder / "table.csv")
    lines = (folder / "table.csv").read_text().splitlines()
    assert f"# Commit: {subprocess.check_output([*git, 'rev-parse', 'HEAD'], text=True).strip()}" in lines
    return [line for line in lines if not line.startswith("#")][1:]


def go_map(entries):
    return "".join(f'\t"{name}": {{\n\t\t{fields}\n\t}},\n' for name, fields in entries.items())


def reference_section(name, vcpus, *more_rows):
    labels = {"family": name.partition(".")[0], "cpu": vcpus, "memory": 1536}
    rows = [f"karpenter.k8s.aws/instance-{key}|{value}" for key, value in labels.items()]
    rows += ["kubernetes.io/arch|arm64", "cpu|940m", "memory|1000Mi", *more_rows]
    return f"### `{name}`\n" + "".join(f" |{row}|\n" for row in rows)


def test_the_generator_joins_aws_types_with_the_limits_of_their_first_network_card(tmp_path):
    gpus = ("karpenter.k8s.aws/instance-gpu-name|x9", "amd.com/gpu|2", "vpc.amazonaws.com/efa|4")
    reference = reference_section("q1.big", 8, *gpus) + reference_section("q2.big", 8)
    nvme = "karpenter.k8s.aws/instance-local-nvme|75"
    older = reference_section("p3.tiny", 1, nvme) + reference_section("q1.big", 2)
    cards = "IPv4PerInterface: 7, {MaximumNetworkInterfaces: 3,}, {MaximumNetworkInterfaces: 5,},"
    limits = go_map(dict.fromkeys(("q1.big", "q2.big", "p3.tiny"), cards))
    assert generated(tmp_path, "aws", "q1 p3", reference, older, limits) == [
        "p3.tiny,p3,1,1.5,arm64,0,,,3,7,75,,,",
        "q1.big,q1,8,1.5,arm64,2,amd.com/gpu,x9,3,7,,,4,",
    ]


def test_the_generator_corrects_azure_memory_and_skips_constrained_sizes(tmp_path):
    fields = 'VCPU: 1, MemoryMb: 3072, GPU: 0, Architecture: "amd64",'
    sizes = go_map(dict.fromkeys(("Standard_D1_v2", "Standard_Q4_v9", "Standard_Q4-2_v9"), fields))
    assert generated(tmp_path, "azure", "D#_v2 Q#_v9", sizes) == [
        "Standard_D1_v2,D#_v2,1,3.5,amd64,0,,,,,,,,",
        "Standard_Q4_v9,Q#_v9,1,3,amd64,0,,,,,,,,",
    ]


def test_the_generator_adds_what_the_names_of_google_types_imply(tmp_path):
    types = ("c4a-big-2;2;1.50", "c4a-big-2-lssd;2;1.50", "c4a-big-2-metal;2;1.50", "a2-highgpu-3g;9;20.00")
    assert generated(tmp_path, "gcp", "a2 c4a", "\n".join(("NAME;CPUS;MEMORY_GB", *types))) == [
        "a2-highgpu-3g,a2,9,20,amd64,3,nvidia.com/gpu,nvidia-tesla-a100,,,,,,",
        "c4a-big-2,c4a,2,1.5,arm64,0,,,,,,,,",
        "c4a-big-2-lssd,c4a,2,1.5,arm64,0,,,,,,,,",
    ]


def test_the_generator_writes_nothing_if_the_source_has_lost_a_family(tmp_path):
    with pytest.raises(SystemExit, match="has no instance type of n2"):
        generated(tmp_path, "gcp", "e2 n2", "NAME;CPUS;MEMORY_GB\ne2-big-2;2;8")
    assert not (tmp_path / "table.csv").exists()


def test_the_generator_reports_a_clone_that_it_cannot_read(tmp_path):
    with pytest.raises(SystemExit, match="git could not read"):
        GENERATOR["write_table"](SOURCES["gcp"], tmp_path / "absent", tmp_path / "table.csv")
