"""Describes Zalando's Postgres operator, whose PodDisruptionBudget never lets the primary be evicted.

The model switches over when the primary's node is cordoned, unless the operator has a `node_readiness_label`
and the node still carries it. If no replica can take over, it first recreates one, or else an only instance.
It tries once for each cordon and each start of the operator, and gives up if no replica is running then.

Checked against zalando/postgres-operator v1.15.1 and v2.0.1: pkg/controller/node.go, and pod.go and k8sres.go
in pkg/cluster.
"""

import re
from collections.abc import Iterator

from kube_rehearsal.model import annotations
from kube_rehearsal.model.cluster import KubeObject
from kube_rehearsal.model.objects import HARD_AFFINITY, dig, key_of, labels_of, name_of, node_of, uid_of
from kube_rehearsal.model.operators import DrainBehaviour, OperatorBehaviour, Trigger
from kube_rehearsal.model.selectors import has_labels, show_selector
from kube_rehearsal.model.workloads import workload_of
from kube_rehearsal.operators.declaration import CustomResource, Operator
from kube_rehearsal.operators.input_objects import InputObjects, would_select
from kube_rehearsal.operators.models import SWITCHOVER_SECONDS, ClusterAccess, Switchover

_GROUP, _SPILO_ROLE, _NAME = "acid.zalan.do", "spilo-role", "Zalando's Postgres operator"
_PRIMARY_ROLES = ("master", "primary")
_READINESS = "node_readiness_label"
# The default of patroni_api_check_timeout, for which the operator waits for a running replica.
_CHECK_SECONDS = 5
# These say what a node is or where it is, so none of them can serve as a readiness label.
_WELL_KNOWN_LABELS = re.compile(
    r"(beta\.)?kubernetes\.io/(hostname|os|arch)|(beta|node)\.kubernetes\.io/instance-type"
    r"|(topology|failure-domain\.beta)\.kubernetes\.io/(zone|region)"
)


class _ZalandoModel(Switchover):
    conduct = "zalando"

    def __init__(self, cluster: ClusterAccess, budget: KubeObject, known: OperatorBehaviour) -> None:
        super().__init__(cluster, budget, known)
        # The cordoned node and the uid of the operator's pod, for each attempt since the cordon.
        self._attempts: set[tuple[str, str]] = set()
        self._gives_up_at = 0.0
        self._has_candidate = False
        # The name of the pod that the present attempt has recreated.
        self._recreated = ""

    def must_leave(self, primary: KubeObject) -> bool:
        node, readiness = node_of(primary), self.known.facts["readiness"]
        labels = labels_of(self.state.get("Node", node) or {})
        # The operator never moves a primary off a node that is labelled master=true.
        stays = labels.get("master") == "true" or (readiness and has_labels(labels, readiness))
        if stays or not super().must_leave(primary):
            self._attempts.clear()
            self.explain(self.known.holds, self.known.fix)
            return False
        if attempts := {(node, uid) for uid in self._operator_pods()} - self._attempts:
            self._attempts |= attempts
            self._gives_up_at = self.cluster.revisit_after(_CHECK_SECONDS, key_of(self.budget)).due
            self._has_candidate, self._recreated = False, ""
        if not self._has_candidate and self.cluster.clock.now <= self._gives_up_at:
            ready = (pod for pod in self.members() if pod is not primary and self.state.is_ready(pod))
            self._has_candidate = self.size == 1 or any(ready)
        if self._has_candidate:
            self.explain(self.known.holds, self.known.fix)
        else:
            self.explain(
                f"{_NAME} tries to switch over only once, and no replica was ready when {node} was cordoned",
                "Wait until the replicas are ready before each cordon, or uncordon the node and cordon it "
                "again.",
            )
        return self._has_candidate

    def make_way(self, primary: KubeObject, replicas: list[KubeObject]) -> None:
        ready = list(filter(self.state.is_ready, [primary] if self.size == 1 else replicas))
        # The operator waits for the pod that it has recreated, and leaves the others alone.
        if chosen := next((pod for pod in ready if self._recreated in ("", name_of(pod))), None):
            self.disclose("recreated a replica, or an only instance, that was on a cordoned node")
            self._recreated = name_of(chosen)
            self.cluster.delete(chosen)

    def _operator_pods(self) -> list[str]:
        """Return the uids of the operator's ready pods, or one empty uid if the input lacks the operator."""
        keys = {key for workloads in self.known.needs for key in workloads}
        pods = (pod for key in keys for pod in self.state.in_namespace("Pod", key.partition("/")[0]))
        ready = filter(self.state.is_ready, pods)
        return [uid_of(pod) for pod in ready if workload_of(self.state, pod).key in keys] or [""]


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
    settings += [each.get("data") for each in _config_maps(objects)]
    has_windows = dig(resource, "spec", "maintenanceWindows") or any(
        dig(each, "maintenance_windows") for each in settings
    )
    are_ignored = any(dig(each, "enable_maintenance_windows") in (False, "false") for each in settings)
    if has_windows and not are_ignored and objects.peers_of(primary):
        yield "Outside the cluster's maintenanceWindows, the operator puts the switchover off"
    # The operator adds its readiness label to each pod's node affinity.
    own = _required_labels(dig(resource, "spec", "nodeAffinity"))
    for label in sorted(_required_labels(dig(primary, "spec", "affinity", "nodeAffinity")) - own):
        if not is_configured and not _WELL_KNOWN_LABELS.fullmatch(label):
            yield (
                f"The pods require the node label {label}, and the input does not show whether that is the "
                f"operator's {_READINESS}"
            )


def _required_labels(affinity: object) -> set[str]:
    terms = dig(affinity, HARD_AFFINITY, "nodeSelectorTerms")
    lists = (dig(term, "matchExpressions") for term in (terms if isinstance(terms, list) else ()))
    rules = (rule for each in lists if isinstance(each, list) for rule in each)
    return {str(dig(rule, "key")) for rule in rules if dig(rule, "operator") == "In"}


def _config_maps(objects: InputObjects) -> list[KubeObject]:
    return [each for each in objects.resources("", "ConfigMap") if "postgres" in name_of(each)]


def _readiness_label(objects: InputObjects) -> dict[str, str] | None:
    """Return the labels of `node_readiness_label`, or None if the input lacks the operator's settings."""
    resources = objects.resources(_GROUP, "OperatorConfiguration")
    for each in resources:
        stated = dig(each, "configuration", "kubernetes", _READINESS)
        if isinstance(stated, dict):
            return {str(key): str(value) for key, value in stated.items()}
    config_maps = _config_maps(objects)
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
