"""Reports a watched upgrade as plain lines for a pipe or a log: one for each change that matters."""

import time
from collections import defaultdict
from collections.abc import Iterator, Sequence

from kube_rehearsal.checks.live_outages import Downtime
from kube_rehearsal.checks.live_status import LiveStatus, News, NodePhase, NodeStatus
from kube_rehearsal.model.events import ContactLost, DrainFreed, DrainHeld, ForcedOut
from kube_rehearsal.model.wording import count, duration, listing
from kube_rehearsal.report.drain_commands import Kubectl, one_line
from kube_rehearsal.report.text import live_wording as wording
from kube_rehearsal.report.text.live_wording import StuckDrain, as_text, elapsed

# A log gets a line this often, since CI systems end a job that stays silent.
_PROGRESS_SECONDS = 60
# Between two progress lines, at most this many outages get lines of their own, and as many stuck drains.
_MOST_LISTED = 20
_PHASES = {NodePhase.WAITING: "in service and not upgraded"}


class PlainLines:
    def __init__(self, status: LiveStatus) -> None:
        self._status = status
        self._last_progress: float | None = None
        self._version = ""
        self._told_down: set[Downtime] = set()
        self._told_failing: set[str] = set()
        # By node and pod: what was said of a stuck drain, so that it is said again only if that changes.
        self._told_stuck: dict[tuple[str, str], object] = {}
        self._outages_listed = self._drains_listed = self._outages_left_out = 0

    def lines(self, news: News, now: float, kubectl: Kubectl, progress: Sequence[str]) -> list[str]:
        """Return the lines for this news. `progress` has the clauses that compare it with the rehearsal."""
        if self._status.began_at is None:
            return []
        said = [*self._contact(news), *self._control_plane(), *self._freed(news), *self._nodes(news)]
        said += self._back(news)
        if not self._status.lost:
            said += [*self._stuck(now, kubectl), *self._down()]
        said += self._probes()
        if self._last_progress is None or now - self._last_progress >= _PROGRESS_SECONDS:
            said += [*self._left_out(), self._progress(now, progress)]
            self._last_progress, self._outages_listed, self._drains_listed = now, 0, 0
        return self._stamped(said, now)

    def last_lines(self, now: float) -> list[str]:
        return self._stamped(list(self._left_out()), now)

    def _stamped(self, said: Sequence[str], now: float) -> list[str]:
        clock = time.strftime("%H:%M:%S", time.localtime(self._status.watching.started + now))
        # An indented line goes on from the one before. Without a time, a command can be copied as it is.
        return [as_text(" " * len(clock) + each if each[0] == " " else f"{clock} {each}") for each in said]

    def _contact(self, news: News) -> Iterator[str]:
        for event in news.contact:
            if isinstance(event, ContactLost):
                yield f"CONTACT LOST: {event.reason}. Nothing is known of the cluster until it is back."
            elif not event.is_open_ended:
                doubted = listing(self._status.in_doubt(event))
                doubt = f", in which {doubted} may have been down" if doubted else ""
                yield f"Contact is back. The cluster was not seen for {duration(event.seconds)}{doubt}."

    def _control_plane(self) -> Iterator[str]:
        before, self._version = self._version, self._status.version
        if before != self._version:
            yield f"The control plane is on {self._version}{f', and was on {before}' if before else ''}."

    def _nodes(self, news: News) -> Iterator[str]:
        alike: dict[str, list[NodeStatus]] = defaultdict(list)
        for node in news.nodes:
            if node.phase is NodePhase.UPGRADED:
                alike[f"upgraded to {node.latest.version}"].append(node)
            elif node.phase is not NodePhase.STUCK:
                alike[_PHASES.get(node.phase, node.phase)].append(node)
        for phase, nodes in alike.items():
            if len(nodes) > 1:
                yield f"Nodes {listing(each.latest.node for each in nodes)} are {phase}."
            else:
                words = wording.phase_of(nodes[0], self._status) if phase == NodePhase.DRAINING else phase
                yield f"Node {nodes[0].latest.node} is {words}."

    def _stuck(self, now: float, kubectl: Kubectl) -> Iterator[str]:
        untold = (
            each for key, each in self._status.holds.items() if self._told_stuck.get(key) != _gist(each)
        )
        if self._drains_listed < _MOST_LISTED:
            for drain in wording.stuck_drains(self._status, untold, kubectl)[
                : _MOST_LISTED - self._drains_listed
            ]:
                self._told_stuck |= {(each.hold.node, each.hold.pod): _gist(each) for each in drain.holds}
                self._drains_listed += 1
                yield from self._describe(drain, now, kubectl)

    def _describe(self, drain: StuckDrain, now: float, kubectl: Kubectl) -> Iterator[str]:
        yield (
            f"STUCK: the drain of {drain.nodes} is held by {drain.pods}. {drain.cause(self._status)} "
            f"{drain.deadline(now)}"
        )
        yield f" {drain.inferred}"
        if awaited := drain.awaited(self._status, kubectl):
            yield from (f" {awaited[0]}", f"   {one_line(awaited[1])}")
        if drain.remedy:
            yield f" To free {'the drain without it' if awaited else 'it'}: {drain.remedy.effect}"
            yield f"   {one_line(drain.remedy.command)}"

    def _freed(self, news: News) -> Iterator[str]:
        for held, event in news.freed:
            node, pod = held.hold.node, held.hold.pod
            if self._told_stuck.pop((node, pod), None) is None:
                continue
            after = elapsed(event.at - held.hold.at)
            if isinstance(event, DrainFreed) and event.was_given_up:
                yield f"The drain of {node} was given up after {after}, and {pod} is still there."
            elif isinstance(event, ForcedOut):
                yield f"FREED: {pod} was removed from {node} without an eviction, after {after}."
            else:
                yield f"FREED: the drain of {node} is no longer stuck on {pod}, after {after}."

    def _down(self) -> Iterator[str]:
        if self._outages_listed < _MOST_LISTED:
            untold = [each for each in self._status.down() if each not in self._told_down]
            for downtime in untold[: _MOST_LISTED - self._outages_listed]:
                self._told_down.add(downtime)
                yield self._went_down(downtime)

    def _went_down(self, downtime: Downtime) -> str:
        self._outages_listed += 1
        waiting = self._status.why_waiting(downtime.avail.workload) if downtime.end is None else ""
        return f"DOWN: {downtime.name}. {self._status.why_down(downtime)} {waiting}".rstrip()

    def _back(self, news: News) -> Iterator[str]:
        for downtime in news.back:
            if downtime in self._told_down:
                self._told_down.remove(downtime)
            elif downtime.is_only_scaling:
                continue
            elif self._outages_listed < _MOST_LISTED:
                yield self._went_down(downtime)
            else:
                self._outages_left_out += 1
                continue
            assert downtime.end is not None
            length = f"{'at least ' * downtime.began_unseen}{duration(downtime.end - downtime.start)}"
            if unseen := self._status.unseen_seconds(downtime.start, downtime.end):
                length += f", of which {duration(unseen)} were not seen"
            if downtime.was_scaled_down:
                yield f"{downtime.name} no longer counts as down after {length}: it was scaled down."
            else:
                yield f"BACK: {downtime.name}, after {length}."

    def _probes(self) -> Iterator[str]:
        for name, probe in self._status.probes.items():
            if probe.is_failing and name not in self._told_failing:
                self._told_failing.add(name)
                yield f"Probe {name} is FAILING: {probe.error}."
            elif not probe.is_failing and name in self._told_failing:
                self._told_failing.remove(name)
                length = duration((probe.back_at or 0) - (probe.failing_since or 0))
                yield f"Probe {name} is back after {length}. So far, {wording.requests_of(probe)}."

    def _left_out(self) -> Iterator[str]:
        left_out, self._outages_left_out = self._outages_left_out, 0
        if left_out:
            yield f"{count(left_out, 'further outage')} came and went. The report lists them."

    def _progress(self, now: float, against_rehearsal: Sequence[str]) -> str:
        status = self._status
        if status.lost:
            return f"Still no contact after {elapsed(now - status.lost.at)}: {status.lost.reason}."
        upgraded, total = wording.nodes_upgraded(status)
        phases = [each.phase for each in status.nodes.values() if each.phase.is_under_way]
        nodes = [f"{phases.count(each)} {each}" for each in NodePhase if each in phases]
        clauses = [
            ", ".join([f"{upgraded} of {count(total, 'node')} upgraded", *nodes]),
            f"{count(len(status.down()), 'workload')} down, {len(status.degraded())} degraded",
            *against_rehearsal,
        ]
        return f"Progress: {'; '.join(clauses)}."


def _gist(held: DrainHeld) -> object:
    """Return what decides the advice on a stuck drain."""
    hold = held.hold
    return hold.refusal, hold.detail, hold.pod_ready, hold.budgets
