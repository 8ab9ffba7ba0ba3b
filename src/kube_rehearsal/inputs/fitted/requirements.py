"""Works out what the workloads in manifests require of the nodes that are to run them.

That is their requests, host ports and anti-affinity, and the node labels that their selectors, affinities,
RuntimeClasses and volumes ask for.
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import islice, product
from typing import Any

from kube_rehearsal.inputs.prepare.validation import is_validated
from kube_rehearsal.model.cluster import KubeObject, Manifest
from kube_rehearsal.model.objects import (
    CONTROLLERS,
    HARD_AFFINITY,
    HOSTNAME_LABEL,
    dig,
    is_finished,
    pod_spec_of,
    uid_of,
)
from kube_rehearsal.model.quantities import pod_requests, quantity
from kube_rehearsal.model.selectors import Labels, Rule, selects
from kube_rehearsal.model.volumes import volume_terms

_WORKLOAD_KINDS = ("Pod", *CONTROLLERS)
_MAX_ALTERNATIVES = 64


NAME_FIELD = "metadata.name"

# A node selector term: expressions that must all hold.
Term = tuple[Rule, ...]


@dataclass(frozen=True, eq=False)
class PodRequirements:
    """What the pods of one workload require of their nodes."""

    namespace: str
    labels: Labels
    # This is 1 for a DaemonSet.
    replicas: int
    on_every_node: bool
    requests: Mapping[str, float]
    # A node must meet one of these.
    terms: tuple[Term, ...]
    anti_affinity: tuple[Rule, ...]
    host_ports: frozenset[tuple[int, str]]
    # The labels that a node must have for the pods' affinity and spread to be met.
    topology_keys: frozenset[str]
    # Whether a pod keeps a volume, and so can only move within its zone.
    has_claim: bool

    def avoids(self, other: "PodRequirements", topology_key: str) -> bool:
        """Return whether a required anti-affinity on that topology key selects the other workload's pods."""
        return any(
            term["topologyKey"] == topology_key
            and (
                "namespaceSelector" in term or other.namespace in (term.get("namespaces") or [self.namespace])
            )
            and selects(term.get("labelSelector"), other.labels)
            for term in self.anti_affinity
        )

    def cannot_share_a_node_with(self, other: "PodRequirements") -> bool:
        clash = not self.host_ports.isdisjoint(other.host_ports)
        return clash or self.avoids(other, HOSTNAME_LABEL) or other.avoids(self, HOSTNAME_LABEL)


def find_requirements(manifests: Sequence[Manifest]) -> list[PodRequirements]:
    index = _ObjectIndex(manifests)
    return [
        _requirements_of(body, index)
        for kind in _WORKLOAD_KINDS
        for body in index.all(kind)
        if not index.holds_owner_of(body) and not is_finished(body)
    ]


def storage_terms(manifests: Sequence[Manifest]) -> list[Term]:
    """Return node selector terms for where volumes are or may be provisioned, used by a workload or not.

    They come from each PersistentVolume's node affinity and each StorageClass's `allowedTopologies`.
    """
    index = _ObjectIndex(manifests)
    terms = [term for volume in index.all("PersistentVolume") for term in _volume_terms(volume)]
    return terms + [term for storage in index.all("StorageClass") for term in _class_terms(storage)]


def is_host_key(key: str) -> bool:
    """Return whether a node selector's key stands for the node's name, as kubernetes.io/hostname does.

    Each driver for local disks has its own label for that.
    """
    return key == NAME_FIELD or key.endswith(("/hostname", "/node", "/nodename"))


def host_of(body: KubeObject) -> str | None:
    """Return the `nodeName` that pins a pod or a pod template to a node, or None.

    A dumped pod gives None, since its `nodeName` is only the scheduler's choice.
    """
    if body["kind"] == "Pod" and (uid_of(body) or "status" in body):
        return None
    host: str | None = dig(pod_spec_of(body), "nodeName")
    return host


def volume_expressions(volume: KubeObject) -> list[list[Rule]]:
    return [
        [*term.get("matchExpressions", ()), *term.get("matchFields", ())] for term in volume_terms(volume)
    ]


class _ObjectIndex:
    def __init__(self, manifests: Sequence[Manifest]) -> None:
        self._objects: dict[str, dict[tuple[str, str], KubeObject]] = defaultdict(dict)
        for manifest in manifests:
            if is_validated(body := manifest.body):
                self._objects[manifest.kind][_namespace(body), body["metadata"]["name"]] = body

    def all(self, kind: str) -> list[KubeObject]:
        return list(self._objects[kind].values())

    def find(self, kind: str, name: str, namespace: str = "default") -> KubeObject:
        return self._objects[kind].get((namespace, name), {})

    def holds_owner_of(self, body: KubeObject) -> bool:
        return any(
            owner["kind"] in _WORKLOAD_KINDS and self.find(owner["kind"], owner["name"], _namespace(body))
            for owner in body["metadata"].get("ownerReferences", ())
        )


def _namespace(body: KubeObject) -> str:
    return body["metadata"].get("namespace") or "default"


def _requirements_of(body: KubeObject, index: _ObjectIndex) -> PodRequirements:
    template = body if body["kind"] == "Pod" else body["spec"]["template"]
    spec, affinity = template["spec"], template["spec"].get("affinity", {})
    runtime = index.find("RuntimeClass", spec.get("runtimeClassName", ""))
    claims = list(_claims(body, spec, index))
    replicas = {"Pod": 1, "DaemonSet": 1, "Job": body["spec"].get("parallelism", 1)}
    constraints = [
        [_label_term(spec.get("nodeSelector", {}))],
        [_label_term({HOSTNAME_LABEL: host} if (host := host_of(body)) else {})],
        [_label_term(runtime.get("scheduling", {}).get("nodeSelector", {}))],
        _selector_terms(affinity.get("nodeAffinity", {}).get(HARD_AFFINITY, {})),
        *(_claim_terms(claim, index) for claim in claims),
    ]
    together = [
        *affinity.get("podAffinity", {}).get(HARD_AFFINITY, ()),
        *spec.get("topologySpreadConstraints", ()),
    ]
    return PodRequirements(
        namespace=_namespace(body),
        labels=template.get("metadata", {}).get("labels", {}),
        replicas=replicas.get(body["kind"], body["spec"].get("replicas", 1)),
        on_every_node=body["kind"] == "DaemonSet",
        requests=_requests(spec, runtime, _default_requests(_namespace(body), index)),
        terms=tuple(
            sum(choice, ()) for choice in islice(product(*filter(None, constraints)), _MAX_ALTERNATIVES)
        ),
        anti_affinity=tuple(affinity.get("podAntiAffinity", {}).get(HARD_AFFINITY, ())),
        host_ports=frozenset(_host_ports(spec)),
        topology_keys=frozenset(term["topologyKey"] for term in together),
        has_claim=any("ReadWriteMany" not in claim.get("accessModes", ()) for claim in claims),
    )


def _default_requests(namespace: str, index: _ObjectIndex) -> dict[str, Any]:
    """Return the requests that the namespace's LimitRanges give to a container that states none."""
    defaults: dict[str, Any] = {}
    for limit_range in index.all("LimitRange"):
        for limit in limit_range.get("spec", {}).get("limits", ()):
            if _namespace(limit_range) == namespace and limit.get("type") == "Container":
                defaults |= limit.get("max", {}) | limit.get("default", {}) | limit.get("defaultRequest", {})
    return defaults


def _requests(spec: KubeObject, runtime: KubeObject, defaults: dict[str, Any]) -> dict[str, float]:
    def with_defaults(container: KubeObject) -> KubeObject:
        resources = container.get("resources", {})
        return {**container, "resources": {**resources, "limits": defaults | resources.get("limits", {})}}

    requests = pod_requests(
        {key: map(with_defaults, spec.get(key, ())) for key in ("containers", "initContainers")}
    )
    for resource, amount in spec.get("resources", {}).get("requests", {}).items():
        requests[resource] = max(requests.get(resource, 0), quantity(amount))
    for resource, amount in runtime.get("overhead", {}).get("podFixed", {}).items():
        requests[resource] = requests.get(resource, 0) + quantity(amount)
    return requests


def _host_ports(spec: KubeObject) -> Iterator[tuple[int, str]]:
    for container in (*spec["containers"], *spec.get("initContainers", ())):
        for port in container.get("ports", ()):
            if number := port.get("containerPort" if spec.get("hostNetwork") else "hostPort"):
                yield number, port.get("protocol", "TCP")


def _claims(body: KubeObject, spec: KubeObject, index: _ObjectIndex) -> Iterator[KubeObject]:
    """Yield the spec of each PersistentVolumeClaim that the pods use."""
    for volume in spec.get("volumes", ()):
        if reference := volume.get("persistentVolumeClaim"):
            name = reference["claimName"]
            claim = index.find("PersistentVolumeClaim", name, _namespace(body)).get("spec", {})
            reserved = (
                each["metadata"]["name"]
                for each in index.all("PersistentVolume")
                if (owner := each["spec"].get("claimRef", {})).get("name") == name
                and owner.get("namespace") == _namespace(body)
            )
            yield {**claim, "volumeName": claim.get("volumeName") or next(reserved, "")}
    if body["kind"] == "StatefulSet":
        yield from (template["spec"] for template in body["spec"].get("volumeClaimTemplates", ()))


def _claim_terms(claim: KubeObject, index: _ObjectIndex) -> list[Term]:
    if volume := index.find("PersistentVolume", claim.get("volumeName", "")):
        return _volume_terms(volume)
    return _class_terms(index.find("StorageClass", claim.get("storageClassName", "")))


def _volume_terms(volume: KubeObject) -> list[Term]:
    """Return a volume's node affinity, with each driver's label for a host replaced by the standard one."""
    return [
        tuple({**each, "key": HOSTNAME_LABEL} if is_host_key(each["key"]) else each for each in expressions)
        for expressions in volume_expressions(volume)
    ]


def _class_terms(storage_class: KubeObject) -> list[Term]:
    return [
        tuple({**expression, "operator": "In"} for expression in topology.get("matchLabelExpressions", ()))
        for topology in storage_class.get("allowedTopologies", ())
    ]


def _selector_terms(selector: Rule) -> list[Term]:
    return [tuple(term.get("matchExpressions", ())) for term in selector.get("nodeSelectorTerms", ())]


def _label_term(labels: Labels) -> Term:
    return tuple({"key": key, "operator": "In", "values": [value]} for key, value in labels.items())
