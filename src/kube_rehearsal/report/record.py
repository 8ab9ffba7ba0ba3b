"""All that the reports of a command are made from."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from kube_rehearsal.model.events import Event
from kube_rehearsal.model.result import Finding, Result


@dataclass(frozen=True)
class Part:
    """One rehearsal: the only one, that of one seed, or that of one loss."""

    name: str
    # With their keywords, such as "When the cluster is upgraded to 1.31".
    steps: Sequence[str]
    # Its own, before the gate.
    result: Result
    events: Sequence[Event]
    diagnostics: Mapping[str, str]
    # In seconds since the epoch: when it began, had read its inputs, and ended.
    started: float
    read: float
    ended: float
    # A finding of the whole has the seed or the loss of the part that it is from.
    seed: int | None = None
    loss: str | None = None


@dataclass(frozen=True)
class Record:
    # "upgrade" or "failure".
    command: str
    title: str
    result: Result
    feature: str
    # Worst first.
    parts: Sequence[Part]

    @property
    def started(self) -> float:
        return min(each.started for each in self.parts)

    def part_of(self, finding: Finding) -> Part:
        own = (each for each in self.parts if (each.seed, each.loss) == (finding.seed, finding.loss))
        return next(own, self.parts[0])
