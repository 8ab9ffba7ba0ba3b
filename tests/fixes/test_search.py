"""The rounds, over a table of what each set of remedies comes to."""

from dataclasses import replace
from types import SimpleNamespace

import pytest

from kube_rehearsal.fixes.changes import Edit, GroupChange, ProposedFix, Ref
from kube_rehearsal.fixes.search import ROUNDS, FixSearch, RoundResult
from kube_rehearsal.model.cluster import Manifest
from kube_rehearsal.model.errors import InputError
from kube_rehearsal.model.progress import Progress
from kube_rehearsal.model.result import (
    NOT_ASKED_FOR,
    Effect,
    Finding,
    OpenQuestion,
    RehearsalWarning,
    Result,
    Verdict,
    WorkloadSummary,
)
from kube_rehearsal.run.driver import with_settings_file
from kube_rehearsal.run.fixing import rehearse_fixes
from kube_rehearsal.run.one_cluster import check_spec
from kube_rehearsal.run.spec import RunSpec
from support.objects import workload


def finding(told, **fields):
    effect, workload = told.split()
    return Finding(Effect(effect), workload, "", "", **fields)


def result(*told, **fields):
    findings = tuple(finding(each) if isinstance(each, str) else each for each in told)
    return Result(Verdict.DISRUPTIVE if findings else Verdict.SAFE, "", findings, **fields)


def replica(name):
    return ProposedFix(name, (Edit(Ref("", "Deployment", "shop", name), ("spec", "replicas"), 2),))


class Table:
    """`world` gives the result for a set of remedies' names, and `offers` the names for a workload."""

    def __init__(self, world, offers=lambda workload, _applied: [workload], hidden=(), excused=()):
        self.rounds, self.looks = [], 0
        self._world, self._offers, self._hidden = world, offers, hidden
        search = FixSearch(
            self._outcome(set()), self._rehearse, self._look, lambda it: it.workload in excused
        )
        self.end = search.run()
        self.passed = {each.sentence for each in self.end.answers}
        self.why = {f"{each.finding.effect} {each.finding.workload}": each.why for each in self.end.unfixed}

    def _outcome(self, applied):
        return RoundResult(
            self._world(applied), lambda it: [[*map(replica, self._offers(it.workload, applied))]]
        )

    def _rehearse(self, remedies):
        self.rounds.append({each.sentence for each in remedies})
        return self._outcome(self.rounds[-1])

    def _look(self):
        self.looks += 1
        return [*map(finding, self._hidden)]


def test_a_hundred_findings_take_one_rehearsal():
    names = {f"w{each}" for each in range(100)}
    table = Table(lambda applied: result(*(f"outage {each}" for each in sorted(names - applied))))
    assert (table.rounds, table.passed, table.end.result.verdict) == ([names], names, Verdict.SAFE)
    assert all(
        [one.workload for one in found] == [each.sentence] for each, found in table.end.answers.items()
    )


def test_what_passed_is_rehearsed_again_without_what_failed():
    table = Table(lambda applied: result("outage b", *([] if "a" in applied else ["outage a"])))
    assert table.rounds == [{"a", "b"}, {"a"}]
    assert table.why == {"outage b": "Tried, but the finding stayed: b"}


def test_a_remedy_that_trades_one_finding_for_another_gives_way_to_the_next():
    def world(applied):
        return result() if applied == {"second"} else result("outage a" if applied else "blocked a")

    assert Table(world, lambda *_: ["first", "second"]).rounds == [{"first"}, {"second"}]
    alone = Table(world, lambda *_: ["first"])
    assert (alone.passed, alone.why) == (set(), {"blocked a": "Tried, but it added outage a: first"})


def test_a_remedy_that_shows_the_next_cause_is_built_on():
    table = Table(
        lambda applied: result() if applied == {"replica", "label"} else result("blocked a"),
        lambda _, applied: ["label"] if applied else ["replica"],
    )
    assert table.rounds == [{"replica"}, {"replica", "label"}]
    assert table.passed == {"replica", "label"}


def test_one_finding_of_two_may_be_fixed_but_not_made_worse():
    def world(applied):
        return result("outage a", *([] if applied else ["stranded a"]))

    assert [each.effect for each in Table(world).end.answers[replica("a")]] == [Effect.STRANDED]
    worse = Table(lambda applied: result(finding("outage a", for_good=True)) if applied else world(applied))
    assert worse.passed == set()


def test_the_remedy_that_harms_a_bystander_is_found_by_halving():
    def world(applied):
        return result(
            *(f"outage {it}" for it in "abcd" if it not in applied), *["stranded z"] * ("c" in applied)
        )

    table = Table(world)
    assert (table.passed, table.rounds[-1]) == ({"a", "b", "d"}, {"a", "b", "d"})
    assert table.why == {"outage c": "Tried, but it added stranded z: c"}


def behind_a_blocker(applied):
    return result("stranded z") if "a" in applied else result("blocked a")


def test_a_finding_behind_a_blocked_drain_is_not_held_against_the_fix():
    table = Table(behind_a_blocker, lambda name, _: ["a"] * (name == "a"), hidden=["stranded z"])
    assert (table.passed, table.looks, table.end.uncovered) == ({"a"}, 1, [finding("stranded z")])
    assert table.why["stranded z"].startswith("A blocked drain hid this")


def test_it_is_if_it_does_not_happen_without_the_fix():
    table = Table(behind_a_blocker)
    assert (table.passed, table.why) == (set(), {"blocked a": "Tried, but it added stranded z: a"})


def test_a_hidden_finding_is_fixed_in_turn():
    table = Table(
        lambda applied: result() if "z" in applied else behind_a_blocker(applied), hidden=["stranded z"]
    )
    assert table.end.answers == {replica("a"): [finding("blocked a")], replica("z"): [finding("stranded z")]}


def test_a_doubtful_rehearsal_passes_nothing():
    up = WorkloadSummary("a", "Deployment", 1, 0, 1, 5)
    doubts = {
        "could not be judged (a hole)": replace(result(), verdict=Verdict.UNKNOWN, errors=("a hole",)),
        "left something untried": result(warnings=(RehearsalWarning("untried", "b"),), workloads=(up,)),
        "fewer ready pods before": result(workloads=(replace(up, ready_before=0),)),
    }
    for why, doubtful in doubts.items():
        table = Table(lambda applied, it=doubtful: it if applied else result("outage a", workloads=(up,)))
        assert table.passed == set()
        assert why in table.why["outage a"]


def test_inputs_that_cannot_be_patched_are_a_reason_and_no_error():
    def world(applied):
        if applied:
            raise InputError("no such file")
        return result("outage a")

    assert "(no such file)" in Table(world).why["outage a"]


def test_an_accepted_finding_is_left_alone():
    table = Table(lambda _: result("outage a"), excused=["a"])
    assert (table.rounds, table.why) == (
        [],
        {"outage a": "It is accepted or tolerated, so no fix was tried."},
    )


def test_the_rounds_end():
    table = Table(lambda _: result("outage a"), lambda _, applied: [f"step {len(applied)}"])
    assert (len(table.rounds), table.passed) == (ROUNDS, set())


SEALED = OpenQuestion("auto-unseal", "b", "It may come back sealed.", "State it.")


def only_questions(*questions):
    errors = tuple(each.as_error for each in questions)
    return replace(result(open_questions=questions), verdict=Verdict.UNKNOWN, errors=errors)


def test_a_fix_passes_beside_an_open_question_that_was_there_before():
    table = Table(
        lambda applied: only_questions(SEALED) if applied else result("outage a", open_questions=(SEALED,))
    )
    assert (table.passed, table.end.result.verdict) == ({"a"}, Verdict.UNKNOWN)


def test_with_open_questions_and_no_finding_there_is_nothing_to_try():
    fixing = rehearse_fixes(None, SimpleNamespace(result=only_questions(SEALED)), None, bool, Progress())
    assert (fixing.rehearsals, fixing.headline) == (
        0,
        "There is no finding to fix, but the verdict stays unknown until you answer 1 open question.",
    )


def test_a_fix_that_raises_an_open_question_fails_alone():
    def world(applied):
        left = [f"outage {each}" for each in "ab" if each not in applied]
        questions = (SEALED,) * ("b" in applied)
        return result(*left, open_questions=questions) if left else only_questions(*questions)

    table = Table(world)
    assert (table.passed, table.rounds) == ({"a"}, [{"a", "b"}, {"a"}])
    assert table.why == {
        "outage b": "Tried, but it raised an open question about b (It may come back sealed): b"
    }


def test_a_group_is_not_given_one_node_after_another_and_only_the_last_try_is_told():
    tried = []

    def outcome(remedies):
        size = max((each.groups[0].size for each in remedies), default=1)
        tried.append(size)
        more = ProposedFix(f"{size + 1} nodes.", groups=(GroupChange("green", size=size + 1),))
        return RoundResult(result("stranded a"), lambda _: [[more]])

    [unfixed] = FixSearch(outcome([]), outcome, list, lambda _: False).run().unfixed
    assert (tried, unfixed.why) == ([1, 2, 3], "Tried, but the finding stayed: 3 nodes.")


def test_a_remedy_that_waited_is_tried_once_the_one_without_room_is_found():
    rounds = []

    def rehearse(remedies):
        """With both, it happens to be a third workload's pod that finds no room."""
        rounds.append(applied := {each.sentence for each in remedies})
        left = result(*(f"outage {each}" for each in ("large", "small") if each not in applied))
        if "large" in applied:
            left = replace(left, verdict=Verdict.UNKNOWN, errors=("a pod did not start",))
        unstarted = {"other" if "small" in applied else "large"} if "large" in applied else set()
        return RoundResult(left, lambda it: [[replica(it.workload)]], unstarted=frozenset(unstarted))

    end = FixSearch(rehearse([]), rehearse, list, lambda _: False).run()
    assert rounds[1:] == [{"large", "small"}, {"large"}, {"small"}]
    assert [each.sentence for each in end.answers] == ["small"]


def test_an_error_in_every_round_is_named_for_each_finding():
    def world(applied):
        if applied:
            raise InputError("a module is missing")
        return result(*(f"outage w{each}" for each in range(100)))

    whys = Table(world).why.values()
    assert len(whys) == 100
    assert all("a module is missing" in each and "ran out" not in each for each in whys)


def test_only_what_is_asked_for_is_tried():
    def outcome(remedies):
        applied = {each.sentence for each in remedies}
        left = (
            f"{effect} {name}" for effect, name in (("blocked", "a"), ("outage", "b")) if name not in applied
        )
        return RoundResult(result(*left), lambda it: [[replica(it.workload)]])

    end = FixSearch(outcome([]), outcome, list, lambda _: False, lambda it: it.effect is Effect.BLOCKED).run()
    assert [each.sentence for each in end.answers] == ["a"]
    assert [(each.finding.workload, each.why) for each in end.unfixed] == [("b", NOT_ASKED_FOR)]


def test_a_namespace_that_the_input_lacks_is_named():
    description = SimpleNamespace(originals=[Manifest(workload("web"))])
    first = SimpleNamespace(result=result("outage shop/web"), runs=[SimpleNamespace(description=description)])
    fixing = rehearse_fixes(RunSpec.of(fix_namespaces="shoq"), first, None, lambda _: False, Progress())
    assert "no namespace shoq; did you mean" in fixing.headline
    assert (fixing.verdict, [each.why for each in fixing.unfixed]) == (Verdict.DISRUPTIVE, [NOT_ASKED_FOR])


def test_the_flags_imply_fix_and_the_keys_of_the_file_do_not(tmp_path):
    config = tmp_path / "rehearsal.toml"
    config.write_text('[upgrade]\nfix-only = ["blocked"]\nfix-namespace = ["shop"]\n')
    spec = with_settings_file(RunSpec.of(config=config))
    assert (spec.fix, spec.fix_only, spec.fix_namespaces) == (False, ("blocked",), ("shop",))
    assert with_settings_file(RunSpec.of(config=config, fix_only="outage")).fix
    with pytest.raises(InputError, match="--fix-only cannot be 'blokced'; did you mean"):
        check_spec(RunSpec.of(fix_only="blokced"))
