"""Finds which rule between pods keeps a pod off a node: a spread, an affinity or a host port.

This only explains what the scheduler has already decided. It follows the scheduler's PodTopologySpread,
InterPodAffinity and NodePorts filters, and blames every stated rule where it finds none of them broken.
"""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass

from kube_rehearsal.model.cluster import KubeObject
from kube_rehearsal.model.objects import (
    HARD_AFFINITY,
    HOSTNAME_LABEL,
    dig,
    is_active,
    is_finished,
    labels_of,
    name_of,
    namespace_of,
    node_of,
)
from kube_rehearsal.model.placement import (
    Barrier,
    Obstacle,
    is_out_of_service,
    mismatches,
    missing_spread_keys,
)
from kube_rehearsal.model.selectors import fits_terms, selects, show_selector
from kube_rehearsal.model.state import ClusterState
from kube_rehearsal.model.volumes import volume_terms


@dataclass(frozen=True)
class _Rule:
    text: str
    topology_key: str
    # The values of that label whose nodes the rule excludes.
    excluded: frozenset[str] = frozenset()
    # Those that it would no longer exclude with nodeTaintsPolicy: Honor.
    freed_by_honor: frozenset[str] = frozenset()


class NeighbourRules:
    """Evaluates an unscheduled pod's hard spread constraints, pod affinities and host ports.

    It looks at the cluster as it is when the object is made.
    """

    def __init__(self, state: ClusterState, pod: KubeObject) -> None:
        self._state, self._pod, self._spec = state, pod, pod["spec"]
        self._spreads = [
            each
            for each in self._spec.get("topologySpreadConstraints") or ()
            if each["whenUnsatisfiable"] == "DoNotSchedule"
        ]
        self._rules = [*map(self._spread_rule, self._spreads), *self._affinity_rules(), *self._port_rules()]
        self._conflicts = dict(filter(None, map(self._conflict_with_volume, self._spreads)))

    def obstacle_on(self, node: KubeObject) -> Obstacle:
        """Returns an obstacle that names the rules which keep the pod off this node.

        The node must suit the pod in every other way. If no rule is found broken, all of them are named.
        """
        labels = labels_of(node)
        broken = [each for each in self._rules if labels.get(each.topology_key) in each.excluded]
        honor_helps = broken and all(labels[each.topology_key] in each.freed_by_honor for each in broken)
        return Obstacle(
            Barrier.SPREAD_COUNTS_TAINTED if honor_helps else Barrier.NEIGHBOURS,
            " and ".join(each.text for each in broken or self._rules),
            topology_keys=tuple(dict.fromkeys(each.topology_key for each in broken)),
        )

    def conflict_on(self, node: KubeObject) -> Obstacle | None:
        """Returns an obstacle if the pod's volume ties it to this node's zone, and a spread excludes that.

        Otherwise it returns None. The same holds for any other topology key but the hostname.
        """
        return next(
            (self._conflicts[each] for each in labels_of(node).items() if each in self._conflicts), None
        )

    def _spread_rule(self, spread: KubeObject) -> _Rule:
        key, honours = spread["topologyKey"], spread.get("nodeTaintsPolicy") == "Honor"
        nodes = self._counted_nodes(spread)
        untainted = list(filter(self._tolerates, nodes))
        counts = self._placed_pods(spread, untainted if honours else nodes)
        excluded = self._too_full(spread, counts)
        # The pods on a cordoned node have to move too, so nodeTaintsPolicy: Honor helps only if it leaves out
        # a whole domain, such as a zone.
        usable = {labels_of(each)[key] for each in untainted}
        remaining = {domain: pods for domain, pods in counts.items() if domain in usable}
        return _Rule(_show_spread(spread), key, excluded, excluded - self._too_full(spread, remaining))

    def _conflict_with_volume(self, spread: KubeObject) -> tuple[tuple[str, str], Obstacle] | None:
        key = spread["topologyKey"]
        if key == HOSTNAME_LABEL or (home := self._domain_of_volumes(self._pod, key)) is None:
            return None
        nodes = self._counted_nodes(spread)
        counts = self._placed_pods(spread, nodes)
        # Other pods that wait will return to the domains of their own volumes.
        waiting = (each for each in self._matching_pods(spread) if not node_of(each))
        for domain in (self._domain_of_volumes(each, key) for each in waiting if each is not self._pod):
            if domain in counts:
                counts[domain] += 1
        if spread.get("nodeTaintsPolicy") == "Honor":
            usable = {home, *(labels_of(each)[key] for each in filter(self._tolerates, nodes))}
            counts = {domain: pods for domain, pods in counts.items() if domain in usable}
        if home not in self._too_full(spread, counts):
            return None
        detail = f"volume is in {key}={home}, where its {_show_spread(spread)} allows no further pod"
        return (key, home), Obstacle(Barrier.SPREAD_AGAINST_VOLUME, detail, topology_keys=(key,))

    def _counted_nodes(self, spread: KubeObject) -> list[KubeObject]:
        def is_selected(node: KubeObject) -> bool:
            return all(each.barrier is not Barrier.LABEL for each in mismatches(self._spec, node))

        return [
            node
            for node in self._state.all("Node")
            if not any(missing_spread_keys(self._spec, node))
            and (spread.get("nodeAffinityPolicy") == "Ignore" or is_selected(node))
        ]

    def _tolerates(self, node: KubeObject) -> bool:
        is_tainted = any(each.barrier is Barrier.TAINT for each in mismatches(self._spec, node))
        return not (is_tainted or is_out_of_service(self._spec, node))

    def _matching_pods(self, spread: KubeObject) -> Iterator[KubeObject]:
        own = labels_of(self._pod)
        keys = [key for key in spread.get("matchLabelKeys") or () if key in own]
        for pod in filter(is_active, self._state.in_namespace("Pod", namespace_of(self._pod))):
            labels = labels_of(pod)
            if selects(spread.get("labelSelector"), labels) and all(labels.get(k) == own[k] for k in keys):
                yield pod

    def _placed_pods(self, spread: KubeObject, nodes: list[KubeObject]) -> dict[str, int]:
        on_node = Counter(map(node_of, self._matching_pods(spread)))
        counts: dict[str, int] = {}
        for node in nodes:
            domain = labels_of(node)[spread["topologyKey"]]
            counts[domain] = counts.get(domain, 0) + on_node[name_of(node)]
        return counts

    def _too_full(self, spread: KubeObject, counts: dict[str, int]) -> frozenset[str]:
        fewest = min(counts.values()) if len(counts) >= (spread.get("minDomains") or 1) else 0
        itself = selects(spread.get("labelSelector"), labels_of(self._pod))
        return frozenset(each for each, pods in counts.items() if pods + itself - fewest > spread["maxSkew"])

    def _domain_of_volumes(self, pod: KubeObject, key: str) -> str | None:
        """Returns the only value of the node label `key`, such as a zone, that the pod's volumes allow.

        It is None if their node affinity allows several values or none, or if they have no node affinity.
        """
        terms = list(filter(None, map(volume_terms, self._state.volumes_of(pod))))
        domains = {
            labels_of(node).get(key)
            for node in (self._state.all("Node") if terms else ())
            if all(fits_terms(each, name_of(node), labels_of(node)) for each in terms)
        }
        return domains.pop() if len(domains) == 1 else None

    def _affinity_rules(self) -> Iterator[_Rule]:
        for field, words in (("podAntiAffinity", "anti-affinity"), ("podAffinity", "affinity")):
            for term in dig(self._spec, "affinity", field, HARD_AFFINITY, default=[]):
                key, selector = term["topologyKey"], term.get("labelSelector")
                occupied = self._domains_of(self._pods_selected_by(term), key)
                if field == "podAntiAffinity":
                    excluded = occupied
                elif not occupied and selects(selector, labels_of(self._pod)):
                    # The first of a set of pods with affinity to each other may go anywhere.
                    excluded = frozenset()
                else:
                    excluded = frozenset(labels_of(each).get(key, "") for each in self._state.all("Node"))
                    excluded -= occupied
                yield _Rule(f"{words} to {show_selector(selector)} by {key}", key, excluded)

    def _pods_selected_by(self, term: KubeObject) -> Iterator[KubeObject]:
        namespaces = set(term.get("namespaces") or ())
        if (selector := term.get("namespaceSelector")) is not None:
            known = self._state.all("Namespace")
            namespaces |= {name_of(each) for each in known if selects(selector, labels_of(each))}
        elif not namespaces:
            namespaces = {namespace_of(self._pod)}
        pods = (pod for each in namespaces for pod in self._state.in_namespace("Pod", each))
        return (pod for pod in pods if selects(term.get("labelSelector"), labels_of(pod)))

    def _port_rules(self) -> Iterator[_Rule]:
        for port in _host_ports(self._pod):
            holders = (each for each in self._state.all("Pod") if port in _host_ports(each))
            yield _Rule(f"hostPort {port[0]}", HOSTNAME_LABEL, self._domains_of(holders, HOSTNAME_LABEL))

    def _domains_of(self, pods: Iterator[KubeObject], key: str) -> frozenset[str]:
        nodes = (self._state.get("Node", node_of(pod)) for pod in pods if not is_finished(pod))
        return frozenset(labels_of(node)[key] for node in nodes if node and key in labels_of(node))


def _show_spread(spread: KubeObject) -> str:
    honours = " (nodeTaintsPolicy: Honor)" if spread.get("nodeTaintsPolicy") == "Honor" else ""
    return f"topology spread over {spread['topologyKey']} with maxSkew {spread['maxSkew']}{honours}"


def _host_ports(pod: KubeObject) -> list[tuple[int, str]]:
    ports = (port for each in pod["spec"]["containers"] for port in each.get("ports") or ())
    return [(each["hostPort"], each.get("protocol", "TCP")) for each in ports if each.get("hostPort")]
