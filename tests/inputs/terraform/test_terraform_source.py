import re
from dataclasses import replace
from pathlib import Path

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from kube_rehearsal.inputs.nodegroups.machines.sizing import definition_of
from kube_rehearsal.inputs.nodegroups.terraform.reader import read_terraform_folder
from kube_rehearsal.inputs.values.supplied import MissingValues, Supplied
from kube_rehearsal.model.cluster import Taint
from kube_rehearsal.model.errors import InputError
from kube_rehearsal.model.version import Version
from support.terraform import VPC, asked, eks, read, settings_of

ORDERS = Path(__file__).parents[3] / "clusters" / "eks-orders-terraform"
SEEDED = settings(max_examples=40, suppress_health_check=list(HealthCheck))


def test_blue_is_pinned_and_green_inherits() -> None:
    definition = definition_of(read(ORDERS), Supplied(), MissingValues())
    blue, green = definition.groups
    assert (definition.version, blue.version, green.version) == (Version(31), Version(30), None)
    for group in (blue, green):
        assert (group.size, group.zones, group.labels["type"]) == (1, ("us-west-2a",), "OrdersMNG")
        assert group.taints == (Taint("dedicated", "OrdersApp", "NoSchedule"),)
        assert group.allocatable["pods"] == "29"


@pytest.mark.parametrize(("index", "zone"), [("1", "us-west-2b"), ("2", "us-west-2c")])
def test_greens_subnet_index_changes_only_its_zone(index: str, zone: str) -> None:
    blue, green = read(ORDERS).groups
    groups = read(ORDERS, variables={"green_subnet": index}).groups
    assert groups == (blue, replace(green, zones=(zone,), subnets=groups[1].subnets))
    assert [each.zone for each in groups[1].subnets] == [zone]


def test_green_can_be_left_out() -> None:
    assert [group.name for group in read(ORDERS, variables={"green_enabled": "false"}).groups] == ["blue"]


def test_an_index_past_the_subnets_names_its_line() -> None:
    with pytest.raises(
        InputError, match=r"main.tf:\d+: `module.vpc.private_subnets\[var.green_subnet\]` fails"
    ):
        read(ORDERS, variables={"green_subnet": "3"})


@pytest.mark.parametrize(
    ("encoding", "newline"), [("utf-8-sig", "\n"), ("utf-16", "\r\n"), ("utf-8", "\r\n")]
)
def test_a_resaved_file_reads_as_the_clean_one(tmp_path: Path, encoding: str, newline: str) -> None:
    files = {"main.tf": (ORDERS / "main.tf").read_text(), "terraform.tfvars": "green_subnet = 1\n"}
    results = []
    for how in ({}, {"encoding": encoding, "newline": newline}):
        for name, text in files.items():
            (tmp_path / name).write_text(text, **how)
        results.append(read(tmp_path))
    assert results[0] == results[1]
    assert results[1].groups[1].zones == ("us-west-2b",)


def test_values_follow_terraforms_precedence(tmp_path: Path) -> None:
    text = VPC + eks("{ a = { labels = { n = var.n } } }") + 'variable "n" { default = "default" }\n'
    assert read(tmp_path, text).groups[0].labels == {"n": "default"}
    for name, content in [
        ("terraform.tfvars", 'n = "{}"'),
        ("a.auto.tfvars.json", '{{"n": "{}"}}'),
        ("b.auto.tfvars", 'n = "{}"'),
    ]:
        (tmp_path / name).write_text(content.format(name))
        assert read(tmp_path).groups[0].labels == {"n": name}
    (named := tmp_path / "prod.tfvars").write_text('n = "file"')
    assert read(tmp_path, variable_files=(named,)).groups[0].labels == {"n": "file"}
    assert read(tmp_path, variable_files=(named,), variables={"n": "flag"}).groups[0].labels == {"n": "flag"}


def test_a_flag_may_give_a_map_and_optional_fields_get_their_defaults(tmp_path: Path) -> None:
    variable = """variable "groups" {
      type = map(object({ desired_size = optional(number, 2), instance_types = list(string) }))
    }"""
    flag = {"groups": '{ a = { instance_types = ["c5.large"] } }'}
    (group,) = read(tmp_path, VPC + eks("var.groups") + variable, variables=flag).groups
    assert (group.size, group.machine_types) == (2, ("c5.large",))


def test_exactly_the_variables_that_matter_are_asked_for(tmp_path: Path) -> None:
    groups = """{
      a = { desired_size = var.size, tags = { t = var.tag }, iam_role_name = file(var.role) }
      b = { instance_types = [var.type], subnet_ids = ["subnet-1"] }
    }"""
    declared = "".join(f'variable "{name}" {{}}\n' for name in ("size", "tag", "role", "type", "name"))
    assert asked(tmp_path, VPC + eks(groups, "cluster_name = var.name") + declared) == [
        "--subnet-zone subnet-1=ZONE",
        "--var size=VALUE",
        "--var type=VALUE",
    ]


def test_defaults_lie_under_each_group_and_the_modules_own_are_told(tmp_path: Path) -> None:
    defaults = 'eks_managed_node_group_defaults = { instance_types = ["m5.large"], max_size = 9 }'
    groups = """{
      a = {}
      b = {
        name = "batch", instance_types = ["c5.large"], capacity_type = "SPOT", cluster_version = "1.30"
        update_config = { max_unavailable = 2 }, force_update_version = true, disk_size = 500
        taints = [{ key = "k", effect = "NO_EXECUTE" }]
        bootstrap_extra_args = "--use-max-pods false --kubelet-extra-args '--max-pods=40 --node-labels=x=y'"
      }
    }"""
    blueprint = read(tmp_path, VPC + eks(groups, defaults))
    a, b = blueprint.groups
    assert (a.machine_types, a.size, a.version) == (("m5.large",), 1, None)
    assert settings_of(a) == {"provider": "eks", "min-size": "1", "max-size": "9", "max-unavailable": "33%"}
    assert (b.name, b.machine_types, b.spot, b.version) == ("batch", ("c5.large",), True, Version(30))
    assert (b.taints, b.max_pods, b.labels) == ((Taint("k", "", "NoExecute"),), 40, {"x": "y"})
    # The module ignores disk_size beside its launch template.
    assert (b.disk_gib, b.settings["force"], str(b.settings["max-unavailable"])) == (20, True, "2")
    assert any("a has the module's default min_size 1" in each for each in blueprint.assumptions)


def test_self_managed_groups_are_read_too(tmp_path: Path) -> None:
    own = 'self_managed_node_groups = { own = { instance_type = "m5.large", desired_size = 2 } }'
    (group,) = read(tmp_path, VPC + eks("{}", own)).groups
    assert (group.size, group.settings["provider"], settings_of(group)["max-unavailable"]) == (
        2,
        "asg",
        "34%",
    )


@pytest.mark.parametrize(
    ("refresh", "expected"),
    [
        ("{}", {"provider": "kubectl", "strategy": "surge"}),
        (
            "{ preferences = { min_healthy_percentage = 100, "
            "max_healthy_percentage = 150, instance_warmup = 60 } }",
            {"provider": "asg", "max-unavailable": "0", "max-surge": "50%", "node-soak": "60.0"},
        ),
        (
            '{ strategy = "Rolling" }, health_check_grace_period = 10, '
            "instance_maintenance_policy = { min_healthy_percentage = 0, max_healthy_percentage = 100 }, "
            'initial_lifecycle_hooks = [{ lifecycle_transition = "autoscaling:EC2_INSTANCE_TERMINATING", '
            "heartbeat_timeout = 30 }]",
            {"max-unavailable": "100%", "node-soak": "10.0", "drain-timeout": "30.0"},
        ),
    ],
)
def test_a_self_managed_group_is_upgraded_by_its_instance_refresh(tmp_path, refresh, expected):
    own = f"self_managed_node_groups = {{ own = {{ instance_refresh = {refresh} }} }}"
    (group,) = read(tmp_path, VPC + eks("{}", own)).groups
    assert expected.items() <= settings_of(group).items()


@pytest.mark.parametrize(
    ("subnets", "letters"),
    [
        ("[module.vpc.private_subnets[1]]", "b"),
        ("[module.vpc.private_subnets[3]]", "a"),
        ("slice(module.vpc.private_subnets, 1, 3)", "bc"),
        ("[element(module.vpc.private_subnets, 6)]", "c"),
        ("module.vpc.public_subnets", "a"),
        ("[for i, id in module.vpc.private_subnets : id if i == 2]", "c"),
        ('["subnet-1"]', "c"),
    ],
)
def test_zones_follow_from_subnets(tmp_path: Path, subnets: str, letters: str) -> None:
    text = VPC + eks(f"{{ a = {{ subnet_ids = {subnets} }} }}")
    (group,) = read(tmp_path, text, subnet_zones={"subnet-1": "eu-west-1c"}).groups
    assert (group.zones, group.region) == (tuple(f"eu-west-1{each}" for each in letters), "eu-west-1")


@pytest.mark.parametrize(
    "subnets", ["data.aws_subnets.all.ids", "[tolist(toset(module.vpc.private_subnets))[0]]"]
)
def test_subnets_that_only_the_cloud_knows_ask_for_the_groups_zones(tmp_path: Path, subnets: str) -> None:
    text = VPC + eks(f"{{ a = {{ subnet_ids = {subnets} }} }}") + 'data "aws_subnets" "all" {}'
    assert asked(tmp_path, text) == ["--subnet-zone a=ZONE,ZONE"]
    assert read(tmp_path, subnet_zones={"a": "us-east-1b,us-east-1d"}).groups[0].zones == (
        "us-east-1b",
        "us-east-1d",
    )


RESOURCES = """
data "aws_availability_zones" "all" {}
resource "aws_subnet" "private" {
  count             = 2
  availability_zone = data.aws_availability_zones.all.names[count.index]
}
resource "aws_eks_cluster" "main" {
  name    = "shop"
  version = 1.30
}
resource "aws_eks_addon" "cni" {
  cluster_name         = aws_eks_cluster.main.name
  addon_name           = "vpc-cni"
  configuration_values = jsonencode({
    env = { ENABLE_PREFIX_DELEGATION = "true", X = aws_eks_cluster.main.arn }
  })
}
resource "aws_launch_template" "big" {
  instance_type = "m5.xlarge"
  block_device_mappings {
    ebs { volume_size = 90 }
  }
}
resource "aws_eks_node_group" "each" {
  for_each        = { web = [], db = ["db"] }
  cluster_name    = aws_eks_cluster.main.id
  node_group_name = each.key
  subnet_ids      = each.key == "db" ? [aws_subnet.private[1].id] : aws_subnet.private[*].id
  launch_template { id = aws_launch_template.big.id }
  scaling_config {
    desired_size = 2
    min_size     = 1
    max_size     = 4
  }
  dynamic "taint" {
    for_each = each.value
    content {
      key    = taint.value
      effect = "NO_SCHEDULE"
    }
  }
}
"""


def test_plain_resources(tmp_path: Path) -> None:
    assert asked(tmp_path, RESOURCES) == ["--var AWS_REGION=VALUE"]
    blueprint = read(tmp_path, RESOURCES + 'provider "aws" { region = "ap-northeast-1" }')
    db, web = blueprint.groups
    assert (blueprint.name, blueprint.version) == ("shop", Version(30))
    assert (db.zones, web.zones) == (("ap-northeast-1c",), ("ap-northeast-1a", "ap-northeast-1c"))
    assert (db.taints, web.taints) == ((Taint("db", "", "NoSchedule"),), ())
    assert (web.machine_types, web.disk_gib, web.prefix_delegation) == (("m5.xlarge",), 90, True)
    assert any("may list other zones" in each for each in blueprint.assumptions)


def test_a_local_module_is_followed_with_the_provider_that_it_is_given(tmp_path: Path) -> None:
    (tmp_path / "cluster").mkdir()
    inner = RESOURCES.replace("1.30", "var.release") + 'variable "release" {}'
    (tmp_path / "cluster" / "main.tf").write_text(inner)
    text = """
    provider "aws" { region = "us-east-1" }
    provider "aws" {
      alias  = "far"
      region = "eu-north-1"
    }
    module "cluster" {
      source    = "./cluster"
      release   = "1.32"
      providers = { aws = aws.far }
    }"""
    blueprint = read(tmp_path, text)
    assert (blueprint.version, blueprint.groups[0].zones) == (Version(32), ("eu-north-1b",))


def test_an_override_file_wins(tmp_path: Path) -> None:
    (tmp_path / "a_override.tf").write_text('module "eks" { cluster_version = "1.33" }')
    assert read(tmp_path, VPC + eks("{ a = {} }")).version == Version(33)


def test_one_of_several_clusters_is_chosen_by_file_or_by_flag(tmp_path: Path) -> None:
    (other := tmp_path / "other.tf").write_text(eks("{ b = {} }", name="other"))
    assert asked(tmp_path, VPC + eks("{ a = {} }")) == ["--terraform-cluster ADDRESS"]
    assert read(tmp_path, only=other).groups[0].name == "b"
    assert read(tmp_path, terraform_cluster="module.eks").groups[0].name == "a"
    with pytest.raises(InputError, match="is none of"):
        read(tmp_path, terraform_cluster="third")


def test_a_cluster_with_no_group_still_gives_its_version(tmp_path: Path) -> None:
    blueprint = read(tmp_path, VPC + eks("{}", "fargate_profiles = { a = {} }"))
    assert (blueprint.version, blueprint.groups) == (Version(31), ())
    fargate, no_group = blueprint.assumptions
    assert fargate.kind == "virtual-nodes"
    assert "has no node group" in no_group


def test_version_18_of_the_module_has_no_default_for_updates(tmp_path: Path) -> None:
    (group,) = read(tmp_path, VPC + eks("{ a = {} }", 'version = "~> 18.31"')).groups
    assert "max-unavailable" not in group.settings


def test_a_folder_with_no_cluster_gives_nothing(tmp_path: Path) -> None:
    assert asked(tmp_path, VPC + 'variable "unset" {}') == []


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (eks('yamldecode(file("g.yaml"))'), 'main.tf:3: `yamldecode(file("g.yaml"))` cannot be worked out'),
        (eks('{ a = {}, b = jsondecode(file("b")) }'), "terraform show -json"),
        (eks("local.a") + "locals { a = local.a }", "depends on itself"),
        (eks('{ a = { desired_size = "many" } }'), "a.desired_size must be a whole number"),
        (eks("{ a = { desired_size = 7 } }"), "lies outside"),
        (eks('{ a = { name = "x" }, b = { name = "x" } }'), "has the same name"),
        (eks("{}", "node_groups = { a = {} }"), "before 18"),
        (eks("{ a = {} }") + 'module "x" { source = "cloudposse/eks-node-group/aws" }', "may make nodes"),
        (eks("{ a = {} }") + 'module "x" { source = "./" }', "calls itself"),
        ('module "x" { source = "./gone" }', "is missing"),
        ('module "x" {\n  a = = 1\n}', "main.tf:2: this cannot be read"),
        (eks("[" * 600 + "]" * 600), "nested too deeply"),
    ],
)
def test_what_cannot_be_read_is_refused_not_dropped(tmp_path: Path, text: str, message: str) -> None:
    with pytest.raises(InputError, match=re.escape(message)):
        read(tmp_path, text + "\n" + VPC)


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("main.tf", 'resource "aws_route53_zone" "a" { name = = 1 }'),
        ("main.tf.json", '{"resource": {"vault_mount": {}}}'),
        ("main.tf", 'variable "regions" {}\ndata "aws_eks_cluster" "a" {}'),
    ],
)
def test_an_error_is_fatal_only_in_a_root_that_names_a_cluster(tmp_path: Path, name: str, text: str) -> None:
    (tmp_path / name).write_text(text)
    supplied = Supplied(variables={"region": "eu-west-1"})
    passed_over = read_terraform_folder(tmp_path, supplied, MissingValues())
    assert passed_over
    assert passed_over.now.groups == ()
    assert "which names no cluster and cannot be read" in str(passed_over.now.assumptions)
    (tmp_path / "cluster.tf").write_text('resource "google_container_node_pool" "a" {}')
    with pytest.raises(InputError):
        read_terraform_folder(tmp_path, supplied, MissingValues())


def test_a_value_that_doubles_itself_is_refused(tmp_path: Path) -> None:
    steps = "\n".join(f"a{at + 1} = concat(local.a{at}, local.a{at})" for at in range(30))
    with pytest.raises(InputError, match="more than 200,000 parts"):
        read(tmp_path, VPC + eks("local.a30") + f"locals {{\na0 = [1]\n{steps}\n}}")


@pytest.mark.parametrize(
    "field", ["instance_types = [var.s]", "subnet_ids = [var.s]", "desired_size = var.s"]
)
@pytest.mark.parametrize("stated", ['s = "MARKER"', 's = "MARKER" MARKER', 's = f("MARKER")'])
def test_no_message_shows_a_sensitive_value(tmp_path: Path, field: str, stated: str) -> None:
    (tmp_path / "terraform.tfvars").write_text(stated)
    with pytest.raises(InputError) as caught:
        read(tmp_path, VPC + eks(f"{{ a = {{ {field} }} }}") + 'variable "s" { sensitive = true }')
    assert "MARKER" not in str(caught.value)


GKE = """
resource "google_container_cluster" "main" {
  name               = "shop"
  location           = "%s"
  min_master_version = "1.31.4-gke.1000"
  initial_node_count = 1
  %s
}
resource "google_container_node_pool" "web" {
  name       = "web"
  cluster    = google_container_cluster.main.name
  node_count = 2
  autoscaling {
    min_node_count = 1
    max_node_count = 4
  }
  upgrade_settings {
    strategy = "BLUE_GREEN"
    blue_green_settings {
      node_pool_soak_duration = "600s"
      standard_rollout_policy { batch_percentage = 0.25 }
    }
  }
  node_config {
    machine_type = "n2-standard-4"
    spot         = true
  }
}
"""


def test_a_regional_gke_cluster_counts_nodes_for_each_zone(tmp_path: Path) -> None:
    blueprint = read(tmp_path, GKE % ("europe-west1", ""))
    default, web = blueprint.groups
    assert (default.name, default.size, default.machine_types) == ("default-pool", 3, ("e2-medium",))
    assert (web.size, web.zones) == (6, ("europe-west1-b", "europe-west1-c", "europe-west1-d"))
    assert settings_of(web) == {
        "provider": "gke",
        "autoscaler": "True",
        "min-size": "3",
        "max-size": "12",
        "strategy": "blue-green",
        "pool-soak": "600.0",
        "batch-size": "25%",
    }
    assert (blueprint.version, blueprint.control_plane.members) == (Version(31, 4), 3)


def test_a_zonal_gke_cluster_adds_its_node_locations_to_its_own_zone(tmp_path: Path) -> None:
    more = 'remove_default_node_pool = true\nnode_locations = ["us-east1-c"]'
    (web,) = read(tmp_path, GKE % ("us-east1-b", more)).groups
    assert (web.size, web.zones, web.region) == (4, ("us-east1-b", "us-east1-c"), "us-east1")


AKS = """
resource "azurerm_resource_group" "main" { location = "West Europe" }
resource "azurerm_kubernetes_cluster" "main" {
  location           = azurerm_resource_group.main.location
  kubernetes_version = "1.31"
  network_profile { network_plugin = "azure" }
  default_node_pool {
    name                         = "system"
    vm_size                      = "Standard_D4s_v5"
    node_count                   = 2
    only_critical_addons_enabled = true
  }
}
resource "azurerm_kubernetes_cluster_node_pool" "web" {
  name                  = "web"
  kubernetes_cluster_id = azurerm_kubernetes_cluster.main.id
  vm_size               = "Standard_D4s_v5"
  zones                 = [1, 3]
  auto_scaling_enabled  = true
  min_count             = 2
  max_count             = 5
  node_taints           = ["a=b:NoExecute"]
  orchestrator_version  = "1.30"
  upgrade_settings {
    max_surge                = "33%"
    drain_timeout_in_minutes = 5
  }
}
"""


def test_aks(tmp_path: Path) -> None:
    system, web = read(tmp_path, AKS).groups
    assert (system.zones, system.max_pods, system.taints[0].key) == (("0",), 30, "CriticalAddonsOnly")
    assert (web.zones, web.size, web.version) == (("westeurope-1", "westeurope-3"), 2, Version(30))
    assert web.taints == (Taint("a", "b", "NoExecute"),)
    assert (str(web.settings["max-surge"]), web.settings["drain-timeout"]) == ("33%", 300)


@SEEDED
@given(zones=st.permutations("abcd"), subnets=st.integers(1, 9), index=st.integers(0, 30))
def test_a_subnet_is_in_the_zone_that_the_vpc_module_gives_it(
    tmp_path: Path, zones: list[str], subnets: int, index: int
) -> None:
    vpc = f"""module "vpc" {{
      source          = "terraform-aws-modules/vpc/aws"
      azs             = formatlist("us-west-2%s", split("", "{"".join(zones)}"))
      private_subnets = range({subnets})
    }}\n"""
    text = vpc + eks(f"{{ a = {{ subnet_ids = [element(module.vpc.private_subnets, {index})] }} }}")
    assert read(tmp_path, text).groups[0].zones == (f"us-west-2{zones[index % subnets % 4]}",)


ODD = [
    "null",
    "[]",
    "{}",
    '""',
    "-1",
    "true",
    "[null]",
    "[[1]]",
    "{ a = {} }",
    "var.gone",
    "local",
    "1.5",
    "f()",
]


@settings(SEEDED, max_examples=120)
@given(data=st.data(), odd=st.sampled_from(ODD))
def test_any_value_in_any_place_is_read_or_refused(tmp_path: Path, data: st.DataObject, odd: str) -> None:
    samples = [(ORDERS / "main.tf").read_text(), RESOURCES, GKE % ("us-east1", ""), AKS]
    text = samples[data.draw(st.integers(0, 3))]
    start, end = data.draw(
        st.sampled_from([each.span(1) for each in re.finditer(r"(?m)= (.*[^{}\n])$", text)])
    )
    (tmp_path / "main.tf").write_text(text[:start] + odd + text[end:])
    try:
        result = read_terraform_folder(
            tmp_path, Supplied(variables={"AWS_REGION": "us-west-2"}), MissingValues()
        )
    except InputError as error:
        source = error.source
    else:
        assert result is None or all(group.zones and group.machine_types for group in result.now.groups)
        return
    assert source is not None
    assert source.line


@pytest.mark.parametrize("table", ["settings.kubernetes.", ""])
def test_bottlerockets_settings_give_labels_and_taints(tmp_path: Path, table: str) -> None:
    groups = f"""{{ a = {{
      bootstrap_extra_args = <<-EOT
        max-pods = 50
        [{table}node-labels]
        "example.com/tier" = "db"
        [{table}node-taints]
        db = "only:NoSchedule"
        slow = [":PreferNoSchedule", "very:NoExecute"]
      EOT
    }} }}"""
    (group,) = read(tmp_path, VPC + eks(groups)).groups
    assert (group.labels, group.max_pods) == ({"example.com/tier": "db"}, 50)
    assert group.taints == (
        Taint("db", "only", "NoSchedule"),
        Taint("slow", "", "PreferNoSchedule"),
        Taint("slow", "very", "NoExecute"),
    )


@pytest.mark.parametrize("key", ["ip_family", "cluster_ip_family"])
@pytest.mark.parametrize("family", ["ipv4", "ipv6"])
def test_an_ipv6_module_counts_prefixes(tmp_path: Path, key: str, family: str) -> None:
    (group,) = read(tmp_path, VPC + eks("{ a = {} }", f'{key} = "{family}"')).groups
    assert group.prefix_delegation == (family == "ipv6")


def test_an_ipv6_cluster_counts_prefixes(tmp_path: Path) -> None:
    text = """
    resource "aws_eks_cluster" "main" {
      kubernetes_network_config { ip_family = "ipv6" }
    }
    resource "aws_eks_node_group" "a" {
      cluster_name = aws_eks_cluster.main.id
      subnet_ids   = module.vpc.private_subnets
      scaling_config { desired_size = 1 }
    }
    """
    assert read(tmp_path, VPC + text).groups[0].prefix_delegation


@pytest.mark.parametrize(
    "body",
    [
        'source = "Azure/avm-res-containerservice-managedcluster/azurerm"',
        'source = "Azure/avm-res-containerservice-managedcluster/azurerm//modules/agentpool"',
        'source = "acme/platform/azurerm"\ndefault_node_pool = {}',
    ],
)
def test_a_remote_module_for_aks_asks_for_the_json(tmp_path: Path, body: str) -> None:
    with pytest.raises(InputError, match=r"module\.main may make nodes.*terraform show -json"):
        read(tmp_path, f'module "main" {{\n{body}\n}}\n')
