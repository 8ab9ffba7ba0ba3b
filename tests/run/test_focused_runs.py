"""--focus on the embedded engine: the named workloads get the findings that the whole cluster gives them."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

from support.cases import Case
from support.focus import NAMED, padding, production
from support.objects import write
from support.records import check_judged_again

pytestmark = [pytest.mark.cluster]
TESTS = Path(__file__).parents[1]
CASES = [
    "cases/budget-equals-replicas",
    "cases/spread-counts-cordoned-node",
    "cases/webhook-gates-itself",
    "cases/green-in-other-zone",
    "cases/local-volume-replaced",
    "harm/cases/zookeeper-loses-majority",
    "harm/cases/volume-limit-reached",
    "harm/cases/spread-contradicts-disk",
]


def rehearse(*arguments, cwd=None):
    command = [sys.executable, "-m", "kube_rehearsal", *arguments]
    return subprocess.run(command, cwd=cwd, capture_output=True, text=True)


@pytest.mark.long
def test_a_safe_verdict_says_what_it_holds_for_and_its_feature_repeats_it(tmp_path):
    dump, out = write(tmp_path / "prod.json", production()), tmp_path / "out"
    run = rehearse("upgrade", dump, "--to=1.34", f"--focus={','.join(NAMED)}", f"--out={out}")
    assert run.returncode == 0, run.stdout + run.stderr
    result = json.loads((out / "result.json").read_text())
    assert result["headline"].startswith("For shop/abrupt and shop/graceful only: drains and placement")
    assert result["headline"].endswith("The focus cut 62 workloads and 44 nodes.")
    assert {each["workload"] for each in result["workloads"]} == set(NAMED)
    assert {each["workload"] for each in result["warnings"]} <= {*NAMED, None}
    assert "62 workloads outside the focus" in (out / "summary.md").read_text()
    check_judged_again(out)
    [feature] = out.glob("*.feature")
    assert 'And the focus is on "shop/abrupt" and "shop/graceful"' in feature.read_text()
    again = rehearse("run", feature, f"--out={tmp_path / 'again'}")
    assert again.returncode == 0, again.stdout + again.stderr


@pytest.mark.long
@pytest.mark.parametrize("folder", CASES)
def test_the_named_workloads_keep_their_findings_in_a_padded_cluster(tmp_path, folder):
    case = Case(TESTS / folder)
    named = {each["workload"] for each in case.expected["findings"]}
    arguments = ["upgrade", write(tmp_path / "padding.json", padding()), *case.expected["args"]]

    def findings(out, *more):
        run = rehearse(*arguments, *more, f"--out={tmp_path / out}", cwd=case.folder)
        assert run.returncode == 1, run.stdout + run.stderr
        result = json.loads((tmp_path / out / "result.json").read_text())
        return {(each["effect"], each["workload"]) for each in result["findings"]}

    whole = findings("whole")
    assert {workload for _, workload in whole} >= named
    assert findings("part", f"--focus={','.join(named)}") == {each for each in whole if each[1] in named}


@pytest.mark.long
def test_a_loss_is_judged_for_the_named_workloads_only(tmp_path):
    dump, out = write(tmp_path / "prod.json", production()), tmp_path / "out"
    arguments = ["failure", dump, "--focus=graceful", f"--out={out}"]
    refused = rehearse(*arguments, "--node=node-40")
    assert refused.returncode == 2
    assert "--focus has cut node-40" in refused.stderr
    run = rehearse(*arguments, "--node=node-21")
    assert run.returncode == 0, run.stdout + run.stderr
    assert json.loads((out / "result.json").read_text())["headline"].startswith("For shop/graceful only: ")
