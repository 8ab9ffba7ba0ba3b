"""What is known of the operator behind a budget. It rides on the budget, as one annotation."""

import json
from dataclasses import asdict, dataclass, field
from enum import StrEnum
from typing import Any

from kube_rehearsal.model import annotations
from kube_rehearsal.model.cluster import KubeObject
from kube_rehearsal.model.objects import annotations_of


class Conduct(StrEnum):
    """Each has a model in engines/shared/controllers. A user can state the first three."""

    SWITCHOVER = "switchover"
    RESTART = "restart"
    LIFT = "lift"
    CLOUDNATIVE_PG = "cloudnative-pg"
    ZALANDO = "zalando"
    ECK = "eck"
    LONGHORN = "longhorn"
    ROOK = "rook"
    # It leaves the budget as it is.
    NEVER = "never"
    UNKNOWN = "unknown"


STATED_CONDUCTS = (Conduct.SWITCHOVER, Conduct.RESTART, Conduct.LIFT, Conduct.NEVER)


@dataclass(frozen=True)
class Operated:
    operator: str
    conduct: str
    # For a finding: why the budget still holds, as a clause, and what to do about it.
    holds: str = ""
    fix: str = ""
    # How long the operator takes to let go.
    seconds: float = 0
    # For each program that must be up for that: the workloads that run it, where the input shows them.
    needs: list[list[str]] = field(default_factory=list)
    # What else its model has to know.
    facts: dict[str, Any] = field(default_factory=dict)

    def as_annotation(self) -> dict[str, str]:
        return {annotations.OPERATED: json.dumps(asdict(self))}


def operated(budget: KubeObject) -> Operated | None:
    noted = annotations_of(budget).get(annotations.OPERATED)
    return Operated(**json.loads(noted)) if noted else None
