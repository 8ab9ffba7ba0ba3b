"""The gate, orders, comparisons and fixes in the terminal, in JUnit and in Markdown."""

import io
from dataclasses import replace
from pathlib import Path
from xml.etree import ElementTree

from markdown_it import MarkdownIt
from report.decided import REASON, everything, through_the_gate
from rich.console import Console

from kube_rehearsal.history.record import ScenarioOutcome, ScenarioRecord, ScenarioSummary
from kube_rehearsal.model.result import Effect, Finding, Fixing, RehearsalWarning, Verdict
from kube_rehearsal.report.text.junit import write_junit
from kube_rehearsal.report.text.markdown import summarise
from kube_rehearsal.report.text.terminal import show_result, show_scenarios
from support.records import calm, record_of, shop


def printed(result, **options):
    console = Console(file=io.StringIO(), width=300, markup=False)
    show_result(console, result, Path("out"), **options)
    return [" ".join(line.split()) for line in console.file.getvalue().splitlines()]


def test_the_terminal_gives_the_verdict_the_gate_and_that_nothing_is_fixed_yet():
    lines = printed(everything().result)
    *_, verdict, lost, _, gate, fixes, warning, command = lines[: lines.index("What to do, in order:")]
    assert verdict.startswith("BLOCKED The upgrade would not finish, because of shop/gateway;")
    assert lost == "Data is lost in tools/cache."
    assert gate.startswith("GATE FAILED The gate fails on 2 new findings")
    assert fixes == "NOT FIXED YET 1 fix passes."
    assert "NOT fixed" in warning
    assert "stays blocked until you apply the changes in out/fixes/." in warning
    assert command.endswith(": rehearse upgrade fixed")


def test_a_gate_does_not_hide_the_duration():
    result = record_of(calm()).result
    [line] = [each for each in printed(result) if "It takes " in each]
    assert line in printed(replace(result, gate=everything().result.gate))


def test_the_name_of_a_failed_scenario_does_not_read_as_its_verdict():
    console = Console(file=io.StringIO(), width=300)
    summary = ScenarioSummary("Shop", "The upgrade is safe", ScenarioOutcome.FAILED)
    show_scenarios(console, [ScenarioRecord(summary, (), everything())])
    assert 'Scenario "The upgrade is safe" failed. Data is lost' in console.file.getvalue()


def test_the_terminal_shows_every_part_of_a_decision():
    lines = printed(everything().result, verbose=True)
    expected = [
        "accepted outage shop/db, down 3 min 20 s (modelled), always",
        f"Gate Accepted: {REASON}",
        "blocked shop/gateway, only in an unfavourable order",
        "Replay --seed 0",
        "surge safe 7 min 1 4 none",
        "blue-green not possible there are no new groups",
        "passes rehearsal Run 2 replicas of Deployment shop/gateway.",
        "Patch out/fixes/gateway.yaml",
        "- data-loss tools/cache: No patch moves data.",
        "Fixed since the baseline: outage shop/old.",
    ]
    assert [each for each in expected if each not in lines] == []
    assert not any("was tried" in each for each in lines)
    assert any(each.startswith("in-place blocked does not finish") for each in lines)


def test_with_no_fix_nothing_is_to_be_applied():
    fixing = Fixing(Verdict.BLOCKED, "Nothing helps.", 3)
    assert "NO FIX Nothing helps." in printed(record_of(shop(), fixing=fixing).result)


def test_the_warnings_that_fail_under_strict_are_named(tmp_path):
    record = through_the_gate(
        record_of(calm(), warnings=(RehearsalWarning("odd", "It is odd."),)), strict=True
    )
    lines = printed(record.result)
    assert lines[lines.index("Warnings that fail under --strict") + 1] == "- It is odd."
    write_junit(tmp_path / "junit.xml", "a", record.result)
    assert ElementTree.parse(tmp_path / "junit.xml").findtext(".//failure") == "odd: It is odd."


def test_junit_keeps_what_is_excused_and_tells_the_rehearsed_fix(tmp_path):
    write_junit(tmp_path / "junit.xml", "a", everything().result)
    suite = ElementTree.parse(tmp_path / "junit.xml").find("testsuite")
    [excused] = suite.find("testcase[@name='shop/db']")
    assert (excused.tag, REASON in excused.text, "--seed 1" in excused.text) == ("system-out", True, True)
    assert "Rehearsed fix: Run 2 replicas" in suite.findtext("testcase[@name='shop/gateway']/failure")
    assert suite.find("properties/property[@name='gate']").get("value") == "failed"
    notes = suite.findtext("testcase/system-out")
    assert [
        each for each in ("NOT fixed", "Strategy: surge", "Seed: 1", "Fixed since") if each not in notes
    ] == []


def test_names_stay_text_in_markdown():
    bad = "# [a](http://b) <img src=x> *c* `d` | e\n- ~~f~~ &amp; \\ $g$"
    finding = Finding(Effect.OUTAGE, bad, bad, bad)
    record = replace(record_of(shop(), findings=(finding,), not_rehearsed=(bad, "- a", "1. a")), title=bad)
    tokens = MarkdownIt("commonmark").enable(["table", "strikethrough"]).parse(summarise(record))
    texts = [[one.content for one in each.children] for each in tokens if each.children]
    assert texts.count([" ".join(bad.split())]) == 3
    assert (["- a"] in texts, ["1. a"] in texts) == (True, True)
