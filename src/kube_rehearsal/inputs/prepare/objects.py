"""Turns the objects that were read into objects that are safe to load.

`prepare` selects the objects that matter to an upgrade, scrubs them, and makes up those that they refer to
and the input lacks. Whatever the models and checks need from the scrubbed fields, or from objects that are
not loaded, it then writes onto the copies as annotations.
"""

from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace

from kube_rehearsal.inputs.prepare.custom_resources import expansion_notes
from kube_rehearsal.inputs.prepare.deletions import Deletions
from kube_rehearsal.inputs.prepare.drivers import with_drivers
from kube_rehearsal.inputs.prepare.images import annotate_images
from kube_rehearsal.inputs.prepare.injections import apply_recommendations, copy_injections_to_templates
from kube_rehearsal.inputs.prepare.missing_objects import MissingObjects
from kube_rehearsal.inputs.prepare.needs import annotate_needs
from kube_rehearsal.inputs.prepare.node_agents import annotate_node_agents
from kube_rehearsal.inputs.prepare.observed_pods import annotate_observed_behaviour
from kube_rehearsal.inputs.prepare.operators import annotate_operators
from kube_rehearsal.inputs.prepare.owners import (
    annotate_top_owners,
    copy_workload_annotations_up,
    pin_pdbs_by_pod_count,
    pin_pdbs_by_status,
)
from kube_rehearsal.inputs.prepare.references import ConfigMapsAndSecrets
from kube_rehearsal.inputs.prepare.revisions import annotate_revisions
from kube_rehearsal.inputs.prepare.scrub import number_templates, scrubbed
from kube_rehearsal.inputs.prepare.selection import left_out, to_load
from kube_rehearsal.inputs.prepare.services import annotate_services
from kube_rehearsal.inputs.prepare.webhook_faults import annotate_webhook_faults
from kube_rehearsal.model import annotations
from kube_rehearsal.model.cluster import KubeObject, Manifest, PreparedObjects
from kube_rehearsal.model.objects import (
    KINDS,
    PDB,
    annotations_of,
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
from kube_rehearsal.model.version import Version
from kube_rehearsal.model.wording import count, listing

NO_PDBS = remark(
    "incomplete-input", "The dump holds no PodDisruptionBudget. If the cluster has any, add pdb to the dump."
)
_REPLICATED = ("Deployment", "StatefulSet", "ReplicaSet", "ReplicationController")


def prepare(
    manifests: Sequence[Manifest],
    already_loaded: Sequence[Manifest] = (),
    version: Version | None = None,
    listed: Collection[tuple[str, str]] = (),
) -> PreparedObjects:
    """Select, scrub and annotate the objects to load, and make up those that they need and the input lacks.

    They may refer to the objects in `already_loaded`, which the cluster has. `version` is that of a cluster
    which has yet to start, and `listed` is as in `Inputs`.
    """
    deletions = Deletions(manifests)
    manifests = deletions.remaining()
    state = ClusterState()
    for each in already_loaded:
        state.put(each.kind, each.body)
    chosen = to_load(manifests)
    nodes = {name_of(each.body) for each in (*chosen, *already_loaded) if each.kind == "Node"}
    pairs, unplaced = [], []
    for original in chosen:
        body = scrubbed(original.body)
        if original.kind == "Pod" and annotations.DISPLACED in annotations_of(original.body):
            body["spec"].pop("nodeName", None)
            body.pop("status", None)
        elif original.kind == "Pod" and node_of(body) and node_of(body) not in nodes:
            if is_mirror(body) or is_controlled_by(body, "DaemonSet"):
                continue
            del body["spec"]["nodeName"]
            body.pop("status", None)
            unplaced.append(key_of(body))
        state.put(original.kind, body)
        pairs.append((replace(original, body=body), original.body))
    number_templates(each.body for each, _ in pairs)

    services = {namespaced_key(each.body) for each in manifests if each.kind == "Service"}
    missing = MissingObjects(state, [each.body for each in chosen if each.kind == "Pod"], services)
    originals = [each.body for each in manifests]
    annotate_observed_behaviour(
        state,
        ((each.body, original) for each, original in pairs if each.kind == "Pod"),
        (original for each, original in pairs if each.kind == "Node"),
    )
    annotate_top_owners(state, originals)
    copy_workload_annotations_up(state)
    unknown_operators = annotate_operators(state, originals)
    annotate_images(state, pairs, originals)
    annotate_services(state, originals)
    bodies = [(each.body, original) for each, original in pairs]
    annotate_needs(state, bodies, originals, ConfigMapsAndSecrets(originals, listed))
    annotate_node_agents(state, bodies, originals)
    untried_revisions = annotate_revisions(state, bodies)
    deletions.annotate(state, originals)
    counted = pin_pdbs_by_pod_count(state, originals)
    pinned = pin_pdbs_by_status(state, originals)
    expiring = annotate_webhook_faults(bodies, originals)
    injected = [*copy_injections_to_templates(state, originals), *apply_recommendations(state, originals)]
    order, shown = list(KINDS), _count_ready_pods(state)
    loaded = [*(each for each, _ in pairs), *missing.made]
    prepared = PreparedObjects(
        manifests=tuple(sorted(loaded, key=lambda each: (order.index(each.kind), key_of(each.body)))),
        scaffolding=tuple(missing.scaffolding),
        expected_up=tuple(
            (each.kind, key_of(each.body), ready)
            for each, original in pairs
            if (ready := _ready_expected(original, shown.get(id(each.body))))
        ),
        remarks=(
            *left_out(manifests),
            *deletions.notes(),
            *missing.remarks,
            *expansion_notes(originals),
            *injected,
            *expiring,
            *pinned,
            *counted,
            *unknown_operators,
            *untried_revisions,
            *_incomplete_input_warnings(state, unplaced),
        ),
    )
    return with_drivers(prepared, originals, state, version)


def _count_ready_pods(state: ClusterState) -> dict[int, int]:
    """Map the `id()` of each controller above a dumped pod to its number of ready pods.

    Each dumped pod is in the map too, with 1 if it is ready and 0 if not.
    """
    shown: dict[int, int] = defaultdict(int)
    for pod in state.all("Pod"):
        for body in state.lineage(pod) if "status" in pod else ():
            shown[id(body)] += state.is_ready(pod)
    return shown


def _ready_expected(original: KubeObject, shown: int | None) -> int:
    """Return how many of the object's pods should be ready before the upgrade begins.

    That is every replica of a manifest, and one for a dumped workload that had a ready pod. `shown` is the
    number of its ready pods in the input, or None if the input has none of its pods. A change
    that adds or moves pods of a dumped workload states its own number.
    """
    if (stated := annotations_of(original).get(annotations.EXPECTED_READY, "")).isdecimal():
        return int(stated)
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


def _incomplete_input_warnings(state: ClusterState, unplaced: list[str]) -> Iterator[Remark]:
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
    if (dumped_workloads or any(map(uid_of, state.all("Pod")))) and not state.all(PDB):
        yield NO_PDBS
