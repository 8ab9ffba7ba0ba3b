"""Works out which version a watched upgrade is going to, and which nodes it has yet to reach."""

from collections.abc import Iterable, Sequence

from kube_rehearsal.model.errors import InputError
from kube_rehearsal.model.events import Began, ControlPlaneNodeChanged, Described, Event, NodeChanged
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
    if it was seen to change, in a cluster that is all on one minor version.
    """
    stated = None
    of_api: list[Version] = []
    minors: set[int] = set()
    for event in history:
        if isinstance(event, Described):
            stated = parsed(event.upgrade.get("to", "")) or stated
        elif isinstance(event, ControlPlaneNodeChanged) and (own := parsed(event.version)):
            of_api.append(own)
            minors.add(own.minor)
        elif isinstance(event, NodeChanged) and is_upgradable(event) and (own := parsed(event.version)):
            minors.add(own.minor)
    if stated or not of_api:
        return stated
    return of_api[-1] if of_api[0] != of_api[-1] and len(minors) == 1 else of_api[-1].any_patch()


class NodeRoll:
    """Follows which nodes an upgrade has yet to reach. It leaves virtual ones out.

    Those are the nodes that are not on the target. If all were on it from the start, the upgrade is one of
    node images or of patch releases, and has to replace, restart or patch each of them.
    """

    def __init__(self, history: Iterable[Event] = ()) -> None:
        # The nodes that there were when the watch began, and those that there are.
        self.first: dict[str, NodeChanged] = {}
        self.nodes: dict[str, NodeChanged] = {}
        # For each of the first nodes, the event in which it went, restarted or changed its version.
        self.renewed: dict[str, NodeChanged] = {}
        self._has_begun = False
        self._first_versions: set[str] = set()
        for event in history:
            self.take(event)

    def take(self, event: Event) -> None:
        self._has_begun |= isinstance(event, Began)
        if not (isinstance(event, NodeChanged) and is_upgradable(event)):
            return
        name, first = event.node, self.first.get(event.node)
        self.nodes[name] = event
        if event.gone:
            del self.nodes[name]
        # A node that has only just registered shows no version.
        if not self._has_begun and event.version:
            self.first[name] = event
            self._first_versions.add(event.version)
        elif first and (event.gone or (event.version, event.boot_id) != (first.version, first.boot_id)):
            self.renewed.setdefault(name, event)

    def began_on(self, target: Version | None) -> bool:
        """Return whether every node was on the target when the watch began."""
        return bool(self.first) and all(is_on(each, target) for each in self._first_versions)

    def is_behind(self, node: NodeChanged, target: Version | None) -> bool:
        is_untouched = node.node in self.first and node.node not in self.renewed
        return not is_on(node.version, target) or (is_untouched and self.began_on(target))

    def behind(self, target: Version | None) -> list[str]:
        return sorted(name for name, node in self.nodes.items() if self.is_behind(node, target))
