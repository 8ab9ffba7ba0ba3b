"""Checks for node labels that something selects on, and that no node has after the upgrade.

The scheduler decides for the pods that run, so the history has their findings. This module makes a finding
for a pod template that has no pods now, such as a CronJob's, and a warning for any other object that seems to
select on such a label.
"""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from kube_rehearsal.checks.input_rules.facts import InputFacts, ObjectIndex, index_of, mappings, owners
from kube_rehearsal.inputs.nodegroups.dumped_groups import ARCHITECTURE_LABEL, is_system_label
from kube_rehearsal.model.cluster import KubeObject
from kube_rehearsal.model.objects import (
    BETA_ZONE_LABEL,
    GROUP_LABEL,
    HOSTNAME_LABEL,
    ZONE_LABEL,
    annotations_of,
    dig,
    is_finished,
    key_of,
    kubelet_version_of,
    labels_of,
    name_of,
    namespaced_key,
)
from kube_rehearsal.model.outcomes import Remark, remark
from kube_rehearsal.model.placement import INSTANCE_TYPE_LABEL, Barrier, mismatches, missing_spread_keys
from kube_rehearsal.model.wording import listing
from kube_rehearsal.providers import GROUP_LABELS, group_of, provider_by_label
from kube_rehearsal.providers.nodes import new_node

# The values that each label has on any node.
_Labels = Mapping[str, set[str]]
_ABOUT_NODES = re.compile(r"node.*(selector|affinity|label)|topolog(ykey|ies)|peerselector", re.IGNORECASE)
_NOT_A_REQUIREMENT = re.compile(
    r"preferred.*|tolerations|.*taints|metadata|annotations|status|env|args|command", re.IGNORECASE
)
# Objects of these API groups create nodes or describe other objects, and do not select nodes.
_NOT_SELECTING = ("karpenter.sh/", "cluster.x-k8s.io/", "apiextensions.k8s.io/")
_WORD = re.compile(r"[\w./-]+")
_MASTER = "node-role.kubernetes.io/master"
_WITHOUT_MASTER = 24
_NAMESPACE_SELECTOR = "scheduler.alpha.kubernetes.io/node-selector"
# These kinds have a pod template whose shape was checked when the input was read.
_WITH_TEMPLATES = {
    *(("apps", kind) for kind in ("Deployment", "StatefulSet", "ReplicaSet", "DaemonSet")),
    *(("batch", "Job"), ("batch", "CronJob"), ("", "ReplicationController")),
}
# Of the labels that a kubelet or a cloud sets, the modelled nodes have these as real ones would.
_MODELLED = (*GROUP_LABELS, HOSTNAME_LABEL, ZONE_LABEL, ARCHITECTURE_LABEL, INSTANCE_TYPE_LABEL)


def vanishing_labels(facts: InputFacts) -> Iterator[Remark]:
    """Report what selects on a node label that no node has after the upgrade."""
    if not facts.retired or not facts.after:
        return
    had, left = _labels(facts.before), _labels(facts.after)
    if _loses_master_label(facts):
        left.pop(_MASTER, None)
    harmed = list(_unplaceable(facts))
    yield from (_finding_for(each) for each in harmed if not each.is_observed)
    gone = {key: lost for key, values in had.items() if (lost := values - left.get(key, set()))}
    # Anywhere else, as in a custom resource, it is only a guess that the label is needed, so this is a
    # warning.
    for label, users in _selected_by(facts.originals, gone, left, but=[each.body for each in harmed]).items():
        message = f"No node has the label {label} afterwards, but it is selected on by {listing(users)}."
        yield remark("label-vanishes", f"{message} Give it to the new nodes, or change the selector.")
    if keys := sorted(gone.keys() - left.keys()):
        yield f"Whatever is not in the input and selects on {listing(keys)}, which no node has afterwards."
    if BETA_ZONE_LABEL in left:
        for users in _selected_by(facts.originals, {BETA_ZONE_LABEL: left[BETA_ZONE_LABEL]}, {}).values():
            yield remark(
                "deprecated-label",
                f"{BETA_ZONE_LABEL} is selected on by {listing(users)}. The new nodes were taken to have "
                f"it, but providers have dropped it or set it wrongly; use {ZONE_LABEL}.",
            )


def copied_labels(facts: InputFacts) -> Iterator[Remark]:
    """Yield a "not rehearsed" line for selected labels that new nodes were only assumed to have.

    Without a definition of their group, new nodes copy the old nodes' labels, even those set by hand.
    """
    old = set(map(name_of, facts.before))
    copies = [
        each for each in facts.fresh if name_of(each) not in old and group_of(each) not in facts.defined_after
    ]
    own = {key: values for key, values in _labels(copies).items() if not is_system_label(key)}
    if selected := sorted(_selected_by(facts.originals, own, {})):
        yield (
            f"Whether new nodes get the labels {listing(selected)}, which are selected on: they were copied "
            "from the old nodes, but one that was set by hand is lost. A definition would show that."
        )


def _labels(nodes: Sequence[KubeObject]) -> dict[str, set[str]]:
    found = defaultdict(set)
    for node in nodes:
        for key, value in labels_of(node).items():
            if key not in (HOSTNAME_LABEL, GROUP_LABEL) and value != name_of(node):
                found[key].add(value)
    return dict(found)


def _selected_by(
    objects: Sequence[KubeObject], gone: _Labels, left: _Labels, but: Sequence[KubeObject] = ()
) -> dict[str, list[str]]:
    """Return the names of the objects that select on a node label in `gone`, by label.

    `left` are the labels that nodes still have. The objects in `but` are left out, with everything else that
    belongs to the same workloads.
    """
    index, users = index_of(objects), defaultdict(list)
    left_out = {_named(each, index) for each in but}
    for body in objects if gone else ():
        version, chain = str(body["apiVersion"]), owners(body, index)
        if body["kind"] in ("Node", "Secret", "ConfigMap") or any(each in version for each in _NOT_SELECTING):
            continue
        # A finished pod or an old ReplicaSet selects nothing any more.
        if is_finished(body) or (chain and dig(body, "spec", "replicas") == 0):
            continue
        if (named := _named(body, index)) in left_out:
            continue
        is_custom = "." in version.partition("/")[0] and ".k8s.io/" not in version
        demands = _default_selectors(body) if body["kind"] == "Namespace" else body
        for label in _SelectorSearch(gone, left, is_custom).within(demands, about_nodes=False):
            users[label].append(named)
    return users


def _named(body: KubeObject, index: ObjectIndex) -> str:
    chain = owners(body, index)
    return " ".join(chain[-1]) if chain else f"{body['kind']} {key_of(body)}"


def _default_selectors(namespace: KubeObject) -> KubeObject:
    stated = annotations_of(namespace).items()
    return {"nodeSelector": [value for key, value in stated if key.endswith("/node-selector")]}


class _SelectorSearch:
    """Searches an object of any shape for selectors on node labels that are gone.

    A label counts under a field whose name is about nodes. In a custom resource, a label with a prefix counts
    anywhere, but a bare word such as "tier" does not.
    """

    def __init__(self, gone: _Labels, left: _Labels, is_custom: bool) -> None:
        self._gone, self._left, self._is_custom = gone, left, is_custom

    def within(self, value: Any, *, about_nodes: bool) -> Iterator[str]:
        if isinstance(value, list):
            for item in value:
                yield from self.within(item, about_nodes=about_nodes)
        elif isinstance(value, str):
            words = set(_WORD.findall(value))
            for key in sorted(words & self._gone.keys()):
                yield from self._lost(key, words, about_nodes)
        elif isinstance(value, dict) and isinstance(value.get("key"), str):
            if value.get("operator") not in ("NotIn", "DoesNotExist"):
                values = value["values"] if isinstance(value.get("values"), list) else []
                yield from self._lost(value["key"], set(map(str, values)), about_nodes)
        elif isinstance(value, dict):
            for key, item in value.items():
                yield from self._field(str(key), item, about_nodes)

    def _field(self, key: str, item: Any, about_nodes: bool) -> Iterator[str]:
        if key in self._gone and isinstance(item, str):
            yield from self._lost(key, {item}, about_nodes)
        elif key == "nodeSelectorTerms":
            # One term that still holds is enough.
            terms = [list(self.within(term, about_nodes=True)) for term in mappings(item)]
            yield from (label for term in terms for label in term if all(terms))
        elif not _NOT_A_REQUIREMENT.fullmatch(key):
            yield from self.within(item, about_nodes=about_nodes or bool(_ABOUT_NODES.search(key)))

    def _lost(self, key: str, values: set[str], about_nodes: bool) -> Iterator[str]:
        if key not in self._gone or not (about_nodes or (self._is_custom and "/" in key)):
            return
        if key not in self._left:
            yield key
        elif not values & self._left[key]:
            yield from (f"{key}={value}" for value in sorted(values & self._gone[key]))


@dataclass(frozen=True)
class _Unplaceable:
    """An object whose pods matched the labels of some node before the upgrade, and match none afterwards."""

    body: KubeObject
    # The labels that the closest matching node lacks.
    lacking: tuple[str, ...]
    # Whether the history shows the harm, because its pods were running.
    is_observed: bool


def _unplaceable(facts: InputFacts) -> Iterator[_Unplaceable]:
    if not facts.retired or not facts.after:
        return
    index, nodes = index_of(facts.originals), _possible_nodes(facts)
    for body in facts.originals:
        spec, chain = _pod_spec(body), owners(body, index)
        if not spec or any(_pod_spec(index[link]) for link in chain if link in index):
            continue
        # An old revision that an operator has scaled to zero is never started again.
        if (chain and dig(body, "spec", "replicas") == 0) or _lacking(spec, facts.before):
            continue
        if (lacking := _lacking(spec, nodes)) and _lacking(
            spec, [*nodes, *_with_unmodelled_labels(spec, facts)]
        ):
            is_observed = not _why_no_pods(body) and bool(_lacking(spec, facts.after))
            yield _Unplaceable(body, lacking, is_observed)


def _finding_for(each: _Unplaceable) -> Remark:
    body, lacking = each.body, listing(each.lacking)
    if body["kind"] == "Namespace":
        workload, subject = f"namespace/{name_of(body)}", "The namespace gives its pods a node selector that"
    else:
        workload, subject = (
            namespaced_key(body),
            f"{_why_no_pods(body) or 'It runs now'}, but its pod template",
        )
    return remark(
        "label-required",
        f"{subject} needs {lacking}, which no node has after the upgrade. Its next pods would stay Pending.",
        workload,
        f"Give the new nodes {lacking}, or select a label that they have.",
    )


def _loses_master_label(facts: InputFacts) -> bool:
    """Return whether kubeadm removes the `master` role label in this upgrade, as it does at 1.24.

    No engine models that. k3s, RKE2 and OpenShift keep the label.
    """
    # k3s, RKE2 and OpenShift put a + into their kubelets' version.
    is_kubeadm = not any("+" in kubelet_version_of(each) for each in facts.before)
    return bool(is_kubeadm and facts.target and facts.current.minor < _WITHOUT_MASTER <= facts.target.minor)


def _pod_spec(body: KubeObject) -> KubeObject | None:
    """Return the spec of the pods that a workload or a CronJob may yet start, or None.

    For a Namespace, it is a spec that has only the namespace's default node selector.
    """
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


def _why_no_pods(body: KubeObject) -> str | None:
    """Say why the object has no pods in the rehearsal, or return None if it has some."""
    if body["kind"] in ("CronJob", "Namespace"):
        return f"It is a {body['kind']}"
    if dig(body, "spec", "suspend"):
        return "It is suspended"
    return "It has 0 replicas now" if dig(body, "spec", "replicas") == 0 else None


def _possible_nodes(facts: InputFacts) -> list[KubeObject]:
    """Return the nodes at the end, and those that a group which is scaled to zero would start."""
    future = [
        new_node(group, "unborn", zone, facts.target or facts.current)
        for group in facts.defined_after.values()
        if not group.size
        for zone in group.zones or [""]
    ]
    return [_node(name_of(each), labels_of(each), facts) for each in (*facts.after, *future)]


def _with_unmodelled_labels(spec: KubeObject, facts: InputFacts) -> Iterator[KubeObject]:
    """Yield the new nodes, with the provider's labels from old nodes that the pod `spec` selects on.

    Modelled nodes lack some labels that real ones would get, and that must not cause a finding. On
    Karpenter's nodes the old values always win, since it launches the instance type that a pod asks for.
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


def _node(name: str, labels: dict[str, str], facts: InputFacts) -> KubeObject:
    if _MASTER in labels and _loses_master_label(facts):
        labels = {key: value for key, value in labels.items() if key != _MASTER}
    return {"metadata": {"name": name, "labels": labels}, "spec": {}}


def _lacking(spec: KubeObject, nodes: Sequence[KubeObject]) -> tuple[str, ...]:
    """Return the labels that the pod needs and the closest node lacks, or () if some node has them all."""
    nearest: tuple[str, ...] = ()
    for node in nodes:
        selected = (each.detail for each in mismatches(spec, node) if each.barrier is Barrier.LABEL)
        if not (lacking := (*selected, *missing_spread_keys(spec, node))):
            return ()
        nearest = min(nearest or lacking, lacking, key=len)
    return nearest
