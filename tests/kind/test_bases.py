"""The choice of a node image. crane asks a registry on loopback, and a list of names stands for Docker."""

import io
import tarfile

import pytest

from kube_rehearsal.engines.kind.host.docker import DockerError
from kube_rehearsal.engines.kind.images import bases, registry
from kube_rehearsal.engines.kind.images.archives import unpack_whole
from kube_rehearsal.engines.kind.images.node_images import Images
from kube_rehearsal.model.errors import EngineError, InputError
from kube_rehearsal.model.progress import Progress
from kube_rehearsal.model.version import Version
from support.registries import scripted_registry

VARIABLE = "KUBE_REHEARSAL_REGISTRY_URL"
TAGS = ["latest", "v1.33.1", "v1.33.7", "v1.33.11", "v1.35.0", "v1.36.1", "v1.37.0-rc.1"]
BUILT = "kube-rehearsal/base:v1.33.4"


@pytest.fixture
def held(monkeypatch):
    names = []

    def docker(verb, *arguments, **_):
        if verb == "images":
            return "\n".join(it.rpartition(":")[2] for it in names if it.startswith(f"{arguments[-1]}:"))
        if arguments[-1].endswith(":v1.33.11"):
            raise DockerError("`docker pull` failed")
        names.append(arguments[-1])
        return ""

    monkeypatch.setattr(bases, "docker", docker)
    monkeypatch.setattr(registry, "docker", docker)
    return names


@pytest.fixture(autouse=True)
def mirror(monkeypatch, tmp_path):
    with scripted_registry(body={"tags": TAGS}) as (address, paths):
        monkeypatch.setenv(VARIABLE, f"http://{address}/hub/")
        monkeypatch.setenv("DOCKER_CONFIG", str(tmp_path))
        yield address, paths


def base(version):
    return bases.base_for(Version.parse(version), Progress())


@pytest.mark.parametrize(
    ("wanted", "taken"), [("1.33", 11), ("1.33.7", 7), ("1.33.2", 1), ("1.33.4", 7), ("1.33.30", 11)]
)
def test_the_nearest_patch_is_taken_and_of_two_the_newer(wanted, taken):
    assert bases.nearest_patch(Version.parse(wanted), registry.releases_among(TAGS)) == Version(33, taken)


def test_a_minor_is_pulled_from_the_mirror_once_and_by_a_tag_that_exists(held, mirror):
    address, paths = mirror
    assert base("1.36") == base("1.36") == bases.Base(Version(36, 1), "kindest/node:v1.36.1")
    assert held == [f"{address}/hub/kindest/node:v1.36.1", "kindest/node:v1.36.1"]
    assert sum(each.startswith("/v2/hub/kindest/node/tags/list") for each in paths) == 1


@pytest.mark.parametrize(
    ("wanted", "name"), [("1.33.3", BUILT), ("1.33.7", "kindest/node:v1.33.7"), ("1.33.11", BUILT)]
)
def test_an_image_at_hand_serves_if_it_is_nearest_or_the_pull_fails(held, wanted, name):
    held.append(BUILT)
    assert base(wanted).name == name


def test_a_minor_without_a_released_image_is_told_which_have_one(held):
    with pytest.raises(InputError, match=r"no image of 1\.37, only of 1\.36, 1\.35 and 1\.33\."):
        base("1.37.0")


def test_a_registry_that_refuses_fails_only_a_minor_that_is_not_at_hand(held, monkeypatch):
    held.append(BUILT)
    with scripted_registry(403) as (address, _):
        monkeypatch.setenv(VARIABLE, address)
        assert base("1.33.7").name == BUILT
        with pytest.raises(EngineError, match=r"(?s)could not be listed.*403.*rehearse image build 1\.35"):
            base("1.35")


def test_each_other_patch_is_remarked_on_once_and_off_asks_nobody(held, mirror, monkeypatch):
    monkeypatch.setenv(VARIABLE, "off")
    monkeypatch.setattr(Images, "_node_image", lambda *_: "image")
    monkeypatch.setattr(Images, "_extract", lambda *_: "folder")
    held += [BUILT, "kindest/node:v1.32.5"]
    remarks = []
    images = Images(Progress(), remarks.append)
    assert images.obtain(Version(33)) == images.obtain(Version(33, 4)) == images.nearest(Version(33, 4))
    assert remarks == []
    images.obtain(Version(33, 7))
    for version in (Version(33, 7), Version(33, 2), Version(33, 2), Version(32, 9)):
        images.nearest(version)
    assert [each.partition(" ran ")[0] for each in remarks] == [
        "Kubernetes 1.33.7 itself: 1.33.4",
        "Kubernetes 1.33.2 itself: 1.33.4",
        "Kubernetes 1.32.9 itself: 1.32.5",
    ]
    assert (mirror[1], len(held)) == ([], 2)


def test_a_login_in_the_mirrors_address_is_refused_without_showing_it(held, monkeypatch):
    monkeypatch.setenv(VARIABLE, "https://me:hunter2@127.0.0.1:1")
    with pytest.raises(InputError, match="docker login") as raised:
        base("1.33")
    assert "hunter2" not in str(raised.value)


def test_an_exported_archive_that_is_cut_off_anywhere_is_refused(tmp_path):
    whole, archive = io.BytesIO(), tmp_path / "images.tar"
    with tarfile.open(fileobj=whole, mode="w") as tar:
        for name in ("blob", "index.json"):
            entry = tarfile.TarInfo(name)
            entry.size = 1024
            tar.addfile(entry, io.BytesIO(bytes(1024)))
    for size in range(0, 4096, 256):
        archive.write_bytes(whole.getvalue()[:size])
        with pytest.raises(EngineError, match="cut off"):
            unpack_whole(archive, tmp_path / "cut")
    # Go ends an archive after its two closing blocks, with no padding.
    archive.write_bytes(whole.getvalue()[:4096])
    unpack_whole(archive, tmp_path / "whole")
    assert (tmp_path / "whole" / "index.json").stat().st_size == 1024
