"""Every report of a watched upgrade tells of something that has happened, and of what was not seen."""

import ast
import base64
import io
import json
import re
from pathlib import Path
from xml.etree import ElementTree

import pytest
from rich.console import Console
from watch.histories import START, WatchScript

import kube_rehearsal
from kube_rehearsal.checks.past_tense import ADVICE, PAST
from kube_rehearsal.checks.timeline import timeline
from kube_rehearsal.files.recognition import is_recognised
from kube_rehearsal.history.record_file import read_record
from kube_rehearsal.model.events import PendingReason, ProberStalled, Refusal, Untried
from kube_rehearsal.model.watching import Concern, ConcernType, WatchEnding
from kube_rehearsal.report.text.terminal import show_result
from kube_rehearsal.run.store.results_folder import ResultsFolder

OF_A_REHEARSAL = re.compile(
    r"rehears(?!e upgrade|e watch)|--keep|\bseeds?\b|modelled|\bwould\b|\binput\b|\bbook\b", re.IGNORECASE
)
MARKUP = "<b>*bold*</b>"


def eventful():
    """An hour passes before and after. The database goes down, and the gateway blocks n2 for a while."""
    script = WatchScript()
    web, db = script.workload("web", "n1", "n2"), script.workload("db", "n1", kind="StatefulSet")
    gateway = script.workload("gateway", "n2", "n3")
    script.probe("front")
    script.wait(1)
    script.begin(Concern(ConcernType.BUDGET, "shop/gateway", f"It allows {MARKUP} nothing.", "", True))
    script.wait(3599)
    script.upgrade_api(40)
    script.move(web, 0, to="n2")
    script.evict(db, 0)
    script.fail("front", 12)
    script.start(db, 0, "n3")
    script.reboot("n1")
    script.drain("n2")
    script.block(gateway, 0)
    script.wait(240)
    script.free(gateway, 0)
    script.upgrade_nodes()
    script.wait(3600)
    return script.end()


def stuck():
    script = WatchScript(self_managed=True)
    web, gateway = script.workload("web", "n1"), script.workload("gateway", "n1")
    script.begin()
    script.upgrade_api()
    script.evict(web, 0)
    script.block(gateway, 0)
    script.wait(100)
    return script.interrupt()


def calm():
    script = WatchScript()
    script.workload("web", "n1", "n2")
    script.begin()
    script.upgrade_everything()
    return script.end()


def idle():
    script = WatchScript()
    script.workload("web", "n1", "n2")
    script.begin()
    return script.end(WatchEnding.TIME_UP)


def killed():
    script = WatchScript()
    script.begin()
    script.lose_contact(5)
    return script.kill()


def printed(result, **options):
    console = Console(file=io.StringIO(), width=120, markup=False, highlight=False)
    show_result(console, result, **options)
    return console.file.getvalue()


def saved(script, folder):
    results = ResultsFolder(folder)
    results.save(script.record())
    return results


def pages(results):
    """The text of each Allure test, and of the pictures in it."""
    for path in results.allure.glob("*-result.json"):
        test = json.loads(path.read_text())
        html = test.get("descriptionHtml", "")
        pictures = [base64.b64decode(each).decode() for each in re.findall(r'base64,([^"]+)', html)]
        text = re.sub(r"<[^>]+>", " ", " ".join([html, *pictures]))
        yield test["name"], " ".join([text, json.dumps(test.get("statusDetails", ""))])


@pytest.mark.parametrize("history", [eventful, stuck, calm, idle, killed])
def test_no_report_speaks_of_a_rehearsal(history, tmp_path):
    results = saved(script := history(), tmp_path)
    result = script.record().result
    texts = {
        "terminal": printed(result) + printed(result, verbose=True),
        "summary": results.summary.read_text(),
        "junit": results.junit.read_text(),
        "timeline": re.sub(r"<[^>]+>", " ", results.timeline.read_text()),
        **dict(pages(results)),
    }
    assert {
        name: found
        for name, text in texts.items()
        if (found := OF_A_REHEARSAL.findall(" ".join(text.split())))
    } == {}
    assert all(map(is_recognised, (results.summary, results.junit, results.timeline, results.result)))
    assert read_record(results.history).result == result


def test_each_report_has_the_parts_of_a_watch(tmp_path):
    results = saved(script := eventful(), tmp_path)
    record = script.record()
    overview, summary = dict(pages(results))[record.title], results.summary.read_text()
    for text in (printed(record.result, verbose=True), summary, overview):
        for part in (
            "no-go",
            "No node is cordoned",
            "What was not seen",
            "4 min, freed",
            "12 of 7",
            "10:01:57",
        ):
            assert part in text
        assert "40 s went unseen" in " ".join(text.split())
    assert "\\<b\\>\\*bold\\*" in summary
    assert "&lt;b&gt;*bold*" in overview
    assert "No node is cordoned: yes" in results.junit.read_text()


def test_the_timeline_is_of_the_upgrade_and_shows_nothing_as_up_that_was_not_seen(tmp_path):
    script = eventful()
    drawn = timeline(script.events, script.result())
    began = drawn.started - START
    first, last = (began + each for each in drawn.window)
    assert 3570 < first < 3600 < 3600 + script.result().duration_seconds < last < 4200
    picture = ElementTree.parse(saved(script, tmp_path).timeline).getroot()
    shades = [each for each in picture.iter() if each.get("class") == "unseen"]
    middle = float(shades[0].get("x")) + float(shades[0].get("width")) / 2
    up_meanwhile = [
        next(row.itertext())
        for row in picture.iterfind(".//*[@class='row']")
        for bar in row.iterfind(".//*[@class='up']")
        if 0 < middle - float(bar.get("x")) < float(bar.get("width"))
    ]
    assert (len(shades), up_meanwhile) == (3, ["front"])
    assert {"not seen", "10:02:00"} <= set(picture.itertext())


@pytest.mark.parametrize(
    "refusal",
    [
        *(Refusal.BUDGET, Refusal.OVERLAPPING_BUDGETS, Refusal.NO_CONTROLLER, Refusal.FINALIZER),
        *(Refusal.DEAD_NODE, Refusal.SPARED, Refusal.OPERATOR, Refusal.OTHER),
    ],
)
@pytest.mark.parametrize(
    "reason",
    [
        *(PendingReason.UNSCHEDULABLE, PendingReason.WEBHOOK, PendingReason.QUOTA, PendingReason.ADMISSION),
        *(PendingReason.VOLUME_IN_USE, PendingReason.VOLUME_HELD, PendingReason.NOT_STARTING),
    ],
)
def test_every_cause_that_a_watch_can_infer_is_in_the_past(refusal, reason):
    script = WatchScript()
    web, gateway = script.workload("web", "n1"), script.workload("gateway", "n1")
    script.begin()
    script.evict(web, 0)
    script.hinder(web, reason, pod=1)
    script.block(gateway, 0, refusal, detail="the annotation example.com/keep")
    findings = script.end().result().findings
    assert len(findings) == 3
    for finding in findings:
        assert not OF_A_REHEARSAL.search(finding.cause + finding.fix)
        # These two say what Kubernetes always does.
        told = re.sub(r"(Kubernetes never evicts|The refusal is inferred).*?\.", "", finding.cause)
        assert not re.search(r"\b(is|are|has|does|cannot|needs|stays|ends|fits|holds|denies)\b", told), told


def test_every_phrase_that_is_reworded_is_still_in_use():
    """A check whose sentence changes must not fall back into the present unnoticed."""
    root = Path(kube_rehearsal.__file__).parent
    files = [*root.glob("checks/**/*.py"), *root.glob("watch/*.py"), root / "engines/shared/volumes.py"]
    trees = (ast.parse(each.read_text()) for each in files if each.name != "past_tense.py")
    constants = (node.value for tree in trees for node in ast.walk(tree) if isinstance(node, ast.Constant))
    source = "\n".join(each for each in constants if isinstance(each, str))
    # These have a verb or a name that is filled in.
    filled_in = {" lacks the label ", " lack the label ", " goes down with ", ", Someone ", ") needs "}
    filled_in |= {" has the annotation ", " has the label "}
    filled_in |= {
        f" {verb} no {what}" for verb in ("has", "have") for what in ("room for ", "storage capacity")
    }
    filled_in |= {f" {verb} {what}" for verb in ("is", "are") for what in ("cordoned", "not ready")}
    filled_in |= {"is not placed", ", and stays up only if its pods start as fast as they did here"}
    assert [each for each in (*PAST, *ADVICE) if each not in source and each not in filled_in] == []


@pytest.mark.parametrize("doubt", ["stall", "fault", "late probe"])
def test_an_unknown_verdict_never_says_that_nothing_is_required(doubt, tmp_path):
    script = WatchScript()
    script.workload("web", "n1", "n2")
    script.probe("front", error="refused" * (doubt == "late probe"))
    script.wait(1)
    script.begin()
    script.upgrade_api()
    script.fail("front", 0)
    if doubt != "late probe":
        script.add(*((ProberStalled, 5) if doubt == "stall" else (Untried, "the watch failed to follow x")))
    script.upgrade_nodes()
    assert script.end().result().verdict == "unknown"
    assert "Nothing is required" not in saved(script, tmp_path).summary.read_text()
