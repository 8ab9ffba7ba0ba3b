"""An upgrade's result, or the outcomes of scenarios, as JUnit XML for CI systems."""

from collections.abc import Iterable
from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path
from xml.etree.ElementTree import Element, ElementTree, SubElement, indent

from kube_rehearsal.model.result import Finding, Result, Verdict
from kube_rehearsal.report.markup import printable
from kube_rehearsal.report.summaries import time_taken, traffic_line


class Outcome(StrEnum):
    PASSED = "passed"
    FAILED = "failed"
    BAD_INPUT = "had bad input"
    UNKNOWN = "could not be judged"
    SKIPPED = "skipped"


@dataclass(frozen=True)
class ScenarioRecord:
    feature: str
    name: str
    outcome: Outcome
    message: str = ""
    # Wall time.
    seconds: float = 0


def write_scenarios_junit(path: Path, name: str, records: Iterable[ScenarioRecord]) -> None:
    suite = _add(root := Element("testsuites"), "testsuite", name=name)
    for each in records:
        case = _add(suite, "testcase", classname=each.feature, name=each.name, time=f"{each.seconds:.3f}")
        if each.outcome is not Outcome.PASSED:
            tag = {Outcome.FAILED: "failure", Outcome.SKIPPED: "skipped"}.get(each.outcome, "error")
            _add(case, tag, each.message, message=each.message.partition("\n")[0])
    _write(path, root, suite)


def write_junit(path: Path, name: str, result: Result) -> None:
    """A case per workload, and one for the rehearsal itself, so that no suite is empty."""
    suite = _add(root := Element("testsuites"), "testsuite", name=name)
    properties = _add(suite, "properties")
    for key, value in {
        "verdict": result.verdict.value,
        **result.upgrade,
        "clock": result.clock.value,
    }.items():
        _add(properties, "property", name=key, value=value)
    _add_rehearsal(suite, name, result)
    findings: dict[str, list[Finding]] = {}
    for finding in result.findings:
        findings.setdefault(finding.workload, []).append(finding)
    for summary in result.workloads:
        findings.setdefault(summary.workload, [])
    for workload, own in findings.items():
        _add_workload(_add(suite, "testcase", classname=name, name=workload), own, result)
    _write(path, root, suite)


def _write(path: Path, root: Element, suite: Element) -> None:
    cases = suite.findall("testcase")
    totals = {"tests": len(cases)}
    for total, tag in (("failures", "failure"), ("errors", "error"), ("skipped", "skipped")):
        totals[total] = sum(case.find(tag) is not None for case in cases)
    for element in (root, suite):
        element.attrib.update({key: str(number) for key, number in totals.items()})
    indent(root)
    path.parent.mkdir(parents=True, exist_ok=True)
    ElementTree(root).write(path, encoding="utf-8", xml_declaration=True)


def _add_rehearsal(suite: Element, name: str, result: Result) -> None:
    case = _add(suite, "testcase", classname=name, name="the rehearsal reached a verdict")
    if result.verdict is Verdict.UNKNOWN:
        _add(case, "error", "\n".join(result.errors), type="unknown", message=result.headline)
    notes = [
        result.headline,
        *([f"Duration: {time_taken(result)}"] if result.duration_seconds else []),
        *(f"Traffic: {traffic_line(each)}" for each in result.traffic),
        *(f"Warning: {each.message}" for each in result.warnings),
        *(f"Not rehearsed: {each}" for each in result.not_rehearsed),
    ]
    _add(case, "system-out", "\n".join(notes))


def _add_workload(case: Element, findings: list[Finding], result: Result) -> None:
    for each in findings:
        text = f"Cause: {each.cause}\nFix: {each.fix}"
        _add(case, "failure", text, type=each.effect.value, message=f"{each.effect}: {each.cause}")
    if not findings and result.verdict is Verdict.UNKNOWN:
        _add(case, "skipped", message="The rehearsal failed, so this workload was not judged.")


def _add(parent: Element, tag: str, text: str = "", /, **attributes: str) -> Element:
    element = SubElement(parent, tag, {key: printable(value) for key, value in attributes.items()})
    element.text = printable(text) or None
    return element
