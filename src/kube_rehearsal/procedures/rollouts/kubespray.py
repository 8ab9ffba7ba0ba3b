"""Models how Kubespray's playbook upgrade_cluster.yml works through the nodes.

It takes the control-plane nodes singly, and the workers in batches. Ansible finishes each task on the whole
batch before the next: it drains them all, upgrades them all with no reboot, and then uncordons them all.
"""

import math
from collections.abc import Iterable, Sequence

from kube_rehearsal.model.clock import Procedure
from kube_rehearsal.model.cluster import KubeObject
from kube_rehearsal.model.objects import is_control_plane, is_cordoned, name_of
from kube_rehearsal.model.outcomes import Remark
from kube_rehearsal.model.result import Ending
from kube_rehearsal.model.version import Version
from kube_rehearsal.procedures.drain import DrainRules
from kube_rehearsal.procedures.kubelet_restarts import restart_warnings
from kube_rehearsal.procedures.ordering.node_orders import RolloutPace
from kube_rehearsal.procedures.rollouts.rollout import Rollout
from kube_rehearsal.providers.settings import Settings

# This is drain_grace_period, which replaces each pod's own.
_GRACE_SECONDS = 300


class KubesprayRollout(Rollout):
    @classmethod
    def rolling_pace(cls, settings: Settings, nodes: Sequence[KubeObject]) -> RolloutPace:
        return RolloutPace(
            _batch_size(settings, nodes),
            replaces=False,
            drain_timeout=settings.drain_timeout,
            moves_pods=settings.drain,
        )

    @classmethod
    def warnings(cls, settings: Settings, nodes: Sequence[KubeObject], target: Version) -> Iterable[Remark]:
        return () if settings.drain else restart_warnings(nodes, target)

    @classmethod
    def drain_rules(cls, settings: Settings) -> DrainRules:
        ending = Ending.DELETED if settings.force else Ending.FAILED
        # An error other than a 429 ends each try at once, so all four are over within a minute.
        return DrainRules(
            settings.provider.title,
            settings.drain_timeout,
            ending,
            retries_only_429=not settings.force,
            grace=lambda _pod: _GRACE_SECONDS,
        )

    def roll(self) -> Procedure[None]:
        every = [node for group in self.groups for node in self.node_groups.nodes_of(group)]
        left, size = self.left, _batch_size(self.settings, every)
        for first in range(0, len(left), size):
            self.stop_if_halted()
            prepared: list[KubeObject] = []
            yield from self.concurrently(self._prepare(node, prepared) for node in left[first : first + size])
            yield from self.concurrently(map(self._upgrade, prepared))
            yield from self.concurrently(map(self.uncordon, prepared))
            for node in prepared:
                self.finish(node)

    def _prepare(self, node: KubeObject, prepared: list[KubeObject]) -> Procedure[None]:
        """Drains the node, unless it is cordoned or not ready, and adds it to `prepared` if it may go on."""
        if self.engine.state.get("Node", name_of(node)) is None:
            self.finish(node)
        elif not self._is_in_service(node) or (yield from self.drain(node)):
            prepared.append(node)

    def _upgrade(self, node: KubeObject) -> Procedure[None]:
        return self.reinstall(node) if self.engine.state.is_alive(name_of(node)) else self.restart_node(node)

    def _is_in_service(self, node: KubeObject) -> bool:
        return self.engine.state.is_alive(name_of(node)) and not is_cordoned(node)


def _batch_size(settings: Settings, nodes: Sequence[KubeObject]) -> int:
    """Ansible rounds a percentage down, to no less than 1."""
    return 1 if any(map(is_control_plane, nodes)) else max(settings.batch_size.of(len(nodes), math.floor), 1)


ROLLOUT = KubesprayRollout
