"""Sets the durations of a real upgrade beside the rehearsed ones: the whole, each stage and each outage."""

import math
from collections.abc import Iterator, Sequence
from itertools import zip_longest

from kube_rehearsal.checks.analysis.operations import stages
from kube_rehearsal.checks.analysis.time import (
    Interval,
    began_at,
    since_began,
    upgrade_span,
    was_unseen,
)
from kube_rehearsal.checks.analysis.versions import is_on, parsed
from kube_rehearsal.checks.analysis.watched import WatchedUpgrade
from kube_rehearsal.model.events import (
    ControlPlaneNodeChanged,
    DrainBegan,
    DrainBlocked,
    Event,
    MachineOrdered,
    OperationChanged,
)
from kube_rehearsal.model.prediction import Prediction, StageTime
from kube_rehearsal.model.result import Result
from kube_rehearsal.model.watching import ComparedDuration, ComparedFinding
from kube_rehearsal.providers import CONTROL_PLANE

_START_UNSEEN = "A watch cannot see when the control plane's upgrade began, so the real time is too short."
_BEGAN_EARLIER = "The upgrade was under way when the watch began."
_UNFINISHED = "It had not finished when the watch ended."
_BLOCKED = "It did not finish in the rehearsal."
_PARTLY_UNSEEN = "The cluster was not seen for a part of the time, so the real length is only partly known."
_END_UNSEEN = "The cluster was not seen when it began or ended, so the real time is only partly known."
# An unseen time at either end is worth a note if it is more than this share of the duration.
_NOTABLE_SHARE = 0.05


def stage_times(events: Sequence[Event]) -> list[StageTime]:
    """Return how long each stage took until the next one began, by the events that a watch has too."""
    return [stage for stage, _ in _timed_stages(events)]


def _timed_stages(events: Sequence[Event], span: Interval | None = None) -> list[tuple[StageTime, Interval]]:
    """Return each stage with its start and its end on the history's clock.

    For a watch, `span` is that of its upgrade, outside which only an autoscaler was at work.
    """
    began = began_at(events)
    start, end = (span[0] - began, span[1] - began) if span else (0, float("inf"))
    # A real drain that was blocked may have been freed, so its stage still has a length.
    left_out = (MachineOrdered, OperationChanged, *((DrainBlocked,) if span else ()))
    shown = [
        each
        for each in events
        if not isinstance(each, left_out)
        and not (isinstance(each, DrainBegan) and not start <= each.at - began <= end)
    ]
    found, times = stages(shown), []
    for stage, following in zip_longest(found, found[1:]):
        ended = max(stage.ended, following.began if following else 0)
        first, last = max(stage.began, start), min(ended, end)
        seconds = None if stage.blocked else max(last - first, 0)
        minor = version.minor if (version := parsed(stage.version)) else None
        times.append((StageTime(stage.group, minor, seconds), (began + first, began + last)))
    return times


def compared_durations(
    prediction: Prediction, result: Result, events: Sequence[Event], findings: Sequence[ComparedFinding]
) -> Iterator[ComparedDuration]:
    span = upgrade_span(events)
    caveats = _Caveats(prediction, events)
    timed = _timed_stages(events, span) if span else []
    seen = [stage for stage, _ in timed]
    notes = caveats.of_the_whole(seen) or caveats.of_its_ends([span] if span else [])
    yield _row("The whole upgrade", prediction.seconds, span and span[1] - span[0], notes)
    several_minors = len({each.minor for each in (*prediction.stages, *seen)} - {None}) > 1
    for predicted, real in _paired(prediction.stages, seen):
        stage = predicted or real
        assert stage
        what = {None: "The control plane", CONTROL_PLANE: "The control-plane nodes"}.get(
            stage.group, f"Node group {stage.group}"
        )
        yield _row(
            f"{what} to 1.{stage.minor}" if several_minors and stage.minor else what,
            predicted.seconds if predicted else None,
            real.seconds if real else None,
            caveats.of_stage(predicted, real, is_last=bool(seen) and real is seen[-1])
            or caveats.of_its_ends([times for each, times in timed if each is real]),
        )
    never_back = [
        {(it.effect, it.workload) for it in own if it.for_good or it.still_down}
        for own in (prediction.findings, result.findings)
    ]
    partly_unseen = {(it.effect, it.workload) for it in result.findings if it.unseen_seconds}
    for each in findings:
        if (each.predicted_seconds, each.seen_seconds) != (None, None):
            sides = zip(("rehearsal", "watch"), never_back, strict=True)
            notes = [
                f"It had not ended when the {side} did."
                for side, own in sides
                if (each.effect, each.workload) in own
            ]
            notes += [_PARTLY_UNSEEN] if (each.effect, each.workload) in partly_unseen else []
            what = f"{each.effect.replace('-', ' ').capitalize()} of {each.workload}"
            yield _row(what.replace("Api ", "API ", 1), each.predicted_seconds, each.seen_seconds, notes)


def _row(what: str, predicted: float | None, seen: float | None, caveats: Sequence[str]) -> ComparedDuration:
    return ComparedDuration(what, predicted, seen, not caveats, " ".join(caveats) or None)


def _paired(
    predicted: Sequence[StageTime], seen: Sequence[StageTime]
) -> Iterator[tuple[StageTime | None, StageTime | None]]:
    left = list(seen)
    for stage in predicted:
        alike = (
            each
            for each in left
            if each.group == stage.group and (each.minor == stage.minor or None in (each.minor, stage.minor))
        )
        real = next(alike, None)
        left = [each for each in left if each is not real]
        yield stage, real
    yield from ((None, each) for each in left)


class _Caveats:
    """Says why a rehearsed duration and a real one do not cover the same work."""

    def __init__(self, prediction: Prediction, events: Sequence[Event]) -> None:
        watch = WatchedUpgrade(events)
        self._prediction, self._unseen, target = prediction, watch.unseen, watch.target
        roll = watch.roll
        first = roll.first.values()
        self._behind = {roll.nodes[name].group for name in roll.behind(target)}
        self._sizes = {group: sum(it.group == group for it in first) for group in {it.group for it in first}}
        old = {it.group for it in first if not is_on(it.version, target)}
        self._begun = old & {it.group for it in first if is_on(it.version, target)}
        self._begun |= {roll.first[name].group for name in watch.cordoned_earlier}
        changes = [each for each in since_began(events) if isinstance(each, ControlPlaneNodeChanged)]
        self._has_api_changed = bool(changes)
        # Requests time these changes, even while the cluster is not seen.
        self._api_times = [each.at for each in changes]
        # Only an API server that is alone shows the start of its upgrade, by going down.
        self._shows_its_start = (
            prediction.is_self_managed
            and prediction.control_plane_nodes == 1
            and not all(each.up for each in changes)
        )
        self._is_end_unseen = any(each.is_open_ended for each in watch.unseen)

    def of_the_whole(self, seen: Sequence[StageTime]) -> list[str]:
        prediction = self._prediction
        rehearsed, real = ({(it.group, it.minor) for it in own} for own in (prediction.stages, seen))
        if prediction.seconds is None:
            return [_BLOCKED]
        if not seen:
            return ["No upgrade was seen."]
        if self._behind or self._is_end_unseen:
            return [_UNFINISHED]
        if not prediction.has_all_nodes:
            return [self._other_nodes]
        if self._begun:
            return [_BEGAN_EARLIER]
        if any(len(own) != self._sizes.get(group) for group, own in prediction.cluster.groups.items()):
            return ["The cluster had other numbers of nodes than in the rehearsal."]
        if rehearsed != real:
            return ["The rehearsal and the watch did not cover the same steps."]
        return [_START_UNSEEN] if self._has_api_changed and not self._shows_its_start else []

    def of_stage(self, predicted: StageTime | None, real: StageTime | None, *, is_last: bool) -> list[str]:
        if predicted is None:
            return ["It was not part of the rehearsal."]
        notes = [_BLOCKED] if predicted.seconds is None else []
        if real is None:
            return [*notes, "It was not seen during the watch."]
        if real.group is None:
            return notes if self._shows_its_start else [*notes, _START_UNSEEN]
        notes += [_BEGAN_EARLIER] if real.group in self._begun else []
        notes += [_UNFINISHED] if real.group in self._behind and (is_last or real.minor is None) else []
        sizes = len(self._prediction.cluster.groups.get(real.group, ())), self._sizes.get(real.group, 0)
        if not self._prediction.has_all_nodes:
            notes.append(self._other_nodes)
        # The outline of a rehearsed cluster leaves its control-plane nodes out.
        elif sizes[0] != sizes[1] and real.group != CONTROL_PLANE:
            notes.append(f"Its size was {sizes[0]} in the rehearsal, and {sizes[1]} when the watch began.")
        return notes

    def of_its_ends(self, spans: Sequence[Interval]) -> list[str]:
        for start, end in spans:
            edges = [at for at in (start, end) if not any(math.isclose(at, it) for it in self._api_times)]
            unseen = sum(gap.seconds for gap in self._unseen if any(was_unseen(at, gap) for at in edges))
            if unseen > (end - start) * _NOTABLE_SHARE:
                return [_END_UNSEEN]
        return []

    @property
    def _other_nodes(self) -> str:
        if self._prediction.has_made_up_nodes:
            return "The rehearsal's nodes were made up."
        return "--focus cut the rehearsal down to a part of the cluster."
