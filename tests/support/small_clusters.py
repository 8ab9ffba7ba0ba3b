"""Seeded small clusters in which the order of the nodes and the scheduler's ties may decide the outcome."""

import copy
import math
import random
from collections import Counter
from dataclasses import dataclass, field, replace

from support.objects import ZONE, budget, live, make, node, pod, service, workload, write
from support.operators import cloudnative_pg

HOST = "kubernetes.io/hostname"
_GROUP_LABELS = {
    "kubectl": "kube-rehearsal/group",
    "gke": "cloud.google.com/gke-nodepool",
    "eks": "eks.amazonaws.com/nodegroup",
    "aks": "kubernetes.azure.com/agentpool",
}
_NAMES = ("api", "auth", "cart", "checkout", "feed", "mail", "orders", "search", "web", "worker")
_PRIORITY = 1000


@dataclass(frozen=True)
class Upgrade:
    provider: str
    strategy: str
    # Roughly the seconds from one drain to the next, with the default timings.
    between_drains: int
    settings: dict = field(default_factory=dict)


_UPGRADES = (
    Upgrade("kubectl", "in-place", 62),
    Upgrade("gke", "surge", 97),
    Upgrade("kubectl", "surge", 97),
    Upgrade("eks", "surge", 157),
    Upgrade("aks", "surge", 97),
    Upgrade("kubectl", "in-place", 62),
    Upgrade("gke", "surge", 97, {"max-surge": 2}),
    Upgrade("eks", "surge", 157, {"max-unavailable": 2}),
    Upgrade("aks", "surge", 97, {"max-surge": 2}),
    Upgrade("gke", "in-place", 97),
)


@dataclass(frozen=True)
class Workload:
    name: str
    replicas: int
    millicores: int
    start_seconds: int
    # "Cluster" is CloudNativePG's.
    kind: str = "Deployment"
    budget: dict | None = None
    # It is "soft", "hard" or None.
    anti_affinity: str | None = None
    has_volumes: bool = False
    quorum: int | None = None
    has_priority: bool = False
    # That of its HorizontalPodAutoscaler.
    minimum: int | None = None
    # For each pod, the index of its node.
    nodes: tuple = ()


@dataclass(frozen=True)
class SmallCluster:
    seed: int
    upgrade: Upgrade
    # The zone of each node, by the node's name.
    zones: dict
    millicores: int
    workloads: tuple
    # How many pods a ResourceQuota allows.
    quota: int | None
    is_dump: bool
    is_shuffled: bool = False

    @property
    def name(self):
        return f"{self.seed:02}-{self.upgrade.provider}-{self.upgrade.strategy}-{len(self.zones)}-nodes"

    @property
    def has_pod_autoscaler(self):
        return any(each.minimum for each in self.workloads)

    @property
    def arguments(self):
        """Those of `rehearse_upgrade`. The control plane is ahead already, which saves replacing it."""
        upgrade = self.upgrade
        way = {"provider": upgrade.provider, "strategy": upgrade.strategy, "settings": upgrade.settings}
        return {"version": "1.31", "to": "1.31", **way}

    def renamed(self):
        """The same cluster, with names that put its nodes in another order."""
        chance, numbers = random.Random(f"names {self.seed}"), list(range(len(self.zones)))
        while numbers == sorted(numbers):
            chance.shuffle(numbers)
        zones = zip(numbers, self.zones.values(), strict=True)
        return replace(self, zones={f"worker-{number}": zone for number, zone in zones})

    def shuffled(self):
        """The same cluster, with its objects in another order."""
        return replace(self, is_shuffled=True)

    def write(self, path):
        objects = [self._node(name) for name in self.zones]
        if any(each.has_priority for each in self.workloads):
            objects.append(make("PriorityClass", "urgent", value=_PRIORITY))
        if self.quota:
            objects.append(make("ResourceQuota", "pods", spec={"hard": {"pods": str(self.quota)}}))
        for each in self.workloads:
            objects += self._postgres(each) if each.kind == "Cluster" else self._built_in(each)
        if self.is_shuffled:
            random.Random(f"objects {self.seed}").shuffle(objects)
        return write(path, live(*objects) if self.is_dump else objects)

    def _node(self, name):
        labels = {_GROUP_LABELS[self.upgrade.provider]: "pool"}
        return node(name, self.zones[name], cpu=f"{self.millicores}m", labels=labels)

    def _nodes_of(self, each):
        return [list(self.zones)[index] for index in each.nodes]

    def _postgres(self, each):
        resource, *others = cloudnative_pg(each.name, self._nodes_of(each))
        spec = _pod_fields(each, {"cnpg.io/cluster": each.name})
        resource["metadata"]["annotations"] = _annotations(each)
        resource["spec"] |= {"resources": spec["container"]["resources"], "storage": {"size": "1Gi"}}
        for body in others:
            if body["kind"] == "Pod":
                body["spec"] |= workload(each.name, **spec)["spec"]["template"]["spec"]
        return [resource, *others] if self.is_dump else [resource]

    def _built_in(self, each):
        fields = _pod_fields(each, {"app": each.name})
        controller = workload(
            each.name, each.replicas, kind=each.kind, annotations=_annotations(each), **fields
        )
        objects = [controller] if each.kind == "DaemonSet" else [controller, service(each.name)]
        if each.budget:
            objects.append(budget(each.name, **each.budget))
        if each.minimum:
            target = {"apiVersion": "apps/v1", "kind": each.kind, "name": each.name}
            spec = {"scaleTargetRef": target, "minReplicas": each.minimum, "maxReplicas": 10}
            objects.append(
                make("HorizontalPodAutoscaler", each.name, api_version="autoscaling/v2", spec=spec)
            )
        if each.kind == "StatefulSet":
            controller["spec"]["serviceName"] = each.name
        if each.has_volumes:
            controller["spec"]["volumeClaimTemplates"] = [{"metadata": {"name": "data"}, "spec": _claim()}]
            for ordinal, on in enumerate(self._nodes_of(each)):
                objects += _zonal_volume(f"data-{each.name}-{ordinal}", self.zones[on])
        return objects + (self._running(each, controller) if self.is_dump else [])

    def _running(self, each, controller):
        owner = _replica_set(controller) if each.kind == "Deployment" else controller
        objects = [] if owner is controller else [owner]
        hour = random.Random(f"start {self.seed} {each.name}").randrange(24)
        for ordinal, on in enumerate(self._nodes_of(each)):
            name = f"{owner['metadata']['name']}-{ordinal}"
            body = pod(name, on, owner=owner)
            body["status"]["startTime"] = f"2025-03-01T{hour:02}:00:00Z"
            if each.has_priority:
                body["spec"]["priority"] = _PRIORITY
            if each.has_volumes:
                claim = {"claimName": f"data-{name}"}
                body["spec"]["volumes"] = [{"name": "data", "persistentVolumeClaim": claim}]
            objects.append(body)
        return objects


def generate(seed, nodes=3, *, is_dump=True):
    """Of seven seeds in a row, two give a cluster whose owners have taken care of every workload."""
    chance, upgrade = random.Random(seed), _UPGRADES[seed % len(_UPGRADES)]
    is_cared_for = seed % 7 in (2, 5)
    letters = chance.choice(("a", "ab", "abc"))
    zones = [f"zone-{letters[index % len(letters)]}" for index in range(nodes)]
    chance.shuffle(zones)
    workloads = _workloads(chance, upgrade, nodes, is_cared_for=is_cared_for)
    has_priorities = any(each.has_priority for each in workloads)
    # The share of the other nodes that the pods would fill while one node is away.
    fill = chance.choice((0.95, 1.1) if has_priorities else (0.15, 0.3, 0.6, 0.9, 1.0))
    millicores = 100 * math.ceil(
        sum(it.replicas * it.millicores for it in workloads) / (nodes - 1) / fill / 100
    )
    while not (placed := _placed(chance, workloads, nodes, millicores)):
        millicores += 100
    pods = sum(each.replicas for each in workloads)
    quota = pods + chance.choice((0, 1, 2)) if chance.random() < 0.15 else None
    named = {f"n{number}": zone for number, zone in enumerate(zones, 1)}
    return SmallCluster(seed, upgrade, named, millicores, placed, quota, is_dump)


def _workloads(chance, upgrade, nodes, *, is_cared_for):
    gap, sizes = upgrade.between_drains, (100, 100, 200, 250, 500)
    quick, middling, slow = (5, 10, 30), (gap - 15, gap - 5, gap + 5, gap + 25), (2 * gap - 15, 2 * gap + 30)
    workloads = []

    def add(name, replicas, starts, **fields):
        workloads.append(Workload(name, replicas, chance.choice(sizes), chance.choice(starts), **fields))

    def any_budget():
        return chance.choice(({"maxUnavailable": 1}, {"minAvailable": 1}, {"minAvailable": "50%"}))

    names = iter(chance.sample(_NAMES, len(_NAMES)))
    if chance.random() < 0.35:
        rule = {"maxUnavailable": 1} if is_cared_for or chance.random() < 0.4 else None
        add("store", 2, quick + middling, kind="StatefulSet", has_volumes=True, budget=rule)
    if chance.random() < 0.3:
        rule = {"maxUnavailable": 1} if is_cared_for else chance.choice((None, None, {"minAvailable": 1}))
        fields = {"quorum": 2, "has_volumes": chance.random() < 0.5, "anti_affinity": "soft", "budget": rule}
        add("ledger", 3, quick + middling, kind="StatefulSet", **fields)
    if chance.random() < (0.15 if is_cared_for else 0.35):
        anti_affinity = "hard" if is_cared_for else chance.choice(("soft", "soft", None))
        add("postgres", chance.choice((2, 3)), quick, kind="Cluster", anti_affinity=anti_affinity)
    if chance.random() < 0.2:
        minimum = 2 if is_cared_for else chance.choice((1, 2, 2))
        rule = {"maxUnavailable": 1} if is_cared_for else chance.choice((None, {"minAvailable": minimum}))
        add(next(names), minimum + chance.choice((1, 2)), quick + middling, minimum=minimum, budget=rule)
    # Preemption is likely only where no new node comes first.
    if not is_cared_for and chance.random() < (0.9 if upgrade.strategy == "in-place" else 0.3):
        add(next(names), 2, quick, has_priority=True, budget=any_budget())
        workloads[-1] = replace(workloads[-1], millicores=700)
    if not is_cared_for and chance.random() < 0.15:
        add(next(names), 1, quick)
    for _ in range(max(2, chance.randint(5, 8) - len(workloads))):
        replicas, anti_affinity = chance.choice((2, 2, 3)), chance.choice((None, None, "soft", "hard"))
        if chance.random() < (0.7 if is_cared_for else 0.25):
            replicas += (nodes - 3) * (anti_affinity != "hard")
            starts = quick + middling + slow
            add(next(names), replicas, starts, anti_affinity=anti_affinity, budget=any_budget())
        elif is_cared_for:
            add(next(names), 3, quick, anti_affinity="hard")
        else:
            add(next(names), replicas, quick + middling + slow, anti_affinity=anti_affinity)
    if chance.random() < 0.25:
        workloads.insert(0, Workload("log-shipper", nodes, 50, 5, "DaemonSet", anti_affinity="hard"))
    return workloads


def _placed(chance, workloads, nodes, millicores):
    """Some nodes draw more pods than others, and replicas seldom share one. None means too little room."""
    weights, used, placed = [chance.choice((1, 1, 2, 4)) for _ in range(nodes)], Counter(), []
    for each in workloads:
        homes = []
        for _ in range(each.replicas):
            with_room = [index for index in range(nodes) if used[index] + each.millicores <= millicores]
            apart = [index for index in with_room if index not in homes]
            may_share = each.replicas > nodes or (each.anti_affinity is None and chance.random() < 0.1)
            if not (candidates := with_room if may_share else apart):
                return None
            homes += chance.choices(candidates, [weights[index] for index in candidates])
            used[homes[-1]] += each.millicores
        placed.append(replace(each, nodes=tuple(homes)))
    return tuple(placed)


def _annotations(each):
    stated = {"start-seconds": each.start_seconds, "quorum": each.quorum}
    return {f"kube-rehearsal/{key}": str(value) for key, value in stated.items() if value}


def _pod_fields(each, labels):
    requests = {"cpu": f"{each.millicores}m", "memory": f"{each.millicores}Mi"}
    fields = {"container": {"resources": {"requests": requests}}}
    term = {"labelSelector": {"matchLabels": labels}, "topologyKey": HOST}
    rules = {
        "hard": {"requiredDuringSchedulingIgnoredDuringExecution": [term]},
        "soft": {
            "preferredDuringSchedulingIgnoredDuringExecution": [{"weight": 100, "podAffinityTerm": term}]
        },
    }
    if each.anti_affinity and each.kind != "DaemonSet":
        fields["affinity"] = {"podAntiAffinity": rules[each.anti_affinity]}
    if each.has_priority:
        fields["priorityClassName"] = "urgent"
    return fields


def _replica_set(deployment):
    spec, revision = copy.deepcopy(deployment["spec"]), {"pod-template-hash": "6d5f7c9b8"}
    spec["selector"]["matchLabels"] |= revision
    spec["template"]["metadata"]["labels"] |= revision
    name = f"{deployment['metadata']['name']}-{revision['pod-template-hash']}"
    return make("ReplicaSet", name, labels=spec["selector"]["matchLabels"], owner=deployment, spec=spec)


def _claim(**fields):
    size = {"resources": {"requests": {"storage": "1Gi"}}}
    return {"accessModes": ["ReadWriteOnce"], "storageClassName": "", **size, **fields}


def _zonal_volume(name, zone):
    term = {"matchExpressions": [{"key": ZONE, "operator": "In", "values": [zone]}]}
    volume = {
        "accessModes": ["ReadWriteOnce"],
        "storageClassName": "",
        "capacity": {"storage": "1Gi"},
        "csi": {"driver": "disk.example", "volumeHandle": name},
        "claimRef": {"namespace": "shop", "name": name},
        "nodeAffinity": {"required": {"nodeSelectorTerms": [term]}},
    }
    return [
        make("PersistentVolume", name, spec=volume),
        make("PersistentVolumeClaim", name, spec=_claim(volumeName=name)),
    ]
