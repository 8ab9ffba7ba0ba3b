"""A model of the agents that lift their taint from a new node once their pod is ready there."""

from kube_rehearsal.engines.shared.model import Model
from kube_rehearsal.model.cluster import KubeObject
from kube_rehearsal.model.objects import is_controlled_by, key_of, name_of, node_of, taints_of
from kube_rehearsal.model.startup_taints import is_startup_taint, lifts
from kube_rehearsal.model.wording import listing


class StartupTaints(Model):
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
            # Kubernetes writes this list too. If it came first, its change brings the node here again.
            unchanged = {"resourceVersion": node["metadata"]["resourceVersion"]}
            self.world.mirror.patch(node, {"metadata": unchanged, "spec": {"taints": kept}})

    def _is_over(self, taint: str, node: str) -> bool:
        agents = [each for each in self.state.all("DaemonSet") if lifts(each, taint)]
        if not agents:
            self.world.history.remark(
                f"What lifts the taint {taint} is not in the input; a model lifted it from each node at once."
            )
            return True
        self.world.history.remark(
            f"The agent that lifts the taint {taint} did not run; a model lifted it once a node had a ready "
            f"pod of {listing(map(key_of, agents))}."
        )
        return any(
            self.state.is_ready(pod) and self.state.owner(pod) in agents for pod in self.state.pods_on(node)
        )
