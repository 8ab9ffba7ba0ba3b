"""An upgrade's result, or the outcomes of scenarios, as JUnit XML for CI systems."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from xml.etree.ElementTree import Element, ElementTree, SubElement, indent

from kube_rehearsal.history.record import ScenarioOutcome, ScenarioSummary
from kube_rehearsal.model.result import Finding, GateOutcome, OpenQuestion, Result
from kube_rehearsal.model.wording import count, listing, printable
from kube_rehearsal.report.decisions import (
    ORDER_HEADINGS,
    STRATEGY_HEADINGS,
    by_workload,
    circumstances,
    effect_of,
    gate_outcome_of,
    is_new,
    named,
    not_fixed_yet,
    order_cells,
    particulars,
    rehearsed_for,
    strategy_cells,
    strict_failures,
    why_unknown,
)
from kube_rehearsal.report.questions import in_full, of_other_strategies, questions_by_workload, unaccepted
from kube_rehearsal.report.summaries import time_taken, traffic_line

NEEDS_KIND = "needs --engine kind"


def write_scenarios_junit(path: Path, name: str, records: Iterable[ScenarioSummary]) -> None:
    suite = _add(root := Element("testsuites"), "testsuite", name=name)
    for each in records:
        case = _add(suite, "testcase", classname=each.feature, name=each.name, time=f"{each.seconds:.3f}")
        if each.outcome is not ScenarioOutcome.PASSED:
            tag = {ScenarioOutcome.FAILED: "failure", ScenarioOutcome.SKIPPED: "skipped"}.get(
                each.outcome, "error"
            )
            _add(case, tag, each.message, message=each.message.partition("\n")[0])
    _write(path, root)


def write_junit(path: Path, name: str, result: Result) -> None:
    write_suites(path, {name: result})


def write_suites(path: Path, results: Mapping[str, Result]) -> None:
    root = Element("testsuites")
    for name, result in results.items():
        _fill(_add(root, "testsuite", name=name), name, result)
    _write(path, root)


def _fill(suite: Element, name: str, result: Result) -> None:
    """A case per workload, and one for the rehearsal itself, so that no suite is empty."""
    properties = _add(suite, "properties")
    for key, value in {
        "verdict": result.verdict.value,
        **({"gate": result.gate.outcome.value} if result.gate else {}),
        **result.upgrade,
        "clock": result.clock.value,
    }.items():
        _add(properties, "property", name=key, value=value)
    _add_rehearsal(suite, name, result)
    if warnings := strict_failures(result):
        case = _add(suite, "testcase", classname=name, name="no warning, under --strict")
        text = "\n".join(f"{each.kind}: {each.message}" for each in warnings)
        _add(case, "failure", text, type="warning", message=count(len(warnings), "warning"))
    findings, questions = by_workload(result.findings), questions_by_workload(result)
    for workload in dict.fromkeys((*findings, *questions, *(each.workload for each in result.workloads))):
        case = _add(suite, "testcase", classname=name, name=workload)
        _add_workload(case, findings.get(workload, []), questions.get(workload, []), result)


def _write(path: Path, root: Element) -> None:
    for element in (root, *root):
        cases = list(element.iter("testcase"))
        element.set("tests", str(len(cases)))
        for total, tag in (("failures", "failure"), ("errors", "error"), ("skipped", "skipped")):
            element.set(total, str(sum(case.find(tag) is not None for case in cases)))
    indent(root)
    path.parent.mkdir(parents=True, exist_ok=True)
    ElementTree(root).write(path, encoding="utf-8", xml_declaration=True)


def _add_rehearsal(suite: Element, name: str, result: Result) -> None:
    case = _add(suite, "testcase", classname=name, name="the rehearsal reached a verdict")
    if gate_outcome_of(result) is GateOutcome.UNKNOWN:
        why = why_unknown(result)
        _add(case, "error", "\n".join(result.other_errors) or why, type="unknown", message=why)
    notes = [
        result.headline,
        *_decisions(result),
        *([f"Duration: {time_taken(result)}"] if result.duration_seconds else []),
        *(f"Traffic: {traffic_line(each)}" for each in result.traffic),
        *(f"Warning: {each.message}" for each in result.warnings),
        *(f"Not rehearsed: {each}" for each in result.not_rehearsed),
    ]
    _add(case, "system-out", "\n".join(notes))


def _decisions(result: Result) -> Iterator[str]:
    if gate := result.gate:
        yield gate.headline
        yield from (f"Mended: {named(each)}" for each in gate.mended)
        yield from (f"To look after: {each}" for each in gate.notes)
    if fixing := result.fixing:
        yield f"{fixing.headline} {not_fixed_yet(result, fixing)}".rstrip()
    yield from (f"Strategy: {_row(STRATEGY_HEADINGS, strategy_cells(each))}" for each in result.comparison)
    yield from of_other_strategies(result)
    yield from (f"Seed: {_row(ORDER_HEADINGS, order_cells(each))}" for each in result.orders)


def _row(headings: Sequence[str], cells: Sequence[str]) -> str:
    pairs = list(zip(headings, cells, strict=True))[1:]
    return "; ".join([cells[0], *(f"{heading.lower()} {cell}" for heading, cell in pairs if cell)])


def _add_workload(
    case: Element, findings: list[Finding], questions: list[OpenQuestion], result: Result
) -> None:
    new = [each for each in findings if is_new(each)]
    for each in new:
        told = ", ".join([each.effect, *circumstances(each, result)])
        _add(case, "failure", _text(each, result), type=each.effect.value, message=f"{told}: {each.cause}")
    is_unknown = gate_outcome_of(result) is GateOutcome.UNKNOWN
    # A run that exits with 1 has no error, so there an open question only keeps its case from passing.
    deciding = [] if new else unaccepted(questions)
    if deciding:
        text = "\n\n".join(map(in_full, deciding))
        message = f"open question: {listing(each.kind for each in deciding)}"
        if is_unknown:
            _add(case, "error", text, type="open-question", message=message)
        else:
            _add(case, "skipped", text, message=message)
    elif not new and is_unknown:
        _add(case, "skipped", message="The rehearsal could not be judged, so neither was this workload.")
    texts = [f"{effect_of(each)}\n{_text(each, result)}" for each in findings if not is_new(each)]
    texts += (in_full(each) for each in questions if each not in deciding)
    if texts:
        _add(case, "system-out", "\n\n".join(texts))


def _text(finding: Finding, result: Result) -> str:
    sentences = (*particulars(finding), *rehearsed_for(finding, result))
    return "\n".join(f"{label}: {text}" for label, text in sentences)


def _add(parent: Element, tag: str, text: str = "", /, **attributes: str) -> Element:
    element = SubElement(parent, tag, {key: printable(value) for key, value in attributes.items()})
    element.text = printable(text) or None
    return element
