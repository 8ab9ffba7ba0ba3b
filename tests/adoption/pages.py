"""The docs, as the tests read them."""

import re
from dataclasses import dataclass

from adoption.shell import ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
_FENCED = re.compile(r"^ *```(\w*)\n(.*?)^ *```$", re.MULTILINE | re.DOTALL)


@dataclass(frozen=True)
class Block:
    language: str
    text: str
    # The prose since the block before.
    lead: str


def blocks(page):
    parts = _FENCED.split(page.read_text())
    leads, languages, texts = parts[:-1:3], parts[1::3], parts[2::3]
    return [Block(*each) for each in zip(languages, texts, leads, strict=True)]


def prose(page):
    return _FENCED.sub("", page.read_text())
