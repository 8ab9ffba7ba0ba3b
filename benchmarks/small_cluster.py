"""Times `rehearse upgrade` on 3-node dumps against starting a bare control plane and creating one pod."""

import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from kube_rehearsal.engines.embedded.control_plane import LocalControlPlane
from kube_rehearsal.engines.embedded.sandbox import Sandbox
from kube_rehearsal.kube.client import Client
from kube_rehearsal.model.progress import Progress
from kube_rehearsal.model.version import Version
from kube_rehearsal.programs.control_plane import control_plane_programs

CASES = Path(__file__).parents[1] / "tests" / "cases"
ROUNDS = 5


def bare_control_plane() -> float:
    """With the engine's own flags, which start faster than the defaults. One pod is made and tried."""
    programs = control_plane_programs(Version(30), Progress())
    started = time.perf_counter()
    sandbox = Sandbox()
    try:
        control_plane = LocalControlPlane(sandbox, ["only"], programs)
        control_plane.launch(control_plane.leader)
        client = Client(control_plane.kubeconfig)
        control_plane.put_in_service(control_plane.leader)
        control_plane.start_controllers()
        metadata = {"name": "default", "namespace": "default"}
        client.create({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": metadata})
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
    rehearsal(cases[0])
    rounds = [(bare_control_plane(), *map(rehearsal, cases)) for _ in range(ROUNDS)]
    medians = [statistics.median(column) for column in zip(*rounds, strict=True)]
    for name, seconds in zip(("bare control plane", *cases), medians, strict=True):
        print(f"{name:30} {seconds:5.1f} s  {seconds / medians[0]:.1f} x")


if __name__ == "__main__":
    main()
