"""`RealUpgrade` answers from the history of a real upgrade what `Rehearsal` answers from its cluster.

So the same claims can be checked on both. What a watch cannot tell raises `EngineError`, and is never
answered with an empty list, which a claim would take for good news.
"""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property

from kube_rehearsal.api.selection import Selection, Workloads, as_group, matching, resolve, select
from kube_rehearsal.api.throughout import EVERY_WORKLOAD
from kube_rehearsal.api.views import (
    NodeView,
    PendingPod,
    WorkloadView,
    acceptance,
    control_plane_versions,
    labelled_in,
    only_workload,
    pending_pods,
    warnings_of,
    workload_views,
)
from kube_rehearsal.checks.analysis.story import Happening, check_word, story
from kube_rehearsal.checks.analysis.time import WallTime, before_began, length, merged, unseen_times
from kube_rehearsal.checks.findings.control_plane import api_gaps
from kube_rehearsal.checks.verdict import judge
from kube_rehearsal.checks.whole_run import judge_run
from kube_rehearsal.history.record import RunFacts, RunRecord
from kube_rehearsal.model.errors import EngineError, InputError
from kube_rehearsal.model.events import Event, NodeChanged, Unseen, WatchEnded, WorkloadChanged
from kube_rehearsal.model.result import RehearsalWarning, Result, TrafficSummary
from kube_rehearsal.model.rules import Acceptance
from kube_rehearsal.model.workloads import Workload

# These warnings come from the history alone. All others need a rehearsal's input or its models.
_WARNINGS = (
    *("untried", "stalled", "unfinished", "undrained", "forced", "not-ready-before", "api-down"),
    *("lost-over-half", "idle-budget", "no-budget", "unseen", "began-late", "drain-held"),
    "not-replaced",
)
# These happen to machines and virtualisation hosts, of which the Kubernetes API knows nothing.
_UNSEEN_WORDS = ("dead", "cut off", "lost", "back", "reset", "started", "stopped")


def cannot_be_judged(why: str) -> EngineError:
    return EngineError(f"This cannot be judged on a watched upgrade: {why}.")


def nodes_after(events: Sequence[Event]) -> list[NodeView]:
    latest = {each.node: each for each in events if isinstance(each, NodeChanged)}
    return [
        NodeView(name, node.group, node.zone, node.version, node.cordoned, node.ready)
        for name, node in sorted(latest.items())
        if not node.gone
    ]


class RealUpgrade:
    """A real upgrade, as `rehearse watch` recorded it. It has the methods of `Rehearsal` that only look."""

    def __init__(self, record: RunRecord) -> None:
        self._stored = record
        self._events = record.parts[0].events
        self._accepted: list[Acceptance] = []
        # The workloads that were asked for, and that may have fared worse unseen than their views say.
        self.asked_in_doubt: set[str] = set()

    def set_workloads(self, pattern: Selection, *, min_ready: int) -> list[str]:
        """Judge the workloads that match by this min-ready, and return their names."""
        if min_ready < 0:
            raise InputError("min-ready must be 0 or more")
        group = as_group(pattern) or Workloads(str(pattern))
        found = [each for each in matching(group, labelled_in(self._events)) if each.must_stay_up]
        self._state(found, floor=min_ready)
        return sorted({each.key for each in found})

    def set_quorum(self, workload: Selection, ready_pods: int) -> None:
        if ready_pods < 1:
            raise InputError(f"a quorum must be 1 or more, not {ready_pods}")
        self._state(select(workload, labelled_in(self._events)), quorum=ready_pods)

    def accept_question(self, kind: str, workload: str, reason: str) -> None:
        self._accepted.append(acceptance(kind, workload, reason))

    def record(self) -> RunRecord:
        parts = [replace(self._stored.parts[0], events=self._events, result=self._result)]
        # A scenario has no gate, so what the watch's own gate accepted does not count.
        facts = RunFacts(accepted=tuple(self._accepted))
        return RunRecord("scenario", "", judge_run("scenario", parts, facts), "", parts, facts)

    def result(self) -> Result:
        return self.record().result

    def worst_result(self) -> Result:
        """Return `result()`, since a real upgrade has only one order."""
        return self.result()

    def workload(self, name: str) -> WorkloadView:
        return only_workload(name, self.workloads(name))

    def workloads(self, selection: Selection = EVERY_WORKLOAD) -> list[WorkloadView]:
        views = workload_views(self._to_the_end(), selection)
        self.asked_in_doubt.update(each.name for each in views if _is_in_doubt(each))
        return views

    def pending_pods(self) -> list[PendingPod]:
        return pending_pods(self._to_the_end())

    def warnings(self, kind: str) -> list[RehearsalWarning]:
        found = warnings_of(self.result, kind)
        if not found and kind not in _WARNINGS:
            raise cannot_be_judged(f'a watch does not look for the warning "{kind}"')
        return found

    def nodes(self) -> list[NodeView]:
        return nodes_after(self._to_the_end())

    def control_plane(self) -> dict[str, str]:
        """Map "API server" to the version that it last reported. A watch sees no single member."""
        return control_plane_versions(self._to_the_end())

    def story(self, what: str | None = None) -> list[Happening]:
        if what is not None:
            check_word(what)
        if what in _UNSEEN_WORDS:
            raise cannot_be_judged(f'a watch does not see whether a machine is "{what}"')
        return [each for each in story(self._to_the_end()) if what in (None, each.what)]

    @cached_property
    def _result(self) -> Result:
        result = judge(self._events)
        # The API may also have been down in unseen time in which no request was made.
        time = WallTime(self._events)
        failing = api_gaps(self._events, time)
        unseen = [(each.at, each.at + each.seconds) for each in unseen_times(self._events).values()]
        unknown = length(merged([*failing, *unseen, *time.stalls])) - length(failing)
        return replace(result, traffic=tuple(map(self._by_its_name, result.traffic)), unknown_seconds=unknown)

    def _by_its_name(self, traffic: TrafficSummary) -> TrafficSummary:
        """Give a --probe that is not named after a Service to the workload that has its name, if one has."""
        if not traffic.workloads:
            with suppress(InputError):
                named = resolve(traffic.service, (each.key for each in labelled_in(self._events)), "workload")
                return replace(traffic, workloads=(named,))
        return traffic

    def _to_the_end(self) -> Sequence[Event]:
        if why := why_the_end_is_unknown(self._events):
            raise cannot_be_judged(why)
        return self._events

    def _state(self, workloads: Sequence[Workload], **stated: int) -> None:
        """Rewrite the history as if the workloads had been annotated with these values from the start."""
        chosen = set(workloads)
        described = {
            each.workload for each in before_began(self._events) if isinstance(each, WorkloadChanged)
        }
        unsized = (WorkloadChanged(0, each, None) for each in workloads if each not in described)
        self._events = [
            replace(each, **stated)  # type: ignore[arg-type]
            if isinstance(each, WorkloadChanged) and each.workload in chosen
            else each
            for each in (*unsized, *self._events)
        ]
        vars(self).pop("_result", None)


def _is_in_doubt(seen: WorkloadView) -> bool:
    return bool(seen.unseen_seconds or (seen.lowest_unseen and seen.lowest_unseen[0] < seen.lowest_ready))


def why_the_end_is_unknown(events: Sequence[Event]) -> str | None:
    if not any(isinstance(each, WatchEnded) for each in events):
        return "the watch was killed or is still running, so its history has no end"
    if any(isinstance(each, Unseen) and each.is_open_ended for each in events):
        return "the watch had lost contact with the cluster when it ended"
    return None
