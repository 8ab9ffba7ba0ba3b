"""Gives an operator's file what it needs while the input is prepared.

`InputObjects` answers questions about the input, such as whether the operator itself runs in the cluster.
`owned_by` and `picked` help to build the objects that an operator would make of a custom resource.
"""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property

from kube_rehearsal.model import annotations
from kube_rehearsal.model.cluster import KubeObject
from kube_rehearsal.model.objects import (
    KINDS,
    PDB,
    api_group,
    dig,
    is_active,
    is_built_in,
    labels_of,
    name_of,
    namespace_of,
    namespaced_key,
    pod_spec_of,
    repository_and_tag,
    shows_whole_cluster,
)
from kube_rehearsal.model.operators import DrainBehaviour, OperatorBehaviour, Trigger
from kube_rehearsal.model.selectors import selects
from kube_rehearsal.model.state import ClusterState
from kube_rehearsal.model.workloads import workload_of

_WORKLOAD_KINDS = ("Pod", "Deployment", "StatefulSet", "DaemonSet")
_NAMING_LABELS = ("app.kubernetes.io/name", "app", "name", "control-plane")


class InputObjects:
    """Answers questions about the objects in the input.

    `state` has the scrubbed objects that will be loaded, and `originals` has all objects as they were read.
    `settings_of` names the `known_images.SETTINGS` that an original pod or pod template shows.
    """

    def __init__(
        self,
        state: ClusterState,
        originals: Sequence[KubeObject],
        settings_of: Callable[[KubeObject], set[str]] = lambda _pod: set(),
    ) -> None:
        self.state, self.originals, self.settings_of = state, originals, settings_of
        self._matches: dict[str, list[str]] = {}

    def resources(self, group: str, kind: str) -> list[KubeObject]:
        return [each for each in self.originals if (api_group(each), each["kind"]) == (group, kind)]

    def resource(self, group: str, kind: str, key: str) -> KubeObject | None:
        """Return the original object with this namespace/name, or None if the input lacks it."""
        return self._by_key.get((group, kind, key))

    def custom_owner(self, pdb: KubeObject) -> KubeObject | None:
        """Return the budget's ownerReference to a custom resource. Not every operator sets `controller`."""
        original = self.resource("policy", PDB, namespaced_key(pdb))
        owners = dig(original, "metadata", "ownerReferences", default=[])
        return next((each for each in owners if not is_built_in(each)), None)

    def is_owned_by(self, pdb: KubeObject, group: str) -> bool:
        return api_group(self.custom_owner(pdb) or {}) == group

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
                for body in self.originals_matching(pattern)
                if (loaded := self.state.get(body["kind"], namespaced_key(body)))
            }
            self._matches[pattern] = sorted(found)
        return self._matches[pattern]

    def originals_matching(self, pattern: str) -> list[KubeObject]:
        """Return those workloads and their pods as they were read."""
        return [body for body, names in self._names if any(re.fullmatch(pattern, name) for name in names)]

    def is_older_than(self, pattern: str, release: tuple[int, int]) -> bool:
        """Return whether an image whose name matches the pattern has the tag of an earlier minor release."""
        specs = map(pod_spec_of, self.originals_matching(pattern))
        images = (str(each.get("image")) for spec in specs for each in dig(spec, "containers", default=[]))
        return any(
            (int(found[1]), int(found[2])) < release
            for repository, tag in map(repository_and_tag, images)
            if re.fullmatch(pattern, repository.rpartition("/")[2])
            and (found := re.match(r"v?(\d{1,4})\.(\d{1,4})", tag))
        )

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
            trigger=Trigger.NONE,
            holds=f"{known.operator} would let go, but the dump covers kube-system and has no pod of it",
            fix="Run the operator, or add its namespace to the dump.",
        )

    @cached_property
    def _by_key(self) -> dict[tuple[str, str, str], KubeObject]:
        return {(api_group(each), each["kind"], namespaced_key(each)): each for each in self.originals}

    @cached_property
    def _names(self) -> list[tuple[KubeObject, set[str]]]:
        workloads = (each for each in self.originals if each["kind"] in _WORKLOAD_KINDS)
        return [(each, set(_names_of(each))) for each in workloads if "." not in api_group(each)]


def would_select(pdb: KubeObject, pod: KubeObject, changes: Mapping[str, str | None]) -> bool:
    """Return whether the budget would select the pod with these labels changed. None removes a label."""
    labels = {key: value for key, value in {**labels_of(pod), **changes}.items() if value is not None}
    return selects(dig(pdb, "spec", "selector"), labels)


def allows_no_eviction(pdb: KubeObject, pods: int) -> bool:
    """Return whether the budget needs every one of this many pods."""
    needed = pdb["spec"].get("minAvailable")
    if isinstance(needed, int):
        return needed >= pods
    return needed == "100%" or pdb["spec"].get("maxUnavailable") in (0, "0%")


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
