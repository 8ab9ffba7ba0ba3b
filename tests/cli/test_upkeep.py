"""`rehearse doctor`, `clean` and `image build`."""

import tempfile

import pytest
from kind.paper_docker import PaperDocker

from kube_rehearsal.cli.image import build_for
from kube_rehearsal.engines.kind.host.docker import CLUSTER_LABEL, FOLDER_LABEL, IMAGE_LABEL, KIND_LABEL
from kube_rehearsal.engines.kind.host.workspace import LOCK, Workspace
from kube_rehearsal.model.version import Version

LEFT = "kube-rehearsal-0a1b2c"
OURS = {IMAGE_LABEL: "1"}


@pytest.fixture
def docker(project, tmp_path, monkeypatch):
    (tmp_path / "tmp").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "tmp"))
    project.environment.update(PATH=str(tmp_path / "bin"), TMPDIR=str(tmp_path / "tmp"))
    return PaperDocker.install(tmp_path / "bin", monkeypatch)


def furnish(docker, name, folder):
    docker.add("container", f"{name}-control-plane", {KIND_LABEL: name, **OURS})
    docker.add("container", f"{name}-worker", {CLUSTER_LABEL: name})
    docker.add("volume", f"{name}-zone", {CLUSTER_LABEL: name})
    docker.add("network", name, {CLUSTER_LABEL: name, FOLDER_LABEL: str(folder)})


def folder_at(path, lock=LEFT):
    path.mkdir()
    (path / LOCK).write_text(lock)
    return path


@pytest.mark.parametrize("command", [["doctor"], ["clean"], ["image", "build", "1.31"]], ids=" ".join)
def test_without_docker_it_says_what_to_do(project, command):
    ran = project.rehearse(*command)
    assert ran.returncode == 3
    assert "no docker command" in ran.stdout + ran.stderr
    assert "--engine embedded" in ran.stdout + ran.stderr


def test_doctor_passes_with_warnings_and_changes_nothing(project, docker, tmp_path):
    furnish(docker, LEFT, "/gone")
    ran = project.rehearse("doctor")
    assert ran.returncode == 0
    assert f"warning leftovers kept or left behind: {LEFT}" in " ".join(ran.stdout.split())
    assert "The embedded engine needs no Docker" in ran.stdout
    assert (len(docker.names()), (tmp_path / "cache").exists()) == (4, False)


def test_doctor_finds_a_cache_that_cannot_be_written(project, docker):
    project.environment["KUBE_REHEARSAL_CACHE"] = str(project.write("a-file", ""))
    ran = project.rehearse("doctor")
    assert (ran.returncode, "problem  cache" in ran.stdout) == (3, True)


def test_clean_removes_ours_and_nothing_else(project, docker, tmp_path):
    docker.add("container", "users-kind-node", {KIND_LABEL: "kube-rehearsal-abcdef"})
    docker.add("container", "users-node-of-the-same-name", {KIND_LABEL: LEFT})
    docker.add("container", "users-node-from-our-image", {KIND_LABEL: "kube-rehearsal-mine", **OURS})
    docker.add("container", "users-container-from-our-image", OURS)
    docker.add("volume", "kube-rehearsal-notes", {})
    docker.add("image", "users/built-on-ours:1", OURS)
    docker.add("image", "kube-rehearsal/users:1", {})
    others = docker.names()
    docker.add("image", "kube-rehearsal/base:v1.30.3", OURS)
    folder = folder_at(tmp_path / f"{LEFT}-x")
    furnish(docker, LEFT, folder)
    everything, parts = docker.names(), f"{LEFT}: 2 containers, 1 volume, 1 network and {folder}"

    assert project.rehearse("clean", "--dry-run", "--images").stdout.splitlines() == [
        f"Would remove {parts}",
        "Would remove the image kube-rehearsal/base:v1.30.3",
    ]
    assert (docker.names(), folder.exists()) == (everything, True)
    assert project.rehearse("clean").stdout == f"Removed {parts}\n"
    assert project.rehearse("clean", "--images").stdout == "Removed the image kube-rehearsal/base:v1.30.3\n"
    assert (docker.names(), folder.exists()) == (others, False)
    ran = project.rehearse("clean", "--images")
    assert (ran.returncode, ran.stdout) == (0, "Nothing to remove.\n")


def test_clean_leaves_a_running_rehearsal_and_removes_it_once_kept(project, docker):
    workspace = Workspace()
    (workspace.folder / "kubeconfig").touch()
    furnish(docker, workspace.name, workspace.folder)
    docker.add("image", "kube-rehearsal/base:v1.30.3", OURS)
    try:
        ran = project.rehearse("clean", "--images")
        assert f"Left {workspace.name}: the rehearsal is running." in ran.stdout
        assert (ran.returncode, len(docker.names())) == (0, 5)
    finally:
        workspace.close(keep=True)
    assert project.rehearse("clean", "--images").returncode == 0
    assert (docker.names(), workspace.folder.exists()) == ([], False)


@pytest.mark.parametrize("flaw", ["name", "lock", "link"])
def test_clean_deletes_no_folder_on_a_labels_word(project, docker, tmp_path, flaw):
    named = folder_at(
        tmp_path / ("documents" if flaw == "name" else f"{LEFT}-x"), "mine" if flaw == "lock" else LEFT
    )
    if flaw == "link":
        (tmp_path / f"{LEFT}-link").symlink_to(named)
    furnish(docker, LEFT, tmp_path / f"{LEFT}-link" if flaw == "link" else named)
    assert project.rehearse("clean").stdout == f"Removed {LEFT}: 2 containers, 1 volume and 1 network\n"
    assert (named / LOCK).exists()


def test_clean_takes_a_stray_folder_but_not_that_of_a_cluster_kept_elsewhere(project, docker, tmp_path):
    stray = folder_at(tmp_path / f"tmp/{LEFT}-x")
    kept = folder_at(tmp_path / "tmp/kube-rehearsal-ffffff-x", "kube-rehearsal-ffffff")
    (kept / "kubeconfig").touch()
    assert project.rehearse("clean").stdout == f"Removed {LEFT}: {stray}\n"
    assert list((tmp_path / "tmp").iterdir()) == [kept]


def test_clean_goes_on_after_a_failure(project, docker):
    docker.add("image", "kube-rehearsal/a:1", OURS, stuck=True)
    docker.add("image", "kube-rehearsal/b:1", OURS)
    ran = project.rehearse("clean", "--images")
    assert (ran.returncode, docker.names()) == (3, ["kube-rehearsal/a:1"])
    assert "is in use" in ran.stderr


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        (["latest"], "is not a Kubernetes version"),
        (["1.31", "--fetch-only", "--save", "a.tar"], "nothing to --save"),
        (["1.31", "--save", "nowhere/a.tar"], "cannot be written"),
        (["1.31", "--save", "."], "cannot be written"),
    ],
)
def test_image_build_refuses_before_it_starts(project, arguments, said):
    ran = project.rehearse("image", "build", *arguments)
    assert (ran.returncode, said in ran.stderr) == (2, True)


def test_fetching_needs_no_docker(monkeypatch):
    asked = []
    monkeypatch.setenv("PATH", "")
    monkeypatch.setattr(
        "kube_rehearsal.engines.kind.images.build.build_images",
        lambda versions, _progress, **options: asked.append((versions, options)) or [],
    )
    build_for(["1.30", "v1.31.4", "1.30"], save=None, fetch_only=True)
    assert asked == [([Version(30), Version(31, 4)], {"save": None, "fetch_only": True})]
