"""Has the base classes for the models that act in an operator's place during a drain.

The engine makes one model for each PodDisruptionBudget that an operator manages. Whenever a pod or a node
changes or a timer ends, it calls `follow`, and then `act` if the operator's own pods are up. The models
`Switchover`, `Restart` and `Lift` are the ones that a user can ask for by annotation. An operator's file can
subclass any of them. An operator that guards pods with an eviction webhook has a `WebhookModel`.
"""

import copy
from collections.abc import Hashable
from dataclasses import replace
from typing import ClassVar, Protocol

from kube_rehearsal.model.clock import Clock, Timer
from kube_rehearsal.model.cluster import KubeObject
from kube_rehearsal.model.objects import (
    KINDS,
    PDB,
    annotations_of,
    is_active,
    is_cordoned_or_disrupted,
    is_terminating,
    key_of,
    labels_of,
    name_of,
    namespace_of,
    node_of,
    uid_of,
)
from kube_rehearsal.model.operators import STATE_THE_BEHAVIOUR, DrainBehaviour, OperatorBehaviour
from kube_rehearsal.model.outcomes import Remark, remark
from kube_rehearsal.model.state import ClusterState
from kube_rehearsal.model.timings import Timings
from kube_rehearsal.model.wording import duration
from kube_rehearsal.model.workloads import Workload, workload_of

SWITCHOVER_SECONDS = 10


class ClusterAccess(Protocol):
    """What the engine gives a model to work with. A write shows in `state` as soon as it returns."""

    state: ClusterState
    clock: Clock
    # The uids of the pods whose eviction was refused, for a model that sets `watches_evictions`.
    refused: set[str]

    @property
    def timings(self) -> Timings: ...

    def create(self, body: KubeObject) -> None: ...

    def try_to_create(self, pod: KubeObject) -> bool:
        """Create the pod and return True, or record why admission refuses it and return False."""

    def patch(self, body: KubeObject, changes: KubeObject) -> None: ...

    def delete(self, body: KubeObject) -> None: ...

    def disclose(self, said: Remark) -> None:
        """Record an open question, or a sentence for the report's list of what was modelled and not run."""

    def revisit_after(self, seconds: float, key: str) -> Timer:
        """Have a model called again after `seconds`. `key` is its budget's namespace/name, or its conduct."""


class OperatorModel:
    """The base of all models. It leaves its PodDisruptionBudget alone."""

    # The model's name. It is used for each PodDisruptionBudget whose `OperatorBehaviour.conduct` is this.
    conduct: ClassVar[str] = DrainBehaviour.NEVER
    # Whether the operator lets a drain through only after real evictions, so that a dry run would mislead.
    needs_real_evictions: ClassVar[bool] = False
    # Whether the model is also called when the eviction of one of its pods is refused.
    watches_evictions: ClassVar[bool] = False

    def __init__(self, cluster: ClusterAccess, budget: KubeObject, known: OperatorBehaviour) -> None:
        self.cluster, self.state, self.known = cluster, cluster.state, known
        # The PodDisruptionBudget as it was first seen, since a model may change or delete it.
        self.budget = budget
        self._timers: dict[Hashable, Timer] = {}

    def follow(self) -> None:
        """Note what the model needs from the cluster's state. It is called even if the operator is down."""

    def act(self) -> None:
        """Change the cluster as the operator would now. It is called only while the operator is up."""

    def disclose(self, action: str) -> None:
        """Say in the report what the model did in the operator's place.

        `action` is a clause in the past tense, such as "promoted a replica when a primary was lost".
        """
        delay = f", taking {duration(self.known.seconds)}" if self.known.seconds else ""
        self.cluster.disclose(f"{self.known.operator} did not run; a model {action}{delay}.")

    def waited(self, reason: Hashable = None) -> bool:
        """Return whether the time that the operator takes to react, `known.seconds`, has passed.

        The first call starts a timer, at whose end the model is called again. Each `reason`, such as a pod's
        uid, has a timer of its own.
        """
        if reason not in self._timers:
            self._timers[reason] = self.cluster.revisit_after(self.known.seconds, key_of(self.budget))
        return self._timers[reason].due <= self.cluster.clock.now

    def stop_waiting(self) -> None:
        if timer := self._timers.pop(None, None):
            timer.cancelled = True

    def is_draining(self, node: str) -> bool:
        """Return whether the operator takes the node to be draining, by the marks that it reads."""
        return self.known.sees_drain_of(self.state.get("Node", node) or {})

    def explain(self, holds: str, fix: str) -> None:
        """Note on the PodDisruptionBudget why it holds at this moment, for a finding to quote."""
        noted = replace(self.known, holds=holds, fix=fix).as_annotation()
        present = self.state.get(PDB, key_of(self.budget))
        if present and not noted.items() <= annotations_of(present).items():
            self.cluster.patch(present, {"metadata": {"annotations": noted}})

    def active_pods(self) -> list[KubeObject]:
        return list(filter(is_active, self.state.pods_under(self.budget)))

    def ready_pods(self) -> list[KubeObject]:
        return list(filter(self.state.is_ready, self.state.pods_under(self.budget)))

    def delete_budget(self, budget: KubeObject) -> None:
        if present := self.state.get(PDB, key_of(budget)):
            self.cluster.delete(present)

    def ensure_budget(self, budget: KubeObject) -> None:
        """Create the PodDisruptionBudget unless it exists."""
        if self.state.get(PDB, key_of(budget)) is None:
            kept = ("labels", "annotations", "name", "namespace")
            metadata = {key: value for key, value in budget["metadata"].items() if key in kept}
            typed = {"apiVersion": KINDS[PDB].api_version, "kind": PDB}
            self.cluster.create(copy.deepcopy({**typed, "metadata": metadata, "spec": budget["spec"]}))


class Switchover(OperatorModel):
    """Models an operator that makes a replica the primary when the primary's node is cordoned or lost.

    Its PodDisruptionBudget selects only the primary, so the old one can then be evicted.
    `known.facts["roles"]` maps each label that tells the roles apart to its values for a primary and a
    replica.
    """

    conduct: ClassVar[str] = DrainBehaviour.SWITCHOVER
    # These are set once the budget selects a pod: its workload, its name, and the number of members.
    _workload: Workload | None = None
    _primary = ""
    size = 0

    def follow(self) -> None:
        if self._workload is None and (selected := self.state.pods_under(self.budget)):
            self._workload, self._primary = workload_of(self.state, selected[0]), name_of(selected[0])
            self.size = len(self.members())

    def act(self) -> None:
        members = self.members()
        primary = next((pod for pod in members if name_of(pod) == self._primary), None)
        replicas = [pod for pod in members if pod is not primary]
        ready = list(filter(self.state.is_ready, replicas))
        candidates = [pod for pod in ready if not self.is_draining(node_of(pod))]
        if primary is None or (node_of(primary) and not self.state.is_alive(node_of(primary))):
            if ready:
                self.disclose("promoted a replica when a primary was lost")
                self._primary = name_of((candidates or ready)[0])
        elif not self.must_leave(primary):
            self.stop_waiting()
        elif not candidates or not self.may_switch(primary, ready):
            self.stop_waiting()
            self.make_way(primary, replicas)
        elif self.waited():
            self.stop_waiting()
            self.disclose("switched each primary on a draining node over to a ready replica")
            self._primary = name_of(candidates[0])
        self._label_roles()

    def must_leave(self, primary: KubeObject) -> bool:
        """Return whether the operator wants the primary off its node."""
        return self.is_draining(node_of(primary))

    def may_switch(self, primary: KubeObject, ready: list[KubeObject]) -> bool:
        """Return whether these ready replicas are enough for a switchover."""
        return True

    def make_way(self, primary: KubeObject, replicas: list[KubeObject]) -> None:
        """Prepare for a switchover when the primary has to leave and no replica can take over.

        By default it does nothing. Zalando's model recreates a replica.
        """

    def members(self) -> list[KubeObject]:
        pods = filter(is_active, self.state.in_namespace("Pod", namespace_of(self.budget)))
        return [pod for pod in pods if workload_of(self.state, pod) == self._workload]

    def _label_roles(self) -> None:
        # The old primary steps down first. A pod that comes back has its template's labels, or its old ones.
        for pod in sorted(self.members(), key=lambda each: name_of(each) == self._primary):
            role = 0 if name_of(pod) == self._primary else 1
            wanted = {label: values[role] for label, values in self.known.facts["roles"].items()}
            if any(labels_of(pod).get(label) != value for label, value in wanted.items()):
                self.cluster.patch(pod, {"metadata": {"labels": wanted}})


class Restart(OperatorModel):
    """Models an operator that itself deletes a pod whose eviction was refused, once the others are ready."""

    conduct: ClassVar[str] = DrainBehaviour.RESTART
    needs_real_evictions = watches_evictions = True
    _size = 0

    def follow(self) -> None:
        self._size = max(len(self.active_pods()), self._size)

    def act(self) -> None:
        for pod in self.active_pods():
            if uid_of(pod) in self.cluster.refused:
                others_ready = len(self.ready_pods()) - self.state.is_ready(pod)
                if self.waited(uid_of(pod)) and others_ready >= self._size - 1:
                    self.disclose("restarted the pods whose eviction was refused, one at a time")
                    self.cluster.delete(pod)


class Lift(OperatorModel):
    """Models an operator that deletes its PodDisruptionBudget while one of its pods is on a cordoned node.

    It creates the budget again afterwards.
    """

    conduct: ClassVar[str] = DrainBehaviour.LIFT

    def act(self) -> None:
        if not any(self.is_draining(node_of(pod)) for pod in self.active_pods()):
            self.stop_waiting()
            self.ensure_budget(self.budget)
        elif self.waited():
            self.disclose("deleted its PodDisruptionBudget while a pod under it was on a cordoned node")
            self.delete_budget(self.budget)


class Unknown(OperatorModel):
    """Asks what a known operator does with a budget that its model does not cover, once a drain takes a pod.

    If the budget holds the drain instead, the checks ask the same.
    """

    conduct: ClassVar[str] = DrainBehaviour.UNKNOWN

    def follow(self) -> None:
        for pod in filter(is_terminating, self.state.pods_under(self.budget) if self.known.holds else ()):
            if is_cordoned_or_disrupted(self.state.get("Node", node_of(pod)) or {}):
                self.cluster.disclose(
                    remark(
                        "operator-budget",
                        f"A drain takes a pod from under PodDisruptionBudget {name_of(self.budget)}, and it "
                        f"is not known what {self.known.operator} then does. {self.known.holds}.",
                        workload_of(self.state, pod).reported_as,
                        STATE_THE_BEHAVIOUR,
                    )
                )


class WebhookModel:
    """The base of the models of operators that deny a pod's eviction, and then move the pod themselves.

    One instance serves the whole cluster. It is called for the pods whose `OperatorBehaviour`, which is
    stored on them or on their controller, has its `conduct`.
    """

    conduct: ClassVar[str]

    def __init__(self, cluster: ClusterAccess) -> None:
        self.cluster, self.state = cluster, cluster.state

    def follow(self) -> None:
        """Carry on with what has begun. It is called after each change, even if the operator is down."""

    def move(self, pod: KubeObject, known: OperatorBehaviour) -> None:
        """Take the next step with a pod whose eviction was refused, for as long as that pod is active.

        It is called after each change, but only while the operator is up.
        """
