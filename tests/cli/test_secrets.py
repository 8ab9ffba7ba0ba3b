"""A secret value appears in no output, and a harmless value that shaped the rehearsal still does."""

import subprocess
import sys

import pytest
import yaml
from cli.command import Project, feature

from kube_rehearsal import Supplied, rehearse_upgrade
from support.fixes import shell
from support.markers import places_of
from support.objects import workload
from support.secret_inputs import CHART, GKE, SECRET, terraform, write_all

HARMLESS = "harmless9pool"
VALUES = ["--var", f"pw={SECRET}", "--var", f"word={SECRET}", "--var", f"auth_key_pool={HARMLESS}"]
SETTINGS = f"""[upgrade]
to = "1.31"
var = {{pw = "{SECRET}", auth_key_pool = "{HARMLESS}"}}
[[cluster]]
name = "a"
paths = ["tf"]
"""
TAINT = '{ own = { key = "own", value = var.pw, effect = "NO_SCHEDULE" } }'


def assert_kept_secret(folder, *ran):
    assert places_of(SECRET, folder) == []
    assert all(SECRET not in each.stdout + each.stderr for each in ran)


@pytest.mark.parametrize(
    "arguments",
    [
        ["upgrade", "tf", "--to", "1.31", *VALUES],
        ["upgrade", "tf", "--to", "1.31", "--var-file", "secret.tfvars", *VALUES[4:]],
        ["upgrade", "--config", "fleet.toml", "--shard", "1/1"],
        ["failure", "tf", "--each-zone", *VALUES],
    ],
    ids=["flags", "file", "fleet", "failure"],
)
def test_whichever_way_it_is_given(project, arguments):
    files = {"secret.tfvars": f'pw = "{SECRET}"', "fleet.toml": SETTINGS}
    write_all(project.folder, {"tf/main.tf": GKE, **files})
    # The project's programs fail as they start, so status 3 shows that the input was enough.
    ran = project.rehearse(*arguments)
    assert ran.returncode == 3, ran.stderr
    assert_kept_secret(project.out, ran)
    assert {"history.jsonl.gz", f"{arguments[0]}.feature"} <= set(places_of(HARMLESS, project.out))


@pytest.mark.cluster
def test_the_progress_and_the_log_hide_a_sensitive_zone(tmp_path):
    project = Project(tmp_path)
    write_all(project.folder, {"tf/main.tf": GKE, "web.yaml": yaml.safe_dump(workload("web"))})
    ran = project.rehearse("failure", "tf", "web.yaml", "--each-zone", "--verbose", *VALUES)
    assert ("The zone (sensitive 1) is lost" in ran.stderr, "NodeChanged" in ran.stderr) == (True, True)
    assert_kept_secret(project.out, ran)


def test_the_saved_feature_asks_by_name_for_what_it_needs_and_for_no_more(project):
    project.write("tf/main.tf", terraform("var.pw"))
    project.rehearse("upgrade", "tf", "--to", "1.31", *VALUES)
    project.witness.unlink()
    saved = project.out / "upgrade.feature"
    assert "# Left out, as the rehearsal is the same without: word." in saved.read_text()
    asked = project.rehearse("run", saved, "--out", "again")
    assert (asked.returncode, project.witness.exists()) == (2, False)
    assert 'the variable "pw" is needed; set the environment variable VALUE_OF_PW' in asked.stdout
    project.environment["VALUE_OF_PW"] = SECRET
    ran = project.rehearse("run", saved, "--out", "again")
    assert (ran.returncode, project.witness.exists()) == (3, True)
    assert_kept_secret(project.folder / "again", ran)


def test_a_sensitive_subnet_id_is_asked_for_too(project):
    project.write("tf/main.tf", terraform().replace("module.vpc.private_subnets", '[var.pw, "subnet-open"]'))
    project.write("tf/terraform.tfvars", f'pw = "{SECRET}"')
    zones = ["--subnet-zone", f"{SECRET}=eu-west-1a", "--subnet-zone", "subnet-open=eu-west-1b"]
    ran, saved = project.rehearse("upgrade", "tf", "--to", "1.31", *zones), project.out / "upgrade.feature"
    assert_kept_secret(project.out, ran)
    assert 'the subnet "subnet-open" is in' in saved.read_text()
    project.environment["VALUE_OF_SUBNET_1"] = SECRET
    assert project.rehearse("run", saved, "--out", "again").returncode == 3


def test_the_steps_of_a_feature_show_only_harmless_values(project):
    project.write("tf/main.tf", terraform("var.pw"))
    given = f'Given the variable "pw" is "{SECRET}"\nAnd the variable "auth_key_pool" is "{HARMLESS}"\n'
    applied = f'When the Terraform is applied with "pw={SECRET}2" and "tier=big"\nThen the upgrade is safe'
    typo = f'And the Helm value "word={SECRET}"\nAnd the cluster in "typo"\nThen the upgrade is safe'
    project.write("a.feature", feature(a=f'{given}And the cluster in "tf"\n{applied}', b=given + typo))
    ran = project.rehearse("run", "a.feature")
    assert_kept_secret(project.out, ran)
    shown = [
        'Given the variable "pw" is "…"',
        f'And the variable "auth_key_pool" is "{HARMLESS}"',
        'And the cluster in "tf"',
        'When the Terraform is applied with "pw=…" and "tier=big"',
    ]
    assert [each["name"] for each in project.allure()["a"]["steps"]] == shown
    assert all(each in ran.stdout for each in shown)
    command = [sys.executable, "-m", "pytest", "a.feature", "--alluredir=plain", "--junitxml=plain/junit.xml"]
    plain = subprocess.run(
        command, cwd=project.folder, env=project.environment, capture_output=True, text=True
    )
    assert "2 failed" in plain.stdout
    assert_kept_secret(project.folder / "plain", plain)


def test_init_writes_only_harmless_values(project):
    project.write("tf/main.tf", terraform("var.pw"))
    refused = project.rehearse("init", "tf", *VALUES)
    assert (refused.returncode, "the value of pw may be secret" in refused.stderr) == (2, True)
    assert [each.name for each in project.folder.iterdir()] == ["tf"]
    project.write("tf/main.tf", terraform())
    ran = project.rehearse("init", "tf", *VALUES)
    assert (ran.returncode, "The value of pw and word was left out" in ran.stdout) == (0, True)
    assert_kept_secret(project.folder, refused, ran)
    assert places_of(HARMLESS, project.folder) == ["rehearsal.toml", "upgrade.feature"]


@pytest.mark.cluster
@pytest.mark.extended
def test_a_sensitive_taint_that_findings_would_name(tmp_path):
    green = terraform("var.pw", taints=TAINT).replace("main =", "green =")
    files = {"blue/main.tf": terraform("var.pw"), "green/main.tf": green.replace("1.30", "1.31")}
    write_all(tmp_path, {**files, "web.yaml": yaml.safe_dump(workload("web"))})
    result = rehearse_upgrade(
        tmp_path / "blue",
        tmp_path / "web.yaml",
        to="1.31",
        new_groups=tmp_path / "green",
        supplied=Supplied(variables={"pw": SECRET, "auth_key_pool": HARMLESS}),
        fix=True,
        out=tmp_path / "out",
    )
    assert any("own=(sensitive" in each.cause for each in result.findings), result.findings
    assert SECRET not in repr(result)
    assert_kept_secret(tmp_path / "out")
    assert "report.html" in places_of(HARMLESS, tmp_path / "out")


@pytest.mark.cluster
@pytest.mark.extended
def test_the_fixes_of_a_chart_hold_no_secret_and_their_command_asks_for_it(tmp_path):
    write_all(tmp_path, {**CHART, "tf/main.tf": terraform(), "secret.tfvars": f'pw = "{SECRET}"'})
    values = ["--var-file", "secret.tfvars", "--helm-set", f"word={SECRET},replicas=1"]
    project = Project(tmp_path)
    ran = project.rehearse("upgrade", "tf", "chart", "--to", "1.31", "--fix", *values)
    fixing = project.result()["fixing"]
    assert (ran.returncode, fixing["verdict"]) == (1, "safe"), ran.stdout + ran.stderr
    assert "--helm-set replicas=1" in fixing["command"]
    assert "VALUE_OF_WORD" in shell(fixing["command"], tmp_path).stderr
    afresh = shell(fixing["command"], tmp_path, VALUE_OF_WORD=SECRET)
    assert afresh.returncode == 0, afresh.stdout + afresh.stderr
    assert_kept_secret(project.out, ran, afresh)
