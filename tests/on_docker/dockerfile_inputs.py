"""Fetches all that test_dockerfile.py needs. Run it before the rig starts, since that has no way out.

It makes a Debian base image that holds the Dockerfile's .deb files and wheels, and whose apt and pip look
only there. It also fills a cache with the binaries and Allure, for the container's /cache.
"""

import hashlib
import os
import re
import shutil
import subprocess
import tarfile
import tempfile
import tomllib
import venv
from pathlib import Path
from unittest.mock import patch

from on_docker import rig

from kube_rehearsal.binaries import nodejs
from kube_rehearsal.binaries.cache import CACHE_VARIABLE, cache_folder
from kube_rehearsal.binaries.control_plane import control_plane_binaries
from kube_rehearsal.binaries.tools import debian_root
from kube_rehearsal.model.progress import Progress
from kube_rehearsal.plugin.suite import built_in
from kube_rehearsal.plugin.versions import VersionPair

ROOT = Path(__file__).parents[2]
FOLDER = rig.PROGRAMS / "dockerfile"
BASE, CACHE = FOLDER / "base.tar", FOLDER / "cache"
# These are those of the Dockerfile's default base, Debian 12.
SUITE, PYTHON = "bookworm", "3.11"
SETTINGS = {
    "etc/apt/sources.list": "deb [trusted=yes] file:/packages/debs ./\n",
    "etc/pip.conf": "[global]\nno-index = true\nfind-links = /packages/wheels\n",
}


def fetch_debs(root, folder, scratch):
    """Downloads what the Dockerfile's apt-get would add to that system, and indexes it."""
    wanted = re.search(r"--no-install-recommends ([^\\\n]+)", (ROOT / "Dockerfile").read_text())[1].split()
    for each in ("lists/partial", "archives/partial"):
        (scratch / each).mkdir(parents=True)
    with tarfile.open(root) as tar:
        (scratch / "status").write_bytes(tar.extractfile("./var/lib/dpkg/status").read())
    (scratch / "sources.list").write_text(
        rig.SOURCE.format(mirror=rig.debian_mirror()).replace("trixie", SUITE)
    )
    settings = {
        "Dir::Etc::SourceList": scratch / "sources.list",
        "Dir::Etc::SourceParts": "-",
        "Dir::State::Lists": scratch / "lists",
        "Dir::State::Status": scratch / "status",
        "Dir::Cache": scratch,
        "Debug::NoLocking": "true",
        "APT::Sandbox::User": "root",
    }
    apt = ["apt-get", "-qq", *(f"-o{key}={value}" for key, value in settings.items())]
    subprocess.run([*apt, "update"], check=True)
    subprocess.run([*apt, "install", "--download-only", "--no-install-recommends", *wanted], check=True)
    folder.mkdir(parents=True)
    entries = []
    for each in sorted(scratch.glob("archives/*.deb")):
        # apt would take the %3a of an epoch for an escape.
        deb = each.rename(folder / each.name.replace("%", "_"))
        control = subprocess.check_output(["dpkg-deb", "--field", deb], text=True).rstrip()
        digest = hashlib.sha256(deb.read_bytes()).hexdigest()
        entries.append(f"{control}\nFilename: ./{deb.name}\nSize: {deb.stat().st_size}\nSHA256: {digest}\n")
    (folder / "Packages").write_text("\n".join(entries))


def fetch_wheels(folder, scratch):
    """Only wheels will do, because the image has no compiler."""
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())
    wanted = [*project["build-system"]["requires"], *project["project"]["dependencies"]]
    venv.create(scratch, with_pip=True)
    flags = ["--quiet", "--only-binary=:all:", f"--python-version={PYTHON}", f"--dest={folder}"]
    subprocess.run([scratch / "bin/pip", "download", *flags, *wanted], check=True)


def make_base(scratch):
    root, added = debian_root(SUITE, ["apt", "passwd"], Progress()), scratch / "added"
    fetch_debs(root, added / "packages/debs", scratch / "apt")
    fetch_wheels(added / "packages/wheels", scratch / "venv")
    for name, text in SETTINGS.items():
        (added / name).parent.mkdir(parents=True, exist_ok=True)
        (added / name).write_text(text)
    with tarfile.open(shutil.copy(root, scratch / "base.tar"), "a") as tar:
        for name in ("packages", *SETTINGS):
            tar.add(added / name, f"./{name}")
    (scratch / "base.tar").replace(BASE)


def fill_cache():
    versions, progress = VersionPair.named(None, None), Progress()
    binaries = [control_plane_binaries(each, progress) for each in (versions.current, versions.target)]
    allure = nodejs.npm_packages(built_in("reports"), "Allure", nodejs.find_node(progress), progress)
    for entry in {allure, binaries[0].etcd.parent, *(each.api_server.parent for each in binaries)}:
        if not (copy := CACHE / cache_folder().name / entry.name).exists():
            shutil.copytree(entry, copy, symlinks=True)
    # The image has no Node.js on its PATH, so it takes conda-forge's.
    with patch.dict(os.environ, {CACHE_VARIABLE: str(CACHE), "PATH": ""}):
        nodejs.find_node(progress)


def main():
    os.umask(0o022)
    # The engine comes first, as it is moved into place as the whole of the rig's folder.
    rig.fetch_engine()
    FOLDER.mkdir(exist_ok=True)
    fill_cache()
    with tempfile.TemporaryDirectory(dir=FOLDER) as scratch:
        make_base(Path(scratch))


if __name__ == "__main__":
    main()
