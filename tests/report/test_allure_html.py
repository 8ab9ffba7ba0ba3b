import json
import re
import shutil
from base64 import b64decode

import pytest
from report.samples import FEATURE, RESULT, SAFE, STEPS, TIMELINE

from kube_rehearsal.model.progress import Progress
from kube_rehearsal.programs.node import Node
from kube_rehearsal.report import allure_html
from kube_rehearsal.report.allure_html import ReportUnavailableError, write_report
from kube_rehearsal.report.allure_results import write_upgrade_results
from kube_rehearsal.report.offline_page import offline_page


@pytest.fixture
def results(tmp_path):
    folder = tmp_path / "results [1]"
    write_upgrade_results(folder, "1.30 to 1.31", STEPS, RESULT, TIMELINE, FEATURE)
    return folder


def report(results, title="Rehearsal"):
    """Runs the real Allure, which is fetched if it is not in the cache."""
    target = results.parent / "out" / "report.html"
    write_report(results, target, Progress(), title)
    assert list(target.parent.iterdir()) == [target]
    return target.read_text(encoding="utf-8")


def embedded_tests(page):
    return [
        json.loads(b64decode(data)) for data in re.findall(r'd\("data/test-results/\w+\.json","(.*?)"', page)
    ]


def test_the_report_is_one_page_that_names_no_host_and_opens_its_only_test(results, monkeypatch):
    monkeypatch.setenv("GITHUB_ACTIONS", "true")
    monkeypatch.setenv("GITHUB_REPOSITORY", "acme/private-name")
    page = report(results, title="--<shop> & co")
    assert set(re.findall(r"https?://([\w.-]+)", page)) <= {"www.w3.org"}
    assert "gtag(" not in page
    assert page.index("default-src 'none'") < page.index("<script")
    assert "--&lt;shop&gt; &amp; co" in page
    assert "private-name" not in page
    assert str(results.parent) not in page
    (test,) = embedded_tests(page)
    assert test["status"] == "failed"
    assert "data:image/svg+xml" in test["descriptionHtml"]
    assert f'"#{test["id"]}"' in page


def test_a_report_of_several_tests_opens_on_their_list(results):
    write_upgrade_results(results, "1.31 to 1.32", STEPS, SAFE, None, FEATURE)
    page = report(results)
    assert sorted(test["status"] for test in embedded_tests(page)) == ["failed", "passed"]
    assert "location.hash" not in page


def test_tests_are_grouped_by_feature(results):
    test = {"uuid": "1", "name": "A drain", "labels": [{"name": "feature", "value": "Blue-green"}]}
    (results / "1-result.json").write_text(json.dumps(test))
    tree = json.loads(b64decode(re.search(r'd\("widgets/tree\.json","(.*?)"', report(results))[1]))
    assert [group["name"] for group in tree["groupsById"].values()] == ["Blue-green"]


def test_without_a_generator_the_message_gives_the_command(results, tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", "")
    monkeypatch.setenv("KUBE_REHEARSAL_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("KUBE_REHEARSAL_CONDA_FORGE_URL", "off")
    target = tmp_path / "report.html"
    target.write_text("an earlier run")
    with pytest.raises(ReportUnavailableError) as raised:
        write_report(results, target, Progress(), "Rehearsal")
    assert f"npx allure@3.18.0 awesome --single-file '{results}'" in str(raised.value)
    assert not target.exists()


@pytest.mark.parametrize(("program", "cause"), [("false", "ended with status 1"), ("true", "wrote no page")])
def test_a_failing_generator_leaves_nothing(results, tmp_path, monkeypatch, program, cause):
    monkeypatch.setattr(allure_html, "find_node", lambda _: Node(shutil.which(program), None))
    monkeypatch.setattr(allure_html, "npm_packages", lambda *_: tmp_path)
    with pytest.raises(ReportUnavailableError, match=cause):
        report(results)
    assert list((tmp_path / "out").iterdir()) == []


def test_no_results_give_no_report(tmp_path):
    with pytest.raises(ReportUnavailableError, match="holds no results"):
        report(tmp_path / "absent")


def test_a_page_that_would_load_from_a_host_is_refused():
    with pytest.raises(ValueError, match=r"would load https://fonts\.example"):
        offline_page('<meta charset="utf-8"><link href="https://fonts.example/a.css">')
