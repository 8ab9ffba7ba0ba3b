"""Models how Talos upgrades its nodes.

`talosctl upgrade-k8s` restarts each kubelet under its running pods, with no drain. Only an upgrade of the
operating system, which the setting os-upgrade adds, drains and reboots the nodes.
"""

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

# A kubelet of this minor version restarts the containers that an older kubelet started.
_RESTARTING_KUBELET = 31
_NO_DRAIN = (
    "An upgrade of Talos itself. `talosctl upgrade-k8s` drains no node, so no PodDisruptionBudget or "
    "placement was tried; set os-upgrade to true for the drains and reboots."
)


class TalosRollout(Rollout):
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
        # Up to version 1.12, Talos goes on after the timeout, and ignores pods that have no controller.
        rules = DrainRules(self.title, self.settings.drain_timeout)
        if not self.settings.force:
            return rules
        return replace(rules, ending=Ending.DELETED, ignores=lambda pod: controller_of(pod) is None)

    def roll(self) -> Procedure[None]:
        reboots = self.settings.os_upgrade or self.request.image_only
        for node in () if self.request.image_only else self.left:
            self.stop_if_halted()
            name = name_of(node)
            self.node_groups.progress.say(f"Restarting the kubelet of {name} on {self.request.version}")
            self._note_restarts(node)
            yield from self.on_a_live_node(name, self.engine.upgrade_kubelet)
            if not reboots:
                self.finish(node)
        if reboots:
            yield from self.with_workers([self.upgrade_in_place], self.left)
        else:
            self.engine.history.remark(_NO_DRAIN)

    def _note_restarts(self, node: KubeObject) -> None:
        """Warns of each workload that must stay up, if the new kubelet restarts all of its ready pods at
        once.

        The modelled kubelet restarts no container. On kind the history shows the real restarts, so this is
        skipped.
        """
        state, name = self.engine.state, name_of(node)
        minor = Version.parse(kubelet_version_of(node)).minor
        is_older = minor < _RESTARTING_KUBELET <= self.request.version.minor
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


ROLLOUT = TalosRollout
