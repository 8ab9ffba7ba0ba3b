"""Which seeds the histories call for, and what the joined result says of luck."""

import pytest

from kube_rehearsal.checks.analysis.margins import Margins
from kube_rehearsal.checks.seed_search import SeedRehearsal, next_seed
from kube_rehearsal.checks.whole_run import join_seeds
from kube_rehearsal.model.events import AtRisk, DrainBegan, OrderChosen, PendingReason, Risk
from kube_rehearsal.model.placement import Barrier, Obstacle
from support.histories import Script

LUCKY = 9
NEAR, APART = ("n1", "n3", "n2"), ("n1", "n2", "n3")


def rehearsed(order=APART, *, start=90, seeds=(1,), others=(), single=False, barrier=None):
    """Nodes are drained a minute apart, and shop/web has a pod on n1 and one on n3."""
    script = Script()
    web = script.workload("web", "n1", "n3")
    script.survey(web)
    mailer = script.workload("mailer", "n2") if single else None
    script.add(OrderChosen, "somehow", (LUCKY,))
    script.add(AtRisk, web, Risk.BACK_TO_BACK, "n1 and n3 are drained back to back", seeds, ("n1", "n3"), 1)
    for own in others:
        script.add(AtRisk, web, Risk.NO_SPARE_NODE, "n3 is drained first", own)
    if mailer:
        script.add(AtRisk, mailer, Risk.MOVED_AGAIN, "n2 is drained first", (5,))
    script.begin()
    if barrier:
        script.hinder(web, PendingReason.UNSCHEDULABLE, pod=0, obstacles=[(Obstacle(barrier, ""), ("n2",))])
    pods = {"n1": (web, 0, start), "n3": (web, 1, start), "n2": (mailer, 0, 5)}
    steps = [(60 * turn, node, False) for turn, node in enumerate(order)]
    steps += [(at + pods[node][2], node, True) for at, node, _ in steps]
    for at, node, is_back in sorted(steps):
        script.now, (workload, number, _) = at, pods[node]
        if not is_back:
            script.add(DrainBegan, node)
        if workload:
            script.start(workload, number, "n9") if is_back else script.evict(workload, number)
    return SeedRehearsal(script.result(), script.events)


def test_a_workload_that_starts_within_the_pause_needs_no_other_order_and_its_warning_has_the_margin():
    runs = {0: rehearsed(start=20)}
    result = join_seeds(runs)
    assert (next_seed(runs), result.verdict) == (None, "safe")
    [warning] = [each.message for each in result.warnings if each.kind == "no-budget"]
    assert warning.endswith("it stays up only if it starts within 60 s. It took 20 s here.")


def test_one_that_does_not_is_aimed_at_and_is_an_open_question_until_then():
    runs = {0: rehearsed()}
    assert next_seed(runs) == 1
    result = join_seeds(runs)
    [asked] = result.open_questions
    assert (result.verdict, asked.identity) == ("unknown", ("node-order", "shop/web"))
    assert "if n1 and n3 are drained back to back" in asked.fact
    assert result.errors == (asked.as_error,)


def test_a_replay_asks_nothing_and_says_that_it_is_one_run():
    result = join_seeds({0: rehearsed()}, is_replay=True)
    assert (result.verdict, result.not_rehearsed[-1]) == (
        "safe",
        "Other node orders, placements and replica counts: this is one repeatable run, with seed 0.",
    )


def test_a_finding_that_another_order_spares_takes_bad_luck_and_ranks_after_a_sure_one():
    runs = {0: rehearsed(single=True), 1: rehearsed(NEAR, single=True)}
    assert next_seed(runs) is None
    found = [(each.workload, each.happens, each.luck) for each in join_seeds(runs).findings]
    assert found == [
        ("shop/mailer", "always", None),
        ("shop/web", "with bad luck", "if n3 is drained right after n1"),
    ]
    assert "no-budget" not in [each.kind for each in join_seeds(runs).warnings]


@pytest.mark.parametrize(("start", "happens"), [(90, "with bad luck"), (500, "always")])
def test_a_finding_of_the_first_order_is_called_sure_only_after_the_lucky_one(start, happens):
    runs = {0: rehearsed(NEAR, start=start, seeds=(0,))}
    assert (next_seed(runs), join_seeds(runs).findings[0].happens) == (LUCKY, None)
    runs[LUCKY] = rehearsed(start=start, seeds=(0,))
    assert (next_seed(runs), join_seeds(runs).findings[0].happens) == (None, happens)


def test_the_seed_that_tries_most_comes_first_and_the_fifth_is_left_open():
    run = rehearsed(start=20, others=[(1,), (2,), (3, 4), (4,), (5,)])
    runs = {0: run}
    while (seed := next_seed(runs)) is not None:
        runs[seed] = run
    assert list(runs) == [0, 4, 1, 2]
    assert [each.answer for each in join_seeds(runs).open_questions] == ["Rehearse with --orders 6."]


def test_a_sure_outage_is_tried_in_its_worst_order_only_if_its_length_matters():
    runs = {0: rehearsed(start=20, single=True)}
    assert (next_seed(runs), next_seed(runs, lambda _finding: True)) == (None, 5)


def test_drains_that_begin_together_do_not_shorten_the_pause_and_a_lone_lane_does_not_lengthen_it():
    script = Script()
    web = script.workload("web", "n1", "n3")
    risk = script.add(AtRisk, web, Risk.BACK_TO_BACK, "", (1,), ("n1", "n3"), 1)
    script.begin()
    script.add(DrainBegan, "n1")
    script.add(DrainBegan, "n2")
    script.move(web, 0, after=50)
    script.wait(45)
    script.add(DrainBegan, "n3")
    run = SeedRehearsal(script.result(), script.events)
    margins = Margins(run.events)
    assert (margins.of(run.availabilities[web]), margins.is_quick_enough(run.availabilities[web], risk)) == (
        95,
        True,
    )


@pytest.mark.parametrize(("barrier", "verdict"), [(Barrier.ROOM, "unknown"), (Barrier.NEIGHBOURS, "safe")])
def test_with_little_room_even_a_quick_workload_without_a_budget_is_an_open_question(barrier, verdict):
    result = join_seeds({0: rehearsed(start=20, barrier=barrier)})
    assert result.verdict == verdict
    assert [each.answer[:25] for each in result.open_questions] == ["Add a PodDisruptionBudget"] * (
        verdict != "safe"
    )
