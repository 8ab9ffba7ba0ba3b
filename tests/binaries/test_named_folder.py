import pytest
from binaries.publisher import script

from kube_rehearsal.binaries.control_plane import control_plane_binaries
from kube_rehearsal.binaries.versions import SERVERS
from kube_rehearsal.model.errors import InputError
from kube_rehearsal.model.progress import Progress
from kube_rehearsal.model.version import Version


def put(folder, names, says):
    folder.mkdir(parents=True, exist_ok=True)
    for name in names:
        (folder / name).write_bytes(script(says))
        (folder / name).chmod(0o755)


@pytest.fixture
def folder(tmp_path):
    root = tmp_path / "programs"
    put(root, ["etcd"], "etcd Version: 3.5.16")
    put(root / "old", SERVERS, "Kubernetes v1.30.3")
    put(root / "1.31" / "bin", SERVERS, "Kubernetes v1.30.10-eks-a737599")
    put(root / "new" / "kubernetes" / "server" / "bin", SERVERS, "Kubernetes v1.31.4")
    return root


@pytest.mark.parametrize(
    ("wanted", "found", "place"),
    [
        ("1.30", "1.30.10", "1.31/bin"),
        ("1.30.3", "1.30.3", "old"),
        ("1.31", "1.31.4", "new/kubernetes/server/bin"),
    ],
)
def test_programs_are_chosen_by_the_version_that_they_state(folder, wanted, found, place):
    programs = control_plane_binaries(Version.parse(wanted), Progress(), folder)
    assert (str(programs.version), programs.scheduler) == (found, folder / place / "kube-scheduler")
    assert programs.etcd == folder / "etcd"


def test_the_variable_names_a_folder_and_the_argument_wins(folder, monkeypatch):
    put(folder / "old", ["etcd"], "etcd Version: 3.5.16")
    monkeypatch.setenv("KUBE_REHEARSAL_PROGRAMS", str(folder / "old"))
    assert control_plane_binaries(Version(30), Progress()).etcd == folder / "old" / "etcd"
    assert control_plane_binaries(Version(30), Progress(), folder).version == Version(30, 10)


def test_a_missing_version_lists_what_is_there_and_fetches_nothing(folder, publisher):
    publisher.conda("kubernetes-server", "1.32.0")
    with pytest.raises(InputError, match=r"no Kubernetes 1\.32 here, only 1\.30\.3, 1\.30\.10, 1\.31\.4"):
        control_plane_binaries(Version(32), Progress(), folder)
    assert publisher.requests == []


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda root: root.rename(root.with_name("gone")), "does not exist"),
        (lambda root: (root / "etcd").unlink(), "there is no etcd"),
        (lambda root: put(root, ["etcd"], "hello"), "etcd --version gave no version: hello"),
        (lambda root: (root / "old/kube-scheduler").unlink(), "kube-scheduler cannot be run: No such file"),
        (lambda root: (root / "old/kube-apiserver").chmod(0o644), "kube-apiserver cannot be run: Permission"),
        (lambda root: put(root / "old", ["kube-scheduler"], "v1.29.0"), r"is 1\.29\.0, not 1\.30\.3"),
    ],
)
def test_a_bad_folder_is_an_input_error(folder, spoil, message):
    spoil(folder)
    with pytest.raises(InputError, match=message):
        control_plane_binaries(Version(30, 3), Progress(), folder)
