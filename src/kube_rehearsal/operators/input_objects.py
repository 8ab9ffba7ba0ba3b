"""Gives an operator's file what it needs while the input is prepared.

`InputObjects` answers questions about the input, such as whether the operator itself runs in the cluster.
`owned_by` and `picked` help to build the objects that an operator would make of a custom resource.
"""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property

from kube_rehearsal.model import annotations
from kube_rehearsal.model.cluster import KubeObject
from kube_rehearsal.model.objects import (
    KINDS,
    api_group,
    dig,
    is_active,
    labels_of,
    name_of,
    namespace_of,
    namespaced_key,
    pod_spec_of,
    repository_and_tag,
    shows_whole_cluster,
)
from kube_rehearsal.model.operators import DrainBehaviour, OperatorBehaviour
from kube_rehearsal.model.state import ClusterState
from kube_rehearsal.model.workloads import workload_of

_WORKLOAD_KINDS = ("Pod", "Deployment", "StatefulSet", "DaemonSet")
_NAMING_LABELS = ("app.kubernetes.io/name", "app", "name", "control-plane")


class InputObjects:
    """Answers questions about the objects in the input.

    `state` has the scrubbed objects that will be loaded, and `originals` has all objects as they were read.
    """

    def __init__(self, state: ClusterState, originals: Sequence[KubeObject]) -> None:
        self.state, self.originals = state, originals
        self._matches: dict[str, list[str]] = {}

    def resources(self, group: str, kind: str) -> list[KubeObject]:
        return [each for each in self.originals if (api_group(each), each["kind"]) == (group, kind)]

    def pods_under(self, pdb: KubeObject) -> list[KubeObject]:
        return list(filter(is_active, self.state.pods_under(pdb)))

    def peers_of(self, pod: KubeObject) -> list[KubeObject]:
        """Return the other active pods of the pod's workload."""
        pods = filter(is_active, self.state.in_namespace("Pod", namespace_of(pod)))
        workload = workload_of(self.state, pod)
        return [each for each in pods if each is not pod and workload_of(self.state, each) == workload]

    def workloads_matching(self, pattern: str) -> list[str]:
        """Return the keys of the workloads whose name, name label or image name matches the pattern."""
        if pattern not in self._matches:
            found = {
                workload_of(self.state, loaded).key
                for body, names in self._names
                if any(re.fullmatch(pattern, name) for name in names)
                and (loaded := self.state.get(body["kind"], namespaced_key(body)))
            }
            self._matches[pattern] = sorted(found)
        return self._matches[pattern]

    def needing_operator(self, known: OperatorBehaviour, pattern: str) -> OperatorBehaviour:
        """Return the behaviour `known`, made to depend on the operator's own pods being up.

        `pattern` matches the name of the operator's workload, as in `workloads_matching`. If the input has no
        such workload, the operator is assumed to run. But if the input shows the whole cluster, the operator
        is absent, and the returned behaviour never lets a drain past the PodDisruptionBudget.
        """
        if workloads := self.workloads_matching(pattern):
            return replace(known, needs=[*known.needs, workloads])
        if not shows_whole_cluster(self.state.all("Pod")):
            return known
        return replace(
            known,
            conduct=DrainBehaviour.NEVER,
            holds=f"{known.operator} would let go, but the dump covers kube-system and has no pod of it",
            fix="Run the operator, or add its namespace to the dump.",
        )

    @cached_property
    def _names(self) -> list[tuple[KubeObject, set[str]]]:
        workloads = (each for each in self.originals if each["kind"] in _WORKLOAD_KINDS)
        return [(each, set(_names_of(each))) for each in workloads if "." not in api_group(each)]


def selected_labels(pdb: KubeObject) -> dict[str, str]:
    return dict(dig(pdb, "spec", "selector", "matchLabels", default={}))


def _names_of(body: KubeObject) -> Iterator[str]:
    yield name_of(body)
    yield from filter(None, map(labels_of(body).get, _NAMING_LABELS))
    for container in dig(pod_spec_of(body), "containers", default=[]):
        yield repository_and_tag(str(container.get("image")))[0].rpartition("/")[2]


def owned_by(resource: KubeObject, kind: str, name: str, spec: KubeObject, **metadata: object) -> KubeObject:
    """Build an object of a built-in kind that the custom resource controls."""
    owner = {"apiVersion": resource["apiVersion"], "kind": resource["kind"], "name": name_of(resource)}
    return {
        "apiVersion": KINDS[kind].api_version,
        "kind": kind,
        "metadata": {
            "name": name,
            "namespace": namespace_of(resource) or "default",
            "annotations": {annotations.YIELDED: "true"},
            "ownerReferences": [{**owner, "controller": True}],
            **metadata,
        },
        "spec": spec,
    }


def picked(fields: KubeObject, names: str) -> KubeObject:
    """Return a dict of those of the space-separated `names` that are set in `fields`.

    For example, picked({"a": 1, "b": None, "c": 3}, "a b") is {"a": 1}.
    """
    return {name: fields[name] for name in names.split() if dig(fields, name) is not None}
