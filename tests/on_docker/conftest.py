"""The kind suite. Without Docker it fails; it never skips."""

import tempfile

import pytest
from on_docker.host import everything

from kube_rehearsal import RehearsalError
from kube_rehearsal.engines.kind.host.capacity import read_docker_host


@pytest.fixture(scope="session", autouse=True)
def docker_engine():
    try:
        read_docker_host()
    except RehearsalError as error:
        pytest.exit(f"{error}\nAs root on Debian, `tox -e kind-sealed` starts an engine of its own.", 1)


@pytest.fixture(scope="session", autouse=True)
def own_temporary_folder():
    """So that the folders of other rehearsals on this machine are not taken for ours."""
    with tempfile.TemporaryDirectory() as folder, pytest.MonkeyPatch.context() as patch:
        patch.setenv("TMPDIR", folder)
        patch.setattr(tempfile, "tempdir", folder)
        yield


@pytest.fixture(scope="module")
def unchanged_host():
    before = everything()
    yield
    assert everything() == before
