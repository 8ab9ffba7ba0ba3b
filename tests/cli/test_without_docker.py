"""`rehearse upgrade --engine kind` with no docker command on the PATH."""

import pytest

from support.objects import node, placed, write


@pytest.fixture
def scratch(tmp_path):
    (folder := tmp_path / "scratch").mkdir()
    return folder


@pytest.fixture
def ran(project, scratch):
    write(project.folder / "dump.json", [node("n1"), *placed("web", ["n1"])])
    project.environment.update(PATH=str(scratch), TMPDIR=str(scratch))
    return project.rehearse("upgrade", "dump.json", "--to", "1.31", "--engine", "kind", "--keep")


def test_it_ends_with_status_3_and_leaves_no_folder_even_with_keep(project, scratch, ran):
    assert (ran.returncode, project.result()["verdict"]) == (3, "unknown")
    assert "KUBECONFIG" not in ran.stdout
    assert list(scratch.iterdir()) == []
    assert not project.witness.exists()


def test_it_says_what_is_missing_and_what_to_do(ran):
    said = " ".join((ran.stdout + ran.stderr).split())
    assert "there is no docker command on the PATH" in said
    assert "use --engine embedded" in said
