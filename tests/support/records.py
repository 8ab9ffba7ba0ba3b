"""Records of built histories, for the reports."""

from dataclasses import replace

from kube_rehearsal.checks.verdict import judge
from kube_rehearsal.checks.whole_run import judge_run
from kube_rehearsal.history.record import RehearsalRecord, RunRecord
from kube_rehearsal.model.events import (
    ControlPlaneNodeChanged,
    DrainBegan,
    EvictionRefused,
    OperationChanged,
    PdbStatus,
    Refusal,
    VolumeLost,
)
from kube_rehearsal.model.result import GroupSummary, OperationState
from kube_rehearsal.report.fleet import FleetRecord
from kube_rehearsal.run.store.results_folder import ResultsFolder
from support.histories import Script

START = 1_790_000_000
TITLE = "Upgrade from 1.30 to 1.31"
STEPS = (
    'Given the cluster in "dump.yaml"',
    "When the cluster is upgraded to 1.31",
    "Then the upgrade is safe",
)
_UPGRADE = {"from": "1.30", "to": "1.31", "provider": "kubectl", "strategy": "in-place", "engine": "embedded"}
_WHAT = "the upgrade of the cluster to 1.31"


def part_of(script, started=START, **which):
    groups = (GroupSummary("workers", "kubectl", "in-place", {}),)
    result = replace(judge(script.events), upgrade=_UPGRADE, groups=groups)
    return RehearsalRecord(
        TITLE, list(STEPS), result, script.events, {}, started, started + 1, started + 9, **which
    )


def record_of(script, started=START, **changes):
    part = part_of(script, started)
    return RunRecord("upgrade", TITLE, replace(part.result, **changes), f"Feature: {TITLE}\n", [part])


def check_judged_again(out):
    """Each run that is saved in this folder gives its stored result again, from its history alone."""
    stored = ResultsFolder(out).stored()
    records = stored.clusters.values() if isinstance(stored, FleetRecord) else [each.run for each in stored]
    assert records
    for record in records:
        parts = [replace(each, result=judge(each.events)) for each in record.parts]
        assert [each.result for each in parts] == [each.result for each in record.parts]
        assert judge_run(record.command, parts, record.facts) == record.result


def shop(db_down=92, *, blocked=True, name="db"):
    """The database goes down and the cache loses its data, web stays up, and the gateway blocks n3."""
    script = Script()
    db = script.workload(name, "n1", kind="StatefulSet", volumes=("db-disk",))
    cache = script.workload("tools/cache", "n2", kind="StatefulSet", volumes=("cache-disk",))
    web, gateway = script.workload("web", "n1", "n2"), script.workload("gateway", "n3")
    _begin(script)
    _drain(script, "n1")
    script.move(web, 0, to="n2")
    script.move(db, 0, to="n2", after=db_down)
    _upgrade(script, "n1")
    _drain(script, "n2")
    script.move(web, 1, to="n1")
    script.add(VolumeLost, "cache-disk", f"{cache.key}-data", ("n2",))
    _upgrade(script, "n2")
    if blocked:
        _block(script, gateway, "n3")
    return _end(script)


def calm():
    script = Script()
    web = script.workload("web", "n1", "n2")
    _begin(script)
    _drain(script, "n1")
    script.move(web, 0)
    _upgrade(script, "n1")
    return _end(script)


def large(nodes=500, lone=150):
    """Twenty pods to a node, in workloads of five. `lone` more have one pod each, and every 25th blocks."""
    script, names = (
        Script(),
        [f"ip-10-0-{n // 200}-{n % 200}.eu-west-1.compute.internal" for n in range(nodes)],
    )
    script.events.clear()
    tenants = {name: [] for name in names}
    for number, name in enumerate(names):
        script.node(name, group=f"pool-{number * 12 // nodes}", zone=f"eu-west-1{'abc'[number % 3]}")
    agent = script.workload("kube-system/agent", *names, kind="DaemonSet")
    for number in range(nodes * 4 + lone):
        is_lone = number >= nodes * 4
        places = [names[(number * 7 + n * 31) % nodes] for n in range(1 if is_lone else 5)]
        workload = script.workload(f"team-{number % 40}/{'db' if is_lone else 'api'}-{number}", *places)
        for index, place in enumerate(places):
            tenants[place].append((workload, index, is_lone and number % 25 == 0))
    _begin(script)
    for number, name in enumerate(names):
        if blocker := next((each for each, _, blocks in tenants[name] if blocks), None):
            _block(script, blocker, name)
            continue
        _drain(script, name)
        for workload, index, _ in tenants[name]:
            script.evict(workload, index)
        script.wait(10 + number % 50)
        for workload, index, _ in tenants[name]:
            script.start(workload, index, names[number - 1])
        script.change(agent, number, ready=False)
        _upgrade(script, name)
        script.change(agent, number, ready=True)
    return _end(script)


def _begin(script):
    script.add(ControlPlaneNodeChanged, "member 1", "v1.30.3", True)
    script.begin()
    script.add(OperationChanged, _WHAT, OperationState.RUNNING)
    script.add(ControlPlaneNodeChanged, "member 1", "v1.30.3", False)
    script.wait(30)
    script.add(ControlPlaneNodeChanged, "member 1", "v1.31.4", True)


def _drain(script, node):
    script.node(node, cordoned=True)
    script.add(DrainBegan, node)


def _upgrade(script, node):
    script.node(node, ready=False)
    script.wait(60)
    script.node(node, ready=True, cordoned=False, version="v1.31.4")


def _block(script, workload, node):
    _drain(script, node)
    for _ in range(3):
        script.add(EvictionRefused, f"{workload.key}-0", workload, node)
        script.wait(5)
    budget = PdbStatus("the-budget", "minAvailable: 1", "app=x", expected=1, healthy=1, needed=1)
    script.block(workload, 0, Refusal.BUDGET, budgets=(budget,))
    script.node(node, cordoned=False)


def _end(script):
    script.add(OperationChanged, _WHAT, OperationState.DONE)
    script.settle()
    return script
