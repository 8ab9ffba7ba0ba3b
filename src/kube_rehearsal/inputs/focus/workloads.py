"""Decides which workloads stay with the named ones, and why.

A workload stays if it bears on whether a pod that stays is evicted, admitted, placed or started. That is
repeated for each workload that is added, until no more are.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence

from kube_rehearsal.inputs.focus.pods import Workloads
from kube_rehearsal.model import annotations
from kube_rehearsal.model.cluster import KubeObject
from kube_rehearsal.model.devices import pod_claims
from kube_rehearsal.model.errors import InputError
from kube_rehearsal.model.needs import agents_needed, needs_with_volumes, provided_by
from kube_rehearsal.model.objects import (
    CLAIM,
    HARD_AFFINITY,
    PDB,
    WEBHOOKS,
    annotations_of,
    claims_of,
    dig,
    key_of,
    kubelet_version_of,
    labels_of,
    namespace_of,
)
from kube_rehearsal.model.operators import OperatorBehaviour, operated, webhook_operator_of
from kube_rehearsal.model.selectors import selects
from kube_rehearsal.model.state import ClusterState
from kube_rehearsal.model.volumes import storage_class_of
from kube_rehearsal.model.wording import listing, suggestion

_SOFT_AFFINITY = "preferredDuringSchedulingIgnoredDuringExecution"
# A workload's name, and why it stays, as a clause with {} for the workload that needs it.
_Needed = Iterator[tuple[str, str]]


def named_workloads(workloads: Workloads, names: Sequence[str]) -> list[str]:
    """Finds the workloads that the user's names stand for, and refuses a name that fits none or several."""
    found = []
    for name in names:
        keys = [key for key in workloads.names if name in (key, key.rpartition("/")[2])]
        if not keys:
            known = sorted(workloads.names)
            same_name = [key for key in known if key.rpartition("/")[2] == name.rpartition("/")[2]]
            hint = f"did you mean {same_name[0]}?" if same_name else suggestion(name, known, most=6)
            raise InputError(f'there is no workload "{name}" to focus on; {hint}')
        if len(keys) > 1:
            raise InputError(f'"{name}" is the name of more than one workload: {listing(sorted(keys))}')
        found.append(workloads.names[keys[0]])
    return sorted(set(found))


def with_what_they_need(workloads: Workloads, wanted: Mapping[str, str]) -> dict[str, str]:
    """Adds the workloads that the `wanted` ones depend on. Each name maps to the reason why it stays."""
    relations, kept, queue = _Relations(workloads), dict(wanted), list(wanted)
    for name in queue:
        for pod in _distinct(workloads.samples[name]):
            for key, why in relations.of(pod):
                if (other := workloads.names.get(key)) and other not in kept:
                    kept[other] = why.replace("{}", name)
                    queue.append(other)
    return kept


def backend_of(webhook: KubeObject) -> str:
    service = dig(webhook, "clientConfig", "service", default={})
    return f"{service.get('namespace', '')}/{service.get('name', '')}"


def is_called_for(state: ClusterState, webhook: KubeObject, pod: KubeObject) -> bool:
    """Tells whether a webhook may be called for the pod, its eviction, its claims or any Node.

    Operations and matchConditions are not evaluated, so a webhook stays wherever there is doubt.
    """
    resources = {
        resource
        for rule in webhook.get("rules") or ()
        if {"", "*"} & set(rule.get("apiGroups") or ())
        for resource in rule.get("resources") or ()
    }

    def covers(*names: str) -> bool:
        return any(each.partition("/")[0] in ("*", *names) for each in resources)

    if covers("nodes"):
        return True
    if not selects(webhook.get("namespaceSelector") or {}, _namespace_labels(state, namespace_of(pod))):
        return False
    # An eviction, a binding and a claim do not have the pod's labels.
    if resources & {"pods/eviction", "pods/binding", "pods/*"} or (
        claims_of(pod) and covers("persistentvolumeclaims")
    ):
        return True
    return covers("pods") and selects(webhook.get("objectSelector") or {}, labels_of(pod))


def replica_count(state: ClusterState, pod: KubeObject) -> int:
    """Returns the most replicas that a volume of the pod keeps on the cluster's own nodes, or 0."""
    claims = filter(None, (state.get(CLAIM, key) for key in claims_of(pod)))
    classes = filter(None, (state.get("StorageClass", storage_class_of(each)) for each in claims))
    stated = (
        annotations_of(it).get(annotations.VOLUME_REPLICAS) for it in (*state.volumes_of(pod), *classes)
    )
    return max(map(int, filter(None, stated)), default=0)


class _Relations:
    """Finds the workloads that bear on one pod."""

    def __init__(self, workloads: Workloads) -> None:
        self._workloads, self._state = workloads, workloads.state
        self._every = [(name, pod) for name, pods in workloads.samples.items() for pod in _distinct(pods)]
        self._by_namespace: dict[str, list[tuple[str, KubeObject]]] = defaultdict(list)
        for name, pod in self._every:
            self._by_namespace[namespace_of(pod)].append((name, pod))
        self._repelling = [
            (name, pod, term)
            for name, pod in self._every
            for term in dig(pod, "spec", "affinity", "podAntiAffinity", HARD_AFFINITY, default=[])
        ]
        self._node_of_each_version = {kubelet_version_of(each): each for each in self._state.all("Node")}

    def of(self, pod: KubeObject) -> _Needed:
        yield from self._sharing(pod)
        yield from self._admitting(pod)
        yield from self._placing(pod)
        yield from self._starting(pod)

    def _sharing(self, pod: KubeObject) -> _Needed:
        for budget in self._state.budgets_of(pod):
            for name in self._selected(namespace_of(pod), dig(budget, "spec", "selector")):
                yield name, f"it shares the PodDisruptionBudget {key_of(budget)} with {{}}"
            yield from self._operating(operated(budget))
        yield from self._operating(webhook_operator_of(self._state, pod))
        for service in self._state.services_of(pod):
            for name in self._behind(service):
                yield name, f"it shares the Service {key_of(service)} with {{}}"
        if claims := set(claims_of(pod)):
            for name, other in self._by_namespace[namespace_of(pod)]:
                if not claims.isdisjoint(claims_of(other)):
                    yield name, "it shares a PersistentVolumeClaim with {}"

    def _operating(self, behaviour: OperatorBehaviour | None) -> _Needed:
        for key in (key for program in (behaviour.needs if behaviour else ()) for key in program):
            yield key, "it is the operator of {}"
        for key in behaviour.denial.backends if behaviour and behaviour.denial else ():
            yield key, "it serves the eviction webhook of {}"

    def _admitting(self, pod: KubeObject) -> _Needed:
        for configuration in (each for kind in WEBHOOKS for each in self._state.all(kind)):
            for webhook in configuration.get("webhooks") or ():
                service = self._state.get("Service", backend_of(webhook))
                if service and is_called_for(self._state, webhook, pod):
                    for name in self._behind(service):
                        yield name, f"it serves the webhook {webhook.get('name')}, which {{}} depends on"

    def _placing(self, pod: KubeObject) -> _Needed:
        for spread in pod["spec"].get("topologySpreadConstraints") or ():
            for name in self._selected(namespace_of(pod), spread.get("labelSelector")):
                yield name, "a topology spread constraint of {} counts its pods"
        for field, words in (("podAffinity", "affinity"), ("podAntiAffinity", "anti-affinity")):
            rules = dig(pod, "spec", "affinity", field, default={})
            soft = (each.get("podAffinityTerm") or {} for each in rules.get(_SOFT_AFFINITY) or ())
            for term in (*(rules.get(HARD_AFFINITY) or ()), *soft):
                for name, other in self._every:
                    if self._term_selects(pod, term, other):
                        yield name, f"the pod {words} of {{}} selects it"
        for name, other, term in self._repelling:
            if self._term_selects(other, term, pod):
                yield name, "its pod anti-affinity selects {}"
        if ports := _host_ports(pod):
            for name in self._having(lambda other: not ports.isdisjoint(_host_ports(other))):
                yield name, "it uses a host port that {} uses too"
        for name in self._having(lambda other: bool(pod_claims(other))) if pod_claims(pod) else ():
            yield name, "it claims devices, as {} does"

    def _starting(self, pod: KubeObject) -> _Needed:
        for needs in needs_with_volumes(self._state, pod):
            for each in needs.dependencies:
                yield from ((key, f"{{}} needs {each.what}") for key in each.workloads)
            yield from ((key, "it is the scheduler of {}") for key in needs.scheduler_workloads)
        nodes = self._node_of_each_version.values()
        wanted = {what for node in nodes for what in agents_needed(self._state, pod, node)}
        for agent in self._state.all("DaemonSet"):
            provided = provided_by(agent)
            # Which driver a claim needs may show only once its volume is made, or after the upgrade.
            if what := next(
                (it for it in provided if it in wanted or (claims_of(pod) and "CSI" in it)), None
            ):
                yield self._workloads.name_of(agent), f"it provides {what} for {{}}"
        if replica_count(self._state, pod):
            for budget in filter(operated, self._state.all(PDB)):
                for name in self._selected(namespace_of(budget), dig(budget, "spec", "selector")):
                    if self._workloads.kinds[name] & {"NodeAgent", "Daemons"}:
                        yield name, "it may hold the replicas of a volume of {}"

    def _having(self, test: Callable[[KubeObject], bool]) -> Iterator[str]:
        return (name for name, pod in self._every if test(pod))

    def _selected(self, namespace: str, selector: KubeObject | None) -> Iterator[str]:
        return (name for name, pod in self._by_namespace[namespace] if selects(selector, labels_of(pod)))

    def _behind(self, service: KubeObject) -> Iterator[str]:
        labels = dig(service, "spec", "selector")
        return self._selected(namespace_of(service), {"matchLabels": labels} if labels else None)

    def _term_selects(self, pod: KubeObject, term: KubeObject, other: KubeObject) -> bool:
        if not selects(term.get("labelSelector"), labels_of(other)):
            return False
        namespace, selector = namespace_of(other), term.get("namespaceSelector")
        listed = term.get("namespaces") or ([namespace_of(pod)] if selector is None else [])
        return namespace in listed or selects(selector, _namespace_labels(self._state, namespace))


def _distinct(pods: Sequence[KubeObject]) -> list[KubeObject]:
    """Keeps one of each set of pods that have the same controller, labels and claims."""
    return list(
        {
            repr(
                (pod["metadata"].get("ownerReferences"), labels_of(pod), claims_of(pod), "status" in pod)
            ): pod
            for pod in pods
        }.values()
    )


def _namespace_labels(state: ClusterState, name: str) -> dict[str, str]:
    return {**labels_of(state.get("Namespace", name) or {}), "kubernetes.io/metadata.name": name}


def _host_ports(pod: KubeObject) -> set[int]:
    field = "containerPort" if pod["spec"].get("hostNetwork") else "hostPort"
    ports = (port for each in pod["spec"].get("containers") or () for port in each.get("ports") or ())
    return {each[field] for each in ports if each.get(field)}
