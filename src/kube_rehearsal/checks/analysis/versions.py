"""Works out which version a watched upgrade is going to, and which nodes are on it."""

from collections.abc import Sequence

from kube_rehearsal.model.errors import InputError
from kube_rehearsal.model.events import ControlPlaneNodeChanged, Described, Event, NodeChanged
from kube_rehearsal.model.version import Version
from kube_rehearsal.providers import VIRTUAL_GROUP


def parsed(version: str) -> Version | None:
    """Parse a version, or return None if it is invalid, since a virtual node may report anything."""
    try:
        return Version.parse(version)
    except InputError:
        return None


def is_on(version: str, target: Version | None) -> bool:
    """Return whether a version such as "v1.34.2-eks-1a2b3c" is the target."""
    own = parsed(version)
    return bool(own and target and target.covers(own))


def is_upgradable(node: NodeChanged) -> bool:
    """Return whether an upgrade has to reach the node. It need not reach a virtual one, such as Fargate's."""
    return node.group != VIRTUAL_GROUP


def target_of(history: Sequence[Event]) -> Version | None:
    """Return the version that the user stated, or else the API server's last one.

    A cloud's nodes are often a patch release behind its API server. So the API server's patch counts only
    in an upgrade that changed nothing but patch releases.
    """
    stated, api = None, None
    first: dict[str, Version | None] = {}
    seen: set[Version] = set()
    has_changed = has_begun = False
    for event in history:
        if isinstance(event, Described):
            stated = parsed(event.upgrade.get("to", "")) or stated
        elif isinstance(event, ControlPlaneNodeChanged) and (own := parsed(event.version)):
            has_changed |= api is not None and own != api
            api, has_begun = own, True
            seen.add(own)
        elif isinstance(event, NodeChanged) and is_upgradable(event) and (own := parsed(event.version)):
            is_new = event.node not in first
            has_changed |= first.setdefault(event.node, own) != own or (has_begun and is_new and own == api)
            seen.add(own)
    if stated or api is None:
        return stated
    return api if has_changed and all(each.minor == api.minor for each in seen) else api.any_patch()
