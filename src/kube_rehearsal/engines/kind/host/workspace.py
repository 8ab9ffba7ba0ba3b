"""Gives a cluster its name and its temporary folder, and makes sure that all of it is removed in the end.

It starts reaper.py and holds a pipe to it. When that pipe closes, for whatever reason, the reaper removes the
cluster.
"""

import fcntl
import json
import logging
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

from kube_rehearsal.engines.kind.host import reaper
from kube_rehearsal.engines.kind.host.decisive_line import decisive_line
from kube_rehearsal.engines.kind.host.docker import CLUSTER_LABEL, KIND_LABEL, NAME_PREFIX
from kube_rehearsal.model.errors import EngineError

_log = logging.getLogger(__name__)

# This file in the folder holds the cluster's name, and is locked while the rehearsal runs.
LOCK = "lock"


def selectors_of(name: str, *extra_labels: str) -> list[reaper.Selector]:
    """Returns the label selectors for the Docker containers, volumes and network of the named cluster.

    The one node that kind creates has kind's label instead of ours, and must also have `extra_labels`.
    """
    labelled = [(kind, [f"{CLUSTER_LABEL}={name}"]) for kind in ("container", "volume", "network")]
    return [*labelled, ("container", [f"{KIND_LABEL}={name}", *extra_labels])]


class Workspace:
    def __init__(self) -> None:
        self.name = NAME_PREFIX + secrets.token_hex(3)
        self.folder = Path(tempfile.mkdtemp(prefix=f"{self.name}-"))
        self._guard = threading.Lock()
        self._closed = False
        self._unfinished = 0
        # This holds all that a failed command printed, by a title for the report.
        self.failed_commands: dict[str, str] = {}
        self._reaper = subprocess.Popen(
            [sys.executable, "-I", "-S", reaper.__file__, self.folder, json.dumps(selectors_of(self.name))],
            bufsize=0,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            cwd="/",
            process_group=0,
        )
        self._lock = (self.folder / LOCK).open("wb", buffering=0)
        fcntl.flock(self._lock, fcntl.LOCK_EX)
        # `rehearse clean` takes the folder for ours only once the name is written, and by then it is locked.
        self._lock.write(self.name.encode())

    def run(self, command: Sequence[str], env: Mapping[str, str], seconds: float) -> str:
        """Runs a command in the reaper's process group, and returns what it printed on both streams.

        `env` is the command's whole environment. Any thread may call this.
        """
        what = " ".join([Path(command[0]).name, *command[1:3]])
        _log.debug("Running %s", " ".join([Path(command[0]).name, *command[1:2]]))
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
                        process_group=self._reaper.pid,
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
            self.failed_commands[f"output of {what}"] = printed
            raise EngineError(f"`{what}` {failure}: {decisive_line(printed)}".removesuffix(": "))
        return printed

    def close(self, *, keep: bool = False, busy: bool = False) -> None:
        """Has the reaper remove the cluster. With `keep`, that happens once its kubeconfig has been deleted.

        `busy` says that a background task may still create something, so the reaper keeps looking for longer.
        """
        assert self._reaper.stdin is not None
        assert self._reaper.stdout is not None
        with self._guard:
            if self._closed:
                return
            self._closed = True
        with self._lock, self._reaper.stdout:
            with suppress(BrokenPipeError), self._reaper.stdin as orders:
                orders.write(reaper.KEEP if keep else b"" if busy or self._unfinished else reaper.AT_REST)
            trouble = "" if keep else self._await_removal()
        if trouble:
            raise EngineError(f"{self.name} could not be removed; run `rehearse clean` later: {trouble}")

    def _await_removal(self) -> str:
        assert self._reaper.stdout is not None
        try:
            report = self._reaper.stdout.readline()
        except KeyboardInterrupt:
            # The wait goes on through one Ctrl-C. After a second one, the reaper finishes alone.
            self._reaper.stdout.readline()
            raise
        if report:
            self._reaper.wait()
            return report.decode(errors="replace").strip()
        return self._remove_without_reaper()

    def _remove_without_reaper(self) -> str:
        # The reaper has not been waited for, so its process ID cannot have gone to another process.
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(self._reaper.pid, signal.SIGKILL)
        self._reaper.wait()
        try:
            reaper.remove(selectors_of(self.name), quiet_seconds=1)
        except reaper.RemovalError as error:
            return str(error)
        finally:
            shutil.rmtree(self.folder, ignore_errors=True)
        return ""
