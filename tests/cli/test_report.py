import json
import shutil
from pathlib import Path

import pytest
from cli.command import Project
from jsonschema import validate
from report.decided import everything

from kube_rehearsal.history.record import ScenarioOutcome, ScenarioRecord, ScenarioSummary
from kube_rehearsal.model.progress import Progress
from kube_rehearsal.report.allure.tests import write_scenario_test
from kube_rehearsal.run.store.claiming import claimed_for_a_run
from kube_rehearsal.run.store.results_folder import ResultsFolder
from support.result_schema import result_schema

STORED = Path(__file__).parents[1] / "report/stored/history-1.jsonl.gz"


def contents(folder):
    """JSON is parsed, since 0 may come back as 0.0."""
    files = {each: each.read_bytes() for each in folder.rglob("*") if each.is_file() and each.name[0] != "."}
    return {
        str(file.relative_to(folder)): json.loads(data) if file.suffix == ".json" else data
        for file, data in files.items()
    }


def test_every_report_is_made_again_from_the_history_alone_with_no_kubernetes_client(tmp_path):
    project, outputs = Project(tmp_path), ResultsFolder(tmp_path / "first")
    outputs.save(record := everything())
    outputs.make_report(record.title, Progress())
    project.out.mkdir(parents=True)
    for file in (outputs.history, outputs.trends):
        shutil.copy(file, project.out)
    stale = ScenarioSummary("Stale", "Of an earlier run", ScenarioOutcome.UNKNOWN, "It is gone.")
    write_scenario_test(project.out / "allure-results", ScenarioRecord(stale))
    project.environment["PYTHONPROFILEIMPORTTIME"] = "1"
    ran = project.rehearse("report", "reports/out")
    assert (ran.returncode, "BLOCKED" in ran.stdout, "Report: " in ran.stdout) == (0, True, True)
    assert [line for line in ran.stderr.splitlines() if line.endswith((" kubernetes", " pytest"))] == []
    first, again = contents(outputs.folder), contents(project.out)
    # The page tells when it was made.
    assert len(again.pop("report.html")) == pytest.approx(len(first.pop("report.html")), rel=0.001)
    assert again == first


def test_a_history_of_the_first_release_still_opens(tmp_path):
    shutil.copy(STORED, tmp_path / "history.jsonl.gz")
    results = ResultsFolder(tmp_path)
    results.renew(record := results.stored().clusters[""])
    assert [each.workload for each in record.result.findings] == ["shop/first", "shop/last"]
    assert "Upgrade the control plane to 1.31" in (tmp_path / "summary.md").read_text()
    validate(json.loads((tmp_path / "result.json").read_bytes()), result_schema())


@pytest.fixture
def saved(project):
    (outputs := ResultsFolder(project.out)).save(everything())
    with outputs.writing() as new:
        new.report.write_text("the report")
    outputs.feature("upgrade").write_text("extended")
    return outputs


def test_a_cut_off_history_is_bad_input_and_nothing_is_lost(project, saved):
    saved.history.write_bytes(saved.history.read_bytes()[:-100])
    before, ran = contents(project.out), project.rehearse("report", "reports/out")
    assert (ran.returncode, ran.stdout, contents(project.out)) == (2, "", before)
    assert ran.stderr.startswith("error: reports/out/history.jsonl.gz:")


def test_without_a_generator_the_old_report_stays(project, saved):
    before, ran = contents(project.out), project.rehearse("report", "reports/out")
    assert (ran.returncode, "npx allure" in ran.stderr, contents(project.out)) == (3, True, before)


@pytest.mark.parametrize(
    ("folder", "cause"), [(".", "no history.jsonl.gz here"), ("nowhere", "no such folder")]
)
def test_a_folder_without_a_history_is_refused(project, folder, cause):
    ran = project.rehearse("report", folder)
    assert (ran.returncode, cause in ran.stderr, list(project.folder.iterdir())) == (2, True, [])


def test_a_new_run_clears_all_but_the_trends_and_the_feature_and_sets_the_last_result_aside(saved):
    saved.trends.write_text('{"knownTestCaseIds":[')
    last = json.loads(saved.result.read_text())
    with claimed_for_a_run(saved.folder):
        left = contents(saved.folder)
    assert sorted(left) == ["allure-history.jsonl", "previous-result.json", "upgrade.feature"]
    assert left["previous-result.json"] == last
