"""A model of Talos, where upgrading Kubernetes and upgrading the operating system are two things."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from kube_rehearsal.model.clock import Procedure
from kube_rehearsal.model.cluster import KubeObject
from kube_rehearsal.model.events import NodesAreReal
from kube_rehearsal.model.objects import controller_of, kubelet_version_of, name_of, node_of
from kube_rehearsal.model.outcomes import Remark, remark
from kube_rehearsal.model.result import Ending
from kube_rehearsal.model.version import Version
from kube_rehearsal.model.workloads import workload_of
from kube_rehearsal.procedures.drain import DrainRules
from kube_rehearsal.procedures.rollouts.rollout import Rollout

# The first kubelet that restarts the containers which an older one started.
_RESTARTING_KUBELET = 31
_NO_DRAIN = (
    "An upgrade of Talos itself. `talosctl upgrade-k8s` drains no node, so no budget or placement was tried; "
    "set os-upgrade to true for the drains and reboots."
)


class Talos(Rollout):
    @classmethod
    def warnings(cls, nodes: Sequence[KubeObject], target: Version) -> Iterator[Remark]:
        oldest = min(Version.parse(kubelet_version_of(node)).minor for node in nodes)
        if oldest < _RESTARTING_KUBELET <= target.minor:
            yield remark(
                "kubelet-restarts-containers",
                "A 1.31 kubelet restarts the containers of an older one, with no drain and whatever their "
                "budgets. Only --engine kind shows what that costs.",
            )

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
            self.node_groups.progress.say(
                f"Restarting the kubelet of {name_of(node)} on {self.order.version}"
            )
            self._note_restarts(node)
            yield from self.on_a_live_node(name_of(node), self.engine.upgrade_kubelet)
            if not reboots:
                self.finish(node)
        if reboots:
            yield from self.in_lanes([self.upgrade_in_place], self.left)
        else:
            self.engine.history.remark(_NO_DRAIN)

    def _note_restarts(self, node: KubeObject) -> None:
        """The modelled kubelet restarts no container, and on kind the history shows the real one."""
        state, name = self.engine.state, name_of(node)
        is_older = (
            Version.parse(kubelet_version_of(node)).minor < _RESTARTING_KUBELET <= self.order.version.minor
        )
        if not is_older or self.engine.history.of(NodesAreReal):
            return
        ready = [(workload_of(state, pod), node_of(pod)) for pod in state.all("Pod") if state.is_ready(pod)]
        elsewhere = {workload for workload, host in ready if host != name}
        for workload in sorted({workload for workload, _ in ready} - elsewhere):
            if workload.must_stay_up:
                self.engine.history.remark(
                    remark(
                        "containers-restart",
                        f"All of its ready pods are on {name}, where the 1.{_RESTARTING_KUBELET} kubelet "
                        "restarts the containers of the older one, with no drain.",
                        workload.reported_as,
                        "Spread its pods over two nodes or more. If it has only one, plan a window.",
                    )
                )


ROLLOUT = Talos
