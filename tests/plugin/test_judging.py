"""A scenario that could not be judged never passes, whichever steps it uses."""

import pytest
from cli.command import Project, feature

from kube_rehearsal.model.events import HistoryGap, OperationChanged, ProberStalled, Unloaded, Untried
from kube_rehearsal.model.outcomes import remark
from kube_rehearsal.model.result import OperationState
from kube_rehearsal.plugin.scenarios import why_not_judged
from support.histories import TrafficScript
from support.objects import budget, live, node, placed, workload, write

SEALED = remark("auto-unseal", "It may stay sealed.", "shop/vault", "State that it unseals itself.")
FAILED_JOB = remark("job-failed", "It is evicted.", "shop/backup", "Let it retry.")


def why(*event, remarks=(), changed=True, own=False, saw=False):
    script = TrafficScript()
    script.served("web", "n1", "n2")
    if changed:
        script.begin()
        script.wait(1)
    if event:
        script.add(*event)
    script.wait(3)
    result = script.result(remarks=remarks)
    return why_not_judged(result, script.events, has_own_claim=own, saw_interruption=saw)


@pytest.mark.parametrize("own", [False, True])
class TestWithAnyClaims:
    def test_a_verdict_or_no_change_at_all_passes(self, own):
        assert [why(own=own), why(own=own, remarks=[FAILED_JOB]), why(own=own, changed=False)] == [None] * 3

    @pytest.mark.parametrize("changed", [False, True])
    @pytest.mark.parametrize("event", [HistoryGap, Unloaded])
    def test_a_break_or_a_refused_object_does_not(self, own, event, changed):
        assert (
            why(event, "it broke", own=own, changed=changed) == "The scenario could not be judged: it broke"
        )

    def test_neither_does_an_unknown_verdict(self, own):
        assert "web was not tried" in why(Untried, "web was not tried", own=own)
        assert f"shop/vault. {SEALED.fact} {SEALED.answer}" in why(remarks=[SEALED], own=own)

    def test_an_interruption_must_be_claimed_and_a_rollback_need_not(self, own):
        interrupted = (OperationChanged, "the upgrade", OperationState.INTERRUPTED)
        assert "was interrupted" in why(*interrupted, own=own)
        assert why(*interrupted, own=own, saw=True) is None
        assert why(OperationChanged, "the upgrade", OperationState.ROLLED_BACK, own=own) is None


@pytest.mark.parametrize(
    ("event", "remarks"),
    [((ProberStalled, 2), []), ((Untried, "web was not tried"), [FAILED_JOB]), ((), [FAILED_JOB, SEALED])],
)
def test_what_built_in_claims_weigh_for_themselves_counts_against_your_own(event, remarks):
    assert why(*event, remarks=remarks) is None
    assert why(*event, remarks=remarks, own=True).startswith("The scenario could not be judged")


STEP = """
from pytest_bdd import parsers, then

@then(parsers.parse('"{name}" kept {percent:d}% of its pods'))
def kept_its_pods(rehearsal, name, percent):
    workload = rehearsal.workload(name)
    assert workload.lowest_ready >= workload.ready_before * percent / 100
"""
_NODES = [node(name, version="v1.30.3") for name in ("n1", "n2")]
_WEB = [*placed("web", ["n1", "n2"]), budget("web", maxUnavailable=1)]
_UPGRADE = 'When the nodes are upgraded to a new image\nThen "web" kept 50% of its pods'


def held():
    objects = placed("held", ["n1", "n2"])
    objects[1]["metadata"]["finalizers"] = ["example.invalid/hold"]
    return [*objects, budget("held", maxUnavailable=1)]


@pytest.fixture
def project(tmp_path):
    project = Project(tmp_path)
    project.write("steps/capacity.py", STEP)
    write(project.write("features/held.json", ""), live(*_NODES, *_WEB, *held()))
    write(project.write("features/plain.json", ""), live(*_NODES, *_WEB))
    write(project.write("fixtures/shop.json", ""), [workload("shop", 2)])
    return project


@pytest.mark.cluster
@pytest.mark.extended
def test_a_refused_step_fails_and_an_open_question_must_be_expected(project):
    twice = 'Given the cluster in "plain.json"' + '\nAnd the workload "shop" is running' * 2
    asked = f'Given the cluster in "held.json"\n{_UPGRADE}'
    expected = f'{asked}\nAnd the question "finalizer" is open for "held"\nAnd nothing else was disrupted'
    project.write("features/a.feature", feature(twice=f"{twice}\n{_UPGRADE}"))
    project.write("features/b.feature", feature(asked=asked, expected=expected))

    done = project.rehearse("run", "features/a.feature")
    assert (done.returncode, project.junit()) == (2, {"twice": ["error"]})
    assert 'FAIL  And the workload "shop" is running' in done.stdout
    assert "Kubernetes refuses Deployment shop/shop" in done.stdout

    done = project.rehearse("run", "features/b.feature")
    assert (done.returncode, project.junit()) == (3, {"asked": ["error"], "expected": []})
    assert {name: each["status"] for name, each in project.allure().items()} == {
        "asked": "broken",
        "expected": "passed",
    }


@pytest.mark.cluster
@pytest.mark.extended
def test_the_gate_accepts_a_real_question_and_the_saved_feature_repeats_it(project):
    upgrade = ("upgrade", "features/held.json", "--to", "1.31")
    done = project.rehearse(*upgrade)
    [question] = project.result()["open_questions"]
    assert (done.returncode, question["kind"], question["workload"]) == (3, "finalizer", "shop/held")
    replay = project.rehearse("run", "reports/out/upgrade.feature", "--out", "replay")
    assert (replay.returncode, "open question finalizer shop/held" in replay.stdout) == (3, True)

    project.write("rehearsal.toml", '[[accept]]\nworkload = "held"\nquestion = "finalizer"\nreason = "Fine."')
    assert (project.rehearse(*upgrade).returncode, project.result()["verdict"]) == (0, "unknown")
