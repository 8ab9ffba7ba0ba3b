"""A production-sized dump for --focus, and a way to pad any other cluster with things that do not matter."""

import random

from support.objects import ZONE, budget, live, make, node, placed, pod, service, workload

NAMED = ("shop/abrupt", "shop/graceful")
_SLEEP = {"lifecycle": {"preStop": {"exec": {"command": ["sleep", "5"]}}}}
_PROBE = {"readinessProbe": {"httpGet": {"path": "/ready", "port": 8080}, "initialDelaySeconds": 5}}


def production(version="v1.33.1"):
    """50 nodes in three zones. Each named workload has a pod in every zone, and no node has both."""
    chance, names = random.Random(0), [f"node-{number:02}" for number in range(50)]
    objects = [node(name, "abc"[at % 3], cpu="16", version=version) for at, name in enumerate(names)]
    logs = workload("log-shipper", kind="DaemonSet")
    objects += [logs, *(pod(f"log-shipper-{name}", name, owner=logs) for name in names)]
    for number in range(60):
        name = f"app-{number}"
        objects += placed(name, chance.sample(names, 4), cpu="500m")
        objects += [service(name), budget(name, maxUnavailable=1)]
    # It would block the upgrade of the whole cluster.
    objects += [*placed("legacy", names[3:5]), budget("legacy", maxUnavailable=0)]
    objects += _server("abrupt", names[3:6], stop_seconds=0)
    objects += _server("graceful", names[21:24], stop_seconds=8, **_SLEEP)
    return live(*objects)


def _server(name, nodes, stop_seconds, **container):
    spread = {
        "maxSkew": 1,
        "topologyKey": ZONE,
        "whenUnsatisfiable": "DoNotSchedule",
        "labelSelector": {"matchLabels": {"app": name}},
    }
    stated = {"kube-rehearsal/respond-seconds": "1", "kube-rehearsal/stop-seconds": str(stop_seconds)}
    return [
        *placed(
            name, nodes, annotations=stated, container=_PROBE | container, topologySpreadConstraints=[spread]
        ),
        service(name, ports=[{"port": 80, "targetPort": 8080}]),
        budget(name, maxUnavailable=1),
    ]


def padding(version="v1.30.3"):
    """Nodes of a group of their own, with a workload that blocks their drain."""
    own = {"kube-rehearsal/group": "padding"}
    taint = {"key": "padding", "effect": "NoSchedule"}
    names = [f"padding-{number}" for number in range(3)]
    # The zone is left out, so that no spread constraint counts these nodes.
    nodes = [node(name, version=version, labels=own, taints=[taint]) for name in names]
    for each in nodes:
        del each["metadata"]["labels"][ZONE]
    objects = [
        *placed("padding", names, nodeSelector=own, tolerations=[taint]),
        budget("padding", minAvailable=3),
    ]
    for each in objects:
        each["metadata"]["namespace"] = "padding"
    return live(*nodes, make("Namespace", "padding"), *objects)
