"""Gives made-up nodes the names of the hosts that manifests pin pods and volumes to."""

import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import replace

from kube_rehearsal.inputs.shapes import is_checked
from kube_rehearsal.model.cluster import KubeObject, Manifest, NodeGroup
from kube_rehearsal.model.kinds import CONTROLLERS, VOLUME
from kube_rehearsal.model.objects import (
    HOSTNAME_LABEL,
    ZONE_LABEL,
    dig,
    labels_of,
    name_of,
    pod_spec_of,
    uid_of,
)
from kube_rehearsal.model.placement import volume_terms
from kube_rehearsal.model.selectors import Rule
from kube_rehearsal.model.version import Version
from kube_rehearsal.providers import group_of
from kube_rehearsal.providers.nodes import free_names, new_node

_NAME_FIELD = "metadata.name"
_NODE_NAME = re.compile(r"[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*")


def is_host_key(key: str) -> bool:
    """Drivers for local disks each have a label of their own for the node's name."""
    return key == _NAME_FIELD or key.endswith(("/hostname", "/node", "/nodename"))


def host_of(body: KubeObject) -> str | None:
    """The nodeName that someone wrote. That of a dumped pod is only the scheduler's choice."""
    if body["kind"] == "Pod" and (uid_of(body) or "status" in body):
        return None
    host: str | None = dig(pod_spec_of(body), "nodeName")
    return host


def volume_expressions(volume: KubeObject) -> list[list[Rule]]:
    return [
        [*term.get("matchExpressions", ()), *term.get("matchFields", ())] for term in volume_terms(volume)
    ]


def on_named_hosts(
    manifests: Sequence[Manifest], groups: Sequence[NodeGroup], nodes: list[KubeObject], version: Version
) -> tuple[tuple[NodeGroup, ...], list[KubeObject]]:
    """The fitted groups and their nodes, with a node for each host. Its successor will not have its name."""
    hosts, taken = _hosts(manifests), set(map(name_of, nodes))
    hosted = {group.name: group.labels[HOSTNAME_LABEL] for group in groups if HOSTNAME_LABEL in group.labels}
    main, nodes = groups[0], list(nodes)
    for number, host in enumerate(sorted(hosts.keys() - hosted.values() - taken)):
        [name] = free_names(main.name, 1, taken)
        taken.add(name)
        zone = hosts[host].get(ZONE_LABEL, main.zones[number % len(main.zones)])
        nodes.append(
            new_node(replace(main, labels={**main.labels, HOSTNAME_LABEL: host}), name, zone, version)
        )
    for node in nodes:
        host = labels_of(node)[HOSTNAME_LABEL]
        labels_of(node).update(hosts.get(host, {}))
        if host not in taken and _NODE_NAME.fullmatch(host):
            node["metadata"]["name"] = host
            taken.add(host)
    sizes = Counter(map(group_of, nodes))
    return tuple(replace(each, size=sizes[each.name], labels=_shared_labels(each)) for each in groups), nodes


def _shared_labels(group: NodeGroup) -> dict[str, str]:
    return {key: value for key, value in group.labels.items() if key != HOSTNAME_LABEL}


def _hosts(manifests: Sequence[Manifest]) -> dict[str, dict[str, str]]:
    """Each host that is named, and the labels that its volumes need it to have."""
    hosts: dict[str, dict[str, str]] = defaultdict(dict)
    for body in (each.body for each in manifests if is_checked(each.body)):
        if body["kind"] in ("Pod", *CONTROLLERS) and (host := host_of(body)):
            hosts.setdefault(host, {})
        for expressions in volume_expressions(body)[:1] if body["kind"] == VOLUME else ():
            wanted = {
                each["key"]: each["values"][0]
                for each in expressions
                if each["operator"] == "In" and each.get("values")
            }
            if host := next((value for key, value in wanted.items() if is_host_key(key)), None):
                hosts[host].update({key: value for key, value in wanted.items() if key != _NAME_FIELD})
    return hosts
