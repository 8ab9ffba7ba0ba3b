"""Runs a command in the background, and collects its lines with the time at which each came."""

import signal
import subprocess
import threading
import time
from dataclasses import dataclass

# Only a test that fails waits this long.
PATIENCE_SECONDS = 120


@dataclass(frozen=True)
class Line:
    # In seconds since the epoch.
    at: float
    text: str


def until(holds, failure):
    """Waits until `holds` returns something true, and returns that. `failure` gives the message."""
    deadline = time.monotonic() + PATIENCE_SECONDS
    while not (held := holds()):
        assert time.monotonic() < deadline, failure()
        time.sleep(0.02)
    return held


class Child:
    def __init__(self, command, **options):
        self.lines = []
        self._process = subprocess.Popen(
            list(map(str, command)),
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            **options,
        )
        self._reader = threading.Thread(target=self._read, daemon=True)
        self._reader.start()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.end(signal.SIGKILL)

    @property
    def output(self):
        return "".join(f"{each.text}\n" for each in self.lines)

    @property
    def pid(self):
        return self._process.pid

    @property
    def is_running(self):
        return self._reader.is_alive()

    def lines_with(self, *words, after=0):
        return [each for each in self.lines if each.at >= after and all(word in each.text for word in words)]

    def await_line(self, *words, after=0):
        """Returns the first line that has all the words, once it has come."""

        def failure():
            return f"No line has {words}:\n{self.output}"

        until(lambda: self.lines_with(*words, after=after) or not self.is_running, failure)
        assert self.lines_with(*words, after=after), failure()
        return self.lines_with(*words, after=after)[0]

    def send(self, number):
        self._process.send_signal(number)

    def end(self, number):
        self.send(number)
        return self.wait()

    def wait(self):
        """Returns the exit status."""
        until(lambda: not self.is_running, lambda: f"{self._process.args} did not end:\n{self.output}")
        return self._process.wait()

    def _read(self):
        with self._process.stdout as output:
            for text in output:
                self.lines.append(Line(time.time(), text.rstrip("\n")))
