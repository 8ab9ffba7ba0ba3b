"""Which clusters and orders an upgrade is rehearsed for, and how they are split."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import replace

from kube_rehearsal.model.errors import InputError
from kube_rehearsal.model.wording import suggestion
from kube_rehearsal.runs import fingerprints
from kube_rehearsal.runs.options import Options
from kube_rehearsal.runs.shards import Plan, Unit


def clusters_of(options: Options) -> dict[str, Options]:
    """Without a fleet, the only one has no name."""
    for name in options.clusters:
        if name not in options.fleet:
            hint = suggestion(name, options.fleet) if options.fleet else "they are named in rehearsal.toml"
            raise InputError(f"there is no [[cluster]] called {name!r}; {hint}")
    if options.fleet and options.keep:
        raise InputError("--keep is not for a fleet; name the cluster's files, or its --context")
    chosen = {name: each for name, each in options.fleet.items() if name in (options.clusters or [name])}
    return chosen or {"": options}


def plan_of(options: Options) -> Plan:
    clusters = clusters_of(options)
    units = tuple(unit for name, each in clusters.items() for unit in _units(name, each))
    # Where a job runs, and where it keeps things, is its own affair.
    local = {"shard": None, "workers": (), "out": None, "programs": None, "kubeconfig": None}
    digest = fingerprints.of_options([replace(each, **local) for each in clusters.values()])  # type: ignore[arg-type]
    return Plan("upgrade", digest, units, is_whole_fleet=len(clusters) >= len(options.fleet))


def inputs_of(options: Options, clusters: Iterable[str]) -> dict[str, str]:
    return {name: fingerprints.of_files(clusters_of(options)[name].files) for name in clusters}


def seeds_by_cluster(units: Iterable[Unit]) -> dict[str, list[int]]:
    seeds: dict[str, list[int]] = defaultdict(list)
    for unit in units:
        seeds[unit.cluster] += unit.seeds
    return dict(seeds)


def _units(name: str, options: Options) -> Iterator[Unit]:
    if options.orders is not None and options.orders < 1:
        raise InputError(f"--orders must be 1 or more, not {options.orders}")
    if options.fix or options.compare:
        # Each of their rounds needs every order's outcome.
        yield Unit(name, tuple(options.seeds))
    else:
        yield from (Unit(name, (seed,)) for seed in options.seeds)
