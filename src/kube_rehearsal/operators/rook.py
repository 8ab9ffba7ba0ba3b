"""Describes Rook, which runs each Ceph daemon as a Deployment and manages a PodDisruptionBudget for the OSDs.

When an OSD goes down, whether or not its node is cordoned, the model deletes that budget and creates one that
allows nothing for each other failure domain. It puts the first budget back once the OSDs are up and Ceph has
had time to heal.

Checked against rook/rook v1.20.6: osd.go and pools.go in pkg/operator/ceph/disruption/clusterdisruption, and
pkg/operator/ceph/cluster/mon/drain.go. It is assumed that pools keep three copies, that Ceph does not heal
while an OSD is down, and that Rook replaces no monitor.
"""

from collections import Counter, defaultdict
from dataclasses import replace

from kube_rehearsal.model import annotations
from kube_rehearsal.model.cluster import KubeObject
from kube_rehearsal.model.objects import dig, labels_of, name_of, namespace_of, node_of
from kube_rehearsal.model.operators import DrainBehaviour, OperatorBehaviour
from kube_rehearsal.operators.declaration import CustomResource, Operator
from kube_rehearsal.operators.input_objects import InputObjects, allows_no_eviction, would_select
from kube_rehearsal.operators.models import ClusterAccess, OperatorModel

_GROUP, _NAME = "ceph.rook.io", "Rook"
_OSD, _MONITOR = "rook-ceph-osd", "rook-ceph-mon"
_PEERS = (_OSD, _MONITOR, "rook-ceph-mgr", "rook-ceph-mds")
_PER_NODE = ("rook-ceph-crashcollector", "rook-ceph-exporter")
# The model leaves the budgets of these daemons as they are. Rook lowers the monitors' maxUnavailable by the
# number that are down, which only slows the drains of five monitors or more.
_OTHER_DAEMONS = (*_PEERS[1:], "rook-ceph-rgw")
# Where each kind of resource states the failure domains of its pools.
_POOLS = {
    "CephBlockPool": ("spec",),
    "CephFilesystem": ("spec.metadataPool", "spec.dataPools"),
    "CephObjectStore": ("spec.metadataPool", "spec.dataPool"),
}
# Ceph's types of failure domain, smallest first. Rook never chooses the largest, which is region.
_DOMAINS = ("host", "chassis", "rack", "row", "pdu", "pod", "room", "datacenter", "zone")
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
        self._blocking: list[KubeObject] = []
        self._draining: str | None = None

    def follow(self) -> None:
        for domain, pods in self._up().items():
            self._nodes[domain].update(map(node_of, pods))
            self._sizes[domain] = max(len(pods), self._sizes.get(domain, 0))

    def act(self) -> None:
        up = self._up()
        short = [domain for domain, size in self._sizes.items() if len(up[domain]) < size]
        if short:
            self.stop_waiting()
        if short and self._draining not in short:
            # A cordon only decides which of several domains with an OSD down is the one being drained.
            cordoned = [domain for domain in short if any(map(self.is_draining, self._nodes[domain]))]
            self.disclose("held the OSDs of all other failure domains until Ceph had healed from a drain")
            if self.known.facts.get("lacks_pools"):
                self.cluster.disclose(
                    "The input lacks Rook's pools, so the failure domain was taken to be host."
                )
            self._draining = min(cordoned or short)
            self._swap_for(list(map(self._blocking_budget, sorted(self._sizes.keys() - {self._draining}))))
            self.delete_budget(self.budget)
        elif not short and self._draining is not None and self.waited():
            self._draining = None
            self.ensure_budget(self.budget)
            self._swap_for([])

    def _swap_for(self, blocking: list[KubeObject]) -> None:
        for each in blocking:
            self.ensure_budget(each)
        for each in self._blocking:
            if each not in blocking:
                self.delete_budget(each)
        self._blocking = blocking

    def _up(self) -> dict[str, list[KubeObject]]:
        up = defaultdict(list)
        for pod in self.ready_pods():
            up[labels_of(pod).get(self._label, "")].append(pod)
        return up

    def _blocking_budget(self, domain: str) -> KubeObject:
        name = f"{name_of(self.budget)}-{self.known.facts['domain']}-{domain}".lower().replace("_", "-")
        noted = replace(self.known, conduct=DrainBehaviour.NEVER).as_annotation()
        selector = {"matchLabels": {self._label: domain}}
        metadata = {**self.budget["metadata"], "name": name, "annotations": noted}
        return {"metadata": metadata, "spec": {"maxUnavailable": 0, "selector": selector}}


def _annotate_daemons(objects: InputObjects) -> None:
    """Annotate Ceph's Deployments so that the daemons of each type, such as the OSDs, count as one workload.

    The monitors also get a quorum, and the OSDs a min-ready if they span three failure domains or more. Crash
    collectors and exporters are marked as per-node pods.
    """
    peers = defaultdict(list)
    places: dict[str, Counter[str]] = defaultdict(Counter)
    for deployment in objects.state.all("Deployment"):
        labels = labels_of(deployment["spec"].get("template") or {})
        if (app := labels.get("app", "")) in _PER_NODE:
            deployment["metadata"]["annotations"][annotations.PER_NODE] = app
        elif app in _PEERS and deployment["spec"].get("replicas", 1):
            name = "-".join(filter(None, (app, labels.get("rook_file_system"))))
            peers[namespace_of(deployment), name].append(deployment["metadata"]["annotations"])
            if app == _OSD:
                place = f"topology-location-{_domain(objects, namespace_of(deployment))}"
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
    if name_of(budget) != _OSD and not objects.is_owned_by(budget, _GROUP):
        return None
    daemons = {labels_of(pod).get("app") for pod in pods}
    if daemons.issubset(_OTHER_DAEMONS):
        return OperatorBehaviour(_NAME, DrainBehaviour.NEVER)
    if daemons != {_OSD} or allows_no_eviction(budget, len(pods)) or _leaves_out_an_osd(budget, objects):
        return None
    domain = _domain(objects, namespace_of(budget))
    if not all(labels_of(pod).get(f"topology-location-{domain}") for pod in pods):
        return OperatorBehaviour(_NAME, DrainBehaviour.NEVER)
    has_pools = any(objects.resources(_GROUP, kind) for kind in _POOLS)
    known = OperatorBehaviour(
        _NAME,
        _RookModel.conduct,
        f"Rook lets the OSDs of one {domain} go, and no others until those are back and Ceph has healed",
        "Let the drained OSDs come back, and allow each drain the time that Ceph takes to heal.",
        _HEALING_SECONDS,
        facts={"domain": domain, **({} if has_pools else {"lacks_pools": True})},
    )
    return objects.needing_operator(known, "rook-ceph-operator")


def _leaves_out_an_osd(budget: KubeObject, objects: InputObjects) -> bool:
    """Return whether the budget misses an OSD for another reason than its id, by which Rook omits one."""
    pods = objects.state.in_namespace("Pod", namespace_of(budget))
    osds = (pod for pod in pods if labels_of(pod).get("app") == _OSD)
    return not all(would_select(budget, pod, {"osd": None}) for pod in osds)


def _domain(objects: InputObjects, namespace: str) -> str:
    """Return the smallest `failureDomain` that a pool in the namespace states, or "host" by default."""
    stated = []
    for kind, paths in _POOLS.items():
        for each in objects.resources(_GROUP, kind):
            for path in paths if (namespace_of(each) or "default") == namespace else ():
                pools = dig(each, *path.split("."))
                stated += [dig(it, "failureDomain") for it in (pools if isinstance(pools, list) else [pools])]
    return next((each for each in _DOMAINS if each in stated), "host")


OPERATOR = Operator(
    name=_NAME,
    resources=[
        CustomResource(_GROUP, "CephCluster", runs_pods=True, plural="cephclusters"),
        CustomResource(_GROUP, "CephNFS", plural="cephnfses"),
        CustomResource(_GROUP, "CephRBDMirror", plural="cephrbdmirrors"),
        CustomResource(_GROUP, "CephFilesystemMirror", plural="cephfilesystemmirrors"),
        *(
            CustomResource(
                _GROUP,
                kind,
                plural=f"{kind.lower()}s",
                kept_fields=tuple(f"{path}.failureDomain" for path in paths),
            )
            for kind, paths in _POOLS.items()
        ),
    ],
    annotate=_annotate_daemons,
    member_labels=("ceph_daemon_id", "mon"),
    recognize=_recognize,
    model=_RookModel,
)
