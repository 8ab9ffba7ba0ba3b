"""Times the whole of `rehearse upgrade` against a loop of `kubectl drain`, on generated clusters."""

import argparse
import compileall
import json
import random
import statistics
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

ROOT = Path(__file__).parents[1]
sys.path.insert(0, str(ROOT / "tests"))

from measuring import Cost, measure  # noqa: E402

from support.by_hand import ByHand, kubectl  # noqa: E402
from support.generated import Generated, generate  # noqa: E402

SIZES = {"small": (3, 30), "medium": (50, 1_000), "large": (500, 10_000)}
# A shared machine has slow minutes, so the shorter runs are repeated.
ROUNDS = {"small": 5, "medium": 3, "large": 1}
SAMPLED_NODES = 25
# Long enough for kubectl's retries, 5 s apart, to empty any node that can be emptied.
DRAIN_SECONDS = 30


def bare_start() -> float:
    """Until the scheduler has placed one pod."""
    cluster = generate(1, 0, faults=["bare-pod"])
    objects = [each for each in cluster.objects if each["kind"] != "DaemonSet"]
    started = time.perf_counter()
    with ByHand() as by_hand:
        by_hand.create(objects, pods=1)
        return time.perf_counter() - started


def baseline(cluster: Generated, dump: Path, *, drains: bool) -> float:
    """Also saves the dump. A blocked node counts as any other, though kubectl would wait there for ever."""
    started = time.perf_counter()
    with ByHand() as by_hand:
        by_hand.create(cluster.objects, cluster.pods)
        setting_up = time.perf_counter() - started
        by_hand.dump(dump)
        if not drains:
            return setting_up
        nodes = by_hand.nodes()
        sample = sorted(random.Random(0).sample(nodes, SAMPLED_NODES)) if len(nodes) > 100 else nodes
        seconds = []
        for node in sample:
            started = time.perf_counter()
            if not by_hand.drain(node, DRAIN_SECONDS):
                seconds.append(time.perf_counter() - started)
    total = setting_up + statistics.mean(seconds) * len(nodes)
    print(
        f"  kubectl drain: {total:.0f} s, from {setting_up:.0f} s to set up and "
        f"{statistics.mean(seconds):.1f} s a node, timed on {len(seconds)} of {len(nodes)}"
    )
    return total


def rehearsal(cluster: Generated, dump: Path) -> Cost:
    """The whole command, from Python's start to the finished Allure report."""
    out = dump.with_suffix("")
    command = [sys.executable, "-m", "kube_rehearsal", "upgrade", str(dump), "--to", "1.31", "--no-config"]
    cost = measure([*command, "--out", str(out)], period=0.1 if cluster.pods < 100 else 0.5)
    if cost.status > 1 or not (out / "report.html").exists():
        sys.exit(f"the rehearsal of {dump.name} ended with status {cost.status}, or with no report")
    result = json.loads((out / "result.json").read_text())
    if (found := {(each["effect"], each["workload"]) for each in result["findings"]}) != cluster.planted:
        sys.exit(
            f"missed: {cluster.planted - found or 'none'}; not planted: {found - cluster.planted or 'none'}"
        )
    return cost


def median_of(costs: list[Cost]) -> Cost:
    if len(costs) > 1:
        print(f"  rounds: {', '.join(f'{each.seconds:.1f}' for each in costs)} s")
    return sorted(costs, key=lambda each: each.seconds)[len(costs) // 2]


def tell(cost: Cost, cluster: Generated) -> None:
    split = ", ".join(f"{name} {seconds:.1f}" for name, seconds in cost.cpu.items())
    print(f"  rehearse upgrade: {cost.seconds:.1f} s, {1000 * cost.seconds / cluster.pods:.0f} ms a pod")
    print(f"  CPU seconds: {split}; the harness has {cost.own_share:.0%}")
    print(
        f"  memory: {cost.memory / 2**30:.2f} GiB; all {len(cluster.planted)} planted faults found, no other"
    )


def run(size: str, folder: Path, *, reuse: bool) -> None:
    cluster, dump = generate(*SIZES[size]), folder / f"{size}.json"
    print(f"{SIZES[size][0]} nodes, {cluster.pods} pods", flush=True)
    by_hand = None if reuse and dump.exists() else baseline(cluster, dump, drains=size != "small")
    if size == "small":
        # The first fetches what is missing.
        rehearsal(cluster, dump)
        rounds = [(bare_start(), rehearsal(cluster, dump)) for _ in range(ROUNDS[size])]
        bare = statistics.median(each for each, _ in rounds)
        tell(cost := median_of([each for _, each in rounds]), cluster)
        print(f"  {cost.seconds / bare:.1f} times a bare control plane's start of {bare:.1f} s")
    else:
        tell(cost := median_of([rehearsal(cluster, dump) for _ in range(ROUNDS[size])]), cluster)
        if by_hand:
            print(f"  {by_hand / cost.seconds:.1f} times as fast as kubectl drain")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sizes", nargs="*", metavar="SIZE", help=f"of {', '.join(SIZES)}; default: all")
    parser.add_argument(
        "--dumps", type=Path, help="keep the dumps here, and skip the baseline of those it has"
    )
    arguments = parser.parse_args()
    if unknown := set(arguments.sizes) - SIZES.keys():
        parser.error(f"there is no size {unknown.pop()}")
    # As when installed: bytecode compiled, programs fetched.
    compileall.compile_dir(ROOT / "src", quiet=1)
    kubectl()
    with TemporaryDirectory() as scratch:
        folder = arguments.dumps or Path(scratch)
        folder.mkdir(parents=True, exist_ok=True)
        for size in arguments.sizes or SIZES:
            run(size, folder, reuse=bool(arguments.dumps))


if __name__ == "__main__":
    main()
