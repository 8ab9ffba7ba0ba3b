"""Describes how the operator that manages a PodDisruptionBudget behaves during a drain.

That is worked out when the input is read, and stored on the PodDisruptionBudget as one annotation. The
engine's models and the findings read it from there.
"""

import json
from dataclasses import asdict, dataclass, field
from enum import StrEnum
from typing import Any

from kube_rehearsal.model import annotations
from kube_rehearsal.model.cluster import KubeObject
from kube_rehearsal.model.objects import annotations_of


class DrainBehaviour(StrEnum):
    """Says how an operator gets a drain past its PodDisruptionBudget.

    It switches over to another pod, restarts the pod itself, or lifts the budget by deleting it. An operator
    with a model of its own may use a name that is not listed here.
    """

    SWITCHOVER = "switchover"
    RESTART = "restart"
    LIFT = "lift"
    # The operator leaves the PodDisruptionBudget as it is.
    NEVER = "never"
    # The operator has no model, and might let go.
    UNKNOWN = "unknown"


STATED_BEHAVIOURS = (
    DrainBehaviour.SWITCHOVER,
    DrainBehaviour.RESTART,
    DrainBehaviour.LIFT,
    DrainBehaviour.NEVER,
)


@dataclass(frozen=True)
class OperatorBehaviour:
    operator: str
    # A `DrainBehaviour`, or the `conduct` of the operator's own model.
    conduct: str
    # For a finding: why the budget still holds, as a clause, and what to do about it.
    holds: str = ""
    fix: str = ""
    # How long the operator takes to let go.
    seconds: float = 0
    # For each program that must be up before the operator can let go: the workloads that run it, where the
    # input shows them.
    needs: list[list[str]] = field(default_factory=list)
    # What else its model has to know.
    facts: dict[str, Any] = field(default_factory=dict)

    def as_annotation(self) -> dict[str, str]:
        return {annotations.OPERATED: json.dumps(asdict(self))}


def operated(budget: KubeObject) -> OperatorBehaviour | None:
    noted = annotations_of(budget).get(annotations.OPERATED)
    return OperatorBehaviour(**json.loads(noted)) if noted else None
