import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import kube_rehearsal
from kube_rehearsal import EngineError, Rehearsal
from support.objects import placed
from support.rehearsals import NODES, opened

ROOT = Path(__file__).parents[2]
MANUAL = (ROOT / "docs/reference/python.md").read_text()
IN_ONE_CALL, STEP_BY_STEP = re.findall(r"```python\n(.*?)```", MANUAL, re.DOTALL)


def test_every_public_name_is_documented():
    methods = [name for name in vars(Rehearsal) if not name.startswith("_")]
    assert [name for name in (*kube_rehearsal.__all__, *methods) if f"`{name}" not in MANUAL] == []


def test_a_closed_rehearsal_starts_nothing_and_is_not_safe(tmp_path):
    with opened(tmp_path, *NODES, *placed("web", ["n1"])) as rehearsal:
        pass
    for use in (rehearsal.nodes, lambda: rehearsal.upgrade("1.31")):
        with pytest.raises(EngineError, match="closed"):
            use()
    assert rehearsal.result().verdict == "unknown"


@pytest.mark.cluster
def test_the_manuals_rehearsal_runs():
    run = subprocess.run([sys.executable, "-c", STEP_BY_STEP], cwd=ROOT, capture_output=True, text=True)
    assert run.stdout.startswith("blocked\ndefault/orders: PodDisruptionBudget orders-budget"), run.stderr


@pytest.mark.cluster
@pytest.mark.long
def test_the_manuals_upgrade_runs(tmp_path):
    shutil.copy(ROOT / "tests/cases/budget-equals-replicas/cluster.yaml", tmp_path)
    run = subprocess.run([sys.executable, "-c", IN_ONE_CALL], cwd=tmp_path, capture_output=True, text=True)
    assert run.stdout.startswith("blocked "), run.stderr
    assert "safe" in run.stdout
    assert (tmp_path / "reports/prod/fixed/cluster.yaml").exists()
