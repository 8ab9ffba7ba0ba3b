"""A cluster's folder, ports and processes."""

import os
import random
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import threading
from collections.abc import Mapping
from contextlib import ExitStack, suppress
from pathlib import Path

from kube_rehearsal.binaries.cache import discard_if_damaged
from kube_rehearsal.engines.embedded import warden
from kube_rehearsal.engines.embedded.program import Program
from kube_rehearsal.model.errors import EngineError

# Below the ports that Linux and macOS hand to outgoing connections, which could take one during a restart.
_PORTS = range(20000, 32000)
# In bytes, on macOS. Linux allows a few more.
_LONGEST_SOCKET_PATH = 103
# etcd takes its log's room in pieces of this size.
_FULL_BELOW_BYTES = 64 * 2**20


class Sandbox:
    def __init__(self, tuning: Mapping[str, str] | None = None) -> None:
        self.tuning = tuning or {}
        self.folder = Path(tempfile.mkdtemp(prefix="kube-rehearsal-"))
        self._programs: list[Program] = []
        self._fallen: Program | None = None
        self._has_fallen = threading.Event()
        self._failure = ""
        self._explaining = threading.Lock()
        self._reservations: list[socket.socket] = []
        self._warden = subprocess.Popen(
            [sys.executable, "-I", "-S", warden.__file__, str(self.folder)],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            cwd="/",
            process_group=0,
        )

    def run(
        self,
        name: str,
        executable: Path,
        flags: Mapping[str, object],
        tuning: Mapping[str, str] | None = None,
    ) -> Program:
        log = self.folder / f"{name}.log"
        with log.open("ab") as output:
            try:
                process = subprocess.Popen(
                    [executable, *(f"--{flag}={value}" for flag, value in flags.items())],
                    stdin=subprocess.DEVNULL,
                    stdout=output,
                    stderr=output,
                    cwd=self.folder,
                    # Nothing of the user's: no proxy, no kubeconfig, no ETCD_* setting.
                    env={"HOME": str(self.folder), **(tuning or self.tuning), **_etcd_architecture()},
                    process_group=self._warden.pid,
                )
            except OSError as error:
                cause = f"{executable} could not be started: {error.strerror}"
                raise EngineError(cause + self._circumstances(executable)) from error
        self._programs = [each for each in self._programs if each.is_running]
        self._programs.append(Program(name, executable, process, log, self._give_up))
        return self._programs[-1]

    def check(self, patience: float = 0) -> None:
        """Raise if a program has ended by itself, or does within so many seconds."""
        self._has_fallen.wait(patience)
        with self._explaining:
            if self._fallen and not self._failure:
                self._failure = self._fallen.ending() + self._circumstances(self._fallen.executable)
        if self._failure:
            raise EngineError(self._failure)

    def logs(self) -> dict[str, str]:
        """That of the program that ended by itself, else those of all."""
        return {
            f"{each.name}.log": each.tail() for each in ([self._fallen] if self._fallen else self._programs)
        }

    def _give_up(self, fallen: Program) -> None:
        """The others go too, so that no request waits for an answer that cannot come."""
        self._fallen = self._fallen or fallen
        self._has_fallen.set()
        for program in self._programs:
            program.kill(wait=False)

    def _circumstances(self, executable: Path) -> str:
        if discard_if_damaged(executable.parent):
            return ". Its cached copy was damaged and has been discarded, so run this again"
        with suppress(OSError):
            if shutil.disk_usage(self.folder).free < _FULL_BELOW_BYTES:
                return f". The disk of {self.folder.parent} is full; make room, or set TMPDIR"
        return ""

    def reserve_port(self) -> int:
        """A free TCP port. Holding the UDP port of that number keeps other rehearsals off it."""
        for port in random.SystemRandom().sample(_PORTS, 200):
            reservation = socket.socket(type=socket.SOCK_DGRAM)
            try:
                reservation.bind(("127.0.0.1", port))
                with socket.socket() as trial:
                    trial.bind(("127.0.0.1", port))
            except OSError:
                reservation.close()
            else:
                self._reservations.append(reservation)
                return port
        raise EngineError(f"no loopback port from {_PORTS.start} to {_PORTS.stop} is free")

    def connect(self, socket_file: str, timeout: float) -> socket.socket:
        path = self.folder / socket_file
        with ExitStack() as on_failure, ExitStack() as detour:
            if len(os.fsencode(path)) > _LONGEST_SOCKET_PATH:
                short = Path(detour.enter_context(tempfile.TemporaryDirectory(dir="/tmp")), "socket")
                short.symlink_to(path)
                path = short
            connection = on_failure.enter_context(socket.socket(socket.AF_UNIX))
            connection.settimeout(timeout)
            connection.connect(str(path))
            on_failure.pop_all()
        return connection

    def close(self, *, keep: bool = False) -> None:
        assert self._warden.stdin is not None
        if keep:
            self._warden.stdin.write(warden.KEEP)
        else:
            for program in self._programs:
                program.kill()
            shutil.rmtree(self.folder, ignore_errors=True)
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(self._warden.pid, signal.SIGKILL)
            self._warden.wait()
        self._warden.stdin.close()
        for reservation in self._reservations:
            reservation.close()


def _etcd_architecture() -> dict[str, str]:
    # etcd 3.4 runs on Arm only when told to.
    return {"ETCD_UNSUPPORTED_ARCH": "arm64"} if os.uname().machine in ("arm64", "aarch64") else {}
