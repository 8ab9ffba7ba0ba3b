"""The default budget that Elastic Cloud on Kubernetes keeps over an Elasticsearch cluster."""

from kube_rehearsal.inputs.operators.evidence import Evidence, selected_labels
from kube_rehearsal.model import annotations
from kube_rehearsal.model.cluster import KubeObject
from kube_rehearsal.model.objects import dig, name_of, namespaced_key
from kube_rehearsal.model.operators import Conduct, Operated

_RECOVERY_SECONDS = 120


def eck(budget: KubeObject, pods: list[KubeObject], evidence: Evidence) -> Operated | None:
    cluster = selected_labels(budget).get("elasticsearch.k8s.elastic.co/cluster-name")
    needed = budget["spec"].get("minAvailable")
    if cluster is None or name_of(budget) != f"{cluster}-es-default" or not isinstance(needed, int):
        return None
    is_the_users = any(
        namespaced_key(each) == namespaced_key(budget, cluster)
        and dig(each, "spec", "podDisruptionBudget", "spec")
        for each in evidence.resources("elasticsearch.k8s.elastic.co", "Elasticsearch")
    )
    if is_the_users or needed == 0 or needed < len(pods) - 1:
        return Operated("ECK", Conduct.NEVER)
    if needed >= len(pods):
        return Operated(
            "ECK",
            Conduct.NEVER,
            "ECK allows no eviction unless health is green and there are several master, data and ingest "
            "nodes, and it allowed none in the input",
            "Get the cluster green, with more than one node of each role.",
        )
    known = Operated(
        "ECK",
        Conduct.ECK,
        "ECK allows no eviction until every pod is back and health is green again",
        f"Allow each drain the time that shards take to recover; {annotations.LETS_GO_SECONDS} states it.",
        _RECOVERY_SECONDS,
    )
    return evidence.run_by(known, r"(.*-)?(elastic|eck)-operator")
