"""A model of Rook, which lets all OSDs of one failure domain go, and no others until Ceph has healed."""

from collections import defaultdict
from dataclasses import replace

from kube_rehearsal.engines.shared.controllers.operator import Operator, budget_like
from kube_rehearsal.engines.shared.model import World
from kube_rehearsal.model.cluster import KubeObject
from kube_rehearsal.model.objects import key_of, labels_of, name_of, node_of
from kube_rehearsal.model.operators import Conduct, Operated


class Rook(Operator):
    """The fact `domain` is the kind of failure domain, such as host."""

    conduct = Conduct.ROOK

    def __init__(self, world: World) -> None:
        super().__init__(world)
        # By the default budget's key and the failure domain: its nodes, and how many OSDs it has had up.
        self._nodes: dict[str, dict[str, set[str]]] = defaultdict(lambda: defaultdict(set))
        self._whole: dict[str, dict[str, int]] = defaultdict(dict)
        self._blocking: dict[str, list[KubeObject]] = {}

    def follow(self, budget: KubeObject, known: Operated) -> None:
        whole = self._whole[key_of(budget)]
        for domain, pods in self._up(budget, known).items():
            self._nodes[key_of(budget)][domain].update(map(node_of, pods))
            whole[domain] = max(len(pods), whole.get(domain, 0))

    def act(self, budget: KubeObject, known: Operated) -> None:
        key, up = key_of(budget), self._up(budget, known)
        short = [domain for domain, size in self._whole[key].items() if len(up[domain]) < size]
        drained = [domain for domain in short if any(map(self.is_draining, self._nodes[key][domain]))]
        if short:
            self.stop_waiting(budget)
        if drained and key not in self._blocking:
            self.tell(known, "held the OSDs of all other failure domains until Ceph had healed from a drain")
            others = sorted(self._whole[key].keys() - {drained[0]})
            self._blocking[key] = [_blocking(budget, known, domain) for domain in others]
            for each in self._blocking[key]:
                self.restore(each)
            self.withdraw(budget)
        elif not short and key in self._blocking and self.waited(budget, known):
            self.restore(budget)
            for each in self._blocking.pop(key):
                self.withdraw(each)

    def _up(self, budget: KubeObject, known: Operated) -> dict[str, list[KubeObject]]:
        up = defaultdict(list)
        for pod in filter(self.state.is_ready, self.state.pods_under(budget)):
            up[labels_of(pod).get(_label(known), "")].append(pod)
        return up


def _label(known: Operated) -> str:
    return f"topology-location-{known.facts['domain']}"


def _blocking(default: KubeObject, known: Operated, domain: str) -> KubeObject:
    labels = {**default["spec"]["selector"].get("matchLabels", {}), _label(known): domain}
    name = f"{name_of(default)}-{known.facts['domain']}-{domain}".lower().replace("_", "-")
    made = budget_like(default, name, {"maxUnavailable": 0, "selector": {"matchLabels": labels}})
    made["metadata"]["annotations"] = replace(known, conduct=Conduct.NEVER).as_annotation()
    return made
