"""Read Terraform that a test wrote."""

from pathlib import Path
from typing import Any

from kube_rehearsal.inputs.nodegroups.declared import DeclaredCluster, DeclaredGroup
from kube_rehearsal.inputs.nodegroups.terraform.reader import read_terraform_folder
from kube_rehearsal.inputs.values.supplied import MissingValues, Supplied

VPC = """
module "vpc" {
  source          = "terraform-aws-modules/vpc/aws"
  azs             = ["eu-west-1a", "eu-west-1b", "eu-west-1c"]
  private_subnets = [for i in range(4) : cidrsubnet("10.0.0.0/16", 4, i)]
  public_subnets  = ["10.0.200.0/24"]
}
"""


def eks(groups: str, more: str = "", name: str = "eks") -> str:
    return f"""module "{name}" {{
  source = "terraform-aws-modules/eks/aws"
  eks_managed_node_groups = {groups}
  cluster_version = "1.31"
  subnet_ids = module.vpc.private_subnets
  {more}
}}
"""


def read(folder: Path, text: str | None = None, only: Path | None = None, **supplied: Any) -> DeclaredCluster:
    if text is not None:
        (folder / "main.tf").write_text(text)
    lacks = MissingValues()
    provisioned = read_terraform_folder(folder, Supplied(**supplied), lacks, only)
    lacks.refuse()
    assert provisioned is not None
    return provisioned.now


def asked(folder: Path, text: str, **supplied: Any) -> list[str]:
    (folder / "main.tf").write_text(text)
    lacks = MissingValues()
    assert read_terraform_folder(folder, Supplied(**supplied), lacks) is None
    return sorted(lacks.flags)


def settings_of(group: DeclaredGroup) -> dict[str, str]:
    return {name: str(value) for name, value in group.settings.items()}
