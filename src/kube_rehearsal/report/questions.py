"""Open questions in words, alike in every report. Those of one kind are grouped, as there may be dozens."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from kube_rehearsal.model.result import BaselineStatus, OpenQuestion, Result
from kube_rehearsal.model.wording import count, listing

# A larger group is told by its first question and the names of its workloads.
_MOST_APART = 3


@dataclass(frozen=True)
class QuestionGroup:
    """Open questions of one kind that the gate treats alike."""

    questions: Sequence[OpenQuestion]

    @property
    def first(self) -> OpenQuestion:
        return self.questions[0]

    @property
    def is_accepted(self) -> bool:
        return self.first.standing is BaselineStatus.ACCEPTED

    @property
    def title(self) -> str:
        """Such as "open question", or "40 accepted questions"."""
        noun = "accepted question" if self.is_accepted else "open question"
        return count(len(self.questions), noun) if self.questions[1:] else noun

    def workloads(self, most: int) -> str:
        return listing((each.workload for each in self.questions), most)

    def particulars(self) -> Iterator[tuple[str, str]]:
        """Labelled sentences."""
        is_alike = len({(each.fact, each.answer) for each in self.questions}) == 1
        if not is_alike:
            yield "First", f"{self.first.workload}. The others are in report.html and result.json."
        yield "Unknown", self.first.fact
        yield "Answer", self.first.answer
        if self.first.note:
            yield "Note", self.first.note

    def sentence(self) -> str:
        example = f"For {self.first.workload}: " if self.questions[1:] else ""
        told = " ".join(filter(None, (self.first.fact, self.first.answer, self.first.note)))
        return f"{self.title} {self.first.kind}, about {self.workloads(4)}. {example}{told}"


def grouped(questions: Iterable[OpenQuestion]) -> list[QuestionGroup]:
    """Those that nobody has accepted come first."""
    alike: dict[tuple[str, str | None], list[OpenQuestion]] = defaultdict(list)
    for each in sorted(questions, key=lambda each: each.standing is BaselineStatus.ACCEPTED):
        alike[each.kind, each.note].append(each)
    groups: list[QuestionGroup] = []
    for own in alike.values():
        groups += [QuestionGroup(own)] if len(own) > _MOST_APART else (QuestionGroup([one]) for one in own)
    return groups


def unaccepted(questions: Iterable[OpenQuestion]) -> list[OpenQuestion]:
    return [each for each in questions if each.standing is not BaselineStatus.ACCEPTED]


def questions_by_workload(result: Result) -> dict[str, list[OpenQuestion]]:
    asked = defaultdict(list)
    for each in result.open_questions:
        asked[each.workload].append(each)
    return dict(asked)


def in_full(question: OpenQuestion) -> str:
    group = QuestionGroup([question])
    sentences = (f"{label}: {text}" for label, text in group.particulars())
    return "\n".join([f"{group.title} {question.kind}", *sentences])


def of_other_strategies(result: Result) -> list[str]:
    """A sentence for each group of questions that only a strategy under --compare leaves open."""
    asked = {each.identity for each in result.open_questions}
    return [
        f"With {row.strategy}: {group.sentence()}"
        for row in result.comparison
        for group in grouped(each for each in row.open_questions if each.identity not in asked)
    ]
