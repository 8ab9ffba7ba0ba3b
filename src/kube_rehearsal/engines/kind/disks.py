"""Turns any PersistentVolume into one that inside/disk.sh can mount, where the original could be."""

import copy
from collections.abc import Callable

from kube_rehearsal.model.cluster import KubeObject
from kube_rehearsal.model.objects import BETA_ZONE_LABEL, ZONE_LABEL, labels_of
from kube_rehearsal.model.placement import DISK_DRIVER, disk_options, is_disk, is_on_a_host_disk, volume_terms

_KEPT = ("accessModes", "capacity", "claimRef", "nodeAffinity", "storageClassName")
# Drivers' own labels that have the same value as the standard one.
_ZONE_KEYS = (
    ZONE_LABEL,
    BETA_ZONE_LABEL,
    "topology.cinder.csi.openstack.org/zone",
    "topology.disk.csi.azure.com/zone",
    "topology.ebs.csi.aws.com/zone",
    "topology.gke.io/zone",
)
# How the keys end that Kubernetes and the drivers for local disks name a node by.
_NODE_KEYS = ("metadata.name", "/hostname", "/node", "/nodename")
# A regional disk's label joins its zones with this.
_ZONE_SEPARATOR = "__"


def as_disk(volume: KubeObject) -> KubeObject:
    disk = copy.deepcopy(volume)
    disk["spec"] = {
        **{key: value for key, value in disk["spec"].items() if key in _KEPT},
        "flexVolume": {"driver": DISK_DRIVER, "options": disk_options(volume) or _options(volume)},
        "persistentVolumeReclaimPolicy": "Retain",
        "volumeMode": "Filesystem",
    }
    return disk


def hold_files(claim: KubeObject) -> None:
    """A FlexVolume cannot be a block device, so a claim or a template for one must ask for files."""
    if claim.get("spec", {}).get("volumeMode") == "Block":
        claim["spec"]["volumeMode"] = "Filesystem"


def is_attached_disk(volume: KubeObject) -> bool:
    """Whether a converted volume moves between nodes, and is on one at a time."""
    return disk_options(volume).get("exclusive") == "true"


def _options(volume: KubeObject) -> dict[str, str]:
    if is_on_a_host_disk(volume):
        return {"scope": "node", "hostDisk": "true"}
    if _sole_value(volume, lambda key: key.endswith(_NODE_KEYS)):
        return {"scope": "node"}
    zone = _sole_value(volume, _ZONE_KEYS.__contains__) or _labelled_zone(volume)
    scope = {"scope": "zone", "zone": zone} if zone else {"scope": "shared"}
    return {**scope, "exclusive": str(is_disk(volume)).lower()}


def _sole_value(volume: KubeObject, is_wanted: Callable[[str], bool]) -> str | None:
    """The one value that the node affinity allows for such a key, whichever of its terms a node meets."""
    allowed: set[str | None] = set()
    for term in volume_terms(volume):
        rules = [*(term.get("matchExpressions") or ()), *(term.get("matchFields") or ())]
        named = [
            value
            for rule in rules
            if rule.get("operator") == "In" and is_wanted(rule.get("key", ""))
            for value in rule.get("values") or ()
        ]
        allowed.update(named or [None])
    return allowed.pop() if len(allowed) == 1 else None


def _labelled_zone(volume: KubeObject) -> str | None:
    zone = labels_of(volume).get(ZONE_LABEL) or labels_of(volume).get(BETA_ZONE_LABEL, "")
    return None if _ZONE_SEPARATOR in zone else zone
