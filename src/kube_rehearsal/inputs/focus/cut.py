"""Cuts a cluster's description down to some workloads, what they depend on, and the nodes that they need.

`focused` is a pure function. It leaves the objects as they were read (`originals`) whole, because rules look
things up in them. What those rules say of a cut workload is dropped when the history is judged.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace

from kube_rehearsal.inputs.focus.nodes import NodeChoice
from kube_rehearsal.inputs.focus.pods import Workloads, pods_of
from kube_rehearsal.inputs.focus.usage import lowered, room_for, total, with_fewer_slots, with_less_quota
from kube_rehearsal.inputs.focus.workloads import (
    backend_of,
    is_called_for,
    named_workloads,
    with_what_they_need,
)
from kube_rehearsal.model.cluster import (
    ClusterDefinition,
    ClusterDescription,
    CutGroup,
    KubeObject,
    Manifest,
    NodeGroup,
    PreparedObjects,
)
from kube_rehearsal.model.devices import pod_claims
from kube_rehearsal.model.needs import provided_by
from kube_rehearsal.model.node_references import NodeAddresses, noted_references, settings_of
from kube_rehearsal.model.objects import (
    CLAIM,
    CONTROLLERS,
    PDB,
    VOLUME,
    WEBHOOKS,
    claims_of,
    controller_of,
    dig,
    is_finished,
    key_of,
    name_of,
    namespace_of,
    namespaced_key,
    node_of,
    zone_of,
)
from kube_rehearsal.model.quantities import quantity
from kube_rehearsal.model.result import Focus
from kube_rehearsal.model.state import ClusterState
from kube_rehearsal.model.volumes import storage_class_of
from kube_rehearsal.providers import PROVIDERS, group_of


def focused(description: ClusterDescription, names: Sequence[str]) -> ClusterDescription:
    """Returns the part of the cluster that the named workloads need. It refuses a name that fits none."""
    state = ClusterState()
    for each in description.prepared.manifests:
        state.put(each.kind, each.body)
    workloads = Workloads(state)
    named = named_workloads(workloads, names)
    kept, choice = _chosen(workloads, dict.fromkeys(named, ""))
    if choice.lacks_room and (autoscalers := _autoscalers(description, workloads)):
        why = "it is the autoscaler, and a pod may need a new node"
        kept, choice = _chosen(workloads, dict.fromkeys(autoscalers, why) | kept)

    choice.names.update(_nodes_referred_to(description, workloads, kept))

    control_plane, layout = description.control_plane, description.layout
    # Members are matched to their Nodes by position and name, so those Nodes stay or go together.
    if control_plane.not_ready or layout.guests or not choice.names.isdisjoint(control_plane.nodes):
        choice.names.update(control_plane.nodes)
    else:
        control_plane = replace(control_plane, nodes=())
    cut_nodes = sorted(set(map(name_of, description.nodes)) - choice.names)
    prepared = _Objects(workloads, list(kept), choice).of(description.prepared)
    cut_workloads = sorted(workloads.kinds.keys() - kept.keys())
    cut_groups = dict(_cut_groups(description.groups, workloads, choice))
    gone = {name for name, each in cut_groups.items() if not each.kept}
    return replace(
        description,
        prepared=prepared,
        control_plane=control_plane,
        layout=replace(layout, guests=tuple(each for each in layout.guests if each.name not in cut_nodes)),
        groups=tuple(_as_cut(it, workloads, choice) for it in description.groups if it.name not in gone),
        # A setting or an order may still name a group that has gone.
        group_settings={**description.group_settings}
        | {name: description.group_settings.get(name, {}) for name in sorted(gone)},
        cut_groups=cut_groups,
        focus=Focus(
            tuple(named),
            {name: why for name, why in sorted(kept.items()) if name not in named},
            tuple(sorted(choice.names)),
            tuple(cut_workloads),
            tuple(cut_nodes),
        ),
        cut_names=_cut_names(description, prepared, workloads, kept),
    )


def in_proportion(new: ClusterDefinition, description: ClusterDescription) -> ClusterDefinition:
    """Shrinks the groups of --new-groups as the cluster was shrunk. Each keeps all of its zones."""
    if (focus := description.focus) is None:
        return new
    kept, whole = len(focus.nodes), len(focus.nodes) + len(focus.cut_nodes)

    def size_of(group: NodeGroup) -> int:
        return min(group.size, max(math.ceil(group.size * kept / whole), len(group.zones), kept))

    groups = tuple(replace(each, size=size_of(each)) for each in new.groups)
    note = "Whether the new node groups have room for all workloads: only those in focus moved to them."
    return replace(new, groups=groups, assumptions=(*new.assumptions, note))


def _chosen(workloads: Workloads, wanted: Mapping[str, str]) -> tuple[dict[str, str], NodeChoice]:
    kept = with_what_they_need(workloads, wanted)
    # An agent, such as the network's, matters only on the nodes that stay for another reason.
    agents = {workloads.name_of(each) for each in workloads.state.all("DaemonSet") if provided_by(each)}
    agents |= {name for name, kinds in workloads.kinds.items() if "NodeAgent" in kinds}
    serving = [name for name in kept if name in wanted or name not in agents]
    return kept, NodeChoice(workloads, list(kept), serving)


def _nodes_referred_to(
    description: ClusterDescription, workloads: Workloads, kept: Collection[str]
) -> set[str]:
    """Returns the nodes whose address or name is in the settings of a kept workload, or of its storage.

    Whether such a setting breaks is known only if the rehearsal removes that node.
    """
    originals = [each.body for each in description.originals]
    index = {(each["kind"], namespaced_key(each)): each for each in originals}
    addresses, state = NodeAddresses(originals), workloads.state
    loaded = [it for kind in ("Pod", *CONTROLLERS) for it in state.all(kind) if workloads.name_of(it) in kept]
    pods = pods_of(workloads.samples, list(kept))
    claims = filter(None, (state.get(CLAIM, key) for pod in pods for key in claims_of(pod)))
    loaded += filter(None, (state.get("StorageClass", storage_class_of(each)) for each in claims))
    loaded += [each for pod in pods for each in (*state.volumes_of(pod), *state.services_of(pod))]
    # A pod has its controller's settings, and may also have its own node's address.
    holders = (it for it in loaded if it["kind"] != "Pod" or not controller_of(it))
    return {
        reference.node
        for body in filter(None, (index.get((it["kind"], namespaced_key(it))) for it in holders))
        for reference in (*addresses.references_in(settings_of(body, index)), *noted_references(body))
        if state.get("Node", reference.node)
    }


def _autoscalers(description: ClusterDescription, workloads: Workloads) -> list[str]:
    endings = tuple(each.autoscaler for each in PROVIDERS.values() if each.autoscaler)
    return [
        workloads.name_of(each)
        for each in workloads.state.all("Deployment")
        if key_of(each) in description.autoscalers or name_of(each).endswith(endings)
    ]


def _daemons_room(workloads: Workloads, choice: NodeChoice, node: KubeObject) -> Mapping[str, float]:
    """Returns what the node's cut DaemonSets request, which they would on a new node like it too."""
    return total(map(room_for, filter(workloads.stays_on_its_node, choice.cut_pods[name_of(node)])))


def _cut_groups(
    defined: Sequence[NodeGroup], workloads: Workloads, choice: NodeChoice
) -> Iterator[tuple[str, CutGroup]]:
    groups, sizes = defaultdict(list), {each.name: each.allocatable for each in defined}
    for node in workloads.state.all("Node"):
        groups[group_of(node)].append(node)
    for name, nodes in groups.items():
        kept = sum(name_of(each) in choice.names for each in nodes)
        largest = max(nodes, key=lambda each: quantity(dig(each, "status", "allocatable", "cpu", default=0)))
        size = sizes.get(name, largest["status"]["allocatable"])
        yield (
            name,
            CutGroup(kept, len(nodes) - kept, lowered(size, _daemons_room(workloads, choice, largest))),
        )


def _as_cut(group: NodeGroup, workloads: Workloads, choice: NodeChoice) -> NodeGroup:
    """Returns the definition of the group's kept nodes, from which their replacements are made."""
    nodes = [it for it in workloads.state.all("Node") if group_of(it) == group.name]
    if not (kept := [each for each in nodes if name_of(each) in choice.names]):
        return group
    # Cut pods would move to a replacement too. It must have room for the kept pods of any of these nodes.
    taken = [choice.room_taken(name_of(each)) for each in kept]
    least = {resource: min(each.get(resource, 0) for each in taken) for resource in group.allocatable}
    group = replace(group, allocatable=lowered(group.allocatable, least))
    if len(kept) == len(nodes):
        return group
    # The zones of the kept nodes come first, since a group's nodes take its zones in turn.
    in_use = Counter(map(zone_of, kept))
    return replace(group, size=len(kept), zones=tuple(sorted(group.zones, key=lambda zone: -in_use[zone])))


def _cut_names(
    whole: ClusterDescription, part: PreparedObjects, workloads: Workloads, kept: Mapping[str, str]
) -> tuple[str, ...]:
    """Lists the names under which a rule could report something that was cut."""
    idle = (it.body for it in whole.originals if it.kind in (*CONTROLLERS, "CronJob"))
    loaded = (it.body for it in whole.prepared.manifests if it.kind in ("Service", PDB))
    staying = {key_of(each.body) for each in part.manifests}
    staying |= {key for key, name in workloads.names.items() if name in kept}
    return tuple(sorted({*workloads.names, *map(namespaced_key, (*idle, *loaded))} - staying))


class _Objects:
    """Decides, kind by kind, which objects stay with the kept workloads and nodes."""

    def __init__(self, workloads: Workloads, kept: Sequence[str], choice: NodeChoice) -> None:
        self._workloads, self._state, self._kept, self._choice = workloads, workloads.state, set(kept), choice
        state = self._state
        self._pods = pods = list(filter(self._is_on_a_kept_node, pods_of(workloads.samples, kept)))
        self._namespaces = set(map(namespace_of, pods))
        self._claims = {key for pod in pods for key in claims_of(pod)}
        self._selecting = {id(it) for pod in pods for it in (*state.budgets_of(pod), *state.services_of(pod))}
        self._backends = {
            backend_of(it) for kind in WEBHOOKS for each in state.all(kind) for it in self._webhooks_of(each)
        }
        self._has_devices = any(map(pod_claims, pods))

    def of(self, prepared: PreparedObjects) -> PreparedObjects:
        manifests = [
            replace(each, body=self._changed(each.body))
            for each in prepared.manifests
            if each.kind != "Namespace" and self._stays(each.body)
        ]
        drivers = tuple(self._changed(each) for each in prepared.drivers if self._stays(each))
        used = {namespace_of(each) for each in (*(it.body for it in manifests), *drivers)}
        namespaces = [it for it in prepared.manifests if it.kind == "Namespace" and name_of(it.body) in used]
        present = {(each.kind, key_of(each.body)) for each in manifests}

        def is_used(each: Manifest) -> bool:
            return not namespace_of(each.body) or namespace_of(each.body) in used

        return replace(
            prepared,
            manifests=(*namespaces, *manifests),
            scaffolding=tuple(filter(is_used, prepared.scaffolding)),
            drivers=drivers,
            expected_up=tuple(each for each in prepared.expected_up if each[:2] in present),
        )

    def _is_on_a_kept_node(self, pod: KubeObject) -> bool:
        return not node_of(pod) or node_of(pod) in self._choice.names

    def _stays(self, body: KubeObject) -> bool:
        match body["kind"]:
            case "Node" | "CSINode":
                return name_of(body) in self._choice.names
            case "Pod":
                return self._workloads.name_of(body) in self._kept and self._is_on_a_kept_node(body)
            case kind if kind in CONTROLLERS:
                return self._workloads.name_of(body) in self._kept and not self._is_of_a_cut_node(body)
            case "Service":
                return id(body) in self._selecting or key_of(body) in self._backends
            case "PodDisruptionBudget":
                return id(body) in self._selecting
            case "PersistentVolumeClaim":
                return key_of(body) in self._claims
            case "PersistentVolume":
                return self._volume_stays(body)
            case kind if kind in WEBHOOKS:
                return bool(self._webhooks_of(body))
            case "VolumeAttachment":
                volume = self._state.get(
                    VOLUME, dig(body, "spec", "source", "persistentVolumeName", default="")
                )
                return node_of(body) in self._choice.names and (not volume or self._volume_stays(volume))
            case "ResourceSlice":
                return self._is_on_a_kept_node(body)
            case "ResourceClaim" | "ResourceClaimTemplate":
                return self._has_devices
            case "CSIStorageCapacity":
                return True
        return not namespace_of(body) or namespace_of(body) in self._namespaces

    def _is_of_a_cut_node(self, controller: KubeObject) -> bool:
        """Tells whether an operator keeps this controller on one node, and that node was cut."""
        top = self._state.lineage(controller)[-1]
        if top["kind"] == "DaemonSet" or not self._workloads.stays_on_its_node(top):
            return False
        pods = self._workloads.pods[self._workloads.name_of(top)]
        own = [each for each in pods if self._state.lineage(each)[-1] is top]
        return not any(map(self._is_on_a_kept_node, own))

    def _volume_stays(self, volume: KubeObject) -> bool:
        if claim := dig(volume, "spec", "claimRef"):
            return f"{claim.get('namespace')}/{claim.get('name')}" in self._claims
        # A volume that is not bound may be the one that a kept claim names, or will get.
        return bool(self._claims)

    def _webhooks_of(self, configuration: KubeObject) -> list[KubeObject]:
        return [
            each
            for each in configuration.get("webhooks") or ()
            if any(is_called_for(self._state, each, pod) for pod in self._pods)
        ]

    def _changed(self, body: KubeObject) -> KubeObject:
        state = self._state
        match body["kind"]:
            case "Node":
                return self._choice.node(name_of(body))
            case "CSINode":
                cut = self._choice.cut_pods[name_of(body)]
                return with_fewer_slots(body, (each for pod in cut for each in state.volumes_of(pod)))
            case "ResourceQuota":
                namespace = namespace_of(body)
                pods = [
                    pod
                    for name, pods in self._workloads.pods.items()
                    for pod in pods
                    if namespace_of(pod) == namespace and not is_finished(pod)
                    if name not in self._kept or not self._is_on_a_kept_node(pod)
                ]
                claims = [it for it in state.in_namespace(CLAIM, namespace) if not self._stays(it)]
                return with_less_quota(body, pods, claims)
            case kind if kind in WEBHOOKS:
                return {**body, "webhooks": self._webhooks_of(body)}
        return body
