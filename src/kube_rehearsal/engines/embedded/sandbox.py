"""Owns one cluster's temporary folder, loopback ports and processes, and leaves none of them behind.

The processes run in the process group of reaper.py, which cleans up even if this process is killed. If one of
them exits by itself, all are killed, and `Sandbox.check` raises an error that says why.
"""

import logging
import os
import random
import shutil
import signal
import socket
import ssl
import subprocess
import sys
import tempfile
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

from kube_rehearsal.binaries.cache import discard_if_damaged
from kube_rehearsal.engines.embedded import reaper
from kube_rehearsal.model.errors import EngineError

_log = logging.getLogger(__name__)

# These are below the ephemeral ports of Linux and macOS, so no connection can take one during a restart.
_PORTS = range(20000, 32000)
# This is the limit in bytes on macOS. Linux allows a few more.
_LONGEST_SOCKET_PATH = 103
# etcd allocates its write-ahead log in files of this size.
_FULL_BELOW_BYTES = 64 * 2**20
_TAIL_BYTES = 20_000


class ControlPlaneProcess:
    """Watches one process from a thread, and calls `on_exit` if it ends when it was not meant to."""

    def __init__(
        self,
        name: str,
        executable: Path,
        process: subprocess.Popen[bytes],
        log: Path,
        on_exit: Callable[["ControlPlaneProcess"], None],
    ) -> None:
        self.name, self.executable = name, executable
        self._process, self._log_file, self._on_exit = process, log, on_exit
        self.may_end = False
        self._watcher = threading.Thread(target=self._watch, name=f"watcher of {name}", daemon=True)
        self._watcher.start()

    @property
    def is_running(self) -> bool:
        return self._watcher.is_alive()

    def ending(self) -> str:
        """Says how the process ended, with the last errors in its log."""
        status = self._process.returncode
        if status < 0:
            hint = ", as when memory runs out" if status == -signal.SIGKILL else ""
            return f"{self.name} was ended by signal {-status} ({signal.strsignal(-status)}){hint}"
        lines = self.tail().splitlines()
        errors = [line for line in lines if line.startswith(("Error:", "E", "F", "panic"))] or lines
        last_lines = " ".join(errors[-2:])[-600:]
        return f"{self.name} ended with status {status}" + (f": {last_lines}" if last_lines else "")

    def tail(self) -> str:
        try:
            with self._log_file.open("rb") as log:
                is_cut = log.seek(max(0, log.seek(0, os.SEEK_END) - _TAIL_BYTES))
                text = log.read().decode(errors="replace")
        except OSError as error:
            return f"The log cannot be read: {error.strerror}"
        return (text.partition("\n")[2] if is_cut else text).strip()

    def kill(self, *, wait: bool = True) -> None:
        self.may_end = True
        self._process.kill()
        if wait:
            self._process.wait()

    @contextmanager
    def paused(self) -> Iterator[None]:
        self._process.send_signal(signal.SIGSTOP)
        try:
            yield
        finally:
            self._process.send_signal(signal.SIGCONT)

    def _watch(self) -> None:
        status = self._process.wait()
        how = "was stopped" if self.may_end else f"ended by itself with status {status}"
        _log.info("%s (pid %d) %s", self.name, self._process.pid, how)
        if not self.may_end:
            self._on_exit(self)


class Sandbox:
    def __init__(self, tuning: Mapping[str, str] | None = None) -> None:
        self.tuning = tuning or {}
        self.folder = Path(tempfile.mkdtemp(prefix="kube-rehearsal-"))
        self._processes: list[ControlPlaneProcess] = []
        self._crashed: ControlPlaneProcess | None = None
        self._has_crashed = threading.Event()
        self._failure = ""
        self._explaining = threading.Lock()
        self._reservations: list[socket.socket] = []
        self._reaper = subprocess.Popen(
            [sys.executable, "-I", "-S", reaper.__file__, str(self.folder)],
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
    ) -> ControlPlaneProcess:
        log = self.folder / f"{name}.log"
        with log.open("ab") as output:
            try:
                process = subprocess.Popen(
                    [executable, *(f"--{flag}={value}" for flag, value in flags.items())],
                    stdin=subprocess.DEVNULL,
                    stdout=output,
                    stderr=output,
                    cwd=self.folder,
                    # It inherits nothing from the user: no proxy, kubeconfig or ETCD_* setting.
                    env={"HOME": str(self.folder), **(tuning or self.tuning), **_etcd_architecture()},
                    process_group=self._reaper.pid,
                )
            except OSError as error:
                cause = f"{executable} could not be started: {error.strerror}"
                raise EngineError(cause + self._likely_cause(executable)) from error
        _log.info("Started %s (pid %d) from %s", name, process.pid, executable)
        self._processes = [each for each in self._processes if each.is_running]
        self._processes.append(ControlPlaneProcess(name, executable, process, log, self._on_crash))
        return self._processes[-1]

    def check(self, patience: float = 0) -> None:
        """Raises `EngineError` if a process has exited by itself, or does within `patience` seconds."""
        self._has_crashed.wait(patience)
        with self._explaining:
            if self._crashed and not self._failure:
                self._failure = self._crashed.ending() + self._likely_cause(self._crashed.executable)
        if self._failure:
            raise EngineError(self._failure)

    def logs(self) -> dict[str, str]:
        """Returns the end of the log of the process that exited by itself, or else of every process."""
        processes = [self._crashed] if self._crashed else self._processes
        return {f"{each.name}.log": each.tail() for each in processes}

    def _on_crash(self, crashed: ControlPlaneProcess) -> None:
        """Notes the first process that crashed, and kills the others so that no request waits in vain."""
        self._crashed = self._crashed or crashed
        self._has_crashed.set()
        for process in self._processes:
            process.kill(wait=False)

    def _likely_cause(self, executable: Path) -> str:
        """Returns a likely cause of a crash, to add to its message: a damaged binary, a full disk, or "".

        A damaged binary is also discarded from the cache.
        """
        if discard_if_damaged(executable.parent):
            return ". Its cached copy was damaged and has been discarded, so run this again"
        with suppress(OSError):
            if shutil.disk_usage(self.folder).free < _FULL_BELOW_BYTES:
                return f". The disk of {self.folder.parent} is full; make room, or set TMPDIR"
        return ""

    def reserve_port(self) -> int:
        """Returns a free TCP port. Holding the UDP port of that number keeps other rehearsals off it."""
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
        """Connects to a Unix socket in the folder, through a short symlink if its path is too long."""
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
        """Kills the processes and deletes the folder.

        With `keep`, they run on, and reaper.py cleans up once the kubeconfig is deleted.
        """
        assert self._reaper.stdin is not None
        if keep:
            self._reaper.stdin.write(reaper.KEEP)
        else:
            for process in self._processes:
                process.kill()
            shutil.rmtree(self.folder, ignore_errors=True)
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(self._reaper.pid, signal.SIGKILL)
            self._reaper.wait()
        self._reaper.stdin.close()
        for reservation in self._reservations:
            reservation.close()


class LoopbackServer(ThreadingHTTPServer):
    """Answers HTTP requests from the cluster's processes, on a free port and in threads of this process."""

    def __init__(self, handler: type[BaseHTTPRequestHandler], tls: ssl.SSLContext | None = None) -> None:
        super().__init__(("127.0.0.1", 0), handler, bind_and_activate=False)
        # HTTPServer's own bind looks the host's name up, which can take seconds.
        self.socket.bind(self.server_address)
        self.socket.listen(128)
        self.server_port = self.socket.getsockname()[1]
        if tls:
            self.socket = tls.wrap_socket(self.socket, server_side=True, do_handshake_on_connect=False)
        threading.Thread(target=self.serve_forever, args=(0.02,), name=handler.__name__, daemon=True).start()

    def close(self) -> None:
        self.shutdown()
        self.server_close()

    def handle_error(self, request: object, client_address: object) -> None:
        """Ignores an error in a request, where the base class would print it.

        A restarted process drops its connections, and reports failed calls itself.
        """


def _etcd_architecture() -> dict[str, str]:
    # etcd 3.4 runs on Arm only when told to.
    return {"ETCD_UNSUPPORTED_ARCH": "arm64"} if os.uname().machine in ("arm64", "aarch64") else {}
