"""Holds the [[workload]] and [[accept]] entries of rehearsal.toml, by which the gate judges a result."""

from dataclasses import dataclass, replace
from datetime import date
from fnmatch import fnmatchcase

from kube_rehearsal.model.errors import Source
from kube_rehearsal.model.result import Result


def matches(pattern: str, workload: str) -> bool:
    """Tells whether a workload's namespace/name matches a pattern with wildcards, such as "shop/*".

    A pattern without a slash is matched against the name alone, in any namespace.
    """
    return fnmatchcase(workload if "/" in pattern else workload.rpartition("/")[2], pattern)


@dataclass(frozen=True)
class WorkloadRule:
    """Holds a [[workload]] entry: the start time, min-ready, tolerated downtime or tier of its workloads."""

    pattern: str
    start_seconds: float | None = None
    min_ready: int | None = None
    tolerated_seconds: float | None = None
    source: Source | None = None
    # Whether it is for several clusters of a fleet, so that one of them need not have a use for it.
    is_shared: bool = False
    # It ranks the workloads' findings in reports, and 1 comes first.
    tier: int | None = None

    @property
    def bears_on_the_run(self) -> bool:
        return (self.start_seconds, self.min_ready) != (None, None)


@dataclass(frozen=True)
class Acceptance:
    """Holds an [[accept]] entry, which keeps a finding, a question or a warning from failing the gate."""

    pattern: str
    # It has one of `effect`, `warning` and `question`.
    effect: str | None
    warning: str | None
    reason: str
    # The last day on which it holds.
    expires: date | None = None
    source: Source | None = None
    is_shared: bool = False
    question: str | None = None


@dataclass(frozen=True)
class Policy:
    # If several rules give one workload the same setting, the last wins.
    rules: tuple[WorkloadRule, ...] = ()
    accepted: tuple[Acceptance, ...] = ()

    def of_one_cluster(self) -> "Policy":
        return Policy(
            tuple(replace(each, is_shared=False) for each in self.rules),
            tuple(replace(each, is_shared=False) for each in self.accepted),
        )

    def for_a_watch(self) -> "Policy":
        """Returns the policy with its entries marked as shared, so that none is reported as unused.

        Many are about what only a rehearsal can find or ask.
        """
        return Policy(
            tuple(replace(each, is_shared=True) for each in self.rules),
            tuple(replace(each, is_shared=True) for each in self.accepted),
        )

    def for_a_loss(self) -> "Policy":
        """Returns the policy for `rehearse failure`, which keeps only tiers and accepted open questions.

        An outage that is fine in an upgrade is not fine in a failure. The entries are marked as shared, so
        that none is reported as unused when only the upgrade needs it.
        """
        return Policy(
            tuple(WorkloadRule(it.pattern, is_shared=True, tier=it.tier) for it in self.rules if it.tier),
            tuple(replace(each, is_shared=True) for each in self.accepted if each.question),
        )


@dataclass(frozen=True)
class GatePolicy:
    """Holds what the gate judges a result by: the entries of rehearsal.toml, the baseline and --strict."""

    policy: Policy
    baseline: Result | None
    strict: bool
