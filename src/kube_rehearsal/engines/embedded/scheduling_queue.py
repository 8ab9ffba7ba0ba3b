"""Hands waiting pods to the real scheduler one at a time, so that no race decides who gets which node.

Left to itself, the scheduler takes pods in whatever order the controllers happen to create them, and tries an
unschedulable one again after a back-off on wall time. So it runs under a name of its own, and sees a pod only
once we have written that name into the pod's `schedulerName`. The API forbids that change, so it is made in
etcd. A pod that does not fit gets its old name back, and the scheduler forgets it until its next turn.
"""

from collections.abc import Callable, Iterable, Iterator
from functools import partial
from itertools import groupby

from kube_rehearsal.engines.embedded.bearing import bears_on_placement, is_neighbour
from kube_rehearsal.engines.embedded.control_plane import LocalControlPlane
from kube_rehearsal.engines.embedded.flags import SCHEDULER_NAME
from kube_rehearsal.engines.shared import pod_status
from kube_rehearsal.engines.shared.expectations import has_unused_nomination
from kube_rehearsal.engines.shared.model import ModelContext
from kube_rehearsal.engines.shared.provisioner import is_being_bound
from kube_rehearsal.model.cluster import KubeObject
from kube_rehearsal.model.kinds import CLAIM
from kube_rehearsal.model.objects import (
    DEFAULT_SCHEDULER,
    claims_of,
    condition_of,
    dig,
    is_active,
    is_healthy,
    key_of,
    labels_of,
    name_of,
    node_of,
    priority_of,
    uid_of,
)
from kube_rehearsal.model.placement import obstacle
from kube_rehearsal.model.ties import TieBreaker


class SchedulingQueue:
    def __init__(
        self, context: ModelContext, control_plane: LocalControlPlane, ties: Callable[[], TieBreaker]
    ) -> None:
        self._context, self._state, self._control_plane, self._ties = (
            context,
            context.state,
            control_plane,
            ties,
        )
        self._extender = control_plane.extender
        self._extender.on_answer = context.informer.wake
        # Each pod that the scheduler has refused, with the nodes that had room for it then.
        self._refused: dict[str, list[str]] = {}
        self._changed_since_refusals = False
        self._rounds = 0
        # By uid: how many rounds there had been when the pod was made.
        self._waiting_since: dict[str, int] = {}
        self._this_round: list[KubeObject] = []
        # By uid: the pods that have a node and no start time.
        self._undated: dict[str, KubeObject] = {}
        context.state.observers.append(self._observe)

    def begin_round(self, *, final: bool) -> bool:
        """Hand over each pod that may get a node now, and say whether there was one.

        The controllers must have nothing left to do. Bindings may still be under way when this returns.
        """
        waiting = self._waiting()
        if not (due := {uid_of(pod) for pod in waiting if self._is_due(pod, final=final)}):
            return False
        # The scheduler keeps a nominated node's room free only for a pod that it knows of.
        self._this_round = list(
            self._in_order(pod for pod in waiting if uid_of(pod) in due or _nominated_node(pod))
        )
        self._rounds += 1
        ties = self._ties()
        self._extender.preferred_nodes = {uid_of(pod): ties.preferred_nodes(pod) for pod in self._this_round}
        self._extender.asked_about.clear()
        self._date_starting_pods()
        self._control_plane.ping_scheduler()
        for pod in self._this_round:
            self._hand_over(pod)
        return True

    def end_round(self) -> None:
        """To be called once each pod of the round has its node or its refusal."""
        left = [
            now for now in map(self._context.informer.current, self._this_round) if now and not node_of(now)
        ]
        for pod in left:
            self._assign(pod, DEFAULT_SCHEDULER)
            self._refused.pop(uid_of(pod), None)
        # A pod that was placed later in the round may have changed the answer for an earlier one.
        if len(left) == len(self._this_round):
            self._refused.update({uid_of(pod): list(self._openings(pod)) for pod in left})
            self._changed_since_refusals &= len(left) < len(self._waiting())
        self._this_round = []

    def _waiting(self) -> list[KubeObject]:
        unplaced = filter(is_active, self._state.pods_on(""))
        return [pod for pod in unplaced if not pod["spec"].get("schedulingGates")]

    def _in_order(self, pods: Iterable[KubeObject]) -> Iterator[KubeObject]:
        """By priority and then oldest first, as the scheduler's own queue is."""

        def rank(pod: KubeObject) -> tuple[int, int]:
            return -priority_of(pod), self._waiting_since[uid_of(pod)]

        for _, alike in groupby(sorted(pods, key=rank), rank):
            yield from self._ties().queue_order(list(alike))

    def _is_due(self, pod: KubeObject, *, final: bool) -> bool:
        """At rest, any change calls for another try. Until then, only one that could help the pod does."""
        openings = self._refused.get(uid_of(pod))
        if openings is None or (final and self._changed_since_refusals):
            return True
        return not set(self._openings(pod)).issubset(openings)

    def _hand_over(self, pod: KubeObject) -> None:
        """Returns once the scheduler has chosen, since it counts a pod on its node before it binds it."""
        informer = self._context.informer
        unbound = [key for key in claims_of(pod) if not self._is_being_bound(key)]

        def is_decided() -> bool:
            now = informer.current(pod)
            if now is None or not is_active(now) or uid_of(pod) in self._extender.asked_about:
                return True
            # The scheduler looks for new volumes only once a second, and the next pod need not wait for that.
            return bool(condition_of(now, "PodScheduled")) or any(map(self._is_being_bound, unbound))

        self._assign(pod, SCHEDULER_NAME)
        informer.wait_until(is_decided, f"the scheduler's answer for {key_of(pod)}")
        now = informer.current(pod)
        if now and condition_of(now, "PodScheduled") and not (node_of(now) or _nominated_node(now)):
            self._assign(pod, DEFAULT_SCHEDULER)

    def _is_being_bound(self, claim_key: str) -> bool:
        claim = self._state.get(CLAIM, claim_key)
        return claim is not None and is_being_bound(self._state, claim)

    def _assign(self, pod: KubeObject, scheduler: str) -> None:
        informer = self._context.informer
        while (
            (now := informer.current(pod)) and not node_of(now) and now["spec"]["schedulerName"] != scheduler
        ):
            status = dict(now["status"])
            if scheduler == SCHEDULER_NAME:
                # A failed try leaves no trace on a pod that has the last one's answer.
                status["conditions"] = [
                    it for it in status.get("conditions", ()) if it["type"] != "PodScheduled"
                ]
                if has_unused_nomination(self._state, now):
                    del status["nominatedNodeName"]
            changed = {**now, "spec": {**now["spec"], "schedulerName": scheduler}, "status": status}
            if informer.replace(changed, self._control_plane.etcd.replace_pod):
                return

    def _date_starting_pods(self) -> None:
        """Preemption takes the victims that started last, and reads the wall clock for a pod with no date."""
        highest = priority_of(self._this_round[0])
        for pod in sorted(self._undated.values(), key=key_of):
            if priority_of(pod) < highest:
                self._context.informer.patch(pod, pod_status.starting(pod), "status")

    def _openings(self, pod: KubeObject) -> Iterator[str]:
        return (name_of(node) for node in self._state.all("Node") if obstacle(self._state, pod, node) is None)

    def _is_near_an_opening(self, placed: KubeObject, waiting: KubeObject, topology_key: str) -> bool:
        """An opening that has come since the refusal calls for another try anyway."""
        home = self._state.get("Node", node_of(placed))
        openings = self._nodes(self._refused.get(uid_of(waiting), ()))
        return home is None or any(
            labels_of(each).get(topology_key) == labels_of(home).get(topology_key) for each in openings
        )

    def _nodes(self, names: Iterable[str]) -> Iterator[KubeObject]:
        return filter(None, (self._state.get("Node", name) for name in names))

    def _observe(self, kind: str, old: KubeObject | None, new: KubeObject | None) -> None:
        if kind == "Pod":
            self._follow(new or old or {}, is_gone=new is None)
        if self._refused and self._may_mend_a_binding(kind, old, new):
            self._refused.clear()
        if self._refused and bears_on_placement(kind, old, new):
            self._changed_since_refusals = True
            for pod in self._state.pods_on(""):
                is_near = partial(self._is_near_an_opening, new or old or {}, pod)
                if kind != "Pod" or is_neighbour(pod, old, new, is_near):
                    self._refused.pop(uid_of(pod), None)

    def _follow(self, pod: KubeObject, *, is_gone: bool) -> None:
        uid = uid_of(pod)
        if is_gone or node_of(pod):
            self._waiting_since.pop(uid, None)
            self._refused.pop(uid, None)
        else:
            self._waiting_since.setdefault(uid, self._rounds)
        if not is_gone and node_of(pod) and not dig(pod, "status", "startTime"):
            self._undated[uid] = pod
        else:
            self._undated.pop(uid, None)

    def _may_mend_a_binding(self, kind: str, old: KubeObject | None, new: KubeObject | None) -> bool:
        """A pod that gets ready may be the backend of a webhook that failed."""
        got_ready = kind == "Pod" and new is not None and is_healthy(new) and not (old and is_healthy(old))
        return got_ready and any(
            condition_of(pod, "PodScheduled").get("reason") == "SchedulerError"
            for pod in self._state.pods_on("")
        )


def is_with_the_scheduler(pod: KubeObject) -> bool:
    return bool(pod["spec"]["schedulerName"] == SCHEDULER_NAME)


def _nominated_node(pod: KubeObject) -> str:
    return str(dig(pod, "status", "nominatedNodeName", default=""))
