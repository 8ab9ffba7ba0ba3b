"""Drives `rehearse watch`: follows a live cluster until the watch ends, and then judges and reports it.

The watch/ package records the history. From there on it is judged and saved as that of a rehearsal is.
"""

import logging
import math
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, closing, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Protocol

from kube_rehearsal.checks.against_rehearsal.prediction import prediction_of
from kube_rehearsal.checks.verdict import judge
from kube_rehearsal.history.log import History
from kube_rehearsal.history.record import RehearsalRecord, RunFacts, RunRecord
from kube_rehearsal.inputs.sources.origin import origin_of
from kube_rehearsal.model.errors import InputError, Source
from kube_rehearsal.model.events import (
    ControlPlaneIsSelfManaged,
    Described,
    Event,
    NodesAreReal,
    PreflightChecked,
    Watching,
)
from kube_rehearsal.model.prediction import Prediction
from kube_rehearsal.model.progress import Progress
from kube_rehearsal.model.result import GroupSummary
from kube_rehearsal.model.rules import GatePolicy
from kube_rehearsal.model.settings import Value, parse_duration
from kube_rehearsal.model.version import Version
from kube_rehearsal.model.watching import LIVE_CLUSTER, Concern, WatchEnding
from kube_rehearsal.model.wording import listing
from kube_rehearsal.providers import VIRTUAL_GROUP, group_of
from kube_rehearsal.providers.settings import parse_setting, shown
from kube_rehearsal.report.fleet import FleetRecord
from kube_rehearsal.run.records import record_of
from kube_rehearsal.run.spec import RunSpec
from kube_rehearsal.run.store.claiming import Extras, claimed_for_a_run
from kube_rehearsal.run.store.journal import Heading, kept_in
from kube_rehearsal.run.store.results_folder import ResultsFolder, folder_of
from kube_rehearsal.snapshot.kubeconfig import find_context, kubeconfig_files
from kube_rehearsal.watch.feed.feed import Feed
from kube_rehearsal.watch.preflight import preflight
from kube_rehearsal.watch.probes import Probes, parse_probes
from kube_rehearsal.watch.watcher import Watcher

_log = logging.getLogger(__name__)
_TICK_SECONDS = 0.25


class WatchDisplay(Protocol):
    """What the command shows while it watches. Only `result` may wait for a reader of the output."""

    def preflight(self, concerns: Sequence[Concern]) -> None: ...

    def live(
        self, prediction: Prediction | None
    ) -> AbstractContextManager[Callable[[Sequence[Event], float], bool]]:
        """Gives a function that shows new events, and returns whether the user has asked to stop."""

    def result(self, folder: ResultsFolder, fleet: FleetRecord) -> None: ...


@dataclass(frozen=True)
class _LiveCluster:
    """A cluster that has been read once, and whose watches are open."""

    feed: Feed
    watcher: Watcher
    prediction: Prediction | None
    concerns: Sequence[Concern]
    # As in `Result.upgrade`.
    upgrade: dict[str, str]


def check_before_upgrade(spec: RunSpec, progress: Progress) -> Sequence[Concern]:
    """Does what --preflight asks for. It leaves no files."""
    if extra := [f"--{name}" for name, it in (("for", spec.watch_for), ("probe", spec.probes)) if it]:
        raise InputError(f"--preflight only looks once, so it cannot be combined with {listing(extra)}")
    with _connected(spec, progress) as cluster:
        return cluster.concerns


def watch(spec: RunSpec, progress: Progress, display: WatchDisplay) -> FleetRecord:
    """Watches the cluster to the end, writes the results and reports, and returns their record."""
    if spec.expect and spec.out.resolve() in (spec.expect.resolve(), *spec.expect.resolve().parents):
        raise InputError("--out would replace the rehearsal that --expect names", Source(str(spec.out)))
    with claimed_for_a_run(spec.out, {spec.out: Extras(measured=True)}) as folder:
        fleet = FleetRecord({"": _watched(spec, progress, display)})
        folder.save_fleet(fleet)
        display.result(folder, fleet)
        folder.try_to_make_report(fleet.title, progress)
    return fleet


def _watched(spec: RunSpec, progress: Progress, display: WatchDisplay) -> RunRecord:
    seconds, addresses = _seconds_to_watch(spec), parse_probes(spec.probes)
    with _connected(spec, progress) as cluster, closing(Probes(addresses, cluster.feed.now)) as probes:
        history, started = cluster.watcher.history, cluster.feed.started
        display.preflight(cluster.concerns)
        facts = RunFacts(
            gate=GatePolicy(spec.policy.for_a_watch(), None, spec.strict),
            origin=origin_of([], context=history.of(Watching)[0].context),
            prediction=cluster.prediction,
        )
        probes.start()
        history.record(*probes.take())
        cluster.watcher.begin()
        heading = Heading(0, cluster.upgrade, (), started, facts)
        with kept_in(spec.out, heading, history.since), display.live(cluster.prediction) as show:
            _follow(cluster, probes, show, seconds, until=spec.until is not None)
    events = list(history)
    return record_of(
        [RehearsalRecord("", (), judge(events), events, {}, started, started, time.time())], facts
    )


def _follow(
    cluster: _LiveCluster,
    probes: Probes,
    show: Callable[[Sequence[Event], float], bool],
    seconds: float,
    *,
    until: bool,
) -> None:
    feed, watcher, history = cluster.feed, cluster.watcher, cluster.watcher.history
    target = Version.parse(cluster.upgrade["to"]) if "to" in cluster.upgrade else None
    shown_events, shown_at, could_end_at = 0, -math.inf, math.inf
    while True:
        updates = feed.take(_TICK_SECONDS)
        watcher.take(updates, feed.taken_until)
        if (now := feed.now()) - shown_at < _TICK_SECONDS:
            continue
        watcher.explain_lost_contact(feed.problem)
        history.record(*probes.take())
        events, shown_at = history.since(shown_events), now
        shown_events += len(events)
        if show(events, now):
            ending = WatchEnding.INTERRUPTED
        elif until and target and watcher.has_reached(target):
            ending = WatchEnding.REACHED
        elif feed.taken_until >= seconds:
            ending = WatchEnding.TIME_UP
        else:
            could_end_at = math.inf
            continue
        # For some seconds a dead connection looks like a quiet cluster, which must not pass for `safe`.
        could_end_at = min(could_end_at, feed.taken_until)
        if feed.heard_until >= could_end_at or watcher.has_nodes_left(target):
            break
    watcher.end(ending, target)
    # A request that still hangs is a failure too.
    probes.close()
    history.record(*probes.take())


@contextmanager
def _connected(spec: RunSpec, progress: Progress) -> Iterator[_LiveCluster]:
    """Checks the options, and only then reads the cluster and says go or no-go."""
    until = None if spec.until is None else str(Version.parse(spec.until))
    context = find_context(kubeconfig_files(spec.kubeconfig), spec.context)
    prediction = _prediction_in(spec.expect, spec.name_in_baseline) if spec.expect else None
    settings = list(_settings(spec, prediction))
    progress.say(f'Reading the cluster of context "{context.name}"')
    with closing(Feed(context)) as feed:
        snapshot, history = feed.start(), History()
        if spec.verbose:
            history.on_change = lambda event: _log.debug("%s", event)
        history.record(Watching(0, context.name, feed.started), NodesAreReal(0))
        watcher = Watcher(history, snapshot, feed.started, spec.policy.rules)
        # Only the state holds the objects from here on, so that replaced ones are freed.
        snapshot.objects.clear()
        for each in settings:
            watcher.choices.state(*each)
        target = until or (prediction.upgrade.get("to") if prediction else None)
        described = _described(watcher, target)
        history.record(described)
        if not watcher.control_plane.managed or (prediction and prediction.is_self_managed):
            history.record(ControlPlaneIsSelfManaged(0))
        concerns = preflight(
            watcher.state, list(history), prediction, snapshot.not_collected, watcher.drain_rules
        )
        history.record(PreflightChecked(0, concerns))
        yield _LiveCluster(feed, watcher, prediction, concerns, described.upgrade)


def _described(watcher: Watcher, target: str | None) -> Described:
    names = sorted(set(map(group_of, watcher.state.all("Node"))) - {VIRTUAL_GROUP})
    settings = {name: watcher.choices.of(name) for name in names}
    groups = [
        GroupSummary(name, it.provider.name, it.strategy.value, shown(it)) for name, it in settings.items()
    ]
    upgrade = {
        "from": str(watcher.oldest_version()),
        **({"to": target} if target else {}),
        "engine": LIVE_CLUSTER,
        "provider": ", ".join(dict.fromkeys(each.provider for each in groups)),
    }
    return Described(0, upgrade, tuple(groups))


def _settings(spec: RunSpec, prediction: Prediction | None) -> Iterator[tuple[str, Value, str | None]]:
    """Yields the name, value and group of each setting on which a provider's deadline may depend.

    Those of the rehearsal hold for each group, unless the user states another now.
    """
    stated = {**spec.settings, **({"provider": spec.provider} if spec.provider else {})}
    for group in prediction.groups if prediction else ():
        for name, text in {**group.settings, "provider": group.provider}.items():
            if name not in stated and "provider" not in stated:
                yield name, parse_setting(name, text), group.group
    for key, text in stated.items():
        group_name, _, name = key.rpartition(".")
        yield name, parse_setting(name, text), group_name or None


def _seconds_to_watch(spec: RunSpec) -> float:
    seconds = math.inf if spec.watch_for is None else parse_duration(spec.watch_for.strip())
    if seconds is None:
        raise InputError(f"--for takes a duration such as 90m or 2h30m, not {spec.watch_for!r}")
    return seconds


def _prediction_in(path: Path, cluster: str) -> Prediction:
    """Reads the rehearsal in a folder of results. In a fleet's folder, it is that of `cluster`."""
    stored = ResultsFolder(path).stored()
    clusters = stored.clusters if isinstance(stored, FleetRecord) else {}
    record = clusters.get("") or clusters.get(cluster)
    if record is None and clusters:
        folders = listing(str(folder_of(path, name)) for name in clusters)
        raise InputError(f"this is a fleet's folder; name that of one cluster: {folders}", Source(str(path)))
    if record is None or record.command != "upgrade":
        raise InputError("--expect needs the --out of `rehearse upgrade`", Source(str(path)))
    return prediction_of(record, str(path))


def with_settings_of(spec: RunSpec, file: RunSpec) -> RunSpec:
    """Takes from rehearsal.toml what bears on a watch: its rules, acceptances, provider and settings.

    In a fleet, those are of the [[cluster]] that has the watched context.
    """
    context = spec.context or file.context
    name, own = next(
        ((n, it) for n, it in file.fleet.items() if context and it.context == context), ("", file)
    )
    return replace(
        spec,
        context=context,
        kubeconfig=spec.kubeconfig or (own.kubeconfig if own.context == context else None),
        policy=own.policy,
        provider=spec.provider or own.provider,
        settings={**own.settings, **spec.settings},
        name_in_baseline=name,
    )
