"""Topology spread constraints: one that counts cordoned nodes, and one that is missing."""

from collections.abc import Iterator

from kube_rehearsal.fixes.changes import Edit, How, ProposedFix, Ref
from kube_rehearsal.fixes.replicas import live_replica_sets
from kube_rehearsal.fixes.scene import Record, Scene
from kube_rehearsal.model import annotations
from kube_rehearsal.model.objects import HOSTNAME_LABEL, annotations_of, dig
from kube_rehearsal.model.workloads import setting

_CONSTRAINTS = ("spec", "template", "spec", "topologySpreadConstraints")


def honour_cordons(scene: Scene, record: Record) -> Iterator[ProposedFix]:
    if (controller := scene.controller(record)) is None:
        return
    stated = dig(scene.objects[controller].body, *_CONSTRAINTS, default=[])
    counting = [
        index
        for index, each in enumerate(stated)
        if each.get("whenUnsatisfiable") == "DoNotSchedule" and each.get("nodeTaintsPolicy") != "Honor"
    ]
    # A dump's ReplicaSet changes too. So its pods stay put, and no lucky rollout can be what passes.
    alike = [
        each
        for each in live_replica_sets(scene, controller)
        if dig(scene.objects[each].body, *_CONSTRAINTS) == stated
    ]
    if counting:
        yield ProposedFix(
            f"Set nodeTaintsPolicy: Honor on the topology spread of {controller}.",
            tuple(
                Edit(each, (*_CONSTRAINTS, index, "nodeTaintsPolicy"), "Honor", follows=each != controller)
                for each in (controller, *alike)
                for index in counting
            ),
            assumes=("Its pods may end up uneven, as Kubernetes moves none back.", _rolls(scene, controller)),
        )


def spread_out(scene: Scene, record: Record) -> Iterator[ProposedFix | str]:
    """For replicas that went down together although their budget is right."""
    controller, nodes = scene.controller(record), [each.node for each in record.pods.values()]
    spared = min((len(nodes) - nodes.count(each) for each in nodes), default=0)
    stated = record.pod_spec.get("topologySpreadConstraints") or ()
    yield "Its budget is right, but its pods were taken without regard to it."
    if (
        not controller
        or spared >= record.course.least_or_quorum
        or any(each["topologyKey"] == HOSTNAME_LABEL for each in stated)
    ):
        return
    # It is a hard rule, since a preference would pass by the scheduler's luck.
    constraint = {
        "maxSkew": 1,
        "topologyKey": HOSTNAME_LABEL,
        "whenUnsatisfiable": "DoNotSchedule",
        "nodeTaintsPolicy": "Honor",
        "labelSelector": scene.spec(controller).get("selector"),
        **({"matchLabelKeys": ["pod-template-hash"]} if controller.kind == "Deployment" else {}),
    }
    yield ProposedFix(
        f"Spread the pods of {controller} over the nodes.",
        (Edit(controller, _CONSTRAINTS, constraint, How.APPEND), *_start_time(scene, controller)),
        assumes=("A pod may wait for a node rather than join another.", _rolls(scene, controller)),
    )


def _start_time(scene: Scene, controller: Ref) -> Iterator[Edit]:
    """The rollout replaces the pods whose timestamps show how long a start takes."""
    for ref in live_replica_sets(scene, controller):
        loaded = scene.state.get(ref.kind, ref.key)
        observed = loaded and annotations_of(loaded).get(annotations.OBSERVED_START_SECONDS)
        if loaded and observed and setting(scene.state, loaded, annotations.START_SECONDS) is None:
            yield Edit(
                controller, ("metadata", "annotations", annotations.START_SECONDS), observed, follows=True
            )


def _rolls(scene: Scene, controller: Ref) -> str:
    at_once = dig(scene.spec(controller), "strategy", "type") == "Recreate"
    how = ", all at once as its strategy is Recreate" if at_once else ""
    return f"The change replaces its pods{how}. That rollout is over before the upgrade, and was not judged."
