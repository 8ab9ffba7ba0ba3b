import pytest
from cli.command import Project

_PROGRAM = """#!/bin/sh
[ "$1" = --version ] && echo "Version v{version}" && exit 0
echo started > '{witness}'
echo "Error: out of luck" >&2
exit 1
"""


@pytest.fixture
def project(tmp_path):
    """Its programs tell their version and otherwise fail, and it has no way to an Allure generator."""
    project = Project(tmp_path / "project")
    for version in ("1.30.3", "1.31.4", "1.33.4", "1.34.3"):
        (folder := tmp_path / "programs" / version).mkdir(parents=True)
        for name in ("etcd", "kube-apiserver", "kube-controller-manager", "kube-scheduler"):
            stated = "3.5.21" if name == "etcd" else version
            (folder / name).write_text(_PROGRAM.format(version=stated, witness=project.witness))
            (folder / name).chmod(0o755)
    project.environment.update(
        KUBE_REHEARSAL_PROGRAMS=str(tmp_path / "programs"),
        KUBE_REHEARSAL_CACHE=str(tmp_path / "cache"),
        KUBE_REHEARSAL_CONDA_FORGE_URL="off",
        PATH="",
    )
    return project
