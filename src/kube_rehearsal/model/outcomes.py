"""Lists every kind of finding, open question and warning, with its meaning and what it does to the verdict.

- If something is lost, goes down or cannot finish, that is a finding, and the table names its effect.
- If one fact that the input lacks would decide that, it is an open question.
- If the rehearsal itself fell short, the verdict cannot be `safe`, whatever the input states.
- A risk that only real images or traffic could show, or something worth tidying, is a warning.

A rule reports what it saw through `remark`, and `KINDS` decides which of these it is. To add a kind, add it
to `KINDS`, write its rule, and run tools/reference.py, which copies the meanings into the manual.

What has no bearing on the verdict is a plain sentence under "not rehearsed": that a model acted, that a
tool's documented default was taken, or that something lay outside the upgrade that was asked for.
"""

from dataclasses import dataclass
from enum import StrEnum

from kube_rehearsal.model.result import CLUSTER, Effect, Finding, OpenQuestion, RehearsalWarning

# A plain sentence is a line under "not rehearsed".
Remark = Finding | OpenQuestion | RehearsalWarning | str
# Reports recognise this line by its beginning, and say beside the verdict that the nodes are not real.
MADE_UP_NODES = "The input has no nodes, so these were made up to fit it"


@dataclass(frozen=True)
class Reason:
    """The cause of some harm, and its fix."""

    # This is a clause, with no full stop at its end.
    cause: str
    # This is empty for a wait that cannot be avoided.
    fix: str


class Outcome(StrEnum):
    OPEN_QUESTION = "open question"
    # It is listed among the warnings, and with no finding the verdict is unknown.
    INCOMPLETE = "incomplete rehearsal"
    WARNING = "warning"


# These findings are read straight from pods, drains, volumes and requests, and so have no kind of their own.
EFFECT_MEANINGS = {
    Effect.SPLIT_BRAIN: "A VM runs twice, or a pod starts while its predecessor runs on an isolated node.",
    Effect.DATA_LOSS: "A local volume, a deleted claim, a volume's last replica or a write is lost.",
    Effect.QUORUM_LOSS: "etcd loses its majority, or a workload has fewer ready pods than its quorum.",
    Effect.API_OUTAGE: "The API has no server or no quorum, or requests to it fail for over 30 seconds.",
    Effect.BLOCKED: "A pod keeps a drain from finishing, or a failed node stops the upgrade.",
    Effect.STRANDED: "A workload ends with fewer ready pods than it had before.",
    Effect.OUTAGE: "A workload falls below its min-ready, or a Service loses its last ready endpoint.",
    Effect.DROPPED_REQUESTS: "On kind, requests to a Service fail, and no outage explains them.",
    Effect.REMOVED_API: "A manifest or a Helm release uses an API that the target version does not serve.",
}

# Within each outcome, the gravest come first. Reports keep this order.
KINDS: dict[Effect | Outcome, dict[str, str]] = {
    Effect.BLOCKED: {
        "subnet-too-small": "A node group's subnets have too few addresses for its new nodes.",
        "pod-range-too-small": "The cluster's pod range has no block left for a new node.",
        "api-address-gone": "The network's agent reaches the API at the address of a node that is removed.",
        "node-image-unavailable": "A node group's image does not exist for the target version.",
        "not-cordoned": "Admission refuses a cordon, so the drain cannot keep pods off the node.",
    },
    Effect.DATA_LOSS: {
        "data-on-node": "A database loses files that it keeps on its node.",
        "unclaimed-volume": "A Longhorn volume that has no claim loses its last replica.",
        "volume-out-of-reach": "A volume's zone is lost for good.",
    },
    Effect.OUTAGE: {"containers-restart": "With no drain, a 1.31 kubelet restarts all of a workload's pods."},
    Effect.STRANDED: {
        "daemon-missing": "A DaemonSet ends with no pod, or with more pods that cannot run.",
        "not-injected": "A pod is created while its injector is down, and stays without its sidecar.",
        "node-stuck": "Admission keeps a node cordoned, or refuses its taints or its deletion.",
        "node-not-back": "A watched upgrade leaves a node on the target version cordoned or not ready.",
        "job-stuck": "A Job's pod is evicted, and its replacement never starts.",
        "address-gone": "A workload reaches the API or a volume at the address of a node that is removed.",
        "metadata-blocked": "A program needs the instance metadata, and its new node keeps pods from that.",
        "stays-sealed": "A Vault pod restarts and stays sealed.",
        "label-required": "A CronJob, an idle workload or a namespace needs a node label that disappears.",
    },
    Effect.JOB_FAILED: {"job-failed": "A Job loses a pod and ends as Failed."},
    Effect.REMOVED_API: {
        "stored-version-dropped": "A CRD lacks a version in which objects may be stored.",
        "lost-in-rollback": "After a rollback, the older API server lacks an object's API or a field.",
    },
    Effect.UNSUPPORTED_ADDON: {"addon-unsupported": "An add-on does not support the target version."},
    Outcome.OPEN_QUESTION: {
        # About what the input holds.
        "not-collected": "The input lacks a vital kind of object, such as PodDisruptionBudgets.",
        "release-not-rendered": "An Argo CD, Flux or k3s resource deploys what could not be rendered.",
        "operator-workload": "A custom resource stands for pods that the input lacks and no model makes.",
        "change-not-applied": "A manifest changes a dumped object in a way that no model can follow.",
        "pruning": "The repository drops a dumped object, and whoever syncs decides whether it is deleted.",
        "volume-type": "A node is removed, and a volume that was used there may be a local disk.",
        "webhook-backend": "The input does not show what serves a webhook that has `failurePolicy: Fail`.",
        "webhook-ca": "A webhook's CA has expired since the dump was taken, and may have been renewed.",
        "admission-policy": "An admission policy may deny a request, depending on what the input lacks.",
        "scale-subresource": "A budget needs a scale subresource that a custom resource may not have.",
        "untried-kind": "The input has a built-in kind that the rehearsal does not know, or cannot try.",
        "untried-field": "A moved pod has a field that the rehearsal does not know, or cannot try.",
        # About how a workload or its operator behaves.
        "auto-unseal": "A Vault pod restarts, and nothing shows that it unseals itself.",
        "data-volume": "Files on a node are lost, and they may be either data or a cache.",
        "failover": "A Service that selects a role loses its pod, and the pod's operator has no model.",
        "operator-budget": "A drain meets an operator's budget that no model covers.",
        "drain-policy": "A drain waits for a Longhorn replica, and the input lacks `node-drain-policy`.",
        "vm-eviction": "A virtual machine's node is drained, and the input does not show what becomes of it.",
        "finalizer": "A drain waits for the controller of a pod's finalizer.",
        "injector": "A pod gets past a webhook that is down, and that may be the one that injects it.",
        "task-retry": "A running task, such as a workflow's pod, is evicted and may not be retried.",
        "placement": "A moved workload has resource claims, or a scheduler that the input does not show.",
        "node-order": "Some order of nodes may hurt a workload, and no rehearsal tried that order.",
        # About the new nodes.
        "image-on-node": "A moved workload never pulls its image, fails to, or has lost its pull secret.",
        "image-architecture": "A workload moves to an architecture on which its images are not seen to run.",
        "image-pull": "With `--check-images`, nothing shows that a moved workload's image can be pulled.",
        "node-setup": "A moved pod needs a profile, a file, a sysctl or a runtime that a new node may lack.",
        "node-address": "A setting holds the address or the name of a node that is removed.",
        "instance-metadata": "A program may need the instance metadata, which its new node keeps pods from.",
        "static-pod": "A static pod outside `kube-system` is removed with its node.",
        "zone-without-node": "A pod with a volume moves to a new group that has fewer nodes than zones.",
        "volume-limit": "A pod was placed on a node that may be unable to attach or to hold its volume.",
        "node-image": "The input does not show whether a NodePool's image exists for the target version.",
        "node-runtime": "Self-managed nodes that run Docker go to 1.24.",
        "node-cgroup": "Nodes whose OS has cgroup v1 by default go to 1.35.",
        "unknown-version": "The target is newer than the table of version changes.",
        "node-taints": "A Cluster API bootstrap template that may set taints is missing or cannot be read.",
        "which-provider": "The input does not show how the nodes are upgraded, and that decides the verdict.",
        "pool-drain": "A MachinePool is replaced, and its provider may not drain the nodes.",
        "unread-module": "A remote Terraform module seems to add nodes.",
    },
    Outcome.INCOMPLETE: {
        "untried": "Something was never tested, such as a workload that did not start.",
        "stalled": "The prober stalled, so failed requests may have been missed.",
        "unfinished": "An operation was interrupted or rolled back, or a watch ended before the upgrade did.",
        "unseen": "A watch did not see the cluster for a time in which something may have been down.",
        "began-late": "A watch began when a node had been upgraded already, or was being drained for that.",
        "not-replaced": "An operator's pod was deleted and not replaced, which may have been an outage.",
        "undrained": "kubectl refused to drain a node with a bare pod, so its other pods were not moved.",
    },
    Outcome.WARNING: {
        # About the whole cluster.
        "incomplete-input": "A dump lacks pods, some pods' nodes, or PodDisruptionBudgets.",
        "label-vanishes": "A node label disappears, and some resource may select on it.",
        "node-change": "New nodes have another architecture, operating system or container runtime.",
        "metadata-restricted": "New nodes keep pods from the instance metadata, and the old ones may not.",
        "pod-range-tight": "Some new nodes get a block of the pod range only once an old node is gone.",
        "version-change": "A change in one of the upgrade's versions touches an object, and may harm it.",
        "stored-version": "A CRD may have objects stored in a version that is deprecated or not served.",
        "webhook-ca-expiry": "A dumped webhook's CA has expired, or expires within 30 days.",
        "addon-untested": "An add-on is not known to have been tested with the target version.",
        "unknown-operator": "A budget or a finalizer depends on an operator that has no model.",
        # A workload may go down or lose data.
        "cached-image": "A moved workload uses one of the versioned Bitnami images, withdrawn in 2025.",
        "api-caller": "A client or a field manager has used an API that the upgrade removes.",
        "old-api": "An object uses an API that was removed before this upgrade, or in a version not reached.",
        "api-off": "An object uses an API that the target version does not serve by default.",
        "forced": "A provider forced a pod off its node, and the workload stayed up all the same.",
        "drain-held": "A watched drain was stuck on a pod, or waited over two minutes for it, and went on.",
        "revision-untried": "An evicted pod of a StatefulSet comes back on a revision that has no ready pod.",
        "briefly-not-injected": "A pod runs without its injected sidecar until it is replaced again.",
        "node-write-refused": "Admission refuses a change to a node, for a reason that a finding names.",
        "not-ready-before": "A workload has fewer ready pods than replicas before the upgrade.",
        "volume-short": "A replicated volume ends with fewer replicas than it should have.",
        "kubelet-restarts-containers": "A 1.31 kubelet restarts the containers of an undrained node.",
        # About how the rehearsal was set up.
        "provider": "kubectl's rules were used, although the cluster's provider drains differently.",
        "autoscaler": "The cluster has an autoscaler, but a group has no known maximum and so did not grow.",
        "group-kept": "`--new-groups` defines a group that the cluster already has.",
        "unread-node-settings": "A launch template, user data or an external patch was not read.",
        "virtual-nodes": "Fargate or other virtual nodes were not upgraded.",
        "unused-definition": "A node group is defined, but the dump has no node of it.",
        "not-deployed": "A GitOps repository has workloads that no Application or Kustomization deploys.",
        "not-pruned": "A dumped object that the repository lacks was kept, as nothing is known to prune it.",
        "recreated": "A manifest changes an immutable field, so a dumped workload was rehearsed as new.",
        "unused-rule": "A `[[workload]]` entry of rehearsal.toml matches nothing.",
        # Requests may be lost.
        "api-down": "Some requests to the API server failed, as during a failover.",
        "dead-endpoints": "A Service kept the pods of a failed node until Kubernetes noticed.",
        "cordon-empties-balancer": "Blue-green cordons every node of a Service with a Local traffic policy.",
        "local-traffic": "A moved workload with a Local traffic policy has a preStop sleep under a minute.",
        "no-prestop": "A moved workload with outside traffic has no preStop hook, or under 5 s of grace.",
        "lost-over-half": "A workload stays up with fewer than half of its ready pods.",
        "idle-budget": "A PodDisruptionBudget selects no pod.",
        "no-budget": "A workload with no budget stays up only because its pods start fast enough.",
        # About what is worth tidying.
        "no-readiness-probe": "A moved workload behind a Service has no check of its readiness.",
        "deprecated-label": "Something selects on `failure-domain.beta.kubernetes.io/zone`.",
        "addon-behind": "An add-on is older than the one that comes with the target, or already unsupported.",
        "job-interrupted": "A Job's pod was evicted or hangs on a failed node, and the Job goes on.",
        "empty-dir": "Deleted pods had scratch space in emptyDir volumes on disk.",
    },
}
OUTCOMES = {kind: outcome for outcome, kinds in KINDS.items() for kind in kinds}


def kinds_of(outcome: Outcome) -> list[str]:
    return list(KINDS[outcome])


def remark(kind: str, message: str, workload: str | None = None, action: str = "") -> Remark:
    """Builds a finding, an open question or a warning, depending on where `KINDS` lists this kind.

    `action` becomes a finding's fix, an open question's answer, or the end of a warning's message.
    """
    match OUTCOMES[kind]:
        case Effect() as effect:
            return Finding(effect, workload or CLUSTER, message, action)
        case Outcome.OPEN_QUESTION:
            return OpenQuestion(kind, workload or CLUSTER, message, action)
        case _:
            return warning(kind, f"{message} {action}".strip(), workload)


def warning(kind: str, message: str, workload: str | None = None) -> RehearsalWarning:
    """Builds a warning. The kind must be one of a warning or of an incomplete rehearsal.

    It is for callers whose result already has its verdict, which a finding or a question could change.
    """
    assert OUTCOMES[kind] in (Outcome.WARNING, Outcome.INCOMPLETE), kind
    return RehearsalWarning(kind, message, workload)
