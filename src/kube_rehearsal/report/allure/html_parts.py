"""Builds the pieces of HTML that the pages of the Allure report share.

Pages are trees of htpy elements. htpy escapes every string in a tree, so text from a user's files cannot
become markup. Allure strips scripts, style sheets and inline SVG from a description, which is why styles are
attributes and the timeline is an image.
"""

from base64 import b64encode
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence

import htpy as h
from htpy import Node

from kube_rehearsal.model.result import Finding, GateOutcome, OpenQuestion, Result, Verdict
from kube_rehearsal.model.timeline import Timeline
from kube_rehearsal.model.wording import printable
from kube_rehearsal.report import wording
from kube_rehearsal.report.grouping import QuestionGroup
from kube_rehearsal.report.timeline.svg import draw_for_a_page

# These are dark enough for white text, in both of Allure's themes.
RED, AMBER, GREEN, GREY = "#b3261e", "#a85200", "#1a7044", "#586474"
COLOURS: dict[str, str] = {
    Verdict.SAFE: GREEN,
    Verdict.DISRUPTIVE: AMBER,
    Verdict.BLOCKED: RED,
    Verdict.UNKNOWN: GREY,
    GateOutcome.PASSED: GREEN,
    GateOutcome.FAILED: RED,
}
# A table cell may wrap if its HTML is longer than this.
_WRAP_ABOVE = 40

# This maps the name of a workload or of a loss to the id of its Allure test, for links.
Tests = Mapping[str, str]


def render(*nodes: Node) -> str:
    """Turn htpy nodes into a string of HTML. Do not put that into another node: it would be escaped again."""
    return printable("".join(h.fragment[nodes].iter_chunks()))


def badge(word: str, colour: str) -> Node:
    style = f"background:{colour};color:#fff;border-radius:4px;padding:2px 7px;margin-right:4px"
    return h.b(style=f"{style};white-space:nowrap")[word]


def link(text: str, test: str | None) -> Node:
    """Link the text to the page of an Allure test, if there is one."""
    return h.a(href=f"#{test}")[text] if test else text


def links(tests: Mapping[str, str | None], most: int = 6, *, folds: bool = True) -> Iterator[Node]:
    """Link the first few names to their tests, and count the rest. With `folds`, the count can unfold."""
    linked = [(", " if at else "", link(*each)) for at, each in enumerate(tests.items())]
    if len(linked) <= most:
        yield linked
        return
    rest = f" and {len(linked) - most + 1} more"
    yield linked[: most - 1]
    if folds:
        yield " ", h.details(style="display:inline")[h.summary[rest], linked[most - 1][1], linked[most:]]
    else:
        yield rest


def labelled(word: str, colour: str, text: Node) -> Node:
    return h.div(style="margin:0 0 7px;overflow-wrap:anywhere")[badge(word, colour), " ", text]


def opening(*nodes: Node) -> Node:
    """Begin a page that says all that its test's message does. reports/frames.mjs then hides the message."""
    return h.div(id="opening")[nodes]


def picture(timeline: Timeline, about: str = "") -> Node:
    about = about or ("the rehearsal" if timeline.started is None else "the upgrade")
    data = b64encode(draw_for_a_page(timeline).encode()).decode()
    return h.p[h.img(alt=f"Timeline of {about}", src=f"data:image/svg+xml;base64,{data}")]


def card(colour: str, heading: Node, sentences: Iterable[tuple[str, str]]) -> Node:
    """Show a heading and labelled sentences beside a coloured bar."""
    lines = [h.div(style="margin-top:3px")[h.b[label, ":"], " ", text] for label, text in sentences]
    style = f"border-left:3px solid {colour};padding-left:12px;margin:0 0 14px;overflow-wrap:anywhere"
    return h.div(style=style)[h.div[heading], lines]


def finding_card(finding: Finding, result: Result) -> Node:
    colour = RED if wording.is_new(finding) else GREY
    badges = badge(finding.effect, colour), None if wording.is_new(finding) else badge(finding.standing, GREY)
    details = [f", {each}" for each in wording.circumstances(finding, result)]
    sentences = [*wording.particulars(finding), *wording.rehearsed_for(finding, result)]
    return card(colour, (badges, " ", h.b[finding.workload], details), sentences)


def question_card(question: OpenQuestion, test: str | None = None) -> Node:
    group = QuestionGroup([question])
    colour = GREY if group.is_accepted else AMBER
    heading = badge(group.title, colour), badge(question.kind, GREY), " ", h.b[link(question.workload, test)]
    return card(colour, heading, group.particulars())


def collapsed(summary: str, parts: Sequence[Node]) -> Node:
    """Hide the parts until the reader clicks on the summary. With no parts, nothing is shown."""
    return h.details[h.summary[summary], parts] if parts else None


def listed(heading: str, sentences: Sequence[str], most: int = 10) -> Iterator[Node]:
    """Show the sentences as a list under a heading, and collapse all but the first `most`."""
    items = [h.li(style="white-space:pre-wrap;overflow-wrap:anywhere")[each] for each in sentences]
    if items:
        yield h.h3[heading], h.ul[items[:most]]
    if rest := items[most:]:
        yield collapsed(f"{len(rest)} more", [h.ul[rest]])


def folded(heading: str, sentences: Sequence[str]) -> Node:
    """Hide all the sentences until the reader clicks on the heading, which counts them."""
    items = [h.li(style="white-space:pre-wrap;overflow-wrap:anywhere")[each] for each in sentences]
    summary = h.summary(style="margin:8px 0")[h.b[f"{heading} ({len(items)})"]]
    return h.details[summary, h.ul[items]] if items else None


def table(headings: Sequence[str], rows: Iterable[Iterable[Node]], numbers: Collection[int] = ()) -> Node:
    """Build a table. The columns whose indexes are in `numbers` are aligned to the right."""

    def cell(column: int, content: Node) -> Node:
        wraps = len(render(content)) > _WRAP_ABOVE
        return h.td(align=column in numbers and "right", style=wraps and "white-space:normal")[content]

    head = [h.th(align="right" if at in numbers else "left")[each] for at, each in enumerate(headings)]
    return h.table[h.tr[head], [h.tr[[cell(*each) for each in enumerate(row)]] for row in rows]]
