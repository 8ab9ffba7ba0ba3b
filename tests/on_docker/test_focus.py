"""A cluster that is too large for kind, cut down to two workloads and upgraded under real requests."""

import json
import subprocess
import sys

import pytest

from support.focus import NAMED, production
from support.objects import write

pytestmark = [pytest.mark.docker, pytest.mark.timeout(1500), pytest.mark.usefixtures("unchanged_host")]


def test_two_workloads_of_a_50_node_dump_get_a_verdict_under_real_traffic(tmp_path):
    dump, out = write(tmp_path / "prod.json", production()), tmp_path / "out"
    # With --seed, no further node order is searched for, each of which would take a cluster of its own.
    options = ["--to=1.34", "--engine=kind", f"--focus={','.join(NAMED)}", "--seed=0", f"--out={out}"]
    command = [sys.executable, "-m", "kube_rehearsal", "upgrade", dump, *options]
    run = subprocess.run(command, capture_output=True, text=True)
    assert run.returncode == 1, run.stdout + run.stderr
    result = json.loads((out / "result.json").read_text())
    found = [(each["effect"], each["workload"]) for each in result["findings"]]
    assert found == [("dropped-requests", "shop/abrupt")], run.stdout
    traffic = {each["service"]: each for each in result["traffic"]}
    assert set(traffic) == set(NAMED)
    assert traffic["shop/graceful"]["failed"] == 0
    assert traffic["shop/graceful"]["requests"] > 1000
    assert result["headline"].startswith("For shop/abrupt and shop/graceful only: ")
    assert (len(result["focus"]["nodes"]), len(result["focus"]["cut_nodes"])) == (6, 44)
