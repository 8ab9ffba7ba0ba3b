"""What the node groups of every cloud state alike."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from kube_rehearsal.documents.limits import MAX_NODES
from kube_rehearsal.inputs.nodegroups.blueprint import GroupBlueprint
from kube_rehearsal.inputs.nodegroups.group_fields import is_label_value, split_taint
from kube_rehearsal.inputs.nodegroups.terraform.resources import Fields, Resource
from kube_rehearsal.inputs.nodegroups.terraform.values import ChosenLater, Sensitive, Unknown, as_map, as_text
from kube_rehearsal.model.cluster import Taint
from kube_rehearsal.model.errors import InputError
from kube_rehearsal.model.settings import Value
from kube_rehearsal.providers.settings import parse_setting

_EFFECTS = {"noschedule": "NoSchedule", "prefernoschedule": "PreferNoSchedule", "noexecute": "NoExecute"}


@dataclass(frozen=True)
class Cluster:
    """A cluster with the resources that add nodes to it."""

    cloud: str
    address: str
    # None where these files only add groups to a cluster that is defined elsewhere.
    resource: Resource | None
    members: list[Resource]

    @property
    def first(self) -> Resource:
        return self.resource or self.members[0]


# Each group beside the address of the resource that makes it.
Groups = list[tuple[str, GroupBlueprint]]


def group_name(group: Fields, label: str, key: str, prefix_key: str = "name_prefix") -> str:
    stated = group.raw(key)
    if isinstance(stated, Unknown) and not stated.obstacle:
        group.text(key)
        return label
    if not (name := group.public_text(key)):
        name = (group.public_text(prefix_key) or label).strip("-_.")
        group.reading.assume(f"The name of {group.path} is generated or not shown, so it is called {name}.")
    if not is_label_value(name):
        raise group.error(key, "must be up to 63 letters, digits, dashes, dots and underscores")
    return name


def machine_types(group: Fields, key: str, stated: list[Any]) -> tuple[str, ...]:
    if any(isinstance(each, Sensitive) for each in stated):
        raise group.error(key, "is sensitive, but results name it; wrap it in nonsensitive()")
    return tuple(filter(None, stated))


def checked_size(
    group: Fields, key: str, size: int, least: int | None = None, most: int | None = None
) -> int:
    if group.reading.is_lacking:
        return size
    if size > MAX_NODES:
        raise group.error(key, f"gives more than {MAX_NODES} nodes")
    if size < (least or 0) or (most is not None and size > most):
        raise group.error(key, "lies outside the group's least and greatest size")
    return size


def read_labels(group: Fields, key: str) -> dict[str, str]:
    labels = {}
    for name, value in (group.get((key,), as_map, "a map") or {}).items():
        if isinstance(value, ChosenLater) and not group.reading.is_source:
            group.reading.assume(
                f"The plan does not know the label {name} of {group.path}, so it was left off."
            )
        elif (text := group.checked(f"{key}.{name}", value, as_text, "text")) is not None:
            labels[name] = _label_text(group, key, name, text)
    return labels


def _label_text(group: Fields, key: str, name: str, value: str) -> str:
    prefix, _, short = name.rpartition("/")
    if not (is_label_value(short) and re.fullmatch("[a-z0-9.-]*", prefix) and is_label_value(value or "x")):
        raise group.error(key, "has a key or a value that Kubernetes does not take")
    return str(value)


def _taint(group: Fields, key: str, name: str, value: str, effect: str) -> Taint:
    if not (known := _EFFECTS.get(effect.replace("_", "").lower())):
        raise group.error(key, "needs the effect NO_SCHEDULE, PREFER_NO_SCHEDULE or NO_EXECUTE")
    return Taint(str(name), _label_text(group, key, name, value), known)


def block_taints(blocks: list[Fields]) -> tuple[Taint, ...]:
    stated = [(each, each.text("key"), each.text("value"), each.text("effect")) for each in blocks]
    return tuple(
        _taint(block, "key", key or "", value or "", effect or "")
        for block, key, value, effect in stated
        if not block.reading.is_lacking
    )


def text_taint(group: Fields, key: str, text: str) -> Taint:
    return _taint(group, key, *split_taint(text))


def read_settings(block: Fields, names: Mapping[str, tuple[str, str]]) -> dict[str, Value]:
    """`names` gives each field's setting, and the unit to put after its value."""
    settings = {}
    for key, (setting, unit) in names.items():
        if (text := block.text(key)) is not None:
            try:
                settings[setting] = parse_setting(setting, text + unit)
            except InputError:
                raise block.error(key, f"is not a value that the setting {setting} takes") from None
    return settings
