"""Advice on objects, without a cluster."""

from kube_rehearsal.checks.conclusion import concluded
from kube_rehearsal.checks.input_rules import check_input
from kube_rehearsal.checks.input_rules.facts import InputFacts
from kube_rehearsal.model.events import NodeChanged
from kube_rehearsal.model.version import Version
from support.objects import node

NEW = "v1.31.0"


def advice(*objects, old=None, new=None, to=31, **facts):
    """On an upgrade that replaces a node with the labels `old` by one with `new`, and moves everything."""
    usual = {
        "current": Version(30),
        "target": Version(to),
        "before": [node("old", labels=old)],
        "after": [node("new", version=NEW, labels=new)],
        "moved": {f"shop/{each['metadata']['name']}" for each in objects},
    }
    return concluded([], check_input(InputFacts(objects, **usual | facts)), failures=())


def said(result, kind):
    return " ".join(each.message for each in result.warnings if each.kind == kind)


def found(result, effect):
    """The cause and the fix of each finding with this effect, by workload."""
    chosen = [each for each in result.findings if each.effect == effect]
    assert len({each.workload for each in chosen}) == len(chosen)
    return {each.workload: f"{each.cause} {each.fix}" for each in chosen}


def left_out(result):
    return " ".join(result.not_rehearsed)


def _status(group):
    return {**node("any")["status"], "allocatable": dict(group.allocatable)}


def surge(group, *, zone="a", new_first=True):
    """Facts of a defined group whose nodes are replaced one at a time."""

    def changed(name, gone=False):
        return NodeChanged(0, name, group.name, zone, "", cordoned=False, ready=True, gone=gone)

    names = [f"old-{index}" for index in range(group.size)]
    events = list(map(changed, names))
    for name in names:
        steps = [changed(f"for-{name}"), changed(name, gone=True)]
        events += steps if new_first else reversed(steps)
    defined = {group.name: group}
    return {
        "before": [node(name) | {"status": _status(group)} for name in names],
        "events": events,
        "defined_before": defined,
        "defined_after": defined,
    }
