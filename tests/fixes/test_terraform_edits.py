"""Fixes to node groups, written into Terraform source."""

import codecs
from difflib import ndiff

import pytest

from kube_rehearsal.fixes.changes import GroupChange
from kube_rehearsal.fixes.output.file_edits import changed_groups
from kube_rehearsal.fixes.output.terraform_edits import edited_terraform
from kube_rehearsal.inputs.reader import read_definition
from kube_rehearsal.inputs.values.supplied import Supplied

SUBNETS = """resource "aws_subnet" "private_a" { availability_zone = "eu-west-1a" }
resource "aws_subnet" "public_b" { availability_zone = "eu-west-1b" }
resource "aws_subnet" "private_b" { availability_zone = "eu-west-1b" }
"""
GROUP = """resource "aws_eks_node_group" "NAME" {
  cluster_name    = "prod"
  node_group_name = "NAME"
  subnet_ids      = [aws_subnet.private_a.id]
  instance_types  = ["m6i.large", "m5.large"]
  scaling_config {
    min_size     = 2
    desired_size = SIZE # agreed with finance
    max_size     = 3
  }
}
"""
SIZE = 'variable "size" {\n  default = 2\n}\n'
CALL = 'module "eks" { source = "../../modules/eks" }\n'
EKS_MODULE = """module "eks" {
  source     = "terraform-aws-modules/eks/aws"
  name       = "prod"
  subnet_ids = [aws_subnet.private_a.id]
  eks_managed_node_group_defaults = {
    instance_types = ["m6i.large"]
  }
  eks_managed_node_groups = {
    other = {}
    main = {
      min_size = 1
      labels   = { team = "shop" }
    }
  }
}
"""
GKE = """resource "google_container_cluster" "this" {
  name                     = "prod"
  location                 = "europe-west1"
  remove_default_node_pool = true
}
resource "google_container_node_pool" "main" {
  name    = "main"
  cluster = google_container_cluster.this.id
  node_locations = [
    "europe-west1-b",
    "europe-west1-c", # cheapest
  ]
  node_count = 1
  autoscaling {
    min_node_count = 1
    max_node_count = 1
  }
}
"""
AKS = """resource "azurerm_kubernetes_cluster" "this" {
  name     = "prod"
  location = "westeurope"
  default_node_pool {
    name                 = "main"
    vm_size              = "Standard_D2s_v5"
    zones                = ["2"]
    auto_scaling_enabled = true
    min_count            = 2
    max_count            = 2
    node_count           = 2
  }
}
"""


def eks(size="2", name="main"):
    return SUBNETS * (name == "main") + GROUP.replace("SIZE", size).replace("NAME", name)


@pytest.fixture
def fix(tmp_path):
    def fix(files, *changes, at=".", **supplied):
        """Return the lines that each file gains, and the groups that are then as wanted."""
        for name, text in files.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_bytes(text.encode())
        given = Supplied(**supplied)
        before = read_definition(tmp_path / at, given).groups
        wanted = list(changed_groups(before, changes))
        edited, names = edited_terraform([tmp_path / at], given, wanted)
        assert {name: (tmp_path / name).read_bytes().decode() for name in files} == files
        gained = {}
        for file, data in edited.items():
            lines = ndiff(file.read_text().splitlines(), data.decode().splitlines())
            gained[str(file.relative_to(tmp_path))] = [each[2:] for each in lines if each[0] == "+"]
            file.write_bytes(data)
        after = {each.name: each for each in read_definition(tmp_path / at, given).groups}
        assert all(after[each.name] == each for each in before if each.name not in names)
        for each in (each for each in wanted if each.name in names):
            assert after[each.name].size >= each.size
            assert (set(after[each.name].zones), after[each.name].labels) == (set(each.zones), each.labels)
        return gained, names

    return fix


@pytest.mark.parametrize(
    ("files", "gained"),
    [
        ({"main.tf": eks()}, {"main.tf": ["    desired_size = 3 # agreed with finance"]}),
        ({"main.tf": eks("local.n"), "l.tf": "locals { n = 2 }"}, {"l.tf": ["locals { n = 3 }"]}),
        ({"main.tf": eks("var.size"), "v.tf": SIZE}, {"v.tf": ["  default = 3"]}),
        (
            {
                "main.tf": eks("var.size") + SIZE,
                "terraform.tfvars": "size = 2",
                "a.auto.tfvars": 'size = "2"',
            },
            {"a.auto.tfvars": ['size = "3"']},
        ),
        (
            {"main.tf": eks("var.size") + SIZE, "terraform.tfvars.json": '{"size": 2}\n'},
            {"terraform.tfvars.json": ['{"size": 3}']},
        ),
    ],
)
def test_the_value_is_changed_where_it_comes_from(fix, files, gained):
    assert fix(files, GroupChange("main", size=3)) == (gained, {"main"})


def test_a_default_is_overridden_in_the_environments_own_file(fix, tmp_path):
    files = {"main.tf": eks("var.size") + SIZE, "prod.tfvars": "# Production"}
    gained, _ = fix(files, GroupChange("main", size=3), variable_files=(tmp_path / "prod.tfvars",))
    assert gained == {"prod.tfvars": ["size = 3"]}


def environments(module, call=CALL):
    return {"modules/eks/main.tf": module, "envs/prod/main.tf": call, "envs/dev/main.tf": CALL}


def test_a_shared_module_gets_an_argument_and_only_its_literals_change(fix):
    gained, _ = fix(environments(eks("var.size") + SIZE), GroupChange("main", size=4), at="envs/prod")
    assert gained == {
        "envs/prod/main.tf": ['module "eks" {', '  source = "../../modules/eks"', "  size   = 4", "}"],
        "modules/eks/main.tf": ["    max_size     = 4"],
    }


def test_only_the_chosen_environment_changes(fix):
    gained, _ = fix(environments(eks("var.size") + SIZE), GroupChange("main", size=3), environments=("prod",))
    assert list(gained) == ["envs/prod/main.tf"]


def test_an_optional_attribute_is_set_by_the_caller(fix):
    module = eks("var.pool.nodes") + 'variable "pool" { type = object({ nodes = optional(number, 2) }) }'
    call = 'module "eks" {\n  source = "../../modules/eks"\n  pool   = {}\n}\n'
    gained, _ = fix(environments(module, call), GroupChange("main", size=3), at="envs/prod")
    assert gained == {"envs/prod/main.tf": ["  pool   = { nodes = 3 }"]}


def test_nothing_is_added_to_a_shared_module(fix):
    assert fix(environments(eks()), GroupChange("main", labels=(("a", "b"),)), at="envs/prod") == ({}, set())


def test_all_fields_of_an_eks_node_group(fix):
    change = GroupChange("main", (("a.io/b", "c"), ("d", "e")), ("eu-west-1b",), 4, "m6i.xlarge")
    assert fix({"main.tf": eks()}, change)[0]["main.tf"] == [
        "  subnet_ids      = [aws_subnet.private_a.id, aws_subnet.private_b.id]",
        '  instance_types  = ["m6i.xlarge"]',
        "    desired_size = 4 # agreed with finance",
        "    max_size     = 4",
        "",
        '  labels = { "a.io/b" = "c", d = "e" }',
    ]


def test_the_eks_modules_defaults_stay_for_the_other_groups(fix):
    change = GroupChange("main", (("disk", "ssd"),), size=4, machine_type="m6i.xlarge")
    assert fix({"main.tf": SUBNETS + EKS_MODULE}, change)[0]["main.tf"] == [
        '      labels   = { team = "shop", disk = "ssd" }',
        "",
        '      instance_types = ["m6i.xlarge"]',
        "      max_size       = 4",
        "      desired_size   = 4",
    ]


def test_a_gke_pool_is_counted_for_each_zone(fix):
    change = GroupChange("main", (("a", "b"),), ("europe-west1-d",), 4, "e2-standard-4")
    assert fix({"main.tf": GKE}, change)[0]["main.tf"] == [
        '    "europe-west1-d",',
        "  node_count = 2",
        "    max_node_count = 2",
        "  }",
        "",
        "  node_config {",
        '    machine_type = "e2-standard-4"',
        '    labels       = { a = "b" }',
    ]


def test_an_aks_pool_keeps_its_minimum(fix):
    change = GroupChange("main", (("a", "b"),), ("westeurope-1",), 3, "Standard_D4s_v5")
    assert fix({"main.tf": AKS}, change)[0]["main.tf"] == [
        '    vm_size              = "Standard_D4s_v5"',
        '    zones                = ["2", "1"]',
        "    max_count            = 3",
        "    node_count           = 3",
        '    node_labels          = { a = "b" }',
    ]


def test_a_variable_of_two_groups_changes_only_for_both(fix):
    files = {"main.tf": eks("var.size") + eks("var.size", "other"), "v.tf": SIZE}
    main, other = GroupChange("main", size=3), GroupChange("other", size=3)
    assert fix(files, main) == ({}, set())
    assert fix(files, main, other, GroupChange("other", zones=("eu-west-1c",))) == ({}, set())
    assert fix(files, main, other) == ({"v.tf": ["  default = 3"]}, {"main", "other"})


def test_sensitive_values_and_flags_are_left_alone(fix):
    change = GroupChange("main", size=4)
    assert fix({"main.tf": eks("var.size") + SIZE}, change, variables={"size": "2"}) == ({}, set())
    sensitive = 'variable "size" { sensitive = true }'
    assert fix({"main.tf": eks("var.size") + sensitive, "a.auto.tfvars": "size = 2"}, change) == ({}, set())


def test_line_ends_and_a_byte_order_mark_stay(tmp_path):
    data = codecs.BOM_UTF8 + eks().replace("\n", "\r\n").replace("\r\n", "\n", 1).rstrip().encode()
    (tmp_path / "main.tf").write_bytes(data)
    wanted = changed_groups(read_definition(tmp_path).groups, [GroupChange("main", (("a", "b"),), size=3)])
    expected = data.replace(b"2 #", b"3 #")[:-1] + b'\r\n  labels = { a = "b" }\r\n}'
    assert edited_terraform([tmp_path], Supplied(), list(wanted))[0] == {tmp_path / "main.tf": expected}
