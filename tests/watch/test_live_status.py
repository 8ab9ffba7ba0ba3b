"""The status of a watched upgrade, as it is worked out event by event."""

from watch.histories import NEW, OLD, WatchScript

from kube_rehearsal.checks.analysis.availability import availabilities
from kube_rehearsal.checks.analysis.pending_reasons import PendingReasons
from kube_rehearsal.checks.live_status import LiveStatus
from kube_rehearsal.checks.past_tense import in_the_past
from kube_rehearsal.model.events import EndpointsChanged, PendingReason, WhenEmpty
from kube_rehearsal.model.prediction import Prediction
from kube_rehearsal.model.result import Verdict
from kube_rehearsal.model.wording import sentence


class Followed:
    def __init__(self, script):
        self.script, self._status, self._taken = script, LiveStatus(), 0

    @property
    def status(self):
        self.news()
        return self._status

    def news(self):
        events, self._taken = self.script.events[self._taken :], len(self.script.events)
        return self._status.take(events)

    def phase(self, node):
        return self.status.nodes[node].phase

    def down(self):
        return [each.name for each in self.status.down()]


def test_a_node_goes_through_its_phases():
    followed = Followed(script := WatchScript())
    web = script.workload("web", "n1", "n1", "n2")
    script.workload("logs", "n1", kind="DaemonSet")
    script.begin()
    steps = [
        (lambda: None, "waiting"),
        (lambda: script.node("n1", cordoned=True), "cordoned"),
        (lambda: script.drain("n1"), "draining"),
        (lambda: script.hold(web, 0, is_stuck=False), "draining"),
        (lambda: script.hold(web, 0), "stuck"),
        (lambda: script.free(web, 0), "draining"),
        (lambda: script.move(web, 0), "draining"),
        (lambda: script.move(web, 1), "drained"),
        (lambda: script.node("n1", ready=False), "not ready"),
        (lambda: script.node("n1", ready=True, version=NEW, cordoned=False), "upgraded"),
        (lambda: script.remove("n1"), "removed"),
        (lambda: script.node("n1", gone=False), "joining"),
        (lambda: script.node("n1", ready=True), "upgraded"),
    ]
    assert [(step(), followed.phase("n1"))[1] for step, _ in steps] == [phase for _, phase in steps]


def test_without_a_target_only_a_newer_version_than_at_the_start_counts_as_upgraded():
    followed = Followed(script := WatchScript(to=None))
    script.node("n2", version="v1.33.9")
    script.node("n3", version="unheard-of")
    script.begin()
    assert {followed.phase(each) for each in ("n1", "n2", "n3")} == {"waiting"}
    script.upgrade_api()
    script.join("scaled-up", version=OLD)
    script.join("new")
    assert (followed.phase("scaled-up"), followed.phase("new")) == ("waiting", "upgraded")
    script.upgrade_api(version="v1.35.0")
    assert followed.phase("new") == "waiting"


def test_outages_have_the_lengths_and_the_causes_of_the_final_report():
    followed = Followed(script := WatchScript())
    script.workload("cart", "n1")
    script.workload("db", "n1", "n2", floor=2)
    script.workload("web", "n1", "n2")
    script.begin()
    script.empty("n1", to="n3", after=7)
    back, findings = followed.news().back, script.end().result().findings
    outages = {each.workload: each for each in findings if each.effect == "outage"}
    assert {each.name for each in back} == outages.keys() == {"shop/cart", "shop/db"}
    for each in back:
        assert each.end - each.start == outages[each.name].down_seconds == 7
        assert outages[each.name].cause.startswith(in_the_past(followed.status.why_down(each)))


def test_a_workload_that_lacks_pods_is_degraded_and_one_that_is_scaled_is_not():
    followed = Followed(script := WatchScript())
    web, grows, shrinks = (script.workload(name, "n1", "n2") for name in ("web", "grows", "shrinks"))
    script.workload("broken", "n1", ready=False)
    logs = script.workload("logs", "n1", kind="DaemonSet")
    script.begin()
    script.wait(4)
    script.evict(web, 0)
    script.scale(grows, 5)
    script.scale(shrinks, 1)
    script.delete(shrinks, 0)
    script.delete(logs, 0)
    assert [each.workload.key for each in followed.status.degraded()] == ["shop/broken", "shop/web"]
    assert (followed.status.short_since[web], followed.down()) == (4, [])


def test_why_pods_wait_is_what_the_whole_history_gives():
    followed = Followed(script := WatchScript())
    web = script.workload("web", "n1", "n2")
    script.begin()
    said = []
    for step in (
        lambda: script.evict(web, 0),
        lambda: script.hinder(web, PendingReason.QUOTA, "the quota is used up"),
        lambda: script.change(web, 1, ready=False),
        lambda: script.start(web, 2, "", ready=False),
        lambda: script.hinder(web, PendingReason.UNSCHEDULABLE, "no room", pod=2),
        lambda: script.change(web, 2, node="n3"),
        lambda: script.hinder(web, PendingReason.NOT_STARTING, "CrashLoopBackOff", pod=2),
        lambda: script.hinder(web, PendingReason.QUOTA, "the quota is used up"),
        lambda: script.change(web, 2, preempted=True),
        lambda: script.start(web, 3, "n3"),
        lambda: script.change(web, 2, ready=True),
    ):
        step()
        reason = PendingReasons(script.events, availabilities(script.events)).at(None, [web])
        said.append(followed.status.why_waiting(web))
        assert said[-1] == (sentence(reason.cause) if reason else "")
    assert len(set(said)) == 4


def test_an_empty_service_is_down_unless_an_outage_covers_it_or_it_is_expected():
    followed = Followed(script := WatchScript())
    db, cart = script.workload("db", "n1", "n2"), script.workload("cart", "n1")
    script.survey(db, services=("shop/primary", "shop/db-0"))
    script.survey(cart, services=("shop/cart",))

    def endpoints(ready):
        script.add(EndpointsChanged, "shop/primary", ready)
        script.add(EndpointsChanged, "shop/db-0", ready, WhenEmpty.EXPECTED)
        script.add(EndpointsChanged, "shop/cart", ready)

    endpoints(1)
    script.begin()
    script.evict(cart, 0)
    script.evict(db, 0)
    endpoints(0)
    assert followed.down() == ["shop/cart", "Service shop/primary"]
    script.wait(9)
    script.start(db, 0, "n3")
    script.start(cart, 0, "n3")
    endpoints(1)
    lengths = {each.name: each.end - each.start for each in followed.news().back}
    assert (lengths, followed.down()) == ({"shop/cart": 9, "Service shop/primary": 9}, [])
    findings = script.end().result().findings
    assert [each.service for each in findings if each.effect == "outage"] == [None, "shop/primary"]


def test_progress_counts_the_old_nodes_that_are_done():
    followed = Followed(script := WatchScript())
    script.begin()
    script.upgrade_api()
    script.upgrade_nodes("n1")
    prediction = Prediction(folder="reports", verdict=Verdict.SAFE, nodes_done_after=(30, 60, 90))
    progress = followed.status.progress(prediction, script.now)
    assert (progress.seconds_behind, progress.seconds_left) == (30, 120)


def test_scaling_down_is_no_outage_as_in_the_report():
    followed = Followed(script := WatchScript())
    idle, runner, operated = (script.workload(name, "n1") for name in ("idle", "runner", "operated"))
    script.scale(runner, None)
    script.scale(operated, None)
    script.begin()
    for each in (idle, runner, operated):
        script.delete(each, 0)
    script.wait(1)
    script.scale(idle, 0)
    assert (followed.down(), followed.status.degraded(), followed.status.past_outages) == ([], [], 0)
    script.start(operated, 1, "n2", ready=False)
    assert followed.down() == ["shop/operated"]
    findings = script.end().result().findings
    assert [each.workload for each in findings if each.effect == "outage"] == ["shop/operated"]


def test_an_outage_that_began_unseen_has_the_cause_of_the_report():
    followed = Followed(script := WatchScript())
    cart = script.workload("cart", "n1")
    script.begin()
    script.lose_contact(30)
    script.delete(cart, 0)
    script.start(cart, 1, "n2", ready=False)
    script.regain_contact({cart: 0})
    (downtime,) = followed.status.down()
    assert downtime.began_unseen
    assert followed.status.in_doubt(script.events[-1]) == ["shop/cart"]
    assert script.interrupt().result().findings[0].cause.startswith(followed.status.why_down(downtime))


def test_in_a_roll_of_node_images_a_node_is_upgraded_once_it_has_restarted():
    followed = Followed(script := WatchScript(to="1.33"))
    script.begin()
    assert followed.phase("n1") == "waiting"
    script.node("n1", boot_id="second")
    assert (followed.phase("n1"), followed.phase("n2")) == ("upgraded", "waiting")
