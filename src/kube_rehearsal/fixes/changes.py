"""Defines a proposed fix, and the changes that it is made of.

A fix can edit or add Kubernetes objects, change the definition of a node group, or change a setting of the
upgrade. It is plain data, so the same fix can be checked, rehearsed on a copy, and written as a patch.
"""

import copy
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import Any, NamedTuple

from kube_rehearsal.documents.places import FieldPath
from kube_rehearsal.inputs.nodegroups.machines.larger import largest_of
from kube_rehearsal.model.cluster import KubeObject, Manifest
from kube_rehearsal.model.objects import KINDS, dig

# The source name of an object ends with this if it was rendered from a chart or a kustomization.
RENDERED = " (rendered)"


class Ref(NamedTuple):
    """Identifies an object of the input, whatever its API version."""

    # The API group is left empty for Kubernetes' own kinds, because some have moved between groups.
    group: str
    kind: str
    namespace: str
    name: str

    def __str__(self) -> str:
        has_none = self.kind in KINDS and not KINDS[self.kind].namespaced
        return f"{self.kind} {self.name if has_none else self.key}"

    @property
    def key(self) -> str:
        return f"{self.namespace}/{self.name}"


Objects = Mapping[Ref, Manifest]


def ref_of(body: KubeObject) -> Ref:
    group = str(body.get("apiVersion")).rpartition("/")[0]
    return Ref(
        "" if "." not in group or group.endswith(".k8s.io") else group,
        str(body.get("kind")),
        str(dig(body, "metadata", "namespace") or "default"),
        str(dig(body, "metadata", "name")),
    )


def by_ref(manifests: Iterable[Manifest]) -> Objects:
    return {ref_of(each.body): each for each in manifests}


class EditType(Enum):
    SET = auto()
    DROP = auto()
    APPEND = auto()
    # This raises a number to the value. It leaves alone a field that is absent or already higher.
    RAISE = auto()


@dataclass(frozen=True)
class Edit:
    """A change to one field of one object."""

    target: Ref
    path: FieldPath
    value: Any = field(default=None, hash=False)
    how: EditType = EditType.SET
    # If true, a controller would make this edit in response to the others. It goes into the rehearsed copy,
    # but into no patch.
    follows: bool = False

    def apply(self, body: KubeObject) -> None:
        holder: Any = body
        for step in self.path[:-1]:
            if isinstance(step, str) and holder.get(step) is None:
                holder[step] = {}
            holder = holder[step]
        key, value = self.path[-1], copy.deepcopy(self.value)
        match self.how:
            case EditType.SET:
                holder[key] = value
            case EditType.DROP:
                holder.pop(key, None)
            case EditType.APPEND if value not in (holder.get(key) or ()):
                holder[key] = [*(holder.get(key) or ()), value]
            case EditType.RAISE if isinstance(holder.get(key), int):
                holder[key] = max(holder[key], value)


@dataclass(frozen=True)
class Addition:
    """A new object."""

    body: KubeObject = field(hash=False)
    # The new object is written into the same file as this existing object.
    beside: Ref


@dataclass(frozen=True)
class GroupChange:
    group: str
    labels: tuple[tuple[str, str], ...] = ()
    zones: tuple[str, ...] = ()
    # The group gets at least this many nodes. With `zones`, it also gets at least one for each of its zones.
    size: int = 0
    # If several changes name a type for one group, the largest is used.
    machine_type: str = ""

    def outgrows(self, other: "GroupChange") -> bool:
        """Return whether this asks for more nodes, or a larger machine type, than `other` does.

        It is false unless both are for the same group and both set that field.
        """
        types = {self.machine_type, other.machine_type}
        is_larger = len(types) == 2 and all(types) and largest_of(types) == self.machine_type
        return self.group == other.group and (is_larger or self.size > other.size > 0)


@dataclass(frozen=True)
class SettingChange:
    group: str
    name: str
    value: str


@dataclass(frozen=True)
class ProposedFix:
    """A change that has yet to pass rehearsal."""

    sentence: str
    edits: tuple[Edit, ...] = ()
    additions: tuple[Addition, ...] = ()
    groups: tuple[GroupChange, ...] = ()
    settings: tuple[SettingChange, ...] = ()
    assumes: tuple[str, ...] = field(default=(), compare=False)

    @property
    def is_shared(self) -> bool:
        """Return whether it changes node groups or settings, and so may affect every workload."""
        return bool(self.groups or self.settings)

    def outgrows(self, other: "ProposedFix") -> bool:
        """Return whether this fix gives a node group more nodes, or larger ones, than `other` gives it."""
        pairs = zip(self.groups, other.groups, strict=False)
        return any(own.outgrows(its) for own, its in pairs)

    @property
    def adds_replicas(self) -> bool:
        return any(each.path[-1] == "replicas" for each in self.edits)

    @property
    def targets(self) -> list[Ref]:
        """Return the objects that its patches edit or add."""
        edited = (each.target for each in self.edits if not each.follows)
        return list(dict.fromkeys((*edited, *(ref_of(each.body) for each in self.additions))))


# These are the fixes for one cause of a finding, best first. A string says why some fix is not possible.
Alternatives = Sequence[ProposedFix | str]


def changed_objects(
    objects: Objects, fixes: Sequence[ProposedFix], *, following: bool = True
) -> dict[Ref, KubeObject]:
    """Return copies of the objects that the fixes add or edit, with the edits applied.

    With `following=False`, the edits that a controller would make by itself are left out.
    """
    changed = {ref_of(each.body): copy.deepcopy(each.body) for one in fixes for each in one.additions}
    for edit in (each for one in fixes for each in one.edits if following or not each.follows):
        if edit.target not in changed and edit.target in objects:
            changed[edit.target] = copy.deepcopy(objects[edit.target].body)
        if edit.target in changed:
            edit.apply(changed[edit.target])
    return changed
