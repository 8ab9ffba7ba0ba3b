from dataclasses import replace
from xml.etree import ElementTree

from report.samples import RESULT, SAFE, UNKNOWN

from kube_rehearsal.model.result import Effect, Finding
from kube_rehearsal.report.text.junit import write_junit


def suite_of(result, tmp_path):
    write_junit(tmp_path / "out" / "junit.xml", "1.30 to 1.31", result)
    return ElementTree.parse(tmp_path / "out" / "junit.xml").find("testsuite")


def totals(suite):
    return [int(suite.get(name)) for name in ("tests", "failures", "errors", "skipped")]


def test_a_workload_is_a_case_and_each_finding_a_failure(tmp_path):
    suite = suite_of(RESULT, tmp_path)
    assert totals(suite) == [6, 3, 0, 0]
    failures = suite.findall("testcase[@name='shop/cache']/failure")
    assert [each.get("type") for each in failures] == ["data-loss", "outage"]
    assert failures[1].text == "Cause: StatefulSet cache has 1 replica.\nFix: Run 2 replicas."
    assert len(suite.find("testcase[@name='shop/web']")) == 0


def test_an_unknown_verdict_is_an_error_and_passes_no_workload(tmp_path):
    suite = suite_of(UNKNOWN, tmp_path)
    assert totals(suite) == [2, 0, 1, 1]
    assert suite.findtext("testcase/error") == "etcd stopped."


def test_a_safe_upgrade_of_an_empty_cluster_has_a_passing_case(tmp_path):
    assert totals(suite_of(replace(SAFE, workloads=()), tmp_path)) == [1, 0, 0, 0]


def test_a_finding_outside_the_table_is_kept_whatever_its_text(tmp_path):
    result = replace(RESULT, workloads=(), findings=(Finding(Effect.BLOCKED, "a/<b>", "x\x1b&", "y"),))
    assert suite_of(result, tmp_path).findtext("testcase[@name='a/<b>']/failure") == "Cause: x\ufffd&\nFix: y"
