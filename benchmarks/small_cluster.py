"""Times `rehearse upgrade` on 3-node dumps against starting a bare control plane and creating one pod."""

import compileall
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Mapping
from pathlib import Path

from kube_rehearsal.engines.embedded.control_plane import LocalControlPlane
from kube_rehearsal.engines.embedded.sandbox import Program, Sandbox
from kube_rehearsal.kube.client import Client
from kube_rehearsal.model.progress import Progress
from kube_rehearsal.model.version import Version
from kube_rehearsal.programs.control_plane import control_plane_programs

CASES = Path(__file__).parents[1] / "tests" / "cases"
ROUNDS = 5
SAVINGS = ("controllers", "watch-cache", "enable-priority-and-fairness")


class UsualSandbox(Sandbox):
    """Runs the programs without the flags by which the engine saves time: with every controller, for one."""

    def run(self, name: str, executable: Path, flags: Mapping[str, object]) -> Program:
        return super().run(name, executable, {key: flags[key] for key in flags if key not in SAVINGS})


def bare_control_plane(sandbox_type: type[Sandbox]) -> float:
    """Until the scheduler has looked at one pod."""
    programs = control_plane_programs(Version(30), Progress())
    started = time.perf_counter()
    sandbox = sandbox_type()
    try:
        control_plane = LocalControlPlane(sandbox, ["only"], programs)
        control_plane.launch(control_plane.leader)
        client = Client(control_plane.kubeconfig)
        control_plane.put_in_service(control_plane.leader)
        control_plane.start_controllers()
        metadata = {"name": "default", "namespace": "default"}
        if sandbox_type is Sandbox:
            client.create({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": metadata})
        while not client.list("ServiceAccount", "default")["items"]:
            time.sleep(0.01)
        spec = {"containers": [{"name": "one", "image": "none"}]}
        client.create({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec})
        while "conditions" not in client.get("Pod", "default/default")["status"]:
            time.sleep(0.01)
        return time.perf_counter() - started
    finally:
        sandbox.close()


def rehearsal(case: str) -> float:
    """The whole command, from Python's start to the finished Allure report."""
    with tempfile.TemporaryDirectory() as out:
        dump = CASES / case / "cluster.yaml"
        started = time.perf_counter()
        command = [sys.executable, "-m", "kube_rehearsal", "upgrade", str(dump), "--to", "1.31", "--out", out]
        if subprocess.run(command, capture_output=True).returncode > 1:
            sys.exit(f"{case} gave no verdict")
        return time.perf_counter() - started


def main() -> None:
    cases = ("all-is-well", "two-blockers", "spread-counts-cordoned-node")
    # As when installed: bytecode compiled, programs fetched.
    compileall.compile_dir(Path(__file__).parents[1] / "src", quiet=1)
    rehearsal(cases[0])
    rounds = [
        (*map(bare_control_plane, (UsualSandbox, Sandbox)), *map(rehearsal, cases)) for _ in range(ROUNDS)
    ]
    medians = [statistics.median(column) for column in zip(*rounds, strict=True)]
    for name, seconds in zip(
        ("bare control plane", "the same, with our flags", *cases), medians, strict=True
    ):
        print(f"{name:30} {seconds:5.1f} s  {seconds / medians[0]:.1f} x")


if __name__ == "__main__":
    main()
