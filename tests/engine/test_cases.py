"""Dumps of a real control plane, whose answers come from upgrading it with the real `kubectl drain`."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

pytestmark = pytest.mark.cluster
CASES = sorted((Path(__file__).parents[1] / "cases").iterdir())


def pairs(findings):
    return {(each["effect"], each["workload"]) for each in findings}


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)
def test_the_command_gives_the_known_answer(case, tmp_path):
    expected = json.loads((case / "expect.json").read_text())
    command = [sys.executable, "-m", "kube_rehearsal", "upgrade", *expected["args"], "--out", tmp_path]
    run = subprocess.run(command, cwd=case, capture_output=True, text=True)
    assert run.returncode == (0 if expected["verdict"] == "safe" else 1), run.stdout + run.stderr
    result = json.loads((tmp_path / "result.json").read_text())
    assert result["verdict"] == expected["verdict"]
    assert pairs(result["findings"]) == pairs(expected["findings"])
    for workload, words in expected["mentions"].items():
        causes = " ".join(each["cause"] for each in result["findings"] if each["workload"] == workload)
        assert [word for word in words if word not in causes] == []
