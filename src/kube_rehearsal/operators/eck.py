"""Describes Elastic Cloud on Kubernetes (ECK), which manages PodDisruptionBudgets for Elasticsearch.

There is one budget for the whole cluster or, from 3.2 with an enterprise licence, one for each role. The
first, and that of the data nodes, allow one eviction while the cluster's health is green, and none otherwise.
The model tightens such a budget when a pod goes, and loosens it once the pod's shards have recovered.

Checked against elastic/cloud-on-k8s v3.5.0: reconcile_default.go and reconcile_with_roles.go in
pkg/controller/elasticsearch/pdb. It is assumed that health is yellow, and never red, while a pod is away.
"""

from kube_rehearsal.model import annotations
from kube_rehearsal.model.cluster import KubeObject
from kube_rehearsal.model.objects import (
    PDB,
    dig,
    is_active,
    key_of,
    labels_of,
    name_of,
    namespace_of,
    namespaced_key,
)
from kube_rehearsal.model.operators import DrainBehaviour, OperatorBehaviour
from kube_rehearsal.operators.declaration import CustomResource, Operator
from kube_rehearsal.operators.input_objects import InputObjects, allows_no_eviction
from kube_rehearsal.operators.models import OperatorModel

_GROUP, _NAME = "elasticsearch.k8s.elastic.co", "ECK"
_CLUSTER = f"{_GROUP}/cluster-name"
# The frozen tier is not among these, as its pods may go while health is yellow.
_DATA_ROLES = [f"{_GROUP}/node-data{tier}" for tier in ("", "_content", "_hot", "_warm", "_cold")]
_RECOVERY_SECONDS = 120


class _EckModel(OperatorModel):
    """`known.facts["size"]` is the number of pods that the budget should have."""

    conduct = "eck"
    _is_recovering = False

    def follow(self) -> None:
        if len(self.ready_pods()) < self.known.facts["size"]:
            self._is_recovering = True
            self.stop_waiting()
        elif self._is_recovering and self.waited():
            self._is_recovering = False

    def act(self) -> None:
        allowed = 0 if self._is_recovering else 1
        if "minAvailable" in self.budget["spec"]:
            rule = {"minAvailable": self.known.facts["size"] - allowed}
        else:
            rule = {"maxUnavailable": allowed}
        present = self.state.get(PDB, key_of(self.budget))
        if present and not rule.items() <= present["spec"].items():
            self.disclose("blocked evictions of Elasticsearch after each move until its shards recovered")
            self.cluster.patch(present, {"spec": rule})


def _recognize(budget: KubeObject, pods: list[KubeObject], objects: InputObjects) -> OperatorBehaviour | None:
    cluster = labels_of(pods[0]).get(_CLUSTER)
    default_name = f"{cluster}-es-default"
    if not cluster or not (objects.is_owned_by(budget, _GROUP) or name_of(budget).startswith(default_name)):
        return None
    resource = objects.resource(_GROUP, "Elasticsearch", namespaced_key(budget, cluster))
    neighbours = filter(is_active, objects.state.in_namespace("Pod", namespace_of(budget)))
    members = sum(labels_of(pod).get(_CLUSTER) == cluster for pod in neighbours)
    unchanging = OperatorBehaviour(_NAME, DrainBehaviour.NEVER)
    if dig(resource, "spec", "podDisruptionBudget", "spec"):
        return unchanging
    needed, allowed = map(budget["spec"].get, ("minAvailable", "maxUnavailable"))
    is_for_all = isinstance(needed, int) and needed >= len(pods) - 1 and len(pods) == members
    is_for_a_role = allowed in (0, 1) and name_of(budget) != default_name
    if not is_for_all and not is_for_a_role:
        # The spec of the default budget may be the user's own, in a resource that the input lacks.
        return unchanging if resource is None and name_of(budget) == default_name else None
    if allows_no_eviction(budget, len(pods)):
        several = " and there are several master, data and ingest nodes" if is_for_all else ""
        return OperatorBehaviour(
            _NAME,
            DrainBehaviour.NEVER,
            f"ECK allows no eviction unless health is green{several}, and it allowed none in the input",
            f"Get the cluster green{', with more than one node of each role' if is_for_all else ''}.",
        )
    has_data = any(labels_of(pod).get(role) == "true" for pod in pods for role in _DATA_ROLES)
    if members == 1 or not (is_for_all or has_data):
        return unchanging
    known = OperatorBehaviour(
        _NAME,
        _EckModel.conduct,
        "ECK allows no eviction until every pod is back and health is green again",
        f"Allow each drain the time that shards take to recover; {annotations.LETS_GO_SECONDS} states it.",
        _RECOVERY_SECONDS,
        facts={"size": len(pods)},
    )
    return objects.needing_operator(known, r"(.*-)?(elastic|eck)-operator")


OPERATOR = Operator(
    name=_NAME,
    resources=[
        CustomResource(_GROUP, "Elasticsearch", runs_pods=True, plural="elasticsearches"),
        CustomResource("kibana.k8s.elastic.co", "Kibana", runs_pods=True, plural="kibanas"),
    ],
    role_labels={_CLUSTER: (f"{_GROUP}/node-",)},
    recognize=_recognize,
    model=_EckModel,
)
