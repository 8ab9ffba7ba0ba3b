"""Another strategy, or more surge, for the groups that a workload runs on."""

from collections.abc import Iterator, Mapping

from kube_rehearsal.fixes.changes import ProposedFix, SettingChange
from kube_rehearsal.fixes.scene import Record, Scene
from kube_rehearsal.model.result import GroupSummary
from kube_rehearsal.model.settings import Strategy
from kube_rehearsal.providers import CONTROL_PLANE, PROVIDERS
from kube_rehearsal.providers.settings import Choices

_SPARE_MACHINES = "New machines can be had for the length of the upgrade."
_NONE = ("0", "0%")


def more_surge(scene: Scene, record: Record) -> Iterator[ProposedFix | str]:
    groups = _groups(scene, record)
    changes = [
        SettingChange(each.group, name, value) for each in groups for name, value in _surging(each).items()
    ]
    if changes:
        yield _remedy("Add a node before each drain", changes, _SPARE_MACHINES)
    if changes := [
        SettingChange(each.group, "strategy", Strategy.BLUE_GREEN.value)
        for each in groups
        if each.strategy == Strategy.SURGE and Strategy.BLUE_GREEN in _offered(each)
    ]:
        yield _remedy("Add all new nodes before the first drain", changes, _SPARE_MACHINES)
    yield "Its pods find no node, and the input defines no group whose change would give them one."


def in_place(scene: Scene, record: Record) -> Iterator[ProposedFix | str]:
    """Only machines of one's own can keep their disks."""
    groups = [each for each in _groups(scene, record) if each.strategy != Strategy.IN_PLACE]
    shown = Choices(scene.description)
    if (
        groups
        and not scene.new_groups
        and all(
            PROVIDERS[each.provider].is_manual and shown.of(each.group).strategy is Strategy.IN_PLACE
            for each in groups
        )
    ):
        yield _remedy(
            "Upgrade the nodes in place",
            [SettingChange(each.group, "strategy", Strategy.IN_PLACE.value) for each in groups],
            "These machines can be upgraded where they stand, and keep their disks. A cloud's managed "
            "groups cannot.",
        )
    else:
        yield "Its data is on one node's own disk, and no patch can move data. Copy it off that node first."


def _groups(scene: Scene, record: Record) -> list[GroupSummary]:
    names = scene.groups_under(record)
    return [each for each in scene.result.groups if each.group in names and each.group != CONTROL_PLANE]


def _offered(group: GroupSummary) -> tuple[Strategy, ...]:
    return PROVIDERS[group.provider].strategies


def _surging(group: GroupSummary) -> Mapping[str, str]:
    stated, changes = group.settings, {}
    if group.strategy == Strategy.BLUE_GREEN or Strategy.SURGE not in _offered(group):
        return {}
    if group.strategy == Strategy.IN_PLACE:
        changes["strategy"] = Strategy.SURGE.value
    if stated.get("minimal") == "true":
        changes["minimal"] = "false"
    if stated.get("max-surge") in _NONE:
        changes["max-surge"] = "1"
    if "max-surge" in stated and stated.get("max-unavailable") not in _NONE:
        changes["max-unavailable"] = "0"
    return changes


def _remedy(what: str, changes: list[SettingChange], assumed: str) -> ProposedFix:
    flags = " ".join(f"--set {each.group}.{each.name}={each.value}" for each in changes)
    return ProposedFix(f"{what} ({flags}).", settings=tuple(changes), assumes=(assumed,))
