"""A model of Talos, where upgrading Kubernetes and upgrading the operating system are two things."""

from dataclasses import replace

from kube_rehearsal.model.clock import Procedure
from kube_rehearsal.model.objects import controller_of, name_of
from kube_rehearsal.model.result import Ending
from kube_rehearsal.procedures.drain import DrainRules
from kube_rehearsal.procedures.providers.rollout import Rollout

_NO_DRAIN = (
    "An upgrade of Talos itself. `talosctl upgrade-k8s` drains no node, so no budget or placement was tried; "
    "set os-upgrade to true for the drains and reboots."
)


class Talos(Rollout):
    def rules(self) -> DrainRules:
        # Up to Talos 1.12 it goes on after the timeout, and leaves pods that have no controller.
        rules = DrainRules(self.title, self.settings.drain_timeout)
        if not self.settings.force:
            return rules
        return replace(rules, ending=Ending.DELETED, ignores=lambda pod: controller_of(pod) is None)

    def roll(self) -> Procedure[None]:
        reboots = self.settings.os_upgrade or self.order.image_only
        for node in () if self.order.image_only else self.left:
            self.heed_halt()
            self.fleet.progress.say(f"Restarting the kubelet of {name_of(node)} on {self.order.version}")
            yield from self.on_a_live_node(name_of(node), self.engine.upgrade_kubelet)
            if not reboots:
                self.finish(node)
        if reboots:
            yield from self.in_lanes([self.upgrade_in_place], self.left)
        else:
            self.engine.remarks.append(_NO_DRAIN)

    def delete(self) -> Procedure[None]:
        self.retire()
        yield from self.in_lanes([self.drain_and_remove], self.left)
