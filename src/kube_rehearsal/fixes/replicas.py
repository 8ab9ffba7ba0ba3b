"""More replicas, where a workload can have them."""

from collections.abc import Iterator

from kube_rehearsal.checks.replica_advice import enough_replicas
from kube_rehearsal.fixes.changes import Edit, How, Ref
from kube_rehearsal.fixes.scene import Record, Scene
from kube_rehearsal.inputs.pod_autoscalers import REPLICA_BOUNDS
from kube_rehearsal.model.cluster import KubeObject
from kube_rehearsal.model.objects import controller_of, dig, pod_spec_of
from kube_rehearsal.model.placement import FILE_SERVERS, INLINE_DISKS
from kube_rehearsal.model.replicas import ScalingLimit, scaling_limit
from kube_rehearsal.operators import DEPLOYMENT_LIKE

_AUTOSCALERS = {kind: bounds for (_, kind), bounds in REPLICA_BOUNDS.items()}
_REPLICAS = ("spec", "replicas")


def why_no_replica(scene: Scene, record: Record) -> str | None:
    limit = scaling_limit(record.workload, record.image, record.pods.values())
    if limit is not ScalingLimit.MEMBERSHIP and _has_a_disk_without_a_claim(scene, record):
        limit = ScalingLimit.OWN_VOLUME
    program = record.image.program
    if record.workload.kind == "Pod":
        return "It is a bare pod. Only deleting it lets it go, and no fix deletes a workload."
    if limit is ScalingLimit.MEMBERSHIP:
        return (
            f"It needs {enough_replicas(record.course)} members to keep its majority with one away, and "
            f"a member has to join by the procedure of {program or 'the program'}."
        )
    if limit is ScalingLimit.OWN_VOLUME and record.course.before > 1:
        return "Each of its replicas keeps data on a volume, and only the application can add a member."
    if limit is ScalingLimit.OWN_VOLUME:
        return (
            "It keeps its data on one volume, so a second replica is no cure: it is down whenever it moves. "
            "Replicate the data, or plan a window."
        )
    if limit is ScalingLimit.RUNS_ONCE:
        return (
            f"Another copy{f' of {program}' if program else ''} would not share the data or the work, so no "
            "fix adds one. Use its own replication if it has any, or plan a window."
        )
    if limit or scene.controller(record) is None:
        return f"The input has no replica count of {record.title} to raise."
    return None


def _has_a_disk_without_a_claim(scene: Scene, record: Record) -> bool:
    """What a StatefulSet mounts is its state, even where others could mount it too."""
    inline = _inline_storage(scene, record)
    return bool(inline if record.workload.kind == "StatefulSet" else inline - FILE_SERVERS)


def _inline_storage(scene: Scene, record: Record) -> set[str]:
    """The sources that its pods write to without a claim."""
    controller = scene.controller(record)
    spec = (controller and pod_spec_of(scene.objects[controller].body)) or {}
    return {
        source
        for volume in spec.get("volumes") or ()
        for source in volume
        if source in INLINE_DISKS | FILE_SERVERS and not dig(volume, source, "readOnly")
    }


def autoscalers_of(scene: Scene, target: Ref) -> Iterator[tuple[Ref, KubeObject]]:
    for ref, body in scene.of_kind(*_AUTOSCALERS):
        named = dig(body, "spec", "scaleTargetRef")
        is_its = (dig(named, "kind", default="Deployment"), dig(named, "name")) == (target.kind, target.name)
        if is_its and ref.namespace == target.namespace:
            yield ref, body


def scaled(scene: Scene, target: Ref, replicas: int) -> tuple[str, list[Edit]]:
    """A clause and its edits. An autoscaler would take a replica back, so its minimum is raised instead."""
    edits, raised = [], ""
    for ref, body in autoscalers_of(scene, target):
        least, most = _AUTOSCALERS[ref.kind]
        # An operator's autoscaler may keep a HorizontalPodAutoscaler of its own.
        follows = controller_of(body) is not None
        if dig(body, "spec", least, default=0) < replicas:
            edits += [
                Edit(ref, ("spec", least), replicas, follows=follows),
                Edit(ref, ("spec", most), replicas, How.RAISE, follows),
            ]
            fields = f"{least} and {most}" if dig(body, "spec", most, default=replicas) < replicas else least
            raised = raised if follows else f" by raising {fields} of {ref}"
    edits.append(Edit(target, _REPLICAS, replicas, How.RAISE if raised else How.SET, follows=bool(raised)))
    if target.kind in DEPLOYMENT_LIKE:
        edits += [Edit(each, _REPLICAS, replicas, follows=True) for each in live_replica_sets(scene, target)]
    return f"run {replicas} replicas of {target}{raised}", edits


def assumed_of_replicas(scene: Scene, record: Record, target: Ref, replicas: int) -> list[str]:
    if record.course.before > 1:
        return [f"{target} can run {replicas} replicas, and what it depends on can serve them."]
    assumed = [f"{target} can run {'twice' if replicas == 2 else f'{replicas} times'} at once."]
    if dig(scene.spec(target), "strategy", "type") == "Recreate":
        assumed.append("Its strategy is Recreate, which often means that it cannot: check that first.")
    if any(pod.volumes for pod in record.pods.values()) or _inline_storage(scene, record):
        assumed.append("Its replicas can share their volume.")
    if any(pod.scratch for pod in record.pods.values()):
        assumed.append("What it writes to its node's disk need not be seen by its other replicas.")
    return assumed


def live_replica_sets(scene: Scene, owner: Ref) -> Iterator[Ref]:
    for ref, body in scene.of_kind("ReplicaSet"):
        reference = controller_of(body) or {}
        is_its = (reference.get("kind"), reference.get("name")) == (owner.kind, owner.name)
        if is_its and ref.namespace == owner.namespace and dig(body, "spec", "replicas"):
            yield ref
