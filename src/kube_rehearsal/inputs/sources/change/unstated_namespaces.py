"""Asks where a manifest that states no namespace is applied, if the dump suggests that it is not default.

Such a manifest is added to default, and so leaves the object that it was meant to replace as it was.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from kube_rehearsal.inputs.prepare.pod_autoscalers import REPLICA_BOUNDS
from kube_rehearsal.model.cluster import KubeObject, Manifest
from kube_rehearsal.model.objects import CONTROLLERS, PDB, dig, labels_of, name_of, namespaced_key
from kube_rehearsal.model.outcomes import Remark, remark
from kube_rehearsal.model.selectors import selects
from kube_rehearsal.model.wording import listing

_DECISIVE = {PDB, *CONTROLLERS, *(kind for _, kind in REPLICA_BOUNDS)}


def namespace_questions(dumped: Sequence[Manifest], added: Sequence[Manifest]) -> Iterator[Remark]:
    unplaced = [each for each in added if each.kind in _DECISIVE and not _stated_namespace(each.body)]
    homes: dict[tuple[str, str], set[str]] = defaultdict(set)
    for each in dumped if unplaced else ():
        homes[each.kind, name_of(each.body)].add(_stated_namespace(each.body) or "default")
    for each in unplaced:
        namespaces, what = homes[each.kind, name_of(each.body)], "one of that name"
        if not namespaces and each.kind == PDB:
            namespaces, what = _selected_in(each.body, dumped, unplaced), "the pods that it selects"
        if namespaces and "default" not in namespaces:
            yield remark(
                "change-not-applied",
                f"{each.kind} {name_of(each.body)} states no namespace, so it was added to default, but the "
                f"dump has {what} in {listing(sorted(namespaces))}.",
                namespaced_key(each.body),
                "State its namespace in the manifest or a kustomization, or pass --helm-namespace for a "
                "chart.",
            )


def _stated_namespace(body: KubeObject) -> str:
    return str(dig(body, "metadata", "namespace") or "")


def _selected_in(budget: KubeObject, dumped: Sequence[Manifest], unplaced: Sequence[Manifest]) -> set[str]:
    """Return the namespaces of the pods that a budget selects, with those of the workloads beside it."""
    pods = [(_stated_namespace(each.body), each.body) for each in dumped if each.kind == "Pod"]
    pods += (("", template) for each in unplaced if (template := dig(each.body, "spec", "template")))
    selector = dig(budget, "spec", "selector")
    return {namespace or "default" for namespace, pod in pods if selects(selector, labels_of(pod))}
