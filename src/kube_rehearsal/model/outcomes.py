"""The one table that says what each thing that a rehearsal learns, or lacks, does to the verdict.

- Something is lost, goes down or cannot finish: that is a finding, and the table names its effect.
- One fact that the input lacks would decide whether it does: that is an open question.
- The rehearsal itself fell short: the verdict cannot be `safe`, whatever the input states.
- It is a risk that only real images or traffic could show, or something to tidy: that is a warning.

A rule reports what it saw through `remark`, and leaves the sorting to this table. What has no bearing on
the verdict is a plain sentence under "not rehearsed": that a model acted, that a tool's documented default
was taken, or that something lay outside the upgrade that was asked for.
"""

from enum import StrEnum

from kube_rehearsal.model.result import CLUSTER, Effect, Finding, OpenQuestion, RehearsalWarning

# A plain sentence is a line under "not rehearsed".
Remark = Finding | OpenQuestion | RehearsalWarning | str


class Outcome(StrEnum):
    OPEN_QUESTION = "open question"
    # It is listed among the warnings, and with no finding the verdict is unknown.
    INCOMPLETE = "incomplete rehearsal"
    WARNING = "warning"


# Within each outcome, the gravest come first. Reports keep this order.
OUTCOMES: dict[str, Effect | Outcome] = {
    # Findings, beside those that are read straight from pods, drains, volumes and requests.
    "subnet-too-small": Effect.BLOCKED,
    "node-image-unavailable": Effect.BLOCKED,
    "data-on-node": Effect.DATA_LOSS,
    "volume-out-of-reach": Effect.DATA_LOSS,
    "containers-restart": Effect.OUTAGE,
    "daemon-missing": Effect.STRANDED,
    "stays-sealed": Effect.STRANDED,
    "label-required": Effect.STRANDED,
    "job-failed": Effect.JOB_FAILED,
    "addon-unsupported": Effect.UNSUPPORTED_ADDON,
    # Open questions about what the input holds.
    "not-collected": Outcome.OPEN_QUESTION,
    "release-not-rendered": Outcome.OPEN_QUESTION,
    "operator-workload": Outcome.OPEN_QUESTION,
    "volume-type": Outcome.OPEN_QUESTION,
    "webhook-backend": Outcome.OPEN_QUESTION,
    "scale-subresource": Outcome.OPEN_QUESTION,
    # Open questions about how a workload or its operator behaves.
    "auto-unseal": Outcome.OPEN_QUESTION,
    "data-volume": Outcome.OPEN_QUESTION,
    "failover": Outcome.OPEN_QUESTION,
    "operator-budget": Outcome.OPEN_QUESTION,
    "finalizer": Outcome.OPEN_QUESTION,
    "task-retry": Outcome.OPEN_QUESTION,
    "placement": Outcome.OPEN_QUESTION,
    "node-order": Outcome.OPEN_QUESTION,
    # Open questions about the new nodes.
    "image-on-node": Outcome.OPEN_QUESTION,
    "static-pod": Outcome.OPEN_QUESTION,
    "zone-without-node": Outcome.OPEN_QUESTION,
    "node-image": Outcome.OPEN_QUESTION,
    "node-runtime": Outcome.OPEN_QUESTION,
    "node-taints": Outcome.OPEN_QUESTION,
    "pool-drain": Outcome.OPEN_QUESTION,
    "unread-module": Outcome.OPEN_QUESTION,
    # The rehearsal fell short.
    "untried": Outcome.INCOMPLETE,
    "stalled": Outcome.INCOMPLETE,
    "unfinished": Outcome.INCOMPLETE,
    "undrained": Outcome.INCOMPLETE,
    # Warnings about the whole cluster.
    "incomplete-input": Outcome.WARNING,
    "label-vanishes": Outcome.WARNING,
    "node-change": Outcome.WARNING,
    "addon-untested": Outcome.WARNING,
    "unknown-operator": Outcome.WARNING,
    # Warnings that a workload may go down or lose data.
    "cached-image": Outcome.WARNING,
    "api-caller": Outcome.WARNING,
    "old-api": Outcome.WARNING,
    "api-off": Outcome.WARNING,
    "forced": Outcome.WARNING,
    "not-ready-before": Outcome.WARNING,
    "volume-short": Outcome.WARNING,
    "kubelet-restarts-containers": Outcome.WARNING,
    # Warnings about how the rehearsal was set up.
    "provider": Outcome.WARNING,
    "autoscaler": Outcome.WARNING,
    "group-kept": Outcome.WARNING,
    "unread-node-settings": Outcome.WARNING,
    "virtual-nodes": Outcome.WARNING,
    "unused-definition": Outcome.WARNING,
    "unused-rule": Outcome.WARNING,
    # Warnings that requests may be lost.
    "api-down": Outcome.WARNING,
    "dead-endpoints": Outcome.WARNING,
    "cordon-empties-balancer": Outcome.WARNING,
    "local-traffic": Outcome.WARNING,
    "no-prestop": Outcome.WARNING,
    "lost-over-half": Outcome.WARNING,
    "idle-budget": Outcome.WARNING,
    "no-budget": Outcome.WARNING,
    # Warnings about what is worth tidying.
    "no-readiness-probe": Outcome.WARNING,
    "deprecated-label": Outcome.WARNING,
    "addon-behind": Outcome.WARNING,
    "job-interrupted": Outcome.WARNING,
    "empty-dir": Outcome.WARNING,
}


def kinds_of(outcome: Outcome) -> list[str]:
    return [kind for kind, its in OUTCOMES.items() if its is outcome]


def remark(kind: str, message: str, workload: str | None = None, action: str = "") -> Remark:
    """`action` is a finding's fix, or the one line that answers an open question. Both are sentences."""
    match OUTCOMES[kind]:
        case Effect() as effect:
            return Finding(effect, workload or CLUSTER, message, action)
        case Outcome.OPEN_QUESTION:
            return OpenQuestion(kind, workload or CLUSTER, message, action)
        case _:
            return warning(kind, f"{message} {action}".strip(), workload)


def warning(kind: str, message: str, workload: str | None = None) -> RehearsalWarning:
    """For what is added to a result that has its verdict already."""
    assert OUTCOMES[kind] in (Outcome.WARNING, Outcome.INCOMPLETE), kind
    return RehearsalWarning(kind, message, workload)
