"""What a command costs, by process."""

import resource
import subprocess
import time
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass

import psutil

_CONTROL_PLANE = ("etcd", "kube-apiserver", "kube-controller", "kube-scheduler")


@dataclass(frozen=True)
class Cost:
    seconds: float
    # In seconds, by program. "harness" is all that no other was seen to use, so it errs on the high side.
    cpu: dict[str, float]
    # The most that all of its processes held at once, in bytes.
    memory: int
    status: int

    @property
    def own_share(self) -> float:
        return self.cpu["harness"] / sum(self.cpu.values())


def measure(command: list[str], period: float) -> Cost:
    before, started = _cpu_of_children(), time.perf_counter()
    used: dict[psutil.Process, tuple[str, float]] = {}
    memory = 0
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as running:
        top = psutil.Process(running.pid)
        while running.poll() is None:
            held = 0
            with suppress(psutil.Error):
                for each in (top, *top.children(recursive=True)):
                    with suppress(psutil.Error), each.oneshot():
                        used[each] = each.name(), sum(each.cpu_times()[:2])
                        held += each.memory_info().rss
            memory = max(memory, held)
            with suppress(subprocess.TimeoutExpired):
                running.wait(period)
    seconds, cpu = time.perf_counter() - started, Counter[str]()
    for name, spent in used.values():
        if program := next((each for each in (*_CONTROL_PLANE, "node") if name.startswith(each)), None):
            cpu["allure" if program == "node" else program] += spent
    rest = _cpu_of_children() - before - sum(cpu.values())
    return Cost(seconds, {**cpu, "harness": rest}, memory, running.returncode)


def _cpu_of_children() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime
