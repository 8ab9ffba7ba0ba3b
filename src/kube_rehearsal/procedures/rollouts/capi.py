"""Models how Cluster API's MachineDeployment and Machine controllers replace machines.

Machines are replaced within maxSurge and maxUnavailable, and control-plane machines one at a time. A drain
has no timeout by default. If one is set, the machine is deleted at the timeout with the pods that are left.
"""

import math
from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import filterfalse

from kube_rehearsal.model.clock import Procedure, Until
from kube_rehearsal.model.cluster import KubeObject
from kube_rehearsal.model.drain_rules import PodDrainRule, PodTreatment
from kube_rehearsal.model.events import Refusal, VolumeMoved
from kube_rehearsal.model.objects import is_control_plane, is_terminating, labels_of, name_of
from kube_rehearsal.model.result import Ending
from kube_rehearsal.procedures.drain import DrainRules, pods_to_move
from kube_rehearsal.procedures.evictions import Evictions
from kube_rehearsal.procedures.ordering.node_orders import RolloutPace
from kube_rehearsal.procedures.rollouts.rollout import Rollout, Step
from kube_rehearsal.providers.settings import Settings

_DRAIN_LABEL = "cluster.x-k8s.io/drain"


class ClusterApiRollout(Rollout):
    @classmethod
    def rolling_pace(cls, settings: Settings, nodes: Sequence[KubeObject]) -> RolloutPace:
        surge, unavailable = _at_once(settings, len(nodes))
        at_once, timeout = max(surge + unavailable, 1), settings.drain_timeout or math.inf
        return RolloutPace(at_once, surges=surge > 0 and not unavailable, drain_timeout=timeout)

    @classmethod
    def drain_rules(cls, settings: Settings) -> DrainRules:
        # For Cluster API, a timeout of 0 means no timeout.
        return DrainRules(
            settings.provider.title,
            settings.drain_timeout or math.inf,
            Ending.TERMINATED,
            retry_seconds=20,
            repeats=True,
        )

    def rules(self) -> DrainRules:
        return replace(super().rules(), ignores=self._is_stuck).following(self.pod_rule)

    def pod_rule(self, pod: KubeObject) -> PodDrainRule | None:
        """The pod's own label wins over any MachineDrainRule. Its case and its dash do not matter."""
        value = labels_of(pod).get(_DRAIN_LABEL, "")
        if value.lower() == "skip":
            return PodDrainRule(f"the label {_DRAIN_LABEL}={value}", PodTreatment.SKIP)
        if value.replace("-", "", 1).lower() == "waitcompleted":
            return PodDrainRule(f"the label {_DRAIN_LABEL}={value}", PodTreatment.WAIT_COMPLETED)
        return super().pod_rule(pod)

    def taint_as_outdated(self, nodes: Iterable[KubeObject]) -> None:
        super().taint_as_outdated(filterfalse(is_control_plane, nodes))

    def roll(self) -> Procedure[None]:
        surge, unavailable = _at_once(self.settings, self.size)
        workers: list[Step] = [*[self.surge] * surge, *[self.replace] * unavailable]
        if any(map(is_control_plane, self.left)):
            del workers[1:]
        return self.with_workers(workers or [self.replace], self.left)

    def try_drain(self, node: KubeObject, rules: DrainRules) -> Procedure[bool]:
        """Drains the node, and then waits for its pods' volumes to be detached, as Cluster API does."""
        state, name = self.engine.state, name_of(node)
        pods = pods_to_move(self.engine.state, name, rules)
        users = {name_of(volume): pod for pod in pods for volume in state.volumes_of(pod)}
        drain = self.begin_drain(node, replace(rules, ending=None))
        emptied = yield from drain.run()
        if not emptied and math.isinf(rules.timeout):
            return False
        evictions = Evictions(self.engine, name, self.title, rules.spares)
        deadline = self.engine.clock.now + (self.settings.detach_timeout or math.inf)

        def attached() -> list[str]:
            moves = {each.volume: each for each in self.engine.history.of(VolumeMoved) if each.node == name}
            return [volume for volume in users if volume in moves and moves[volume].attached]

        if not users or (yield Until(lambda: not attached(), deadline)) or math.isfinite(deadline):
            if not emptied:
                drain.force_out(Ending.TERMINATED)
            return True
        for volume in attached():
            evictions.block(users[volume], Ending.STALLED, Refusal.VOLUME, volume)
        return False

    def _is_stuck(self, pod: KubeObject) -> bool:
        return is_terminating(pod) and not self.engine.state.is_alive(pod["spec"]["nodeName"])


def _at_once(settings: Settings, size: int) -> tuple[int, int]:
    """Returns how many machines are replaced at a time with a surge machine, and how many without one."""
    return min(settings.max_surge.of(size), size), settings.max_unavailable.of(size, math.floor)


ROLLOUT = ClusterApiRollout
