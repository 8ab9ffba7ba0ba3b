"""Node labels that something selects on, and that the upgrade takes away."""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from kube_rehearsal.checks.input_rules.facts import Facts
from kube_rehearsal.checks.input_rules.required_labels import (
    MASTER,
    finding_for,
    loses_master_label,
    unplaceable,
)
from kube_rehearsal.checks.input_rules.templates import Index, index_of, mappings, owners
from kube_rehearsal.inputs.nodegroups.dumped_groups import is_system_label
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
    labels_of,
    name_of,
)
from kube_rehearsal.model.outcomes import Remark, remark
from kube_rehearsal.model.wording import listing
from kube_rehearsal.providers import group_of

# Each label's values.
Labels = Mapping[str, set[str]]

_ABOUT_NODES = re.compile(r"node.*(selector|affinity|label)|topolog(ykey|ies)|peerselector", re.IGNORECASE)
_NO_DEMAND = re.compile(
    r"preferred.*|tolerations|.*taints|metadata|annotations|status|env|args|command", re.IGNORECASE
)
# These make nodes or describe other objects.
_NOT_SELECTING = ("karpenter.sh/", "cluster.x-k8s.io/", "apiextensions.k8s.io/")
_WORD = re.compile(r"[\w./-]+")


def vanishing_labels(facts: Facts) -> Iterator[Remark]:
    if not facts.retired or not facts.after:
        return
    had, left = _labels(facts.before), _labels(facts.after)
    if loses_master_label(facts):
        left.pop(MASTER, None)
    harmed = list(unplaceable(facts))
    yield from (finding_for(each) for each in harmed if not each.is_observed)
    gone = {key: lost for key, values in had.items() if (lost := values - left.get(key, set()))}
    # Elsewhere, as in a custom resource, we can only guess that the label is needed.
    for label, users in _users(facts.originals, gone, left, but=[each.body for each in harmed]).items():
        told = f"No node has the label {label} afterwards, but it is selected on by {listing(users)}."
        yield remark("label-vanishes", f"{told} Give it to the new nodes, or change the selector.")
    if keys := sorted(gone.keys() - left.keys()):
        yield f"Whatever is not in the input and selects on {listing(keys)}, which no node has afterwards."
    if BETA_ZONE_LABEL in left:
        for users in _users(facts.originals, {BETA_ZONE_LABEL: left[BETA_ZONE_LABEL]}, {}).values():
            yield remark(
                "deprecated-label",
                f"{BETA_ZONE_LABEL} is selected on by {listing(users)}. The new nodes were taken to have "
                f"it, but providers have dropped it or set it wrongly; use {ZONE_LABEL}.",
            )


def copied_labels(facts: Facts) -> Iterator[Remark]:
    old = set(map(name_of, facts.before))
    copies = [
        each for each in facts.fresh if name_of(each) not in old and group_of(each) not in facts.defined_after
    ]
    own = {key: values for key, values in _labels(copies).items() if not is_system_label(key)}
    if selected := sorted(_users(facts.originals, own, {})):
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


def _users(
    objects: Sequence[KubeObject], gone: Labels, left: Labels, but: Sequence[KubeObject] = ()
) -> dict[str, list[str]]:
    """`but` are left out, with all that belongs to the same workloads."""
    index, users = index_of(objects), defaultdict(list)
    left_out = {_named(each, index) for each in but}
    for body in objects if gone else ():
        version, chain = str(body["apiVersion"]), owners(body, index)
        if body["kind"] in ("Node", "Secret", "ConfigMap") or any(each in version for each in _NOT_SELECTING):
            continue
        # A former revision selects nothing any more.
        if is_finished(body) or (chain and dig(body, "spec", "replicas") == 0):
            continue
        if (named := _named(body, index)) in left_out:
            continue
        is_custom = "." in version.partition("/")[0] and ".k8s.io/" not in version
        demands = _default_selectors(body) if body["kind"] == "Namespace" else body
        for label in _Search(gone, left, is_custom).within(demands, about_nodes=False):
            users[label].append(named)
    return users


def _named(body: KubeObject, index: Index) -> str:
    chain = owners(body, index)
    return " ".join(chain[-1]) if chain else f"{body['kind']} {key_of(body)}"


def _default_selectors(namespace: KubeObject) -> KubeObject:
    stated = annotations_of(namespace).items()
    return {"nodeSelector": [value for key, value in stated if key.endswith("/node-selector")]}


class _Search:
    """In a custom resource, a label with a prefix counts anywhere. A bare word such as "tier" does not."""

    def __init__(self, gone: Labels, left: Labels, is_custom: bool) -> None:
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
        elif not _NO_DEMAND.fullmatch(key):
            yield from self.within(item, about_nodes=about_nodes or bool(_ABOUT_NODES.search(key)))

    def _lost(self, key: str, values: set[str], about_nodes: bool) -> Iterator[str]:
        if key not in self._gone or not (about_nodes or (self._is_custom and "/" in key)):
            return
        if key not in self._left:
            yield key
        elif not values & self._left[key]:
            yield from (f"{key}={value}" for value in sorted(values & self._gone[key]))
