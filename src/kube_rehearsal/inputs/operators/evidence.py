"""What the input shows of operators."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property

from kube_rehearsal.inputs.image_settings import repository_of
from kube_rehearsal.model.cluster import KubeObject
from kube_rehearsal.model.objects import (
    api_group,
    dig,
    is_active,
    labels_of,
    name_of,
    namespace_of,
    namespaced_key,
    pod_spec_of,
    uid_of,
)
from kube_rehearsal.model.operators import Conduct, Operated
from kube_rehearsal.model.state import ClusterState
from kube_rehearsal.model.workloads import workload_of

_RUNNERS = ("Pod", "Deployment", "StatefulSet", "DaemonSet")
_NAMING_LABELS = ("app.kubernetes.io/name", "app", "name", "control-plane")


class Evidence:
    def __init__(self, state: ClusterState, originals: Sequence[KubeObject]) -> None:
        self.state, self.originals = state, originals
        self._runners: dict[str, list[str]] = {}

    def resources(self, group: str, kind: str) -> list[KubeObject]:
        return [each for each in self.originals if (api_group(each), each["kind"]) == (group, kind)]

    def pods_under(self, budget: KubeObject) -> list[KubeObject]:
        return list(filter(is_active, self.state.pods_under(budget)))

    def peers_of(self, pod: KubeObject) -> list[KubeObject]:
        """The other pods of its workload."""
        pods = filter(is_active, self.state.in_namespace("Pod", namespace_of(pod)))
        workload = workload_of(self.state, pod)
        return [each for each in pods if each is not pod and workload_of(self.state, each) == workload]

    def runners(self, program: str) -> list[str]:
        """The workloads that have this pattern as their name, in a naming label, or as an image's name."""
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
        """An operator that the input does not show is taken to run, unless that is a whole cluster's dump."""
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
        yield repository_of(container).rpartition("/")[2]
