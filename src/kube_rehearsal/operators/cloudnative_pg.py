"""Describes CloudNativePG, which runs PostgreSQL as bare pods under a Cluster resource.

Its PodDisruptionBudget never lets the primary be evicted. When the primary's node is cordoned or has a drain
taint, the operator switches over to a replica, provided that every replica is ready on another node.

Checked against cloudnative-pg/cloudnative-pg v1.30.0: internal/controller/replicas.go,
internal/configuration/configuration.go and pkg/specs/poddisruptionbudget.go. It is assumed that DRAIN_TAINTS
is not set, and that the pods which `_expand` makes are like the real ones.
"""

from collections.abc import Iterator, Sequence

from kube_rehearsal.model.cluster import KubeObject
from kube_rehearsal.model.objects import (
    CLAIM,
    DISRUPTED_TAINT,
    HARD_AFFINITY,
    HOSTNAME_LABEL,
    PDB,
    dig,
    labels_of,
    name_of,
    node_of,
)
from kube_rehearsal.model.operators import DrainBehaviour, OperatorBehaviour, Trigger
from kube_rehearsal.operators.declaration import CustomResource, Operator
from kube_rehearsal.operators.input_objects import InputObjects, owned_by, picked, would_select
from kube_rehearsal.operators.models import SWITCHOVER_SECONDS, Switchover

_CLUSTER, _ROLE = "cnpg.io/cluster", "cnpg.io/instanceRole"
_ROLE_LABELS = (_ROLE, "role")
_NAME, _OPERATOR = "CloudNativePG", r"(.*-)?cloudnative-pg|cnpg-controller-manager|cnpg-operator"
# Releases from 1.26 on take these taints for a drain too.
_DRAIN_TAINTS = ["ToBeDeletedByClusterAutoscaler", DISRUPTED_TAINT, "karpenter.sh/disruption"]


class _CloudNativePgModel(Switchover):
    conduct = "cloudnative-pg"

    def may_switch(self, primary: KubeObject, ready: list[KubeObject]) -> bool:
        return sum(node_of(pod) != node_of(primary) for pod in ready) >= self.size - 1


def _recognize(pdb: KubeObject, pods: list[KubeObject], objects: InputObjects) -> OperatorBehaviour | None:
    labels = labels_of(pods[0])
    roles = [label for label in _ROLE_LABELS if label in labels]
    if not roles or not all(_CLUSTER in labels_of(pod) for pod in pods):
        return None
    if not would_select(pdb, pods[0], dict.fromkeys(roles, "primary")):
        return OperatorBehaviour(_NAME, DrainBehaviour.NEVER)
    if would_select(pdb, pods[0], dict.fromkeys(roles, "replica")):
        return None
    if not objects.peers_of(pods[0]):
        return OperatorBehaviour(
            _NAME,
            DrainBehaviour.NEVER,
            "CloudNativePG has no replica to switch its only instance over to",
            "Run 2 instances or more, or set enablePDB: false and accept an outage.",
        )
    known = OperatorBehaviour(
        _NAME,
        _CloudNativePgModel.conduct,
        "CloudNativePG switches over only while it is up, every replica is ready on another node, and one of "
        "those nodes is not being drained",
        "Keep the operator and the replicas ready, and move a replica to a new node first.",
        SWITCHOVER_SECONDS,
        facts={"roles": {label: ["primary", "replica"] for label in roles}},
        trigger=Trigger.CORDON,
        drain_taints=[] if objects.is_older_than(_OPERATOR, (1, 26)) else _DRAIN_TAINTS,
    )
    return objects.needing_operator(known, _OPERATOR)


def _expand(resource: KubeObject, _others: Sequence[KubeObject]) -> Iterator[KubeObject]:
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
            "affinity": {**picked(placement, "nodeAffinity"), **_anti_affinity(cluster, placement)},
            **picked(placement, "nodeSelector tolerations"),
            **picked(spec, "priorityClassName topologySpreadConstraints"),
        }
        labels = {_CLUSTER: cluster, _ROLE: "primary" if number == 1 else "replica"}
        yield owned_by(resource, CLAIM, name, claim)
        yield owned_by(resource, "Pod", name, pod, labels=labels)
    if spec.get("enablePDB") is not False:
        yield _pdb(resource, f"{cluster}-primary", "primary", 1)
        if size >= 3:
            yield _pdb(resource, cluster, "replica", size - 2)


def _anti_affinity(cluster: str, placement: KubeObject) -> KubeObject:
    if placement.get("enablePodAntiAffinity") is False:
        return {}
    term = {
        "labelSelector": {"matchLabels": {_CLUSTER: cluster}},
        "topologyKey": placement.get("topologyKey") or HOSTNAME_LABEL,
    }
    if placement.get("podAntiAffinityType") == "required":
        return {"podAntiAffinity": {HARD_AFFINITY: [term]}}
    preferred = {"weight": 100, "podAffinityTerm": term}
    return {"podAntiAffinity": {"preferredDuringSchedulingIgnoredDuringExecution": [preferred]}}


def _pdb(resource: KubeObject, name: str, role: str, needed: int) -> KubeObject:
    selector = {"matchLabels": {_CLUSTER: name_of(resource), _ROLE: role}}
    return owned_by(resource, PDB, name, {"minAvailable": needed, "selector": selector})


OPERATOR = Operator(
    name=_NAME,
    resources=[
        CustomResource(
            "postgresql.cnpg.io",
            "Cluster",
            expand=_expand,
            spec_types={"instances": int, "affinity": {}, "storage": {}},
            has_scale=True,
            plural="clusters",
        )
    ],
    member_labels=("cnpg.io/instanceName",),
    recognize=_recognize,
    model=_CloudNativePgModel,
)
