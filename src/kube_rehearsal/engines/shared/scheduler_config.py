"""Configures the real scheduler so that we break its ties, and it decides all else as it would by default.

Each score plugin keeps its default weight, times a large factor. An extender then gives each node a
different rank, and the highest rank counts for less than one point from any plugin.
"""

from collections.abc import Sequence

from kube_rehearsal.model.cluster import KubeObject
from kube_rehearsal.model.objects import DEFAULT_SCHEDULER
from kube_rehearsal.model.version import Version

PRIORITIZE = "prioritize"
# The scheduler multiplies an extender's score by 10, so this leaves room for 10,000 nodes.
_FACTOR = 100_000
# These come from pkg/scheduler/apis/config/v1/default_plugins.go in Kubernetes.
_WEIGHTS = {
    "TaintToleration": 3,
    "NodeAffinity": 2,
    "PodTopologySpread": 2,
    "InterPodAffinity": 2,
    "NodeResourcesFit": 1,
    "NodeResourcesBalancedAllocation": 1,
    "ImageLocality": 1,
}
_WEIGHTS_UNTIL_1_22 = {**_WEIGHTS, "TaintToleration": 1, "NodeAffinity": 1, "InterPodAffinity": 1}
_EXTENDER_TIMEOUT = "120s"


def scheduler_config(version: Version, extender_url: str, name: str = DEFAULT_SCHEDULER) -> KubeObject:
    """Returns a KubeSchedulerConfiguration, to which the engine adds how to reach the API server."""
    weights = _WEIGHTS if version.minor >= 23 else _WEIGHTS_UNTIL_1_22
    api_version = "v1" if version.minor >= 25 else "v1beta3" if version.minor >= 23 else "v1beta2"
    scoring = [{"name": plugin, "weight": weight * _FACTOR} for plugin, weight in weights.items()]
    # In a large cluster, both the search for a node and that for victims would try a random part of it.
    every_candidate = {"name": "DefaultPreemption", "args": {"minCandidateNodesPercentage": 100}}
    return {
        "apiVersion": f"kubescheduler.config.k8s.io/{api_version}",
        "kind": "KubeSchedulerConfiguration",
        "percentageOfNodesToScore": 100,
        "profiles": [
            {
                "schedulerName": name,
                "plugins": {"score": {"enabled": scoring}},
                "pluginConfig": [every_candidate],
            }
        ],
        "extenders": [
            {
                "urlPrefix": extender_url,
                "prioritizeVerb": PRIORITIZE,
                "weight": 1,
                "nodeCacheCapable": True,
                "httpTimeout": _EXTENDER_TIMEOUT,
            }
        ],
    }


def extender_scores(candidates: Sequence[str], preferred: Sequence[str]) -> list[KubeObject]:
    """Returns the extender's answer. It ranks the preferred candidates first, and the rest by name."""
    fitting = set(candidates)
    best_first = dict.fromkeys([*(each for each in preferred if each in fitting), *sorted(fitting)])
    return [{"host": name, "score": len(fitting) - place} for place, name in enumerate(best_first)]
