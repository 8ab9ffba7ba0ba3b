"""Models the controllers that a rehearsal does not run.

The models stand in for whatever clears a pod's finalizers, for the agents that lift start-up taints, and for
any other owner of pods. operator_models.py runs the models of the known operators.
"""

import math
from collections import defaultdict
from collections.abc import Callable

from kube_rehearsal.engines.shared.model import Model, ModelContext
from kube_rehearsal.engines.shared.operator_models import operator_models
from kube_rehearsal.engines.shared.own_schedulers import OwnSchedulers
from kube_rehearsal.kube.client import ApiError
from kube_rehearsal.model import annotations
from kube_rehearsal.model.clock import Timer
from kube_rehearsal.model.cluster import KubeObject
from kube_rehearsal.model.objects import (
    JOB_FINALIZER,
    annotations_of,
    controller_of,
    foreign_finalizers,
    is_controlled_by,
    is_cordoned_or_disrupted,
    is_finished,
    is_mirror,
    is_terminating,
    key_of,
    name_of,
    namespace_of,
    node_of,
    taints_of,
    uid_of,
)
from kube_rehearsal.model.outcomes import remark
from kube_rehearsal.model.startup_taints import is_startup_taint, lifts
from kube_rehearsal.model.wording import listing
from kube_rehearsal.model.workloads import setting, workload_of
from kube_rehearsal.operators.pods import copy_to_schedule, next_name


def controller_models(context: ModelContext) -> list[Model]:
    """Returns the models of operators, finalizers, start-up taints and schedulers, in the order they act.

    Each is idle until it sees an object that concerns it.
    """
    return [
        *operator_models(context),
        Finalizers(context),
        StartupTaints(context),
        OwnSchedulers(context),
    ]


class Finalizers(Model):
    """Clears a stopped pod's finalizers, on the assumption that their real controller would.

    The finalizer-seconds annotation sets the delay. Without it, a pod that was stuck in the input stays
    stuck.
    """

    def __init__(self, context: ModelContext) -> None:
        super().__init__(context)
        self._timers: dict[str, Timer] = {}

    def observe(self, kind: str, old: KubeObject | None, new: KubeObject | None) -> None:
        if kind == "Pod" and new is not None and _is_held(new):
            self.revisit(key_of(new))

    def reconcile(self, key: str) -> None:
        pod = self.state.get("Pod", key)
        if pod is None or not _is_held(pod) or not self.context.is_stand_in(pod):
            return
        stated = setting(self.state, pod, annotations.FINALIZER_SECONDS)
        if stated == math.inf or (stated is None and annotations.STUCK in annotations_of(pod)):
            return
        if stated and uid_of(pod) not in self._timers:
            self._timers[uid_of(pod)] = self.revisit_after(stated, key)
        if stated and self._timers[uid_of(pod)].due > self.context.clock.now:
            return
        names = listing(pod["metadata"]["finalizers"])
        self.context.history.remark(
            f"The controller of the finalizer {names} did not run; a model cleared it."
        )
        if stated is None and foreign_finalizers(pod):
            self.context.history.remark(
                remark(
                    "finalizer",
                    f"Its drain ends only if a controller clears the finalizer {names}.",
                    workload_of(self.state, pod).reported_as,
                    f'If one does, annotate the workload with {annotations.FINALIZER_SECONDS}: "5", or '
                    "however long that takes.",
                )
            )
        self.context.informer.patch(pod, {"metadata": {"finalizers": None}})
        self.context.informer.wait_for_removal(pod)


def _is_held(pod: KubeObject) -> bool:
    """Whether the pod has stopped, and only finalizers keep it from being deleted.

    It is false for a pod with the Job finalizer, which is left to the real Job controller.
    """
    finalizers = pod["metadata"].get("finalizers")
    has_stopped = pod["metadata"].get("deletionGracePeriodSeconds") == 0
    return bool(has_stopped and finalizers and JOB_FINALIZER not in finalizers)


class StartupTaints(Model):
    """Lifts a start-up taint, such as a network plugin's, once its agent has a ready pod on the node.

    If no DaemonSet in the input is known to lift it, the taint is lifted at once.
    """

    def observe(self, kind: str, old: KubeObject | None, new: KubeObject | None) -> None:
        if kind == "Pod" and new is not None and is_controlled_by(new, "DaemonSet"):
            node = self.state.get("Node", node_of(new))
        else:
            node = new if kind == "Node" else None
        if node and any(is_startup_taint(each["key"]) for each in taints_of(node)):
            self.revisit(name_of(node))

    def reconcile(self, key: str) -> None:
        node = self.state.get("Node", key)
        if node is None or not self.state.is_alive(key):
            return
        kept = [
            each
            for each in taints_of(node)
            if not is_startup_taint(each["key"]) or not self._is_over(each["key"], key)
        ]
        if kept != taints_of(node):
            # Kubernetes writes this list too. If it got there first, this patch fails and its change triggers
            # another try.
            unchanged = {"resourceVersion": node["metadata"]["resourceVersion"]}
            self.context.informer.patch(node, {"metadata": unchanged, "spec": {"taints": kept}})

    def _is_over(self, taint: str, node: str) -> bool:
        agents = [each for each in self.state.all("DaemonSet") if lifts(each, taint)]
        if not agents:
            self.context.history.remark(
                f"What lifts the taint {taint} is not in the input; a model lifted it from each node at once."
            )
            return True
        self.context.history.remark(
            f"The agent that lifts the taint {taint} did not run; a model lifted it once a node had a ready "
            f"pod of {listing(map(key_of, agents))}."
        )
        return any(
            self.state.is_ready(pod) and self.state.owner(pod) in agents for pod in self.state.pods_on(node)
        )


class AbsentControllers(Model):
    """Replaces each deleted pod whose controller is not in the cluster, such as an operator, with a copy.

    Finished pods, static pods and the pods of DaemonSets are not replaced.
    """

    def __init__(
        self, context: ModelContext, explain_refusal: Callable[[KubeObject, ApiError], None]
    ) -> None:
        super().__init__(context)
        self._explain_refusal = explain_refusal
        self._owed: dict[str, KubeObject] = {}
        self._done: set[str] = set()
        self._owners: defaultdict[str, set[str]] = defaultdict(set)

    def observe(self, kind: str, old: KubeObject | None, new: KubeObject | None) -> None:
        if kind == "Pod" and new is not None and is_finished(new) and not is_terminating(new):
            self._done.add(uid_of(new))
        if kind == "Pod" and old is not None and _has_just_left(old, new) and self._should_replace(old):
            self._owed[key_of(old)] = old
        if kind in ("Pod", "ResourceQuota", "Node"):
            for key in self._owed:
                self.revisit(key)

    def reconcile(self, key: str) -> None:
        gone = self._owed.get(key)
        if gone is None:
            return
        if _is_per_node(gone) and not self._is_in_service(node_of(gone)):
            return
        self._disclose(gone)
        replacement = _replacement_for(gone)
        try:
            # The webhooks' stand-ins let the rehearsal's own writes through, so a dry run is used to get
            # their answer.
            self.context.informer.client.create(replacement, dry_run=True)
            self.context.informer.create(replacement)
        except ApiError as refusal:
            self._explain_refusal(gone, refusal)
        else:
            del self._owed[key]

    def _disclose(self, pod: KubeObject) -> None:
        """Says in the report that a model replaced the pod, in one sentence for each kind of owner."""
        owner = controller_of(pod) or {}
        owners = self._owners[owner["kind"]]

        def sentence() -> str:
            return (
                f"The controller of {owner['kind']} {listing(sorted(owners))} did not run; a model replaced "
                f"each of its pods once it was {'told to go' if _is_replaced_at_once(pod) else 'gone'}."
            )

        so_far = sentence() if owners else ""
        owners.add(f"{namespace_of(pod)}/{owner['name']}")
        self.context.history.remark(sentence(), replaces=so_far)

    def _is_in_service(self, node: str) -> bool:
        return self.state.is_alive(node) and not is_cordoned_or_disrupted(self.state.get("Node", node) or {})

    def _should_replace(self, pod: KubeObject) -> bool:
        """Whether the pod's controller is absent, and would replace it.

        A pod that runs the user's own image is left alone, because its operator may really be running.
        """
        if not self.context.is_stand_in(pod) or annotations.NOT_REPLACED in annotations_of(pod):
            return False
        done = uid_of(pod) in self._done
        tied_to_node = is_mirror(pod) or is_controlled_by(pod, "DaemonSet")
        return controller_of(pod) is not None and self.state.owner(pod) is None and not (done or tied_to_node)


def _is_per_node(pod: KubeObject) -> bool:
    return annotations.PER_NODE in annotations_of(pod)


def _is_replaced_at_once(pod: KubeObject) -> bool:
    return any(is_controlled_by(pod, kind) for kind in ("ReplicaSet", "ReplicationController"))


def _has_just_left(old: KubeObject, new: KubeObject | None) -> bool:
    if _is_replaced_at_once(old):
        return not is_terminating(old) and (new is None or is_terminating(new))
    return new is None


def _replacement_for(pod: KubeObject) -> KubeObject:
    # A ReplicaSet's old pod may still be terminating, for ever on a dead node, so its replacement gets a new
    # name.
    name = next_name(pod) if _is_replaced_at_once(pod) else name_of(pod)
    return copy_to_schedule(pod, name)
