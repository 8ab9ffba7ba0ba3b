"""What a remedy changes: objects, the definitions of node groups, and the settings of the upgrade."""

import copy
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import Any, NamedTuple

from kube_rehearsal.documents.places import FieldPath
from kube_rehearsal.inputs.nodegroups.machines.larger import largest_of
from kube_rehearsal.model.cluster import KubeObject, Manifest
from kube_rehearsal.model.kinds import KINDS
from kube_rehearsal.model.objects import dig


class Ref(NamedTuple):
    # Empty for Kubernetes' own kinds, some of which have moved between groups.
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


class How(Enum):
    SET = auto()
    DROP = auto()
    APPEND = auto()
    # Only a number that is stated, and is lower.
    RAISE = auto()


@dataclass(frozen=True)
class Edit:
    target: Ref
    path: FieldPath
    value: Any = field(default=None, hash=False)
    how: How = How.SET
    # What a controller would do about the other edits. It goes into the copy, but into no patch.
    follows: bool = False

    def apply(self, body: KubeObject) -> None:
        holder: Any = body
        for step in self.path[:-1]:
            if isinstance(step, str) and holder.get(step) is None:
                holder[step] = {}
            holder = holder[step]
        key, value = self.path[-1], copy.deepcopy(self.value)
        match self.how:
            case How.SET:
                holder[key] = value
            case How.DROP:
                holder.pop(key, None)
            case How.APPEND if value not in (holder.get(key) or ()):
                holder[key] = [*(holder.get(key) or ()), value]
            case How.RAISE if isinstance(holder.get(key), int):
                holder[key] = max(holder[key], value)


@dataclass(frozen=True)
class Addition:
    body: KubeObject = field(hash=False)
    # The object whose file it goes into.
    beside: Ref


@dataclass(frozen=True)
class GroupChange:
    group: str
    labels: tuple[tuple[str, str], ...] = ()
    zones: tuple[str, ...] = ()
    # The least. A group also gets a node for each zone that is added.
    size: int = 0
    # Where several changes name one for a group, the largest holds.
    machine_type: str = ""

    def outgrows(self, other: "GroupChange") -> bool:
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
        """Whether it changes what every workload meets."""
        return bool(self.groups or self.settings)

    def outgrows(self, other: "ProposedFix") -> bool:
        """Whether both give one group more nodes, or both larger ones, and this one goes further."""
        pairs = zip(self.groups, other.groups, strict=False)
        return any(own.outgrows(its) for own, its in pairs)

    @property
    def takes_room(self) -> bool:
        return any(each.path[-1] == "replicas" for each in self.edits)

    @property
    def targets(self) -> list[Ref]:
        edited = (each.target for each in self.edits if not each.follows)
        return list(dict.fromkeys((*edited, *(ref_of(each.body) for each in self.additions))))


# The ways to answer one cause, best first. A text says why a way is not open.
Options = Sequence[ProposedFix | str]


def changed_objects(
    objects: Objects, remedies: Sequence[ProposedFix], *, following: bool = True
) -> dict[Ref, KubeObject]:
    """Those that the remedies add or edit, as they will be."""
    changed = {ref_of(each.body): copy.deepcopy(each.body) for one in remedies for each in one.additions}
    for edit in (each for one in remedies for each in one.edits if following or not each.follows):
        if edit.target not in changed and edit.target in objects:
            changed[edit.target] = copy.deepcopy(objects[edit.target].body)
        if edit.target in changed:
            edit.apply(changed[edit.target])
    return changed
