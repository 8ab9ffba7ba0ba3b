"""Records that have been through the gate, several orders, a comparison and --fix."""

import json
from dataclasses import replace
from datetime import date

from kube_rehearsal.checks import whole_run
from kube_rehearsal.checks.seed_search import SeedRehearsal
from kube_rehearsal.gate.judgement import gated
from kube_rehearsal.model.errors import Source
from kube_rehearsal.model.events import OrderChosen
from kube_rehearsal.model.result import Effect, Fix, Fixing, StrategySummary, Tried, Unfixed, Verdict
from kube_rehearsal.model.rules import Acceptance, Policy
from kube_rehearsal.report.allure.tests import write_tests
from support.records import START, part_of, record_of, shop

REASON = "One replica; we take a window."


def through_the_gate(record, *, accept=(), baseline=None, strict=False):
    entries = tuple(
        Acceptance(
            pattern=name,
            effect=Effect(effect),
            warning=None,
            reason=REASON,
            source=Source("rehearsal.toml", 3),
        )
        for effect, name in accept
    )
    result = gated(record.result, Policy(accepted=entries), baseline, strict=strict, today=date(2027, 1, 1))
    return replace(record, result=result)


def everything():
    """Only seed 0 is blocked, and seed 1 takes the database down for longer."""
    parts = [part_of(shop(), seed=0), part_of(shop(200, blocked=False), START + 10, seed=1)]
    names = ("name order", "slow starts")
    runs = {it.seed: SeedRehearsal(it.result, [OrderChosen(0, names[it.seed]), *it.events]) for it in parts}
    result = whole_run.join_seeds(runs)
    lost, outage, blocker = result.findings
    fix = Fix(
        "Run 2 replicas of Deployment shop/gateway.",
        (blocker,),
        ("fixes/gateway.yaml",),
        ("It can run twice.",),
        ("Argo CD would take it back.",),
    )
    unfixed = (Unfixed(lost, "No patch moves data."), Unfixed(outage, "No fix was tried."))
    fixing = Fixing(Verdict.DISRUPTIVE, "1 fix passes.", 2, (fix,), unfixed, "rehearse upgrade fixed")
    comparison = (
        StrategySummary("in-place", Verdict.BLOCKED, None, result.findings, 300, 0, 3),
        StrategySummary("surge", Verdict.SAFE, None, (), 420, 1, 4),
        StrategySummary("blue-green", None, "there are no new groups"),
    )
    coverage = {**result.coverage, "shop/old": Tried.FULLY}
    whole = replace(result, fixing=fixing, comparison=comparison, coverage=coverage)
    record = replace(record_of(shop()), result=whole, parts=parts)
    old = replace(outage, workload="shop/old", seed=None, orders=None)
    return through_the_gate(record, accept=[("outage", "shop/db")], baseline=replace(result, findings=(old,)))


def allure_tests(folder, record):
    write_tests(folder, record)
    tests = (json.loads(each.read_bytes()) for each in folder.glob("*-result.json"))
    return {each["name"]: each for each in tests}
