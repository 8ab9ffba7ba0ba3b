"""Picks the fixes to propose for a finding, or the reason why there is none.

It goes by the finding's effect, by why a drain was refused, and by why pods stayed pending. The fixes
themselves come from the neighbouring modules, apart from those for admission webhooks. A proposal is only a
candidate: the next rehearsal decides whether it works.
"""

from collections.abc import Iterator

from kube_rehearsal.fixes.changes import Alternatives, Edit, EditType, ProposedFix, Ref
from kube_rehearsal.fixes.propose.facts import ClusterFacts, WorkloadFacts
from kube_rehearsal.fixes.propose.node_groups import in_place, make_schedulable
from kube_rehearsal.fixes.propose.pdbs import (
    allow_unready_evictions,
    keep_available,
    separate_overlapping_pdbs,
)
from kube_rehearsal.fixes.propose.removed_apis import convert_api_version
from kube_rehearsal.fixes.propose.safeguards import broken_rule
from kube_rehearsal.model.events import Held, PendingReason, Refusal, WebhookRegistered
from kube_rehearsal.model.objects import WEBHOOKS, dig
from kube_rehearsal.model.replicas import PER_NODE_KINDS
from kube_rehearsal.model.result import API_SERVER, ETCD, Effect, Finding
from kube_rehearsal.model.wording import listing

_UNFIXABLE_REFUSALS = {
    Refusal.NO_CONTROLLER: "It is a bare pod. Only deleting it lets the drain go on, and no fix deletes a "
    "workload. Delete it yourself, or run it from a Deployment.",
    Refusal.FINALIZER: "A finalizer guards some clean-up, and only its controller knows when that is done.",
    Refusal.DEAD_NODE: "Its node is down, which no patch repairs.",
    Refusal.SLOW: "A shorter grace period would cut its shutdown short, and only its owners can judge that.",
    Refusal.SPARED: "It is marked to be left alone, and only whoever marked it can say that it may go.",
    Refusal.RETURNS: "Its pods are told to run on a cordoned node, and only its owners know why.",
    Refusal.VOLUME: "Detaching a volume by force can corrupt it.",
    Refusal.OPERATOR: "Its operator denies the eviction, and only its owners can say that it may go down.",
    Refusal.OTHER: "An admission rule refuses its eviction, and no fix weakens one.",
}
_UNFIXABLE_EFFECTS = {
    Effect.JOB_FAILED: "Only its owners know whether the Job's work may safely be run again, so no fix gives "
    "it retries.",
    Effect.UNSUPPORTED_ADDON: "It needs another release of the add-on. A rehearsal does not run that "
    "release, and so could not show that it works.",
}
_ONE_PER_NODE = (
    "It runs one pod on each node that suits it, so neither more replicas nor a PodDisruptionBudget would "
    "help. Only its owners can say on which nodes it belongs, and which pods must give way to it."
)
_UNFIXABLE_PENDING = {
    PendingReason.QUOTA: "A ResourceQuota refuses its pods, and that limit is someone's decision.",
    PendingReason.ADMISSION: "An admission rule refuses its pods, and no fix weakens one.",
    PendingReason.FAILING: "Its pods fail by themselves, and have to be fixed first.",
    PendingReason.NOT_STARTING: "Its pods do not start, and have to be fixed first.",
    PendingReason.VOLUME_IN_USE: "Its pods share a volume that is on one node at a time.",
}
_NAMESPACE_LABEL = "kubernetes.io/metadata.name"


def propose_fixes(cluster: ClusterFacts, finding: Finding) -> list[Alternatives]:
    """Return, for each cause of a finding, the possible fixes and the reasons why others are not possible.

    A fix that breaks a rule of safeguards.py is replaced by a sentence that says so.
    """
    return [
        [_checked(cluster, each) for each in alternatives]
        for alternatives in _for_each_cause(cluster, finding)
        if alternatives
    ]


def _checked(cluster: ClusterFacts, fix: ProposedFix | str) -> ProposedFix | str:
    if isinstance(fix, ProposedFix) and (broken := broken_rule(cluster.objects, cluster.images, [fix])):
        return f"Not tried, as it {broken}: {fix.sentence}"
    return fix


def _for_each_cause(cluster: ClusterFacts, finding: Finding) -> Iterator[Alternatives]:
    if finding.effect is Effect.REMOVED_API:
        yield from convert_api_version(cluster, finding.workload)
        return
    if finding.workload in (API_SERVER, ETCD):
        yield ["It is part of the control plane, and no patch adds or repairs a control-plane node."]
        return
    if finding.effect in _UNFIXABLE_EFFECTS:
        yield [_UNFIXABLE_EFFECTS[finding.effect]]
        return
    workloads = cluster.reported_as(finding.workload)
    if finding.effect is Effect.BLOCKED and finding.workload.startswith("nodegroup/") and not workloads:
        yield ["The provider would refuse it, and no fix changes a group's network or its node image."]
    elif finding.effect is Effect.OUTAGE and finding.service and not any(map(_went_down, workloads)):
        yield [
            f"Service {finding.service} loses the pods that it selects while others stay ready, so more "
            "replicas or a PodDisruptionBudget would not help. Only the application can hand their role over."
        ]
    else:
        for workload in workloads:
            yield from _for_workload(workload, finding.effect)


def _went_down(workload: WorkloadFacts) -> bool:
    return workload.went_down or workload.kind in PER_NODE_KINDS


def _for_workload(workload: WorkloadFacts, effect: Effect) -> Iterator[Alternatives]:
    is_per_node = workload.kind in PER_NODE_KINDS
    match effect:
        case Effect.DATA_LOSS if any(
            each.volume in workload.volumes and not each.replicas for each in workload.cluster.lost_volumes
        ):
            yield list(in_place(workload))
        case Effect.DATA_LOSS if workload.image.data:
            yield [
                f"It keeps its data on {listing(workload.image.data)}, and no patch can move data. Back it "
                "up, and restore it to a PersistentVolume."
            ]
        case Effect.DATA_LOSS:
            yield ["No patch can move or copy data."]
        case Effect.BLOCKED:
            yield from _for_held_drains(workload)
        case Effect.OUTAGE | Effect.STRANDED if is_per_node:
            # A DaemonSet that no node suits creates no pod, so nothing would be pending.
            yield list(make_schedulable(workload)) or [_ONE_PER_NODE]
            yield from _for_pending_pods(workload)
        case Effect.OUTAGE | Effect.QUORUM_LOSS if workload.went_down:
            yield list(keep_available(workload))
            yield from _for_held_drains(workload)
            yield from _for_pending_pods(workload)
        case Effect.STRANDED if workload.image.unseals is False:
            yield ["It comes back sealed, and auto-unseal needs a key service that no patch can provide."]
            yield from _for_pending_pods(workload)
        case Effect.STRANDED:
            yield from _for_pending_pods(workload)


def _for_held_drains(workload: WorkloadFacts) -> Iterator[Alternatives]:
    alike = {
        (each.refusal, each.pod_ready, tuple(one.name for one in each.budgets)): each
        for each in workload.drain_holds
    }
    for held in alike.values():
        yield from _for_held_drain(workload, held)


def _for_held_drain(workload: WorkloadFacts, held: Held) -> Iterator[Alternatives]:
    cluster = workload.cluster
    match held.refusal:
        case Refusal.BUDGET if not held.pod_ready and not held.budgets[0].error:
            yield list(allow_unready_evictions(workload, held))
        case Refusal.BUDGET:
            yield list(keep_available(workload))
            for each in dict.fromkeys((held.workload, *held.sharing)):
                yield from _for_pending_pods(cluster.facts_of(each))
        case Refusal.OVERLAPPING_BUDGETS:
            yield list(separate_overlapping_pdbs(workload, held))
        case Refusal.NO_PLACE:
            yield list(make_schedulable(workload))
        case Refusal.DELETION:
            yield from _keep_webhook_up(cluster, held.detail)
        case Refusal.OTHER if "failed calling webhook" in held.detail:
            yield from _keep_webhook_up(cluster, held.detail)
        case _:
            yield [_UNFIXABLE_REFUSALS[held.refusal]]


def _for_pending_pods(workload: WorkloadFacts) -> Iterator[Alternatives]:
    for reason in dict.fromkeys(each.hindrance for each in workload.pending):
        if reason is PendingReason.UNSCHEDULABLE:
            yield list(make_schedulable(workload))
        elif reason is PendingReason.WEBHOOK:
            for refusal in dict.fromkeys(
                each.detail for each in workload.pending if each.hindrance is reason
            ):
                yield from _keep_webhook_up(workload.cluster, refusal)
        elif reason in _UNFIXABLE_PENDING:
            yield [_UNFIXABLE_PENDING[reason]]


def _keep_webhook_up(cluster: ClusterFacts, refusal: str) -> Iterator[Alternatives]:
    """Yield fixes for each workload that went down and serves the admission webhook named in `refusal`.

    `refusal` is the API server's error message. Keeping the workload available comes first. Exempting its
    namespace weakens the webhook, so that comes last.
    """
    webhook = cluster.webhooks.named_in(refusal)
    if webhook is None:
        return
    if webhook.fault:
        yield [f"No patch repairs webhook {webhook.webhook}, as {webhook.fault}. {webhook.fix}"]
        return
    if not cluster.webhooks.was_ever_ready(webhook.service):
        yield [
            f"Service {webhook.service}, which its webhook calls, had no ready pod even before the upgrade. "
            f"No fix deletes {webhook.configuration}: delete it yourself if it was left behind."
        ]
        return
    for workload in cluster.workloads.values():
        if workload.went_down and workload.survey and webhook.service in workload.survey.services:
            yield [*keep_available(workload), *_exempt_namespace(workload, webhook)]


def _calls_to(cluster: ClusterFacts, backend: str) -> Iterator[tuple[Ref, int]]:
    """Yield the configuration and list index of each webhook that calls the Service `backend`.

    Webhooks with failurePolicy: Ignore are left out.
    """
    for ref, body in cluster.of_kind(*WEBHOOKS):
        for index, webhook in enumerate(body.get("webhooks") or ()):
            service = dig(webhook, "clientConfig", "service", default={})
            is_called = f"{service.get('namespace')}/{service.get('name')}" == backend
            if is_called and webhook.get("failurePolicy") != "Ignore":
                yield ref, index


def _exempt_namespace(workload: WorkloadFacts, webhook: WebhookRegistered) -> Iterator[ProposedFix]:
    """Propose a namespaceSelector that makes a webhook skip the namespace of the workload that serves it.

    It is proposed only if calls to the webhook kept that workload's own pods from being created.
    """
    cluster = workload.cluster
    refusals = (each.detail for each in workload.pending if each.hindrance is PendingReason.WEBHOOK)
    calls = list(_calls_to(cluster, webhook.service))
    if webhook not in map(cluster.webhooks.named_in, refusals) or not calls:
        return
    own = {"key": _NAMESPACE_LABEL, "operator": "NotIn", "values": [workload.namespace]}
    named = " and ".join(dict.fromkeys(str(ref) for ref, _ in calls))
    yield ProposedFix(
        f"Exempt the namespace {workload.namespace} from {named}.",
        tuple(
            Edit(ref, ("webhooks", index, "namespaceSelector", "matchExpressions"), own, EditType.APPEND)
            for ref, index in calls
        ),
        assumes=(f"Nothing in the namespace {workload.namespace} needs that webhook's checks or changes.",),
    )
