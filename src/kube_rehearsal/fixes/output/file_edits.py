"""Applies fixes to the content of one YAML or JSON file, and keeps its layout where possible.

It edits Kubernetes objects, and node groups in the two formats that are plain data: eksctl's config and our
cluster definition. Groups from any other source can be written out as a cluster definition.
"""

import codecs
import copy
import json
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import asdict, replace
from typing import Any

from kube_rehearsal.documents.document import Document, parse_documents
from kube_rehearsal.fixes.changes import Edit, GroupChange, ProposedFix, Ref, ref_of
from kube_rehearsal.fixes.output.yaml_edits import as_yaml, edited
from kube_rehearsal.inputs.nodegroups.capi.reader import with_quoted_placeholders
from kube_rehearsal.inputs.nodegroups.kubelet_options import as_flags
from kube_rehearsal.inputs.nodegroups.machines.larger import largest_of, with_type
from kube_rehearsal.inputs.nodegroups.reader import is_definition
from kube_rehearsal.inputs.sources.cluster_info import text_without_logs
from kube_rehearsal.inputs.sources.objects import holds_objects, objects_in
from kube_rehearsal.inputs.sources.snapshot_file import is_snapshot
from kube_rehearsal.model.cluster import KubeObject, NodeGroup
from kube_rehearsal.model.errors import InputError
from kube_rehearsal.model.placement import INSTANCE_TYPE_LABEL
from kube_rehearsal.model.settings import show_setting

_INDENT = re.compile(r"\n([ \t]+)")


class Patcher:
    """Applies fixes to the files of the input, and notes which node groups it was able to change."""

    def __init__(self, fixes: Sequence[ProposedFix], groups: Sequence[NodeGroup] = ()) -> None:
        """Index the fixes by object. `groups` are the node groups to change, already in their new state."""
        self._edits: dict[Ref, list[Edit]] = defaultdict(list)
        self._additions: dict[Ref, list[KubeObject]] = defaultdict(list)
        for fix in fixes:
            for edit in fix.edits:
                self._edits[edit.target].append(edit)
            for addition in fix.additions:
                self._additions[addition.beside].append(addition.body)
        self._groups = groups
        self._changes = [each for fix in fixes for each in fix.groups]
        self._names = {each.name for each in self.targets} | {each.name for each in groups}
        # These are the names of the groups that were changed, and of the files that define them.
        self.changed_groups: set[str] = set()
        self.defining: set[str] = set()

    @property
    def targets(self) -> list[Ref]:
        return [*self._edits, *self._additions]

    def file(self, data: bytes, name: str) -> bytes:
        """Return a file's content with the fixes applied. If nothing changes, `data` itself is returned."""
        try:
            text = text_without_logs(data, name)
            if not self._may_concern(text):
                return data
            # A support bundle may have a key twice.
            documents = parse_documents(text := with_quoted_placeholders(text), name, last_key_wins=True)
            old = json.loads(json.dumps(_values(documents)))
        except InputError:
            # All inputs were parsed before, so this file is not one of them.
            return data
        if (new := self.documents(documents)) == old:
            return data
        written = _as_json(text, old, new) if documents[0].is_json else _as_yaml(text, name, old, new)
        if b"\r\n" in data:
            written = written.replace("\n", "\r\n")
        return (codecs.BOM_UTF8 if data.startswith(codecs.BOM_UTF8) else b"") + written.encode()

    def _may_concern(self, text: str) -> bool:
        """Tell cheaply whether a file may hold a target. An escape can spell any name in another way."""
        return any(each in text or "\\" in text or "'" in each for each in self._names)

    def documents(self, documents: Sequence[Document]) -> list[Any]:
        """Apply the fixes to parsed documents in place. Return their values, and then any new documents."""
        further: list[KubeObject] = []
        for document in documents:
            if is_definition(document) and (
                names := _edit_groups(document.value, self._groups, self._changes)
            ):
                self.changed_groups |= names
                self.defining.add(document.file)
            added = [
                copy.deepcopy(one)
                for each in _objects(document)
                for one in self._additions.get(ref_of(each), ())
            ]
            for body in (*_objects(document), *added):
                for edit in self._edits.get(ref_of(body), ()):
                    edit.apply(body)
            holder = _list_in(document)
            (further if holder is None else holder).extend(added)
        return [*(each.value for each in documents), *further]


def _objects(document: Document) -> Iterator[KubeObject]:
    if is_snapshot(document):
        document = document.part("objects")
    if holds_objects(document.value) and not is_definition(document):
        yield from (each.value for each in objects_in(document))


def _values(documents: Sequence[Document]) -> list[Any]:
    for document in documents:
        # Visiting the items of a typed list, such as a PodList, fills in their kind.
        list(_objects(document))
    return [each.value for each in documents]


def _list_in(document: Document) -> list[Any] | None:
    """Return the list that holds a document's objects, if it is a List, a snapshot or an array."""
    value = document.value
    listed = value.get("objects" if is_snapshot(document) else "items") if isinstance(value, dict) else value
    return listed if isinstance(listed, list) else None


def _as_json(text: str, old: Sequence[Any], new: Sequence[Any]) -> str:
    if len(old) == 1 and len(new) > 1:
        new = [{"apiVersion": "v1", "kind": "List", "items": new}]
    indent = found[1] if (found := _INDENT.search(text)) else None
    return "".join(json.dumps(each, indent=indent, ensure_ascii=False) + "\n" for each in new)


def _as_yaml(text: str, name: str, old: Sequence[Any], new: Sequence[Any]) -> str:
    """Return the YAML text with its documents changed from `old` to `new`, keeping comments and layout.

    If editing the text gives wrong values, as with a shared anchor, `new` is dumped afresh without them.
    """
    with suppress(InputError, LookupError, ValueError):
        if _values(parse_documents(written := edited(text, old, new), name)) == new:
            return written
    return as_yaml(*_with_versions_as_typed(text, name, new))


def _with_versions_as_typed(text: str, name: str, values: Sequence[Any]) -> Sequence[Any]:
    """Return `values`, with floats in cluster definitions spelled as in `text`, so that 1.30 is not 1.3."""

    def as_typed(document: Document, value: Any, path: tuple[str | int, ...]) -> Any:
        if isinstance(value, dict):
            return {key: as_typed(document, each, (*path, key)) for key, each in value.items()}
        if isinstance(value, list):
            return [as_typed(document, each, (*path, index)) for index, each in enumerate(value)]
        spelling = document.spelling(path) if isinstance(value, float) else None
        return spelling if spelling and spelling != str(value) else value

    documents = parse_documents(text, name, last_key_wins=True)
    kept = (
        as_typed(document, value, ()) if is_definition(document) else value
        for document, value in zip(documents, values, strict=False)
    )
    return [*kept, *values[len(documents) :]]


def changed_groups(groups: Sequence[NodeGroup], changes: Sequence[GroupChange]) -> Iterator[NodeGroup]:
    """Yield each node group that one of the changes names, with its changes applied."""
    for group in groups:
        if own := [each for each in changes if each.group == group.name]:
            yield _changed_group(group, own)


def _changed_group(group: NodeGroup, changes: Sequence[GroupChange]) -> NodeGroup:
    if types := [each.machine_type for each in changes if each.machine_type]:
        group = with_type(group, largest_of(types))
    wanted = [zone for each in changes for zone in each.zones]
    zones = (*group.zones, *dict.fromkeys(each for each in wanted if each not in group.zones))
    size = max(group.size, len(zones) if wanted else 0, *(each.size for each in changes))
    settings = dict(group.settings)
    if isinstance(most := settings.get("max-size"), int):
        settings["max-size"] = max(most, size)
    labels = {**group.labels, **dict(pair for each in changes for pair in each.labels)}
    return replace(group, zones=zones, size=size, labels=labels, settings=settings)


def _edit_groups(definition: Any, groups: Sequence[NodeGroup], changes: Sequence[GroupChange]) -> set[str]:
    """Edit an eksctl config or a cluster definition in place, to describe `groups` in their new state.

    Return the names of the groups for which that was possible.
    """
    is_eksctl, done = "apiVersion" in definition, set()
    entries = (each for key in ("nodeGroups", "managedNodeGroups") for each in definition.get(key) or ())
    for entry in entries:
        group = next(
            (each for each in groups if isinstance(entry, dict) and each.name == entry.get("name")), None
        )
        own = [each for each in changes if group and each.group == group.name]
        # eksctl takes zones or subnets, and only the user knows a subnet in another zone.
        is_by_subnet = group and is_eksctl and (entry.get("subnets") or entry.get("localZones"))
        if group is None or (is_by_subnet and any(each.zones for each in own)):
            continue
        if labels := dict(pair for each in own for pair in each.labels):
            entry["labels"] = {**(entry.get("labels") or {}), **labels}
        if any(each.machine_type for each in own):
            _set_type(entry, group)
        if any(each.zones for each in own):
            entry["availabilityZones" if is_eksctl else "zones"] = list(group.zones)
        if any(each.zones or each.size for each in own):
            entry["desiredCapacity" if is_eksctl else "size"] = group.size
            limits, most = (entry, "maxSize") if is_eksctl else (entry.get("settings") or {}, "max-size")
            if limits.get(most) is not None:
                limits[most] = group.settings["max-size"]
        done.add(group.name)
    return done


def _set_type(entry: dict[str, Any], group: NodeGroup) -> None:
    name = group.labels[INSTANCE_TYPE_LABEL]
    holders = [
        each for each in (entry, entry.get("instancesDistribution") or {}) if each.get("instanceTypes")
    ]
    for holder in holders:
        holder["instanceTypes"] = [name]
    if not holders or entry.get("instanceType") not in (None, "mixed"):
        entry["instanceType"] = name
    # Allocatable resources that the definition states would override those of the new type.
    for resource, amount in (entry.get("allocatable") or {}).items():
        if str(amount) != group.allocatable[resource]:
            entry["allocatable"][resource] = group.allocatable[resource]
    if INSTANCE_TYPE_LABEL in (entry.get("labels") or {}):
        entry["labels"][INSTANCE_TYPE_LABEL] = name


def as_cluster_definition(groups: Sequence[NodeGroup]) -> dict[str, Any]:
    """Return node groups as a cluster definition, for those whose own source cannot be edited."""
    return {
        "format": 1,
        "kind": "ClusterDefinition",
        "name": "fixed",
        "nodeGroups": [
            {key: value for key, value in _group_entry(each).items() if value or value == 0}
            for each in groups
        ],
    }


def _group_entry(group: NodeGroup) -> dict[str, Any]:
    return {
        "name": group.name,
        "size": group.size,
        "zones": [each for each in group.zones if each],
        "version": group.version and str(group.version),
        "instanceType": group.labels.get(INSTANCE_TYPE_LABEL),
        "architecture": group.architecture,
        "os": group.os,
        "runtime": group.runtime,
        "kubeletFlags": as_flags(group.kubelet),
        "allocatable": dict(group.allocatable),
        "labels": dict(group.labels),
        "taints": [asdict(each) for each in group.taints],
        "settings": {name: show_setting(value) for name, value in group.settings.items()},
    }


def gives_the_same_nodes(one: NodeGroup, other: NodeGroup) -> bool:
    """Return whether two groups have the same name, size, zones, taints, cloud, allocatable and labels."""

    def facts(group: NodeGroup) -> tuple[object, ...]:
        return group.name, group.size, group.zones, group.taints, group.cloud, dict(group.allocatable)

    return facts(one) == facts(other) and dict(one.labels) == dict(other.labels)
