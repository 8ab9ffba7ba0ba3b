"""Turns the objects that were read into objects that can be loaded."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace

from kube_rehearsal.inputs.gaps import Gaps
from kube_rehearsal.inputs.gitops import unrendered_releases
from kube_rehearsal.inputs.images import note_images
from kube_rehearsal.inputs.injections import carry_injections_over
from kube_rehearsal.inputs.operands import operands_told
from kube_rehearsal.inputs.operators import note_operators
from kube_rehearsal.inputs.prepare.pod_behaviour import note_habits
from kube_rehearsal.inputs.relations import (
    count_for_absent_controllers,
    lift_floors,
    note_exposure,
    note_top_owners,
    pin_budgets_of_absent_controllers,
)
from kube_rehearsal.inputs.scrub import scrubbed
from kube_rehearsal.inputs.selection import left_out, to_load
from kube_rehearsal.inputs.services import note_services
from kube_rehearsal.model.cluster import KubeObject, Manifest
from kube_rehearsal.model.description import PreparedObjects
from kube_rehearsal.model.kinds import BUDGET, KINDS
from kube_rehearsal.model.objects import (
    dig,
    is_controlled_by,
    is_healthy,
    is_mirror,
    key_of,
    name_of,
    namespaced_key,
    node_of,
    uid_of,
)
from kube_rehearsal.model.outcomes import Remark, remark
from kube_rehearsal.model.state import ClusterState
from kube_rehearsal.model.wording import count, listing

NO_BUDGETS = remark(
    "incomplete-input", "The dump holds no PodDisruptionBudget. If the cluster has any, add pdb to the dump."
)
_REPLICATED = ("Deployment", "StatefulSet", "ReplicaSet", "ReplicationController")


def prepare(manifests: Sequence[Manifest], already_loaded: Sequence[Manifest] = ()) -> PreparedObjects:
    state = ClusterState()
    for each in already_loaded:
        state.put(each.kind, each.body)
    chosen = to_load(manifests)
    nodes = {name_of(each.body) for each in (*chosen, *already_loaded) if each.kind == "Node"}
    pairs, unplaced = [], []
    for original in chosen:
        body = scrubbed(original.body)
        if original.kind == "Pod" and node_of(body) and node_of(body) not in nodes:
            if is_mirror(body) or is_controlled_by(body, "DaemonSet"):
                continue
            del body["spec"]["nodeName"]
            body.pop("status", None)
            unplaced.append(key_of(body))
        state.put(original.kind, body)
        pairs.append((replace(original, body=body), original.body))

    services = {namespaced_key(each.body) for each in manifests if each.kind == "Service"}
    gaps = Gaps(state, [each.body for each in chosen if each.kind == "Pod"], services)
    originals = [each.body for each in manifests]
    note_habits(state, ((each.body, original) for each, original in pairs if each.kind == "Pod"))
    note_top_owners(state, originals)
    lift_floors(state)
    note_exposure(state, originals)
    unknown_operators = note_operators(state, originals)
    note_images(state, pairs, originals)
    note_services(state, originals)
    counted = count_for_absent_controllers(state, originals)
    pinned = pin_budgets_of_absent_controllers(state, originals)
    injected = carry_injections_over(state, originals)
    order, shown = list(KINDS), _ready_shown(state)
    return PreparedObjects(
        manifests=tuple(
            sorted(
                [*(each for each, _ in pairs), *gaps.made],
                key=lambda each: (order.index(each.kind), key_of(each.body)),
            )
        ),
        scaffolding=tuple(gaps.scaffolding),
        expected_up=tuple(
            (each.kind, key_of(each.body), ready)
            for each, original in pairs
            if (ready := _ready_expected(original, shown.get(id(each.body))))
        ),
        remarks=(
            *left_out(manifests),
            *gaps.remarks,
            *operands_told(originals),
            *injected,
            *pinned,
            *counted,
            *unrendered_releases(manifests),
            *unknown_operators,
            *_omissions(state, unplaced),
        ),
    )


def _ready_shown(state: ClusterState) -> dict[int, int]:
    """For each object whose running pods are in the input, by its id: how many of them are ready."""
    shown: dict[int, int] = defaultdict(int)
    for pod in state.all("Pod"):
        for body in state.lineage(pod) if "status" in pod else ():
            shown[id(body)] += state.is_ready(pod)
    return shown


def _ready_expected(original: KubeObject, shown: int | None) -> int:
    """All that a manifest asks for; of a dumped workload that was up, at least one."""
    live = bool(uid_of(original)) and "status" in original
    if original["kind"] == "Pod":
        keeps_running = dig(original, "spec", "restartPolicy", default="Always") == "Always"
        return int(is_healthy(original) if live else keeps_running) if shown is None else shown
    if original["kind"] not in _REPLICATED or is_controlled_by(original, "Deployment"):
        return 0
    replicas = int(dig(original, "spec", "replicas", default=1))
    if shown is None and not live:
        return replicas
    return min(replicas, dig(original, "status", "readyReplicas", default=0) if shown is None else shown, 1)


def _omissions(state: ClusterState, unplaced: list[str]) -> Iterator[Remark]:
    if unplaced:
        yield remark(
            "incomplete-input",
            f"The input lacks the nodes of {count(len(unplaced), 'pod')} ({listing(unplaced, 3)}), so "
            "they were placed anew.",
        )
    dumped_workloads = any(uid_of(each) for kind in _REPLICATED for each in state.all(kind))
    if dumped_workloads and not state.all("Pod"):
        yield remark(
            "incomplete-input",
            "The dump holds workloads but no pods, so their placement is the scheduler's and not the "
            "real one.",
        )
    if (dumped_workloads or any(map(uid_of, state.all("Pod")))) and not state.all(BUDGET):
        yield NO_BUDGETS
