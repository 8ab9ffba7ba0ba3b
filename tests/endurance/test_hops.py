"""Every minor that conda-forge builds. `tox -e long` runs this."""

import subprocess
import sys
from itertools import pairwise

import pytest

from kube_rehearsal.history.record_file import read_record
from kube_rehearsal.model.events import ControlPlaneNodeChanged
from support.cases import CACHED, USUAL
from support.objects import budget, live, node, placed, stored, write

pytestmark = [pytest.mark.cluster, pytest.mark.long]
MINORS = range(29, 35)


def upgraded(folder, first, last, *more, python=USUAL):
    nodes = [
        node(name, zone, version=f"v1.{first}.0") for name, zone in (("n1", "a"), ("n2", "a"), ("n3", "b"))
    ]
    web = [*placed("web", ["n1", "n2", "n3"]), budget("web", maxUnavailable=1)]
    write(folder / "cluster.json", live(*nodes, *web, *more))
    arguments = ("upgrade", "cluster.json", "--to", f"1.{last}", "--out", "out")
    ran = subprocess.run([sys.executable, *python, *arguments], cwd=folder, capture_output=True, text=True)
    assert "Traceback" not in ran.stdout + ran.stderr, ran.stdout + ran.stderr
    record = read_record(folder / "out/history.jsonl.gz")
    served = [
        each.version
        for each in record.parts[0].events
        if isinstance(each, ControlPlaneNodeChanged) and each.up
    ]
    assert [int(each.split(".")[1]) for each in served] == list(range(first, last + 1))
    return record.result


@pytest.mark.parametrize(("first", "last"), [*pairwise(MINORS), (MINORS[0], MINORS[-1])])
@pytest.mark.parametrize("python", [USUAL, CACHED], ids=["usual", "cached"])
def test_a_sound_cluster_is_safe(tmp_path, first, last, python):
    result = upgraded(tmp_path, first, last, python=python)
    assert result.verdict == "safe", result.headline
    [web] = result.workloads
    assert (web.lowest_ready, web.ready_after) == (2, 3)
    assert web.moves >= 3 * (last - first)


@pytest.mark.parametrize(("first", "last"), list(pairwise(MINORS)))
def test_faults_are_found(tmp_path, first, last):
    stubborn = [*placed("stubborn", ["n3"]), budget("stubborn", minAvailable=1)]
    result = upgraded(tmp_path, first, last, *stubborn, *stored("ledger", "n1"))
    found = {(each.effect, each.workload) for each in result.findings}
    assert found == {("blocked", "shop/stubborn"), ("outage", "shop/ledger")}
