"""The pieces that the pages of the Allure report are made of. Allure keeps no script, style sheet or SVG."""

from base64 import b64encode
from collections.abc import Collection, Iterable, Iterator, Sequence

from kube_rehearsal.model.result import Finding, OpenQuestion, Passage, Result, Verdict
from kube_rehearsal.model.timeline import Timeline
from kube_rehearsal.report.decisions import circumstances, is_new, particulars, rehearsed_for
from kube_rehearsal.report.markup import escape
from kube_rehearsal.report.questions import QuestionGroup
from kube_rehearsal.report.timeline_svg import draw_for_a_page

# Dark enough for white text, in Allure's light and dark themes alike.
RED, AMBER, GREEN, GREY = "#b3261e", "#a85200", "#1a7044", "#586474"
COLOURS: dict[str, str] = {
    Verdict.SAFE: GREEN,
    Verdict.DISRUPTIVE: AMBER,
    Verdict.BLOCKED: RED,
    Verdict.UNKNOWN: GREY,
    Passage.PASSED: GREEN,
    Passage.FAILED: RED,
}


def badge(word: str, colour: str) -> str:
    style = f"background:{colour};color:#fff;border-radius:4px;padding:2px 7px;margin-right:4px"
    return f'<b style="{style};white-space:nowrap">{escape(word)}</b>'


def link(text: str, test: str | None) -> str:
    return f'<a href="#{test}">{escape(text)}</a>' if test else escape(text)


def picture(timeline: Timeline, about: str = "the rehearsal") -> str:
    data = b64encode(draw_for_a_page(timeline).encode()).decode()
    return f'<p><img alt="Timeline of {escape(about)}" src="data:image/svg+xml;base64,{data}"></p>'


def card(colour: str, heading: str, sentences: Iterable[tuple[str, str]]) -> str:
    """The heading is HTML."""
    lines = (f'<div style="margin-top:3px"><b>{label}:</b> {escape(text)}</div>' for label, text in sentences)
    style = f"border-left:3px solid {colour};padding-left:12px;margin:0 0 14px;overflow-wrap:anywhere"
    return f'<div style="{style}"><div>{heading}</div>{"".join(lines)}</div>'


def finding_heading(finding: Finding, result: Result, test: str | None = None) -> str:
    badges = badge(finding.effect, RED if is_new(finding) else GREY)
    badges += "" if is_new(finding) else badge(finding.standing, GREY)
    told = "".join(f", {escape(each)}" for each in circumstances(finding, result))
    return f"{badges} <b>{link(finding.workload, test)}</b>{told}"


def finding_card(finding: Finding, result: Result, test: str | None = None, *, fixes: bool = False) -> str:
    sentences = [*particulars(finding), *(rehearsed_for(finding, result) if fixes else ())]
    return card(RED if is_new(finding) else GREY, finding_heading(finding, result, test), sentences)


def question_card(question: OpenQuestion, test: str | None = None) -> str:
    group = QuestionGroup([question])
    colour = GREY if group.is_accepted else AMBER
    badges = badge(group.title, colour) + badge(question.kind, GREY)
    return card(colour, f"{badges} <b>{link(question.workload, test)}</b>", group.particulars())


def folded(summary: str, parts: Iterable[str]) -> Iterator[str]:
    if inside := "\n".join(parts):
        yield f"<details><summary>{escape(summary)}</summary>\n{inside}</details>"


def listed(heading: str, sentences: Sequence[str], most: int = 10) -> Iterator[str]:
    if sentences:
        yield f"<h3>{heading}</h3>{_items(sentences[:most])}"
    if rest := sentences[most:]:
        yield from folded(f"{len(rest)} more", [_items(rest)])


def _items(sentences: Sequence[str]) -> str:
    style = "white-space:pre-wrap;overflow-wrap:anywhere"
    return "<ul>" + "".join(f'<li style="{style}">{escape(each)}</li>' for each in sentences) + "</ul>"


def table(headings: Sequence[str], rows: Iterable[Sequence[str]], numbers: Collection[int] = ()) -> str:
    """The cells are HTML. `numbers` are the columns that are set to the right."""

    def row(tag: str, cells: Sequence[str]) -> str:
        def style(column: int) -> str:
            wraps = tag == "td" and len(cells[column]) > 40
            return (' align="right"' if column in numbers else ' align="left"' if tag == "th" else "") + (
                ' style="white-space:normal"' if wraps else ""
            )

        return f"<tr>{''.join(f'<{tag}{style(at)}>{each}</{tag}>' for at, each in enumerate(cells))}</tr>"

    return f"<table>{row('th', headings)}{''.join(row('td', each) for each in rows)}</table>"


def text_table(headings: Sequence[str], rows: Iterable[Iterable[str]], numbers: Collection[int] = ()) -> str:
    return table(headings, (list(map(escape, each)) for each in rows), numbers)
