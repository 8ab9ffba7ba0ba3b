"""One process of a control plane, watched from its start to its end."""

import os
import signal
import subprocess
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

_TAIL_BYTES = 20_000


class Program:
    def __init__(
        self,
        name: str,
        executable: Path,
        process: subprocess.Popen[bytes],
        log: Path,
        on_fall: Callable[["Program"], None],
    ) -> None:
        self.name, self.executable = name, executable
        self._process, self._log, self._on_fall = process, log, on_fall
        self.may_end = False
        self._watcher = threading.Thread(target=self._watch, name=f"watcher of {name}", daemon=True)
        self._watcher.start()

    @property
    def is_running(self) -> bool:
        return self._watcher.is_alive()

    def ending(self) -> str:
        status = self._process.returncode
        if status < 0:
            hint = ", as when memory runs out" if status == -signal.SIGKILL else ""
            return f"{self.name} was ended by signal {-status} ({signal.strsignal(-status)}){hint}"
        lines = self.tail().splitlines()
        errors = [line for line in lines if line.startswith(("Error:", "E", "F", "panic"))] or lines
        last_words = " ".join(errors[-2:])[-600:]
        return f"{self.name} ended with status {status}" + (f": {last_words}" if last_words else "")

    def tail(self) -> str:
        try:
            with self._log.open("rb") as log:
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
        self._process.wait()
        if not self.may_end:
            self._on_fall(self)
