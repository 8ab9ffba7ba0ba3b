"""What an operator's file has to work with while the input is read.

`Evidence` answers questions about the input, such as whether the operator itself runs in the cluster.
`owned_by` and `picked` help to build the objects that an operator would make of a custom resource.
"""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property

from kube_rehearsal.model import annotations
from kube_rehearsal.model.cluster import KubeObject
from kube_rehearsal.model.kinds import KINDS
from kube_rehearsal.model.objects import (
    api_group,
    dig,
    is_active,
    labels_of,
    name_of,
    namespace_of,
    namespaced_key,
    pod_spec_of,
    repository_and_tag,
    uid_of,
)
from kube_rehearsal.model.operators import Conduct, Operated
from kube_rehearsal.model.state import ClusterState
from kube_rehearsal.model.workloads import workload_of

_RUNNERS = ("Pod", "Deployment", "StatefulSet", "DaemonSet")
_NAMING_LABELS = ("app.kubernetes.io/name", "app", "name", "control-plane")


class Evidence:
    """`state` has the objects that will be loaded, and `originals` has all objects as they were read."""

    def __init__(self, state: ClusterState, originals: Sequence[KubeObject]) -> None:
        self.state, self.originals = state, originals
        self._runners: dict[str, list[str]] = {}

    def resources(self, group: str, kind: str) -> list[KubeObject]:
        return [each for each in self.originals if (api_group(each), each["kind"]) == (group, kind)]

    def pods_under(self, budget: KubeObject) -> list[KubeObject]:
        return list(filter(is_active, self.state.pods_under(budget)))

    def peers_of(self, pod: KubeObject) -> list[KubeObject]:
        """Return the other pods of the pod's workload."""
        pods = filter(is_active, self.state.in_namespace("Pod", namespace_of(pod)))
        workload = workload_of(self.state, pod)
        return [each for each in pods if each is not pod and workload_of(self.state, each) == workload]

    def runners(self, program: str) -> list[str]:
        """Return the workloads whose name, naming label or image name matches the pattern."""
        if program not in self._runners:
            found = {
                workload_of(self.state, loaded).key
                for body, names in self._names
                if any(re.fullmatch(program, name) for name in names)
                and (loaded := self.state.get(body["kind"], namespaced_key(body)))
            }
            self._runners[program] = sorted(found)
        return self._runners[program]

    def run_by(self, known: Operated, program: str) -> Operated:
        """Make the model act only while a workload that matches the pattern is up.

        If the input has no such workload, the operator is assumed to run. A dump that covers kube-system is
        taken for the whole cluster, so there the operator is absent and never lets go.
        """
        if runners := self.runners(program):
            return replace(known, needs=[*known.needs, runners])
        if not any(map(uid_of, self.state.in_namespace("Pod", "kube-system"))):
            return known
        return replace(
            known,
            conduct=Conduct.NEVER,
            holds=f"{known.operator} would let go, but the dump covers kube-system and has no pod of it",
            fix="Run the operator, or add its namespace to the dump.",
        )

    @cached_property
    def _names(self) -> list[tuple[KubeObject, set[str]]]:
        runners = (each for each in self.originals if each["kind"] in _RUNNERS)
        return [(each, set(_names_of(each))) for each in runners if "." not in api_group(each)]


def selected_labels(budget: KubeObject) -> dict[str, str]:
    return dict(dig(budget, "spec", "selector", "matchLabels", default={}))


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
    """Return those of the space-separated fields that are set."""
    return {name: fields[name] for name in names.split() if dig(fields, name) is not None}
