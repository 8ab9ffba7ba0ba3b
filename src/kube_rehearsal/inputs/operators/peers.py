"""Stores whose operator splits like members over several controllers, such as one for each zone."""

from collections import defaultdict
from collections.abc import Mapping
from itertools import takewhile

from kube_rehearsal.model import annotations
from kube_rehearsal.model.cluster import KubeObject
from kube_rehearsal.model.objects import controller_of, dig, labels_of, name_of, namespace_of
from kube_rehearsal.model.state import ClusterState

# The label that names the store, and how those begin that tell a member's roles.
_STORES = {
    "elasticsearch.k8s.elastic.co/cluster-name": ("elasticsearch.k8s.elastic.co/node-",),
    "strimzi.io/cluster": ("strimzi.io/name", "strimzi.io/broker-role", "strimzi.io/controller-role"),
    "postgres-operator.crunchydata.com/cluster": (
        "postgres-operator.crunchydata.com/data",
        "postgres-operator.crunchydata.com/pgbackrest",
    ),
}

# The namespace, the store's name and the roles.
_Sort = tuple[str, str, tuple[tuple[str, str], ...]]


def mark_peers(state: ClusterState) -> None:
    alike: dict[_Sort, list[KubeObject]] = defaultdict(list)
    sets = [each for each in state.all("StatefulSet") if each["spec"].get("replicas", 1)]
    pods = [each for each in state.all("Pod") if dig(controller_of(each), "kind") == "StrimziPodSet"]
    for body in (*sets, *pods):
        labels = labels_of(body["spec"].get("template") or body)
        for key in _STORES.keys() & labels.keys():
            alike[namespace_of(body), labels[key], _roles(labels, _STORES[key])].append(body)
    taken = set()
    for (namespace, store, _), members in alike.items():
        names = sorted(set(map(_set_of, members)))
        if len(names) > 1:
            shared = _common_beginning(names)
            shared = names[0] if not shared or (namespace, shared) in taken else shared
            taken.add((namespace, shared))
            for each in members:
                each["metadata"]["annotations"] |= {annotations.PEERS: shared, annotations.TOP_OWNER: store}


def _roles(labels: Mapping[str, str], beginnings: tuple[str, ...]) -> tuple[tuple[str, str], ...]:
    return tuple(sorted(each for each in labels.items() if each[0].startswith(beginnings)))


def _common_beginning(names: list[str]) -> str:
    columns = zip(*(name.split("-") for name in names), strict=False)
    return "-".join(words[0] for words in takewhile(lambda words: len(set(words)) == 1, columns))


def _set_of(body: KubeObject) -> str:
    return str(dig(controller_of(body), "name")) if body["kind"] == "Pod" else name_of(body)
