"""Renders what a reader decides on, with which an overview begins.

That is the verdict, the answers to an approver's questions, the to-do list and the grouped findings. The
words come from report/plan and report/to_do.py, as those of summary.md do.
"""

from collections.abc import Iterator, Sequence

import htpy as h
from htpy import Node

from kube_rehearsal.history.record import RunRecord
from kube_rehearsal.model.result import Finding, Result, Verdict
from kube_rehearsal.model.wording import count
from kube_rehearsal.report import plan, wording
from kube_rehearsal.report.allure.html_parts import (
    AMBER,
    COLOURS,
    GREEN,
    GREY,
    RED,
    Tests,
    badge,
    card,
    collapsed,
    labelled,
    link,
    links,
)
from kube_rehearsal.report.to_do import Action, FindingGroup, finding_groups, to_do

_MOST_ACTIONS = 10
_MOST_GROUPS = 10
# Of a group that is shown in full, this many findings are unfolded.
_MOST_IN_FULL = 10


def verdict(result: Result, tests: Tests) -> Iterator[Node]:
    """Show the verdict, and what the gate and --fix made of it."""
    yield labelled(result.verdict, COLOURS[result.verdict], h.b[result.headline])
    if gate := result.gate:
        yield labelled(f"gate {gate.outcome}", COLOURS[gate.outcome], gate.headline)
        if gate.mended:
            names = {wording.named(each): tests.get(each.workload) for each in gate.mended}
            yield labelled(wording.FIXED_HEADING.lower(), GREEN, links(names))
    if (fixing := result.fixing) and fixing.fixes:
        yield labelled("not fixed yet", AMBER, f"{fixing.headline} {wording.not_fixed_yet(result)}")
    elif fixing and result.verdict is not Verdict.SAFE:
        yield labelled("no fix", GREY, fixing.headline)


def answers(record: RunRecord) -> Node:
    """Show the approver's questions with their answers. The headline above is not repeated."""
    pairs = plan.answers(record)
    shortened = [(question, text.replace(record.result.headline, "").strip()) for question, text in pairs]
    cells = [(h.b[question], h.span[text]) for question, text in shortened if text]
    style = (
        "display:grid;grid-template-columns:max-content 1fr;gap:5px 16px;overflow-wrap:anywhere;"
        "margin:10px 0;padding:10px 12px;border-radius:6px;background:#8882"
    )
    return h.div(style=style)[cells] if cells else None


def actions(result: Result, tests: Tests) -> Iterator[Node]:
    items = [_action(each, tests) for each in to_do(result)]
    if items:
        yield h.h3[plan.Topic.TO_DO.value], h.ol[items[:_MOST_ACTIONS]]
    if rest := items[_MOST_ACTIONS:]:
        yield collapsed(f"{len(rest)} more", [h.ol(start=_MOST_ACTIONS + 1)[rest]])


def _action(action: Action, tests: Tests) -> Node:
    about = (" (", links({each: tests.get(each) for each in action.workloads}, 4, folds=False), ")")
    known = None if action.is_new else badge("not new", GREY)
    return h.li(style="overflow-wrap:anywhere")[
        known, h.b[action.goal], about if action.workloads else None, ": ", action.text
    ]


def findings(result: Result, tests: Tests) -> Iterator[Node]:
    advised = {each.text for each in to_do(result)}
    cards = [_group(each, result, tests, each.first.fix in advised) for each in finding_groups(result)]
    if cards:
        yield h.h3[f"{plan.Topic.FINDINGS.heading_for(result)}: {count(len(result.findings), 'finding')}"]
        yield cards[:_MOST_GROUPS]
    if rest := cards[_MOST_GROUPS:]:
        yield collapsed(count(len(rest), "more group"), rest)


def _group(group: FindingGroup, result: Result, tests: Tests, is_fix_listed: bool) -> Node:
    """Show a group of findings. Its fix is left out if the to-do list has it."""
    first, colour = group.first, RED if group.is_new else GREY
    badges = badge(first.effect, colour), None if group.is_new else badge(first.standing, GREY)
    fix = [] if is_fix_listed else [("Fix", first.fix)]
    if len(group.findings) == 1:
        return card(colour, (badges, " ", _finding(first, result, tests)), fix)
    lines = [h.div(style="margin-top:3px")[_finding(each, result, tests)] for each in group.findings]
    body: Sequence[Node]
    if group.is_shown_in_full:
        body = [lines[:_MOST_IN_FULL], collapsed(f"{len(lines) - _MOST_IN_FULL} more", lines[_MOST_IN_FULL:])]
    else:
        names = links({each: tests.get(each) for each in group.workloads}, folds=False)
        body = [h.div(style="margin-top:3px")[names], collapsed("The cause of each", lines)]
    return card(colour, (badges, " ", h.b[group.title], body), fix)


def _finding(finding: Finding, result: Result, tests: Tests) -> Node:
    details = [f", {each}" for each in wording.circumstances(finding, result)]
    more = [
        f" {label}: {text}" for label, text in wording.particulars(finding) if label not in ("Cause", "Fix")
    ]
    return h.b[link(finding.workload, tests.get(finding.workload))], details, ". ", finding.cause, more
