import json
import re
from base64 import b64decode
from dataclasses import replace

import pytest
from report.samples import FEATURE, RESULT, SAFE, START, STEPS, TIMELINE, UNKNOWN

from kube_rehearsal.model.result import Caution, Effect, Finding, Verdict, WorkloadSummary
from kube_rehearsal.report.allure_results import describe, write_upgrade_results
from kube_rehearsal.report.timeline_svg import draw_timeline


def written(folder, result=RESULT, steps=STEPS, timeline=TIMELINE):
    write_upgrade_results(folder, "1.30 to 1.31", steps, result, timeline, FEATURE)
    (path,) = folder.glob("*-result.json")
    return json.loads(path.read_bytes())


@pytest.mark.parametrize(
    ("verdict", "status"),
    [("safe", "passed"), ("disruptive", "failed"), ("blocked", "failed"), ("unknown", "broken")],
)
def test_the_status_follows_the_verdict(tmp_path, verdict, status):
    assert written(tmp_path, replace(SAFE, verdict=Verdict(verdict)))["status"] == status


def test_gherkin_steps_are_steps(tmp_path):
    test = written(tmp_path)
    assert [(step["name"], step["status"]) for step in test["steps"]] == [(s.text, s.status) for s in STEPS]
    assert test["steps"][-1]["statusDetails"] == {"message": "4 findings"}
    assert (test["start"], test["stop"]) == (START * 1000, START * 1000 + 11600)


def test_the_message_is_the_headline_and_the_findings(tmp_path):
    assert written(tmp_path)["statusDetails"]["message"].splitlines() == [
        RESULT.headline,
        "data-loss: shop/cache",
        "blocked: shop/gateway",
        "outage: shop/orders-mysql (down 1 min 7 s) and shop/cache (down for an instant)",
    ]


def test_the_timeline_the_result_and_the_feature_are_attached(tmp_path):
    attached = written(tmp_path)["attachments"]
    bodies = {each["name"]: (tmp_path / each["source"]).read_text(encoding="utf-8") for each in attached}
    assert bodies["timeline.svg"] == draw_timeline(TIMELINE)
    assert json.loads(bodies["result.json"])["verdict"] == "blocked"
    assert bodies["upgrade.feature"] == FEATURE


def test_a_rehearsal_that_never_began_says_why(tmp_path):
    test = written(tmp_path, UNKNOWN, steps=(), timeline=None)
    assert "etcd stopped." in test["statusDetails"]["message"]
    assert "etcd stopped." in test["descriptionHtml"]
    assert [each["name"] for each in test["attachments"]] == ["result.json", "upgrade.feature"]


def test_the_description_tells_everything_and_shows_the_timeline():
    page = describe(RESULT, TIMELINE)
    sentences = [text for finding in RESULT.findings for text in (finding.cause, finding.fix)]
    sentences += [RESULT.headline, RESULT.warnings[0].message, *RESULT.not_rehearsed, "kube-system/coredns"]
    assert [each for each in sentences if each not in page] == []
    assert "8 min 40 s (modelled)" in page
    assert b64decode(re.search(r'base64,([^"]+)', page)[1]).decode() == draw_timeline(TIMELINE)


def test_the_description_escapes_its_text():
    bad = "<img src=x>"
    result = replace(
        RESULT,
        headline=bad,
        findings=(Finding(Effect.OUTAGE, bad, bad, bad),),
        warnings=(Caution(bad, bad, bad),),
        workloads=(WorkloadSummary(bad, bad, 0, 0, 0, 0),),
        not_rehearsed=(bad,),
        errors=(bad,),
        stopped_at=bad,
        upgrade={"from": bad, "to": bad, bad: bad},
    )
    assert "<img" not in describe(result)


def test_a_long_table_keeps_the_workloads_that_matter():
    quiet = tuple(WorkloadSummary(f"a/quiet-{n}", "Deployment", 2, 2, 2, 0) for n in range(100))
    page = describe(replace(RESULT, workloads=quiet + RESULT.workloads))
    assert ">shop/web</td>" in page
    assert ">shop/gateway</td>" in page
    assert "77 more have no findings" in page
