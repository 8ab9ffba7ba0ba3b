"""Spells in which real requests failed."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Generic, TypeVar

from kube_rehearsal.checks.wall_time import WallTime
from kube_rehearsal.model.events import Probed, Requested

# With one node of two failing, every other request is answered, and the trouble is not over.
_RECOVERY_SECONDS = 1

_Request = TypeVar("_Request", Probed, Requested)


@dataclass
class Gap(Generic[_Request]):
    """From a failed request to the first answered one after which all are answered for a second."""

    start: float
    end: float
    failures: list[_Request] = field(default_factory=list)


def gaps(requests: Iterable[_Request], time: WallTime) -> list[Gap[_Request]]:
    """The requests must be in the order in which they were sent."""
    found: list[Gap[_Request]] = []
    failing = False
    for request in requests:
        if request.error:
            if not found or not (failing or time.of(request.at) - time.of(found[-1].end) < _RECOVERY_SECONDS):
                found.append(Gap(request.at, request.at))
            found[-1].failures.append(request)
            found[-1].end = max(request.at, time.ended)
        elif failing:
            found[-1].end = request.at
        failing = bool(request.error)
    return found
