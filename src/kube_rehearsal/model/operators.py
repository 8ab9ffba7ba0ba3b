"""Describes how an operator that guards pods, with a PodDisruptionBudget or a webhook, behaves in a drain.

That is worked out when the input is read, and stored as one annotation: on the PodDisruptionBudget, or for an
eviction webhook on the pods or their controller. The engine's models and the findings read it from there.
"""

import json
from dataclasses import asdict, dataclass, field
from enum import StrEnum
from typing import Any

from kube_rehearsal.model import annotations
from kube_rehearsal.model.cluster import KubeObject
from kube_rehearsal.model.objects import annotations_of, is_cordoned, is_finished, taints_of
from kube_rehearsal.model.state import ClusterState
from kube_rehearsal.model.workloads import has_ready_pod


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
    # The operator has no model, or one that does not cover this budget, and might let go.
    UNKNOWN = "unknown"


STATED_BEHAVIOURS = (
    DrainBehaviour.SWITCHOVER,
    DrainBehaviour.RESTART,
    DrainBehaviour.LIFT,
    DrainBehaviour.NEVER,
)
STATE_THE_BEHAVIOUR = f"Annotate the budget with {annotations.LETS_GO}: switchover, restart, lift or never."


class Trigger(StrEnum):
    """Says how an operator learns that a pod has to leave its node."""

    NONE = ""
    # The node is cordoned, or has one of the operator's `drain_taints`.
    CORDON = "cordon"
    EVICTION = "eviction"


@dataclass(frozen=True)
class Denial:
    """The answer with which an operator's admission webhook denies the eviction of a pod."""

    webhook: str
    # kubectl retries an eviction only after a 429.
    status: int
    # The workloads that serve the webhook. If they are down, its failurePolicy decides.
    backends: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class OperatorBehaviour:
    operator: str
    # A `DrainBehaviour`, or the `conduct` of the operator's own model.
    conduct: str
    # For a finding: why the pod is still held, as a clause, and what to do about it.
    holds: str = ""
    fix: str = ""
    # How long the operator takes to let go.
    seconds: float = 0
    # For each program that must be up before the operator can let go: the workloads that run it, where the
    # input shows them.
    needs: list[list[str]] = field(default_factory=list)
    # What else its model has to know.
    facts: dict[str, Any] = field(default_factory=dict)
    trigger: str = Trigger.NONE
    drain_taints: list[str] = field(default_factory=list)
    # This is set only where the behaviour is stored on pods or their controller.
    denial: Denial | None = None

    def sees_drain_of(self, node: KubeObject) -> bool:
        """Return whether the node is cordoned, or has a taint that this operator takes for a drain."""
        return is_cordoned(node) or any(each.get("key") in self.drain_taints for each in taints_of(node))

    def as_annotation(self) -> dict[str, str]:
        return {annotations.OPERATED: json.dumps(asdict(self))}


def operated(body: KubeObject) -> OperatorBehaviour | None:
    if not (noted := annotations_of(body).get(annotations.OPERATED)):
        return None
    fields = json.loads(noted)
    denial = fields.pop("denial", None)
    return OperatorBehaviour(**fields, denial=Denial(**denial) if denial else None)


def webhook_operator_of(state: ClusterState, pod: KubeObject) -> OperatorBehaviour | None:
    """Return the behaviour of the operator that has an eviction webhook for this pod, if there is one."""
    return None if is_finished(pod) else next(filter(None, map(operated, state.lineage(pod))), None)


def denying_operator(state: ClusterState, pod: KubeObject) -> OperatorBehaviour | None:
    """Return the behaviour of the operator whose webhook would deny the pod's eviction at this moment."""
    known = webhook_operator_of(state, pod)
    if known is None or known.denial is None:
        return None
    backends = known.denial.backends
    return known if not backends or any(has_ready_pod(state, each) for each in backends) else None
