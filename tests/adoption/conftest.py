import shutil

import pytest
from adoption.shell import ROOT
from cli.command import Project
from cli.conftest import project  # noqa: F401 - its programs fail as they start


@pytest.fixture
def real_project(tmp_path):
    return Project(tmp_path / "project")


@pytest.fixture(scope="session")
def clone(tmp_path_factory):
    """Only what .dockerignore lets through, so that this is shown to be enough for a wheel."""
    folder = tmp_path_factory.mktemp("clone") / "kube-rehearsal"
    folder.mkdir()
    ignored = shutil.ignore_patterns("out", "node_modules", "__pycache__", "*.egg-info")
    for line in (ROOT / ".dockerignore").read_text().splitlines():
        if line.startswith("!") and (source := ROOT / line[1:]).is_dir():
            shutil.copytree(source, folder / source.name, ignore=ignored)
        elif line.startswith("!"):
            shutil.copy(source, folder)
    return folder
