"""From a finding to the remedies that may answer it. They only propose: the next rehearsal decides."""

from collections.abc import Iterator

from kube_rehearsal.fixes.admission import keep_webhook_up
from kube_rehearsal.fixes.availability import keep_up
from kube_rehearsal.fixes.budgets import let_unready_go, part_budgets
from kube_rehearsal.fixes.changes import Options, ProposedFix
from kube_rehearsal.fixes.guard import forbidden
from kube_rehearsal.fixes.placement import find_place
from kube_rehearsal.fixes.removed_apis import convert
from kube_rehearsal.fixes.scene import Record, Scene
from kube_rehearsal.fixes.ways import in_place
from kube_rehearsal.model.events import Held, PendingReason, Refusal
from kube_rehearsal.model.replicas import PER_NODE_KINDS
from kube_rehearsal.model.result import API_SERVER, ETCD, Effect, Finding
from kube_rehearsal.model.wording import listing

_OF_HOLDS = {
    Refusal.NO_CONTROLLER: "It is a bare pod. Only deleting it lets the drain go on, and no fix deletes a "
    "workload. Delete it yourself, or run it from a Deployment.",
    Refusal.FINALIZER: "A finalizer guards some clean-up, and only its controller knows when that is done.",
    Refusal.DEAD_NODE: "Its node is down, which no patch repairs.",
    Refusal.SLOW: "A shorter grace period would cut its shutdown short, and only its owners can judge that.",
    Refusal.SPARED: "It is marked to be left alone, and only whoever marked it can say that it may go.",
    Refusal.RETURNS: "Its pods are told to run on a cordoned node, and only its owners know why.",
    Refusal.VOLUME: "Detaching a volume by force can corrupt it.",
    Refusal.OTHER: "An admission rule refuses its eviction, and no fix weakens one.",
}
_OF_EFFECTS = {
    Effect.JOB_FAILED: "Only its owners know whether the Job's work may safely be run again, so no fix gives "
    "it retries.",
    Effect.UNSUPPORTED_ADDON: "It needs another release of the add-on. A rehearsal does not run that "
    "release, and so could not show that it works.",
}
_ONE_PER_NODE = (
    "It runs one pod on each node that suits it, so neither more replicas nor a budget would help. Only its "
    "owners can say on which nodes it belongs, and which pods must give way to it."
)
_OF_HINDRANCES = {
    PendingReason.QUOTA: "A ResourceQuota refuses its pods, and that limit is someone's decision.",
    PendingReason.ADMISSION: "An admission rule refuses its pods, and no fix weakens one.",
    PendingReason.FAILING: "Its pods fail by themselves, and have to be fixed first.",
    PendingReason.NOT_STARTING: "Its pods do not start, and have to be fixed first.",
    PendingReason.VOLUME_IN_USE: "Its pods share a volume that is on one node at a time.",
}


def proposed(scene: Scene, finding: Finding) -> list[Options]:
    """For each cause of the finding, the ways to answer it."""
    return [[_checked(scene, each) for each in options] for options in _causes(scene, finding) if options]


def _checked(scene: Scene, option: ProposedFix | str) -> ProposedFix | str:
    if isinstance(option, ProposedFix) and (broken := forbidden(scene.objects, scene.images, [option])):
        return f"Not tried, as it {broken}: {option.sentence}"
    return option


def _causes(scene: Scene, finding: Finding) -> Iterator[Options]:
    if finding.effect is Effect.REMOVED_API:
        yield from convert(scene, finding.workload)
        return
    if finding.workload in (API_SERVER, ETCD):
        yield ["It is the control plane's own, and no patch adds or repairs a member of that."]
        return
    if finding.effect in _OF_EFFECTS:
        yield [_OF_EFFECTS[finding.effect]]
        return
    records = scene.reported_as(finding.workload)
    if finding.effect is Effect.BLOCKED and finding.workload.startswith("nodegroup/") and not records:
        yield ["The provider would refuse it, and no fix changes a group's network or its node image."]
    elif finding.effect is Effect.OUTAGE and finding.service and not any(map(_went_down, records)):
        yield [
            f"Service {finding.service} loses the pods that it selects while others stay ready, so more "
            "replicas or a budget would not help. Only the application can hand their role over."
        ]
    else:
        for record in records:
            yield from _of_workload(scene, record, finding.effect)


def _went_down(record: Record) -> bool:
    return record.fell or record.workload.kind in PER_NODE_KINDS


def _of_workload(scene: Scene, record: Record, effect: Effect) -> Iterator[Options]:
    volumes = {name for pod in record.pods.values() for name in pod.volumes}
    is_per_node = record.workload.kind in PER_NODE_KINDS
    match effect:
        case Effect.DATA_LOSS if any(
            each.volume in volumes and not each.replicas for each in scene.lost_volumes
        ):
            yield list(in_place(scene, record))
        case Effect.DATA_LOSS if record.image.data:
            yield [
                f"It keeps its data on {listing(record.image.data)}, and no patch can move data. Back it up, "
                "and restore it to a PersistentVolume."
            ]
        case Effect.DATA_LOSS:
            yield ["No patch can move or copy data."]
        case Effect.BLOCKED:
            yield from _of_holds(scene, record)
        case Effect.OUTAGE | Effect.STRANDED if is_per_node:
            # Where no node suits a DaemonSet, it makes no pod that could wait.
            yield list(find_place(scene, record)) or [_ONE_PER_NODE]
            yield from _of_hindrances(scene, record)
        case Effect.OUTAGE | Effect.QUORUM_LOSS if record.fell:
            yield list(keep_up(scene, record))
            yield from _of_holds(scene, record)
            yield from _of_hindrances(scene, record)
        case Effect.STRANDED if record.image.unseals is False:
            yield ["It comes back sealed, and auto-unseal needs a key service that no patch can provide."]
            yield from _of_hindrances(scene, record)
        case Effect.STRANDED:
            yield from _of_hindrances(scene, record)


def _of_holds(scene: Scene, record: Record) -> Iterator[Options]:
    alike = {
        (each.refusal, each.pod_ready, tuple(one.name for one in each.budgets)): each for each in record.holds
    }
    for held in alike.values():
        yield from _of_hold(scene, record, held)


def _of_hold(scene: Scene, record: Record, held: Held) -> Iterator[Options]:
    match held.refusal:
        case Refusal.BUDGET if not held.pod_ready and not held.budgets[0].error:
            yield list(let_unready_go(scene, record, held))
        case Refusal.BUDGET:
            yield list(keep_up(scene, record))
            for each in dict.fromkeys((held.workload, *held.sharing)):
                yield from _of_hindrances(scene, scene.record(each))
        case Refusal.OVERLAPPING_BUDGETS:
            yield list(part_budgets(scene, record, held))
        case Refusal.NO_PLACE:
            yield list(find_place(scene, record))
        case Refusal.OTHER if "failed calling webhook" in held.detail:
            yield from keep_webhook_up(scene, held.detail)
        case _:
            yield [_OF_HOLDS[held.refusal]]


def _of_hindrances(scene: Scene, record: Record) -> Iterator[Options]:
    for sort in dict.fromkeys(each.hindrance for each in record.hindrances):
        if sort is PendingReason.UNSCHEDULABLE:
            yield list(find_place(scene, record))
        elif sort is PendingReason.WEBHOOK:
            for refusal in dict.fromkeys(each.detail for each in record.hindrances if each.hindrance is sort):
                yield from keep_webhook_up(scene, refusal)
        elif sort in _OF_HINDRANCES:
            yield [_OF_HINDRANCES[sort]]
