"""--fix on a whole repository: the printed command applies the diff, and the repository is then safe."""

import json
import shlex
import shutil
from pathlib import Path

import pytest

from support.changes import deployed, dump_file
from support.diffs import files_in
from support.fixes import assert_afresh_agrees, pairs, shell
from support.gitops import DEFINITION, application, chart, deployment, git, write
from support.objects import budget, workload

pytestmark = pytest.mark.cluster
CASES = Path(__file__).with_name("repositories")
# The control plane is a minor ahead of the nodes already, which saves replacing it.
ROLL = "--from 1.33 --to 1.33"


def rehearse(folder, arguments, status):
    run = shell(f"rehearse upgrade {arguments} --out out", folder)
    assert run.returncode == status, run.stdout + run.stderr
    return json.loads((folder / "out/result.json").read_text()), run.stdout


@pytest.mark.parametrize(
    ("name", "changed"),
    [
        ("argo-values", "envs/prod.yaml"),
        pytest.param("terraform-with-modules", "apps/web.yaml", marks=pytest.mark.long),
        pytest.param("repository-with-other-files", "apps/web.yaml", marks=pytest.mark.long),
    ],
)
def test_the_patched_repository_is_safe(name, changed, tmp_path):
    shutil.copytree(CASES / name / "repo", tmp_path / "repo")
    expected, before = json.loads((CASES / name / "expect.json").read_text()), files_in(tmp_path / "repo")
    arguments = shlex.join(expected["args"])
    result, printed = rehearse(tmp_path, f"{arguments} --fix", 1)
    fixing = result["fixing"]
    assert (result["verdict"], pairs(result["findings"])) == (
        expected["verdict"],
        pairs(expected["findings"]),
    )
    assert (fixing["verdict"], fixing["diff"], files_in(tmp_path / "repo")) == (
        "safe",
        "fixes/fixes.diff",
        before,
    )
    assert (tmp_path / "out/fixes/fixes.diff").stat().st_mode & 0o077 == 0
    for text in (printed, (tmp_path / "out/summary.md").read_text()):
        assert all(each in text.replace("\\", "") for each in (changed, fixing["apply_command"]))
    assert shell(fixing["apply_command"], tmp_path).returncode == 0
    assert [name for name, data in files_in(tmp_path / "repo").items() if before[name] != data] == [changed]
    assert rehearse(tmp_path, arguments, 0)[0]["verdict"] == "safe"


@pytest.mark.long
def test_beside_a_snapshot(tmp_path):
    dump_file(tmp_path, deployed(workload("web"), ["n1"]), as_snapshot=True)
    write(tmp_path / "repo", {"apps/web.yaml": application("web", "web"), "web/a.yaml": workload("web")})
    arguments = "dump.json repo --from 1.31 --to 1.31"
    fixing = rehearse(tmp_path, f"{arguments} --fix", 1)[0]["fixing"]
    assert (fixing["verdict"], shell(fixing["apply_command"], tmp_path).returncode) == ("safe", 0)
    assert rehearse(tmp_path, arguments, 0)[0]["verdict"] == "safe"


@pytest.mark.long
def test_an_open_question_outlasts_the_fixes_and_only_what_is_asked_for_is_fixed(tmp_path):
    remote = application(
        "cache", repoURL="https://charts.example.invalid", chart="cache", targetRevision="1.0.0"
    )
    files = {
        "cluster.yaml": DEFINITION,
        "apps/all.yaml": (application("shop", "shop"), application("blog", "blog", "blog"), remote),
        "shop/all.yaml": (deployment(), deployment("cart"), budget("cart", minAvailable=1)),
        "blog/all.yaml": deployment(),
    }
    git(write(tmp_path, chart("ignored/web") | files | {".gitignore": "ignored\nout\n"}), "init")
    fixing = rehearse(tmp_path, f". {ROLL} --fix-only blocked", 1)[0]["fixing"]
    assert [pairs(each["answers"]) for each in fixing["fixes"]] == [{("blocked", "shop/cart")}]
    assert ["not asked for" in each["why"] for each in fixing["unfixed"]] == [True, True]
    assert_afresh_agrees(fixing, tmp_path / "out", tmp_path)
    fixing = rehearse(tmp_path / "apps", f".. {ROLL} --fix", 1)[0]["fixing"]
    assert (fixing["verdict"], len(fixing["fixes"])) == ("unknown", 3)
    assert shell(fixing["apply_command"], tmp_path / "apps").returncode == 0
    result = rehearse(tmp_path, f". {ROLL}", 3)[0]
    assert (result["verdict"], result["findings"]) == ("unknown", [])
