"""Models how `kops rolling-update cluster` replaces the machines of an instance group.

Before the first machine and after each, it validates the cluster: the group's nodes, the control plane's and
all system-critical pods must be ready. A drain or a validation that takes too long fails the update.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace

from kube_rehearsal.model.clock import Procedure, Sleep, Until
from kube_rehearsal.model.cluster import KubeObject
from kube_rehearsal.model.objects import is_active, is_control_plane, key_of, name_of, node_of
from kube_rehearsal.model.result import Ending
from kube_rehearsal.model.wording import duration
from kube_rehearsal.model.workloads import workload_of
from kube_rehearsal.procedures.drain import DrainRules
from kube_rehearsal.procedures.operation import StoppedError
from kube_rehearsal.procedures.ordering.node_orders import RolloutPace
from kube_rehearsal.procedures.rollouts.rollout import Rollout, Step
from kube_rehearsal.providers import group_of
from kube_rehearsal.providers.settings import Settings

_VALIDATION_TIMEOUT, _BETWEEN_VALIDATIONS, _AFTER_DRAIN = 900, 10, 5


class KopsRollout(Rollout):
    # Once a validation has failed, the rehearsal goes on without, to find what else would go wrong.
    _validates = True

    @classmethod
    def extra_nodes(cls, settings: Settings, nodes: Sequence[KubeObject]) -> int:
        return _at_once(settings, nodes)[0]

    @classmethod
    def rolling_pace(cls, settings: Settings, nodes: Sequence[KubeObject]) -> RolloutPace:
        surge, unavailable = _at_once(settings, nodes)
        timeout = settings.drain_timeout or math.inf
        return RolloutPace(
            surge + unavailable, surges=not unavailable, drain_timeout=timeout, first_alone=True
        )

    @classmethod
    def drain_rules(cls, settings: Settings) -> DrainRules:
        return replace(super().drain_rules(settings), retries_only_429=True)

    def roll(self) -> Procedure[None]:
        every = [node for group in self.groups for node in self.node_groups.nodes_of(group)]
        surge, unavailable = _at_once(self.settings, every)
        workers: list[Step] = [*[self.surge] * surge, *[self.replace] * unavailable]
        self._validates = True
        yield from self._validate()
        # The first machine goes alone, in case the new ones are unusable.
        left = self.left
        yield from self.with_workers(workers[:1], left[:1])
        yield from self.with_workers(workers, left[1:])
        yield from self._validate()

    def try_drain(self, node: KubeObject, rules: DrainRules) -> Procedure[bool]:
        yield from self._validate()
        is_empty = yield from super().try_drain(node, rules)
        yield Sleep(_AFTER_DRAIN * is_empty)
        return is_empty

    def _validate(self) -> Procedure[None]:
        deadline = self.engine.clock.now + _VALIDATION_TIMEOUT
        yield Until(
            lambda: self.request.is_halted() or not (self._validates and any(self._failures())), deadline
        )
        self.stop_if_halted()
        if self._validates and (failure := next(self._failures(), None)):
            self._validates, (subject, what) = False, failure
            cause = f"{what} is not ready. After {duration(_VALIDATION_TIMEOUT)}, kOps fails its validation."
            fix = "Get it ready first, so that `kops validate cluster` passes."
            place = f"the validation of {self.groups[0]}"
            StoppedError(place, subject, cause, fix, Ending.FAILED).record(self.engine)
        yield Sleep(_BETWEEN_VALIDATIONS)

    def _failures(self) -> Iterator[tuple[str, str]]:
        """Yields what keeps the cluster from validating, as the subject of a finding and in words."""
        state = self.engine.state
        own = {name_of(it) for it in state.all("Node") if group_of(it) in self.groups or is_control_plane(it)}
        yield from ((f"node/{name}", f"The node {name}") for name in sorted(own) if not state.is_alive(name))
        for pod in state.all("Pod"):
            priority = pod["spec"].get("priorityClassName")
            counts = priority == "system-cluster-critical" or (
                priority == "system-node-critical" and node_of(pod) in (*own, "")
            )
            if counts and is_active(pod) and not state.is_ready(pod):
                yield workload_of(state, pod).reported_as, f"The {priority} pod {key_of(pod)}"


def _at_once(settings: Settings, nodes: Sequence[KubeObject]) -> tuple[int, int]:
    """Returns how many machines are replaced at a time with a surge machine, and how many without one."""
    if any(map(is_control_plane, nodes)):
        # Each is an instance group of its own, and cannot surge.
        return 0, 1
    unavailable = max(
        settings.max_unavailable.of(len(nodes), math.floor), bool(settings.max_unavailable.value)
    )
    surge = min(settings.max_surge.of(len(nodes)), len(nodes))
    return surge, unavailable or int(not surge)


ROLLOUT = KopsRollout
