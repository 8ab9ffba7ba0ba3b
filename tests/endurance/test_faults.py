"""A fault at a seeded point of a known case. A few seeds are in every run; `tox -e faults` runs all."""

import json
import subprocess
import sys
import time
from contextlib import ExitStack
from itertools import islice
from pathlib import Path
from random import Random

import pytest
from endurance.faults import FAULTS, HARMLESS, PROGRAMS, Scene

from kube_rehearsal.history.record_file import read_record
from support.cases import CASES
from support.leftovers import eventually_none, working_under

pytestmark = pytest.mark.cluster
CUTTING = Path(__file__).with_name("cutting.py")
ALWAYS = ("etcd", "harness", "compaction")


def seeded():
    for seed in range(5 * len(FAULTS)):
        fault = list(FAULTS)[seed % len(FAULTS)]
        is_quick = seed < len(FAULTS) and fault in ALWAYS
        yield pytest.param(seed, fault, marks=() if is_quick else pytest.mark.long)


@pytest.mark.parametrize(("seed", "fault"), list(seeded()))
def test_a_fault_gives_the_right_verdict_or_says_why_there_is_none(seed, fault, tmp_path, record_property):
    chance = Random(seed)
    case = chance.choice(CASES)
    with ExitStack() as stack:
        (tmp_path / "tmp").mkdir()
        scene = Scene(chance, stack, tmp_path, tmp_path / "tmp", tmp_path / "out")
        scene.environment["WITH_WATCH_CACHE"] = "yes" if seed // len(FAULTS) % 2 else ""
        status, told = run_with(FAULTS[fault](scene), case, scene)
        record_property("status", status)
        assert "Traceback" not in told, told
        assert eventually_none(lambda: [*working_under(scene.temporary), *scene.temporary.iterdir()]) == []
        if status in (0, 1) or fault in HARMLESS:
            case.check(status, scene.out, told)
        elif fault == "harness":
            check_what_is_salvaged(case, scene.out)
        elif fault == "full-out":
            assert (status, "No space left" in told) == (3, True), told
        else:
            check_unknown(fault, status, scene.out, told)


def run_with(strike, case, scene):
    command = case.command(scene.out, [CUTTING])
    environment = {**scene.environment, "TMPDIR": str(scene.temporary)}
    output = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    with subprocess.Popen(command, cwd=case.folder, env=environment, **output) as harness:
        scene.stack.callback(harness.kill)
        told = []
        for line in harness.stdout:
            told.append(line)
            if line.startswith("Starting"):
                break
        # Every case tells of at least this many steps.
        told += islice(harness.stdout, scene.chance.randrange(6))
        time.sleep(scene.chance.uniform(0, 0.2))
        strike(harness)
        told += harness.stdout
    return harness.returncode, "".join(told)


def check_unknown(fault, status, out, told):
    assert status == 3, told
    record = read_record(out / "history.jsonl.gz")
    assert record.result.verdict == "unknown"
    cause = {"compaction": "were not seen", "full-tmp": "is full"}.get(fault, fault)
    assert cause in record.result.errors[0]
    logs = record.parts[0].diagnostics
    assert any(name.startswith(fault if fault in PROGRAMS else "") for name in logs), list(logs)


def check_what_is_salvaged(case, out):
    ran = subprocess.run(
        [sys.executable, "-m", "kube_rehearsal", "report", out], capture_output=True, text=True
    )
    assert ran.returncode == 0, ran.stderr
    result = json.loads((out / "result.json").read_text())
    if (out / "history.jsonl.gz").exists() and not (out / "journal").exists():
        assert result["verdict"] == case.expected["verdict"]
    else:
        assert (result["verdict"], result["errors"]) == (
            "unknown",
            ["the command was ended before it had a verdict"],
        )
