"""A finding of the baseline is mended, and its acceptance can go, only if it was tried again."""

from dataclasses import replace
from datetime import date

import pytest

from kube_rehearsal.gate.judgement import gated
from kube_rehearsal.gate.notes import unused_everywhere
from kube_rehearsal.model.events import ControlPlaneNodeChanged, Refusal
from kube_rehearsal.model.outcomes import remark
from kube_rehearsal.model.result import API_SERVER, Effect, Finding
from kube_rehearsal.model.rules import Acceptance, Policy
from support.histories import Script, in_orders

NEW = "v1.31.4"


def upgrade(
    *, db=("n1", "n2"), drained=("n1", "n2", "n3"), upgraded=None, to="1.31", blocker=False, remarks=()
):
    """The pods of shop/db are on these nodes. The control plane gets to 1.31, whatever `to` says."""
    script = Script()
    script.add(ControlPlaneNodeChanged, "member 1", "v1.30.3", True)
    web = script.workload("web", "n1", "n3")
    database = script.workload("db", *db) if db else None
    script.begin()
    script.add(ControlPlaneNodeChanged, "member 1", NEW, True)
    for node in drained:
        for number in (at for at, host in enumerate(db) if host == node):
            script.move(database, number, to="n1")
        if upgraded is None or node in upgraded:
            script.node(node, version=NEW, cordoned=False)
    if blocker:
        script.block(web, 1, Refusal.SPARED, detail="karpenter.sh/do-not-disrupt")
    return replace(script.result(remarks=remarks), upgrade={"to": to})


def found(effect, subject="shop/db", **fields):
    return Finding(Effect(effect), subject, "It was so.", "Change it.", **fields)


def gate_of(now, finding, accepted=()):
    baseline = replace(upgrade(to=now.upgrade["to"]), findings=(finding,))
    return gated(now, Policy(accepted=accepted), baseline, strict=False, today=date(2030, 1, 1)).gate


BLOCKED_ON_ITS_NODE = upgrade(db=("n1", "n3"), drained=("n1", "n2"), blocker=True)
BLOCKED_ELSEWHERE = upgrade(drained=("n1", "n2"), blocker=True)
EVICTED_IN_VAIN = upgrade(db=("n1", "n3"), upgraded=("n1", "n2"), blocker=True)
ONLY_THE_CONTROL_PLANE = upgrade(drained=())
SHORT_OF_THE_TARGET = upgrade(to="1.32")
IN_QUESTION = upgrade(remarks=[remark("failover", "It may not fail over.", "shop/db", "State it.")])
CASES = [
    (upgrade(), found("outage"), True),
    (upgrade(), found("data-loss"), True),
    (upgrade(), found("blocked", "nodegroup/workers"), True),
    (upgrade(), found("blocked", "cluster"), True),
    (BLOCKED_ON_ITS_NODE, found("outage"), False),
    (BLOCKED_ELSEWHERE, found("outage"), True),
    (BLOCKED_ELSEWHERE, found("data-loss"), True),
    (BLOCKED_ELSEWHERE, found("blocked", "nodegroup/workers"), False),
    (EVICTED_IN_VAIN, found("outage"), True),
    (EVICTED_IN_VAIN, found("data-loss"), False),
    (EVICTED_IN_VAIN, found("stranded"), False),
    (ONLY_THE_CONTROL_PLANE, found("outage"), False),
    (ONLY_THE_CONTROL_PLANE, found("removed-api", "flowschema/batch"), True),
    (ONLY_THE_CONTROL_PLANE, found("unsupported-addon"), True),
    (SHORT_OF_THE_TARGET, found("removed-api", "flowschema/batch"), False),
    (SHORT_OF_THE_TARGET, found("unsupported-addon"), False),
    (upgrade(db=()), found("outage"), False),
    (IN_QUESTION, found("outage"), False),
    (upgrade(), found("dropped-requests", service="shop/db"), False),
    (upgrade(), found("api-outage", API_SERVER), False),
]


@pytest.mark.parametrize(("now", "finding", "is_fixed"), CASES)
def test_a_finding_is_mended_and_its_entry_can_go_only_if_it_was_tried(now, finding, is_fixed):
    gate = gate_of(now, finding, (Acceptance(finding.workload, finding.effect, None, "Why."),))
    assert gate.mended == ((finding,) if is_fixed else ())
    assert any("can go" in each for each in gate.notes) is is_fixed
    assert any("the baseline" in each and finding.workload in each for each in gate.notes) is not is_fixed


@pytest.mark.parametrize("effect", ["unsupported-addon", "removed-api"])
def test_a_workload_that_left_the_inputs_is_not_mended(effect):
    assert gate_of(upgrade(db=()), found(effect)).mended == ()


def test_an_upgrade_to_an_older_version_mends_nothing():
    baseline = replace(upgrade(to="1.32"), findings=(found("removed-api", "flowschema/batch"),))
    assert gated(upgrade(), Policy(), baseline, strict=False, today=date(2030, 1, 1)).gate.mended == ()


def test_a_replay_of_another_seed_mends_nothing_and_every_order_must_reach_it():
    finding = found("outage", seed=1)
    assert gate_of(in_orders({2: upgrade()}, is_replay=True), finding).mended == ()
    assert gate_of(in_orders({1: upgrade()}, is_replay=True), finding).mended == (finding,)
    # The search stops after one rehearsal once a budget has taken the risk away.
    assert gate_of(upgrade(), finding).mended == (finding,)
    assert gate_of(in_orders({0: BLOCKED_ELSEWHERE, 1: BLOCKED_ON_ITS_NODE}), finding).mended == ()


def test_an_outage_of_a_service_that_became_one_of_its_workload_is_not_mended():
    now = replace(upgrade(), findings=(found("outage"),))
    assert gate_of(now, found("outage", service="shop/db")).mended == ()


def test_a_shared_entry_stays_while_one_cluster_did_not_try_it():
    policy = Policy(accepted=(Acceptance("shop/db", "outage", None, "Why.", is_shared=True),))
    assert unused_everywhere([(policy, upgrade()), (policy, BLOCKED_ON_ITS_NODE)]) == {}
    [note] = unused_everywhere([(policy, upgrade()), (policy, upgrade(db=()))]).values()
    assert note.endswith("occurs in no cluster, so the entry can go.")
