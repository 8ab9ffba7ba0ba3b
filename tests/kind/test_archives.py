import hashlib
import json
import os
import tarfile

from kube_rehearsal.binaries.publishers import this_platform
from kube_rehearsal.engines.kind.images.archives import Image, Link, write_archive, write_layer, write_part


def entries(path):
    """By name: the content and mode of a file, or the target of a link."""
    with tarfile.open(path) as tar:
        return {
            each.name: each.linkname if each.issym() else (tar.extractfile(each).read(), each.mode)
            for each in tar
        }


def test_a_layer_holds_texts_files_and_links_and_only_programs_are_executable(tmp_path):
    (program := tmp_path / "kubelet").write_bytes(b"\x7fELF\0")
    files = {
        "/bin/kubelet": program,
        "/bin/pause": "#!/bin/sh\n",
        "/etc/motd": "é",
        "/off": Link("/dev/null"),
    }
    assert entries(write_layer(tmp_path / "layer.tar", files)) == {
        "bin/kubelet": (b"\x7fELF\0", 0o755),
        "bin/pause": (b"#!/bin/sh\n", 0o755),
        "etc/motd": ("é".encode(), 0o644),
        "off": "/dev/null",
    }


def test_the_same_files_give_the_same_bytes_whatever_their_order_age_and_mode(tmp_path):
    (source := tmp_path / "source").write_text("one")
    first = write_layer(tmp_path / "first.tar", {"/a": source, "/b": "two"})
    os.utime(source, (1, 1))
    source.chmod(0o600)
    second = write_layer(tmp_path / "second.tar", {"/b": "two", "/a": source})
    assert first.read_bytes() == second.read_bytes()
    with tarfile.open(first) as tar:
        assert {(each.mtime, each.uid, each.gid, each.uname) for each in tar} == {(0, 0, 0, "")}


def test_a_part_is_chosen_by_paths_from_the_root(tmp_path):
    files = {"./usr/bin/etcd": "#!etcd", "./usr/bin/sh": Link("dash"), "./etc/passwd": "root"}
    whole = write_layer(tmp_path / "whole.tar", files)
    part = write_part(tmp_path / "part.tar", whole, lambda path: path.startswith("/usr/bin/"))
    assert entries(part) == {"./usr/bin/etcd": (b"#!etcd", 0o755), "./usr/bin/sh": "dash"}


def test_an_archive_names_its_parts_by_digest_and_holds_a_shared_layer_once(tmp_path):
    base, top = (write_layer(tmp_path / f"{name}.tar", {f"/{name}": name}) for name in ("base", "top"))
    images = [Image("a:1", [base]), Image("b:1", [base, top], {"Entrypoint": ["/top"], "Env": ["A=b"]})]
    archive = write_archive(tmp_path / "images.tar", images)
    held = {name: content for name, (content, _) in entries(archive).items()}
    with tarfile.open(archive) as tar:
        assert len(tar.getnames()) == 5
    manifest = json.loads(held.pop("manifest.json"))
    assert all(name.partition(".")[0] == hashlib.sha256(each).hexdigest() for name, each in held.items())
    configs = [json.loads(held[each["Config"]]) for each in manifest]
    for image, listed, config in zip(images, manifest, configs, strict=True):
        assert listed["RepoTags"] == [image.name]
        assert [held[each] for each in listed["Layers"]] == [each.read_bytes() for each in image.layers]
        assert config["rootfs"]["diff_ids"] == [f"sha256:{each[:64]}" for each in listed["Layers"]]
        assert (config["os"], config["architecture"]) == ("linux", this_platform().architecture)
    assert configs[0]["config"]["Env"][0].startswith("PATH=")
    assert configs[1]["config"] == images[1].config
