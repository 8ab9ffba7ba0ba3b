"""Works out changes to a workload's replicas: how many it has, and how they are spread over the nodes.

It also knows when another replica cannot help, as for a database on one volume.
"""

from collections.abc import Iterator

from kube_rehearsal.checks.analysis.replicas import enough_replicas
from kube_rehearsal.fixes.changes import Edit, EditType, ProposedFix, Ref
from kube_rehearsal.fixes.propose.facts import ClusterFacts, WorkloadFacts
from kube_rehearsal.inputs.prepare.pod_autoscalers import REPLICA_BOUNDS
from kube_rehearsal.model import annotations
from kube_rehearsal.model.cluster import KubeObject
from kube_rehearsal.model.objects import HOSTNAME_LABEL, annotations_of, controller_of, dig, pod_spec_of
from kube_rehearsal.model.replicas import ScalingLimit, scaling_limit
from kube_rehearsal.model.volumes import FILE_SERVERS, INLINE_DISKS
from kube_rehearsal.model.workloads import setting
from kube_rehearsal.operators import DEPLOYMENT_LIKE

_AUTOSCALERS = {kind: bounds for (_, kind), bounds in REPLICA_BOUNDS.items()}
_REPLICAS = ("spec", "replicas")
_CONSTRAINTS = ("spec", "template", "spec", "topologySpreadConstraints")


def why_no_replica(workload: WorkloadFacts) -> str | None:
    """Say why the workload cannot be given another replica, or return None if it can."""
    limit = scaling_limit(workload.id, workload.image, workload.pods.values())
    if limit is not ScalingLimit.MEMBERSHIP and _has_a_disk_without_a_claim(workload):
        limit = ScalingLimit.OWN_VOLUME
    program = workload.image.program
    if workload.kind == "Pod":
        return "It is a bare pod. Only deleting it lets it go, and no fix deletes a workload."
    if limit is ScalingLimit.VIRTUAL_MACHINE:
        return "It is a virtual machine, which stays up only if it is live-migrated."
    if limit is ScalingLimit.MEMBERSHIP:
        return (
            f"It needs {enough_replicas(workload.availability)} members to keep its majority with one away, "
            f"and a member has to join by the procedure of {program or 'the program'}."
        )
    if limit is ScalingLimit.OWN_VOLUME and workload.availability.before > 1:
        return "Each of its replicas keeps data on a volume, and only the application can add a member."
    if limit is ScalingLimit.OWN_VOLUME:
        return (
            "It keeps its data on one volume, so a second replica would not help: it is down whenever it "
            "moves. Replicate the data, or plan a window."
        )
    if limit is ScalingLimit.RUNS_ONCE:
        return (
            f"Another copy{f' of {program}' if program else ''} would not share the data or the work, so no "
            "fix adds one. Use its own replication if it has any, or plan a window."
        )
    if limit or workload.controller is None:
        return f"The input has no replica count of {workload.title} to raise."
    return None


def _has_a_disk_without_a_claim(workload: WorkloadFacts) -> bool:
    """Return whether its pods can write to a disk that the pod spec names directly, such as an iSCSI volume.

    For a StatefulSet, a file server such as NFS counts too.
    """
    inline = _inline_storage(workload)
    return bool(inline if workload.kind == "StatefulSet" else inline - FILE_SERVERS)


def _inline_storage(workload: WorkloadFacts) -> set[str]:
    """Return the types of the storage volumes that its pods can write to without a PersistentVolumeClaim."""
    controller = workload.controller
    spec = (controller and pod_spec_of(workload.cluster.objects[controller].body)) or {}
    return {
        source
        for volume in spec.get("volumes") or ()
        for source in volume
        if source in INLINE_DISKS | FILE_SERVERS and not dig(volume, source, "readOnly")
    }


def autoscalers_of(cluster: ClusterFacts, target: Ref) -> Iterator[tuple[Ref, KubeObject]]:
    for ref, body in cluster.of_kind(*_AUTOSCALERS):
        named = dig(body, "spec", "scaleTargetRef")
        is_its = (dig(named, "kind", default="Deployment"), dig(named, "name")) == (target.kind, target.name)
        if is_its and ref.namespace == target.namespace:
            yield ref, body


def scaled(cluster: ClusterFacts, target: Ref, replicas: int) -> tuple[str, list[Edit]]:
    """Return a phrase such as "run 2 replicas of Deployment shop/web", and the edits that scale it up.

    If it has an autoscaler with a lower minimum, that minimum is raised instead, or the autoscaler would
    remove the new replica again.
    """
    edits, raised = [], ""
    for ref, body in autoscalers_of(cluster, target):
        least, most = _AUTOSCALERS[ref.kind]
        # An operator's autoscaler may keep a HorizontalPodAutoscaler of its own.
        follows = controller_of(body) is not None
        if dig(body, "spec", least, default=0) < replicas:
            edits += [
                Edit(ref, ("spec", least), replicas, follows=follows),
                Edit(ref, ("spec", most), replicas, EditType.RAISE, follows),
            ]
            fields = f"{least} and {most}" if dig(body, "spec", most, default=replicas) < replicas else least
            raised = raised if follows else f" by raising {fields} of {ref}"
    how = EditType.RAISE if raised else EditType.SET
    edits.append(Edit(target, _REPLICAS, replicas, how, follows=bool(raised)))
    if target.kind in DEPLOYMENT_LIKE:
        edits += [
            Edit(each, _REPLICAS, replicas, follows=True) for each in _live_replica_sets(cluster, target)
        ]
    return f"run {replicas} replicas of {target}{raised}", edits


def assumed_of_replicas(workload: WorkloadFacts, target: Ref, replicas: int) -> list[str]:
    """Return sentences on what must be true of the application for it to run this many replicas.

    A rehearsal cannot check these, so they are shown with the fix.
    """
    if workload.availability.before > 1:
        return [f"{target} can run {replicas} replicas, and what it depends on can serve them."]
    assumed = [f"{target} can run {'twice' if replicas == 2 else f'{replicas} times'} at once."]
    if dig(workload.cluster.spec(target), "strategy", "type") == "Recreate":
        assumed.append("Its strategy is Recreate, which often means that it cannot: check that first.")
    if workload.volumes or _inline_storage(workload):
        assumed.append("Its replicas can share their volume.")
    if any(pod.scratch for pod in workload.pods.values()):
        assumed.append("What it writes to its node's disk need not be seen by its other replicas.")
    return assumed


def _live_replica_sets(cluster: ClusterFacts, owner: Ref) -> Iterator[Ref]:
    """Yield the owner's ReplicaSets in the input that are not scaled to zero."""
    for ref, body in cluster.of_kind("ReplicaSet"):
        reference = controller_of(body) or {}
        is_its = (reference.get("kind"), reference.get("name")) == (owner.kind, owner.name)
        if is_its and ref.namespace == owner.namespace and dig(body, "spec", "replicas"):
            yield ref


def honour_cordons(workload: WorkloadFacts) -> Iterator[ProposedFix]:
    """Propose nodeTaintsPolicy: Honor on the workload's DoNotSchedule topology spread constraints.

    Cordoned and other tainted nodes then no longer count towards the skew.
    """
    cluster = workload.cluster
    if (controller := workload.controller) is None:
        return
    stated = dig(cluster.objects[controller].body, *_CONSTRAINTS, default=[])
    counting = [
        index
        for index, each in enumerate(stated)
        if each.get("whenUnsatisfiable") == "DoNotSchedule" and each.get("nodeTaintsPolicy") != "Honor"
    ]
    # A dump's ReplicaSet gets the same edit, so no rollout starts. Otherwise the fix might pass only because
    # the rollout happened to place the pods well.
    alike = [
        each
        for each in _live_replica_sets(cluster, controller)
        if dig(cluster.objects[each].body, *_CONSTRAINTS) == stated
    ]
    if counting:
        yield ProposedFix(
            f"Set nodeTaintsPolicy: Honor on the topology spread of {controller}.",
            tuple(
                Edit(each, (*_CONSTRAINTS, index, "nodeTaintsPolicy"), "Honor", follows=each != controller)
                for each in (controller, *alike)
                for index in counting
            ),
            assumes=(
                "Its pods may end up uneven, as Kubernetes moves none back.",
                _rollout_note(cluster, controller),
            ),
        )


def spread_out(workload: WorkloadFacts) -> Iterator[ProposedFix | str]:
    """Say that the pods went down despite a correct PodDisruptionBudget, and propose to spread them out.

    The topology spread constraint is proposed only if losing one node would leave too few pods, and there is
    none for hostnames yet.
    """
    cluster = workload.cluster
    controller, nodes = workload.controller, [each.node for each in workload.pods.values()]
    spared = min((len(nodes) - nodes.count(each) for each in nodes), default=0)
    stated = workload.pod_spec.get("topologySpreadConstraints") or ()
    yield "Its PodDisruptionBudget is right, but its pods went down in spite of it."
    if (
        not controller
        or spared >= workload.availability.min_ready_or_quorum
        or any(each["topologyKey"] == HOSTNAME_LABEL for each in stated)
    ):
        return
    # It is a hard rule, because a preference would pass only when the scheduler happened to follow it.
    constraint = {
        "maxSkew": 1,
        "topologyKey": HOSTNAME_LABEL,
        "whenUnsatisfiable": "DoNotSchedule",
        "nodeTaintsPolicy": "Honor",
        "labelSelector": cluster.spec(controller).get("selector"),
        **({"matchLabelKeys": ["pod-template-hash"]} if controller.kind == "Deployment" else {}),
    }
    yield ProposedFix(
        f"Spread the pods of {controller} over the nodes.",
        (Edit(controller, _CONSTRAINTS, constraint, EditType.APPEND), *_keep_start_time(cluster, controller)),
        assumes=("A pod may wait for a node rather than join another.", _rollout_note(cluster, controller)),
    )


def _keep_start_time(cluster: ClusterFacts, controller: Ref) -> Iterator[Edit]:
    """Yield an edit that annotates the controller with how long its pods took to start in the dump.

    A change to the pod template replaces the pods that showed this time, so it would be lost. The edit goes
    only into the rehearsed copy, and is left out if the user has stated a start time.
    """
    for ref in _live_replica_sets(cluster, controller):
        loaded = cluster.state.get(ref.kind, ref.key)
        observed = loaded and annotations_of(loaded).get(annotations.OBSERVED_START_SECONDS)
        if loaded and observed and setting(cluster.state, loaded, annotations.START_SECONDS) is None:
            yield Edit(
                controller, ("metadata", "annotations", annotations.START_SECONDS), observed, follows=True
            )


def _rollout_note(cluster: ClusterFacts, controller: Ref) -> str:
    at_once = dig(cluster.spec(controller), "strategy", "type") == "Recreate"
    how = ", all at once as its strategy is Recreate" if at_once else ""
    return f"The change replaces its pods{how}. That rollout is over before the upgrade, and was not judged."
