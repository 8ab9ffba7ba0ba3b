"""Decides with which status each workload is shown.

A workload passes only if the run tried it and could judge it. Allure calls a test fixed when it passes after
it has failed, so a workload whose finding is merely known or accepted does not pass either: it is skipped.
"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from kube_rehearsal.checks.analysis.availability import Availability, availabilities
from kube_rehearsal.gate.retesting import shortfalls_of, was_tried_again
from kube_rehearsal.history.record import RunRecord
from kube_rehearsal.model.result import (
    CLUSTER,
    BaselineStatus,
    Effect,
    Finding,
    GateOutcome,
    OpenQuestion,
    Tried,
    WorkloadSummary,
)
from kube_rehearsal.model.wording import count
from kube_rehearsal.report import wording
from kube_rehearsal.report.allure.result_files import AllureStatus
from kube_rehearsal.report.grouping import unaccepted


@dataclass(frozen=True)
class WorkloadStatus:
    status: AllureStatus
    # This says why, unless the workload's findings or open questions do.
    reason: str = ""


class WorkloadStatuses:
    """Judges the workloads of one run, by the names that findings have."""

    def __init__(self, record: RunRecord) -> None:
        self._result = result = record.result
        self._is_failure = record.command == "failure"
        # An operator's resource may own several workloads, which share its test.
        self._members: dict[str, list[Availability]] = defaultdict(list)
        for each in availabilities(record.parts[0].events).values():
            self._members[each.workload.reported_as].append(each)
        self._summaries = {(each.workload, each.kind): each for each in result.workloads}
        self._fixed = {each.workload for each in result.gate.mended} if result.gate else set()
        self._is_unknown = wording.gate_outcome_of(result) is GateOutcome.UNKNOWN
        self._is_all_in_question = any(each.workload == CLUSTER for each in unaccepted(result.open_questions))
        # A shortfall that begins with a workload's name leaves only that one in doubt. Any other, all.
        owners = {it.workload.key: name for name, members in self._members.items() for it in members}
        self._shortfalls = {owners.get(each.partition(" ")[0]): each for each in shortfalls_of(result)[::-1]}

    @property
    def names(self) -> list[str]:
        return list(self._members)

    def of(self, name: str, findings: Sequence[Finding], questions: Sequence[OpenQuestion]) -> WorkloadStatus:
        if any(map(wording.is_new, findings)):
            return WorkloadStatus("failed")
        if unaccepted(questions):
            # A run that exits with 1 must show nothing as broken.
            return WorkloadStatus("broken" if self._is_unknown else "skipped")
        if any(each.standing is not BaselineStatus.TOLERATED for each in findings):
            return WorkloadStatus("skipped")
        if doubt := self._why_not_judged(name):
            return WorkloadStatus("skipped", f"Not judged: {doubt}.")
        if name not in self._members:
            # This is a node group, say. Only the gate can tell that it was tried.
            return WorkloadStatus("passed" if name in self._fixed else "skipped")
        if gap := self._why_not_tried(name):
            return WorkloadStatus(
                "skipped", f"Not {'judged' if self._result.watch else 'tried in full'}: {gap}."
            )
        return WorkloadStatus("passed", "" if findings else self._how_it_went(name))

    def ruled_out(
        self, name: str, findings: Sequence[Finding], questions: Sequence[OpenQuestion]
    ) -> list[Effect]:
        """List the effects that the workload does not have, and that this run would have shown."""
        if unaccepted(questions) or self._why_not_judged(name):
            return []
        absent = [each for each in Effect if all(one.effect is not each for one in findings)]
        if self._is_failure:
            return [] if self._why_not_tried(name) else absent
        return [it for it in absent if was_tried_again(Finding(it, name, "", ""), self._result, self._result)]

    def _why_not_judged(self, name: str) -> str | None:
        if shortfall := self._shortfalls.get(name) or self._shortfalls.get(None):
            return shortfall.removesuffix(".")
        if self._is_all_in_question:
            return "there is an open question about the whole cluster"
        return "the run as a whole could not be judged" if self._is_unknown else None

    def _why_not_tried(self, name: str) -> str | None:
        summaries, tried = self._summaries_of(name), self._result.coverage.get(name, Tried.NO)
        if not any(each.ready_before for each in summaries):
            return "it had no ready pod"
        if self._result.watch:
            # What a real upgrade did not touch is known to have stayed up all the same.
            return None
        if self._is_failure:
            was_hit = any(each.moves or each.lowest_ready < each.ready_before for each in summaries)
            return None if was_hit else "no loss took a pod of it"
        if tried is Tried.NO:
            return "the upgrade did not reach all of its pods"
        if tried is Tried.EVICTED and any(each.volumes_before for each in self._members[name]):
            return "a node that it uses was not upgraded, so its volumes may yet be lost"
        return None

    def _how_it_went(self, name: str) -> str:
        summaries = self._summaries_of(name)
        lowest, before = sum(it.lowest_ready for it in summaries), sum(it.ready_before for it in summaries)
        # A watch may not have seen the fewest.
        lowest -= sum(each.lowest - each.lowest_possible for each in self._members[name])
        # A DaemonSet or a Job, say, may be without a ready pod and have no finding.
        stayed_up = all(each.lowest_ready and not each.down_seconds for each in summaries)
        text = "It stayed up" if stayed_up else "It has no finding"
        text += f", with at least {lowest} of {count(before, 'pod')} ready."
        if not (self._is_failure or self._result.watch) and self._result.coverage[name] is Tried.EVICTED:
            text += " All its pods were evicted, but a node that it uses was not upgraded."
        return text

    def _summaries_of(self, name: str) -> list[WorkloadSummary]:
        keys = ((each.workload.key, each.workload.kind) for each in self._members.get(name, ()))
        return [self._summaries[key] for key in keys if key in self._summaries]
