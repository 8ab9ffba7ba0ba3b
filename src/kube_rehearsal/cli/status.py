"""The exit statuses of `rehearse`. A result's status follows its gate if it has one, or else its verdict."""

from enum import IntEnum
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from kube_rehearsal.model.result import Result


class Status(IntEnum):
    GOOD = 0
    FINDINGS = 1
    BAD_INPUT = 2
    UNKNOWN = 3


def status_of(result: "Result") -> Status:
    word = result.gate.outcome.value if result.gate else result.verdict.value
    return {"safe": Status.GOOD, "passed": Status.GOOD, "unknown": Status.UNKNOWN}.get(word, Status.FINDINGS)
