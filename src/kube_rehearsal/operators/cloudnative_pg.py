"""Describes CloudNativePG, which runs PostgreSQL as bare pods under a Cluster resource.

Its PodDisruptionBudget never lets the primary be evicted. When the primary's node is cordoned or has a drain
taint, the operator switches over to a replica, once every replica is ready on another node. While
an instance is Pending, one ready replica is enough.

Checked against cloudnative-pg/cloudnative-pg v1.30.0: internal/controller/replicas.go,
internal/controller/cluster_create.go, internal/configuration/configuration.go, and pods.go and
poddisruptionbudget.go in pkg/specs. It is assumed that DRAIN_TAINTS is not set, and that no plugin changes
the pods.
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
_SOFT_AFFINITY = "preferredDuringSchedulingIgnoredDuringExecution"
_STOP_DELAY = 1800
_LABELS = {
    "cnpg.io/podRole": "instance",
    "app.kubernetes.io/name": "postgresql",
    "app.kubernetes.io/component": "database",
    "app.kubernetes.io/managed-by": "cloudnative-pg",
}
_STORAGE_TYPES: KubeObject = {"pvcTemplate": {}}
_TERM_TYPES: KubeObject = {HARD_AFFINITY: [{}], _SOFT_AFFINITY: [{}]}


class _CloudNativePgModel(Switchover):
    conduct = "cloudnative-pg"

    def may_switch(self, primary: KubeObject, ready: list[KubeObject]) -> bool:
        # The operator counts a Pending instance as failed, and does not wait for it.
        if any(dig(pod, "status", "phase") == "Pending" for pod in self.members()):
            return True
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
        "CloudNativePG switches over only while it is up, a replica is ready on a node that is not being "
        "drained, and either an instance is Pending or every replica is ready on another node",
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
    # For each of a pod's volumes: the end of its claim's name, and the claim's spec.
    claims = {"pgdata": ("", _claim(spec.get("storage")))}
    if spec.get("walStorage"):
        claims["pg-wal"] = ("-wal", _claim(spec["walStorage"]))
    for number in range(1, size + 1):
        name = f"{cluster}-{number}"
        pod = {
            "containers": [{"name": "postgres", **picked(spec, "resources")}],
            "volumes": [
                {"name": volume, "persistentVolumeClaim": {"claimName": name + suffix}}
                for volume, (suffix, _) in claims.items()
            ],
            "affinity": _affinity(cluster, placement),
            "terminationGracePeriodSeconds": spec.get("stopDelay") or _STOP_DELAY,
            **picked(placement, "nodeSelector tolerations"),
            **picked(spec, "priorityClassName topologySpreadConstraints"),
        }
        labels = {
            **_LABELS,
            _CLUSTER: cluster,
            _ROLE: "primary" if number == 1 else "replica",
            "app.kubernetes.io/instance": cluster,
        }
        yield from (owned_by(resource, CLAIM, name + suffix, claim) for suffix, claim in claims.values())
        yield owned_by(resource, "Pod", name, pod, labels=labels)
    window = spec.get("nodeMaintenanceWindow")
    in_maintenance = dig(window, "inProgress") is True and dig(window, "reusePVC") is not False
    if spec.get("enablePDB") is not False:
        if size > 1 or not in_maintenance:
            yield _pdb(resource, f"{cluster}-primary", "primary", 1)
        if size >= 3 and not in_maintenance:
            yield _pdb(resource, cluster, "replica", size - 2)


def _claim(storage: KubeObject | None) -> KubeObject:
    template = dig(storage, "pvcTemplate", default={})
    size = dig(storage, "size") or dig(template, "resources", "requests", "storage", default="1Gi")
    return {
        "accessModes": ["ReadWriteOnce"],
        **template,
        "resources": {"requests": {"storage": size}},
        **({"storageClassName": name} if (name := dig(storage, "storageClass")) else {}),
    }


def _affinity(cluster: str, placement: KubeObject) -> KubeObject:
    apart = picked(dig(placement, "additionalPodAntiAffinity"), f"{HARD_AFFINITY} {_SOFT_AFFINITY}")
    if placement.get("enablePodAntiAffinity") is not False:
        term = {
            "labelSelector": {"matchLabels": {_CLUSTER: cluster}},
            "topologyKey": placement.get("topologyKey") or HOSTNAME_LABEL,
        }
        if placement.get("podAntiAffinityType") == "required":
            apart[HARD_AFFINITY] = [term, *apart.get(HARD_AFFINITY, ())]
        else:
            apart[_SOFT_AFFINITY] = [{"weight": 100, "podAffinityTerm": term}, *apart.get(_SOFT_AFFINITY, ())]
    rules = {
        "nodeAffinity": placement.get("nodeAffinity"),
        "podAffinity": placement.get("additionalPodAffinity"),
        "podAntiAffinity": apart,
    }
    return {name: rule for name, rule in rules.items() if rule}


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
            spec_types={
                "instances": int,
                "stopDelay": int,
                "affinity": {"additionalPodAntiAffinity": _TERM_TYPES},
                "storage": _STORAGE_TYPES,
                "walStorage": _STORAGE_TYPES,
            },
            has_scale=True,
            plural="clusters",
        )
    ],
    member_labels=("cnpg.io/instanceName",),
    recognize=_recognize,
    model=_CloudNativePgModel,
)
