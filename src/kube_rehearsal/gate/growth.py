"""When an outage that the baseline has is so much longer that it counts as new.

The same input gives the same length, but a live cluster's pods lie elsewhere each night, and their observed
start times differ. So the limit leaves a wide margin, and allows for each further time that a pod was moved.
"""

from dataclasses import dataclass

from kube_rehearsal.model.result import Finding, Result

_TIMES_AS_LONG = 3
_LONGER_BY_SECONDS = 60


@dataclass(frozen=True)
class KnownLength:
    seconds: float
    # How many times as often its pods were moved now as in the baseline.
    moves_ratio: float

    @property
    def limit(self) -> float:
        further_moves = self.seconds * max(0, self.moves_ratio - 1)
        return max(_TIMES_AS_LONG * self.seconds, self.seconds + _LONGER_BY_SECONDS) + further_moves

    def carried_over(self, down_seconds: float) -> float:
        """What the next run compares with, so that growing a little each night does not hide an outage."""
        return min(self.seconds * self.moves_ratio, down_seconds)


def known_length(before: Finding, baseline: Result, result: Result) -> KnownLength | None:
    """None if it has no length, or never ended."""
    if before.down_seconds is None or before.for_good:
        return None
    seconds = before.down_seconds if before.known_seconds is None else before.known_seconds
    return KnownLength(seconds, _moves(before.workload, result) / _moves(before.workload, baseline))


def _moves(workload: str, result: Result) -> int:
    return max([1, *(each.moves for each in result.workloads if each.workload == workload)])
