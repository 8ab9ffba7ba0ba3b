"""Holds a live cluster's objects, and says in which order whole lists of them go into that state."""

from collections.abc import Callable, Iterable, Mapping, Sequence

from kube_rehearsal.kube.informer_cache import WATCHED
from kube_rehearsal.model.cluster import KubeObject
from kube_rehearsal.model.objects import (
    KINDS,
    VOLUME,
    api_group,
    condition_of,
    is_controlled_by,
    is_cordoned_or_disrupted,
    key_of,
    kubelet_version_of,
    name_of,
    uid_of,
)
from kube_rehearsal.model.state import ClusterState
from kube_rehearsal.model.volumes import lives_on

# Owners and nodes come before pods, so that each pod's workload and node are known when it arrives.
_KINDS = ("Namespace", *WATCHED, "VolumeAttachment")
_Lists = Mapping[str, Sequence[KubeObject]]
_Change = Callable[[KubeObject], None]


class LiveState(ClusterState):
    def is_alive(self, node: str) -> bool:
        return _reports(self.get("Node", node) or {})


def _reports(node: KubeObject) -> bool:
    """A kubelet that says it is not ready, as it does when it restarts, still reports its pods truly."""
    return condition_of(node, "Ready").get("status") in ("True", "False")


def in_order(objects: Iterable[KubeObject]) -> list[KubeObject]:
    """Picks the objects of the watched kinds. An operator's resource may be called Node or Job too."""

    def is_watched(body: KubeObject) -> bool:
        known = KINDS.get(body["kind"])
        return body["kind"] in _KINDS and (
            not known or api_group(body) == known.api_version.rpartition("/")[0]
        )

    return sorted(filter(is_watched, objects), key=lambda each: _KINDS.index(each["kind"]))


def drained_meanwhile(state: ClusterState, listed: _Lists) -> set[str]:
    """Returns the nodes that new lists show to be cordoned, upgraded, replaced or removed."""
    in_service = {
        (uid_of(each), kubelet_version_of(each))
        for each in listed.get("Node", ())
        if not is_cordoned_or_disrupted(each)
    }
    known = state.all("Node") if "Node" in listed else ()
    return {name_of(each) for each in known if (uid_of(each), kubelet_version_of(each)) not in in_service}


def volumes_left_behind(state: ClusterState, listed: _Lists) -> list[tuple[KubeObject, str]]:
    """Returns each claimed volume on the disks of a node that new lists lack, with that node's name."""
    if "Node" not in listed:
        return []
    present = set(map(uid_of, listed["Node"]))
    gone = [each for each in state.all("Node") if uid_of(each) not in present]
    claims = ((volume, state.claim_of(volume)) for volume in state.all(VOLUME))
    # A generic ephemeral volume is meant to go with its pod.
    claimed = (volume for volume, claim in claims if claim and not is_controlled_by(claim, "Pod"))
    return [(volume, name_of(node)) for volume in claimed for node in gone if lives_on(volume, node)]


def catch_up(state: ClusterState, listed: _Lists, put: _Change, remove: _Change) -> None:
    """Brings the state up to new lists, in an order that shows no outage which may not have been.

    Ready pods come before those that are not, and all of them before any pod or node is lost.
    """
    fresh = {(kind, key_of(each)): each for kind, bodies in listed.items() for each in bodies}
    gone = [each for kind in listed for each in state.all(kind) if (kind, key_of(each)) not in fresh]
    bodies = in_order(fresh.values())

    def is_silent(body: KubeObject) -> bool:
        return body["kind"] == "Node" and not _reports(body)

    def rank(pod: KubeObject) -> tuple[bool, bool]:
        known = state.get("Pod", key_of(pod))
        return not state.is_ready(pod), known is not None and uid_of(known) != uid_of(pod)

    for body in (each for each in bodies if each["kind"] != "Pod" and not is_silent(each)):
        put(body)
    for body in (each for each in gone if each["kind"] not in ("Pod", "Node")):
        remove(body)
    for body in (*sorted((it for it in bodies if it["kind"] == "Pod"), key=rank), *filter(is_silent, bodies)):
        put(body)
    for body in (each for kind in ("Pod", "Node") for each in gone if each["kind"] == kind):
        remove(body)
