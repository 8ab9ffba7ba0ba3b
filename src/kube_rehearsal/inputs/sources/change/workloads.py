"""Does to a changed workload's ReplicaSets, revisions and pods what its controller would do.

A pod takes the place of its own replacement: it keeps its name, its node and the status that shows how long
it takes to start. Pods that are missing are left for the real controller to make.
"""

import json
from collections import Counter
from collections.abc import Sequence
from zlib import crc32

from kube_rehearsal.inputs.prepare.applied import identity
from kube_rehearsal.inputs.prepare.injected_parts import DAEMON_GENERATION, is_outdated
from kube_rehearsal.inputs.sources.change.cluster import ChangedCluster, with_field
from kube_rehearsal.inputs.sources.change.merging import comparable_spec
from kube_rehearsal.inputs.sources.change.templates import asks_the_same, differ, remade
from kube_rehearsal.model import annotations
from kube_rehearsal.model.cluster import KubeObject
from kube_rehearsal.model.objects import (
    CLAIM,
    HARD_AFFINITY,
    annotations_of,
    controller_of,
    dig,
    epoch_seconds,
    is_active,
    is_healthy,
    labels_of,
    name_of,
    namespaced_key,
    node_of,
    uid_of,
)
from kube_rehearsal.model.outcomes import remark
from kube_rehearsal.model.placement import is_lifecycle_taint, mismatches
from kube_rehearsal.model.workloads import REVISION_LABEL, ordinal_of
from kube_rehearsal.operators import REVISION_LABELS

_TEMPLATE, _REPLICAS = ("spec", "template"), ("spec", "replicas")
# A Deployment and an Argo Rollout add these to the templates of their ReplicaSets.
_HASH_LABELS = ("pod-template-hash", *REVISION_LABELS)
_REVISION = "deployment.kubernetes.io/revision"
_DELETION_COST = "controller.kubernetes.io/pod-deletion-cost"
_REQUIRED_NODES = ("spec", "affinity", "nodeAffinity", HARD_AFFINITY)


def settle(cluster: ChangedCluster, old: KubeObject, new: KubeObject) -> None:
    """Bring what a dumped controller owns in line with its `new` body, which the cluster has already."""
    if new["kind"] == "Deployment":
        settle_replica_sets(cluster, old, new)
    elif new["kind"] in ("StatefulSet", "DaemonSet"):
        _settle_revisions(cluster, old, new)
    elif new["kind"] != "Job" and replicas_of(old) != replicas_of(new):
        # A ReplicaSet or a ReplicationController leaves its pods on the template that they were made from.
        _scale(cluster, new, _active_pods(cluster, new), has_more=replicas_of(new) > replicas_of(old))


def replicas_of(body: KubeObject) -> int:
    return int(dig(body, *_REPLICAS, default=1))


def template_of(body: KubeObject) -> KubeObject:
    """Return a controller's pod template, without the label that tells one ReplicaSet from another."""
    template: KubeObject = dig(body, *_TEMPLATE, default={})
    for label in _HASH_LABELS if body["kind"] == "ReplicaSet" else ():
        template = with_field(template, ("metadata", "labels", label), None)
    return template


def settle_replica_sets(cluster: ChangedCluster, old: KubeObject, new: KubeObject) -> None:
    """Roll out and scale a Deployment, or a resource that works like one."""
    sets = cluster.owned_by(new, "ReplicaSet")
    owned = (pod for owner in (new, *sets) for pod in _active_pods(cluster, owner))
    pods = list({name_of(pod): pod for pod in owned}.values())
    before, after = template_of(old), template_of(new)
    is_new, is_scaled = differ(before, after), replicas_of(old) != replicas_of(new)
    if is_new and dig(new, "spec", "paused"):
        after, is_new = before, False
    current = max(sets, key=lambda each: _rank(each, before), default=None)
    is_resumed = dig(old, "spec", "paused") and not dig(new, "spec", "paused")
    rolls = bool(is_new or is_resumed or (is_scaled and not dig(new, "spec", "paused")))
    templates = {name_of(each): template_of(each) for each in sets}
    if current and not rolls and _has_another_template(current, before):
        # No ReplicaSet has this template, so the real controller makes one, as for the dump alone.
        return
    like = _as_its_pod(current) if current else next(iter(pods), None)
    for index, pod in enumerate(pods):
        made_by = dig(controller_of(pod), "name")
        if like and (rolls or made_by == dig(controller_of(like), "name")):
            made = remade(
                pod, templates.get(made_by, before), after, is_of_old=made_by in templates or not rolls
            )
            pods[index] = replace_pod(cluster, pod, _adopted(made, like))
    if current and like:
        hashes = {key: value for key, value in labels_of(like).items() if key in _HASH_LABELS}
        labels = ("metadata", "labels")
        made = with_field(current, _TEMPLATE, with_field(after, labels, labels_of(after) | hashes))
        cluster.put(with_field(made, _REPLICAS, replicas_of(new)) if rolls else made)
    if rolls:
        for each in (each for each in sets if each is not current):
            cluster.remove(each)
        top = new if new["kind"] == "Deployment" or not current else current
        _scale(cluster, new, pods, has_more=replicas_of(new) > replicas_of(old), top=top)


def _has_another_template(replica_set: KubeObject, template: KubeObject) -> bool:
    digests = {
        annotations_of(each).get(annotations.TEMPLATE_DIGEST) for each in (template_of(replica_set), template)
    }
    return len(digests) > 1 or differ(template_of(replica_set), template)


def _rank(replica_set: KubeObject, template: KubeObject) -> tuple[bool, int, int]:
    """The ReplicaSet that ranks highest is the one which a rollout under way would leave."""
    number = annotations_of(replica_set).get(_REVISION, "")
    revision = int(number) if number.isdecimal() else 0
    return not _has_another_template(replica_set, template), revision, replicas_of(replica_set)


def _as_its_pod(replica_set: KubeObject) -> KubeObject:
    """Return the metadata by which a pod belongs to this ReplicaSet."""
    owner = {"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": name_of(replica_set), "controller": True}
    labels = labels_of(dig(replica_set, *_TEMPLATE, default={}))
    return {"metadata": {"labels": labels, "ownerReferences": [{**owner, "uid": uid_of(replica_set)}]}}


def _adopted(pod: KubeObject, like: KubeObject) -> KubeObject:
    if dig(controller_of(pod), "name") == dig(controller_of(like), "name"):
        return pod
    for label in _HASH_LABELS:
        pod = with_field(pod, ("metadata", "labels", label), labels_of(like).get(label))
    return with_field(pod, ("metadata", "ownerReferences"), like["metadata"]["ownerReferences"])


def replace_pod(cluster: ChangedCluster, old: KubeObject, new: KubeObject) -> KubeObject:
    """Store a pod's new body, and note whether it has to be checked against its node."""
    labels = [{k: v for k, v in labels_of(each).items() if k not in _HASH_LABELS} for each in (old, new)]
    if not asks_the_same(old, new) or labels[0] != labels[1]:
        cluster.to_place.add(identity(new))
    cluster.put(new)
    return new


def _active_pods(cluster: ChangedCluster, owner: KubeObject) -> list[KubeObject]:
    return list(filter(is_active, cluster.owned_by(owner, "Pod")))


def _scale(
    cluster: ChangedCluster,
    workload: KubeObject,
    pods: Sequence[KubeObject],
    *,
    has_more: bool,
    top: KubeObject | None = None,
) -> None:
    """Remove the pods that are too many, and note how many have to start under the controller `top`."""
    wanted, left = replicas_of(workload), list(pods)
    if len(pods) != wanted:
        cluster.forget_budget_statuses(pods)
    on_node = Counter(map(node_of, pods))
    for pod in sorted(pods, key=lambda pod: _need_to_stay(pod, on_node))[: max(0, len(pods) - wanted)]:
        cluster.remove(pod)
        left.remove(pod)
    expect(cluster, top or workload, left, wanted, has_more=has_more)


def expect(
    cluster: ChangedCluster, top: KubeObject, pods: Sequence[KubeObject], wanted: int, *, has_more: bool
) -> None:
    """Note that the workload must come up in full, if it has more pods now or some of them may move."""
    keys = list(map(identity, pods))
    if has_more or not cluster.to_place.isdisjoint(keys):
        cluster.to_start[identity(top)] = keys, wanted


def _need_to_stay(pod: KubeObject, on_node: Counter[str]) -> tuple[bool, bool, int, int, float]:
    """Rank pods as the ReplicaSet controller does when it scales down. The lowest go first."""
    cost = annotations_of(pod).get(_DELETION_COST, "")
    made_at = epoch_seconds(pod["metadata"].get("creationTimestamp")) or 0
    stated = int(cost) if cost.removeprefix("-").isdecimal() else 0
    return bool(node_of(pod)), is_healthy(pod), stated, -on_node[node_of(pod)], -made_at


def _settle_revisions(cluster: ChangedCluster, old: KubeObject, new: KubeObject) -> None:
    """Roll out a StatefulSet or a DaemonSet as far as its update strategy allows, and scale the former."""
    before, after = template_of(old), template_of(new)
    is_new = differ(before, after)
    strategies = [
        comparable_spec(dig(each, "spec", "updateStrategy", default={}), new["kind"]) for each in (old, new)
    ]
    rolls = is_new or strategies[0] != strategies[1]
    pods = _active_pods(cluster, new)
    if new["kind"] == "StatefulSet" and _ordinals(old) != _ordinals(new):
        pods = _scale_stateful_set(cluster, new, pods)
    if new["kind"] == "DaemonSet" and is_new:
        pods = _on_suitable_nodes(cluster, pods, before, after)
    held_back = [pod for pod in pods if _is_held_back(pod, new)]
    revision = dig(old, "status", "updateRevision")
    if is_new:
        revision = f"{name_of(new)}-{crc32(json.dumps([revision, replicas_of(new)]).encode()):x}"
        new = _with_revision(cluster, new, revision, is_complete=not held_back)
    for index, pod in enumerate(pods):
        is_current = not is_outdated(pod, old)
        if (is_current and not is_new) or (rolls and not _is_held_back(pod, new)):
            made = remade(pod, before, after, is_of_old=is_current)
            if new["kind"] == "DaemonSet":
                # The controller replaces the template's node affinity with the name of the pod's node.
                made = with_field(made, _REQUIRED_NODES, dig(pod, *_REQUIRED_NODES))
            pods[index] = replace_pod(cluster, pod, made)
            if rolls:
                cluster.put(_on_revision(made, new, revision))
    if is_new and pods and len(held_back) == len(pods) and any(_has_sidecars(pod, before) for pod in pods):
        cause = "their replacements were rehearsed without the sidecars that admission adds"
        cluster.remarks.append(
            remark("untried", f"no pod of {namespaced_key(new)} has its new template yet, so {cause}")
        )
    wanted = len(pods) if new["kind"] == "DaemonSet" else replicas_of(new)
    expect(cluster, new, pods, wanted, has_more=not set(_ordinals(new)) <= set(_ordinals(old)))


def _ordinals(body: KubeObject) -> range:
    first = dig(body, "spec", "ordinals", "start", default=0)
    return range(first, first + replicas_of(body))


def _scale_stateful_set(
    cluster: ChangedCluster, body: KubeObject, pods: list[KubeObject]
) -> list[KubeObject]:
    cluster.forget_budget_statuses(pods)
    deletes = dig(body, "spec", "persistentVolumeClaimRetentionPolicy", "whenScaled") == "Delete"
    for pod in (pod for pod in pods if ordinal_of(pod) not in _ordinals(body)):
        cluster.remove(pod)
        for each in dig(body, "spec", "volumeClaimTemplates", default=()) if deletes else ():
            name = f"{dig(each, 'metadata', 'name')}-{name_of(pod)}"
            if claim := cluster.get(("", CLAIM, namespaced_key(pod, name))):
                cluster.remove(claim)
    return [pod for pod in pods if ordinal_of(pod) in _ordinals(body)]


def _on_suitable_nodes(
    cluster: ChangedCluster, pods: list[KubeObject], before: KubeObject, after: KubeObject
) -> list[KubeObject]:
    """Remove a DaemonSet's pods from the nodes that its new template rules out, and return the others."""
    for pod in pods:
        if node := cluster.get(("", "Node", f"default/{node_of(pod)}")):
            taints = [
                each for each in dig(node, "spec", "taints", default=()) if not is_lifecycle_taint(each)
            ]
            node = with_field(node, ("spec", "taints"), taints)
            old, new = (set(mismatches(each.get("spec") or {}, node)) for each in (before, after))
            if new - old:
                cluster.remove(pod)
    return [pod for pod in pods if cluster.get(identity(pod))]


def _is_held_back(pod: KubeObject, owner: KubeObject) -> bool:
    strategy = dig(owner, "spec", "updateStrategy")
    partition = dig(strategy, "rollingUpdate", "partition")
    is_below = isinstance(partition, int) and ordinal_of(pod) < _ordinals(owner).start + partition
    return dig(strategy, "type") == "OnDelete" or (owner["kind"] == "StatefulSet" and is_below)


def _with_revision(
    cluster: ChangedCluster, body: KubeObject, revision: str, *, is_complete: bool
) -> KubeObject:
    """Store the controller with its template as the newest revision, and return it."""
    if body["kind"] == "DaemonSet":
        number = annotations_of(body).get(DAEMON_GENERATION, "")
        following = str(int(number) + 1 if number.isdecimal() else 2)
        body = with_field(body, ("metadata", "annotations", DAEMON_GENERATION), following)
    else:
        for field in ("updateRevision", *(("currentRevision",) if is_complete else ())):
            body = with_field(body, ("status", field), revision)
    cluster.put(body)
    earlier = cluster.owned_by(body, "ControllerRevision")
    if earlier:
        made = with_field(earlier[0], ("data",), {"spec": {"template": template_of(body)}})
        made["revision"] = (
            max(each["revision"] if type(each.get("revision")) is int else 0 for each in earlier) + 1
        )
        cluster.put(with_field(made, ("metadata", "name"), revision), like=body)
    return body


def _on_revision(pod: KubeObject, owner: KubeObject, revision: str | None) -> KubeObject:
    labels = {
        REVISION_LABEL: revision,
        "pod-template-generation": annotations_of(owner).get(DAEMON_GENERATION),
    }
    return with_field(pod, ("metadata", "labels"), labels_of(pod) | {k: v for k, v in labels.items() if v})


def _has_sidecars(pod: KubeObject, template: KubeObject) -> bool:
    fields = ("containers", "initContainers")
    has, stated = (sum(len(dig(it, "spec", each, default=())) for each in fields) for it in (pod, template))
    return has > stated
