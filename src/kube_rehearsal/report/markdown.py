"""Markdown in which names from the input stay text."""

import re
from collections.abc import Iterable, Iterator, Sequence

from kube_rehearsal.model.wording import printable

MOST_ROWS = 8
MOST_ITEMS = 4
_MOST_LETTERS = 260
# Enough for an open question's workloads, its fact and its answer.
QUESTION_LETTERS = 800
# What Markdown, GitHub or GitLab would take for markup, a formula, an emoji or an address.
_SPECIAL = re.compile(r"[\\`*_\[\]<>|~&$#@{]|:(?=\S)|(?<=www)\.|^[-+]|(?<=^\d)[.)](?= )")


def section(heading: str, blocks: Iterable[str]) -> list[str]:
    return [f"### {heading}", *inside] if (inside := list(blocks)) else []


def listed(
    heading: str, sentences: Sequence[str], most: int = MOST_ITEMS, letters: int = _MOST_LETTERS
) -> list[str]:
    more = [f"- … and {len(sentences) - most} more"] if len(sentences) > most else []
    lines = [*(f"- {as_text(each, letters)}" for each in sentences[:most]), *more]
    return section(heading, ["\n".join(lines)] if lines else [])


def table(headings: Sequence[str], rows: Sequence[Sequence[str]], most: int = MOST_ROWS) -> Iterator[str]:
    shown = [list(map(as_text, each)) for each in rows[:most]]
    if len(rows) > most:
        shown.append([f"… {len(rows) - most} more", *[""] * (len(headings) - 1)])
    if shown:
        yield "\n".join(f"| {' | '.join(each)} |" for each in (headings, ["---"] * len(headings), *shown))


def as_text(text: str, most: int = _MOST_LETTERS) -> str:
    line = " ".join(printable(text).split())
    if len(line) > most:
        line = f"{line[:most].rsplit(' ', 1)[0]} …"
    return _SPECIAL.sub(r"\\\g<0>", line)
