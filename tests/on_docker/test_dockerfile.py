"""Builds the Dockerfile with no network, and runs the README's first command in the image."""

import re
import shlex
import shutil
import subprocess

import pytest
from on_docker.dockerfile_inputs import BASE, CACHE, ROOT

from kube_rehearsal.engines.kind.host.docker import docker

FETCH = "PYTHONPATH=tests python -m on_docker.dockerfile_inputs"
pytestmark = [
    pytest.mark.docker,
    pytest.mark.timeout(1500),
    pytest.mark.skipif(not BASE.exists(), reason=f"its base image was not fetched; run {FETCH}"),
]
# The image has no account with this id, as it has none with most users' own.
USER = 4321


@pytest.fixture(scope="module")
def image():
    base, built = "kube-rehearsal-test-base", "kube-rehearsal-test"
    docker("import", "--change=ENV PATH=/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin", str(BASE), base)
    try:
        flags = ["--network=none", "--force-rm", f"--build-arg=BASE={base}", f"--tag={built}"]
        ran = subprocess.run(["docker", "build", *flags, ROOT], capture_output=True, text=True)
        assert ran.returncode == 0, ran.stdout[-4000:] + ran.stderr
        yield built
    finally:
        subprocess.run(["docker", "rmi", "--force", built, base], capture_output=True)


def rehearse(image, *arguments, flags=()):
    command = ["docker", "run", "--rm", "--network=none", *flags, image, *arguments]
    ran = subprocess.run(command, capture_output=True, text=True)
    assert ran.returncode == 0, ran.stdout + ran.stderr
    return ran.stdout


def test_without_arguments_it_shows_the_help(image):
    assert "upgrade" in rehearse(image)


def test_the_readmes_first_command_leaves_a_report_that_belongs_to_the_user(image, tmp_path):
    command = re.search(r"(?m)^python3 dev\.py rehearse (.*)", (ROOT / "README.md").read_text())[1]
    work, cache = tmp_path / "work", shutil.copytree(CACHE, tmp_path / "cache", symlinks=True)
    # The README's reader is in a clone.
    for name in ("clusters", "features", "fixtures", "steps"):
        shutil.copytree(ROOT / name, work / name)
    subprocess.run(["chown", "-hR", f"{USER}:{USER}", work, cache], check=True)
    flags = [f"--user={USER}:{USER}", f"--volume={work}:/work", f"--volume={cache}:/cache"]
    try:
        printed = rehearse(image, *shlex.split(command, comments=True), flags=flags)
    finally:
        shutil.rmtree(cache)
    assert re.search(r"\d+ scenarios passed", printed)
    report = work / "reports/out/report.html"
    assert report.exists(), printed
    assert report.stat().st_uid == USER
