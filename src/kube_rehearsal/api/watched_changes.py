"""Takes the calls of a scenario's Given and When steps in place of `Rehearsal`, and carries none out.

They say which upgrade the scenario is about. Its claims count only if the watch saw that upgrade, from before
its start to its end. The calls that state claims, or bear on judging, are kept.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

from kube_rehearsal.api.selection import Selection
from kube_rehearsal.api.throughout import Claim
from kube_rehearsal.api.views import NodeView, control_plane_versions
from kube_rehearsal.api.watched import RealUpgrade, cannot_be_judged, nodes_after, why_the_end_is_unknown
from kube_rehearsal.checks.analysis.time import before_began, since_began
from kube_rehearsal.checks.analysis.versions import parsed
from kube_rehearsal.checks.analysis.watched import WatchedUpgrade
from kube_rehearsal.model.errors import EngineError
from kube_rehearsal.model.events import Described, Event, Settled, Untried
from kube_rehearsal.model.result import Result
from kube_rehearsal.model.version import Version
from kube_rehearsal.model.wording import count, listing
from kube_rehearsal.providers import CONTROL_PLANE, VIRTUAL_GROUP

# These methods of `Rehearsal` model what a real cluster has anyway, or are a runbook's work around the
# upgrade. A method that is in neither table, and is not defined below, cannot be judged.
_LEFT_OUT = (
    *("focus", "deploy", "probe", "allow_egress", "check_images", "configure", "self_heal", "set_timing"),
    *("set_start_time", "scale", "scale_to_minimum", "apply_manifests", "upgrade_addon", "roll_out"),
    *("restart", "move", "cordon", "uncordon", "drain", "wait", "pause", "resume", "set_seed"),
)
# These make it a scenario about something else.
_OTHER_SUBJECTS = {
    **dict.fromkeys(("failures", "repairs", "set_failing", "disconnect"), "a failure"),
    **dict.fromkeys(("roll_back", "roll_back_nodes", "roll_back_control_plane"), "a rollback"),
}


class OtherSubjectError(EngineError):
    """The scenario is not about an upgrade that a watch could have seen."""

    def __init__(self, subject: str) -> None:
        super().__init__(f"a watch cannot judge it, as it is about {subject}")


@dataclass(frozen=True)
class _Change:
    """Says what one When step would have done."""

    # None for nodes that get a new image, or are only drained.
    to: Version | None
    has_control_plane: bool = False
    covers: Callable[[NodeView], bool] | None = None
    # How many of the covered nodes it changes, if not all.
    how_many: int | None = None
    # Whether it adds the covered nodes.
    adds: bool = False
    # Whether it only drains them.
    only_drains: bool = False


def _nodes(events: Sequence[Event]) -> list[NodeView]:
    """Return the nodes that an upgrade has to reach, which a virtual one is not."""
    return [each for each in nodes_after(events) if each.group != VIRTUAL_GROUP]


def _order(version: Version) -> tuple[int, int]:
    return version.minor, version.patch or 0


def _has_reached(running: str, wanted: Version) -> bool:
    version = parsed(running)
    return version is not None and _order(version) >= _order(wanted)


def watched_versions(events: Sequence[Event]) -> tuple[Version | None, Version | None]:
    """Return the oldest version at the start, and the newest at the end.

    If nothing was upgraded, the second is the version that the watch was told to expect.
    """

    def running(until: Sequence[Event]) -> list[Version]:
        texts = (*control_plane_versions(until).values(), *(each.version for each in _nodes(until)))
        return sorted(filter(None, map(parsed, texts)), key=_order)

    before, after = running(before_began(events)), running(events)
    stated = {key: text for it in events if isinstance(it, Described) for key, text in it.upgrade.items()}
    expected = parsed(stated.get("to", "")) if set(before) == set(after) else None
    return next(iter(before), None), expected or next(reversed(after), None)


class WatchedChanges:
    def __init__(self, watched: RealUpgrade, events: Sequence[Event]) -> None:
        self._watched, self._events = watched, events
        self._start = before_began(events)
        self._first, self._target = watched_versions(events)
        self._from: Version | None = None
        self._changes: list[_Change] = []
        self.claims: list[tuple[str, Claim]] = []
        # How many calls were not carried out.
        self.left_out = 0

    def __getattr__(self, name: str) -> Callable[..., None]:
        if name.startswith("_"):
            raise AttributeError(name)
        if name in _OTHER_SUBJECTS:
            raise OtherSubjectError(_OTHER_SUBJECTS[name])
        if name not in _LEFT_OUT:
            raise cannot_be_judged(f"a Given or When step uses `{name}`, which needs a rehearsal's cluster")
        return self.leave_out

    def leave_out(self, *_values: object, **_named: object) -> None:
        self.left_out += 1

    def open(self, version: str | None) -> None:
        self._from = None if version is None else Version.parse(version)
        self.leave_out()

    def require_throughout(self, text: str, claim: Claim) -> None:
        self.claims.append((text, claim))

    def accept_question(self, kind: str, workload: str, reason: str) -> None:
        self._watched.accept_question(kind, workload, reason)

    def set_quorum(self, workload: Selection, ready_pods: int) -> None:
        self._watched.set_quorum(workload, ready_pods)

    def set_workloads(self, pattern: Selection, *, min_ready: int | None = None, **_how: object) -> list[str]:
        if min_ready is not None:
            return self._watched.set_workloads(pattern, min_ready=min_ready)
        self.leave_out()
        return [str(pattern)]

    def upgrade(self, to: str, *, only: Sequence[str] = (), **_how: object) -> Result:
        version = Version.parse(to)
        for part in only:
            if part == CONTROL_PLANE:
                self.upgrade_control_plane(to)
            else:
                self.upgrade_nodes(to, group=part)
        if not only:
            self._note(_Change(version, True, lambda _: True))
        return self._watched.result()

    def apply(self, variables: Mapping[str, str] | None = None) -> None:
        """Take it for the upgrade of the whole cluster, since the Terraform is not read."""
        named = (parsed(text) for name, text in (variables or {}).items() if "version" in name.lower())
        to = max(filter(None, named), key=_order, default=self._target and self._target.any_patch())
        self._note(_Change(to, True, lambda _: True))

    def upgrade_control_plane(self, to: str, **_how: object) -> None:
        self._note(_Change(Version.parse(to), True))

    def upgrade_nodes(
        self,
        to: str | None = None,
        *,
        group: str | None = None,
        nodes: int | Sequence[str] | None = None,
        **_how: object,
    ) -> None:
        names = None if isinstance(nodes, int) else nodes

        def covers(node: NodeView) -> bool:
            return group in (None, node.group) and (names is None or node.name in names)

        version = None if to is None else Version.parse(to)
        self._note(_Change(version, covers=covers, how_many=nodes if isinstance(nodes, int) else None))

    def add_group(self, name: str, *, version: str, **_how: object) -> None:
        self._note(_Change(Version.parse(version), covers=lambda node: node.group == name, adds=True))

    def drain_group(self, name: str, **_how: object) -> None:
        self._note(_Change(None, covers=lambda node: node.group == name, only_drains=True))

    def _note(self, change: _Change) -> None:
        self._changes.append(change)
        self.leave_out()

    @property
    def has_an_upgrade(self) -> bool:
        return bool(self._changes)

    def other_versions(self) -> str | None:
        """Say how the scenario's versions differ from the watched ones, if they do."""
        named = max(filter(None, (each.to for each in self._changes)), key=_order, default=None)
        if named and self._target and not (named.covers(self._target) or self._target.covers(named)):
            return f"the scenario upgrades to {named}, and the watched upgrade went to {self._target}"
        at_first = (*control_plane_versions(self._start).values(), str(self._first))
        if self._from and self._from.minor not in {it.minor for it in filter(None, map(parsed, at_first))}:
            return f"the scenario starts on {self._from}, and the watch began on {self._first}"
        return None

    def not_seen(self) -> str | None:
        """Say which part of the scenario's upgrade the watch did not see, if there is one."""
        if why := why_the_end_is_unknown(self._events):
            return why
        if fault := next((each for each in self._events if isinstance(each, Untried)), None):
            return fault.reason
        if why := next((each for change in self._changes for each in self._unseen_parts(change)), None):
            return why
        if cordoned := self._upgrade.cordoned_earlier:
            return f"the drain of {listing(cordoned)} had begun when the watch did"
        if doubts := self._watched.warnings("not-replaced"):
            return doubts[0].message
        is_settled = any(isinstance(each, Settled) for each in since_began(self._events))
        return None if is_settled else "the watch ended before the cluster had settled"

    @cached_property
    def _upgrade(self) -> WatchedUpgrade:
        return WatchedUpgrade(self._events)

    def _unseen_parts(self, change: _Change) -> Iterator[str]:
        if change.to and change.has_control_plane:
            if any(_has_reached(it, change.to) for it in control_plane_versions(self._start).values()):
                yield f"the control plane was on {change.to} already when the watch began"
            if not any(_has_reached(it, change.to) for it in control_plane_versions(self._events).values()):
                yield f"the control plane was not on {change.to} when the watch ended"
        if change.covers:
            before = list(filter(change.covers, _nodes(self._start)))
            after = list(filter(change.covers, _nodes(self._events)))
            if not (after if change.adds else before):
                yield "the watch saw none of the nodes that a When step names"
            yield from self._unseen_nodes(change, before, after)

    def _unseen_nodes(self, change: _Change, before: list[NodeView], after: list[NodeView]) -> Iterator[str]:
        if to := change.to:
            if early := [each.name for each in before if _has_reached(each.version, to)]:
                yield f"the watch began after {listing(early)} had got to {to}"
            old = {each.name for each in before if not _has_reached(each.version, to)}
            left = {each.name for each in after if not _has_reached(each.version, to)}
            if not (old or change.adds):
                yield f"no node was older than {to} when the watch began"
        else:
            old = {each.name for each in before}
            drained = (name for name, log in self._upgrade.logs.items() if log.drained is not None)
            left = old.difference(self._upgrade.roll.renewed, drained if change.only_drains else ())
        what = f"upgraded to {to}" if to else "drained" if change.only_drains else "replaced or restarted"
        if change.how_many is None and left:
            yield f"the watch ended before {listing(sorted(left))} had been {what}"
        elif len(old - left) < (change.how_many or 0):
            yield f"the watch ended when only {count(len(old - left), 'node')} had been {what}"
