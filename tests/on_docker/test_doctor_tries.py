"""`rehearse doctor --try` tells a machine that will do from one that will not."""

import subprocess
import sys

import pytest

pytestmark = [pytest.mark.docker, pytest.mark.timeout(900), pytest.mark.usefixtures("unchanged_host")]


def doctor(*arguments):
    command = [sys.executable, "-m", "kube_rehearsal", "doctor", "--try", *arguments]
    return subprocess.run(command, capture_output=True, text=True)


def test_the_smallest_cluster_is_upgraded():
    ran = doctor()
    print(ran.stdout)
    assert ran.returncode == 0, ran.stderr
    assert "ok       upgrade       a cluster started on 1.33, and reached 1.34, in " in ran.stdout


def test_a_version_without_an_image_is_a_problem(monkeypatch):
    monkeypatch.setenv("KUBE_REHEARSAL_REGISTRY_URL", "off")
    ran = doctor("--from=1.36")
    assert ran.returncode == 3, ran.stdout + ran.stderr
    assert "rehearse image build 1.36" in ran.stdout
