"""Rehearses one cluster as often as its spec asks, and judges the whole.

An upgrade is rehearsed once for each seed, and again for --compare and --fix. A failure is rehearsed once for
each loss. `prepare_cluster` does what needs this machine, such as reading a live cluster. `rehearse_cluster`
does the rest, and can run on any worker.
"""

import logging
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from kube_rehearsal.api.selection import resolve
from kube_rehearsal.checks import seed_search, whole_run
from kube_rehearsal.checks.other_way import other_way_message, way_questions
from kube_rehearsal.fixes.output.folders import PATCHED, PATCHES, UNBLOCKED, forget_fixes
from kube_rehearsal.gate.statuses import is_excused, is_tolerated
from kube_rehearsal.history.record import RehearsalRecord, RunFacts, RunRecord
from kube_rehearsal.inputs.disclosure import decide_disclosure
from kube_rehearsal.inputs.reader import read_result
from kube_rehearsal.inputs.sources.origin import origin_of
from kube_rehearsal.model.errors import InputError, Source
from kube_rehearsal.model.plan_facts import Origin
from kube_rehearsal.model.progress import Progress
from kube_rehearsal.model.result import Effect, GroupSummary, Result, StrategySummary
from kube_rehearsal.model.rules import GatePolicy
from kube_rehearsal.model.settings import Strategy, show_setting
from kube_rehearsal.model.version import NEXT, Version
from kube_rehearsal.model.wording import count, listing, suggestion
from kube_rehearsal.providers import CONTROL_PLANE, PROVIDERS
from kube_rehearsal.providers.settings import parse_setting, why_no_skipping
from kube_rehearsal.run.fixing import rehearse_fixes
from kube_rehearsal.run.one_rehearsal import (
    Attempt,
    Rehearsed,
    Trial,
    Variant,
    open_rehearsal,
    rehearse_once,
    unfinished_rehearsal,
    with_its_steps,
)
from kube_rehearsal.run.parallel.jobs import Job, carry_out
from kube_rehearsal.run.parallel.workers import Workers
from kube_rehearsal.run.records import record_of
from kube_rehearsal.run.repeating import feature_comments
from kube_rehearsal.run.spec import RunSpec
from kube_rehearsal.run.store.results_folder import SNAPSHOT, ResultsFolder, folder_of

# What a run writes beside its reports.
BY_PRODUCTS = (SNAPSHOT, PATCHED, PATCHES)
_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class PreparedCluster:
    """A cluster that is ready to hand to a worker. A live one has become a snapshot among the paths."""

    spec: RunSpec
    gate: GatePolicy
    origin: Origin


def prepare_cluster(spec: RunSpec, progress: Progress) -> PreparedCluster:
    """Checks the options, loads the baseline, and takes the snapshot if the cluster is a live one.

    Bad options are refused before any cluster or registry is called. The caller has locked and cleared the
    folder of results.
    """
    if spec.command == "upgrade":
        forget_fixes(spec.out, spec.files, fixing=spec.fix)
    gate = GatePolicy(spec.policy, _baseline(spec, progress), spec.strict)
    check_spec(spec)
    settings = {
        key: show_setting(parse_setting(key.rpartition(".")[2], it)) for key, it in spec.settings.items()
    }
    paths = spec.paths
    if spec.context is not None:
        # The Kubernetes client is slow to import.
        from kube_rehearsal.run.snapshots import take_snapshot

        paths = (spec.out / SNAPSHOT, *paths)
        take_snapshot(paths[0], progress.tell, context=spec.context, kubeconfig=spec.kubeconfig)
    if not paths:
        raise InputError("name the cluster's files, or a live cluster with --context")
    snapshot = None if spec.context is None else paths[0]
    origin = origin_of(spec.files, context=spec.context or "", snapshot=snapshot)
    disclosure = decide_disclosure([paths, *([[spec.new_groups]] if spec.new_groups else [])], spec.supplied)
    spec = replace(spec, paths=paths, context=None, kubeconfig=None, settings=settings, disclosure=disclosure)
    if spec.check_images and Workers.parse(spec.workers).specs:
        # The Docker logins are on this machine, and workers cannot share their answers with each other.
        with open_rehearsal(spec, progress) as rehearsal:
            rehearsal.session.ask_registries_ahead()
    return PreparedCluster(spec, gate, origin)


def rehearse_cluster(
    cluster: PreparedCluster, workers: Workers, progress: Progress
) -> tuple[RunRecord, Path | None]:
    """Runs all rehearsals of one cluster, with --compare and --fix, and judges them.

    It returns the record, and the kubeconfig of the cluster that --keep has left up, or else None.
    """
    spec, facts, title = cluster.spec, RunFacts(gate=cluster.gate, origin=cluster.origin), ""
    if spec.command == "failure":
        runs = _rehearse_each(spec, _losses(spec, progress), workers, progress, keeps_journals=True)
        swept = _swept(spec)
        title = f"Loss of each {listing(swept)}" if swept else ""
    else:
        first = _in_each_way(spec, workers, progress, keeps_journals=True)
        attempt = partial(_in_each_way, workers=workers, progress=progress)
        runs = first.runs
        facts = replace(
            facts, is_replay=spec.is_replay, was_searched=spec.searches, questions=first.questions
        )
        if spec.compare:
            facts = replace(facts, comparison=tuple(_compared(spec, first, attempt, progress)))
        if spec.fix:
            excused = partial(is_excused, policy=spec.policy, today=facts.day)
            fixing = rehearse_fixes(spec, first, attempt, excused, progress)
            facts = replace(facts, fixing=runs[0].redactor.redacted(fixing))
    record = record_of([each.record for each in runs], facts, title=title, comments=feature_comments(spec))
    return record, runs[0].kubeconfig


def check_spec(spec: RunSpec) -> None:
    """Raises `InputError` for options that are invalid, incomplete, or cannot be used together."""
    for version in (spec.version, None if spec.to == NEXT else spec.to):
        if version is not None:
            Version.parse(version)
    if spec.kubeconfig and spec.context is None:
        raise InputError("--kubeconfig needs --context, which names the cluster to read")
    named, swept = _named(spec), _swept(spec)
    if spec.command == "failure" and not (named or swept):
        raise InputError(
            "name what is lost: --node, --zone or --host, or --each-node, --each-zone or --each-host"
        )
    if swept and named:
        raise InputError(f"--each-{swept[0]} cannot be combined with --{named[0][0]}")
    if swept and spec.keep:
        raise InputError(f"--keep needs one loss, and --each-{swept[0]} makes a cluster for each")
    for effect in sorted(set(spec.fix_only) - set(Effect)):
        raise InputError(f"--fix-only cannot be {effect!r}; {suggestion(effect, list(Effect))}")
    if spec.fix and spec.focus:
        raise InputError(
            "--fix cannot be combined with --focus, since a fix must not harm the other workloads"
        )
    several = {
        "--orders": spec.seeds[1:],
        "--compare": spec.compare,
        "--fix": spec.fix,
        "--workers": spec.workers,
    }
    if spec.keep and (flag := next((flag for flag, asked in several.items() if asked), None)):
        raise InputError(f"--keep needs one cluster, and {flag} makes several")
    if Path("-") in spec.paths and Workers.parse(spec.workers).specs:
        raise InputError("workers cannot read standard input; save it to a file, and name that")


def _baseline(spec: RunSpec, progress: Progress) -> Result | None:
    """Reads the result that --baseline names, or returns None if there is none for this cluster.

    Clearing the last run has moved its result.json to previous-result.json, so a baseline in a folder of
    results is looked up under both names. A result of `rehearse failure` is refused.
    """
    file = spec.baseline
    if file and spec.name_in_baseline:
        if not (file := ResultsFolder(folder_of(file, spec.name_in_baseline)).last_result()):
            progress.tell(
                f"The baseline has no result for {spec.name_in_baseline}, so each of its findings is new."
            )
    elif file and file == (beside := ResultsFolder(file.parent)).result:
        file = beside.last_result() or file
    baseline = read_result(file) if file else None
    if baseline and baseline.losses:
        cause = "this is a result of `rehearse failure`, and no baseline for an upgrade"
        raise InputError(cause, Source(str(spec.baseline)))
    return baseline


def _rehearse_each(
    spec: RunSpec,
    variants: Mapping[str, Variant],
    workers: Workers,
    progress: Progress,
    *,
    keeps_journals: bool,
) -> Sequence[Rehearsed]:
    """Rehearses each variant once. The keys of `variants` are their progress lines.

    A rehearsal that breaks off gets the verdict unknown, but an `InputError` is raised.
    """
    input_files = tuple(spec.out / each for each in (*BY_PRODUCTS, UNBLOCKED))
    jobs = [
        Job(title, partial(rehearse_once, spec, each, keeps_journals), input_files)
        for title, each in variants.items()
    ]
    _log.info(
        "Starting %s of the cluster in %s", count(len(jobs), "rehearsal"), listing(map(str, spec.paths))
    )
    outcomes = carry_out(jobs, workers, progress, InputError)
    done = []
    for variant, each in zip(variants.values(), outcomes, strict=True):
        if not isinstance(each, Rehearsed):
            each = unfinished_rehearsal(spec, variant, str(each), keeps_journals)
        done.append(with_its_steps(each, variant))
    return done


def _in_each_way(
    spec: RunSpec, workers: Workers, progress: Progress, *, keeps_journals: bool = False
) -> Trial:
    """Rehearses the upgrade, and again if the input leaves open how the nodes are upgraded.

    The second trial only decides whether the user has to be asked, so its findings are not kept.
    """
    trial = _in_each_order(spec, workers, progress, keeps_journals=keeps_journals)
    settings = trial.runs[0].other_way
    if not settings or trial.result.other_errors:
        return trial
    progress.say(other_way_message(settings))
    other = _in_each_order(
        replace(spec, settings={**spec.settings, **settings}, keep=False), workers, progress
    )
    return replace(trial, questions=tuple(way_questions(trial.result, other.result, settings)))


def _in_each_order(
    spec: RunSpec, workers: Workers, progress: Progress, *, keeps_journals: bool = False
) -> Trial:
    """Rehearses the upgrade with each of the spec's seeds, and with those that the search adds."""
    rehearse = partial(
        _rehearse_each, spec, workers=workers, progress=progress, keeps_journals=keeps_journals
    )
    seeds = spec.seeds
    titles = (
        [""] if seeds == (0,) else [f"Order {n} of {len(seeds)}, seed {it}" for n, it in enumerate(seeds, 1)]
    )
    runs = dict(zip(seeds, rehearse(dict(zip(titles, map(Variant, seeds), strict=True))), strict=True))

    def with_further_seed(seed: int) -> RehearsalRecord:
        [runs[seed]] = rehearse({whole_run.rerun_message(seed): Variant(seed)})
        return runs[seed].record

    if spec.searches:
        seed_search.search(runs[0].record, with_further_seed, partial(is_tolerated, policy=spec.policy))
    ranked = whole_run.ranked(each.record for each in runs.values())
    return Trial([runs[each.seed or 0] for each in ranked], spec.is_replay)


def _compared(spec: RunSpec, first: Trial, attempt: Attempt, progress: Progress) -> Iterator[StrategySummary]:
    yield from _with_each_strategy(spec, first, attempt, progress)
    upgrade = first.result.upgrade
    minors = [Version.parse(upgrade[key]).minor for key in ("from", "to") if key in upgrade]
    workers = [each for each in first.result.groups if each.group != CONTROL_PLANE]
    # With --only, the control plane may have gone ahead already, so that the nodes were rolled once.
    is_ahead = bool(spec.only) and CONTROL_PLANE not in spec.only
    skips = is_ahead or any("skip-minors" in each.settings for each in workers)
    if workers and not skips and minors[-1] - minors[0] > 1:
        yield _skipping_a_roll(spec, workers, attempt, progress)


def _skipping_a_roll(
    spec: RunSpec, workers: Sequence[GroupSummary], attempt: Attempt, progress: Progress
) -> StrategySummary:
    """Rehearses the upgrade with skip-minors on each node group whose provider and strategy allow that."""
    name = f"{', '.join(dict.fromkeys(each.strategy for each in workers))}, skipping a node roll"
    reasons = {each.group: why_no_skipping(PROVIDERS[each.provider], each.strategy) for each in workers}
    if not (able := [each for each in workers if not reasons[each.group]]):
        return StrategySummary(name, None, "; ".join(dict.fromkeys(reasons.values())))
    keys = ["skip-minors"] if able == workers else [f"{each.group}.skip-minors" for each in able]
    progress.say("Comparing with skipping a node roll between minor versions")
    try:
        result = attempt(replace(spec, settings={**spec.settings, **dict.fromkeys(keys, "true")})).result
    except InputError as error:
        return StrategySummary(name, None, error.cause)
    advice = dict.fromkeys(PROVIDERS[each.provider].skipping_advice for each in able)
    flags = " ".join(f"--set {key}=true" for key in keys)
    how = " ".join(filter(None, (f"To plan it this way, rehearse with {flags}.", *advice)))
    return replace(_summary(name, result), how=how)


def _with_each_strategy(
    spec: RunSpec, first: Trial, attempt: Attempt, progress: Progress
) -> Iterator[StrategySummary]:
    # A group's own strategy would win over the one that is compared.
    settings = {key: value for key, value in spec.settings.items() if key.rpartition(".")[2] != "strategy"}
    spec = replace(spec, settings=settings, to=first.result.upgrade.get("to"))
    for strategy in Strategy:
        if first.result.upgrade.get("strategy") == strategy:
            yield _row(strategy, first.result, first.result)
            continue
        progress.say(f"Comparing with the strategy {strategy}")
        try:
            yield _row(strategy, attempt(replace(spec, strategy=strategy.value)).result, first.result)
        except InputError as error:
            yield StrategySummary(strategy.value, None, error.cause)


def _row(strategy: Strategy, result: Result, first: Result) -> StrategySummary:
    usual = {each.group: each.provider for each in first.groups}
    for each in result.groups:
        # Asked for a strategy that its provider lacks, a group is drained by kubectl's rules.
        own = PROVIDERS[usual.get(each.group, each.provider)]
        if PROVIDERS[each.provider].is_manual and not own.is_manual:
            why = f"{own.title} has no {strategy} strategy for the node group {each.group}"
            return StrategySummary(strategy.value, None, why)
    return _summary(strategy.value, result)


def _summary(name: str, result: Result) -> StrategySummary:
    return StrategySummary(
        name,
        result.verdict,
        next(iter(result.other_errors), None),
        result.findings,
        result.duration_seconds,
        result.extra_nodes,
        sum(each.moves for each in result.workloads),
        result.open_questions,
    )


def _named(spec: RunSpec) -> list[tuple[str, str]]:
    """Lists what --node, --zone and --host name, as pairs such as ("zone", "us-west-2a")."""
    named = {"node": spec.node, "zone": spec.zone, "host": spec.host}
    return list(dict.fromkeys((level, name) for level, names in named.items() for name in names))


def _swept(spec: RunSpec) -> Sequence[str]:
    """Lists which of "node", "zone" and "host" have their --each- flag set."""
    swept = {"node": spec.each_node, "zone": spec.each_zone, "host": spec.each_host}
    return [level for level, asked in swept.items() if asked]


def _losses(spec: RunSpec, progress: Progress) -> dict[str, Variant]:
    """Lists the losses to rehearse, each under its progress line. It refuses a name that is not known."""
    named, swept = _named(spec), _swept(spec)
    with open_rehearsal(spec, progress) as rehearsal:
        known = {level: rehearsal.failures().targets(level) for level in (*swept, *dict(named))}
        for level, names in known.items():
            if not names:
                hint = "; list them under `hosts` in a cluster definition" if level == "host" else ""
                raise InputError(f"the cluster has no {level}s{hint}")
        focus = rehearsal.session.description.focus
        if cut := [name for level, name in named if focus and level == "node" and name in focus.cut_nodes]:
            raise InputError(f"--focus has cut {listing(cut)}, where none of its workloads runs")
        if named:
            return {
                "": Variant(0, tuple((level, resolve(name, known[level], level)) for level, name in named))
            }
    targets = [(level, name) for level in swept for name in known[level]]
    return {f"Loss {n + 1} of {len(targets)}": Variant(n, (each,)) for n, each in enumerate(targets)}
