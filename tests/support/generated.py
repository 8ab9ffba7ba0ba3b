"""Seeded clusters like real ones, as manifests: sound workloads, and a few planted faults."""

import itertools
import random
from dataclasses import dataclass

from support.objects import ZONE

HOST, GROUP = "kubernetes.io/hostname", "kube-rehearsal/group"
ZONES = ("eu-west-1a", "eu-west-1b", "eu-west-1c")
DAEMONS = ("log-shipper", "network-agent", "node-exporter")
# Each with the effect that it has under `kubectl drain`, in whatever order the nodes go.
FAULTS = {
    "tight-budget": "blocked",
    "closed-budget": "blocked",
    "rounded-budget": "blocked",
    "two-budgets": "blocked",
    "bare-pod": "blocked",
    "one-replica": "outage",
}
_DEDICATED = {"key": "dedicated", "value": "data", "effect": "NoSchedule"}
_REPLICAS = (2, 2, 2, 3, 3, 3, 4, 4, 6, 8, 12, 20)
_PODS_IN_A_NAMESPACE = 60


@dataclass(frozen=True)
class Generated:
    objects: list
    pods: int
    # As (effect, workload).
    planted: set


def generate(nodes, pods, seed=0, faults=("tight-budget", "two-budgets", "bare-pod", "one-replica")):
    chance = random.Random(seed)
    # Fewer than two in each zone would leave a replica with a zonal disk nowhere to go.
    sizes = {"data": nodes // 5, "edge": nodes // 10} if nodes >= 30 else {}
    sizes["general"] = nodes - sum(sizes.values())
    objects = [_node(group, number) for group, size in sizes.items() for number in range(size)]
    objects += [_namespace("platform"), *map(_daemon_set, DAEMONS), _namespace("legacy")]
    # The others keep away from the bare pod, and could leave it no node if they came first.
    for fault in sorted(faults, key=lambda each: each != "bare-pod"):
        objects += _faulty(fault)
    made = nodes * len(DAEMONS) + sum(map(_pods_of, objects))
    namespaces = set()
    for number in itertools.count():
        if made >= pods - 1:
            break
        namespace = f"team-{made // _PODS_IN_A_NAMESPACE:03}"
        new = [] if namespace in namespaces else [_namespace(namespace)]
        namespaces.add(namespace)
        if chance.random() < 0.2 and pods - made >= len(ZONES):
            new += _database(namespace, f"db-{number}", chance, dedicated="data" in sizes)
        else:
            replicas = min(chance.choice(_REPLICAS), pods - made, sizes["general"])
            group = "edge" if "edge" in sizes and replicas < 4 and chance.random() < 0.2 else "general"
            new += _application(namespace, f"app-{number}", replicas, group, chance)
        objects += new
        made += sum(map(_pods_of, new))
    return Generated(objects, made, {(FAULTS[each], f"legacy/{each}") for each in faults})


def _pods_of(body):
    return 1 if body["kind"] == "Pod" else body.get("spec", {}).get("replicas", 0)


def _object(api_version, kind, namespace, name, **fields):
    metadata = {"name": name, **({"namespace": namespace} if namespace else {})}
    return {"apiVersion": api_version, "kind": kind, "metadata": metadata, **fields}


def _namespace(name):
    return _object("v1", "Namespace", None, name)


def _node(group, number):
    name, size = f"{group}-{number:03}", {"cpu": "8", "memory": "32Gi", "pods": "58"}
    status = {
        "capacity": size,
        "allocatable": size,
        "conditions": [{"type": "Ready", "status": "True"}],
        "nodeInfo": {"kubeletVersion": "v1.30.3", "operatingSystem": "linux", "architecture": "amd64"},
    }
    node = _object("v1", "Node", None, name, spec={"taints": [_DEDICATED] * (group == "data")}, status=status)
    node["metadata"]["labels"] = {HOST: name, GROUP: group, ZONE: ZONES[number % len(ZONES)]}
    return node


def _template(name, delay=0, **spec):
    container = {
        "name": "main",
        "image": f"registry.example/{name}:1.4.2",
        "ports": [{"containerPort": 8080}],
        "env": [{"name": "LOG_LEVEL", "value": "info"}],
        "resources": {"requests": {"cpu": "200m", "memory": "512Mi"}, "limits": {"memory": "512Mi"}},
        "readinessProbe": {"httpGet": {"path": "/ready", "port": 8080}, "initialDelaySeconds": delay},
    }
    return {"metadata": {"labels": {"app": name}}, "spec": {"containers": [container], **spec}}


def _selector(name):
    return {"matchLabels": {"app": name}}


def _controller(kind, namespace, name, template, **spec):
    spec = {"selector": _selector(name), "template": template, **spec}
    return _object("apps/v1", kind, namespace, name, spec=spec)


def _daemon_set(name):
    return _controller("DaemonSet", "platform", name, _template(name, tolerations=[{"operator": "Exists"}]))


def _budget(namespace, app, name=None, **rule):
    spec = {"selector": _selector(app), **rule}
    return _object("policy/v1", "PodDisruptionBudget", namespace, name or app, spec=spec)


def _service(namespace, name):
    return _object(
        "v1", "Service", namespace, name, spec={"selector": {"app": name}, "ports": [{"port": 80}]}
    )


def _spread(name, key, otherwise):
    return {
        "maxSkew": 1,
        "topologyKey": key,
        "whenUnsatisfiable": otherwise,
        "labelSelector": _selector(name),
    }


def _apart_from(name):
    terms = [{"labelSelector": _selector(name), "topologyKey": HOST}]
    return {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": terms}}


def _application(namespace, name, replicas, group, chance):
    spec = {"nodeSelector": {GROUP: group}}
    budgets = []
    if replicas in (2, 3) and chance.random() < 0.25:
        # With no budget, it is safe because no node has two of them and they start quickly.
        spec["affinity"] = _apart_from(name)
    else:
        rule = chance.choice(({"maxUnavailable": 1}, {"maxUnavailable": "25%"}, {"minAvailable": "50%"}))
        budgets.append(_budget(namespace, name, **rule))
        spec["topologySpreadConstraints"] = [
            _spread(name, ZONE, chance.choice(("ScheduleAnyway", "ScheduleAnyway", "DoNotSchedule"))),
            _spread(name, HOST, "ScheduleAnyway"),
        ]
    template = _template(name, chance.choice((0, 5, 10, 20)), **spec)
    deployment = _controller("Deployment", namespace, name, template, replicas=replicas)
    return [deployment, _service(namespace, name), *budgets]


def _database(namespace, name, chance, *, dedicated):
    place = {"nodeSelector": {GROUP: "data"}, "tolerations": [_DEDICATED]} if dedicated else {}
    disk = {"accessModes": ["ReadWriteOnce"], "storageClassName": ""}
    claim = {**disk, "resources": {"requests": {"storage": "10Gi"}}}
    objects = []
    for ordinal, zone in enumerate(ZONES):
        claim_name, volume_name = f"data-{name}-{ordinal}", f"disk-{name}-{ordinal}"
        term = {"matchExpressions": [{"key": ZONE, "operator": "In", "values": [zone]}]}
        volume = {
            **disk,
            "capacity": {"storage": "10Gi"},
            "csi": {"driver": "disk.example", "volumeHandle": volume_name},
            "claimRef": {"namespace": namespace, "name": claim_name},
            "nodeAffinity": {"required": {"nodeSelectorTerms": [term]}},
        }
        objects += [
            _object("v1", "PersistentVolume", None, volume_name, spec=volume),
            _object(
                "v1",
                "PersistentVolumeClaim",
                namespace,
                claim_name,
                spec={**claim, "volumeName": volume_name},
            ),
        ]
    stateful_set = _controller(
        "StatefulSet",
        namespace,
        name,
        _template(name, chance.choice((10, 30)), **place),
        replicas=len(ZONES),
        serviceName=name,
        volumeClaimTemplates=[{"metadata": {"name": "data"}, "spec": claim}],
    )
    return [*objects, stateful_set, _service(namespace, name), _budget(namespace, name, maxUnavailable=1)]


def _faulty(name):
    if name == "bare-pod":
        template = _template(name)
        pod = _object("v1", "Pod", "legacy", name, spec=template["spec"])
        pod["metadata"].update(template["metadata"])
        return [pod]
    rules = {
        "tight-budget": [{"minAvailable": 2}],
        "closed-budget": [{"maxUnavailable": 0}],
        "rounded-budget": [{"minAvailable": "60%"}],
        "two-budgets": [{"maxUnavailable": 1}, {"minAvailable": 1}],
        "one-replica": [],
    }[name]
    # kubectl moves nothing off the node of a bare pod, which would hide the others' faults.
    template = _template(name, affinity=_apart_from("bare-pod"))
    return [
        _controller("Deployment", "legacy", name, template, replicas=2 if rules else 1),
        *(_budget("legacy", name, f"{name}-{number}", **rule) for number, rule in enumerate(rules)),
    ]
