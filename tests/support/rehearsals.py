"""Rehearsals on a real control plane, made as cheap as they can be."""

from kube_rehearsal import Rehearsal
from support.objects import node, write

NODES = (node("n1", "a"), node("n2", "b"), node("n3", "c"))


def opened(folder, *objects, **options):
    """The control plane is a minor ahead of the nodes already, which saves replacing it."""
    return Rehearsal(write(folder / "cluster.json", objects), version="1.31", **options)


def rolled(folder, *objects, strategy="in-place", **options):
    with opened(folder, *objects, **options) as rehearsal:
        rehearsal.upgrade_nodes("1.31", strategy=strategy)
        return rehearsal.result()


def effects(result):
    assert not result.errors
    return {(each.effect, each.workload.removeprefix("shop/")) for each in result.findings}


def finding(result, effect, name):
    [found] = [each for each in result.findings if (each.effect, each.workload) == (effect, f"shop/{name}")]
    return found


def summary(result, name):
    return next(each for each in result.workloads if each.workload == f"shop/{name}")


def warned(result, kind):
    return {(each.workload or "").removeprefix("shop/") for each in result.warnings if each.kind == kind}


def state_of(rehearsal):
    rehearsal.nodes()
    return rehearsal._engine.state
