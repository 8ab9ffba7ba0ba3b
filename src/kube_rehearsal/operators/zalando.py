"""Describes Zalando's Postgres operator, whose PodDisruptionBudget never lets the primary be evicted.

The model switches over when the primary's node is cordoned, unless the operator has a `node_readiness_label`
and the node still carries it. If no replica can take over, it first recreates one, or else an only instance.

Checked against zalando/postgres-operator v1.15.1 and v2.0.1: pkg/controller/node.go, and pod.go and k8sres.go
in pkg/cluster.
"""

from collections.abc import Iterator

from kube_rehearsal.model import annotations
from kube_rehearsal.model.cluster import KubeObject
from kube_rehearsal.model.objects import HARD_AFFINITY, dig, labels_of, name_of, node_of
from kube_rehearsal.model.operators import DrainBehaviour, OperatorBehaviour, Trigger
from kube_rehearsal.model.selectors import has_labels, show_selector
from kube_rehearsal.model.workloads import workload_of
from kube_rehearsal.operators.declaration import CustomResource, Operator
from kube_rehearsal.operators.input_objects import InputObjects, would_select
from kube_rehearsal.operators.models import SWITCHOVER_SECONDS, Switchover

_GROUP, _SPILO_ROLE, _NAME = "acid.zalan.do", "spilo-role", "Zalando's Postgres operator"
_PRIMARY_ROLES = ("master", "primary")
_READINESS = "node_readiness_label"


class _ZalandoModel(Switchover):
    conduct = "zalando"

    def must_leave(self, primary: KubeObject) -> bool:
        labels, readiness = (
            labels_of(self.state.get("Node", node_of(primary)) or {}),
            self.known.facts["readiness"],
        )
        # The operator never moves a primary off a node that is labelled master=true.
        stays = labels.get("master") == "true" or (readiness and has_labels(labels, readiness))
        return super().must_leave(primary) and not stays

    def make_way(self, primary: KubeObject, replicas: list[KubeObject]) -> None:
        if len(replicas) == self.size - 1 and all(map(self.state.is_ready, [primary, *replicas])):
            self.disclose("recreated a replica, or an only instance, that was on a cordoned node")
            self.cluster.delete((replicas or [primary])[0])


def _recognize(pdb: KubeObject, pods: list[KubeObject], objects: InputObjects) -> OperatorBehaviour | None:
    labels = labels_of(pods[0])
    if not (
        _SPILO_ROLE in labels or labels.get("application") == "spilo" or objects.is_owned_by(pdb, _GROUP)
    ):
        return None
    # The setting pod_role_label may give the label another name.
    roles = {
        label: [role, "replica"]
        for label, role in labels.items()
        if role in _PRIMARY_ROLES and not would_select(pdb, pods[0], {label: "replica"})
    }
    if not roles:
        # With pdb_master_label_selector: false, the budget covers every member.
        covers_all = all(would_select(pdb, each, {}) for each in objects.peers_of(pods[0]))
        return OperatorBehaviour(_NAME, DrainBehaviour.NEVER) if covers_all else None
    readiness = _readiness_label(objects)
    resource = objects.resource(_GROUP, "postgresql", workload_of(objects.state, pods[0]).key)
    if doubt := next(_doubts(pods[0], resource, objects, is_configured=readiness is not None), None):
        return OperatorBehaviour(_NAME, DrainBehaviour.UNKNOWN, doubt)
    if readiness:
        label = show_selector({"matchLabels": readiness})
        holds = f"{_NAME} moves a primary only off a cordoned node that lacks its {_READINESS}, {label}"
        fix = (
            f"Take that label off each node before its drain, or unset {_READINESS}. If your upgrade takes "
            f"it off, annotate the budget with {annotations.LETS_GO}: switchover."
        )
    else:
        holds = (
            f"{_NAME} switches over only while it is up, a replica is ready on a node that is not cordoned, "
            "and the primary's node is not labelled master=true"
        )
        fix = "Keep the operator and the replicas ready, and leave room for a replica on another node."
    facts = {"roles": roles, "readiness": readiness or {}}
    known = OperatorBehaviour(
        _NAME, _ZalandoModel.conduct, holds, fix, SWITCHOVER_SECONDS, facts=facts, trigger=Trigger.CORDON
    )
    return objects.needing_operator(known, r"(.*-)?postgres-operator")


def _doubts(
    primary: KubeObject, resource: KubeObject | None, objects: InputObjects, *, is_configured: bool
) -> Iterator[str]:
    """Yield each reason for which the input does not show whether a cordon moves the primary."""
    settings = [each.get("configuration") for each in objects.resources(_GROUP, "OperatorConfiguration")]
    has_windows = dig(resource, "spec", "maintenanceWindows") or any(
        dig(each, "maintenance_windows") for each in settings
    )
    are_ignored = any(dig(each, "enable_maintenance_windows") is False for each in settings)
    if has_windows and not are_ignored and objects.peers_of(primary):
        yield "Outside the cluster's maintenanceWindows, the operator puts the switchover off"
    # The operator adds its readiness label to each pod's node affinity.
    own = _required_labels(dig(resource, "spec", "nodeAffinity"))
    for label in sorted(_required_labels(dig(primary, "spec", "affinity", "nodeAffinity")) - own):
        if not is_configured and "kubernetes.io/" not in label:
            yield (
                f"The pods require the node label {label}, and the input does not show whether that is the "
                f"operator's {_READINESS}"
            )


def _required_labels(affinity: object) -> set[str]:
    terms = dig(affinity, HARD_AFFINITY, "nodeSelectorTerms")
    lists = (dig(term, "matchExpressions") for term in (terms if isinstance(terms, list) else ()))
    rules = (rule for each in lists if isinstance(each, list) for rule in each)
    return {str(dig(rule, "key")) for rule in rules if dig(rule, "operator") == "In"}


def _readiness_label(objects: InputObjects) -> dict[str, str] | None:
    """Return the labels of `node_readiness_label`, or None if the input lacks the operator's settings."""
    resources = objects.resources(_GROUP, "OperatorConfiguration")
    for each in resources:
        stated = dig(each, "configuration", "kubernetes", _READINESS)
        if isinstance(stated, dict):
            return {str(key): str(value) for key, value in stated.items()}
    config_maps = [each for each in objects.resources("", "ConfigMap") if "postgres" in name_of(each)]
    for each in config_maps:
        if isinstance(stated := dig(each, "data", _READINESS), str):
            pairs = (pair.partition(":") for pair in stated.split(",") if ":" in pair)
            return {key.strip(): value.strip() for key, _, value in pairs}
    is_shown = resources or any(
        each.get("data") and name_of(each).endswith("-operator") for each in config_maps
    )
    return {} if is_shown else None


_RULES = f"spec.nodeAffinity.{HARD_AFFINITY}.nodeSelectorTerms.matchExpressions"
OPERATOR = Operator(
    name=_NAME,
    resources=[
        CustomResource(
            _GROUP,
            "postgresql",
            runs_pods=True,
            is_stopped=lambda resource: dig(resource, "spec", "numberOfInstances") == 0,
            plural="postgresqls",
            kept_fields=(
                "spec.numberOfInstances",
                "spec.maintenanceWindows",
                f"{_RULES}.key",
                f"{_RULES}.operator",
            ),
        ),
        CustomResource(
            _GROUP,
            "OperatorConfiguration",
            plural="operatorconfigurations",
            kept_fields=(
                f"configuration.kubernetes.{_READINESS}.*",
                "configuration.maintenance_windows",
                "configuration.enable_maintenance_windows",
            ),
        ),
    ],
    recognize=_recognize,
    model=_ZalandoModel,
    # The operator labels pods for this PodDisruptionBudget only while it works on them.
    idle_budget_suffixes=("-critical-op-pdb",),
)
