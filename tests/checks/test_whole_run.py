from kube_rehearsal.model.result import Effect, Finding, Result, Verdict
from support.histories import in_orders

SAFE = Result(Verdict.SAFE, "Safe.")
UNKNOWN = Result(Verdict.UNKNOWN, "Unknown.", errors=("etcd died",))
BLOCKED = Result(Verdict.BLOCKED, "Blocked.", (Finding(Effect.BLOCKED, "shop/db", "", ""),))


def down(seconds):
    return Result(Verdict.DISRUPTIVE, "Down.", (Finding(Effect.OUTAGE, "shop/web", "", "", seconds),))


def of(*results):
    return in_orders(dict(enumerate(results)))


def test_each_finding_has_its_count_and_the_seed_that_hurt_most():
    result = of(SAFE, down(5), BLOCKED, down(9))
    found = [(each.effect, each.orders, each.seed, each.down_seconds) for each in result.findings]
    assert found == [("blocked", 1, 2, None), ("outage", 2, 3, 9)]
    assert result.headline == "Blocked. That is the worst of 4 orders, seed 2; 3 of them had findings."
    assert [each.verdict for each in result.orders] == ["safe", "disruptive", "blocked", "disruptive"]


def test_safe_needs_every_order():
    assert of(SAFE, SAFE).headline == "Safe. That holds in all 2 orders."
    assert (of(SAFE, UNKNOWN).verdict, of(SAFE, UNKNOWN).errors) == ("unknown", ("seed 1: etcd died",))


def test_an_order_that_failed_hides_no_finding_and_is_not_forgotten():
    result = of(UNKNOWN, down(5))
    assert (result.verdict, result.errors) == ("disruptive", ())
    assert [(each.kind, each.message) for each in result.warnings] == [("untried", "seed 0: etcd died")]
