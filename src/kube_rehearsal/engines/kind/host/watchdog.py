"""Notices when one of a cluster's containers stops, or a program on a node keeps crashing, and says why.

Without it the rehearsal would wait minutes for something that cannot come, or blame a workload for the loss
of a node. A thread follows each container's console, to which inside/crashes.sh writes.
"""

import json
import re
import subprocess
import threading
from collections import defaultdict, deque
from collections.abc import Iterable

from kube_rehearsal.engines.kind.host.decisive_line import decisive_line
from kube_rehearsal.engines.kind.host.docker import DockerError, docker
from kube_rehearsal.model.errors import EngineError

_LOG_LINE = re.compile(r"kube-rehearsal log of ([\w-]+): (.*)")
_CRASHED = re.compile(r"kube-rehearsal crashed: ([\w-]+)")
# kind waits for the same words. With cgroup v2, running a command in a node any sooner breaks its cgroups.
_BOOTED = re.compile(r"Reached target .*Multi-User System|detected cgroup v1")
_COLOURS = re.compile(r"\x1b\[[\d;?]*[A-Za-z]")
_PREPARATION = "kube-rehearsal"
_NEED_A_QUORUM = ("etcd", "kube-apiserver")


class Watchdog:
    def __init__(self) -> None:
        # Once a control-plane node has been failed on purpose, etcd and the API servers may well crash.
        self.expects_api_crashes = False
        self._watches: dict[str, threading.Event] = {}
        self._followers: list[subprocess.Popen[str]] = []
        self._trouble: list[str] = []
        self._alarm = threading.Event()

    def watch(self, container: str, title: str) -> None:
        """Starts watching a container, which need not exist yet. `title` is such as "the node worker-1"."""
        self.forget(container)
        self._watches[container] = ended = threading.Event()
        arguments = [container, title, ended]
        threading.Thread(target=self._follow, args=arguments, name="watchdog", daemon=True).start()

    def forget(self, container: str) -> None:
        """Stops watching a container. Call this before stopping it on purpose."""
        if ended := self._watches.pop(container, None):
            ended.set()

    def close(self) -> None:
        for container in list(self._watches):
            self.forget(container)
        for follower in self._followers:
            follower.kill()

    def check(self, seconds: float = 0) -> None:
        """Raises `EngineError` if anything has died, or does so within `seconds`."""
        if self._alarm.wait(seconds):
            raise EngineError(self._trouble[0])

    def read(self, console: Iterable[str], title: str) -> str:
        """Reads a container's console to its end, notes the crashes in it, and returns its last lines."""
        logs: dict[str, list[str]] = defaultdict(list)
        last: deque[str] = deque(maxlen=50)
        for line in (_COLOURS.sub("", each).rstrip() for each in console):
            if logged := _LOG_LINE.search(line):
                logs[logged[1]].append(logged[2])
            elif not (crashed := _CRASHED.search(line)):
                last.append(line)
            elif not (self.expects_api_crashes and crashed[1] in _NEED_A_QUORUM):
                program, cause = crashed[1], decisive_line("\n".join(logs[crashed[1]]))
                what = (
                    "the network could not be set up"
                    if program == _PREPARATION
                    else f"{program} keeps crashing"
                )
                self._note(f"{what} on {title}: {cause}")
        return "\n".join(last)

    def _follow(self, container: str, title: str, ended: threading.Event) -> None:
        has_started = False
        while not ended.is_set():
            state = _state_of(container)
            if state.get("Status", "created") != "created":
                has_started, last_lines = True, self._read_console(container, title)
                state = _state_of(container)
                if state and not state["Running"] and not ended.is_set():
                    how = (
                        "ran out of memory"
                        if state["OOMKilled"]
                        else f"ended with status {state['ExitCode']}"
                    )
                    self._note(f"the container of {title} {how}: {decisive_line(last_lines)}")
                    return
            if has_started and not state and not ended.is_set():
                self._note(f"the container of {title} is gone, or Docker has stopped answering")
                return
            ended.wait(0.5)

    def _read_console(self, container: str, title: str) -> str:
        with subprocess.Popen(
            ["docker", "logs", "--follow", container],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            errors="replace",
            start_new_session=True,
        ) as follower:
            self._followers.append(follower)
            return self.read(follower.stdout or (), title)

    def _note(self, trouble: str) -> None:
        self._trouble.append(trouble.removesuffix(": "))
        self._alarm.set()


def boots_of(container: str) -> int:
    """Returns how often a node has booted far enough for commands to be run in it."""
    return len(_BOOTED.findall(docker("logs", container)))


def _state_of(container: str) -> dict[str, object]:
    try:
        return dict(json.loads(docker("container", "inspect", "--format={{json .State}}", container)))
    except DockerError:
        return {}
