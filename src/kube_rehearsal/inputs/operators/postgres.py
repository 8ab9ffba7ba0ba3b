"""The budgets with which CloudNativePG and Zalando's operator hold a primary."""

from kube_rehearsal.inputs.operators.evidence import Evidence, selected_labels
from kube_rehearsal.model import annotations
from kube_rehearsal.model.cluster import KubeObject
from kube_rehearsal.model.objects import dig, labels_of, name_of
from kube_rehearsal.model.operators import Conduct, Operated

SWITCHOVER_SECONDS = 10
_CNPG_ROLES = ("cnpg.io/instanceRole", "role")
_SPILO_ROLE = "spilo-role"


def cloudnative_pg(budget: KubeObject, pods: list[KubeObject], evidence: Evidence) -> Operated | None:
    selected, labels = selected_labels(budget), labels_of(pods[0])
    if "cnpg.io/cluster" not in labels or "primary" not in map(selected.get, _CNPG_ROLES):
        return None
    if not evidence.peers_of(pods[0]):
        return Operated(
            "CloudNativePG",
            Conduct.NEVER,
            "CloudNativePG has no replica to switch its only instance over to",
            "Run 2 instances or more, or set enablePDB: false and accept an outage.",
        )
    known = Operated(
        "CloudNativePG",
        Conduct.CLOUDNATIVE_PG,
        "CloudNativePG switches over only while it is up, every replica is ready on another node, and one of "
        "those nodes is not cordoned",
        "Keep the operator and the replicas ready, and move a replica to a new node first.",
        SWITCHOVER_SECONDS,
        facts={"roles": {label: ["primary", "replica"] for label in _CNPG_ROLES if label in labels}},
    )
    return evidence.run_by(known, r"(.*-)?cloudnative-pg|cnpg-controller-manager|cnpg-operator")


def zalando(budget: KubeObject, pods: list[KubeObject], evidence: Evidence) -> Operated | None:
    role = selected_labels(budget).get(_SPILO_ROLE)
    if role not in ("master", "primary"):
        return None
    readiness = _readiness_label(evidence)
    lacking = "its node_readiness_label" + ("" if readiness else ", and the input shows no such setting")
    known = Operated(
        "Zalando's Postgres operator",
        Conduct.ZALANDO,
        f"Zalando's Postgres operator moves a primary only off a cordoned node that lacks {lacking}",
        "Set node_readiness_label, and take that label off each node before its drain. If your upgrade does "
        f"so, annotate the budget with {annotations.LETS_GO}: switchover.",
        SWITCHOVER_SECONDS,
        facts={"roles": {_SPILO_ROLE: [role, "replica"]}, "readiness": readiness},
    )
    return evidence.run_by(known, r"(.*-)?postgres-operator")


def _readiness_label(evidence: Evidence) -> dict[str, str]:
    for each in evidence.resources("acid.zalan.do", "OperatorConfiguration"):
        stated = dig(each, "configuration", "kubernetes", "node_readiness_label")
        if isinstance(stated, dict):
            return {str(key): str(value) for key, value in stated.items()}
    for each in evidence.resources("", "ConfigMap"):
        stated = dig(each, "data", "node_readiness_label")
        if "postgres" in name_of(each) and isinstance(stated, str):
            pairs = (pair.partition(":") for pair in stated.split(",") if ":" in pair)
            return {key.strip(): value.strip() for key, _, value in pairs}
    return {}
