"""The workflows that init writes, and the project's own."""

import json
import os
import re
import shutil
import subprocess
import sys
import sysconfig
import threading
import zipfile
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler
from pathlib import Path

import pytest
import yaml
from adoption.runners import Runner
from adoption.shell import ROOT, bash

from kube_rehearsal.binaries import conda_forge
from kube_rehearsal.binaries.cache import cache_folder, cached
from kube_rehearsal.model.errors import InputError
from kube_rehearsal.scaffold.workflows import Workflow, workflow_for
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


@pytest.fixture
def release_site(tmp_path):
    """The environment in which Kubernetes' release site is the folder site/, served on loopback."""
    (site := tmp_path / "site").mkdir()
    with HTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=site)) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}"
        yield {**os.environ, "KUBE_REHEARSAL_KUBERNETES_URL": url, "no_proxy": "127.0.0.1"}
        server.shutdown()


def written(system, folder):
    suite = Path(folder)
    kind = {"has_kind_job": True, "focus": ("shop/web", "shop/orders-db")} if folder != "." else {}
    return Workflow(system, suite, suite, **kind).text(
        snapshot=suite / "live.json" if folder != "." else None
    )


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
    jobs = list(yaml.safe_load(text).values())
    for job in jobs:
        script = "\n".join(["set -e", *jobs[0]["before_script"], *job["script"], ""])
        passes(linter("shellcheck"), "--shell=sh", "-", text=script)


@pytest.mark.parametrize(("system", "file"), [("github", ".github/workflows"), ("gitlab", ".gitlab")])
def test_the_kind_job_asks_the_doctor_first_and_alone_has_the_focus(project, system, file):
    assert project.rehearse("init", "--ci", system, "--kind-focus", "web").returncode == 0
    text = (project.folder / file / "rehearsal.yml").read_text()
    assert re.findall(r"(?m)(?:run:|-) rehearse (doctor|upgrade.*?)(?: --out.*)?$", text) == [
        "upgrade",
        "doctor",
        "upgrade --engine kind --focus web",
    ]
    assert "focus" not in (project.folder / "rehearsal.toml").read_text()
    assert "--engine kind" not in written(system, ".")


@pytest.mark.parametrize(
    ("system", "focus", "cause"), [("none", "web", "no workflow"), ("github", "a: b", "such as shop/web")]
)
def test_a_kind_job_that_cannot_be_written_is_refused(system, focus, cause):
    with pytest.raises(InputError, match=cause):
        workflow_for(system, focus=(focus,))


def test_no_workflow_may_write_or_leaves_its_token_behind():
    for text in (written("github", "ops"), *(each.read_text() for each in OWN.iterdir())):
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


@pytest.mark.parametrize(
    ("stable", "status", "printed"),
    [
        ("v1.37.2\n", 0, json.dumps([{"from": f"1.{to - 1}", "to": f"1.{to}"} for to in (35, 36, 37)])),
        ("<html>", 1, "does not name a release"),
        (None, 1, "has no stable.txt"),
    ],
)
def test_the_newest_minors_are_those_of_the_stable_channel(release_site, tmp_path, stable, status, printed):
    if stable:
        (tmp_path / "site/stable.txt").write_text(stable)
    ran = bash(f"{sys.executable} .ci/newest_minors.py", ROOT, release_site)
    assert (ran.returncode, printed in ran.stdout, "Traceback" in ran.stdout) == (status, True, False)


@pytest.mark.cluster
@pytest.mark.long
@pytest.mark.timeout(1200)
def test_the_projects_nightly_rehearses_the_newest_three_minors(clone, release_site, tmp_path):
    (tmp_path / "site/stable.txt").write_text("v1.34.3\n")
    repository = shutil.copytree(clone, tmp_path / "repository", ignore=shutil.ignore_patterns("build"))
    shutil.copytree(ROOT / ".ci", repository / ".ci")
    for name in ("dev.py", "uv.lock"):
        shutil.copy(ROOT / name, repository)
    runner = Runner(repository, tmp_path, release_site, cache_folder().parent)
    found = runner.github(OWN / "nightly.yml", "minors")
    assert not found.failed, found.log
    upgrades = json.loads(found.outputs["upgrades"])
    minors = [int(re.fullmatch(r"1\.(\d+)", each["to"])[1]) for each in upgrades]
    assert minors == [32, 33, 34]
    for upgrade in upgrades:
        matrix = {"matrix.engine": "embedded"} | {f"matrix.upgrade.{key}": it for key, it in upgrade.items()}
        night = runner.github(OWN / "nightly.yml", "rehearse", matrix)
        assert not night.failed, night.log
        assert upgrade["to"] in night.summary
        assert "reports/out/report.html" in night.artifact
