"""Describes Elastic Cloud on Kubernetes (ECK), which manages a default PodDisruptionBudget for Elasticsearch.

That budget allows one eviction while the cluster's health is green, and none otherwise. The model raises
`minAvailable` when a pod goes, and lowers it again once the pod is back and its shards have recovered.
"""

from kube_rehearsal.model import annotations
from kube_rehearsal.model.cluster import KubeObject
from kube_rehearsal.model.objects import PDB, dig, key_of, name_of, namespaced_key
from kube_rehearsal.model.operators import DrainBehaviour, OperatorBehaviour
from kube_rehearsal.operators.declaration import CustomResource, Operator
from kube_rehearsal.operators.input_objects import InputObjects, selected_labels
from kube_rehearsal.operators.models import OperatorModel

_GROUP = "elasticsearch.k8s.elastic.co"
_CLUSTER = f"{_GROUP}/cluster-name"
_RECOVERY_SECONDS = 120


class _EckModel(OperatorModel):
    conduct = "eck"
    _is_recovering = False

    def follow(self) -> None:
        if len(self.ready_pods()) <= self.budget["spec"]["minAvailable"]:
            self._is_recovering = True
            self.stop_waiting()
        elif self._is_recovering and self.waited():
            self._is_recovering = False

    def act(self) -> None:
        needed = self.budget["spec"]["minAvailable"] + self._is_recovering
        present = self.state.get(PDB, key_of(self.budget))
        if present and present["spec"].get("minAvailable") != needed:
            self.disclose("blocked evictions of Elasticsearch after each move until its shards recovered")
            self.cluster.patch(present, {"spec": {"minAvailable": needed}})


def _recognize(budget: KubeObject, pods: list[KubeObject], objects: InputObjects) -> OperatorBehaviour | None:
    cluster = selected_labels(budget).get(_CLUSTER)
    needed = budget["spec"].get("minAvailable")
    if cluster is None or name_of(budget) != f"{cluster}-es-default" or not isinstance(needed, int):
        return None
    is_user_defined = any(
        namespaced_key(each) == namespaced_key(budget, cluster)
        and dig(each, "spec", "podDisruptionBudget", "spec")
        for each in objects.resources(_GROUP, "Elasticsearch")
    )
    if is_user_defined or needed == 0 or needed < len(pods) - 1:
        return OperatorBehaviour("ECK", DrainBehaviour.NEVER)
    if needed >= len(pods):
        return OperatorBehaviour(
            "ECK",
            DrainBehaviour.NEVER,
            "ECK allows no eviction unless health is green and there are several master, data and ingest "
            "nodes, and it allowed none in the input",
            "Get the cluster green, with more than one node of each role.",
        )
    known = OperatorBehaviour(
        "ECK",
        _EckModel.conduct,
        "ECK allows no eviction until every pod is back and health is green again",
        f"Allow each drain the time that shards take to recover; {annotations.LETS_GO_SECONDS} states it.",
        _RECOVERY_SECONDS,
    )
    return objects.needing_operator(known, r"(.*-)?(elastic|eck)-operator")


OPERATOR = Operator(
    resources=[
        CustomResource(_GROUP, "Elasticsearch", runs_pods=True, plural="elasticsearches"),
        CustomResource("kibana.k8s.elastic.co", "Kibana", runs_pods=True),
    ],
    role_labels={_CLUSTER: (f"{_GROUP}/node-",)},
    recognize=_recognize,
    model=_EckModel,
)
