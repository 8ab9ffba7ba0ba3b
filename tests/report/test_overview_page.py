import re
from base64 import b64decode
from dataclasses import replace

from report.samples import RESULT, TIMELINE

from kube_rehearsal.model.result import Effect, Finding, RehearsalWarning, WorkloadSummary
from kube_rehearsal.report.allure.overview_page import describe
from kube_rehearsal.report.timeline.svg import draw_for_a_page


def test_the_description_tells_everything_and_shows_the_timeline():
    page = describe(RESULT, TIMELINE)
    sentences = [text for finding in RESULT.findings for text in (finding.cause, finding.fix)]
    sentences += [RESULT.headline, RESULT.warnings[0].message, *RESULT.not_rehearsed, "kube-system/coredns"]
    assert [each for each in sentences if each not in page] == []
    assert "8 min 40 s (modelled)" in page
    assert b64decode(re.search(r'base64,([^"]+)', page)[1]).decode() == draw_for_a_page(TIMELINE)


def test_the_description_escapes_its_text():
    bad = "<img src=x>"
    result = replace(
        RESULT,
        headline=bad,
        findings=(Finding(Effect.OUTAGE, bad, bad, bad),),
        warnings=(RehearsalWarning(bad, bad, bad),),
        workloads=(WorkloadSummary(bad, bad, 0, 0, 0, 0),),
        not_rehearsed=(bad,),
        errors=(bad,),
        stopped_at=bad,
        upgrade={"from": bad, "to": bad, bad: bad},
    )
    assert "<img" not in describe(result)


def test_characters_that_xml_forbids_are_replaced():
    assert "<b>a\ufffd\ufffd&amp;</b>" in describe(replace(RESULT, headline="a\x1b\ud800&"))


def test_a_long_table_keeps_the_workloads_that_matter():
    quiet = tuple(WorkloadSummary(f"a/quiet-{n}", "Deployment", 2, 2, 2, 0) for n in range(100))
    page = describe(replace(RESULT, workloads=quiet + RESULT.workloads))
    assert ">shop/web</td>" in page
    assert ">shop/gateway</td>" in page
    assert "77 more have no findings" in page
