import asyncio
import os
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import pytest
from binaries.publisher import script

from kube_rehearsal.binaries import conda_forge
from kube_rehearsal.binaries.cache import cache_folder, cached, discard_superseded
from kube_rehearsal.binaries.control_plane import control_plane_binaries
from kube_rehearsal.binaries.publishers import url_for_log, without_passwords
from kube_rehearsal.model.errors import EngineError, InputError
from kube_rehearsal.model.progress import Progress
from kube_rehearsal.model.version import Version

linux_only = pytest.mark.skipif(sys.platform != "linux", reason="the official servers are for Linux")
FETCH = """
import sys
from kube_rehearsal.model.progress import Progress
from kube_rehearsal.model.version import Version
from kube_rehearsal.binaries.control_plane import control_plane_binaries
control_plane_binaries(Version(30), Progress())
print(sorted({"rattler", "requests", "filelock", "tenacity"} & sys.modules.keys()))
"""


class Bars(Progress):
    def __init__(self):
        self.bars = {}

    @contextmanager
    def download(self, name, size):
        pieces = []
        yield pieces.append
        self.bars[name] = sum(pieces) / size


def get(version, progress=None):
    return control_plane_binaries(Version.parse(version), progress or Progress())


def says(program):
    return subprocess.check_output([program, "--version"], text=True).strip()


def entries():
    return {each.name for each in cache_folder().iterdir() if each.is_dir()} - {"conda-forge-index"}


@pytest.fixture
def package(publisher):
    publisher.conda("etcd", "3.4.16")
    return publisher.conda("kubernetes-server", "1.30.3")


def test_a_minor_takes_its_newest_patch_from_conda_forge(publisher, package):
    for version in ("1.30.10", "1.30.9", "1.31.0", "1.30.11rc1"):
        publisher.conda("kubernetes-server", version)
    progress = Bars()
    programs = get("1.30", progress)
    assert programs.version == Version(30, 10)
    servers = (programs.api_server, programs.controller_manager, programs.scheduler)
    assert [each.name for each in servers] == ["kube-apiserver", "kube-controller-manager", "kube-scheduler"]
    assert set(map(says, servers)) == {"Kubernetes v1.30.10"}
    assert says(programs.etcd) == "etcd Version: 3.4.16"
    assert progress.bars == {"kubernetes-server 1.30.10": 1, "etcd 3.4.16": 1}


def test_a_cached_patch_serves_its_minor_with_no_request_and_no_heavy_import(publisher, package):
    publisher.conda("kubernetes-server", "1.30.9")
    first = get("1.30.3")
    publisher.requests.clear()
    assert get("1.30") == first
    assert subprocess.check_output([sys.executable, "-c", FETCH], text=True).strip() == "[]"
    assert publisher.requests == []


@linux_only
@pytest.mark.parametrize("version", ["1.77", "1.77.2"])
def test_the_official_downloads_serve_what_conda_forge_lacks(publisher, version):
    publisher.conda("etcd", "3.3.15")
    publisher.kubernetes("1.77.2")
    publisher.etcd()
    progress = Bars()
    programs = get(version, progress)
    assert says(programs.scheduler) == "Kubernetes v1.77.2"
    assert says(programs.etcd) == "etcd Version: 3.5.21"
    assert list(progress.bars.values()) == [1] * 4


@linux_only
def test_the_official_downloads_serve_when_conda_forge_fails(publisher, package):
    publisher.files[package] = b"damaged"
    publisher.refusals[publisher.kubernetes("1.30.4")] = [503]
    assert get("1.30").version == Version(30, 4)
    assert entries() == {"kubernetes-1.30.4", "etcd"}


def test_macos_takes_etcd_from_the_official_zip(publisher, machine):
    machine("Darwin", "arm64")
    publisher.conda("kubernetes-server", "1.30.3")
    publisher.etcd()
    assert says(get("1.30").etcd) == "etcd Version: 3.5.21"


@linux_only
def test_a_patch_that_nobody_has_lists_what_exists(publisher, package):
    publisher.kubernetes("1.30.14")
    with pytest.raises(InputError, match=r"(?s)no Kubernetes 1\.30\.99.*has 1\.30\.3.*go up to 1\.30\.14"):
        get("1.30.99")


def test_a_minor_that_nobody_has_lists_the_minors(publisher, package):
    publisher.conda("kubernetes-server", "1.31.4")
    with pytest.raises(InputError, match=r"conda-forge has 1\.30, 1\.31\n"):
        get("1.99")


@pytest.mark.parametrize(
    ("system", "architecture", "advice"),
    [
        ("Windows", "AMD64", "WSL 2"),
        ("FreeBSD", "amd64", "Linux on amd64"),
        ("Linux", "riscv64", "Linux on amd64"),
    ],
)
def test_a_platform_without_builds_is_told_what_to_use(publisher, machine, system, architecture, advice):
    machine(system, architecture)
    with pytest.raises(InputError, match=advice):
        get("1.30")
    assert publisher.requests == []


def test_a_source_can_be_switched_off(publisher, package, monkeypatch):
    publisher.kubernetes("1.77.2")
    monkeypatch.setenv("KUBE_REHEARSAL_KUBERNETES_URL", "off")
    with pytest.raises(InputError, match="KUBE_REHEARSAL_KUBERNETES_URL is off"):
        get("1.77")


def test_a_package_with_the_wrong_digest_is_discarded(publisher, package):
    publisher.files[package] += b"\0"
    with pytest.raises(EngineError, match="was discarded: its sha256 digest"):
        get("1.30")
    assert entries() == set()


@linux_only
@pytest.mark.parametrize(("damaged", "kept"), [("kubernetes", set()), ("etcd", {"kubernetes-1.77.2"})])
def test_an_official_download_with_the_wrong_digest_is_discarded(publisher, damaged, kept):
    paths = {"kubernetes": publisher.kubernetes("1.77.2"), "etcd": publisher.etcd()}
    publisher.files[paths[damaged]] = script("Kubernetes v1.77.2 ")
    with pytest.raises(EngineError, match="was discarded: its sha256 digest"):
        get("1.77")
    assert entries() == kept


def test_a_program_of_another_version_is_not_cached(publisher):
    publisher.conda("kubernetes-server", "1.30.3", says="Kubernetes v1.29.0")
    with pytest.raises(EngineError, match=r"is 1\.29\.0, not 1\.30\.3"):
        get("1.30")
    assert entries() == set()


@linux_only
def test_a_failing_mirror_is_an_engine_error_that_hides_its_password(publisher, package, monkeypatch):
    mirror = publisher.url.replace("//", "//me:hunter2@")
    monkeypatch.setenv("KUBE_REHEARSAL_CONDA_FORGE_URL", f"{mirror}/conda")
    monkeypatch.setenv("KUBE_REHEARSAL_KUBERNETES_URL", f"{mirror}/kubernetes")
    publisher.refusals = {path: [403] * 9 for path in [*publisher.files, "/kubernetes/stable-1.30.txt"]}
    with pytest.raises(EngineError, match=r"(?s)cannot read the index.*answered 403") as raised:
        get("1.30")
    assert "hunter2" not in str(raised.value)


def test_a_download_that_stands_still_is_given_up(publisher, package, monkeypatch):
    monkeypatch.setattr(conda_forge, "_SILENT_SECONDS", 0.2)
    publisher.held = package
    with pytest.raises(EngineError, match="timed out"):
        get("1.30")


def test_a_cache_that_cannot_be_written_names_the_way_out(tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.setenv("KUBE_REHEARSAL_CACHE", str(tmp_path / "file"))
    with pytest.raises(EngineError, match="Set KUBE_REHEARSAL_CACHE"):
        get("1.30")


def test_threads_and_processes_fetch_each_package_once(publisher, package):
    publisher.conda("kubernetes-server", "1.31.4")
    others = [subprocess.Popen([sys.executable, "-c", FETCH]) for _ in range(2)]
    with ThreadPoolExecutor() as pool:
        found = list(pool.map(get, ["1.30", "1.31"] * 2))
    assert [each.wait() for each in others] == [0, 0]
    assert len({each.etcd for each in found}) == 1
    assert len([path for path in publisher.requests if path.endswith(".tar.bz2")]) == 3


def test_fetching_works_inside_an_event_loop(package):
    async def fetch():
        return get("1.30")

    assert asyncio.run(fetch()).version == Version(30, 3)


@pytest.mark.parametrize(
    ("ending", "left"), [(signal.SIGKILL, {".kubernetes-1.30.3.partial"}), (signal.SIGINT, set())]
)
def test_an_interrupted_fetch_leaves_no_entry_and_the_next_one_works(publisher, package, ending, left):
    publisher.held = package
    # A shell starts background jobs with SIGINT ignored.
    code = f"import signal; signal.signal(signal.SIGINT, signal.default_int_handler){FETCH}"
    with subprocess.Popen([sys.executable, "-c", code]) as process:
        assert publisher.holding.wait(60)
        process.send_signal(ending)
    assert entries() == left
    publisher.released.set()
    assert says(get("1.30").api_server) == "Kubernetes v1.30.3"
    assert entries() == {"kubernetes-1.30.3", "etcd"}


@linux_only
def test_the_log_names_each_download_and_binary_but_no_password(publisher, package, monkeypatch, caplog):
    mirror = publisher.url.replace("//", "//me:hunter2@")
    monkeypatch.setenv("KUBE_REHEARSAL_CONDA_FORGE_URL", f"{mirror}/conda")
    monkeypatch.setenv("KUBE_REHEARSAL_KUBERNETES_URL", f"{mirror}/kubernetes")
    scheduler = publisher.kubernetes("1.77.2")
    with caplog.at_level("DEBUG", "kube_rehearsal"):
        found = get("1.77")
    assert f"Downloading {publisher.url}{scheduler}" in caplog.messages
    assert f"Downloading {publisher.url}/conda/" in caplog.text
    assert f"from {found.scheduler.parent}, and etcd from {found.etcd}" in caplog.text
    assert "hunter2" not in caplog.text


@pytest.mark.parametrize(
    "url",
    [
        "https://me:hun/ter@2@mirror.invalid/conda",
        "https://mirror.invalid/conda?token=hunter2&user=me@home",
        "https://mirror.invalid/t/hunter2/conda#hunter2",
    ],
)
def test_a_url_is_logged_without_its_credentials(url):
    assert url_for_log(url) == "https://mirror.invalid/conda"


def test_an_error_shows_no_token_of_a_mirror():
    error = (
        "cannot fetch https://me:pw@mirror.invalid/t/s3cret/a.tar?sig=s3cret: refused (url: /t/s3cret/a.tar)"
    )
    assert without_passwords(error) == "cannot fetch https://mirror.invalid/a.tar refused (url: /a.tar)"


def test_an_entry_replaces_its_long_unused_namesakes_and_nothing_else(publisher):
    ages = {"kit-1-old": 24, "kit-1-in-use": 1, "kit-1-wanted": 24, "kit-2-old": 24}
    for name, hours in ages.items():
        os.utime(cached(name, lambda folder: (folder / "file").touch()), (0, time.time() - hours * 3600))
    discard_superseded(cache_folder() / "kit-1-wanted", "kit-1-*")
    assert entries() == {"kit-1-in-use", "kit-1-wanted", "kit-2-old"}
