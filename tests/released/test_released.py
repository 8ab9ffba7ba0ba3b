"""What users wrote and stored with a release keeps working. Each folder here is as that release left it."""

import json
import shutil
import subprocess
import sys
from dataclasses import fields
from pathlib import Path

import pytest
from cli.command import Project

from kube_rehearsal.history.event_lines import EVENT_TYPES

HERE = Path(__file__).parent


@pytest.fixture(params=sorted(each.parent.name for each in HERE.glob("*/program.py")))
def project(request, tmp_path):
    return Project(shutil.copytree(HERE / request.param, tmp_path / "project"))


def result_in(folder):
    return json.loads((folder / "result.json").read_text())


def found(result):
    return [(each["effect"], each["workload"]) for each in result["findings"]]


def is_within(old, new):
    """A later release may add keys."""
    if isinstance(old, dict):
        return all(is_within(value, new[key]) for key, value in old.items())
    if isinstance(old, list):
        return len(old) == len(new) and all(map(is_within, old, new))
    return old == new


def test_every_stored_event_keeps_its_name_and_its_fields():
    """Add a new event or field to events.json. One that is listed there can never be renamed or removed."""
    today = {name: [each.name for each in fields(event)] for name, event in EVENT_TYPES.items()}
    assert today == json.loads((HERE / "events.json").read_text())


def test_a_stored_history_gives_its_result_whole(project):
    before = result_in(night := project.folder / "last-night")
    (night / "result.json").unlink()
    assert project.rehearse("report", night).returncode == 0
    assert is_within(before, result_in(night))


def test_stored_shards_merge(project):
    assert project.rehearse("merge", "shards/1", "shards/2", "--out", "merged").returncode == 0
    merged = result_in(project.folder / "merged")
    assert (found(merged), merged["gate"]["outcome"]) == ([("outage", "shop/mailer")], "passed")


@pytest.mark.cluster
@pytest.mark.parametrize(
    ("command", "status", "shown"),
    [
        ("upgrade --baseline last-night/result.json --out last-night", 0, "The gate passes"),
        ("run features/nightly", 0, "2 scenarios passed"),
        ("run last-night/upgrade.feature", 1, "shop/mailer"),
        ("upgrade snapshot.json --no-config --to 1.32", 1, "blocked shop/gateway"),
    ],
)
def test_a_command_on_stored_files(project, command, status, shown):
    ran = project.rehearse(*command.split())
    assert (ran.returncode, shown in ran.stdout) == (status, True), ran.stdout + ran.stderr


@pytest.mark.cluster
def test_a_program_that_follows_the_docs(project):
    ran = subprocess.run([sys.executable, "program.py"], cwd=project.folder, capture_output=True, text=True)
    assert ran.returncode == 0, ran.stderr
