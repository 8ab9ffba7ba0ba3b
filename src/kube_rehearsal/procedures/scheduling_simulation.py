"""Simulates where pods would go, as Karpenter does before it launches or drains a node.

Pods are taken largest first. Each goes to an existing node, or else to a node that is planned already, or
else to a further one. A planned node has the smallest instance type that holds its pods. The result only
decides which nodes are launched, and the real scheduler then places the pods.

Source: kubernetes-sigs/karpenter v1.14.1, pkg/controllers/provisioning/scheduling.
"""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import chain

from kube_rehearsal.model.cluster import InstanceType, KubeObject
from kube_rehearsal.model.devices import devices_lacking, pod_claims
from kube_rehearsal.model.instance_types import Amounts, added_up, lacking, node_with_type, requests_of
from kube_rehearsal.model.neighbours import NeighbourRules
from kube_rehearsal.model.objects import (
    HARD_AFFINITY,
    ZONE_LABEL,
    dig,
    is_virtual,
    key_of,
    kubelet_version_of,
    labels_of,
    name_of,
    node_of,
    zone_of,
)
from kube_rehearsal.model.outcomes import Reason
from kube_rehearsal.model.placement import INSTANCE_TYPE_LABEL, Barrier, Obstacle, mismatches, obstacle
from kube_rehearsal.model.quantities import show_quantity
from kube_rehearsal.model.selectors import satisfies
from kube_rehearsal.model.state import ClusterState
from kube_rehearsal.model.version import Version
from kube_rehearsal.model.volume_limits import show_limit, volumes_by_driver
from kube_rehearsal.procedures.node_pools import (
    Limit,
    NodePools,
    NodeTemplate,
    is_disrupted,
    is_initialized,
)
from kube_rehearsal.providers.nodes import copy_of

_PREFERRED = "preferredDuringSchedulingIgnoredDuringExecution"
# What keeps a pod off a new node. The cause of a Reason goes on from "A pod of web".
Hindrance = Limit | Obstacle | Reason
_HAS_CLAIMS = Reason(
    "has spec.resourceClaims, and Karpenter finds no place for such a pod while ignore-dra-requests is on",
    "Drain its node yourself once another has the devices, or set IGNORE_DRA_REQUESTS to false in "
    "Karpenter's Deployment.",
)


@dataclass(eq=False)
class NodeClaim:
    """Is a node to launch, with the pods that it is meant for."""

    template: NodeTemplate
    name: str
    # The types that suit all its pods, and the smallest of them that has room for them.
    suited: frozenset[int]
    index: int = 0
    pods: list[KubeObject] = field(default_factory=list)
    requests: Amounts = field(default_factory=dict)

    @property
    def node(self) -> KubeObject:
        node = self.template.of_type(self.index)
        return copy_of(node, self.name, Version.parse(kubelet_version_of(node)))

    def takes(self, resource: str) -> float:
        """Returns how much it counts against a limit."""
        return self.template.pool.types[self.index].capacity.get(resource, 0) if self.pods else 0


class _SimulatedState(ClusterState):
    """Shows the cluster with the simulation's nodes and moves, so that the usual rules can be asked."""

    def __init__(self, state: ClusterState) -> None:
        vars(self).update(vars(state))
        self.nodes: dict[str, KubeObject] = {}
        # If this is set, a namespace shows only its pods with one of these labels, which saves much work.
        self.selected_labels: list[str] | None = None
        self._moved: dict[str, KubeObject] = {}
        self._moved_to: dict[str, list[KubeObject]] = defaultdict(list)

    def move(self, pod: KubeObject, node: str) -> None:
        self._moved[key_of(pod)] = moved = {**pod, "spec": {**pod["spec"], "nodeName": node}}
        self._moved_to[node].append(moved)

    def get(self, kind: str, key: str) -> KubeObject | None:
        return (self.nodes.get(key) if kind == "Node" else None) or super().get(kind, key)

    def all(self, kind: str) -> list[KubeObject]:
        if kind == "Node":
            return [*super().all_but(kind, self.nodes.keys()), *self.nodes.values()]
        return self._as_moved(super().all(kind)) if kind == "Pod" else super().all(kind)

    def in_namespace(self, kind: str, namespace: str) -> list[KubeObject]:
        if kind != "Pod":
            return super().in_namespace(kind, namespace)
        if self.selected_labels is None:
            return self._as_moved(super().in_namespace(kind, namespace))
        labelled = (self._indexed(kind, "label", f"{namespace} {each}") for each in self.selected_labels)
        return self._as_moved(list({key_of(pod): pod for pods in labelled for pod in pods}.values()))

    def pods_on(self, node: str) -> list[KubeObject]:
        staying = (each for each in super().pods_on(node) if key_of(each) not in self._moved)
        return [*staying, *self._moved_to[node]]

    def _as_moved(self, pods: list[KubeObject]) -> list[KubeObject]:
        return [self._moved.get(key_of(each), each) for each in pods]


class _KarpenterRules(NeighbourRules):
    """Evaluates the rules between pods as Karpenter does (topology.go and topologygroup.go).

    A spread over zones counts each zone that any NodePool allows, unless the pod's own rules exclude it.
    """

    def __init__(self, state: ClusterState, pod: KubeObject, possible: Sequence[KubeObject]) -> None:
        self._possible = possible
        super().__init__(state, pod)

    def _counted_nodes(self, spread: KubeObject) -> list[KubeObject]:
        possible = self._possible if spread["topologyKey"] == ZONE_LABEL else ()
        zoned = (each for each in possible if ZONE_LABEL in labels_of(each))
        return [*super()._counted_nodes(spread), *filter(self._allows_zone_of, zoned)]

    def _allows_zone_of(self, node: KubeObject) -> bool:
        labels = {key: value for key, value in labels_of(node).items() if value == zone_of(node)}
        selected = (self._spec.get("nodeSelector") or {}).items()
        terms = dig(self._spec, "affinity", "nodeAffinity", HARD_AFFINITY, "nodeSelectorTerms") or [{}]
        return all(labels.get(key, value) == value for key, value in selected) and any(
            all(satisfies(labels, it) for it in term.get("matchExpressions") or () if it["key"] in labels)
            for term in terms
        )


class SchedulingSimulation:
    """Makes one simulation, in which `groups` may get new nodes.

    `coming` are the nodes that have been ordered, which are assumed to have no room to spare. If a node is to
    be `replaced`, its pods may also go to the other ready nodes. Otherwise the pods are pending, so the
    scheduler has ruled those out already.
    """

    def __init__(
        self,
        pools: NodePools,
        groups: Sequence[str],
        coming: Collection[KubeObject],
        replaced: KubeObject | None = None,
        may_launch: Callable[[KubeObject, NodeTemplate], bool] = lambda _pod, _template: True,
    ) -> None:
        self._pools, self._may_launch = pools, may_launch
        templates = pools.templates(groups, replaced)
        self._templates = [each for each in templates if each.has_subnet]
        self._possible = [each.node for each in templates]
        self._limits = pools.limits(groups, coming, replaced)
        self._state = state = _SimulatedState(pools.state)
        self._targets = [
            each
            for each in (state.all("Node") if replaced else ())
            if each is not replaced
            and state.is_alive(name_of(each))
            and is_initialized(each)
            and not (is_virtual(each) or is_disrupted(each))
        ]
        self._room: dict[str, Amounts] = {}
        state.nodes.update((name_of(each), each) for each in coming if not state.is_alive(name_of(each)))
        # The nodes that could be launched count for the rules between pods, as nodes that have no pods.
        state.nodes.update((f"possible-{number}", each) for number, each in enumerate(self._possible))
        self.claims: list[NodeClaim] = []
        # The node that each pod would go to, by the pod's key.
        self.placed: dict[str, str] = {}
        # Each pod that has no place, with what keeps it off a new node.
        self.unplaced: list[tuple[KubeObject, Hindrance]] = []

    def reserve(self, pod: KubeObject, name: str) -> None:
        """Counts the pod on a node, which an earlier simulation may have chosen for it."""
        self._state.move(pod, name)
        if node := self._pools.state.get("Node", name):
            room, taken = self._room_on(node), requests_of(pod["spec"])
            self._room[name] = {resource: left - taken.get(resource, 0) for resource, left in room.items()}

    def place(self, pods: Iterable[KubeObject]) -> None:
        def size(pod: KubeObject) -> tuple[float, float]:
            requests = requests_of(pod["spec"])
            return requests.get("cpu", 0), requests.get("memory", 0)

        ordered = sorted(pods, key=size, reverse=True)
        for pod in ordered:
            self._state.move(pod, "")
        # A pod may find a place once another has one, so the rest are tried again while that helps.
        while len(left := [pod for pod in ordered if not self._place(pod)]) < len(ordered):
            ordered = left
        self.unplaced += [(pod, self._why_not(pod)) for pod in left]

    def _place(self, pod: KubeObject) -> bool:
        if self._is_refused(pod) or not (name := next(filter(None, map(self._find, _attempts(pod))), None)):
            return False
        self.placed[key_of(pod)] = name
        self.reserve(pod, name)
        return True

    def _is_refused(self, pod: KubeObject) -> bool:
        return self._pools.options.refuses_claims and bool(pod_claims(pod))

    def _rules(self, pod: KubeObject) -> NeighbourRules:
        self._state.selected_labels = _selected_labels(pod)
        return _KarpenterRules(self._state, pod, self._possible)

    def _find(self, pod: KubeObject) -> str | None:
        rules, requests = self._rules(pod), requests_of(pod["spec"])

        def is_allowed(node: KubeObject) -> bool:
            return not rules.obstacle_on(node).topology_keys

        for node in self._targets:
            has_room = not lacking(requests, self._room_on(node))
            if has_room and is_allowed(node) and not obstacle(self._state, pod, node):
                return name_of(node)
        for claim in sorted(self.claims, key=lambda each: len(each.pods)):
            if is_allowed(self._state.nodes[claim.name]) and self._add(pod, claim):
                return claim.name
        for template in self._templates:
            claim = NodeClaim(template, f"unborn-{len(self.claims)}", template.suited_types(pod))
            if claim.suited and is_allowed(template.node) and self._add(pod, claim):
                self.claims.append(claim)
                return claim.name
        return None

    def _add(self, pod: KubeObject, claim: NodeClaim) -> bool:
        """Adds the pod to the claim, which grows if it must. Returns False if no type can take the pod."""
        template, limits = claim.template, self._limits[claim.template.group]
        if not self._may_launch(pod, template):
            return False
        suited = claim.suited & self._suited_types(pod, template)
        requests = added_up([claim.requests, requests_of(pod["spec"])])
        available = [(each.resource, each.remaining + claim.takes(each.resource)) for each in limits]
        within = (
            index
            for index in (sorted(suited) if all(left >= 0 for _, left in available) else ())
            if all(template.pool.types[index].capacity.get(name, 0) <= left for name, left in available)
        )
        pods = [*claim.pods, pod]
        holding = self._holding(template, within, pods, requests)
        index = next(holding, None)
        if index is None or self._unmet_min_values(template, chain([index], holding), pods, requests):
            return False
        claim.suited, claim.index, claim.requests = suited, index, requests
        claim.pods.append(pod)
        for limit, (_, left) in zip(limits, available, strict=True):
            limit.remaining = left - claim.takes(limit.resource)
        self._state.nodes[claim.name] = claim.node
        return True

    def _holding(
        self, template: NodeTemplate, types: Iterable[int], pods: Sequence[KubeObject], requests: Amounts
    ) -> Iterator[int]:
        """Yields those of the types that have room for the pods, and can attach their volumes."""
        volumes = volumes_by_driver(self._state, pods)
        for index in () if lacking(requests, template.largest) else types:
            # The DaemonSets are counted only for a type that is large enough without them.
            if lacking(requests, template.pool.types[index].room) or lacking(requests, template.room(index)):
                continue
            limits = self._pools.volume_limits(template, index) if volumes else {}
            if all(len(volumes[driver]) <= limit for driver, limit in limits.items()):
                yield index

    def _unmet_min_values(
        self, template: NodeTemplate, holding: Iterable[int], pods: Sequence[KubeObject], requests: Amounts
    ) -> dict[str, int]:
        """Returns the pool's minValues that the types which hold the pods fall short of (nodeclaim.go)."""
        pool = template.pool
        if not (unmet := dict(pool.min_values) if self._pools.options.enforces_min_values else {}):
            return unmet

        def holds(kind: InstanceType) -> bool:
            node = node_with_type(template.node, pool, kind)
            return not (lacking(requests, kind.room) or any(any(mismatches(it["spec"], node)) for it in pods))

        values: dict[str, set[str]] = defaultdict(set)
        for kind in chain((pool.types[each] for each in holding), filter(holds, pool.other_types)):
            for key in unmet.keys() & kind.labels.keys():
                values[key].add(kind.labels[key])
            if not (unmet := {key: least for key, least in unmet.items() if len(values[key]) < least}):
                break
        return unmet

    def _suited_types(self, pod: KubeObject, template: NodeTemplate) -> frozenset[int]:
        """Returns the types that suit the pod. Only those of present nodes are known to have its devices."""
        suited, state = template.suited_types(pod), self._pools.state
        if not pod_claims(pod):
            return suited
        own = state.get("Node", node_of(pod))
        nodes = [own] if own else state.all("Node")
        equipped = {
            labels_of(each).get(INSTANCE_TYPE_LABEL, "")
            for each in nodes
            if not any(devices_lacking(state, pod, template.node, name_of(each)))
        }
        known = frozenset(each for each in suited if template.pool.types[each].name in equipped)
        return known or (suited if own else known)

    def _room_on(self, node: KubeObject) -> Amounts:
        if (name := name_of(node)) not in self._room:
            self._room[name] = self._pools.room_on(node)
        return self._room[name]

    def _why_not(self, pod: KubeObject) -> Hindrance:
        """Finds what keeps the pod off the new node that comes closest to taking it."""
        if self._is_refused(pod):
            return _HAS_CLAIMS
        requests, rules = requests_of(pod["spec"]), self._rules(pod)
        suited = [(it, types) for it in self._templates if (types := sorted(self._suited_types(pod, it)))]
        broken = None
        for template, types in suited:
            if not (holding := list(self._holding(template, types, [pod], requests))):
                continue
            if (rule := rules.obstacle_on(template.node)).topology_keys:
                broken = broken or rule
                continue
            for key, least in self._unmet_min_values(template, holding, [pod], requests).items():
                return _too_few_types(template.pool.name, key, least)
            # With minValues, the larger types must be within the limits too.
            for index in holding if template.pool.min_values else holding[:1]:
                for limit in self._limits[template.group]:
                    if template.pool.types[index].capacity.get(limit.resource, 0) > limit.remaining:
                        return limit
        if broken:
            return _against_rule(broken)
        for template, types in suited[:1]:
            closest = min(reversed(types), key=lambda each: len(lacking(requests, template.room(each))))
            if short := lacking(requests, template.room(closest)):
                wanted = (f"{show_quantity(each, requests[each])} of {each}" for each in short)
                return Obstacle(Barrier.TOO_SMALL, " and ".join(wanted))
            volumes = volumes_by_driver(self._state, [pod])
            for driver, most in self._pools.volume_limits(template, closest).items():
                if len(volumes[driver]) > most:
                    return Obstacle(Barrier.VOLUME_LIMIT, f"the {show_limit(driver, most)}")
        obstacles = filter(None, (each.obstacle(pod, 0) for each in self._templates))
        return next(obstacles, Obstacle(Barrier.OUT_OF_SERVICE, "a zone in which no node can be launched"))


def _too_few_types(pool: str, key: str, least: int) -> Reason:
    return Reason(
        f"fits on too few instance types for NodePool {pool}, whose requirement on {key} has "
        f"minValues {least}",
        "Allow more types that hold the pod in the NodePool's requirements, or lower minValues.",
    )


def _against_rule(rule: Obstacle) -> Reason:
    fix = "Make that rule a preference, or move the pod yourself."
    if ZONE_LABEL in rule.topology_keys:
        fix += " Karpenter counts every zone that a NodePool allows, even one that has no node."
    return Reason(f"would break its {rule.detail} on any node that Karpenter can launch for it", fix)


def _selected_labels(pod: KubeObject) -> list[str] | None:
    """Returns labels, as key=value, of which a pod must have one if any of this pod's rules selects it.

    It returns None if a rule can select pods whatever their labels are.
    """
    spec, labels = pod["spec"], []
    terms = (
        dig(spec, "affinity", each, HARD_AFFINITY, default=()) for each in ("podAffinity", "podAntiAffinity")
    )
    for rule in chain(spec.get("topologySpreadConstraints") or (), *terms):
        stated = dig(rule, "labelSelector", "matchLabels", default={}).items()
        expressions = dig(rule, "labelSelector", "matchExpressions", default=())
        choices = [
            *([f"{key}={value}"] for key, value in stated),
            *(
                [f"{it['key']}={each}" for each in it["values"]]
                for it in expressions
                if it["operator"] == "In"
            ),
        ]
        if not choices:
            return None
        labels += choices[0]
    return labels


def _attempts(pod: KubeObject) -> Iterator[KubeObject]:
    """Yields the pod with its preferences as requirements, and then with fewer of them, down to none.

    Karpenter gives up a preference only if no node could meet it, not even a new one.
    """
    spec = pod["spec"]
    affinity, spreads = spec.get("affinity") or {}, spec.get("topologySpreadConstraints") or []
    hard_spreads = [{**each, "whenUnsatisfiable": "DoNotSchedule"} for each in spreads]
    variants = [spec]
    if hard_spreads != spreads:
        variants.append({**spec, "topologySpreadConstraints": hard_spreads})
    if preferred := dig(affinity, "nodeAffinity", _PREFERRED):
        wish = max(preferred, key=lambda each: each["weight"])["preference"].get("matchExpressions") or []
        terms = dig(affinity, "nodeAffinity", HARD_AFFINITY, "nodeSelectorTerms") or [{}]
        both = [{**it, "matchExpressions": [*(it.get("matchExpressions") or ()), *wish]} for it in terms]
        affinity = {**affinity, "nodeAffinity": {HARD_AFFINITY: {"nodeSelectorTerms": both}}}
        variants.append({**variants[-1], "affinity": affinity})
    apart = affinity.get("podAntiAffinity") or {}
    for each in sorted(apart.get(_PREFERRED) or (), key=lambda each: -each["weight"]):
        apart = {HARD_AFFINITY: [*(apart.get(HARD_AFFINITY) or ()), each["podAffinityTerm"]]}
        variants.append({**variants[-1], "affinity": {**affinity, "podAntiAffinity": apart}})
    return ({**pod, "spec": each} for each in reversed(variants))
