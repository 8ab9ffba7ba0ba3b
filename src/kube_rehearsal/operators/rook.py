"""Describes Rook, which runs each Ceph daemon as a Deployment and manages a PodDisruptionBudget for the OSDs.

When a drain takes an OSD down, the model deletes that budget and creates one that allows nothing for each
other failure domain. It puts the first budget back once the OSDs are up and Ceph has had time to heal.
"""

from collections import Counter, defaultdict
from dataclasses import replace

from kube_rehearsal.model import annotations
from kube_rehearsal.model.cluster import KubeObject
from kube_rehearsal.model.objects import dig, labels_of, name_of, namespace_of, node_of
from kube_rehearsal.model.operators import DrainBehaviour, OperatorBehaviour
from kube_rehearsal.operators.declaration import CustomResource, Operator
from kube_rehearsal.operators.input_objects import InputObjects, selected_labels
from kube_rehearsal.operators.models import ClusterAccess, OperatorModel

_OSD, _MONITOR = "rook-ceph-osd", "rook-ceph-mon"
_PEERS = (_OSD, _MONITOR, "rook-ceph-mgr", "rook-ceph-mds")
_PER_NODE = ("rook-ceph-crashcollector", "rook-ceph-exporter")
# Ceph's types of failure domain, smallest first.
_DOMAINS = ("host", "chassis", "rack", "row", "pdu", "pod", "room", "datacenter", "zone", "region")
_HEALING_SECONDS = 60
_COPIES = 3


class _RookModel(OperatorModel):
    """Swaps Rook's PodDisruptionBudgets so that only one failure domain's OSDs can be evicted at a time.

    `known.facts["domain"]` is the type of failure domain, such as host or zone.
    """

    conduct = "rook"

    def __init__(self, cluster: ClusterAccess, budget: KubeObject, known: OperatorBehaviour) -> None:
        super().__init__(cluster, budget, known)
        self._label = f"topology-location-{known.facts['domain']}"
        # For each failure domain: its nodes, and the most OSDs that it has had up.
        self._nodes: dict[str, set[str]] = defaultdict(set)
        self._sizes: dict[str, int] = {}
        # The PodDisruptionBudgets that replace the default one while a failure domain is drained.
        self._blocking: list[KubeObject] | None = None

    def follow(self) -> None:
        for domain, pods in self._up().items():
            self._nodes[domain].update(map(node_of, pods))
            self._sizes[domain] = max(len(pods), self._sizes.get(domain, 0))

    def act(self) -> None:
        up = self._up()
        short = [domain for domain, size in self._sizes.items() if len(up[domain]) < size]
        drained = [domain for domain in short if any(map(self.is_draining, self._nodes[domain]))]
        if short:
            self.stop_waiting()
        if drained and self._blocking is None:
            self.disclose("held the OSDs of all other failure domains until Ceph had healed from a drain")
            self._blocking = list(map(self._blocking_budget, sorted(self._sizes.keys() - {drained[0]})))
            for each in self._blocking:
                self.ensure_budget(each)
            self.delete_budget(self.budget)
        elif not short and self._blocking is not None and self.waited():
            self.ensure_budget(self.budget)
            for each in self._blocking:
                self.delete_budget(each)
            self._blocking = None

    def _up(self) -> dict[str, list[KubeObject]]:
        up = defaultdict(list)
        for pod in self.ready_pods():
            up[labels_of(pod).get(self._label, "")].append(pod)
        return up

    def _blocking_budget(self, domain: str) -> KubeObject:
        name = f"{name_of(self.budget)}-{self.known.facts['domain']}-{domain}".lower().replace("_", "-")
        noted = replace(self.known, conduct=DrainBehaviour.NEVER).as_annotation()
        selector = {"matchLabels": {**selected_labels(self.budget), self._label: domain}}
        metadata = {**self.budget["metadata"], "name": name, "annotations": noted}
        return {"metadata": metadata, "spec": {"maxUnavailable": 0, "selector": selector}}


def _annotate_daemons(objects: InputObjects) -> None:
    """Annotate Ceph's Deployments so that the daemons of each type, such as the OSDs, count as one workload.

    The monitors also get a quorum, and the OSDs a min-ready if they span three failure domains or more. Crash
    collectors and exporters are marked as per-node pods.
    """
    peers = defaultdict(list)
    places: dict[str, Counter[str]] = defaultdict(Counter)
    place = f"topology-location-{_domain(objects)}"
    for deployment in objects.state.all("Deployment"):
        labels = labels_of(deployment["spec"].get("template") or {})
        if (app := labels.get("app", "")) in _PER_NODE:
            deployment["metadata"]["annotations"][annotations.PER_NODE] = app
        elif app in _PEERS and deployment["spec"].get("replicas", 1):
            name = "-".join(filter(None, (app, labels.get("rook_file_system"))))
            peers[namespace_of(deployment), name].append(deployment["metadata"]["annotations"])
            if app == _OSD:
                places[namespace_of(deployment)][labels.get(place, "")] += 1
    for (namespace, name), members in peers.items():
        domains = places[namespace]
        for noted in members:
            noted[annotations.PEERS] = name
            if name == _MONITOR and len(members) > 1:
                noted.setdefault(annotations.QUORUM, str(len(members) // 2 + 1))
            elif name == _OSD and len(domains) >= _COPIES and "" not in domains:
                # With two domains out, some data has one copy left, and Ceph stops serving it.
                noted.setdefault(annotations.MIN_READY, str(len(members) - max(domains.values())))


def _recognize(budget: KubeObject, pods: list[KubeObject], objects: InputObjects) -> OperatorBehaviour | None:
    if name_of(budget) != _OSD or selected_labels(budget).get("app") != _OSD:
        return None
    domain = _domain(objects)
    if not all(labels_of(pod).get(f"topology-location-{domain}") for pod in pods):
        return OperatorBehaviour("Rook", DrainBehaviour.NEVER)
    known = OperatorBehaviour(
        "Rook",
        _RookModel.conduct,
        f"Rook lets the OSDs of one {domain} go, and no others until those are back and Ceph has healed",
        "Let the drained OSDs come back, and allow each drain the time that Ceph takes to heal.",
        _HEALING_SECONDS,
        facts={"domain": domain},
    )
    return objects.needing_operator(known, "rook-ceph-operator")


def _domain(objects: InputObjects) -> str:
    """Return the smallest `failureDomain` of any CephBlockPool, such as "rack", or "host" by default."""
    pools = objects.resources("ceph.rook.io", "CephBlockPool")
    stated = [dig(each, "spec", "failureDomain", default="host") for each in pools]
    return next((each for each in _DOMAINS if each in stated), "host")


OPERATOR = Operator(
    resources=[
        CustomResource("ceph.rook.io", "CephCluster", runs_pods=True),
        CustomResource(
            "ceph.rook.io", "CephBlockPool", plural="cephblockpools", kept_fields=("spec.failureDomain",)
        ),
    ],
    annotate=_annotate_daemons,
    member_labels=("ceph_daemon_id", "mon"),
    recognize=_recognize,
    model=_RookModel,
)
