"""Holds the cluster's objects as the watches last showed them, with indexes by node, owner and label.

It also knows what Kubernetes does not yet: which nodes are down, and which volumes cannot be read. So a pod
counts as down at once, although its object still says Ready. Only the main thread changes the state.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping
from collections.abc import Set as AbstractSet

from kube_rehearsal.model.cluster import KubeObject
from kube_rehearsal.model.failures import Failure
from kube_rehearsal.model.objects import (
    CLAIM,
    CONTROLLERS,
    PDB,
    VOLUME,
    beside,
    claims_of,
    controller_of,
    dig,
    has_condition,
    is_built_in,
    is_healthy,
    key_of,
    labels_of,
    name_of,
    namespace_of,
    node_of,
    uid_of,
)
from kube_rehearsal.model.outcomes import Reason
from kube_rehearsal.model.selectors import Labels, has_labels, selects

# Called with the kind, the object as it was and the object as it is. One of the two may be None.
Observer = Callable[[str, KubeObject | None, KubeObject | None], None]
# An index is named by a kind, a property and its value, such as ("Pod", "node", "n1").
_Index = tuple[str, str, str]


class ClusterState:
    def __init__(self) -> None:
        self.observers: list[Observer] = []
        # How often objects of each kind have changed.
        self.changes: Counter[str] = Counter()
        # The nodes that are really down, and why each unreadable volume is so. Kubernetes may not know yet.
        self.failures: dict[str, Failure] = {}
        self.unreadable: Mapping[str, str] = {}
        # Why each machine that has booted has no ready Node, by the name that the Node would have.
        self.not_joining: dict[str, Reason] = {}
        # The name of the node that each new node was ordered to replace, by the new node's name.
        self.predecessors: dict[str, str] = {}
        # For each replicated volume, the nodes that hold a replica, whether or not they are up. For each
        # volume and node, the time at which the rebuild of that replica finishes.
        self.replica_nodes: dict[str, list[str]] = {}
        self.rebuilt_at: dict[tuple[str, str], float] = {}
        self._indexes: dict[_Index, dict[str, KubeObject]] = defaultdict(dict)
        self._sorted: dict[_Index, list[KubeObject]] = {}
        self._filed_under: dict[tuple[str, str], list[_Index]] = {}

    def put(self, kind: str, body: KubeObject) -> None:
        self._change(kind, key_of(body), body)

    def remove(self, kind: str, key: str) -> None:
        self._change(kind, key, None)

    def set_failure(self, name: str, failure: Failure | None) -> None:
        if failure:
            self.failures[name] = failure
        elif not self.failures.pop(name, None):
            return
        if node := self.get("Node", name):
            self.put("Node", node)

    def set_unreadable(self, volumes: Mapping[str, str]) -> None:
        changed = {name for name, _ in volumes.items() ^ self.unreadable.items()}
        self.unreadable = volumes
        for pod in self.all("Pod") if changed else ():
            if not changed.isdisjoint(map(name_of, self.volumes_of(pod))):
                self.put("Pod", pod)

    def get(self, kind: str, key: str) -> KubeObject | None:
        return self._indexes[kind, "all", ""].get(key)

    def all(self, kind: str) -> list[KubeObject]:
        return self._indexed(kind, "all", "")

    def all_but(self, kind: str, keys: AbstractSet[str]) -> list[KubeObject]:
        everything = self._indexes[kind, "all", ""]
        return [everything[key] for key in sorted(everything.keys() - keys)]

    def count(self, kind: str) -> int:
        return len(self._indexes[kind, "all", ""])

    def in_namespace(self, kind: str, namespace: str) -> list[KubeObject]:
        return self._indexed(kind, "namespace", namespace)

    def owned(self, kind: str, owner: KubeObject) -> list[KubeObject]:
        return self._indexed(kind, "owner", uid_of(owner))

    def pods_on(self, node: str) -> list[KubeObject]:
        """Returns the pods that are bound to this node. With an empty name, it returns the unbound pods."""
        return self._indexed("Pod", "node", node)

    def owner(self, body: KubeObject) -> KubeObject | None:
        """Returns the object's controller, or None unless that is of a built-in kind and exists."""
        reference = controller_of(body)
        if reference is None or reference["kind"] not in CONTROLLERS or not is_built_in(reference):
            return None
        return self.get(reference["kind"], beside(body, reference["name"]))

    def lineage(self, body: KubeObject) -> list[KubeObject]:
        """Returns the object and the controllers above it, topmost last: Pod, ReplicaSet, Deployment."""
        line = [body]
        while (owner := self.owner(line[-1])) is not None and all(owner is not each for each in line):
            line.append(owner)
        return line

    def is_alive(self, node: str) -> bool:
        return node not in self.failures and has_condition(self.get("Node", node) or {}, "Ready")

    def is_ready(self, pod: KubeObject) -> bool:
        return is_healthy(pod) and self.is_alive(node_of(pod)) and not self.why_unreadable(pod)

    def why_unreadable(self, pod: KubeObject) -> str:
        names = map(name_of, self.volumes_of(pod) if self.unreadable else ())
        return next((self.unreadable[name] for name in names if name in self.unreadable), "")

    def volumes_of(self, pod: KubeObject) -> list[KubeObject]:
        names = (dig(self.get(CLAIM, claim), "spec", "volumeName", default="") for claim in claims_of(pod))
        return [volume for name in names if (volume := self.get(VOLUME, name))]

    def claim_of(self, volume: KubeObject) -> KubeObject | None:
        """Returns the PersistentVolumeClaim that the volume's claimRef names.

        It is None if there is none, or if a new claim of that name is bound to another volume.
        """
        reference = dig(volume, "spec", "claimRef", default={})
        claim = self.get(CLAIM, f"{reference.get('namespace')}/{reference.get('name')}")
        return claim if dig(claim, "spec", "volumeName") in (None, "", name_of(volume)) else None

    def budgets_of(self, pod: KubeObject) -> list[KubeObject]:
        budgets = self._may_select(PDB, pod)
        return [each for each in budgets if selects(dig(each, "spec", "selector"), labels_of(pod))]

    def pods_under(self, budget: KubeObject) -> list[KubeObject]:
        selector = dig(budget, "spec", "selector")
        return [pod for pod in self._may_be_selected(PDB, budget) if selects(selector, labels_of(pod))]

    def services_of(self, pod: KubeObject) -> list[KubeObject]:
        return [each for each in self._may_select("Service", pod) if _serves(each, pod)]

    def pods_behind(self, service: KubeObject) -> list[KubeObject]:
        return [pod for pod in self._may_be_selected("Service", service) if _serves(service, pod)]

    def _may_select(self, kind: str, pod: KubeObject) -> list[KubeObject]:
        found: dict[str, KubeObject] = {}
        for label in (namespace_of(pod), *_qualified(pod, labels_of(pod))):
            found.update(self._indexes.get((kind, "selector", label), {}))
        return [found[key] for key in sorted(found)]

    def _may_be_selected(self, kind: str, body: KubeObject) -> list[KubeObject]:
        labels = _qualified(body, _demanded_labels(kind, body))
        if not labels:
            return self.in_namespace("Pod", namespace_of(body))
        rarest = min(labels, key=lambda label: len(self._indexes.get(("Pod", "label", label), ())))
        return self._indexed("Pod", "label", rarest)

    def _indexed(self, kind: str, index: str, value: str) -> list[KubeObject]:
        # Sorted, so that nothing depends on the order in which watches happened to deliver.
        wanted = (kind, index, value)
        if wanted not in self._sorted:
            self._sorted[wanted] = [body for _, body in sorted(self._indexes.get(wanted, {}).items())]
        return self._sorted[wanted].copy()

    def _change(self, kind: str, key: str, new: KubeObject | None) -> None:
        old = self.get(kind, key)
        if old is None and new is None:
            return
        if old is not None and new is not None and uid_of(old) != uid_of(new):
            self._change(kind, key, None)
            old = None
        for index in self._filed_under.pop((kind, key), ()):
            del self._indexes[index][key]
            self._sorted.pop(index, None)
        if new is not None:
            self._filed_under[kind, key] = list(_indexes_of(kind, new))
            for index in self._filed_under[kind, key]:
                self._indexes[index][key] = new
                self._sorted.pop(index, None)
        self.changes[kind] += 1
        for observer in self.observers:
            observer(kind, old, new)


def _indexes_of(kind: str, body: KubeObject) -> Iterator[_Index]:
    yield kind, "all", ""
    yield kind, "namespace", namespace_of(body)
    if owner := controller_of(body):
        yield kind, "owner", owner.get("uid", "")
    if kind == "Pod":
        yield kind, "node", node_of(body)
        yield from ((kind, "label", label) for label in _qualified(body, labels_of(body)))
    elif kind in ("Service", PDB):
        # A selected pod has every label that the selector demands, so indexing by one is enough.
        yield (
            kind,
            "selector",
            max(_qualified(body, _demanded_labels(kind, body)), default=namespace_of(body)),
        )


def _demanded_labels(kind: str, body: KubeObject) -> Labels:
    path = ("matchLabels",) if kind == PDB else ()
    labels: Labels = dig(body, "spec", "selector", *path, default={})
    return labels


def _qualified(body: KubeObject, labels: Labels) -> list[str]:
    namespace = namespace_of(body)
    return [f"{namespace} {key}={value}" for key, value in labels.items()]


def _serves(service: KubeObject, pod: KubeObject) -> bool:
    selector = dig(service, "spec", "selector")
    return bool(selector) and has_labels(labels_of(pod), selector)
