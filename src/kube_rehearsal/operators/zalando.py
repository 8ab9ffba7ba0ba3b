"""Describes Zalando's Postgres operator, whose PodDisruptionBudget never lets the primary be evicted.

The model switches over when the primary's node is cordoned and lacks the operator's `node_readiness_label`.
If no replica can take over, it first recreates one.
"""

from kube_rehearsal.model import annotations
from kube_rehearsal.model.cluster import KubeObject
from kube_rehearsal.model.objects import dig, labels_of, name_of, node_of
from kube_rehearsal.model.operators import OperatorBehaviour
from kube_rehearsal.model.selectors import has_labels
from kube_rehearsal.operators.declaration import CustomResource, Operator
from kube_rehearsal.operators.input_objects import InputObjects, selected_labels
from kube_rehearsal.operators.models import SWITCHOVER_SECONDS, Switchover

_GROUP, _SPILO_ROLE = "acid.zalan.do", "spilo-role"


class _ZalandoModel(Switchover):
    conduct = "zalando"

    def must_leave(self, primary: KubeObject) -> bool:
        # With no node_readiness_label configured, every node counts as having it, so the primary stays.
        labels = labels_of(self.state.get("Node", node_of(primary)) or {})
        return super().must_leave(primary) and not has_labels(labels, self.known.facts["readiness"])

    def make_way(self, primary: KubeObject, replicas: list[KubeObject]) -> None:
        if len(replicas) == self.size - 1 and all(map(self.state.is_ready, [primary, *replicas])):
            self.disclose("recreated a replica, or an only instance, that was on a cordoned node")
            self.cluster.delete((replicas or [primary])[0])


def _recognize(pdb: KubeObject, pods: list[KubeObject], objects: InputObjects) -> OperatorBehaviour | None:
    role = selected_labels(pdb).get(_SPILO_ROLE)
    if role not in ("master", "primary"):
        return None
    readiness = _readiness_label(objects)
    lacking = "its node_readiness_label" + ("" if readiness else ", and the input shows no such setting")
    known = OperatorBehaviour(
        "Zalando's Postgres operator",
        _ZalandoModel.conduct,
        f"Zalando's Postgres operator moves a primary only off a cordoned node that lacks {lacking}",
        "Set node_readiness_label, and take that label off each node before its drain. If your upgrade does "
        f"so, annotate the budget with {annotations.LETS_GO}: switchover.",
        SWITCHOVER_SECONDS,
        facts={"roles": {_SPILO_ROLE: [role, "replica"]}, "readiness": readiness},
    )
    return objects.needing_operator(known, r"(.*-)?postgres-operator")


def _readiness_label(objects: InputObjects) -> dict[str, str]:
    for each in objects.resources(_GROUP, "OperatorConfiguration"):
        stated = dig(each, "configuration", "kubernetes", "node_readiness_label")
        if isinstance(stated, dict):
            return {str(key): str(value) for key, value in stated.items()}
    for each in objects.resources("", "ConfigMap"):
        stated = dig(each, "data", "node_readiness_label")
        if "postgres" in name_of(each) and isinstance(stated, str):
            pairs = (pair.partition(":") for pair in stated.split(",") if ":" in pair)
            return {key.strip(): value.strip() for key, _, value in pairs}
    return {}


OPERATOR = Operator(
    resources=[
        CustomResource(_GROUP, "postgresql", runs_pods=True),
        CustomResource(
            _GROUP,
            "OperatorConfiguration",
            plural="operatorconfigurations",
            kept_fields=("configuration.kubernetes.node_readiness_label.*",),
        ),
    ],
    recognize=_recognize,
    model=_ZalandoModel,
    # The operator labels pods for this PodDisruptionBudget only while it works on them.
    idle_budget_suffixes=("-critical-op-pdb",),
)
