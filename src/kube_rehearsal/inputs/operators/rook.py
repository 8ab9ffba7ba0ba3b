"""Rook's budget over its OSDs, and its daemons, each of which is a Deployment of its own."""

from collections import Counter, defaultdict

from kube_rehearsal.inputs.operators.evidence import Evidence, selected_labels
from kube_rehearsal.model import annotations
from kube_rehearsal.model.cluster import KubeObject
from kube_rehearsal.model.objects import dig, labels_of, name_of, namespace_of
from kube_rehearsal.model.operators import Conduct, Operated

_OSD, _MONITOR = "rook-ceph-osd", "rook-ceph-mon"
_PEERS = (_OSD, _MONITOR, "rook-ceph-mgr", "rook-ceph-mds")
_PER_NODE = ("rook-ceph-crashcollector", "rook-ceph-exporter")
# Smallest first.
_DOMAINS = ("host", "chassis", "rack", "row", "pdu", "pod", "room", "datacenter", "zone", "region")
_HEALING_SECONDS = 60
_COPIES = 3


def mark_daemons(evidence: Evidence) -> None:
    peers = defaultdict(list)
    places: dict[str, Counter[str]] = defaultdict(Counter)
    place = f"topology-location-{_domain(evidence)}"
    for deployment in evidence.state.all("Deployment"):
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


def rook(budget: KubeObject, pods: list[KubeObject], evidence: Evidence) -> Operated | None:
    if name_of(budget) != _OSD or selected_labels(budget).get("app") != _OSD:
        return None
    domain = _domain(evidence)
    if not all(labels_of(pod).get(f"topology-location-{domain}") for pod in pods):
        return Operated("Rook", Conduct.NEVER)
    known = Operated(
        "Rook",
        Conduct.ROOK,
        f"Rook lets the OSDs of one {domain} go, and no others until those are back and Ceph has healed",
        "Let the drained OSDs come back, and allow each drain the time that Ceph takes to heal.",
        _HEALING_SECONDS,
        facts={"domain": domain},
    )
    return evidence.run_by(known, "rook-ceph-operator")


def _domain(evidence: Evidence) -> str:
    pools = evidence.resources("ceph.rook.io", "CephBlockPool")
    stated = [dig(each, "spec", "failureDomain", default="host") for each in pools]
    return next((each for each in _DOMAINS if each in stated), "host")
