"""`rehearse init`. The project's programs fail as they start, so status 3 shows that the input was enough."""

import json
import re
import shutil
import subprocess
import sys
import tomllib

import pytest
from adoption.shell import ROOT

from kube_rehearsal import Rehearsal
from kube_rehearsal.run.settings_file import read_settings
from support.objects import make, node, placed, write
from support.terraform_json import GROUP, cluster, group, plan

CASES = ROOT / "tests/cases"
TEMPLATE = """
apiVersion: eksctl.io/v1alpha5
kind: ClusterConfig
metadata: {name: shop, region: "${REGION}", version: "1.30"}
managedNodeGroups:
  - {name: web, desiredCapacity: 1, instanceType: z9.huge}
"""


def tree(folder):
    return {str(each.relative_to(folder)): each.is_file() and each.read_text() for each in folder.rglob("*")}


def settings(project):
    return tomllib.loads((project.folder / "rehearsal.toml").read_text())["upgrade"]


def plain_pytest(project, *arguments):
    command = [sys.executable, "-m", "pytest", *arguments]
    return subprocess.run(
        command, cwd=project.folder, env=project.environment, capture_output=True, text=True
    )


def assert_it_gets_as_far_as_a_cluster(project):
    for command in (["upgrade"], ["run", "features/upgrade.feature"]):
        assert not project.witness.exists()
        ran = project.rehearse(*command)
        assert (ran.returncode, project.witness.exists()) == (3, True), ran.stdout + ran.stderr
        project.witness.unlink()


def test_an_empty_folder_gets_the_projects_layout_and_is_told_what_to_run(project):
    project.environment["PYTHONPROFILEIMPORTTIME"] = "1"
    ran = project.rehearse("init")
    assert ran.returncode == 0
    assert {each.name for each in project.folder.iterdir()} == {
        *("features", "steps", "fixtures", "clusters", "reports", "rehearsal.toml", ".gitignore", ".github")
    }
    files = {name for name, text in tree(project.folder).items() if text}
    assert set(re.findall(r"^  (\S+)$", ran.stdout, re.MULTILINE)) == files
    assert re.search(r"Next:\n  rehearse upgrade .*\n  rehearse run ", ran.stdout)
    assert not re.search(r"\| +kubernetes$", ran.stderr, re.MULTILINE)


def test_plain_pytest_takes_the_suites_features_and_not_a_saved_one(project):
    project.rehearse("init")
    assert_it_gets_as_far_as_a_cluster(project)
    assert (project.out / "upgrade.feature").exists()
    ran = plain_pytest(project, "--collect-only", "-q")
    assert ran.returncode == 0
    assert re.findall(r"(\S+)::", ran.stdout) == [
        "features/nightly/example.feature",
        "features/upgrade.feature",
    ]


def test_the_users_files_are_referred_to_and_nothing_of_them_is_copied(project):
    secret = make("Secret", "db", api_version="v1", stringData={"password": "hunter2"})
    web = placed("web", ["n1"], container={"env": [{"name": "TOKEN", "value": "hunter3"}]})
    dump = write(project.write('my "prod" %{x} é/dump.json', ""), [node("n1"), secret, *web])
    before = tree(project.folder)
    assert project.rehearse("init", dump).returncode == 0
    new = {name: text for name, text in tree(project.folder).items() if text and name not in before}
    assert [name for name, text in new.items() if "hunter" in text or str(project.folder) in text] == []
    assert settings(project) == {"paths": ['my "prod" %{x} é/dump.json'], "to": "next"}
    assert_it_gets_as_far_as_a_cluster(project)


def test_a_suite_in_the_root_of_a_repository_keeps_what_is_left_out_and_mapped(project):
    write(project.folder / "dump.json", [node("n1")])
    project.write("tests/broken.yaml", "apiVersion: v1\nkind: Pod")
    project.write("vendor/README", "")
    source = "https://me:hunter2@example.invalid/charts=vendor"
    assert project.rehearse("init", ".", "--exclude", "tests/*.yaml", "--source", source).returncode == 0
    assert settings(project) == {
        "paths": ["."],
        "to": "next",
        "exclude": ["tests/*.yaml", "clusters/example.yaml", "fixtures/example.yaml"],
        "source": {"https://example.invalid/charts": "vendor"},
    }
    assert_it_gets_as_far_as_a_cluster(project)
    feature = (project.out / "upgrade.feature").read_text()
    assert 'the path "../../tests/*.yaml" is excluded' in feature
    assert 'the source "https://example.invalid/charts" is in "../../vendor"' in feature
    options = read_settings(project.folder / "rehearsal.toml")
    assert options.excluded[0] == project.folder / "tests/*.yaml"
    assert list(options.local_sources.values()) == [project.folder / "vendor"]


def test_open_values_are_asked_for_and_then_kept(project):
    project.write("eks.yaml", TEMPLATE)
    asked = project.rehearse("init", "eks.yaml")
    assert (asked.returncode, "--var REGION=" in asked.stderr) == (2, True)
    values = ["--var", "REGION=eu-west-1", "--machine-type", "z9.huge=cpu=4,memory=8Gi"]
    assert project.rehearse("init", "eks.yaml", "--to", "1.31", *values).returncode == 0
    assert_it_gets_as_far_as_a_cluster(project)

    file = project.folder / "rehearsal.toml"
    file.write_text(re.sub(r"(?m)^# (?=\[\[|[\w-]+ = )", "", file.read_text()))
    options = read_settings(file)
    assert (options.to, options.orders, options.strict) == ("1.31", 4, True)
    assert options.supplied.variables == {"REGION": "eu-west-1"}
    assert (len(options.policy.rules), len(options.policy.accepted)) == (1, 2)


def test_a_terraform_plan_states_its_own_version(project):
    changes = {GROUP: {"actions": ["update"]}}
    before, after = cluster("1.30", group(version="1.30")), cluster("1.31", group(version="1.31"))
    project.write("plan.json", json.dumps(plan(before, after, changes)))
    assert project.rehearse("init", "plan.json").returncode == 0
    assert settings(project) == {"paths": ["plan.json"]}
    assert "When the Terraform is applied" in (project.folder / "features/upgrade.feature").read_text()
    assert_it_gets_as_far_as_a_cluster(project)


@pytest.mark.parametrize(
    ("arguments", "there", "told"),
    [
        ([], "steps/example.py", "init would overwrite steps/example.py"),
        ([], ".github/workflows/rehearsal.yml", "init would overwrite .github/workflows/rehearsal.yml"),
        # Found only once most files are written.
        ([], ".github", ".github: nothing was written: a file is in the way"),
        (["absent.yaml"], "notes", "absent.yaml"),
        (["notes.yaml"], "notes.yaml", "notes.yaml"),
        (["-"], "notes", "cannot read a pipe again"),
        (["dump.json", "--to", "1.29"], "notes", "cannot be downgraded"),
        (["--to", "soon"], "notes", "not a Kubernetes version"),
        (["--var", "a=b"], "notes", "but no files"),
        (["--ci", "jenkins"], "notes", "--ci takes github, gitlab or none"),
        (["--kubeconfig", "config"], "notes", "--kubeconfig needs --context"),
        (["--context", "prod", "--kubeconfig", "absent"], "notes", "absent"),
    ],
)
def test_what_is_refused_leaves_the_folder_as_it_was(project, arguments, there, told):
    write(project.folder / "dump.json", [node("n1")])
    project.write(there, "mine")
    before = tree(project.folder)
    ran = project.rehearse("init", *arguments)
    assert (ran.returncode, told in ran.stderr) == (2, True), ran.stderr
    assert tree(project.folder) == before


def test_a_link_that_leads_nowhere_is_not_written_through(project, tmp_path):
    (project.folder / "rehearsal.toml").symlink_to(tmp_path / "elsewhere")
    assert (project.rehearse("init").returncode, (tmp_path / "elsewhere").exists()) == (2, False)


def test_a_gitlab_repository_keeps_its_files_and_is_told_what_to_add(project):
    own = [project.write(name, "mine\n") for name in (".gitlab-ci.yml", ".gitignore")]
    ran = project.rehearse("init")
    assert [each.read_text() for each in own] == ["mine\n"] * 2
    assert "Add this to .gitlab-ci.yml:\n  include:\n    - local: .gitlab/rehearsal.yml\n" in ran.stdout
    assert (project.folder / ".gitlab/rehearsal.yml").is_file()
    assert not (project.folder / ".github").exists()


def test_a_folder_that_no_workflow_can_name_needs_ci_none(project, tmp_path):
    project.write(".git/HEAD", "")
    (project.folder / "${{ odd }}").mkdir()
    assert "pass --ci none" in project.rehearse("init", cwd="${{ odd }}").stderr
    outside = write(tmp_path / "dump.json", [node("n1")])
    ran = project.rehearse("init", outside, "--ci", "none", cwd="${{ odd }}")
    assert (ran.returncode, "outside the repository" in ran.stdout, "wheel" in ran.stdout) == (0, True, False)
    assert list(project.folder.rglob("*.yml")) == []


@pytest.mark.cluster
@pytest.mark.long
def test_a_live_clusters_suite_passes_under_each_command(real_project):
    project = real_project
    with Rehearsal(CASES / "all-is-well/cluster.yaml") as rehearsal:
        rehearsal.nodes()
        kubeconfig = rehearsal._engine._control_plane.kubeconfig
        context = json.loads(kubeconfig.read_text())["contexts"][0]["name"]
        ran = project.rehearse("init", "--context", context, "--kubeconfig", kubeconfig)
    assert ran.returncode == 0, ran.stderr
    assert settings(project) == {"paths": ["clusters/live.json"], "to": "next"}
    assert (project.rehearse("upgrade").returncode, project.result()["verdict"]) == (0, "safe")
    assert "2 scenarios passed" in project.rehearse("run").stdout
    assert "2 passed" in plain_pytest(project).stdout


@pytest.mark.cluster
@pytest.mark.long
def test_the_written_claims_can_fail(real_project):
    project = real_project
    project.rehearse("init", shutil.copy(CASES / "two-blockers/cluster.yaml", project.folder))
    example = project.folder / "features/nightly/example.feature"
    example.write_text(example.read_text().replace("at least 2 zones", "at least 4 zones"))
    ran = project.rehearse("run")
    assert (ran.returncode, "2 scenarios failed" in ran.stdout) == (1, True)
    assert "shop/web runs only in" in ran.stdout
    assert "the upgrade is blocked" in ran.stdout
