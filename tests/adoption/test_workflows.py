"""The workflows that init writes, and the project's own."""

import json
import os
import re
import shutil
import subprocess
import sys
import sysconfig
import zipfile
from pathlib import Path

import pytest
import yaml
from adoption.runners import Runner
from adoption.shell import ROOT, bash

from kube_rehearsal.binaries import conda_forge
from kube_rehearsal.binaries.cache import cache_folder, cached
from kube_rehearsal.scaffold.workflows import Workflow
from support.objects import node, placed, write

HISTORY = "reports/out/allure-history.jsonl"
RESULTS = {f"reports/out/{each}" for each in ("summary.md", "result.json", "junit.xml", "features/junit.xml")}
REPORTS = {"reports/out/report.html", "reports/out/features/report.html"}
OWN = ROOT / ".github/workflows"


def linter(name):
    entry = cached(name, lambda folder: conda_forge.install(name, folder, cache_folder() / name))
    return entry / "bin" / name


def passes(*command, text=None):
    ran = subprocess.run(command, input=text, capture_output=True, text=True)
    assert ran.returncode == 0, ran.stdout + ran.stderr


@pytest.fixture(scope="session")
def wheel(clone, tmp_path_factory):
    folder = tmp_path_factory.mktemp("wheel")
    script = f"python3 -m venv .venv && .venv/bin/pip wheel --no-deps --wheel-dir ci {clone}"
    assert (ran := bash(script, folder, os.environ)).returncode == 0, ran.stdout
    [built] = folder.glob("ci/*.whl")
    return built


@pytest.fixture
def nightly(wheel, tmp_path):
    """Runs init in a folder of a project, and returns the runner and what plays one night on it."""

    def prepare(project, system, *arguments, folder="."):
        (project.folder / ".git").mkdir()
        (project.folder / folder / "ci").mkdir(parents=True)
        shutil.copy(wheel, project.folder / folder / "ci")
        assert project.rehearse("init", "--ci", system, *arguments, cwd=folder).returncode == 0
        # The wheel is installed for real. Its dependencies are lent, which saves a minute.
        lent = {"PIP_NO_DEPS": "1", "PIP_IGNORE_INSTALLED": "1", "PYTHONPATH": sysconfig.get_path("purelib")}
        environment = project.environment | lent | {"PATH": os.environ["PATH"]}
        cache_folder().mkdir(parents=True, exist_ok=True)
        runner = Runner(project.folder, tmp_path, environment, cache_folder().parent)
        if system == "gitlab":
            return runner, runner.gitlab
        [file] = project.folder.glob(".github/workflows/*")
        return runner, lambda: runner.github(file, "rehearse")

    return prepare


def written(system, folder):
    suite = Path(folder)
    return Workflow(system, suite, suite).text(snapshot=suite / "live.json" if folder != "." else None)


@pytest.mark.parametrize("folder", [".", "ops/upgrades"])
def test_the_written_workflow_passes_actionlint(folder):
    passes(linter("actionlint"), "-shellcheck", linter("shellcheck"), "-", text=written("github", folder))


def test_the_projects_workflows_pass_actionlint():
    assert {each.name for each in OWN.iterdir()} == {"nightly.yml", "tests.yml"}
    passes(linter("actionlint"), "-shellcheck", linter("shellcheck"), *OWN.iterdir())


def test_actionlint_does_check_the_scripts():
    unquoted = written("github", ".").replace('"$GITHUB_PATH"', "$GITHUB_PATH")
    with pytest.raises(AssertionError, match="SC2086"):
        passes(linter("actionlint"), "-shellcheck", linter("shellcheck"), "-", text=unquoted)


@pytest.mark.parametrize("folder", [".", "ops/upgrades"])
def test_gitlabs_files_pass_its_schema_and_shellcheck(tmp_path, folder):
    text, check = written("gitlab", folder), (sys.executable, "-m", "check_jsonschema")
    files = {
        "job.yml": text,
        "top.yml": Workflow("gitlab", tmp_path, tmp_path).inclusion,
        "bad.yml": text.replace("expire_in", "expires"),
    }
    for name, each in files.items():
        (tmp_path / name).write_text(each)
    passes(*check, "--builtin-schema", "vendor.gitlab-ci", tmp_path / "job.yml", tmp_path / "top.yml")
    with pytest.raises(AssertionError, match="expires"):
        passes(*check, "--builtin-schema", "vendor.gitlab-ci", tmp_path / "bad.yml")
    [job] = yaml.safe_load(text).values()
    script = "\n".join(["set -e", *job["before_script"], *job["script"], ""])
    passes(linter("shellcheck"), "--shell=sh", "-", text=script)


def test_no_workflow_may_write_or_leaves_its_token_behind():
    for text in (written("github", "."), *(each.read_text() for each in OWN.iterdir())):
        workflow = yaml.safe_load(text)
        assert workflow["permissions"] == {"contents": "read"}
        for job in workflow["jobs"].values():
            assert "permissions" not in job
            assert job["steps"][0]["with"] == {"persist-credentials": False}


def test_the_wheel_holds_every_module_and_template(wheel):
    sources = [each for end in ("*.py", "*.in") for each in (ROOT / "src").rglob(end)]
    with zipfile.ZipFile(wheel) as archive:
        assert {str(each.relative_to(ROOT / "src")) for each in sources} - set(archive.namelist()) == set()


@pytest.mark.parametrize(("system", "folder"), [("github", "ops/upgrades"), ("gitlab", ".")])
def test_a_night_that_cannot_be_judged_fails_and_keeps_only_the_reports(project, nightly, system, folder):
    runner, play = nightly(project, system, folder=folder)
    for name in ("fixed/secret.yaml", "snapshot.json"):
        project.write(f"{folder}/reports/out/{name}", "hunter2")
    night = play()
    assert (night.failed, project.witness.exists()) == (True, True), night.log
    assert night.summary == (runner.work / folder / "reports/out/summary.md").read_text()
    assert {os.path.relpath(each, folder) for each in night.artifact} - REPORTS == RESULTS
    assert any("programs" in key for key in runner.cache)


def test_a_night_without_the_wheel_says_how_to_make_it(project, nightly):
    _, play = nightly(project, "github")
    shutil.rmtree(project.folder / "ci")
    night = play()
    assert (night.failed, "pip wheel --no-deps" in night.log) == (True, True)
    assert night.summary == "The upgrade was not rehearsed. The log says why.\n"


@pytest.mark.cluster
@pytest.mark.long
@pytest.mark.parametrize("system", ["github", "gitlab"])
def test_a_failing_night_and_then_a_passing_one_share_their_history(real_project, nightly, system):
    write(real_project.folder / "dump.json", [node("n1"), node("n2"), *placed("mailer", ["n1"])])
    runner, play = nightly(real_project, system, "dump.json")
    first = play()
    assert (first.failed, first.artifact) == (True, RESULTS | REPORTS), first.log
    assert "mailer" in first.summary
    assert "1 scenario passed" in first.log
    with (real_project.folder / "rehearsal.toml").open("a") as file:
        file.write('[[accept]]\nworkload = "mailer"\neffect = "outage"\nreason = "Mail can wait."\n')
    second = play()
    assert (second.failed, second.artifact) == (False, RESULTS | REPORTS), second.log
    assert len((runner.work / HISTORY).read_text().splitlines()) == 2


@pytest.mark.cluster
@pytest.mark.long
def test_the_projects_nightly_rehearses_the_newest_three_minors(clone, tmp_path):
    repository = shutil.copytree(clone, tmp_path / "repository", ignore=shutil.ignore_patterns("build"))
    shutil.copytree(ROOT / ".ci", repository / ".ci")
    for name in ("dev.py", "uv.lock"):
        shutil.copy(ROOT / name, repository)
    runner = Runner(repository, tmp_path, dict(os.environ), cache_folder().parent)
    found = runner.github(OWN / "nightly.yml", "minors")
    assert not found.failed, found.log
    upgrades = json.loads(found.outputs["upgrades"])
    minors = [int(re.fullmatch(r"1\.(\d+)", each["to"])[1]) for each in upgrades]
    assert minors == list(range(minors[0], minors[0] + 3))
    assert minors[-1] >= 34
    for upgrade in upgrades:
        matrix = {"matrix.engine": "embedded"} | {f"matrix.upgrade.{key}": it for key, it in upgrade.items()}
        night = runner.github(OWN / "nightly.yml", "rehearse", matrix)
        assert not night.failed, night.log
        assert upgrade["to"] in night.summary
        assert "reports/out/report.html" in night.artifact
