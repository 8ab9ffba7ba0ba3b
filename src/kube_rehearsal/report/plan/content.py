"""Puts the plan together from a run's record."""

from collections.abc import Iterator, Sequence
from datetime import UTC, datetime

from kube_rehearsal.history.record import RunRecord
from kube_rehearsal.model.plan_facts import AddonStep, Commit, Origin, PlanFacts
from kube_rehearsal.model.result import Effect, Finding, Happens, Result, Verdict
from kube_rehearsal.model.wording import count, duration, listing
from kube_rehearsal.report import wording
from kube_rehearsal.report.grouping import unaccepted
from kube_rehearsal.report.plan import real_upgrade
from kube_rehearsal.report.plan.blocks import Block, Items, Section, Table, Topic
from kube_rehearsal.report.plan.quotas import quota_blocks
from kube_rehearsal.report.plan.schedule import Schedule
from kube_rehearsal.report.plan.way_back import WayBackText
from kube_rehearsal.report.to_do import Action, finding_groups, to_do, what_is_lost

FINDING_HEADINGS = ("Workload", "What", "Why")
_MOST_NAMES = 8
_DAY = 24 * 3600
_NOT_RECORDED = "Not recorded"
# What the answer on losses calls these effects. Lost data and outages have sentences of their own.
_FURTHER_HARM = {
    Effect.JOB_FAILED: "Jobs fail in",
    Effect.DROPPED_REQUESTS: "Requests are dropped by",
    Effect.QUORUM_LOSS: "The quorum is lost in",
}


def answers(record: RunRecord) -> list[tuple[str, str]]:
    """Return the approver's questions, each with its answer. A run that upgrades nothing has fewer."""
    if watch := record.result.watch:
        return real_upgrade.answers(record.result, watch)
    schedule = Schedule(record)
    middle = [("What is lost?", _lost(record)), ("What do I do first?", _first(record))]
    if not _is_an_upgrade(record):
        return [("What happens?", record.result.headline), *middle]
    left_out = wording.groups_left_out(record.result) if wording.was_complete(record.result) else ""
    return [
        ("Will it finish?", f"{_finishes(schedule)} {record.result.headline} {left_out}".rstrip()),
        *middle,
        ("How long do I book?", schedule.answer()),
        ("Is there a way back?", WayBackText(schedule).answer()),
    ]


def origin(record: RunRecord) -> list[tuple[str, str]]:
    """Return what was rehearsed, when and with what, as labels and texts."""
    if watch := record.result.watch:
        return real_upgrade.origin(record.result, watch)
    source, plan = record.facts.origin, _facts(record)
    files = listing(source.files, len(source.files)) if source else ""
    name = (source and source.cluster) or plan.cluster or (files and f"The one in {files}")
    how = ", ".join(f"{key} {it}" for key, it in record.result.upgrade.items() if key not in ("from", "to"))
    release = f"by kube-rehearsal {source.release}" if source else "by a release that was not recorded"
    return [
        ("Cluster", name or _NOT_RECORDED),
        ("Input", _input(record, source, plan, files) if source else _NOT_RECORDED),
        ("Commit", _commits(source) if source else _NOT_RECORDED),
        ("Rehearsed", f"On {_day(record.started)} (UTC) {release}{f', with {how}' if how else ''}"),
    ]


def sections(record: RunRecord) -> list[Section]:
    """Return the sections that have something to say, in the order in which they are read."""
    blocks = {
        Topic.TO_DO: _to_do(record),
        Topic.FINDINGS: _findings(record.result),
        Topic.ADDONS: _addons(_facts(record).addons),
    }
    if _is_an_upgrade(record):
        schedule = Schedule(record)
        blocks |= {
            Topic.STEPS: schedule.blocks(),
            Topic.QUOTAS: quota_blocks(record),
            Topic.WAY_BACK: WayBackText(schedule).blocks(),
        }
    result = record.result
    found = [Section(it, own, it.heading_for(result)) for it, each in blocks.items() if (own := list(each))]
    return found + (real_upgrade.sections(result, result.watch) if result.watch else [])


def finding_cells(finding: Finding, result: Result) -> list[str]:
    """Return a finding's row, in the order of `FINDING_HEADINGS`."""
    seed = "" if finding.seed is None else f", --seed {finding.seed}"
    why = (finding.note, finding.cause, finding.luck and f"It happens {finding.luck}.")
    return [finding.workload, wording.one_line(finding, result) + seed, " ".join(filter(None, why))]


def _is_an_upgrade(record: RunRecord) -> bool:
    return record.command == "upgrade" or (record.command == "scenario" and "to" in record.result.upgrade)


def _facts(record: RunRecord) -> PlanFacts:
    return next((each.plan for each in record.parts if each.plan), PlanFacts())


def _finishes(schedule: Schedule) -> str:
    result = schedule.result
    if result.verdict is Verdict.BLOCKED:
        blockers = (each for each in result.findings if each.effect is Effect.BLOCKED)
        return "It may not." if all(each.happens is Happens.WITH_BAD_LUCK for each in blockers) else "No."
    if schedule.record.facts.scenario_failed:
        return "The scenario did not pass. This is what its steps showed:"
    if not wording.was_measured(result):
        return "Not known."
    if schedule.was_cut_short:
        return "No."
    if gaps := wording.shortfalls(result):
        return f"Not known, since {gaps[0].rstrip('.')}."
    if asked := unaccepted(result.open_questions):
        return f"It did in the rehearsal, but that leaves {count(len(asked), 'open question')}."
    return "For the part that --focus kept, yes." if result.focus else "Yes."


def _lost(record: RunRecord) -> str:
    result = record.result
    sentences = [what_is_lost(result)]
    outages = [
        it for it in result.findings if it.effect in (Effect.OUTAGE, Effect.API_OUTAGE) and not it.for_good
    ]
    if outages:
        longest, names = max(outages, key=lambda it: it.down_seconds or 0), {it.workload for it in outages}
        time = f"for {duration(longest.down_seconds)} in all" if longest.down_seconds else "for an instant"
        sentences.append(
            f"{len(names)} workloads go down and come back; {longest.workload} is down longest, {time}."
            if len(names) > 1
            else f"{longest.workload} goes down {time}."
        )
    for effect, words in _FURTHER_HARM.items():
        if harmed := [each.workload for each in result.findings if each.effect is effect]:
            sentences.append(f"{words} {listing(harmed, _MOST_NAMES)}.")
    if result.verdict is Verdict.SAFE:
        sentences.append("No workload goes down.")
    if result.verdict is Verdict.BLOCKED:
        sentences.append("What blocks the upgrade may hide more.")
    elif record.facts.scenario_failed:
        sentences.append("That holds only for the steps that ran.")
    elif record.command == "scenario" and result.operations and not record.facts.was_searched:
        sentences.append("That is in the one node order that was tried.")
    return " ".join(sentences)


def _first(record: RunRecord) -> str:
    if actions := to_do(record.result):
        more = f" That is the first of {len(actions)} things to do." if actions[1:] else ""
        return _action(actions[0]) + more
    if record.facts.scenario_failed:
        return "Find out why the scenario did not pass."
    if names := _addons_to_change(record):
        return f"Nothing blocks it, but see to {names}, as the table of add-ons says."
    if record.result.findings:
        return "Nothing: what goes down is accepted or tolerated."
    if warnings := record.result.warnings:
        return f"Nothing is required, but read the {count(len(warnings), 'warning')}."
    return "Nothing is required."


def _action(action: Action) -> str:
    return action.sentence(_MOST_NAMES) + ("" if action.is_new else " The gate lets this pass.")


def _addons_to_change(record: RunRecord) -> str:
    names = [each.addon for each in _facts(record).addons if each.needs_action]
    return listing(names, len(names))


def _to_do(record: RunRecord) -> Iterator[Block]:
    if actions := to_do(record.result):
        yield Items(list(map(_action, actions)), is_numbered=True)
        if names := _addons_to_change(record):
            yield f"For {names}, the table of add-ons says which release to install at which step."


def _findings(result: Result) -> Iterator[Block]:
    if result.verdict is Verdict.SAFE:
        yield f"Nothing, of {count(len(result.workloads), 'workload')} watched."
    rows: list[list[str]] = []
    for group in finding_groups(result):
        # Each add-on and object has a cause of its own, and none has a duration by which to sum them up.
        if group.is_shown_in_full or not group.down_time or len(group.findings) <= 2:
            rows += (finding_cells(each, result) for each in group.findings)
            continue
        first, names = group.first, listing(group.workloads, _MOST_NAMES)
        what = f"{wording.effect_of(first)}, {group.down_time}"
        subject = f"{group.subject}: {names}" if group.workloads[1:] else names
        rows.append([subject, what, f"For {first.workload}: {finding_cells(first, result)[2]}"])
    if rows:
        yield Table(FINDING_HEADINGS, rows)


def _addons(steps: Sequence[AddonStep]) -> Iterator[Block]:
    minors = sorted({each.minor for each in steps})
    for minor in minors:
        own = sorted(
            (it for it in steps if it.minor == minor), key=lambda it: (not it.needs_action, not it.fitting)
        )
        yield Table(
            ("Add-on today", f"Releases that fit both 1.{minor - 1} and 1.{minor}", "What to do"),
            [[f"{it.addon} {it.installed}".strip(), it.fitting or "Not known", it.advice] for it in own],
        )
    if minors:
        yield (
            "The ranges are the projects' own statements. A project may not let you skip its releases, so "
            "read its upgrade notes. Add-ons that are not listed were not checked."
        )


def _input(record: RunRecord, source: Origin, plan: PlanFacts, files: str) -> str:
    files = f"{files}. " if files else ""
    if (taken := source.snapshot_taken or plan.dumped_at) is None:
        return f"{files}It shows no date, as it has no snapshot and no heartbeat of a node."
    if not 0 < taken < record.started + _DAY:
        return f"{files}The date that it shows cannot be right."
    what = "The snapshot was taken" if source.snapshot_taken else "By its nodes' heartbeats, it was dumped"
    days = int(record.started // _DAY - taken // _DAY)
    age = f", {count(days, 'day')} before the rehearsal" if days > 0 else ""
    return f"{files}{what} on {_day(taken)}{age}."


def _commits(source: Origin) -> str:
    if not source.commits:
        return "None is known for the input."
    outside = f" It does not cover {listing(source.outside_git, _MOST_NAMES)}." if source.outside_git else ""
    return " ".join(_commit(each, is_all=not outside) for each in source.commits) + outside


def _commit(commit: Commit, *, is_all: bool) -> str:
    if commit.differing:
        return f"{commit.id[:12]}, but the input differs from it in {listing(commit.differing, _MOST_NAMES)}."
    if commit.has_other_changes:
        return f"{commit.id[:12]}, but other files in the repository differ from it, and may be in use."
    return f"{commit.id[:12]}, and the input's files are as committed." if is_all else f"{commit.id[:12]}."


def _day(seconds: float) -> str:
    return f"{datetime.fromtimestamp(seconds, UTC):%Y-%m-%d}"
