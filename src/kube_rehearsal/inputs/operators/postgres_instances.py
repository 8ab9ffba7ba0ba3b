"""The pods, claims and budgets that CloudNativePG makes of a Cluster."""

from collections.abc import Iterator, Sequence

from kube_rehearsal.inputs.operators.resources import owned_by, picked
from kube_rehearsal.inputs.schema import Shape, natural
from kube_rehearsal.model.cluster import KubeObject
from kube_rehearsal.model.kinds import BUDGET, CLAIM
from kube_rehearsal.model.objects import HARD_AFFINITY, HOSTNAME_LABEL, dig, name_of

SHAPE: Shape = {"instances": natural, "affinity": {}, "storage": {}}
_CLUSTER, _ROLE = "cnpg.io/cluster", "cnpg.io/instanceRole"


def instances(resource: KubeObject, _others: Sequence[KubeObject]) -> Iterator[KubeObject]:
    cluster, spec = name_of(resource), resource["spec"]
    size, placement = dig(spec, "instances", default=1), spec.get("affinity") or {}
    claim = {
        "accessModes": ["ReadWriteOnce"],
        "resources": {"requests": {"storage": dig(spec, "storage", "size", default="1Gi")}},
        **({"storageClassName": name} if (name := dig(spec, "storage", "storageClass")) else {}),
    }
    for number in range(1, size + 1):
        name = f"{cluster}-{number}"
        pod = {
            "containers": [{"name": "postgres", **picked(spec, "resources")}],
            "volumes": [{"name": "pgdata", "persistentVolumeClaim": {"claimName": name}}],
            "affinity": {**picked(placement, "nodeAffinity"), **_apart(cluster, placement)},
            **picked(placement, "nodeSelector tolerations"),
            **picked(spec, "priorityClassName topologySpreadConstraints"),
        }
        labels = {_CLUSTER: cluster, _ROLE: "primary" if number == 1 else "replica"}
        yield owned_by(resource, CLAIM, name, claim)
        yield owned_by(resource, "Pod", name, pod, labels=labels)
    if spec.get("enablePDB") is not False:
        yield _budget(resource, f"{cluster}-primary", "primary", 1)
        if size >= 3:
            yield _budget(resource, cluster, "replica", size - 2)


def _apart(cluster: str, placement: KubeObject) -> KubeObject:
    if placement.get("enablePodAntiAffinity") is False:
        return {}
    term = {
        "labelSelector": {"matchLabels": {_CLUSTER: cluster}},
        "topologyKey": placement.get("topologyKey") or HOSTNAME_LABEL,
    }
    if placement.get("podAntiAffinityType") == "required":
        return {"podAntiAffinity": {HARD_AFFINITY: [term]}}
    wish = {"weight": 100, "podAffinityTerm": term}
    return {"podAntiAffinity": {"preferredDuringSchedulingIgnoredDuringExecution": [wish]}}


def _budget(resource: KubeObject, name: str, role: str, needed: int) -> KubeObject:
    selector = {"matchLabels": {_CLUSTER: name_of(resource), _ROLE: role}}
    return owned_by(resource, BUDGET, name, {"minAvailable": needed, "selector": selector})
