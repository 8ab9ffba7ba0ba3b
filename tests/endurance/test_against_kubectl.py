"""Generated clusters, upgraded by us and drained by the real kubectl. `tox -e long` runs this."""

import json
import random
import re
from collections import defaultdict

import pytest

from kube_rehearsal import Rehearsal
from support.by_hand import ByHand
from support.generated import FAULTS, generate

pytestmark = [pytest.mark.cluster, pytest.mark.long]
# kubectl tries again every 5 s. A drain that can end needs a few tries at most.
DRAIN_SECONDS = 18


def seeded(seed):
    chance = random.Random(seed)
    faults = chance.sample(sorted(FAULTS), chance.randint(0, 3))
    return generate(chance.choice((6, 9)), chance.randint(60, 90), seed, faults)


def dumped(cluster, folder):
    with ByHand() as by_hand:
        by_hand.create(cluster.objects, cluster.pods)
        return by_hand.dump(folder / "cluster.json")


def rehearsed(dump, **options):
    with Rehearsal(dump) as rehearsal:
        result = rehearsal.upgrade("1.31", **options)
    assert not result.errors
    return result


def pairs(result):
    return {(each.effect, each.workload) for each in result.findings}


@pytest.mark.parametrize("seed", range(8))
def test_we_and_kubectl_agree_on_what_is_blocked(seed, tmp_path):
    cluster = seeded(seed)
    with ByHand() as by_hand:
        by_hand.create(cluster.objects, cluster.pods)
        dump = by_hand.dump(tmp_path / "cluster.json")
        in_the_way = {each for node in by_hand.nodes() for each in by_hand.drain(node, DRAIN_SECONDS)}
    result = rehearsed(dump)
    assert {workload for effect, workload in pairs(result) if effect == "blocked"} == in_the_way
    assert pairs(result) == cluster.planted


@pytest.mark.parametrize(
    ("seed", "provider", "strategy"),
    [(10, "kubectl", "in-place"), (11, "eks", "surge"), (12, "aks", "surge"), (13, "kubectl", "blue-green")],
)
def test_a_workload_under_a_budget_never_drops_below_it(seed, provider, strategy, tmp_path):
    dump = dumped(seeded(seed), tmp_path)
    floors = defaultdict(int)
    for each in json.loads(dump.read_text())["items"]:
        if each["kind"] == "PodDisruptionBudget":
            workload = f"{each['metadata']['namespace']}/{each['spec']['selector']['matchLabels']['app']}"
            floors[workload] = max(floors[workload], each["status"]["desiredHealthy"])
    result = rehearsed(dump, provider=provider, strategy=strategy)
    guarded = [each for each in result.workloads if floors[each.workload]]
    assert sum(each.moves > 0 for each in guarded) > 3
    assert [each for each in guarded if each.lowest_ready < floors[each.workload]] == []


@pytest.mark.parametrize("seed", range(20, 24))
def test_other_names_and_another_order_change_no_finding(seed, tmp_path):
    cluster, chance = seeded(seed), random.Random(seed)
    text = dumped(cluster, tmp_path).read_text()
    # Nodes, applications and databases. The planted faults keep their names, to be known by.
    numbered = re.compile(r"\b(general|app|db)-(\d+)\b")
    numbers = sorted({each[2] for each in numbered.finditer(text)})
    others = dict(zip(numbers, chance.sample(range(100, 999), len(numbers)), strict=True))
    renamed = json.loads(numbered.sub(lambda found: f"{found[1][::-1]}-{others[found[2]]}", text))
    chance.shuffle(renamed["items"])
    (tmp_path / "renamed.json").write_text(json.dumps(renamed))
    assert pairs(rehearsed(tmp_path / "renamed.json")) == cluster.planted
