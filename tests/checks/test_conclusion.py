import re
from pathlib import Path

import pytest

import kube_rehearsal
from kube_rehearsal.checks import whole_run
from kube_rehearsal.checks.conclusion import concluded
from kube_rehearsal.model.outcomes import OUTCOMES, Outcome, remark
from kube_rehearsal.model.result import Effect, Finding
from support.histories import in_orders

QUESTION = remark("auto-unseal", "It may stay sealed.", "shop/vault", "State it.")
OUTAGE = Finding(Effect.OUTAGE, "shop/web", "It was evicted.", "")


@pytest.mark.parametrize(("kind", "outcome"), OUTCOMES.items())
def test_only_a_warning_leaves_the_verdict_safe(kind, outcome):
    verdicts = {Outcome.WARNING: "safe", Effect.BLOCKED: "blocked"}
    expected = verdicts.get(outcome, "disruptive" if isinstance(outcome, Effect) else "unknown")
    assert concluded([], [remark(kind, "So.", "shop/web", "Do.")], failures=()).verdict == expected


def test_every_kind_in_the_table_is_reported_by_some_rule():
    files = (
        each for each in Path(kube_rehearsal.__file__).parent.rglob("*.py") if each.name != "outcomes.py"
    )
    named = {word for each in files for word in re.findall(r'"([a-z-]+)"', each.read_text())}
    assert OUTCOMES.keys() - named == set()


def test_an_open_question_is_the_reason_for_unknown_and_hides_no_finding():
    alone = concluded([], [QUESTION], failures=())
    assert alone.errors == ("shop/vault: It may stay sealed. State it",)
    beside = concluded([OUTAGE], [QUESTION], failures=())
    assert (beside.verdict, beside.errors) == ("disruptive", ())
    assert (beside.findings, beside.open_questions) == ((OUTAGE,), (QUESTION,))


def test_what_the_history_shows_wins_over_what_a_rule_foresees():
    foreseen = remark("containers-restart", "It would be.", "shop/web", "Raise it.")
    assert concluded([OUTAGE], [foreseen], failures=()).findings == (OUTAGE,)


def test_measured_requests_replace_the_warning_of_them():
    dropped = Finding(Effect.DROPPED_REQUESTS, "shop/web", "3 failed.", "")
    warnings = [remark("no-prestop", "No hook.", name) for name in ("shop/web", "shop/api")]
    assert [each.workload for each in concluded([dropped], warnings, failures=()).warnings] == ["shop/api"]


def test_a_question_of_any_order_or_loss_is_kept_once():
    asked, calm = concluded([], [QUESTION], failures=()), concluded([], [], failures=())
    of_orders = in_orders({0: calm, 1: asked, 2: asked})
    of_losses = whole_run.join_losses({"n1": calm, "n2": asked, "n3": asked})
    for joined in (of_orders, of_losses):
        assert (joined.verdict, joined.open_questions, joined.errors) == (
            "unknown",
            (QUESTION,),
            asked.errors,
        )
