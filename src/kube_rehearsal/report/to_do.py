"""Turns the findings of a result into what every report leads with: groups of findings, and a to-do list.

A real cluster has dozens of findings and only a few causes, so findings with the same effect and the same fix
make one group. The result has ranked its findings already, and a group takes the place of its first.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from kube_rehearsal.model.result import BaselineStatus, Effect, Finding, Fix, Result, Verdict
from kube_rehearsal.model.watching import HoldEnding, WatchSummary
from kube_rehearsal.model.wording import count, duration, listing, sentence
from kube_rehearsal.report import wording
from kube_rehearsal.report.grouping import grouped, unaccepted

_LOSES_DATA = (Effect.DATA_LOSS, Effect.SPLIT_BRAIN)
# The answer to these open questions decides whether data is lost.
_ON_DATA = ("data-volume", "volume-type")
_NOUNS = {Effect.UNSUPPORTED_ADDON: "add-on", Effect.REMOVED_API: "object"}
_GET_A_VERDICT = "Get a verdict"
_STATUS_ORDER = list(BaselineStatus)
_FOR_DOUBTS_OF_A_WATCH = {
    "unseen": ("Check what was not seen", "Look at your own monitoring for the unseen times."),
    "stalled": ("Check the --probe", "Look at your own monitoring for the times in which it stalled."),
    "began-late": (
        "Check what came before the watch",
        "Look at your own monitoring for that time. Next time, start the watch before any node is changed.",
    ),
    "not-replaced": (
        "Check that the pods were meant to go",
        "Look at what their owner reports. If its pods come and go, give it a min-ready of 0.",
    ),
}
_GOALS = {
    Effect.BLOCKED: "Unblock the upgrade",
    Effect.SPLIT_BRAIN: "Keep it from running twice",
    Effect.DATA_LOSS: "Save the data",
    Effect.QUORUM_LOSS: "Keep the quorum",
    Effect.API_OUTAGE: "Keep the API up",
    Effect.STRANDED: "Let the pods come back",
    Effect.OUTAGE: "Avoid the outage",
    Effect.JOB_FAILED: "Protect the Job",
    Effect.DROPPED_REQUESTS: "Stop dropping requests",
    Effect.UNSUPPORTED_ADDON: "Upgrade the add-on",
    Effect.REMOVED_API: "Leave the removed API",
}


@dataclass(frozen=True)
class FindingGroup:
    """Findings with one cause and one fix. The workload on which most depends comes first."""

    findings: Sequence[Finding]
    # Whether these are outages of workloads that had one ready pod.
    are_single_replicas: bool = False

    @property
    def first(self) -> Finding:
        return self.findings[0]

    @property
    def is_new(self) -> bool:
        return wording.is_new(self.first)

    @property
    def is_shown_in_full(self) -> bool:
        """Tells whether a report gives the cause of each finding, as it does for blockers and lost data."""
        return self.first.effect in (Effect.BLOCKED, *_LOSES_DATA)

    @property
    def workloads(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(each.workload for each in self.findings))

    @property
    def subject(self) -> str:
        """Gives the only workload's name, or a count such as "31 single replicas"."""
        if len(self.workloads) == 1:
            return self.first.workload
        noun = "single replica" if self.are_single_replicas else _NOUNS.get(self.first.effect, "workload")
        return count(len(self.workloads), noun)

    @property
    def down_time(self) -> str:
        """Gives a phrase such as "down 5 to 27 s", or "" if the findings have no duration."""
        seconds = [each.down_seconds for each in self.findings if each.down_seconds is not None]
        is_exact = not (self.first.still_down or self.first.unseen_seconds)
        if not seconds or self.first.for_good or duration(min(seconds)) == duration(max(seconds)):
            return wording.down_time(self.first)
        shortest, longest = duration(min(seconds)), duration(max(seconds))
        is_in_seconds = min(seconds) >= 1 and round(max(seconds)) < 60
        span = f"down {shortest.removesuffix(' s') if is_in_seconds else shortest} to {longest}"
        return span if is_exact else f"{span}, which is only partly known"

    @property
    def title(self) -> str:
        """Gives a line such as "31 single replicas, down 5 to 27 s", which follows the effect."""
        return ", ".join(filter(None, (self.subject, self.down_time)))


@dataclass(frozen=True)
class Action:
    """One entry of the to-do list."""

    # What it is for, such as "Unblock the upgrade".
    goal: str
    # The workloads that it is about, the most important first.
    workloads: Sequence[str]
    # What to do, in full sentences.
    text: str
    # False if the baseline has all that it answers, or rehearsal.toml accepts it.
    is_new: bool = True
    # Whether it is about a blocker or lost data, so that no report may leave it out.
    is_urgent: bool = False

    def sentence(self, most: int = 4) -> str:
        """Return the action on one line, naming at most `most` workloads."""
        about = f" ({listing(self.workloads, most)})" if self.workloads else ""
        return f"{self.goal}{about}: {self.text}"


def finding_groups(result: Result) -> list[FindingGroup]:
    """Group the findings. New groups come before known and accepted ones, and blockers before the rest."""
    ready: dict[str, int] = defaultdict(int)
    for each in result.workloads:
        ready[each.reported_as] = max(ready[each.reported_as], each.ready_before)
    alike: dict[tuple[object, ...], list[Finding]] = defaultdict(list)
    for finding in result.findings:
        is_single = finding.effect is Effect.OUTAGE and ready[finding.workload] == 1
        has_duration = finding.down_seconds is not None
        is_exact = not (finding.still_down or finding.unseen_seconds)
        state = (finding.standing, finding.for_good, has_duration, finding.luck is None, is_exact)
        alike[finding.fix, is_single, finding.effect, *state].append(finding)
    groups = [FindingGroup(own, bool(key[1])) for key, own in alike.items()]
    return sorted(
        groups, key=lambda it: (_STATUS_ORDER.index(it.first.standing), it.first.effect is not Effect.BLOCKED)
    )


def to_do(result: Result) -> list[Action]:
    """List what to do before the upgrade, in order. It is empty if nothing is left to do.

    A finding that the baseline has is still to be dealt with. One that is accepted or tolerated is not,
    unless it blocks the upgrade.
    """
    gaps = _for_gaps_of_a_watch(result, result.watch) if result.watch else _for_gaps(result)
    actions = [*_for_findings(result), *_for_questions(result), *gaps]
    if result.verdict is Verdict.BLOCKED and not result.watch:
        # A gate rehearses again by itself, so this is no news to its reader.
        actions.append(Action("Rehearse again", (), "A blocker can hide other findings.", not result.gate))
    # Without a verdict, the findings may be untrue.
    return sorted(actions, key=lambda each: (each.goal != _GET_A_VERDICT, not each.is_new))


def _for_gaps(result: Result) -> Iterator[Action]:
    bare_pods = [each.message for each in result.warnings if each.kind == "undrained"]
    if result.verdict is Verdict.UNKNOWN and result.other_errors:
        yield Action(
            _GET_A_VERDICT, (), "Correct what kept the upgrade from being judged, and rehearse again."
        )
    # With a finding, the verdict does not show these. The blocker of a bare pod explains its own gap.
    elif result.findings and (unseen := [it for it in wording.shortfalls(result) if it not in bare_pods]):
        more = f" The report has {count(len(unseen) - 1, 'more such gap')}." if unseen[1:] else ""
        yield Action("Complete the rehearsal", (), sentence(unseen[0]) + more, is_urgent=True)


def _for_gaps_of_a_watch(result: Result, watch: WatchSummary) -> Iterator[Action]:
    kinds = {each.kind for each in result.warnings}
    if not (watch.saw_upgrade or watch.holds):
        yield Action("Watch the upgrade", (), "Check --context, and keep the watch running while it goes on.")
    elif "unfinished" in kinds:
        yield Action("Watch the rest", (), "Run rehearse watch again, with --until and the target version.")
    for kind, (goal, action) in _FOR_DOUBTS_OF_A_WATCH.items():
        if own := [each.workload for each in result.warnings if each.kind == kind]:
            yield Action(goal, tuple(dict.fromkeys(filter(None, own))), action)
    if silent := [each.service for each in result.traffic if not each.judged]:
        yield Action("Check the --probe", silent, "Make sure that its URL answers from where the watch runs.")
    explained = {each.message for each in result.warnings if each.kind != "untried"}
    for gap in (*result.other_errors, *wording.shortfalls(result)):
        if gap not in explained and not any(gap.startswith(f"--probe {each} ") for each in silent):
            yield Action("Check what could not be judged", (), f"Look at your own monitoring, since {gap}.")


def _goal(finding: Finding, result: Result) -> str:
    """Say what a finding's fix is for. Of a real upgrade, most findings are over."""
    if not result.watch:
        return _GOALS[finding.effect]
    if finding.workload.startswith("node/") and finding.effect is Effect.STRANDED:
        return "Put the node back in service"
    if finding.effect is Effect.BLOCKED:
        holds = (each for each in result.watch.holds if each.workload == finding.workload)
        is_over = result.watch.is_finished or all(each.ending is HoldEnding.FREED for each in holds)
        return "Keep it from blocking again" if is_over else _GOALS[finding.effect]
    if finding.for_good or finding.still_down or finding.effect is Effect.STRANDED:
        return _GOALS[Effect.STRANDED]
    return f"{_GOALS[finding.effect]} next time"


def _for_findings(result: Result) -> Iterator[Action]:
    fixes = result.fixing.fixes if result.fixing else ()
    for group in finding_groups(result):
        is_excused = group.first.standing in (BaselineStatus.ACCEPTED, BaselineStatus.TOLERATED)
        if is_excused and group.first.effect is not Effect.BLOCKED:
            continue
        goal, own = _goal(group.first, result), {each.identity for each in group.findings}
        rehearsed = [fix for fix in fixes if any(each.identity in own for each in fix.answers)]
        answered = {each.identity for fix in rehearsed for each in fix.answers}
        done = tuple(dict.fromkeys(each.workload for each in group.findings if each.identity in answered))
        left = tuple(dict.fromkeys(each.workload for each in group.findings if each.identity not in answered))
        if done:
            yield Action(goal, done, _applying(rehearsed), group.is_new, group.is_shown_in_full)
        if left:
            yield Action(goal, left, group.first.fix, group.is_new, group.is_shown_in_full)


def _applying(fixes: Sequence[Fix]) -> str:
    if len(fixes) == 1:
        return f"{fixes[0].change} That passed rehearsal."
    forms = "them as a diff, and as patches" if all(each.in_diff for each in fixes) else "their patches"
    return f"Apply the {len(fixes)} fixes that passed rehearsal. The folder fixes/ has {forms}."


def _for_questions(result: Result) -> Iterator[Action]:
    for group in grouped(unaccepted(result.open_questions)):
        workloads = tuple(dict.fromkeys(each.workload for each in group.questions))
        is_alike = len({each.answer for each in group.questions}) == 1
        text = group.first.answer if is_alike else f"For {group.first.workload}: {group.first.answer}"
        yield Action("Answer the open question", workloads, text)


def what_is_lost(result: Result) -> str:
    """Say in a sentence or two which data is lost, and which workloads do not come back."""
    data = [each.workload for each in result.findings if each.effect is Effect.DATA_LOSS]
    twice = [each.workload for each in result.findings if each.effect is Effect.SPLIT_BRAIN]
    stuck = [each.workload for each in result.findings if each.for_good or each.effect is Effect.STRANDED]
    if result.watch:
        return _what_was_lost(data, [each for each in stuck if not each.startswith("node/")], result)
    in_doubt = [each.workload for each in unaccepted(result.open_questions) if each.kind in _ON_DATA]
    sentences = [
        f"Data is lost in {listing(data)}." if data else "",
        f"Data may be corrupted in {listing(twice)}, by a second running copy." if twice else "",
        f"{'It' if data else 'Data'} may be lost in {listing(in_doubt)}." if in_doubt else "",
    ]
    if not any(sentences):
        is_sure = wording.was_complete(result) and not result.open_questions
        sentences = ["No data is lost." if is_sure else "The rehearsal saw no loss of data."]
    if result.focus:
        sentences.append("Only the workloads that --focus kept were rehearsed.")
    if stuck:
        sentences.append(f"Pods of {listing(stuck)} do not come back by themselves.")
    return " ".join(filter(None, sentences))


def _what_was_lost(data: Sequence[str], stuck: Sequence[str], result: Result) -> str:
    in_doubt = [it.workload for it in result.open_questions if it.kind in _ON_DATA]
    sentences = [
        f"Data was lost in {listing(data)}." if data else "" if in_doubt else "No loss of data was seen.",
        f"Files that may have been data were lost in {listing(in_doubt)}." if in_doubt else "",
        f"Pods of {listing(stuck)} did not come back." if stuck else "",
    ]
    return " ".join(filter(None, sentences))
