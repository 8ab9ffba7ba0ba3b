"""Gives a live cluster's objects the annotations that a rehearsal derives when it loads them.

The recorder reads from those which workload a pod belongs to, whether it needs a quorum, and whether an empty
Service is an outage. Without them, the same cluster would be judged otherwise than in its rehearsal.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress

from kube_rehearsal.checks.analysis.versions import parsed
from kube_rehearsal.inputs.description import describe
from kube_rehearsal.inputs.prepare.objects import prepare
from kube_rehearsal.inputs.prepare.validation import is_invalid_annotation
from kube_rehearsal.model import annotations
from kube_rehearsal.model.cluster import Inputs, KubeObject, Manifest, PreparedObjects
from kube_rehearsal.model.errors import InputError
from kube_rehearsal.model.objects import (
    CONTROLLERS,
    KINDS,
    PDB,
    annotations_of,
    beside,
    controller_of,
    dig,
    is_built_in,
    is_controlled_by,
    key_of,
    kubelet_version_of,
    labels_of,
    namespace_of,
)
from kube_rehearsal.model.rules import WorkloadRule, matches
from kube_rehearsal.model.state import ClusterState
from kube_rehearsal.model.version import Version
from kube_rehearsal.model.workloads import workload_of

_READ_BY_THE_RECORDER = (
    *annotations.OF_WORKLOADS,
    annotations.EXPOSED_BY,
    annotations.IMAGE_FACTS,
    annotations.OPERATED,
    annotations.PEERS,
    annotations.PER_NODE,
    annotations.TOP_OWNER,
    annotations.WHEN_EMPTY,
)
# When an object of one of these kinds appears, its facts are worked out then.
_BRING_NEW_FACTS = ("Deployment", "StatefulSet", "DaemonSet", "Service", PDB)
# Two of a controller's like pods show as much as all of them, and a large cluster is then quick to prepare.
_LIKE_PODS = 2


class KnownFacts:
    def __init__(
        self,
        state: ClusterState,
        objects: Sequence[KubeObject],
        version: Version,
        rules: Sequence[WorkloadRule],
    ) -> None:
        self._state, self._rules = state, [each for each in rules if each.min_ready is not None]
        # The annotations by an object's kind and key, and by those of a custom resource for what it owns.
        self._facts: dict[tuple[str, str], dict[str, str]] = {}
        self._of_owned: dict[tuple[str, str, str], dict[str, str]] = {}
        self._seen = {(each["kind"], key_of(each)) for each in objects if each["kind"] in _BRING_NEW_FACTS}
        # These kinds are not watched, such as Ingresses and operators' resources.
        self._others: dict[str, list[KubeObject]] = defaultdict(list)
        for each in objects:
            _drop_invalid_annotations(each)
            if each["kind"] not in KINDS:
                self._others[namespace_of(each)].append(each)
        self.description = describe(Inputs(tuple(_manifests(objects)), version=version), None, {})
        self._learn(self.description.prepared)

    def annotate(self, body: KubeObject) -> None:
        """Adds the annotations to an object that is about to go into the state."""
        _drop_invalid_annotations(body)
        subject = body["kind"], key_of(body)
        if body["kind"] in _BRING_NEW_FACTS and subject not in self._seen:
            self._seen.add(subject)
            self._learn_of_new(body)
        owner = _custom_owner(body)
        if facts := self._facts.get(subject) or (owner and self._of_owned.get(owner)):
            body["metadata"]["annotations"] = facts | annotations_of(body)
        if self._rules and body["kind"] in ("Pod", *CONTROLLERS) and (owner or not controller_of(body)):
            workload = workload_of(self._state, body)
            for rule in self._rules:
                if matches(rule.pattern, workload.key) or matches(rule.pattern, workload.reported_as):
                    stated = {annotations.MIN_READY: str(rule.min_ready)}
                    body["metadata"]["annotations"] = annotations_of(body) | stated

    def _learn_of_new(self, body: KubeObject) -> None:
        """Prepares the object with only those that bear on it, since its namespace may be large."""
        state, kind = self._state, body["kind"]
        select = {"Service": state.pods_behind, PDB: state.pods_under}.get(kind)
        selected = select(body) if select else []
        owners = {owner["uid"] for pod in selected if (owner := controller_of(pod))}
        pods = [*selected, *(pod for uid in owners for pod in state.owned("Pod", {"metadata": {"uid": uid}}))]
        related = {
            (each["kind"], key_of(each)): each
            for pod in pods
            for each in (*state.lineage(pod), *state.budgets_of(pod), *state.services_of(pod))
        }
        # An object that a rehearsal would refuse must not end the watch. It is judged by the usual rules.
        with suppress(InputError):
            self._learn(
                prepare(list(_manifests([body, *related.values(), *self._others[namespace_of(body)]])))
            )

    def _learn(self, prepared: PreparedObjects) -> None:
        for body in (each.body for each in prepared.manifests):
            noted = annotations_of(body)
            if facts := {name: noted[name] for name in _READ_BY_THE_RECORDER if name in noted}:
                self._facts.setdefault((body["kind"], key_of(body)), facts)
                if owner := _custom_owner(body):
                    self._of_owned.setdefault(owner, facts)


def _custom_owner(body: KubeObject) -> tuple[str, str, str] | None:
    """Identifies the pods or ReplicaSets of one custom resource, whose names change as they are replaced."""
    owner = controller_of(body)
    if owner is None or is_built_in(owner) or body["kind"] not in ("Pod", "ReplicaSet"):
        return None
    return body["kind"], owner["kind"], beside(body, owner["name"])


def _drop_invalid_annotations(body: KubeObject) -> None:
    """Removes our annotations that have a bad value, and those that are only for us to derive."""
    stated = annotations_of(body)
    for name, value in list(stated.items()):
        if name in annotations.DERIVED or is_invalid_annotation(name, value):
            del stated[name]


def _manifests(objects: Iterable[KubeObject]) -> Iterator[Manifest]:
    alike: Counter[object] = Counter()
    for body in objects:
        # A Node that has only just registered shows neither, and `describe` would refuse it.
        if body["kind"] == "Node" and not (
            parsed(kubelet_version_of(body)) and dig(body, "status", "allocatable")
        ):
            continue
        if is_controlled_by(body, "ReplicaSet") or is_controlled_by(body, "DaemonSet"):
            sort = (body["kind"], (controller_of(body) or {})["uid"], frozenset(labels_of(body).items()))
            alike[sort] += 1
            if alike[sort] > _LIKE_PODS:
                continue
        yield Manifest(body)
