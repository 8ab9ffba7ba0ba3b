"""Models how Talos upgrades its nodes.

`talosctl upgrade-k8s` restarts each kubelet under its running pods, with no drain. Only an upgrade of the
operating system, which the setting os-upgrade adds, drains and reboots the nodes.
"""

from collections.abc import Iterable, Sequence
from dataclasses import replace

from kube_rehearsal.model.clock import Procedure
from kube_rehearsal.model.cluster import KubeObject
from kube_rehearsal.model.objects import controller_of
from kube_rehearsal.model.outcomes import Remark
from kube_rehearsal.model.result import Ending
from kube_rehearsal.model.version import Version
from kube_rehearsal.procedures.drain import DrainRules
from kube_rehearsal.procedures.kubelet_restarts import restart_warnings
from kube_rehearsal.procedures.rollouts.rollout import Rollout
from kube_rehearsal.providers.settings import Settings

_GRACE_SECONDS = 60
_NO_DRAIN = (
    "An upgrade of Talos itself. `talosctl upgrade-k8s` drains no node, so no PodDisruptionBudget or "
    "placement was tried; set os-upgrade to true for the drains and reboots."
)


class TalosRollout(Rollout):
    @classmethod
    def warnings(cls, settings: Settings, nodes: Sequence[KubeObject], target: Version) -> Iterable[Remark]:
        return restart_warnings(nodes, target)

    @classmethod
    def drain_rules(cls, settings: Settings) -> DrainRules:
        rules = DrainRules(settings.provider.title, settings.drain_timeout)
        if not settings.force:
            return replace(rules, retries_only_429=True)
        # Up to version 1.12, Talos ignores pods that have no controller, gives the others a grace period of
        # its own, and reboots after the timeout with the pods that are left.
        return replace(
            rules,
            ending=Ending.TERMINATED,
            ignores=lambda pod: controller_of(pod) is None,
            grace=lambda _pod: _GRACE_SECONDS,
        )

    def roll(self) -> Procedure[None]:
        reboots = self.settings.os_upgrade or self.request.image_only
        for node in () if self.request.image_only else self.left:
            self.stop_if_halted()
            yield from self.restart_kubelet(node)
            if not reboots:
                self.finish(node)
        if reboots:
            yield from self.with_workers([self.upgrade_in_place], self.left)
        else:
            self.engine.history.remark(_NO_DRAIN)


ROLLOUT = TalosRollout
