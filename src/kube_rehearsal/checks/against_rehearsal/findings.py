"""Matches the findings of a real upgrade with the rehearsal's, and gives any known reason for a difference.

Findings match by their effect and their workload. A note offers a reason, and never excuses a finding: the
verdict of a watch comes from what was seen alone.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence

from kube_rehearsal.checks.against_rehearsal.changes import Changes
from kube_rehearsal.checks.analysis.time import unseen_times
from kube_rehearsal.model.events import DrainHeld, Event
from kube_rehearsal.model.prediction import Prediction
from kube_rehearsal.model.result import (
    API_SERVER,
    ETCD,
    Effect,
    Finding,
    Happens,
    Result,
    Tried,
    Verdict,
)
from kube_rehearsal.model.watching import ComparedFinding, Match, MeasuredTiming
from kube_rehearsal.model.wording import duration, listing

_Key = tuple[Effect, str]
_INVISIBLE = {
    Effect.REMOVED_API: "A watch cannot see which APIs the manifests and Helm releases use.",
    Effect.UNSUPPORTED_ADDON: "A watch does not check which versions an add-on supports.",
    Effect.SPLIT_BRAIN: "A watch cannot see whether a pod still runs on a node that is cut off.",
}
# The warnings which say that a workload only just stayed up.
_NEAR_MISSES = ("no-budget", "lost-over-half", "forced", "revision-untried", "no-prestop", "local-traffic")
# A real start counts as slower if it took this many times as long, and this many seconds more.
_SLOWER_BY, _SLOWER_SECONDS = 1.5, 5


def compared_findings(
    prediction: Prediction, result: Result, events: Sequence[Event], start_times: Mapping[str, MeasuredTiming]
) -> Iterator[ComparedFinding]:
    """Yield what was seen and not predicted, then what both have, and then what was only predicted."""
    predicted, seen = _by_key(prediction.findings), _by_key(result.findings)
    reasons = _Reasons(prediction, result, events, start_times)
    for key in sorted(seen | predicted, key=lambda key: (key not in seen, key in predicted)):
        if key not in predicted:
            match, notes = Match.NOT_PREDICTED, reasons.why_not_predicted(seen[key][0])
        elif key not in seen:
            match, notes = Match.NOT_SEEN, reasons.why_not_seen(predicted[key][0])
        else:
            match, notes = Match.PREDICTED_AND_SEEN, reasons.slower_starts(key[1])
        seconds = _longest(predicted.get(key, ())), _longest(seen.get(key, ()))
        yield ComparedFinding(match, str(key[0]), key[1], *seconds, note=next(filter(None, notes), None))


def _by_key(findings: Iterable[Finding]) -> dict[_Key, list[Finding]]:
    grouped = defaultdict(list)
    for each in findings:
        grouped[each.effect, each.workload].append(each)
    return dict(grouped)


def _longest(findings: Iterable[Finding]) -> float | None:
    """Return the longest downtime. That of a workload and that of its Service overlap, and do not add up."""
    return max((each.down_seconds for each in findings if each.down_seconds is not None), default=None)


class _Reasons:
    """Each method yields the reasons that apply, the most telling first."""

    def __init__(
        self,
        prediction: Prediction,
        result: Result,
        events: Sequence[Event],
        start_times: Mapping[str, MeasuredTiming],
    ) -> None:
        self._prediction, self._result, self._start_times = prediction, result, start_times
        self._changes = Changes(prediction, events)
        # Some may have been deployed during the watch.
        self._new = {each.reported_as for each in result.workloads} - self._changes.rehearsed
        unseen = unseen_times(events).values()
        self._is_end_unseen = any(each.is_open_ended for each in unseen)
        self._changed_unseen = {own.reported_as for each in unseen for own, _ in each.stayed_ready}
        self._held = {
            it.hold.workload.reported_as for it in events if isinstance(it, DrainHeld) and it.is_stuck
        }

    def why_not_seen(self, finding: Finding) -> Iterator[str]:
        name, result = finding.workload, self._result
        yield _INVISIBLE.get(finding.effect, "")
        if name == ETCD:
            yield "A watch cannot see etcd."
        probed = {each.service for each in result.traffic}
        if finding.effect is Effect.DROPPED_REQUESTS and finding.service not in probed:
            yield (
                f"No --probe was named {finding.service or 'after its Service'}."
                if result.traffic
                else "A watch sends no requests without --probe."
            )
        if name not in self._changes.present:
            yield self._changes.of(name)
        if name.startswith(("node/", "nodegroup/")) and name not in result.coverage:
            yield "The cluster has no node or node group of that name."
        yield from self._instead(name, result.findings, "The watch found")
        if finding.effect is Effect.DATA_LOSS:
            yield "A watch sees only volumes that go with their nodes, and not the data. Check it yourself."
        if finding.effect is Effect.BLOCKED and name in self._held:
            yield "It did hold a drain, and was freed."
        if name in self._changed_unseen:
            yield "Its pods changed while the cluster was not seen, so it may have happened then."
        if result.coverage.get(name, Tried.FULLY) is not Tried.FULLY:
            yield (
                "The watch lost sight of the cluster before the upgrade was through with it."
                if self._is_end_unseen
                else "It did not go through the whole upgrade while it was watched."
            )
        yield self._changes.of(name)
        if finding.happens is Happens.WITH_BAD_LUCK:
            yield f"It was predicted only {finding.luck or 'in an unfavourable order'}."
        if finding.happens is None and finding.orders:
            yield "It may depend on the order of the nodes."

    def why_not_predicted(self, finding: Finding) -> Iterator[str]:
        name, prediction, changes = finding.workload, self._prediction, self._changes
        if name in changes.cut:
            yield "--focus cut it from the rehearsal."
        if finding.effect is Effect.DROPPED_REQUESTS and finding.service not in prediction.probed_services:
            yield (
                "The rehearsal sent its requests to Services, and not to this address."
                if prediction.probed_services
                else "The rehearsal sent no requests."
            )
        if name == API_SERVER and not prediction.is_self_managed:
            yield "The rehearsal took the control plane to be managed, and did not judge it."
        if name in self._new:
            yield "It was not in the rehearsal."
        yield changes.of(name)
        yield from self._instead(name, prediction.findings, "The rehearsal found")
        if kinds := prediction.questions.get(name):
            yield f"The rehearsal had an open question about it: {listing(kinds)}."
        if name in prediction.untried:
            why = ", which was blocked" if prediction.verdict is Verdict.BLOCKED else ""
            yield f"It did not go through the whole upgrade in the rehearsal{why}."
        yield from self.slower_starts(name)
        if near := [each for each in prediction.warnings.get(name, ()) if each in _NEAR_MISSES]:
            yield f"The rehearsal warned of it: {listing(near)}."
        if prediction.has_made_up_nodes:
            yield "The rehearsal's nodes were made up."

    def slower_starts(self, name: str) -> Iterator[str]:
        for key, workload in self._changes.now.workloads.items():
            real, rehearsed = self._start_times.get(key), self._prediction.start_seconds.get(key)
            if workload.reported_as != name or real is None or rehearsed is None:
                continue
            if real.seconds > max(rehearsed * _SLOWER_BY, rehearsed + _SLOWER_SECONDS):
                took = f"Its pods took {duration(real.seconds)} to start"
                yield f"{took}, and {duration(rehearsed)} in the rehearsal."

    @staticmethod
    def _instead(name: str, findings: Iterable[Finding], who: str) -> Iterator[str]:
        if effects := [each.effect for each in findings if each.workload == name]:
            yield f"{who} another effect on it: {listing(effects)}."
