"""A cluster's name, folder and long-running children, and the promise that all of it goes away again."""

import fcntl
import json
import os
import secrets
import shutil
import signal
import subprocess
import sys
import tempfile
import threading
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from kube_rehearsal.engines.kind import warden
from kube_rehearsal.engines.kind.docker import CLUSTER_LABEL, KIND_LABEL, NAME_PREFIX
from kube_rehearsal.model.errors import EngineError

# A file in the folder. It holds the cluster's name, and is locked while the rehearsal runs.
LOCK = "lock"


def selectors_of(name: str, *marks_of_kinds_node: str) -> list[warden.Selector]:
    """All that a cluster has in Docker."""
    labelled = [(kind, [f"{CLUSTER_LABEL}={name}"]) for kind in ("container", "volume", "network")]
    return [*labelled, ("container", [f"{KIND_LABEL}={name}", *marks_of_kinds_node])]


class Workspace:
    def __init__(self) -> None:
        self.name = NAME_PREFIX + secrets.token_hex(3)
        self.folder = Path(tempfile.mkdtemp(prefix=f"{self.name}-"))
        self._guard = threading.Lock()
        self._closed = False
        self._unfinished = 0
        self._warden = subprocess.Popen(
            [sys.executable, "-I", "-S", warden.__file__, self.folder, json.dumps(selectors_of(self.name))],
            bufsize=0,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            cwd="/",
            process_group=0,
        )
        self._lock = (self.folder / LOCK).open("wb", buffering=0)
        fcntl.flock(self._lock, fcntl.LOCK_EX)
        # Only now does `clean` take the folder for one of ours.
        self._lock.write(self.name.encode())

    def run(self, command: Sequence[str], env: Mapping[str, str], seconds: float) -> str:
        """What it printed on both streams. `env` is its whole environment. Any thread may call this."""
        what = " ".join([Path(command[0]).name, *command[1:3]])
        with tempfile.TemporaryFile() as output:
            with self._guard:
                if self._closed:
                    raise EngineError(f"`{what}` was not run: the cluster has been closed")
                try:
                    process = subprocess.Popen(
                        command,
                        stdin=subprocess.DEVNULL,
                        stdout=output,
                        stderr=output,
                        cwd=self.folder,
                        env=env,
                        process_group=self._warden.pid,
                    )
                except OSError as error:
                    raise EngineError(f"`{what}` could not be started: {error.strerror}") from error
                self._unfinished += 1
            try:
                failure = f"ended with status {process.returncode}" if process.wait(seconds) else ""
                with self._guard:
                    self._unfinished -= 1
            except subprocess.TimeoutExpired:
                failure = f"did not finish in {seconds:g} s"
            finally:
                process.kill()
                process.wait()
            output.seek(0)
            printed = output.read().decode(errors="replace")
        if failure:
            raise EngineError(f"`{what}` {failure}: {printed.strip()[-2000:]}".removesuffix(": "))
        return printed

    def close(self, *, keep: bool = False, busy: bool = False) -> None:
        """Remove the cluster; with `keep`, once its kubeconfig has been deleted. `busy`: more may come."""
        assert self._warden.stdin is not None
        assert self._warden.stdout is not None
        with self._guard:
            if self._closed:
                return
            self._closed = True
        with self._lock, self._warden.stdout:
            with suppress(BrokenPipeError), self._warden.stdin as orders:
                orders.write(warden.KEEP if keep else b"" if busy or self._unfinished else warden.AT_REST)
            trouble = "" if keep else self._await_removal()
        if trouble:
            raise EngineError(f"{self.name} could not be removed; run `rehearse clean` later: {trouble}")

    def _await_removal(self) -> str:
        assert self._warden.stdout is not None
        try:
            report = self._warden.stdout.readline()
        except KeyboardInterrupt:
            # Wait through one more Ctrl-C. After a further one, the warden finishes alone.
            self._warden.stdout.readline()
            raise
        if report:
            self._warden.wait()
            return report.decode(errors="replace").strip()
        return self._remove_without_warden()

    def _remove_without_warden(self) -> str:
        # Its id cannot have gone to another process, as it has not been waited for.
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(self._warden.pid, signal.SIGKILL)
        self._warden.wait()
        try:
            warden.remove(selectors_of(self.name), quiet_seconds=1)
        except warden.RemovalError as error:
            return str(error)
        finally:
            shutil.rmtree(self.folder, ignore_errors=True)
        return ""
