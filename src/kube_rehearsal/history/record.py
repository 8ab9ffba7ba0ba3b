"""Defines the record of a whole run: the history of each rehearsal, and the facts that hold for them all.

Every report is made from a record, and history.jsonl.gz stores it. A record also keeps the results that were
worked out from it, so that a later release, whose rules may differ, still reports what was said at the time.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import date
from enum import StrEnum

from kube_rehearsal.model.events import Event
from kube_rehearsal.model.plan_facts import Origin, PlanFacts
from kube_rehearsal.model.prediction import Prediction
from kube_rehearsal.model.result import (
    Finding,
    Fixing,
    OpenQuestion,
    RehearsalWarning,
    Result,
    StrategySummary,
)
from kube_rehearsal.model.rules import Acceptance, GatePolicy


@dataclass(frozen=True)
class RehearsalRecord:
    """Holds the events and the result of one rehearsal. A run has one for each seed or loss that it tried."""

    name: str
    # Its Gherkin steps with their keywords, such as "When the cluster is upgraded to 1.31".
    steps: Sequence[str]
    # What `judge` made of its events.
    result: Result
    events: Sequence[Event]
    diagnostics: Mapping[str, str]
    # When it began, had read its inputs, and ended, in seconds since the epoch.
    started: float
    read: float
    ended: float
    # A finding of the whole run has the seed or the loss of the rehearsal that it comes from.
    seed: int | None = None
    loss: str | None = None
    # It is None if the rehearsal broke off, or an early release stored it.
    plan: PlanFacts | None = None


@dataclass(frozen=True, kw_only=True)
class RunFacts:
    """Holds what the result of a run depends on, apart from the histories of its rehearsals."""

    # Whether the result speaks only of the seeds that were rehearsed, and whether a search chose those.
    is_replay: bool = False
    was_searched: bool = False
    # The losses of `rehearse failure`, in the order in which they were asked for.
    losses: tuple[str, ...] = ()
    # What came of --compare and --fix. The histories of their own rehearsals are not kept.
    comparison: tuple[StrategySummary, ...] = ()
    fixing: Fixing | None = None
    # The warnings about [[workload]] entries that no cluster of the fleet had a use for.
    unused_rules: tuple[RehearsalWarning, ...] = ()
    # What the input leaves open about how the nodes are upgraded, where another way gave another verdict.
    questions: tuple[OpenQuestion, ...] = ()
    gate: GatePolicy | None = None
    # The open questions that a scenario accepts. A scenario has no gate.
    accepted: tuple[Acceptance, ...] = ()
    # It decides which acceptances have expired.
    day: date = field(default_factory=date.today)
    # Only the reports read these two. A scenario that did not pass may not have reached its last step.
    origin: Origin | None = None
    scenario_failed: bool = False
    # For `rehearse watch`: what the rehearsal that --expect names has predicted.
    prediction: Prediction | None = None


@dataclass(frozen=True)
class RunRecord:
    """Holds all the rehearsals of one cluster or one scenario, and their joint result."""

    # It is "upgrade", "failure", "watch" or "scenario".
    command: str
    title: str
    # What `judge_run` made of the parts and the facts.
    result: Result
    feature: str
    # The worst rehearsal comes first.
    parts: Sequence[RehearsalRecord]
    facts: RunFacts = field(default_factory=RunFacts)

    @property
    def started(self) -> float:
        return min(each.started for each in self.parts)

    def part_of(self, finding: Finding) -> RehearsalRecord:
        own = (each for each in self.parts if (each.seed, each.loss) == (finding.seed, finding.loss))
        return next(own, self.parts[0])


class ScenarioOutcome(StrEnum):
    """Says how a scenario ended. A run of several has the first outcome in this list that any of them has."""

    BAD_INPUT = "had bad input"
    UNKNOWN = "could not be judged"
    FAILED = "failed"
    PASSED = "passed"
    SKIPPED = "skipped"


@dataclass(frozen=True)
class ScenarioSummary:
    feature: str
    name: str
    outcome: ScenarioOutcome
    message: str = ""
    # This is wall time.
    seconds: float = 0


@dataclass(frozen=True)
class ScenarioRecord:
    summary: ScenarioSummary
    # The steps that ran, without the values that may be secret.
    steps: Sequence[str] = ()
    # It is None if the scenario never had a cluster.
    run: RunRecord | None = None
