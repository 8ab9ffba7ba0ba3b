"""Provides what the built-in steps share: the `phrase` decorator, pieces of patterns, and checks.

A Then step can end in three ways besides passing. An AssertionError means that its claim is false, an
EngineError that it could not be judged, and an InputError that the step was used wrongly.
"""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from fractions import Fraction
from typing import Literal, TypeGuard, TypeVar

from pytest_bdd import parsers, step

from kube_rehearsal import (
    EngineError,
    Finding,
    InputError,
    OpenQuestion,
    RehearsalError,
    RehearsalSoFar,
    Result,
    UpgradeRefusedError,
    Workloads,
    WorkloadView,
)

_Step = TypeVar("_Step", bound=Callable[..., object])
# What a step receives for WORKLOAD.
Selection = str | Workloads
# The pods of these kinds are meant to end, or go with their node.
_NOT_SERVING = ("Job", "StaticPod", "Placeholder")
# What only a rehearsal knows. The result of a watch has nothing on these, which is no sign that all was well.
_NOT_WATCHED = {
    "removed-api": "the manifests and Helm releases that are deployed",
    "unsupported-addon": "which releases the add-ons support",
    "split-brain": "what runs on a machine that is cut off",
    "etcd": "the members of etcd",
    "writes": "the data in a volume, since it only reads",
    "volume replicas": "the replicas of a volume",
    "machines": "a machine before its Node has joined",
    "drains": "how the provider ends a drain",
}
# For a claim that a single missed event would make false.
EVERY_CHANGE = "every change"

_CONDITIONS = {"matching": "matching", "in the namespace": "namespace", "labell?ed": "labelled"}
# A name or a pattern in quotes, or a group such as: the workloads in the namespace "prod" labelled "a=b".
WORKLOAD = (
    rf'(?P<workload>"[^"]+"|every workload|(?:every workload|the workloads)'
    rf'(?: (?:{"|".join(_CONDITIONS)}) "[^"]+")+)'
)
# A step's verb follows the number of its subject.
IS, WAS, HAS, ITS = "(?:is|are)", "(?:was|were)", "(?:has|have)", "(?:its|their)"
NODE = r'"(?P<node>[^"]+)"'
GROUP = r'"(?P<group>[^"]+)"'
QUOTED = r'"(?:[^"\\]|\\.)+"'
NAMES = rf"(?P<names>{QUOTED}(?:(?:,| and|, and) {QUOTED})*)"
VERSION = r"(?P<version>v?1\.\d+(?:\.\d+)?)"
NUMBER = r"(?P<number>\d+)"
PERCENT = r"(?P<percent>\d+(?:\.\d+)?) ?%"
AT_LEAST = rf"at least (?:{NUMBER} ready (?:pod|replica)s?|{PERCENT} of {ITS} (?:pods|replicas))"
DURATION = r"(?P<seconds>\d+(?:\.\d+)? (?:second|minute|hour)s?)"
STRATEGY = r'(?: with the "(?P<strategy>[^"]+)" strategy)?'


@dataclass(frozen=True)
class Phrase:
    """One example of a step, as `rehearse steps` lists it."""

    keyword: str
    example: str
    meaning: str


PHRASES: list[Phrase] = []


def phrase(
    keyword: Literal["Given", "When", "Then"], pattern: str, *examples: str, gives: str | None = None
) -> Callable[[_Step], _Step]:
    """Declare a step that matches a regular expression. Given and When steps work under either keyword.

    `rehearse steps` prints the examples and the function's docstring. A pattern that is plain text is its own
    example. The function's return value becomes the fixture that `gives` names.
    """

    def declare(function: _Step) -> _Step:
        meaning = " ".join(str(function.__doc__).split())
        PHRASES.extend(Phrase(keyword, example, meaning) for example in examples or [pattern])
        types: list[Literal["given", "when", "then"]] = ["then"] if keyword == "Then" else ["given", "when"]
        for step_type in types:
            step(parsers.re(pattern), step_type, _CONVERTERS, target_fixture=gives, stacklevel=2)(function)
        return function

    return declare


def quoted(text: str | None) -> list[str]:
    """Return the quoted strings in a text. Inside the quotes, a backslash escapes a quote or a backslash."""
    return [re.sub(r'\\(["\\])', r"\1", each[1:-1]) for each in re.findall(QUOTED, text or "")]


def judged(rehearsal: RehearsalSoFar, about: str = "") -> Result:
    """Return the result, or raise an EngineError if the rehearsal broke down or changed nothing.

    An open question, a stall of the prober, unseen time or an unfinished upgrade does not raise it. Those are
    left to the claims that they affect, and to the end of the scenario. `about` names what the claim needs,
    if a watch may not have it: a key of `_NOT_WATCHED`, or EVERY_CHANGE.
    """
    result = rehearsal.result()
    if result.watch and about in _NOT_WATCHED:
        raise unanswerable(result, f"a watch does not see {_NOT_WATCHED[about]}")
    if result.watch and about == EVERY_CHANGE:
        require_despite_unseen(False, result.watch.unseen_seconds)
    tolerated = {each.message for each in result.warnings if each.kind in ("stalled", "unseen", "unfinished")}
    if not tolerated.issuperset(result.other_errors):
        raise EngineError(result.headline)
    return result


def unanswerable(result: Result, why: str) -> RehearsalError:
    """Return the error for a claim on what was not recorded. In a rehearsal, the scenario is at fault."""
    return (
        EngineError(f"This cannot be judged on a watched upgrade: {why}.")
        if result.watch
        else InputError(why)
    )


def check_each(
    rehearsal: RehearsalSoFar,
    workload: Selection,
    check: Callable[[WorkloadView], None],
    applies: Callable[[WorkloadView], object] = lambda seen: seen.kind not in _NOT_SERVING,
) -> None:
    """Check a claim on each workload that a step names, and fail with all those for which it is false.

    A group leaves out the workloads that the claim does not apply to, unless it has no others. One that
    cannot be judged does not hide another for which the claim is false.
    """
    named = rehearsal.workloads(workload)
    failures, doubts = [], []
    for seen in [*filter(applies, named)] or named:
        try:
            check(seen)
        except AssertionError as failure:
            failures.append(str(failure))
        except EngineError as doubt:
            doubts.append(doubt)
    require(not failures, "\n".join(failures))
    if doubts:
        raise doubts[0]


def is_one_name(workload: Selection) -> TypeGuard[str]:
    return isinstance(workload, str) and not re.search(r"[*?\[]", workload)


def share(percent: str) -> Fraction:
    """Return the share that a percentage stands for, without rounding."""
    if Fraction(percent) > 100:
        raise InputError(f"a percentage must be 100 or less, not {percent}")
    return Fraction(percent) / 100


def require_no_open_question(result: Result, *workloads: str) -> None:
    """Raise an EngineError if an unaccepted question is open about these workloads.

    With no workload named, any unaccepted question counts.
    """
    questions = [
        each
        for each in result.open_questions
        if each.standing != "accepted" and (not workloads or each.workload in workloads)
    ]
    if questions:
        raise EngineError(
            f"This could not be judged while a question is open:{describe_questions(questions)}"
        )


def require_no_warning(result: Result, *kinds: str) -> None:
    """Raise an EngineError if the rehearsal fell short in one of these ways, such as "untried"."""
    if messages := [each.message for each in result.warnings if each.kind in kinds]:
        raise EngineError(f"This could not be judged: {messages[0]}.")


def describe_questions(questions: Sequence[OpenQuestion]) -> str:
    """Word the first open question of each kind in full, and say how many more there are."""
    lines = []
    for kind in dict.fromkeys(each.kind for each in questions):
        first, *others = (each for each in questions if each.kind == kind)
        more = f" (and {len(others)} more)" if others else ""
        lines.append(f"\nopen question {kind} {first.workload}{more}: {first.fact}\n  Answer: {first.answer}")
    return "".join(lines)


def require_despite_stall(holds: object, unknown_seconds: float) -> None:
    """Raise an EngineError if the prober stalled and that leaves the claim in doubt.

    `holds` says whether the claim is true even if every request failed during the stall.
    """
    if unknown_seconds and not holds:
        raise EngineError(
            f"This could not be judged: the prober stalled for {in_seconds(unknown_seconds)}, "
            "and the claim does not hold if that time counts as down."
        )


def require_despite_unseen(holds: object, unseen_seconds: float) -> None:
    """Raise an EngineError if a watch missed some time, unless the claim `holds` even at worst."""
    if unseen_seconds and not holds:
        raise EngineError(
            f"This could not be judged: it depends on {in_seconds(unseen_seconds)} that were not seen."
        )


def require_despite_lost_pods(holds: object, seen: WorkloadView) -> None:
    """Raise an EngineError if the workload lost pods unseen, unless the claim `holds` even at worst."""
    if seen.lowest_unseen and not holds:
        raise EngineError(
            f"This could not be judged: {seen.name} lost pods while the watch did not see the cluster, and "
            f"may have fallen to {seen.lowest_unseen[0]} ready pods."
        )


def require_real_traffic(result: Result) -> None:
    if result.clock == "modelled":
        raise InputError(
            "this step is about real traffic, so it needs --engine kind; tag the scenario @traffic to have "
            "the embedded engine skip it"
        )


def require_services_judged(result: Result, workload: str) -> None:
    """Raise an EngineError if a Service of the workload got no request, or was down from the start."""
    for each in result.traffic:
        if workload in each.workloads and not (each.judged and each.requests):
            what = "was sent no request" if each.judged else f"did not answer {each.request} to begin with"
            raise EngineError(f"This could not be judged: Service {each.service} {what}.")
        for warning in result.warnings if workload in each.workloads else ():
            if warning.kind == "untried" and warning.message.startswith(f"--probe {each.service} "):
                raise EngineError(f"This could not be judged: {warning.message}.")


def in_seconds(seconds: float) -> str:
    return f"{round(seconds, 2):g} seconds"


def findings_of(result: Result, workload: str | None = None) -> str:
    return describe_findings(each for each in result.findings if workload in (None, each.workload))


def describe_findings(findings: Iterable[Finding]) -> str:
    """Word findings with their causes and fixes, for the message of a claim that does not hold."""
    return "".join(
        f"\n{each.effect} {each.workload}: {each.cause}{_order_note(each)}\n  Fix: {each.fix}"
        for each in findings
    )


def _order_note(finding: Finding) -> str:
    note = f"\n  It happens only in an unfavourable order, {finding.luck}. Seed {finding.seed} replays it."
    return note if finding.luck else ""


def mentions(text: str, words: str) -> bool:
    """Return whether the text has these as whole words, so that workers-10 does not mention workers-1."""
    before, after = (r"\b" if end.isalnum() else "" for end in (words[0], words[-1]))
    return re.search(before + re.escape(words) + after, text) is not None


def is_called(subject: str, name: str) -> bool:
    """Return whether `name` is the subject's full name, or its name without the namespace."""
    return name in (subject, subject.rpartition("/")[2])


def is_on(running: str, wanted: str) -> bool:
    """Return whether a running version such as "v1.34.4-eks-1" matches one such as "1.34" or "1.34.4"."""
    parts = wanted.removeprefix("v").split(".")
    return re.split(r"[.+-]", running.removeprefix("v"))[: len(parts)] == parts


def require(holds: object, otherwise: str) -> None:
    """Assert a claim. Unlike `assert`, it survives `python -O`, and pytest leaves its message alone."""
    __tracebackhide__ = True
    if not holds:
        raise AssertionError(otherwise)


@contextmanager
def refused(names: Iterable[str], *, otherwise: str) -> Iterator[None]:
    """Require that the block raises UpgradeRefusedError, with a reason that mentions each of the names."""
    try:
        yield
    except UpgradeRefusedError as refusal:
        for words in names:
            require(mentions(str(refusal), words), f"it was refused for another reason: {refusal}")
    else:
        raise AssertionError(otherwise)


def _optional_int(text: str | None) -> int | None:
    return None if text is None else int(text)


def _selection(text: str | None) -> Selection | None:
    if text is None or text.startswith('"'):
        return text and text[1:-1]
    stated = {}
    for words, value in re.findall(rf' ({"|".join(_CONDITIONS)}) "([^"]+)"', text):
        field = next(field for form, field in _CONDITIONS.items() if re.fullmatch(form, words))
        if field in stated:
            raise InputError(f'a step can say "{words}" only once')
        stated[field] = value
    return Workloads(**stated)


def _seconds(text: str | None) -> float | None:
    if text is None:
        return None
    amount, unit = text.split()
    return float(amount) * {"s": 1, "m": 60, "h": 3600}[unit[0]]


# These convert the named groups of a step's pattern into the arguments of its function.
_CONVERTERS: dict[str, Callable[[str], object]] = {
    **dict.fromkeys(("names", "files", "only", "order"), quoted),
    **dict.fromkeys(("number", "port", "status"), _optional_int),
    "seconds": _seconds,
    "workload": _selection,
}
