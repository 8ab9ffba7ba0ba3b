"""Lays out the live screen of a watched upgrade, for a terminal of any size.

Each section can be drawn in any number of rows. `_SHARES` says in which order they get the rows there are.
"""

import math
import textwrap
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cached_property, partial

from rich.text import Text

from kube_rehearsal.checks.analysis.availability import Availability
from kube_rehearsal.checks.live_outages import Downtime
from kube_rehearsal.checks.live_status import LiveStatus, NodePhase, NodeStatus, ProbeStatus
from kube_rehearsal.model.watching import Concern
from kube_rehearsal.model.wording import count, duration
from kube_rehearsal.report.drain_commands import Command, Kubectl, shell_lines
from kube_rehearsal.report.text import live_wording as wording
from kube_rehearsal.report.text.live_wording import StuckDrain, as_text, elapsed

Lines = list[Text]
# Some words, with or without a style.
Part = str | tuple[str, str]
# The ways to draw one entry of a list, from the fullest to the shortest.
Entry = Callable[[], Iterable[Lines]]

_ALL = 10_000
# A section and the most rows that it may have by then. Those that matter most come first.
_SHARES = (
    *(("contact", 1), ("stuck", 1), ("workloads", 1), ("contact", _ALL), ("first stuck", _ALL)),
    *(("nodes", 1), ("title", 1), ("workloads", 4), ("probes", 1), ("progress", 1), ("nodes", 4)),
    *(("control plane", 1), ("preflight", 1), ("waiting", 1), ("probes", 4), ("progress", 3)),
    *(("workloads", 8), ("gaps", _ALL), ("stuck", _ALL), ("nodes", 10), ("workloads", 20)),
    *(("probes", _ALL), ("nodes", _ALL), ("preflight", _ALL), ("workloads", _ALL)),
)
# The order on the screen. If there is room, an empty row comes between these parts.
_PARTS = (
    ("title",),
    ("contact",),
    ("stuck",),
    ("workloads",),
    ("nodes", "waiting"),
    ("control plane", "progress", "probes"),
    ("preflight",),
)
_PHASE_STYLES = {
    NodePhase.STUCK: "bold red",
    NodePhase.NOT_READY: "red",
    NodePhase.DRAINING: "yellow",
    NodePhase.JOINING: "cyan",
    NodePhase.DRAINED: "cyan",
    NodePhase.CORDONED: "yellow",
    NodePhase.WAITING: "",
    NodePhase.UPGRADED: "green",
    NodePhase.REMOVED: "dim",
}
# With more nodes than this, only those under way are listed.
_FEW_NODES = 12
# A probe that has recorded nothing for this long is not shown as answering.
_STALE_SECONDS = 10
_INDENT = "  "


class Screen:
    """One picture of the status. `progress` has the clauses that compare it with the rehearsal."""

    def __init__(
        self, status: LiveStatus, now: float, kubectl: Kubectl, progress: Sequence[str], width: int
    ) -> None:
        self._status, self._now, self._kubectl = status, now, kubectl
        self._against_rehearsal, self._width = progress, width
        self._drawn: dict[Entry, list[Lines]] = {}

    def lines(self, height: int) -> Lines:
        """Return at most `height` lines, none of them wider than the screen."""
        sections: dict[str, Callable[[int], Lines]] = {"title": self._title, "contact": self._contact}
        if self._status.began_at is not None:
            sections["probes"] = self._probes
        if self._status.began_at is not None and not self._status.lost:
            sections |= {
                "stuck": self._stuck,
                "first stuck": self._first_stuck,
                "workloads": self._workloads,
                "nodes": self._nodes,
                "waiting": self._waiting,
                "control plane": self._control_plane,
                "progress": self._progress,
                "preflight": self._preflight,
            }
        drawn: dict[str, Lines] = defaultdict(list)
        free, has_gaps = height, False
        for share, most in _SHARES:
            if share == "gaps":
                gaps = sum(any(drawn[name] for name in part) for part in _PARTS) - 1
                has_gaps = gaps <= free
                free -= gaps * has_gaps
            elif share in sections and free:
                name = share.removeprefix("first ")
                rows = min(most, len(drawn[name]) + free)
                lines = sections[share](rows)[:rows]
                free += len(drawn[name]) - len(lines)
                drawn[name] = lines
        screen: Lines = []
        for part in _PARTS:
            lines = [line for name in part for line in drawn[name]]
            screen += [Text(), *lines] if has_gaps and screen and lines else lines
        return screen

    def _title(self, _rows: int) -> Lines:
        status = self._status
        context = (status.watching.context, "bold")
        target = f" to {status.target}" if status.target else ""
        unseen = sum(each.seconds for each in status.unseen)
        gap = (f" ({duration(round(unseen, 1))} not seen)" if unseen else "", "yellow")
        watched = f"watched for {elapsed(self._now)}"
        return [
            self._widest(
                (
                    "Upgrade of ",
                    context,
                    f"{target}, {watched}",
                    gap,
                    (". Ctrl-C ends the watch and reports.", "dim"),
                ),
                ("Upgrade of ", context, f"{target}, {watched}", gap),
                (context, f"{target}, {elapsed(self._now)}", gap),
                (context, gap),
            )
        ]

    def _contact(self, _rows: int) -> Lines:
        if not (lost := self._status.lost):
            return (
                [] if self._status.began_at is not None else self._wrapped("Reading the cluster.", "dim", "")
            )
        return [
            self._line(_badge("CONTACT LOST", "red"), (f" for {elapsed(self._now - lost.at)}", "bold red")),
            *self._wrapped(f"Reason: {lost.reason}."),
            *self._wrapped("Nothing is known of the nodes and workloads until it is back. Reconnecting."),
        ]

    @cached_property
    def _stuck_entries(self) -> list[Entry]:
        drains = wording.stuck_drains(self._status, self._status.holds.values(), self._kubectl)
        return [partial(self._stuck_drain, each) for each in drains]

    def _stuck(self, rows: int) -> Lines:
        return self._listed(self._stuck_entries, rows, "stuck", "bold red", spare=1)

    def _first_stuck(self, rows: int) -> Lines:
        """Draw the most urgent stuck drain in its second, tighter way, with a few rows for the others."""
        if not (entries := self._stuck_entries):
            return []
        return self._stuck(min(rows, len(self._ways(entries[0])[1]) + min(len(entries) - 1, 2)))

    def _stuck_drain(self, drain: StuckDrain) -> Iterator[Lines]:
        badge, since = _badge("STUCK", "red"), elapsed(self._now - drain.since)
        nodes = (f" {drain.nodes}", "bold")
        whole = self._line(badge, nodes, f" for {since}, held by {drain.pods}", cut=False)
        head = [whole]
        if whole.cell_len > self._width:
            head = [self._widest((badge, nodes, f" for {since}"), (badge, nodes))]
            head += self._wrapped(f"Held by {drain.pods}")
        cause, deadline = drain.cause(self._status), drain.deadline(self._now)
        urgency = "" if drain.holds[0].deadline is None else "bold yellow"
        why = [*self._wrapped(cause), *self._wrapped(deadline, urgency)]
        brief = [*self._wrapped(f"Inferred: {cause}"), *self._wrapped(deadline, urgency)]
        look, free = [], []
        if awaited := drain.awaited(self._status, self._kubectl):
            look = [*self._wrapped(awaited[0]), *self._command(awaited[1])]
        if drain.remedy:
            effect = f"To free {'the drain without it' if awaited else 'it'}: {drain.remedy.effect}"
            free = [*self._wrapped(effect), *self._command(drain.remedy.command)]
        # A command is shown whole and with what it costs, or not at all.
        hint = [self._line((f"{_INDENT}A larger window shows {'more' if look else 'the command'}.", "dim"))]
        yield [*head, *why, *self._wrapped(drain.inferred, "dim"), *look, *free]
        yield [*head, *brief, *look, *free]
        if look:
            yield [*head, *brief, *look, *hint]
            yield [*head, *brief, *look]
        if look or free:
            cut = [self._line(f"{_INDENT}Inferred: {cause}"), self._line((_INDENT + deadline, urgency))]
            yield [*head, *cut, *(look or free)]
        yield [*head, *brief, *(hint if look or free else ())]
        yield head
        yield [self._line(badge, nodes, f" by {drain.pods}")]

    @cached_property
    def _workload_entries(self) -> tuple[list[Entry], list[Entry]]:
        down: list[Entry] = [partial(self._down, each) for each in self._status.down()]
        return down, [partial(self._degraded, each) for each in self._status.degraded()]

    def _workloads(self, rows: int) -> Lines:
        status, (down, degraded) = self._status, self._workload_entries
        if rows == 1 and len(down) == 1:
            return self._ways(down[0])[-1]
        counts = [(f"{len(down)} down", "bold red")] if down else [("none down", "green")]
        counts += [(", ", ""), (f"{len(degraded)} degraded", "yellow")] if degraded else []
        heading, (seconds, name) = (("Workloads: ", "bold"), *counts), status.longest
        past = f"; {count(status.past_outages, 'outage')} earlier" if status.past_outages else ""
        longest = f" ({'longest: ' * (status.past_outages > 1)}{name}, {duration(seconds)})" if past else ""
        entries = self._listed([*down, *degraded], rows - 1, "down or degraded" if down else "degraded")
        return [self._widest((*heading, past + longest), (*heading, past), heading), *entries]

    def _down(self, downtime: Downtime) -> Iterator[Lines]:
        status = self._status
        start = (_badge("DOWN", "red"), (f" {downtime.name}", "bold"))
        since = f" for {'at least ' * downtime.began_unseen}{elapsed(self._now - downtime.start)}"
        head = self._widest((*start, since, _ready(downtime.avail)), keep=(start, since))
        began, waiting = status.why_down(downtime), status.why_waiting(downtime.avail.workload)
        yield [head, *self._wrapped(f"{began} {waiting}")]
        yield [head, self._line(_INDENT + (waiting or began))]
        yield [head]

    def _degraded(self, avail: Availability) -> Iterator[Lines]:
        status, workload = self._status, avail.workload
        start = ((" degraded" if avail.ready else " not ready", "yellow"), f" {workload.key}")
        since = f" for {elapsed(self._now - status.short_since[workload])}"
        if status.short_since[workload] == status.began_at:
            since = " from the start"
        head = self._widest((*start, since, _ready(avail)), keep=(start, since))
        if waiting := status.why_waiting(workload):
            yield [head, *self._wrapped(waiting, "dim")]
        yield [head]

    def _nodes(self, rows: int) -> Lines:
        nodes = list(self._status.nodes.values())
        upgraded, total = wording.nodes_upgraded(self._status)
        heading = (("Nodes: ", "bold"), f"{upgraded} of {total} upgraded")
        others = [each for each in nodes if each.phase is not NodePhase.UPGRADED]
        busy = [each for each in others if each.phase.is_under_way]
        tally = _tally(others, ", ")
        # Each phase has two parts, and those that matter least are left off first.
        lines = [self._widest(*((*heading, *tally[:parts]) for parts in range(len(tally), -1, -2)))]
        listed = [each for each in nodes if not each.latest.gone] if total <= _FEW_NODES else busy
        listed = listed if len(listed) < rows else busy
        order = list(NodePhase)
        listed = sorted(listed, key=lambda each: (order.index(each.phase), each.since, each.latest.node))
        if len(listed) < total:
            lines += self._groups(nodes, rows - 1 - min(len(listed), 3))
        room = rows - len(lines)
        shown = listed if len(listed) <= room else listed[: max(room - 1, 0)]
        lines += self._node_rows(shown)
        if shown and len(shown) < len(listed):
            lines.append(self._line((f"{_INDENT}and {len(listed) - len(shown)} more under way", "dim")))
        return lines

    def _groups(self, nodes: Sequence[NodeStatus], rows: int) -> Lines:
        groups: dict[str, list[NodeStatus]] = defaultdict(list)
        for node in nodes:
            groups[node.latest.group].append(node)
        if len(groups) < 2 or rows < 2:
            return []
        names = sorted(groups, key=lambda name: (not any(it.phase.is_under_way for it in groups[name]), name))
        shown = names if len(names) <= rows else names[: rows - 1]
        width = min(max(map(len, shown)), self._width // 3)
        lines = [
            self._line(_INDENT, (_fitted(name, width), "bold"), *_tally(groups[name], "  ")) for name in shown
        ]
        if len(shown) < len(names):
            lines.append(self._line((f"{_INDENT}and {len(names) - len(shown)} more groups", "dim")))
        return lines

    def _node_rows(self, nodes: Sequence[NodeStatus]) -> Lines:
        if not nodes:
            return []
        phases = [wording.phase_of(each, self._status) for each in nodes]
        phase_width = max(map(len, phases))
        name_width = max(len(each.latest.node) for each in nodes)
        name_width = min(name_width, max(self._width - phase_width - 2 * len(_INDENT), 8))
        times = [elapsed(self._now - each.since) if each.phase.is_under_way else "" for each in nodes]
        # Further columns are shown as far as they fit.
        room, extras = self._width - name_width - phase_width - 2 * len(_INDENT), [""] * len(nodes)
        for column in (times, [it.latest.version for it in nodes], [it.latest.group for it in nodes]):
            if (width := max(map(len, column))) and (room := room - width - 2) >= 0:
                extras = [f"{extra}  {cell:{width}}" for extra, cell in zip(extras, column, strict=True)]
        return [
            self._line(
                f"{_INDENT}{_fitted(node.latest.node, name_width)}  ",
                (phase.ljust(phase_width), _PHASE_STYLES[node.phase]),
                (extra, "dim"),
            )
            for node, phase, extra in zip(nodes, phases, extras, strict=True)
        ]

    def _waiting(self, _rows: int) -> Lines:
        waiting = [each for each in self._status.holds.values() if not each.is_stuck]
        return [self._line((_INDENT + wording.waiting_drains(waiting), "dim"))] if waiting else []

    def _control_plane(self, _rows: int) -> Lines:
        heading = ("Control plane: ", "bold")
        return [self._widest((heading, wording.control_plane(self._status)), (heading, self._status.version))]

    def _progress(self, rows: int) -> Lines:
        if not self._against_rehearsal:
            return []
        heading, clauses = "Progress: ", self._against_rehearsal
        lines = self._wrapped(f"{heading}{'; '.join(clauses)}", first_indent="")
        if len(lines) > rows:
            lines = [self._line(heading + clauses[0])]
        lines[0].stylize("bold", 0, len(heading))
        return lines

    def _probes(self, rows: int) -> Lines:
        probes = sorted(self._status.probes.items(), key=lambda each: not each[1].is_failing)
        lines = [self._probe(*each) for each in probes]
        if len(lines) <= rows:
            return lines
        rest = [probe for _, probe in probes[rows - 1 :]]
        failing = sum(each.is_failing for each in rest)
        heading = (f"{len(rest)} {'more ' * (rows > 1)}probes: ", "bold")
        return [
            *lines[: rows - 1],
            self._line(heading, (f"{failing} failing", "bold red" if failing else "")),
        ]

    def _probe(self, name: str, probe: ProbeStatus) -> Text:
        heading, toll = (f"Probe {name}: ", "bold"), f", {wording.requests_of(probe)}"
        if probe.is_failing:
            state = (f"FAILING for {elapsed(self._now - (probe.failing_since or 0))}", "bold red")
            return self._widest(
                (heading, state, f" ({probe.error}){toll}"), (heading, state, f" ({probe.error})")
            )
        if probe.last_sent is None or self._now - probe.last_sent > _STALE_SECONDS:
            return self._line(heading, ("no recent answer", "yellow"))
        return self._widest(
            (heading, ("answers", "green"), toll), (heading, ("answers", "green"), f", {probe.failed} failed")
        )

    def _preflight(self, rows: int) -> Lines:
        """Recall the go or no-go, since this screen covers it a moment after it is printed."""
        if (concerns := self._status.concerns) is None:
            return []
        no_go = [each for each in concerns if each.is_no_go]
        verdict = ("NO-GO", "bold red") if no_go else ("GO", "green")
        heading = (("At the start: ", "bold"), verdict)
        counted = f", with {count(len(concerns), 'concern')}" if concerns else ""
        lines = [self._widest((*heading, counted), heading)]
        # Once the upgrade is under way, what holds now matters more.
        if all(each.since <= (self._status.began_at or 0) for each in self._status.nodes.values()):
            ordered = [*no_go, *(each for each in concerns if not each.is_no_go)]
            lines += self._listed([partial(self._concern, each) for each in ordered], rows - 1, "to know")
        return lines

    def _concern(self, concern: Concern) -> Iterator[Lines]:
        style, words = "" if concern.is_no_go else "dim", f"- {wording.concern_text(concern)}"
        yield self._wrapped(f"{words} {concern.fix if concern.is_no_go else ''}", style, _INDENT * 2, _INDENT)
        yield [self._line((_INDENT + words, style))]

    def _listed(
        self, entries: Sequence[Entry], rows: int, what: str, style: str = "dim", spare: int = 3
    ) -> Lines:
        """Draw each entry as fully as leaves `spare` rows for those after it, and count those left out."""
        lines: Lines = []
        for index, entry in enumerate(entries):
            free, after = rows - len(lines), len(entries) - index - 1
            if free <= 0:
                break
            if free == 1 and after and lines:
                return [*lines, self._line((f"and {after + 1} more {what}", style))]
            room = max(free - min(after, spare), 1)
            lines += next(each for each in self._ways(entry) if len(each) <= room)
        return lines

    def _ways(self, entry: Entry) -> list[Lines]:
        if entry not in self._drawn:
            self._drawn[entry] = list(entry())
        return self._drawn[entry]

    def _command(self, command: Command) -> Lines:
        lines = shell_lines(command, self._width, _INDENT * 2)
        return [Text(each, "cyan") for each in lines] if max(map(len, lines)) <= self._width else []

    def _wrapped(
        self, words: str, style: str = "", indent: str = _INDENT, first_indent: str | None = None
    ) -> Lines:
        lines = textwrap.wrap(
            as_text(words),
            max(self._width, len(indent) + 1),
            initial_indent=indent if first_indent is None else first_indent,
            subsequent_indent=indent,
            break_on_hyphens=False,
        )
        return [self._line((each, style)) for each in lines]

    def _widest(self, *ways: Sequence[Part], keep: tuple[Sequence[Part], str] | None = None) -> Text:
        """Return the first way that fits. If none does, cut the last, or else the first half of `keep`."""
        for parts in ways:
            if (line := self._line(*parts, cut=False)).cell_len <= self._width:
                return line
        if keep is None:
            return self._line(*ways[-1])
        line = self._line(*keep[0])
        line.truncate(max(self._width - len(keep[1]), 1), overflow="ellipsis")
        return line + self._line(keep[1]) if len(keep[1]) < self._width else line

    def _line(self, *parts: Part, cut: bool = True) -> Text:
        styled = ((each, "") if isinstance(each, str) else each for each in parts)
        line = Text.assemble(*((as_text(words), style) for words, style in styled))
        if cut:
            line.truncate(self._width, overflow="ellipsis")
        return line


def _badge(word: str, colour: str) -> Part:
    return f" {word} ", f"bold reverse {colour}"


def _ready(avail: Availability) -> str:
    return f", {avail.ready} of {avail.expected} ready" if avail.ready < avail.expected else ""


def _tally(nodes: Iterable[NodeStatus], lead: str) -> list[Part]:
    counts = Counter(each.phase for each in nodes)
    parts: list[Part] = []
    for phase in filter(counts.get, NodePhase):
        parts += [", " if parts else lead, (f"{counts[phase]} {phase}", _PHASE_STYLES[phase])]
    return parts


def _fitted(name: str, width: int) -> str:
    """Pad a name to the width, or cut its middle out, since nodes' names differ at either end."""
    if len(name) <= width:
        return name.ljust(width)
    return f"{name[: math.ceil((width - 1) / 2)]}…{name[len(name) - (width - 1) // 2 :]}"
