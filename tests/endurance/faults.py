"""What can go wrong under a rehearsal. A fault is prepared before the command starts, and strikes later."""

import http.client
import json
import os
import shutil
import signal
import socket
import subprocess
import time
from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from random import Random

import psutil
import pytest

from kube_rehearsal.binaries.cache import cache_folder
from kube_rehearsal.binaries.control_plane import control_plane_binaries
from kube_rehearsal.model.progress import Progress
from kube_rehearsal.model.version import Version


@dataclass
class Scene:
    chance: Random
    stack: ExitStack
    folder: Path
    temporary: Path
    out: Path
    environment: dict = field(default_factory=lambda: dict(os.environ))


def kill(name, _scene):
    def strike(harness):
        # It may be between two of its lives.
        while harness.poll() is None:
            with suppress(psutil.Error, StopIteration):
                children = psutil.Process(harness.pid).children()
                victim = next(each for each in children if each.name().startswith(name[:15]))
                return victim.kill()
            time.sleep(0.01)
        return None

    return strike


def kill_the_harness(_scene):
    return subprocess.Popen.kill


def cut_the_watches(scene, meanwhile=lambda: None):
    def strike(harness):
        harness.send_signal(signal.SIGUSR1)
        time.sleep(scene.chance.uniform(0.05, 0.5))
        meanwhile()
        harness.send_signal(signal.SIGUSR2)

    return strike


def compact_under_a_cut_watch(scene):
    def compact():
        for address in scene.temporary.glob("*/etcd-*:1"):
            # The command may have ended meanwhile.
            with suppress(OSError, http.client.HTTPException):
                revision = _ask_etcd(address, "kv/range", {"key": "AA=="})["header"]["revision"]
                assert "error" not in _ask_etcd(address, "kv/compaction", {"revision": revision})

    return cut_the_watches(scene, compact)


def _ask_etcd(address, path, body):
    with closing(http.client.HTTPConnection("localhost")) as connection, ExitStack() as stack:
        stack.callback(os.close, folder := os.open(address.parent, os.O_PATH))
        connection.sock = socket.socket(socket.AF_UNIX)
        # A socket's path must be short.
        connection.sock.connect(f"/proc/self/fd/{folder}/{address.name}")
        connection.request("POST", f"/v3/{path}", json.dumps(body))
        return json.load(connection.getresponse())


def fill_the_disk(whose, scene):
    """A small file system that only a process of this test has mounted, reached through that process."""
    (place := scene.folder / "disk").mkdir()
    script = 'mount -t tmpfs -o size=300m tmpfs "$0" && echo mounted && exec cat'
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    holder = scene.stack.enter_context(
        subprocess.Popen(["unshare", "-rm", "sh", "-c", script, place], **pipes)
    )
    if not holder.stdout.readline():
        pytest.skip("this needs a mount namespace")
    disk = Path(f"/proc/{holder.pid}/root{place}")
    (own := disk / whose).mkdir()
    setattr(scene, whose, own)

    def strike(_harness):
        with suppress(OSError), (disk / "filler").open("wb", buffering=0) as filler:
            while True:
                filler.write(bytes(2**20))

    return strike


def corrupt_a_cached_program(scene):
    """In a copy of the cache, made of links."""
    programs = [control_plane_binaries(Version(minor), Progress()) for minor in (30, 31)]
    chosen = getattr(scene.chance.choice(programs), scene.chance.choice(["etcd", "api_server", "scheduler"]))
    copy = scene.folder / "cache"
    for folder in {one.parent for each in programs for one in (each.etcd, each.api_server)}:
        shutil.copytree(folder, copy / folder.relative_to(cache_folder()), copy_function=_link_or_copy)
    victim, content = copy / chosen.relative_to(cache_folder()), bytearray(chosen.read_bytes())
    if scene.chance.random() < 0.5:
        del content[scene.chance.randrange(len(content)) :]
    else:
        start = scene.chance.randrange(len(content) - 4096)
        content[start : start + 4096] = scene.chance.randbytes(4096)
    victim.unlink()
    victim.write_bytes(content)
    victim.chmod(0o755)
    for other in cache_folder().iterdir():
        if not (copy / other.name).exists():
            (copy / other.name).symlink_to(other)
    scene.environment["KUBE_REHEARSAL_CACHE"] = str(copy)
    return lambda _harness: None


def _link_or_copy(source, target):
    try:
        os.link(source, target)
    except OSError:
        shutil.copy2(source, target)


def set_a_proxy(scene):
    """Nothing may go through it: the programs are cached, and the cluster is on loopback."""
    for minor in (30, 31):
        control_plane_binaries(Version(minor), Progress())
    proxy = scene.stack.enter_context(socket.create_server(("127.0.0.1", 0)))
    proxy.setblocking(False)
    for name in ("http_proxy", "https_proxy", "all_proxy", "no_proxy"):
        value = "" if name == "no_proxy" else f"http://127.0.0.1:{proxy.getsockname()[1]}"
        scene.environment |= {name: value, name.upper(): value}

    def was_never_called():
        with pytest.raises(BlockingIOError):
            proxy.accept()

    scene.stack.callback(was_never_called)
    return lambda _harness: None


PROGRAMS = ("etcd", "kube-apiserver", "kube-scheduler", "kube-controller-manager")
FAULTS = {
    **{name: partial(kill, name) for name in PROGRAMS},
    "harness": kill_the_harness,
    "cut": cut_the_watches,
    "compaction": compact_under_a_cut_watch,
    "full-tmp": partial(fill_the_disk, "temporary"),
    "full-out": partial(fill_the_disk, "out"),
    "corrupt": corrupt_a_cached_program,
    "proxy": set_a_proxy,
}
# These leave no excuse for `unknown`.
HARMLESS = ("cut", "corrupt", "proxy")
