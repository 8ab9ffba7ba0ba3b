"""Words the account of a real upgrade, which the reports of `rehearse watch` show in place of a plan."""

from collections.abc import Iterator
from datetime import UTC, datetime

from kube_rehearsal.model.result import Effect, Result, Verdict
from kube_rehearsal.model.watching import EndCheck, HoldEnding, NodeLog, WatchSummary
from kube_rehearsal.model.wording import count, duration, listing, sentence
from kube_rehearsal.report import wording
from kube_rehearsal.report.comparison import comparison_line, comparison_sections
from kube_rehearsal.report.plan.blocks import Block, Section, Table, Topic
from kube_rehearsal.report.to_do import to_do, what_is_lost

_MOST_NAMES = 8
_MOST_ROWS = 20
_FURTHER_HARM = {
    Effect.JOB_FAILED: "Jobs failed in",
    Effect.DROPPED_REQUESTS: "Requests were dropped by",
    Effect.QUORUM_LOSS: "The quorum was lost in",
}
_UNSEEN = (
    "Nothing counts as up in these times. A pod is taken to have stayed ready only if its Ready condition "
    "had not changed afterwards. What changed in them is dated at their end."
)
_INFERRED = "A refused eviction leaves no trace in the API, so these causes are inferred."


def answers(result: Result, watch: WatchSummary) -> list[tuple[str, str]]:
    """Return the questions that are asked after an upgrade, each with its answer."""
    compared = [("Was it as rehearsed?", line)] if (line := comparison_line(result)) else []
    return [
        ("Did it finish?", f"{_finished(watch)} {result.headline}"),
        ("What was lost?", _lost(result)),
        ("What do I do first?", _first(result)),
        ("How long did it take?", how_long(result, watch)),
        *compared,
    ]


def origin(result: Result, watch: WatchSummary) -> list[tuple[str, str]]:
    """Return what was watched and when, as labels and texts."""
    began = f"{datetime.fromtimestamp(watch.started, UTC):%Y-%m-%d at %H:%M:%S}"
    provider = [("Provider", result.upgrade["provider"])] if "provider" in result.upgrade else []
    return [
        ("Context", watch.context),
        *provider,
        ("Watched", f"From {began} (UTC), for {duration(watch.watched_seconds)}"),
    ]


def sections(result: Result, watch: WatchSummary) -> list[Section]:
    """Return the sections that only a watch has, in the order in which they are read."""
    compared = (
        Section(
            Topic.COMPARISON,
            [*filter(None, [it.text]), *([Table(*it.table)] if it.table else [])],
            it.heading,
        )
        for it in comparison_sections(result)
    )
    found = [
        Section(Topic.END_CHECKS, [Table(("Check", "Result"), list(map(_check_cells, watch.end_checks)))]),
        Section(Topic.HOLDS, list(_holds(watch))),
        Section(Topic.UNSEEN, list(_unseen(watch))),
        Section(Topic.PROBES, list(_probes(result))),
        *compared,
        Section(Topic.CONCERNS, list(_concerns(watch))),
        Section(Topic.NODES, list(_nodes(watch))),
    ]
    return [each for each in found if each.blocks]


def how_long(result: Result, watch: WatchSummary) -> str:
    watched = f"The cluster was watched for {duration(watch.watched_seconds)}"
    if watch.unseen_seconds:
        watched += f", of which {duration(watch.unseen_seconds)} went unseen"
    if watch.upgrade_began is None or not (watch.saw_upgrade or watch.holds):
        return f"No upgrade was seen. {watched}."
    first, last = (_time(watch, watch.upgrade_began + each) for each in (0, result.duration_seconds))
    so_far = "" if watch.is_finished else " so far"
    return f"It took {duration(result.duration_seconds)}{so_far}, from {first} to {last} UTC. {watched}."


def check_outcome(check: EndCheck) -> str:
    """Say whether an end check holds, as in "no: n2 and n3"."""
    names = listing(check.exceptions, _MOST_NAMES)
    if check.holds is None:
        return f"not known; when last seen, no: {names}" if names else "not known, as the end was not seen"
    return "yes" if check.holds else f"no: {names}"


def _check_cells(check: EndCheck) -> list[str]:
    return [check.claim, check_outcome(check)]


def _finished(watch: WatchSummary) -> str:
    if not (watch.saw_upgrade or watch.holds):
        return "No upgrade was seen."
    if watch.saw_upgrade and watch.is_finished:
        return "Yes."
    return (
        "Not known." if any(each.holds is None for each in watch.end_checks) else "Not while it was watched."
    )


def _lost(result: Result) -> str:
    sentences = [what_is_lost(result)]
    outages = [
        it for it in result.findings if it.effect in (Effect.OUTAGE, Effect.API_OUTAGE) and not it.for_good
    ]
    if outages:
        longest, names = max(outages, key=lambda it: it.down_seconds or 0), {it.workload for it in outages}
        if len(names) > 1:
            sentences.append(f"{len(names)} workloads went down.")
        which = f"The longest was {longest.workload}," if len(names) > 1 else f"{longest.workload} was"
        sentences.append(f"{which} {wording.down_time(longest)}.")
    for effect, words in _FURTHER_HARM.items():
        if harmed := [each.workload for each in result.findings if each.effect is effect]:
            sentences.append(f"{words} {listing(harmed, _MOST_NAMES)}.")
    if result.verdict is Verdict.SAFE:
        sentences.append("No workload went down.")
    return " ".join(sentences)


def _first(result: Result) -> str:
    if actions := to_do(result):
        more = f" That is the first of {len(actions)} things to do." if actions[1:] else ""
        return actions[0].sentence(_MOST_NAMES) + more
    if result.findings:
        return "Nothing: what went down is accepted or tolerated."
    if result.warnings:
        return f"Nothing is required, but read the {count(len(result.warnings), 'warning')}."
    return "Nothing is required."


def _holds(watch: WatchSummary) -> Iterator[Block]:
    worst_first = sorted(
        watch.holds, key=lambda it: (it.ending is not HoldEnding.STILL_HELD, not it.is_blocker, -it.seconds)
    )
    rows = [
        [it.node, it.pod, _time(watch, it.at), f"{duration(it.seconds)}, {it.ending}", it.cause]
        for it in worst_first
    ]
    if rows:
        yield Table(("Node", "Pod", "From (UTC)", "Held for", "Cause"), rows, _MOST_ROWS)
        yield _INFERRED


def _unseen(watch: WatchSummary) -> Iterator[Block]:
    rows = [[_time(watch, it.at), duration(it.seconds), sentence(it.reason)] for it in watch.unseen]
    if rows:
        yield Table(("From (UTC)", "For", "Why"), rows, _MOST_ROWS)
        yield _UNSEEN


def _probes(result: Result) -> Iterator[Block]:
    if rows := [[it.service, it.request, wording.traffic_outcome(it)] for it in result.traffic]:
        yield Table(("Name", "Request", "Result"), rows)


def _concerns(watch: WatchSummary) -> Iterator[Block]:
    rows = [
        ["no-go" if each.is_no_go else "note", each.subject, f"{each.message} {each.fix}".strip()]
        for each in sorted(watch.concerns, key=lambda each: not each.is_no_go)
    ]
    if rows:
        yield Table(("Weight", "About", "Concern"), rows, _MOST_ROWS)


def _nodes(watch: WatchSummary) -> Iterator[Block]:
    headings = ("Node", "Version", "Joined", "Cordoned", "Drained", "In service", "Removed")
    rows = [
        cells for each in watch.nodes if any((cells := _node_cells(each, watch))[2:]) or _has_changed(each)
    ]
    if rows:
        used = [column for column in range(len(headings)) if any(row[column] for row in rows)]
        yield Table([headings[it] for it in used], [[row[it] for it in used] for row in rows], _MOST_ROWS)
        if others := len(watch.nodes) - len(rows):
            yield f"Nothing happened to {count(others, 'other node')}."


def _has_changed(log: NodeLog) -> bool:
    return log.first_version != log.last_version


def _node_cells(log: NodeLog, watch: WatchSummary) -> list[str]:
    # The suffix of a provider's build, as in v1.34.2-eks-1a2b3c, is in result.json.
    versions = dict.fromkeys(each.partition("-")[0] for each in (log.first_version, log.last_version))
    steps = (log.joined, log.cordoned, log.drained, log.in_service, log.removed)
    times = ["" if each is None else _step_time(watch, each) for each in steps]
    return [log.node, " to ".join(versions), *times]


def _step_time(watch: WatchSummary, at: float) -> str:
    if not at:
        return "earlier"
    was_unseen = any(each.at < at <= each.at + each.seconds for each in watch.unseen)
    return f"{'by ' * was_unseen}{_time(watch, at)}"


def _time(watch: WatchSummary, at: float) -> str:
    """Give the time of day in UTC, with the date if that is not the one on which the watch began."""
    moment, first = (datetime.fromtimestamp(round(watch.started + each), UTC) for each in (at, 0))
    return f"{moment:%H:%M:%S}" if moment.date() == first.date() else f"{moment:%Y-%m-%d %H:%M:%S}"
