"""Pods that are not running now, and that no node could take after the upgrade for want of a label.

The scheduler decides for the pods that run, so the history has their findings.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from kube_rehearsal.checks.input_rules.facts import Facts
from kube_rehearsal.checks.input_rules.templates import index_of, owners
from kube_rehearsal.inputs.nodegroups.dumped_groups import (
    ARCHITECTURE_LABEL,
    INSTANCE_TYPE_LABEL,
    is_system_label,
)
from kube_rehearsal.model.cluster import KubeObject
from kube_rehearsal.model.objects import (
    HOSTNAME_LABEL,
    ZONE_LABEL,
    annotations_of,
    dig,
    is_finished,
    kubelet_version_of,
    labels_of,
    name_of,
    namespaced_key,
)
from kube_rehearsal.model.outcomes import Remark, remark
from kube_rehearsal.model.placement import Barrier, mismatches, missing_spread_keys
from kube_rehearsal.model.wording import listing
from kube_rehearsal.providers import GROUP_LABELS, provider_by_label
from kube_rehearsal.providers.nodes import new_node

MASTER = "node-role.kubernetes.io/master"
_WITHOUT_MASTER = 24
_NAMESPACE_SELECTOR = "scheduler.alpha.kubernetes.io/node-selector"
# The shape of these was checked when they were read.
_WITH_TEMPLATES = {
    *(("apps", kind) for kind in ("Deployment", "StatefulSet", "ReplicaSet", "DaemonSet")),
    *(("batch", "Job"), ("batch", "CronJob"), ("", "ReplicationController")),
}
# Of the labels that a kubelet or a cloud sets, the modelled nodes have these as real ones would.
_MODELLED = (*GROUP_LABELS, HOSTNAME_LABEL, ZONE_LABEL, ARCHITECTURE_LABEL, INSTANCE_TYPE_LABEL)


@dataclass(frozen=True)
class Unplaceable:
    """An object whose pods some node's labels suited before, and none's do afterwards."""

    body: KubeObject
    # What the nodes that come nearest lack.
    lacking: tuple[str, ...]
    # Whether the history shows the harm, because its pods were running.
    is_observed: bool


def unplaceable(facts: Facts) -> Iterator[Unplaceable]:
    if not facts.retired or not facts.after:
        return
    index, nodes = index_of(facts.originals), _possible_nodes(facts)
    for body in facts.originals:
        spec, chain = _pod_spec(body), owners(body, index)
        if not spec or any(_pod_spec(index[link]) for link in chain if link in index):
            continue
        # An operator's former revision is never started again.
        if (chain and dig(body, "spec", "replicas") == 0) or _lacking(spec, facts.before):
            continue
        if (lacking := _lacking(spec, nodes)) and _lacking(
            spec, [*nodes, *_with_unmodelled_labels(spec, facts)]
        ):
            is_observed = not _idleness(body) and bool(_lacking(spec, facts.after))
            yield Unplaceable(body, lacking, is_observed)


def finding_for(each: Unplaceable) -> Remark:
    body, lacking = each.body, listing(each.lacking)
    if body["kind"] == "Namespace":
        workload, subject = f"namespace/{name_of(body)}", "The namespace gives its pods a node selector that"
    else:
        workload, subject = namespaced_key(body), f"{_idleness(body) or 'It runs now'}, but its pod template"
    return remark(
        "label-required",
        f"{subject} needs {lacking}, which no node has after the upgrade. Its next pods would stay Pending.",
        workload,
        f"Give the new nodes {lacking}, or select a label that they have.",
    )


def loses_master_label(facts: Facts) -> bool:
    """kubeadm takes it off at 1.24, and no engine does. k3s, RKE2 and OpenShift keep it."""
    # Those three put a + into their kubelets' version.
    is_kubeadm = not any("+" in kubelet_version_of(each) for each in facts.before)
    return bool(is_kubeadm and facts.target and facts.current.minor < _WITHOUT_MASTER <= facts.target.minor)


def _pod_spec(body: KubeObject) -> KubeObject | None:
    if (body["apiVersion"], body["kind"]) == ("v1", "Namespace"):
        pairs = (each.partition("=") for each in annotations_of(body).get(_NAMESPACE_SELECTOR, "").split(","))
        return {"nodeSelector": {key.strip(): value.strip() for key, _, value in pairs if key.strip()}}
    if (body["apiVersion"].rpartition("/")[0], body["kind"]) not in _WITH_TEMPLATES or _has_ended(body):
        return None
    spec: KubeObject | None = dig(dig(body, "spec", "jobTemplate", default=body), "spec", "template", "spec")
    return spec


def _has_ended(body: KubeObject) -> bool:
    return is_finished(body) or any(
        each.get("type") in ("Complete", "Failed") and each.get("status") == "True"
        for each in dig(body, "status", "conditions", default=[])
    )


def _idleness(body: KubeObject) -> str | None:
    """Why it has no pods in the rehearsal, if it has none."""
    if body["kind"] in ("CronJob", "Namespace"):
        return f"It is a {body['kind']}"
    if dig(body, "spec", "suspend"):
        return "It is suspended"
    return "It has 0 replicas now" if dig(body, "spec", "replicas") == 0 else None


def _possible_nodes(facts: Facts) -> list[KubeObject]:
    """The nodes at the end, and those that a group which is scaled to zero would start."""
    unborn = [
        new_node(group, "unborn", zone, facts.target or facts.current)
        for group in facts.defined_after.values()
        if not group.size
        for zone in group.zones or [""]
    ]
    return [_node(name_of(each), labels_of(each), facts) for each in (*facts.after, *unborn)]


def _with_unmodelled_labels(spec: KubeObject, facts: Facts) -> Iterator[KubeObject]:
    """The new nodes as they would be if their provider still set the labels that the model does not know.

    Karpenter also launches another instance type for a pod that asks for it.
    """
    text, known = str(spec), {*_MODELLED, *(key for each in facts.after for key in labels_of(each))}
    # Old nodes that are alike in what the pod selects on count once, which keeps a large cluster fast.
    selected = {
        frozenset(
            (key, value)
            for key, value in labels_of(old).items()
            if key in text and is_system_label(key) and key not in (*GROUP_LABELS, HOSTNAME_LABEL)
        )
        for old in facts.retired
    }
    for new in facts.fresh:
        is_chosen = (provider := provider_by_label(new)) and provider.autoscaler
        for labels in selected:
            kept = {key: value for key, value in labels if is_chosen or key not in known}
            yield _node(name_of(new), labels_of(new) | kept, facts)


def _node(name: str, labels: dict[str, str], facts: Facts) -> KubeObject:
    if MASTER in labels and loses_master_label(facts):
        labels = {key: value for key, value in labels.items() if key != MASTER}
    return {"metadata": {"name": name, "labels": labels}, "spec": {}}


def _lacking(spec: KubeObject, nodes: Sequence[KubeObject]) -> tuple[str, ...]:
    """Empty if the labels of some node suit the pod."""
    nearest: tuple[str, ...] = ()
    for node in nodes:
        selected = (each.detail for each in mismatches(spec, node) if each.barrier is Barrier.LABEL)
        if not (lacking := (*selected, *missing_spread_keys(spec, node))):
            return ()
        nearest = min(nearest or lacking, lacking, key=len)
    return nearest
