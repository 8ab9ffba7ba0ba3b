"""Declares the parts of a plan, which hold plain text and belong to no format."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import Enum

from kube_rehearsal.model.result import Result


@dataclass(frozen=True)
class Items:
    """A list of sentences."""

    items: Sequence[str]
    is_numbered: bool = False


@dataclass(frozen=True)
class Table:
    headings: Sequence[str]
    rows: Sequence[Sequence[str]]
    # A report folds the rows after this many.
    most_rows: int | None = None


# A string is a paragraph.
Block = str | Items | Table


class Topic(Enum):
    """Says what a section is about, so that a report can leave out one that it shows in its own way.

    The value is the section's heading.
    """

    TO_DO = "What to do first"
    FINDINGS = "What goes down, or holds it up"
    ADDONS = "Add-ons"
    STEPS = "Steps, and the window to book"
    QUOTAS = "Extra nodes, for quotas"
    WAY_BACK = "The way back"
    # Only the account of a real upgrade has the rest.
    END_CHECKS = "How it left the cluster"
    HOLDS = "What held the drains"
    UNSEEN = "What was not seen"
    PROBES = "Requests of --probe"
    COMPARISON = "Against the rehearsal"
    CONCERNS = "Concerns when the watch began"
    NODES = "Each node, in UTC"

    def heading_for(self, result: Result) -> str:
        is_past = result.watch and self is Topic.FINDINGS
        return "What went down, or held it up" if is_past else self.value


@dataclass(frozen=True)
class Section:
    topic: Topic
    # There is at least one, and no list or table among them is empty.
    blocks: Sequence[Block]
    # Its heading, if that is not the topic's.
    title: str = ""

    @property
    def heading(self) -> str:
        return self.title or self.topic.value
