"""The default run against rehearsals of every node order. `tox -e every-order` runs this.

What those rehearsals find is kept in pytest's cache, or in the folder that KUBE_REHEARSAL_TRUTH names. It
holds only while the engine and the providers behave as they did, so delete it after a change to them.
"""

import itertools
import json
import os
import random
from collections import Counter
from hashlib import sha256
from pathlib import Path

import pytest

from kube_rehearsal import Rehearsal, rehearse_upgrade
from kube_rehearsal.model.events import DrainBegan
from kube_rehearsal.model.objects import key_of, name_of
from kube_rehearsal.procedures.ordering.ordering import Ordering
from kube_rehearsal.run.store.results_folder import ResultsFolder
from support.small_clusters import generate

pytestmark = [pytest.mark.cluster, pytest.mark.long, pytest.mark.timeout(3600)]
CLUSTERS = [generate(seed, 3 if seed < 15 else 4) for seed in range(20)]
TIE_SEEDS = 3
# By cluster: the workloads that some run harms and for which the default run has no finding.
# docs/developing/figures.md tells of them, so a change to this table goes there too.
MISSED = {
    0: {"shop/cart", "shop/search"},
    10: {"shop/cart", "shop/postgres"},
    13: {"shop/orders", "shop/worker"},
    15: {"shop/checkout", "shop/mail", "shop/search"},
}


class SeededTies:
    """A pod that comes back under its old name, as a StatefulSet's does, draws again."""

    def __init__(self, engine, seed):
        self._engine, self._seed = engine, seed

    def queue_order(self, pods):
        return sorted(pods, key=lambda pod: self._chance("queue", pod).random())

    def preferred_nodes(self, pod):
        names = sorted(map(name_of, self._engine.state.all("Node")))
        return self._chance("nodes", pod).sample(names, len(names))

    def _chance(self, what, pod):
        return random.Random(f"{self._seed} {what} {key_of(pod)} {self._engine.clock.now}")


def orders_of(cluster):
    """GKE finishes one zone before it begins the next. The others may take the nodes in any order."""
    for order in itertools.permutations(cluster.zones):
        zones = [zone for zone, _ in itertools.groupby(order, cluster.zones.get)]
        if cluster.upgrade.provider != "gke" or len(zones) == len(set(zones)):
            yield list(order)


def runs_of(cluster):
    """Each run has a tie seed of its own."""
    sizes = (False, True) if cluster.has_pod_autoscaler else (False,)
    runs = itertools.product(sizes, orders_of(cluster), range(TIE_SEEDS))
    return [
        {"order": order, "tie_seed": seed, "at_minimum": at_minimum}
        for seed, (at_minimum, order, _) in enumerate(runs)
    ]


def rehearsed(file, arguments, *, order, tie_seed, at_minimum):
    """The result of one rehearsal, with the timings as they are stated."""

    def ordered(*given):
        return sorted(given[-1], key=lambda node: order.index(name_of(node)))

    with pytest.MonkeyPatch.context() as patch, Rehearsal(file, version=arguments["version"]) as rehearsal:
        patch.setattr(Ordering, "ordered", ordered)
        for name, value in arguments["settings"].items():
            rehearsal.configure(name, value)
        rehearsal.wait()
        engine = rehearsal._engine
        engine.ties = SeededTies(engine, tie_seed)
        if at_minimum:
            rehearsal.scale_to_minimum()
        result = rehearsal.upgrade(
            arguments["to"], provider=arguments["provider"], strategy=arguments["strategy"]
        )
        drained = [each.node for each in engine.history.of(DrainBegan) if each.node in order]
    assert not result.other_errors
    assert list(dict.fromkeys(drained)) == order
    return result


def harm_in(result):
    return sorted({(each.effect.value, each.workload) for each in result.findings})


def folder_of(cluster, root):
    """It holds the input and the arguments, and has a digest of those and of the runs in its name."""
    draft = cluster.write(root / f"{cluster.name}.json")
    digest = sha256(draft.read_bytes() + json.dumps([cluster.arguments, runs_of(cluster)]).encode())
    folder = root / f"{cluster.name}-{digest.hexdigest()[:12]}"
    folder.mkdir(exist_ok=True)
    draft.replace(folder / "cluster.json")
    (folder / "arguments.json").write_text(json.dumps(cluster.arguments))
    return folder


def truth_of(cluster, folder):
    """Each run with its findings. The file grows by a line a run, so that no work is lost to a stop."""
    file = folder / "runs.jsonl"
    file.touch()
    for run in runs_of(cluster)[len(file.read_text().splitlines()) :]:
        result = rehearsed(folder / "cluster.json", cluster.arguments, **run)
        questions = sorted({each.identity for each in result.open_questions})
        outcome = {"verdict": result.verdict, "findings": harm_in(result), "open_questions": questions}
        with file.open("a") as lines:
            print(json.dumps(run | outcome), file=lines)
    return [json.loads(line) for line in file.read_text().splitlines()]


@pytest.fixture(scope="module")
def root(request):
    named = os.environ.get("KUBE_REHEARSAL_TRUTH")
    folder = Path(named) if named else request.config.cache.mkdir("every-order")
    folder.mkdir(parents=True, exist_ok=True)
    return folder


@pytest.fixture(scope="module")
def figures():
    """They are printed after the last test, which `-s` shows."""
    counted = Counter()
    yield counted
    print("", *(f"{what}: {number}" for what, number in counted.items()), sep="\n")


@pytest.mark.parametrize("cluster", CLUSTERS, ids=lambda each: each.name)
def test_the_default_run_finds_what_some_order_harms_but_for_the_known_misses(
    cluster, root, figures, tmp_path, monkeypatch
):
    folder = folder_of(cluster, root)
    runs = truth_of(cluster, folder)
    harmed = Counter(workload for run in runs for workload in {each for _, each in run["findings"]})
    monkeypatch.setattr(ResultsFolder, "make_report", lambda *_: None)
    result = rehearse_upgrade(folder / "cluster.json", **cluster.arguments, out=tmp_path)
    found = {each.workload for each in result.findings}
    always = sum(times == len(runs) for times in harmed.values())
    figures.update(
        {
            "clusters": 1,
            "clusters with no harm in any run": int(not harmed),
            "rehearsals": len(runs),
            "workloads harmed in every run": always,
            "workloads harmed in only some runs": len(harmed) - always,
            "workloads never harmed": sum(f"shop/{each.name}" not in harmed for each in cluster.workloads),
            "harmed workloads that the default run missed": len(harmed.keys() - found),
            "workloads that only the default run found": len(found - harmed.keys()),
        }
    )
    assert not result.other_errors
    assert (result.verdict == "safe") == (not harmed)
    expected = harmed.keys() - MISSED.get(cluster.seed, set())
    assert found == expected, f"of {len(runs)} runs, so many harmed each workload: {dict(harmed)}"
