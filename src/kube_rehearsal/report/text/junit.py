"""Writes junit.xml, which CI systems show as test results.

A cluster's result becomes a suite with one test case for each workload, which fails on a new finding. The
scenarios of `rehearse run` become one suite with a test case for each.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from xml.etree.ElementTree import Element, ElementTree, SubElement, indent

from kube_rehearsal.history.record import ScenarioOutcome, ScenarioSummary
from kube_rehearsal.model.result import Finding, GateOutcome, OpenQuestion, Result
from kube_rehearsal.model.wording import count, listing, printable
from kube_rehearsal.report import wording
from kube_rehearsal.report.comparison import comparison_line
from kube_rehearsal.report.grouping import in_full, of_other_strategies, unaccepted
from kube_rehearsal.report.plan import real_upgrade

_TAGS = {ScenarioOutcome.FAILED: "failure", ScenarioOutcome.SKIPPED: "skipped"}


def write_scenarios_junit(path: Path, name: str, records: Iterable[ScenarioSummary]) -> None:
    suite = _add(root := Element("testsuites"), "testsuite", name=name)
    for each in records:
        case = _add(suite, "testcase", classname=each.feature, name=each.name, time=f"{each.seconds:.3f}")
        if each.outcome is not ScenarioOutcome.PASSED:
            tag = _TAGS.get(each.outcome, "error")
            _add(case, tag, each.message, message=each.message.partition("\n")[0])
    _write(path, root)


def write_junit(path: Path, name: str, result: Result) -> None:
    write_suites(path, {name: result})


def write_suites(path: Path, results: Mapping[str, Result]) -> None:
    """Write one file with a suite for each result, by name."""
    root = Element("testsuites")
    for name, result in results.items():
        _fill_suite(_add(root, "testsuite", name=name), name, result)
    _write(path, root)


def _fill_suite(suite: Element, name: str, result: Result) -> None:
    """Fill a suite with the result's properties, and a test case for each workload.

    One more case is for the rehearsal itself, so no suite is empty, and one for warnings that fail --strict.
    """
    properties = _add(suite, "properties")
    for key, value in {
        "verdict": result.verdict.value,
        **({"gate": result.gate.outcome.value} if result.gate else {}),
        **result.upgrade,
        "clock": result.clock.value,
    }.items():
        _add(properties, "property", name=key, value=value)
    _add_rehearsal(suite, name, result)
    if warnings := wording.strict_failures(result):
        case = _add(suite, "testcase", classname=name, name="no warning, under --strict")
        text = "\n".join(f"{each.kind}: {each.message}" for each in warnings)
        _add(case, "failure", text, type="warning", message=count(len(warnings), "warning"))
    findings, questions = wording.by_workload(result.findings), wording.by_workload(result.open_questions)
    for workload in dict.fromkeys((*findings, *questions, *(each.workload for each in result.workloads))):
        case = _add(suite, "testcase", classname=name, name=workload)
        _add_workload(case, findings.get(workload, []), questions.get(workload, []), result)


def _write(path: Path, root: Element) -> None:
    """Count the test cases into the totals of each suite and of the root, and write the file."""
    for element in (root, *root):
        cases = list(element.iter("testcase"))
        element.set("tests", str(len(cases)))
        for total, tag in (("failures", "failure"), ("errors", "error"), ("skipped", "skipped")):
            element.set(total, str(sum(case.find(tag) is not None for case in cases)))
    indent(root)
    path.parent.mkdir(parents=True, exist_ok=True)
    ElementTree(root).write(path, encoding="utf-8", xml_declaration=True)


def _add_rehearsal(suite: Element, name: str, result: Result) -> None:
    case = _add(suite, "testcase", classname=name, name=f"the {wording.run_noun(result)} reached a verdict")
    if wording.gate_outcome_of(result) is GateOutcome.UNKNOWN:
        why = wording.why_unknown(result)
        _add(case, "error", "\n".join(result.other_errors) or why, type="unknown", message=why)
    notes = [
        result.headline,
        *_notes(result),
        *([f"Duration: {wording.time_taken(result)}"] if result.duration_seconds else []),
        *(f"Traffic: {wording.traffic_line(each)}" for each in result.traffic),
        *(f"Warning: {each.message}" for each in result.warnings),
        *(f"{wording.not_covered_heading(result)}: {each}" for each in result.not_rehearsed),
    ]
    _add(case, "system-out", "\n".join(notes))


def _notes(result: Result) -> Iterator[str]:
    """Yield lines about a watch's end checks, the gate, the fixes, the compared strategies and the seeds."""
    for check in result.watch.end_checks if result.watch else ():
        yield f"{check.claim}: {real_upgrade.check_outcome(check)}"
    yield from filter(None, [comparison_line(result)])
    if gate := result.gate:
        yield gate.headline
        yield from (f"{wording.FIXED_HEADING}: {wording.named(each)}" for each in gate.mended)
        yield from (f"{wording.ATTENTION_HEADING}: {each}" for each in gate.notes)
    if fixing := result.fixing:
        yield f"{fixing.headline} {wording.not_fixed_yet(result)}".rstrip()
    yield from _rows(*wording.strategy_table(result))
    yield from of_other_strategies(result)
    yield from _rows(*wording.order_table(result))


def _rows(headings: Sequence[str], rows: Sequence[Sequence[str]]) -> Iterator[str]:
    """Yield each row of a table as a line, such as "Seed: 1; verdict safe"."""
    for name, *cells in rows:
        pairs = zip(map(str.lower, headings[1:]), cells, strict=True)
        yield "; ".join([f"{headings[0]}: {name}", *(f"{key} {cell}" for key, cell in pairs if cell)])


def _add_workload(
    case: Element, findings: list[Finding], questions: list[OpenQuestion], result: Result
) -> None:
    new = [each for each in findings if wording.is_new(each)]
    for each in new:
        message = f"{wording.one_line(each, result)}: {each.cause}"
        _add(
            case,
            "failure",
            _finding_text(each, result),
            type=each.effect.value,
            message=message,
        )
    is_unknown = wording.gate_outcome_of(result) is GateOutcome.UNKNOWN
    # An open question is an error only if the run could not be judged. Otherwise its test case is skipped,
    # because a run that exits with 1 must show no error.
    unanswered = [] if new else unaccepted(questions)
    if unanswered:
        text = "\n\n".join(map(in_full, unanswered))
        message = f"open question: {listing(each.kind for each in unanswered)}"
        if is_unknown:
            _add(case, "error", text, type="open-question", message=message)
        else:
            _add(case, "skipped", text, message=message)
    elif not new and is_unknown:
        what = "upgrade" if result.watch else "rehearsal"
        _add(case, "skipped", message=f"The {what} could not be judged, so neither was this workload.")
    excused = (each for each in findings if each not in new)
    texts = [f"{wording.effect_of(each)}\n{_finding_text(each, result)}" for each in excused]
    texts += (in_full(each) for each in questions if each not in unanswered)
    if texts:
        _add(case, "system-out", "\n\n".join(texts))


def _finding_text(finding: Finding, result: Result) -> str:
    return wording.as_lines([*wording.particulars(finding), *wording.rehearsed_for(finding, result)])


def _add(parent: Element, tag: str, text: str = "", /, **attributes: str) -> Element:
    element = SubElement(parent, tag, {key: printable(value) for key, value in attributes.items()})
    element.text = printable(text) or None
    return element
