from kube_rehearsal.checks.analysis.operations import stages
from kube_rehearsal.checks.analysis.related_events import RelatedEvents
from kube_rehearsal.checks.verdict import judge
from kube_rehearsal.model.events import ControlPlaneNodeChanged, DrainBegan, FailureInjected, PendingReason
from kube_rehearsal.model.failures import Failure
from support.histories import Script
from support.records import shop


def trail(script, workload):
    findings = [each for each in judge(script.events).findings if each.workload == workload]
    return [(each.at, each.text) for each in RelatedEvents(script.events).of(findings)]


def test_an_outage_is_told_from_the_cordon_to_the_recovery():
    assert trail(shop(), "shop/db") == [
        (30, "n1 is cordoned."),
        (35, "db-0 is evicted from n1."),
        (35, "db is down, with 0 of 1 pods ready."),
        (127, "db-0 is ready on n2."),
        (127, "db is back after 1 min 32 s."),
    ]


def test_a_refusal_that_repeats_is_told_once():
    assert [text for _, text in trail(shop(), "shop/gateway")] == [
        "n3 is cordoned.",
        "The eviction of gateway-0 from n3 is refused.",
        "gateway-0 blocks the drain of n3.",
    ]


def test_lost_data_is_told_with_its_node():
    assert [text for _, text in trail(shop(), "tools/cache")] == [
        "n2 is cordoned.",
        "Volume cache-disk is destroyed with n2.",
    ]


def test_of_many_outages_the_longest_is_told_with_what_prolonged_it():
    script = Script()
    db = script.workload("db", "n1")
    script.begin()
    for number in range(30):
        script.node(f"m{number}")
        script.evict(db, 0)
        if number == 12:
            script.hinder(db, PendingReason.QUOTA, "exceeded quota")
        script.wait(500 if number == 12 else 5)
        script.start(db, 0, f"m{number}")
    script.settle()
    assert [text for _, text in trail(script, "shop/db")][-6:] == [
        "m11 is cordoned.",
        "db-0 is evicted from m11.",
        "db is down, with 0 of 1 pods ready.",
        "No new pod can be created: exceeded quota.",
        "db-0 is ready on m12.",
        "db is back after 8 min 20 s.",
    ]
    assert len(trail(script, "shop/db")) <= 7


def test_a_lost_node_is_told():
    script = Script()
    db = script.workload("db", "n1")
    script.begin()
    script.add(FailureInjected, "the zone a")
    script.node("n1", failure=Failure.LOST)
    script.change(db, 0, ready=False)
    script.settle()
    assert [text for _, text in trail(script, "shop/db")] == [
        "A failure strikes the zone a.",
        "n1 is lost.",
        "db-0 stops being ready on n1.",
        "db is down, with 0 of 1 pods ready.",
    ]


def test_the_stages_follow_the_hops_and_the_groups():
    script = Script()
    script.add(ControlPlaneNodeChanged, "member 1", "v1.30.3", True)
    script.begin()
    script.add(ControlPlaneNodeChanged, "member 1", "v1.31.4", True)
    script.node("g1", group="green", ready=False)
    script.wait(90)
    script.node("g1", ready=True)
    script.node("surge")
    for node in ("n1", "n2"):
        script.add(DrainBegan, node)
        script.wait(10)
        script.node(node, gone=True)
    script.add(ControlPlaneNodeChanged, "member 1", "v1.32.3", True)
    script.node("g1", version="v1.32.3")
    assert [
        (each.group or each.version, each.old, each.added, each.ended) for each in stages(script.events)
    ] == [
        ("v1.31.4", set(), set(), 0),
        ("green", set(), {"g1"}, 90),
        ("workers", {"n1", "n2"}, set(), 110),
        ("v1.32.3", set(), set(), 110),
        ("green", {"g1"}, set(), 110),
    ]
