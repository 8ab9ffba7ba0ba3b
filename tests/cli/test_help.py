import re

import pytest

from kube_rehearsal.steps import PHRASES


def test_help_loads_no_kubernetes_client(project):
    project.environment["PYTHONPROFILEIMPORTTIME"] = "1"
    ran = project.rehearse("upgrade", "--help")
    assert (ran.returncode, "--new-groups" in ran.stdout) == (0, True)
    assert set(re.findall(r"\| +(typer|kubernetes|pytest)$", ran.stderr, re.MULTILINE)) == {"typer"}
    assert not project.out.exists()


@pytest.mark.parametrize("text", ["nodes: [", "apiVersion: v1\nkind: Node\nmetadata: {}"])
def test_refusing_bad_input_loads_no_kubernetes_client_and_starts_nothing(project, text):
    project.environment["PYTHONPROFILEIMPORTTIME"] = "1"
    ran = project.rehearse("upgrade", project.write("cluster.yaml", text).name, "--to", "1.31")
    assert (ran.returncode, "error: cluster.yaml:" in ran.stderr, project.witness.exists()) == (
        2,
        True,
        False,
    )
    assert set(re.findall(r"\| +(typer|kubernetes|pytest)$", ran.stderr, re.MULTILINE)) == {"typer"}


def test_version(project):
    assert re.fullmatch(r"kube-rehearsal \d+\.\d+\S*\n", project.rehearse("--version").stdout)


def test_no_command_is_bad_usage(project):
    assert project.rehearse().returncode == 2


def test_steps_lists_every_example_with_its_meaning(project):
    ran = project.rehearse("steps")
    assert ran.returncode == 0
    for phrase in PHRASES:
        assert f"{phrase.keyword} {phrase.example}" in ran.stdout.splitlines()
        assert phrase.meaning in " ".join(ran.stdout.split())
