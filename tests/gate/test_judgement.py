from dataclasses import replace
from datetime import date

import pytest

from kube_rehearsal.cli.status import status_of
from kube_rehearsal.gate.judgement import gated
from kube_rehearsal.model.errors import Source
from kube_rehearsal.model.result import (
    BaselineStatus,
    Effect,
    Finding,
    RehearsalWarning,
    Result,
    Tried,
    Verdict,
    WorkloadSummary,
)
from kube_rehearsal.model.rules import Acceptance, Policy, WorkloadRule

TODAY = date(2030, 6, 15)
HERE = Source("rehearsal.toml", 7)


def outage(name="shop/db", seconds=60, **fields):
    return Finding(Effect.OUTAGE, name, "It moved.", "Replicate it.", seconds, **fields)


def result(*findings, **fields):
    verdict = Verdict.UNKNOWN if fields.get("errors") else Verdict.DISRUPTIVE if findings else Verdict.SAFE
    return Result(verdict, "A headline.", findings, **fields)


def accept(pattern="shop/db", effect="outage", warning=None, expires=None):
    return Acceptance(pattern, None if warning else effect, warning, "We take a window.", expires, HERE)


def tolerate(seconds, pattern="shop/*"):
    return WorkloadRule(pattern, tolerated_seconds=seconds, source=HERE)


def judged(now, *accepted, rules=(), baseline=None, strict=False):
    return gated(now, Policy(tuple(rules), accepted), baseline, strict=strict, today=TODAY)


def standings(done):
    return [each.standing for each in done.findings]


def test_with_nothing_stated_there_is_no_gate():
    assert (judged(result(outage())).gate, status_of(judged(result(outage())))) == (None, 1)


def test_an_accepted_finding_stays_visible_and_the_verdict_stays_true():
    done = judged(result(outage()), accept(expires=date(2031, 1, 1)))
    assert (done.verdict, done.gate.outcome, status_of(done)) == ("disruptive", "passed", 0)
    assert done.findings[0].note == "Accepted until 2031-01-01: We take a window."
    assert done.gate.headline == "The gate passes, with no new finding: 1 accepted."


@pytest.mark.parametrize(
    ("pattern", "effect", "standing"),
    [
        ("shop/*", "outage", "accepted"),
        ("db", "outage", "accepted"),
        ("*/d?", "outage", "accepted"),
        ("shop/d", "outage", "new"),
        ("shop", "outage", "new"),
        ("Shop/db", "outage", "new"),
        ("shop/db", "data-loss", "new"),
    ],
)
def test_an_acceptance_covers_only_its_workloads_and_its_effect(pattern, effect, standing):
    assert standings(judged(result(outage()), accept(pattern, effect))) == [standing]


def test_an_acceptance_holds_through_its_last_day_and_gives_notice():
    done = judged(result(outage()), accept(expires=TODAY))
    assert standings(done) == ["accepted"]
    assert done.gate.notes == ("rehearsal.toml:7: the accepted outage of shop/db expires after 2030-06-15.",)


def test_no_baseline_hides_an_expiry():
    done = judged(result(outage()), accept(expires=date(2030, 6, 14)), baseline=result(outage()))
    assert (standings(done), status_of(done)) == (["new"], 1)
    assert "expired on 2030-06-14" in done.findings[0].note


def test_an_acceptance_or_a_tolerance_that_is_of_no_use_is_pointed_out():
    done = judged(result(coverage={"shop/db": Tried.FULLY}), accept(), rules=[tolerate(5, "shpo/*")])
    assert done.gate.outcome == "passed"
    assert [each.partition(": ")[2] for each in done.gate.notes] == [
        "the accepted outage of shop/db no longer occurs, so the entry can go.",
        "no workload matches shpo/*.",
    ]


@pytest.mark.parametrize(
    ("finding", "limits", "standing"),
    [
        (outage(seconds=90), [90], "tolerated"),
        (outage(seconds=90.5), [90], "new"),
        (outage(seconds=1, for_good=True), [90], "new"),
        (outage(seconds=0), [0], "new"),
        (outage(seconds=60), [90, 30], "new"),
        (outage("bank/db"), [90], "new"),
        (replace(outage(), effect=Effect.QUORUM_LOSS), [90], "new"),
        (Finding(Effect.STRANDED, "shop/db", "", ""), [90], "new"),
    ],
)
def test_tolerated_downtime(finding, limits, standing):
    assert standings(judged(result(finding), rules=map(tolerate, limits))) == [standing]


def test_a_baseline_fails_only_what_is_new_and_lists_what_is_mended():
    before = result(replace(outage(), cause="Its pod db-abc moved."), outage("shop/cache"))
    done = judged(result(outage(), outage("shop/web"), coverage={"shop/cache": Tried.FULLY}), baseline=before)
    assert (standings(done), status_of(done)) == (["known", "new"], 1)
    assert [each.workload for each in done.gate.mended] == ["shop/cache"]
    assert done.gate.headline == "The gate fails on 1 new finding, for shop/web. Besides: 1 known."
    assert status_of(judged(result(outage()), baseline=before)) == 0


@pytest.mark.parametrize(
    ("before", "now"),
    [
        (outage(), outage(for_good=True)),
        (outage(standing=BaselineStatus.TOLERATED), outage()),
        (outage(standing=BaselineStatus.ACCEPTED), outage()),
        (outage(), replace(outage(), effect=Effect.DATA_LOSS)),
    ],
)
def test_what_has_changed_for_the_worse_is_new(before, now):
    assert standings(judged(result(now), baseline=result(before))) == ["new"]


def night(seconds, moves=1):
    summary = WorkloadSummary("shop/db", "StatefulSet", 1, 0, 1, seconds, moves)
    return result(outage(seconds=seconds), workloads=(summary,))


def test_a_known_outage_that_has_grown_much_is_new():
    done = judged(night(600), baseline=night(5))
    assert (standings(done), status_of(done)) == (["new"], 1)
    assert done.findings[0].note == "It has grown from 5 s to 10 min since the baseline."


@pytest.mark.parametrize(
    ("then", "now", "standing"),
    [
        (night(0), night(5), "known"),
        (night(5), night(65), "known"),
        (night(5), night(66), "new"),
        (night(90), night(180, moves=2), "known"),
        (night(90), night(540, moves=6), "known"),
        (night(90), night(540), "new"),
        (night(5), night(600, moves=2), "new"),
        (result(outage(seconds=5, for_good=True)), result(outage(seconds=600, for_good=True)), "known"),
    ],
)
def test_the_limit_on_growth_allows_for_chance_and_for_further_moves(then, now, standing):
    assert standings(judged(now, baseline=then)) == [standing]


@pytest.mark.parametrize(
    ("nights", "expected"),
    [
        ([night(180, 2), night(90), night(270, 3), night(90), night(180, 2)], ["known"] * 5),
        ([night(200), night(400), night(400)], ["known", "new", "known"]),
        ([night(5), night(90)], ["known", "new"]),
    ],
)
def test_with_last_night_as_the_baseline_chance_does_not_fail_and_creeping_does(nights, expected):
    last, seen = night(90), []
    for each in nights:
        last = judged(each, baseline=last)
        seen += standings(last)
    assert seen == expected


def test_a_long_outage_of_one_workload_does_not_excuse_that_of_its_namesake():
    before = result(outage(seconds=600), outage(seconds=5))
    assert standings(judged(result(outage(seconds=5), outage(seconds=600)), baseline=before)) == ["known"] * 2
    assert standings(judged(result(outage(seconds=600), outage(seconds=590)), baseline=before)) == [
        "known",
        "new",
    ]


@pytest.mark.parametrize(
    "doubt",
    [
        {"errors": ("etcd died",)},
        *(
            {"warnings": (RehearsalWarning(kind, "etcd died"),)}
            for kind in ("untried", "unfinished", "stalled", "undrained")
        ),
    ],
)
def test_excused_findings_do_not_pass_a_run_that_could_not_have_been_safe(doubt):
    done = judged(result(outage(), **doubt), accept(), accept("gone"), baseline=result(outage("shop/web")))
    assert (status_of(done), done.gate.headline) == (3, "The gate cannot be judged: etcd died.")
    assert (done.gate.mended, done.gate.notes) == ((), ())


def test_a_gate_that_passes_says_that_the_upgrade_is_blocked():
    done = judged(result(Finding(Effect.BLOCKED, "shop/db", "", "")), accept(effect="blocked"))
    assert done.gate.headline.endswith("The upgrade is still blocked.")


def test_strict_fails_on_warnings_that_are_neither_accepted_nor_known():
    old, new = (
        RehearsalWarning("empty-dir", "3 pods on n1.", "shop/db"),
        RehearsalWarning("no-budget", "None.", "shop/web"),
    )
    now = result(warnings=(old, new, RehearsalWarning("api-down", "4 requests failed.")))
    before = result(
        warnings=(replace(old, message="1 pod."), RehearsalWarning("api-down", "2 requests failed."))
    )
    assert status_of(judged(now, baseline=before)) == 0
    assert judged(now, strict=True).gate.warnings == now.warnings
    done = judged(now, baseline=before, strict=True)
    assert (done.verdict, status_of(done), done.gate.warnings) == ("safe", 1, (new,))
    assert status_of(judged(now, accept("*", warning="no-budget"), baseline=before, strict=True)) == 0


@pytest.mark.parametrize(("seconds_then", "standing"), [(5, "new"), (400, "known")])
def test_a_baseline_excuses_a_long_outage_only_if_it_was_over_the_limit_then(seconds_then, standing):
    done = judged(
        result(outage(seconds=600)), rules=[tolerate(90)], baseline=result(outage(seconds=seconds_then))
    )
    assert standings(done) == [standing]


def test_a_finding_of_the_baseline_excuses_one_finding():
    assert standings(judged(result(outage(), outage()), baseline=result(outage()))) == ["known", "new"]


@pytest.mark.parametrize(
    ("names", "status"),
    [("shop/a1 and shop/b", 0), ("shop/b", 0), ("shop/a2", 1), ("shop/a1, shop/b and shop/c", 1)],
)
def test_a_warning_is_known_if_all_that_it_names_is(names, status):
    def warned(named):
        return result(warnings=(RehearsalWarning("empty-dir", f"The volumes of {named} are discarded."),))

    assert status_of(judged(warned(names), baseline=warned("shop/a1 and shop/b"), strict=True)) == status


def test_a_workload_that_has_left_the_inputs_is_pointed_out():
    before = result(outage(), workloads=(WorkloadSummary("shop/db", "StatefulSet", 1, 0, 1, 60),))
    [note] = judged(result(), baseline=before).gate.notes
    assert note.startswith("The inputs no longer have shop/db")
