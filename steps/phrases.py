"""How a built-in step is declared, and the pieces that its wording is made of."""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Literal, TypeVar

from pytest_bdd import parsers, step

from kube_rehearsal import (
    EngineError,
    Finding,
    InputError,
    OpenQuestion,
    Rehearsal,
    Result,
    UpgradeRefusedError,
)

_Step = TypeVar("_Step", bound=Callable[..., object])

WORKLOAD = r'"(?P<workload>[^"]+)"'
NODE = r'"(?P<node>[^"]+)"'
GROUP = r'"(?P<group>[^"]+)"'
QUOTED = r'"(?:[^"\\]|\\.)+"'
NAMES = rf"(?P<names>{QUOTED}(?:(?:,| and|, and) {QUOTED})*)"
VERSION = r"(?P<version>v?1\.\d+(?:\.\d+)?)"
NUMBER = r"(?P<number>\d+)"
DURATION = r"(?P<seconds>\d+(?:\.\d+)? (?:second|minute|hour)s?)"
STRATEGY = r'(?: with the "(?P<strategy>[^"]+)" strategy)?'


@dataclass(frozen=True)
class Phrase:
    keyword: str
    example: str
    meaning: str


PHRASES: list[Phrase] = []


def phrase(
    keyword: Literal["Given", "When", "Then"], pattern: str, *examples: str, gives: str | None = None
) -> Callable[[_Step], _Step]:
    """Declare a step, with examples for `rehearse steps`. Given and When steps go under either keyword."""

    def declare(function: _Step) -> _Step:
        PHRASES.extend(
            Phrase(keyword, example, " ".join(str(function.__doc__).split())) for example in examples
        )
        converters: dict[str, Callable[[str], object]] = {
            "names": quoted,
            "files": quoted,
            "only": quoted,
            "order": quoted,
            "number": _optional_int,
            "port": _optional_int,
            "status": _optional_int,
            "seconds": _seconds,
        }
        kinds: tuple[Literal["given", "when", "then"], ...] = (
            ("then",) if keyword == "Then" else ("given", "when")
        )
        for kind in kinds:
            step(parsers.re(pattern), kind, converters, target_fixture=gives, stacklevel=2)(function)
        return function

    return declare


def quoted(text: str | None) -> list[str]:
    """Inside the quotes, a backslash escapes a quote or a backslash."""
    return [re.sub(r'\\(["\\])', r"\1", each[1:-1]) for each in re.findall(QUOTED, text or "")]


def judged(rehearsal: Rehearsal) -> Result:
    """A claim about a rehearsal that failed, or that changed nothing, is neither true nor false.

    An open question, a stall of the prober, or an upgrade that did not run to its end is left to the claims
    that it bears on, and to the end of the scenario.
    """
    result = rehearsal.result()
    tolerated = {each.message for each in result.warnings if each.kind in ("stalled", "unfinished")}
    if not tolerated.issuperset(result.other_errors):
        raise EngineError(result.headline)
    return result


def require_no_open_question(result: Result, *workloads: str) -> None:
    """About these workloads, or with none named, about anything. Accepted ones do not count."""
    questions = [
        each
        for each in result.open_questions
        if each.standing != "accepted" and (not workloads or each.workload in workloads)
    ]
    if questions:
        raise EngineError(f"This could not be judged while a question is open:{asked(questions)}")


def asked(questions: Sequence[OpenQuestion]) -> str:
    """The first question of each kind in full, and how many more there are."""
    lines = []
    for kind in dict.fromkeys(each.kind for each in questions):
        first, *others = (each for each in questions if each.kind == kind)
        more = f" (and {len(others)} more)" if others else ""
        lines.append(f"\nopen question {kind} {first.workload}{more}: {first.fact}\n  Answer: {first.answer}")
    return "".join(lines)


def require_despite_stall(holds: object, unknown_seconds: float) -> None:
    """`holds` tells whether the claim is true even if all failed while the prober stalled."""
    if unknown_seconds and not holds:
        raise EngineError(
            f"This could not be judged: the prober stalled for {in_seconds(unknown_seconds)}, "
            "and the claim does not hold if that time counts as down."
        )


def require_real_traffic(result: Result) -> None:
    if result.clock == "modelled":
        raise InputError(
            "this step is about real traffic, so it needs --engine kind; tag the scenario @traffic to have "
            "the embedded engine skip it"
        )


def require_services_judged(result: Result, workload: str) -> None:
    for each in result.traffic:
        if workload in each.workloads and not (each.judged and each.requests):
            what = "was sent no request" if each.judged else f"did not answer {each.request} to begin with"
            raise EngineError(f"This could not be judged: Service {each.service} {what}.")


def in_seconds(seconds: float) -> str:
    return f"{round(seconds, 2):g} seconds"


def findings_of(result: Result, workload: str | None = None) -> str:
    return told(each for each in result.findings if workload in (None, each.workload))


def told(findings: Iterable[Finding]) -> str:
    """For the message of a claim that does not hold: why not, and what to do."""
    return "".join(
        f"\n{each.effect} {each.workload}: {each.cause}{_bad_luck(each)}\n  Fix: {each.fix}"
        for each in findings
    )


def _bad_luck(finding: Finding) -> str:
    return (
        f"\n  It happens only with bad luck, {finding.luck}. Seed {finding.seed} replays it."
        if finding.luck
        else ""
    )


def mentions(text: str, words: str) -> bool:
    """As whole words: workers-10 does not mention workers-1."""
    before, after = (r"\b" if end.isalnum() else "" for end in (words[0], words[-1]))
    return re.search(before + re.escape(words) + after, text) is not None


def is_on(running: str, wanted: str) -> bool:
    """Whether "v1.31.4-eks-1" is "1.31", or "1.31.4"."""
    parts = wanted.removeprefix("v").split(".")
    return re.split(r"[.+-]", running.removeprefix("v"))[: len(parts)] == parts


def require(holds: object, otherwise: str) -> None:
    """An assert that `python -O` cannot remove, and that pytest adds no expression to."""
    __tracebackhide__ = True
    if not holds:
        raise AssertionError(otherwise)


@contextmanager
def refused(names: Iterable[str], *, otherwise: str) -> Iterator[None]:
    """What is tried within must be refused, with a reason that mentions each of the names."""
    try:
        yield
    except UpgradeRefusedError as refusal:
        for words in names:
            require(mentions(str(refusal), words), f"it was refused for another reason: {refusal}")
    else:
        raise AssertionError(otherwise)


def _optional_int(text: str | None) -> int | None:
    return None if text is None else int(text)


def _seconds(text: str | None) -> float | None:
    if text is None:
        return None
    amount, unit = text.split()
    return float(amount) * {"s": 1, "m": 60, "h": 3600}[unit[0]]
