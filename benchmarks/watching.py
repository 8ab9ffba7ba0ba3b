"""What `rehearse watch` costs while the control plane is upgraded and every node is replaced.

It exits with 1 if the watcher takes more than 1 GiB or a quarter of a core, or misses part of the roll.
"""

import argparse
import compileall
import json
import statistics
import sys
import threading
import time
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory

import psutil

ROOT = Path(__file__).parents[1]
sys.path.insert(0, str(ROOT / "tests"))

from rolled_cluster import RolledCluster  # noqa: E402
from watch.child import Child  # noqa: E402

FROM, TO = 33, 34
MOST_BYTES, MOST_CORES = 2**30, 0.25
MIB = 2**20
REPORT_SECONDS = 900


class Memory(threading.Thread):
    """Samples the most memory that the watcher has held, and that its child processes have."""

    def __init__(self, process: psutil.Process) -> None:
        super().__init__(daemon=True)
        self._process, self.own, self.children = process, 0, 0

    def run(self) -> None:
        while self._process.is_running():
            with suppress(psutil.Error, OSError):
                self.own = max(self.own, self._process.memory_info().rss, self._high_water_mark())
                children = self._process.children(recursive=True)
                # Between its fork and its exec, a child shows its parent's memory.
                others = [each for each in children if each.exe() != self._process.exe()]
                self.children = max(self.children, sum(each.memory_info().rss for each in others))
            time.sleep(0.25)

    def _high_water_mark(self) -> int:
        """Linux remembers a peak that fell between two samples."""
        lines = Path(f"/proc/{self._process.pid}/status").read_text().splitlines() if psutil.LINUX else ()
        return next((int(each.split()[1]) * 1024 for each in lines if each.startswith("VmHWM")), 0)


def cpu_seconds(process: psutil.Process) -> float:
    return sum(process.cpu_times()[:2])


def lags(watcher: Child, cordoned: dict[str, float]) -> list[float]:
    """Returns how long after each cordon the watcher first printed the node's name."""
    first = {name: watcher.lines_with(name, after=at)[:1] for name, at in cordoned.items()}
    return [lines[0].at - cordoned[name] for name, lines in first.items() if lines]


def measure(cluster: RolledCluster, folder: Path, at_once: int) -> bool:
    flags = ["--kubeconfig", cluster.control_plane.kubeconfig, "--context", "rehearsal", "--until", f"1.{TO}"]
    launched = time.time()
    command = [sys.executable, "-m", "kube_rehearsal", "watch", *flags, "--out", folder / "watch"]
    watcher = cluster.enter_context(Child(command, cwd=folder))
    process = psutil.Process(watcher.pid)
    (memory := Memory(process)).start()
    # The first line about the live cluster follows the go or no-go.
    answered = watcher.await_line("Progress:").at
    print(f"Go or no-go: after {answered - launched:.1f} s, with {memory.own / MIB:.0f} MiB")

    idle = cpu_seconds(process)
    time.sleep(10)
    print(f"While nothing happens: {(cpu_seconds(process) - idle) / 10:.1%} of a core")

    began, spent = time.time(), cpu_seconds(process)
    cluster.upgrade_control_plane(TO)
    back = watcher.await_line("Contact is back", after=began)
    print(f"The API server's restart: {cpu_seconds(process) - spent:.1f} s of CPU. {back.text[9:]}")

    began, spent, changes = time.time(), cpu_seconds(process), cluster.pod_changes
    cluster.roll(at_once)
    ended, spent, changes = time.time(), cpu_seconds(process) - spent, cluster.pod_changes - changes
    cores, late = spent / (ended - began), lags(watcher, cluster.cordoned)
    print(f"The roll: {ended - began:.0f} s, {len(cluster.evicted)} evictions, {changes} changes of pods")
    each_eviction = spent / len(cluster.evicted)
    print(f"CPU over the roll: {cores:.1%} of a core, or {each_eviction * 1000:.1f} ms for each eviction")
    print(
        f"From a cordon to its line, for {len(late)} nodes: "
        f"{statistics.median(late):.2f} s in the median, {max(late):.2f} s at most"
    )

    while watcher.is_running and time.time() < ended + REPORT_SECONDS:
        time.sleep(0.1)
    status = watcher.wait()
    (folder / "output.txt").write_text(watcher.output)
    result = json.loads((folder / "watch" / "result.json").read_text())
    losses = [each.text for each in watcher.lines_with("CONTACT LOST", after=began)]
    print(f"Verdict {result['verdict']}, status {status}, {time.time() - ended:.0f} s after the roll")
    print(f"Losses of contact during the roll: {len(losses)}", *losses, sep="\n  ")
    print(
        f"Peak memory: {memory.own / MIB:.0f} MiB, and {memory.children / MIB:.0f} MiB for Allure's process"
    )
    return memory.own <= MOST_BYTES and cores <= MOST_CORES and status == 0 and not losses


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nodes", type=int, default=500, help="each has 20 pods")
    parser.add_argument("--at-once", type=int, default=5, help="how many nodes are replaced at a time")
    parser.add_argument("--keep", type=Path, help="a folder for the watcher's output and results")
    options = parser.parse_args()
    compileall.compile_dir(ROOT / "src", quiet=1)
    with TemporaryDirectory() as scratch, RolledCluster() as cluster:
        (folder := (options.keep or Path(scratch)).absolute()).mkdir(parents=True, exist_ok=True)
        cluster.start(options.nodes, FROM)
        print(f"{options.nodes} nodes and {cluster.pods} pods of {cluster.pod_bytes()} bytes each")
        is_within_limits = measure(cluster, folder, options.at_once)
    sys.exit(0 if is_within_limits else 1)


if __name__ == "__main__":
    main()
